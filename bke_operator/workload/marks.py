"""What a disruption puts on a Node, as patches. What others have put there stays theirs."""

from collections.abc import Iterable
from datetime import datetime

from bke_operator.api import names
from bke_operator.api.base import Object
from bke_operator.workload.nodes import Node

UNBALANCED = "node.kubernetes.io/exclude-from-external-load-balancers"
_STEERING = {"key": names.LEAVING_TAINT, "effect": "PreferNoSchedule"}
OUT_OF_SERVICE = {"key": names.OUT_OF_SERVICE_TAINT, "value": "nodeshutdown", "effect": "NoExecute"}


def disrupted(node: Node, purpose: str, now: datetime) -> Object:
    """Return the patch that marks a Node as disrupted.

    It keeps cluster-autoscaler from taking a drained Node for one that is not needed.
    """
    note = f"{purpose} since {now.isoformat()}"
    return _annotating(node, {names.DISRUPTED_FOR: note} | _shield(node, "true"))


def cordoned(node: Node, note: str, every: Iterable[Node]) -> Object:
    """Cordon a Node, and have external load balancers leave it unless it is their last."""
    patch: Object = {}
    if not node.unschedulable:
        patch = {"metadata": {"annotations": {names.CORDONED_FOR: note}}}
        patch["spec"] = {"unschedulable": True}
    if UNBALANCED not in node.labels and any(_can_stand_in(each, node) for each in every):
        patch.setdefault("metadata", {})["labels"] = {UNBALANCED: names.OPERATOR}
    return patch


def _can_stand_in(other: Node, node: Node) -> bool:
    is_leaving = UNBALANCED in other.labels or names.DISRUPTED_FOR in other.annotations
    is_like = other.name != node.name and other.is_fake == node.is_fake
    return is_like and other.ready and not is_leaving


def steered(node: Node) -> Object:
    """Return the patch that has the scheduler prefer any Node that is going to stay."""
    if _STEERING in node.taints:
        return {}
    return {"metadata": {}, "spec": {"taints": [*node.taints, _STEERING]}}


def is_out_of_service(node: Node) -> bool:
    return any(taint["key"] == names.OUT_OF_SERVICE_TAINT for taint in node.taints)


def out_of_service(node: Node) -> Object:
    """Return the patch that has Kubernetes delete a Node's Pods and detach its volumes.

    It is empty for a Node that is Ready, since that one runs.
    """
    if node.ready or is_out_of_service(node):
        return {}
    return {"metadata": {}, "spec": {"taints": [*node.taints, OUT_OF_SERVICE]}}


def in_service(node: Node) -> Object:
    others = [taint for taint in node.taints if taint["key"] != names.OUT_OF_SERVICE_TAINT]
    return {"metadata": {}, "spec": {"taints": others}} if is_out_of_service(node) else {}


def lifted(node: Node, *, cordon: bool = False, steering: bool = False) -> Object:
    """Take off our marks; the cordon and the steering taint only if asked."""
    annotations: dict[str, str | None] = {names.DISRUPTED_FOR: None, **_shield(node, None)}
    spec: Object = {}
    if cordon:
        annotations[names.CORDONED_FOR] = None
        spec |= {"unschedulable": None} if node.unschedulable else {}
    if steering and _STEERING in node.taints:
        spec["taints"] = [taint for taint in node.taints if taint != _STEERING]
    patch = _annotating(node, annotations)
    if node.labels.get(UNBALANCED) == names.OPERATOR:
        patch.setdefault("metadata", {})["labels"] = {UNBALANCED: None}
    return {"metadata": {}, **patch, "spec": spec} if spec else patch


def _shield(node: Node, value: str | None) -> dict[str, str | None]:
    """Return the annotations that set or lift the autoscaler's shield, unless it is another's.

    Our own annotation beside the autoscaler's says that this one is ours to remove.
    """
    theirs = names.NO_SCALE_DOWN in node.annotations and names.SHIELDED not in node.annotations
    return {} if theirs else {names.NO_SCALE_DOWN: value, names.SHIELDED: value}


def _annotating(node: Node, wanted: dict[str, str | None]) -> Object:
    changed = {name: to for name, to in wanted.items() if node.annotations.get(name) != to}
    return {"metadata": {"annotations": changed}} if changed else {}
