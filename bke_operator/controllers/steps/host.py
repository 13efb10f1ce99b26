"""Reading a worker's host, and seeing that it works."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from bke_operator.api.checks import OWNERSHIP, require_none_blocks
from bke_operator.api.errors import Failure
from bke_operator.api.record import Probation, Record
from bke_operator.api.states import Reason
from bke_operator.api.upkeep import HostStatus
from bke_operator.controllers.engine.attempt import Attempt
from bke_operator.controllers.engine.operation import Again, GivenUp, step
from bke_operator.controllers.engine.work import Work
from bke_operator.controllers.worker import probing
from bke_operator.provisioners.host import Facts, Host, Standing

_BUSY_SECONDS = 5


async def facts(work: Work) -> Facts:
    """Read the host's facts, and fail unless it is still our worker."""
    found = await (await work.host()).inspect()
    require_none_blocks([finding for finding in found.findings if finding.check in OWNERSHIP])
    return found


async def fresh_facts(work: Work) -> Facts:
    work.forget(facts)
    return await work.once(facts)


@step()
async def check_host(work: Work) -> None:
    """Log in, and see that the host is ours."""
    await fresh_facts(work)


@step()
async def await_idle_host(work: Work) -> Again | None:
    """Wait for what a reboot would cut off, for as long as a drain would be waited for."""
    if not (busy := (await work.once(facts)).health.busy):
        return None
    work.forget(facts)
    what, limit = work.operation.purpose.lower(), work.spec.drain.timeout_seconds
    return Again(
        f"The {what} waits for {busy} on the host. Let it end, or stop it.",
        limit,
        GivenUp(f"For {limit} s, the {what} would have cut off {busy}.", is_for_pods=False),
        pause=_BUSY_SECONDS,
    )


@step()
async def prove_host(work: Work) -> None:
    """Start a container, as every Pod will."""
    try:
        await (await work.host()).try_sandbox(await work.once(facts))
    except Failure as failure:
        if failure.reason not in (Reason.JOIN_FAILED, Reason.PREFLIGHT_FAILED):
            raise
        raise work.failure(str(failure)) from None


@step()
async def report_host(work: Work) -> None:
    """Show how the host is now. This is only for the status, so it cannot fail."""
    with suppress(Failure):
        found = await examine(work.attempt, await work.host(), await fresh_facts(work))
        await work.attempt.progress.probed(found)


async def examine(attempt: Attempt, host: Host, found: Facts) -> HostStatus:
    """Describe the host, and note on the record what has proved to be in order."""
    seen, changes = attempt.seen, probing.differences(attempt.seen, host, found)
    noted: dict[str, object] = {"login": probing.login(seen)}
    if seen.node.is_managed and not (changes or changes.obstacle or found.health.lost):
        noted |= {"applied": seen.host_settings, "in_order": True}
    if found.standing is Standing.JOINED:
        noted["machine"] = found.machine
    await attempt.handle.change(lambda old: old.with_host(**noted))
    return probing.described(replace(seen, now=attempt.handle.now()), changes)


async def drop_previous_files(attempt: Attempt, host: Host, changes: Sequence[Probation]) -> None:
    """Have the host delete the files that these changes replaced, and so keep them for good."""
    for over in changes:
        attempt.handle.require_lead()
        try:
            await host.end_change(keep=True)
        except Failure as failure:
            if failure.reason is not Reason.NOT_OURS:  # as it is once it has been reinstalled
                raise
        await attempt.handle.change(
            partial(Record.with_probation, purpose=over.purpose, probation=None)
        )
