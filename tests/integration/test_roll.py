"""A rehearsed upgrade: the order of turns, on fake nodes."""

import pytest

from bke_operator.api import names
from bke_operator.api.record import Record
from bke_operator.api.versions import Version
from tests.support import OPERATOR_USER, until
from tests.support.fakes import fake_node
from tests.support.workers import pod_spec

pytestmark = [pytest.mark.portable, pytest.mark.simulator]


@pytest.fixture
def fleet(fake_cluster):
    """Three nodes that are one minor release behind `fleet.new`."""
    fleet = fake_cluster
    server = Version.parse(fleet.reach_cluster("Ready")["kubernetesVersion"])
    fleet.old, fleet.new = str(server._replace(minor=server.minor - 1)), str(server)
    fleet.configure(kubernetesVersion=fleet.old)
    fleet.join("a", "b", "c")
    return fleet


def upgraded(fleet):
    nodes = fleet.lab.get("bkenodes", None, fleet.name)
    done = (
        n
        for n in nodes
        if (n["status"]["state"], n["status"].get("kubeletVersion")) == ("Ready", fleet.new)
    )
    return "".join(node["metadata"]["name"] for node in done)


def test_nodes_take_turns_within_the_budget_and_keep_a_cordon_that_is_not_ours(fleet):
    fleet.lab.kubectl("cordon", f"{fleet.name}-c")
    fleet.kubectl("annotate", "bn", "--all", f"{names.LINGER_IN}=Upgrading")
    fleet.configure(kubernetesVersion=fleet.new)
    fleet.reach("a", "Upgrading")
    until(lambda: fleet.reach_cluster("Upgrading")["workers"] == {"Ready": 2, "Upgrading": 1})

    fleet.patch_cluster(maxUnavailable=2)
    fleet.reach("b", "Upgrading")
    assert fleet.state("c") == "Ready"

    fleet.kubectl("annotate", "bn", "--all", f"{names.LINGER_IN}-")
    until(lambda: upgraded(fleet) == "abc")
    assert [bool(fleet.node(n)["spec"].get("unschedulable")) for n in "abc"] == [False, False, True]
    fleet.reach_condition("WorkersUpToDate", "UpToDate")


def test_the_roll_never_passes_the_api_server(fleet):
    server = Version.parse(fleet.new)
    fleet.configure(kubernetesVersion=str(server._replace(patch=server.patch + 1)))
    waiting = fleet.reach_condition("WorkersUpToDate", "WaitingForControlPlane")
    assert "newer than the API server" in waiting["message"]
    assert fleet.reach_cluster("Ready")["workers"] == {"Ready": 3}


def test_a_node_that_is_down_uses_up_the_budget(fleet):
    fleet.annotate("c", f"{names.NOT_READY}=true")
    fleet.reach("c", "NotReady")
    fleet.configure(kubernetesVersion=fleet.new)
    assert "c is down" in fleet.reach_condition("WorkersUpToDate", "WaitingForNodes")["message"]
    assert upgraded(fleet) == ""

    fleet.annotate("c", f"{names.NOT_READY}-")
    until(lambda: upgraded(fleet) == "abc")


def test_the_first_failure_stops_the_roll_and_a_pause_holds_it(fleet):
    fleet.annotate("b", f"{names.FAIL_IN}=Upgrading")
    fleet.configure(kubernetesVersion=fleet.new)
    fleet.reach("b", "UpgradeFailed")
    fleet.reach_cluster("UpgradeFailed")
    fleet.patch_cluster(maxUnavailable=3)
    until(
        lambda: fleet.reach_condition("WorkersUpToDate", "UpgradeFailed")["observedGeneration"] == 4
    )
    assert upgraded(fleet) == "a"

    fleet.patch_cluster(pause=True)
    fleet.reach_cluster("Paused")  # nothing orders one kind's watch against another's
    fleet.annotate("b", f"{names.FAIL_IN}-", f"{names.RETRY}=")
    fleet.reach_condition("WorkersUpToDate", "Paused")
    assert upgraded(fleet) == "a"
    fleet.patch_cluster(pause=False)
    until(lambda: upgraded(fleet) == "abc")


def test_lowering_the_version_again_ends_a_blocked_upgrade(fleet):
    fleet.lab.apply(fleet.object("Pod", "pet", spec=pod_spec(nodeName=f"{fleet.name}-a")))
    fleet.configure(kubernetesVersion=fleet.new)
    fleet.reach("a", "Upgrading", "blocked")
    fleet.configure(kubernetesVersion=fleet.old)
    assert fleet.reach("a", "Ready")["kubeletVersion"] == fleet.old
    assert not fleet.node("a")["spec"].get("unschedulable")


def test_a_join_that_outlasts_a_raise_gets_its_turn(fleet):
    fleet.annotate("a", f"{names.PAUSED}=", f"{names.RETRY}=")
    until(lambda: names.RETRY not in fleet.get("a")["metadata"]["annotations"])  # both are seen
    unfinished = f"{names.NODE_RECORD}={Record()}"  # as while its postJoin hooks run
    fleet.annotate("a", unfinished, f"--as={OPERATOR_USER}")
    fleet.reach("a", "NotReady", "Paused")
    fleet.patch_cluster(maxUnavailable=2)  # it counts as down
    fleet.configure(kubernetesVersion=fleet.new)
    until(lambda: upgraded(fleet) == "bc")

    fleet.annotate("a", f"{names.PAUSED}-")
    until(lambda: upgraded(fleet) == "abc")


def test_an_adoption_upgrades_nothing_and_the_next_raise_does(fleet):
    fleet.configure(kubernetesVersion=fleet.new)
    until(lambda: upgraded(fleet) == "abc")
    bkenode, node = fleet.bkenode("d", adopt=True), fake_node(f"{fleet.name}-d")
    node["spec"]["providerID"] = f"bke://{fleet.name}/other"
    node["status"]["nodeInfo"] = {"kubeletVersion": fleet.old}
    fleet.lab.apply(node, bkenode)
    fleet.reach_condition("WorkersUpToDate", "AdoptedBehind")
    assert fleet.reach("d", "Ready")["kubeletVersion"] == fleet.old

    fleet.configure(kubernetesVersion=fleet.old)
    until(lambda: fleet.old in fleet.get("d")["metadata"]["annotations"][names.NODE_RECORD])
    fleet.configure(kubernetesVersion=fleet.new)
    until(lambda: upgraded(fleet) == "abcd")


def test_force_drain_serves_one_drain(fleet):
    fleet.lab.apply(fleet.object("Pod", "pet", spec=pod_spec(nodeName=f"{fleet.name}-a")))
    fleet.annotate("a", f"{names.FORCE_DRAIN}=true")
    fleet.configure(kubernetesVersion=fleet.new)
    until(lambda: upgraded(fleet) == "abc")
    assert not fleet.lab.get("pod", "pet", fleet.name)
    assert names.FORCE_DRAIN not in fleet.get("a")["metadata"]["annotations"]


def test_workers_that_are_ahead_of_a_lowered_version_show_and_an_update_takes_one_back(fleet):
    fleet.configure(kubernetesVersion=fleet.new)
    until(lambda: upgraded(fleet) == "abc")
    fleet.configure(kubernetesVersion=fleet.old)
    assert "a, b, c" in fleet.reach_condition("WorkersUpToDate", "WorkersAhead")["message"]
    fleet.reach("b", "Ready", "take it back with `bke-operator update b")
    fleet.annotate("b", f"{names.UPDATE}=")
    fleet.kubectl("wait", "--for=condition=UpToDate", "bn/b", "--timeout=60s")
    assert (upgraded(fleet), fleet.status("b")["kubeletVersion"]) == ("ac", fleet.old)


def test_settings_of_an_adopted_worker_show_as_not_applied(fake_cluster):
    fleet = fake_cluster
    bkenode = fleet.bkenode("d", adopt=True, kubelet={"extraArgs": {"max-pods": "50"}})
    fleet.lab.apply(fake_node(f"{fleet.name}-d"), bkenode)
    fleet.reach("d", "Ready", "these settings are not applied: kubelet. To have them applied")
    fleet.annotate("d", f"{names.UPDATE}=")
    assert "adopted" in until(lambda: dict(fleet.events()).get("WorkerNotUpdated"))
    fleet.reach_condition("WorkersUpToDate", "NotApplied")
    fleet.lab.kubectl("delete", "node", f"{fleet.name}-d")
