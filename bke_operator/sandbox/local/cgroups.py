"""Finding and removing the hosts' cgroups, on cgroup v1 and v2 alike."""

import os
import signal
from contextlib import suppress
from pathlib import Path

from bke_operator.sandbox.local.waiting import wait_for

ROOT = Path("/sys/fs/cgroup")


def find(identity: str, root: Path = ROOT) -> list[Path]:
    """Find a sandbox's top cgroup in each hierarchy.

    runc puts it near the cgroup of whoever booted a host, which differs from shell to shell.
    """
    found = []
    for parent, children, _ in os.walk(root):
        if identity in children:
            found.append(Path(parent, identity))
        children[:] = [name for name in children if not name.startswith("bke-sandbox-")]
    return found


def remove(identity: str, host: str = "") -> None:
    """Kill what runs in a sandbox's cgroups, or only in one host's, and remove them."""
    tops = [top / host for top in find(identity)]

    def gone() -> bool:
        for top in tops:
            for group, _, _ in os.walk(top, topdown=False):
                _clear(Path(group))
        return not any(top.exists() for top in tops)

    wait_for(gone, f"the cgroups {identity}/{host} to empty")


def _clear(group: Path) -> None:
    with suppress(OSError):  # it is busy, or has just gone; the caller looks again
        for pid in map(int, (group / "cgroup.procs").read_text().split()):
            if pid:  # 0 stands for a process that this pid namespace cannot see
                os.kill(pid, signal.SIGKILL)
        if (freezer := group / "freezer.state").exists():
            freezer.write_text("THAWED")  # on v1, a frozen process does not die
        group.rmdir()
