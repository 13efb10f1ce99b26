"""Hosts as runc containers. They boot in a second, and share this machine's kernel."""

import json
import platform
import shutil
import signal
import subprocess
import tempfile
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from bke_operator.api.errors import Error
from bke_operator.sandbox.host import shielding
from bke_operator.sandbox.host.base import Files, Host, write_files
from bke_operator.sandbox.local import cgroups
from bke_operator.sandbox.local.commands import FILES, failure, run, tool
from bke_operator.sandbox.local.network import BRIDGE, GATEWAY
from bke_operator.sandbox.local.processes import Process
from bke_operator.sandbox.supply import programs, systems
from bke_operator.sandbox.supply.cache import Cache, locked

SYSTEMD_HALT = signal.SIGRTMIN + 3
REBOOT_MARK = "disk/sandbox-reboot"


def check_machine(folder: Path) -> None:
    """Try what container hosts need, in namespaces that end at once, before any download."""
    unshare, ip = tool("unshare", "util-linux"), tool("ip", "iproute2")
    layers = "lowerdir=lower,upperdir=upper,workdir=work"
    trials = {
        "true": "it allows no network and mount namespaces, as in most containers",
        f"{ip} link add type veth && {ip} link add type bridge": "its kernel lacks veth or bridge",
        f"mkdir lower upper work top && mount -t overlay overlay -o {layers} top": (
            f"{folder} cannot hold an overlay: set BKE_SANDBOX_DIR to a folder on ext4 or XFS"
        ),
    }
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        for script, cause in trials.items():
            argv = [unshare, "--net", "--mount", "sh", "-c", script]
            if subprocess.run(argv, cwd=scratch, capture_output=True).returncode:
                raise Error(f"this machine cannot run container hosts, because {cause}")


@dataclass(frozen=True)
class ContainerHost(Host):
    def power_on(self) -> None:
        with self._switch():
            super().power_on()

    def power_off(self, *, kill: bool = False) -> None:
        with self._switch():
            self._stop(kill=kill)

    def finish_reboot(self) -> None:
        """Boot again if the host has shut down for that, and nobody has switched it since."""
        with self._switch():
            if (self.folder / REBOOT_MARK).exists() and not self.init:
                super().power_on()
                (self.folder / "rebooted").touch()

    def _switch(self) -> AbstractContextManager[object]:
        return locked(self.network.layout.live / "run" / f"{self.name}.power")

    def _stop(self, *, kill: bool) -> None:
        if init := self.init:
            init.stop(signal.SIGKILL if kill else SYSTEMD_HALT)
        cgroups.remove(self.network.layout.identity, self.name)
        shutil.rmtree(self.folder / "runc", ignore_errors=True)
        (self.folder / REBOOT_MARK).unlink(missing_ok=True)

    def _make_disk(self, cache: Cache, identity: Files) -> None:
        image = systems.container_root(cache)
        (self.folder / "rootfs").mkdir()
        write_files(self.folder / "disk", identity | _kernel_configuration())
        (self.folder / "image").symlink_to(image)
        (self.folder / "runtime").symlink_to(programs.runc(cache).folder / "runc")
        run(["cp", "--archive", image / "var", self.folder / "var"])
        config = shielding.container(
            hostname=self.name,
            cgroup=f"{self.network.layout.identity}/{self.name}",
            var=self.folder / "var",
            init=["/usr/sbin/sandbox-boot", f"{self.ip}/24", GATEWAY],
        )
        (self.folder / "config.json").write_text(json.dumps(config, indent=2))

    def _start(self) -> None:
        self._stop(kill=True)  # it may have halted itself, which leaves its cgroups
        script = ("sh", FILES / "start-container.sh", "./runtime", self.name, self.mac, BRIDGE)
        argv = self.network.enter([tool("unshare", "util-linux"), "--mount", *script])
        with self.console.open("w") as output:  # not a pipe: the host's init would keep it open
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
            raise failure(argv, status, self.console.read_text())
        init.record(self.folder / "init.pid")

    def _enter(self, argv: list[str], terminal: bool) -> list[str]:
        """Return `argv`, made to run in the container under the same limits as its processes."""
        runc = [str(self.folder / "runtime"), f"--root={self.folder / 'runc'}"]
        options = ["--cwd=/root", *(["--tty", "--env=TERM=xterm"] if terminal else [])]
        return [*runc, "exec", *options, "host", *argv]


def _kernel_configuration() -> Files:
    """Return this kernel's configuration as a file for the host, if it is in /boot.

    kubeadm insists on reading it, and Debian's kernels have no /proc/config.gz.
    """
    path = Path("/boot", f"config-{platform.release()}")
    return {str(path.relative_to("/")): (path.read_text(), 0o644)} if path.exists() else {}
