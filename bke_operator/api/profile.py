"""BKEHostProfile: what the hosts of some workers should have, besides Kubernetes."""

from functools import cached_property
from typing import Annotated, Any, Literal

from pydantic import Field

from bke_operator.api.base import (
    ClusterMember,
    Condition,
    IntOrString,
    Model,
    fingerprint,
)
from bke_operator.api.staging import Selector

Impact = Literal["None", "Drain", "Reboot"]


class KeyRef(Model):
    """One key of an object in the same namespace."""

    name: str
    """The object's name."""
    key: str
    """The key."""


class File(Model):
    """A file. Give one of content, configMapKeyRef, secretKeyRef and absent."""

    path: str
    """Its absolute path. Missing folders are made."""
    content: str | None = None
    """Its text."""
    config_map_key_ref: KeyRef | None = None
    """A ConfigMap that holds its content."""
    secret_key_ref: KeyRef | None = None
    """A Secret, labelled bke.bocloud.com/credentials=true, that holds its content."""
    absent: bool = False
    """Delete the file."""
    template: bool = False
    """Fill in its content as a Jinja template, with the values node, cluster and host."""
    owner: str = ""
    """Its user, or USER:GROUP. By default that of the file that it replaces, or else root."""
    validation: str = Field(default="", alias="validate")
    """A command that has to accept the new content first. %s stands for a file that has it."""
    mode: str = ""
    """The file's permissions, in quotes. Default "0644", or "0600" for a Secret's content."""
    restart: tuple[str, ...] = ()
    """The systemd units to restart when it changes."""

    @property
    def ref(self) -> KeyRef | None:
        return self.secret_key_ref or self.config_map_key_ref

    @property
    def permissions(self) -> str:
        """Its mode, as `stat` prints it."""
        return f"{int(self.mode or ('600' if self.secret_key_ref else '644'), 8):o}"


class User(Model):
    """An account. One that is missing is created, with a home and no password."""

    name: str
    """Its name."""
    groups: tuple[str, ...] = ()
    """Groups that it is added to. They have to exist."""
    shell: str = ""
    """Its login shell. A new account gets bash by default."""
    ssh_keys: tuple[str, ...] = ()
    """Lines that are added to its authorized_keys."""


class Service(Model):
    """A systemd unit, such as a service, a timer or a mount."""

    name: str
    """The unit's name."""
    state: Literal["Enabled", "Disabled", "Masked"] = "Enabled"
    """Enabled, the default, runs it now and at every boot. Disabled and Masked stop it."""


class Script(Model):
    """Two scripts that run as root, for what no other field covers. They are never undone."""

    name: str
    """Its name in messages."""
    check: str
    """Exits with 0 if the host is as it should be. It must change nothing, and has 30 seconds."""
    apply: str
    """Runs when check fails, and has to make it pass."""
    timeout_seconds: Annotated[int, Field(ge=1, le=3600)] = 300
    """After how many seconds apply is stopped and counts as failed. Default 300."""


class ProfileSpec(Model):
    """The workers, and what their hosts should have."""

    node_selector: Selector = Selector()
    """Picks the workers by the labels of their BKENodes, and by those that the specs give their
    Nodes. Other labels of a Node never count, since a kubelet can write them. By default, all."""
    sysctls: dict[str, IntOrString] = Field(default_factory=dict)
    """Kernel parameters, which are set at once and at every boot."""
    kernel_modules: tuple[str, ...] = ()
    """Kernel modules, which are loaded at once and at every boot."""
    packages: tuple[str, ...] = ()
    """Packages to install with apt or dnf. They are never removed. NAME=VERSION pins one, and
    keeps it out of patches."""
    absent_packages: tuple[str, ...] = ()
    """Packages to remove."""
    users: tuple[User, ...] = ()
    """Accounts, with their groups and SSH keys."""
    services: tuple[Service, ...] = ()
    """Units to enable, disable or mask."""
    files: tuple[File, ...] = ()
    """Files to write. When one leaves the profile, the file that it replaced is restored."""
    scripts: tuple[Script, ...] = ()
    """Scripts, which run last and in this order."""
    kubelet_config: dict[str, Any] = Field(default_factory=dict)
    """Fields of KubeletConfiguration. They win over the cluster's."""
    containerd: dict[str, Any] = Field(default_factory=dict)
    """Merged into config.toml. The key cri stands for the CRI plugin's table, as in a
    BKECluster."""
    disruption: Impact = "None"
    """What a change to this profile does to a worker. With None, the default, its Pods keep
    running. Drain evicts them first, and Reboot also reboots the host."""


class ProfileStatus(Model):
    """What the operator last saw."""

    workers: int | None = None
    """How many workers it selects."""
    up_to_date: int | None = None
    """How many of them were last seen to have all their settings."""
    sources: str = ""
    """A digest of the content of the ConfigMaps and Secrets that it refers to."""
    conditions: tuple[Condition, ...] = ()
    """Ready: it can be applied, and every worker that it selects has it."""
    observed_generation: int = 0
    """The generation of the spec that this status is about."""


class BKEHostProfile(ClusterMember):
    """Settings for selected workers' hosts. Deleting it undoes all but packages and scripts."""

    spec: ProfileSpec = ProfileSpec()
    """The workers, and what their hosts should have."""
    status: ProfileStatus = ProfileStatus()
    """What the operator last saw."""

    def __hash__(self) -> int:
        return hash(self.digest)

    @cached_property
    def digest(self) -> str:
        return fingerprint(self.key.name, self.spec, self.status.sources)

    @cached_property
    def selector(self) -> dict[str, Any]:
        return self.spec.node_selector.dump()
