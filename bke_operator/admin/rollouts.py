"""Finding a BKERollout, and pausing, resuming, retrying, skipping in and cancelling it."""

import asyncio
import time
from collections.abc import Callable, Sequence

from bke_operator.admin import access
from bke_operator.admin.waiting import POLL_SECONDS
from bke_operator.api import names, remedies
from bke_operator.api.base import Object
from bke_operator.api.cluster import BKECluster
from bke_operator.api.errors import Error
from bke_operator.api.node import BKENode
from bke_operator.api.rollout import BKERollout
from bke_operator.api.wording import listed
from bke_operator.kube.client import Client, Conflict
from bke_operator.kube.resources import BKE_CLUSTERS, BKE_NODES, BKE_ROLLOUTS

_RETRY = {"annotations": {names.RETRY: ""}}


async def every(client: Client, namespace: str) -> list[BKERollout]:
    """Return the rollouts, the oldest first."""
    await access.require_installation(client)
    namespace = await access.scope(client, namespace)
    found = map(BKERollout.model_validate, await client.items(BKE_ROLLOUTS, namespace))
    return sorted(found, key=lambda each: (each.metadata.creation_timestamp or "", each.key))


async def find(client: Client, namespace: str, name: str, *, or_last: bool = False) -> BKERollout:
    """Return the rollout of this name; with none, the one under way, `or_last` that has ended."""
    stored, where = await every(client, namespace), namespace and f" in namespace {namespace}"
    found = [each for each in stored if (each.key.name == name if name else each.is_open)]
    found = found or (stored[-1:] if or_last and not name else [])
    if not found:
        what = f"BKERollout {name}" if name else "rollout under way"
        raise Error(f"there is no {what}{where}; `bke-operator rollout list` shows them all")
    if len(found) > 1:
        remedy = "choose with -n" if name else "name one"
        raise Error(f"that may be any of {listed(str(each.key) for each in found)}; {remedy}")
    return found[0]


async def follow(
    client: Client, rollout: BKERollout, until: Callable[[BKERollout], bool], seconds: float
) -> BKERollout:
    """Return a rollout as it is once something holds of it, or after these seconds."""
    deadline = time.monotonic() + seconds
    while not until(rollout) and time.monotonic() < deadline:
        await asyncio.sleep(POLL_SECONDS)
        if not (stored := await client.get(BKE_ROLLOUTS, rollout.key)):
            raise Error(f"BKERollout {rollout.key} has been deleted")
        rollout = BKERollout.model_validate(stored)
    return rollout


async def pause(client: Client, rollout: BKERollout) -> BKERollout:
    return await _change(client, _open(rollout), {"paused": True})


async def resume(client: Client, rollout: BKERollout) -> BKERollout:
    if not _open(rollout).spec.paused:
        retry = remedies.command("rollout retry", rollout.key)
        raise Error(f"{rollout.key} is not paused; if it has stopped, run {retry}")
    return await _change(client, rollout, {"paused": False})


async def retry(client: Client, rollout: BKERollout) -> BKERollout:
    """Try again what has failed; or take back what an automatic one that has ended holds back."""
    if rollout.is_in_force and not rollout.is_open:
        return await _change(client, rollout, {"cancelled": False, "skip": []})
    return await _change(client, _open(rollout), {}, _RETRY)


async def cancel(client: Client, rollout: BKERollout) -> BKERollout:
    return await _change(client, _open(rollout), {"cancelled": True})


async def skip(client: Client, rollout: BKERollout, workers: Sequence[str]) -> BKERollout:
    """Leave workers out. One that is not part of it may be named too, to stop waiting for it."""
    cluster = await client.get(BKE_CLUSTERS, rollout.cluster_key)
    stops = BKECluster.model_validate(cluster).status.stopped_changes if cluster else ()
    known = rollout.named | {stop.worker for stop in stops}
    for name in set(workers) - known:
        stored = await client.get(BKE_NODES, rollout.key._replace(name=name))
        if not (stored and BKENode.model_validate(stored).cluster_key == rollout.cluster_key):
            see = remedies.command("rollout status", rollout.key)
            raise Error(f"its cluster has no BKENode {name}; {see} names those that hold it up")
    while True:
        skipped = sorted({*_open(rollout).spec.skip, *workers})
        version = {"resourceVersion": rollout.metadata.resource_version}
        try:
            return await _change(client, rollout, {"skip": skipped}, version)
        except Conflict:
            rollout = await find(client, *rollout.key)


def _open(rollout: BKERollout) -> BKERollout:
    if not rollout.is_open:
        raise Error(f"{rollout.key} has ended. {rollout.status.message}")
    return rollout


async def _change(
    client: Client, rollout: BKERollout, spec: Object, metadata: Object | None = None
) -> BKERollout:
    patch = {"metadata": {"uid": rollout.metadata.uid, **(metadata or {})}, "spec": spec}
    return BKERollout.model_validate(await client.patch(BKE_ROLLOUTS, rollout.key, patch))
