"""Manifests that adopt the workers a cluster already has."""

import re

from bke_operator.api import names
from bke_operator.api.base import Key, Object
from bke_operator.api.node import BKENode
from bke_operator.kube.client import Client
from bke_operator.kube.resources import BKE_NODES, NODES

# A key with another prefix may be a controller's, which goes on changing it.
_ADMINS = re.compile(r"[^/]+|topology\.kubernetes\.io/(zone|region)")


async def adoption_manifests(
    management: Client, workload: Client, cluster: Key, login: Object
) -> tuple[list[Object], list[str]]:
    """Make a manifest for each real worker that has no BKENode.

    Return them, and the names of the workers that cannot have one for lack of an IPv4 address.
    """
    known = [BKENode.model_validate(obj) for obj in await management.items(BKE_NODES)]
    known_ips = {node.spec.ip for node in known}
    known_names = {node.node_name for node in known if node.cluster_key == cluster}
    manifests, without_address = [], []
    for node in await workload.items(NODES):
        name, ip = node["metadata"]["name"], _ipv4(node)
        if not _is_real_worker(node) or name in known_names or ip in known_ips:
            continue
        if ip:
            manifests.append(_manifest(cluster, name, ip, login | _own_labels(node)))
        else:
            without_address.append(name)
    return manifests, without_address


def _is_real_worker(node: Object) -> bool:
    metadata = node["metadata"]
    worker = metadata.get("labels", {}).keys().isdisjoint(names.CONTROL_PLANE_LABELS)
    return worker and names.KWOK_NODE not in metadata.get("annotations", {})


def _own_labels(node: Object) -> Object:
    """Carry over the labels that an admin has given a Node, so that profiles can select by them."""
    labels = sorted(node["metadata"].get("labels", {}).items())
    own = [{"key": key, "value": value} for key, value in labels if _ADMINS.fullmatch(key)]
    return {"labels": own} if own else {}


def _ipv4(node: Object) -> str:
    addresses = node.get("status", {}).get("addresses", ())
    internal = (entry["address"] for entry in addresses if entry["type"] == "InternalIP")
    return next((address for address in internal if ":" not in address), "")


def _manifest(cluster: Key, name: str, ip: str, login: Object) -> Object:
    labels = {names.CLUSTER_LABEL: cluster.name}
    return {
        "apiVersion": BKE_NODES.api_version,
        "kind": BKE_NODES.kind,
        "metadata": {"name": name, "namespace": cluster.namespace, "labels": labels},
        "spec": {
            "ip": ip,
            "hostname": name,
            "adopt": True,
            **login,
        },
    }
