"""The admission policy that confines the workload account to the Secrets of its own joins.

RBAC cannot limit a create by name or type. Without this, the account could create a Secret that
Kubernetes fills with a token for any ServiceAccount in kube-system.
"""

from bke_operator.api import names
from bke_operator.api.base import Object
from bke_operator.kube.resources import ADMISSION_POLICIES, ADMISSION_POLICY_BINDINGS, SECRETS
from bke_operator.manifests.objects import manifest
from bke_operator.workload import tokens
from bke_operator.workload.kubeconfig import ACCOUNT

_VARIABLES = {
    "secret": "request.operation == 'DELETE' ? oldObject : object",
    "name": "variables.secret.metadata.name",
    "isOurs": (
        "variables.secret.metadata.?labels.orValue({}).exists(key,\n"
        f"  key in {[names.OWNER_LABEL, names.KUBE_PROXY_LABEL]})"
    ),
    "isToken": (
        f"variables.secret.type == '{tokens.SECRET_TYPE}' &&\n"
        f"variables.name.startsWith('{tokens.SECRET_PREFIX}')"
    ),
    # A direct join's tokens are each bound to an empty Secret, so that they can be revoked.
    "isAnchor": (
        "variables.secret.type == 'Opaque' && size(variables.secret.?data.orValue({})) == 0 &&\n"
        f"(variables.name.startsWith('{tokens.SECRET_PREFIX}') ||\n"
        f"  variables.name.startsWith('{tokens.PROXY_ACCOUNT.name}-'))"
    ),
}


def token_policy() -> list[Object]:
    """Return the policy and its binding. It concerns no other user."""
    user = f"system:serviceaccount:{ACCOUNT.namespace}:{ACCOUNT.name}"
    secrets = {"apiGroups": [""], "apiVersions": ["v1"], "resources": [SECRETS.plural]}
    policy = {
        "failurePolicy": "Fail",
        "matchConstraints": {
            "resourceRules": [secrets | {"operations": ["CREATE", "UPDATE", "DELETE"]}]
        },
        "matchConditions": [
            {"name": "by-the-account", "expression": f"request.userInfo.username == '{user}'"}
        ],
        "variables": [{"name": name, "expression": text} for name, text in _VARIABLES.items()],
        "validations": [
            {
                "expression": "variables.isToken || variables.isAnchor",
                "message": f"{ACCOUNT.name} may create and delete only bootstrap tokens",
                "reason": "Forbidden",
            },
            {
                "expression": "request.operation != 'DELETE' || variables.isOurs",
                "message": f"{ACCOUNT.name} may delete only the tokens that it has made",
                "reason": "Forbidden",
            },
        ],
    }
    binding = {"policyName": ACCOUNT.name, "validationActions": ["Deny"]}
    return [
        manifest(ADMISSION_POLICIES, ACCOUNT.name, spec=policy),
        manifest(ADMISSION_POLICY_BINDINGS, ACCOUNT.name, spec=binding),
    ]
