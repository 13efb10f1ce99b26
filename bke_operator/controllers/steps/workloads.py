"""Noting how available the workloads are before a disruption, and waiting until they are again."""

from collections.abc import Sequence, Set
from dataclasses import replace

from bke_operator.api import remedies
from bke_operator.api.errors import Harm
from bke_operator.api.record import Baseline, Owner, Result
from bke_operator.api.states import StepName
from bke_operator.controllers.engine.operation import Again, GivenUp, step
from bke_operator.controllers.engine.work import Work
from bke_operator.controllers.proof.watch import HARMS
from bke_operator.workload import availability, census, pods
from bke_operator.workload.availability import Shortfall, named
from bke_operator.workload.census import Census
from bke_operator.workload.nodes import Node

_SETTLE_SECONDS = 2  # for controllers to replace what has gone, and kubelets to report
_NO_ROOM_SECONDS = 20
_GATE_SECONDS = 5


async def measure(work: Work, node: Node, given_up: Set[Owner], *, drains: bool) -> Baseline:
    """Count the Ready Pods of each workload here. A Node that is down has none."""
    client, now = work.workload.client, work.now
    on_node = await pods.on_node(client, node.name) if node.ready else []
    counted = [pod for pod in on_node if not work.spec.drain.exempts(pod)]
    censuses = await census.take(client, availability.touched(counted, now) - given_up, on_node)
    return availability.baseline(node, on_node, censuses, work.notes.baseline, now, drains=drains)


def _degraded(work: Work) -> list[Owner]:
    noted = (work.notes.baseline or Baseline()).workloads
    return [each.owner for each in noted if each.ready < each.pods]


async def _has_degraded_workloads(work: Work) -> bool:
    return bool(_degraded(work))


@step(only_if=_has_degraded_workloads)
async def note_recoveries(work: Work) -> None:
    """Raise the baseline of each degraded workload that has recovered.

    Otherwise its recovery would pass for a moved Pod's return.
    """
    before = work.notes.baseline or Baseline()
    censuses = await census.take(work.workload.client, _degraded(work), ())
    if (raised := availability.raised(before, censuses)) != before:
        await work.note(baseline=raised)


async def note_unwell(work: Work, owners: Set[Owner]) -> None:
    """Note the workloads that fail here before the change. A drain removes that evidence."""
    before = work.notes.baseline if work.notes.can_be_cancelled else None
    if before and (noted := availability.with_unwell(before, owners)) != before:
        await work.note(baseline=noted)


async def _has_baseline(work: Work) -> bool:
    return bool(work.notes.baseline)


@step(StepName.RECOVER, only_if=_has_baseline)
async def await_workloads(work: Work) -> Again | None:
    """Wait until the workloads are back, or a person has waived that."""
    if again := settling(work):
        return again
    if (short := await shortfalls(work)) and not _stops_waiting(work):
        return waiting_for(work, short)
    if short:
        work.use_force()
    work.note_later(baseline=Baseline())
    return None


async def _has_moved_pods(work: Work) -> bool:
    before = work.notes.baseline
    return bool(work.notes.drains and before and before.is_loaded and not work.is_forced)


@step(StepName.DRAIN, only_if=_has_moved_pods)
async def await_moved_pods(work: Work) -> Again | None:
    """Leave the host as it is until its Pods are Ready elsewhere, unless they cannot move.

    This has no limit: the Node's return would not start them sooner, and a later drain would only
    move them once more.
    """
    here = work.attempt.node_name
    short = [each for each in await shortfalls(work) if not each.cannot_leave(here)]
    return waiting_for(work, short) if short and work.node and work.node.ready else None


@step(StepName.RECOVER, only_if=_has_baseline)
async def await_replacements(work: Work) -> Again | None:
    """Wait until Pods that can never return run elsewhere, while their Node can still take them."""
    if again := settling(work):
        return again
    if not (short := await shortfalls(work)) or work.is_forced:
        await work.note(baseline=Baseline())
        return None
    if work.operation.rules.leaves and all(each.waits_to_spread for each in short):
        return None  # its zone counts as one to spread over, for as long as the Node exists
    limit = work.spec.drain.timeout_seconds
    if any(each.unschedulable for each in short):
        why = GivenUp(f"Its Pods found no other place: {named(short)}.", delay=None)
        return waiting_for(work, short, min(limit, _NO_ROOM_SECONDS), why)
    why = GivenUp(f"Its Pods were not back within {limit} s: {named(short)}.")
    return waiting_for(work, short, limit, why)


async def require_no_harm(work: Work) -> None:
    """Fail if the change has cost Pods that were to stay on the Node."""
    before, node = work.notes.baseline, work.node
    if before and before.pods and node:
        on_node = await pods.on_node(work.workload.client, node.name)
        if found := availability.harm(before, node, on_node):
            raise harm(work, found)


def harm(work: Work, what: str) -> Harm:
    return Harm(work.operation.shown.reason, HARMS.format(what))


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


def settling(work: Work, seconds: float | None = None) -> Again | None:
    seconds = seconds or _SETTLE_SECONDS
    return Again(pause=seconds - work.waited) if work.waited < seconds else None


def _stops_waiting(work: Work) -> bool:
    """Tell whether a person says to go on, or the workloads may need this very Node mended."""
    is_needed = any(each.rules.mends or each.rules.undoes for each in work.handle.member().wants)
    return work.is_forced or work.handle.is_skipped or is_needed


def waiting_for(
    work: Work, short: Sequence[Shortfall], limit: float = float("inf"), then: GivenUp | None = None
) -> Again:
    way_out = f"To go on all the same, run {remedies.force_drain(work.seen.node.key)}."
    is_theirs = (node := work.node) and node.unschedulable and not work.notes.cordoned
    if is_theirs and any(each.unschedulable for each in short):
        way_out = f"Its Node is cordoned, and not by the operator. {way_out}"
    rule = "To wait for a workload on no worker, give it a drain rule with the action Evict."
    message = f"This worker waits for its workloads: {named(short)}. {way_out} {rule}"
    return Again(message, limit, then or GivenUp(), is_for_pods=True)


async def shortfalls(work: Work) -> list[Shortfall]:
    """List the workloads that lack Pods. A DaemonSet counts only on a Node that is in service."""
    before, client, node = work.notes.baseline or Baseline(), work.workload.client, work.node
    in_service = node and node.ready and not work.notes.cordoned
    owners = {each.owner for each in before.workloads}
    daemons = {owner for owner in owners if owner.kind == "DaemonSet"}
    on_node = await pods.on_node(client, node.name) if node and daemons and in_service else []
    censuses = await census.take(client, owners if in_service else owners - daemons, on_node)
    censuses = {o: each for o, each in censuses.items() if not _is_exempt(work, o, each)}
    found = availability.shortfalls(before, censuses, work.attempt.node_name)
    return [await _explained(work, each) for each in found]


def _is_exempt(work: Work, owner: Owner, counted: Census) -> bool:
    """Tell whether a drain rule exempts a workload. It may be newer than the baseline."""
    blank = {"metadata": {"namespace": owner.namespace, "labels": counted.labels}}
    return work.spec.drain.exempts(next(iter(counted.pods), blank))


async def _explained(work: Work, short: Shortfall) -> Shortfall:
    """Name the quotas that are used up. Only a Deployment says by itself why it makes no Pod."""
    if short.unready or short.refusal or work.waited < _NO_ROOM_SECONDS / 4:
        return short
    full = await census.full_quotas(work.workload.client, short.owner.namespace)
    return replace(short, refusal="; ".join(full[:3]))
