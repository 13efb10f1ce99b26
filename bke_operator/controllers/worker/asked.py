"""What people have asked of a worker, by a BKERollout or by an annotation."""

from bke_operator.api import names
from bke_operator.api.node import BKENode
from bke_operator.api.record import Purpose
from bke_operator.api.rollout import BKERollout
from bke_operator.controllers.worker.observation import Observation

ANNOTATIONS = {
    Purpose.UPDATE: names.UPDATE,
    Purpose.REBOOT: names.REBOOT,
    Purpose.PATCH: names.PATCH,
}


def has_own_request(node: BKENode) -> bool:
    """Tell whether it carries a request, or a cancel, that has yet to be taken in."""
    return bool(node.record.requests.inherited or node.metadata.annotations.keys() & names.REQUESTS)


def may_be_asked(seen: Observation) -> bool:
    """Tell whether there is any request that might be for this worker."""
    return has_own_request(seen.node) or any(not each.record.automatic for each in seen.rollouts)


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
        and rollout.is_for(node)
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


def cancelled(node: BKENode) -> list[Purpose]:
    """Return the kinds of work whose cancel, by its annotation, has yet to be taken in."""
    has_any = node.metadata.annotations.keys() & names.REQUESTS
    return [each for each in ANNOTATIONS if is_cancelled(node, each)] if has_any else []


def is_requested(seen: Observation, purpose: Purpose) -> bool:
    if is_cancelled(seen.node, purpose):
        return False
    return awaits_rollout(seen.node, purpose) or bool(unanswered(seen, purpose))
