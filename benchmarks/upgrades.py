"""Real workers that are upgraded or patched, one at a time."""

import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace

import orjson

from benchmarks.baselines import FILES, Baselines
from benchmarks.far_hosts import MILLISECONDS, start_relay
from benchmarks.measures import Result, ratio, sandbox, timed
from benchmarks.real_hosts import SETTINGS, by_operator
from benchmarks.relay import Relays
from benchmarks.rollout import is_upgraded_to, set_version
from bke_operator.api.versions import Version
from bke_operator.kube.resources import BKE_NODES, NODES
from bke_operator.sandbox.host.base import Host
from bke_operator.sandbox.lifecycle import Sandbox
from bke_operator.sandbox.local.commands import run
from bke_operator.sandbox.settings import DEFAULT_VERSION, KUBERNETES_VERSIONS

OLD, NEW = KUBERNETES_VERSIONS[0], Version.parse(DEFAULT_VERSION)


@dataclass(frozen=True)
class Fleet:
    """Two equal groups of old workers, under a control plane that has been upgraded."""

    box: Sandbox
    baselines: Baselines
    ours: Sequence[Host]
    theirs: Sequence[Host]
    via: Relays | None

    def upgrade_ours(self) -> float:
        start = ["kubectl", *set_version(NEW)]
        return timed(self.box, start, BKE_NODES, len(self.ours), is_upgraded_to(NEW))

    def time_of(self, start: Sequence[str]) -> float:
        began = time.monotonic()
        self.box.network.run(start, kubeconfig=self.box.cluster().kubeconfig)
        return time.monotonic() - began


@contextmanager
def old_fleet(count: int, *, is_far: bool = False) -> Iterator[Fleet]:
    with sandbox(replace(SETTINGS, kubernetes_version=OLD)) as box:
        hosts = [box.host(number + 1) for number in range(2 * count)]
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(box.boot, hosts))
        ours, theirs, baselines = hosts[:count], hosts[count:], Baselines(box)
        timed(box, baselines.script(theirs), NODES, count)
        via = start_relay(box, MILLISECONDS, len(hosts)) if is_far else None
        by_operator(box, ours, via)
        box.upgrade(DEFAULT_VERSION)
        box.deployment.wait_for_operator()
        baselines.offer_bundle()
        yield Fleet(box, baselines, ours, theirs, via)


@contextmanager
def cordons(box: Sandbox, count: int) -> Iterator[list[float]]:
    """Give a list that afterwards has how long each of `count` Nodes was cordoned."""
    url = f"--raw={NODES.path()}?watch=true&timeoutSeconds=1200"
    argv = box.network.enter(["kubectl", "get", url])
    environment = box.network.environment(box.cluster().kubeconfig)
    seconds: list[float] = []

    def follow(events: Iterator[bytes]) -> None:
        since: dict[str, float] = {}
        while len(seconds) < count:
            node = orjson.loads(next(events))["object"]
            name = node["metadata"]["name"]
            if node["spec"].get("unschedulable"):
                since.setdefault(name, time.monotonic())
            elif name in since:
                seconds.append(time.monotonic() - since.pop(name))

    with (
        subprocess.Popen(argv, env=environment, stdout=subprocess.PIPE) as watch,
        ThreadPoolExecutor(1) as thread,
    ):
        try:
            assert watch.stdout
            watch.stdout.readline()  # a Node as it is now: the watch has begun
            following = thread.submit(follow, watch.stdout)
            yield seconds
            following.result(60)
        finally:
            watch.kill()


def out_of_service(repeats: int) -> Iterator[Result]:
    """Each repeat is one more worker on either side."""
    with old_fleet(repeats) as fleet:
        for host in fleet.theirs:
            for program in ("kubeadm", "kubelet"):
                with (fleet.box.layout.bin / program).open("rb") as file:
                    placing = ["install", "/dev/stdin", f"/usr/local/bin/{program}.new"]
                    subprocess.run(host.enter(placing), stdin=file, check=True)
        with cordons(fleet.box, repeats) as ours:
            fleet.upgrade_ours()
        with cordons(fleet.box, repeats) as script:
            fleet.time_of(fleet.baselines.upgrade_script(fleet.theirs, NEW))
    yield ratio("cordon to uncordon: operator / script", 1.25, ours=ours, script=script)


def against_ansible(repeats: int, *, is_far: bool) -> Iterator[Result]:
    """An upgrade of ten workers on either side, and then a patch of the same."""
    runs: dict[str, list[float]] = defaultdict(list)
    patch = [sys.executable, "-m", "bke_operator", "patch", "--all", "--wait"]
    for _ in range(repeats):
        with old_fleet(10, is_far=is_far) as fleet:
            baselines, theirs, via = fleet.baselines, fleet.theirs, fleet.via
            runs["our upgrade"].append(fleet.upgrade_ours())
            runs["upgrade"].append(fleet.time_of(baselines.upgrade_ansible(theirs, NEW, via)))
            for host in (*fleet.ours, *theirs):
                run(host.enter(["sh"]), stdin=(FILES / "updates.sh").read_text())
            runs["our patch"].append(fleet.time_of(patch))
            runs["patch"].append(fleet.time_of(baselines.patch_ansible(theirs, via)))
            for host in (*fleet.ours, *theirs):
                assert run(host.enter(["cat", "/usr/share/bench-1"])).strip() == "2", host
    link = f", {MILLISECONDS} ms" if is_far else ""
    for work, target in ("upgrade", 10 if is_far else 2), ("patch", 5 if is_far else None):
        label, ours = f"{work} of 10{link}: Ansible / operator", runs[f"our {work}"]
        yield ratio(label, target, at_least=True, ansible=runs[work], ours=ours)
