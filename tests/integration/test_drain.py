"""Removal as far as the cluster sees it, on fake nodes: the same code drains real ones."""

import json

import pytest

from bke_operator.api import names
from tests.support import until
from tests.support.workers import budget, deployment, pod_spec, ready_pods

pytestmark = pytest.mark.portable


@pytest.fixture
def fleet(fake_cluster):
    """Node `a`, with a Pod that could run on `spare`, and whose budget allows no disruption."""
    fleet, labels = fake_cluster, [{"key": "fleet", "value": fake_cluster.name}]
    fleet.join("a", labels=labels)
    spec = pod_spec(nodeSelector={"fleet": fleet.name})
    fleet.lab.apply(deployment(fleet, "web", 1, spec), budget(fleet, "web", 1))
    until(lambda: ready_pods(fleet, "web"))
    fleet.join("spare", labels=labels)
    fleet.kubectl("wait", "--for=jsonpath={.status.currentHealthy}=1", "pdb/web-budget")
    return fleet


def delete_until_blocked(fleet):
    fleet.delete("a", wait=False)
    return fleet.reach("a", "Deleting", "blocked")["message"]


def test_a_budget_blocks_the_drain_by_name_until_there_is_room(fleet):
    [pod] = ready_pods(fleet, "web")
    message = delete_until_blocked(fleet)
    assert f"{fleet.name}/{pod['metadata']['name']}" in message
    assert "web-budget" in message
    assert fleet.node("a")["spec"]["unschedulable"]

    fleet.kubectl("scale", "deployment/web", "--replicas=2")
    fleet.gone("a")
    assert not fleet.lab.get("node", f"{fleet.name}-a")


def test_force_drain_overrides_the_budget_mid_deletion(fleet):
    delete_until_blocked(fleet)
    fleet.annotate("a", f"{names.FORCE_DRAIN}=true")
    fleet.gone("a")
    [pod] = until(lambda: ready_pods(fleet, "web"))
    assert pod["spec"]["nodeName"] == f"{fleet.name}-spare"


def test_retain_mid_deletion_keeps_the_node_and_lifts_our_cordon(fleet):
    delete_until_blocked(fleet)
    fleet.patch("a", deletionPolicy="Retain")
    fleet.gone("a")
    assert not fleet.lab.get("node", f"{fleet.name}-a")["spec"].get("unschedulable")
    assert ready_pods(fleet, "web")


@pytest.mark.simulator
def test_abandoning_a_host_honours_budgets_only_while_its_node_is_ready(fleet):
    fleet.annotate("a", f"{names.ABANDON_HOST}=true")
    delete_until_blocked(fleet)
    fleet.lab.kubectl("annotate", "node", f"{fleet.name}-a", f"{names.NOT_READY}=true")
    fleet.gone("a")


def test_deleting_the_cluster_mid_deletion_means_retain_even_when_paused(fleet):
    delete_until_blocked(fleet)
    fleet.patch_cluster(pause=True)
    fleet.reach("a", "Deleting", "Paused")
    fleet.kubectl("delete", "bc", fleet.name)
    fleet.gone("a")
    assert fleet.lab.get("node", f"{fleet.name}-a")
    assert ready_pods(fleet, "web")


def test_a_pod_without_a_controller_blocks_and_a_daemonsets_does_not(fake_cluster):
    fleet, node = fake_cluster, f"{fake_cluster.name}-a"
    fleet.join("a")
    fleet.lab.apply(deployment(fleet, "agent", 1, pod_spec(node), "DaemonSet"))
    until(lambda: ready_pods(fleet, "agent"))
    fleet.lab.apply(fleet.object("Pod", "pet", spec=pod_spec(nodeName=node)))

    message = delete_until_blocked(fleet)
    assert f"Pod {fleet.name}/pet has no controller" in message
    assert "agent" not in message
    fleet.kubectl("delete", "pod", "pet")
    fleet.gone("a")


def test_a_pod_that_keeps_coming_back_does_not_keep_the_drain_going(fake_cluster):
    fleet = fake_cluster
    fleet.join("a")
    fleet.lab.apply(deployment(fleet, "sticky", 1, pod_spec(nodeName=f"{fleet.name}-a")))
    until(lambda: ready_pods(fleet, "sticky"))
    fleet.patch("a", maintenance=True)
    fleet.reach("a", "Maintenance", "It is drained", timeout=30)
    fleet.annotate("a", f"{names.FORCE_DRAIN}=true")
    fleet.delete("a")


def test_a_removal_waits_for_volumes_to_detach(fake_cluster):
    fleet = fake_cluster
    fleet.join("a")

    def attach(volumes):
        patch = json.dumps({"status": {"volumesAttached": volumes}})
        fleet.lab.kubectl(
            "patch", "node", f"{fleet.name}-a", "--subresource=status", "--type=merge", "-p", patch
        )

    attach([{"name": "kubernetes.io/csi/disk^1", "devicePath": ""}])
    fleet.delete("a", wait=False)
    assert fleet.reach("a", "Deleting", "disk^1")["step"] == "DetachVolumes"
    attach(None)
    fleet.gone("a")


def test_the_operators_last_replica_is_never_evicted_even_by_force(fake_cluster):
    fleet, lab = fake_cluster, fake_cluster.lab
    if lab.get("deployment", names.OPERATOR, names.SYSTEM_NAMESPACE):
        pytest.skip("a real replica would stand in for the one staged here")
    fleet.join("a", "b")

    def replica(name):
        pod = fleet.object(
            "Pod", f"{fleet.name}-{name}", spec=pod_spec(nodeName=f"{fleet.name}-{name}")
        )
        pod["metadata"] |= {
            "namespace": names.SYSTEM_NAMESPACE,
            "labels": {names.APP_LABEL: names.OPERATOR},
        }
        [container] = pod["spec"]["containers"]
        container["securityContext"] = {
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
            "runAsNonRoot": True,
            "seccompProfile": {"type": "RuntimeDefault"},
        }
        lab.apply(pod)
        lab.kubectl(
            "wait",
            "--for=condition=Ready",
            "-n",
            names.SYSTEM_NAMESPACE,
            f"pod/{fleet.name}-{name}",
        )

    try:
        replica("a")
        fleet.annotate("a", f"{names.FORCE_DRAIN}=true")
        assert "last ready replica" in delete_until_blocked(fleet)
        replica("b")
        fleet.gone("a")
    finally:
        lab.kubectl(
            "delete", "pod", "-n", names.SYSTEM_NAMESPACE, f"{fleet.name}-b", "--ignore-not-found"
        )


def test_a_switch_that_says_no_is_off_and_one_that_is_unclear_is_denied(fleet):
    fleet.annotate("a", f"{names.FORCE_DRAIN}=no", f"{names.ABANDON_HOST}=off")
    unclear = fleet.kubectl(
        "annotate", "--overwrite", "bn/a", f"{names.FORCE_DRAIN}=maybe", check=False
    )
    assert "neither on nor off" in unclear.stderr
    assert "web-budget" in delete_until_blocked(fleet)


def test_a_finished_pod_that_a_finalizer_keeps_is_not_waited_for(fake_cluster):
    fleet = fake_cluster
    fleet.join("a")
    until(lambda: fleet.lab.get("serviceaccount", "default", fleet.name))
    pod = fleet.object("Pod", "kept", spec=pod_spec(nodeName=f"{fleet.name}-a"))
    pod["metadata"]["finalizers"] = ["example.com/never"]
    fleet.lab.apply(pod)
    fleet.kubectl("wait", "--for=condition=Ready", "pod/kept")
    fleet.kubectl(
        "patch", "pod/kept", "--subresource=status", "-p", '{"status":{"phase":"Failed"}}'
    )
    try:
        fleet.delete("a")
    finally:
        fleet.kubectl("patch", "pod/kept", "--type=merge", "-p", '{"metadata":{"finalizers":null}}')


def test_no_data_is_lost_to_a_drain_that_cannot_begin_and_a_dry_run_warns_of_it(fleet):
    fleet.lab.kubectl("cordon", f"{fleet.name}-spare")
    scratch = pod_spec(
        nodeSelector={"fleet": fleet.name}, volumes=[{"name": "data", "emptyDir": {}}]
    )
    fleet.lab.apply(
        deployment(fleet, "a-cache", 1, scratch),
        fleet.object("Pod", "pet", spec=pod_spec(nodeName=f"{fleet.name}-a")),
    )
    [pod] = until(lambda: ready_pods(fleet, "a-cache"))
    fleet.lab.kubectl("uncordon", f"{fleet.name}-spare")
    warning = fleet.kubectl("delete", "bn/a", "--dry-run=server").stderr
    assert f"would wait: Pod {fleet.name}/pet has no controller" in warning

    assert "pet has no controller" in delete_until_blocked(fleet)
    assert [p["metadata"]["uid"] for p in ready_pods(fleet, "a-cache")] == [pod["metadata"]["uid"]]


def test_deleting_twenty_leaves_min_workers_which_can_then_be_kept(fake_cluster):
    fleet = fake_cluster
    fleet.patch_cluster(minWorkers=3)
    manifests = {f"n{number}": fleet.bkenode(f"n{number}") for number in range(20)}
    fleet.lab.apply(*manifests.values())
    until(lambda: fleet.reach_cluster("Ready").get("workers") == {"Ready": 20})
    fleet.kubectl("delete", "bn", "--all", "--wait=false")

    def left():
        return [node["metadata"]["name"] for node in fleet.lab.get("bkenodes", None, fleet.name)]

    until(lambda: len(left()) == 3)
    uids = {}
    for name in left():
        fleet.reach(name, "Deleting", "3 Ready workers must remain")
        assert not fleet.node(name)["spec"].get("unschedulable")
        uids[name] = fleet.node(name)["metadata"]["uid"]

    for name in uids:
        fleet.patch(name, deletionPolicy="Retain")
    until(lambda: not left())
    fleet.lab.apply(*(manifests[name] for name in uids))
    for name, uid in uids.items():
        fleet.reach(name, "Ready")
        assert fleet.node(name)["metadata"]["uid"] == uid
