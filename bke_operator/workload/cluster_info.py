"""What a join needs of a cluster, and whether this one has it."""

import asyncio
import base64
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeVar
from urllib.parse import urlsplit

import yaml

from bke_operator.api import tables
from bke_operator.api.base import Key, Object
from bke_operator.kube.client import ApiError, Client
from bke_operator.kube.resources import (
    CLUSTER_ROLE_BINDINGS,
    CONFIG_MAPS,
    JOBS,
    NAMESPACES,
    ROLE_BINDINGS,
)
from bke_operator.kube.servers import read_servers

T = TypeVar("T")

_CLUSTER_INFO = Key("kube-public", "cluster-info")
_KUBEADM_CONFIG = Key("kube-system", "kubeadm-config")
_KUBELET_CONFIG = Key("kube-system", "kubelet-config")
ROOT_CA = Key("kube-system", "kube-root-ca.crt")
_KUBE_PROXY = Key("kube-system", "kube-proxy")
CONFIG_MAP_KEYS = (_CLUSTER_INFO, _KUBEADM_CONFIG, _KUBELET_CONFIG, _KUBE_PROXY, ROOT_CA)
DIRECT_BINDING = Key("kube-system", "bke-operator-workload-direct")
"""The last object that `connect` makes for joins without kubeadm."""
_UNUSABLE = "has no usable"
_MALFORMED = yaml.YAMLError, LookupError, AttributeError, TypeError, ValueError

# The phase of `kubeadm init` that makes each object.
_PHASES = {
    _CLUSTER_INFO: "bootstrap-token",
    _KUBEADM_CONFIG: "upload-config kubeadm",
    _KUBELET_CONFIG: "upload-config kubelet",
}
_BINDINGS = {
    Key("", "kubeadm:get-nodes"): "bootstrap-token",
    Key("", "kubeadm:kubelet-bootstrap"): "bootstrap-token",
    Key("", "kubeadm:node-autoapprove-bootstrap"): "bootstrap-token",
    Key("kube-public", "kubeadm:bootstrap-signer-clusterinfo"): "bootstrap-token",
    Key("kube-system", "kubeadm:nodes-kubeadm-config"): "upload-config kubeadm",
    Key("kube-system", "kubeadm:kubelet-config"): "upload-config kubelet",
}
BINDING_KEYS = (*_BINDINGS, DIRECT_BINDING)


@dataclass(frozen=True)
class KubeProxy:
    """What the cluster's kube-proxy expects of a worker. Empty if there is none."""

    server: str = ""  # host:port
    ipvs_scheduler: str = ""  # empty in every other mode


@dataclass(frozen=True)
class ClusterInfo:
    """What a join needs to know of a cluster.

    What could not be read is empty, and `missing` says why.
    """

    uid: str
    """The cluster's identity: the UID of its kube-system namespace."""
    version: str
    endpoint: str
    """`host:port` from cluster-info, or else the one that we are connected to."""
    ca_pem: str
    kubelet_config: Object
    cluster_config: Object
    missing: tuple[str, ...]
    """A sentence for each thing that keeps kubeadm from joining, with its remedy."""
    root_ca_pem: str = ""
    """The CA that Pods trust, for a cluster without cluster-info."""
    built_by_bke: bool = False
    allows_direct: bool = False
    lacks_rights: bool = False
    """The account is from an earlier release's `connect`."""
    servers: tuple[str, ...] = ()
    """Each API server's own `address:port`."""
    kube_proxy: KubeProxy = KubeProxy()

    def remembering(self, known: tuple[str, ...]) -> "ClusterInfo":
        """Keep the endpoint among the servers while it is down, or it would pass for a balancer."""
        is_down = self.endpoint in known and self.endpoint not in self.servers
        servers = (*self.servers, self.endpoint) if is_down and self.servers else self.servers
        return replace(self, servers=servers or known)

    @property
    def is_joinable(self) -> bool:
        return self.allows_direct or not self.missing


async def read_cluster_info(client: Client) -> ClusterInfo:
    """Read what a join needs of a cluster, and change nothing.

    Raise ApiError if the server does not answer, or does not know us.
    """
    system = await client.request("GET", NAMESPACES.path(name="kube-system"))
    (
        version,
        (info, no_info),
        no_rbac,
        (cluster, no_cluster),
        (kubelet, no_kubelet),
        (root_ca, allows_direct),
    ) = await asyncio.gather(
        client.request("GET", "/version"),
        _read(client, _CLUSTER_INFO, "kubeconfig", _discovery),
        _missing_rbac(client),
        _read(client, _KUBEADM_CONFIG, "ClusterConfiguration", _cluster_configuration),
        _read(client, _KUBELET_CONFIG, "kubelet", _kubelet_configuration),
        _direct(client),
    )
    lacks_rights, servers, kube_proxy = await asyncio.gather(
        _lacks_rights(client), read_servers(client), _kube_proxy(client)
    )
    endpoint, ca_pem = info or (_endpoint(client.connection.server), "")
    return ClusterInfo(
        uid=system["metadata"]["uid"],
        version=version["gitVersion"],
        endpoint=endpoint,
        ca_pem=ca_pem,
        kubelet_config=kubelet or {},
        cluster_config=cluster or {},
        missing=tuple(filter(None, (no_info, no_rbac, no_cluster, no_kubelet))),
        root_ca_pem=root_ca,
        # BKE leaves these two ConfigMaps empty, and makes no cluster-info.
        built_by_bke=not info and _UNUSABLE in no_cluster and _UNUSABLE in no_kubelet,
        allows_direct=allows_direct and bool(ca_pem or root_ca),
        lacks_rights=lacks_rights,
        servers=servers,
        kube_proxy=kube_proxy,
    )


async def _kube_proxy(client: Client) -> KubeProxy:
    try:
        data = (await client.get(CONFIG_MAPS, _KUBE_PROXY) or {})["data"]
        kubeconfig, config = (yaml.safe_load(data[k]) for k in ("kubeconfig.conf", "config.conf"))
        scheduler = tables.below(config, "ipvs").get("scheduler") or "rr"
        server = _endpoint(kubeconfig["clusters"][0]["cluster"]["server"])
        return KubeProxy(server, str(scheduler) if config.get("mode") == "ipvs" else "")
    except ApiError as error:
        if error.status != 403:
            raise
    except _MALFORMED:
        pass
    return KubeProxy()


async def _lacks_rights(client: Client) -> bool:
    """Tell whether the account lacks one of the newest rights, that to read Jobs.

    Only an account that has it is told that there is no such Job.
    """
    try:
        await client.get(JOBS, Key("kube-system", "bke-operator-probe"))
    except ApiError as error:
        if error.status != 403:
            raise
        return True
    return False


async def _direct(client: Client) -> tuple[str, bool]:
    try:
        root_ca, binding = await asyncio.gather(
            client.get(CONFIG_MAPS, ROOT_CA), client.get(ROLE_BINDINGS, DIRECT_BINDING)
        )
    except ApiError as error:
        if error.status != 403:
            raise
        return "", False  # an earlier release's account
    return str((root_ca or {}).get("data", {}).get("ca.crt", "")), bool(binding)


async def _read(
    client: Client, key: Key, field: str, parse: Callable[[Object], T]
) -> tuple[T | None, str]:
    """Return what a ConfigMap's YAML document says, or else what is wrong with it."""
    try:
        found = await client.get(CONFIG_MAPS, key)
    except ApiError as error:
        if error.status != 403:
            raise
        return None, f"The kubeconfig may not read ConfigMap {key}: run `bke-operator connect`."
    if found is None:
        return None, f"ConfigMap {key} is missing: {_remedy(_PHASES[key])}."
    try:
        return parse(yaml.safe_load(found["data"][field])), ""
    except _MALFORMED:
        return None, f"ConfigMap {key} {_UNUSABLE} {field} entry: {_remedy(_PHASES[key])}."


def _discovery(kubeconfig: Object) -> tuple[str, str]:
    cluster = kubeconfig["clusters"][0]["cluster"]
    ca_pem = base64.b64decode(cluster["certificate-authority-data"]).decode()
    if "BEGIN CERTIFICATE" not in ca_pem:
        raise ValueError("no CA")
    return _endpoint(cluster["server"]), ca_pem


def _cluster_configuration(document: Object) -> Object:
    return _of_kind(document, "kubeadm.k8s.io/", "ClusterConfiguration")


def _kubelet_configuration(document: Object) -> Object:
    return _of_kind(document, "kubelet.config.k8s.io/", "KubeletConfiguration")


def _of_kind(document: Object, group: str, kind: str) -> Object:
    if document["kind"] != kind or not document["apiVersion"].startswith(group):
        raise ValueError(f"not a {kind}")
    return document


def _endpoint(server: str) -> str:
    url = urlsplit(server)
    if not (url.hostname and re.fullmatch(r"[-\w.:\[\]]+", url.netloc, re.ASCII)):
        raise ValueError("no server")
    return url.netloc if url.port else f"{url.netloc}:443"


async def _missing_rbac(client: Client) -> str:
    async def is_absent(key: Key) -> bool:
        try:
            resource = ROLE_BINDINGS if key.namespace else CLUSTER_ROLE_BINDINGS
            return await client.get(resource, key) is None
        except ApiError as error:
            if error.status != 403:
                raise
            return False  # a join does not need us to see it, so unknown is no obstacle

    answers = await asyncio.gather(*map(is_absent, _BINDINGS))
    absent = [key for key, answer in zip(_BINDINGS, answers, strict=True) if answer]
    if not absent:
        return ""
    remedy = _remedy(*dict.fromkeys(_BINDINGS[key] for key in absent))
    return f"The bootstrap RBAC lacks {', '.join(map(str, absent))}: {remedy}."


def _remedy(*phases: str) -> str:
    commands = " and ".join(f"`kubeadm init phase {phase}`" for phase in phases)
    return f"run {commands} on a control-plane host, with the cluster's `--config`"
