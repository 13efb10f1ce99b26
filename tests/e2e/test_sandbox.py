"""The sandbox's own promises, through its command line."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pytest

from bke_operator.sandbox.lifecycle import Sandbox
from bke_operator.sandbox.settings import Layout
from bke_operator.sandbox.supply.cache import Cache
from tests.support import Lab, until
from tests.support.kube import capture
from tests.support.lab import removed_afterwards
from tests.support.shell import NOTHING, Footprint, SandboxCommand

NOBODY = 65534
ECHO = ("sh", "-c", "tr a-z A-Z; echo complaint >&2; exit 7")


@pytest.fixture
def sandbox(tmp_path: Path) -> Iterator[SandboxCommand]:
    """The command line for a sandbox that is not up yet. Its path is an awkward one."""
    directory = tmp_path / "a sandbox, of mine"
    with removed_afterwards(directory):
        yield SandboxCommand(directory)


@pytest.fixture
def unprivileged() -> Iterator[SandboxCommand]:
    """The same for a user who is not root, with a cache of its own if we are."""
    with tempfile.TemporaryDirectory() as name, removed_afterwards(Path(name, "sandbox")):
        home = Path(name)
        if os.geteuid() != 0:
            yield SandboxCommand(home / "sandbox")
            return
        downloads = home / ".cache/bke-operator/downloads"
        downloads.mkdir(parents=True)
        for entry in Cache.default().root.glob("[a-z]*-*"):
            (downloads / entry.name).symlink_to(entry)
        capture(["chown", "-R", f"{NOBODY}:{NOBODY}", home])
        # It may read everything, since root's Python and checkout are often in a closed home.
        program = (
            *("setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"),
            *("--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"),
            *(sys.executable, "-m", "bke_operator"),
        )
        env = {"HOME": name, "XDG_CACHE_HOME": str(home / ".cache")}
        yield SandboxCommand(home / "sandbox", program, env)


def footprint(sandbox: SandboxCommand) -> Footprint:
    return Footprint.of(sandbox.directory, Layout.at(sandbox.directory).identity)


def test_exec_passes_input_output_and_exit_code(fake: Lab) -> None:
    sandbox = SandboxCommand(fake.directory)

    done = sandbox("exec", "--", *ECHO, stdin="text", check=False)

    assert (done.returncode, done.stdout, done.stderr) == (7, "TEXT", "complaint\n")
    assert "bke-cluster" in sandbox("exec", "--", "kubectl", "get", "bc", "-A").stdout
    assert sandbox("exec", "--", "no-such-program", check=False).returncode == 127


def test_host_passes_input_output_and_exit_code(real: Lab) -> None:
    sandbox, host = SandboxCommand(real.directory), real.fresh_host()

    done = sandbox("host", str(host.number), "--", *ECHO, stdin="text", check=False)

    assert (done.returncode, done.stdout, done.stderr) == (7, "TEXT", "complaint\n")
    assert sandbox("host", str(host.number), "--", "hostname").stdout == f"{host.name}\n"


@pytest.mark.parametrize(
    ("args", "remedy"),
    [
        (["up"], "already running"),
        (["host", "1", "--", "true"], "--hosts N"),
        (["restart", "kubelet"], "`host-1`"),
        (["logs", "kubelet"], "kube-apiserver"),
        (["upgrade", "1.33.4"], "cannot go back"),
        (["upgrade", "2.0.0"], "choose one of 1.33.4, 1.34.3, 1.35"),
    ],
)
def test_a_mistake_is_explained_and_harms_nothing(fake: Lab, args: list[str], remedy: str) -> None:
    done = SandboxCommand(fake.directory)(*args, check=False)

    assert done.returncode == 1
    assert remedy in done.stderr
    assert "Traceback" not in done.stderr
    assert fake.probe("/readyz") is not None


def test_the_operator_restarts_and_keeps_its_log(fake: Lab) -> None:
    sandbox, pid, log = SandboxCommand(fake.directory), fake.operator_pid(), fake.operator_log()

    sandbox("restart", "operator", "--kill")

    assert fake.operator_pid() not in (pid, None)
    assert fake.probe("/readyz") is not None
    assert sandbox("logs", "operator").stdout.startswith(log)


def test_a_reboot_keeps_the_disk_and_a_reinstall_does_not(real: Lab) -> None:
    sandbox, host = SandboxCommand(real.directory), real.fresh_host()
    identity = "cat /etc/machine-id /etc/ssh/ssh_host_ed25519_key.pub"
    before = host.sh(f"touch /etc/kept /var/kept /run/lost; {identity}").stdout.splitlines()

    sandbox("restart", host.name)
    host.sh("test -e /etc/kept; test -e /var/kept; test ! -e /run/lost")
    assert host.sh(identity).stdout.splitlines() == before

    sandbox("restart", host.name, "--fresh")
    host.sh("test ! -e /etc/kept; test ! -e /var/kept")
    assert set(host.sh(identity).stdout.splitlines()).isdisjoint(before)
    with real.connect(host.ip, 22) as ssh:
        assert ssh.recv(8) == b"SSH-2.0-"


def test_a_host_cannot_reach_for_the_kernel(real: Lab) -> None:
    # Every probe is harmless even if the shielding is broken.
    host = real.fresh_host()
    status = host.sh("cat /proc/1/status /proc/self/status").stdout
    dangerous = {"SYS_MODULE": 16, "SYS_RAWIO": 17, "SYS_BOOT": 22, "SYS_TIME": 25}
    init, command = (int(mask, 16) for mask in re.findall(r"CapBnd:\s+(\w+)", status))
    assert [name for name, bit in dangerous.items() if (init | command) >> bit & 1] == []

    host.sh("test ! -w /proc/sys/kernel/core_pattern; test -w /proc/sys/net/ipv4/ip_forward")

    swapoff = (
        "import ctypes, errno; libc = ctypes.CDLL(None, use_errno=True);"
        "libc.swapoff(b'/no/such/file'); print(errno.errorcode[ctypes.get_errno()])"
    )
    assert host.sh("python3 -", stdin=swapoff).stdout == "EPERM\n"
    assert real.run("ip", "route", "show", "default").stdout == ""


def test_stand_ins_take_kernel_settings_and_forget_them_on_reboot(real: Lab) -> None:
    host = real.fresh_host()
    host.sh("mountpoint /proc/sys/vm/swappiness; mountpoint /proc/swaps")
    machine = Path("/proc/sys/vm/swappiness").read_text()

    host.sh("sysctl vm.swappiness=7; modprobe dummy; echo '/swap none swap sw' >>/etc/fstab")
    host.sh("grep -x 7 /proc/sys/vm/swappiness; grep dummy /run/sandbox/modules")
    assert Path("/proc/sys/vm/swappiness").read_text() == machine

    host.sh("echo overlay >/etc/modules-load.d/test.conf")
    host.reboot()
    assert host.sh("cut -d' ' -f1 /run/sandbox/modules").stdout == "overlay\n"
    assert "/swap" in host.sh("cat /proc/swaps").stdout
    assert "/swap" not in host.sh("swapoff -a; cat /proc/swaps").stdout


def test_without_root_it_runs_beside_another_scales_and_leaves_nothing(
    fake: Lab, unprivileged: SandboxCommand
) -> None:
    refused = unprivileged("up", "--hosts", "1", check=False)
    assert refused.returncode == 1
    assert "need root" in refused.stderr

    printed = unprivileged("up").stdout
    (export,) = (line for line in printed.splitlines() if line.startswith("export KUBECONFIG="))
    kubectl = shutil.which("kubectl", path=Layout.at(fake.directory).bin)

    def get(what: str) -> str:
        return capture(["sh", "-c", f'{export}; "$0" get {what}', str(kubectl)]).stdout

    theirs = json.loads(get("namespace kube-system -o json"))
    assert theirs["metadata"]["uid"] != fake.get("namespace", "kube-system")["metadata"]["uid"]

    unprivileged("scale", "--replicas", "3")
    until(lambda: get("nodes").split().count("Ready") == 3, what="three Ready Nodes")
    unprivileged("scale", "--replicas", "1")
    assert get("nodes -o name") == "node/node-000000\n"

    unprivileged("down")
    assert footprint(unprivileged) == NOTHING
    assert fake.probe("/readyz") is not None


@pytest.mark.hosts
def test_down_removes_a_sandbox_that_has_crashed(real: Lab, sandbox: SandboxCommand) -> None:
    sandbox("up", "--hosts", "1")
    stray = sandbox.popen("exec", "--", "env", "-i", "sleep", "600")
    until(lambda: Path(f"/proc/{stray.pid}/comm").read_text() == "sleep\n")
    before = footprint(sandbox)
    assert before.processes and before.mounts and before.cgroups
    Sandbox.open(sandbox.directory).cluster().stop_apiserver()
    Layout.at(sandbox.directory).settings.write_text("{")

    sandbox("down")

    assert footprint(sandbox) == NOTHING
    assert stray.wait(timeout=10) == -signal.SIGKILL
    assert real.get("bkecluster", "bke-cluster", "bke-cluster")


@pytest.mark.hosts
@pytest.mark.parametrize(
    "how",
    [signal.SIGINT, pytest.param(signal.SIGKILL, marks=pytest.mark.chaos)],
    ids=["ctrl-c", "kill"],
)
def test_nothing_is_left_of_an_interrupted_up(sandbox: SandboxCommand, how: int) -> None:
    up = sandbox.popen("up", "--hosts", "2", stderr=subprocess.PIPE, start_new_session=True)
    until(lambda: footprint(sandbox).cgroups or up.poll(), 120, "a host to start booting")
    assert up.poll() is None, up.communicate()[1]

    os.killpg(up.pid, how)

    assert "Traceback" not in up.communicate(timeout=120)[1]
    assert up.returncode != 0
    if how == signal.SIGKILL:
        sandbox("down")
    assert footprint(sandbox) == NOTHING


def test_a_folder_that_is_not_a_sandbox_is_left_alone(sandbox: SandboxCommand) -> None:
    precious = Layout.at(sandbox.directory).live / "precious"
    precious.parent.mkdir(parents=True)
    precious.touch()

    assert "is not a sandbox's" in sandbox("up", check=False).stderr
    assert "sandbox up" in sandbox("exec", "--", "true", check=False).stderr
    sandbox("down")

    assert precious.exists()


@pytest.mark.hosts
def test_a_machine_that_cannot_run_hosts_says_why_and_the_demo_shows_a_fake_node(tmp_path):
    demo = Path(__file__).parents[2] / "scripts/demo.sh"
    without_namespaces = ("setpriv", "--bounding-set=-sys_admin", "--inh-caps=-sys_admin")
    with removed_afterwards(tmp_path / "demo"):
        done = capture(
            [*without_namespaces, demo], env=os.environ | {"BKE_SANDBOX_DIR": str(tmp_path)}
        )
    assert "it allows no network and mount namespaces" in done.stderr
    assert "the worker is a fake node" in done.stdout and "WorkerDeleted" in done.stdout
