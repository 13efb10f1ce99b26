"""What a worker waits to be taken out of service for, and in which rollout. Pure functions."""

from collections.abc import Mapping
from dataclasses import replace

from bke_operator.api import names
from bke_operator.api.cluster import BKECluster
from bke_operator.api.profile import BKEHostProfile
from bke_operator.api.record import Delay, Purpose, Stop
from bke_operator.api.rollout import BKERollout
from bke_operator.controllers.disruption.member import Demand, Rules
from bke_operator.controllers.engine.operation import Operation
from bke_operator.controllers.operations import OPERATIONS, inputs_of, stops_of
from bke_operator.controllers.worker import asked, probing
from bke_operator.controllers.worker.observation import Observation
from bke_operator.provisioners.profiles import merge

REQUESTED = "Requested"
_ROLLBACK = Rules("A rollback", undoes=True)


def due(seen: Observation) -> dict[Purpose, str]:
    """Return what the specs and policies call for, each with its reason, held back or not."""
    is_staying = seen.joined and not seen.node.deleting
    able = (each for each in OPERATIONS.values() if is_staying or not each.rules.staged)
    return {each.purpose: why for each in able if (why := each.due(seen))} if seen.cluster else {}


def wanted(seen: Observation, reasons: Mapping[Purpose, str] | None = None) -> tuple[Demand, ...]:
    """Return all that may go ahead in its turn, the most urgent first. `reasons` are from `due`."""
    if seen.node.record.probations and (rollback := _rollback(seen)):
        return (rollback,)
    reasons, found = due(seen) if reasons is None else reasons, []
    may_be_asked = asked.may_be_asked(seen)
    for purpose, operation in OPERATIONS.items():
        reason = reasons.get(purpose, "")
        if operation.rules.staged:
            request = _requested(seen, operation) if may_be_asked else None
            found.append(request or (reason and _automatic(seen, operation, reason)))
        elif reason:
            found.append(Demand(purpose, operation.rules, reason, operation.is_asked(seen)))
    free = (each for each in found if each and not _is_delayed(seen, each))
    given_back = {delay.purpose for delay in seen.node.record.delays}
    return tuple(sorted(free, key=lambda each: (each.purpose in given_back, not each.is_asked)))


def wants(seen: Observation, purpose: Purpose) -> bool:
    return any(each.purpose is purpose and not each.rules.undoes for each in wanted(seen))


def going_requests(seen: Observation, purpose: Purpose) -> list[BKERollout]:
    """Return the requests for the worker that nothing holds, the oldest first."""
    if not seen.rollouts:
        return []
    stop = _final_stop(seen, purpose)
    return [
        each
        for each in asked.unanswered(seen, purpose)
        if not (each.spec.paused or each.record.stopped or (stop and each.id in stop.rollouts))
    ]


def stops(seen: Observation) -> tuple[Stop, ...]:
    """Return the changes that have failed here. One that a new request tries again has no cause."""
    return tuple(
        replace(stop, cause="") if _requested(seen, OPERATIONS[stop.purpose]) else stop
        for stop in stops_of(seen)
    )


def delays(seen: Observation) -> list[Delay]:
    """Return what keeps a worker that was given back from its next turn, for now."""
    stored = seen.node.record.delays
    if not stored or seen.node.metadata.flag(names.FORCE_DRAIN):
        return []
    return [each for each in stored if not each.until or seen.now < each.until]


def holding(seen: Observation, purpose: Purpose) -> BKERollout | None:
    """Return the automatic rollout by which a person holds this work back from the worker."""
    for rollout in _automatic_rollouts(seen, purpose):
        spec = rollout.spec
        leaves_out = spec.cancelled or seen.node.key.name in spec.skip
        if rollout.is_paused or (leaves_out and is_current(rollout, seen.cluster)):
            return rollout
    return None


def is_current(rollout: BKERollout, cluster: BKECluster | None) -> bool:
    """Tell whether an automatic rollout is for the change that the specs now call for."""
    record = rollout.record
    is_same = cluster and record.inputs == policy_of(cluster, rollout.spec.operation)
    return bool(is_same and not record.lapsed)


def policy_of(cluster: BKECluster, operation: str) -> str:
    """Digest all that calls for an automatic rollout."""
    spec = cluster.spec
    own = {Purpose.UPDATE: spec.update_policy, Purpose.REBOOT: spec.reboot_policy}
    return names.digest(inputs_of(cluster, operation), own.get(Purpose(operation)))[:12]


def with_profiles(cluster: BKECluster, profiles: tuple[BKEHostProfile, ...]) -> BKECluster:
    """Return the BKECluster with the digest of these profiles in its status."""
    status = cluster.status.model_copy(update={"profiles": merge(profiles).digest})
    return cluster.model_copy(update={"status": status})


def is_undecided(seen: Observation) -> bool:
    """Tell whether it may be about to join a rollout. The order is settled once all have."""
    node, cluster = seen.node, seen.cluster
    if asked.has_own_request(node):
        return True
    if not cluster:
        return False
    if cluster.spec.rollout.canary and cluster.status.profiles != merge(seen.profiles).digest:
        return True  # the canary in the status may be that of the last change
    is_idle = not (node.record.disruption or node.status.last_failure or node.deleting)
    if not (is_idle and seen.joined and seen.joined.ready):
        return False
    last = node.status.host
    is_new_policy = cluster.spec.patch_policy != "Never" and (
        not last or last.upkeep != probing.upkeep(seen)
    )
    return (is_new_policy or probing.may_need_update(seen)) and probing.next_probe(seen) == 0


def _rollback(seen: Observation) -> Demand | None:
    """Make the demand that a harmful change be undone, which comes before all other work."""
    harmful = next((each for each in seen.node.record.probations if each.harm), None)
    if not (harmful and seen.is_in_play and seen.joined and seen.joined.ready):
        return None
    own = next((each.key.name for each in seen.rollouts if each.id in harmful.rollouts), "")
    return Demand(harmful.purpose, _ROLLBACK, "Harm", is_asked=True, rollout=own)


def _requested(seen: Observation, operation: Operation) -> Demand | None:
    node, purpose = seen.node, operation.purpose
    if asked.awaits_rollout(node, purpose):
        has_failed = purpose in node.record.requests.inherited and _final_stop(seen, purpose)
        return None if has_failed else _demand(seen, operation, REQUESTED, None)
    going = [] if asked.is_cancelled(node, purpose) else going_requests(seen, purpose)
    return _demand(seen, operation, REQUESTED, going[0]) if going else None


def _automatic(seen: Observation, operation: Operation, reason: str) -> Demand | None:
    """Make the demand of a policy. That is only for a worker that is well."""
    purpose = operation.purpose
    if not (seen.joined and seen.joined.ready) or operation.yields(seen):
        return None
    if _final_stop(seen, purpose) or holding(seen, purpose):
        return None
    if any(each.spec.paused for each in asked.unanswered(seen, purpose)):
        return None
    still_open = (each for each in _automatic_rollouts(seen, purpose) if each.is_open)
    rollout = next((each for each in still_open if is_current(each, seen.cluster)), None)
    return _demand(seen, operation, reason, rollout)


def _demand(
    seen: Observation, operation: Operation, reason: str, rollout: BKERollout | None
) -> Demand | None:
    if not (seen.cluster and seen.is_in_play) or probing.is_rejected(seen):
        return None
    return Demand(
        operation.purpose,
        operation.rules,
        reason,
        is_asked=reason == REQUESTED,
        rollout=rollout.key.name if rollout else "",
        inputs=inputs_of(seen.cluster, operation.purpose),
        change=operation.brings.on_worker(seen) if operation.brings else "",
        skipped=rollout.spec.skip if rollout else (),
    )


def _is_delayed(seen: Observation, demand: Demand) -> bool:
    """Tell whether a delay holds this demand back.

    A delay holds other work too, unless that is urgent: what has blocked one drain would block the
    next.
    """
    if demand.reason == REQUESTED:
        return False
    return any(each.purpose is demand.purpose or not demand.rules.urgent for each in delays(seen))


def _final_stop(seen: Observation, purpose: Purpose) -> Stop | None:
    return next((each for each in stops_of(seen) if each.purpose is purpose and each.cause), None)


def _automatic_rollouts(seen: Observation, purpose: Purpose) -> list[BKERollout]:
    return [r for r in seen.rollouts if r.record.automatic and r.spec.operation == purpose]
