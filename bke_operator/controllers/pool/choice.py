"""Which hosts a pool takes, sets aside and gives up: pure functions of what was observed."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from ipaddress import IPv4Address

from bke_operator.api import names
from bke_operator.api.node import BKENode, LastFailure
from bke_operator.api.pool import BKENodePool, PoolRecord
from bke_operator.api.states import Provisioning, Reason, Retry, State, StepName

POWER_TRIES = 3
LOGIN_TRIES = 3  # this many rejected logins in a row stop a pool
_NOT_THE_HOSTS_FAULT = (  # the next host would fail alike
    *(Reason.ARTIFACT_UNAVAILABLE, Reason.ARTIFACT_UNVERIFIED, Reason.ARTIFACT_CORRUPT),
    *(Reason.CREDENTIALS_UNAVAILABLE, Reason.INTERNAL_ERROR),
)
_LOCKS_OUT = {reason for reason in Reason if reason.retry is Retry.NEW_CREDENTIALS}


@dataclass(frozen=True)
class Member:
    node: BKENode
    registered: bool  # it has a Node, and so perhaps Pods
    ready: bool = False
    stale: bool = False  # its last failure was with other settings or credentials

    @property
    def ip(self) -> str:
        return self.node.spec.ip

    @property
    def is_worker(self) -> bool:
        """Whether it has a Node, or has ever had one."""
        return self.registered or self.node.record.joined

    @property
    def accepted_login(self) -> bool:
        """Whether its host has let us in. Only then does a Node name get pinned."""
        return self.registered or bool(self.node.pin(names.PIN_NODE))

    @property
    def awaits_login(self) -> bool:
        """Whether a real host is about to be sent credentials that it has not answered yet."""
        if self.accepted_login or self.node.provisioning is not Provisioning.SSH:
            return False
        failure = self.node.status.last_failure
        return not failure or self.stale or failure.reason == Reason.CREDENTIALS_UNAVAILABLE

    @property
    def join_failure(self) -> LastFailure | None:
        """The failure of a host which has never been a worker, if another host might do better."""
        status, failure = self.node.status, self.node.status.last_failure
        failed = status.state in (State.INIT_FAILED, State.BOOTSTRAP_FAILED)
        if not (failure and failed) or self.stale or self.is_worker:
            return None
        patient = failure.reason == Reason.POWER_FAILED and status.retry_count < POWER_TRIES
        return None if patient or failure.reason in _NOT_THE_HOSTS_FAULT else failure

    @property
    def reset_failure(self) -> LastFailure | None:
        failure = self.node.status.last_failure
        failed = failure and failure.step in (StepName.PRE_RESET, StepName.RESET)
        return failure if failed and self.node.status.state == State.DELETE_FAILED else None


@dataclass(frozen=True)
class PoolObservation:
    pool: BKENodePool
    members: Sequence[Member]
    taken: Collection[str]  # its addresses that any BKENode has, or any other pool calls unclean
    inputs: str  # a digest of all that may turn a failed join into a good one
    by_password: bool = False  # the template's Secret has a password, or may yet get one
    claims: Sequence[str] = ()  # the BKEMachines that are to get a host of it, the oldest first

    @cached_property
    def withheld(self) -> set[str]:
        """The addresses that only a range or a network names, if a password could go there."""
        if not self.by_password or self.pool.spec.template.host_key:
            return set()
        return set(self.pool.addresses) - self.pool.named_addresses


@dataclass(frozen=True)
class Choice:
    record: PoolRecord
    wanted: int
    staying: Sequence[Member]
    add: Sequence[str]
    replace: Sequence[Member]  # failed, and withheld or with another address at hand
    named: Sequence[Member]  # by the autoscaler
    surplus: int  # how many of those staying have to go after all
    free: int
    unserved: Sequence[str]  # the BKEMachines for which the first of `add` are
    usable: int  # those staying and those free, less the ones that have failed

    @property
    def own(self) -> list[Member]:
        """Those staying that its count is about. Only Cluster API gives up a Machine's host."""
        return _own(self.staying)

    @property
    def removes(self) -> bool:
        return bool(self.replace or self.named or self.surplus)


def choose(seen: PoolObservation) -> Choice:
    pool, record = seen.pool, _learned(seen)
    present = [member for member in seen.members if not member.node.deleting]
    leaving, unclean, failed = set(record.leaving), set(record.unclean), record.reasons
    staying = [member for member in present if member.ip not in leaving]
    counted = pool.wanted([member.ip for member in _own(staying)])
    wanted = counted + len({*seen.claims, *(member.node.machine for member in staying)} - {""})

    barred = {*seen.taken, *unclean, *seen.withheld}
    usable = [] if is_stopped(record) else [ip for ip in pool.addresses if ip not in barred]
    fresh = [ip for ip in usable if ip not in failed]
    replace = [
        member
        for member in staying
        if member.ip in seen.withheld and member.node.status.last_failure and not member.is_worker
    ]
    staying = _without(staying, replace)
    spare = max(len(fresh) + len(staying) - wanted, 0)
    replace += [member for member in staying if member.join_failure][:spare]
    staying = _without(staying, replace)
    # With nothing better left, a failed host gets another go. As a BKENode it then keeps trying.
    free = fresh + [ip for ip in usable if ip in failed and failed[ip] not in _LOCKS_OUT]
    served = {member.node.machine for member in staying}
    unserved = [claim for claim in seen.claims if claim not in served]
    add = free[: len(unserved) + max(counted - len(_own(staying)), 0)]
    return Choice(
        record=record,
        wanted=wanted,
        staying=staying,
        add=add,
        replace=replace,
        named=[member for member in present if member.ip in leaving],
        surplus=max(len(_own(staying)) - counted, 0),
        unserved=unserved,
        free=len(free) - len(add),
        usable=len(fresh) + sum(member.ip not in failed for member in staying),
    )


def is_stopped(record: PoolRecord) -> bool:
    """Tell whether so many logins were rejected in a row that no further host is tried."""
    return len(record.rejected) >= LOGIN_TRIES


def add_now(seen: PoolObservation, choice: Choice) -> Sequence[str]:
    """Return the addresses to add now, so that no more hosts get a password than may reject it.

    Hosts that the pool switches on are not held back: each would wait for the others' boots.
    """
    power = seen.pool.spec.power
    if not seen.by_password or (power and (power.switch_on or power.redfish)):
        return choice.add
    unanswered = sum(member.awaits_login for member in choice.staying)
    return choice.add[: max(LOGIN_TRIES - len(choice.record.rejected) - unanswered, 0)]


def first_to_go(
    pool: BKENodePool, members: Sequence[Member], pods: Mapping[str, int]
) -> list[Member]:
    """Sort the members into the order in which the pool gives them up.

    `pods` counts, for each Node, those that a drain would have to move.
    """
    listed = set(pool.addresses)

    def rank(member: Member) -> tuple[object, ...]:
        node = member.node
        in_hand = node.spec.maintenance or names.PAUSED in node.metadata.annotations
        moving = pods.get(node.node_name, 0) if member.registered else 0
        failed = node.status.last_failure is not None
        return (
            *(in_hand, member.registered, member.ready, not failed),
            *(member.ip in listed, moving, -int(IPv4Address(member.ip))),
        )

    return sorted(members, key=rank)


def after_retry(record: PoolRecord, named: Collection[str]) -> PoolRecord:
    """Return a pool's record after a retry of these addresses.

    Without addresses it means every failed join, and no unclean host.
    """
    failed = {ip: reason for ip, reason in record.reasons.items() if named and ip not in named}
    unclean = tuple(ip for ip in record.unclean if ip not in named)
    rejected = tuple(ip for ip in record.rejected if ip in failed)
    return record.but(failed=_by_reason(failed), rejected=rejected, unclean=unclean)


def _learned(seen: PoolObservation) -> PoolRecord:
    record, listed = seen.pool.record, set(seen.pool.addresses)
    known = record.reasons if record.tried_with == seen.inputs else {}
    failed, unclean = dict(known), set(record.unclean)
    for member in seen.members:
        if member.registered:
            failed.pop(member.ip, None)
        elif failure := member.join_failure:
            failed[member.ip] = failure.reason
        if member.reset_failure:
            unclean.add(member.ip)
    failed = {ip: reason for ip, reason in failed.items() if ip in listed}
    present = {member.ip for member in seen.members if not member.node.deleting}
    accepted = sum(member.accepted_login for member in seen.members)
    in_a_row = record.rejected if accepted <= record.accepted else ()
    rejected = sorted(
        ip
        for ip, reason in failed.items()
        if reason in _LOCKS_OUT and (ip in in_a_row or known.get(ip) != reason)
    )
    return record.but(
        failed=_by_reason(failed),
        rejected=tuple(rejected),
        accepted=accepted if rejected else 0,
        tried_with=seen.inputs if failed else "",
        unclean=tuple(sorted(unclean)),
        leaving=tuple(ip for ip in record.leaving if ip in present),
    )


def _own(members: Sequence[Member]) -> list[Member]:
    return [member for member in members if not member.node.machine]


def _without(members: Sequence[Member], others: Sequence[Member]) -> list[Member]:
    gone = {member.ip for member in others}
    return [member for member in members if member.ip not in gone]


def _by_reason(failed: Mapping[str, str]) -> dict[str, tuple[str, ...]]:
    grouped = defaultdict(list)
    for ip, reason in sorted(failed.items()):
        grouped[reason].append(ip)
    return {reason: tuple(those) for reason, those in grouped.items()}
