"""Our kinds. The CRDs, the webhooks, the RBAC, the operator and `check` all read this table."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from bke_operator.admission.review import Admission, Request
from bke_operator.api import names
from bke_operator.api.base import Model, Object
from bke_operator.api.cluster import BKECluster
from bke_operator.api.machine import BKEMachine, BKEMachineTemplate
from bke_operator.api.node import BKENode
from bke_operator.api.pool import BKENodePool
from bke_operator.api.profile import BKEHostProfile
from bke_operator.api.rollout import BKERollout
from bke_operator.controllers.cluster.prefetch import PrefetchReconciler
from bke_operator.controllers.cluster.reconciler import ClusterReconciler
from bke_operator.controllers.cluster.serving import ServingReconciler
from bke_operator.controllers.context import Context
from bke_operator.controllers.machine.reconciler import MachineReconciler
from bke_operator.controllers.manager import Reconciler
from bke_operator.controllers.node.fence import FenceReconciler
from bke_operator.controllers.node.metadata import MetadataReconciler
from bke_operator.controllers.node.reconciler import NodeReconciler
from bke_operator.controllers.pool.reconciler import PoolReconciler
from bke_operator.controllers.profile import ProfileReconciler
from bke_operator.controllers.rollout.grants import GrantReconciler
from bke_operator.controllers.rollout.reconciler import RolloutReconciler
from bke_operator.controllers.rollout.watcher import Watcher
from bke_operator.kube.resources import (
    BKE_CLUSTERS,
    BKE_MACHINE_TEMPLATES,
    BKE_MACHINES,
    BKE_NODES,
    BKE_POOLS,
    BKE_PROFILES,
    BKE_ROLLOUTS,
    Resource,
)


class Column(NamedTuple):
    name: str
    path: str
    type: str = "string"
    wide: bool = False


@dataclass(frozen=True)
class Webhook:
    name: str  # and its path
    review: Callable[[Admission, Request], Awaitable[Object | None]]
    when: Literal[
        "SpecChanged",
        "NodeChanged",
        "PoolChanged",
        "RolloutChanged",
        "Scaled",
        "Asked",
        "DryRunDeletion",
    ] = "SpecChanged"
    mutates: bool = False
    side_effects: bool = False

    @property
    def subresource(self) -> str | None:
        return "scale" if self.when == "Scaled" else None


@dataclass(frozen=True)
class Kind:
    resource: Resource
    model: type[Model]
    short_name: str
    columns: Sequence[Column]
    webhooks: Sequence[Webhook] = ()
    reconcilers: Sequence[Callable[[Context], Reconciler]] = ()
    scales: bool = False
    immutable: Mapping[str, str] = field(default_factory=dict)
    """For each field of the spec, what it means in CEL: an absent one is its default."""


_CLUSTER = Kind(
    BKE_CLUSTERS,
    BKECluster,
    "bc",
    columns=[
        Column("PHASE", ".status.phase"),
        Column("STATE", ".status.clusterHealthState"),
        Column("CLUSTER STATUS", ".status.clusterStatus"),
        Column("ENDPOINT", ".status.controlPlaneEndpoint.host"),
        Column("ENDPOINT PORT", ".status.controlPlaneEndpoint.port", "integer"),
        Column("VERSION", ".status.kubernetesVersion"),
        Column("AGE", ".metadata.creationTimestamp", "date"),
    ],
    webhooks=[
        Webhook(names.VALIDATE_CLUSTER_WEBHOOK, Admission.validate_cluster),
        Webhook(names.SIGN_CLUSTER_WEBHOOK, Admission.sign, "Asked", mutates=True),
    ],
    reconcilers=[GrantReconciler, ClusterReconciler, ServingReconciler, PrefetchReconciler],
)
_NODE = Kind(
    BKE_NODES,
    BKENode,
    "bn",
    columns=[
        Column("IP", ".spec.ip"),
        Column("Hostname", ".status.hostname"),
        Column("Role", ".spec.role"),
        Column("State", ".status.state"),
        Column("Age", ".metadata.creationTimestamp", "date"),
        Column("Version", ".status.kubeletVersion", wide=True),
        Column("Up-To-Date", '.status.conditions[?(@.type=="UpToDate")].status'),
        Column("Message", ".status.message", wide=True),
    ],
    webhooks=[
        Webhook(names.DEFAULT_NODE_WEBHOOK, Admission.default_node, "NodeChanged", mutates=True),
        # It claims the IP.
        Webhook(
            names.VALIDATE_NODE_WEBHOOK, Admission.validate_node, "NodeChanged", side_effects=True
        ),
        Webhook(names.PREVIEW_DELETION_WEBHOOK, Admission.preview_deletion, "DryRunDeletion"),
        Webhook(names.SIGN_NODE_WEBHOOK, Admission.sign, "Asked", mutates=True),
    ],
    reconcilers=[NodeReconciler, MetadataReconciler, FenceReconciler],
    immutable={
        "ip": "{0}.ip",
        "hostname": "(has({0}.hostname) ? {0}.hostname : '')",
        "role": "(has({0}.role) && size({0}.role) > 0 ? {0}.role : ['node'])",
    },
)
_POOL = Kind(
    BKE_POOLS,
    BKENodePool,
    "bnp",
    columns=[
        Column("Desired", ".status.desiredReplicas", "integer"),
        Column("Current", ".status.replicas", "integer"),
        Column("Ready", ".status.readyReplicas", "integer"),
        Column("Free", ".status.freeAddresses", "integer"),
        Column("State", '.status.conditions[?(@.type=="Ready")].reason'),
        Column("Age", ".metadata.creationTimestamp", "date"),
        Column("Message", '.status.conditions[?(@.type=="Ready")].message', wide=True),
    ],
    webhooks=[
        Webhook(names.DEFAULT_POOL_WEBHOOK, Admission.default_pool, "PoolChanged", mutates=True),
        Webhook(names.VALIDATE_POOL_WEBHOOK, Admission.validate_pool, "PoolChanged"),
        Webhook(names.SCALE_POOL_WEBHOOK, Admission.validate_scale, "Scaled"),
    ],
    reconcilers=[PoolReconciler],
    scales=True,
)
_PROFILE = Kind(
    BKE_PROFILES,
    BKEHostProfile,
    "bhp",
    columns=[
        Column("Workers", ".status.workers", "integer"),
        Column("Up-To-Date", ".status.upToDate", "integer"),
        Column("State", '.status.conditions[?(@.type=="Ready")].reason'),
        Column("Age", ".metadata.creationTimestamp", "date"),
        Column("Message", '.status.conditions[?(@.type=="Ready")].message', wide=True),
    ],
    webhooks=[Webhook(names.VALIDATE_PROFILE_WEBHOOK, Admission.validate_profile)],
    reconcilers=[ProfileReconciler],
)
_ROLLOUT = Kind(
    BKE_ROLLOUTS,
    BKERollout,
    "bro",
    columns=[
        Column("Operation", ".spec.operation"),
        Column("Phase", ".status.phase"),
        Column("Done", ".status.progress"),
        Column("Requested-By", ".status.requestedBy"),
        Column("Age", ".metadata.creationTimestamp", "date"),
        Column("Message", ".status.message", wide=True),
    ],
    webhooks=[
        Webhook(
            names.DEFAULT_ROLLOUT_WEBHOOK, Admission.default_rollout, "RolloutChanged", mutates=True
        )
    ],
    reconcilers=[RolloutReconciler, Watcher],
    immutable={"operation": "{0}.operation", "workers": "{0}.workers"},
)

_MACHINE = Kind(
    BKE_MACHINES,
    BKEMachine,
    "bm",
    columns=[
        Column("Pool", ".spec.pool"),
        Column("BKENode", ".status.bkeNode"),
        Column("State", '.status.conditions[?(@.type=="Ready")].reason'),
        Column("Age", ".metadata.creationTimestamp", "date"),
        Column("Message", '.status.conditions[?(@.type=="Ready")].message', wide=True),
    ],
    reconcilers=[MachineReconciler],
    immutable={"pool": "(has({0}.pool) ? {0}.pool : '')"},
)
_TEMPLATE = Kind(
    BKE_MACHINE_TEMPLATES,
    BKEMachineTemplate,
    "bmt",
    columns=[
        Column("Pool", ".spec.template.spec.pool"),
        Column("Age", ".metadata.creationTimestamp", "date"),
    ],
)

KINDS = (_CLUSTER, _NODE, _POOL, _PROFILE, _ROLLOUT, _MACHINE, _TEMPLATE)
