"""Noting who has asked for work, or has overridden a wait. Pure functions."""

from collections.abc import Iterator
from datetime import datetime

from bke_operator.api import names
from bke_operator.api.base import Object, timestamp
from bke_operator.api.rollout import BKERollout, Override, RolloutRecord

_OVERRIDES_KEPT, _WORKERS_KEPT = 50, 20


def of_annotations(new: Object, old: Object, user: str) -> dict[str, str | None]:
    """Return the signatures that have to change. None removes one."""
    now, before = (each.get("metadata", {}).get("annotations") or {} for each in (new, old))
    wanted: dict[str, str | None] = {}
    for name, signature in names.SIGNATURES.items():
        if name not in now:
            wanted[signature] = None
        else:
            wanted[signature] = before.get(signature) if now[name] == before.get(name) else user
    return {signature: by for signature, by in wanted.items() if now.get(signature) != by}


def of_rollout(new: BKERollout, old: BKERollout | None, user: str, now: datetime) -> RolloutRecord:
    """Return the record that a BKERollout is stored with, whichever the request has brought."""
    if not old and names.NODE_RECORD not in new.metadata.annotations:
        return RolloutRecord(by=user)
    signed = {"by": user, "at": timestamp(now)}
    given = [Override.model_validate(each | signed) for each in _overrides(new, old)]
    record = old.record if old else new.record.but(by=user, restored=True)
    if any(each.action in ("Resume", "Retry", "Skip") for each in given):
        record = record.but(stopped="")  # a person has looked at it
    return record.but(overrides=(*record.overrides, *given)[-_OVERRIDES_KEPT:])


def _overrides(new: BKERollout, old: BKERollout | None) -> Iterator[Object]:
    if not old:
        yield {"action": "Restore"}
        return
    if new.spec.paused != old.spec.paused:
        yield {"action": "Pause" if new.spec.paused else "Resume"}
    if skipped := sorted({*new.spec.skip} - {*old.spec.skip}):
        yield {"action": "Skip", "workers": skipped[:_WORKERS_KEPT]}
    if new.spec.cancelled and not old.spec.cancelled:
        yield {"action": "Cancel"}
    is_taken_back = old.spec.cancelled > new.spec.cancelled or {*old.spec.skip} - {*new.spec.skip}
    is_asked = names.RETRY in new.metadata.annotations.keys() - old.metadata.annotations.keys()
    if is_asked or is_taken_back:
        yield {"action": "Retry"}
