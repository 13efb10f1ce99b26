"""Bare Debian hosts with a real systemd and sshd."""

import json
import shutil
import signal
import subprocess
import uuid
from dataclasses import dataclass
from pathlib import Path

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ed25519

from bke_operator.api.errors import Error
from bke_operator.sandbox import cgroups, debian, programs, shielding
from bke_operator.sandbox.cache import Cache
from bke_operator.sandbox.commands import FILES, Argv, failure, run, tool
from bke_operator.sandbox.network import BRIDGE, GATEWAY, Network
from bke_operator.sandbox.processes import Process
from bke_operator.sandbox.waiting import wait_for

NUMBERS = range(1, 150)  # 192.168.200.250 and up stay free, as addresses that never answer
PASSWORD = "sandbox"
SYSTEMD_HALT = signal.SIGRTMIN + 3


def address(number: int) -> str:
    return f"192.168.200.{100 + number}"


@dataclass(frozen=True)
class Host:
    """One host, whether running, powered off or not yet installed."""

    number: int
    network: Network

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
    def pod_subnet(self) -> str:
        return f"10.244.{self.number}.0/24"

    @property
    def folder(self) -> Path:
        return self.network.layout.live / "hosts" / self.name

    @property
    def installed(self) -> bool:
        return (self.folder / "config.json").exists()

    @property
    def init(self) -> Process | None:
        return Process.recorded(self.folder / "init")

    def install(self, cache: Cache) -> None:
        """Give the host a new disk, with a new host key and machine id. It ends powered off."""
        image = debian.host_image(cache)
        self.discard()
        for name in ("disk", "disk/etc", "disk/etc/ssh", "work", "rootfs"):
            (self.folder / name).mkdir(parents=True)
            (self.folder / name).chmod(0o755)
        (self.folder / "image").symlink_to(image)
        (self.folder / "runtime").symlink_to(programs.runc(cache).root / "usr/sbin/runc")
        run(["cp", "--archive", image / "var", self.folder / "var"])
        for name, (content, mode) in self._identity().items():
            path = self.folder / "disk/etc" / name
            path.write_text(content)
            path.chmod(mode)
        config = shielding.container(
            hostname=self.name,
            cgroup=f"{self.network.layout.identity}/{self.name}",
            var=self.folder / "var",
            init=["/usr/sbin/sandbox-boot", f"{self.ip}/24", GATEWAY],
        )
        (self.folder / "config.json").write_text(json.dumps(config, indent=2))

    def discard(self) -> None:
        self.power_off(kill=True)
        if self.folder.exists():
            shutil.rmtree(self.folder)

    def power_on(self) -> None:
        """Boot from the disk as it is, and return when systemd has started every service."""
        if self.init:
            return
        self.power_off(kill=True)  # it may have halted itself, which leaves its cgroups
        mac = f"02:00:c0:a8:c8:{100 + self.number:02x}"  # fixed, so no ARP entry goes stale
        script = ("sh", FILES / "start-host.sh", "./runtime", self.name, mac, BRIDGE)
        argv = self.network.enter([tool("unshare", "util-linux"), "--mount", *script])
        console = self.folder / "console.log"
        with console.open("w") as output:  # not a pipe: the host's init would keep it open
            status = subprocess.call(
                argv,
                cwd=self.folder,
                env=self.network.environment(),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        if status or not (init := Process.of(int((self.folder / "pid").read_text()))):
            raise failure(argv, status, console.read_text())
        init.record(self.folder / "init")
        self.network.run(["ip", "route", "replace", self.pod_subnet, "via", self.ip])
        wait_for(lambda: not init.alive or self._booted(), f"{self.name} to boot")
        if not init.alive:
            raise Error(f"{self.name} stopped while booting:\n{console.read_text()}")

    def power_off(self, *, kill: bool = False) -> None:
        """Shut down in order, or with `kill`, pull the plug."""
        if init := self.init:
            init.stop(signal.SIGKILL if kill else SYSTEMD_HALT)
        cgroups.remove(self.network.layout.identity, self.name)
        shutil.rmtree(self.folder / "runc", ignore_errors=True)

    def enter(self, argv: Argv, *, terminal: bool = False) -> list[str]:
        """`argv`, made to run as root on the host, under the same limits as the host's own."""
        if not self.init:
            state = "is powered off" if self.installed else "does not exist"
            raise Error(f"{self.name} {state}: run `bke-operator sandbox restart {self.name}`")
        runc = [str(self.folder / "runtime"), f"--root={self.folder / 'runc'}"]
        options = ["--cwd=/root", *(["--tty", "--env=TERM=xterm"] if terminal else [])]
        return [*runc, "exec", *options, "host", *map(str, argv)]

    def _booted(self) -> bool:
        # Until systemd listens, this fails at once; from then on it waits for the boot to end.
        argv = self.enter(["timeout", "10", "systemctl", "is-system-running", "--wait"])
        answer = subprocess.run(argv, input="", capture_output=True, text=True).stdout
        return answer.strip() in ("running", "degraded")

    def _identity(self) -> dict[str, tuple[str, int]]:
        """The files under `/etc` that differ from host to host, with their modes."""
        key = ed25519.Ed25519PrivateKey.generate()
        private = key.private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.OpenSSH,
            serialization.NoEncryption(),
        )
        public = key.public_key().public_bytes(
            serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH
        )
        return {
            "hostname": (f"{self.name}\n", 0o644),
            "hosts": (f"127.0.0.1 localhost\n{self.ip} {self.name}\n", 0o644),
            "machine-id": (f"{uuid.uuid4().hex}\n", 0o444),
            "ssh/ssh_host_ed25519_key": (private.decode(), 0o600),
            "ssh/ssh_host_ed25519_key.pub": (f"{public.decode()}\n", 0o644),
        }
