"""Which in-place resizes a Node has room for, decided as a kubelet decides it."""

from collections.abc import Iterable
from dataclasses import dataclass

from bke_operator.api.base import Key, Object, key_of
from bke_operator.kube import pod_resources
from bke_operator.kube.pod_resources import (
    DEFERRED,
    INFEASIBLE,
    RESIZE_PENDING,
    Amounts,
    condition_of,
)


@dataclass(frozen=True)
class Refusal:
    """The reason and message of a PodResizePending condition."""

    reason: str
    message: str


def wants_resize(pod: Object) -> bool:
    if pod_resources.is_finished(pod) or "deletionTimestamp" in pod["metadata"]:
        return False
    return any(resized(pod, container) for container in pod_resources.lasting_containers(pod))


def resized(pod: Object, container: Object) -> list[str]:
    """Name the resources in which a container's spec has moved away from what it runs with."""
    actual = pod_resources.container_status(pod, container["name"]).get("resources")
    return [] if actual is None else pod_resources.differing(container.get("resources", {}), actual)


def refusals(allocatable: Amounts, pods: Iterable[Object]) -> dict[Key, Refusal]:
    """Try the resizes of one Node's Pods in turn. Those that are not in the result fit."""
    pods = list(pods)
    used = pod_resources.total(map(pod_resources.allocated, pods))
    refused = {}
    for pod in sorted(filter(wants_resize, pods), key=_turn):
        wanted, others = pod_resources.desired(pod), used.minus(pod_resources.allocated(pod))
        if refusal := _refusal(wanted, others, allocatable) if _grows(pod) else None:
            refused[key_of(pod)] = refusal
        else:
            used = pod_resources.total([others, wanted])
    return refused


def _grows(pod: Object) -> bool:
    return bool(pod_resources.desired(pod).above(pod_resources.allocated(pod)))


def _turn(pod: Object) -> tuple[object, ...]:
    """Return the key by which pending resizes are sorted.

    Those with no increase come first, then higher priority, then Guaranteed, then the longest wait.
    """
    waiting_since = condition_of(pod["status"], RESIZE_PENDING).get("lastTransitionTime")
    return (
        _grows(pod),
        -pod["spec"].get("priority", 0),
        pod["status"].get("qosClass") != "Guaranteed",
        waiting_since is None,
        waiting_since or "",
        key_of(pod),
    )


def _refusal(wanted: Amounts, used: Amounts, allocatable: Amounts) -> Refusal | None:
    """Say why a resize does not fit, or return None.

    These are the kubelet's words, which people search for. It names memory first if the Node is too
    small, and CPU first if it is too full.
    """

    def figures(name: str, **amounts: Amounts) -> str:
        return ", ".join([name, *(f"{k}: {getattr(v, name)}" for k, v in amounts.items())])

    if short := wanted.above(allocatable):
        detail = figures(short[-1], requested=wanted, capacity=allocatable)
        return Refusal(INFEASIBLE, f"Node didn't have enough capacity: {detail}")
    if short := [name for name in wanted.above(allocatable.minus(used)) if getattr(wanted, name)]:
        detail = figures(short[0], requested=wanted, used=used, capacity=allocatable)
        return Refusal(DEFERRED, f"Node didn't have enough resource: {detail}")
    return None
