"""How far each BKENode has come, for a person or a script that waits."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime

from bke_operator.admin.outcomes import Outcome, Unfinished
from bke_operator.api import names
from bke_operator.api.base import Key, Object
from bke_operator.api.node import BKENode
from bke_operator.api.states import FAILED, State, StepName
from bke_operator.controllers.worker import asked


def _span(first: StepName, last: StepName) -> tuple[StepName, ...]:
    steps = tuple(StepName)
    return steps[steps.index(first) : steps.index(last) + 1]


_JOIN = _span(StepName.CHECK, StepName.POST_JOIN)
_STEPS: dict[str, tuple[StepName, ...]] = {
    State.INITIALIZING: _JOIN,
    State.BOOTSTRAPPING: _JOIN,
    State.NOT_READY: _JOIN,
    State.UPGRADING: (
        *_span(StepName.CHECK, StepName.UPLOAD),
        StepName.DRAIN,
        StepName.UPGRADE,
        StepName.PROVE,
        StepName.RECOVER,
    ),
    State.UPDATING: (
        *_span(StepName.CHECK, StepName.UPLOAD),
        StepName.DRAIN,
        StepName.UPDATE,
        StepName.PROVE,
        StepName.RECOVER,
    ),
    State.REBOOTING: (
        StepName.CHECK,
        StepName.DRAIN,
        StepName.REBOOT,
        StepName.BOOT,
        StepName.PROVE,
        StepName.RECOVER,
    ),
    State.PATCHING: (
        StepName.CHECK,
        StepName.FETCH,
        StepName.DRAIN,
        StepName.PATCH,
        StepName.PROVE,
        StepName.RECOVER,
    ),
    State.DELETING: _span(StepName.DRAIN, StepName.DELETE_NODE),
}


@dataclass(frozen=True)
class StatusRow:
    key: Key
    ip: str
    state: str
    paused: bool
    outcome: Outcome
    step: str
    """The one that is running, or that failed."""
    position: tuple[int, int] | None
    """That step's number, and how many its operation has."""
    seconds: float | None
    """Of the running operation so far, or else since the state began."""
    version: str
    """The kubelet's."""
    reason: str
    message: str

    def dump(self) -> Object:
        number, count = self.position or (None, None)
        return {
            **self.key._asdict(),
            "ip": self.ip,
            "state": self.state,
            "paused": self.paused,
            "outcome": self.outcome,
            "step": self.step,
            "stepNumber": number,
            "stepCount": count,
            "elapsedSeconds": None if self.seconds is None else round(self.seconds, 1),
            "kubeletVersion": self.version,
            "reason": self.reason,
            "message": self.message,
        }


def progress_of(node: BKENode, now: datetime, *, is_asked: bool = False) -> StatusRow:
    """Judge a worker. It `is_asked` if a rollout has yet to come to it."""
    status = node.status
    failure = status.last_failure if status.state in FAILED.values() else None
    state, step = (failure.during, failure.step) if failure else (status.state, status.step)
    steps = _STEPS.get(state, ())
    seconds = sum(status.step_seconds.values()) or None
    if began := status.started_at if status.step else status.since:
        seconds = max(0, (now - datetime.fromisoformat(began)).total_seconds())
    number = next((n for n, known in enumerate(steps, 1) if known == step), None)
    return StatusRow(
        key=node.key,
        ip=node.spec.ip,
        state=status.state,
        paused=names.PAUSED in node.metadata.annotations,
        outcome=_outcome(node, is_asked or asked.has_own_request(node)),
        step=step,
        position=(number, len(steps)) if number else None,
        seconds=seconds,
        version=status.kubelet_version,
        reason=failure.reason if failure else "",
        message=status.message,
    )


def _outcome(node: BKENode, is_asked: bool) -> Outcome:
    """Tell whether a worker is ready, has failed or is pending.

    A state is no verdict while it is about an older spec, or a retry is asked for.
    """
    state = node.status.state
    if node.status.observed_generation < node.metadata.generation:
        return Outcome.PENDING
    if node.deleting and state != State.DELETE_FAILED:
        return Outcome.PENDING
    if state in FAILED.values():
        return Outcome.PENDING if names.RETRY in node.metadata.annotations else Outcome.FAILED
    if state == State.MAINTENANCE and not node.status.step:
        return Outcome.READY  # it is as its spec asks
    return Outcome.READY if state == State.READY and not is_asked else Outcome.PENDING


@dataclass(frozen=True)
class Report:
    rows: Sequence[StatusRow]
    rollouts: Sequence[Unfinished] = ()

    @property
    def outcomes(self) -> set[Outcome]:
        return {row.outcome for row in self.rows} | {each.outcome for each in self.rollouts}

    @property
    def has_stopped(self) -> bool:
        """A rollout has failed, so workers that wait for it will not go."""
        return any(each.outcome is Outcome.FAILED for each in self.rollouts)

    @property
    def all_ready(self) -> bool:
        return self.outcomes <= {Outcome.READY}


@dataclass(frozen=True)
class Selection:
    """Which BKENodes to show. A part that is empty selects all."""

    namespace: str = ""
    names: Collection[str] = ()
    labels: str = ""

    @property
    def where(self) -> str:
        """The end of a sentence about what was not found."""
        namespace = f" in namespace {self.namespace}" if self.namespace else ""
        return namespace + (f" with the labels {self.labels}" if self.labels else "")

    def has(self, node: BKENode) -> bool:
        """Tell whether a BKENode is among those to show.

        BKE's control-plane nodes are not ours to make Ready, so they are shown only by name.
        """
        return node.metadata.name in self.names if self.names else not node.spec.is_control_plane
