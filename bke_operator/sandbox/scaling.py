"""Numbered fake workers, as `kwokctl scale node` makes them."""

import ipaddress
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from bke_operator.api import names
from bke_operator.api.errors import Error
from bke_operator.sandbox.controlplane.cluster import Cluster
from bke_operator.sandbox.local.waiting import PATIENCE, wait_for

CLUSTER = "bke-cluster"
"""The name of the sandbox's BKECluster, and of its namespace."""

ADDRESSES = ipaddress.ip_network("198.18.0.0/15")  # set aside for benchmarks; never routed
MAX_REPLICAS = 100_000
NUMBERED = re.compile(r"node-(\d{6})")
NAMES_PER_COMMAND = 1000


@dataclass(frozen=True)
class Shape:
    """What new workers look like."""

    zones: int = 0
    labels: Mapping[str, str] = field(default_factory=dict)
    capacity: Mapping[str, str] = field(default_factory=dict)

    def spec(self, number: int) -> dict[str, Any]:
        zone = {"topology.kubernetes.io/zone": f"zone-{number % self.zones}"} if self.zones else {}
        labels = [{"key": key, "value": value} for key, value in {**zone, **self.labels}.items()]
        size = {"kwok": {"capacity": dict(self.capacity)}} if self.capacity else {}
        return ({"labels": labels} if labels else {}) | size


def worker(number: int, shape: Shape | None = None) -> dict[str, Any]:
    # 250 to each /24, so that no address looks like a network's or a broadcast.
    block, offset = divmod(number, 250)
    name = _name(number)
    return {
        "apiVersion": names.API_VERSION,
        "kind": "BKENode",
        "metadata": {"name": name, "namespace": CLUSTER, "labels": {names.CLUSTER_LABEL: CLUSTER}},
        "spec": {
            "hostname": name,
            "ip": str(ADDRESSES[block * 256 + offset + 1]),
            "role": ["node"],
            **(shape.spec(number) if shape else {}),
        },
    }


def dry_run_bkenode() -> dict[str, Any]:
    """Make a BKENode for dry runs, which any cluster admits and which collides with no other."""
    node = worker(MAX_REPLICAS)
    node["metadata"]["namespace"] = names.SYSTEM_NAMESPACE  # exists before any BKECluster does
    node["spec"]["password"] = "never-sent"
    return node


def plan(present: Iterable[str], replicas: int) -> tuple[list[int], list[int]]:
    """Return the numbers to create and to delete. BKENodes with other names are left alone."""
    if not 0 <= replicas <= MAX_REPLICAS:
        raise Error(f"cannot scale to {replicas}: choose from 0 to {MAX_REPLICAS}")
    numbers = {int(match[1]) for name in present if (match := NUMBERED.fullmatch(name))}
    wanted = set(range(replicas))
    return sorted(wanted - numbers), sorted(numbers - wanted)


def scale(cluster: Cluster, replicas: int, shape: Shape | None = None) -> tuple[int, int]:
    """Create and delete BKENodes to match, and return how many of each."""
    if not cluster.settings.test_mode:
        raise Error("`scale` makes fake nodes: start the sandbox without --hosts")
    scope = ("bkenodes", f"--namespace={CLUSTER}")

    def present() -> list[str]:
        table = cluster.kubectl("get", *scope, "--no-headers")  # far smaller than the objects
        return [row.split()[0] for row in table.splitlines()]

    missing, surplus = plan(present(), replicas)
    if missing:
        cluster.submit("create", objects=[worker(n, shape) for n in missing])
    for start in range(0, len(surplus), NAMES_PER_COMMAND):
        batch = list(map(_name, surplus[start : start + NAMES_PER_COMMAND]))
        cluster.kubectl("delete", *scope, "--wait=false", "--ignore-not-found", *batch)
        with suppress(Error):  # those without Pods are gone already
            cluster.kubectl("annotate", *scope, *batch, f"{names.CONFIRM_REMOVAL}=true")
    if surplus:  # until they have gone, scaling up again would take them for present
        what = f"the deleted BKENodes to go; `kubectl get bn -n {CLUSTER} -o wide` says why not"
        wait_for(lambda: not plan(present(), replicas)[1], what, PATIENCE + len(surplus) / 10)
    return len(missing), len(surplus)


def _name(number: int) -> str:
    return f"node-{number:06d}"
