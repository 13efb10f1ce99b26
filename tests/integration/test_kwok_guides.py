"""What people do with KWOK, done in test mode: a Node, a Pod and a Stage; then two zones."""

import json
import time
from collections import Counter

import pytest

from bke_operator.api import names
from bke_operator.sandbox.scaling import CLUSTER
from tests.support import until
from tests.support.fakes import container, fake_node, stage
from tests.support.rehearsal import Rehearsal

ZONE = "topology.kubernetes.io/zone"


@pytest.fixture
def play(fake):
    with Rehearsal.on(fake) as rehearsal:
        yield rehearsal


def run_pod(play: Rehearsal, name: str, node: str, *flags: str) -> None:
    overrides = json.dumps({"spec": {"nodeName": node}})
    play.kubectl("run", name, "--image=nginx", f"--overrides={overrides}", *flags)


@pytest.mark.portable
def test_a_hand_made_node_runs_a_pod(play):
    node = fake_node(play.name)
    node["status"]["conditions"] = [{"type": "Ready", "status": "True"}]
    play.apply(node)
    run_pod(play, "demo", play.name)
    play.kubectl("wait", "--for=condition=Ready", "pod/demo")

    assert play.kubectl("get", "node", play.name, "--no-headers").stdout.split()[1] == "Ready"
    row = play.kubectl("get", "pods", "-o", "wide", "--no-headers").stdout.split()
    name, ready, status, restarts, _age, ip, node_name, *_ = row
    assert (name, ready, status, restarts, node_name) == ("demo", "1/1", "Running", "0", play.name)
    assert ip != "<none>"


@pytest.mark.portable
def test_a_stage_gives_the_pods_it_selects_their_status_after_its_delay(play):
    play.require_simulator(node := play.add_node())
    run_pod(play, "demo", node)

    def after(milliseconds: int, app: str, status: str) -> dict:
        delay, selector = {"durationMilliseconds": milliseconds}, {"matchLabels": {"app": app}}
        return stage(f"{play.name}-{app}", status=status, selector=selector, delay=delay)

    play.apply(
        after(500, "demo", "phase: Running\n"),
        after(3000, "evicted", "phase: Failed\nreason: Evicted\n"),
    )
    play.kubectl("wait", "--for=condition=Simulated", f"stage/{play.name}-evicted")
    assert f"{play.name}-demo" in play.kubectl("get", "stages").stdout

    created = time.monotonic()
    run_pod(play, "selected", node, "--labels=app=evicted")
    assert play.wait_for("pod", "selected", "Failed")["status"]["reason"] == "Evicted"
    assert time.monotonic() - created >= 3
    assert play.get("pod", "demo")["status"]["phase"] == "Running"


def deployment(replicas: int, weights: dict[str, int]) -> dict:
    preferences = [
        {
            "weight": weight,
            "preference": {"matchExpressions": [{"key": ZONE, "operator": "In", "values": [zone]}]},
        }
        for zone, weight in weights.items()
    ]
    affinity = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preferences}}
    labels = {"app": "backend"}
    template = {
        "metadata": {"labels": labels},
        "spec": {"affinity": affinity, "containers": [container()]},
    }
    spec = {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template}
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": "backend"},
        "spec": spec,
    }


def test_pods_fill_the_zone_they_prefer_and_move_when_its_workers_are_deleted(fake, play):
    workers = [f"node-{number:06d}" for number in range(21)]
    zones = {"A-zone": workers[:11], "B-zone": workers[11:]}

    def pods_by_zone() -> Counter:
        return Counter(
            next((zone for zone in zones if pod["spec"].get("nodeName") in zones[zone]), None)
            if pod["status"]["phase"] == "Running" and "deletionTimestamp" not in pod["metadata"]
            else "not running"
            for pod in play.get("pods")
        )

    def schedulable() -> set[str]:
        return {n["metadata"]["name"] for n in fake.get("nodes") if not n["spec"].get("taints")}

    try:
        fake.cli("sandbox", "scale", "--replicas", "21")
        until(lambda: fake.kubectl("get", "bn", "-n", CLUSTER).stdout.split().count("Ready") >= 21)
        until(lambda: schedulable() >= set(workers))
        for zone, members in zones.items():
            fake.kubectl("label", "node", *members, f"{ZONE}={zone}")

        play.apply(deployment(30, {"A-zone": 100, "B-zone": 10}))
        until(lambda: pods_by_zone() == {"A-zone": 30})

        lost = "bn", "-n", CLUSTER, *zones["A-zone"]
        fake.kubectl("delete", *lost, "--wait=false")
        fake.kubectl("annotate", *lost, f"{names.CONFIRM_REMOVAL}=true", check=False)
        fake.kubectl("wait", *lost, "--for=delete", "--timeout=120s")
        until(lambda: pods_by_zone() == {"B-zone": 30})
        assert not fake.kubectl("get", "nodes", f"--selector={ZONE}=A-zone").stdout
    finally:
        play.kubectl("delete", "deployment", "backend", "--ignore-not-found")
        fake.cli("sandbox", "scale", "--replicas", "0")
