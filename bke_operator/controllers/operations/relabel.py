"""Setting a NoExecute taint on a worker, after a drain of the Pods that it would delete."""

from bke_operator.api.record import Purpose, Result
from bke_operator.api.states import Event, Reason, State, StepName
from bke_operator.controllers.disruption.member import Rules
from bke_operator.controllers.engine.operation import Conclusion, Operation, Shown, step
from bke_operator.controllers.engine.work import Work
from bke_operator.controllers.steps.departure import check_taints_spare_pods
from bke_operator.controllers.steps.taking_out import SETTLE, drain, take_turn
from bke_operator.controllers.steps.workloads import await_replacements
from bke_operator.controllers.worker.observation import Observation


def _due(seen: Observation) -> str:
    return "SpecChanged" if seen.is_in_play and seen.pending_taints else ""


async def _lacks_taints(work: Work) -> bool:
    return bool(work.seen.pending_taints)


@step(needs=(drain,), only_if=_lacks_taints)
async def set_taints(work: Work) -> None:
    wanted = work.seen.metadata
    await work.commit(wanted.added_to)
    if node := await work.live_node():
        owned = work.handle.record.owned
        await work.workload.nodes.change(node, lambda n: wanted.patch_for(n, owned, evicting=True))


RELABEL = Operation(
    Purpose.TAINT,
    Rules("A new NoExecute taint", permanent=True),
    Shown(
        State.UPDATING,
        None,
        Event.UPDATED,
        Event.UPDATE_FAILED,
        Reason.UPDATE_FAILED,
        StepName.DRAIN,
    ),
    due=_due,
    is_asked=lambda _: True,
    prepare=(check_taints_spare_pods,),
    take_out=(take_turn(), drain, await_replacements),
    change=(set_taints,),
    settle=SETTLE,
    succeeded=lambda _: Conclusion(Result.SUCCEEDED, "Updated its taints."),
)
