"""Taking the turn of a worker whose Pods can never return, once they have a place to go."""

from dataclasses import replace
from datetime import datetime, timedelta

from bke_operator.api import remedies
from bke_operator.api.errors import Failure
from bke_operator.api.record import Removal, Stage
from bke_operator.api.states import Reason
from bke_operator.controllers.engine.operation import Again, GivenUp, step
from bke_operator.controllers.engine.work import Work
from bke_operator.controllers.steps import taking_out
from bke_operator.workload import departure, labels, marks, pods
from bke_operator.workload.departure import Outlook
from bke_operator.workload.nodes import Node

_AGAIN = timedelta(minutes=2)  # until a taint that is held back is looked at again
_PAUSE_SECONDS = 5
_NODES_PER_PAUSE = 2


@step()
async def check_pods_have_a_place(work: Work) -> None:
    """Give up if the Pods that new labels or a new taint would end have nowhere to go."""
    client, nodes, node = work.workload.client, work.workload.nodes, work.seen.joined
    assert node
    if work.is_forced:
        return
    wanted = work.seen.metadata.labels_on(node, work.handle.record.owned)
    dependents = await labels.dependents(client, node, wanted) if wanted != node.labels else []
    if losses := labels.losses(dependents, node, lambda: work.handle.labels_to_come(nodes.all())):
        raise GivenUp(f"A change of its labels is held back: {losses[0]}. Look for a typo.", _AGAIN)
    if taints := work.seen.pending_taints:
        found = await departure.outlook(
            client, node, nodes.all(), work.spec.drain, work.now, taints
        )
        if found.obstacles:
            raise GivenUp(f"A NoExecute taint is held back. {found.obstacles[0]}.", _AGAIN)


async def _is_unconfirmed(work: Work) -> bool:
    return work.notes.can_be_cancelled and work.handle.member().deleted


@step(only_if=_is_unconfirmed)
async def await_confirmation(work: Work) -> Again | None:
    """Hold a worker that runs Pods and was deleted along with most others, as by a prune."""
    handle, deletions = work.handle, work.handle.deletions
    if not handle.record.requests.in_a_prune:
        pause = deletions.may_go_on_for(work.now)
        if not (deletions.are_most or pause) or not await _runs_pods(work):
            return None
        if not deletions.are_most:
            return None if work.has_grant else Again(pause=min(pause, 0.5))
    await handle.change(lambda record: record.with_requests(in_a_prune=True, removal=None))
    if work.has_grant:
        raise GivenUp(instead="waits for a confirmation")
    cluster = work.seen.node.cluster_key
    back = (
        "" if work.seen.node.machine else f"To take that back, run {remedies.undelete(cluster)}. "
    )
    return Again(
        f"Most workers of its cluster were deleted together, so this one stays as it is. {back}"
        f"To have them reset, run {remedies.confirm_removals(cluster)}.",
        pause=1,
    )


async def _runs_pods(work: Work) -> bool:
    on_node = await pods.on_node(work.workload.client, work.node.name) if work.node else []
    is_loaded = any(pods.is_live(pod) and not pods.is_agent(pod) for pod in on_node)
    return is_loaded or work.handle.record.requests.removal is Removal.EVICTS


@step(needs=(await_confirmation,))
async def take_turn_to_leave(work: Work) -> Again | None:
    """Cordon our Node, if there is one, once nothing would be lost with it.

    Until then the worker stays in service, with new Pods steered away, and holds up no other.
    """
    if not (node := await work.live_node()):
        return None
    if node.is_control_plane:
        retain = f"To let this BKENode go, run {remedies.retain(work.seen.node.key)}."
        raise Failure(Reason.NOT_OURS, f"Node {node.name} is now a control plane. {retain}")
    notes = work.notes
    if notes.stage is Stage.CHANGE or (notes.stage is Stage.TAKE_OUT and node.unschedulable):
        return None
    outlook = Outlook() if taking_out.is_forced(work, node) else await _outlook(work, node)
    if outlook.obstacles:
        await _stand_by(work, node, None)
        if work.has_grant:
            raise GivenUp
        return _blocked(work, outlook)
    await work.handle.reread_cluster()
    need = (
        Removal.EVICTS if outlook.moving or (outlook.is_loaded and node.ready) else Removal.LIMITED
    )
    if need is Removal.LIMITED and not work.spec.limits_removals:
        await taking_out.begin_at_once(work, work.node or node)
    elif work.has_grant and work.handle.record.requests.removal in (need, Removal.EVICTS):
        await taking_out.begin(work, given_up=outlook.given_up)
    else:
        await _stand_by(work, node, need)
        raise GivenUp
    return None


async def _outlook(work: Work, node: Node) -> Outlook:
    workload, deleted = work.workload, work.handle.latest.metadata.deletion_timestamp
    assert deleted
    serving = replace(node, ready=node.may_serve(datetime.fromisoformat(deleted), work.now))
    nodes, drain = workload.nodes.all(), work.spec.drain
    outlook = await departure.outlook(workload.client, serving, nodes, drain, work.now)
    if outlook.moving and not node.ready:
        blip = "Its Node has only just gone down, and its Pods may still run: wait up to 5 minutes"
        return replace(outlook, obstacles=[blip])
    return outlook


def _blocked(work: Work, outlook: Outlook) -> Again:
    key, obstacles = work.seen.node.key, outlook.obstacles
    more = f" (and {len(obstacles) - 3} more)" if len(obstacles) > 3 else ""
    force, retain = remedies.force_drain(key), remedies.retain(key)
    ways_out = f"To remove it regardless, run {force}. To keep it, run {retain}."
    # In a full cluster each look reads every Node, so many that wait must look less often.
    pause = _PAUSE_SECONDS * max(1, outlook.nodes_read // _NODES_PER_PAUSE)
    return Again(
        f"The removal is blocked. {'. '.join(obstacles[:3])}{more}. {ways_out}", pause=pause
    )


async def _stand_by(work: Work, node: Node, need: Removal | None) -> None:
    """Steer new Pods away. With a `need`, the worker stands in line for its turn."""
    work.handle.require_lead()
    await work.workload.nodes.change(work.node or node, marks.steered)
    await work.handle.change(lambda record: record.with_requests(removal=need))
