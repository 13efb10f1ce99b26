"""What an operation is made of: lists of steps, in fixed stages."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from datetime import timedelta
from typing import TYPE_CHECKING

from bke_operator.api.cluster import BKECluster
from bke_operator.api.errors import Failure
from bke_operator.api.record import Disruption, Purpose, Record, Result
from bke_operator.api.states import Event, Reason, State, StepName
from bke_operator.controllers.disruption.member import Rules
from bke_operator.controllers.engine.failures import Kind, kind_of
from bke_operator.controllers.worker.observation import Observation

if TYPE_CHECKING:
    from bke_operator.controllers.engine.work import Work

DELAY = timedelta(minutes=10)  # before a worker that was given back is tried again


class GivenUp(Exception):
    """The work does not go ahead. With no `cause`, it is no longer wanted or allowed."""

    def __init__(
        self,
        cause: str = "",
        delay: timedelta | None = DELAY,
        *,
        is_for_pods: bool = True,
        instead: str = "is no longer wanted",
    ) -> None:
        self.cause, self.delay, self.instead = cause, delay, instead
        self.is_for_pods = is_for_pods  # then force-drain is a way past it


@dataclass(frozen=True)
class Again:
    """A step's answer that it is not done yet, and is to be asked again."""

    message: str = ""  # what it waits for, and the way out
    limit: float = float("inf")  # the seconds that it may wait in all, across restarts
    then: Failure | GivenUp = field(default_factory=GivenUp)  # what happens after those
    pause: float | None = None  # until the next pass. By default, longer each time
    shown: StepName | None = None  # if not the step's own name
    is_for_pods: bool = False  # then the workers behind it say so


@dataclass(frozen=True)
class Conclusion:
    """What has come of an operation. History, events, rollouts and metrics are views of this."""

    result: Result
    message: str
    learned: Callable[[Record], Record] = lambda record: record
    is_partial: bool = False  # more is needed by now, so it answers no request
    event: Event | None = None  # if not the one that goes with the result


Condition = Callable[["Work"], Awaitable[bool]]
Pass = Callable[["Work"], Awaitable[Again | Conclusion | None]]
"""It returns None once it is done. A `Conclusion` ends the operation early."""


@dataclass(frozen=True)
class Step:
    """One short pass that looks at what is there, and does what is missing."""

    run: Pass
    shown: StepName | None = None
    needs: tuple["Step", ...] = ()  # the runner sees that these are done before every pass
    conditions: tuple[Condition, ...] = ()

    @property
    def name(self) -> str:
        return self.run.__name__

    def only_if(self, condition: Condition) -> "Step":
        return replace(self, conditions=(condition, *self.conditions))

    def needing(self, step: "Step") -> "Step":
        return replace(self, needs=(step, *self.needs))

    def shown_as(self, name: StepName | None) -> "Step":
        return replace(self, shown=name)


def step(
    shown: StepName | None = None, *, needs: tuple[Step, ...] = (), only_if: Condition | None = None
) -> Callable[[Pass], Step]:
    """Make a step of a function. The status shows it by a name, if it has one."""
    return lambda run: Step(run, shown, needs, (only_if,) if only_if else ())


@dataclass(frozen=True)
class Shown:
    """The words in which the API tells of an operation."""

    state: State
    began: Event | None = None
    succeeded: Event | None = None
    failed: Event | None = None
    reason: Reason = Reason.TIMED_OUT  # of a failure that is its own
    first: StepName = StepName.CHECK


@dataclass(frozen=True)
class Delivery:
    """How one change of the specs is told from the next. A failure stops only its own change."""

    on_worker: Callable[[Observation], str]
    on_cluster: Callable[[BKECluster], str]
    aftermath: str  # how a host on which it has failed is left
    remedy: str = "Correct the spec, or"
    tried: Callable[[Disruption], str] = lambda _: ""  # as `on_worker`, of what has been committed
    can_be_undone: bool = True


@dataclass(frozen=True)
class Operation:
    """Some work that takes a worker out of service."""

    purpose: Purpose
    rules: Rules
    shown: Shown
    due: Callable[[Observation], str]
    """Why the specs or a policy call for it, in a word; or nothing."""
    succeeded: Callable[["Work"], Conclusion]
    take_out: tuple[Step, ...]
    """They take the worker's turn, and empty its Node. A cancel still works."""
    settle: tuple[Step, ...]
    """They follow every result, and put the worker back into service."""
    prepare: tuple[Step, ...] = ()
    """They run before its turn: it still serves, and costs no budget."""
    hold: tuple[Step, ...] = ()
    """With these, the worker stays out of service for as long as the operation is due."""
    change: tuple[Step, ...] = ()
    """Each commits before it acts on the host. From then on a cancel comes too late."""
    verify: tuple[Step, ...] = ()
    """They judge a change that is made. A restart does not repeat the change."""
    undo: tuple[Step, ...] = ()
    """They follow a change that is broken. Without any, that change is tried again."""
    failed: Callable[["Work", Failure], Conclusion] = lambda _, failure: Conclusion(
        Result.FAILED, str(failure)
    )
    kind_of: Callable[["Work", Failure], Kind] = lambda _, failure: kind_of(failure.reason)
    brings: Delivery | None = None
    is_asked: Callable[[Observation], bool] = lambda _: False
    """Whether it is wanted at once when it is due, so that it waits for no window."""
    yields: Callable[[Observation], bool] = lambda _: False
    """Whether it is due, and has to let other work on the same worker go first."""
