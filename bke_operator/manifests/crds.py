"""The CustomResourceDefinitions of BKENode and BKECluster."""

from bke_operator.api import names
from bke_operator.api.base import Object
from bke_operator.api.cluster import BKECluster
from bke_operator.api.node import BKENode
from bke_operator.kube.resources import BKE_CLUSTERS, BKE_NODES, CRDS, Resource
from bke_operator.manifests.objects import manifest
from bke_operator.manifests.schema import structural_schema

# A rule on the field itself would not run when the field is added or removed. So these stand on
# the spec, and compare what the field means: an absent one is its default.
_IMMUTABLE = {
    "ip": "{0}.ip",
    "hostname": "(has({0}.hostname) ? {0}.hostname : '')",
    "role": "(has({0}.role) && size({0}.role) > 0 ? {0}.role : ['node'])",
}


def crds() -> list[Object]:
    return [_cluster_crd(), _node_crd()]


def _node_crd() -> Object:
    schema = structural_schema(BKENode)
    schema["properties"]["spec"]["x-kubernetes-validations"] = [
        {
            "rule": f"{value.format('self')} == {value.format('oldSelf')}",
            "fieldPath": f".{field}",
            "message": f"{field} is immutable; delete this BKENode and create another",
        }
        for field, value in _IMMUTABLE.items()
    ]
    columns = [
        _column("IP", ".spec.ip"),
        _column("Hostname", ".spec.hostname"),
        _column("Role", ".spec.role"),
        _column("State", ".status.state"),
        _column("Age", ".metadata.creationTimestamp", "date"),
        _column("Version", ".status.kubeletVersion", wide=True),
        _column("Message", ".status.message", wide=True),
    ]
    return _crd(BKE_NODES, "bn", schema, columns)


def _cluster_crd() -> Object:
    columns = [
        _column("PHASE", ".status.phase"),
        _column("STATE", ".status.clusterHealthState"),
        _column("CLUSTER STATUS", ".status.clusterStatus"),
        _column("ENDPOINT", ".status.controlPlaneEndpoint.host"),
        _column("ENDPOINT PORT", ".status.controlPlaneEndpoint.port", "integer"),
        _column("VERSION", ".status.kubernetesVersion"),
        _column("AGE", ".metadata.creationTimestamp", "date"),
    ]
    return _crd(BKE_CLUSTERS, "bc", structural_schema(BKECluster), columns)


def _column(name: str, path: str, kind: str = "string", *, wide: bool = False) -> Object:
    return {"name": name, "type": kind, "jsonPath": path, **({"priority": 1} if wide else {})}


def _crd(resource: Resource, short_name: str, schema: Object, columns: list[Object]) -> Object:
    version = {
        "name": names.VERSION,
        "served": True,
        "storage": True,
        "subresources": {"status": {}},
        "additionalPrinterColumns": columns,
        "schema": {"openAPIV3Schema": schema},
    }
    spec = {
        "group": names.GROUP,
        "scope": "Namespaced",
        "names": {
            "kind": resource.kind,
            "listKind": f"{resource.kind}List",
            "plural": resource.plural,
            "singular": resource.kind.lower(),
            "shortNames": [short_name],
        },
        "versions": [version],
    }
    return manifest(CRDS, f"{resource.plural}.{names.GROUP}", spec=spec)
