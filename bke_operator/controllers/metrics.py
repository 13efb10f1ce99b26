"""The fleet's metrics. They are read from the leader's caches when Prometheus asks for them."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from prometheus_client import REGISTRY
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from bke_operator.api.cluster import BKECluster
from bke_operator.api.node import BKENode
from bke_operator.api.rollout import Phase
from bke_operator.api.states import State
from bke_operator.controllers.context import Context
from bke_operator.controllers.operations import STAGED

_CLUSTER = ("namespace", "cluster")
_NODE = (*_CLUSTER, "node")
GAUGES = {
    "bke_cluster_connected": ("Whether the operator can use the workload cluster.", _CLUSTER),
    "bke_cluster_token_expiry_timestamp_seconds": ("When its kubeconfig's token ends.", _CLUSTER),
    "bke_cluster_token_lifetime_seconds": ("For how long that token was issued.", _CLUSTER),
    "bke_nodes": ("BKENodes by state.", (*_CLUSTER, "state")),
    "bke_node_state": ("1 for the state that a BKENode is in.", (*_NODE, "state")),
    "bke_node_up_to_date": ("Whether it has its version, settings and profiles.", _NODE),
    "bke_node_reboot_required": ("Whether its host asks for a reboot.", _NODE),
    "bke_node_patches_waiting": ("Updates of its host's packages that wait.", _NODE),
    "bke_node_security_patches_waiting": ("Those of them that are for security.", _NODE),
    "bke_node_fenced": ("1 while the operator has marked its Node out of service.", _NODE),
    "bke_node_power_control": ("Whether its BMC answers, and is that of its machine.", _NODE),
    "bke_rollout_workers": (
        "Workers that wait for an operation, are at it, or have stopped it.",
        (*_CLUSTER, "operation", "phase"),
    ),
    "bke_rollouts": ("BKERollouts that have not ended.", (*_CLUSTER, "operation", "phase")),
    "bke_rollout_waiting": (
        "1 for each reason for which an operation waits.",
        (*_CLUSTER, "operation", "reason"),
    ),
}
_BY_CONDITION = {"UpToDate": "bke_node_up_to_date", "PowerControl": "bke_node_power_control"}
Sample = tuple[str, tuple[str, ...], float]  # the metric, its labels after the cluster's, its value


@contextmanager
def exported(context: Context) -> Iterator[None]:
    fleet = _Fleet(context)
    REGISTRY.register(fleet)
    try:
        yield
    finally:
        REGISTRY.unregister(fleet)


class _Fleet(Collector):
    def __init__(self, context: Context) -> None:
        self._context = context

    def describe(self) -> Iterator[Metric]:
        return iter(())

    def collect(self) -> Iterator[Metric]:
        gauges = {
            name: GaugeMetricFamily(name, text, labels=labels)
            for name, (text, labels) in GAUGES.items()
        }
        for cluster in self._context.inventory.clusters.values():
            for name, labels, value in self._samples(cluster):
                gauges[name].add_metric((*cluster.key, *labels), value)
        yield from gauges.values()

    def _samples(self, cluster: BKECluster) -> Iterator[Sample]:
        yield from self._of_connection(cluster)
        for state in State:
            yield "bke_nodes", (state,), cluster.status.workers.get(state, 0)
        for node in self._context.inventory.workers(cluster.key):
            yield from _of_node(node)
        ledger, counts = self._context.ledgers[cluster.key], Counter[tuple[str | None, str]]()
        for member in ledger.members.values():
            waiting = (each.purpose for each in member.wants if each.purpose is not member.purpose)
            counts.update((purpose, "waiting") for purpose in waiting)
            counts.update((stop.purpose, "failed") for stop in member.stops)
            counts[member.purpose, "active"] += 1
        rollouts = self._context.inventory.rollouts_of(cluster.key)
        counts.update((each.spec.operation, each.status.phase) for each in rollouts)
        for purpose in (operation.purpose for operation in STAGED):
            for phase in ("waiting", "active", "failed"):
                yield "bke_rollout_workers", (purpose, phase), counts[purpose, phase]
            for phase in (Phase.PROGRESSING, Phase.PAUSED, Phase.STOPPED):
                yield "bke_rollouts", (purpose, phase), counts[purpose, phase]
        for labels in {(line.wants[0].purpose, wait.reason) for line, wait in ledger.waits.items()}:
            yield "bke_rollout_waiting", labels, 1

    def _of_connection(self, cluster: BKECluster) -> Iterator[Sample]:
        state = self._context.connection(cluster.key)
        if state.workload or state.problem:
            yield "bke_cluster_connected", (), bool(state.workload)
        kubeconfig = self._context.connections.kubeconfig(cluster.key)
        if kubeconfig and (validity := kubeconfig.validity):
            issued, expiry = validity
            yield "bke_cluster_token_expiry_timestamp_seconds", (), expiry
            yield "bke_cluster_token_lifetime_seconds", (), expiry - issued


def _of_node(node: BKENode) -> Iterator[Sample]:
    """Yield a worker's samples. What is not known has none."""
    name, host = (node.key.name,), node.status.host
    yield "bke_node_state", (*name, node.status.state or State.INITIALIZING), 1
    for each in node.status.conditions:
        if each.type in _BY_CONDITION and each.status != "Unknown":
            yield _BY_CONDITION[each.type], name, each.status == "True"
    if node.record.fenced:
        yield "bke_node_fenced", name, 1
    if host and not host.failure:
        yield "bke_node_reboot_required", name, host.reboot_required
    if host and host.patches and host.patches.all is not None:
        yield "bke_node_patches_waiting", name, host.patches.all
        yield "bke_node_security_patches_waiting", name, host.patches.security or 0
