"""Test mode: what a rollout costs the operator as the fleet grows, and what a rehearsal takes."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from benchmarks.fake_nodes import create
from benchmarks.measures import Result, amount, operator_cpu_seconds, ratio, sandbox, timed
from bke_operator.api import names
from bke_operator.api.base import Object
from bke_operator.api.versions import Version
from bke_operator.kube.resources import BKE_NODES
from bke_operator.sandbox import scaling
from bke_operator.sandbox.lifecycle import Sandbox
from bke_operator.sandbox.local.waiting import wait_for
from bke_operator.sandbox.settings import Settings

_CLUSTER = ("bc", scaling.CLUSTER, "-n", scaling.CLUSTER)


def set_version(version: Version) -> list[str]:
    patch = {"spec": {"clusterConfig": {"cluster": {"kubernetesVersion": str(version)}}}}
    return ["patch", *_CLUSTER, "--type=merge", "-p", json.dumps(patch)]


def is_upgraded_to(version: Version) -> Callable[[Object], bool]:
    def is_upgraded(event: Object) -> bool:
        status = event["object"].get("status", {})
        return (status.get("state"), status.get("kubeletVersion")) == ("Ready", str(version))

    return is_upgraded


def milliseconds_for_each(box: Sandbox, count: int) -> float:
    """The operator's CPU time for an upgrade of all workers, one at a time."""
    new = Version.parse(box.settings.kubernetes_version)
    box.cluster().kubectl(*set_version(new._replace(minor=new.minor - 1)))
    create(box, count)
    before = operator_cpu_seconds(box)
    timed(box, ["kubectl", *set_version(new)], BKE_NODES, count, is_upgraded_to(new))
    return 1000 * (operator_cpu_seconds(box) - before) / count


def cost_for_each_node(repeats: int) -> Iterator[Result]:
    runs: dict[int, list[float]] = defaultdict(list)
    for _ in range(repeats):
        for count in (100, 1000):
            with sandbox(Settings()) as box:
                runs[count].append(milliseconds_for_each(box, count))
    yield ratio("a rollout's CPU per node, 1,000 / 100", 1.5, large=runs[1000], small=runs[100])


@contextmanager
def loaded_fleet(workers: int, apps: int, replicas: int) -> Iterator[Sandbox]:
    spec = {"containers": [{"name": "app", "image": "app"}]}
    deployments = [
        {
            **{"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}},
            "spec": {
                **{"replicas": replicas, "selector": {"matchLabels": {"app": name}}},
                "template": {"metadata": {"labels": {"app": name}}, "spec": spec},
            },
        }
        for name in (f"app-{number}" for number in range(apps))
    ]
    with sandbox(Settings()) as box:
        cluster = box.cluster()
        create(box, workers)
        cluster.submit("create", objects=deployments)
        cluster.kubectl("wait", "deployments", "--all", "--for=condition=Available", "--timeout=9m")
        yield box


@contextmanager
def pods_seen(box: Sandbox) -> Iterator[set[str]]:
    """Give a set that afterwards has the name of every Pod that the apps have had meanwhile."""
    argv, seen = ["kubectl", "get", "pods", "--watch", "-o", "name"], set[str]()
    environment = box.network.environment(box.cluster().kubeconfig)
    with tempfile.TemporaryFile("w+") as printed:
        with subprocess.Popen(box.network.enter(argv), env=environment, stdout=printed) as watch:
            try:
                wait_for(lambda: os.fstat(printed.fileno()).st_size, "the watch to begin")
                yield seen
            finally:
                watch.kill()
        printed.seek(0)
        seen.update(printed)


def moves(repeats: int) -> Iterator[Result]:
    """A reboot of 12 workers with 120 Pods. Each Pod beyond those is one move."""
    runs = []
    for _ in range(repeats):
        with loaded_fleet(12, apps=12, replicas=10) as box, pods_seen(box) as seen:
            reboot = [sys.executable, "-m", "bke_operator", "reboot", "--all", "--wait"]
            box.network.run(reboot, kubeconfig=box.cluster().kubeconfig)
        runs.append((len(seen) - 120) / 120)
    yield amount("moves for each Pod in a reboot of all", 1.1, "", runs)


def rehearsal(repeats: int) -> Iterator[Result]:
    """A reboot of 100 workers with 2,000 Pods, a tenth of them at a time."""
    runs = []
    with loaded_fleet(100, apps=100, replicas=20) as box:
        cluster = box.cluster()
        held = json.dumps({"spec": {"maxUnavailable": "10%", "pause": True}})
        cluster.kubectl("patch", *_CLUSTER, "--type=merge", "-p", held)
        cluster.kubectl("annotate", "bn", "--all", "-n", scaling.CLUSTER, f"{names.REBOOT}=")
        plan = [sys.executable, "-m", "bke_operator", "plan", "--rehearse", "-o", "json"]
        for _ in range(repeats):
            began, environment = time.monotonic(), box.network.environment(cluster.kubeconfig)
            done = subprocess.run(plan, env=environment, stdout=subprocess.PIPE)
            runs.append(time.monotonic() - began)
            found = json.loads(done.stdout)["clusters"][0]["rehearsal"]
            assert len(found["availability"]) == 100 and not found["stalled"], found
    yield amount("a rehearsal of 100 Nodes and 2,000 Pods", 68, "s", runs)
