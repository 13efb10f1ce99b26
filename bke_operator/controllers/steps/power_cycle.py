"""Switching a host off and on by its BMC. Each stage is noted before it begins."""

from contextlib import suppress
from datetime import datetime
from functools import partial

from bke_operator.api import remedies
from bke_operator.api.errors import Failure
from bke_operator.api.record import Purpose, Switching
from bke_operator.api.states import Event, Reason, StepName
from bke_operator.controllers.disruption.member import Demand
from bke_operator.controllers.engine.operation import Again, step
from bke_operator.controllers.engine.work import Work
from bke_operator.controllers.steps.fence import Fence
from bke_operator.provisioners.power import Bmc
from bke_operator.workload import marks, pods

_POLL_SECONDS = 2
_LATE_SECONDS = 60  # for which an order that seems to have failed may still take effect
_DETACH_SECONDS = 120  # a volume that is still attached then belongs to a Pod that stays


async def _is_on(work: Work) -> bool:
    return work.notes.switching in (None, Switching.TO_OFF)


@step(StepName.POWER_OFF, only_if=_is_on)
async def cut_power(work: Work) -> Again | None:
    """Switch the host off, and see the BMC say so."""
    bmc = await work.once(_bmc)
    if not work.notes.switching:
        await bmc.is_off()  # one that is out of reach, or another machine's, ends the step here
        await work.note(switching=Switching.TO_OFF)
    failure, ordered_at = await work.once(_order_off)
    if failure and not await _is_off(bmc):
        if (work.now - ordered_at).total_seconds() > _LATE_SECONDS:
            raise failure
        return Again(pause=_POLL_SECONDS)
    await work.note(switching=Switching.OFF)
    return None


async def _is_off_by_now(work: Work) -> bool:
    return work.notes.switching is Switching.OFF


@step(StepName.FENCE, only_if=_is_off_by_now)
async def move_pods(work: Work) -> Again | None:
    """Mark the Node out of service, and keep the host off until its Pods and volumes have gone."""
    _require_node(work)
    bmc, fence = await work.once(_bmc), Fence(work.seen, work.handle, work.workload)
    if not work.handle.record.fenced or not fence.is_marked:
        await fence.mark(partial(_is_off, bmc), on_trust=False)
        work.announce("Its BMC says that it is off, so its Pods may move.", Event.FENCED)
    if await _is_off(bmc) is False:
        await fence.lift()
        message = "Something has switched the host on before its Pods had moved."
        raise Failure(Reason.POWER_FAILED, message)
    taints = [marks.OUT_OF_SERVICE]
    on_node = await pods.on_node(work.workload.client, work.attempt.node_name)
    left = any(pods.has_to_go(p) and not pods.tolerates(p, taints, for_good=True) for p in on_node)
    attached = (node := work.node) and node.volumes and work.waited < _DETACH_SECONDS
    is_late = work.waited > work.spec.drain.timeout_seconds
    return Again(pause=_POLL_SECONDS) if (left or attached) and not is_late else None


async def _may_be_off(work: Work) -> bool:
    return work.notes.may_be_off and bool(work.seen.bmc)


@step(StepName.POWER_ON, only_if=_may_be_off)
async def restore_power(work: Work) -> None:
    """Switch on a host that may be off. This needs neither its Node nor its cluster."""
    await work.note(switching=Switching.TO_ON)
    try:
        await (await work.once(_bmc)).switch(on=True)
    except Failure as failure:
        connection = work.attempt.connection
        if not (connection and await Fence(work.seen, work.handle, connection).host_answers()):
            remedy = "This is tried again; or switch it on yourself."
            raise Failure(failure.reason, f"The host may be off. {failure} {remedy}") from None
    await work.note(switching=Switching.ON)


async def _bmc(work: Work) -> Bmc:
    if not work.seen.bmc:
        fence = remedies.fence(work.seen.node.key)
        remedy = f"Give power.redfish; or switch it off, and run {fence}."
        raise Failure(Reason.POWER_FAILED, f"The worker has no BMC. {remedy}")
    return await work.seen.provisioner.bmc(work.handle.latest, work.seen.bmc)


async def _order_off(work: Work) -> tuple[Failure | None, datetime]:
    bmc = await work.once(_bmc)
    try:
        if not await bmc.is_off():
            await _require_need(work)
            await bmc.switch(on=False)
    except Failure as failure:
        return failure, work.now
    return None, work.now


async def _require_need(work: Work) -> None:
    _require_node(work)
    node, handle = await work.live_node(), work.handle
    is_well = node and node.ready and not work.seen.unhealthy_conditions
    member = handle.member()
    demand = Demand(Purpose.REPAIR, work.operation.rules, "", is_asked=True)
    if is_well or work.seen.node.deleting or handle.wait_for(member, demand):
        why = "it has come back, is paused or deleted, or too many others are down"
        raise Failure(Reason.POWER_FAILED, f"It was not switched off: {why}.")
    handle.require_lead()


def _require_node(work: Work) -> None:
    if not (work.attempt.connection and work.node):
        raise Failure(Reason.POWER_FAILED, "Its Node is gone, or its cluster is out of reach.")


async def _is_off(bmc: Bmc) -> bool | None:
    """Ask the BMC whether the host is off. Return None if it does not answer."""
    with suppress(Failure):
        return await bmc.is_off()
    return None
