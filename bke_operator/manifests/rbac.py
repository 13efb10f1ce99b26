"""Who may do what: people, the operator, the simulator, and the operator in a workload cluster."""

from collections.abc import Iterable

from bke_operator.api import names
from bke_operator.api.base import Key, Object
from bke_operator.kinds import KINDS
from bke_operator.kube import resources, servers
from bke_operator.management.keys import BKE_KEY_SECRET
from bke_operator.manifests.crds import OF_CLUSTER_API
from bke_operator.manifests.objects import manifest
from bke_operator.workload import certificates, cluster_info, kubeconfig, tokens

_READ = "get list watch"
_CLUSTER_API = "cluster.x-k8s.io"
_CERTIFICATES = "certificates.k8s.io"
_RBAC = "rbac.authorization.k8s.io"

WORKLOAD_ACCOUNT = kubeconfig.ACCOUNT
_OPERATOR = Key(names.SYSTEM_NAMESPACE, names.OPERATOR)


def operator_rbac(migrate_bke_passwords: bool = False) -> list[Object]:
    """Return the operator's account and rights, and the roles that others are to bind."""
    ours = [kind.resource for kind in KINDS if kind.reconcilers]
    plurals = [each.plural for each in ours]
    crds = [each.crd_name for each in (*ours, resources.CLUSTERS, resources.MACHINES)]
    everywhere = [
        _rule(names.GROUP, " ".join(plurals), f"{_READ} patch"),
        _rule(names.GROUP, " ".join(f"{plural}/status" for plural in plurals), "patch"),
        _rule(names.GROUP, resources.BKE_NODES.plural, "create delete"),  # a pool's
        _rule(names.GROUP, resources.BKE_ROLLOUTS.plural, "create delete"),
        _rule("", "configmaps namespaces", "get"),
        _rule(names.GROUP, "kubeletconfigs", "get"),  # BKE's
        _rule(_CLUSTER_API, "clusters", _READ),
        _rule(_CLUSTER_API, "machines", f"{_READ} patch"),  # so that it leaves drains to us
        _rule(_CLUSTER_API, "machinesets", "get"),  # is a deletion a scale-in?
        _rule("", "events", "create"),
        _API_SERVERS,
        _rule("apiextensions.k8s.io", "customresourcedefinitions", "get", crds),
        _rule(
            "admissionregistration.k8s.io",
            "mutatingwebhookconfigurations validatingwebhookconfigurations",
            "get patch",
            [names.OPERATOR],
        ),
    ]
    if migrate_bke_passwords:  # not by a Role, since BKE's namespace may be gone
        everywhere.append(_rule("", "secrets", "get", [BKE_KEY_SECRET.name]))
    at_home = [
        _rule("coordination.k8s.io", "leases", f"{_READ} create update delete"),
        _rule("", "secrets", f"{_READ} create"),  # RBAC cannot limit a create by name
        _rule("", "secrets", "update patch", [names.KEY_SECRET, names.WEBHOOK_SECRET]),
    ]
    return [
        _account(_OPERATOR),
        *_grant(_OPERATOR, everywhere, suffix="-controller"),  # see `earlier_rbac` for the name
        *_grant(_OPERATOR, at_home, names.SYSTEM_NAMESPACE),
        manifest(resources.CLUSTER_ROLES, names.SECRETS_ROLE, rules=[_READ_SECRETS]),
        _for_cluster_api(),
        *_for_people(),
    ]


def secrets_binding(namespace: str) -> Object:
    """Let the operator read the kubeconfigs and credentials of one namespace."""
    binding = _binding(names.SECRETS_ROLE, names.SECRETS_ROLE, _subject(_OPERATOR), namespace)
    binding["roleRef"]["kind"] = resources.CLUSTER_ROLES.kind
    return binding


def earlier_rbac() -> list[Object]:
    """Return the role and binding by which releases before 1.0 read every Secret.

    No installation has objects of these names any more. So an upgrade leaves them in place, and
    the operator goes on working until an admin has connected each namespace and deletes them.
    """
    return _grant(_OPERATOR, [_READ_SECRETS])


def _for_people() -> list[Object]:
    """Make three roles, each of which includes the one before. They are to be bound by namespace.

    Only the first is part of one of Kubernetes' own, since the others reach the hosts.
    """
    plurals = " ".join(kind.resource.plural for kind in KINDS)
    scale = f"{resources.BKE_POOLS.plural}/scale"
    view = [_rule(names.GROUP, plurals, _READ), _rule(names.GROUP, scale, "get")]
    view.append(_rule("", "events", _READ))
    operate = [*view, _rule(names.GROUP, resources.BKE_ROLLOUTS.plural, "create update patch")]
    admin = [
        *view,
        _rule(names.GROUP, plurals, "create update patch delete deletecollection"),
        _rule(names.GROUP, scale, "update patch"),
        # `check`, `plan` and `diagnose` read what the specs refer to, as the operator does.
        _rule("", "secrets configmaps", "get"),
        _rule(names.GROUP, "kubeletconfigs", "get"),
    ]
    rules = {names.VIEW_ROLE: view, names.OPERATE_ROLE: operate, names.ADMIN_ROLE: admin}
    roles = [manifest(resources.CLUSTER_ROLES, name, rules=own) for name, own in rules.items()]
    roles[0]["metadata"]["labels"][f"{_RBAC}/aggregate-to-view"] = "true"
    return roles


def _for_cluster_api() -> Object:
    """Make the role that Cluster API's manager takes into its own. Without that, nobody has it."""
    plurals = " ".join(each.plural for each in OF_CLUSTER_API)
    rule = _rule(names.GROUP, plurals, f"{_READ} create update patch delete")
    role = manifest(resources.CLUSTER_ROLES, f"{names.OPERATOR}-cluster-api", rules=[rule])
    role["metadata"]["labels"][f"{_CLUSTER_API}/aggregate-to-manager"] = "true"
    return role


def simulator_rbac() -> list[Object]:
    account = Key(names.SYSTEM_NAMESPACE, names.SIMULATOR)
    played = ["stages", "metrics", "resourceusages", "clusterresourceusages"]
    everywhere = [
        _rule("", "nodes pods", f"{_READ} patch delete"),
        _rule("", "nodes/status pods/status", "update patch"),
        _rule("", "events", "create patch"),
        _rule("kwok.x-k8s.io", " ".join(played), _READ),
        _rule("kwok.x-k8s.io", " ".join(f"{plural}/status" for plural in played), "patch"),
    ]
    leases = [_rule("coordination.k8s.io", "leases", f"{_READ} create update patch")]
    return [
        _account(account),
        *_grant(account, everywhere),
        *_grant(account, leases, "kube-node-lease"),
    ]


def autoscaler_rbac() -> list[Object]:
    """Return cluster-autoscaler's account and rights.

    It reads all that the scheduler does, and taints and drains the Nodes that it gives up.
    """
    account = Key(names.SYSTEM_NAMESPACE, names.AUTOSCALER)
    scheduled_by = {
        "": "namespaces pods services replicationcontrollers "
        "persistentvolumeclaims persistentvolumes",
        "apps": "daemonsets replicasets statefulsets",
        "batch": "jobs",
        "policy": "poddisruptionbudgets",
        "resource.k8s.io": "deviceclasses resourceclaims resourceslices",
        "storage.k8s.io": "storageclasses csinodes csidrivers "
        "csistoragecapacities volumeattachments",
    }
    everywhere = [
        *(_rule(group, plurals, _READ) for group, plurals in scheduled_by.items()),
        _rule("", "nodes", f"{_READ} update patch"),
        _rule("", "pods/eviction", "create"),
        _rule("", "pods/status", "update"),
        _rule("", "events", "create patch"),
    ]
    at_home = [
        _rule("", "configmaps", "create list watch"),
        _rule("", "configmaps", "get update delete", ["cluster-autoscaler-status"]),
        _rule("coordination.k8s.io", "leases", "create"),
        _rule("coordination.k8s.io", "leases", "get update", ["cluster-autoscaler"]),
    ]
    return [
        _account(account),
        *_grant(account, everywhere),
        *_grant(account, at_home, names.SYSTEM_NAMESPACE),
    ]


def workload_rbac(fake_nodes: bool, serving_certificates: bool = False) -> list[Object]:
    """Return the workload account and its rights.

    `connect` puts its token into a cluster's kubeconfig Secret.
    """

    def named(namespace: str, keys: Iterable[Key]) -> list[str]:
        return [key.name for key in keys if key.namespace == namespace]

    def reading(namespace: str) -> list[Object]:
        return [
            _rule("", "configmaps", "get", named(namespace, cluster_info.CONFIG_MAP_KEYS)),
            _rule(_RBAC, "rolebindings", "get", named(namespace, cluster_info.BINDING_KEYS)),
        ]

    everywhere = [
        _rule("", "nodes", f"{_READ} patch delete"),
        _rule("", "nodes/status", "patch"),  # the conditions that tell of a drain
        _rule("", "pods", "list delete"),
        _rule("", "pods/eviction", "create"),
        _rule("apps", "deployments replicasets statefulsets", "get"),  # are their Pods back?
        _rule("apps", "daemonsets", "get"),  # would a change of labels end one's Pod?
        _rule("apps", "deployments/scale", "patch"),  # for a drain rule's Surge
        _rule("autoscaling", "horizontalpodautoscalers", "list"),  # would one undo that?
        _rule("batch", "jobs", "get"),  # would an eviction fail one?
        _rule("", "resourcequotas", "list"),  # why is a Pod not replaced?
        _rule("policy", "poddisruptionbudgets", "list"),
        _rule("storage.k8s.io", "volumeattachments", "list"),
        _rule("", "services", "get"),  # where a gate's Prometheus is
        _rule("", "persistentvolumes", "get list"),  # would a removal lose data?
        _rule("", "persistentvolumeclaims", "get"),
        _rule("", "namespaces", "get", ["kube-system"]),
        _API_SERVERS,
        {"nonResourceURLs": ["/"], "verbs": ["get"]},  # Cluster API's probe, with this kubeconfig
        _rule(_RBAC, "clusterrolebindings", "get", named("", cluster_info.BINDING_KEYS)),
    ]
    secrets = _rule("", "secrets", "create delete")  # `token_policy` says which
    objects = [
        _account(WORKLOAD_ACCOUNT),
        *_grant(WORKLOAD_ACCOUNT, everywhere),
        *_grant(WORKLOAD_ACCOUNT, [secrets, *reading("kube-system")], "kube-system"),
        *_grant(WORKLOAD_ACCOUNT, reading("kube-public"), "kube-public"),
        *_proof_namespace(),
    ]
    if fake_nodes:  # a real Node is created by its kubelet
        objects += _grant(WORKLOAD_ACCOUNT, [_rule("", "nodes", "create")], suffix="-fake-nodes")
    if serving_certificates:
        approving = [
            _rule(_CERTIFICATES, "certificatesigningrequests", "list"),
            _rule(_CERTIFICATES, "certificatesigningrequests/approval", "update"),
            _rule(_CERTIFICATES, "signers", "approve", [certificates.SIGNER]),
        ]
        objects += _grant(WORKLOAD_ACCOUNT, approving, suffix="-serving-certificates")
    return objects


def _proof_namespace() -> list[Object]:
    """Make the one namespace in which the account may create Pods, and only unprivileged ones."""
    name = names.PROOF_NAMESPACE
    namespace = manifest(resources.NAMESPACES, name)
    namespace["metadata"]["labels"] |= {"pod-security.kubernetes.io/enforce": "restricted"}
    # A cluster may give each new namespace a policy that denies all.
    allow_all: Object = {"podSelector": {}, "ingress": [{}], "egress": [{}]}
    rules = [_rule("", "pods", "create deletecollection"), _rule("", "pods/log pods/proxy", "get")]
    rules.append(_rule("", "events", "list"))  # why has one not started?
    return [
        namespace,
        manifest(resources.NETWORK_POLICIES, names.OPERATOR, name, spec=allow_all),
        *_grant(WORKLOAD_ACCOUNT, rules, name),
    ]


def direct_rbac() -> list[Object]:
    """Return what joins without kubeadm need in a workload cluster.

    That is two accounts with Kubernetes' own roles, and the right to issue their tokens.
    """
    bootstrap, proxy = tokens.BOOTSTRAP_ACCOUNT, tokens.PROXY_ACCOUNT
    requests = "system:certificates.k8s.io:certificatesigningrequests"
    nodes = {"apiGroup": _RBAC, "kind": "Group", "name": "system:nodes"}
    issuing = _rule("", "serviceaccounts/token", "create", [bootstrap.name, proxy.name])
    return [
        _account(bootstrap),
        _account(proxy),
        _binding(bootstrap.name, "system:node-bootstrapper", _subject(bootstrap)),
        _binding(f"{bootstrap.name}-approval", f"{requests}:nodeclient", _subject(bootstrap)),
        _binding(f"{bootstrap.name}-rotation", f"{requests}:selfnodeclient", nodes),
        _binding(proxy.name, "system:node-proxier", _subject(proxy)),
        *_grant(WORKLOAD_ACCOUNT, [issuing], WORKLOAD_ACCOUNT.namespace, "-direct"),
    ]


def renewal_rbac() -> list[Object]:
    """Let the account in a workload cluster ask for its own next token."""
    own = _rule("", "serviceaccounts/token", "create", [WORKLOAD_ACCOUNT.name])
    return _grant(WORKLOAD_ACCOUNT, [own], WORKLOAD_ACCOUNT.namespace, "-renewal")


def kubeconfig_rbac(secret: Key) -> list[Object]:
    """Let the operator store a renewed token in this one Secret of the management cluster."""
    rule = _rule("", "secrets", "patch", [secret.name])
    return _grant(_OPERATOR, [rule], secret.namespace, f"-{secret.name}")


def _rule(group: str, plurals: str, verbs: str, only: list[str] | None = None) -> Object:
    named = {} if only is None else {"resourceNames": only}
    return {"apiGroups": [group], "resources": plurals.split(), **named, "verbs": verbs.split()}


_READ_SECRETS = _rule("", "secrets", _READ)  # RBAC cannot select by label
_API_SERVERS = _rule("discovery.k8s.io", "endpointslices", "get", [servers.SLICE.name])


def _account(account: Key) -> Object:
    return manifest(resources.SERVICE_ACCOUNTS, account.name, account.namespace)


def _grant(
    account: Key, rules: list[Object], namespace: str = "", suffix: str = ""
) -> list[Object]:
    """Make a role and its binding, in one namespace or else in all."""
    name = account.name + suffix
    role = resources.ROLES if namespace else resources.CLUSTER_ROLES
    return [
        manifest(role, name, namespace, rules=rules),
        _binding(name, name, _subject(account), namespace),
    ]


def _binding(name: str, role: str, subject: Object, namespace: str = "") -> Object:
    binding = resources.ROLE_BINDINGS if namespace else resources.CLUSTER_ROLE_BINDINGS
    reference = {"apiGroup": _RBAC, "kind": "Role" if namespace else "ClusterRole", "name": role}
    return manifest(binding, name, namespace, roleRef=reference, subjects=[subject])


def _subject(account: Key) -> Object:
    return {"kind": "ServiceAccount", **account._asdict()}
