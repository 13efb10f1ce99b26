"""Noting how available the workloads are before a disruption, and waiting until they are again."""

from collections.abc import Sequence, Set

from bke_operator import remedies
from bke_operator.api.record import Baseline, Owner, Result
from bke_operator.api.states import StepName
from bke_operator.controllers.engine.operation import Again, GivenUp, step
from bke_operator.controllers.engine.work import Work
from bke_operator.controllers.steps import health
from bke_operator.controllers.steps.health import Shortfall
from bke_operator.workload import census, pods
from bke_operator.workload.nodes import Node

_SETTLE_SECONDS = 2  # for controllers to replace what has gone, and kubelets to report
_KUBELET_SETTLE_SECONDS = 6  # it reports pressure, and evicts, in rounds of ten seconds
_STAYING_SECONDS = 120  # for Pods that were never meant to stop
_NO_ROOM_SECONDS = 20
_GATE_SECONDS = 5


async def measure(work: Work, node: Node, given_up: Set[Owner], *, drains: bool) -> Baseline:
    """Count the Ready Pods of each workload here. A Node that is down has none."""
    client = work.workload.client
    on_node = await pods.on_node(client, node.name) if node.ready else []
    censuses = await census.take(client, health.touched(on_node, work.now) - given_up, on_node)
    return health.baseline(node, () if drains else on_node, censuses, work.notes.baseline, work.now)


async def _has_baseline(work: Work) -> bool:
    return bool(work.notes.baseline)


@step(StepName.RECOVER, only_if=_has_baseline)
async def await_workloads(work: Work) -> Again | None:
    """Wait until the workloads are back, or a person has waived that."""
    if again := _settling(work, _SETTLE_SECONDS):
        return again
    if (short := await _shortfalls(work)) and not _stops_waiting(work):
        return _waiting_for(work, short)
    if short:
        work.use_force()
    work.note_later(baseline=Baseline())
    return None


@step(StepName.RECOVER, only_if=_has_baseline)
async def await_replacements(work: Work) -> Again | None:
    """Wait until Pods that can never return run elsewhere, while their Node can still take them."""
    if again := _settling(work, _SETTLE_SECONDS):
        return again
    if not (short := await _shortfalls(work)) or work.is_forced:
        await work.note(baseline=Baseline())
        return None
    if work.operation.rules.leaves and all(each.waits_to_spread for each in short):
        return None  # its zone counts as one to spread over, for as long as the Node exists
    limit = work.spec.drain.timeout_seconds
    if any(each.unschedulable for each in short):
        why = GivenUp(f"Its Pods found no other place: {_named(short)}.", delay=None)
        return _waiting_for(work, short, min(limit, _NO_ROOM_SECONDS), why)
    why = GivenUp(f"Its Pods were not back within {limit} s: {_named(short)}.")
    return _waiting_for(work, short, limit, why)


@step(StepName.RECOVER, only_if=_has_baseline)
async def watch_workloads(work: Work) -> Again | None:
    """Wait until the workloads are back, and fail if the change is seen to harm them."""
    stayed = bool(work.notes.baseline and work.notes.baseline.pods)
    is_slow = stayed and not work.seen.provisioner.instant
    if again := _settling(work, _KUBELET_SETTLE_SECONDS if is_slow else _SETTLE_SECONDS):
        return again
    short, node = await _shortfalls(work), work.node
    await require_no_harm(work)
    if not short or work.is_forced:
        work.note_later(baseline=Baseline())
        return None
    # By default that is ten minutes, as a Deployment's own deadline for progress.
    limit = max(_STAYING_SECONDS, 0 if stayed else work.spec.drain.timeout_seconds // 3)
    # Where a Pod fails on another Node, a roll-back would not help: that is only waited for.
    is_blamed = bool(node and any(each.points_at(node) for each in short))
    if await work.timer("blamed", runs=is_blamed) > limit:
        raise work.failure(f"The change harms the workloads: {limit} s later, {_named(short)}.")
    return _waiting_for(work, short)


async def require_no_harm(work: Work) -> None:
    """Fail if the change has cost Pods that were to stay on the Node."""
    before, node = work.notes.baseline, work.node
    if before and before.pods and node:
        on_node = await pods.on_node(work.workload.client, node.name)
        if harm := health.harm(before, node, on_node):
            raise work.failure(f"The change harms the workloads: {harm}.")


async def _is_gated(work: Work) -> bool:
    entry, is_staged = work.notes.entry, work.operation.rules.staged
    is_changed = is_staged and entry is not None and entry.result == Result.SUCCEEDED
    return is_changed and bool(work.spec.rollout.gates) and not work.handle.latest.deleting


@step(only_if=_is_gated)
async def await_gates(work: Work) -> Again | None:
    """Keep the turn of a worker that a rollout has changed until the gates hold again."""
    if _stops_waiting(work) or not (why := await work.handle.closed_gate()):
        return None
    await work.note(blocked=True)
    message = f"This worker waits for a gate: {why}"
    return Again(message, pause=_GATE_SECONDS, shown=StepName.RECOVER)


def _settling(work: Work, seconds: float) -> Again | None:
    return Again(pause=seconds - work.waited) if work.waited < seconds else None


def _stops_waiting(work: Work) -> bool:
    """Tell whether a person says to go on, or the workloads may need this very Node mended."""
    is_to_be_mended = any(each.rules.mends for each in work.handle.member().wants)
    return work.is_forced or work.handle.is_skipped or is_to_be_mended


def _waiting_for(
    work: Work, short: Sequence[Shortfall], limit: float = float("inf"), then: GivenUp | None = None
) -> Again:
    way_out = f"To go on all the same, run {remedies.force_drain(work.seen.node.key)}."
    is_theirs = (node := work.node) and node.unschedulable and not work.notes.cordoned
    if is_theirs and any(each.unschedulable for each in short):
        way_out = f"Its Node is cordoned, and not by the operator. {way_out}"
    message = f"This worker waits for its workloads: {_named(short)}. {way_out}"
    return Again(message, limit, then or GivenUp(), is_for_pods=True)


def _named(short: Sequence[Shortfall]) -> str:
    more = f", and {len(short) - 3} more" if len(short) > 3 else ""
    return "; ".join(map(str, short[:3])) + more


async def _shortfalls(work: Work) -> list[Shortfall]:
    """List the workloads that lack Pods. A DaemonSet counts only on a Node that is in service."""
    before, client, node = work.notes.baseline or Baseline(), work.workload.client, work.node
    in_service = node and node.ready and not work.notes.cordoned
    owners = {each.owner for each in before.workloads}
    daemons = {owner for owner in owners if owner.kind == "DaemonSet"}
    on_node = await pods.on_node(client, node.name) if node and daemons and in_service else []
    censuses = await census.take(client, owners if in_service else owners - daemons, on_node)
    return list(health.shortfalls(before, censuses))
