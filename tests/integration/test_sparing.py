"""Drains and removals among operators and autoscalers, under the real eviction API."""

import json
import shlex

import pytest

from bke_operator.api import names
from tests.support import advice, until
from tests.support.guarding import SCRATCH, kubevirt, longhorn
from tests.support.invoking import invoke
from tests.support.workers import Fleet, budget, deployment, lowest_ready, pod_spec, ready_pods


@pytest.fixture
def fleet(fake_cluster):
    """It has worker `a`, and its Pods keep to its own workers."""
    fake_cluster.configure(labels=[{"key": "fleet", "value": fake_cluster.name}])
    fake_cluster.join("a")
    return fake_cluster


def deploy(fleet, app, replicas, *more, **spec):
    template = pod_spec(nodeSelector={"fleet": fleet.name}, **spec)
    fleet.lab.apply(deployment(fleet, app, replicas, template), *more)
    return until(lambda: len(found := ready_pods(fleet, app)) == replicas and found)


def cli(fleet, *args, check=True):
    return invoke(fleet.lab, *args, "-n", fleet.name, check=check)


def places(fleet, app):
    return [pod["spec"]["nodeName"].rpartition("-")[2] for pod in ready_pods(fleet, app)]


def plan_of_maintenance(fleet, folder):
    worker = fleet.get("a")
    worker["spec"]["maintenance"] = True
    (folder / "a.json").write_text(json.dumps(worker))
    done = cli(fleet, "plan", "-f", folder / "a.json", "-o", "json", check=False)
    assert done.returncode == 2, done.stderr
    steps = json.loads(done.stdout)["clusters"][0]["steps"]
    return next(step for step in steps if step["operation"] == "Maintenance")


def test_longhorns_worker_is_planned_rebooted_and_removed_without_force(fleet, tmp_path):
    deploy(fleet, "db", 1, volumes=SCRATCH)
    with longhorn(fleet, f"{fleet.name}-a", "db"):
        until(lambda: ready_pods(fleet, "instance-manager"))
        fleet.join("b")
        assert not plan_of_maintenance(fleet, tmp_path)["blockers"]
        cli(fleet, "reboot", "a", "--timeout=60")
        assert places(fleet, "db") == ["b"]
        fleet.delete("a", wait=False)
        fleet.gone("a", timeout=60)


def test_kubevirts_machine_migrates_because_its_eviction_is_asked_for(fleet, tmp_path):
    with kubevirt(fleet, tmp_path):
        until(lambda: ready_pods(fleet, "vm"))
        fleet.join("b")
        with lowest_ready(fleet, "vm") as lowest:
            cli(fleet, "reboot", "a", "--timeout=60")
        assert (places(fleet, "vm"), lowest()) == (["b"], 1)


def test_a_plan_names_the_budget_of_an_app_that_is_down_and_no_pod_that_can_go(fleet, tmp_path):
    deploy(fleet, "web", 2, budget(fleet, "web", 1), volumes=SCRATCH)
    [pod] = deploy(fleet, "db", 1, budget(fleet, "db", 1))
    fleet.join("b")
    fleet.kubectl("wait", "--for=jsonpath={.status.disruptionsAllowed}=1", "pdb/web-budget")
    fleet.lab.stop_simulator()
    unready = {"status": {"conditions": [{"type": "Ready", "status": "False"}]}}
    name = f"pod/{pod['metadata']['name']}"
    fleet.kubectl("patch", name, "--subresource=status", "-p", json.dumps(unready))
    fleet.kubectl("wait", "--for=jsonpath={.status.currentHealthy}=0", "pdb/db-budget")
    [blocker] = plan_of_maintenance(fleet, tmp_path)["blockers"]
    assert "db-budget" in blocker


def test_replicas_that_fit_nowhere_else_are_named_before_their_worker_reboots(fleet, tmp_path):
    deploy(fleet, "web", 3)
    said = f"Deployment {fleet.name}/web would be down meanwhile"
    assert said in plan_of_maintenance(fleet, tmp_path)["outages"][0]
    assert said in cli(fleet, "reboot", "a").stderr
    fleet.join("b")
    until(lambda: not fleet.node("b")["spec"].get("taints"))  # that of a new Node goes a bit later
    with lowest_ready(fleet, "web") as lowest:
        assert said not in cli(fleet, "reboot", "a").stderr
    assert lowest() >= 2


def test_a_surge_names_the_autoscaler_that_would_fight_it(fleet):
    target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}
    spec = {"scaleTargetRef": target, "maxReplicas": 1}
    deploy(
        fleet, "web", 1, fleet.object("HorizontalPodAutoscaler", "one", "autoscaling/v2", spec=spec)
    )
    fleet.join("b")
    fleet.patch_cluster(drain={"rules": [{"namespaces": [fleet.name], "action": "Surge"}]})
    fleet.annotate("a", f"{names.REBOOT}=")
    fleet.reach("a", "Rebooting", f"HorizontalPodAutoscaler {fleet.name}/one")
    assert fleet.lab.get("deployment", "web", fleet.name)["metadata"]["generation"] == 1


def test_two_bkeclusters_of_one_cluster_share_one_budget(fleet):
    with Fleet.of(fleet.lab) as twin:
        twin.join("b")
        fleet.patch("a", maintenance=True)
        fleet.reach("a", "Maintenance", "It is drained")
        twin.annotate("b", f"{names.REBOOT}=")
        twin.reach("b", "Ready", "a is in maintenance")
        fleet.patch("a", maintenance=None)
        until(lambda: twin.history("b", "Reboot"))


def test_a_prune_is_held_and_the_command_in_its_message_takes_it_back(fleet):
    fleet.join(*"bcd")
    pods = {pod["metadata"]["uid"] for pod in deploy(fleet, "web", 8)}
    loaded = sorted(set(places(fleet, "web")))
    nodes = {name: fleet.node(name)["metadata"]["uid"] for name in loaded}
    fleet.kubectl("delete", "bn", *loaded, "--wait=false")
    messages = [fleet.reach(name, "Deleting", "deleted together")["message"] for name in loaded]
    invoke(fleet.lab, *shlex.split(advice.commands(messages[0])[0])[1:])
    for name, uid in nodes.items():
        fleet.reach(name, "Ready")
        assert fleet.node(name)["metadata"]["uid"] == uid
        assert "deletionTimestamp" not in fleet.get(name)["metadata"]
    assert {pod["metadata"]["uid"] for pod in ready_pods(fleet, "web")} == pods
