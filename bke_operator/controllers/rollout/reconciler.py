"""The BKERollout reconciler: it makes rollouts, keeps their status, and deletes old ones."""

from collections import defaultdict
from datetime import datetime, timedelta

from bke_operator import telemetry
from bke_operator.api import names
from bke_operator.api.base import Key
from bke_operator.api.cluster import BKECluster
from bke_operator.api.node import BKENode
from bke_operator.api.record import Purpose
from bke_operator.api.rollout import BKERollout, RolloutStatus
from bke_operator.controllers.context import Context
from bke_operator.controllers.manager import Reconciler
from bke_operator.controllers.rollout import demand, intake, retries, status
from bke_operator.controllers.rollout.news import News
from bke_operator.controllers.wait import Wait
from bke_operator.controllers.worker import asked
from bke_operator.kube.queue import Queue
from bke_operator.kube.resources import BKE_ROLLOUTS

HELD_AT_MOST = timedelta(minutes=30)  # then a request no longer goes on by itself
KEPT_FOR, KEPT_AT_MOST = timedelta(days=30), 200  # of the rollouts of one cluster that have ended
_LOOK_SECONDS = 30


class RolloutReconciler(Reconciler):
    """The reconciler of a cluster's BKERollouts.

    Its keys are those of BKEClusters, since one pass over the workers serves all rollouts.
    """

    def __init__(self, context: Context) -> None:
        self.queue = Queue("bkerollout")
        self._context, self._news = context, News()
        self._asking: dict[Key, set[Key]] = defaultdict(set)  # the workers that have an annotation

    def cluster_changed(self, key: Key) -> None:
        self.queue.add(key)

    def rollout_changed(self, key: Key, cluster: Key) -> None:
        self.queue.add_after(cluster, 0.05)

    def bkenode_changed(self, key: Key, old: BKENode | None, new: BKENode | None) -> None:
        if new and intake.has_request(new):
            self._asking[new.cluster_key].add(key)
            self.queue.add_after(new.cluster_key, 0.1)
        elif node := new or old:
            self.node_changed(key, node.cluster_key)

    def node_changed(self, bkenode: Key, cluster: Key) -> None:
        """Queue a cluster that has rollouts, after a delay that grows with its workers.

        A pass reads them all.
        """
        inventory = self._context.inventory
        if inventory.rollouts_of(cluster):
            self.queue.add_after(cluster, 0.5 + inventory.by_cluster.count(cluster) / 100)

    def wait_changed(self, bkenode: Key, cluster: Key) -> None:
        if self._context.ledgers[cluster].lacks_rollout(bkenode):
            self.queue.add(cluster)
        self.node_changed(bkenode, cluster)

    async def reconcile(self, key: Key) -> float | None:
        telemetry.subject.set(str(key))
        context = self._context
        cluster, connection = context.inventory.clusters.get(key), context.connection(key)
        if cluster and await self._take_requests(cluster):
            return 0
        if cluster and connection.workload:
            if await self._settle_records(cluster) or await intake.from_policies(context, cluster):
                return 0
            await self._report(cluster)
        elif connection.problem:
            wait = Wait(connection.reason, connection.problem)
            for rollout in self._open(key):
                await self._write(rollout, status.without_workers(rollout, wait, context.now()))
        await self._delete_old(key, cluster)
        if self._open(key):
            return _LOOK_SECONDS
        return 3600 if context.inventory.all_rollouts(key) else None

    async def _take_requests(self, cluster: BKECluster) -> bool:
        context, asking = self._context, self._asking[cluster.key]
        for purpose, annotation in asked.ANNOTATIONS.items():
            if annotation in cluster.metadata.annotations:
                await intake.from_cluster(context, cluster, purpose)
                return True
        present = filter(None, map(context.inventory.nodes.get, sorted(asking)))
        nodes = list(filter(intake.has_request, present))
        asking.intersection_update(node.key for node in nodes)
        if nodes:
            await intake.from_workers(context, cluster, nodes)
        return bool(nodes)

    async def _settle_records(self, cluster: BKECluster) -> bool:
        """Note whom each new selector picks, and which changes are over. Return whether any did."""
        context = self._context
        for rollout in context.inventory.rollouts_of(cluster.key):
            record, selector = rollout.record, rollout.spec.workers.selector
            if selector and not record.selected:
                await context.inventory.nodes.refresh()  # a label may have been set just before
                record = record.but(selected=intake.selection(context, cluster, selector))
            elif record.automatic and self._has_lapsed(rollout, cluster):
                record = record.but(lapsed=True)
            if record != rollout.record:
                await context.store.annotate_rollout(rollout, {names.NODE_RECORD: str(record)})
                return True
        return False

    def _has_lapsed(self, rollout: BKERollout, cluster: BKECluster) -> bool:
        if rollout.record.lapsed or rollout.is_paused:
            return False
        if not demand.is_current(rollout, cluster):
            return intake.is_settled(self._context, cluster)
        if rollout.is_open:
            return False
        spec, members = rollout.spec, self._context.ledger(cluster.key).members
        left_out = (m for key, m in members.items() if spec.cancelled or key.name in spec.skip)
        return all(each.is_seen_not_to_need(Purpose(spec.operation)) for each in left_out)

    async def _report(self, cluster: BKECluster) -> None:
        context, rollouts = self._context, self._open(cluster.key)
        for rollout in rollouts:
            if names.RETRY in rollout.metadata.annotations:
                await retries.pass_on(context, rollout)
        skipped = {(each.spec.operation, name) for each in rollouts for name in each.spec.skip}
        # A worker that exists takes its skip in by itself, and may have failed in another rollout.
        orphaned = context.ledger(cluster.key).orphaned_stops(cluster) if skipped else []
        forgiven = [stop for stop in orphaned if (stop.operation, stop.worker) in skipped]
        await retries.forget_stops(context, cluster.key, forgiven.__contains__)
        if not rollouts or not context.connection(cluster.key).workload:
            return
        cluster = context.inventory.clusters.get(cluster.key) or cluster
        ledger, now, rollouts = context.ledger(cluster.key), context.now(), self._open(cluster.key)
        rollouts = [r for r in rollouts if r.record.selected or not r.spec.workers.selector]
        tallies = status.tallies(ledger)
        derived = [status.derive(each, cluster, ledger, tallies[each.id], now) for each in rollouts]
        for rollout, new in zip(rollouts, derived, strict=True):
            await self._write(rollout, new)

    async def _write(self, rollout: BKERollout, new: RolloutStatus) -> None:
        """Store a status, and only then take a retry away, so that nobody sees neither."""
        store, seen = self._context.store, rollout
        if new != rollout.status:
            rollout = await store.write_rollout_status(rollout, new)
        cluster = self._context.inventory.clusters.get(seen.cluster_key)
        for event, text in self._news.of(seen, new, self._context.now()):
            if cluster:
                self._context.events.add(cluster, event, text, rollout=seen.key.name)
        if rollout.metadata.annotations != seen.metadata.annotations:
            return
        held_since = new.held_since and datetime.fromisoformat(new.held_since)
        if names.RETRY in rollout.metadata.annotations:
            await store.annotate_rollout(rollout, {names.RETRY: None})
        elif held_since and self._context.now() - held_since > HELD_AT_MOST:
            minutes = HELD_AT_MOST.seconds // 60
            why = f"It could not go on for {minutes} minutes, and now waits for a person."
            record = rollout.record.but(stopped=f"{why} {new.message[:600]}")
            await store.annotate_rollout(rollout, {names.NODE_RECORD: str(record)})

    async def _delete_old(self, key: Key, cluster: BKECluster | None) -> None:
        """Delete old rollouts, but none that a person has named: GitOps would repeat that."""
        context, ended = self._context, []
        for each in context.inventory.all_rollouts(key):
            is_heeded = cluster and each.is_in_force
            if each.metadata.generate_name and each.status.finished_at and not is_heeded:
                ended.append(each)
        ended.sort(key=lambda each: each.status.finished_at, reverse=True)
        for number, rollout in enumerate(ended):
            age = context.now() - datetime.fromisoformat(rollout.status.finished_at)
            if number >= KEPT_AT_MOST or age > KEPT_FOR:
                context.store.require_lead()
                await context.client.delete(BKE_ROLLOUTS, rollout.key, uid=rollout.metadata.uid)

    def _open(self, cluster: Key) -> list[BKERollout]:
        return [each for each in self._context.inventory.rollouts_of(cluster) if each.is_open]
