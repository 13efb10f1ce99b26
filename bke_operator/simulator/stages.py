"""The cluster's Stages, and the time that each object has waited for its own."""

import time
from dataclasses import dataclass

from bke_operator.api.base import Key, Object, key_of
from bke_operator.kube.client import Client
from bke_operator.kube.resources import STAGES, Resource
from bke_operator.simulator.stage import Stage, choose, read
from bke_operator.simulator.status import changes, merged
from bke_operator.simulator.verdicts import Played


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


class Stages(Played[Stage]):
    def __init__(self, client: Client) -> None:
        super().__init__(client, STAGES, read)
        self._due: dict[Key, tuple[str, Stage, float]] = {}  # only Pods' keys have a namespace

    def cue(self, resource: Resource, obj: Object) -> Cue:
        """Return the Stage that selects an object, and what is left of its delay.

        A delay counts from the first call at which its Stage selects the object.
        """
        key, uid, now = key_of(obj), obj["metadata"]["uid"], time.monotonic()
        stage = choose(self.in_order(), resource.kind, obj["metadata"])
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
