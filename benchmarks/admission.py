"""The operator's memory and admission while 20 hosts join."""

import http.client
import json
import socket
import statistics
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from benchmarks.measures import Result, admin, amount, operator_megabytes, ratio, sandbox
from benchmarks.real_hosts import SETTINGS, by_operator, fresh_hosts, warm_up
from bke_operator.kube.resources import BKE_NODES
from bke_operator.sandbox import scaling
from bke_operator.sandbox.lifecycle import Sandbox
from bke_operator.sandbox.local import cgroups

_PROBE_PAUSE, _IDLE_SECONDS = 0.05, 30


def under_load(repeats: int, *, hosts_yield: bool) -> Iterator[Result]:
    growth: list[float] = []
    idle: list[float] = []
    busy: list[float] = []
    with sandbox(SETTINGS) as box:
        for _ in range(repeats):
            box.deployment.restart_operator()  # which resets its peak
            warm_up(box)
            with fresh_hosts(box, 20) as hosts:
                if hosts_yield:
                    let_hosts_yield(box)
                with probing(box, idle):
                    time.sleep(_IDLE_SECONDS)
                before = operator_megabytes(box)
                with probing(box, busy):
                    by_operator(box, hosts)
                growth.append(operator_megabytes(box, "VmHWM") - before)
    label = "20 hosts" if hosts_yield else "20 competing hosts"
    yield amount(f"{label}: memory above idle", 100, "MB", growth)
    yield ratio(f"{label}: admission p99 / idle", 3, busy_ms=busy, idle_ms=idle)


def let_hosts_yield(box: Sandbox) -> None:
    """Give the hosts only spare CPU time: real ones take none from the control plane."""
    switches = [group / "cpu.idle" for group in cgroups.find(box.layout.identity)]
    if not (switches := [switch for switch in switches if switch.exists()]):
        raise SystemExit("this suite needs the cgroup file cpu.idle, of Linux 5.15 or later")
    for switch in switches:
        switch.write_text("1")


@contextmanager
def probing(box: Sandbox, p99s: list[float]) -> Iterator[None]:
    """Time dry-run creates through the API server meanwhile, and add their p99 in ms to `p99s`."""
    host, _, port = box.cluster().endpoint.partition(":")
    api = http.client.HTTPConnection(host, int(port))
    api.sock = admin(box).tls.wrap_socket(
        box.network.connect(host, int(port), 60), server_hostname=host
    )
    api.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each request waits 40 ms
    probe, done = scaling.dry_run_bkenode(), threading.Event()
    path = f"{BKE_NODES.path(probe['metadata']['namespace'])}?dryRun=All"

    def sample() -> Iterator[float]:
        while not done.wait(_PROBE_PAUSE):
            began = time.monotonic()
            api.request("POST", path, json.dumps(probe), {"Content-Type": "application/json"})
            answer = api.getresponse()
            body = answer.read()
            assert answer.status == 201, body
            yield (time.monotonic() - began) * 1000

    with ThreadPoolExecutor(1) as thread:
        samples = thread.submit(lambda: list(sample()))
        try:
            yield
        finally:
            done.set()
    p99s.append(statistics.quantiles(samples.result(), n=100)[98])
