"""The kinds of object that we read or write."""

from dataclasses import dataclass
from urllib.parse import quote

from bke_operator.api import names
from bke_operator.api.base import Object


@dataclass(frozen=True)
class Resource:
    api_version: str
    kind: str
    plural: str

    @property
    def crd_name(self) -> str:
        return f"{self.plural}.{self.api_version.partition('/')[0]}"

    def path(self, namespace: str = "", name: str = "", subresource: str = "") -> str:
        root = "/apis/" if "/" in self.api_version else "/api/"
        scope = ("namespaces", namespace) if namespace else ()
        parts = (quote(part, safe=":") for part in (*scope, self.plural, name, subresource) if part)
        return "/".join((root + self.api_version, *parts))


_ADMISSION = "admissionregistration.k8s.io/v1"
_CLUSTER_API = "cluster.x-k8s.io/v1beta2"
_KWOK = "kwok.x-k8s.io/v1alpha1"
_RBAC = "rbac.authorization.k8s.io/v1"

BKE_NODES = Resource(names.API_VERSION, "BKENode", "bkenodes")
BKE_CLUSTERS = Resource(names.API_VERSION, "BKECluster", "bkeclusters")
BKE_POOLS = Resource(names.API_VERSION, "BKENodePool", "bkenodepools")
BKE_PROFILES = Resource(names.API_VERSION, "BKEHostProfile", "bkehostprofiles")
BKE_ROLLOUTS = Resource(names.API_VERSION, "BKERollout", "bkerollouts")
BKE_MACHINES = Resource(names.API_VERSION, "BKEMachine", "bkemachines")
BKE_MACHINE_TEMPLATES = Resource(names.API_VERSION, "BKEMachineTemplate", "bkemachinetemplates")
CLUSTERS = Resource(_CLUSTER_API, "Cluster", "clusters")
MACHINES = Resource(_CLUSTER_API, "Machine", "machines")
MACHINE_SETS = Resource(_CLUSTER_API, "MachineSet", "machinesets")
KUBELET_CONFIGS = Resource(names.API_VERSION, "KubeletConfig", "kubeletconfigs")
STAGES = Resource(_KWOK, "Stage", "stages")
METRICS = Resource(_KWOK, "Metric", "metrics")
USAGES = Resource(_KWOK, "ResourceUsage", "resourceusages")
CLUSTER_USAGES = Resource(_KWOK, "ClusterResourceUsage", "clusterresourceusages")

CONFIG_MAPS = Resource("v1", "ConfigMap", "configmaps")
EVENTS = Resource("v1", "Event", "events")
NAMESPACES = Resource("v1", "Namespace", "namespaces")
NODES = Resource("v1", "Node", "nodes")
PODS = Resource("v1", "Pod", "pods")
QUOTAS = Resource("v1", "ResourceQuota", "resourcequotas")
SECRETS = Resource("v1", "Secret", "secrets")
SERVICES = Resource("v1", "Service", "services")
SERVICE_ACCOUNTS = Resource("v1", "ServiceAccount", "serviceaccounts")
VOLUMES = Resource("v1", "PersistentVolume", "persistentvolumes")
VOLUME_CLAIMS = Resource("v1", "PersistentVolumeClaim", "persistentvolumeclaims")

CRDS = Resource("apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions")
DAEMON_SETS = Resource("apps/v1", "DaemonSet", "daemonsets")
DEPLOYMENTS = Resource("apps/v1", "Deployment", "deployments")
REPLICA_SETS = Resource("apps/v1", "ReplicaSet", "replicasets")
STATEFUL_SETS = Resource("apps/v1", "StatefulSet", "statefulsets")
JOBS = Resource("batch/v1", "Job", "jobs")
AUTOSCALERS = Resource("autoscaling/v2", "HorizontalPodAutoscaler", "horizontalpodautoscalers")
VOLUME_ATTACHMENTS = Resource("storage.k8s.io/v1", "VolumeAttachment", "volumeattachments")
ENDPOINT_SLICES = Resource("discovery.k8s.io/v1", "EndpointSlice", "endpointslices")
NETWORK_POLICIES = Resource("networking.k8s.io/v1", "NetworkPolicy", "networkpolicies")
DISRUPTION_BUDGETS = Resource("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets")
PRIORITY_CLASSES = Resource("scheduling.k8s.io/v1", "PriorityClass", "priorityclasses")
LEASES = Resource("coordination.k8s.io/v1", "Lease", "leases")
SIGNING_REQUESTS = Resource(
    "certificates.k8s.io/v1", "CertificateSigningRequest", "certificatesigningrequests"
)
MUTATING_WEBHOOKS = Resource(
    _ADMISSION, "MutatingWebhookConfiguration", "mutatingwebhookconfigurations"
)
VALIDATING_WEBHOOKS = Resource(
    _ADMISSION, "ValidatingWebhookConfiguration", "validatingwebhookconfigurations"
)
ADMISSION_POLICIES = Resource(
    _ADMISSION, "ValidatingAdmissionPolicy", "validatingadmissionpolicies"
)
ADMISSION_POLICY_BINDINGS = Resource(
    _ADMISSION, "ValidatingAdmissionPolicyBinding", "validatingadmissionpolicybindings"
)
CLUSTER_ROLES = Resource(_RBAC, "ClusterRole", "clusterroles")
CLUSTER_ROLE_BINDINGS = Resource(_RBAC, "ClusterRoleBinding", "clusterrolebindings")
ROLES = Resource(_RBAC, "Role", "roles")
ROLE_BINDINGS = Resource(_RBAC, "RoleBinding", "rolebindings")

_BY_KIND = {known.kind: known for known in list(globals().values()) if isinstance(known, Resource)}


def resource_of(obj: Object) -> Resource:
    return _BY_KIND[obj["kind"]]
