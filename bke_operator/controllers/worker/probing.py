"""When a worker's host is probed, and what the last probe still tells. Pure functions."""

from dataclasses import replace
from datetime import datetime

from bke_operator.api import names, remedies, sealing
from bke_operator.api.base import timestamp
from bke_operator.api.errors import Failure
from bke_operator.api.record import Correction, Probation, Purpose
from bke_operator.api.states import Reason, Retry
from bke_operator.api.upkeep import HostStatus
from bke_operator.api.wording import few
from bke_operator.controllers.worker import asked
from bke_operator.controllers.worker.observation import Observation
from bke_operator.provisioners.host import Changes, Facts, Host, Needs
from bke_operator.workload.joining import api_proxy

TROUBLE_SECONDS = 120  # between probes of a host that is down or out of reach
_CORRECTIONS, _DRIFT_MEMORY_SECONDS = 3, 86400
_BY_PROBES_ALONE = ("patches", "upkeep", "power_problem")


def next_probe(seen: Observation) -> float | None:
    """Return the seconds until the host is to be probed; None for never."""
    if not seen.joined or not seen.cluster or seen.paused or not seen.provisioner.usable:
        return None
    node, last, ready = seen.node, last_probe(seen), seen.node.ready_condition
    if node.record.requests.probe:
        return 0
    if is_rejected(seen):
        return None
    if (not last and node.record.host.login != login(seen)) or is_uncompared(seen):
        return 0
    if seen.joined.ready and upkeep(seen) != (last.upkeep if last else ""):
        return 0
    polled = seen.cluster.spec.reboot_policy == "WhenRequired"
    if not last and (seen.down_since or polled):
        return 0
    if not ready:
        return None
    changed = datetime.fromisoformat(ready.last_transition_time)
    checked = datetime.fromisoformat(last.checked_at) if last else changed
    troubled = seen.down_since or (last and (last.problem or last.obstacle))
    if troubled and checked <= changed:  # it has gone down or come back since
        return max(0, 1 - (seen.now - changed).total_seconds()) if checked == changed else 0
    if not troubled and seen.provisioner.instant and not polled:
        return None  # nothing happens to a fake host
    if expired(seen) and not (troubled or seen.blocker):
        return 0
    if _lacks_a_server(seen) and not ((last and last.failure) or seen.blocker):
        return 0
    if troubled:
        return max(0, TROUBLE_SECONDS - (seen.now - checked).total_seconds())
    return max(0, _next_check(seen, checked) - seen.now.timestamp())


def _lacks_a_server(seen: Observation) -> bool:
    """Tell whether the cluster has an API server that the host's proxy does not know.

    One that has gone can wait, since the proxy passes over it.
    """
    known = seen.node.record.host.api_servers
    if not (seen.info and seen.cluster) or set(seen.info.servers).issubset(known):
        return False
    return seen.node.is_managed and bool(known or api_proxy(seen.info, seen.cluster.spec))


def _next_check(seen: Observation, checked: datetime) -> float:
    """Return the time of a host's next check for drift.

    Each host has a moment of its own in the period, so that a fleet's checks spread out.
    """
    assert seen.cluster
    period = seen.cluster.spec.drift_check_seconds
    earliest = checked.timestamp() + period / 2
    return earliest + (int(names.digest(seen.node.key), 16) % period - earliest) % period


def expired(seen: Observation) -> list[Probation]:
    """Return the changes whose rollouts have ended, so that the previous files can go."""
    in_force = seen.probations
    return [each for each in seen.node.record.probations if each.before and each not in in_force]


def differences(seen: Observation, host: Host, facts: Facts) -> Changes:
    """Compare a host with its settings, unless it is only adopted."""
    if not seen.node.is_managed or facts.health.lost:
        return Changes(facts)
    changes = host.diff(facts)
    if not asked.is_requested(seen, Purpose.UPDATE):
        changes = changes.without_optional()
    if not (returned := _keeps_returning(seen, changes)):
        return changes
    obstacle = (
        f"Something on the host keeps undoing its update of {few(returned)}, so that is no longer "
        f"put right by itself. Find what does, and run {remedies.command('update', seen.node.key)}."
    )
    return Changes(facts, obstacle=obstacle)


def correction(seen: Observation, what: tuple[str, ...]) -> Correction:
    """Count one more update of drift. That which has stayed away for long begins anew."""
    last = seen.node.record.past.corrected
    period = 2 * seen.cluster.spec.drift_check_seconds if seen.cluster else 0
    is_recent = last and (seen.now - last.at).total_seconds() < max(period, _DRIFT_MEMORY_SECONDS)
    is_same = last and is_recent and not set(what).isdisjoint(last.what)
    return Correction(
        what, last.times + 1 if last and is_same else 1, seen.now.replace(microsecond=0)
    )


def _keeps_returning(seen: Observation, changes: Changes) -> list[str]:
    """Name the drift that has been put right often enough. Once is that, if it costs a drain."""
    last = seen.node.record.past.corrected
    if not (last and is_applied(seen)) or asked.is_requested(seen, Purpose.UPDATE):
        return []
    again = correction(seen, changes.named)
    is_enough = again.times > (1 if changes.needs >= Needs.DRAIN else _CORRECTIONS)
    return [each for each in again.what if each in last.what] if is_enough else []


def described(seen: Observation, changes: Changes) -> HostStatus:
    return stamped(
        seen,
        problem=changes.facts.health.problem,
        differences=[each.what for each in changes.items if each.needs < Needs.REJOIN],
        immutable=[each.what for each in changes.items if each.needs is Needs.REJOIN],
        reboot_required=changes.facts.health.reboot_required,
        is_idle=changes.facts.health.is_idle,
        obstacle=changes.obstacle,
    )


def failed(seen: Observation, failure: Failure, now: datetime) -> HostStatus:
    problem = with_way_on(seen, failure, 1500)
    return stamped(replace(seen, now=now), failure=failure.reason, problem=problem)


def with_way_on(seen: Observation, failure: Failure, length: int) -> str:
    """Return a failure's message. A rejected login is not repeated, so it says how to do that."""
    if failure.reason.retry is not Retry.NEW_CREDENTIALS:
        return str(failure)[:length]
    return f"{str(failure)[:length]} To try the same again, run {remedies.retry(seen.node.key)}."


def stamped(seen: Observation, **found: object) -> HostStatus:
    """Make a host's status. What only a probe finds out stays as the last one left it."""
    last = seen.node.status.host
    kept = {name: getattr(last, name) for name in _BY_PROBES_ALONE} if last else {}
    inputs = {"login": login(seen), "settings": settings(seen), "checked_at": timestamp(seen.now)}
    return HostStatus.model_validate(kept | inputs | found)


def last_probe(seen: Observation) -> HostStatus | None:
    """Return the last probe, unless it was made with other credentials."""
    last = seen.node.status.host
    return last if last and last.login == login(seen) else None


def comparison(seen: Observation) -> HostStatus | None:
    """Return the last probe, if it compared the host with today's settings."""
    last = seen.node.status.host
    return last if last and last.settings == settings(seen) else None


def is_rejected(seen: Observation) -> bool:
    last = last_probe(seen)
    return bool(
        last and last.failure in set(Reason) and Reason(last.failure).retry is Retry.NEW_CREDENTIALS
    )


def is_applied(seen: Observation) -> bool:
    return seen.node.record.host.applied == seen.host_settings


def is_uncompared(seen: Observation) -> bool:
    """Tell whether its settings have changed, and its host has not been compared with them."""
    if is_applied(seen) or not seen.node.is_managed:
        return False
    found = comparison(seen)
    return not (found and (found.differences or found.immutable or found.problem or found.obstacle))


def rolls_out(seen: Observation) -> bool:
    """Tell whether what differs on its host is put right unasked.

    Drift from before the host was first seen in order is not: it may be as old as a release that
    left it alone, and an upgrade of the operator restarts nothing.
    """
    automatic = seen.cluster and seen.cluster.spec.update_policy == "Auto"
    is_news = seen.node.record.host.in_order or not is_applied(seen)
    return seen.awaits_take_over or bool(automatic and is_news)


def may_need_update(seen: Observation) -> bool:
    return rolls_out(seen) and is_uncompared(seen)


def settings(seen: Observation) -> str:
    return names.digest(seen.host_settings)


def upkeep(seen: Observation) -> str:
    """Make a digest of what a probe has to try besides the login, if there is any such thing."""
    policy = seen.cluster.spec.patch_policy if seen.cluster else "Never"
    given = policy != "Never", seen.bmc, seen.node.pin(names.PENDING_PATCHES)
    return names.digest(*given)[:12] if any(given) else ""


def login(seen: Observation) -> str:
    node = seen.node
    keys = node.spec.host_key, node.spec.bastion and node.spec.bastion.host_key
    return names.digest(
        sealing.binding(node), sealing.serial(node.spec.password), seen.credentials, keys
    )[:12]
