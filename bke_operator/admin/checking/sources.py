"""A host's plan, from the files that were given and from whichever clusters are in reach."""

import base64
import os
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from bke_operator.admin.checking.rules import Verdict
from bke_operator.api import names, sealing
from bke_operator.api.base import Key, Object
from bke_operator.api.cluster import BKECluster, ClusterSpec
from bke_operator.api.errors import Error, Failure
from bke_operator.api.node import BKENode
from bke_operator.api.states import Reason
from bke_operator.api.target import Target
from bke_operator.kube.client import ApiError, Client
from bke_operator.kube.login import from_secret
from bke_operator.kube.resources import BKE_CLUSTERS, NAMESPACES, NODES, SECRETS, Resource
from bke_operator.management.inventory import secrets_of
from bke_operator.management.keys import KeyStore
from bke_operator.management.secrets import decoded, labelled_text
from bke_operator.provisioners import references
from bke_operator.provisioners.plan import Plan, secrets_of_cluster
from bke_operator.workload.cluster_info import ClusterInfo, read_cluster_info
from bke_operator.workload.connection import Workload
from bke_operator.workload.joining import target_of
from bke_operator.workload.nodes import Node, Nodes

if TYPE_CHECKING:
    from bke_operator.provisioners.ssh.connector import Connector

# With no cluster to ask, a release has to be assumed to know which tools kubeadm needs.
_ASSUMED_VERSION = "v1.34.0"


@dataclass(frozen=True)
class Cluster:
    """As much of a BKECluster and its workload as could be read."""

    spec: ClusterSpec
    info: ClusterInfo | None = None
    nodes: dict[str, Node] = field(default_factory=dict)

    @property
    def target(self) -> Target:
        version = self.spec.settings.kubernetes_version or _ASSUMED_VERSION
        return target_of(self.info or ClusterInfo("", version, "", "", {}, {}, ()), self.spec)

    def owner(self, node: BKENode) -> str:
        return names.owner_id(self.info.uid if self.info else "", *node.key)


def connector() -> "Connector":
    """Make a connector that only looks at hosts, and so fetches no file."""
    from bke_operator.artifacts import ArtifactStore
    from bke_operator.provisioners.ssh.connector import Connector

    return Connector(ArtifactStore(Path(os.devnull), None))


class Sources:
    def __init__(self, client: Client | None, given: Mapping[tuple[str, Key], Verdict]) -> None:
        self._client, self._given = client, given

    async def cluster(self, key: Key) -> tuple[Cluster, Error | None]:
        """Read as much of a cluster as possible. Return that, and the error that kept the rest."""
        cluster = Cluster(ClusterSpec())
        try:
            cluster = Cluster(await self._spec(key))
            async with self.workload(key) as client:
                return await _read(cluster, client), None
        except Error as error:
            return cluster, error

    async def plan(self, node: BKENode, cluster: Cluster) -> Plan:
        password = node.spec.password
        if sealing.looks_sealed(password) or sealing.looks_like_bke(password):
            keys = KeyStore(self._connected(), in_use=lambda: True)  # so it never makes a key
            password = await references.read_password(keys, node)
        secrets = {k.name: labelled_text(k, await self._secret(k)) for k in secrets_of(node)}
        plan = Plan(node, cluster.spec, cluster.target, cluster.owner(node), password, secrets)
        return await references.with_template(self._client, plan) if self._client else plan

    async def with_cluster_secrets(self, plan: Plan) -> Plan:
        """Add the Secrets without which a host's files cannot be compared."""
        namespace, secrets = plan.node.key.namespace, dict(plan.secrets)
        for name in secrets_of_cluster(plan.cluster):
            key = Key(namespace, name)
            secrets[name] = labelled_text(key, await self._secret(key))
        return replace(plan, secrets=secrets)

    @asynccontextmanager
    async def workload(self, key: Key) -> AsyncIterator[Client]:
        """Open a client of the BKECluster's workload cluster, which has been seen to answer."""
        secret = Key(key.namespace, names.kubeconfig_secret(key.name))
        if not (text := decoded(await self._secret(secret) or {}).get("value")):
            raise Error(f"Secret {secret} is missing; run `bke-operator connect`")
        async with Client(from_secret(text)) as client:
            try:
                await client.get_metadata(NAMESPACES, Key("", "kube-system"))
                chosen = client
            except ApiError:
                # The operator's address for it may be out of reach from here, and ours lead to it.
                own = await read_cluster_info(self._client) if self._client else None
                ca = own and (own.ca_pem or own.root_ca_pem)
                if not (self._client and ca and base64.b64encode(ca.encode()) in text):
                    raise
                chosen = self._client
            yield chosen

    @asynccontextmanager
    async def connected(self, key: Key) -> AsyncIterator[Workload]:
        """Open a BKECluster's workload cluster with its Nodes, as the operator's steps know it."""
        async with self.workload(key) as client:
            workload = Workload(client, Nodes(client), await read_cluster_info(client))
            await workload.nodes.cache.refresh()
            yield workload

    async def _spec(self, key: Key) -> ClusterSpec:
        if given := self._given.get((BKE_CLUSTERS.kind, key)):
            if not (given.cluster and given.passed):
                raise Error("its BKECluster in these files is rejected")
            return given.cluster.spec
        if not (obj := await self._get(BKE_CLUSTERS, key)):
            raise Error("there is no such BKECluster")
        return BKECluster.model_validate(obj).spec

    async def _secret(self, key: Key) -> Object | None:
        given = self._given.get((SECRETS.kind, key))
        if given and not given.passed:
            raise Failure(Reason.CREDENTIALS_UNAVAILABLE, f"Secret {key} is rejected. Correct it.")
        return given.secret if given else await self._get(SECRETS, key)

    async def _get(self, resource: Resource, key: Key) -> Object | None:
        return await self._connected().get(resource, key)

    def _connected(self) -> Client:
        if not self._client:
            raise ApiError(0, "no cluster is in reach")
        return self._client


async def _read(cluster: Cluster, client: Client) -> Cluster:
    found, nodes = await read_cluster_info(client), map(Node.of, await client.items(NODES))
    return replace(cluster, info=found, nodes={node.name: node for node in nodes})
