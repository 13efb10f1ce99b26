"""Workloads come first, where it takes a real kubelet to show it."""

import json

import pytest

from bke_operator.api import names
from tests.support import until
from tests.support.driving import holding_dpkgs_lock
from tests.support.probing import is_bare, kubelet_pid
from tests.support.workers import Fleet, budget, deployment, lowest_ready, pod_spec, ready_pods


@pytest.fixture(scope="module")
def workers(real):
    with Fleet.of(real) as fleet:
        fleet.hosts = [real.host(number) for number in (7, 8)]
        fleet.configure(labels=[{"key": "fleet", "value": fleet.name}])
        fleet.join(*fleet.hosts)
        yield fleet
    for host in fleet.hosts:
        real.sandbox.host(host.number).discard()


@pytest.fixture
def fleet(real, workers):
    """Two workers, which each test leaves Ready and empty."""
    yield workers
    workers.configure(kubelet=None)
    workers.patch_cluster(updatePolicy=None, drain=None)
    workers.kubectl("delete", "deployments,pdb", "--all", "--cascade=foreground")


def test_a_flag_that_kills_pods_is_rolled_back_on_the_first_worker_and_stops_there(real, fleet):
    spec = pod_spec(nodeSelector={"fleet": fleet.name})
    real.apply(deployment(fleet, "web", 6, spec), budget(fleet, "web", 5))
    until(lambda: len(ready_pods(fleet, "web")) == 6, 120)
    pids = {host: kubelet_pid(host) for host in fleet.hosts}
    fleet.patch_cluster(updatePolicy="Auto")
    fleet.configure(kubelet={"extraArgs": {"max-pods": "1"}})

    [tried] = until(lambda: [h for h in fleet.hosts if fleet.state(h.name) == "UpdateFailed"], 120)
    [spared] = set(fleet.hosts) - {tried}
    message = fleet.status(tried.name)["message"]
    assert f"Deployment {fleet.name}/web" in message and "previous files are back" in message
    fleet.reach(spared.name, "Ready", f"it has failed on {tried.name}")
    fleet.reach_condition("WorkersUpToDate", "UpdateFailed")
    until(lambda: len(ready_pods(fleet, "web")) == 6, 120)
    until(lambda: fleet.node(tried.name)["status"]["capacity"]["pods"] == "110")
    assert kubelet_pid(spared) == pids[spared]

    fleet.configure(kubelet=None)
    fleet.reach_condition("WorkersUpToDate", "UpToDate")


def test_a_reboot_goes_ahead_under_a_stopped_kubelet_and_its_way_out_is_used_up(real, fleet):
    host = fleet.hosts[0]
    real.apply(deployment(fleet, "web", 1, pod_spec(host.name)))
    until(lambda: ready_pods(fleet, "web"), 120)
    host.sh("systemctl stop kubelet")
    fleet.annotate(host.name, f"{names.REBOOT}=", f"{names.ABANDON_HOST}=true")
    host.await_reboot()
    status = fleet.reach(host.name, "Ready")
    assert ready_pods(fleet, "web") and not status["host"].get("problem")
    assert names.ABANDON_HOST not in fleet.get(host.name)["metadata"]["annotations"]
    assert not fleet.node(host.name)["spec"].get("unschedulable")


def test_a_surge_keeps_a_single_replica_ready_through_a_reboot_of_the_fleet(real, fleet):
    spec = pod_spec(nodeSelector={"fleet": fleet.name})
    real.apply(deployment(fleet, "web", 1, spec))
    until(lambda: ready_pods(fleet, "web"), 120)
    fleet.patch_cluster(drain={"rules": [{"namespaces": [fleet.name], "action": "Surge"}]})
    with lowest_ready(fleet, "web") as lowest:
        real.cli("reboot", "--all", "-n", fleet.name, "--no-wait")
        for host in fleet.hosts:
            host.await_reboot()
        real.cli("status", "-n", fleet.name, "--wait", "--timeout=120")
    assert (lowest(), real.get("deployment", "web", fleet.name)["spec"]["replicas"]) == (1, 1)


def test_a_plan_compares_a_hosts_flags_and_leaves_it_alone(real, fleet, tmp_path):
    kubelet = {"extraArgs": {"max-pods": "50"}}
    (path := tmp_path / "worker").write_text(
        json.dumps(fleet.bkenode(fleet.hosts[0], kubelet=kubelet))
    )
    pid = kubelet_pid(fleet.hosts[0])
    done = real.cli("plan", "-f", path, check=False)
    assert done.returncode == 2, done.stderr
    assert "restart kubelet | --max-pods: (none) -> 50" in done.stdout
    assert kubelet_pid(fleet.hosts[0]) == pid and "kubelet" not in fleet.get("host-7")["spec"]


def test_a_reboot_waits_for_dpkg_before_it_drains(real, fleet):
    host = fleet.hosts[0]
    with holding_dpkgs_lock(host) as pid:
        fleet.annotate(host.name, f"{names.REBOOT}=")
        until(lambda: f"waits for dpkg (PID {pid})" in fleet.status(host.name)["message"])
        assert not fleet.node(host.name)["spec"].get("unschedulable")
    host.await_reboot()
    real.cli("status", "-n", fleet.name, "--wait", "--timeout=120")


def test_a_worker_that_joins_again_keeps_what_an_admin_put_on_its_node(real, fleet):
    host = fleet.hosts[1]
    real.kubectl("cordon", host.name)
    real.kubectl("taint", "node", host.name, "theirs:NoSchedule")
    real.kubectl("label", "node", host.name, "theirs=yes")
    before = fleet.node(host.name)
    host.sh("systemctl stop kubelet; rm /var/lib/kubelet/pki/kubelet-client*")
    fleet.annotate(host.name, f"{names.RETRY}=")
    until(lambda: kubelet_pid(host), 180)
    fleet.reach(host.name, "Ready", "cordoned, and not by the operator")
    node = fleet.node(host.name)
    assert node["metadata"]["uid"] == before["metadata"]["uid"]
    assert node["metadata"]["labels"]["theirs"] == "yes"
    assert {"key": "theirs", "effect": "NoSchedule"} in node["spec"]["taints"]
    real.kubectl("taint", "node", host.name, "theirs-")
    real.kubectl("uncordon", host.name)


def test_a_worker_whose_kubelet_has_stopped_under_a_pod_is_removed_and_cleaned(real, cluster):
    host = real.fresh_host()
    cluster.join(host)
    real.apply(deployment(cluster, "web", 1, pod_spec(host.name)))
    until(lambda: ready_pods(cluster, "web"), 120)
    host.sh("systemctl stop kubelet")
    cluster.delete(host.name)
    assert is_bare(host)
    assert not [pod for pod in real.get("pods", None, cluster.name) if "nodeName" in pod["spec"]]
