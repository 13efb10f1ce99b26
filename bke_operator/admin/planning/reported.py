"""A workload cluster as the BKE objects report it, for a user who may not read its kubeconfig."""

from collections.abc import Sequence
from dataclasses import replace

from bke_operator.admin.reader import Cluster, Reader
from bke_operator.api import names
from bke_operator.api.base import Key, Object, key_of
from bke_operator.api.cluster import BKECluster
from bke_operator.api.errors import Error
from bke_operator.api.node import BKENode
from bke_operator.controllers.worker.observation import Observation
from bke_operator.kube.client import Client
from bke_operator.workload.cluster_info import ClusterInfo
from bke_operator.workload.connection import Workload
from bke_operator.workload.nodes import Nodes

NOTE = (
    "This goes by what the operator has last reported, as with --no-ssh. It knows of no Pod, "
    f"budget or gate, and of no label that others have set. Those take the role {names.ADMIN_ROLE}."
)


def workload(
    client: Client, key: Key, clusters: Sequence[Object], nodes: Sequence[Object]
) -> Workload:
    """Make a workload from the stored objects.

    Only its Nodes and its info are of use, not its client.
    """
    stored = (BKECluster.model_validate(each) for each in clusters if key_of(each) == key)
    cluster = next(stored, None)
    if not (cluster and cluster.status.kubernetes_version):
        raise Error(
            f"the operator has not reached {key} yet; its condition WorkersCanJoin says why"
        )
    every = map(BKENode.model_validate, nodes)
    joined = [node for node in every if node.cluster_key == key and node.status.node_ref]
    uid = max((node.pin(names.PIN_CLUSTER) for node in joined), default="")
    info = ClusterInfo(uid, cluster.status.kubernetes_version, "", "", {}, {}, ())
    if address := cluster.status.control_plane_endpoint:
        info = replace(info, endpoint=f"{address.host}:{address.port}")
    found = Workload(client, Nodes(client), info)
    reader, known = Reader(client), Cluster(cluster, workload=found)
    for node in joined:
        found.nodes.cache.remember(_node(reader.observe(known, node)))
    return found


def _node(seen: Observation) -> Object:
    """Return the Node that a BKENode's stored spec and its status describe."""
    status, given = seen.node.status, seen.metadata
    conditions = {each.type: each.status for each in status.conditions}
    return {
        "metadata": {
            "name": seen.node.node_name,
            "uid": "",
            "resourceVersion": "1",
            "labels": given.labels,
            "annotations": {name: value for name, value in given.annotations.items() if value},
        },
        "spec": {"taints": given.taints, "unschedulable": conditions.get("Schedulable") == "False"},
        "status": {
            "conditions": [{"type": "Ready", "status": conditions.get("Ready", "Unknown")}],
            "nodeInfo": {"kubeletVersion": status.kubelet_version},
        },
    }
