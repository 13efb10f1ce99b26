"""The order in which workers would go if all went well, by the budget that grants them. Pure."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from datetime import datetime

from bke_operator.api.base import Key, timestamp
from bke_operator.api.cluster import BKECluster
from bke_operator.api.record import Disruption, Probation, Purpose, Result, Stage
from bke_operator.api.staging import HistoryEntry
from bke_operator.controllers.disruption.ledger import Ledger
from bke_operator.controllers.disruption.member import Member
from bke_operator.controllers.operations import OPERATIONS
from bke_operator.controllers.rollout import canary
from bke_operator.controllers.wait import Wait


@dataclass(frozen=True)
class Turn:
    key: Key
    purpose: Purpose
    wave: int  # those of one wave may be out of service together
    is_canary: bool


@dataclass
class Forecast:
    turns: list[Turn] = field(default_factory=list)
    waits: dict[Key, Wait] = field(default_factory=dict)  # of those whose turn does not come


def forecast(cluster: BKECluster, workers: Iterable[Member], now: datetime) -> Forecast:
    """Play the budget through. Windows and gates are taken to be open, and every soak to pass."""
    spec = cluster.spec.model_copy(update={"maintenance_windows": ()})
    cluster, found, ledger = cluster.model_copy(update={"spec": spec}), Forecast(), Ledger()
    members = {m.key: replace(m, settling=False, undecided=False, changes_in=None) for m in workers}
    members |= {key: replace(m, disruption=None) for key, m in members.items() if _is_next(m)}
    ledger.changed |= members.keys()
    going = {key: m.purpose for key, m in members.items() if m.purpose and _will_end(m)}
    for wave in range(len(members) * len(Purpose) + 2):
        for key, purpose in going.items():
            found.turns.append(Turn(key, purpose, wave, members[key].canary))
            members[key] = _after(members[key], purpose, now)
            ledger.changed.add(key)
        ledger.refresh(members.get, now)
        canaries = tuple(canary.derive(cluster, ledger, now))
        now = max([now, *(datetime.fromisoformat(c.soak_until) for c in canaries if c.soak_until)])
        status = cluster.status.model_copy(update={"canaries": canaries})
        cluster = cluster.model_copy(update={"status": status})
        pending = {name for each in canaries for name in each.pending}
        for key in [key for key, m in members.items() if m.canary != (key.name in pending)]:
            members[key] = replace(members[key], canary=key.name in pending)
            ledger.changed.add(key)
        ledger.refresh(members.get, now)
        grants = ledger.assign(replace(ledger.budget(cluster, now), needs_rollouts=False))
        if not (going := {key: demand.purpose for key, demand in grants.items()}):
            break
    found.waits = {key: wait for key in members if (wait := ledger.wait_of(key))}
    return found


def _is_next(member: Member) -> bool:
    """Tell whether a worker gets ready while others are out, and so belongs to a later wave."""
    return member.is_preparing and _will_end(member) and bool(member.demand(member.purpose))


def _will_end(member: Member) -> bool:
    is_resting = member.disruption and member.disruption.stage is Stage.HOLD
    return not (member.paused or member.failing or (is_resting and member.demand(member.purpose)))


def _after(member: Member, purpose: Purpose, now: datetime) -> Member:
    operation = OPERATIONS[purpose]
    rests = bool(operation.hold and member.demand(purpose))
    brought = [each for each in member.wants if each.purpose is purpose and each.change]
    return replace(
        member,
        wants=tuple(each for each in member.wants if rests or each.purpose is not purpose),
        disruption=Disruption(purpose, Stage.HOLD) if rests else None,
        rules=operation.rules,
        stops=tuple(each for each in member.stops if each.purpose is not purpose),
        probations=tuple(Probation(purpose, d.change, now, proved=True) for d in brought),
        last=HistoryEntry(operation=purpose, result=Result.SUCCEEDED, started_at=timestamp(now)),
    )
