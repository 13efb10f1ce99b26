"""Observations made by hand, for the tests of pure functions."""

from datetime import UTC, datetime

from bke_operator.api import names
from bke_operator.api.cluster import BKECluster
from bke_operator.api.node import BKENode
from bke_operator.api.record import HostRecord, Record
from bke_operator.controllers.worker import probing
from bke_operator.controllers.worker.observation import Observation
from bke_operator.provisioners.real import RealHosts
from bke_operator.workload.cluster_info import ClusterInfo
from bke_operator.workload.nodes import Node

NOW = datetime(2030, 1, 1, tzinfo=UTC)
INFO = ClusterInfo("uid", "v1.34.3", "cp:6443", "", {}, {}, ())
OWNER = names.owner_id("uid", "ns", "n")
REAL, TEST_MODE = RealHosts(None, None, object()), RealHosts(None, None, None)


def pinned(joined=True, applied=None, **parts):
    """The annotations of a worker whose host has today's settings and credentials."""
    applied = bkecluster().spec.host_settings if applied is None else applied
    host = HostRecord(applied=applied, login=probing.login(seen(bkenode(annotations={}))))
    return {names.PIN_NODE: "n", names.NODE_RECORD: str(Record(joined, host=host, **parts))}


def bkenode(name="n", annotations=None, deleting=False, status=None, **spec):
    metadata = {
        "name": name,
        "namespace": "ns",
        "labels": {names.CLUSTER_LABEL: "c"},
        "annotations": pinned() if annotations is None else annotations,
        "finalizers": [names.FINALIZER],
        "deletionTimestamp": "now" if deleting else None,
    }
    spec = {"ip": "192.0.2.1", **spec}
    return BKENode.model_validate({"metadata": metadata, "spec": spec, "status": status or {}})


def bkecluster(version="", **spec):
    settings = {"cluster": {"kubernetesVersion": version}}
    return BKECluster.model_validate({"spec": {"clusterConfig": settings, **spec}})


def node(owner=OWNER, ready=True, version="v1.33.4", annotations=None, **spec):
    labels = {names.OWNER_LABEL: owner} if owner else {}
    metadata = {"name": "n", "uid": "u", "resourceVersion": "1", "labels": labels}
    status = {
        "conditions": [{"type": "Ready", "status": str(ready)}],
        "nodeInfo": {"kubeletVersion": version},
    }
    metadata["annotations"] = annotations or {}
    return Node.of({"metadata": metadata, "spec": spec, "status": status})


def seen(of=None, **fields):
    defaults = {"provisioner": REAL, "cluster": bkecluster(), "info": INFO}
    return Observation(of or bkenode(), NOW, **defaults | fields)
