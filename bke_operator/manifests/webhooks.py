"""The webhook configurations: static and fail-closed.

They carry no caBundle. The operator fills that in, and an apply of these leaves it alone.
"""

from bke_operator.api import names
from bke_operator.api.base import Object
from bke_operator.kube.resources import (
    BKE_CLUSTERS,
    BKE_NODES,
    MUTATING_WEBHOOKS,
    VALIDATING_WEBHOOKS,
    Resource,
)
from bke_operator.manifests.objects import manifest

_CONTROLS = [
    *(names.RETRY, names.FORCE_DRAIN, names.ABANDON_HOST, names.PAUSED),
    *(names.FAIL_IN, names.LINGER_IN, names.NOT_READY),
]
_OPERATOR_USER = f"system:serviceaccount:{names.SYSTEM_NAMESPACE}:{names.OPERATOR}"


def _changed(path: str) -> str:
    return f"object{path} != oldObject{path}"


def _annotation_changed(among: str) -> str:
    return (
        f"{among}.metadata.?annotations.orValue({{}}).exists(key,\n"
        f"  {_changed('.metadata.?annotations[?key]')} &&\n"
        f"  !(key in {_CONTROLS}))"
    )


def _on_create_or(name: str, *alternatives: str) -> Object:
    expression = " ||\n".join(("request.operation == 'CREATE'", *alternatives))
    return {"name": name, "expression": expression}


# Every other update passes unseen, so finalizers can always go, and the annotations that are the
# ways out of a stuck removal work while the operator is down.
_NODE_CONDITIONS = [
    _on_create_or("not-by-the-operator", f"request.userInfo.username != '{_OPERATOR_USER}'"),
    _on_create_or(
        "spec-cluster-or-annotation-changed",
        _changed(".?spec"),
        _changed(f".metadata.?labels[?'{names.CLUSTER_LABEL}']"),
        _annotation_changed("object"),
        _annotation_changed("oldObject"),
    ),
]
_CLUSTER_CONDITIONS = [_on_create_or("spec-changed", _changed(".?spec"))]


def webhooks(url: str = "") -> list[Object]:
    """For an operator at `url`, or else behind its Service."""

    def hook(handler: str, resource: Resource, side_effects: str = "None") -> Object:
        path = f"/{handler}"
        service = {"namespace": names.SYSTEM_NAMESPACE, "name": names.OPERATOR, "path": path}
        rule = {
            "apiGroups": [names.GROUP],
            "apiVersions": [names.VERSION],
            "resources": [resource.plural],
            "operations": ["CREATE", "UPDATE"],
            "scope": "Namespaced",
        }
        return {
            "name": f"{handler}.{names.GROUP}",
            "admissionReviewVersions": ["v1"],
            "clientConfig": {"url": url.rstrip("/") + path} if url else {"service": service},
            "failurePolicy": "Fail",
            "sideEffects": side_effects,
            "timeoutSeconds": 15,
            "rules": [rule],
            "matchConditions": _NODE_CONDITIONS if resource is BKE_NODES else _CLUSTER_CONDITIONS,
        }

    mutating = [hook(names.DEFAULT_NODE_WEBHOOK, BKE_NODES)]
    validating = [
        hook(names.VALIDATE_NODE_WEBHOOK, BKE_NODES, "NoneOnDryRun"),  # it claims the IP
        hook(names.VALIDATE_CLUSTER_WEBHOOK, BKE_CLUSTERS),
    ]
    return [
        manifest(MUTATING_WEBHOOKS, names.OPERATOR, webhooks=mutating),
        manifest(VALIDATING_WEBHOOKS, names.OPERATOR, webhooks=validating),
    ]
