"""A cluster as BKE leaves it: kubeadm's ConfigMaps empty, and a file server in BKE's layout."""

import json
import sys
import tarfile
from collections.abc import Callable
from pathlib import Path

from bke_operator.api import names
from bke_operator.api.base import Object
from bke_operator.sandbox.controlplane import kubeadm
from bke_operator.sandbox.controlplane.flags import POD_SUBNET, SERVICE_SUBNET
from bke_operator.sandbox.local.network import GATEWAY, Network
from bke_operator.sandbox.local.waiting import wait_for
from bke_operator.sandbox.settings import Settings
from bke_operator.sandbox.supply import programs
from bke_operator.sandbox.supply.cache import Cache
from bke_operator.sandbox.supply.upstream import CONTAINERD_PROGRAMS

HTTP_PORT = 40080
IMAGE_REPO = {"domain": "registry.sandbox.test", "port": "40443", "prefix": "kubernetes"}
PAUSE_IMAGE = "{domain}:{port}/{prefix}/pause:3.9".format_map(IMAGE_REPO)
_CNI = "v1.4.1"  # BKE's name for the archive, whatever is in it
_KUBELET = {"namespace": "bke-kubelet", "name": "bke-kubelet"}


def publish(
    apply: Callable[[list[Object]], None], answers: Callable[[str], bool], settings: Settings
) -> None:
    empty = [{"namespace": "kube-system", "name": f"{n}-config"} for n in ("kubeadm", "kubelet")]
    config_maps = [{"apiVersion": "v1", "kind": "ConfigMap", "metadata": each} for each in empty]
    home = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": _KUBELET["namespace"]}}
    apply([*config_maps, home, _kubelet_config_crd()])
    path = f"/apis/{names.API_VERSION}/kubeletconfigs"
    wait_for(lambda: answers(path), "KubeletConfigs to be served")
    apply([_kubelet_config(settings)])


def serve_files(network: Network, cache: Cache, settings: Settings) -> None:
    """Serve the current release's files in BKE's layout.

    There is no kubeadm, and runc is in containerd's archive.
    """
    from bke_operator.sandbox.supply.bundling import CNI_PLUGINS

    root, version = network.layout.live / "http-repo", settings.kubernetes_version
    (folder := root / "files").mkdir(parents=True, exist_ok=True)
    kubelet = folder / f"kubelet-v{version}-amd64"
    if not kubelet.exists():
        kubelet.symlink_to(programs.kubernetes(cache, version) / "kubelet")
    if (daemon := network.daemon("http-repo")).process:
        return
    containerd, plugins = programs.containerd(cache, version), programs.cni_plugins(cache)
    runtime = {f"usr/bin/{name}": containerd.folder / name for name in CONTAINERD_PROGRAMS}
    runtime["usr/local/sbin/runc"] = programs.runc(cache, virtual=settings.virtual).folder / "runc"
    _pack(folder / f"containerd-{containerd.version}-linux-amd64.tar.gz", runtime)
    cni = {name: plugins.folder / name for name in CNI_PLUGINS}
    _pack(folder / f"cni-plugins-linux-amd64-{_CNI}.tgz", cni)
    server = [sys.executable, "-m", "http.server", f"--bind={GATEWAY}", f"--directory={root}"]
    network.start(daemon, [*server, str(HTTP_PORT)])
    daemon.wait_until(lambda: network.get(GATEWAY, HTTP_PORT, "/") is not None)


def cluster_spec(cache: Cache, settings: Settings) -> Object:
    """Return the spec of such a cluster's BKECluster."""
    cluster: Object = {"networking": {"podSubnet": POD_SUBNET, "serviceSubnet": SERVICE_SUBNET}}
    spec: Object = {"KubeletConfigRef": _KUBELET, "clusterConfig": {"cluster": cluster}}
    if settings.real_hosts:
        spec["artifacts"] = {"source": "HttpRepo", "allowUnverified": True}
        cluster["containerdVersion"] = programs.containerd(
            cache, settings.kubernetes_version
        ).version
        cluster["httpRepo"] = {"ip": GATEWAY, "port": str(HTTP_PORT)}
        cluster["imageRepo"] = IMAGE_REPO
    return spec


def _pack(path: Path, members: dict[str, Path]) -> None:
    with tarfile.open(path, "w:gz", compresslevel=1, dereference=True) as archive:
        for name, source in members.items():
            archive.add(source, name)


def _kubelet_config(settings: Settings) -> Object:
    extras = kubeadm.on_the_shared_kernel() if settings.shared_kernel else {}
    extras |= {"featureGates": settings.gates} if settings.gates else {}
    lines = (
        "apiVersion: kubelet.config.k8s.io/v1beta1",
        "kind: KubeletConfiguration",
        "clusterDNS: [${clusterDNSIP}]",
        "clusterDomain: ${clusterDNSDomain}",
        "maxPods: ${EXPR|echo $((100 + 20))|END}",
        *(f"{name}: {json.dumps(value)}" for name, value in extras.items()),
    )
    command = "/usr/bin/kubelet --kubeconfig=/etc/kubernetes/admin.conf --node-ip=${hostIP} --v=1"
    spec = {
        "kubeletConfig": {"kubelet.conf": {"raw": "\n".join(lines)}},
        "kubeletService": {"service": {"execStart": command}},
    }
    kind = {"apiVersion": names.API_VERSION, "kind": "KubeletConfig"}
    return kind | {"metadata": _KUBELET, "spec": spec}


def _kubelet_config_crd() -> Object:
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"kubeletconfigs.{names.GROUP}"},
        "spec": {
            "group": names.GROUP,
            "scope": "Namespaced",
            "names": {"kind": "KubeletConfig", "plural": "kubeletconfigs"},
            "versions": [
                {"name": names.VERSION, "served": True, "storage": True, "schema": schema}
            ],
        },
    }
