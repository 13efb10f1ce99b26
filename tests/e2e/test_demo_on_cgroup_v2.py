"""The README's two commands on a Debian 13 machine, which has cgroup v2.

The guest has no package source, so whatever they download has been fetched in a chroot of its disk.
"""

import re
import subprocess

import pytest

from bke_operator.sandbox.host.machines import Board
from bke_operator.sandbox.lifecycle import Sandbox
from bke_operator.sandbox.local.commands import FILES
from bke_operator.sandbox.settings import Layout, Settings
from bke_operator.sandbox.supply.cache import Cache
from tests.support import guests
from tests.support.hosts import ROOT
from tests.support.lab import removed_afterwards

pytestmark = [pytest.mark.vm, pytest.mark.timeout(3600)]

SETUP_READS = ("Makefile", "constraints.txt", "pyproject.toml", "scripts/setup.sh")
CHECKOUT = (*SETUP_READS, "README.md", "bke_operator", "samples", "scripts/demo.sh")
# runc puts a host's cgroup beside the caller's, and a person's shell is in such a scope.
AS_IN_A_LOGIN = "systemd-run --quiet --scope --slice=user-1000.slice"
# By the wall clock, an emulated control plane misses its own time limits. With -icount, the
# guest's clock counts a nanosecond for each instruction, however long its emulation takes.
PACED = Board("-accel tcg -icount shift=0 -cpu Nehalem -smp 1 -m 6144")


def disk(cache):
    downloading = sorted((ROOT / "bke_operator/sandbox").glob("supply/*.py"))
    scripts = sorted(FILES.rglob("*.sh"))
    inputs = [*(ROOT / name for name in SETUP_READS), *downloading, *scripts]
    return guests.image(cache, "checkout.sh", checkout=CHECKOUT, depends_on=inputs)


@pytest.fixture
def machine(tmp_path):
    """A guest with today's checkout, in a sandbox that has a network and no cluster."""
    settings = Settings(real_hosts=True, virtual=True)
    sandbox = Sandbox(Layout.at(tmp_path), settings, Cache.default())
    with removed_afterwards(tmp_path):
        sandbox.layout.live.mkdir()
        sandbox.layout.marker.touch()
        sandbox.network.create()
        with guests.booted(sandbox, PACED, disk) as guest:
            archive = subprocess.check_output(["tar", "-c", *CHECKOUT], cwd=ROOT)
            with guest.popen("tar -x -C /checkout", stdin=subprocess.PIPE, text=False) as tar:
                tar.communicate(archive)
            assert tar.returncode == 0
            yield guest


def test_the_demo_joins_and_removes_a_real_host(machine):
    assert machine.sh("stat -fc %T /sys/fs/cgroup").stdout == "cgroup2fs\n"
    machine.sh("PIP_NO_INDEX=1 PIP_FIND_LINKS=/wheels make -C /checkout setup")

    demo = machine.sh(f"{AS_IN_A_LOGIN} make -C /checkout demo 2>&1").stdout
    assert "the worker is a real host" in demo
    assert re.search(r"^\S+ +Ready +\S+ +\S+ +v1\.34", demo, re.MULTILINE)
    assert "WorkerDeleted" in demo
    left = machine.sh("find /sys/fs/cgroup -name 'bke-sandbox-*'; pgrep -l kube || true")
    assert not left.stdout
    assert "br_netfilter" not in machine.sh("cat /proc/modules").stdout
