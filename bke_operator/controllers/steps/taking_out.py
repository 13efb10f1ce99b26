"""The only code that cordons a Node, drains it and gives it back."""

import asyncio
from collections.abc import Set
from contextlib import suppress
from datetime import timedelta
from functools import partial

from bke_operator.api import names, remedies
from bke_operator.api.base import Key, Object, key_of
from bke_operator.api.record import Baseline, Owner, Purpose, Stage
from bke_operator.api.states import Event, StepName
from bke_operator.api.wording import few
from bke_operator.controllers.disruption.budget import PASSING, PREPARED_SECONDS
from bke_operator.controllers.engine.attempt import Attempt
from bke_operator.controllers.engine.operation import (
    Again,
    Conclusion,
    Condition,
    GivenUp,
    Step,
    step,
)
from bke_operator.controllers.engine.work import Work
from bke_operator.controllers.steps import hooks, surge, workloads
from bke_operator.controllers.wait import Wait
from bke_operator.kube.backoff import backoff
from bke_operator.kube.resources import PODS
from bke_operator.workload import lifecycle, marks, placement, pods
from bke_operator.workload.drain import Absence, Drain, DrainOptions, Remainder
from bke_operator.workload.lifecycle import Phase
from bke_operator.workload.nodes import Node

_PASS_SECONDS = 5


async def always(work: Work) -> bool:
    return True


def take_turn(*, drains: Condition = always) -> Step:
    """Make the step that takes the worker's turn, and cordons its Node if it `drains`.

    Its hooks come between the two. They may take hours, so the budget is asked again after them.
    """

    async def take_turn(work: Work) -> Again | Conclusion | None:
        if again := await await_turn.run(work):
            return again
        try:
            return await go_out(work)
        except GivenUp:
            if not (wait := _holding_back(work)):
                raise
        await lift_marks(work.attempt, stays=True)  # another has reached the same turn first
        return Again(wait.message, PREPARED_SECONDS, pause=0)

    async def go_out(work: Work) -> Again | Conclusion | None:
        will_drain = await drains(work)
        if will_drain and not work.notes.drains and await hooks.are_due(work):
            if work.notes.stage is Stage.PREPARE:
                await begin(work, drains=False)
                await _report(work, Phase.PLANNED)
            if answer := await hooks.run_pre_drain_hooks.run(work):
                return answer
        await begin(work, drains=will_drain)
        return None

    return Step(take_turn)


@step()
async def await_turn(work: Work) -> Again | None:
    """Let those finish that are still out, now that this worker is ready to follow.

    A short wait fits into one pass, and so costs no second login.
    """
    if not (wait := _holding_back(work)):
        return None
    if not work.notes.prepared:
        await work.note(prepared=True)
    with suppress(TimeoutError):
        async with asyncio.timeout(_PASS_SECONDS):
            while wait := _holding_back(work):
                await work.handle.next_moves()
    return Again(wait.message, PREPARED_SECONDS, pause=0) if wait else None


def _holding_back(work: Work) -> Wait | None:
    if not work.operation.rules.staged or work.notes.stage is not Stage.PREPARE:
        return None
    demand = (member := work.handle.member()).demand(work.operation.purpose)
    wait = work.handle.wait_for(member, demand) if demand else None
    if not demand or member.holds_unused_grant or (wait and wait.reason not in PASSING):
        raise GivenUp
    return wait


async def begin(work: Work, *, drains: bool = True, given_up: Set[Owner] = frozenset()) -> None:
    """Note how the workloads stand, ask the budget once more, and cordon if it `drains`.

    The workloads that the admin has `given_up` will not be waited for.
    """
    handle, nodes, notes = work.handle, work.workload.nodes, work.notes
    if not (node := await work.live_node()):
        raise GivenUp
    drains = drains or notes.drains
    if drains:
        await work.attempt.progress.enter(StepName.DRAIN)
    baseline = await workloads.measure(work, node, given_up, drains=drains)
    is_out = notes.stage is not Stage.PREPARE and node.unschedulable and bool(notes.cordoned)
    handle.require_lead()
    node = await nodes.change(node, lambda now: marks.disrupted(now, notes.purpose, work.now))
    if not is_out:
        # Once the watch has brought that write, the cache knows of every Node that is down.
        await asyncio.gather(nodes.catch_up_with(node), handle.reread_cluster())
        if work.operation.rules.staged and node.ready and await handle.closed_gate():
            raise GivenUp
    cordoned = _ours(work, node) if drains else ""
    await work.begin(asks_budget=not is_out, baseline=baseline, drains=drains, cordoned=cordoned)
    if drains:
        await _cordon(work, node, was_ours=notes.cordoned == node.uid)


async def begin_at_once(work: Work, node: Node) -> None:
    """Cordon a Node that needs no turn, since no Pod moves and the cluster sets no limit."""
    other = work.handle.record.disruption  # which this takes over
    was_ours = bool(other and other.cordoned == node.uid)
    await work.begin(
        asks_budget=False,
        baseline=(other and other.baseline) or Baseline(),
        drains=True,
        cordoned=node.uid if was_ours or not node.unschedulable else "",
    )
    await _cordon(work, node, was_ours=was_ours)


async def _drains(work: Work) -> bool:
    return work.notes.drains


@step(StepName.DRAIN, needs=(hooks.run_pre_drain_hooks,), only_if=_drains)
async def drain(work: Work) -> Again | None:
    """Empty the Node, and cordon it again if an admin or its kubelet has lifted that.

    A step that stops the kubelet needs this once more: a Pod may be bound well after the cordon.
    """
    if not (node := work.node):
        return None
    if not node.unschedulable:
        await _cordon_again(work, node)
    options = DrainOptions(
        work.spec.drain,
        _absence(work),
        force=is_forced(work, node),
        wait=node.ready,
        clears_broken=work.notes.stage is Stage.UNDO,
        before=work.notes.baseline,
        stand_in=partial(surge.stand_in, work),
    )
    emptying = await work.once(_emptying)
    left = await emptying.one_pass(node, options, work.now)
    await workloads.note_unwell(work, emptying.unwell)
    # No Pod of a Node that is down can be seen to stop, and none of them serves.
    began = work.now - timedelta(seconds=work.waited)
    if not left or not (node.may_serve(began, work.now) or work.handle.latest.deleting):
        await surge.scale_back(work)
        if not (left or work.operation.rules.leaves):
            await _report(work, Phase.DRAINED)
        return None
    await _report(work, Phase.DRAINING)
    limit = work.spec.drain.timeout_seconds
    return Again(
        f"{_waiting_for(left)} {_way_out(left, work.seen.node.key)}",
        limit,
        GivenUp(f"Its drain did not end within {limit} s. {_waiting_for(left)}"),
        pause=backoff(emptying.idle_passes + 1, 0.1, 3),
        shown=StepName.DETACH if left.volumes else None,
        is_for_pods=True,
    )


async def _report(work: Work, phase: Phase) -> None:
    if node := work.node:
        await lifecycle.report(work.workload, node, phase, work.now, _note(work))


def _note(work: Work) -> str:
    return f"{work.operation.purpose} of BKENode {work.seen.node.key}"


async def _cordon_again(work: Work, node: Node) -> None:
    """Cordon a Node that has been in service since its turn began, and may have other Pods now."""
    was_ours = work.notes.cordoned == node.uid
    await work.note(
        cordoned=node.uid, baseline=await workloads.measure(work, node, set(), drains=True)
    )
    await _cordon(work, node, was_ours=was_ours)


def _absence(work: Work) -> Absence:
    if work.operation.rules.permanent:
        return Absence.FOR_GOOD
    return Absence.LONG if work.operation.hold else Absence.BRIEF


async def shun(work: Work) -> None:
    """Cordon a Node whose host stays broken, and move the Pods off that fail there."""
    if not (node := await work.live_node()):
        return
    was_ours, client = work.notes.cordoned == node.uid, work.workload.client
    await work.note(shunned=True, cordoned=_ours(work, node))
    await _cordon(work, node, was_ours=was_ours)
    for pod in await pods.on_node(client, node.name):
        if _is_movable(work, pod) and pods.is_live(pod) and not pods.works(pod, work.now):
            await client.delete(PODS, key_of(pod), uid=pod["metadata"]["uid"])


def _is_movable(work: Work, pod: Object) -> bool:
    """Tell a Pod that would start elsewhere, and leave no data behind."""
    action = work.spec.drain.action_for(pod)
    stays = action in ("Skip", "Wait") or (pods.data_on_host(pod) and action != "Evict")
    return pods.has_to_go(pod) and pods.is_built_in(pod) and not (stays or placement.is_tied(pod))


@step()
async def uncordon(work: Work) -> None:
    """Put the worker back into service, unless the work that this has interrupted goes on."""
    if not work.notes.interrupted:
        await surge.scale_back(work)
        await lift_marks(work.attempt, stays=not work.handle.latest.deleting)
        work.note_later(cordoned="")


async def lift_marks(attempt: Attempt, *, stays: bool) -> None:
    """Take our marks off the Node. A cordon that was there before is not ours to lift."""
    nodes, disruption = attempt.workload.nodes, attempt.handle.record.disruption
    node = await nodes.live(attempt.node_name)
    if node and node.owner == attempt.seen.owner:
        ours = bool(disruption and (disruption.interrupted or disruption).cordoned == node.uid)
        attempt.handle.require_lead()
        node = await nodes.change(node, lambda now: marks.lifted(now, cordon=ours, steering=stays))
        await lifecycle.report(attempt.workload, node, Phase.NONE, attempt.handle.now())


RETURN = (uncordon, hooks.run_post_return_hooks)
SETTLE = (*RETURN, workloads.await_workloads, workloads.await_gates)
"""What follows every result."""


def is_forced(work: Work, node: Node) -> bool:
    """Tell whether nothing protects its Pods. Those of an abandoned, dead host serve nobody."""
    return work.is_forced or (_abandons(work) and not node.ready)


async def _emptying(work: Work) -> Drain:
    """Make the drain. For a new taint, the Pods that tolerate it stay."""
    taints = work.seen.pending_taints if work.operation.purpose is Purpose.TAINT else ()
    return Drain(work.workload.client, work.attempt.node_name, work.workload.nodes.all, taints)


def _ours(work: Work, node: Node) -> str:
    """Return the note that makes a cordon ours, unless somebody else's is there already."""
    return node.uid if work.notes.cordoned == node.uid or not node.unschedulable else ""


async def _cordon(work: Work, node: Node, *, was_ours: bool) -> None:
    """Set a cordon that has been noted, so that no crash leaves one that is not known as ours."""
    nodes = work.workload.nodes
    work.handle.require_lead()
    node = await nodes.change(node, lambda now: marks.cordoned(now, _note(work), nodes.all()))
    if work.notes.cordoned and not was_ours and names.CORDONED_FOR not in node.annotations:
        await work.note(cordoned="")  # somebody was quicker
    work.announce("Draining the Node.", Event.DRAIN)


def _abandons(work: Work) -> bool:
    latest = work.handle.latest
    return latest.deleting and latest.metadata.flag(names.ABANDON_HOST)


def _waiting_for(left: Remainder) -> str:
    if left.blocked:
        more = f" (and {len(left.blocked) - 3} more)" if len(left.blocked) > 3 else ""
        return f"The drain is blocked. {'. '.join(left.blocked[:3])}{more}."
    if left.replacing:
        return f"Moving Pods only as fast as they come back: {few(left.replacing, 3)}."
    if left.leaving:
        return f"Waiting for Pods to stop: {few(list(map(str, left.leaving)), 3)}."
    return f"Waiting for {few(left.volumes, 3)} to detach."


def _way_out(left: Remainder, worker: Key) -> str:
    if left.leaving and not (left.blocked or left.replacing):
        return "If one never does, see its finalizers, or delete it with --force."
    force = remedies.force_drain(worker)
    return f"It goes on by itself once that is mended. To go on regardless, run {force}."
