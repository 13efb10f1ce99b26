"""Every replica's cached view of the BKE objects."""

import asyncio
import sys
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from bke_operator.api import names
from bke_operator.api.base import Key, Model, Object
from bke_operator.api.cluster import BKECluster
from bke_operator.api.node import BKENode
from bke_operator.api.pool import BKENodePool
from bke_operator.api.profile import BKEHostProfile
from bke_operator.api.record import parse
from bke_operator.api.rollout import BKERollout
from bke_operator.kube.cache import Cache
from bke_operator.kube.client import Client
from bke_operator.kube.resources import (
    BKE_CLUSTERS,
    BKE_NODES,
    BKE_POOLS,
    BKE_PROFILES,
    BKE_ROLLOUTS,
)
from bke_operator.management.cluster_api import ClusterApi
from bke_operator.management.credentials import Credentials

_REPEATED = ("conditions", "history")  # alike on the workers that have changed in the same second


class Inventory:
    def __init__(self, client: Client) -> None:
        self.nodes = Cache(client, BKE_NODES, _node)
        self.clusters = Cache(client, BKE_CLUSTERS, _cluster)
        self.pools = Cache(client, BKE_POOLS, _pool)
        self.profiles = Cache(client, BKE_PROFILES, BKEHostProfile.model_validate)
        self.rollouts = Cache(client, BKE_ROLLOUTS, _rollout)
        self.credentials = Credentials(client, (self.clusters, self.pools))
        self.cluster_api = ClusterApi(client)  # it runs by itself, and may find nothing to watch
        self.by_cluster = self.nodes.index(lambda node: [node.cluster_key])
        self.by_ip = self.nodes.index(lambda node: [node.spec.ip])
        self.by_pool = self.nodes.index(lambda node: filter(None, [node.pool_key]))
        self.by_node_name = self.nodes.index(
            lambda node: [(node.cluster_key, node.node_name)] if node.node_name else []
        )
        self.by_provider_id = self.nodes.index(
            lambda node: [] if node.pin(names.PIN_NODE) else [node.provider_id]
        )
        self._by_pinned_cluster = self.nodes.index(_pinned_cluster)
        self._profiles_by_cluster = self.profiles.index(lambda profile: [profile.cluster_key])
        self.by_secret = self.nodes.index(secrets_of)
        self._rollouts_by_cluster = self.rollouts.index(lambda rollout: [rollout.cluster_key])
        self._rollouts_in_force: dict[Key, tuple[BKERollout, ...]] = {}
        self.rollouts.listeners.append(lambda *_: self._rollouts_in_force.clear())
        self._caches: list[Cache[Any]] = [
            self.nodes,
            self.clusters,
            self.pools,
            self.profiles,
            self.rollouts,
        ]

    def workers(self, cluster: Key) -> list[BKENode]:
        members = map(self.nodes.get, self.by_cluster[cluster])
        return [node for node in members if node and not node.spec.is_control_plane]

    def pools_of(self, cluster: Key) -> list[BKENodePool]:
        return [pool for pool in self.pools.values() if pool.cluster_key == cluster]

    def profiles_of(self, cluster: Key) -> tuple[BKEHostProfile, ...]:
        return in_force(filter(None, map(self.profiles.get, self._profiles_by_cluster[cluster])))

    def all_rollouts(self, cluster: Key) -> list[BKERollout]:
        return list(filter(None, map(self.rollouts.get, self._rollouts_by_cluster[cluster])))

    def rollouts_of(self, cluster: Key) -> tuple[BKERollout, ...]:
        """Return the rollouts that a cluster's workers have to heed, the oldest first."""
        if cluster not in self._rollouts_in_force:
            self._rollouts_in_force[cluster] = heeded(self.all_rollouts(cluster))
        return self._rollouts_in_force[cluster]

    def pool_of(self, node: BKENode) -> BKENodePool | None:
        pool = self.pools.get(node.pool_key) if node.pool_key else None
        return pool if pool and pool.cluster_key == node.cluster_key else None

    def members(self, pool: BKENodePool) -> list[BKENode]:
        labelled = filter(None, map(self.nodes.get, sorted(self.by_pool[pool.key])))
        return [
            node
            for node in labelled
            if node.cluster_key == pool.cluster_key and not node.spec.is_control_plane
        ]

    def pinned_elsewhere(self, cluster: Key, uid: str) -> bool:
        """Tell whether any of a BKECluster's nodes belongs to a cluster other than `uid`."""
        pinned = self._by_pinned_cluster
        return pinned.count((cluster, None)) != pinned.count((cluster, uid))

    async def synced(self) -> None:
        for cache in self._caches:
            await cache.synced.wait()
        await self.credentials.synced()

    async def run(self) -> None:
        await asyncio.gather(self.credentials.run(), *(cache.run() for cache in self._caches))


def in_force(profiles: Iterable[BKEHostProfile]) -> tuple[BKEHostProfile, ...]:
    """Return the profiles that are not being deleted, in the order in which they are applied."""
    staying = (each for each in profiles if not each.metadata.deletion_timestamp)
    return tuple(sorted(staying, key=lambda each: each.key))


def heeded(rollouts: Iterable[BKERollout]) -> tuple[BKERollout, ...]:
    """Return the rollouts that are in force, the oldest first."""
    found = (each for each in rollouts if each.is_in_force)
    return tuple(sorted(found, key=lambda each: (each.metadata.creation_timestamp or "", each.key)))


def secrets_of(node: BKENode) -> list[Key]:
    bastion = node.spec.bastion
    refs = (node.spec.credentials_secret_ref, bastion and bastion.credentials_secret_ref)
    return [Key(node.metadata.namespace, ref.name) for ref in refs if ref]


def _pinned_cluster(node: BKENode) -> list[tuple[Key, str | None]]:
    uid = node.pin(names.PIN_CLUSTER)
    return [(node.cluster_key, uid), (node.cluster_key, None)] if uid else []


def _node(obj: Object) -> BKENode:
    """Parse a BKENode for the cache, without others' annotations.

    That of kubectl alone is as large as the rest of the object.
    """
    annotations = obj["metadata"].get("annotations", {})
    ours = {
        key: value
        for key, value in annotations.items()
        if key.startswith(names.GROUP) or key in (names.PAUSED, names.MOVED)
    }
    parse(ours.get(names.NODE_RECORD, "{}"))  # one from a later release is left alone
    metadata = obj["metadata"] | {"annotations": ours, "managedFields": None}
    node = BKENode.model_validate(_interned(obj | {"metadata": metadata}))
    shared = {name: tuple(map(_shared, getattr(node.status, name))) for name in _REPEATED}
    return node.model_copy(update={"status": node.status.model_copy(update=shared)})


def _interned(value: Any) -> Any:
    """Return a value with all its strings interned.

    Thousands of BKENodes are held, and most of their words are the same.
    """
    if isinstance(value, dict):
        return {sys.intern(key): _interned(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(_interned, value))
    return sys.intern(value) if isinstance(value, str) else value


@lru_cache(maxsize=1024)
def _shared(part: Model) -> Model:
    """Return the first part that was equal to this one, so that equal parts are held once."""
    return part


def _cluster(obj: Object) -> BKECluster:
    return BKECluster.model_validate(obj, by_name=False)  # `dry_run` is no field, merely kept


def _pool(obj: Object) -> BKENodePool:
    """Parse a pool for the cache. One whose addresses or record cannot be read is left alone."""
    pool = BKENodePool.model_validate(obj)
    _ = pool.addresses, pool.record
    return pool


def _rollout(obj: Object) -> BKERollout:
    """Parse a rollout for the cache. One whose record cannot be read is left alone."""
    rollout = BKERollout.model_validate(obj)
    _ = rollout.record
    return rollout
