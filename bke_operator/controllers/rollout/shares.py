"""How far one worker has come in each open rollout, by its own record. Pure functions."""

from collections.abc import Collection, Sequence

from bke_operator.api import names, remedies
from bke_operator.api.record import Disruption, Purpose, Result, Stage, Stop
from bke_operator.api.rollout import BKERollout
from bke_operator.api.states import Reason
from bke_operator.controllers.disruption.budget import FOR_TURN
from bke_operator.controllers.disruption.member import Share, Standing
from bke_operator.controllers.engine.failures import TRIES
from bke_operator.controllers.rollout import demand
from bke_operator.controllers.worker import probing
from bke_operator.controllers.worker.observation import Observation

_DONE, _ACTIVE, _WAITING = Share(Standing.DONE), Share(Standing.ACTIVE), Share(Standing.WAITING)
ROLLING_BACK = Share(Standing.ACTIVE, "The change does harm, and is being rolled back.")
_LEFT_OUT = {Result.SKIPPED: Standing.SKIPPED, Result.CANCELLED: Standing.CANCELLED}


def of(seen: Observation, due: Collection[Purpose], stops: Sequence[Stop]) -> dict[str, Share]:
    """Return its share in each open rollout that it is part of, by the rollout's id."""
    found = {}
    for rollout in (each for each in seen.rollouts if each.is_open):
        purpose = Purpose(rollout.spec.operation)
        stop = next((each for each in stops if each.purpose is purpose and each.cause), None)
        if share := _share(seen, rollout, rollout.record.automatic and purpose in due, stop):
            found[rollout.id] = share
    return found


def _share(seen: Observation, rollout: BKERollout, is_due: bool, stop: Stop | None) -> Share | None:
    node, is_skipped = seen.node, seen.node.key.name in rollout.spec.skip
    if not (is_skipped or rollout.is_for(node)):
        return None
    verdict, is_automatic = node.record.verdicts.get(rollout.id), rollout.record.automatic
    is_current = is_automatic and demand.is_current(rollout, seen.cluster)
    is_due = is_due and (is_current or rollout.is_paused)
    stop = stop if stop and (is_current or rollout.id in stop.rollouts) else None
    if _is_rolling_back(seen, rollout):
        return ROLLING_BACK
    if disruption := _work_for(seen, rollout, is_due):
        if not (cause := _stuck(seen)):
            is_held_up = disruption.blocked or node.status.last_failure
            return Share(Standing.ACTIVE, node.status.message) if is_held_up else _ACTIVE
        if not (is_skipped or rollout.is_withdrawn):
            return Share(Standing.FAILED, cause)
    elif (verdict or stop) and (last := node.record.past.last) and last not in node.status.history:
        return _ACTIVE  # its status is about to follow
    if verdict and verdict.result.is_success and not is_due:
        return _DONE
    if verdict and verdict.result in _LEFT_OUT and (is_skipped or not is_automatic):
        return Share(_LEFT_OUT[verdict.result], verdict.cause)
    if is_skipped:
        return _WAITING  # until that is on its record
    if node.deleting:
        return None
    if cause := _failure(seen, rollout, is_due, stop):
        return (
            _WAITING if names.RETRY in node.metadata.annotations else Share(Standing.FAILED, cause)
        )
    if is_automatic and not is_due:
        return None
    holder = demand.holding(seen, Purpose(rollout.spec.operation)) if is_automatic else None
    if holder and not holder.is_open:
        retry = remedies.command("rollout retry", holder.key)
        return Share(Standing.SKIPPED, f"An earlier rollout has left it out. Run {retry}.")
    return Share(Standing.WAITING, why) if (why := _obstacle(seen, is_automatic)) else _WAITING


def _is_rolling_back(seen: Observation, rollout: BKERollout) -> bool:
    """Tell whether a worker is on its way back from this rollout's change, and is not held up."""
    record, is_ready = seen.node.record, seen.joined and seen.joined.ready
    if not any(each.harm and rollout.id in each.rollouts for each in record.probations):
        return False
    is_held_up = seen.blocker or _stuck(seen) or (seen.wait and seen.wait.reason != FOR_TURN)
    is_blocked = record.disruption and record.disruption.blocked
    return bool(
        (is_ready or record.disruption) and seen.is_in_play and not (is_held_up or is_blocked)
    )


def _work_for(seen: Observation, rollout: BKERollout, is_due: bool) -> Disruption | None:
    """Return the disruption in which the worker is doing what this rollout asks."""
    record = seen.node.record
    disruption = record.disruption and (record.disruption.interrupted or record.disruption)
    if not disruption or disruption.purpose != rollout.spec.operation:
        return None
    if disruption.rollouts is not None:
        return disruption if rollout.id in disruption.rollouts else None
    if not rollout.record.automatic:
        is_out = disruption.stage is not Stage.PREPARE
        verdict = record.verdicts.get(rollout.id)
        is_over = verdict and not (verdict.result in _LEFT_OUT and is_out)
        return None if is_over else disruption
    is_unasked = not disruption.entry or disruption.entry.reason != demand.REQUESTED
    is_its_work = is_due or (is_unasked and not rollout.record.lapsed)
    return disruption if is_its_work else None


def _stuck(seen: Observation) -> str:
    """Say why its disruption does not get on, once it has failed often enough to need a person."""
    status, failure = seen.node.status, seen.node.status.last_failure
    if not failure or failure.reason == Reason.API_ERROR:
        return ""
    is_stuck = status.retry_count >= TRIES or not failure.next_try
    return failure.message if is_stuck and names.RETRY not in seen.node.metadata.annotations else ""


def _failure(seen: Observation, rollout: BKERollout, is_due: bool, stop: Stop | None) -> str:
    if stop:
        return stop.cause
    if is_due:
        delays = (each for each in demand.delays(seen) if each.purpose == rollout.spec.operation)
        return next((each.cause for each in delays), "")
    verdict = seen.node.record.verdicts.get(rollout.id)
    return verdict.cause if verdict and verdict.result not in _LEFT_OUT else ""


def _obstacle(seen: Observation, is_automatic: bool) -> str:
    """Say what keeps this one worker from its turn, whatever the others do."""
    node = seen.node
    if names.PAUSED in node.metadata.annotations:
        return f"It is paused. Let it go on with {remedies.unpause(node.key)}."
    if node.spec.maintenance:
        return f"It is in maintenance. End that with {remedies.end_maintenance(node.key)}."
    is_down = not (seen.joined and seen.joined.ready)
    if is_automatic and (is_down or probing.is_rejected(seen) or demand.delays(seen)):
        return node.status.message
    return ""
