"""What keeps a drain from beginning: Pods that are left to finish, and budgets that never end."""

from collections import Counter
from collections.abc import Sequence

from bke_operator.api import names
from bke_operator.api.base import Key, Object, key_of
from bke_operator.kube.client import ApiError, Client
from bke_operator.kube.resources import JOBS, PODS
from bke_operator.workload import budgets, placement, pods, volumes
from bke_operator.workload.nodes import Node

_SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
_DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
PROTECTIONS = (_SAFE_TO_EVICT, _DO_NOT_DISRUPT)


def protection(pod: Object, *, for_good: bool) -> str:
    """Return the annotation by which a Pod asks to be left to finish, if it has one.

    The autoscaler's only asks that its Node stay. Charts set it on Pods that never end.
    """
    given = pod["metadata"].get("annotations", {})
    if given.get(_SAFE_TO_EVICT, "").lower() == "false" and (for_good or pods.can_finish(pod)):
        return _SAFE_TO_EVICT
    return _DO_NOT_DISRUPT if given.get(_DO_NOT_DISRUPT, "false").lower() != "false" else ""


async def would_fail_its_job(client: Client, pod: Object, leaving: Sequence[Object]) -> bool:
    """Tell whether its Job has too few tries left for the evictions of these Pods."""
    owner = pods.owner_of(pod)
    if not (owner and owner.kind == "Job"):
        return False
    try:
        job = await client.get(JOBS, Key(owner.namespace, owner.name))
    except ApiError as error:
        if error.status != 403:
            raise
        return True
    if not job or any(map(_ignores_evictions, _failure_rules(job))):
        return False
    spec, failed = job["spec"], job.get("status", {}).get("failed", 0)
    evictions = sum(pods.owner_of(each) == owner and pods.is_live(each) for each in leaving)
    tries_left = int(spec.get("backoffLimit", 6) - failed)
    return evictions > tries_left or spec.get("backoffLimitPerIndex") == 0


async def dead_ends(
    client: Client, leaving: Sequence[Object], every: Sequence[Object], others: Sequence[Node]
) -> list[str]:
    """Name the budgets that would let some of these Pods go, and then never the rest."""
    covered = [
        (key_of(budget), budgets.to_spare(budget), pod)
        for pod in filter(pods.is_ready, leaving)
        for budget in budgets.covering(pod, every)
        if budgets.is_fixed(budget, pod)
    ]
    counts = Counter(key for key, _, _ in covered)
    if not (tight := [(key, n, pod) for key, n, pod in covered if counts[key] > n > 0]):
        return []
    has_claims = any(volumes.lasting_claims(pod) for _, _, pod in tight)
    tied = (await volumes.tied(client) if has_claims else None) or volumes.Tied({})
    stuck = Counter(
        (key, spare)
        for key, spare, pod in tight
        if not any(placement.admits(node, pod) and tied.reach(pod, node) for node in others)
    )
    return [
        f"PodDisruptionBudget {key} lets {spare} of its Pods be down, and {count} of them can run "
        "only on this Node; change the budget, or move one"
        for (key, spare), count in sorted(stuck.items())
        if count > spare
    ]


def is_operator(pod: Object) -> bool:
    app = pod["metadata"].get("labels", {}).get(names.APP_LABEL)
    return (key_of(pod).namespace, app) == (names.SYSTEM_NAMESPACE, names.OPERATOR)


async def is_last_operator(client: Client, pod: Object) -> bool:
    if not (is_operator(pod) and pods.is_ready(pod)):
        return False
    selector = f"{names.APP_LABEL}={names.OPERATOR}"
    replicas = await client.items(PODS, names.SYSTEM_NAMESPACE, labelSelector=selector)
    others = (each for each in replicas if key_of(each) != key_of(pod))
    return not any(pods.is_ready(each) and not pods.is_mirror(each) for each in others)


def _failure_rules(job: Object) -> list[Object]:
    return list(job["spec"].get("podFailurePolicy", {}).get("rules", ()))


def _ignores_evictions(rule: Object) -> bool:
    kinds = (each["type"] for each in rule.get("onPodConditions", ()))
    return rule["action"] == "Ignore" and "DisruptionTarget" in kinds
