"""How far the repair of a worker that is down or unhealthy has come."""

from bke_operator.controllers.worker.observation import Observation


def next_repair_step(seen: Observation) -> str | None:
    """Return the next step of a repair, once the worker has been in trouble for long enough."""
    repair, since = seen.cluster and seen.cluster.spec.repair, seen.troubled_since
    if not repair or not since:
        return None
    last, tried = max(since, seen.node.record.past.returned or since), repairs_tried(seen)
    is_due = (seen.now - last).total_seconds() > repair.after_seconds
    return repair.steps[tried] if is_due and tried < len(repair.steps) else None


def repairs_tried(seen: Observation) -> int:
    """Count the steps tried in this spell of trouble. A relapse belongs to the same spell."""
    repair, past = seen.cluster and seen.cluster.spec.repair, seen.node.record.past
    if not (repair and (since := seen.troubled_since) and past.returned):
        return past.repairs
    well_for = since - past.returned
    return 0 if well_for.total_seconds() > repair.after_seconds else past.repairs
