"""Bringing a sandbox up, finding it again, changing it and taking it down."""

import os
import sys
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

from bke_operator.api.errors import Error
from bke_operator.api.versions import Version
from bke_operator.sandbox import metrics, teardown
from bke_operator.sandbox.controlplane import bke
from bke_operator.sandbox.controlplane.cluster import NAMES, Cluster
from bke_operator.sandbox.deployment import Deployment
from bke_operator.sandbox.host import machines
from bke_operator.sandbox.host.base import Host
from bke_operator.sandbox.host.containers import ContainerHost, check_machine
from bke_operator.sandbox.local.network import Network
from bke_operator.sandbox.progress import SILENT, Progress
from bke_operator.sandbox.settings import Layout, Settings, checked_version, free_port_block
from bke_operator.sandbox.supply import programs, systems
from bke_operator.sandbox.supply.cache import Cache, locked

PARALLEL_BOOTS = 4


def download(cache: Cache, settings: Settings) -> None:
    """Fill the cache with everything that such a sandbox needs."""
    programs.check_platform()
    if settings.virtual:
        machines.check_tools(kvm=settings.kvm)
    version = checked_version(settings.kubernetes_version)
    programs.kubernetes(cache, version)
    programs.etcd(cache)
    if settings.metrics:
        programs.metrics_server(cache)
    if settings.real_hosts:
        programs.runc(cache, virtual=settings.virtual)
        programs.containerd(cache, version)
        programs.cni_plugins(cache)
        programs.busybox(cache)
        (systems.machine_image if settings.virtual else systems.container_root)(cache)


def down(directory: Path | None = None) -> bool:
    """Remove the sandbox, or what a crash left of it. Return whether there was anything."""
    layout = Layout.at(directory)
    if not layout.directory.exists():  # its processes may be running all the same
        return teardown.remove(layout)
    _check_owner(layout)
    with locked(layout.directory):
        return teardown.remove(layout)


@dataclass
class Sandbox:
    """A running sandbox."""

    layout: Layout
    settings: Settings
    cache: Cache

    @classmethod
    def open(cls, directory: Path | None = None, progress: Progress = SILENT) -> "Sandbox":
        layout = Layout.at(directory)
        _check_owner(layout)
        if not layout.settings.exists():
            raise Error(f"there is no sandbox in {layout.directory}: run `bke-operator sandbox up`")
        return cls(layout, Settings.load(layout.settings), Cache.default(progress))

    @classmethod
    def up(
        cls,
        settings: Settings,
        directory: Path | None = None,
        *,
        hosts: int = 0,
        operator_args: Sequence[str] | None = (),
        progress: Progress = SILENT,
    ) -> "Sandbox":
        """Start a sandbox and return when it is usable. If that fails, nothing of it is left.

        With `operator_args` None, the cluster stays empty: no operator, CRD or BKECluster.
        """
        if settings.real_hosts and os.geteuid() != 0:
            raise Error("real hosts need root: use sudo, or leave out --hosts to get test mode")
        sandbox = cls(Layout.at(directory), settings, Cache.default(progress))
        wanted = [sandbox.host(number) for number in range(1, hosts + 1)]
        _check_owner(sandbox.layout)
        with locked(sandbox.layout.directory):
            sandbox._check_folder()
            teardown.remove(sandbox.layout)
            if settings.shared_kernel:
                check_machine(sandbox.layout.directory)
            download(sandbox.cache, settings)
            try:
                sandbox._start(wanted, operator_args)
            except BaseException:
                teardown.remove(sandbox.layout)
                raise
        return sandbox

    @property
    def network(self) -> Network:
        return Network(self.layout, private=self.settings.real_hosts)

    def cluster(self, name: str = NAMES[0]) -> Cluster:
        return Cluster(name, self.network, self.settings)

    @property
    def deployment(self) -> Deployment:
        return Deployment(self.cluster())

    def host(self, number: int) -> Host:
        if not self.settings.real_hosts:
            raise Error("this sandbox is in test mode and has no hosts: start one with --hosts N")
        if self.settings.virtual:
            board = machines.KVM if self.settings.kvm else machines.EMULATED
            return machines.VirtualHost(number, self.network, board)
        return ContainerHost(number, self.network)

    def boot(self, host: Host, *, fresh: bool = False, kill: bool = False) -> None:
        """Boot or reboot a host, installing it first if it is new or `fresh` is asked for."""
        if fresh or not host.installed:
            host.install(self.cache)
        else:
            host.power_off(kill=kill)
        host.power_on()

    def upgrade(self, version: str) -> None:
        """Move the control planes to a newer release, and add its files to the bundle.

        The BKECluster is left alone: raising its version is what upgrades the workers.
        """
        version, current = checked_version(version), self.settings.kubernetes_version
        if Version.parse(version) < Version.parse(current):
            raise Error(f"the sandbox runs {current}, and Kubernetes cannot go back to {version}")
        self._use_release(version)
        self._serve_files()
        with self.cache.progress.step(f"Restarting the control plane on {version}"):
            for cluster in map(self.cluster, NAMES):
                if cluster.exists:
                    cluster.upgrade()

    def _check_folder(self) -> None:
        if os.pathsep in str(self.layout.directory):
            raise Error(
                f"{self.layout.directory} has a colon, which PATH and KUBECONFIG cannot hold: "
                "set another BKE_SANDBOX_DIR"
            )
        if self.cluster().daemon("kube-apiserver").process:
            raise Error(
                f"a sandbox is already running in {self.layout.directory}: run `bke-operator "
                "sandbox down`, or set BKE_SANDBOX_DIR to start another beside it"
            )
        if not self.layout.marker.exists() and any(self.layout.live.glob("*")):
            raise Error(f"{self.layout.live} is not a sandbox's: set another BKE_SANDBOX_DIR")

    def _start(self, hosts: Sequence[Host], operator_args: Sequence[str] | None) -> None:
        step = self.cache.progress.step
        self.layout.live.mkdir(mode=0o700, exist_ok=True)
        self.layout.marker.touch()
        if self.settings.test_mode:  # in a private network, every port is free
            self.settings = replace(self.settings, first_port=free_port_block())
        self._use_release(self.settings.kubernetes_version)
        with step(f"Starting the control plane, Kubernetes {self.settings.kubernetes_version}"):
            self.network.create()
            self.cluster().create(self.cache)
            self._serve_files()
        if self.settings.shared_kernel:
            argv = [sys.executable, "-m", "bke_operator.sandbox.reboots"]
            self.network.daemon("reboots").start(argv, self.network.environment())
        if hosts:
            with step(f"Booting {len(hosts)} host{'s' * (len(hosts) > 1)}"):
                self._boot_all(hosts)
        if operator_args is not None:
            with step("Starting the operator"):
                self.deployment.start_operator(args=operator_args)
                if self.settings.test_mode:
                    self.deployment.start_simulator()
                self.deployment.wait_for_operator()
                self.deployment.connect(
                    bke.cluster_spec(self.cache, self.settings) if self.settings.bke else {}
                )
                if self.settings.test_mode:
                    self.deployment.simulator.wait_until(lambda: True)  # it has not crashed
        if self.settings.metrics:
            with step("Starting metrics-server"):
                metrics.start(self.cluster(), self.cache, self.deployment.usage_port + 1)

    def _serve_files(self) -> None:
        if self.settings.bke and self.settings.real_hosts:
            bke.serve_files(self.network, self.cache, self.settings)

    def _boot_all(self, hosts: Iterable[Host]) -> None:
        pool = ThreadPoolExecutor(PARALLEL_BOOTS)
        try:
            list(pool.map(self.boot, hosts))
        finally:
            pool.shutdown(cancel_futures=True)

    def _use_release(self, version: str) -> None:
        version = checked_version(version)
        release = programs.kubernetes(self.cache, version)
        if self.settings.real_hosts:
            from bke_operator.sandbox.supply import bundling, images

            bundle = self.layout.bundle
            with self.cache.progress.step("Packing the bundle"):
                if not bundle.exists():
                    bundling.add_basics(bundle, self.cache, virtual=self.settings.virtual)
                    if self.settings.has_kube_proxy and self.settings.shared_kernel:
                        bundling.add_program(bundle, images.KUBE_PROXY, release / "kube-proxy")
                bundling.add_release(
                    bundle, self.cache, version, bke.PAUSE_IMAGE * self.settings.bke
                )
        link = self.layout.bin.with_suffix(".new")
        link.unlink(missing_ok=True)
        link.symlink_to(release)
        link.replace(self.layout.bin)
        self.settings = replace(self.settings, kubernetes_version=version)
        self.settings.save(self.layout.settings)


def _check_owner(layout: Layout) -> None:
    try:
        usable = not layout.live.exists() or os.access(layout.live, os.W_OK)
    except PermissionError:
        usable = False
    if not usable:
        raise Error(f"the sandbox in {layout.directory} is another user's: run this as that user")
