"""What would hold up the drain of a Node, as things stand."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

from bke_operator.api.base import Object, key_of
from bke_operator.api.upkeep import Drain as DrainSpec
from bke_operator.workload import budgets, departure, pods
from bke_operator.workload.connection import Workload
from bke_operator.workload.drain import Absence, Drain, DrainOptions
from bke_operator.workload.nodes import Node


async def of_drain(
    workload: Workload, node: Node, spec: DrainSpec, absence: Absence, every: Sequence[Object]
) -> list[str]:
    client, nodes = workload.client, workload.nodes.all
    found = await Drain(client, node.name, nodes).obstacles(DrainOptions(spec, absence))
    for pod in await pods.on_node(client, node.name):
        is_evicted = pods.has_to_go(pod) and spec.action_for(pod) not in ("Skip", "Surge")
        found += _by_budgets(pod, every) if is_evicted and pods.is_live(pod) else ()
    if absence is Absence.FOR_GOOD:
        outlook = await departure.outlook(client, node, nodes(), spec, datetime.now(UTC))
        found += outlook.obstacles
    return found


def _by_budgets(pod: Object, every: Sequence[Object]) -> Iterator[str]:
    if len(own := budgets.covering(pod, every)) > 1:
        yield f"Pod {key_of(pod)} has more than one PodDisruptionBudget, which no eviction passes"
    elif own and budgets.is_fixed(own[0], pod) and budgets.refuses(own[0], pod):
        yield f"Pod {key_of(pod)} has PodDisruptionBudget {key_of(own[0])}, which allows none"
