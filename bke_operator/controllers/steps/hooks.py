"""Running the hooks around a drain. What `preDrain` has begun, `postReturn` ends.

That `postReturn` is owed is stored before any hook runs, and each success afterwards. So a hook
may run twice, and is never left out.
"""

from collections.abc import Sequence

from bke_operator.api import names, remedies
from bke_operator.api.base import fingerprint
from bke_operator.api.errors import Failure, NotYet
from bke_operator.api.hooks import Hook
from bke_operator.api.record import Stage
from bke_operator.api.states import Event, Reason, StepName
from bke_operator.controllers.engine.failures import Kind, kind_of
from bke_operator.controllers.engine.operation import Again, GivenUp, step
from bke_operator.controllers.engine.work import Work

_PAUSE_SECONDS = (1, 30)  # a tenth of what it has waited so far, within these


async def are_due(work: Work) -> bool:
    """Tell whether its drain has to wait for hooks."""
    hooks, notes = work.spec.hooks, work.notes
    if notes.stage is Stage.CHANGE or not (hooks.around_drains and work.has_grant):
        return False
    if notes.hooked is None:
        return any(each.is_for(work.seen.labels) for each in hooks.around_drains)
    return bool(_left(work, StepName.PRE_DRAIN, hooks.pre_drain))


@step(StepName.PRE_DRAIN, only_if=are_due)
async def run_pre_drain_hooks(work: Work) -> Again | None:
    """Run them in order. If one fails, or is not ready in time, the worker is given back."""
    limit = work.spec.drain.timeout_seconds
    if work.notes.hooked is None:
        await work.note(hooked=_selected_labels(work))
    try:
        await _run(work, StepName.PRE_DRAIN, work.spec.hooks.pre_drain)
    except NotYet as answer:
        then = GivenUp(f"Its preDrain hooks were not ready within {limit} s. {answer}")
        return _again(work, StepName.PRE_DRAIN, answer, then)
    except Failure as failure:
        if _is_the_hooks(failure) and work.notes.can_be_cancelled:
            raise GivenUp(f"A preDrain hook has failed. {failure}") from None
        raise _with_way_out(work, "preDrain", failure) from None
    return None


async def _is_owed(work: Work) -> bool:
    return work.notes.hooked is not None


@step(StepName.POST_RETURN, only_if=_is_owed)
async def run_post_return_hooks(work: Work) -> Again | None:
    """Run them in order. The worker keeps its turn until they have succeeded."""
    await work.flush()  # a force-drain that has served the drain does not waive these
    try:
        await _run(work, StepName.POST_RETURN, work.spec.hooks.post_return)
    except NotYet as answer:
        return _again(work, StepName.POST_RETURN, answer, _with_way_out(work, "postReturn", answer))
    except Failure as failure:
        raise _with_way_out(work, "postReturn", failure) from None
    await work.note(hooked=None, hooks_done=())
    return None


async def _run(work: Work, stage: StepName, hooks: Sequence[Hook]) -> None:
    for name, hook in _left(work, stage, hooks).items():
        if work.attempt.progress.step is not stage:
            await work.attempt.progress.enter(stage)
        try:
            if hook.http or not _is_abandoned(work):
                await work.attempt.run_hook(work.host, stage, hook)
        except Failure as failure:
            if not _is_waived(work, stage, failure):
                raise
            passed_over = f"Hook {hook} is passed over. {failure}"
            work.attempt.progress.conclude(Event.HOOK_FAILED, passed_over)
            if stage is StepName.POST_RETURN:
                work.use_force()
        await work.note(hooks_done=(*work.notes.hooks_done, name))


def _left(work: Work, stage: StepName, hooks: Sequence[Hook]) -> dict[str, Hook]:
    named = {fingerprint(stage, hook): hook for hook in hooks}
    labels, done = work.notes.hooked or {}, work.notes.hooks_done
    return {name: hook for name, hook in named.items() if name not in done and hook.is_for(labels)}


def _selected_labels(work: Work) -> dict[str, str]:
    """Return the labels that pick its hooks, to be kept: the disruption itself may change them."""
    selectors = list(filter(None, (hook.node_selector for hook in work.spec.hooks.around_drains)))
    keys = {key for each in selectors for key in each.match_labels}
    keys |= {one.key for each in selectors for one in each.match_expressions}
    return {key: value for key, value in work.seen.labels.items() if key in keys}


def _is_abandoned(work: Work) -> bool:
    return work.handle.latest.deleting and work.handle.latest.metadata.flag(names.ABANDON_HOST)


def _is_waived(work: Work, stage: StepName, failure: Failure) -> bool:
    """Tell whether a person has said to go on, or there is no host to prepare for a drain."""
    is_dead = kind_of(failure.reason) is Kind.NO_ACCESS and not (work.node and work.node.ready)
    return work.is_forced or (is_dead and stage is StepName.PRE_DRAIN)


def _is_the_hooks(failure: Failure) -> bool:
    return not failure.reason.is_delay and kind_of(failure.reason) is not Kind.NO_ACCESS


def _with_way_out(work: Work, stage: str, failure: Failure) -> Failure:
    way_out = f"To go on without it, run {remedies.force_drain(work.seen.node.key)}."
    reason = Reason.HOOK_FAILED if _is_the_hooks(failure) else failure.reason
    return Failure(reason, f"A {stage} hook has not succeeded. {failure} {way_out}")


def _again(work: Work, stage: StepName, answer: NotYet, then: Failure | GivenUp) -> Again:
    way_out = f"To go on regardless, run {remedies.force_drain(work.seen.node.key)}."
    shortest, longest = _PAUSE_SECONDS
    pause = min(max(work.waited / 10, shortest), longest)
    limit = work.spec.drain.timeout_seconds
    return Again(f"{answer} {way_out}", limit, then, pause, stage, is_for_pods=True)
