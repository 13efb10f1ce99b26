"""Rebooting a host exactly once, and waiting for it and its Node."""

from collections.abc import Callable
from itertools import count

from bke_operator.api.errors import Failure
from bke_operator.api.record import Purpose, Record, Stage
from bke_operator.api.states import Reason, StepName
from bke_operator.controllers.engine.operation import Again, step
from bke_operator.controllers.engine.work import Work
from bke_operator.controllers.steps import kubelet, login, waiting
from bke_operator.controllers.steps.host import await_idle_host, facts
from bke_operator.controllers.steps.taking_out import drain

_SILENT_SECONDS = 60  # after which a host that still answers may not have got the command
_SENDS = 3


async def is_rebooting(work: Work) -> bool:
    return bool(work.notes.boot_id)


async def is_before_reboot(work: Work) -> bool:
    """Tell whether no reboot has been decided on yet. What comes before one is done by then."""
    return not work.notes.boot_id


async def _is_unsent(work: Work) -> bool:
    return not work.notes.reboot_sent


@step(StepName.REBOOT, needs=(await_idle_host.only_if(_is_unsent), drain.only_if(_is_unsent)))
async def reboot_host(work: Work) -> Again | None:
    """Ask for a reboot, and wait until the host answers with another boot id."""
    if work.notes.reboot_sent:
        return await _await_boot(work)
    host = await work.host()
    before, now = work.notes.boot_id, await host.boot_id()
    await work.commit(boot_id=before or now, reboot_sent=True)
    if before not in ("", now):  # an earlier command has arrived after all
        return None
    if work.operation.purpose is Purpose.REBOOT:
        work.announce("Rebooting the host.")
    try:
        await host.reboot()
    except Failure as failure:
        if failure.reason is not Reason.HOST_BUSY:
            raise
        work.forget(facts)
        was_sent_before = work.notes.cut_short  # and may yet take effect
        await (work.note if was_sent_before else work.retract)(reboot_sent=False)
        return Again()
    return Again(pause=0, shown=StepName.BOOT)


@step(StepName.BOOT, only_if=is_rebooting)
async def await_node(work: Work) -> Again | None:
    """Wait until its Node is Ready after this very boot: for a while it shows the last one's."""
    booted = await work.once(_boot_id)
    otherwise = f"The host is back, but Node {work.attempt.node_name} is not."
    return await kubelet.await_report(work, lambda node: node.boot_id == booted, otherwise)


def noting_reboot(work: Work) -> Callable[[Record], Record]:
    """Make the change to its record that says when it was last rebooted, if this work has."""
    now, has_rebooted = work.now.replace(microsecond=0), bool(work.notes.boot_id)
    return lambda record: record.with_past(rebooted=now) if has_rebooted else record


async def _await_boot(work: Work) -> Again | None:
    """Wait until the host has another boot id.

    Its Node is looked at first, since a login may be refused while a host goes down or comes up.
    """
    before, pause = work.notes.boot_id, 0
    has_reported = await kubelet.soon(work, lambda node: node.boot_id not in ("", before))
    if has_reported or work.waited > _SILENT_SECONDS:
        work.forget(_boot_id)
        try:
            if await work.once(_boot_id) != before:
                return None
            if work.waited > _SILENT_SECONDS and (sends := work.notes.cut_short + 1) < _SENDS:
                work.forget(facts)
                await work.note(reboot_sent=False, cut_short=sends)
            pause = 3
        except Failure as failure:
            pause = await _pause_after(work, failure)
    return Again("", waiting.BOOT_SECONDS, waiting.not_back(), pause, StepName.BOOT)


async def _pause_after(work: Work, failure: Failure) -> int:
    """Return for how long to leave a host alone that may be booting, or raise its failure."""
    if failure.reason in waiting.DOWN:
        return 3
    is_rejection = failure.reason is Reason.AUTHENTICATION_FAILED
    if is_rejection and next(await work.once(_rejections)) < waiting.REJECTIONS:
        return waiting.REJECTED_SECONDS
    is_locked_out = work.notes.settings and work.notes.stage is Stage.CHANGE
    raise login.locked_out(work, failure) if is_locked_out else failure


async def _boot_id(work: Work) -> str:
    return await (await work.host()).boot_id()


async def _rejections(work: Work) -> "count[int]":
    return count()
