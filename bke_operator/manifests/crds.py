"""The CustomResourceDefinitions."""

from bke_operator.api import names
from bke_operator.api.base import Object
from bke_operator.kinds import KINDS, Column, Kind
from bke_operator.kube.resources import (
    BKE_CLUSTERS,
    BKE_MACHINE_TEMPLATES,
    BKE_MACHINES,
    BKE_ROLLOUTS,
    CRDS,
    MACHINES,
    Resource,
)
from bke_operator.manifests.objects import manifest
from bke_operator.manifests.schema import structural_schema

OF_CLUSTER_API = (BKE_CLUSTERS, BKE_MACHINES, BKE_MACHINE_TEMPLATES)
_CLUSTERCTL = "clusterctl.cluster.x-k8s.io"
_SCALE = {"specReplicasPath": ".spec.replicas", "statusReplicasPath": ".status.replicas"}


def crds() -> list[Object]:
    return list(map(_crd, KINDS))


def _crd(kind: Kind) -> Object:
    resource = kind.resource
    version = {
        "name": names.VERSION,
        "served": True,
        "storage": True,
        "subresources": {"status": {}} | ({"scale": _SCALE} if kind.scales else {}),
        "additionalPrinterColumns": list(map(_column, kind.columns)),
        "schema": {"openAPIV3Schema": _schema(kind)},
    }
    spec = {
        "group": names.GROUP,
        "scope": "Namespaced",
        "names": {
            "kind": resource.kind,
            "listKind": f"{resource.kind}List",
            "plural": resource.plural,
            "singular": resource.kind.lower(),
            "shortNames": [kind.short_name],
        },
        "versions": [version],
    }
    crd = manifest(CRDS, resource.crd_name, spec=spec)
    crd["metadata"]["labels"] |= _for_cluster_api(resource)
    return crd


def _for_cluster_api(resource: Resource) -> dict[str, str]:
    """Return a CRD's labels for Cluster API.

    They tell it which version has its contract, and what `clusterctl move` takes along.
    """
    if resource is BKE_ROLLOUTS:  # a copy would be cancelled, as one from a backup is
        return {}
    is_referred_to = resource in OF_CLUSTER_API
    own = {MACHINES.api_version: names.VERSION} if is_referred_to else {f"{_CLUSTERCTL}/move": ""}
    return {_CLUSTERCTL: ""} | own


def _schema(kind: Kind) -> Object:
    """Return a kind's schema, with the rules for its immutable fields.

    The rules stand on the spec: one on a field would not run when it is added or removed.
    """
    schema = structural_schema(kind.model)
    if kind.immutable:
        remedy = f"delete this {kind.resource.kind} and create another"
        schema["properties"]["spec"]["x-kubernetes-validations"] = [
            {
                "rule": f"{value.format('self')} == {value.format('oldSelf')}",
                "fieldPath": f".{field}",
                "message": f"{field} is immutable; {remedy}",
            }
            for field, value in kind.immutable.items()
        ]
    return schema


def _column(column: Column) -> Object:
    priority = {"priority": 1} if column.wide else {}
    return {"name": column.name, "type": column.type, "jsonPath": column.path, **priority}
