"""The webhook configurations: static, and fail-closed but for those that only warn or sign.

They carry no caBundle. The operator fills that in, and an apply of these leaves it alone.
"""

from bke_operator.api import names
from bke_operator.api.base import Object
from bke_operator.kinds import KINDS, Webhook
from bke_operator.kube.resources import (
    BKE_NODES,
    MUTATING_WEBHOOKS,
    VALIDATING_WEBHOOKS,
    Resource,
)
from bke_operator.manifests.objects import manifest

_CONTROLS = [
    *(names.RETRY, *names.REQUESTS, names.FORCE_DRAIN, names.ABANDON_HOST, names.PAUSED),
    *(names.FAIL_IN, names.LINGER_IN, names.NOT_READY, names.FENCE, names.PENDING_PATCHES),
    names.CONFIRM_REMOVAL,
    *names.SIGNATURES.values(),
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


def _bad_switch() -> str:
    return (
        f"{list(names.SWITCHES)}.exists(key,\n"
        f"  {_changed('.metadata.?annotations[?key]')} &&\n"
        "  !(object.metadata.?annotations[?key].orValue('false').trim().lowerAscii() in\n"
        f"    {[*names.ON, *names.OFF]}))"
    )


def _signed_annotation_changed() -> str:
    return (
        f"{[*names.SIGNATURES, *names.SIGNATURES.values()]}.exists(key,\n"
        "  request.operation == 'CREATE' ? object.metadata.?annotations[?key].hasValue() :\n"
        f"  {_changed('.metadata.?annotations[?key]')})"
    )


def _on_create_or(name: str, *alternatives: str) -> Object:
    expression = " ||\n".join(("request.operation == 'CREATE'", *alternatives))
    return {"name": name, "expression": expression}


_BY_ANOTHER = f"request.userInfo.username != '{_OPERATOR_USER}'"
_CLUSTER_CHANGED = _changed(f".metadata.?labels[?'{names.CLUSTER_LABEL}']")
# Every other update passes unseen, so finalizers can always go, and the annotations that are the
# ways out of a stuck removal work while the operator is down.
_NODE_CONDITIONS = [
    _on_create_or(
        "not-by-the-operator",
        _BY_ANOTHER,
        _changed(f".metadata.?annotations[?'{names.POOL_TEMPLATE}']"),  # unless for a pool
    ),
    _on_create_or(
        "spec-cluster-or-annotation-changed",
        _changed(".?spec"),
        _CLUSTER_CHANGED,
        _annotation_changed("object"),
        _annotation_changed("oldObject"),
        _bad_switch(),
    ),
]
_CONDITIONS = {
    "NodeChanged": _NODE_CONDITIONS,
    "PoolChanged": [
        _on_create_or("not-by-the-operator", _BY_ANOTHER),
        _on_create_or(
            "spec-cluster-or-record-changed",
            _changed(".?spec"),
            _CLUSTER_CHANGED,
            _changed(f".metadata.?annotations[?'{names.NODE_RECORD}']"),
        ),
    ],
    "RolloutChanged": [
        {"name": "not-by-the-operator", "expression": _BY_ANOTHER},
        _on_create_or(
            "spec-cluster-or-annotation-changed",
            _changed(".?spec"),
            _CLUSTER_CHANGED,
            _changed(".metadata.?annotations"),
        ),
    ],
    "Asked": [
        {"name": "not-by-the-operator", "expression": _BY_ANOTHER},
        {"name": "signed-annotation-changed", "expression": _signed_annotation_changed()},
    ],
    "Scaled": [{"name": "replicas-changed", "expression": _changed(".?spec")}],
    "SpecChanged": [_on_create_or("spec-changed", _changed(".?spec"))],
    "DryRunDeletion": [{"name": "dry-run", "expression": "has(request.dryRun) && request.dryRun"}],
}


def webhooks(url: str = "") -> list[Object]:
    """Make the webhook configurations, for an operator at `url` or else behind its Service."""
    kinds = sorted(KINDS, key=lambda kind: kind.resource is not BKE_NODES)  # patches go by index
    hooks = [(hook, _entry(hook, kind.resource, url)) for kind in kinds for hook in kind.webhooks]
    return [
        manifest(MUTATING_WEBHOOKS, names.OPERATOR, webhooks=[e for h, e in hooks if h.mutates]),
        manifest(
            VALIDATING_WEBHOOKS, names.OPERATOR, webhooks=[e for h, e in hooks if not h.mutates]
        ),
    ]


def _entry(hook: Webhook, resource: Resource, url: str) -> Object:
    path, only_warns = f"/{hook.name}", hook.when == "DryRunDeletion"
    only_signs = hook.when == "Asked"
    service = {"namespace": names.SYSTEM_NAMESPACE, "name": names.OPERATOR, "path": path}
    rule = {
        "apiGroups": [names.GROUP],
        "apiVersions": [names.VERSION],
        "resources": ["/".join(filter(None, (resource.plural, hook.subresource)))],
        "operations": ["DELETE"] if only_warns else ["CREATE", "UPDATE"],
        "scope": "Namespaced",
    }
    return {
        "name": f"{hook.name}.{names.GROUP}",
        "admissionReviewVersions": ["v1"],
        "clientConfig": {"url": url.rstrip("/") + path} if url else {"service": service},
        "failurePolicy": "Ignore" if only_warns or only_signs else "Fail",
        "sideEffects": "NoneOnDryRun" if hook.side_effects else "None",
        "timeoutSeconds": 3 if only_signs else 15,
        "rules": [rule],
        "matchConditions": _CONDITIONS[hook.when],
    }
