"""How far a pool can really shrink and grow.

The autoscaler believes the limits that it is told. It drains a Node before it asks for its removal,
and it waits a quarter of an hour for a Node before it tries another pool.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from bke_operator.api import names
from bke_operator.api.node import BKENode
from bke_operator.api.pool import Autoscaling, BKENodePool
from bke_operator.api.states import State
from bke_operator.management.inventory import Inventory


@dataclass(frozen=True)
class Limits:
    pool: BKENodePool
    asked: Autoscaling
    staying: Sequence[BKENode]
    paused: bool
    spare: int | None  # how many Ready workers the cluster has beyond its minWorkers, if it has any

    @classmethod
    def of(cls, pool: BKENodePool, inventory: Inventory) -> Self:
        assert pool.spec.autoscaling
        cluster = inventory.clusters.get(pool.cluster_key)
        pools = (pool, *inventory.pools_of(pool.cluster_key))
        leaving = {ip for each in pools for ip in each.record.leaving}

        def stays(node: BKENode) -> bool:
            return not node.deleting and node.spec.ip not in leaving

        paused = not cluster or cluster.paused or cluster.spec.dry_run
        spare = None
        if cluster and cluster.spec.min_workers:
            ready = _ready(list(filter(stays, inventory.workers(pool.cluster_key))))
            spare = max(ready - cluster.spec.min_workers, 0)
        return cls(
            pool=pool,
            asked=pool.spec.autoscaling,
            staying=list(filter(stays, inventory.members(pool))),
            paused=paused or names.PAUSED in pool.metadata.annotations,
            spare=spare,
        )

    @property
    def target(self) -> int:
        return self.pool.wanted([node.spec.ip for node in self.staying])

    @property
    def usable(self) -> int:
        return self.pool.status.usable_addresses or 0

    @property
    def min(self) -> int:
        """The least size that the autoscaler is told.

        No floor lifts this above the target, or the autoscaler would add Nodes to reach it.
        """
        floor = sum(self._is_kept(node) for node in self.staying)
        if self.paused:
            floor = self.target
        elif self.spare is not None and self.spare < _ready(self.staying):
            floor = max(floor, self.target - self.spare)
        return min(max(self.asked.min, min(floor, self.target)), self.max)

    @property
    def max(self) -> int:
        reachable = self.target if self.paused else max(self.usable, self.target)
        return min(self.asked.max, reachable)

    def obstacle_to_removing(self, nodes: Sequence[BKENode]) -> str:
        """Say what would hold this removal. After a refusal, the autoscaler lifts its taint."""
        if (size := self.target - len(nodes)) < self.asked.min:
            return f"{size} is below the pool's autoscaling.min of {self.asked.min}"
        if self.paused:
            return f"pool {self.pool.key.name} or its cluster is paused, and removes no worker"
        if kept := next(filter(self._is_kept, nodes), None):
            return f"BKENode {kept.key} is paused, in maintenance or to be retained, so it stays"
        if self.spare is not None and _ready(nodes) > self.spare:
            return "fewer Ready workers would be left than the BKECluster's minWorkers"
        return ""

    @staticmethod
    def _is_kept(node: BKENode) -> bool:
        in_hand = node.spec.maintenance or names.PAUSED in node.metadata.annotations
        return in_hand or (node.retained and bool(node.status.node_ref))


def _ready(nodes: Sequence[BKENode]) -> int:
    return sum(node.status.state == State.READY for node in nodes)
