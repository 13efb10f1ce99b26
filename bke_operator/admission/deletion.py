"""What `kubectl delete --dry-run=server` can be told of the drain that would follow."""

import asyncio
from datetime import UTC, datetime

from bke_operator.api import names
from bke_operator.api.base import Key, key_of
from bke_operator.api.cluster import BKECluster
from bke_operator.api.errors import Error
from bke_operator.api.node import BKENode
from bke_operator.api.wording import listed
from bke_operator.kube.client import Client
from bke_operator.kube.login import from_secret
from bke_operator.kube.resources import BKE_CLUSTERS, NODES, SECRETS
from bke_operator.management.secrets import decoded
from bke_operator.workload import departure
from bke_operator.workload.drain import Absence, Drain, DrainOptions
from bke_operator.workload.nodes import Node
from bke_operator.workload.pods import has_scratch_data

_SECONDS = 4
_SHOWN = 5


async def warnings(management: Client, node: BKENode) -> list[str]:
    """Return warnings about the drain that would follow this worker's deletion.

    It opens a connection of its own: only the leader has one, and any replica may be asked.
    """
    if node.retained or not (name := node.pin(names.PIN_NODE)):
        return []
    key = Key(node.key.namespace, names.kubeconfig_secret(node.cluster_key.name))
    try:
        async with asyncio.timeout(_SECONDS):
            kubeconfig = decoded(await management.get(SECRETS, key) or {}).get("value", b"")
            async with Client(from_secret(kubeconfig)) as workload:
                cluster = await management.get(BKE_CLUSTERS, node.cluster_key) or {}
                spec = BKECluster.model_validate(cluster).spec.drain
                force = node.metadata.flag(names.FORCE_DRAIN)
                return await _preview(workload, name, DrainOptions(spec, Absence.FOR_GOOD, force))
    except (Error, TimeoutError):
        return [f"cannot tell whether Node {name} can be drained: its cluster does not answer"]


async def _preview(workload: Client, name: str, options: DrainOptions) -> list[str]:
    nodes = list(map(Node.of, await workload.items(NODES)))
    if not (node := next((each for each in nodes if each.name == name), None)):
        return []
    outlook = await departure.outlook(workload, node, nodes, options.spec, datetime.now(UTC))
    obstacles = await Drain(workload, name, lambda: nodes).obstacles(options)
    obstacles += () if options.force else outlook.obstacles
    found = [f"the drain of Node {name} would wait: {each}" for each in obstacles[:_SHOWN]]
    if options.force and outlook.obstacles:
        found.append(f"{names.FORCE_DRAIN} overrides this: {outlook.obstacles[0]}")
    if scratch := [str(key_of(pod)) for pod in outlook.moving if has_scratch_data(pod)]:
        found.append(f"the emptyDir data of these Pods would be lost: {listed(scratch)}")
    return found
