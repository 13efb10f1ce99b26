"""Reading a cluster and its workers as the operator does, for the commands that only look."""

import base64
import os
from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from bke_operator.admin.checking.rules import Verdict
from bke_operator.api import names, sealing
from bke_operator.api.base import Key, Object, key_of
from bke_operator.api.cluster import BKECluster, ClusterSpec
from bke_operator.api.errors import Error, Failure
from bke_operator.api.node import BKENode
from bke_operator.api.pool import BKENodePool
from bke_operator.api.profile import BKEHostProfile
from bke_operator.api.states import Provisioning, Reason
from bke_operator.api.target import Target
from bke_operator.controllers.worker.observation import Observation
from bke_operator.kube.client import ApiError, Client, NotFound
from bke_operator.kube.login import from_secret
from bke_operator.kube.resources import (
    BKE_CLUSTERS,
    BKE_POOLS,
    BKE_PROFILES,
    NAMESPACES,
    SECRETS,
    Resource,
)
from bke_operator.management.inventory import in_force
from bke_operator.management.keys import KeyStore
from bke_operator.management.secrets import decoded
from bke_operator.provisioners import references
from bke_operator.provisioners.host import Host
from bke_operator.provisioners.kwok import FakeHosts
from bke_operator.provisioners.plan import Plan
from bke_operator.provisioners.provisioner import Provisioner
from bke_operator.provisioners.real import RealHosts
from bke_operator.workload.cluster_info import ClusterInfo, read_cluster_info
from bke_operator.workload.connection import Workload
from bke_operator.workload.joining import target_of
from bke_operator.workload.nodes import Nodes

if TYPE_CHECKING:
    from bke_operator.provisioners.ssh.connector import Connector

# With no cluster to ask, a release has to be assumed to know which tools kubeadm needs.
_ASSUMED_VERSION = "v1.34.0"


@dataclass(frozen=True)
class Cluster:
    """As much of a BKECluster, of what belongs to it and of its workload as could be read."""

    own: BKECluster
    profiles: tuple[BKEHostProfile, ...] = ()
    pools: Mapping[Key, BKENodePool] = field(default_factory=dict)
    workload: Workload | None = None
    unread: Error | None = None  # why the rest is missing

    @property
    def info(self) -> ClusterInfo:
        version = self.own.spec.settings.kubernetes_version or _ASSUMED_VERSION
        return self.workload.info if self.workload else ClusterInfo("", version, "", "", {}, {}, ())

    @property
    def target(self) -> Target:
        return target_of(self.info, self.own.spec)


class Reader(AsyncExitStack):
    """A reader of what is stored, and of the `given` files, which go before that.

    Without a client it has only the files. Its connections last until it is closed.
    """

    def __init__(self, client: Client | None, given: Sequence[Verdict] = ()) -> None:
        super().__init__()
        self._client, self._given = client, {(each.kind, each.key): each for each in given}

    async def cluster(self, key: Key) -> Cluster:
        """Read as much of a cluster as possible."""
        found = Cluster(BKECluster.model_validate({"metadata": key._asdict()}))
        found = replace(found, profiles=self._profiles(key, []))
        try:
            found = replace(found, own=await self._own(key))
            with suppress(NotFound):  # the operator is not installed yet
                found = await self._with_members(found) if self._client else found
            return replace(found, workload=await self.workload(key))
        except Error as error:
            return replace(found, unread=error)

    async def workload(self, key: Key) -> Workload:
        """Connect to a BKECluster's workload cluster, and read its Nodes."""
        client = await self._workload_client(key)
        workload = Workload(client, Nodes(client), await read_cluster_info(client))
        await workload.nodes.cache.refresh()
        return workload

    def observe(self, cluster: Cluster, node: BKENode) -> Observation:
        is_real = node.provisioning is Provisioning.SSH
        return _observation(cluster, node, self._real_hosts if is_real else FakeHosts())

    async def plan(self, cluster: Cluster, node: BKENode) -> tuple[Plan, Error | None]:
        """Return a plan that suffices to log in, and why it lacks settings if it does."""
        password = node.spec.password
        if sealing.looks_sealed(password) or sealing.looks_like_bke(password):
            password = await references.read_password(self._keys, node)
        own = await references.read_secrets(self, node, ClusterSpec())
        plan = _observation(cluster, node, FakeHosts()).plan(cluster.target)  # it opens nothing
        plan = replace(plan, password=password, secrets=own)
        plan = await references.with_template(self, plan) if self._client else plan
        try:
            shared = await references.read_cluster_secrets(self, cluster.own)
            plan = await references.with_contents(self, replace(plan, secrets={**own, **shared}))
        except Error as error:
            return plan, cluster.unread or error
        return plan, cluster.unread

    def open(self, plan: Plan) -> AbstractAsyncContextManager[Host]:
        return self._ssh.open(plan)

    async def get(self, resource: Resource, key: Key) -> Object | None:
        if not (resource is SECRETS and (given := self._given.get((SECRETS.kind, key)))):
            return await self._connected().get(resource, key)
        if not given.passed:
            raise Failure(Reason.CREDENTIALS_UNAVAILABLE, f"Secret {key} is rejected. Correct it.")
        return given.secret

    async def _own(self, key: Key) -> BKECluster:
        if given := self._given.get((BKE_CLUSTERS.kind, key)):
            if not (given.cluster and given.passed):
                raise Error("its BKECluster in these files is rejected")
            return given.cluster
        if not (obj := await self.get(BKE_CLUSTERS, key)):
            raise Error("there is no such BKECluster")
        return BKECluster.model_validate(obj)

    async def _with_members(self, cluster: Cluster) -> Cluster:
        client, key = self._connected(), cluster.own.key
        profiles = self._profiles(key, await client.items(BKE_PROFILES, key.namespace))
        pools = map(BKENodePool.model_validate, await client.items(BKE_POOLS, key.namespace))
        return replace(cluster, profiles=profiles, pools={each.key: each for each in pools})

    def _profiles(self, cluster: Key, stored: list[Object]) -> tuple[BKEHostProfile, ...]:
        """Return a cluster's profiles. No script of a file that nobody has approved is run."""
        every = {key_of(each): BKEHostProfile.model_validate(each) for each in stored}
        for given in self._given.values():
            if given.profile and given.passed:
                spec = given.profile.spec.model_copy(update={"scripts": ()})
                every[given.key] = BKEHostProfile(metadata=given.profile.metadata, spec=spec)
        return in_force(each for each in every.values() if each.cluster_key == cluster)

    async def _workload_client(self, key: Key) -> Client:
        secret = Key(key.namespace, names.kubeconfig_secret(key.name))
        if not (text := decoded(await self.get(SECRETS, secret) or {}).get("value")):
            raise Error(f"Secret {secret} is missing; run `bke-operator connect`")
        client = await self.enter_async_context(Client(from_secret(text)))
        try:
            await client.get_metadata(NAMESPACES, Key("", "kube-system"))
        except ApiError:
            # The operator's address for it may be out of reach from here, and ours lead to it.
            own = await read_cluster_info(self._client) if self._client else None
            ca = own and (own.ca_pem or own.root_ca_pem)
            if not (self._client and ca and base64.b64encode(ca.encode()) in text):
                raise
            return self._client
        return client

    def _connected(self) -> Client:
        if not self._client:
            raise ApiError(0, "no cluster is in reach")
        return self._client

    @cached_property
    def _keys(self) -> KeyStore:
        return KeyStore(self._connected(), in_use=lambda: True)  # so it never makes a key

    @cached_property
    def _real_hosts(self) -> Provisioner:
        return RealHosts(self._connected(), self._keys, self._ssh)

    @cached_property
    def _ssh(self) -> "Connector":
        """A connector that only looks at hosts, and so fetches no file."""
        from bke_operator.artifacts import ArtifactStore
        from bke_operator.provisioners.ssh.connector import Connector

        return Connector(ArtifactStore(Path(os.devnull), None))


def _observation(cluster: Cluster, node: BKENode, hosts: Provisioner) -> Observation:
    return Observation(
        node,
        datetime.now(UTC),
        hosts,
        cluster.own,
        cluster.info,
        found=cluster.workload.nodes.cached(node.node_name) if cluster.workload else None,
        pool=cluster.pools.get(node.pool_key) if node.pool_key else None,
        profiles=cluster.profiles,
    )
