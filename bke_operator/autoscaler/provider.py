"""The answers. A node group is a pool that has `autoscaling`, and an instance one of its BKENodes.

Every replica gives them, since nothing is kept here: a change is one compare-and-swap on a pool.
"""

import asyncio
from collections.abc import Callable

from bke_operator.api import names
from bke_operator.api.base import Key, Object
from bke_operator.api.errors import Error
from bke_operator.api.node import BKENode
from bke_operator.api.pool import GPU_LABEL, BKENodePool
from bke_operator.autoscaler import messages_pb2 as m
from bke_operator.autoscaler.limits import Limits
from bke_operator.autoscaler.template import template_node
from bke_operator.kube.client import Client
from bke_operator.management.inventory import Inventory
from bke_operator.management.pools import change_pool, recording

_OTHER_ERROR = 99


class Provider:
    def __init__(self, client: Client, inventory: Inventory, cluster: Key) -> None:
        self._client, self._inventory, self._cluster = client, inventory, cluster
        self._removing = asyncio.Lock()  # all pools draw on the workers beyond minWorkers

    async def nothing(self, _: m.Empty) -> m.Empty:
        return m.Empty()

    async def gpu_label(self, _: m.Empty) -> m.Text:
        """Return the label that marks a Node with a GPU.

        The autoscaler asks only once, so the answer cannot depend on today's pools.
        """
        return m.Text(text=GPU_LABEL)

    async def groups(self, _: m.Empty) -> m.Groups:
        return m.Groups(groups=[self._group(pool) for pool in self._pools().values()])

    async def group_for_node(self, request: m.AboutNode) -> m.Groups:
        """Return a Node's group, or an empty one if it has none.

        A list of one is, on the wire, a single field.
        """
        node = self._bkenode(request.node)
        pool = self._inventory.pool_of(node) if node else None
        return m.Groups(groups=[self._group(pool) if pool and pool.spec.autoscaling else m.Group()])

    async def target_size(self, request: m.AboutGroup) -> m.Size:
        return m.Size(size=self._limits(self._pool(request.id)).target)

    async def instances(self, request: m.AboutGroup) -> m.Instances:
        pool = self._pool(request.id)
        leaving, failed = set(pool.record.leaving), pool.record.reasons
        limits = self._limits(pool)

        def status(node: BKENode) -> m.InstanceStatus:
            if node.deleting or node.spec.ip in leaving:
                return m.InstanceStatus(state=m.DELETING)
            if node.status.node_ref:
                return m.InstanceStatus(state=m.RUNNING)
            failure = node.status.last_failure
            # While the pool has another host to try, the autoscaler need not give up on it.
            if failure and node.spec.ip in failed and limits.usable < limits.target:
                error = m.InstanceError(
                    code=failure.reason, message=failure.message, error_class=_OTHER_ERROR
                )
                return m.InstanceStatus(state=m.CREATING, error=error)
            return m.InstanceStatus(state=m.CREATING)

        members = self._inventory.members(pool)
        return m.Instances(
            instances=[m.Instance(id=n.provider_id, status=status(n)) for n in members]
        )

    async def template(self, request: m.AboutGroup) -> m.Template:
        pool = self._pool(request.id)
        node = template_node(pool, self._inventory.clusters.get(pool.cluster_key))
        return m.Template(node=node, node_bytes=node.SerializeToString())

    async def increase(self, request: m.Resize) -> m.Empty:
        def patch_for(limits: Limits) -> Object:
            if request.delta <= 0:
                raise Error(f"delta is {request.delta}; it must be above 0")
            if (size := limits.target + request.delta) > limits.asked.max:
                raise Error(f"{size} is above the pool's autoscaling.max of {limits.asked.max}")
            if size > limits.max:
                raise Error(f"the pool can have only {limits.max} workers now; its status says why")
            return {"spec": {"replicas": size}}

        return await self._change(request.id, patch_for)

    async def decrease(self, request: m.Resize) -> m.Empty:
        """Lower a pool's count. This withdraws a request for hosts, and never removes a worker."""

        def patch_for(limits: Limits) -> Object:
            if request.delta >= 0:
                raise Error(f"delta is {request.delta}; it must be below 0")
            workers = sum(bool(node.pin(names.PIN_NODE)) for node in limits.staying)
            if (size := limits.target + request.delta) < workers:
                raise Error(f"{size} is below the pool's {workers} workers; name those to delete")
            return {"spec": {"replicas": size}}

        await self._inventory.nodes.refresh()
        return await self._change(request.id, patch_for)

    async def delete_nodes(self, request: m.Removal) -> m.Empty:
        """Have a pool give up these Nodes.

        One write lowers the count and names the nodes, so no others are chosen in between.
        """

        def patch_for(limits: Limits) -> Object:
            pool, named = limits.pool, set()
            for name in request.nodes:
                node = self._bkenode(name)
                if not node or node.pool_key != pool.key:
                    raise Error(f"Node {name.name} ({name.provider_id}) is not in {pool.key.name}")
                named.add(node.key)
            if not (going := [node for node in limits.staying if node.key in named]):
                return {}
            if obstacle := limits.obstacle_to_removing(going):
                raise Error(obstacle)
            leaving = sorted({*pool.record.leaving, *(node.spec.ip for node in going)})
            record = pool.record.but(leaving=tuple(leaving))
            return recording(record) | {"spec": {"replicas": limits.target - len(going)}}

        async with self._removing:
            await self._inventory.nodes.refresh()
            return await self._change(request.id, patch_for)

    async def _change(self, name: str, patch_for: Callable[[Limits], Object]) -> m.Empty:
        def checked(pool: BKENodePool) -> Object:
            if not pool.spec.autoscaling or pool.cluster_key != self._cluster:
                raise self._unknown(name)
            return patch_for(self._limits(pool))

        key = self._pool(name).key
        if not await change_pool(self._client, self._inventory.pools, key, checked):
            raise self._unknown(name)
        return m.Empty()

    def _pools(self) -> dict[str, BKENodePool]:
        pools = self._inventory.pools_of(self._cluster)
        return {pool.key.name: pool for pool in pools if pool.spec.autoscaling}

    def _pool(self, name: str) -> BKENodePool:
        if not (pool := self._pools().get(name)):
            raise self._unknown(name)
        return pool

    def _unknown(self, name: str) -> Error:
        return Error(f"BKECluster {self._cluster} has no pool {name[:63]!r} with spec.autoscaling")

    def _group(self, pool: BKENodePool) -> m.Group:
        limits = self._limits(pool)
        return m.Group(
            id=pool.key.name, min_size=limits.min, max_size=limits.max, debug=str(pool.key)
        )

    def _limits(self, pool: BKENodePool) -> Limits:
        return Limits.of(pool, self._inventory)

    def _bkenode(self, given: m.NodeName) -> BKENode | None:
        """Find the BKENode that the autoscaler means.

        A kubelet chooses its providerID, so the name must agree. The autoscaler calls an instance
        that has no Node yet by its providerID.
        """
        inventory = self._inventory
        keys = inventory.by_node_name[self._cluster, given.name]
        keys |= inventory.by_ip[names.ip_in(given.name or given.provider_id)]
        for node in filter(None, map(inventory.nodes.get, keys)):
            if node.cluster_key == self._cluster and given.provider_id in ("", node.provider_id):
                return node
        return None
