"""Test mode: how the operator scales."""

import json
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterator

from benchmarks.measures import (
    Result,
    amount,
    is_gone,
    manifest,
    operator_megabytes,
    ratio,
    sandbox,
    timed,
)
from bke_operator.api import names
from bke_operator.api.base import Object
from bke_operator.kube.resources import BKE_NODES, BKE_POOLS, NODES
from bke_operator.sandbox import scaling
from bke_operator.sandbox.lifecycle import Sandbox
from bke_operator.sandbox.local.network import LOOPBACK
from bke_operator.sandbox.local.waiting import wait_for
from bke_operator.sandbox.settings import Settings

IDLE_SECONDS = 30
VIEWS = ("status", "rollout status", "plan --no-ssh", "history")


def plain_node(number: int) -> Object:
    name, size = f"plain-{number:06d}", {"cpu": "32", "memory": "256Gi", "pods": "110"}
    labels = {"type": "kwok", "kubernetes.io/hostname": name}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": labels, "annotations": {names.KWOK_NODE: "fake"}},
        "status": {"capacity": size, "allocatable": size},
    }


def create_plain(box: Sandbox, count: int) -> float:
    file = manifest(box, [plain_node(number) for number in range(count)])
    return timed(box, ["kubectl", "apply", "-f", file], NODES, count, prefix="plain-")


def create(box: Sandbox, count: int) -> float:
    workers = [scaling.worker(number) for number in range(count)]
    for worker in workers:
        worker["spec"]["password"] = "sealed like any other"
    return timed(box, ["kubectl", "apply", "-f", manifest(box, workers)], BKE_NODES, count)


def delete(box: Sandbox, count: int) -> float:
    """The watch does the waiting, as it does for the creation."""
    start = ["kubectl", "delete", "--wait=false", "-f", str(box.layout.live / "manifest.yaml")]
    return timed(box, start, BKE_NODES, count, is_gone)


def restart(box: Sandbox, count: int) -> tuple[float, int]:
    """Seconds until a new process has reconciled every node, and the objects it rewrote."""
    deployment = box.deployment

    def versions() -> set[str]:
        template = '{range .items[*]}{.metadata.uid}@{.metadata.resourceVersion}{"\\n"}{end}'
        return set(box.cluster().kubectl("get", "bn,bc", "-A", f"-ojsonpath={template}").split())

    def scrape(query: str = "") -> list[str]:
        text = box.network.get(LOOPBACK, deployment.health_port(), f"/metrics{query}")
        return (text or "").splitlines()

    def is_idle(lines: list[str]) -> bool:
        depths = [line for line in lines if line.startswith("bke_queue")]
        return bool(depths) and all(line.endswith(" 0.0") for line in depths)

    def settled_at() -> float | None:
        """Poll only the queues: every worker's series, ten times a second, would slow it down."""
        if not is_idle(scrape("?name%5B%5D=bke_queue_depth")):
            return None
        then, lines = time.monotonic(), scrape()
        is_whole = any(each.endswith(f'state="Ready"}} {count}.0') for each in lines)
        return then if is_whole and is_idle(lines) else None

    wait_for(settled_at, "the operator to settle")
    before = versions()
    deployment.operator().stop()
    began = time.monotonic()
    deployment.start_operator()
    seconds = wait_for(settled_at, "the operator to settle") - began
    return seconds, len(versions() - before)


def commands(box: Sandbox) -> dict[str, float]:
    """Seconds for kubectl's list and for each of our views, after one worker's reboot."""
    cluster = box.cluster()
    ours = [sys.executable, "-m", "bke_operator"]
    ways = {"kubectl": ["kubectl", "get", "bn", "-A", "-o", "json"]}
    ways |= {view: [*ours, *view.split()] for view in VIEWS}
    environment, seconds = box.network.environment(cluster.kubeconfig), {}
    worker = scaling.worker(0)["metadata"]["name"]
    box.network.run([*ours, "reboot", worker, "--wait"], kubeconfig=cluster.kubeconfig)
    for name, argv in ways.items():
        began = time.monotonic()
        done = subprocess.run(box.network.enter(argv), env=environment, capture_output=True)
        seconds[name] = time.monotonic() - began
        assert done.stdout and not done.returncode, (name, done.stderr)
    return seconds


def writes(box: Sandbox) -> int:
    """The operator's, under both of its accounts, but for the renewals of its own Lease."""
    events = map(json.loads, box.cluster().audit_log.read_text().splitlines())
    ours = (event for event in events if event.get("userAgent", "").startswith(names.OPERATOR))
    return sum(
        names.SIMULATOR not in event["user"]["username"]
        and not event["requestURI"].endswith(f"/leases/{names.OPERATOR}")
        for event in ours
    )


def against_plain_nodes(repeats: int) -> Iterator[Result]:
    runs: dict[str, list[float]] = defaultdict(list)
    for _ in range(repeats):
        with sandbox(Settings()) as box:
            runs["plain"].append(create_plain(box, 1000))
        with sandbox(Settings()) as box:
            runs["create"].append(create(box, 1000))
            runs["delete"].append(delete(box, 1000))
    yield ratio(
        "1,000 BKENodes / 1,000 plain Nodes", None, ours=runs["create"], plain=runs["plain"]
    )
    yield ratio("deleting / creating 1,000", 1.5, delete=runs["delete"], create=runs["create"])


def at_scale(repeats: int) -> Iterator[Result]:
    runs: dict[str, list[float]] = defaultdict(list)
    for _ in range(repeats):
        for count in (500, 5000):
            with sandbox(Settings()) as box:
                runs[f"create {count}"].append(create(box, count))
                runs[f"memory {count}"].append(operator_megabytes(box, "VmHWM"))
                seconds, rewritten = restart(box, count)
                runs[f"restart {count}"].append(seconds)
                runs[f"rewritten {count}"].append(rewritten)
                for name, seconds in commands(box).items():
                    runs[f"{name} {count}"].append(seconds)
    yield ratio("5,000 / 500 BKENodes", None, large=runs["create 5000"], small=runs["create 500"])
    yield amount("peak memory at 5,000", 200, "MB", runs["memory 5000"])
    yield ratio(
        "restart at 5,000 / at 500", 5, large=runs["restart 5000"], small=runs["restart 500"]
    )
    yield amount("objects rewritten by a restart", 0, "", runs["rewritten 5000"])
    for view in VIEWS:
        ours, kubectl = runs[f"{view} 5000"], runs["kubectl 5000"]
        yield ratio(f"{view} at 5,000 / kubectl get", 2, ours=ours, kubectl=kubectl)


def api_writes(repeats: int) -> Iterator[Result]:
    """A count, so one run is enough. The audit log costs time, and is on only here."""
    with sandbox(Settings(audit=True)) as box:
        before = writes(box)
        create(box, 500)
        time.sleep(6)  # the last events are gathered for up to four seconds
        converged = writes(box)
        time.sleep(IDLE_SECONDS)
        yield amount("API writes per node", 9, "", [(converged - before) / 500])
        yield amount(f"API writes in {IDLE_SECONDS} s at rest", 0, "", [writes(box) - converged])


def by_a_pool(repeats: int) -> Iterator[Result]:
    """The pool's BKENodes have neither a hostname nor a password, so neither have the applied."""
    runs: dict[str, list[float]] = defaultdict(list)
    workers = [scaling.worker(number) for number in range(1000)]
    for worker in workers:
        del worker["spec"]["hostname"]
    spec = {"addresses": [worker["spec"]["ip"] for worker in workers], "replicas": 0}
    pool = workers[0] | {"kind": BKE_POOLS.kind, "spec": spec}
    scale = ["kubectl", "scale", "bnp", workers[0]["metadata"]["name"], "-n", scaling.CLUSTER]
    for _ in range(repeats):
        with sandbox(Settings()) as box:
            apply = ["kubectl", "apply", "-f", manifest(box, workers)]
            runs["apply"].append(timed(box, apply, BKE_NODES, 1000))
            runs["delete"].append(delete(box, 1000))
        with sandbox(Settings()) as box:
            box.cluster().kubectl("apply", "-f", manifest(box, [pool]))
            runs["up"].append(timed(box, [*scale, "--replicas=1000"], BKE_NODES, 1000))
            runs["down"].append(timed(box, [*scale, "--replicas=0"], BKE_NODES, 1000, is_gone))
    yield ratio("a pool to 1,000 / applying them", 1.2, pool=runs["up"], apply=runs["apply"])
    yield ratio("a pool back to 0 / deleting them", 1.2, pool=runs["down"], delete=runs["delete"])
