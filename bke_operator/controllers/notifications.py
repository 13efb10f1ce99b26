"""Posting a BKECluster's notable events to its receivers. Nothing ever waits for that."""

import asyncio
import json
import re
from collections import deque
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from http import HTTPStatus

from bke_operator.api.base import Key, Object, timestamp
from bke_operator.api.cluster import BKECluster
from bke_operator.api.errors import Error, Failure
from bke_operator.api.states import Event
from bke_operator.kube.client import Client
from bke_operator.management.secrets import read_labelled
from bke_operator.provisioners.endpoint import Endpoint

_BACKLOG = 100  # of one receiver; beyond that, the oldest are dropped
_PAUSES = (2, 10, 60)
_SECONDS = 10


def payload(
    cluster: Key, event: Event, message: str, workers: Sequence[str], rollout: str
) -> Object:
    """Make the JSON. A message may quote a host, which must not ping a channel or hide a link."""
    text = re.sub(r"(?<=[<@\]])(?=\S)", "\N{ZERO WIDTH SPACE}", f"{cluster}: {message}"[:1500])
    about = {"namespace": cluster.namespace, "cluster": cluster.name, "rollout": rollout}
    when = timestamp(datetime.now(UTC))
    return {"text": text, "event": event, "time": when, **about, "workers": list(workers[:100])}


class Notifier:
    """The sender of notifications.

    Each receiver has a line of its own, so that a dead one holds up no other.
    """

    def __init__(
        self, client: Client, tasks: asyncio.TaskGroup, complain: Callable[[BKECluster, str], None]
    ) -> None:
        self._client, self._tasks, self._complain = client, tasks, complain
        self._lines: dict[Key, deque[tuple[BKECluster, Object]]] = {}

    def send(self, cluster: BKECluster, body: Object) -> None:
        for receiver in cluster.spec.notify:
            secret = Key(cluster.key.namespace, receiver.url_secret_ref.name)
            if secret not in self._lines:
                self._lines[secret] = deque(maxlen=_BACKLOG)
                self._tasks.create_task(self._work_off(secret))
            self._lines[secret].append((cluster, body))

    async def _work_off(self, secret: Key) -> None:
        line = self._lines[secret]
        while line:
            cluster, body = line.popleft()
            pauses = iter(_PAUSES)
            while (problem := await self._post(secret, body)) and (pause := next(pauses, None)):
                await asyncio.sleep(pause)
            if problem:
                self._complain(cluster, f"A notification is dropped. {problem}")
        del self._lines[secret]

    async def _post(self, key: Key, body: Object) -> str:
        """Post once, and return what went wrong. That never shows any part of the URL."""
        try:
            secret = await read_labelled(self._client, key)
        except Error as error:
            return str(error)
        if not (url := secret.get("url", "").strip()).startswith(("http://", "https://")):
            return f"Secret {key} needs an http or https URL in its key url."
        endpoint = Endpoint(secret, insecure=False, seconds=_SECONDS)
        try:
            answer = await endpoint.ask("POST", url, json.dumps(body), "application/json")
        except Failure:
            return f"The URL in Secret {key} gives no answer. Check it, and its certificate."
        is_taken = answer.status < HTTPStatus.MULTIPLE_CHOICES
        return "" if is_taken else f"The URL in Secret {key} answers {answer.status}. Check it."
