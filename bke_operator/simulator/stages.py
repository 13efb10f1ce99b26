"""Follows the cluster's Stages: says which are played, and keeps the time for each object."""

import logging
import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime

from bke_operator.api.base import Key, Object, key_of
from bke_operator.kube.cache import Cache
from bke_operator.kube.client import Client
from bke_operator.kube.queue import Queue
from bke_operator.kube.resources import STAGES, Resource
from bke_operator.simulator import events
from bke_operator.simulator.stage import Stage, Unplayable, choose, read
from bke_operator.simulator.status import changes, dated, merged

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Cue:
    """What Stages ask of one object at this moment. By default, nothing."""

    stage: Stage | None = None
    wait: float | None = None  # the seconds that are left of the Stage's delay

    @property
    def status(self) -> Object:
        return self.stage.status if self.stage and self.wait is None else {}

    @property
    def delete(self) -> bool:
        return self.stage is not None and self.wait is None and self.stage.delete

    @property
    def holds_start(self) -> bool:
        return self.stage is not None and self.wait is not None and self.stage.decides_start


class Stages:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._played: dict[Key, Stage] = {}
        self._due: dict[Key, tuple[str, Stage, float]] = {}  # only Pods' keys have a namespace
        self.cache: Cache[Object] = Cache(client, STAGES, dict)
        self.queue = Queue("stage")
        self.cache.listeners.append(self._changed)

    def cue(self, resource: Resource, obj: Object) -> Cue:
        """A delay counts from the first call at which its Stage selects the object."""
        key, uid, now = key_of(obj), obj["metadata"]["uid"], time.monotonic()
        stage = choose(self._played.values(), resource.kind, obj["metadata"])
        if stage is None:
            self.forget(key)
            return Cue()
        if key not in self._due or self._due[key][:2] != (uid, stage):
            # After our restart, what has been played already is not undone for another delay.
            played = not stage.delete and not changes(
                obj["status"], merged(obj["status"], stage.status)
            )
            self._due[key] = uid, stage, now if played and stage.status else now + stage.delay()
        left = self._due[key][2] - now
        return Cue(stage, left if left > 0 else None)

    def forget(self, key: Key) -> None:
        self._due.pop(key, None)

    async def reconcile(self, key: Key) -> None:
        """Tell the Stage's author whether it is played."""
        if (obj := self.cache.get(key)) is None:
            return
        try:
            read(obj)
            verdict = {"status": "True", "reason": "Played", "message": "played by the simulator"}
        except Unplayable as error:
            verdict = {"status": "False", "reason": "Ignored", "message": f"ignored: {error}"}
        before = obj.get("status", {})
        status = merged(before, {"conditions": [{"type": "Simulated", **verdict}]})
        if not (patch := changes(before, dated(status, before, datetime.now(UTC)))):
            return
        fence = {"resourceVersion": obj["metadata"]["resourceVersion"]}
        body = {"metadata": fence, "status": patch}
        self.cache.remember(await self._client.patch(STAGES, key, body, "status"))
        if verdict["status"] == "False":
            log.warning("Stage %s is %s", key, verdict["message"])
            await events.record(self._client, STAGES, obj, "Ignored", verdict["message"], warn=True)

    def _changed(self, key: Key, _: Object | None, new: Object | None) -> None:
        self._played.pop(key, None)
        self.queue.add(key)
        with suppress(Unplayable):  # which `reconcile` reports
            if new:
                self._played[key] = read(new)
