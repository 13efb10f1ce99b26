"""Counting the Pods of workloads, with whatever rights the kubeconfig has."""

import asyncio
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from bke_operator.api.base import Key, Object
from bke_operator.api.record import Owner
from bke_operator.kube.client import ApiError, Client
from bke_operator.kube.pod_resources import condition_of, quantity
from bke_operator.kube.resources import DEPLOYMENTS, PODS, QUOTAS, REPLICA_SETS, STATEFUL_SETS
from bke_operator.workload.pods import owner_of

_READABLE = {each.kind: each for each in (DEPLOYMENTS, REPLICA_SETS, STATEFUL_SETS)}
_LARGE = 30
_IN_ONE_LIST = 20  # workloads, so that the URL stays short enough for a proxy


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
    read = await asyncio.gather(*(_read(client, owner) for owner in owners))
    found, counted = dict(zip(owners, read, strict=True)), dict[Owner, Census]()
    for owner, workload in found.items():
        here = [pod for pod in on_node if owner_of(pod) == owner]
        if (known := _without_listing(owner, workload, here)) is not None:
            counted[owner] = known
    rest = {owner: _match_labels(found[owner]) for owner in owners if owner not in counted}
    listed = await _pods_of(client, rest)
    return {owner: counted.get(owner) or _census(found[owner], listed[owner]) for owner in owners}


def _without_listing(owner: Owner, workload: Object | None, here: list[Object]) -> Census | None:
    if owner.kind == "DaemonSet":
        return Census(here)
    if workload is None:
        return None
    if not (replicas := workload.get("spec", {}).get("replicas", 0)):
        return Census((), 0)
    # Listing a workload that spans the fleet, for each worker, would make a rollout quadratic.
    is_spread = replicas > _LARGE and len(here) <= at_once(replicas)
    if is_spread and _is_complete(workload):
        return Census(here, replicas, all_ready=replicas)
    return None


def _census(workload: Object | None, pods: list[Object]) -> Census:
    if workload is None:
        return Census(pods)
    spec, status = workload["spec"], workload.get("status", {})
    return Census(
        pods,
        spec["replicas"],
        next_revision=tuple(filter(None, [status.get("updateRevision")])),
        labels=spec.get("template", {}).get("metadata", {}).get("labels", _match_labels(workload)),
        refusal=condition_of(status, "ReplicaFailure").get("message", ""),
    )


def _match_labels(workload: Object | None) -> Object:
    return dict(workload["spec"]["selector"].get("matchLabels", {})) if workload else {}


async def _pods_of(
    client: Client, selectors: Mapping[Owner, Object]
) -> Mapping[Owner | None, list[Object]]:
    """List the Pods of these workloads. Those that select by the same keys share a request."""
    alike = defaultdict[tuple[str, frozenset[str]], list[Owner]](list)
    for owner, labels in selectors.items():
        alike[owner.namespace, frozenset(labels)].append(owner)
    found = defaultdict[Owner | None, list[Object]](list)

    async def read(namespace: str, keys: Collection[str], owners: Sequence[Owner]) -> None:
        values = {key: sorted({selectors[each][key] for each in owners}) for key in sorted(keys)}
        selector = ",".join(f"{key} in ({','.join(some)})" for key, some in values.items())
        for pod in await client.items(PODS, namespace, labelSelector=selector):
            if (owner := owner_of(pod)) in owners:
                found[owner].append(pod)

    reads = []
    for (namespace, keys), owners in alike.items():
        size = _IN_ONE_LIST if keys else len(owners)
        reads += [read(namespace, keys, owners[n : n + size]) for n in range(0, len(owners), size)]
    await asyncio.gather(*reads)
    return found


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
