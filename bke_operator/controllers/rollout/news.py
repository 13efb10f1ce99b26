"""Telling when a rollout begins, needs a person, stops or ends."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from bke_operator.api.rollout import BKERollout, Phase, RolloutStatus
from bke_operator.api.states import Event
from bke_operator.controllers.disruption import budget
from bke_operator.controllers.disruption.member import Standing

PATIENCE = timedelta(minutes=5)  # Pods and hooks often take a while, and need nobody
_NOTABLE = (Standing.FAILED, Standing.ACTIVE)
_HOLDING = (budget.FOR_NODES, budget.FOR_WORKLOADS, budget.FOR_GATE, budget.STOPPED)


@dataclass
class News:
    """The source of rollouts' events.

    It remembers what holds each rollout up, so that this is told once.
    """

    _held: dict[str, tuple[object, datetime | None]] = field(default_factory=dict)

    def of(
        self, rollout: BKERollout, new: RolloutStatus, now: datetime
    ) -> Iterator[tuple[Event, str]]:
        """Yield the events for a rollout's step from its stored status to a `new` one."""
        old, name = rollout.status, f"{rollout.spec.operation} {rollout.key.name}"
        causes = [f"{e.worker}: {e.message}" for e in new.exceptions if e.state in _NOTABLE]
        said = " ".join((new.message, *causes[:2]))
        if not old.phase:
            yield Event.ROLLOUT_BEGUN, f"{name} has begun, at the request of {new.requested_by}."
        if new.phase != old.phase and new.phase == Phase.STOPPED:
            yield Event.ROLLOUT_STOPPED, f"{name} has stopped at {new.progress}. {said}"
        if new.finished_at:
            yield Event.ROLLOUT_ENDED, f"{name} has ended as {new.phase}. {new.message}"
        if self._has_been_held(rollout.id, _holders(new), now):
            yield Event.ROLLOUT_HELD, f"{name} needs a person at {new.progress}. {said}"

    def _has_been_held(self, rollout: str, holders: object, now: datetime) -> bool:
        known, since = self._held.pop(rollout, (None, None))
        since = since if known == holders else now
        is_due = bool(holders and since and now - since >= PATIENCE)
        if holders:
            self._held[rollout] = holders, None if is_due else since
        return is_due


def _holders(status: RolloutStatus) -> tuple[str, ...]:
    """Name the workers that hold a rollout up; or else the reason, if it may need a person."""
    if status.phase != Phase.PROGRESSING:
        return ()
    workers = tuple(each.worker for each in status.exceptions if each.state in _NOTABLE)
    reason = status.conditions[0].reason
    return workers or ((reason,) if status.held_since or reason in _HOLDING else ())
