"""Letting a change spread only as far as the Pods of the workers that have it have proved it."""

from collections.abc import Iterable

from bke_operator.api import remedies
from bke_operator.api.base import Key
from bke_operator.api.states import StepName
from bke_operator.api.wording import few
from bke_operator.controllers.engine import records
from bke_operator.controllers.engine.operation import Again, Condition, GivenUp, Step, step
from bke_operator.controllers.engine.work import Work
from bke_operator.controllers.proof.watch import Look
from bke_operator.controllers.steps import workloads
from bke_operator.controllers.steps.host import check_host
from bke_operator.controllers.steps.taking_out import RETURN, always, drain, shun, take_turn
from bke_operator.workload import availability

_KUBELET_SETTLE_SECONDS = 6  # it reports pressure, and evicts, in rounds of ten seconds
_RECOVERY_SECONDS = 120
_LOOK_SECONDS = 2


async def _brings_a_change(work: Work) -> bool:
    return bool(work.operation.brings)


@step(only_if=_brings_a_change)
async def heed_stops(work: Work) -> None:
    """Give the worker back if its change has been stopped since it got its turn."""
    if work.handle.is_stopped(work.operation.purpose):
        raise GivenUp(instead="has been stopped")


async def _is_unproved(work: Work) -> bool:
    if not work.operation.brings or work.notes.proved or work.is_forced:
        return False
    return bool(work.cohort.members) and not work.cohort.is_proved


async def _moves_applications(work: Work) -> bool:
    return bool(work.notes.baseline and work.notes.baseline.is_loaded) and await _is_unproved(work)


@step(needs=(heed_stops,), only_if=_moves_applications)
async def watch_moved_pods(work: Work) -> Again | None:
    """Move no further Pod while the first ones are watched on a worker that has the change."""
    look = await _look_ahead(work)
    look.unwatched = {o: left for o, left in look.unwatched.items() if o.kind != "DaemonSet"}
    return _waiting(work, look)


async def _is_in_doubt(work: Work) -> bool:
    is_suspected = work.operation.brings and not work.is_forced and work.cohort.suspected
    return bool(is_suspected) or await _is_unproved(work)


@step(needs=(heed_stops,), only_if=_is_in_doubt)
async def await_proof(work: Work) -> Again | None:
    """Wait until the Pods of the workers that have the change have had their time to fail.

    Once it is proved, wait only while other Pods fail with it, and may be its victims.
    """
    if not await _is_unproved(work):
        look = await _look_at(work, work.cohort.suspected)
        return _waiting(work, Look(doubt=look.doubt)) if look.suspected else None
    look = await _look_ahead(work)
    if not (again := _waiting(work, look)):
        work.note_later(proved=look.is_loaded)
    return again


async def _has_waited(work: Work) -> bool:
    return work.notes.drains or work.notes.prepared or bool(work.notes.waiting)


def take_out(*, drains: Condition = always) -> tuple[Step, ...]:
    """Return the steps that come before every change of a host. A drain may take long."""
    return (
        take_turn(drains=drains),
        drain.needing(workloads.note_recoveries).needing(watch_moved_pods).needing(heed_stops),
        workloads.await_moved_pods.needing(heed_stops),
        await_proof,
        check_host.only_if(_has_waited).needing(heed_stops),
    )


@step()
async def begin_probation(work: Work) -> None:
    """Note from when on its Pods can tell of the change."""
    if not work.notes.changed_at:
        work.note_later(changed_at=work.now.replace(microsecond=0))


async def _had_pods(work: Work) -> bool:
    return bool(work.notes.baseline)


@step(StepName.RECOVER, only_if=_had_pods)
async def watch_workloads(work: Work) -> Again | None:
    """Wait until the workloads are back and have been watched. Fail if the change harms them."""
    before, node = work.notes.baseline, work.node
    assert before
    is_slow = before.pods and not work.seen.provisioner.instant
    if again := workloads.settling(work, _KUBELET_SETTLE_SECONDS if is_slow else None):
        return again
    short = await workloads.shortfalls(work)
    await workloads.require_no_harm(work)
    lacks_room = any(each.unschedulable for each in short)
    if node and lacks_room and (harm := availability.lost_room(before, node)):
        raise workloads.harm(work, harm)
    look = await _look_here(work)
    if look.harm:
        await _condemn(work, look)
    if work.cohort.is_proved or work.notes.proved or _leaves_it_to_the_next(work, look):
        look.unwatched = {}
    elif not (look.doubt or look.unwatched):
        work.note_later(proved=look.is_loaded)
    if short and not work.is_forced:
        return workloads.waiting_for(work, short)
    if not work.is_forced and (again := _waiting(work, look)):
        return again
    work.note_later(baseline=records.recovered(before))
    return None


VERIFY = (begin_probation, *RETURN, watch_workloads)
"""What follows every change of a host."""


async def _has_been_blamed(work: Work) -> bool:
    stop = work.handle.record.stop(work.operation.purpose)
    return bool(stop and stop.harm and stop.cause and work.notes.changed_at) and not work.is_forced


@step(StepName.RECOVER, only_if=_has_been_blamed)
async def await_recovery(work: Work) -> Again | None:
    """Wait for its Pods to recover. If the harm stays, keep them off until a person acts."""
    delivery = work.operation.brings
    if not work.notes.shunned and delivery and delivery.can_be_undone:
        if not (await _look_here(work)).harm:
            return None
        if work.waited < _RECOVERY_SECONDS:
            return Again(pause=_LOOK_SECONDS)
    await shun(work)
    remedy = f"Mend its host, and run {remedies.retry(work.seen.node.key)}."
    raise work.failure(f"Its Pods still fail, and those that can move are moved off. {remedy}")


async def _look_ahead(work: Work) -> Look:
    return await _look_at(work, work.cohort.foremost(1))


async def _look_at(work: Work, workers: Iterable[Key]) -> Look:
    look = await work.cohort.look(workers, work.now)
    if look.harm:
        await _condemn(work, look)
        raise GivenUp(instead="has been stopped")
    return look


async def _look_here(work: Work) -> Look:
    return await work.own_cohort.look([work.seen.node.key], work.now)


async def _condemn(work: Work, look: Look) -> None:
    """Stop the change on the other workers where it does harm, and fail if this is one too."""
    harm, own = workloads.harm(work, look.harm), work.seen.node.key
    for key in (each for each in look.blamed if each != own):
        await work.handle.condemn(key, work.cohort.change, str(harm))
    if own in look.blamed:
        raise harm


def _leaves_it_to_the_next(work: Work, look: Look) -> bool:
    """Tell whether a drain has emptied this worker, and the next one's will load it.

    One watch then serves both.
    """
    was_loaded = work.notes.drains and work.notes.baseline and work.notes.baseline.is_loaded
    return bool(was_loaded and not look.is_loaded and work.handle.has_successor(work.cohort.change))


def _waiting(work: Work, look: Look) -> Again | None:
    way_out = f"To go on all the same, run {remedies.force_drain(work.seen.node.key)}."
    if look.doubt:
        message = f"It is not clear yet whether the change is to blame: {look.doubt}. {way_out}"
        return Again(message, pause=_LOOK_SECONDS, shown=StepName.RECOVER, is_for_pods=True)
    if not look.unwatched:
        return None
    watched = few(sorted(map(str, look.unwatched)), 3)
    message = f"Watching {watched} with the change, for as long as their probes need to fail."
    left = max(look.unwatched.values()).total_seconds()
    return Again(message, pause=min(left, _LOOK_SECONDS), shown=StepName.RECOVER)
