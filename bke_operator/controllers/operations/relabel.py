"""Changing labels that Pods depend on, or setting a NoExecute taint after a drain for it."""

from bke_operator.api.record import Purpose, Result
from bke_operator.api.states import Event, Reason, State, StepName
from bke_operator.controllers.disruption.member import Rules
from bke_operator.controllers.engine.operation import Conclusion, Operation, Shown, step
from bke_operator.controllers.engine.work import Work
from bke_operator.controllers.steps.departure import check_pods_have_a_place
from bke_operator.controllers.steps.taking_out import SETTLE, drain, take_turn
from bke_operator.controllers.steps.workloads import await_replacements
from bke_operator.controllers.worker.observation import Observation


def _due(seen: Observation) -> str:
    return "SpecChanged" if seen.is_in_play and seen.needs_relabelling else ""


async def _lacks_taints(work: Work) -> bool:
    return bool(work.seen.pending_taints)


async def _is_outdated(work: Work) -> bool:
    return work.seen.needs_relabelling


@step(needs=(drain,), only_if=_is_outdated)
async def set_labels_and_taints(work: Work) -> None:
    wanted = work.seen.metadata
    await work.commit(wanted.added_to)
    if node := await work.live_node():
        owned = work.handle.record.owned
        await work.workload.nodes.change(node, lambda n: wanted.patch_for(n, owned, evicting=True))


def _relabelled(work: Work) -> Conclusion:
    message = f"Updated its {'taints' if work.notes.drains else 'labels'}."
    return Conclusion(Result.SUCCEEDED, message, lambda old: old.with_requests(relabels=False))


RELABEL = Operation(
    Purpose.TAINT,
    Rules("A change of labels or taints", permanent=True),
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
    prepare=(check_pods_have_a_place,),
    take_out=(take_turn(drains=_lacks_taints), drain, await_replacements),
    change=(set_labels_and_taints,),
    settle=SETTLE,
    succeeded=_relabelled,
)
