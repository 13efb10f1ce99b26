"""The BKENode that an attempt works on, as it is by now: its pins, its record and its turn."""

from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass
from datetime import datetime

from bke_operator.api import names
from bke_operator.api.base import Key, Object, SecretRef
from bke_operator.api.cluster import BKECluster, ClusterSpec
from bke_operator.api.node import BKENode
from bke_operator.api.pool import BKENodePool
from bke_operator.api.record import Purpose, Record
from bke_operator.api.rollout import BKERollout, RolloutRecord
from bke_operator.controllers.context import Context
from bke_operator.controllers.disruption.deletions import Deletions
from bke_operator.controllers.disruption.ledger import Change, Ledger
from bke_operator.controllers.disruption.member import Demand, Member, Standing
from bke_operator.controllers.proof.watch import Cohort
from bke_operator.controllers.wait import Wait
from bke_operator.controllers.worker import probing
from bke_operator.controllers.worker.observation import Observation
from bke_operator.management.pools import change_pool, recording
from bke_operator.management.secrets import read_referred
from bke_operator.workload.connection import Workload
from bke_operator.workload.nodes import Node


@dataclass(frozen=True)
class Handle:
    _context: Context
    _began: BKENode

    @property
    def latest(self) -> BKENode:
        return self._context.store.latest(self._began)

    @property
    def record(self) -> Record:
        return self.latest.record

    @property
    def cluster(self) -> ClusterSpec:
        cluster = self._context.inventory.clusters.get(self._began.cluster_key)
        return cluster.spec if cluster else ClusterSpec()

    def now(self) -> datetime:
        return self._context.now()

    def require_lead(self) -> None:
        """Raise unless this replica still leads. Call it before changing anything else."""
        self._context.store.require_lead()

    async def annotate(self, annotations: Mapping[str, str | None]) -> None:
        await self._context.store.annotate(self._began, dict(annotations))

    async def change(
        self,
        change: Callable[[Record], Record],
        annotations: Mapping[str, str | None] | None = None,
    ) -> Record:
        """Change the record, and with the same write these annotations. None removes one."""
        store = self._context.store
        return (await store.change_record(self._began, change, dict(annotations or {}))).record

    @asynccontextmanager
    async def naming(self, name: str) -> AsyncIterator[frozenset[Key]]:
        """Yield the BKENodes that have this Node name. No other can pin it meanwhile."""
        cluster = self._began.cluster_key
        async with self._context.lock(cluster, name):
            yield self._context.inventory.by_node_name[cluster, name]

    async def reread_cluster(self) -> None:
        """Read its BKECluster live, so that a pause or a limit that was just set counts."""
        await self._context.cluster_reads.get(self._began.cluster_key)

    async def secret(self, ref: SecretRef | None) -> Mapping[str, str]:
        return await read_referred(self._context.client, self._began.key.namespace, ref)

    async def closed_gate(self) -> str:
        return await self._context.closed_gate(self._began.cluster_key)

    def member(self) -> Member:
        return self._context.member(self.latest)

    def wants(self, purpose: Purpose) -> bool:
        """Tell whether this is still due. A cancel counts from the moment at which it is stored."""
        return bool(self.member().demand(purpose))

    def wait_for(self, member: Member, demand: Demand) -> Wait | None:
        """Ask the budget again what this demand has to wait for.

        What it granted may have been a while ago.
        """
        seen = self._context.observe(self.latest)
        if not seen.cluster or seen.blocker:
            return seen.blocker or seen.out_of_reach
        return self._context.budget(seen.cluster).wait_for(member, demand)

    def may_begin(self, purpose: Purpose) -> bool:
        demand = (member := self.member()).demand(purpose)
        return bool(demand and not self.wait_for(member, demand))

    async def next_moves(self) -> None:
        """Wait until something has changed for a worker of its cluster."""
        await self._context.moves[self._began.cluster_key].wait()

    def others_move_pods(self) -> bool:
        notable = self._ledger.notable.values()
        return any(each.moves_pods and not each.is_preparing for each in notable)

    def taking_turn(self) -> AbstractAsyncContextManager[None]:
        """Keep every other worker of the same Kubernetes cluster from beginning meanwhile."""
        return self._context.lock(Key("", self._context.identity(self._began.cluster_key)), "/turn")

    def is_stopped(self, purpose: Purpose) -> bool:
        """Tell whether the change that it is about to get has failed on another worker."""
        member, cluster = (
            self.member(),
            self._context.inventory.clusters.get(self._began.cluster_key),
        )
        demand = member.demand(purpose)
        return bool(demand and cluster and self._context.budget(cluster).is_stopped(member, demand))

    def cohort(self, workload: Workload, change: Change) -> Cohort:
        cluster = self._context.inventory.clusters.get(self._began.cluster_key)
        return self._context.cohort(cluster or BKECluster(), workload, change)

    async def condemn(self, worker: Key, change: Change, harm: str) -> None:
        await self._context.condemn(worker, change, harm, stops=True)

    def has_successor(self, change: Change) -> bool:
        """Tell whether another worker stands in line for the same change."""
        return self._ledger.is_awaited(change)

    @property
    def deletions(self) -> Deletions:
        return self._ledger.deletions

    def neighbours(self) -> Iterator[Observation]:
        """Yield the workers to compare this one with: Ready, left alone, and open to a login."""
        context, members = self._context, self._ledger.members
        for key in sorted(members.keys() - {self._began.key}, reverse=True):
            member, node = members[key], context.inventory.nodes.get(key)
            is_as_before = (not member.disruption or member.is_preparing) and not member.probations
            if node and member.ready and is_as_before:
                seen = context.observe(node)
                is_shut = (
                    probing.is_rejected(seen) or (key, probing.login(seen)) in context.closed_logins
                )
                if seen.is_in_play and not (is_shut or seen.blocker or seen.awaits_proof):
                    yield seen

    def pass_over(self, neighbour: Observation) -> None:
        """Leave a neighbour alone that has not let us in, since each try may count against us."""
        self._context.closed_logins.add((neighbour.node.key, probing.login(neighbour)))

    def labels_to_come(self, nodes: Iterable[Node]) -> Iterator[tuple[Node, Mapping[str, str]]]:
        """Yield each Node with the labels that it is to have by the specs."""
        context = self._context
        for node in nodes:
            keys = context.inventory.by_node_name[self._began.cluster_key, node.name]
            own = next(filter(None, map(context.inventory.nodes.get, keys)), None)
            wanted = own and context.observe(own).metadata.labels_on(node, own.record.owned)
            yield node, wanted or node.labels

    @property
    def _ledger(self) -> Ledger:
        return self._context.ledger(self._began.cluster_key)

    def open_rollouts(self) -> dict[str, BKERollout]:
        """Return its cluster's rollouts that have not ended, by their ids."""
        rollouts = self._context.inventory.rollouts_of(self._began.cluster_key)
        return {each.id: each for each in rollouts if each.is_open}

    def rollouts(self, purpose: Purpose) -> tuple[str, ...]:
        """Return the ids of the rollouts that this work on the worker would answer."""
        disruption, name = self.record.disruption, self._began.key.name
        committed = (disruption and disruption.rollouts) or ()  # a skip came too late for these
        wanted = {
            key: each
            for key, each in self.open_rollouts().items()
            if each.spec.operation == purpose and (key in committed or name not in each.spec.skip)
        }
        member = self.member() if wanted else Member(self._began.key)
        demand, shares = member.demand(purpose), member.shares
        first = self.rollout_named(demand.rollout) if demand else None
        unanswered = (Standing.WAITING, Standing.ACTIVE, Standing.FAILED)
        alike = [key for key, r in wanted.items() if not first or r.spec.patch == first.spec.patch]
        alike.sort(key=lambda key: not first or key != first.id)
        return tuple(key for key in alike if key in shares and shares[key].standing in unanswered)

    def rollout(self, purpose: Purpose) -> BKERollout | None:
        """Return the first of those, whose settings this work goes by."""
        disruption = self.record.disruption
        ids = (disruption and disruption.rollouts) or self.rollouts(purpose)
        every = self._context.inventory.all_rollouts(self._began.cluster_key)
        return next((each for each in every if each.id in ids[:1]), None)

    def rollout_named(self, name: str) -> BKERollout | None:
        return self._context.inventory.rollouts.get(self._began.key._replace(name=name))

    async def change_rollout(
        self, rollout: BKERollout, change: Callable[[BKERollout], RolloutRecord]
    ) -> None:
        await self._context.store.change_rollout_record(rollout, change)

    @property
    def is_skipped(self) -> bool:
        """Whether a rollout that its disruption is for no longer waits for it."""
        disruption, rollouts = self.record.disruption, self.open_rollouts()
        own = filter(None, map(rollouts.get, (disruption and disruption.rollouts) or ()))
        return any(self._began.key.name in each.spec.skip for each in own)

    async def is_unchanged(self) -> bool:
        """Tell, by a live read, whether all that decides what its deletion means is the same."""
        live = await self._context.store.live(self._began.key)
        return bool(live and _deletion(live) == _deletion(self._began))

    async def is_orphaned(self) -> bool:
        return await self._context.is_orphaned(self._began)

    async def set_aside(self) -> None:
        """Tell its pool that the host is left unclean."""

        def patch_for(pool: BKENodePool) -> Object:
            unclean = tuple(sorted({*pool.record.unclean, self._began.spec.ip}))
            return recording(pool.record.but(unclean=unclean))

        if key := self._began.pool_key:
            self.require_lead()
            await change_pool(self._context.client, self._context.inventory.pools, key, patch_for)

    async def let_go(self) -> None:
        """Free its IP, and drop the finalizer."""
        context, key = self._context, self._began.key
        await context.claims.release(self._began)
        node = context.inventory.nodes.get(key)
        if node and node.metadata.uid == self._began.metadata.uid:
            others = [name for name in node.metadata.finalizers if name != names.FINALIZER]
            await context.store.patch(node, {"finalizers": others}, exact=True)
            # Or the next reconcile would start all over, from a stale cache.
            await context.inventory.nodes.until(key, lambda now: now != node)


def _deletion(node: BKENode) -> tuple[object, ...]:
    paused = names.PAUSED in node.metadata.annotations
    return node.metadata.uid, node.retained, node.pin(names.PIN_NODE), paused
