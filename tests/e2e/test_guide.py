"""BKE's scale-out guide, command by command, with the samples and real hosts."""

import sys
from pathlib import Path

import pytest
import yaml

from bke_operator.api import names
from tests.support import until
from tests.support.kube import capture
from tests.support.lab import removed_afterwards
from tests.support.workers import Fleet, pod_spec, tokens

pytestmark = pytest.mark.hosts

ROOT = Path(__file__).parents[2]
SAMPLES = ROOT / "samples"


@pytest.fixture(scope="module")
def lab(make_lab):
    return make_lab(real_hosts=True)


@pytest.fixture
def fleet(lab):
    """The samples' own cluster, which each test finds without workers."""
    yield (fleet := Fleet(lab, "bke-cluster"))
    fleet.kubectl("delete", "pods,bn", "--all", "--timeout=120s")
    for number in range(1, 7):
        lab.sandbox.host(number).discard()


def run(lab, command):
    return lab.run("sh", "-c", command, cwd=SAMPLES).stdout


def table(lab, command):
    return [line.split() for line in run(lab, command).splitlines()]


def test_the_guide_turns_a_bare_host_into_a_worker_that_outlasts_a_reboot(lab, fleet):
    host = lab.host(1)
    header, row = table(lab, "kubectl get bkecluster -A")
    assert (
        " ".join(header)
        == "NAMESPACE NAME PHASE STATE CLUSTER STATUS ENDPOINT ENDPOINT PORT VERSION AGE"
    )
    assert row[:-1] == [
        *("bke-cluster", "bke-cluster", "ClusterReady", "Healthy", "Ready"),
        *("192.168.200.1", "6443", "v1.34.3"),
    ]
    assert run(lab, "kubectl get bn -n bke-cluster") == ""

    assert "bke-cluster-n1 created" in lab.kubectl("apply", "-f", SAMPLES / "newNode.yaml").stdout
    fleet.reach_cluster("ScalingWorkerNodesUp")
    fleet.reach("bke-cluster-n1", "Ready")
    fleet.reach_cluster("Ready")

    header, row = table(lab, "kubectl get bn -n bke-cluster")
    assert header == ["NAME", "IP", "HOSTNAME", "ROLE", "STATE", "AGE", "UP-TO-DATE"]
    assert row[:5] == ["bke-cluster-n1", "192.168.200.101", "n1", '["node"]', "Ready"]
    assert "ClusterReady" in run(lab, "kubectl get bkecluster -n bke-cluster")
    described = table(lab, "kubectl describe bn bke-cluster-n1 -n bke-cluster")
    assert ["State:", "Ready"] in described
    assert ["Message:", "Node", "n1", "is", "Ready."] in described
    until(
        lambda: "WorkerJoined" in run(lab, "kubectl describe bkecluster bke-cluster -n bke-cluster")
    )
    assert table(lab, "kubectl get nodes")[1][:3] == ["n1", "Ready", "node,worker"]
    assert lab.get("node", "n1")["spec"]["providerID"] == "bke://bke-cluster/MTkyLjE2OC4yMDAuMTAx"
    assert host.sh("hostname").stdout.strip() == host.name
    assert not tokens(lab)

    lab.apply(fleet.object("Pod", "hello", spec=pod_spec("n1", "echo hello from a Pod")))
    until(lambda: fleet.kubectl("logs", "hello", check=False).stdout == "hello from a Pod\n")

    host.reboot(kill=False)
    until(
        lambda: lab.get("pod", "hello", "bke-cluster")["status"]["containerStatuses"][0][
            "restartCount"
        ],
        120,
    )
    fleet.kubectl(
        "wait", "--for=condition=Ready", "pod/hello", "bn/bke-cluster-n1", "--timeout=90s"
    )
    assert host.sh("cat /proc/sys/net/ipv4/ip_forward").stdout == "1\n"


def test_of_several_hosts_each_faulty_one_fails_for_its_own_cause_and_the_others_join(lab, fleet):
    for number in (2, 3, 5, 6):  # nothing answers at the address of host 4
        lab.host(number)
    lab.host(5).sh("""
        library=$(ls /usr/lib/*/faketime/libfaketime.so.1)
        echo "SetEnv LD_PRELOAD=$library FAKETIME=+30" >/etc/ssh/sshd_config.d/clock.conf
        systemctl restart ssh
    """)
    nodes = list(yaml.safe_load_all((SAMPLES / "newNodes.yaml").read_text()))
    nodes[1]["spec"]["password"] = "not the password"
    lab.apply(*nodes)

    for name, reason, cause in (
        ("bke-cluster-n3", "AuthenticationFailed", "rejected the password"),
        ("bke-cluster-n4", "HostUnreachable", "192.168.200.104:22"),
        ("bke-cluster-n5", "PreflightFailed", "s ahead; wanted at most 10 s"),
    ):
        assert fleet.reach(name, "InitFailed", cause)["lastFailure"]["reason"] == reason
    fleet.reach("bke-cluster-n2", "Ready")
    fleet.reach("bke-cluster-n6", "Ready")
    fleet.reach_cluster("WorkerScalingUpFailed")
    assert {node["metadata"]["name"] for node in lab.get("nodes")} == {"n2", "n6"}

    lab.kubectl("apply", "-f", SAMPLES / "newNodes.yaml")
    fleet.reach("bke-cluster-n3", "Ready")
    fleet.delete("bke-cluster-n4", "bke-cluster-n5")


@pytest.fixture
def second(lab):
    """Another control plane, which is the BKECluster `other`."""
    second = lab.second_cluster()
    lab.cli("connect", "other", "--workload-kubeconfig", second.kubeconfig)
    yield second
    lab.kubectl("delete", "bkecluster", "other", "-n", "other", "--timeout=60s")


def test_a_host_joins_a_cluster_that_is_not_the_operators_and_no_other(lab, second):
    host = lab.fresh_host()
    fleet = Fleet(lab, "other", second)
    fleet.patch_cluster(
        containerd=lab.get("bc", "bke-cluster", "bke-cluster")["spec"]["containerd"]
    )
    fleet.join(host)
    assert second.kubectl("get", "nodes", "--no-headers").stdout.split()[:2] == [host.name, "Ready"]
    assert not lab.get("node", host.name)

    def point_at(data):
        lab.apply(fleet.object("Secret", "other-kubeconfig", data=data))

    right = lab.get("secret", "other-kubeconfig", "other")["data"]
    point_at(lab.get("secret", names.kubeconfig_secret("bke-cluster"), "bke-cluster")["data"])
    fleet.reach_condition("WorkersCanJoin", "DifferentCluster")
    fleet.delete(host.name, wait=False)
    fleet.reach(host.name, "Deleting", "another cluster")
    host.sh("systemctl is-active kubelet")

    point_at(right)
    fleet.gone(host.name)
    assert not second.get("nodes")


def test_the_demo_plays_the_guide_on_a_real_host(tmp_path):
    path = f"{Path(sys.executable).parent}:/usr/sbin:/usr/bin:/sbin:/bin"
    with removed_afterwards(tmp_path):
        argv = ["env", f"BKE_SANDBOX_DIR={tmp_path}", f"PATH={path}", ROOT / "scripts/demo.sh"]
        shown = capture(argv, cwd=ROOT).stdout
    assert "real host" in shown
    places = [shown.index(state) for state in ("Initializing", "BootStrapping", "Node n1 is Ready")]
    assert places == sorted(places)
