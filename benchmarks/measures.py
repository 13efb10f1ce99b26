"""Results, and the instruments that all benchmarks share."""

import asyncio
import json
import os
import re
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import orjson

from bke_operator.api.base import Object
from bke_operator.kube.client import Connection
from bke_operator.kube.login import login
from bke_operator.kube.resources import Resource
from bke_operator.sandbox import lifecycle
from bke_operator.sandbox.lifecycle import Sandbox
from bke_operator.sandbox.settings import Settings

Runs = Sequence[float]


@dataclass(frozen=True)
class Result:
    measure: str
    value: float
    unit: str
    target: float | None
    runs: dict[str, Runs]
    at_least: bool = False

    @property
    def met(self) -> bool:
        if self.target is None:
            return True
        return self.value >= self.target if self.at_least else self.value <= self.target


def ratio(measure: str, target: float | None, *, at_least: bool = False, **runs: Runs) -> Result:
    """The median of the first series over that of the second."""
    first, second = map(statistics.median, runs.values())
    return Result(measure, first / second, "×", target, runs, at_least)


def amount(measure: str, target: float, unit: str, runs: Runs) -> Result:
    return Result(measure, statistics.median(runs), unit, target, {"runs": runs})


@contextmanager
def sandbox(settings: Settings, hosts: int = 0) -> Iterator[Sandbox]:
    with tempfile.TemporaryDirectory(prefix="bke-bench-") as folder:
        try:
            yield Sandbox.up(settings, Path(folder), hosts=hosts)
        finally:
            lifecycle.down(Path(folder))


def manifest(box: Sandbox, objects: Sequence[Object]) -> str:
    """A file of several documents, written before any clock starts."""
    path = box.layout.live / "manifest.yaml"
    path.write_text("".join(f"---\n{json.dumps(obj)}\n" for obj in objects))
    return str(path)


def is_ready(event: Object) -> bool:
    conditions = event["object"].get("status", {}).get("conditions", ())
    return any((each["type"], each["status"]) == ("Ready", "True") for each in conditions)


def is_gone(event: Object) -> bool:
    return bool(event["type"] == "DELETED")


def timed(
    box: Sandbox,
    start: Sequence[str],
    resource: Resource,
    count: int,
    done: Callable[[Object], bool] = is_ready,
    prefix: str = "",
) -> float:
    """Seconds from running `start` until `count` objects are done, as one watch sees it."""
    cluster, network = box.cluster(), box.network
    listed = json.loads(cluster.kubectl("get", f"--raw={resource.path()}?limit=1"))
    version, finished = listed["metadata"]["resourceVersion"], set[str]()
    environment = network.environment(cluster.kubeconfig)
    log = box.layout.live / "benchmark.log"
    with log.open("w") as output:
        began = time.monotonic()
        work = subprocess.Popen(
            network.enter(start),
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )
    while len(finished) < count:  # the server ends a watch that falls behind
        if work.poll() or time.monotonic() - began > 3600:
            work.kill()
            raise RuntimeError(f"{len(finished)} of {count} done:\n{log.read_text()[-2000:]}")
        url = f"--raw={resource.path()}?watch=true&timeoutSeconds=60&resourceVersion={version}"
        argv = network.enter(["kubectl", "get", url])
        with subprocess.Popen(argv, env=environment, stdout=subprocess.PIPE) as watch:
            for event in map(orjson.loads, watch.stdout or ()):
                metadata = event["object"]["metadata"]
                version = metadata["resourceVersion"]
                if metadata["name"].startswith(prefix) and done(event):
                    finished.add(metadata["name"])
                if len(finished) == count:
                    watch.kill()
                    break
    seconds = time.monotonic() - began
    work.wait()
    return seconds


def operator_megabytes(box: Sandbox, field: str = "VmRSS") -> float:
    """Resident memory: now, or with `VmHWM` at its peak."""
    process = box.deployment.operator().process
    assert process, "the operator has ended"
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(re.findall(rf"{field}:\s+(\d+) kB", status)[0]) * 1024 / 1e6


def operator_cpu_seconds(box: Sandbox) -> float:
    process = box.deployment.operator().process
    assert process, "the operator has ended"
    user, system = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def admin(box: Sandbox) -> Connection:
    return asyncio.run(login(str(box.cluster().kubeconfig)))
