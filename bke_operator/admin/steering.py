"""Finding workers, asking for updates, reboots and patches of them, and withdrawing that."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence

from bke_operator.admin import access, rollouts
from bke_operator.admin.progress import Selection
from bke_operator.admin.reader import Reader
from bke_operator.api import names
from bke_operator.api import rollout as api
from bke_operator.api.base import Key
from bke_operator.api.cluster import BKECluster
from bke_operator.api.errors import Error
from bke_operator.api.node import BKENode
from bke_operator.api.record import Purpose, Result, Stage
from bke_operator.api.rollout import BKERollout, PatchSettings, Workers
from bke_operator.api.wording import listed
from bke_operator.controllers.worker import asked
from bke_operator.kube.client import ApiError, Client
from bke_operator.kube.resources import BKE_CLUSTERS, BKE_NODES
from bke_operator.workload import departure

_LOOK_SECONDS = 5


async def find(client: Client, chosen: Selection) -> list[BKENode]:
    await access.require_installation(client)
    namespace = await access.scope(client, chosen.namespace)
    stored = await client.items(BKE_NODES, namespace, labelSelector=chosen.labels)
    nodes = sorted(filter(chosen.has, map(BKENode.model_validate, stored)), key=lambda n: n.key)
    if unknown := set(chosen.names) - {node.key.name for node in nodes}:
        raise Error(f"there is no BKENode {listed(unknown)}{chosen.where}")
    if not nodes:
        raise Error(f"there is no BKENode{chosen.where}")
    return nodes


async def find_to_change(client: Client, chosen: Selection) -> list[BKENode]:
    """Find workers in one namespace, so that `--all` is not for every cluster."""
    nodes = await find(client, chosen)
    if len(namespaces := {node.key.namespace for node in nodes}) > 1:
        raise Error(f"these BKENodes are in the namespaces {listed(namespaces)}; choose with -n")
    if masters := [node.key.name for node in nodes if node.spec.is_control_plane]:
        raise Error(f"{listed(masters)} is a control plane, which the operator does not change")
    return nodes


async def outages(client: Client, nodes: Sequence[BKENode]) -> list[str]:
    """Name the workloads of several Pods that a drain of one of these workers would take down."""
    found: list[str] = []
    for key in sorted({node.cluster_key for node in nodes}):
        try:
            async with asyncio.timeout(_LOOK_SECONDS):
                found += await _outages(
                    client, key, {n.node_name for n in nodes if n.cluster_key == key}
                )
        except (Error, TimeoutError) as error:
            why = str(error) or "that takes too long"
            found.append(f"Cannot tell whether a workload would be down meanwhile: {why}"[:300])
    return found


async def _outages(client: Client, key: Key, chosen: set[str]) -> list[str]:
    if not await access.may_read_kubeconfig(client, key):
        raise Error(f"that takes the role {names.ADMIN_ROLE}")
    drain = BKECluster.model_validate(await client.get(BKE_CLUSTERS, key) or {}).spec.drain
    async with Reader(client) as reader:
        workload = await reader.workload(key)
        every = workload.nodes.all()
        own = (node for node in every if node.name in chosen)
        looks = (departure.outages(workload.client, node, every, drain, fewest=2) for node in own)
        return [line for lines in await asyncio.gather(*looks) for line in lines]


async def ask(
    client: Client,
    nodes: Sequence[BKENode],
    purpose: Purpose,
    patch: PatchSettings | None,
    *,
    are_all: bool,
) -> list[BKERollout]:
    """Create a rollout in each cluster of these workers."""
    by_cluster = defaultdict[Key, list[str]](list)
    for node in nodes:
        by_cluster[node.cluster_key].append(node.key.name)
    manifests = [
        api.manifest(cluster, purpose, workers, patch)
        for cluster, named in by_cluster.items()
        for workers in ([Workers(all=True)] if are_all else api.naming(named))
    ]
    return [BKERollout.model_validate(await client.create(each)) for each in manifests]


async def cancel(client: Client, nodes: Sequence[BKENode]) -> dict[Key, list[BKERollout]]:
    """Withdraw what these workers have been asked for. Return the requests that each had."""
    namespace = nodes[0].key.namespace
    requests = [r for r in await rollouts.every(client, namespace) if not r.record.automatic]
    found = {}
    for node in nodes:
        own = [each for each in requests if _is_open(node, each)]
        if own or any(asked.awaits_rollout(node, purpose) for purpose in asked.ANNOTATIONS):
            found[node.key] = own
    patch = {"metadata": {"annotations": dict.fromkeys(asked.ANNOTATIONS.values(), "cancel")}}
    try:
        await asyncio.gather(*(client.patch(BKE_NODES, key, patch) for key in found))
    except ApiError as error:
        if error.status != 403 or not all(found.values()):
            raise
        return await _withdraw(client, namespace, found)
    return found


async def _withdraw(
    client: Client, namespace: str, found: dict[Key, list[BKERollout]]
) -> dict[Key, list[BKERollout]]:
    """Cancel through the rollouts, for a user who may steer those and not change a BKENode."""
    every = list(map(BKENode.model_validate, await client.items(BKE_NODES, namespace)))
    steered = {each.key: each for own in found.values() for each in own}
    for key, rollout in steered.items():
        left = {node.key for node in every if _is_open(node, rollout)}
        if left <= found.keys():
            steered[key] = await rollouts.cancel(client, rollout)
        else:
            chosen = [worker.name for worker in left & found.keys()]
            steered[key] = await rollouts.skip(client, rollout, chosen)
    return {worker: [steered[each.key] for each in own] for worker, own in found.items()}


def after_cancel(node: BKENode | None, requests: Sequence[BKERollout]) -> str | None:
    """Say why a cancel came too late; nothing if it worked, and None until that is known."""
    if not node:
        return ""
    if asked.cancelled(node):
        return None
    disruption = node.record.disruption
    for rollout in requests:
        if _is_too_late(node, rollout):
            work = rollout.spec.operation.lower()
            return f"too late: its {work} has reached the host, and is carried through"
    operations = {each.spec.operation for each in requests}
    return None if disruption and disruption.purpose in operations else ""


def _is_too_late(node: BKENode, rollout: BKERollout) -> bool:
    verdict, disruption = node.record.verdicts.get(rollout.id), node.record.disruption
    own = disruption if disruption and rollout.id in (disruption.rollouts or ()) else None
    if rollout.spec.cancelled or node.key.name in rollout.spec.skip:
        # No annotation shows when the operator has taken this in, so go by the work alone.
        is_changing = own and not own.can_be_cancelled and own.stage is not Stage.SETTLE
        return bool(is_changing or (verdict and verdict.result is Result.SUCCEEDED))
    if verdict and verdict.result in (Result.CANCELLED, Result.SKIPPED):
        return False
    return bool(verdict or own)


def _is_open(node: BKENode, rollout: BKERollout) -> bool:
    """Tell whether a rollout has work left for this worker."""
    if not (rollout.is_open and rollout.cluster_key == node.cluster_key and rollout.is_for(node)):
        return False
    verdict, disruption = node.record.verdicts.get(rollout.id), node.record.disruption
    is_at_it = disruption and rollout.id in (disruption.rollouts or ())
    return bool(not verdict or verdict.result.is_failure or is_at_it)
