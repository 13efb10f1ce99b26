"""What a sandbox was started with, and where it keeps its files."""

import hashlib
import json
import os
import random
import socket
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Literal

from bke_operator.api.errors import Error
from bke_operator.sandbox.supply.cache import user_folder

Flavor = Literal["kubeadm", "bke", "kubespray", "kubekey"]

KUBERNETES_VERSIONS = ("1.33.4", "1.34.3", "1.35.4", "1.36.3", "1.37.2")
DEFAULT_VERSION = "1.34.3"  # the newest that needs neither the official servers nor Go

# Below the kernel's ephemeral range, so no client takes the port of a server that is restarting.
PORTS = range(20000, 32000)
PORT_BLOCK = 30


@dataclass(frozen=True)
class Settings:
    """The choices that last as long as the sandbox."""

    real_hosts: bool = False
    kubernetes_version: str = DEFAULT_VERSION
    kwok: str | None = None
    """The path of a `kwok` program to run in place of the simulator."""
    audit: bool = False
    first_port: int = PORTS.start
    many_fakes: bool = False
    """Beside real hosts, fake Nodes get the long Leases of test mode."""
    virtual: bool = False
    """Hosts are virtual machines, not containers."""
    kvm: bool = False
    flavor: Flavor = "kubeadm"
    """The tool in whose way the cluster is set up."""
    metrics: bool = False
    """metrics-server runs, and fake Nodes serve their usage."""
    feature_gates: str = ""
    """For the control plane and the kubelets, as their flag takes them."""
    two_api_servers: bool = False

    @property
    def bke(self) -> bool:
        return self.flavor == "bke"

    @property
    def has_kube_proxy(self) -> bool:
        return self.flavor in ("kubespray", "kubekey")

    @property
    def gates(self) -> dict[str, bool]:
        pairs = [each.strip().partition("=") for each in self.feature_gates.split(",") if each]
        if not all(name.isalnum() and value in ("true", "false") for name, _, value in pairs):
            raise Error(f"--feature-gates is {self.feature_gates!r}: write NAME=true,OTHER=false")
        return {name: value == "true" for name, _, value in pairs}

    @property
    def shared_kernel(self) -> bool:
        return self.real_hosts and not self.virtual

    @property
    def test_mode(self) -> bool:
        return not self.real_hosts

    @property
    def long_leases(self) -> bool:
        return self.test_mode or self.many_fakes

    @property
    def node_lease_seconds(self) -> int:
        """`kwokctl`'s figure in test mode, so that thousands fit; else the kubelet's."""
        return 200 if self.long_leases else 40

    def save(self, path: Path) -> None:
        draft = path.with_suffix(".new")
        draft.write_text(json.dumps(asdict(self), indent=2))
        draft.replace(path)

    @classmethod
    def load(cls, path: Path) -> "Settings":
        stored = json.loads(path.read_text())
        if not stored.keys() <= {each.name for each in fields(cls)}:
            raise Error("another release started this sandbox: run `bke-operator sandbox down`")
        return cls(**stored)


@dataclass(frozen=True)
class Layout:
    """The sandbox's paths. All are under `live`, so `down` deletes nothing of the user's."""

    directory: Path

    @classmethod
    def at(cls, directory: Path | None = None) -> "Layout":
        chosen = directory or os.environ.get("BKE_SANDBOX_DIR") or user_folder() / "sandbox"
        return cls(Path(chosen).resolve())

    @property
    def identity(self) -> str:
        """The mark of the sandbox's processes and cgroups.

        It can be derived when all else is lost.
        """
        return f"bke-sandbox-{hashlib.sha256(bytes(self.directory)).hexdigest()[:12]}"

    @property
    def live(self) -> Path:
        return self.directory / "live"

    @property
    def marker(self) -> Path:
        """Proof that `live` is a sandbox's to delete."""
        return self.live / ".bke-sandbox"

    @property
    def settings(self) -> Path:
        return self.live / "settings.json"

    @property
    def bin(self) -> Path:
        """A link to the folder with the current release's programs."""
        return self.live / "bin"

    @property
    def bundle(self) -> Path:
        return self.live / "bundle"


def checked_version(version: str) -> str:
    """Return the sandbox's release for this version, or fail if it has none.

    `1.37` stands for the one patch release that the sandbox has of it.
    """
    version = version.removeprefix("v")
    for known in KUBERNETES_VERSIONS:
        if version in (known, known.rpartition(".")[0]):
            return known
    known = ", ".join(KUBERNETES_VERSIONS)
    raise Error(f"the sandbox has no Kubernetes {version}: choose one of {known}")


def free_port_block() -> int:
    """Find the first of `PORT_BLOCK` free loopback ports.

    Blocks are aligned, so one port in use keeps other sandboxes off the whole block.
    """
    blocks = list(PORTS[::PORT_BLOCK])
    random.SystemRandom().shuffle(blocks)
    for first in blocks:
        if all(map(_is_free, range(first, first + PORT_BLOCK))):
            return first
    raise Error(f"no {PORT_BLOCK} free ports in a row between {PORTS.start} and {PORTS.stop}")


def _is_free(port: int) -> bool:
    with socket.socket() as probe:
        try:
            probe.bind(("127.0.0.1", port))
        except OSError:
            return False
    return True
