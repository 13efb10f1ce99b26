"""How far rollouts have come, and what holds them up, as conditions. Pure functions."""

from collections.abc import Iterator, Mapping, Sequence

from bke_operator.api import remedies
from bke_operator.api.base import Condition, condition
from bke_operator.api.cluster import BKECluster
from bke_operator.api.record import Purpose
from bke_operator.api.rollout import BKERollout
from bke_operator.api.upkeep import StoppedChange
from bke_operator.api.versions import upgrade_problem
from bke_operator.api.wording import listed
from bke_operator.controllers.disruption import budget
from bke_operator.controllers.disruption.ledger import Ledger
from bke_operator.controllers.disruption.member import Member
from bke_operator.controllers.operations import OPERATIONS, inputs_of
from bke_operator.controllers.rollout import demand
from bke_operator.controllers.wait import Wait

_PASSING = (budget.FOR_TURN, budget.FOR_WORKLOADS)
# For each reason of a worker's UpToDate, the cluster's own reason and message.
_AT_REST = {
    "Blocked": ("Blocked", "The settings cannot be applied to {workers}. Their status says why."),
    "SettingsChanged": ("SettingsChanged", "The settings differ on {workers}."),
    "NotCompared": ("NotCompared", "Not yet compared: {workers}."),
    "PackageManaged": (
        "PackageManaged",
        "Skipped {workers}: set spec.manage, or upgrade the kubelet with its package manager.",
    ),
    "KubeletBehind": (
        "AdoptedBehind",
        "Adopted below {version}: {workers}. Raising the version again upgrades them.",
    ),
    "KubeletAhead": (
        "WorkersAhead",
        "Above {version}: {workers}. Raise the version, or run `bke-operator update` on them.",
    ),
    "NotApplied": ("NotApplied", "Settings are not applied to adopted workers: {workers}."),
}


def up_to_date(
    cluster: BKECluster, ledger: Ledger, rollouts: Sequence[BKERollout], server_version: str
) -> Condition:
    version, members = cluster.spec.settings.kubernetes_version, list(ledger.members.values())
    if (why := upgrade_problem(version, server_version)) and any(m.is_behind for m in members):
        return _not_yet("WaitingForControlPlane", f"Not upgrading: {why}.")
    busy = [m for m in members if m.due or m.wants or m.disruption or m.stops]
    for purpose in (Purpose.UPGRADE, Purpose.UPDATE, Purpose.PATCH):
        if due := [member for member in busy if _is_part_of(member, purpose)]:
            own = [each for each in rollouts if each.spec.operation == purpose]
            return _rolling(cluster, ledger, own, purpose, due)
    for own_reason, (reason, message) in _AT_REST.items():
        if workers := [m.key.name for m in members if m.up_to_date == own_reason]:
            text = message.format(workers=listed(workers), version=version)
            return condition(
                "WorkersUpToDate", None if reason == "NotCompared" else False, reason, text
            )
    return condition("WorkersUpToDate", True, "UpToDate")


def disruption_allowed(ledger: Ledger) -> Iterator[Condition]:
    """Yield the condition while a worker waits, with the most telling reason."""
    if waits := sorted(ledger.waits.values(), key=lambda wait: wait.reason == budget.FOR_TURN):
        yield condition("DisruptionAllowed", False, waits[0].reason, _explained(waits[0], ledger))


def under_way(ledger: Ledger) -> set[Purpose]:
    """Return what is rolling through the fleet, also in the moment between two workers."""
    moving = (*_PASSING, budget.FOR_CANARY)
    waiting = (line.wants[0] for line, wait in ledger.waits.items() if wait.reason in moving)
    return {each.purpose for each in waiting if each.rules.staged}


def stopped_changes(cluster: BKECluster, ledger: Ledger) -> tuple[StoppedChange, ...]:
    """List the changes that were given up, so that they stay stopped if their worker is deleted."""
    stops = [
        s for s in ledger.orphaned_stops(cluster) if s.inputs == inputs_of(cluster, s.operation)
    ]
    for key, member in sorted(ledger.notable.items()):
        for stop in (each for each in member.stops if each.cause):
            fields = {"operation": stop.purpose.value, "inputs": inputs_of(cluster, stop.purpose)}
            harmful = stop.inputs if stop.harm else ""
            stops.append(StoppedChange(worker=key.name, uid=member.uid, harmful=harmful, **fields))
    return tuple(stops[:20])


def _is_part_of(member: Member, purpose: Purpose) -> bool:
    if purpose in member.due:
        return True
    return bool(member.purpose is purpose or member.stop(purpose) or member.demand(purpose))


def _rolling(
    cluster: BKECluster,
    ledger: Ledger,
    rollouts: Sequence[BKERollout],
    purpose: Purpose,
    due: Sequence[Member],
) -> Condition:
    wait, notable = _waits(ledger).get(purpose), ledger.notable.values()
    active = [member for member in notable if member.purpose is purpose]
    stopped = (member for member in notable if member.stop(purpose) and not member.paused)
    failed = {member.key.name for member in stopped if not member.is_trying_again(purpose)}
    failed |= {member.key.name for member in active if member.failing}
    if failed:
        remedy = f"Correct the spec, or mend the cause and run {remedies.retry(cluster.key, 'bc')}."
        message = f"The {purpose.lower()} stopped at {listed(failed)}. {remedy}"
        return _not_yet(f"{purpose}Failed", " ".join((message, *_troubles(ledger, failed))))
    if cluster.paused or cluster.spec.dry_run:
        return _not_yet("Paused", f"{len(due)} workers wait for their {purpose.lower()}.")
    doing = OPERATIONS[purpose].shown.state.value
    if active:
        going = {member.key.name for member in active}
        message = f"{doing} {listed(going)}; {len(due) - len(active)} to follow."
        return _not_yet(doing, " ".join((message, *_troubles(ledger, going))))
    if wait and wait.reason not in _PASSING:
        reason = f"{purpose}Failed" if wait.reason == budget.STOPPED else wait.reason
        return _not_yet(reason, _explained(wait, ledger))
    if wait or any(member.demand(purpose) and not member.paused for member in due):
        return _not_yet(doing, f"{len(due)} workers wait for their turn.")
    left = {member.key.name for member in due}
    for rollout in rollouts:
        leaves_out = rollout.spec.cancelled or left <= set(rollout.spec.skip)
        if rollout.is_paused or (leaves_out and demand.is_current(rollout, cluster)):
            reason = "Paused" if rollout.is_paused else "HeldBack"
            see = remedies.command("rollout status", rollout.key)
            return _not_yet(
                reason, f"The {purpose.lower()} is held back from {listed(left)}; see {see}."
            )
    message = f"Waiting for {listed(left)}: down, paused, in maintenance or given back."
    return _not_yet(budget.FOR_NODES, " ".join((message, *_troubles(ledger, left))))


def _waits(ledger: Ledger) -> Mapping[Purpose, Wait]:
    last_first = sorted(ledger.waits.items(), key=lambda each: each[0].rank, reverse=True)
    return {line.wants[0].purpose: wait for line, wait in last_first}


def _explained(wait: Wait, ledger: Ledger) -> str:
    out = {member.key.name for member in ledger.notable.values() if member.unavailable}
    return " ".join((wait.message, *_troubles(ledger, out)))


def _troubles(ledger: Ledger, workers: set[str]) -> list[str]:
    """Return the own words of the first of these workers that is held up."""
    held_up = (m for _, m in sorted(ledger.notable.items()) if m.trouble and m.key.name in workers)
    return [f"{member.key.name}: {member.trouble[:1000]}" for member in held_up][:1]


def _not_yet(reason: str, message: str) -> Condition:
    return condition("WorkersUpToDate", False, reason, message)


def on_all_workers(ledger: Ledger, stops: Sequence[StoppedChange]) -> set[Purpose]:
    """Return the kinds of change of which every worker has the latest, beyond doubt."""
    members = ledger.members.values()
    lacking = {Purpose(each.operation) for each in stops} | {p for p, _ in ledger.probations}
    lacking |= {member.purpose for member in ledger.notable.values() if member.purpose}
    lacking |= {Purpose.UPDATE} if any(member.lacks_settings for member in members) else set()
    lacking |= {Purpose.UPGRADE} if any(m.is_behind and m.ready for m in members) else set()
    return {Purpose.UPDATE, Purpose.UPGRADE} - lacking
