"""Hosts as QEMU virtual machines. Each has a kernel of its own: cgroup v2, swap and modules."""

import os
import shlex
import subprocess
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from bke_operator.api.errors import Error
from bke_operator.sandbox.host.base import Files, Host, key_pair, write_files
from bke_operator.sandbox.local.commands import run, tool
from bke_operator.sandbox.local.network import BRIDGE, GATEWAY
from bke_operator.sandbox.local.processes import Daemon
from bke_operator.sandbox.local.waiting import PATIENCE, wait_for
from bke_operator.sandbox.supply import systems
from bke_operator.sandbox.supply.cache import Cache

SWAP_BYTES = 512 << 20
CONSOLE_PORT = 4022  # of the second sshd, in files/machine
CONSOLE_KEY = "etc/sandbox/key"
# Under emulation, a kernel now and then panics as it patches its own code. It then boots again.
KERNEL_ARGUMENTS = "root=/dev/vda rw quiet net.ifnames=0 mitigations=off panic=1"


@dataclass(frozen=True)
class Board:
    """A kind of computer that QEMU provides."""

    options: str
    kernel_arguments: str = "console=ttyS0"
    program: str = "qemu-system-x86_64"
    package: str = "qemu-system-x86"

    def qemu(self) -> str:
        return tool(self.program, self.package)


# Nehalem has no AVX, which is slower to emulate than to do without.
EMULATED = Board("-accel tcg,thread=multi -cpu Nehalem -smp 2 -m 2048")
KVM = Board("-accel kvm -cpu host -smp 2 -m 2048")


def check_tools(*, kvm: bool) -> None:
    """Fail if a tool for virtual hosts is missing, before the minutes that a disk image takes."""
    EMULATED.qemu(), _ssh(), tool("debugfs", "e2fsprogs")
    if kvm and not os.access("/dev/kvm", os.R_OK | os.W_OK):
        raise Error("this machine has no usable /dev/kvm: leave out --kvm to emulate the hosts")


@dataclass(frozen=True)
class VirtualHost(Host):
    board: Board = EMULATED
    image: Callable[[Cache], Path] = systems.machine_image

    boot_seconds: ClassVar[float] = 900

    def power_off(self, *, kill: bool = False) -> None:
        if self.init and not kill:
            with suppress(Error, subprocess.TimeoutExpired):  # then the plug is pulled
                argv = self.enter(["systemctl", "poweroff"])
                subprocess.run(argv, input=b"", capture_output=True, timeout=PATIENCE)
                wait_for(lambda: not self.init, f"{self.name} to shut down")
        self._emulator.stop(kill=True)

    @property
    def _emulator(self) -> Daemon:
        return Daemon("init", self.folder)

    def _make_disk(self, cache: Cache, identity: Files) -> None:
        image = self.image(cache)
        (self.folder / "image").symlink_to(image)
        run(["cp", "--sparse=always", image / "disk", self.folder / "disk"])
        with (self.folder / "swap").open("wb") as swap:
            swap.truncate(SWAP_BYTES)

        link = f"[Match]\nName=eth0\n[Network]\nAddress={self.ip}/24\nGateway={GATEWAY}\n"
        files = {"etc/systemd/network/eth0.network": (link, 0o644), **key_pair(CONSOLE_KEY)}
        write_files(self.folder / "own", identity | files)
        # debugfs writes into a disk that is not mounted. It keeps each file's mode.
        script = "".join(
            f"cd /{Path(path).parent}\nwrite own/{path} {Path(path).name}\n"
            for path in identity | files
        )
        run([tool("debugfs", "e2fsprogs"), "-w", "-f", "-", "disk"], stdin=script, cwd=self.folder)

    def _start(self) -> None:
        plug = f"tuntap add {self.name} mode tap\nlink set {self.name} master {BRIDGE} up"
        if self.name not in self.network.run(["ip", "-brief", "link"]).split():
            self.network.run(["ip", "-batch", "-"], stdin=plug)
        self.console.unlink(missing_ok=True)
        self.console.symlink_to(self._emulator.log.name)
        arguments = f"{KERNEL_ARGUMENTS} {self.board.kernel_arguments}"
        # Paths are relative to the host's folder: in QEMU's options a comma is special.
        argv = [
            *(self.board.qemu(), *self.board.options.split()),
            *("-nodefaults", "-display", "none", "-serial", "stdio"),
            *("-kernel", "image/kernel", "-initrd", "image/initrd", "-append", arguments),
            *("-drive", "file=disk,format=raw,if=virtio,cache=unsafe"),
            *("-drive", "file=swap,format=raw,if=virtio,cache=unsafe"),
            *("-netdev", f"tap,id=link,ifname={self.name},script=no,downscript=no"),
            *("-device", f"virtio-net-pci,netdev=link,mac={self.mac},romfile="),
            *("-device", "virtio-rng-pci"),
        ]
        self.network.start(self._emulator, argv)

    def _enter(self, argv: list[str], terminal: bool) -> list[str]:
        """Return `argv`, made to run on the virtual machine over SSH to its console port.

        Nothing else can have the host's address in this network, so its key goes unchecked.
        """
        options = (
            *("BatchMode=yes", "IdentitiesOnly=yes", "LogLevel=ERROR", "ConnectTimeout=120"),
            *("StrictHostKeyChecking=no", f"UserKnownHostsFile={os.devnull}"),
            "ServerAliveInterval=60",
        )
        key = self.folder / "own" / CONSOLE_KEY
        ssh = [_ssh(), "-F", os.devnull, "-i", str(key), *(f"-o{option}" for option in options)]
        target = ["-t" if terminal else "-T", f"-p{CONSOLE_PORT}", f"root@{self.ip}"]
        return self.network.enter([*ssh, *target, shlex.join(argv)])


def _ssh() -> str:
    return tool("ssh", "openssh-client")
