"""What the real kubeadm publishes in a cluster so that workers can join it."""

import json
import secrets
from pathlib import Path
from typing import Any

import yaml

from bke_operator.sandbox.controlplane import flavors
from bke_operator.sandbox.controlplane.flags import POD_SUBNET, SERVICE_SUBNET
from bke_operator.sandbox.local.network import GATEWAY, Network
from bke_operator.sandbox.settings import Settings

PLACEHOLDER_NODE = "sandbox-control-plane"


def publish(network: Network, kubeconfig: Path, endpoint: str, settings: Settings) -> None:
    """Write `kubeadm-config`, `kubelet-config`, `cluster-info` and the RBAC for joining."""

    def run(*argv: str, stdin: str = "") -> None:
        network.run(argv, stdin=stdin, kubeconfig=kubeconfig)

    token_id, published = secrets.token_hex(3), flavors.published(endpoint, settings)
    config = kubeconfig.with_name("kubeadm.yaml")
    config.write_text(yaml.safe_dump_all(_configuration(published, settings, token_id)))
    options = (f"--config={config}", f"--kubeconfig={kubeconfig}")

    # Before 1.34 the upload ends by annotating the control plane's Node, and this one has none.
    needs_node = settings.kubernetes_version.startswith("1.33.")
    if needs_node:
        metadata = {"name": PLACEHOLDER_NODE, "labels": {"kubernetes.io/hostname": "sandbox"}}
        node = {"apiVersion": "v1", "kind": "Node", "metadata": metadata}
        run("kubectl", "create", "--filename=-", stdin=json.dumps(node))
    run("kubeadm", "init", "phase", "upload-config", "all", *options)
    if needs_node:
        run("kubectl", "delete", "node", PLACEHOLDER_NODE)

    # The phase always makes a token. Without it, any token in the cluster is the operator's.
    run("kubeadm", "init", "phase", "bootstrap-token", "--skip-token-print", *options)
    run("kubeadm", "token", "delete", token_id, f"--kubeconfig={kubeconfig}")

    if settings.has_kube_proxy or settings.two_api_servers:
        # kubeadm has copied the address from our kubeconfig.
        (cluster,) = yaml.safe_load(kubeconfig.read_text())["clusters"]
        cluster = {"name": "", "cluster": cluster["cluster"] | {"server": f"https://{published}"}}
        text = yaml.safe_dump({"apiVersion": "v1", "kind": "Config", "clusters": [cluster]})
        patch = json.dumps({"data": {"kubeconfig": text}})
        run("kubectl", "patch", "configmap", "cluster-info", "-n=kube-public", f"--patch={patch}")
    if settings.has_kube_proxy:
        items = {
            "apiVersion": "v1",
            "kind": "List",
            "items": flavors.kube_proxy(endpoint, settings),
        }
        run("kubectl", "apply", "--validate=false", "--filename=-", stdin=json.dumps(items))


def _configuration(endpoint: str, settings: Settings, token_id: str) -> list[dict[str, Any]]:
    return [
        {
            "apiVersion": "kubeadm.k8s.io/v1beta4",
            "kind": "InitConfiguration",
            "bootstrapTokens": [{"token": f"{token_id}.{secrets.token_hex(8)}"}],
            # Neither is published. They keep kubeadm from inspecting this machine for defaults.
            "localAPIEndpoint": {"advertiseAddress": GATEWAY},
            "nodeRegistration": {
                "name": PLACEHOLDER_NODE,
                "criSocket": "unix:///run/containerd/containerd.sock",
            },
        },
        {
            "apiVersion": "kubeadm.k8s.io/v1beta4",
            "kind": "ClusterConfiguration",
            "kubernetesVersion": f"v{settings.kubernetes_version}",
            "controlPlaneEndpoint": endpoint,
            "encryptionAlgorithm": "ECDSA-P256",
            "networking": {"podSubnet": POD_SUBNET, "serviceSubnet": SERVICE_SUBNET},
            **flavors.cluster_configuration(settings),
        },
        {
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "resolvConf": "/etc/resolv.conf",  # not this machine's systemd-resolved
            **flavors.kubelet_configuration(settings),
            **({"featureGates": settings.gates} if settings.gates else {}),
            **(on_the_shared_kernel() if settings.shared_kernel else {}),
        },
    ]


def on_the_shared_kernel() -> dict[str, Any]:
    signals = ("nodefs.available", "nodefs.inodesFree", "imagefs.available")
    return {
        # The hosts share this machine's disk, and how full that is should evict nothing.
        "imageGCHighThresholdPercent": 100,
        "evictionHard": dict.fromkeys(signals, "0%"),
        "failCgroupV1": False,  # they have whichever cgroups this machine has
    }
