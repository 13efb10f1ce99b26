"""The moves of a stored disruption, as pure functions from one record to the next."""

from dataclasses import replace
from datetime import datetime
from typing import Any

from bke_operator.api.base import timestamp
from bke_operator.api.record import (
    Baseline,
    Disruption,
    HostRecord,
    Probation,
    Proof,
    Purpose,
    Record,
    Result,
    Stage,
)
from bke_operator.api.staging import HistoryEntry
from bke_operator.controllers.disruption.member import Rules

_OVERRIDES_KEPT = 3


def granted(
    record: Record, purpose: Purpose, rules: Rules, now: datetime, entry: HistoryEntry | None = None
) -> Record:
    """Begin a disruption.

    One that mends the worker interrupts the one that it finds. One with which the worker leaves
    takes that over, with its cordon.
    """
    old, now = record.disruption, now.replace(microsecond=0)
    if old and old.purpose is purpose:
        return record
    new = Disruption(purpose, Stage.PREPARE, entry, granted_at=now)
    if rules.undoes and (harmful := record.probation(purpose)):
        return _to_undo(record, new, harmful)
    if old and rules.mends:
        new = replace(new, interrupted=old)
    elif old:
        old = old.interrupted or old
        new = replace(
            new, hooked=old.hooked, cordoned=old.cordoned, baseline=old.baseline, surged=old.surged
        )
    return replace(record, disruption=new)


def _to_undo(record: Record, new: Disruption, harmful: Probation) -> Record:
    """Take an operation up again where it would have been, had its change failed at once."""
    before, result = harmful.before, Result.ROLLED_BACK if harmful.before else Result.FAILED
    message = f"{harmful.harm[:260]}{' The change is rolled back.' * bool(before)}"
    disruption = replace(
        new,
        stage=Stage.UNDO,
        entry=entry_with(new, result=result.value, message=message),
        rollouts=harmful.rollouts,
        drains=bool(before) and harmful.drained,
        version=harmful.version,
        changed_at=harmful.since,
    )
    if before:
        applied = record.host.applied if harmful.version else before.applied
        record = record.with_host(version=before.version, applied=applied)
    return replace(record, disruption=disruption)


def probation(
    notes: Disruption, inputs: str, rollouts: tuple[str, ...], host: HostRecord | None
) -> Probation:
    """Keep what it takes to watch a change, and to go back to the `host` as it was."""
    assert notes.changed_at
    return Probation(
        notes.purpose,
        inputs,
        notes.changed_at,
        rollouts,
        proved=notes.proved,
        unwell=notes.baseline.unwell if notes.baseline is not None else (),
        drained=notes.drains,
        rebooted=bool(notes.boot_id),
        version=notes.version,
        before=host
        and HostRecord(version=host.version, applied={} if notes.version else host.applied),
    )


def with_proof(record: Record, notes: Disruption) -> Record:
    """Note what the Pod of a finished change could not try, if one was asked for."""
    if notes.worked is None and not notes.left_out:
        return record
    return replace(record, proof=replace(record.proof or Proof(), left_out=notes.left_out))


def recovered(before: Baseline) -> Baseline:
    """Return a baseline with nothing left to wait for."""
    return Baseline(unwell=before.unwell)


def undone(record: Record) -> Record:
    """Move on from an undoing. A change that stays on the host goes on being watched."""
    assert record.disruption
    purpose = record.disruption.purpose
    if harmful := record.probation(purpose):
        record = record.with_probation(
            purpose, None if harmful.before else replace(harmful, harm="")
        )
    return moved(record, Stage.SETTLE)


def moved(record: Record, stage: Stage, **notes: Any) -> Record:
    """Put its disruption into a stage. A new stage has waited for nothing yet."""
    assert record.disruption
    if record.disruption.stage is not stage:
        record = record.with_disruption(stage=stage, waiting={}, blocked=False)
    return record.with_disruption(**notes)


def entry_with(disruption: Disruption, **fields: object) -> HistoryEntry:
    """Return a disruption's entry for the history, with more that is known of it."""
    return (disruption.entry or HistoryEntry(operation=disruption.purpose)).model_copy(
        update=fields
    )


def ended(record: Record, now: datetime) -> Record:
    """End its disruption. One of which nothing has come leaves no trace."""
    disruption, now = record.disruption, now.replace(microsecond=0)
    if not disruption:
        return record
    if disruption.baseline is not None and disruption.stage is not Stage.PREPARE:
        record = record.with_past(returned=now)
    if (entry := disruption.entry) and entry.result:
        began = entry.started_at or timestamp(now)
        seconds = int((now - datetime.fromisoformat(began)).total_seconds())
        last = entry.model_copy(update={"started_at": began, "seconds": seconds})
        record = record.with_past(last=last)
    return replace(record, disruption=disruption.interrupted)


def overridden(record: Record, what: str, by: str, now: datetime, **more: str) -> Record:
    """Note for its history that a person has overruled something."""
    entry = HistoryEntry.model_validate(
        {"operation": "Override", "reason": what, "requested_by": by, "started_at": timestamp(now)}
        | {"result": Result.SUCCEEDED.value, **more}
    )
    return record.with_past(overrides=(*record.past.overrides, entry)[-_OVERRIDES_KEPT:])
