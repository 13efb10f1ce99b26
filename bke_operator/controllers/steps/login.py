"""Seeing that a change has not locked us out. Unless we say so in time, the host undoes it."""

from bke_operator.api.errors import Failure, Harm
from bke_operator.api.record import Stage
from bke_operator.api.states import Reason, Retry
from bke_operator.api.wording import few
from bke_operator.controllers.engine.failures import Kind, kind_of
from bke_operator.controllers.engine.operation import Again, step
from bke_operator.controllers.engine.work import Work
from bke_operator.controllers.steps.host import facts
from bke_operator.provisioners.host import UNDO_AFTER_BOOT_SECONDS, UNDO_SECONDS

_MARGIN_SECONDS, _LOOK_SECONDS, _SSHD_SECONDS = 15, 5, 120
_REJECTIONS = 4  # each may count towards a lock-out of the account


@step()
async def prove_login(work: Work) -> Again | None:
    """Log in anew, beside the login that has made the change, and so tell the host to keep it."""
    try:
        await (await work.host()).confirm_change()
    except Failure as failure:
        if failure.reason.is_delay:
            raise
        if failure.reason is Reason.UPDATE_FAILED:  # the login works, and has come too late
            raise work.failure(f"{failure} The operator may have been down meanwhile.") from None
        if work.notes.settings or failure.reason.retry is Retry.NEW_CREDENTIALS:
            raise locked_out(work, failure) from None
        message = "No new login works yet. A package may be restarting sshd."
        return Again(message, _SSHD_SECONDS, locked_out(work, failure), pause=_LOOK_SECONDS)
    work.note_later(unconfirmed=False)
    return None


async def is_unconfirmed(work: Work) -> bool:
    """Tell whether the host may yet undo a change by itself. After a boot it waits anew."""
    notes = work.notes
    return notes.unconfirmed or bool(notes.settings and notes.boot_id)


@step(only_if=is_unconfirmed)
async def await_access(work: Work) -> Again | None:
    """Get in, or else wait until the host has undone the change that may keep us out."""
    try:
        has_undone = (await work.once(facts)).health.has_undone
    except Failure as failure:
        if kind_of(failure.reason) is not Kind.NO_ACCESS:
            raise
        if work.notes.stage is not Stage.UNDO:
            raise locked_out(work, failure) from None
        period = (UNDO_AFTER_BOOT_SECONDS if work.notes.boot_id else UNDO_SECONDS) + _MARGIN_SECONDS
        is_rejected = failure.reason.retry is Retry.NEW_CREDENTIALS
        message = f"No login works since the change of {_changed(work)}, so the host undoes that."
        if is_rejected:
            return Again(message, period * (_REJECTIONS - 1), failure, pause=period)
        return Again(message, period, failure, pause=_LOOK_SECONDS)
    last = work.seen.node.status.last_failure
    was_cut_off = last and last.reason == Reason.CONNECTION_LOST
    if last and has_undone and was_cut_off and work.notes.stage is not Stage.UNDO:
        raise locked_out(work, Failure(Reason.CONNECTION_LOST, last.message))
    return None


def locked_out(work: Work, failure: Failure) -> Failure:
    """Blame the change for a login that has failed."""
    cause = str(failure)
    if failure.reason in (Reason.AUTHENTICATION_FAILED, Reason.HOST_UNREACHABLE):
        cause = f"{cause.partition('. ')[0]}."  # its remedy is for a host that nobody has changed
    kind = Failure if work.cohort.members else Harm
    message = f"No new login works after the change of {_changed(work)}. {cause}"
    return kind(work.operation.shown.reason, message)


def _changed(work: Work) -> str:
    return few(work.notes.changed) or "its packages"
