"""The BKECluster reconciler: its connection, its status, and a retry of all its workers."""

from datetime import datetime

from bke_operator import telemetry
from bke_operator.api import names
from bke_operator.api.base import Key
from bke_operator.api.cluster import BKECluster, ClusterInitialization, ClusterStatus
from bke_operator.api.node import BKENode
from bke_operator.api.states import ClusterState, Event, State
from bke_operator.controllers.cluster import status
from bke_operator.controllers.context import Context
from bke_operator.controllers.manager import Reconciler
from bke_operator.controllers.rollout import demand, intake, retries
from bke_operator.kube.queue import Queue

_ANNOUNCED = {
    ClusterState.READY: Event.CLUSTER_READY,
    ClusterState.UNHEALTHY: Event.CLUSTER_UNHEALTHY,
}


class ClusterReconciler(Reconciler):
    def __init__(self, context: Context) -> None:
        self.queue = Queue("bkecluster")
        self._context = context

    def cluster_changed(self, key: Key) -> None:
        self.queue.add(key)

    def bkenode_changed(self, key: Key, old: BKENode | None, new: BKENode | None) -> None:
        if node := new or old:
            self.node_changed(key, node.cluster_key)

    def node_changed(self, bkenode: Key, cluster: Key) -> None:
        """Queue the cluster, after a delay that grows with its workers. A pass reads them all."""
        workers = self._context.inventory.by_cluster.count(cluster)
        self.queue.add_after(cluster, 0.2 + workers / 1000)

    def wait_changed(self, bkenode: Key, cluster: Key) -> None:
        self.node_changed(bkenode, cluster)

    def machines_changed(self, cluster: Key) -> None:
        self.node_changed(cluster, cluster)

    def rollout_changed(self, key: Key, cluster: Key) -> None:
        self.node_changed(key, cluster)

    async def reconcile(self, key: Key) -> float | None:
        telemetry.subject.set(str(key))
        context = self._context
        if not (cluster := context.inventory.clusters.get(key)):
            context.connections.close(key)
            return None
        context.connections.open(key)
        if names.RETRY in cluster.metadata.annotations:
            await self._pass_retry_on(cluster)
            return None
        async with context.lock(key, retries.STATUS_LOCK):
            return await self._update_status(context.inventory.clusters.get(key) or cluster)

    async def _update_status(self, cluster: BKECluster) -> float | None:
        context, key = self._context, cluster.key
        inventory, connection, now = context.inventory, context.connection(key), context.now()
        if not connection.workload and not connection.problem:
            return None  # still connecting
        profiles, ledger = inventory.profiles_of(key), context.ledger(key)
        current = demand.with_profiles(cluster, profiles)
        workers, rollouts = inventory.workers(key), inventory.rollouts_of(key)
        derived = status.derive(current, connection, workers, ledger, rollouts, profiles, now)
        if inventory.cluster_api.clusters.get(key):
            before = cluster.status.initialization or ClusterInitialization()
            is_up = derived.ready or before.control_plane_initialized
            initialization = ClusterInitialization(
                provisioned=True, control_plane_initialized=is_up
            )
            derived = derived.model_copy(update={"initialization": initialization})
        await self._report(cluster, derived)
        ends = (datetime.fromisoformat(c.soak_until) for c in derived.canaries if c.soak_until)
        timers = [ledger.gathers_for(now), *((end - now).total_seconds() for end in ends)]
        return min((seconds for seconds in timers if seconds > 0), default=None)

    async def _report(self, cluster: BKECluster, derived: ClusterStatus) -> None:
        if derived != cluster.status:
            await self._context.store.write_cluster_status(cluster, derived)
            event = _ANNOUNCED.get(ClusterState(derived.cluster_status))
            if event and derived.cluster_status != cluster.status.cluster_status:
                self._context.events.add(cluster, event, derived.conditions[0].message)

    async def _pass_retry_on(self, cluster: BKECluster) -> None:
        """Pass a BKECluster's `retry` on to its workers, and then remove it.

        The workers come first, so that a crash in between repeats it and cannot lose it.
        """
        context, by = self._context, cluster.metadata.signer(names.RETRY)
        workers = context.inventory.workers(cluster.key)
        words = set(cluster.metadata.annotations[names.RETRY].replace(",", " ").split())
        chosen = intake.named_by(words, workers)
        if chosen or any(word[0].isdigit() for word in words):
            intake.complain_of_strangers(context, cluster, names.RETRY, words, chosen)
        else:  # any word will do for all
            chosen = list(filter(_has_something_to_retry, workers))
        for worker in sorted(chosen, key=lambda each: each.key):  # the order in which they go
            await context.store.annotate(
                worker, {names.RETRY: "", names.SIGNATURES[names.RETRY]: by}
            )
        await retries.forget_stops(context, cluster.key, lambda _: True)
        latest = context.inventory.clusters.get(cluster.key) or cluster
        if latest.metadata.annotations == cluster.metadata.annotations:
            await context.store.annotate_cluster(latest, {names.RETRY: None})


def _has_something_to_retry(worker: BKENode) -> bool:
    record = worker.record
    has_failed = any(each.result.is_failure for each in record.verdicts.values())
    return worker.status.state != State.READY or bool(record.stops or record.delays or has_failed)
