"""`bke-operator sandbox` as a user types it, and what the machine shows of a sandbox."""

import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tests.support.kube import Result, Word, capture


@dataclass(frozen=True)
class SandboxCommand:
    """The command line for the sandbox in `directory`. It runs outside the checkout."""

    directory: Path
    program: Sequence[Word] = (sys.executable, "-m", "bke_operator")
    env: Mapping[str, str] = field(default_factory=dict)

    def __call__(self, *args: Word, stdin: str | None = None, check: bool = True) -> Result:
        __tracebackhide__ = True
        return capture([*self.program, "sandbox", *args], stdin, check, **self._options())

    def popen(self, *args: Word, **options: Any) -> subprocess.Popen[str]:
        argv = [*self.program, "sandbox", *args]
        return subprocess.Popen(argv, text=True, **self._options(), **options)

    def _options(self) -> dict[str, Any]:
        env = {**os.environ, "BKE_SANDBOX_DIR": str(self.directory), **self.env}
        return {"env": env, "cwd": "/"}


@dataclass(frozen=True)
class Footprint:
    """What a sandbox has on the machine, found otherwise than `down` finds it."""

    processes: list[str]
    mounts: list[str]
    cgroups: list[str]
    files: list[Path]

    @classmethod
    def of(cls, directory: Path, identity: str) -> "Footprint":
        processes, mounts = [], []
        for process in Path("/proc").glob("[0-9]*"):
            try:
                own = [
                    line
                    for line in (process / "mountinfo").read_text().splitlines()
                    if f"{directory}/" in line.replace(r"\040", " ")
                ]
                works_there = (process / "cwd").readlink().is_relative_to(directory)
                if own or works_there:
                    processes.append((process / "cmdline").read_text().replace("\0", " "))
                mounts += own
            except OSError:  # it has ended, or is another user's
                continue
        cgroups = [path for path, _, _ in os.walk("/sys/fs/cgroup") if identity in path]
        return cls(processes, mounts, cgroups, list(directory.glob("*")))


NOTHING = Footprint([], [], [], [])
