"""What people have said to one worker: retries, skips, cancels and ways out. Pure functions."""

from collections.abc import Container
from dataclasses import dataclass, field, replace

from bke_operator.api import names
from bke_operator.api.record import Purpose, Record, Result, Stage, Verdict
from bke_operator.api.rollout import BKERollout
from bke_operator.controllers.engine import records
from bke_operator.controllers.operations import stops_of
from bke_operator.controllers.rollout import demand
from bke_operator.controllers.worker import asked, probing
from bke_operator.controllers.worker.observation import Observation

IDLE_SECONDS = 600  # after which a way out that nothing needs lapses
_WAYS_OUT = (names.FORCE_DRAIN, names.ABANDON_HOST)


@dataclass
class Intake:
    """One write: the new record, and the annotations that go."""

    record: Record
    taken: list[str] = field(default_factory=list)
    complaints: list[str] = field(default_factory=list)

    def answer(self, rollout: BKERollout, result: Result, cause: str) -> None:
        verdict = Verdict(Purpose(rollout.spec.operation), result, cause)
        self.record = replace(self.record, verdicts=self.record.verdicts | {rollout.id: verdict})


def take(seen: Observation, lapsed: Container[str]) -> Intake:
    """Work out what to store. `lapsed` has those annotations that have been `idle` for too long."""
    intake = Intake(_without_the_outdated(seen))
    for purpose in asked.cancelled(seen.node):
        intake.taken.append(asked.ANNOTATIONS[purpose])
        _cancel(intake, seen, purpose)
    for rollout in (each for each in seen.rollouts if each.is_open):
        if seen.node.key.name in rollout.spec.skip:
            _skip(intake, seen, rollout)
    if seen.rollouts and (obstacle := _obstacle(seen)):
        _drop_requests(intake, seen, obstacle)
    for annotation, why in _spent(seen, lapsed).items():
        intake.taken.append(annotation)
        intake.complaints.append(f"{annotation} is removed: {why}. Set it again when it is needed.")
    if names.CONFIRM_REMOVAL in seen.node.metadata.annotations and not seen.node.deleting:
        intake.taken.append(names.CONFIRM_REMOVAL)  # it must not confirm the next prune
    return intake


def retried(seen: Observation) -> Record:
    """Return the record after a `retry`. With nothing to try again, that asks for a probe.

    A rollout passes its own retry on with the name of its operation, and means only that.
    """
    node, record = seen.node, seen.node.record
    named = [each for each in Purpose if each == node.metadata.annotations.get(names.RETRY)]
    for purpose in named or Purpose:
        record = _without_failure(seen, record, purpose)
    if record.disruption and node.status.last_failure:
        record = record.with_disruption(waiting={}, cut_short=0)
    if record != node.record:
        by, said = node.metadata.signer(names.RETRY), "What had failed is tried again."
        return records.overridden(record, "Retry", by, seen.now, message=said)
    has_nothing_to_repeat = not (named or node.status.last_failure or node.deleting)
    return record.with_requests(probe=True) if has_nothing_to_repeat and seen.joined else record


def idle(seen: Observation) -> list[str]:
    """Return the ways out that can do nothing now, and yet would act some other day."""
    node, disruption = seen.node, seen.node.record.disruption
    ways_out = list(filter(node.metadata.flag, _WAYS_OUT))
    if not ways_out or node.deleting or not (seen.joined and seen.joined.ready):
        return []
    is_resting = disruption.stage is Stage.HOLD if disruption else not demand.wanted(seen)
    return ways_out if is_resting else []


def _without_the_outdated(seen: Observation) -> Record:
    record = seen.node.record
    if record.stops and seen.cluster:  # or one would return with the same settings
        record = replace(record, stops=stops_of(seen))
    if record.delays and seen.joined and not seen.needs_relabelling:
        record = record.with_delay(Purpose.TAINT, None)
    for delay in (each for each in record.delays if each.until and each.until <= seen.now):
        if seen.joined and not seen.node.deleting and delay.purpose not in demand.due(seen):
            record = record.with_delay(delay.purpose, None)
    if record.requests.inherited and not seen.node.status.state:  # it has been restored
        record = record.with_requests(inherited=())
    if record.disruption and record.disruption.waiting and seen.blocker:  # a pause stops the clock
        record = record.with_disruption(waiting={})
    return record


def _without_failure(seen: Observation, record: Record, purpose: Purpose) -> Record:
    """Return the record without its failures of this work.

    If it can, a worker that has stopped a change tries it first.
    """
    if stop := record.stop(purpose):
        is_due = purpose in demand.due(seen) or asked.is_requested(seen, purpose)
        goes_first = (
            is_due and seen.is_in_play and names.PAUSED not in seen.node.metadata.annotations
        )
        record = record.with_stop(purpose, replace(stop, cause="") if goes_first else None)
    if any(each.purpose is purpose for each in record.delays):
        record = record.with_delay(purpose, None)
    verdicts = {
        rollout: verdict
        for rollout, verdict in record.verdicts.items()
        if verdict.purpose is not purpose or not verdict.result.is_failure
    }
    return replace(record, verdicts=verdicts)


def _cancel(intake: Intake, seen: Observation, purpose: Purpose) -> None:
    node, disruption = seen.node, seen.node.record.disruption
    by = node.metadata.signer(asked.ANNOTATIONS[purpose])
    inherited = tuple(each for each in intake.record.requests.inherited if each is not purpose)
    intake.record = intake.record.with_requests(inherited=inherited)
    is_under_way = disruption and disruption.purpose is purpose and not disruption.can_be_cancelled
    too_late = (disruption and is_under_way and disruption.rollouts) or ()
    if disruption and is_under_way and disruption.stage is not Stage.SETTLE:
        intake.complaints.append(f"The {purpose.lower()} has reached the host, and will finish.")
    for rollout in seen.rollouts:
        is_own = rollout.spec.operation == purpose and not rollout.record.automatic
        verdict = node.record.verdicts.get(rollout.id)
        is_open = rollout.id not in too_late and (not verdict or verdict.result.is_failure)
        if is_own and is_open and rollout.is_for(node):
            intake.answer(rollout, Result.CANCELLED, f"It was withdrawn by {by}.")
            intake.record = intake.record.with_delay(purpose, None)


def _skip(intake: Intake, seen: Observation, rollout: BKERollout) -> None:
    """Take the worker out of a rollout, so that what has failed on it holds no other."""
    purpose, record = Purpose(rollout.spec.operation), intake.record
    verdict, stop = record.verdicts.get(rollout.id), record.stop(purpose)
    is_settled = verdict and not verdict.result.is_failure
    if is_settled and not (stop and rollout.id in stop.rollouts):
        return
    by, name = rollout.who("Skip", seen.node.key.name), rollout.key.name
    record = record.with_stop(purpose, None).with_delay(purpose, None)
    said = f"Its {purpose.lower()} is left out."
    intake.record = records.overridden(record, "Skip", by, seen.now, rollout=name, message=said)
    intake.answer(rollout, Result.SKIPPED, f"It was skipped by {by}.")
    for other in asked.unanswered(seen, purpose):  # without the stop, it would try again unasked
        if stop and stop.cause and other.id in stop.rollouts:
            intake.answer(other, Result.FAILED, stop.cause[:800])


def _drop_requests(intake: Intake, seen: Observation, obstacle: str) -> None:
    for purpose in asked.ANNOTATIONS:
        for rollout in asked.unanswered(seen, purpose):
            if rollout.id in intake.record.verdicts or asked.awaits_rollout(seen.node, purpose):
                continue
            # A host that has yet to join is not among "all workers".
            is_meant = seen.node.status.node_ref or seen.node.key.name in rollout.named
            cause = f"The {purpose.lower()} is dropped: {obstacle}."
            intake.answer(rollout, Result.FAILED if is_meant else Result.SKIPPED, cause)
            intake.complaints.append(cause)


def _obstacle(seen: Observation) -> str:
    """Say why a request cannot be for this worker as it is now."""
    if seen.node.deleting:
        return ""
    if not seen.node.record.joined or (seen.info and not seen.joined):
        return "the host has not joined, or its Node is gone"
    return "the host rejects its credentials" if probing.is_rejected(seen) else ""


def _spent(seen: Observation, lapsed: Container[str]) -> dict[str, str]:
    """Find the ways out whose occasion is over, so that they surprise nobody on the next."""
    node, ready = seen.node, seen.node.ready_condition
    if unused := [each for each in _WAYS_OUT if each in lapsed]:
        return dict.fromkeys(unused, f"nothing has needed it for {IDLE_SECONDS // 60} minutes")
    is_back = seen.joined and seen.joined.ready and ready and ready.status != "True"
    if is_back and not node.deleting and node.metadata.flag(names.ABANDON_HOST):
        return {names.ABANDON_HOST: "the Node is Ready again"}
    return {}
