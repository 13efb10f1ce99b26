"""What the proofs add to a rollout and to a join."""

import time
from collections.abc import Iterator

from benchmarks.fake_nodes import create
from benchmarks.measures import Result, amount, sandbox, timed
from benchmarks.real_hosts import SETTINGS, by_operator, fresh_hosts
from benchmarks.rollout import is_upgraded_to, set_version
from bke_operator.api.versions import Version
from bke_operator.kube.resources import BKE_NODES
from bke_operator.sandbox.lifecycle import Sandbox
from bke_operator.sandbox.settings import Settings

WORKERS = 100
SETTLE_SECONDS = 4  # real hosts would take the trial Pod down on cores of their own


def loaded_upgrade(box: Sandbox) -> float:
    """Upgrade fake workers one at a time. Each runs a Pod whose probe has default timing."""
    cluster, new = box.cluster(), Version.parse(box.settings.kubernetes_version)
    cluster.kubectl(*set_version(new._replace(minor=new.minor - 1)))
    create(box, WORKERS)
    container = {"name": "app", "image": "app", "readinessProbe": {"tcpSocket": {"port": 80}}}
    labels = {"app": "web"}
    template = {"metadata": {"labels": labels}, "spec": {"containers": [container]}}
    spec = {"replicas": WORKERS, "selector": {"matchLabels": labels}, "template": template}
    web = {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"}, "spec": spec}
    cluster.submit("create", objects=[web])
    cluster.kubectl("rollout", "status", "deployment/web")
    return timed(box, ["kubectl", *set_version(new)], BKE_NODES, WORKERS, is_upgraded_to(new))


def join_beside_a_neighbour(box: Sandbox) -> tuple[float, float]:
    """Return the seconds until a second worker's Node is Ready, and until its BKENode is."""
    with fresh_hosts(box, 2) as (first, second):
        by_operator(box, [first])
        time.sleep(SETTLE_SECONDS)
        began = time.monotonic()
        return by_operator(box, [second]), time.monotonic() - began


def proofs(repeats: int) -> Iterator[Result]:
    runs = []
    for _ in range(repeats):
        with sandbox(Settings()) as box:
            runs.append(loaded_upgrade(box))
    yield amount(f"an upgrade of {WORKERS} loaded fake workers", 600, "s", runs)
    with sandbox(SETTINGS) as box:
        joins = [join_beside_a_neighbour(box) for _ in range(repeats)]
    yield amount("from a Ready Node to a Ready BKENode", 2, "s", [b - a for a, b in joins])
