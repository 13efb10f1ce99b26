"""Follows one kind of KWOK's objects, and tells the author of each whether it is played."""

import asyncio
import logging
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Generic, TypeVar

from bke_operator.api.base import Key, Object
from bke_operator.kube.cache import Cache
from bke_operator.kube.client import Client
from bke_operator.kube.queue import Queue
from bke_operator.kube.resources import Resource
from bke_operator.simulator import events
from bke_operator.simulator.status import changes, dated, merged

log = logging.getLogger(__name__)

T = TypeVar("T")
REAL_KWOK = (
    "use the real KWOK (https://kwok.sigs.k8s.io), "
    "by `install --test-mode --kwok-image IMAGE` or `sandbox up --kwok`"
)


class Unplayable(ValueError):
    """The simulator cannot play an object. The text says why, and what to do."""


class Played(Generic[T]):
    def __init__(self, client: Client, resource: Resource, read: Callable[[Object], T]) -> None:
        self._client, self._resource, self._read = client, resource, read
        self._played: dict[Key, T] = {}
        self._refused: dict[Key, str] = {}
        self._ordered: tuple[T, ...] | None = None  # until the next change
        self._queue = Queue(resource.kind.lower())
        self.cache: Cache[Object] = Cache(client, resource, dict)
        self.cache.listeners.append(self._changed)

    def get(self, key: Key) -> T | None:
        return self._played.get(key)

    def in_order(self) -> tuple[T, ...]:
        """Return the objects that are played, in the order of their names.

        The result is kept, since it is asked for each Pod, and for each container of a scrape.
        """
        if self._ordered is None:
            self._ordered = tuple(self._played[key] for key in sorted(self._played))
        return self._ordered

    async def run(self) -> None:
        await asyncio.gather(self.cache.run(), self._queue.run(self._report, workers=2))

    def _changed(self, key: Key, _: Object | None, new: Object | None) -> None:
        self._ordered = None
        self._played.pop(key, None)
        self._refused.pop(key, None)
        if new:
            self._queue.add(key)
            try:
                self._played[key] = self._read(new)
            except Unplayable as error:
                self._refused[key] = f"ignored: {error}"

    async def _report(self, key: Key) -> None:
        if (obj := self.cache.get(key)) is None:
            return
        verdict = {"status": "True", "reason": "Played", "message": "played by the simulator"}
        if refusal := self._refused.get(key):
            verdict = {"status": "False", "reason": "Ignored", "message": refusal}
        before, resource = obj.get("status", {}), self._resource
        status = merged(before, {"conditions": [{"type": "Simulated", **verdict}]})
        if not (patch := changes(before, dated(status, before, datetime.now(UTC)))):
            return
        fence = {"resourceVersion": obj["metadata"]["resourceVersion"]}
        body = {"metadata": fence, "status": patch}
        self.cache.remember(await self._client.patch(resource, key, body, "status"))
        if refusal:
            log.warning("%s %s is %s", resource.kind, key, refusal)
            await events.record(self._client, resource, obj, "Ignored", refusal, warn=True)
