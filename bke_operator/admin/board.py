"""The progress of chosen workers, and of all that they wait for, kept current by watches."""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from datetime import datetime
from typing import Any

from bke_operator.admin import access, outcomes
from bke_operator.admin.outcomes import Outcome, Unfinished
from bke_operator.admin.progress import Report, Selection, progress_of
from bke_operator.api.base import Key
from bke_operator.api.cluster import BKECluster
from bke_operator.api.node import BKENode
from bke_operator.api.pool import BKENodePool
from bke_operator.api.profile import BKEHostProfile
from bke_operator.api.rollout import BKERollout
from bke_operator.kube.cache import Cache
from bke_operator.kube.client import ApiError, Client, NotFound
from bke_operator.kube.resources import (
    BKE_CLUSTERS,
    BKE_NODES,
    BKE_POOLS,
    BKE_PROFILES,
    BKE_ROLLOUTS,
    Resource,
)
from bke_operator.provisioners.plan import select

SPECS = (BKE_ROLLOUTS, BKE_CLUSTERS, BKE_POOLS, BKE_PROFILES)  # all that a worker may wait for
_LAG_SECONDS = 3  # by which their status may trail those of the workers


class Board:
    def __init__(self, client: Client, chosen: Selection) -> None:
        self._chosen, namespace = chosen, chosen.namespace
        self._is_narrowed = bool(chosen.names or chosen.labels)
        self.nodes = Cache(
            client, BKE_NODES, BKENode.model_validate, namespace, labelSelector=chosen.labels
        )
        self.rollouts = Cache(client, BKE_ROLLOUTS, BKERollout.model_validate, namespace)
        self._clusters = Cache(client, BKE_CLUSTERS, BKECluster.model_validate, namespace)
        self._pools = Cache(client, BKE_POOLS, BKENodePool.model_validate, namespace)
        self._profiles = Cache(client, BKE_PROFILES, BKEHostProfile.model_validate, namespace)
        self.caches: dict[Resource, Cache[Any]] = {
            BKE_NODES: self.nodes,
            BKE_ROLLOUTS: self.rollouts,
            BKE_CLUSTERS: self._clusters,
            BKE_POOLS: self._pools,
            BKE_PROFILES: self._profiles,
        }
        self._changed = asyncio.Event()
        self._trails_until = time.monotonic() + _LAG_SECONDS
        self._awaited: set[str] = set()  # the rollouts that have been seen under way
        self.nodes.listeners.append(self._node_changed)
        for cache in self.caches.values():
            cache.listeners.append(lambda *_: self._changed.set())

    def read(self, now: datetime) -> Report:
        self._changed.clear()
        nodes = sorted(filter(self._chosen.has, self.nodes.values()), key=lambda node: node.key)
        workers = defaultdict[Key, list[BKENode]](list)
        for node in nodes:
            workers[node.cluster_key].append(node)
        unfinished, owing = [], set()
        for rollout in sorted(self.rollouts.values(), key=lambda each: each.key):
            if rollout.is_open or rollout.id in self._awaited:
                left = self._left(rollout, workers[rollout.cluster_key])
                if rollout.is_open and not rollout.record.automatic:
                    owing |= {key for key in left if key.name not in rollout.spec.skip}
                if left or not self._is_narrowed:
                    unfinished.append(self._of_rollout(rollout))
        unfinished += self._of_specs(workers)
        rows = [progress_of(node, now, is_asked=node.key in owing) for node in nodes]
        return Report(rows, list(map(self._unless_outdated, filter(None, unfinished))))

    async def changed(self, within: float) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._changed.wait(), within)

    def _left(self, rollout: BKERollout, workers: Sequence[BKENode]) -> set[Key]:
        """Return those of the workers for which a rollout has something left to do."""
        if rollout.record.automatic:
            status = rollout.status
            named = {*status.active, *(each.worker for each in status.exceptions)}
            return {node.key for node in workers if node.key.name in named}
        return {
            node.key
            for node in workers
            if rollout.is_for(node)
            and (not (verdict := node.record.verdicts.get(rollout.id)) or verdict.result.is_failure)
        }

    def _of_rollout(self, rollout: BKERollout) -> Unfinished | None:
        """Judge a rollout that we wait for.

        A cancel counts as a failure, unless the specs took the rollout back.
        """
        self._awaited.add(rollout.id)
        is_outdated = rollout.record.automatic and not (rollout.is_open or rollout.spec.cancelled)
        return None if is_outdated else outcomes.of_rollout(rollout)

    def _of_specs(self, workers: dict[Key, list[BKENode]]) -> Iterator[Unfinished | None]:
        for cluster in sorted(self._clusters.values(), key=lambda each: each.key):
            if own := workers[cluster.key]:
                yield outcomes.of_cluster(cluster, own if self._is_narrowed else ())
        for profile in sorted(self._profiles.values(), key=lambda each: each.key):
            of, own = self._clusters.get(profile.cluster_key), workers[profile.cluster_key]
            if of and any(select((profile,), node, of.spec) for node in own):
                yield outcomes.of_profile(profile)
        for pool in sorted(self._pools.values(), key=lambda each: each.key):
            if not self._chosen.names and self._is_whole(pool, workers[pool.cluster_key]):
                yield outcomes.of_pool(pool)

    def _is_whole(self, pool: BKENodePool, workers: Sequence[BKENode]) -> bool:
        """Tell whether the labels choose all the workers that a pool has so far."""
        chosen = sum(node.pool_key == pool.key for node in workers)
        return not self._chosen.labels or 0 < chosen >= (pool.status.replicas or 0)

    def _node_changed(self, _: Key, old: BKENode | None, new: BKENode | None) -> None:
        if old and new and old.status.state != new.status.state:
            self._trails_until = time.monotonic() + _LAG_SECONDS

    def _unless_outdated(self, found: Unfinished) -> Unfinished:
        """Count a failure as pending for a moment after a retry.

        A status may still tell of what its worker has got past.
        """
        if found.outcome is Outcome.FAILED and time.monotonic() < self._trails_until:
            return replace(found, outcome=Outcome.PENDING)
        return found


@asynccontextmanager
async def board(
    client: Client, chosen: Selection, needed: Sequence[Resource] = ()
) -> AsyncIterator[Board]:
    """Watch the workers, the `needed` kinds, and the rollouts if this user may read them."""
    chosen = replace(chosen, namespace=await access.scope(client, chosen.namespace))
    found, kinds = Board(client, chosen), []
    for kind in dict.fromkeys((BKE_NODES, *needed, BKE_ROLLOUTS)):
        query = {"limit": "1", "labelSelector": chosen.labels if kind is BKE_NODES else ""}
        try:  # a cache would retry a refusal for ever
            await client.request("GET", kind.path(chosen.namespace), None, query)
            kinds.append(kind)
        except ApiError as error:
            if kind is BKE_NODES or kind in needed:
                if isinstance(error, NotFound):
                    await access.require_installation(client)
                raise
    watches = [asyncio.create_task(found.caches[kind].run()) for kind in kinds]
    try:
        for kind in kinds:
            await found.caches[kind].synced.wait()
        yield found
    finally:
        for watch in watches:
            watch.cancel()
        await asyncio.wait(watches)
