"""Writes to BKE objects. Each is fenced by the Lease, and by the object's UID or version."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from bke_operator import telemetry
from bke_operator.api import names
from bke_operator.api.base import ClusterMember, Key, Model, Object
from bke_operator.api.cluster import BKECluster, ClusterStatus
from bke_operator.api.machine import BKEMachine, MachineStatus
from bke_operator.api.node import BKENode, NodeStatus
from bke_operator.api.pool import BKENodePool, PoolStatus
from bke_operator.api.profile import BKEHostProfile, ProfileStatus
from bke_operator.api.record import Record
from bke_operator.api.rollout import BKERollout, RolloutRecord, RolloutStatus
from bke_operator.kube.client import Client, Conflict, NotFound
from bke_operator.kube.resources import (
    BKE_CLUSTERS,
    BKE_MACHINES,
    BKE_NODES,
    BKE_POOLS,
    BKE_PROFILES,
    BKE_ROLLOUTS,
    Resource,
)
from bke_operator.management.inventory import Inventory


@dataclass(frozen=True)
class Store:
    client: Client
    inventory: Inventory
    require_lead: Callable[[], None]  # raises once we may no longer act

    def latest(self, node: BKENode) -> BKENode:
        """Return the BKENode with all of our own writes, and never a successor of the same name."""
        cached = self.inventory.nodes.get(node.key)
        return cached if cached and cached.metadata.uid == node.metadata.uid else node

    async def live(self, key: Key) -> BKENode | None:
        obj = await self.client.get(BKE_NODES, key)
        return self.inventory.nodes.remember(obj) if obj else None

    async def patch(self, node: BKENode, metadata: Object, *, exact: bool = False) -> BKENode:
        """Patch a BKENode's metadata.

        With `exact` it has to be unchanged, and otherwise the same one.
        """
        return self.inventory.nodes.remember(await self._patch(BKE_NODES, node, metadata, exact))

    async def annotate_cluster(self, cluster: BKECluster, annotations: Object) -> None:
        """Annotate a BKECluster, unless it has changed since it was read."""
        obj = await self._patch(BKE_CLUSTERS, cluster, {"annotations": annotations}, exact=True)
        self.inventory.clusters.remember(obj)

    async def annotate_rollout(self, rollout: BKERollout, annotations: Object) -> BKERollout:
        """Annotate a BKERollout, unless it has changed since it was read."""
        obj = await self._patch(BKE_ROLLOUTS, rollout, {"annotations": annotations}, exact=True)
        return self.inventory.rollouts.remember(obj)

    async def annotate(self, node: BKENode, annotations: Object) -> BKENode:
        """Set a BKENode's annotations. None removes one. What is so already costs no write."""
        node = self.latest(node)
        if all(node.metadata.annotations.get(name) == to for name, to in annotations.items()):
            return node
        return await self.patch(node, {"annotations": annotations})

    async def change_record(
        self, node: BKENode, change: Callable[[Record], Record], annotations: Object | None = None
    ) -> BKENode:
        """Change a BKENode's record by compare-and-swap, until that succeeds.

        The grants, the metadata and an operation all write it.
        """
        node, others = self.latest(node), annotations or {}
        while True:
            record, given = change(node.record), node.metadata.annotations
            is_stored = record == node.record and names.NODE_RECORD in given
            if is_stored and all(given.get(name) == to for name, to in others.items()):
                return node
            wanted = {names.NODE_RECORD: str(record), **others}
            try:
                return await self.patch(node, {"annotations": wanted}, exact=True)
            except Conflict:
                fresh = await self.live(node.key)
            if not fresh or fresh.metadata.uid != node.metadata.uid:
                raise NotFound(404, f"BKENode {node.key} is gone")
            node = fresh

    async def change_rollout_record(
        self, rollout: BKERollout, change: Callable[[BKERollout], RolloutRecord]
    ) -> None:
        """Change a BKERollout's record by compare-and-swap, until that succeeds."""
        while (record := change(rollout)) != rollout.record:
            with suppress(Conflict):
                await self.annotate_rollout(rollout, {names.NODE_RECORD: str(record)})
                return
            stored = await self.client.get(BKE_ROLLOUTS, rollout.key)
            if not stored or stored["metadata"]["uid"] != rollout.metadata.uid:
                raise NotFound(404, f"BKERollout {rollout.key} is gone")
            rollout = self.inventory.rollouts.remember(stored)

    async def write_node_status(self, node: BKENode, status: NodeStatus) -> BKENode:
        """Store a status, and log each entry that its history has gained."""
        known = self.latest(node).status.history
        stored = await self._write_status(BKE_NODES, node, status)
        for entry in (each for each in status.history if each not in known):
            telemetry.audit(entry.whole(node.key))
        return self.inventory.nodes.remember(stored)

    async def write_cluster_status(self, cluster: BKECluster, status: ClusterStatus) -> BKECluster:
        return self.inventory.clusters.remember(
            await self._write_status(BKE_CLUSTERS, cluster, status)
        )

    async def write_pool_status(self, pool: BKENodePool, status: PoolStatus) -> None:
        self.inventory.pools.remember(await self._write_status(BKE_POOLS, pool, status))

    async def write_profile_status(self, profile: BKEHostProfile, status: ProfileStatus) -> None:
        self.inventory.profiles.remember(await self._write_status(BKE_PROFILES, profile, status))

    async def write_machine_status(self, machine: BKEMachine, status: MachineStatus) -> None:
        stored = await self._write_status(BKE_MACHINES, machine, status)
        self.inventory.cluster_api.bkemachines.remember(stored)

    async def write_rollout_status(self, rollout: BKERollout, status: RolloutStatus) -> BKERollout:
        obj = await self._write_status(BKE_ROLLOUTS, rollout, status)
        return self.inventory.rollouts.remember(obj)

    async def _patch(
        self,
        resource: Resource,
        owner: BKENode | BKECluster | BKERollout,
        metadata: Object,
        exact: bool,
    ) -> Object:
        """Patch an object's metadata. An annotation that is removed takes its signature along."""
        self.require_lead()
        patch = metadata | {"uid": owner.metadata.uid}
        if exact:
            patch["resourceVersion"] = owner.metadata.resource_version
        if annotations := metadata.get("annotations"):
            removed = (name for name in names.SIGNATURES if annotations.get(name, "") is None)
            patch["annotations"] = annotations | {names.SIGNATURES[name]: None for name in removed}
        return await self.client.patch(resource, owner.key, {"metadata": patch})

    async def _write_status(
        self,
        resource: Resource,
        owner: ClusterMember | BKECluster,
        status: Model,
    ) -> Object:
        self.require_lead()
        patch: list[Object] = [
            {"op": "test", "path": "/metadata/uid", "value": owner.metadata.uid},
            {"op": "add", "path": "/status", "value": status.dump()},
        ]
        return await self.client.patch(resource, owner.key, patch, "status")
