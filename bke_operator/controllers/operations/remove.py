"""Taking a worker out of its cluster for good."""

from bke_operator.api.record import Purpose, Result
from bke_operator.api.states import Event, State, StepName
from bke_operator.controllers.disruption.member import Rules
from bke_operator.controllers.engine.failures import Kind
from bke_operator.controllers.engine.operation import Conclusion, Operation, Shown, step
from bke_operator.controllers.engine.work import Work
from bke_operator.controllers.steps import hooks, power, reset
from bke_operator.controllers.steps.departure import take_turn_to_leave
from bke_operator.controllers.steps.taking_out import SETTLE, drain
from bke_operator.controllers.steps.workloads import await_replacements, await_workloads
from bke_operator.controllers.worker.observation import Observation

_VACATE = (take_turn_to_leave, drain, await_replacements)


def _due(seen: Observation) -> str:
    """Return the reason for a removal, once that has found that it needs a turn."""
    node = seen.node
    return "Deleted" if node.deleting and node.record.requests.removal and not node.retained else ""


@step()
async def announce(work: Work) -> None:
    if not work.handle.record.requests.removal:
        work.announce("Removing the worker.")


REMOVE = Operation(
    Purpose.REMOVE,
    Rules("Removal", urgent=True, permanent=True, leaves=True),
    Shown(State.DELETING, Event.DELETING, Event.DELETED, Event.DELETE_FAILED, first=StepName.DRAIN),
    due=_due,
    is_asked=lambda _: True,
    prepare=(announce,),
    take_out=_VACATE,
    change=(
        reset.check_ours_to_reset,
        # A join that was still running may have registered a Node since, or a Pod has come.
        *(each.only_if(reset.is_reached).shown_as(None) for each in _VACATE),
        reset.await_silence,
        hooks.run_post_return_hooks,  # while the host still runs our scripts
        reset.run_pre_reset_hooks,
        reset.reset_host,
    ),
    # Some Pods can only move once the Node is gone.
    verify=(reset.delete_node, power.switch_off, await_workloads),
    settle=SETTLE,
    succeeded=lambda _: Conclusion(Result.SUCCEEDED, "Removed from the cluster."),
    kind_of=lambda *_: Kind.TRANSIENT,  # only a person may give a host up
)
