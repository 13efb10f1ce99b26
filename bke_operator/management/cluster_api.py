"""The cached view of Cluster API's objects. Nothing is watched unless that is installed."""

import asyncio
import logging
from dataclasses import dataclass
from typing import Any, Self

from bke_operator.api import names
from bke_operator.api.base import Key, Object, key_of
from bke_operator.api.machine import BKEMachine
from bke_operator.kube.cache import Cache
from bke_operator.kube.client import ApiError, Client
from bke_operator.kube.resources import BKE_MACHINES, CLUSTERS, CRDS, MACHINES

log = logging.getLogger(__name__)

_LOOK_SECONDS = 10
_OURS = (names.SKIP_REMEDIATION, *names.NO_DRAIN, names.PAUSED)


@dataclass(frozen=True)
class Cluster:
    paused: bool

    @classmethod
    def of(cls, obj: Object) -> Self:
        return cls(bool(obj.get("spec", {}).get("paused")))


@dataclass(frozen=True)
class Machine:
    """What we go by of a Machine. Its status is not among that."""

    key: Key
    uid: str
    cluster_key: Key
    bkemachine: Key | None
    deleting: bool
    is_control_plane: bool
    version: str
    bootstrap_kind: str
    bootstrap_secret: str
    machine_set: str
    annotations: dict[str, str]

    @classmethod
    def of(cls, obj: Object) -> Self:
        metadata, spec, key = obj["metadata"], obj["spec"], key_of(obj)
        ref, bootstrap = spec["infrastructureRef"], spec.get("bootstrap", {})
        is_ours = (ref.get("apiGroup"), ref.get("kind")) == (names.GROUP, BKE_MACHINES.kind)
        sets = (e["name"] for e in metadata.get("ownerReferences", ()) if e["kind"] == "MachineSet")
        return cls(
            key=key,
            uid=metadata["uid"],
            cluster_key=key._replace(name=spec["clusterName"]),
            bkemachine=key._replace(name=ref["name"]) if is_ours else None,
            deleting="deletionTimestamp" in metadata,
            is_control_plane=names.CONTROL_PLANE_MACHINE in metadata.get("labels", {}),
            version=spec.get("version", ""),
            bootstrap_kind=bootstrap.get("configRef", {}).get("kind", ""),
            bootstrap_secret=bootstrap.get("dataSecretName", ""),
            machine_set=next(sets, ""),
            annotations={k: v for k, v in metadata.get("annotations", {}).items() if k in _OURS},
        )


class ClusterApi:
    def __init__(self, client: Client) -> None:
        self._client = client
        self.clusters = Cache(client, CLUSTERS, Cluster.of)
        self.machines = Cache(client, MACHINES, Machine.of)
        self.bkemachines = Cache(client, BKE_MACHINES, BKEMachine.model_validate)
        self._owners = self.machines.index(lambda each: filter(None, [each.bkemachine]))
        self._by_cluster = self.bkemachines.index(lambda each: [each.cluster_key])
        self.known = asyncio.Event()
        """Set once it is known not to be installed, or all its objects are known."""

    def bkemachines_of(self, cluster: Key) -> list[BKEMachine]:
        """List a cluster's BKEMachines that are ours, the oldest first."""
        found = filter(None, map(self.bkemachines.get, self._by_cluster[cluster]))
        ours = (each for each in found if not each.is_bkes)
        return sorted(ours, key=lambda each: (each.metadata.creation_timestamp or "", each.key))

    def owner_of(self, bkemachine: Key) -> Machine | None:
        return next(filter(None, map(self.machines.get, sorted(self._owners[bkemachine]))), None)

    async def run(self) -> None:
        while not await self._is_installed():
            self.known.set()
            await asyncio.sleep(_LOOK_SECONDS)
        caches: tuple[Cache[Any], ...] = self.clusters, self.machines, self.bkemachines
        async with asyncio.TaskGroup() as tasks:
            for cache in caches:  # in this order, so that no BKEMachine is seen without its pause
                tasks.create_task(cache.run())
                await cache.synced.wait()
            self.known.set()

    async def _is_installed(self) -> bool:
        """Tell whether it serves our contract. BKE comes with a release that does not."""
        while True:
            try:
                crd = await self._client.get(CRDS, Key("", MACHINES.crd_name))
                break
            except ApiError as error:
                log.warning("cannot tell whether Cluster API is installed: %s", error)
                if error.status == 403:
                    return False
                await asyncio.sleep(1)
        served = (each["name"] for each in crd["spec"]["versions"] if each["served"]) if crd else ()
        return MACHINES.api_version.partition("/")[2] in served
