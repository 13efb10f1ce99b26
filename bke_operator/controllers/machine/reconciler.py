"""The BKEMachine reconciler. A pool makes the BKENodes, and this alone deletes them."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from bke_operator import telemetry
from bke_operator.api import names
from bke_operator.api.base import Key, Object
from bke_operator.api.machine import BKEMachine
from bke_operator.api.node import BKENode
from bke_operator.controllers.context import Context
from bke_operator.controllers.machine import status
from bke_operator.controllers.machine.status import MachineObservation
from bke_operator.controllers.manager import Reconciler
from bke_operator.kube.client import NotFound
from bke_operator.kube.queue import Queue
from bke_operator.kube.resources import (
    BKE_MACHINES,
    BKE_NODES,
    CLUSTERS,
    CRDS,
    MACHINE_SETS,
    MACHINES,
    NAMESPACES,
    SECRETS,
)
from bke_operator.management.cluster_api import Cluster, Machine

log = logging.getLogger(__name__)

_LOOK_SECONDS = 3  # while one waits: no watch tells of its pool's status, or of a Secret


class MachineReconciler(Reconciler):
    """The reconciler of a cluster's BKEMachines.

    Its keys are those of clusters. A Cluster and its BKECluster have the same.
    """

    def __init__(self, context: Context) -> None:
        self.queue = Queue("bkemachine")
        self._context, self._api = context, context.inventory.cluster_api

    def cluster_changed(self, key: Key) -> None:
        if self._api.clusters.get(key):
            self.queue.add(key)

    def machines_changed(self, cluster: Key) -> None:
        self.queue.add_after(
            cluster, 0.05 + self._context.inventory.by_cluster.count(cluster) / 1000
        )

    def bkenode_changed(self, key: Key, old: BKENode | None, new: BKENode | None) -> None:
        if (node := new or old) and node.machine:
            self.machines_changed(node.cluster_key)

    async def reconcile(self, key: Key) -> float | None:
        telemetry.subject.set(str(key))
        await self._pass_pause_on(key)
        nodes, waits = self._nodes(key), False
        for own in self._api.bkemachines_of(key):
            with suppress(NotFound):
                waits |= await self._reconcile(own, nodes[own.key.name])
        return _LOOK_SECONDS if waits else None

    async def _pass_pause_on(self, key: Key) -> None:
        """Pause the BKECluster with its Cluster. Until then, `clusterctl move` has to wait."""
        theirs, ours = self._api.clusters.get(key), self._context.inventory.clusters.get(key)
        if not ours or (not theirs and names.BLOCK_MOVE not in ours.metadata.annotations):
            return  # in the middle of a move, the pause has to outlast the Cluster
        wanted: dict[str, str | None] = {
            names.PAUSED: names.OPERATOR if theirs and theirs.paused else None,
            names.BLOCK_MOVE: names.OPERATOR if theirs and not theirs.paused else None,
        }
        if changes := status.ours_to_change(ours.metadata.annotations, wanted):
            await self._context.store.annotate_cluster(ours, changes)

    async def _reconcile(self, own: BKEMachine, nodes: Sequence[BKENode]) -> bool:
        """Bring one BKEMachine in line. Return whether it still waits for a host."""
        seen = await self._observe(own, nodes)
        if not seen.paused:
            if own.metadata.deletion_timestamp:
                await self._delete(own, seen.machine)
            elif seen.machine:
                seen = replace(seen, bkemachine=await self._bind(seen, seen.machine))
        own, derived = seen.bkemachine, status.derive(seen, self._context.now())
        if derived != own.status and self._api.bkemachines.get(own.key):
            await self._context.store.write_machine_status(own, derived)
        return not (own.spec.provider_id or seen.worker)

    async def _observe(self, own: BKEMachine, nodes: Sequence[BKENode]) -> MachineObservation:
        context, machine = self._context, self._api.owner_of(own.key)
        cluster = self._api.clusters.get(own.cluster_key)
        # One that has failed to join may still be leaving, beside the one that replaces it.
        node = max(nodes, key=lambda n: (not n.deleting, n.record.joined), default=None)
        annotated = (own.metadata.annotations, machine.annotations if machine else {})
        has_data = False
        if machine and machine.bootstrap_secret and not (node or own.spec.provider_id):
            secret = await context.client.get(
                SECRETS, own.key._replace(name=machine.bootstrap_secret)
            )
            has_data = bool(secret and secret.get("data", {}).get("value"))
        return MachineObservation(
            own,
            machine,
            context.inventory.clusters.get(own.cluster_key),
            context.inventory.pools.get(own.key._replace(name=own.spec.pool)),
            context.observe(node) if node else None,
            bool(cluster and cluster.paused) or any(names.PAUSED in each for each in annotated),
            has_data,
        )

    async def _bind(self, seen: MachineObservation, machine: Machine) -> BKEMachine:
        """Guard it before it may claim a host, and tell Cluster API once that has joined."""
        own, worker, context = seen.bkemachine, seen.worker, self._context
        if changes := status.annotations(machine, worker):
            context.store.require_lead()
            patch = {"metadata": {"uid": machine.uid, "annotations": changes}}
            self._api.machines.remember(await context.client.patch(MACHINES, machine.key, patch))
        if names.MACHINE_FINALIZER not in (finalizers := own.metadata.finalizers):
            own = await self._patch(own, {"finalizers": [*finalizers, names.MACHINE_FINALIZER]})
        if worker and worker.joined and not (worker.awaits_proof or own.spec.provider_id):
            own = await self._patch(own, {}, spec={"providerID": worker.node.provider_id})
        return own

    async def _delete(self, own: BKEMachine, machine: Machine | None) -> None:
        """Remove its worker, if that is what was asked for; and then let it go."""
        context, finalizers = self._context, own.metadata.finalizers
        if names.MACHINE_FINALIZER not in finalizers or names.MOVED in own.metadata.annotations:
            return
        async with context.choosing_hosts():  # its pool may be about to make a BKENode for it
            if not self._nodes(own.cluster_key)[own.key.name]:
                await context.inventory.nodes.refresh()
        nodes = self._nodes(own.cluster_key)[own.key.name]
        if not (staying := [node for node in nodes if not node.deleting]) and nodes:
            return
        cluster = await context.client.get(CLUSTERS, own.cluster_key)
        if cluster and Cluster.of(cluster).paused:
            return
        if staying and machine and await self._is_given_up(machine):
            await self._remove(staying, machine)
            return
        if staying:
            log.info("BKEMachine %s goes, and its worker stays", own.key)
        await self._patch(
            own, {"finalizers": [f for f in finalizers if f != names.MACHINE_FINALIZER]}
        )

    async def _is_given_up(self, machine: Machine) -> bool:
        """Read live that this Machine goes, and neither its Cluster, its namespace nor its kind."""
        context, key = self._context, machine.cluster_key
        crds = ((CRDS, Key("", kind.crd_name)) for kind in (CLUSTERS, MACHINES, BKE_MACHINES))
        parents = (CLUSTERS, key), (NAMESPACES, Key("", key.namespace)), *crds
        is_going = not await context.all_stay((MACHINES, machine.key))
        return is_going and await context.all_stay(*parents)

    async def _remove(self, nodes: Sequence[BKENode], machine: Machine) -> None:
        """Delete its BKENodes. A scale-in is no accident, however many go; a pruned set may be."""
        context, owner = self._context, machine.key._replace(name=machine.machine_set)
        is_scale_in = bool(owner.name) and await context.all_stay((MACHINE_SETS, owner))
        for node in nodes:
            context.store.require_lead()
            await context.client.delete(BKE_NODES, node.key, grace=None, uid=node.metadata.uid)
            if is_scale_in:  # a confirmation counts only after the deletion
                await context.store.annotate(node, {names.CONFIRM_REMOVAL: "true"})

    def _nodes(self, cluster: Key) -> dict[str, list[BKENode]]:
        found = defaultdict[str, list[BKENode]](list)
        for node in self._context.inventory.workers(cluster):
            found[node.machine].append(node)
        return found

    async def _patch(self, own: BKEMachine, metadata: Object, **parts: Object) -> BKEMachine:
        self._context.store.require_lead()
        patch = {"metadata": metadata | {"resourceVersion": own.metadata.resource_version}, **parts}
        stored = await self._context.client.patch(BKE_MACHINES, own.key, patch)
        return self._api.bkemachines.remember(stored)
