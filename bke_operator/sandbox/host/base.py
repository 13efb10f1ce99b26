"""Bare Debian hosts with a real systemd and sshd: what containers and virtual machines share."""

import shutil
import subprocess
import uuid
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ed25519

from bke_operator.api.errors import Error
from bke_operator.sandbox.local.commands import Argv, tail
from bke_operator.sandbox.local.network import Network
from bke_operator.sandbox.local.processes import Process
from bke_operator.sandbox.local.waiting import PATIENCE, wait_for
from bke_operator.sandbox.supply.cache import Cache

NUMBERS = range(1, 150)  # 192.168.200.250 and up stay free, as addresses that never answer
PASSWORD = "sandbox"

Files = dict[str, tuple[str, int]]
"""The text and the mode of each file, by its path."""


def address(number: int) -> str:
    return f"192.168.200.{100 + number}"


@dataclass(frozen=True)
class Host(ABC):
    """One host, whether running, powered off or not yet installed."""

    number: int
    network: Network

    boot_seconds: ClassVar[float] = PATIENCE

    def __post_init__(self) -> None:
        if self.number not in NUMBERS:
            raise Error(f"there is no host {self.number}: they count from 1 to {NUMBERS[-1]}")

    @property
    def name(self) -> str:
        return f"host-{self.number}"

    @property
    def ip(self) -> str:
        return address(self.number)

    @property
    def mac(self) -> str:
        """Its MAC address. That is fixed, so that no ARP entry goes stale."""
        return f"02:00:c0:a8:c8:{100 + self.number:02x}"

    @property
    def pod_subnet(self) -> str:
        return f"10.244.{self.number}.0/24"

    @property
    def folder(self) -> Path:
        return self.network.layout.live / "hosts" / self.name

    @property
    def console(self) -> Path:
        return self.folder / "console.log"

    @property
    def installed(self) -> bool:
        return (self.folder / "installed").exists()

    @property
    def init(self) -> Process | None:
        """The process that lasts as long as the host is on."""
        return Process.recorded(self.folder / "init.pid")

    def install(self, cache: Cache) -> None:
        """Give the host a new disk, with a new host key and machine id. It ends powered off."""
        self.discard()
        self.folder.mkdir(parents=True)
        identity = {
            "etc/hostname": (f"{self.name}\n", 0o644),
            "etc/hosts": (f"127.0.0.1 localhost\n{self.ip} {self.name}\n", 0o644),
            "etc/machine-id": (f"{uuid.uuid4().hex}\n", 0o444),
            **key_pair("etc/ssh/ssh_host_ed25519_key"),
        }
        self._make_disk(cache, identity)
        (self.folder / "installed").touch()

    def discard(self) -> None:
        self.power_off(kill=True)
        if self.folder.exists():
            shutil.rmtree(self.folder)

    def power_on(self) -> None:
        """Boot from the disk as it is, and return when systemd has started every service."""
        if self.init:
            return
        self._start()
        self.network.run(["ip", "route", "replace", self.pod_subnet, "via", self.ip])
        wait_for(self._has_booted, f"{self.name} to boot", self.boot_seconds)

    def enter(self, argv: Argv, *, terminal: bool = False) -> list[str]:
        """Return `argv`, made to run as root on the host, whatever has become of its sshd."""
        if not self.init:
            state = "is powered off" if self.installed else "does not exist"
            raise Error(f"{self.name} {state}: run `bke-operator sandbox restart {self.name}`")
        return self._enter(list(map(str, argv)), terminal)

    @abstractmethod
    def power_off(self, *, kill: bool = False) -> None:
        """Shut down in order, or with `kill`, pull the plug."""

    @abstractmethod
    def _make_disk(self, cache: Cache, identity: Files) -> None: ...

    @abstractmethod
    def _start(self) -> None:
        """Start `init`, with its output going to `console`."""

    @abstractmethod
    def _enter(self, argv: list[str], terminal: bool) -> list[str]: ...

    def _has_booted(self) -> bool:
        if not self.init:
            said = tail(self.console.read_text(errors="replace"))
            raise Error(f"{self.name} stopped while booting:\n{said}")
        # Until systemd listens, this fails at once; from then on it waits for the boot to end.
        argv = self._enter(["timeout", "10", "systemctl", "is-system-running", "--wait"], False)
        answer = subprocess.run(argv, input="", capture_output=True, text=True).stdout
        return answer.strip() in ("running", "degraded")


def key_pair(path: str) -> Files:
    """Make the files of a new SSH key, as `ssh-keygen -f PATH` writes it."""
    key = ed25519.Ed25519PrivateKey.generate()
    private = key.private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.OpenSSH,
        serialization.NoEncryption(),
    )
    public = key.public_key().public_bytes(
        serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH
    )
    return {path: (private.decode(), 0o600), f"{path}.pub": (f"{public.decode()}\n", 0o644)}


def write_files(root: Path, files: Files) -> None:
    for name, (text, mode) in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        for folder in Path(name).parents:
            (root / folder).chmod(0o755)  # whatever the umask
        path.write_text(text)
        path.chmod(mode)
