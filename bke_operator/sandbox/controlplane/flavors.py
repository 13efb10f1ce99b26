"""What Kubespray and KubeKey leave in a cluster, where that differs from plain kubeadm's."""

import yaml

from bke_operator.api.base import Object
from bke_operator.kube import resources
from bke_operator.manifests.objects import manifest
from bke_operator.sandbox.controlplane.flags import POD_SUBNET
from bke_operator.sandbox.settings import Settings
from bke_operator.sandbox.supply import images
from bke_operator.workload.joining import KUBEKEY_NAME

_ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount"
_SYSTEM, _NAME, _FOLDER = "kube-system", "kube-proxy", "/var/lib/kube-proxy"


def published(endpoint: str, settings: Settings) -> str:
    """Return the endpoint that the cluster tells its workers, given the first master's."""
    port = endpoint.rpartition(":")[2]
    return f"{KUBEKEY_NAME}:{port}" if settings.flavor == "kubekey" else endpoint


def cluster_configuration(settings: Settings) -> Object:
    return {"certificatesDir": "/etc/kubernetes/ssl"} if settings.flavor == "kubespray" else {}


def kubelet_configuration(settings: Settings) -> Object:
    """Return what Kubespray and KubeKey add to the kubelet's configuration.

    Both tools give Pods the address of node-local DNS.
    """
    return {"clusterDNS": ["169.254.25.10"]} if settings.has_kube_proxy else {}


def kube_proxy(endpoint: str, settings: Settings) -> list[Object]:
    """Return kube-proxy's ConfigMap and, for container hosts, a DaemonSet that runs by it."""
    port = endpoint.rpartition(":")[2]
    server = f"127.0.0.1:{port}" if settings.flavor == "kubespray" else f"{KUBEKEY_NAME}:{port}"
    cluster = {"certificate-authority": f"{_ACCOUNT}/ca.crt", "server": f"https://{server}"}
    kubeconfig = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "default", "cluster": cluster}],
        "users": [{"name": "default", "user": {"tokenFile": f"{_ACCOUNT}/token"}}],
        "contexts": [{"name": "default", "context": {"cluster": "default", "user": "default"}}],
        "current-context": "default",
    }
    config: Object = {
        "apiVersion": "kubeproxy.config.k8s.io/v1alpha1",
        "kind": "KubeProxyConfiguration",
        "clientConnection": {"kubeconfig": f"{_FOLDER}/kubeconfig.conf"},
        "clusterCIDR": POD_SUBNET,
        "mode": "ipvs",
    }
    if settings.shared_kernel:  # it may lack IPVS, and its tables' sizes are the whole machine's
        untouched = {"tcpEstablishedTimeout": "0s", "tcpCloseWaitTimeout": "0s", "maxPerCore": 0}
        config |= {"mode": "iptables", "conntrack": untouched, "oomScoreAdj": 0}
        config |= {"iptables": {"localhostNodePorts": False}}
    data = {"kubeconfig.conf": yaml.safe_dump(kubeconfig), "config.conf": yaml.safe_dump(config)}
    config_map = manifest(resources.CONFIG_MAPS, _NAME, _SYSTEM, data=data)
    if not settings.shared_kernel:
        return [config_map]
    command = ["/kube-proxy", f"--config={_FOLDER}/config.conf", "--hostname-override=$(NODE_NAME)"]
    volume = {"configMap": {"name": _NAME}}
    role = "system:node-proxier"
    return [config_map, *network_agent(_NAME, role, images.KUBE_PROXY, command, {_FOLDER: volume})]


def network_agent(
    name: str, role: str, image: str, command: list[str], volumes: dict[str, Object]
) -> list[Object]:
    """Return a DaemonSet in the hosts' network, with its account. It borrows their iptables."""
    lent = {path: {"hostPath": {"path": path}} for path in ("/usr", "/etc/alternatives")}
    named = {f"v{n}": each for n, each in enumerate((lent | volumes).items())}
    known = {"NODE_NAME": "spec.nodeName", "POD_NAME": "metadata.name"}
    known["POD_NAMESPACE"] = "metadata.namespace"
    container = {
        "name": name,
        "image": image,
        "command": command,
        "env": [{"name": k, "valueFrom": {"fieldRef": {"fieldPath": v}}} for k, v in known.items()],
        "securityContext": {"capabilities": {"add": ["NET_ADMIN", "NET_RAW"]}},
        "volumeMounts": [
            {"name": key, "mountPath": path, "readOnly": path in lent}
            for key, (path, _) in named.items()
        ],
    }
    pod = {
        "hostNetwork": True,
        "serviceAccountName": name,
        "priorityClassName": "system-node-critical",
        "tolerations": [{"operator": "Exists"}],
        "terminationGracePeriodSeconds": 2,
        "containers": [container],
        "volumes": [{"name": key, **source} for key, (_, source) in named.items()],
    }
    labels = {"k8s-app": name}
    template = {"metadata": {"labels": labels}, "spec": pod}
    spec = {"selector": {"matchLabels": labels}, "template": template}
    binding = {
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": role},
        "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": _SYSTEM}],
    }
    return [
        manifest(resources.SERVICE_ACCOUNTS, name, _SYSTEM),
        manifest(resources.CLUSTER_ROLE_BINDINGS, name, **binding),
        manifest(resources.DAEMON_SETS, name, _SYSTEM, spec=spec),
    ]
