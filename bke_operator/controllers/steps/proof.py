"""Trying a Pod on a worker before a change, and again after it. What worked has to work still."""

from collections.abc import Collection

from bke_operator.api import remedies
from bke_operator.api.checks import Check
from bke_operator.api.errors import Failure, Harm
from bke_operator.api.record import Stage
from bke_operator.api.states import StepName
from bke_operator.controllers.engine.attempt import Attempt
from bke_operator.controllers.engine.failures import Kind, kind_of
from bke_operator.controllers.engine.operation import Again, step
from bke_operator.controllers.engine.work import Work
from bke_operator.controllers.proof import checks, pod
from bke_operator.controllers.proof.checks import Findings
from bke_operator.controllers.proof.pod import StandIn, Subject
from bke_operator.controllers.steps.host import facts
from bke_operator.controllers.steps.taking_out import await_turn, shun
from bke_operator.controllers.worker.observation import Observation
from bke_operator.workload import pods

_BOOT_SECONDS = 300  # in which its network plugin has to be back
_SHARED_SECONDS = 600  # for which a failure is waited out that an unchanged worker has too


def can_run_pods(seen: Observation) -> bool:
    """Tell whether a Pod can be tried. A fake Node runs none, and the admin may have said no."""
    waived = {Check.SANDBOX, Check.PAUSE_IMAGE}.intersection(seen.node.spec.ignore_preflight)
    return not (waived or (seen.found and seen.found.is_fake))


async def _is_untried(work: Work) -> bool:
    """Tell whether nothing is known of its Pods, or only from before a long wait for its turn."""
    is_up, notes = work.node and work.node.ready, work.notes
    is_unknown = notes.worked is None or await_turn.name in notes.waiting
    return bool(is_up and is_unknown and can_run_pods(work.seen))


@step(only_if=_is_untried)
async def note_what_works(work: Work) -> None:
    """Try a Pod while the worker is as it was."""
    _note(work, *await _try_everything(work))


async def _has_yet_to_wait(work: Work) -> bool:
    return work.notes.stage is Stage.PREPARE and not work.notes.prepared


@step(only_if=_is_untried)
async def try_ahead(work: Work) -> None:
    """Try a Pod before its turn. A failure beside another worker's drain says nothing yet."""
    was_disturbed = work.handle.others_move_pods()
    wanted, found = await _try_everything(work)
    if not (found.failed and (was_disturbed or work.handle.others_move_pods())):
        _note(work, wanted, found)


TRY_BEFORE_TURN = (try_ahead.only_if(_has_yet_to_wait), await_turn, note_what_works)
"""What ends the preparation for a change."""


async def _try_everything(work: Work) -> tuple[list[str], Findings]:
    subject = await _subject(work)
    wanted = await pod.every_check(subject, work.spec)
    return wanted, await pod.try_out(subject, wanted)


def _note(work: Work, wanted: Collection[str], found: Findings) -> None:
    if checks.ADDRESS in found.failed:
        found.failed = dict.fromkeys(checks.ALL, "")
    left_out = found.left_out | dict.fromkeys(found.failed, "that did not work before either")
    if len(wanted) == len(checks.ALL):
        left_out[checks.PULL] = left_out.get(checks.ADDRESS, "it has no image from a registry")
    work.note_later(worked=tuple(sorted(found.passed)), left_out=checks.unproved(left_out))


async def _has_something_to_prove(work: Work) -> bool:
    notes, is_up = work.notes, work.node and work.node.ready
    is_needless = notes.worked == () or (notes.worked is None and not notes.boot_id)
    is_waived = work.is_forced or (notes.stage is Stage.UNDO and not is_up)
    return can_run_pods(work.seen) and not (is_waived or is_needless)


@step(StepName.PROVE, only_if=_has_something_to_prove)
async def prove_pods(work: Work) -> Again | None:
    """Try a Pod again. A worker that was down before is compared with a neighbour instead."""
    notes, subject, neighbour = work.notes, await _subject(work), stand_in(work.attempt)
    if notes.worked is None:
        found = await pod.against_neighbour(subject, neighbour)
    else:
        found = await pod.try_out(subject, notes.worked, insists=True)
    if not found.failed:
        left_out = f"{checks.unproved(found.left_out)} {notes.left_out}".strip()
        work.note_later(left_out=left_out)
        return None
    if work.waited < (_BOOT_SECONDS if notes.boot_id else pod.INSISTING_SECONDS):
        return Again(f"{found.problem} {await _ailing_agents(work)}That is tried again.", pause=1)
    await work.log_out()
    theirs = await neighbour(found.failed) if neighbour and notes.worked else None
    if (doubt := _doubt(work, found, theirs)) and work.waited < _SHARED_SECONDS:
        return Again(f"{found.problem} {doubt}, so this waits.", pause=10)
    raise await _failure(work, found, theirs)


async def _ailing_agents(work: Work) -> str:
    """Name the cluster's own Pods that are not Ready here, such as its network plugin's."""
    on_node = await pods.on_node(work.workload.client, work.attempt.node_name)
    ailing = [each for each in on_node if pods.is_agent(each) and not pods.works(each, work.now)]
    return "".join(f"{pods.workload_of(each)}: {pods.why_unready(each)}. " for each in ailing[:3])


def _doubt(work: Work, found: Findings, theirs: Findings | None) -> str:
    """Say why a failure may not be the change's doing."""
    if theirs and found.failed.keys() <= theirs.failed.keys():
        return "Nor can one on an unchanged worker"
    if not all(check.startswith(checks.PULL) for check in found.failed):
        return ""
    if all(why.startswith(checks.NO_RESULT) for why in found.failed.values()):
        return "Its kubelet may be busy with another pull"
    has_passed = work.operation.brings and work.cohort.members
    return "That has worked on other workers with the change" if has_passed and not theirs else ""


def stand_in(attempt: Attempt) -> StandIn | None:
    """Find a worker that lacks the change, and make the function that tries checks on it."""
    handle, workload = attempt.handle, attempt.workload
    if not (seen := next(filter(can_run_pods, handle.neighbours()), None)):
        return None

    async def try_there(wanted: Collection[str]) -> Findings | None:
        assert seen.joined
        own = workload.nodes.cached(attempt.node_name)
        try:
            async with seen.host(workload) as host:
                image = host.pause_image(await host.inspect())
                return await pod.try_out(Subject(workload, seen.joined, host, image, own), wanted)
        except Failure as failure:
            if kind_of(failure.reason) is Kind.NO_ACCESS:
                handle.pass_over(seen)
            return None

    return try_there


async def _subject(work: Work) -> Subject:
    if not (node := work.node):
        raise work.failure("Its Node is gone.")
    host = await work.host()
    return Subject(work.workload, node, host, host.pause_image(await work.once(facts)))


async def _failure(work: Work, found: Findings, theirs: Findings | None) -> Failure:
    """Blame the change itself, unless other workers have passed the same checks with it."""
    problem = f"{found.problem} {await _ailing_agents(work)}".rstrip()
    if work.notes.stage is Stage.UNDO:
        await shun(work)
    if work.notes.stage is Stage.UNDO or not work.operation.brings:
        way_out = f"To let it return regardless, run {remedies.force_drain(work.seen.node.key)}."
        return work.failure(f"{problem} {way_out}")
    only_here = found.failed.keys() & (theirs.passed if theirs else ())
    fails_to_pull = any(check.startswith(checks.PULL) for check in only_here)
    is_harm = fails_to_pull or not work.cohort.members
    return (Harm if is_harm else Failure)(work.operation.shown.reason, problem)
