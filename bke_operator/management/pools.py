"""Changing a pool, which its reconciler, a removal and the autoscaler all do."""

from collections.abc import Callable

from bke_operator.api import names
from bke_operator.api.base import Key, Object
from bke_operator.api.pool import BKENodePool, PoolRecord
from bke_operator.kube.cache import Cache
from bke_operator.kube.client import Client, Conflict
from bke_operator.kube.resources import BKE_POOLS


async def change_pool(
    client: Client, pools: Cache[BKENodePool], key: Key, patch_for: Callable[[BKENodePool], Object]
) -> BKENodePool | None:
    """Read a pool live and patch it by compare-and-swap, until that succeeds.

    Return None if there is no such pool.
    """
    while obj := await client.get(BKE_POOLS, key):
        pool = pools.remember(obj)
        if not (patch := patch_for(pool)):
            return pool
        try:
            return await swap(client, pools, pool, patch)
        except Conflict:
            continue
    return None


async def swap(
    client: Client, pools: Cache[BKENodePool], pool: BKENodePool, patch: Object
) -> BKENodePool:
    """Patch a pool, and raise Conflict if it has changed since it was read."""
    metadata = patch.get("metadata", {}) | {"resourceVersion": pool.metadata.resource_version}
    return pools.remember(await client.patch(BKE_POOLS, pool.key, patch | {"metadata": metadata}))


def recording(record: PoolRecord, **others: None) -> Object:
    """Return the patch that stores a record, and removes these other annotations."""
    return {"metadata": {"annotations": {names.NODE_RECORD: str(record), **others}}}
