"""The node and cluster reconcilers, on fake nodes."""

import json
import subprocess

import pytest

from bke_operator.api import names
from tests.support import until
from tests.support.fakes import fake_node
from tests.support.workers import Fleet

pytestmark = pytest.mark.portable


def taints(node):
    ours = (t for t in node["spec"].get("taints", ()) if "kubernetes.io" not in t["key"])
    return {taint["key"]: taint.get("value", "") for taint in ours}


def test_a_fake_node_goes_through_the_states_and_tells_of_it(fake_cluster):
    fleet = fake_cluster
    watch = (
        "kubectl",
        "get",
        "--raw",
        f"/apis/{names.API_VERSION}/namespaces/{fleet.name}/bkenodes",
    )
    since = json.loads(fleet.lab.run(*watch).stdout)["metadata"]["resourceVersion"]
    fleet.join("a")

    states = []
    url = f"{watch[-1]}?watch=true&timeoutSeconds=30&resourceVersion={since}"
    with fleet.lab.popen(*watch[:-1], url, stdout=subprocess.PIPE) as history:
        while "Ready" not in states:
            states.append(
                json.loads(history.stdout.readline())["object"].get("status", {}).get("state")
            )
        history.kill()
    assert list(dict.fromkeys(filter(None, states))) == [
        "Initializing",
        "BootStrapping",
        "NotReady",
        "Ready",
    ]
    fleet.kubectl("wait", "--for=condition=Ready", "bn/a", "--timeout=5s")
    status = fleet.reach_cluster("Ready")
    assert (status["phase"], status["clusterHealthState"]) == ("ClusterReady", "Healthy")

    node = fleet.node("a")["metadata"]["name"]
    fleet.delete("a")
    assert not fleet.lab.get("node", node)
    until(lambda: "WorkerDeleted" in dict(fleet.events()))
    assert [reason for reason, message in fleet.events() if message.startswith("a: ")] == [
        *("NodesEnvChecking", "NodesEnvReady", "WorkerJoining", "WorkerJoined"),
        *("WorkerDeleting", "DrainNode", "WorkerDeleted"),
    ]


def test_a_fake_node_looks_like_kwoks(fake_cluster):
    fleet = fake_cluster
    fleet.patch_cluster(kwok={"taint": None, "capacity": {"cpu": 8, "memory": "16Gi"}})
    fleet.join("a", kwok={"capacity": {"cpu": "4"}})

    node, ip = fleet.node("a"), fleet.get("a")["spec"]["ip"]
    assert node["metadata"]["annotations"][names.KWOK_NODE] == "fake"
    assert node["metadata"]["labels"].items() >= {"type": "kwok", **names.WORKER_LABELS}.items()
    assert node["spec"]["providerID"] == names.provider_id(fleet.name, ip)
    assert node["status"]["allocatable"] == {"cpu": "4", "memory": "16Gi", "pods": "110"}
    assert {"type": "InternalIP", "address": ip} in node["status"]["addresses"]
    assert taints(node) == {names.KWOK_NODE: "fake"}


def test_labels_and_taints_follow_the_spec_and_spare_those_of_others(fake_cluster):
    fleet = fake_cluster
    fleet.configure(labels=[{"key": "zone", "value": "shared"}, {"key": "tier", "value": "1"}])
    fleet.join(
        "a",
        labels=[{"key": "zone", "value": "own"}, {"key": "old", "value": "x"}],
        taints=[
            {"key": "gpu", "value": "1", "effect": "NoSchedule"},
            {"key": "old", "effect": "NoExecute"},
        ],
    )
    node = fleet.node("a")
    name = node["metadata"]["name"]
    assert node["metadata"]["labels"].items() >= {"zone": "own", "tier": "1", "old": "x"}.items()
    fleet.lab.kubectl("label", "node", name, "theirs=yes")
    fleet.lab.kubectl("taint", "node", name, "theirs=yes:NoSchedule")

    fleet.patch(
        "a",
        labels=[{"key": "new", "value": "y"}],
        taints=[{"key": "gpu", "value": "2", "effect": "NoSchedule"}],
    )
    until(lambda: "new" in fleet.node("a")["metadata"]["labels"])
    node = fleet.node("a")
    labels = node["metadata"]["labels"]
    assert (labels["zone"], labels["theirs"], labels.get("old")) == ("shared", "yes", None)
    assert taints(node) == {"gpu": "2", "theirs": "yes"}

    fleet.configure(labels=[])
    until(lambda: "tier" not in fleet.node("a")["metadata"]["labels"])


@pytest.mark.parametrize(
    ("during", "failed"), [("Initializing", "InitFailed"), ("BootStrapping", "BootStrapFailed")]
)
def test_a_failed_node_is_retried_visibly_and_holds_back_no_other(fake_cluster, during, failed):
    fleet = fake_cluster
    fleet.lab.apply(fleet.bkenode("bad", {names.FAIL_IN: during}))
    failure = fleet.reach("bad", failed, names.FAIL_IN)["lastFailure"]
    assert (failure["reason"], bool(failure["nextTry"])) == ("Rehearsed", True)

    fleet.join("good")
    assert fleet.reach_cluster("WorkerScalingUpFailed")["phase"] == "WorkerScalingUp"
    until(lambda: fleet.status("bad")["retryCount"] >= 2)
    assert [reason for reason, _ in fleet.events()].count("WorkerJoinFailed") == 1

    fleet.annotate("bad", f"{names.FAIL_IN}-")
    assert fleet.reach("bad", "Ready").keys().isdisjoint({"lastFailure", "retryCount"})
    fleet.reach_cluster("Ready")


def test_a_node_lingers_and_fails_to_leave_on_request(fake_cluster):
    fleet = fake_cluster
    fleet.lab.apply(
        fleet.bkenode("a", {names.LINGER_IN: "BootStrapping"}),
        fleet.bkenode("timed", {names.LINGER_IN: "Initializing=1"}),
        fleet.bkenode("typo", {names.LINGER_IN: "Booting"}),
    )
    assert fleet.reach("timed", "Ready")["stepSeconds"]["Check"] >= 1
    fleet.reach("typo", "InitFailed", "STATE=SECONDS")
    fleet.reach("a", "BootStrapping")
    fleet.reach_cluster("ScalingWorkerNodesUp")
    fleet.annotate("a", f"{names.LINGER_IN}=Deleting")
    fleet.reach("a", "Ready")

    fleet.delete("a", wait=False)
    fleet.reach("a", "Deleting")
    fleet.reach_cluster("ScalingWorkerNodesDown")
    fleet.annotate("a", f"{names.LINGER_IN}-", f"{names.FAIL_IN}=Deleting")
    fleet.reach("a", "DeleteFailed")
    fleet.reach_cluster("WorkerScalingDownFailed")
    fleet.annotate("a", f"{names.FAIL_IN}-")
    fleet.gone("a")


@pytest.mark.simulator
def test_a_node_that_is_down_makes_the_cluster_unhealthy_and_scaling_goes_on(fake_cluster):
    fleet = fake_cluster
    fleet.join("a")
    fleet.annotate("a", f"{names.NOT_READY}=true")
    fleet.reach("a", "NotReady")
    fleet.reach_cluster("Unhealthy")
    until(lambda: "ClusterUnhealthy" in dict(fleet.events()))

    fleet.join("b")
    fleet.annotate("a", f"{names.NOT_READY}-")
    fleet.reach("a", "Ready")
    fleet.reach_cluster("Ready")


def test_a_node_deleted_by_hand_shows_and_a_retry_on_the_cluster_joins_it_again(fake_cluster):
    fleet = fake_cluster
    fleet.join("a", "b")
    fleet.lab.kubectl("delete", "node", f"{fleet.name}-a", f"{fleet.name}-b")
    fleet.reach("a", "NotReady", "has been deleted")
    fleet.reach("b", "NotReady", "has been deleted")

    fleet.kubectl("annotate", "bc", fleet.name, f"{names.RETRY}={fleet.get('a')['spec']['ip']}")
    fleet.reach("a", "Ready")
    assert fleet.state("b") == "NotReady"
    assert names.RETRY not in fleet.get("a")["metadata"]["annotations"]
    until(lambda: names.RETRY not in fleet.kubectl("get", "bc", "-ojson").stdout)

    fleet.kubectl("annotate", "bc", fleet.name, f"{names.RETRY}=")
    fleet.reach("b", "Ready")


@pytest.mark.parametrize("by", ["spec", "annotation"])
def test_a_pause_holds_joins_and_removals(fake_cluster, by):
    fleet = fake_cluster

    def pause(on):
        if by == "spec":
            fleet.patch_cluster(pause=on)
        else:
            fleet.kubectl("annotate", "bc", fleet.name, names.PAUSED + ("=" if on else "-"))

    fleet.join("old")
    pause(True)
    fleet.reach_cluster("Paused")
    fleet.lab.apply(fleet.bkenode("new"))
    fleet.delete("old", wait=False)
    fleet.reach("new", "Initializing", "Paused")
    fleet.reach("old", "Deleting", "Paused")
    assert not fleet.lab.get("node", f"{fleet.name}-new")
    assert not fleet.node("old")["spec"].get("unschedulable")

    pause(False)
    fleet.reach("new", "Ready")
    fleet.gone("old")


def test_a_node_waits_for_its_cluster_and_says_for_what(fake_cluster):
    fleet = fake_cluster
    secret = fleet.lab.get("secret", names.kubeconfig_secret(fleet.name), fleet.name)
    node = fleet.bkenode("a")
    node["metadata"]["labels"][names.CLUSTER_LABEL] = "later"
    fleet.lab.apply(node)
    fleet.reach("a", "Initializing", f"BKECluster {fleet.name}/later")

    fleet.lab.apply(fleet.object("BKECluster", "later", names.API_VERSION))
    fleet.reach("a", "Initializing", "bke-operator connect later")
    fleet.lab.apply(fleet.object("Secret", "later-kubeconfig", stringData={"value": "[" * 5000}))
    fleet.reach("a", "Initializing", "RecursionError")
    fleet.lab.apply(fleet.object("Secret", "later-kubeconfig", data=secret["data"]))
    fleet.reach("a", "Ready")
    fleet.delete("a")


def test_a_node_of_the_same_name_is_never_touched(fake_cluster):
    fleet = fake_cluster
    name = f"{fleet.name}-a"
    fleet.lab.apply(fake_node(name), fleet.bkenode("a"))
    try:
        fleet.reach("a", "InitFailed", f"Node {name} exists")
        fleet.delete("a")
        node = fleet.lab.get("node", name)
        assert names.OWNER_LABEL not in node["metadata"]["labels"]
        assert not node["spec"].get("unschedulable")
    finally:
        fleet.lab.kubectl("delete", "node", name)


def test_a_worker_that_bke_joined_is_followed_and_never_removed(fake_cluster):
    fleet = fake_cluster
    bkenode, node = fleet.bkenode("a", hostname=None), fake_node(f"{fleet.name}-by-bke")
    node["spec"]["providerID"] = names.provider_id(fleet.name, bkenode["spec"]["ip"])
    fleet.lab.apply(node)
    fleet.lab.kubectl("wait", "--for=condition=Ready", f"node/{fleet.name}-by-bke")
    fleet.lab.apply(bkenode)

    assert fleet.reach("a", "Ready", "spec.adopt")["nodeRef"]["name"] == f"{fleet.name}-by-bke"
    fleet.delete("a")
    assert not fleet.lab.get("node", f"{fleet.name}-by-bke")["spec"].get("unschedulable")


def test_concurrent_applies_and_deletes_in_two_clusters_settle_on_the_right_set(fake_cluster):
    def apply(fleet, letters):
        items = [fleet.bkenode(letter) for letter in letters]
        kubectl = fleet.lab.popen("kubectl", "apply", "-f-", stdin=subprocess.PIPE)
        kubectl.stdin.write(json.dumps({"apiVersion": "v1", "kind": "List", "items": items}))
        kubectl.stdin.close()
        return kubectl

    def nodes_of(fleet):
        found = (node["metadata"]["name"] for node in fleet.lab.get("nodes"))
        return "".join(sorted(name[-1] for name in found if name.startswith(fleet.name)))

    one = fake_cluster
    with Fleet.of(one.lab) as two:
        assert [each.wait() for each in (apply(one, "abcdef"), apply(two, "abcdef"))] == [0, 0]
        more = apply(one, "gh")
        one.delete("a", "c", "f", wait=False)
        two.delete("b", "e", "f")
        assert more.wait() == 0
        until(lambda: (nodes_of(one), nodes_of(two)) == ("bdegh", "acd"))
        until(lambda: one.reach_cluster("Ready")["workers"] == {"Ready": 5})
        until(lambda: two.reach_cluster("Ready")["workers"] == {"Ready": 3})


@pytest.mark.simulator
def test_a_fake_node_rehearses_a_reboot(fake_cluster):
    fleet = fake_cluster
    fleet.join("a")
    fleet.kubectl("annotate", "bc", fleet.name, f"{names.REBOOT}=")
    until(lambda: "WorkerRebooted" in dict(fleet.events()))
    assert fleet.node("a")["status"]["nodeInfo"]["bootID"]
