"""The real metrics-server over the simulator and over the real KWOK; and Stages, both ways.

Only `scripts/test-interop.sh` runs this: it needs Go, `kwok`, and KWOK's source in `$KWOK_SOURCE`.
"""

import os
from pathlib import Path

import pytest
import yaml

from bke_operator.api import names
from bke_operator.kube import usage
from bke_operator.kube.pod_resources import condition_of
from bke_operator.manifests import Options, kwok
from tests.support import until
from tests.support.fakes import container, kwok_object
from tests.support.rehearsal import Rehearsal
from tests.support.workers import Fleet, deployment, ready_pods

SOURCE = Path(os.environ["KWOK_SOURCE"], "kustomize")


def shipped(*patterns):
    files = [path for pattern in patterns for path in sorted(SOURCE.glob(pattern))]
    documents = [each for path in files for each in yaml.safe_load_all(path.read_text()) if each]
    return [each for each in documents if each.get("apiVersion") == "kwok.x-k8s.io/v1alpha1"]


def top(fleet, kind):
    """Thousandths of a CPU and MiB, by name."""
    rows = map(
        str.split, fleet.kubectl("top", kind, "--no-headers", check=False).stdout.splitlines()
    )
    cells = {row[0]: (row[1], row[3 if kind == "node" else 2]) for row in rows}
    return {
        name: (int(cpu[:-1]), int(size[:-2]))
        for name, (cpu, size) in cells.items()
        if "<" not in cpu
    }


@pytest.mark.parametrize("player", ["simulator", "simulator with KWOK's objects", "kwok"])
def test_top_shows_annotated_usage_and_an_autoscaler_follows_it(make_lab, player):
    lab = make_lab(metrics=True, kwok=player == "kwok")
    if "objects" in player:
        lab.apply(*shipped("metrics/*/*.yaml"))
    fleet = Fleet(lab, "bke-cluster")
    fleet.join("n")
    web = deployment(fleet, "web", 1, {"containers": [container(cpu="100m")]})
    amounts = {"kwok.x-k8s.io/usage-cpu": "400m", "kwok.x-k8s.io/usage-memory": "64Mi"}
    web["spec"]["template"]["metadata"]["annotations"] = amounts
    lab.apply(web)
    for kind in ("pod", "node"):  # KWOK's samples have no time, so its rates are off by a little
        until(
            lambda kind=kind: list(top(fleet, kind).values()) == [(pytest.approx(400, abs=4), 64)],
            120,
        )

    target = {"name": "cpu", "target": {"type": "Utilization", "averageUtilization": 100}}
    spec = {
        "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"},
        "maxReplicas": 3,
        "metrics": [{"type": "Resource", "resource": target}],
        "behavior": {"scaleDown": {"stabilizationWindowSeconds": 0}},
    }
    lab.apply(fleet.object("HorizontalPodAutoscaler", "web", "autoscaling/v2", spec=spec))
    until(lambda: len(ready_pods(fleet, "web")) == 3, 180)
    until(lambda: list(top(fleet, "node").values()) == [(pytest.approx(1200, abs=12), 192)], 120)
    idle = {"usage": {"cpu": {"value": "20m"}, "memory": {"value": "64Mi"}}}
    lab.apply(kwok_object("ClusterResourceUsage", "idle", usages=[idle]))
    lab.kubectl(
        "delete",
        "clusterresourceusage",
        "usage-from-annotation",
        "zz-bke-annotated",
        "--ignore-not-found",
    )
    until(lambda: len(ready_pods(fleet, "web")) == 1, 180)
    lab.shut_down()


def test_each_stage_that_kwok_ships_plays_or_shows_the_way_to_kwok(make_lab):
    lab = make_lab()
    stages = shipped("stage/*/*/*.yaml")
    assert len(stages) > 15
    for number, each in enumerate(stages):  # several sets share names
        each["metadata"]["name"] += f"-{number}"
    lab.apply(*stages)

    def verdicts():
        found = [condition_of(each.get("status", {}), "Simulated") for each in lab.get("stages")]
        return all(found) and found

    assert all(
        "--kwok-image" in each["message"] or each["status"] == "True" for each in until(verdicts)
    )
    fleet = Fleet(lab, "bke-cluster")
    fleet.join("n")
    lab.apply(deployment(fleet, "web", 1, {"containers": [container()]}))
    until(lambda: ready_pods(fleet, "web"))  # those that are refused hold nothing up
    lab.shut_down()


def test_kwok_works_with_the_flags_stages_and_rights_that_install_gives_it(make_lab, tmp_path):
    lab = make_lab()
    lab.stop_simulator()
    lab.apply(*kwok.stages(), kwok.address_stage("localhost"), *kwok.usage_objects())
    [given] = kwok.deployment(Options(kwok_image="kwok"))["spec"]["template"]["spec"]["containers"]
    account = lab.cluster.folder / f"{names.SIMULATOR}.conf"
    port = lab.sandbox.deployment.usage_port
    argv = ["kwok", *given["args"], f"--kubeconfig={account}", f"--server-address=127.0.0.1:{port}"]
    with (
        lab.popen(*argv, env={"KWOK_WORKDIR": str(tmp_path)}) as process,
        Rehearsal.on(lab) as play,
    ):
        try:
            fleet = Fleet(lab, "bke-cluster")
            fleet.join("n")
            until(
                lambda: (
                    {"type": "InternalDNS", "address": "localhost"}
                    in fleet.node("n")["status"]["addresses"]
                )
            )
            assert len(fleet.node("n")["status"]["addresses"]) == 3
            lab.apply(deployment(fleet, "web", 2, {"containers": [container()]}))
            until(lambda: len({pod["status"]["podIP"] for pod in ready_pods(fleet, "web")}) == 2)
            path = usage.path_for(fleet.node("n")["metadata"]["name"])
            total = "node_memory_working_set_bytes 2.097152e+06"
            until(lambda: total in (lab.sandbox.network.get("127.0.0.1", port, path) or ""))
            play.kubectl("create", "job", "once", "--image=example.invalid/app")
            play.wait_for("job", "once", Complete="True")
            fleet.annotate("n", f"{names.FORCE_DRAIN}=true")  # the Pods have no other worker
            fleet.delete("n")
        finally:
            process.kill()
    lab.shut_down()
