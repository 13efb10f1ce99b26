"""Keeping a joined Node's labels and taints in step with its BKENode and BKECluster."""

from bke_operator import telemetry
from bke_operator.api.base import Key, Object
from bke_operator.api.node import BKENode
from bke_operator.api.record import Record
from bke_operator.controllers.context import Context
from bke_operator.controllers.manager import Reconciler
from bke_operator.controllers.worker.observation import Observation
from bke_operator.kube.queue import Queue
from bke_operator.workload import labels, marks
from bke_operator.workload.metadata import NodeMetadata
from bke_operator.workload.nodes import Node


class MetadataReconciler(Reconciler):
    """The reconciler of a Node's labels and taints.

    It is apart from the BKENode's own, which never waits for a workload cluster.
    """

    def __init__(self, context: Context) -> None:
        self.queue = Queue("node")
        self._context = context

    def cluster_changed(self, key: Key) -> None:
        for node in self._context.inventory.by_cluster[key]:
            self.queue.add(node)

    def bkenode_changed(self, key: Key, old: BKENode | None, new: BKENode | None) -> None:
        if not (old and new) or _request(old) != _request(new):
            self.queue.add(key)

    def node_changed(self, bkenode: Key, cluster: Key) -> None:
        self.queue.add(bkenode)

    async def reconcile(self, key: Key) -> None:
        context, node = self._context, self._context.inventory.nodes.get(key)
        if not node or node.deleting or node.spec.is_control_plane:
            return
        seen, workload = context.observe(node), context.connection(node.cluster_key).workload
        if not (joined := seen.joined) or not workload or seen.blocker:
            return
        wanted = seen.metadata
        if _is_in_step(seen, joined, wanted):
            return
        telemetry.subject.set(str(key))
        owned = node.record.owned
        labels_after = wanted.labels_on(joined, owned)
        is_held = labels_after != joined.labels and bool(
            await labels.dependents(workload.client, joined, labels_after)
        )
        if is_held != node.record.requests.relabels:
            await context.store.change_record(node, lambda now: now.with_requests(relabels=is_held))
        if is_held:  # until its turn
            wanted = wanted.but_for_labels(joined, owned)
        # Noted before it is set and until it is removed, so that a crash orphans nothing.
        owned = (await context.store.change_record(node, wanted.added_to)).record.owned
        context.store.require_lead()
        joined = await workload.nodes.change(joined, lambda now: wanted.patch_for(now, owned))
        await context.store.change_record(node, lambda now: _versioned(wanted.noted_in(now), seen))

        def unmarked(now: Node) -> Object:
            """Return the patch that lifts our marks, unless the worker is in a disruption.

            A disruption may have been taken back just as it began.
            """
            return {} if context.store.latest(node).record.disruption else marks.lifted(now)

        await workload.nodes.change(joined, unmarked)


def _is_in_step(seen: Observation, joined: Node, wanted: NodeMetadata) -> bool:
    """Tell whether there is nothing to write, as after nearly every change of a Node."""
    record = seen.node.record
    if wanted.patch_for(joined, record.owned) or (not record.disruption and marks.lifted(joined)):
        return False
    is_noted = record.owned == wanted.owned and not record.requests.relabels
    return is_noted and _versioned(record, seen) == record


def _versioned(record: Record, seen: Observation) -> Record:
    """Note the cluster's version on the record, unless an upgrade is due.

    The worker then counts as held against that version. So raising a lowered version again upgrades
    it, and a kubelet that claims to be old does not. A Node that is down, or in a disruption, may
    report a version that has been rolled back.
    """
    before = seen.node.record
    in_doubt = record.disruption or before.disruption or not (seen.joined and seen.joined.ready)
    if in_doubt and seen.version_was_raised:
        return record
    if record.host.version != before.host.version or seen.upgrade_is_due:
        return record
    return record.with_host(version=seen.version)


def _request(node: BKENode) -> tuple[object, ...]:
    return node.metadata.generation, node.metadata.annotations, node.pool_key
