"""Logging in to a worker's host to see how it is.

It changes only what disturbs nothing: the files of finished rollouts, and the list of API servers.
"""

import math
from dataclasses import replace

from bke_operator.api.errors import Failure
from bke_operator.api.record import Record
from bke_operator.api.states import Event, Reason
from bke_operator.api.upkeep import Patches
from bke_operator.controllers.engine.attempt import Attempt, Outcome
from bke_operator.controllers.steps.host import drop_previous_files, examine
from bke_operator.controllers.worker import probing
from bke_operator.provisioners.host import Facts, Host

_UNTRIED = "Its BMC is tried once its host can be read."


async def probe(attempt: Attempt) -> Outcome:
    """Read the host, and describe it. A failure here is a finding, and no state of the node."""
    lost, seen = False, attempt.seen
    last, serves = seen.node.status.host, bool(seen.joined and seen.joined.ready)
    more: dict[str, object] = {}
    if serves and (upkeep := probing.upkeep(seen)) != (last.upkeep if last else ""):
        more = {"upkeep": upkeep, "power_problem": _UNTRIED if seen.bmc else ""}
    try:
        async with attempt.host() as host:
            await drop_previous_files(attempt, host, [] if seen.blocker else probing.expired(seen))
            facts = await host.inspect()
            await _follow_servers(attempt, host, facts)
            found, lost = await examine(attempt, host, facts), facts.health.lost
            if serves and not lost:
                if not (more or seen.provisioner.instant):  # its repositories may take their time
                    await attempt.progress.probed(found)
                more["patches"] = await _survey(attempt, host)
                more["power_problem"] = await _try_bmc(attempt)
    except Failure as failure:
        if failure.reason is Reason.API_ERROR:
            raise
        found = probing.failed(seen, failure, attempt.handle.now())
    found = found.model_copy(update=more)
    if not seen.node.record.requests.probe:
        return Outcome(host=found)

    def answered(record: Record) -> Record:
        return replace(record.with_requests(probe=False), joined=record.joined and not lost)

    await attempt.handle.change(answered)
    if lost:
        return Outcome([(Event.RETRIED, "Joining the host again.")], host=found)
    said = f"There is no failed step to repeat. {found.problem or 'Its host is well.'}"
    return Outcome([(Event.RETRIED, said)], host=found)


async def _follow_servers(attempt: Attempt, host: Host, facts: Facts) -> None:
    target, has = attempt.workload.target(attempt.spec), facts.api_servers
    if attempt.seen.blocker or not target.servers:
        return
    if has is not None and set(has) != set(target.servers):
        attempt.handle.require_lead()
        await host.use_servers(target.servers)
    given = target.servers if target.proxy or has is not None else ()
    await attempt.handle.change(lambda old: old.with_host(api_servers=given))


async def _survey(attempt: Attempt, host: Host) -> Patches | None:
    """Count its updates, by lists that are no older than half the time between two checks."""
    seen, last = attempt.seen, attempt.seen.node.status.host
    if last and last.upkeep == probing.upkeep(seen) and probing.is_uncompared(seen):
        return last.patches
    try:
        is_new_policy = probing.upkeep(seen) != (last.upkeep if last else "")
        is_asked = seen.node.record.requests.probe
        max_age = 1 if is_new_policy or is_asked else max(1, attempt.spec.drift_check_seconds / 2)
        return (await host.patches(max_age=math.inf if seen.blocker else max_age)).counts
    except Failure as failure:
        return Patches(problem=str(failure)[:500])


async def _try_bmc(attempt: Attempt) -> str:
    """Find out while the host is well what would keep a repair from switching it."""
    seen = attempt.seen
    if not seen.bmc:
        return ""
    try:
        bmc = await seen.provisioner.bmc(attempt.handle.latest, seen.bmc)
        return "Its BMC says that it is off, though it runs." if await bmc.is_off() else ""
    except Failure as failure:
        return str(failure)[:500]
