"""Test mode: the operator's memory during a rollout in a cluster of Kubernetes' largest size."""

import asyncio
import json
import sys
import time
from collections import defaultdict
from collections.abc import Iterator

from benchmarks.fake_nodes import create
from benchmarks.measures import Result, admin, amount, operator_megabytes, ratio, sandbox
from bke_operator.api.base import Object
from bke_operator.kube.client import Client
from bke_operator.sandbox import scaling
from bke_operator.sandbox.lifecycle import Sandbox
from bke_operator.sandbox.local.waiting import wait_for
from bke_operator.sandbox.settings import Settings

NODES, REPLICAS, REBOOTS = 5000, 100, 50
_SPEC = {"containers": [{"name": "app", "image": "app"}]}


async def _add_app(client: Client, number: int) -> None:
    metadata: Object = {"name": f"app-{number}", "namespace": "default"}
    labels = {"app": metadata["name"]}
    template = {"metadata": {"labels": labels}, "spec": _SPEC}
    spec = {"replicas": REPLICAS, "selector": {"matchLabels": labels}, "template": template}
    kind = {"apiVersion": "apps/v1", "kind": "ReplicaSet"}
    uid = (await client.create(kind | {"metadata": metadata, "spec": spec}))["metadata"]["uid"]
    owner = kind | {"name": metadata["name"], "uid": uid, "controller": True}

    async def add_pod(index: int) -> None:
        own = {"name": f"pod-{index}", "labels": labels, "ownerReferences": [owner]}
        placed = _SPEC | {"nodeName": scaling.worker(index % NODES)["spec"]["hostname"]}
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata | own, "spec": placed}
        await client.create(pod)

    await asyncio.gather(*map(add_pod, range(number * REPLICAS, (number + 1) * REPLICAS)))


def add_pods(box: Sandbox, present: int, wanted: int) -> None:
    """Place the Pods ourselves, since the controllers and the scheduler would take far longer."""
    cluster, connection = box.cluster(), admin(box)

    async def add() -> None:
        async with Client(connection) as client:
            for number in range(present // REPLICAS, wanted // REPLICAS):
                await _add_app(client, number)

    controllers = cluster.daemon("kube-controller-manager")
    controllers.stop(kill=True)
    asyncio.run(add())
    controllers.start(controllers.last_command or (), box.network.environment())
    ready = f"--for=jsonpath={{.status.readyReplicas}}={REPLICAS}"
    cluster.kubectl("wait", "replicasets", "--all", ready, "--timeout=30m")


def peak_in_a_rollout(box: Sandbox) -> float:
    """Ask a new process to reboot all workers, ten at a time, and cancel that after the first."""
    cluster, ours = box.cluster(), [sys.executable, "-m", "bke_operator"]
    box.deployment.operator().stop()
    box.deployment.start_operator()
    box.deployment.wait_for_operator()

    def command(*words: str) -> str:
        return box.network.run([*ours, *words], kubeconfig=cluster.kubeconfig)

    def done() -> int:
        time.sleep(2)  # each look costs a start of kubectl
        rollouts = json.loads(cluster.kubectl("get", "bro", "-A", "-o", "json"))["items"]
        going = (each.get("status", {}) for each in rollouts)
        return sum(
            each["workers"].get("done", 0) for each in going if each.get("phase") == "Progressing"
        )

    limit = json.dumps({"spec": {"maxUnavailable": 10}})
    cluster.kubectl(
        "patch", "bc", scaling.CLUSTER, "-n", scaling.CLUSTER, "--type=merge", "-p", limit
    )
    command("reboot", "--all", "--no-wait")
    wait_for(lambda: done() >= REBOOTS, "the first reboots", 1800)
    peak = operator_megabytes(box, "VmHWM")
    command("rollout", "cancel")
    return peak


def memory(repeats: int) -> Iterator[Result]:
    runs: dict[int, list[float]] = defaultdict(list)
    for _ in range(repeats):
        with sandbox(Settings()) as box:
            create(box, NODES)
            for present, wanted in (0, NODES), (NODES, 10 * NODES):
                add_pods(box, present, wanted)
                runs[wanted].append(peak_in_a_rollout(box))
    yield amount("peak in a rollout, with 50,000 Pods", 400, "MB", runs[10 * NODES])
    yield ratio("that, against with 5,000 Pods", 10, many=runs[10 * NODES], few=runs[NODES])
