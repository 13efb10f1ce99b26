"""What PodDisruptionBudgets say of a Pod's eviction, as far as that can be read beforehand."""

from collections.abc import Iterable, Sequence

from bke_operator.api.base import Object, key_of
from bke_operator.api.selectors import matches
from bke_operator.kube.client import Client
from bke_operator.kube.resources import DISRUPTION_BUDGETS
from bke_operator.workload import placement, pods


async def around(client: Client, some: Iterable[Object]) -> list[Object]:
    """List the budgets in the namespaces of these Pods."""
    found: list[Object] = []
    for namespace in sorted({key_of(pod).namespace for pod in some}):
        found += await client.items_if_allowed(DISRUPTION_BUDGETS, namespace) or ()
    return found


def covering(pod: Object, budgets: Sequence[Object]) -> list[Object]:
    labels, namespace = pod["metadata"].get("labels", {}), key_of(pod).namespace
    return [
        budget
        for budget in budgets
        if key_of(budget).namespace == namespace and "selector" in budget["spec"]
        if matches(budget["spec"]["selector"], labels)
    ]


def is_fixed(budget: Object, pod: Object) -> bool:
    """Tell whether a budget stays as it is. An operator opens its own once a drain has begun."""
    is_operated = budget["metadata"].get("ownerReferences") or not pods.is_built_in(pod)
    return not (is_operated or placement.is_pinned(pod))


def to_spare(budget: Object) -> int:
    """Return how many Pods it lets be down at once, at best."""
    status = budget.get("status", {})
    return int(status.get("expectedPods", 0) - status.get("desiredHealthy", 0))


def refuses(budget: Object, pod: Object) -> bool:
    """Tell whether it would refuse this Pod's eviction now, by the API server's rules."""
    status = budget.get("status", {})
    if status.get("disruptionsAllowed") or pod["status"].get("phase") != "Running":
        return False
    if pods.is_ready(pod):
        return True
    is_healthy = status.get("currentHealthy", 0) >= status.get("desiredHealthy", 0) > 0
    return not (is_healthy or budget["spec"].get("unhealthyPodEvictionPolicy") == "AlwaysAllow")
