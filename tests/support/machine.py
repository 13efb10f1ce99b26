"""A sandbox host, handled from its console rather than through SSH."""

import subprocess
from typing import Any

from bke_operator.sandbox.host.base import PASSWORD
from bke_operator.sandbox.lifecycle import Sandbox
from tests.support.kube import Result, capture
from tests.support.waiting import until


class Machine:
    """Host `number`: its hostname is `name`, and root logs in at `ip` with `password`."""

    password = PASSWORD

    def __init__(self, sandbox: Sandbox, number: int) -> None:
        self._sandbox = sandbox
        self._host = sandbox.host(number)
        self.number = number
        self.name = self._host.name
        self.ip = self._host.ip

    def __repr__(self) -> str:
        return f"<{self.name} at {self.ip}>"

    @property
    def is_on(self) -> bool:
        return bool(self._host.init)

    @property
    def root(self) -> str:
        """Where this machine sees its files, until it is switched off."""
        return f"/proc/{self._host.init.pid}/root"

    def sh(self, script: str, check: bool = True, stdin: str | None = None) -> Result:
        """Run a script as root; it stops at the first command that fails.

        It returns once the output is closed: start servers with `systemd-run`, not with `&`.
        """
        __tracebackhide__ = True
        return capture(self._host.enter(["sh", "-ec", script]), stdin, check)

    def popen(self, script: str, **options: Any) -> subprocess.Popen[str]:
        """Start what `sh` would run. `options` go to `Popen`."""
        options.setdefault("text", True)
        options.setdefault("stdin", subprocess.DEVNULL)
        return subprocess.Popen(self._host.enter(["sh", "-ec", script]), **options)

    def write(self, path: str, content: str, mode: int = 0o644) -> None:
        """Write a file, and make its folder if need be."""
        capture(self._host.enter(["install", "-D", f"-m{mode:o}", "/dev/stdin", path]), content)

    def reboot(self, kill: bool = True) -> None:
        """Boot again from the same disk: after a power cut, or after an orderly shutdown."""
        self._sandbox.boot(self._host, kill=kill)

    def reinstall(self) -> None:
        """Boot as a bare host again, with a new host key and machine id."""
        self._sandbox.boot(self._host, fresh=True)

    def power_off(self, kill: bool = True) -> None:
        self._host.power_off(kill=kill)

    def power_on(self) -> None:
        self._host.power_on()

    def await_reboot(self) -> None:
        """Wait until a container host has rebooted itself, once for each call."""
        mark = self._host.folder / "rebooted"
        until(mark.exists, 180, f"{self.name} to reboot")
        mark.unlink()
