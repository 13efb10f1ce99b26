"""Real workers through a change of leader, of mode, and of management cluster."""

import pytest

from bke_operator.api import names
from bke_operator.manifests.rbac import secrets_binding
from tests.support import until
from tests.support.probing import Spy, kubelet_pid, snapshot
from tests.support.workers import Fleet, tokens

pytestmark = pytest.mark.hosts

SHORT_LEASE = ("--lease-seconds=6",)


@pytest.fixture(scope="module")
def lab(make_lab):
    return make_lab(real_hosts=True, operator_args=SHORT_LEASE)


@pytest.fixture
def fleet(lab):
    with Fleet.of(lab) as fleet, lab.restoring_processes():
        yield fleet


def test_a_failover_in_the_middle_of_five_joins_ends_with_five_ready_nodes(lab, fleet):
    hosts = [lab.fresh_host() for _ in range(5)]
    spies = [Spy(host) for host in hosts]
    held = list(zip(spies, ("dd", "systemctl-restart", "kubeadm", "kubeadm"), strict=False))
    for spy, command in held:
        spy.hold(command)
    lab.start_operator(2, SHORT_LEASE)
    lab.apply(*map(fleet.bkenode, hosts))
    for spy, command in held:
        spy.wait_until_held(command)
    lab.stop_operator(1, kill=True)
    until(lambda: "bke_leader 1.0" in lab.metrics(2))
    for spy, command in held:
        spy.release(command)
    for host in hosts:
        fleet.reach(host.name, "Ready")
    assert not [command for spy in spies for command in spy.overlaps()]
    rows = [
        line.split()[:2] for line in lab.kubectl("get", "nodes", "--no-headers").stdout.splitlines()
    ]
    assert rows == [[host.name, "Ready"] for host in hosts]
    assert not tokens(lab)


def test_test_mode_never_treats_a_real_node_as_fake_nor_the_reverse(lab, fleet):
    fleet.join(leaving := lab.fresh_host())
    lab.restart_operator(test_mode=True)
    lab.start_simulator()
    fleet.patch_cluster(kwok={"taint": False})
    fleet.join("fake")
    fleet.delete(leaving.name, wait=False)
    fleet.reach(leaving.name, "Deleting", "test mode")
    assert not fleet.node(leaving.name)["spec"].get("unschedulable")

    lab.restart_operator(test_mode=False)
    fleet.gone(leaving.name)
    fleet.delete("fake")  # it has no credentials, and its address does not answer
    assert not lab.get("node", f"{fleet.name}-fake")


def test_a_restore_into_an_empty_cluster_changes_nothing_on_any_host(lab, fleet):
    def backup(kind, name=None, namespace=fleet.name):
        found = lab.get(kind, name, namespace)
        for obj in [found] if name else found:
            kept = ("name", "namespace", "labels", "annotations", "finalizers")
            metadata = {key: obj["metadata"][key] for key in kept if key in obj["metadata"]}
            yield {key: value for key, value in obj.items() if key != "status"} | {
                "metadata": metadata
            }

    def state_of(host):
        of_pods = ("/var/lib/containerd", "/var/lib/kubelet", "/var/lib/cni", "/var/log/pods")
        of_pods += ("/var/log/containers", "/run/", "kubepods", "cri-containerd", "veth")
        files = {line for line in snapshot(host) if not line.startswith(of_pods)}
        return kubelet_pid(host), files, host.sh("cat /run/commands").stdout.count("kubeadm")

    hosts = [lab.fresh_host(), lab.fresh_host()]
    for host in hosts:
        Spy(host)  # which writes /run/commands
    fleet.join(*hosts)
    secrets = [*backup("secret", names.KEY_SECRET, names.SYSTEM_NAMESPACE), *backup("secrets")]
    objects = [*backup("bkenodes"), *backup("bkeclusters")]
    before, uids = (
        [state_of(host) for host in hosts],
        [n["metadata"]["uid"] for n in lab.get("nodes")],
    )

    empty = lab.second_cluster()
    lab.restart_operator(cluster=empty)
    empty.kubectl("create", "namespace", fleet.name)
    empty.apply(*secrets, secrets_binding(fleet.name))
    empty.apply(*objects)

    restored = Fleet(empty, fleet.name, lab)
    for host in hosts:
        restored.reach(host.name, "Ready")
    restored.reach_cluster("Ready")
    assert [state_of(host) for host in hosts] == before
    assert [node["metadata"]["uid"] for node in lab.get("nodes")] == uids

    restored.delete(hosts[0].name)  # which needs the restored password and the host's marker
    assert not lab.get("node", hosts[0].name)
    assert kubelet_pid(hosts[0]) == 0
