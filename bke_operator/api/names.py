"""Every name that appears in a cluster. Users' scripts depend on these: never change one."""

import base64
import hashlib

GROUP = "bke.bocloud.com"
VERSION = "v1beta1"
API_VERSION = f"{GROUP}/{VERSION}"

# The installation.
OPERATOR = "bke-operator"
SIMULATOR = "bke-simulator"
AUTOSCALER = "bke-autoscaler"
SYSTEM_NAMESPACE = "bke-system"
PROOF_NAMESPACE = "bke-proof"  # in a workload cluster, for the Pods that try a worker out
KEY_SECRET = "bke-operator-key"
WEBHOOK_SECRET = "bke-operator-webhook"
AUTOSCALER_SECRET = "bke-autoscaler-tls"
SECRETS_ROLE = "bke-operator-secrets"  # bound to the operator in each connected namespace
VIEW_ROLE = "bke-operator-view"
OPERATE_ROLE = "bke-operator-operate"
ADMIN_ROLE = "bke-operator-admin"
APP_LABEL = "app.kubernetes.io/name"
PART_OF_LABEL = "app.kubernetes.io/part-of"

# The ids of kopf's admission handlers. Each is served at the path of the same name.
DEFAULT_NODE_WEBHOOK = "default-bkenode"
VALIDATE_NODE_WEBHOOK = "validate-bkenode"
VALIDATE_CLUSTER_WEBHOOK = "validate-bkecluster"
DEFAULT_POOL_WEBHOOK = "default-bkenodepool"
VALIDATE_POOL_WEBHOOK = "validate-bkenodepool"
SCALE_POOL_WEBHOOK = "scale-bkenodepool"
VALIDATE_PROFILE_WEBHOOK = "validate-bkehostprofile"
DEFAULT_ROLLOUT_WEBHOOK = "default-bkerollout"
SIGN_NODE_WEBHOOK = "sign-bkenode"
SIGN_CLUSTER_WEBHOOK = "sign-bkecluster"
PREVIEW_DELETION_WEBHOOK = "preview-bkenode-deletion"

# Set by users.
CLUSTER_LABEL = "cluster.x-k8s.io/cluster-name"
CREDENTIALS_LABEL = f"{GROUP}/credentials"
PAUSED = "cluster.x-k8s.io/paused"
RETRY = f"{GROUP}/retry"
UPDATE = f"{GROUP}/update"
REBOOT = f"{GROUP}/reboot"
PATCH = f"{GROUP}/patch"
REQUESTS = (UPDATE, REBOOT, PATCH)
FENCE = f"{GROUP}/fence"
FORCE_DRAIN = f"{GROUP}/force-drain"
ABANDON_HOST = f"{GROUP}/abandon-host"
CONFIRM_REMOVAL = f"{GROUP}/confirm-removal"
FAIL_IN = f"{GROUP}/fail-in"
LINGER_IN = f"{GROUP}/linger-in"
NOT_READY = f"{GROUP}/not-ready"
PENDING_PATCHES = f"{GROUP}/pending-patches"
SWITCHES = (FORCE_DRAIN, ABANDON_HOST, CONFIRM_REMOVAL, NOT_READY, FENCE)
ON = ("true", "yes", "y", "on", "1", "t", "enabled", "")
OFF = ("false", "no", "n", "off", "0", "f", "disabled")
CANCEL = ("cancel", *OFF)  # as the value of a request

# Set by admission beside each of these annotations: the user who gave it.
SIGNATURES = {name: f"{name}-by" for name in (RETRY, *REQUESTS, FORCE_DRAIN, ABANDON_HOST, FENCE)}

# Set by the operator on a BKENode. Pins are annotations so that a restore keeps them.
FINALIZER = f"{GROUP}/worker"
PIN_PROVISIONER = f"{GROUP}/pinned-provisioner"
PIN_CLUSTER = f"{GROUP}/pinned-cluster"
PIN_HOST_KEY = f"{GROUP}/pinned-host-key"
PIN_BASTION_KEY = f"{GROUP}/pinned-bastion-key"
PIN_NODE = f"{GROUP}/pinned-node"
PIN_ADOPTED = f"{GROUP}/pinned-adopted"
PINS = (PIN_PROVISIONER, PIN_CLUSTER, PIN_HOST_KEY, PIN_BASTION_KEY, PIN_NODE, PIN_ADOPTED)
NODE_RECORD = f"{GROUP}/record"  # a pool and a rollout have one too

# Set by a pool on its BKENodes. Their Nodes get the label too.
POOL_LABEL = f"{GROUP}/pool"
POOL_TEMPLATE = f"{GROUP}/template"
MACHINE = f"{GROUP}/machine"  # the BKEMachine that it is for

# Cluster API's. The operator's value in one of these annotations says that it is ours to remove.
MACHINE_FINALIZER = f"{GROUP}/machine"
CONTROL_PLANE_MACHINE = "cluster.x-k8s.io/control-plane"
SKIP_REMEDIATION = "cluster.x-k8s.io/skip-remediation"
NO_DRAIN = (
    "machine.cluster.x-k8s.io/exclude-node-draining",
    "machine.cluster.x-k8s.io/exclude-wait-for-node-volume-detach",
)
BLOCK_MOVE = "clusterctl.cluster.x-k8s.io/block-move"
MOVED = "clusterctl.cluster.x-k8s.io/delete-for-move"

# Set by `connect` on a kubeconfig Secret.
TOKEN_SECONDS = f"{GROUP}/token-seconds"

# Set by the operator on a Node.
OWNER_LABEL = f"{GROUP}/owner"
CORDONED_FOR = f"{GROUP}/cordoned-for"  # for people; nothing rests on it
DISRUPTED_FOR = f"{GROUP}/disrupted-for"
NO_SCALE_DOWN = "cluster-autoscaler.kubernetes.io/scale-down-disabled"
SHIELDED = f"{GROUP}/scale-down-disabled"  # the autoscaler's annotation is ours to remove
LEAVING_TAINT = f"{GROUP}/leaving"
UNPROVED_TAINT = f"{GROUP}/unproved"
OUT_OF_SERVICE_TAINT = "node.kubernetes.io/out-of-service"
WORKER_LABELS = {"node-role.kubernetes.io/node": "", "node-role.kubernetes.io/worker": "worker"}
CONTROL_PLANE_LABELS = ("node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master")

# Set by the operator on the Secret that a worker's token for kube-proxy is bound to.
KUBE_PROXY_LABEL = f"{GROUP}/kube-proxy-of"

# Set by the operator on a Pod that tries a worker out.
PROOF_LABEL = f"{GROUP}/proof-of"

KWOK_NODE = "kwok.x-k8s.io/node"
FAKE_BOOT_ID = f"{GROUP}/boot-id"
FAKE_KUBELET_VERSION = f"{GROUP}/kubelet-version"
FAKE_PATCHES = f"{GROUP}/installed-patches"
FAKE_PREVIOUS_VERSION = f"{GROUP}/previous-kubelet-version"  # until an upgrade is kept


def kubeconfig_secret(cluster: str) -> str:
    return f"{cluster}-kubeconfig"


def provider_id(cluster: str, ip: str) -> str:
    return f"bke://{cluster}/{base64.b64encode(ip.encode()).decode()}"


def ip_in(provider_id: str) -> str:
    """Return the IP in a providerID, or nothing if it cannot be read as one of ours."""
    try:
        return base64.b64decode(provider_id.split("/", 3)[3]).decode()
    except (IndexError, ValueError):
        return ""


def digest(*parts: object) -> str:
    """Return a digest of these parts that fits into a label or a name."""
    return hashlib.sha256("\0".join(map(str, parts)).encode()).hexdigest()[:32]


def owner_id(cluster_uid: str, namespace: str, name: str) -> str:
    """Return the id that says who owns a host and its Node.

    No object's own UID is in it, so it outlives a restore.
    """
    return digest(cluster_uid, namespace, name)
