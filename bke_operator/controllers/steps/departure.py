"""Taking the turn of a worker whose Pods can never return, once they have a place to go."""

from dataclasses import replace
from datetime import datetime, timedelta

from bke_operator import remedies
from bke_operator.api.errors import Failure
from bke_operator.api.record import Removal, Stage
from bke_operator.api.states import Reason
from bke_operator.controllers.engine.operation import Again, GivenUp, step
from bke_operator.controllers.engine.work import Work
from bke_operator.controllers.steps import taking_out
from bke_operator.workload import departure, marks
from bke_operator.workload.departure import Outlook
from bke_operator.workload.nodes import Node

_AGAIN = timedelta(minutes=2)  # until a taint that is held back is looked at again
_PAUSE_SECONDS = 5
_NODES_PER_PAUSE = 2


@step()
async def check_taints_spare_pods(work: Work) -> None:
    """Give up if the Pods that a new taint would move have nowhere to go."""
    workload, node = work.workload, work.seen.joined
    assert node
    taints = work.seen.pending_taints
    outlook = await departure.outlook(workload.client, node, workload.nodes.all(), work.now, taints)
    if outlook.obstacles and not work.is_forced:
        raise GivenUp(f"A NoExecute taint is held back. {outlook.obstacles[0]}.", _AGAIN)


@step()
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
    outlook = Outlook((), ()) if taking_out.is_forced(work, node) else await _outlook(work, node)
    if outlook.obstacles:
        await _stand_by(work, node, None)
        if work.has_grant:
            raise GivenUp
        return _blocked(work, outlook)
    await work.handle.reread_cluster()
    need = Removal.EVICTS if outlook.moving else Removal.LIMITED
    if not outlook.moving and not work.spec.limits_removals:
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
    outlook = await departure.outlook(workload.client, serving, workload.nodes.all(), work.now)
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
