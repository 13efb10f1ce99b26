"""How workers join a cluster: by kubeadm, or directly. Pure functions of it and its BKECluster."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from bke_operator.api.base import Object
from bke_operator.api.cluster import ClusterSpec
from bke_operator.api.target import ApiProxy, Target, is_loopback
from bke_operator.workload.cluster_info import ClusterInfo

KUBEKEY_NAME = "lb.kubesphere.local"  # known only to the /etc/hosts of its hosts
_KUBESPRAY_CERTIFICATES = "/etc/kubernetes/ssl"
_SET_UP = "run `bke-operator connect NAME --join-method Direct` with an administrator's kubeconfig"
_LOOPBACK = "127.0.0.1"


def builder(info: ClusterInfo) -> str:
    """Name the tool that has built a cluster, by the traces that it leaves."""
    if info.built_by_bke:
        return "BKE"
    if info.cluster_config.get("certificatesDir") == _KUBESPRAY_CERTIFICATES:
        return "Kubespray"
    return "KubeKey" if info.endpoint.startswith(f"{KUBEKEY_NAME}:") else "kubeadm"


def is_direct(info: ClusterInfo, spec: ClusterSpec) -> bool:
    if spec.join_method != "Auto":
        return spec.join_method == "Direct"
    return bool(info.missing) and (info.built_by_bke or info.allows_direct)


def obstacles(info: ClusterInfo, spec: ClusterSpec) -> Sequence[str]:
    """Return a sentence for each thing that keeps workers from joining, with its remedy."""
    return [*_of_method(info, spec), *_of_access(info, spec)]


def _of_method(info: ClusterInfo, spec: ClusterSpec) -> Sequence[str]:
    if is_direct(info, spec):
        return [] if info.allows_direct else [f"Joining without kubeadm is not set up: {_SET_UP}."]
    if info.missing and info.built_by_bke:
        return ["BKE built this cluster, and kubeadm cannot join it: remove spec.joinMethod."]
    return [*info.missing, f"Or, to do without kubeadm, {_SET_UP}."] if info.missing else []


def _of_access(info: ClusterInfo, spec: ClusterSpec) -> Iterator[str]:
    proxy = api_proxy(info, spec)
    if info.lacks_rights and (proxy or builder(info) == "Kubespray"):
        yield (
            "The kubeconfig may not read where this cluster's Pods expect the API server: "
            "run `bke-operator connect` again."
        )
    elif proxy and not info.servers:
        yield (
            f"Each worker needs a proxy on {proxy.listen}, and no API server is listed in "
            "EndpointSlice default/kubernetes: check their --endpoint-reconciler-type."
        )


def api_proxy(info: ClusterInfo, spec: ClusterSpec) -> ApiProxy | None:
    """Return the proxy that a worker needs, for the cluster's Pods or to outlast a master."""
    host, _, port = (endpoint := _endpoint(info, spec)).rpartition(":")
    alias = next((each.ip for each in spec.host_aliases if host in each.hostnames), "")
    expected, _, its_port = info.kube_proxy.server.rpartition(":")
    if is_loopback(alias) or (host == KUBEKEY_NAME and not alias):
        return ApiProxy(f"{_local(expected if its_port == port else '', alias)}:{port}", endpoint)
    if is_loopback(expected):
        return ApiProxy(f"{_local(expected)}:{its_port}", info.kube_proxy.server)
    if spec.settings.load_balance_type.lower() == "nginx":
        return ApiProxy(f"{_LOOPBACK}:6443", f"{_LOOPBACK}:6443")
    if endpoint not in info.servers:
        return None
    if builder(info) == "Kubespray" and not info.kube_proxy.server:  # Cilium in its place
        return ApiProxy(f"{_LOOPBACK}:{port}", f"localhost:{port}")
    return ApiProxy(f"{_LOOPBACK}:{port}", f"kubernetes:{port}") if info.servers[1:] else None


def _local(*hosts: str) -> str:
    return next((host for host in hosts if host[:4] == "127." and is_loopback(host)), _LOOPBACK)


def _endpoint(info: ClusterInfo, spec: ClusterSpec) -> str:
    given = spec.control_plane_endpoint
    host = f"[{given.host}]" if ":" in given.host else given.host
    return f"{host}:{given.port or 6443}" if host else info.endpoint


def _modules(info: ClusterInfo) -> tuple[str, ...]:
    if not re.fullmatch("[a-z]+", scheduler := info.kube_proxy.ipvs_scheduler):
        return ()
    schedulers = dict.fromkeys(("rr", "wrr", "sh", scheduler))
    return "ip_vs", *(f"ip_vs_{each}" for each in schedulers), "nf_conntrack"


def target_of(info: ClusterInfo, spec: ClusterSpec) -> Target:
    target = Target(
        _endpoint(info, spec),
        info.version,
        info.ca_pem or info.root_ca_pem,
        info.kubelet_config,
        info.cluster_config,
        servers=info.servers,
        proxy=api_proxy(info, spec) if info.servers else None,
        modules=_modules(info),
    )
    if not is_direct(info, spec):
        return replace(target, published=info.endpoint)
    return replace(
        target,
        kubelet_config=info.kubelet_config or _kubelet_defaults(spec),
        cluster_config=info.cluster_config or {"networking": spec.settings.networking.model_dump()},
        direct=True,
        built_by_bke=info.built_by_bke,
    )


def provisions(target: Target) -> Iterator[str]:
    """Name what a new worker gets that is particular to its cluster."""
    if proxy := target.proxy:
        yield f"a proxy on {proxy.listen} for the API servers at {', '.join(target.servers)}"
        if not is_loopback(name := proxy.endpoint.rpartition(":")[0]):
            yield f"the name {name} for that proxy, in /etc/hosts"
    if target.client_ca:
        yield f"the cluster's CA at {target.client_ca}"
    if target.modules:
        yield f"the kernel modules {', '.join(target.modules)}, for kube-proxy"


def _kubelet_defaults(spec: ClusterSpec) -> Object:
    """Return the settings for which a kubelet's own defaults would not do.

    The cluster's DNS is at the tenth address.
    """
    network, runtime = spec.settings.networking, spec.settings.container_runtime
    return {
        "cgroupDriver": runtime.param.get("cgroupDriver") or "systemd",
        "clusterDNS": [str(network.services.network_address + 10)] if network.services else [],
        "clusterDomain": network.dns_domain or "cluster.local",
        "resolvConf": "/etc/resolv.conf",
        "staticPodPath": "/etc/kubernetes/manifests",
    }
