"""Real hosts: from `kubectl apply` to Ready."""

import json
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

from benchmarks.baselines import Baselines
from benchmarks.fake_nodes import create_plain
from benchmarks.measures import (
    Result,
    is_ready,
    manifest,
    ratio,
    sandbox,
    timed,
)
from benchmarks.relay import Relays
from bke_operator.api.base import Object
from bke_operator.kube.resources import NODES
from bke_operator.sandbox import scaling
from bke_operator.sandbox.host.base import PASSWORD, Host
from bke_operator.sandbox.lifecycle import Sandbox
from bke_operator.sandbox.local.commands import run
from bke_operator.sandbox.local.network import BRIDGE
from bke_operator.sandbox.local.waiting import wait_for
from bke_operator.sandbox.settings import Settings

SETTINGS = Settings(real_hosts=True)
SIZES = ((1, "1 host"), (10, "10 hosts"))
CONNECTED_SECONDS = 30
IDLE_HOSTS = 12
Way = Callable[[Sequence[Host]], float]
"""Joins the hosts, and returns the seconds that it took."""


@contextmanager
def fresh_hosts(box: Sandbox, count: int) -> Iterator[list[Host]]:
    """Bare hosts. Afterwards they are gone, and so is all that the cluster knew of them."""
    hosts, kubectl = [box.host(number + 1) for number in range(count)], box.cluster().kubectl
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda host: box.boot(host, fresh=True), hosts))
    yield hosts
    for host in hosts:
        host.discard()
    kubectl("delete", "bn", "--all", "-A")  # which retains, so that nothing waits for a host
    kubectl("delete", "node", "--ignore-not-found", *(host.name for host in hosts))


def by_operator(box: Sandbox, hosts: Sequence[Host], via: Relays | None = None) -> float:
    """Seconds until the Nodes are Ready, as for the baselines. The trial Pods follow untimed."""
    workers, joining = [scaling.worker(host.number) for host in hosts], {h.name for h in hosts}
    for worker, host in zip(workers, hosts, strict=True):
        worker["spec"] = {"ip": host.ip, "password": PASSWORD, "deletionPolicy": "Retain"}
        if via:
            address, port = via[host.number]
            worker["spec"] |= {"sshAddress": address, "port": str(port)}

    def has_joined(event: Object) -> bool:
        return event["object"]["metadata"]["name"] in joining and is_ready(event)

    file = manifest(box, workers)
    seconds = timed(box, ["kubectl", "apply", "-f", file], NODES, len(hosts), has_joined)
    box.cluster().kubectl("wait", "-f", file, "--for=condition=Ready", "--timeout=5m")
    return seconds


def warm_up(box: Sandbox) -> None:
    with fresh_hosts(box, 1) as hosts:
        by_operator(box, hosts)


def side_by_side(box: Sandbox, count: int, repeats: int, **ways: Way) -> dict[str, list[float]]:
    """The ways take turns, so that a slow spell of the machine is shared among them."""
    runs = defaultdict(list)
    for _ in range(repeats):
        for name, way in ways.items():
            with fresh_hosts(box, count) as hosts:
                runs[name].append(way(hosts))
    return runs


def by_baseline(box: Sandbox, command: Callable[[Sequence[Host]], Sequence[str]]) -> Way:
    return lambda hosts: timed(box, command(hosts), NODES, len(hosts))


def ours_and_script(box: Sandbox) -> dict[str, Way]:
    return {"ours": partial(by_operator, box), "script": by_baseline(box, Baselines(box).script)}


def against_script(repeats: int) -> Iterator[Result]:
    with sandbox(SETTINGS) as box:
        ways = ours_and_script(box)
        warm_up(box)
        for (count, label), target in zip(SIZES, (1.1, 1.15), strict=True):
            ours, script = side_by_side(box, count, repeats, **ways).values()
            yield ratio(f"{label}: operator / script", target, ours=ours, script=script)


def against_ansible(repeats: int) -> Iterator[Result]:
    with sandbox(SETTINGS) as box:
        by_ansible = by_baseline(box, Baselines(box).ansible)
        warm_up(box)
        for count, label in SIZES:
            runs = side_by_side(
                box, count, repeats, ansible=by_ansible, ours=partial(by_operator, box)
            )
            ansible, ours = runs.values()
            yield ratio(
                f"{label}: Ansible / operator", 3, at_least=True, ansible=ansible, ours=ours
            )


def first_join(repeats: int) -> Iterator[Result]:
    """A new operator with an empty cache, each time. Either side gets one of the idle hosts."""
    runs: dict[str, list[float]] = defaultdict(list)
    for _ in range(repeats):
        with sandbox(SETTINGS, IDLE_HOSTS) as box:
            ways = ours_and_script(box)
            time.sleep(CONNECTED_SECONDS)
            for number, (name, way) in enumerate(ways.items(), 1):
                runs[name].append(way([box.host(number)]))
    yield ratio("first join: operator / script", 1.2, ours=runs["ours"], script=runs["script"])


def on_a_gigabit_link(repeats: int) -> Iterator[Result]:
    """The queue shapes what the operator and the script's server send, and not the hosts."""
    with sandbox(SETTINGS) as box:
        ways = ours_and_script(box)
        warm_up(box)
        box.network.run(
            f"tc qdisc add dev {BRIDGE} root tbf rate 1gbit burst 1mb latency 50ms".split()
        )
        ours, script = side_by_side(box, 10, repeats, **ways).values()
    yield ratio("10 hosts, 1 Gbit/s: operator / script", 0.8, ours=ours, script=script)


def bytes_out(repeats: int) -> Iterator[Result]:
    """All that leaves the operator's machine for the hosts, the API server's answers included."""

    def so_far() -> int:
        [link] = json.loads(box.network.run(["ip", "-json", "-stats", "link", "show", BRIDGE]))
        return int(link["stats64"]["tx"]["bytes"])

    def megabytes(hosts: Sequence[Host]) -> float:
        before = so_far()
        by_operator(box, hosts)
        return (so_far() - before) / 1e6

    with sandbox(SETTINGS) as box:
        one, twenty = (
            side_by_side(box, count, repeats, ours=megabytes)["ours"] for count in (1, 20)
        )
    yield ratio("MB sent for 20 hosts / for one", 4, twenty=twenty, one=one)


def without_zstd(repeats: int) -> Iterator[Result]:
    def uncompressed(hosts: Sequence[Host]) -> float:
        for host in hosts:
            run(host.enter(["rm", "/usr/bin/zstd"]))
        return by_operator(box, hosts)

    with sandbox(SETTINGS) as box:
        by_script = by_baseline(box, Baselines(box).script)
        warm_up(box)
        ours, script = side_by_side(box, 10, repeats, ours=uncompressed, script=by_script).values()
    yield ratio("10 hosts, no zstd: operator / script", 1.25, ours=ours, script=script)


def in_a_large_cluster(repeats: int, *, long_leases: bool) -> Iterator[Result]:
    def one_more(box: Sandbox) -> Iterator[float]:
        for _ in range(repeats):
            with fresh_hosts(box, 1) as hosts:
                yield by_operator(box, hosts)

    settings = Settings(real_hosts=True, many_fakes=long_leases)
    label = f"1 host: 1,000 Nodes, {settings.node_lease_seconds} s Leases / none"
    with sandbox(settings) as box:
        warm_up(box)
        empty = list(one_more(box))
        box.deployment.start_simulator()
        create_plain(box, 1000)
        taints = ("get", "nodes", "-ojsonpath={..taints}")
        wait_for(lambda: not box.cluster().kubectl(*taints), "the Nodes to lose their first taints")
        yield ratio(label, 1.2, large=list(one_more(box)), empty=empty)
