"""What people have asked of a worker, by a BKERollout or by an annotation."""

from bke_operator.api import names
from bke_operator.api.cluster import BKECluster
from bke_operator.api.node import BKENode
from bke_operator.api.record import Purpose
from bke_operator.api.rollout import BKERollout
from bke_operator.api.selectors import matches
from bke_operator.controllers.worker.observation import Observation
from bke_operator.provisioners.plan import given_labels

ANNOTATIONS = {
    Purpose.UPDATE: names.UPDATE,
    Purpose.REBOOT: names.REBOOT,
    Purpose.PATCH: names.PATCH,
}


def selects(rollout: BKERollout, node: BKENode, cluster: BKECluster | None) -> bool:
    """Tell whether a rollout is for this worker.

    A request is never for a BKENode that was created after it. That also keeps it from one that
    has been restored since, whose record may be from before its turn.
    """
    workers = rollout.spec.workers
    if rollout.record.automatic:
        return True
    if (node.metadata.creation_timestamp or "") > (rollout.metadata.creation_timestamp or ""):
        return False
    if workers.selector and cluster:
        labels = node.metadata.labels | given_labels(node, cluster.spec)
        return matches(workers.selector.dump(), labels)
    return workers.all or node.key.name in rollout.named


def unanswered(seen: Observation, purpose: Purpose) -> list[BKERollout]:
    """Return the requests for this work to which the worker has yet to give an answer."""
    node = seen.node
    return [
        rollout
        for rollout in seen.rollouts
        if rollout.spec.operation == purpose
        and not (rollout.record.automatic or rollout.is_withdrawn)
        and rollout.id not in node.record.verdicts
        and node.key.name not in rollout.spec.skip
        and selects(rollout, node, seen.cluster)
    ]


def awaits_rollout(node: BKENode, purpose: Purpose) -> bool:
    """Tell whether it has a request of which a BKERollout has yet to be made."""
    annotation = ANNOTATIONS.get(purpose, "")
    is_annotated = annotation in node.metadata.annotations and not is_cancelled(node, purpose)
    # One without a status has been restored, and may have had its turn since it was saved.
    return is_annotated or (purpose in node.record.requests.inherited and bool(node.status.state))


def is_cancelled(node: BKENode, purpose: Purpose) -> bool:
    """Tell whether its annotation withdraws the request, and has yet to be taken in."""
    value = node.metadata.annotations.get(ANNOTATIONS.get(purpose, ""), "")
    return value.strip().lower() in names.CANCEL


def is_requested(seen: Observation, purpose: Purpose) -> bool:
    if is_cancelled(seen.node, purpose):
        return False
    return awaits_rollout(seen.node, purpose) or bool(unanswered(seen, purpose))
