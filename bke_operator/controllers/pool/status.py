"""A pool's status: a pure function of what was observed and chosen."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import islice

from bke_operator.api import remedies
from bke_operator.api.base import Condition, condition, stamp
from bke_operator.api.pool import PoolStatus, SetAside
from bke_operator.api.wording import listed
from bke_operator.controllers.pool.choice import Choice, Member, PoolObservation, is_stopped
from bke_operator.controllers.wait import Wait

MAX_SET_ASIDE = 50


def derive(seen: PoolObservation, choice: Choice, wait: Wait | None, now: datetime) -> PoolStatus:
    pool, present = seen.pool, [member for member in seen.members if not member.node.deleting]
    ready, generation = sum(member.ready for member in present), pool.metadata.generation
    conditions = [_ready(seen, choice, ready, wait), _listed(seen, choice)]
    return PoolStatus(
        desired_replicas=choice.wanted,
        replicas=len(present),
        ready_replicas=ready,
        free_addresses=choice.free,
        usable_addresses=choice.usable,
        set_aside=tuple(islice(_set_aside(seen, choice), MAX_SET_ASIDE)),
        conditions=stamp(conditions, pool.status.conditions, generation, now),
        observed_generation=generation,
    )


def _ready(seen: PoolObservation, choice: Choice, ready: int, wait: Wait | None) -> Condition:
    counted = f"{ready} of {choice.wanted} workers are Ready."
    leaving = [member for member in seen.members if member.node.deleting]
    if wait:
        return condition("Ready", False, wait.reason, wait.message)
    if lacking := max(choice.wanted - len(choice.staying) - len(choice.add), 0):
        reason, why = _shortage(seen, choice, lacking)
        return condition("Ready", False, reason, f"{counted} {why}")
    if leaving or choice.removes:
        return condition("Ready", False, "ScalingDown", f"{counted}{_about(leaving)}")
    if (waiting := [member for member in choice.staying if not member.ready]) or choice.add:
        joining = choice.add or any(not member.node.status.node_ref for member in waiting)
        reason = "ScalingUp" if joining else "WorkersNotReady"
        return condition("Ready", False, reason, f"{counted}{_about(waiting)}")
    return condition("Ready", True, "WorkersReady", counted)


def _shortage(seen: PoolObservation, choice: Choice, lacking: int) -> tuple[str, str]:
    """Say why the pool takes no further host, as a reason and a message."""
    if is_stopped(choice.record):
        return "LoginsRejected", (
            f"No further host is tried, since {listed(choice.record.rejected)} rejected the login "
            "in a row. Correct the credentials, take those hosts out of spec.addresses, or "
            f"run {remedies.retry(seen.pool.key, 'bnp')}."
        )
    if seen.withheld.difference(seen.taken):
        return "KeyRequired", (
            "No password goes to a range or a network, where a stranger's host may answer. List "
            "each host by itself in spec.addresses, or give the template a labelled Secret that "
            "has ssh-privatekey and neither password nor sudo-password."
        )
    why = f"{lacking} more would need addresses that are neither set aside nor in use."
    return "NoFreeAddress", why


def _about(members: Sequence[Member]) -> str:
    """Quote the failure of the first of these members that has one."""
    for member in members:
        if failure := member.node.status.last_failure:
            return f" {member.node.key.name}: {failure.message[:500]}"
    return ""


def _listed(seen: PoolObservation, choice: Choice) -> Condition:
    if not (strays := {member.ip for member in choice.staying} - set(seen.pool.addresses)):
        return condition("AddressesListed", True, "AllListed")
    message = (
        f"Still workers, though no longer in spec.addresses: {listed(strays)}. "
        "Delete their BKENodes, or lower replicas."
    )
    return condition("AddressesListed", False, "WorkersNotListed", message)


def _set_aside(seen: PoolObservation, choice: Choice) -> Iterator[SetAside]:
    """Yield the hosts that are set aside, for the status.

    The record has the reasons. The words outlive their BKENodes in the status.
    """
    words = {(each.ip, each.reason): each.message for each in seen.pool.status.set_aside}
    for member in seen.members:
        if failure := member.join_failure:
            words[member.ip, failure.reason] = failure.message[:500]
    for ip in choice.record.unclean:
        remedy = f"Clean or reinstall it, then run {remedies.retry(seen.pool.key, 'bnp', ip)}."
        yield SetAside(ip=ip, reason="Unclean", message=f"Its reset did not succeed. {remedy}")
    for ip, reason in sorted(choice.record.reasons.items()):
        yield SetAside(ip=ip, reason=reason, message=words.get((ip, reason), ""))
