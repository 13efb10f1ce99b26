"""A term of leadership: the watches, the queues and their workers."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from contextlib import ExitStack

from bke_operator import telemetry
from bke_operator.api import names
from bke_operator.api.base import Key
from bke_operator.api.cluster import BKECluster
from bke_operator.api.machine import BKEMachine
from bke_operator.api.node import BKENode
from bke_operator.api.pool import BKENodePool
from bke_operator.api.profile import BKEHostProfile
from bke_operator.api.rollout import BKERollout
from bke_operator.controllers.context import Context
from bke_operator.kube.queue import Queue
from bke_operator.management.cluster_api import Machine
from bke_operator.workload.nodes import Node

WORKERS = 32


class Reconciler(ABC):
    """The base of every reconciler.

    It is told of every change, and queues the keys that this concerns. That must not block.
    """

    queue: Queue

    @abstractmethod
    async def reconcile(self, key: Key) -> float | None: ...

    @abstractmethod
    def cluster_changed(self, key: Key) -> None:
        """Heed a change of a cluster's spec, pause, profiles or connection.

        It is also called once at the start.
        """

    def bkenode_changed(self, key: Key, old: BKENode | None, new: BKENode | None) -> None:
        """Heed any change of a BKENode. It is also called once at the start."""
        return

    def node_changed(self, bkenode: Key, cluster: Key) -> None:
        """Heed a change of a BKENode's Node, or of its credentials."""
        return

    def demand_changed(self, bkenode: Key, cluster: Key) -> None:
        """Heed a change of a rollout that a worker may be part of."""
        return

    def wait_changed(self, bkenode: Key, cluster: Key) -> None:
        """Heed a change in what keeps a worker from its disruption."""
        return

    def pool_changed(self, key: Key) -> None:
        """Heed any change of a pool, but for one of its status."""
        return

    def machines_changed(self, cluster: Key) -> None:
        """Heed a change of Cluster API's Cluster, or of one of its Machines or BKEMachines.

        It is also called once at the start.
        """
        return

    def rollout_changed(self, key: Key, cluster: Key) -> None:
        """Heed any change of a rollout, but for its progress.

        It is also called once at the start.
        """
        return


async def lead(context: Context, makers: Iterable[Callable[[Context], Reconciler]]) -> None:
    """Reconcile until cancelled."""
    reconcilers = [make(context) for make in makers]
    for each in reconcilers:
        context.on_wait.append(each.wait_changed)
        telemetry.QUEUE_DEPTH.labels(each.queue.name).set_function(each.queue.__len__)
        context.tasks.create_task(each.queue.run(each.reconcile, WORKERS))
    context.tasks.create_task(context.claims.sweep())
    context.tasks.create_task(context.events.run())
    telemetry.LEADER.set(1)
    try:
        with _Watches(context, reconcilers).listening():
            await asyncio.Future()
    finally:
        telemetry.LEADER.set(0)
        telemetry.QUEUE_DEPTH.clear()


class _Watches:
    def __init__(self, context: Context, reconcilers: list[Reconciler]) -> None:
        self._connections, self._inventory = context.connections, context.inventory
        self._reconcilers = reconcilers

    def listening(self) -> ExitStack:
        inventory, stack = self._inventory, ExitStack()
        stack.enter_context(inventory.nodes.listening(self._bkenode))
        stack.enter_context(inventory.clusters.listening(self._bkecluster))
        stack.enter_context(inventory.pools.listening(self._pool))
        stack.enter_context(inventory.profiles.listening(self._profile))
        stack.enter_context(inventory.rollouts.listening(self._rollout))
        stack.enter_context(inventory.credentials.listening(self._secret, self._access))
        cluster_api = inventory.cluster_api
        stack.enter_context(cluster_api.clusters.listening(lambda key, *_: self._machines(key)))
        stack.enter_context(cluster_api.machines.listening(self._machine))
        stack.enter_context(cluster_api.bkemachines.listening(self._machine))
        for key in {
            *cluster_api.clusters.keys(),
            *(e.cluster_key for e in cluster_api.bkemachines.values()),
        }:
            self._machines(key)
        self._connections.on_state.append(self._cluster)
        self._connections.on_node.append(self._node)
        for cluster in inventory.clusters.values():
            self._cluster(cluster.key)
        for profile in inventory.profiles.values():
            self._profile(profile.key, None, profile)
        for pool in inventory.pools.values():
            self._pool(pool.key, None, pool)
        for rollout in inventory.rollouts.values():
            for each in self._reconcilers:
                each.rollout_changed(rollout.key, rollout.cluster_key)
        for node in inventory.nodes.values():
            self._bkenode(node.key, None, node)
        return stack

    def _cluster(self, key: Key) -> None:
        for each in self._reconcilers:
            each.cluster_changed(key)

    def _machines(self, cluster: Key) -> None:
        for each in self._reconcilers:
            each.machines_changed(cluster)

    def _machine(self, key: Key, *versions: Machine | BKEMachine | None) -> None:
        for cluster in {each.cluster_key for each in versions if each}:
            self._machines(cluster)

    def _bkecluster(self, key: Key, old: BKECluster | None, new: BKECluster | None) -> None:
        if not (old and new) or _request(old) != _request(new) or _staging(old) != _staging(new):
            self._cluster(key)

    def _profile(self, key: Key, old: BKEHostProfile | None, new: BKEHostProfile | None) -> None:
        if not (old and new) or _request(old) != _request(new) or old.digest != new.digest:
            for cluster in {each.cluster_key for each in (old, new) if each}:
                self._cluster(cluster)

    def _pool(self, key: Key, old: BKENodePool | None, new: BKENodePool | None) -> None:
        if not (old and new) or _request(old) != _request(new):
            for each in self._reconcilers:
                each.pool_changed(key)

    def _rollout(self, key: Key, old: BKERollout | None, new: BKERollout | None) -> None:
        if old and new and (_request(old), old.is_open) == (_request(new), new.is_open):
            return
        versions = [each for each in (old, new) if each]
        cluster, spec = versions[0].cluster_key, versions[0].spec
        workers = self._inventory.by_cluster[cluster]
        if not any(each.is_in_force for each in versions):
            workers = frozenset()
        elif spec.workers.names:
            named = {*spec.workers.names, *(name for each in versions for name in each.spec.skip)}
            workers &= {Key(cluster.namespace, name) for name in named}
        for each in self._reconcilers:
            each.rollout_changed(key, cluster)
            for worker in workers:
                each.demand_changed(worker, cluster)

    def _bkenode(self, key: Key, old: BKENode | None, new: BKENode | None) -> None:
        for each in self._reconcilers:
            each.bkenode_changed(key, old, new)
        if old and not new and (workload := self._connections[old.cluster_key].workload):
            was_foreign = old.pin(names.PIN_CLUSTER) not in ("", workload.info.uid)
            if was_foreign:  # it has held up all the others
                self._cluster(old.cluster_key)

    def _node(self, cluster: Key, node: Node) -> None:
        named = self._inventory.by_node_name[cluster, node.name]
        for key in named | self._inventory.by_provider_id[node.provider_id]:
            for each in self._reconcilers:
                each.node_changed(key, cluster)

    def _access(self, namespace: str) -> None:
        for cluster in self._inventory.clusters.values():
            if cluster.key.namespace == namespace:
                self._cluster(cluster.key)

    def _secret(self, key: Key) -> None:
        for node in filter(None, map(self._inventory.nodes.get, self._inventory.by_secret[key])):
            for each in self._reconcilers:
                each.node_changed(node.key, node.cluster_key)


def _request(obj: BKECluster | BKENodePool | BKEHostProfile | BKERollout) -> object:
    """Return all but its status, which we write ourselves."""
    return obj.metadata.model_copy(update={"resource_version": ""})


def _staging(cluster: BKECluster) -> object:
    """Return the part of its status that the budget and the joins go by."""
    return cluster.status.canaries, cluster.status.profiles, cluster.status.stopped_changes
