"""Changed settings, troubles and repairs, on real hosts."""

import re
import tarfile

import pytest

from bke_operator.api import names
from bke_operator.artifacts import Component
from bke_operator.artifacts.bundle import add_file
from bke_operator.sandbox.supply import debian, programs
from bke_operator.sandbox.supply.upstream import CONTAINERD_PROGRAMS
from tests.support import until
from tests.support.crashing import kill_at
from tests.support.hosts import check
from tests.support.probing import is_bare, kubelet_pid
from tests.support.workers import Fleet, budget, deployment, lowest_ready, pod_spec, ready_pods

MIRROR = [{"host": "docker.io", "mirrors": ["https://mirror.invalid"]}]


@pytest.fixture
def lab(real):
    """The shared lab, whose bundle forgets what a test adds to it."""
    index = real.bundle / "bundle.json"
    before = index.read_bytes()
    yield real
    index.write_bytes(before)


@pytest.fixture
def fleet(lab):
    with Fleet.of(lab) as fleet:
        yield fleet


def join(fleet, count):
    fleet.hosts = [fleet.lab.fresh_host() for _ in range(count)]
    fleet.join(*fleet.hosts)
    return fleet.hosts


def add_containerd_1_6(lab):
    """Returns its version."""
    old = debian.package(lab.sandbox.cache, "containerd", debian.OLD_STABLE)
    assert old.version.startswith("v1.6.")
    with tarfile.open(lab.directory / "containerd.tar", "w") as archive:
        for name in CONTAINERD_PROGRAMS:
            archive.add(old.root / "usr/bin" / name, f"bin/{name}")
    add_file(
        lab.bundle, lab.directory / "containerd.tar", Component.CONTAINERD, old.version, "amd64"
    )
    return old.version


def rolled_out(fleet, proof):
    until(lambda: all(map(proof, fleet.hosts)), 240)
    fleet.reach_condition("WorkersUpToDate", "UpToDate")
    assert not any(fleet.node(host.name)["spec"].get("unschedulable") for host in fleet.hosts)


def max_pods(fleet, count):
    return lambda host: fleet.node(host.name)["status"]["capacity"]["pods"] == str(count)


def test_a_mirror_a_flag_and_a_runtime_roll_through_with_the_least_disruption(lab, fleet):
    fleet.configure(containerdVersion=add_containerd_1_6(lab))
    first, _ = join(fleet, 2)
    lab.apply(deployment(fleet, "web", 2, pod_spec()), budget(fleet, "web", 1))
    until(lambda: len(ready_pods(fleet, "web")) == 2, 120)
    pids = list(map(kubelet_pid, fleet.hosts))
    with lowest_ready(fleet, "web") as lowest:
        fleet.patch_cluster(registries=MIRROR)
        fleet.reach(first.name, "Ready", "differs in: registries (docker.io)")
        assert fleet.kubectl("get", "bn", first.name, "--no-headers").stdout.split()[-1] == "False"
        fleet.patch_cluster(updatePolicy="Auto")
        rolled_out(
            fleet,
            lambda host: host.sh("grep -rs mirror.invalid /etc/containerd", check=False).stdout,
        )
        assert list(map(kubelet_pid, fleet.hosts)) == pids

        fleet.configure(kubelet={"extraArgs": {"max-podz": "50"}})
        # The first whose host had been read.
        [tried] = until(
            lambda: [host for host in fleet.hosts if fleet.state(host.name) == "UpdateFailed"], 90
        )
        message = fleet.status(tried.name)["message"]
        assert "unknown flag: --max-podz" in message and "previous files are back" in message
        fleet.reach_condition("WorkersUpToDate", "UpdateFailed")
        restarted = [h for h, pid in zip(fleet.hosts, pids, strict=True) if kubelet_pid(h) != pid]
        assert restarted == [tried] and kubelet_pid(tried)
        fleet.configure(kubelet={"extraArgs": {"max-podz": None, "max-pods": 50}})
        rolled_out(fleet, max_pods(fleet, 50))
        assert "DrainNode" not in dict(fleet.events())

        new = programs.containerd(
            lab.sandbox.cache, lab.sandbox.settings.kubernetes_version
        ).version
        fleet.configure(containerdVersion=new)
        rolled_out(
            fleet,
            lambda host: (
                new[1:] in fleet.node(host.name)["status"]["nodeInfo"]["containerRuntimeVersion"]
            ),
        )
    assert lowest() >= 1 and "DrainNode" in dict(fleet.events())
    previous_files = "find /usr/local/bin /etc /var/lib/kubelet/*.* -name '*.bke-*'"
    until(lambda: not first.sh(previous_files, check=False).stdout)


@pytest.mark.parametrize(
    ("step", "delay"),
    [
        ("Update", 1),
        *(pytest.param(*case, marks=pytest.mark.chaos) for case in (("Check", 0), ("Update", 0))),
    ],
)
def test_an_update_converges_after_sigkill(lab, fleet, step, delay):
    [host] = join(fleet, 1)

    def ask():
        fleet.patch(host.name, kubelet={"merge": True, "extraArgs": {"max-pods": 60}})

    fleet.patch_cluster(updatePolicy="Auto")
    kill_at(lab, f"/{host.name}] step {step}\n", delay, ask)
    until(lambda: max_pods(fleet, 60)(host), 120)
    rolled_out(fleet, lambda each: fleet.state(each.name) == "Ready")


def test_diagnose_finds_a_ready_host_on_which_no_pod_gets_a_network(lab, fleet):
    [host] = join(fleet, 1)
    assert "Problem: none found" in lab.cli("diagnose", host.name).stdout
    host.sh("""sed -i 's/"type": *"host-local"/"type": "absent"/' /etc/cni/net.d/*.conflist""")
    lab.apply(deployment(fleet, "web", 1, pod_spec(host.name)))
    until(lambda: "FailedCreatePodSandBox" in fleet.kubectl("events").stdout)
    said = lab.cli("diagnose", host.name, check=False)
    assert said.returncode == 1 and re.search("Problem: Pods get no network: .*absent", said.stdout)


def test_each_trouble_is_named_and_repair_waits_until_most_are_ready(lab, fleet):
    stopped, uncertified, reinstalled = join(fleet, 3)
    stopped.sh("systemctl stop kubelet")
    uncertified.sh("systemctl stop kubelet; rm /var/lib/kubelet/pki/kubelet-client*")
    reinstalled.reinstall()
    fleet.reach(stopped.name, "NotReady", "The service kubelet is stopped")
    fleet.reach(uncertified.name, "NotReady", "lost its certificate")
    message = fleet.reach(reinstalled.name, "NotReady", "another host key")["message"]
    fleet.reach_cluster("Unhealthy")
    # Only now: the Nodes go NotReady seconds apart, and the first alone would be repaired.
    fleet.patch_cluster(repair={"afterSeconds": 2, "steps": ["Restart"]})
    fleet.reach(stopped.name, "NotReady", "Repair waits")
    assert "WorkerRepairing" not in dict(fleet.events()) and kubelet_pid(stopped) == 0

    [finding] = check(lab, fleet.get(stopped.name))["objects"][stopped.name]["findings"]
    assert "kubelet is stopped" in finding["message"]
    said = lab.cli("diagnose", stopped.name, check=False)
    assert said.returncode == 1 and "Problem: The service kubelet is stopped" in said.stdout
    assert "Stopped kubelet.service" in said.stdout
    until(lambda: "WorkerNotReady" in fleet.kubectl("describe", "bn", stopped.name).stdout)

    fleet.patch(reinstalled.name, hostKey=message.split("confirms ")[1].split(",")[0])
    fleet.reach(reinstalled.name, "NotReady", "has been reinstalled")
    for host in (uncertified, reinstalled):
        fleet.annotate(host.name, f"{names.RETRY}=")
    for host in fleet.hosts:
        fleet.reach(host.name, "Ready")
    fleet.reach_cluster("Ready")
    until(lambda: dict(fleet.events()).get("WorkerRepaired", "").startswith(stopped.name))
    fleet.delete(stopped.name)
    assert is_bare(stopped)
