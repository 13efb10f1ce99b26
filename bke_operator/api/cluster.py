"""BKECluster: the cluster that workers join, and the settings they share."""

from functools import cached_property
from typing import Annotated, Any, Literal

from pydantic import Field

from bke_operator.api import names
from bke_operator.api.base import (
    Condition,
    IntOrString,
    Key,
    Metadata,
    Model,
    OpenModel,
    SecretRef,
    fingerprint,
)
from bke_operator.api.cluster_config import ClusterConfig, KubeletConfigRef, Settings
from bke_operator.api.hooks import Hooks, Receiver
from bke_operator.api.staging import CanaryStatus, RolloutSettings, amount
from bke_operator.api.upkeep import Drain, Repair, StoppedChange, Window


class Endpoint(Model):
    """An API server's address."""

    host: str = ""
    """Its address or DNS name."""
    port: int = 0
    """Its port. Default 6443."""


class HostAlias(Model):
    """A line for /etc/hosts."""

    ip: str
    """The address."""
    hostnames: Annotated[tuple[str, ...], Field(min_length=1, max_length=32)]
    """The names that stand for it."""


class Mirrors(Model):
    """Base URLs that stand in for the official ones and have the same layout below them."""

    kubernetes: str = ""
    """The base URL for the kubelet and kubeadm."""
    containerd: str = ""
    """The base URL for containerd."""
    runc: str = ""
    """The base URL for runc."""
    cni: str = ""
    """The base URL for the CNI plugins."""


class Artifacts(Model):
    """Where the files for a host come from."""

    source: Literal["Official", "HttpRepo", "Bundle"] | None = None
    """By default the operator's bundle if it has one, else httpRepo if set, else the official
    releases."""
    mirrors: Mirrors = Mirrors()
    """Base URLs that stand in for the official ones."""
    credentials_secret_ref: SecretRef | None = None
    """A labelled Secret with the keys username and password: the login for those mirrors."""
    runc_version: str = ""
    """The version of runc."""
    cni_version: str = ""
    """The version of the CNI plugins."""
    sha256: dict[str, str] = Field(default_factory=dict, alias="sha256")
    """SHA-256 digests of httpRepo's files, by file name."""
    allow_unverified: bool = False
    """Install files from httpRepo that have no digest here."""
    delivery: Literal["Auto", "Push"] | None = None
    """With `Auto`, the default, a host gets its programs from a mirror or from another joining
    host where it can. With `Push`, all come from the operator over SSH."""


class Proxy(Model):
    """The proxy through which hosts pull images."""

    http: str = ""
    """The proxy's URL for plain HTTP."""
    https: str = ""
    """The proxy's URL for HTTPS."""
    no_proxy: tuple[str, ...] = ()
    """More names and networks to reach directly. The cluster's own are always added."""
    credentials_secret_ref: SecretRef | None = None
    """A labelled Secret with the keys username and password: the login for the proxy."""


class Registry(Model):
    """How containerd reaches one registry."""

    host: str
    """The registry as image names spell it, with its port if any."""
    mirrors: tuple[str, ...] = ()
    """URLs to try first, in order."""
    ca: str = ""
    """The CA certificate of the registry and its mirrors, as PEM."""
    insecure_skip_tls_verify: bool = Field(default=False, alias="insecureSkipTLSVerify")
    """Trust any certificate."""
    credentials_secret_ref: SecretRef | None = None
    """A labelled Secret with the keys username and password: the login for the mirrors, or for
    the registry itself if it has none."""


class Containerd(Model):
    """Further settings of containerd."""

    cri: dict[str, Any] = Field(default_factory=dict)
    """Merged into the CRI plugin's settings in config.toml, in the layout of containerd 1.x."""


class ClusterKwok(Model):
    """Settings of fake Nodes, in test mode."""

    capacity: dict[str, IntOrString] = Field(default_factory=dict)
    """Resources of each fake Node. Default: 32 cpu, 256Gi memory, 110 pods."""
    taint: bool = True
    """Give fake Nodes KWOK's taint, which keeps real Pods away. Default true."""


class ClusterSpec(OpenModel):
    """The cluster, and the settings of its workers. BKE's other fields are kept and not used."""

    control_plane_endpoint: Endpoint = Endpoint()
    """Where workers join. By default, the address in the cluster's cluster-info ConfigMap."""
    host_aliases: Annotated[tuple[HostAlias, ...], Field(max_length=100)] = ()
    """Names that no DNS server knows, for each host's /etc/hosts. If the API server's name is given
    a loopback address, each worker gets a proxy for the API servers there."""
    pause: bool = False
    """Hold all work on this cluster's nodes."""
    dry_run: bool = False
    """Only check hosts, and change nothing."""
    cluster_config: ClusterConfig = ClusterConfig()
    """The cluster's configuration."""
    join_method: Literal["Auto", "Kubeadm", "Direct"] = "Auto"
    """Kubeadm runs kubeadm join. With Direct the kubelet joins by itself, as it has to on a
    cluster that BKE built. Auto, the default, is Kubeadm where the cluster allows it."""
    kubelet_config_ref: KubeletConfigRef | None = Field(default=None, alias="KubeletConfigRef")
    """The kubelet's configuration and flags, for a direct join."""
    user_system_scripts: bool = False
    """Run BKE's preprocess and postprocess scripts, from the namespace user-system, after the
    preJoin and postJoin hooks."""
    artifacts: Artifacts = Artifacts()
    """Where the files for a host come from."""
    proxy: Proxy | None = None
    """The proxy through which hosts pull images."""
    registries: tuple[Registry, ...] = ()
    """Mirrors, CAs and logins of image registries."""
    containerd: Containerd = Containerd()
    """Further settings of containerd."""
    hooks: Hooks = Hooks()
    """Scripts and HTTP requests that run at a join, around a drain, and before a reset."""
    notify: Annotated[tuple[Receiver, ...], Field(max_length=8)] = ()
    """Who is told when a rollout begins, needs a person, stops or ends, and when a worker is
    repaired or fenced."""
    max_unavailable: IntOrString = "1"
    """No rollout or maintenance begins on a further worker while this many are down, out of service
    or leaving. A worker that is down stops counting once it is paused or put into maintenance. Give
    a number, or a percentage, which is rounded down and is at least one. Default 1."""
    rollout: RolloutSettings = RolloutSettings()
    """How upgrades, updates, reboots and patches go through the workers."""
    min_ready_seconds: Annotated[int, Field(ge=0, le=86400)] = 0
    """How long a worker must have been Ready before it no longer counts against maxUnavailable."""
    min_workers: Annotated[int, Field(ge=0)] = 0
    """A removal waits if it would leave fewer Ready workers than this."""
    max_removing: Annotated[int, Field(ge=0)] = 0
    """A removal waits while this many workers are leaving. By default there is no limit, but
    workers that have Pods to evict always leave one at a time."""
    drain: Drain = Drain()
    """How a worker is emptied of its Pods."""
    update_policy: Literal["Manual", "Auto"] = "Manual"
    """With Auto, changed settings and profiles roll out to the workers, and drift on a host is
    corrected. With Manual, the default, they are only reported until you ask for an update."""
    drift_check_seconds: Annotated[int, Field(ge=1, le=30 * 86400)] = 3600
    """How often each host is compared with its settings and profiles. Default 3600."""
    patch_policy: Literal["Never", "Security", "All"] = "Never"
    """Which updates of the hosts' packages are installed automatically. By default, none."""
    reboot_policy: Literal["Never", "WhenRequired"] = "Never"
    """With WhenRequired, a host is rebooted when its package manager asks for that."""
    maintenance_windows: tuple[Window, ...] = ()
    """If there are any windows, upgrades and other work that nobody has requested begin only
    inside one. A dead host's repair does not wait if repair.steps has PowerCycle or Fence."""
    repair: Repair | None = None
    """What is done about a worker that stays NotReady or unhealthy. By default, nothing."""
    approve_serving_certificates: bool = False
    """Approve a worker's request for a serving certificate if it has only that worker's name and
    address. For kubelets with serverTLSBootstrap; needs `connect --serving-certificates`."""
    kwok: ClusterKwok = ClusterKwok()
    """Settings of fake Nodes, in test mode."""

    @property
    def settings(self) -> Settings:
        return self.cluster_config.cluster

    @cached_property
    def host_settings(self) -> dict[str, str]:
        """A short digest of each part that an update can bring to a host."""
        cluster, files = self.settings, self.artifacts
        versions = cluster.containerd_version, files.runc_version, files.cni_version
        aliases = {"hostAliases": fingerprint(*self.host_aliases)} if self.host_aliases else {}
        return aliases | {
            "containerd": fingerprint(self.containerd, cluster.container_runtime),
            "kubelet": fingerprint(cluster.kubelet),
            "proxy": fingerprint(self.proxy),
            "registries": fingerprint(cluster.image_repo, *self.registries),
            "versions": fingerprint(*versions),
        }

    @cached_property
    def for_hosts(self) -> str:
        """A digest of all that reaches a host, at a join or later."""
        cluster = self.settings
        return names.digest(
            (cluster.kubernetes_version, cluster.containerd_version, cluster.container_runtime),
            (cluster.http_repo, cluster.image_repo, cluster.kubelet, self.control_plane_endpoint),
            (self.artifacts, self.proxy, self.registries, self.containerd, self.kwok.capacity),
            (self.hooks.pre_join, self.hooks.post_join, self.user_system_scripts),
            (self.join_method, self.kubelet_config_ref, cluster.networking, self.host_aliases),
        )

    def may_be_unavailable(self, workers: int) -> int:
        return max(1, int(amount(self.max_unavailable, workers) or 1))

    @property
    def limits_removals(self) -> bool:
        return bool(self.min_workers or self.max_removing)


class ClusterInitialization(Model):
    """What Cluster API waits for, if one of its Clusters has the same name."""

    provisioned: bool = False
    """Always true, since the hosts are there already."""
    control_plane_initialized: bool = False
    """Whether the API server has answered."""


class ClusterStatus(OpenModel):
    """What the operator last saw."""

    cluster_status: str = ""
    """Ready, Initializing, ScalingWorkerNodesUp, WorkerScalingUpFailed, ScalingWorkerNodesDown,
    WorkerScalingDownFailed, Upgrading, UpgradeFailed, Updating, UpdateFailed, Patching,
    PatchFailed, Rebooting, Unhealthy or Paused."""
    phase: str = ""
    """The same, in the words of BKE's phases."""
    cluster_health_state: str = ""
    """The same, in the words of BKE's health states."""
    ready: bool = False
    """Whether the workload cluster's API server answers."""
    kubernetes_version: str = ""
    """That API server's version."""
    control_plane_endpoint: Endpoint = Endpoint()
    """Where workers join."""
    api_servers: tuple[str, ...] = ()
    """The address of each API server. The operator turns to another when one does not answer."""
    workers: dict[str, int] = Field(default_factory=dict)
    """How many workers are in each state."""
    stopped_changes: tuple[StoppedChange, ...] = ()
    """Failed changes, which no other worker gets until a correction or a retry."""
    canaries: tuple[CanaryStatus, ...] = ()
    """How far the canary of each rollout has come."""
    profiles: str = ""
    """A digest of its BKEHostProfiles. When it changes, an update gets another canary."""
    proved_settings: str = ""
    """The last version, settings and profiles that all workers had, compressed. A new host gets
    these while a later change is stopped, or has yet to be proved."""
    initialization: ClusterInitialization | None = None
    """What Cluster API waits for, if one of its Clusters has the same name."""
    conditions: tuple[Condition, ...] = ()
    """Ready, WorkersCanJoin and WorkersUpToDate; DisruptionAllowed while a worker waits for its
    turn; RightsGranted while the operator lacks a right."""
    observed_generation: int = 0
    """The generation of the spec that this status is about."""

    def canary(self, operation: str, inputs: str) -> CanaryStatus | None:
        """Return this change's canary, or None if the stored one is about an earlier change."""
        found = (each for each in self.canaries if each.operation == operation)
        return next((each for each in found if each.inputs == inputs), None)


class BKECluster(Model):
    """A cluster that BKENodes join. Its kubeconfig is in the Secret NAME-kubeconfig, key value."""

    metadata: Metadata = Metadata()
    spec: ClusterSpec = ClusterSpec()
    """The cluster, and the settings of its workers."""
    status: ClusterStatus = ClusterStatus()
    """What the operator last saw."""

    @property
    def key(self) -> Key:
        return self.metadata.key

    @property
    def paused(self) -> bool:
        return self.spec.pause or names.PAUSED in self.metadata.annotations
