"""Making a `Member` of a worker: all that the budget and the rollouts need to know of it. Pure."""

from datetime import datetime, timedelta

from bke_operator.api import names
from bke_operator.api.node import BKENode
from bke_operator.api.record import Removal, Stage
from bke_operator.api.selectors import matches
from bke_operator.api.staging import Canary, RolloutSettings
from bke_operator.api.states import Reason, State
from bke_operator.controllers.disruption.budget import PREPARED_SECONDS
from bke_operator.controllers.disruption.member import NO_RULES, Member
from bke_operator.controllers.engine.failures import Kind, kind_of
from bke_operator.controllers.operations import OPERATIONS
from bke_operator.controllers.rollout import demand, shares
from bke_operator.controllers.worker import conditions, probing
from bke_operator.controllers.worker.observation import Observation

PATIENCE_SECONDS = 60  # for which a worker that prepares keeps its place in the line
_CALM_SECONDS = 60
_ROUNDING = timedelta(seconds=1)  # stored times are cut to the second
_CLOCK_SECONDS = 5


def member_of(seen: Observation) -> Member:
    node, record, cluster = seen.node, seen.node.record, seen.cluster
    found, disruption = seen.joined or seen.joined_by_bke, record.disruption
    ready = bool(found and found.ready)
    down = not ready and bool(found or node.status.node_ref)
    due, stops, delays = demand.due(seen), demand.stops(seen), demand.delays(seen)
    failing = _is_failing(node)
    settling, recovered = (_settling(seen), _has_just_recovered(seen)) if ready else (0, False)
    sick, patience = ready and bool(seen.unhealthy_conditions), _patience(seen)
    may_be_repaired = (down or sick) and cluster and cluster.spec.repair
    timers = [settling, patience, _CLOCK_SECONDS if recovered or may_be_repaired else 0]
    timers += [(each.until - seen.now).total_seconds() for each in delays if each.until]
    is_held_up = failing or delays or stops or (disruption and disruption.blocked)
    is_staying = bool(seen.joined) and not node.deleting
    is_forced = node.metadata.flag(names.FORCE_DRAIN)
    settings = cluster.spec.rollout if cluster else RolloutSettings()
    canaries = cluster.status.canaries if cluster else ()
    probations = seen.probations if record.probations else ()
    return Member(
        key=node.key,
        uid=node.metadata.uid,
        node=node.node_name,
        wants=demand.wanted(seen, due),
        disruption=disruption,
        rules=OPERATIONS[disruption.purpose].rules if disruption else NO_RULES,
        overtaken=patience == 0,
        ready=ready,
        down=down,
        idle=down and _is_idle(seen),
        ready_since=_ready_since(seen) if probations else None,
        sick=sick,
        set_aside=down and _is_set_aside(seen, failing),
        paused=bool(seen.blocker),
        settling=settling > 0,
        recovered=recovered,
        evicts=ready and record.requests.removal is Removal.EVICTS and not is_forced,
        deleted=bool(found) and node.deleting and not _is_confirmed(node),
        failing=failing,
        unread=node.lacks_record,
        undecided=demand.is_undecided(seen),
        group=found.labels.get(settings.group_by, "") if found else "",
        picked=_is_picked(seen, settings.canary),
        canary=any(node.key.name in each.pending for each in canaries),
        last=record.past.last,
        stops=tuple(stop for stop in stops if stop.cause or not node.deleting),
        probations=probations,
        delayed=bool(record.delays),
        trouble=node.status.message if is_held_up else "",
        due=tuple(due),
        shares=shares.of(seen, due, stops),
        is_behind=is_staying and seen.upgrade_is_due,
        lacks_settings=is_staying and ready and node.is_managed and not probing.is_applied(seen),
        up_to_date=conditions.up_to_date(seen).reason if is_staying else "",
        changes_in=min(filter(None, timers), default=None),
    )


def _is_failing(node: BKENode) -> bool:
    """Tell whether its disruption has failed. Its status may still tell of earlier work."""
    if not (disruption := node.record.disruption):
        return False
    state, failure = OPERATIONS[disruption.purpose].shown.state, node.status.last_failure
    if failure and failure.is_given_up:
        return failure.during == state and disruption.stage is Stage.SETTLE
    return node.status.failures_in(state, State.DELETING) > 0


def _patience(seen: Observation) -> float | None:
    """Return the seconds for which a worker that prepares still keeps its place. None is for ever.

    One whose host is slow or out of reach says nothing about the change, and is overtaken.
    """
    disruption, failure = seen.node.record.disruption, seen.node.status.last_failure
    if not (disruption and disruption.stage is Stage.PREPARE):
        return None
    kind = kind_of(Reason(failure.reason)) if failure and failure.reason in set(Reason) else None
    if kind in (Kind.NO_ACCESS, Kind.BROKEN):
        return 0 if kind is Kind.NO_ACCESS else None
    spent = (seen.now - (disruption.granted_at or seen.now)).total_seconds()
    allowed = PATIENCE_SECONDS + (PREPARED_SECONDS if disruption.prepared else 0)
    return max(0, allowed - spent) if disruption.granted_at else 0


def _is_idle(seen: Observation) -> bool:
    """Tell whether a host has been found gone, or without Pods, since its Node went down."""
    last, since = probing.last_probe(seen), seen.down_since
    is_fresh = last and since and datetime.fromisoformat(last.checked_at) >= since
    return bool(last and is_fresh and (last.is_idle or last.failure == Reason.HOST_UNREACHABLE))


def _ready_since(seen: Observation) -> datetime | None:
    ready = seen.node.ready_condition
    return datetime.fromisoformat(ready.last_transition_time) if ready else None


def _is_confirmed(node: BKENode) -> bool:
    """Tell whether a deletion resets nothing, or a person has confirmed or forced it."""
    said = (names.CONFIRM_REMOVAL, names.FORCE_DRAIN, names.ABANDON_HOST)
    return node.retained or any(map(node.metadata.flag, said))


def _is_picked(seen: Observation, canary: Canary | None) -> bool:
    if not (canary and canary.selector and seen.joined):
        return False
    return matches(canary.selector.dump(), {**seen.joined.labels, **seen.node.metadata.labels})


def _is_set_aside(seen: Observation, failing: bool) -> bool:
    """Tell whether a worker is set aside, by a pause or by maintenance.

    One that went into maintenance while it was well is not: it has used up its place.
    """
    node, disruption = seen.node, seen.node.record.disruption
    if names.PAUSED in node.metadata.annotations:
        return True
    return node.spec.maintenance and (not disruption or disruption.was_down or failing)


def _has_just_recovered(seen: Observation) -> bool:
    repair, ready = seen.cluster and seen.cluster.spec.repair, seen.node.ready_condition
    if not (repair and ready) or seen.node.deleting:
        return False
    age = seen.now - datetime.fromisoformat(ready.last_transition_time)
    return ready.status != "True" or age.total_seconds() < min(repair.after_seconds, _CALM_SECONDS)


def _settling(seen: Observation) -> float:
    """Return the seconds left of minReadySeconds. A Node's times are its kubelet's word."""
    seconds = seen.cluster.spec.min_ready_seconds if seen.cluster else 0
    if not seconds:
        return 0
    node, ready = seen.node, seen.node.ready_condition
    if not ready or ready.status != "True":
        return 0 if node.deleting else seconds
    since = datetime.fromisoformat(ready.last_transition_time)
    since = max(since, node.record.past.returned or since)
    return max(0, (since + _ROUNDING - seen.now).total_seconds() + seconds)
