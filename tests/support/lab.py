"""A whole sandbox, as a test handles it."""

import json
import socket
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from bke_operator.api import names
from bke_operator.sandbox import lifecycle
from bke_operator.sandbox.controlplane.cluster import NAMES, Cluster
from bke_operator.sandbox.deployment import REPLICAS, Deployment
from bke_operator.sandbox.host import base as hosts
from bke_operator.sandbox.lifecycle import Sandbox
from bke_operator.sandbox.local.network import LOOPBACK
from bke_operator.sandbox.settings import Settings
from tests.support.kube import Kube
from tests.support.machine import Machine

OPERATOR_USER = f"system:serviceaccount:{names.SYSTEM_NAMESPACE}:{names.OPERATOR}"
FIRST_FRESH_HOST = 11  # the hosts before it are for tests that need the samples' addresses

# Its input closes when the test run ends, however it ends.
WATCHDOG = """
import pathlib, sys
sys.stdin.read()
from bke_operator.sandbox.lifecycle import down
down(pathlib.Path(sys.argv[1]))
"""


@contextmanager
def removed_afterwards(directory: Path) -> Iterator[None]:
    """Take the sandbox in `directory` down at the end, even if the test run is killed."""
    argv = [sys.executable, "-c", WATCHDOG, directory]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, start_new_session=True) as watchdog:
        try:
            yield
        finally:
            lifecycle.down(directory)
            watchdog.kill()


def _usual_args(directory: Path) -> list[str]:
    """Labs that lie side by side share the compressed programs, which take seconds to make."""
    cache, packed = directory / "cache", directory.parent / "zstd"
    if not cache.exists():
        packed.mkdir(exist_ok=True)
        cache.mkdir()
        (cache / "zstd").symlink_to(packed)
    return ["-vv", f"--cache-dir={cache}"]


class ControlPlane(Kube):
    """A cluster of the sandbox. Its commands run inside the sandbox's network."""

    def __init__(self, sandbox: Sandbox, name: str) -> None:
        super().__init__(sandbox.cluster(name).kubeconfig, sandbox.network)
        self.sandbox = sandbox
        self._name = name

    @property
    def cluster(self) -> Cluster:
        return self.sandbox.cluster(self._name)

    @property
    def endpoint(self) -> str:
        """The API server's `address:port`."""
        return self.cluster.endpoint

    def stop_apiserver(self) -> None:
        self.cluster.stop_apiserver()

    def start_apiserver(self) -> None:
        self.cluster.start_apiserver()

    def start_kube_proxy(self) -> None:
        """Make Services, the API server's among them, reachable from Pods on the hosts."""
        self.cluster.start_kube_proxy()

    def install(self, test_mode: bool = False) -> None:
        """Apply the CRDs, RBAC and webhook configurations ahead of `Lab.start_operator`."""
        Deployment(self.cluster).install(test_mode)

    def writes(self, user: str | None = OPERATOR_USER) -> list[dict[str, Any]]:
        """The audit events of one user's writes so far, or everyone's. Needs `audit=True`."""
        assert self.sandbox.settings.audit, "make the lab with audit=True"
        *lines, _unfinished = self.cluster.audit_log.read_text().split("\n")
        events = map(json.loads, lines)
        return [event for event in events if user in (None, event["user"].get("username"))]


@dataclass(frozen=True)
class _Launch:
    """How a replica was last started."""

    args: Sequence[str] = ()
    test_mode: bool | None = None
    cluster: ControlPlane | None = None


class Lab(ControlPlane):
    """A sandbox: its main cluster, the operator's replicas, the simulator and the hosts."""

    def __init__(self, sandbox: Sandbox, operator_args: Sequence[str] = ()) -> None:
        super().__init__(sandbox, NAMES[0])
        self.directory = sandbox.layout.directory
        self.bundle = sandbox.layout.bundle
        """The operator's offline bundle. It is this lab's own copy, so a test may alter it."""
        self._launches = {1: _Launch(operator_args)}
        self._unused = iter(range(FIRST_FRESH_HOST, hosts.NUMBERS.stop))
        self._lent: list[int] = []

    @classmethod
    @contextmanager
    def running(
        cls, directory: Path, settings: Settings, hosts: int, operator_args: Sequence[str] | None
    ) -> Iterator["Lab"]:
        with removed_afterwards(directory):
            args = None if operator_args is None else [*_usual_args(directory), *operator_args]
            sandbox = Sandbox.up(settings, directory, hosts=hosts, operator_args=args)
            yield cls(sandbox, operator_args or ())

    def host(self, number: int) -> Machine:
        """Host `number`, booted on first use. It lasts as long as the lab."""
        if not (host := self.sandbox.host(number)).installed:
            self.sandbox.boot(host)
        return Machine(self.sandbox, number)

    def fresh_host(self) -> Machine:
        """A bare host that no test has used. It is powered off and wiped when the test ends."""
        number = next((n for n in self._unused if not self.sandbox.host(n).installed), None)
        assert number, "this lab has run out of addresses: use make_lab, or reinstall() a host"
        self._lent.append(number)
        return self.host(number)

    def second_cluster(self) -> ControlPlane:
        """Another control plane in the same network, started on first use.

        Hosts can join it. It has no BKE objects or CRDs until the operator is moved there.
        """
        second = ControlPlane(self.sandbox, NAMES[1])
        if not second.cluster.exists:
            second.cluster.create(self.sandbox.cache)
        return second

    def upgrade(self, version: str) -> None:
        """Upgrade the control plane and the bundle. The BKECluster's version stays as it is."""
        self.sandbox.upgrade(version)

    def shut_down(self) -> None:
        """Before its module ends: an idle lab costs CPU time, and an emulated host a core."""
        lifecycle.down(self.directory)

    def connect(self, host: str, port: int) -> socket.socket:
        """A TCP connection from inside the sandbox's network, for use in the test's process."""
        return self.sandbox.network.connect(host, port)

    def start_operator(
        self,
        replica: int = 1,
        args: Sequence[str] = (),
        test_mode: bool | None = None,
        cluster: ControlPlane | None = None,
        wait: bool = True,
    ) -> None:
        """Start a replica and wait until it is ready and the webhooks answer.

        `args` are added to those of `bke-operator run`. `test_mode` defaults to the lab's, and
        `cluster`, the management cluster, to the main one.
        """
        deployment = Deployment((cluster or self).cluster)
        deployment.start_operator(replica, [*_usual_args(self.directory), *args], test_mode)
        self._launches[replica] = _Launch(args, test_mode, cluster)
        if wait:
            deployment.wait_for_operator(replica)

    def stop_operator(self, replica: int = 1, kill: bool = False) -> None:
        """Send SIGTERM, or SIGKILL, and wait for the end. One that has ended is no error."""
        self.sandbox.deployment.operator(replica).stop(kill=kill)

    def restart_operator(
        self, replica: int = 1, kill: bool = False, wait: bool = True, **changes: Any
    ) -> None:
        """Stop a replica and start it as before, with `changes` to `start_operator`'s options."""
        launch = replace(self._launches.get(replica, _Launch()), **changes)
        self.stop_operator(replica, kill)
        self.start_operator(replica, launch.args, launch.test_mode, launch.cluster, wait)

    def operator_pid(self, replica: int = 1) -> int | None:
        """None when the replica is not running."""
        process = self.sandbox.deployment.operator(replica).process
        return process.pid if process else None

    def operator_log(self, replica: int = 1) -> str:
        """Everything that the replica has logged, across its restarts."""
        return self.log(self.sandbox.deployment.operator(replica).name)

    def log(self, name: str) -> str:
        """The log of `simulator`, `kube-apiserver` or another process; empty if it never ran."""
        path = self.sandbox.network.daemon(name).log
        return path.read_text(errors="replace") if path.exists() else ""

    def probe(self, path: str, replica: int = 1) -> str | None:
        """What a replica's health port answers for `path`, or None unless the status is 200."""
        return self.sandbox.network.get(
            LOOPBACK, self.sandbox.deployment.health_port(replica), path
        )

    def metrics(self, replica: int = 1) -> str:
        text = self.probe("/metrics", replica)
        assert text is not None, f"replica {replica} serves no metrics"
        return text

    def start_simulator(self, args: Sequence[str] = ()) -> None:
        """Start the fake kubelet, in a lab with hosts too. It does not wait for anything."""
        self.sandbox.deployment.start_simulator(args)

    def stop_simulator(self, kill: bool = False) -> None:
        self.sandbox.deployment.simulator.stop(kill=kill)

    @contextmanager
    def lending_hosts(self) -> Iterator[None]:
        """Take back, at the end, the fresh hosts that are handed out meanwhile."""
        before = len(self._lent)
        yield
        while len(self._lent) > before:
            self.sandbox.host(self._lent.pop()).discard()

    @contextmanager
    def restoring_processes(self) -> Iterator[None]:
        """Put the API servers, replicas and simulator back as they were, for the next test."""
        replicas, simulator = self._running_replicas(), self.sandbox.deployment.simulator
        simulated = bool(simulator.process)
        yield
        for cluster in map(self.sandbox.cluster, NAMES):
            if cluster.exists and not cluster.daemon("kube-apiserver").process:
                cluster.start_apiserver()
        if self._running_replicas() != replicas:
            for replica in REPLICAS:
                self.stop_operator(replica)
            for replica, launch in replicas.items():
                self.start_operator(replica, launch.args, launch.test_mode, launch.cluster)
        if not simulated:
            self.stop_simulator()
        elif not simulator.process:
            self.start_simulator()

    def _running_replicas(self) -> dict[int, _Launch]:
        return {n: launch for n, launch in self._launches.items() if self.operator_pid(n)}
