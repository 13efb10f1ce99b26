"""Counting the Pods of workloads, with whatever rights the kubeconfig has."""

import asyncio
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from bke_operator.api.base import Key, Object
from bke_operator.api.record import Owner
from bke_operator.kube.client import ApiError, Client
from bke_operator.kube.pod_resources import condition_of, quantity
from bke_operator.kube.resources import DEPLOYMENTS, PODS, QUOTAS, REPLICA_SETS, STATEFUL_SETS
from bke_operator.kube.sharing import Shared
from bke_operator.workload.pods import owner_of

_READABLE = {each.kind: each for each in (DEPLOYMENTS, REPLICA_SETS, STATEFUL_SETS)}
_LARGE = 30


@dataclass(frozen=True)
class Census:
    pods: Sequence[Object]
    replicas: int | None = None  # how many it wants, if that can be read
    all_ready: int = 0  # how many, if its status says so. Then `pods` has only those on the Node
    next_revision: tuple[str, ...] = ()  # of a StatefulSet, which an evicted Pod may come back in
    labels: Object = field(default_factory=dict)  # that a new Pod of it would have
    refusal: str = ""  # why its controller cannot make one


async def take(
    client: Client, owners: Collection[Owner], on_node: Sequence[Object]
) -> dict[Owner, Census]:
    """Count the Pods of these workloads.

    A DaemonSet is counted on one Node alone, whose Pods are `on_node`.
    """
    whole_namespace = Shared(lambda key: client.items(PODS, key.namespace))

    async def count(owner: Owner) -> Census:
        def own(pods: Sequence[Object]) -> list[Object]:
            return [pod for pod in pods if owner_of(pod) == owner]

        if owner.kind == "DaemonSet":
            return Census(own(on_node))
        if (found := await _read(client, owner)) is None:
            return Census(own(await whole_namespace.get(Key(owner.namespace, ""))))
        if not (replicas := found.get("spec", {}).get("replicas", 0)):
            return Census((), 0)
        # Listing a workload that spans the fleet, for each worker, would make a rollout quadratic.
        is_spread = replicas > _LARGE and len(own(on_node)) <= at_once(replicas)
        if is_spread and _is_complete(found):
            return Census(own(on_node), replicas, all_ready=replicas)
        labels = found["spec"]["selector"].get("matchLabels", {})
        selector = ",".join(f"{key}={value}" for key, value in labels.items())
        pending = tuple(filter(None, [found.get("status", {}).get("updateRevision")]))
        listed = await client.items(PODS, owner.namespace, labelSelector=selector)
        return Census(
            own(listed),
            replicas,
            next_revision=pending,
            labels=found["spec"].get("template", {}).get("metadata", {}).get("labels", labels),
            refusal=condition_of(found.get("status", {}), "ReplicaFailure").get("message", ""),
        )

    return dict(zip(owners, await asyncio.gather(*map(count, owners)), strict=True))


def at_once(replicas: int) -> int:
    """Return how many Pods of a workload without a budget a drain may move together."""
    return max(1, replicas // 4)


async def full_quotas(client: Client, namespace: str) -> list[str]:
    """Name a namespace's ResourceQuotas that are used up, each with what it lacks."""
    return [
        f"ResourceQuota {quota['metadata']['name']} allows {name}={limit}"
        for quota in await client.items_if_allowed(QUOTAS, namespace) or ()
        for name, limit in quota.get("status", {}).get("hard", {}).items()
        if quantity(quota["status"].get("used", {}).get(name, "0")) >= quantity(limit)
    ]


async def _read(client: Client, owner: Owner) -> Object | None:
    """Read a workload's own object.

    The result is empty if it has been deleted, and None if it is of a kind that we cannot read.
    """
    if not (resource := _READABLE.get(owner.kind)):
        return None
    try:
        found = await client.get(resource, Key(owner.namespace, owner.name))
    except ApiError as error:
        if error.status != 403:
            raise
        return None
    return {} if not found or "deletionTimestamp" in found["metadata"] else found


def _is_complete(workload: Object) -> bool:
    status, replicas = workload.get("status", {}), workload["spec"]["replicas"]
    current = status.get("observedGeneration") == workload["metadata"]["generation"]
    return bool(
        current and status.get("readyReplicas") == status.get("updatedReplicas") == replicas
    )
