"""The last version and settings that all workers had, for hosts that join meanwhile. It is pure.

They are kept in the BKECluster's `status.provedSettings`. Format 1 is `Snapshot` as JSON, whose
`data` is zlib in base64 of the parts of the spec that an update brings, and of the profiles.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Literal

from bke_operator.api import names, remedies, tables
from bke_operator.api.base import Model, Object
from bke_operator.api.cluster import BKECluster, ClusterSpec
from bke_operator.api.packing import pack, unpack
from bke_operator.api.profile import BKEHostProfile
from bke_operator.api.record import Purpose
from bke_operator.controllers.worker.observation import Observation
from bke_operator.provisioners.plan import change_of

_LARGEST = 128 << 10
_SETTINGS = ("clusterConfig", "cluster")
_VERSION = (*_SETTINGS, "kubernetesVersion")
_PARTS = (
    *((name,) for name in ("containerd", "proxy", "registries", "hostAliases")),
    *(("artifacts", name) for name in ("runcVersion", "cniVersion")),
    *((*_SETTINGS, n) for n in ("containerRuntime", "containerdVersion", "imageRepo", "kubelet")),
)


class Snapshot(Model):
    format: Literal[1] = 1
    version: str | None = None
    digest: str = ""  # of the settings in `data`
    data: str = ""


def advanced(
    cluster: BKECluster, profiles: Sequence[BKEHostProfile], has: Collection[Purpose]
) -> str:
    """Return the snapshot, with today's spec for each kind of change that every worker `has`."""
    old, changes = _read(cluster.status.proved_settings), dict[str, str]()
    digest = names.digest(cluster.spec.host_settings, *(each.digest for each in profiles))[:12]
    if Purpose.UPGRADE in has:
        changes["version"] = cluster.spec.settings.kubernetes_version
    if Purpose.UPDATE in has and digest != old.digest:
        changes |= {"digest": digest, "data": _packed(cluster.spec, profiles)}
    return old.model_copy(update=changes).model_dump_json()


def for_join(seen: Observation, unproved: Collection[Purpose] = ()) -> Observation:
    """Put the last proved specs in place of those that are stopped, or still `unproved`."""
    if not seen.cluster:
        return seen
    held = {*unproved, *(each.operation for each in seen.cluster.status.stopped_changes)}
    snapshot, profiles = _read(seen.cluster.status.proved_settings), seen.profiles
    if held.isdisjoint((Purpose.UPDATE, Purpose.UPGRADE)):
        return seen
    spec = seen.cluster.spec.dump()
    if Purpose.UPGRADE in held and snapshot.version is not None:
        spec = tables.patched(spec, tables.nested({_VERSION: snapshot.version}))
    if Purpose.UPDATE in held and (stored := _usable(snapshot, seen)):
        spec = tables.patched(spec, tables.nested(dict.fromkeys(_PARTS)))
        spec, profiles = tables.patched(spec, stored[0]), stored[1]
    cluster = seen.cluster.model_copy(update={"spec": ClusterSpec.model_validate(spec)})
    return replace(seen, cluster=cluster, profiles=profiles)


def obstacle(seen: Observation) -> str:
    """Say why a host cannot join without getting a change that has been stopped."""
    if not (seen.cluster and (stops := seen.cluster.status.stopped_changes)):
        return ""
    snapshot, instead = _read(seen.cluster.status.proved_settings), for_join(seen)
    is_known = {
        Purpose.UPDATE: bool(_usable(snapshot, seen)),
        Purpose.UPGRADE: snapshot.version is not None,
    }
    brought = change_of(instead.host_settings), names.digest(instead.version)
    for stop in (each for each in stops if each.operation in is_known):
        if not is_known[Purpose(stop.operation)] or stop.harmful in brought:
            return (
                f"The join waits, since it would bring the {stop.operation.lower()} that has "
                f"failed on {stop.worker}, and what came before is not at hand. Correct the spec "
                f"or its Secrets, and run {remedies.retry(seen.cluster.key, 'bc')}."
            )
    return ""


@lru_cache(maxsize=64)
def _read(text: str) -> Snapshot:
    try:
        return Snapshot.model_validate_json(text)
    except ValueError:  # there is none yet, or a later release has written it
        return Snapshot()


def _packed(spec: ClusterSpec, profiles: Sequence[BKEHostProfile]) -> str:
    given = tables.leaves(spec.dump()).items()
    parts = {path: value for path, value in given if any(path[: len(p)] == p for p in _PARTS)}
    kept = [
        {
            "metadata": each.key._asdict(),
            "spec": each.spec.dump(),
            "status": {"sources": each.status.sources},
        }
        for each in profiles
    ]
    data = pack([tables.nested(parts), kept])
    return data if len(data) <= _LARGEST else ""


def _usable(
    snapshot: Snapshot, seen: Observation
) -> tuple[Object, tuple[BKEHostProfile, ...]] | None:
    """Unpack a snapshot, unless a ConfigMap or Secret of its profiles has other content by now."""
    if not snapshot.data:
        return None
    spec, stored = unpack(snapshot.data)
    profiles = tuple(map(BKEHostProfile.model_validate, stored))
    sources = {each.key: each.status.sources for each in seen.profiles}
    has_moved = (
        p.status.sources not in ("", sources.get(p.key, p.status.sources)) for p in profiles
    )
    return None if any(has_moved) else (spec, profiles)
