"""A BKECluster's events. A warning, and the end of a disruption, are also the BKENode's."""

import asyncio
import logging
import time
from datetime import UTC, datetime

from bke_operator.api import names
from bke_operator.api.base import Key, Metadata, timestamp
from bke_operator.api.cluster import BKECluster
from bke_operator.api.node import BKENode
from bke_operator.api.states import Event
from bke_operator.api.wording import few
from bke_operator.controllers.notifications import Notifier, payload
from bke_operator.kube.client import ApiError, Client

log = logging.getLogger(__name__)

_GATHER_SECONDS, _GATHER_ROUNDS = 0.5, 8
_MAX_NAMES = 10
_MAX_OWN = 100  # of one batch, so that a storm does not hold up all other events


class Events:
    """The writer of events.

    What happens to many nodes at once becomes one event that names them.
    """

    def __init__(self, client: Client, tasks: asyncio.TaskGroup) -> None:
        self._client, self._notifier = client, Notifier(client, tasks, self._complain)
        self._pending: dict[tuple[Key, str, Event, str], list[Metadata]] = {}
        self._wanted = asyncio.Event()

    def add(
        self,
        cluster: BKECluster,
        event: Event,
        text: str,
        node: BKENode | None = None,
        rollout: str = "",
    ) -> None:
        if event.is_news:
            workers, said = ([node.key.name], f"{node.key.name}: {text}") if node else ([], text)
            self._notifier.send(cluster, payload(cluster.key, event, said, workers, rollout))
        nodes = self._pending.setdefault((cluster.key, cluster.metadata.uid, event, text), [])
        if node:
            nodes.append(node.metadata)
        self._wanted.set()

    async def run(self) -> None:
        while True:
            await self._wanted.wait()
            await self._gather()
            batch, self._pending = self._pending, {}
            for (cluster, uid, event, text), nodes in batch.items():
                listed = few([node.name for node in nodes], _MAX_NAMES)
                message = f"{listed}: {text}" if nodes else text
                await self._post("BKECluster", cluster, uid, event, message)
                is_shared = event.is_warning or event.ends_a_disruption
                for node in nodes[:_MAX_OWN] if is_shared else ():
                    await self._post("BKENode", node.key, node.uid, event, text)

    def _complain(self, cluster: BKECluster, text: str) -> None:
        log.warning("%s", text)
        self.add(cluster, Event.NOTIFICATION_FAILED, text)

    async def _gather(self) -> None:
        """Let events gather for a moment, or up to four seconds while several nodes keep coming."""
        for _ in range(_GATHER_ROUNDS):
            self._wanted.clear()
            await asyncio.sleep(_GATHER_SECONDS)
            if not self._wanted.is_set() or max(map(len, self._pending.values())) < 2:
                break
        self._wanted.clear()

    async def _post(self, kind: str, key: Key, uid: str, event: Event, message: str) -> None:
        now = timestamp(datetime.now(UTC))
        about = {"apiVersion": names.API_VERSION, "kind": kind, "uid": uid}
        name = f"{key.name[:200].rstrip('.-')}.{time.time_ns():x}"
        try:
            await self._client.create(
                {
                    "apiVersion": "v1",
                    "kind": "Event",
                    "metadata": {"namespace": key.namespace, "name": name},
                    "involvedObject": about | key._asdict(),
                    "type": "Warning" if event.is_warning else "Normal",
                    "reason": event,
                    "message": message[:1024],
                    "source": {"component": names.OPERATOR},
                    "firstTimestamp": now,
                    "lastTimestamp": now,
                    "count": 1,
                }
            )
        except ApiError as error:  # events are a courtesy; the status holds the truth
            log.debug("cannot post %s for %s: %s", event, key, error)
