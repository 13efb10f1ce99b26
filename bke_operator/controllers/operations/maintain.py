"""Keeping a worker out of service for as long as its spec says. Its host is never contacted."""

from bke_operator.api.record import Purpose, Result
from bke_operator.api.states import Event, State, StepName
from bke_operator.controllers.disruption.member import Rules
from bke_operator.controllers.engine.operation import Conclusion, Operation, Shown
from bke_operator.controllers.engine.work import Work
from bke_operator.controllers.steps.taking_out import SETTLE, drain, take_turn
from bke_operator.controllers.steps.workloads import await_workloads
from bke_operator.controllers.worker.observation import Observation


def _due(seen: Observation) -> str:
    """Return the reason for maintenance, if the spec asks for it.

    On a worker that is being deleted, it is due only if it is under way.
    """
    node, disruption = seen.node, seen.node.record.disruption
    is_under_way = disruption and disruption.purpose is Purpose.MAINTENANCE
    can_begin = is_under_way if node.deleting else seen.joined
    return "SpecChanged" if node.spec.maintenance and can_begin else ""


def _drained(work: Work) -> Conclusion:
    is_down = not (work.node and work.node.ready)
    message = "Its Node is down, and is set aside." if is_down else "Drained, and out of service."
    return Conclusion(Result.SUCCEEDED, message, lambda old: old.with_disruption(was_down=is_down))


MAINTAIN = Operation(
    Purpose.MAINTENANCE,
    Rules("Maintenance", urgent=True),
    Shown(State.MAINTENANCE, succeeded=Event.IN_MAINTENANCE, first=StepName.DRAIN),
    due=_due,
    is_asked=lambda _: True,
    take_out=(take_turn(), drain),
    hold=(await_workloads,),  # the admin may begin already, and other workers wait for this
    settle=SETTLE,
    succeeded=_drained,
)
