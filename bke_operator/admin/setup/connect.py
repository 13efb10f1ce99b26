"""Introduce a workload cluster to the operator."""

import base64
import re
from collections.abc import Sequence
from dataclasses import dataclass

import yaml

from bke_operator.admin.access import require_installation
from bke_operator.admin.waiting import wait_until
from bke_operator.api import names
from bke_operator.api.base import Key, Object
from bke_operator.api.cluster import BKECluster
from bke_operator.api.errors import Error
from bke_operator.kube.client import Client, NotFound
from bke_operator.kube.login import from_secret
from bke_operator.kube.resources import (
    BKE_CLUSTERS,
    NAMESPACES,
    SECRETS,
    SERVICE_ACCOUNTS,
)
from bke_operator.manifests.objects import manifest
from bke_operator.manifests.rbac import (
    WORKLOAD_ACCOUNT,
    direct_rbac,
    kubeconfig_rbac,
    renewal_rbac,
    secrets_binding,
    workload_rbac,
)
from bke_operator.manifests.token_policy import token_policy
from bke_operator.workload import joining
from bke_operator.workload.cluster_info import ClusterInfo, read_cluster_info
from bke_operator.workload.kubeconfig import DEFAULT_LIFETIME, Kubeconfig, request_token

_DNS_LABEL = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")
_TOKEN_SECONDS = 30
_NEVER = "never"  # a stored "0" is no choice: earlier releases wrote it by default


@dataclass(frozen=True)
class Connected:
    info: ClusterInfo
    server: str
    """Where the operator reaches the cluster. Empty if another controller's Secret was kept."""
    obstacles: Sequence[str] = ()
    token_seconds: int = 0
    """The lifetime that the API server granted, if the token expires."""
    leaves_lasting_token: bool = False
    """Ours expires, but the account still has one that does not. Another Secret may hold it."""
    provisions: Sequence[str] = ()
    """What a new worker gets that is particular to this cluster."""
    is_confined: bool = True
    """False if the cluster is too old for the policy that limits the account's Secrets."""


async def connect(
    management: Client,
    workload: Client,
    key: Key,
    *,
    server: str | None = None,
    fake_nodes: bool = False,
    serving_certificates: bool = False,
    token_seconds: int | None = None,
    join_method: str = "",
) -> Connected:
    """Make whichever is missing of the account, namespace, kubeconfig Secret and BKECluster.

    A `server` or `token_seconds` of None stays as it was. An empty `server` is that of
    cluster-info, and with 0 `token_seconds` the token never expires.
    """
    for name in key:
        if not _DNS_LABEL.fullmatch(name):
            raise Error(f"{name!r} is not a valid name: use up to 63 of a-z, 0-9 and inner dashes")
    if server and not server.startswith("https://"):
        raise Error("--server must be an https:// URL")
    await require_installation(management)
    found = await read_cluster_info(workload)
    secret_key = Key(key.namespace, names.kubeconfig_secret(key.name))
    secret = await management.get(SECRETS, secret_key)
    if secret and not await _leads_to(secret, found, workload):
        raise Error(
            f"Secret {secret_key} is for another cluster than {workload.connection.server}; "
            "pass that cluster's --workload-kubeconfig, choose another name, or delete the Secret"
        )

    if await management.get(NAMESPACES, Key("", key.namespace)) is None:
        namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": key.namespace}}
        await management.create(namespace)
    await management.apply(secrets_binding(key.namespace))
    is_confined = True
    if secret and secret["metadata"].get("ownerReferences"):
        server = ""  # Cluster API, say, renews it
    else:
        simulator = Key(names.SYSTEM_NAMESPACE, names.SIMULATOR)
        test_mode = await management.get(SERVICE_ACCOUNTS, simulator) is not None
        is_confined = await _confine(workload)
        for obj in workload_rbac(fake_nodes or test_mode, serving_certificates):
            await workload.apply(obj)
        if token_seconds is None:
            token_seconds = _chosen_lifetime(secret)
        if token_seconds:
            for obj in renewal_rbac():
                await workload.apply(obj)
            for obj in kubeconfig_rbac(secret_key):
                await management.apply(obj)
            token, token_seconds = await request_token(workload, token_seconds)
            ca_pem = found.root_ca_pem
        else:
            token, ca_pem = await _account_token(workload)
        if server is None and secret:
            server = _stored_server(secret)
        server = server or f"https://{_reachable(found)}"
        kubeconfig = _kubeconfig(key.name, server, found.ca_pem or ca_pem, token)
        await management.apply(_secret(secret_key, key.name, kubeconfig, token_seconds))
    # Never the version on an existing one: raising it starts an upgrade.
    stored = await management.get(BKE_CLUSTERS, key)
    stored = stored or await management.create(_cluster(key, found.version))
    asked: Object = {"approveServingCertificates": True} if serving_certificates else {}
    asked |= {"joinMethod": join_method} if join_method else {}
    if asked:
        stored = await management.patch(BKE_CLUSTERS, key, {"spec": asked})
    spec = BKECluster.model_validate(stored).spec
    if joining.is_direct(found, spec):
        for obj in direct_rbac():
            await workload.apply(obj)
        found = await read_cluster_info(workload)
    lasting = bool(token_seconds and await workload.get_metadata(SECRETS, WORKLOAD_ACCOUNT))
    provisions = tuple(joining.provisions(joining.target_of(found, spec)))
    obstacles = joining.obstacles(found, spec)
    return Connected(found, server, obstacles, token_seconds or 0, lasting, provisions, is_confined)


async def _confine(workload: Client) -> bool:
    """Install the policy for the account's Secrets. Return False if the cluster has no such API."""
    try:
        for obj in token_policy():
            await workload.apply(obj)
    except NotFound:
        return False
    return True


def _reachable(found: ClusterInfo) -> str:
    """Return the cluster's endpoint, unless only its own hosts know that name."""
    is_private = joining.builder(found) == "KubeKey" and found.servers
    return found.servers[0] if is_private else found.endpoint


async def wait_until_joinable(management: Client, key: Key, seconds: float) -> None:
    """Wait until the BKECluster says that workers can join.

    Only the operator can tell whether it reaches the cluster from where it runs.
    """

    async def obstacle() -> str:
        stored = await management.request("GET", BKE_CLUSTERS.path(*key))
        cluster = BKECluster.model_validate(stored)
        for condition in cluster.status.conditions:
            if condition.type == "WorkersCanJoin":
                return "" if condition.status == "True" else condition.message or condition.reason
        return f"the operator is silent; see `kubectl -n {names.SYSTEM_NAMESPACE} get pods`"

    await wait_until(f"workers to be able to join {key}", obstacle, seconds)


def _chosen_lifetime(secret: Object | None) -> int:
    if not secret:
        return DEFAULT_LIFETIME
    if secret["metadata"].get("annotations", {}).get(names.TOKEN_SECONDS) == _NEVER:
        return 0
    return Kubeconfig.of(secret).lifetime or DEFAULT_LIFETIME


def _stored_server(secret: Object) -> str:
    try:
        return from_secret(Kubeconfig.of(secret).text).server
    except Error:
        return ""


async def _leads_to(secret: Object, found: ClusterInfo, workload: Client) -> bool:
    """Tell whether a kubeconfig Secret leads to this cluster.

    It goes by the CA, since the Secret's server may be out of reach from here.
    """
    try:
        connection = from_secret(Kubeconfig.of(secret).text)
    except Error:
        return True  # it leads nowhere, so there is nothing to lose
    theirs = set(connection.tls.get_ca_certs(binary_form=True))
    ours = set(workload.connection.tls.get_ca_certs(binary_form=True))
    blocks = re.findall(r"BEGIN CERTIFICATE-+([^-]+)", found.ca_pem)
    return not theirs.isdisjoint(ours.union(map(base64.b64decode, blocks)))


async def _account_token(workload: Client) -> tuple[str, str]:
    """Have a token issued for the workload account, and return it with the CA.

    It does not expire; deleting its Secret revokes it.
    """
    namespace, name = WORKLOAD_ACCOUNT
    secret = manifest(SECRETS, name, namespace, type="kubernetes.io/service-account-token")
    secret["metadata"]["annotations"] = {"kubernetes.io/service-account.name": name}
    data: dict[str, str] = {}

    async def obstacle() -> str:
        data.update((await workload.apply(secret)).get("data", {}))
        return "" if "token" in data else "is its kube-controller-manager running?"

    await wait_until("the workload cluster to issue a token", obstacle, _TOKEN_SECONDS)
    token, ca_pem = (base64.b64decode(data.get(part, "")).decode() for part in ("token", "ca.crt"))
    return token, ca_pem


def _kubeconfig(name: str, server: str, ca_pem: str, token: str) -> str:
    cluster = {"server": server, "certificate-authority-data": _encoded(ca_pem)}
    return yaml.safe_dump(
        {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": name, "cluster": cluster}],
            "users": [{"name": names.OPERATOR, "user": {"token": token}}],
            "contexts": [{"name": name, "context": {"cluster": name, "user": names.OPERATOR}}],
            "current-context": name,
        }
    )


def _secret(key: Key, cluster: str, kubeconfig: str, token_seconds: int) -> Object:
    secret = manifest(SECRETS, key.name, key.namespace, data={"value": _encoded(kubeconfig)})
    secret["metadata"]["labels"][names.CLUSTER_LABEL] = cluster
    secret["metadata"]["annotations"] = {names.TOKEN_SECONDS: str(token_seconds or _NEVER)}
    return secret


def _cluster(key: Key, version: str) -> Object:
    return {
        "apiVersion": BKE_CLUSTERS.api_version,
        "kind": BKE_CLUSTERS.kind,
        "metadata": key._asdict(),
        "spec": {"clusterConfig": {"cluster": {"kubernetesVersion": version}}},
    }


def _encoded(text: str) -> str:
    return base64.b64encode(text.encode()).decode()
