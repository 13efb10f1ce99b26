"""The one writer that grants disruptions, and takes back those that were never used."""

from bke_operator import telemetry
from bke_operator.api import names
from bke_operator.api.base import Key, timestamp
from bke_operator.api.cluster import BKECluster
from bke_operator.api.node import BKENode
from bke_operator.api.staging import HistoryEntry
from bke_operator.controllers.context import Context
from bke_operator.controllers.disruption.budget import FOR_CANARY, FOR_GATE, FOR_WINDOW
from bke_operator.controllers.disruption.member import Demand
from bke_operator.controllers.engine import records
from bke_operator.controllers.manager import Reconciler
from bke_operator.kube.client import ApiError, Conflict, NotFound
from bke_operator.kube.queue import Queue

_POLLED = (FOR_WINDOW, FOR_CANARY, FOR_GATE)  # nothing tells us when these are over
_POLL_SECONDS = 5


class GrantReconciler(Reconciler):
    """The reconciler that grants disruptions.

    It reads from the caches, which hold all of its own writes. Each grant is guarded by the
    resourceVersion of the BKENode that it was decided on. Only after a write whose outcome is
    unknown, and for what an earlier leader wrote, is a live list needed.
    """

    def __init__(self, context: Context) -> None:
        self.queue = Queue("disruption")
        self._context = context
        self._current: set[Key] = set()  # the clusters whose grants are all in the cache

    def cluster_changed(self, key: Key) -> None:
        self._context.ledgers[key].changed |= self._context.inventory.by_cluster[key]
        self.queue.add(key)

    def bkenode_changed(self, key: Key, old: BKENode | None, new: BKENode | None) -> None:
        for cluster in {node.cluster_key for node in (old, new) if node}:
            self.node_changed(key, cluster)

    def node_changed(self, bkenode: Key, cluster: Key) -> None:
        """Queue the cluster and its twins, after a delay that grows with the notable workers.

        A pass reads all of those.
        """
        ledger = self._context.ledgers[cluster]
        ledger.changed.add(bkenode)
        for key in (cluster, *self._context.twins(cluster)):
            self.queue.add_after(key, 0.05 + len(ledger.notable) / 1000)

    def demand_changed(self, bkenode: Key, cluster: Key) -> None:
        self.node_changed(bkenode, cluster)

    async def reconcile(self, key: Key) -> float | None:
        telemetry.subject.set(str(key))
        context = self._context
        cluster = context.inventory.clusters.get(key)
        if not cluster and not context.inventory.by_cluster.count(key):
            context.ledgers.pop(key, None)
        if not cluster or not context.connection(key).workload:
            return None
        closed_gate = ""
        if cluster.spec.rollout.gates and self._is_about_to_roll(cluster):
            closed_gate = await context.closed_gate(key)
            if context.inventory.clusters.get(key) is not cluster:
                return 0
        ledger = context.ledger(key)
        unused = (each.key for each in ledger.notable.values() if each.holds_unused_grant)
        changes: dict[Key, Demand | None] = dict.fromkeys(unused)
        changes = changes or {**ledger.assign(context.budget(cluster, closed_gate))}
        if changes and key not in self._current:
            await context.inventory.nodes.refresh()
            self._current.add(key)
            return 0
        context.tell_of_waits(key, ledger.news())
        if changes:
            await self._store(key, changes)
            return 0
        if moves := context.moves.pop(key, None):
            moves.set()
        timers = [member.changes_in for member in ledger.notable.values() if member.changes_in]
        timers += filter(None, [ledger.gathers_for(context.now())])
        if any(wait.reason in _POLLED for wait in ledger.waits.values()):
            timers.append(_POLL_SECONDS)
        return min(timers, default=None)

    def _is_about_to_roll(self, cluster: BKECluster) -> bool:
        grants, _ = self._context.ledger(cluster.key).decide(self._context.budget(cluster))
        return any(demand.rules.staged for demand in grants.values())

    async def _store(self, cluster: Key, changes: dict[Key, Demand | None]) -> None:
        """Store these grants and withdrawals.

        They are written one after another, so that a write that fails lets nobody overtake its
        worker.
        """
        context = self._context
        for node in list(filter(None, map(context.inventory.nodes.get, changes))):
            if demand := changes[node.key]:
                entry = self._entry(node, demand)
                new = records.granted(
                    node.record, demand.purpose, demand.rules, context.now(), entry
                )
            else:
                new = records.ended(node.record, context.now())
            try:
                annotations = {names.NODE_RECORD: str(new)}
                await context.store.patch(node, {"annotations": annotations}, exact=True)
            except ApiError as error:
                if not isinstance(error, Conflict | NotFound):
                    self._current.discard(cluster)
                raise

    def _entry(self, node: BKENode, demand: Demand) -> HistoryEntry:
        rollout = self._context.inventory.rollouts.get(node.key._replace(name=demand.rollout))
        return HistoryEntry(
            operation=demand.purpose,
            reason=demand.reason,
            rollout=demand.rollout,
            requested_by=rollout.record.by if rollout else "",
            started_at=timestamp(self._context.now()),
        )
