"""Trying one of repair.steps on a worker that stays NotReady or unhealthy. Nothing is reset."""

from bke_operator.api.errors import Failure
from bke_operator.api.record import Purpose, Result, Stage, Switching
from bke_operator.api.states import Event, Reason, State
from bke_operator.api.upkeep import POWER_STEPS
from bke_operator.controllers.disruption.member import Rules
from bke_operator.controllers.engine.failures import Kind
from bke_operator.controllers.engine.operation import Conclusion, Condition, Operation, Shown
from bke_operator.controllers.engine.work import Work
from bke_operator.controllers.steps import mending, power_cycle
from bke_operator.controllers.steps.proof import prove_pods
from bke_operator.controllers.steps.reboot import await_node, reboot_host
from bke_operator.controllers.steps.taking_out import SETTLE, drain, take_turn
from bke_operator.controllers.worker import probing, trouble
from bke_operator.controllers.worker.observation import Observation


def _due(seen: Observation) -> str:
    if not (seen.is_in_play and trouble.next_repair_step(seen)):
        return ""
    if (probing.is_rejected(seen) and not _uses_bmc(seen)) or _may_be_changing(seen):
        return ""
    return "NotReady" if seen.down_since else "Unhealthy"


def _may_be_changing(seen: Observation) -> bool:
    """Tell whether other work has taken the host down, so that it may only be slow to come back."""
    disruption, failure = seen.node.record.disruption, seen.node.status.last_failure
    if not disruption or disruption.purpose is Purpose.REPAIR:
        return False
    has_failed = failure and failure.reason not in (Reason.API_ERROR, Reason.HOST_BUSY)
    return disruption.stage in (Stage.CHANGE, Stage.UNDO) and not has_failed


def _uses_bmc(seen: Observation) -> bool:
    given = seen.cluster and seen.cluster.spec.repair
    return bool(given and given.uses_bmc)


async def _has_pods_to_lose(work: Work) -> bool:
    """Tell whether a worker still serves Pods that would not outlast the next step."""
    node, next_step = work.seen.joined, trouble.next_repair_step(work.seen)
    return bool(node and node.ready) and next_step != "Restart" and not work.notes.interrupted


def _is(*chosen: str) -> Condition:
    async def is_chosen(work: Work) -> bool:
        return work.notes.step in chosen

    return is_chosen


def _kind_of(work: Work, failure: Failure) -> Kind:
    """Classify a repair's failure.

    It ends the step, since the next may help. But an API error is tried again, and so is switching
    on, so that no host is left off.
    """
    is_off = work.notes.switching is Switching.TO_ON
    return Kind.TRANSIENT if is_off or failure.reason is Reason.API_ERROR else Kind.BROKEN


REPAIR = Operation(
    Purpose.REPAIR,
    Rules("Repair", urgent=True, mends=True),
    Shown(State.REPAIRING, Event.REPAIRING, Event.REPAIRED, Event.REPAIR_FAILED),
    due=_due,
    is_asked=lambda seen: _uses_bmc(seen) and bool(seen.down_since),  # its Pods cannot wait
    take_out=(take_turn(drains=_has_pods_to_lose), drain),
    change=(
        mending.choose_remedy,
        mending.keep_evidence,
        mending.restart_services.only_if(_is("Restart")),
        reboot_host.needing(mending.require_trouble).only_if(_is("Reboot")),
        await_node,
        power_cycle.cut_power.only_if(_is(*POWER_STEPS)),
        power_cycle.move_pods.only_if(_is("Fence")),
        power_cycle.restore_power,
        mending.await_health,
        prove_pods,
    ),
    undo=(power_cycle.restore_power,),
    settle=SETTLE,
    succeeded=lambda work: Conclusion(Result.SUCCEEDED, f"Ready again after: {work.notes.step}."),
    failed=lambda work, why: Conclusion(Result.FAILED, f"{work.notes.step} has not helped. {why}"),
    kind_of=_kind_of,
)
