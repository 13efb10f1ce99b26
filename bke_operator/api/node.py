"""BKENode: one host that should be a worker."""

from typing import Annotated, Any, Literal

from pydantic import Field, WithJsonSchema

from bke_operator.api import names
from bke_operator.api.base import (
    ClusterMember,
    Condition,
    IntOrString,
    Key,
    Kubelet,
    Label,
    Model,
    SecretRef,
)
from bke_operator.api.power import NodePower
from bke_operator.api.record import Record, parse
from bke_operator.api.staging import HistoryEntry
from bke_operator.api.states import Provisioning
from bke_operator.api.upkeep import Evidence, HostStatus


class Taint(Model):
    """A taint for the Node."""

    key: str
    """The taint's key."""
    value: str = ""
    """The taint's value."""
    effect: str
    """NoSchedule, PreferNoSchedule or NoExecute."""


class Bastion(Model):
    """An SSH server through which the host is reached."""

    host: str
    """The bastion's address or DNS name."""
    port: IntOrString = "22"
    """Its SSH port. Default 22."""
    username: str = "root"
    """The user to log in as. Default root."""
    credentials_secret_ref: SecretRef
    """The Secret with this user's password, or ssh-privatekey and passphrase."""
    host_key: str = ""
    """Its public key or SHA256: fingerprint. Without it, the first key seen is pinned."""


class NodeKwok(Model):
    """Settings of the fake Node, in test mode."""

    capacity: dict[str, IntOrString] = Field(default_factory=dict)
    """Resources such as cpu, memory and pods. They win over the cluster's."""


class NodeKubelet(Kubelet):
    """Settings of the kubelet."""

    merge: bool = False
    """Add these settings to the BKECluster's, rather than replace those."""


class NodeSpec(Model):
    """The host, how to log in to it, and what its Node should look like."""

    ip: Annotated[str, Field(max_length=64)]
    """The host's IPv4 address: unique across all namespaces, and immutable."""
    ssh_address: Annotated[str, Field(max_length=64)] = ""
    """The IPv4 address that SSH connects to, if that is not ip. When it changes, give the password
    again."""
    port: IntOrString = "22"
    """The SSH port. Default 22."""
    username: str = "root"
    """The SSH user: root (default), or a user who may use sudo."""
    # Admission takes only text. But if the schema did, the API server would log any other value.
    password: Annotated[str, WithJsonSchema({"x-kubernetes-int-or-string": True})] = Field(
        default="", repr=False
    )
    """The user's password. It is encrypted on admission."""
    credentials_secret_ref: SecretRef | None = None
    """In place of password: a Secret in this namespace, labelled
    bke.bocloud.com/credentials=true, with any of the keys password, ssh-privatekey, passphrase
    and sudo-password."""
    host_key: str = ""
    """The host's public key or SHA256: fingerprint. Without it, the first key seen is pinned."""
    bastion: Bastion | None = None
    """An SSH server through which the host is reached."""
    hostname: Annotated[str, Field(max_length=253)] = ""
    """The Node's name, once lower-cased; by default the host's own. Immutable. The operating
    system's hostname is left alone."""
    role: Annotated[tuple[Annotated[str, Field(max_length=32)], ...], Field(max_length=8)] = ()
    """Only node, the default, can be created. Immutable."""
    # Or the API server would prune a map before admission could make a list of it.
    labels: tuple[Label, ...] = Field(
        (), json_schema_extra={"x-kubernetes-preserve-unknown-fields": True}
    )
    """Labels for the Node. They win over the cluster's."""
    taints: tuple[Taint, ...] = ()
    """Taints for the Node, there from its registration on."""
    kubelet: NodeKubelet | None = None
    """Settings of the kubelet. Without merge, they replace the cluster's."""
    maintenance: bool = False
    """Drain the Node, and keep it out of service until this is unset."""
    ignore_preflight: tuple[str, ...] = ()
    """The names of preflight checks to skip. Ownership checks cannot be skipped."""
    adopt: bool = False
    """Adopt the Node that this host already is, without restarting anything."""
    manage: bool = False
    """Take over an adopted worker in its turn, so that it gets settings, profiles and upgrades
    like any other. That restarts containerd and the kubelet once; its Pods keep running."""
    power: NodePower | None = None
    """How a repair switches the host off and on."""
    deletion_policy: Literal["Reset", "Retain"] | None = None
    """What deleting this object does. Reset (default) drains the Node and cleans the host;
    Retain (default when adopted) leaves both as they are."""
    kwok: NodeKwok | None = None
    """Settings of the fake Node, in test mode."""
    api_server: dict[str, Any] | None = None
    """For BKE's control-plane nodes; rejected on a worker."""
    controller_manager: dict[str, Any] | None = None
    """For BKE's control-plane nodes; rejected on a worker."""
    scheduler: dict[str, Any] | None = None
    """For BKE's control-plane nodes; rejected on a worker."""
    etcd: dict[str, Any] | None = None
    """For BKE's control-plane nodes; rejected on a worker."""

    def kubelet_over(self, shared: Kubelet) -> Kubelet:
        own = self.kubelet
        if not own or not own.merge:
            return own or shared
        return Kubelet(
            extra_args=shared.flags | own.flags,
            extra_volumes=(*own.extra_volumes, *shared.extra_volumes),
            manifests_dir=own.manifests_dir or shared.manifests_dir,
        )

    @property
    def ssh_host(self) -> str:
        return self.ssh_address or self.ip

    @property
    def is_control_plane(self) -> bool:
        return any("master" in role.lower() or "etcd" in role.lower() for role in self.role)


class NodeRef(Model):
    """The Node in the workload cluster."""

    name: str
    """The Node's name."""


class LastFailure(Model):
    """The failure that the node has not got past yet."""

    during: str
    """The state that the node was in."""
    step: str = ""
    """The step that failed."""
    reason: str
    """The cause, as one word for programs."""
    message: str = ""
    """The cause and the remedy, for people."""
    inputs: str = ""
    """A digest of what the attempt was based on. When that changes, the next starts at once."""
    next_try: str = ""
    """When the next attempt starts. Empty if it waits for a change or the retry annotation."""

    @property
    def is_given_up(self) -> bool:
        """Whether it stands for a change that has been stopped, and not for an attempt."""
        return not self.inputs


class NodeStatus(Model):
    """What the operator last saw."""

    state: str = ""
    """Initializing, BootStrapping, NotReady, Ready, Upgrading, Updating, Rebooting, Patching,
    Repairing, Maintenance or Deleting; or InitFailed, BootStrapFailed, UpgradeFailed, UpdateFailed,
    RebootFailed, PatchFailed or DeleteFailed."""
    since: str = ""
    """When that state began."""
    message: str = ""
    """What is happening, or what went wrong and how to fix it."""
    step: str = ""
    """The step that is running."""
    started_at: str = ""
    """When the running, or else the last, attempt began."""
    step_seconds: dict[str, float] = Field(default_factory=dict)
    """How long each finished step of that attempt took."""
    warnings: tuple[str, ...] = ()
    """Findings of the preflight checks that did not block the join."""
    retry_count: int = 0
    """How many attempts in a row have failed."""
    last_failure: LastFailure | None = None
    """The failure that the node has not got past yet."""
    hostname: str = ""
    """The Node's name, from spec.hostname or else from the host."""
    node_ref: NodeRef | None = None
    """The Node in the workload cluster, once joined."""
    kubelet_version: str = ""
    """The version that the Node reports."""
    conditions: tuple[Condition, ...] = ()
    """Ready and UpToDate; Schedulable while it is cordoned; CredentialsValid after a probe;
    Proved once a Pod has been tried on it; PowerControl if it has a BMC; Healthy while its Node
    has one of repair.conditions."""
    host: HostStatus | None = None
    """What the host said when the operator last probed it."""
    history: tuple[HistoryEntry, ...] = ()
    """Its last 20 operations, the oldest first."""
    evidence: tuple[Evidence, ...] = ()
    """The host's last logs from before each of its last three repair steps."""
    observed_generation: int = 0
    """The generation of the spec that this status is about."""
    state_code: int = 0
    """Used by BKE's own operator; accepted and not used."""
    need_skip: bool = False
    """Used by BKE's own operator; accepted and not used."""

    def failures_in(self, *states: str) -> int:
        """Count the failed attempts at the work with these states, and none at earlier work."""
        if not (failure := self.last_failure):
            return self.retry_count if self.state in states else 0
        is_own = failure.during in states and not failure.is_given_up
        return max(self.retry_count, 1) if is_own else 0


class BKENode(ClusterMember):
    """A host that should be a worker of a cluster. Deleting it drains and cleans the host."""

    spec: NodeSpec
    """The host, how to log in to it, and what its Node should look like."""
    status: NodeStatus = NodeStatus()
    """What the operator last saw."""

    @property
    def pool_key(self) -> Key | None:
        name = self.metadata.labels.get(names.POOL_LABEL)
        return Key(self.metadata.namespace, name) if name else None

    @property
    def machine(self) -> str:
        """The BKEMachine for which its pool has made it."""
        return self.pin(names.MACHINE)

    @property
    def deleting(self) -> bool:
        return self.metadata.deletion_timestamp is not None

    @property
    def retained(self) -> bool:
        """Whether a deletion leaves its host as it is.

        Dropping `adopt` from the manifest later must not turn a deletion into a reset.
        """
        default = "Retain" if self.spec.adopt or self.pin(names.PIN_ADOPTED) else "Reset"
        return (self.spec.deletion_policy or default) == "Retain"

    @property
    def is_managed(self) -> bool:
        """Whether the specs' settings are meant for its host."""
        return self.spec.manage or not self.pin(names.PIN_ADOPTED)

    def pin(self, annotation: str) -> str:
        return self.metadata.annotations.get(annotation, "")

    @property
    def record(self) -> Record:
        return parse(self.metadata.annotations.get(names.NODE_RECORD, "{}"))

    @property
    def ready_condition(self) -> Condition | None:
        return next((each for each in self.status.conditions if each.type == "Ready"), None)

    @property
    def lacks_record(self) -> bool:
        """Whether an earlier release joined it, and kept the record on its Node."""
        return bool(self.pin(names.PIN_NODE)) and names.NODE_RECORD not in self.metadata.annotations

    @property
    def provisioning(self) -> Provisioning:
        """Whether it is real or fake.

        Admission pins this, so an object without the pin was stored by BKE and is real.
        """
        fake = self.pin(names.PIN_PROVISIONER) == Provisioning.KWOK
        return Provisioning.KWOK if fake else Provisioning.SSH

    @property
    def node_name(self) -> str:
        """The Node's name, or nothing while only the host knows it."""
        return self.pin(names.PIN_NODE) or self.spec.hostname.lower()

    @property
    def provider_id(self) -> str:
        return names.provider_id(self.cluster_key.name, self.spec.ip)
