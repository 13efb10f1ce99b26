"""One real control plane, as plain processes."""

import json
import ssl
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from bke_operator.api.errors import Error
from bke_operator.sandbox.controlplane import bke, kubeadm, pki
from bke_operator.sandbox.controlplane.flags import API_SERVICE_ADDRESS, Flags
from bke_operator.sandbox.local.commands import tool
from bke_operator.sandbox.local.network import BRIDGE, LOOPBACK, OTHER_MASTER, Network
from bke_operator.sandbox.local.processes import Daemon
from bke_operator.sandbox.settings import Settings
from bke_operator.sandbox.supply import programs
from bke_operator.sandbox.supply.cache import Cache
from bke_operator.workload.joining import KUBEKEY_NAME

NAMES = ("main", "second")
PORTS_EACH = 5
OTHER_SERVER = "other-apiserver"


@dataclass(frozen=True)
class Cluster:
    """etcd, kube-apiserver, kube-controller-manager and kube-scheduler, as kubeadm leaves them."""

    name: str
    network: Network
    settings: Settings

    @property
    def folder(self) -> Path:
        return self.network.layout.live / self.name

    @property
    def kubeconfig(self) -> Path:
        return self.folder / "admin.conf"

    @property
    def audit_log(self) -> Path:
        return self.folder / "audit.log"

    @property
    def exists(self) -> bool:
        return self.kubeconfig.exists()

    @property
    def endpoint(self) -> str:
        return f"{self.network.address}:{self._flags.api_port}"

    @property
    def first_master(self) -> str:
        """The endpoint that workers and the operator are told of.

        Of two, it is the one that the sandbox's other programs do not use, and that may be stopped.
        """
        address = OTHER_MASTER if self.settings.two_api_servers else self.network.address
        return f"{address}:{self._flags.api_port}"

    def create(self, cache: Cache) -> None:
        """Start the control plane and return once Pods can be created and hosts can join."""
        self.folder.mkdir()
        self._write_credentials()
        etcd = self.daemon("etcd")
        self.network.start(etcd, [programs.etcd(cache), *self._flags.etcd()])
        port = self._flags.etcd_port
        etcd.wait_until(lambda: self.network.get(LOOPBACK, port, "/health") is not None)
        self._start_kubernetes()
        if self.settings.real_hosts:
            watcher = [sys.executable, "-m", "bke_operator.sandbox.podnet"]
            self.network.start(self.daemon("podnet"), watcher, self.kubeconfig)
        self.daemon("kube-controller-manager").wait_until(
            lambda: self._answers("/api/v1/namespaces/default/serviceaccounts/default")
        )
        if self.settings.gates:
            self._show_scheduler()

    def upgrade(self) -> None:
        """Restart on the sandbox's current release, keeping the data."""
        for program in (
            "kube-scheduler",
            "kube-controller-manager",
            "kube-apiserver",
            OTHER_SERVER,
        ):
            self.daemon(program).stop(kill=True)
        self._start_kubernetes()

    def start_apiserver(self) -> None:
        self._start("kube-apiserver", self._flags.apiserver())
        self.daemon("kube-apiserver").wait_until(lambda: self._answers("/readyz"))

    def start_other_apiserver(self) -> None:
        """Start a second API server for the same etcd, at an address of its own."""
        flags, daemon = replace(self._flags, address=OTHER_MASTER), self.daemon(OTHER_SERVER)
        self.network.run(["ip", "address", "replace", f"{OTHER_MASTER}/24", "dev", BRIDGE])
        self.network.start(daemon, [self.network.layout.bin / "kube-apiserver", *flags.apiserver()])
        daemon.wait_until(lambda: self._answers("/readyz", OTHER_MASTER))

    def stop_apiserver(self) -> None:
        self.daemon("kube-apiserver").stop(kill=True)  # asked nicely, it waits for every watch

    def start_kube_proxy(self) -> None:
        """Route the Services' addresses, for Pods on the hosts."""
        if not self.network.private:
            raise Error("kube-proxy would change this machine's firewall: use a sandbox with hosts")
        tool("iptables", "iptables")
        daemon = self.daemon("kube-proxy")
        if not daemon.process:
            # It waits half a minute for a Node of its own name, so lend it one if there is any.
            nodes = self.kubectl("get", "nodes", "--output=jsonpath={.items[*].metadata.name}")
            self._start("kube-proxy", self._flags.kube_proxy(next(iter(nodes.split()), "sandbox")))
        daemon.wait_until(lambda: API_SERVICE_ADDRESS in self.network.run(["iptables-save"]))

    def daemon(self, program: str) -> Daemon:
        return self.network.daemon(program if self.name == NAMES[0] else f"{self.name}-{program}")

    def kubectl(self, *args: str, stdin: str = "") -> str:
        return self.network.run(["kubectl", *args], stdin=stdin, kubeconfig=self.kubeconfig)

    def submit(self, *args: str, objects: list[dict[str, Any]]) -> None:
        """Run a kubectl command that takes manifests. Validating a List would take seconds."""
        manifests = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
        self.kubectl(*args, "--validate=false", "--filename=-", stdin=manifests)

    def service_account_kubeconfig(self, namespace: str, name: str) -> Path:
        """Write a kubeconfig with no more rights than the ServiceAccount has."""
        token = self.kubectl("create", "token", name, f"-n={namespace}", "--duration=8760h")
        path = self.folder / f"{name}.conf"
        self._write_kubeconfig(path, {"token": token.strip()}, self.first_master)
        return path

    @property
    def _flags(self) -> Flags:
        index = NAMES.index(self.name)
        etcd_port = self.settings.first_port + index * PORTS_EACH
        api_port = 6443 + index if self.network.private else etcd_port + 2
        return Flags(self.folder, self.network.address, api_port, etcd_port, self.settings)

    def _start_kubernetes(self) -> None:
        self.start_apiserver()
        if self.settings.two_api_servers:
            self.start_other_apiserver()
        self._start("kube-controller-manager", self._flags.controller_manager())
        self._start("kube-scheduler", self._flags.scheduler())
        if self.settings.bke:
            bke.publish(
                lambda items: self.submit("apply", objects=items), self._answers, self.settings
            )
        else:
            kubeadm.publish(self.network, self.kubeconfig, self.first_master, self.settings)

    def _show_scheduler(self) -> None:
        """Create a Pod that shows the scheduler's flags, and never runs.

        kubeadm's scheduler has a Pod, and `explain-resize` reads its gates there.
        """
        name = "kube-scheduler"
        container = {"name": name, "image": name, "command": [name, *self._flags.scheduler()]}
        pod = {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": name, "namespace": "kube-system", "labels": {"component": name}},
            "spec": {"containers": [container], "schedulingGates": [{"name": "runs-as-a-process"}]},
        }
        self.daemon("kube-controller-manager").wait_until(
            lambda: self._answers("/api/v1/namespaces/kube-system/serviceaccounts/default")
        )
        self.submit("create", objects=[pod])

    def _start(self, program: str, flags: list[str]) -> None:
        self.network.start(self.daemon(program), [self.network.layout.bin / program, *flags])

    def _answers(self, path: str, address: str = "") -> bool:
        tls = ssl.create_default_context(cafile=self.folder / "ca.crt")
        tls.load_cert_chain(self.folder / "admin.crt", self.folder / "admin.key")
        return (
            self.network.get(address or self.network.address, self._flags.api_port, path, tls)
            is not None
        )

    def _write_credentials(self) -> None:
        authority, front_proxy = map(pki.Pair.authority, ("kubernetes", "front-proxy-ca"))
        hosts = (
            *(self.network.address, API_SERVICE_ADDRESS, "localhost", "kubernetes"),
            *("kubernetes.default", "kubernetes.default.svc"),
            *("kubernetes.default.svc.cluster.local", OTHER_MASTER),
            *([LOOPBACK, KUBEKEY_NAME] if self.settings.flavor != "kubeadm" else []),
        )
        pairs = {
            "ca": authority,
            "front-proxy-ca": front_proxy,
            "front-proxy-client": front_proxy.issue("front-proxy-client"),
            "apiserver": authority.issue("kube-apiserver", hosts=hosts),
            "admin": authority.issue("kubernetes-admin", "system:masters"),
            "kubelet-client": authority.issue("kube-apiserver-kubelet-client", "system:masters"),
        }
        for name, pair in pairs.items():
            pair.save(self.folder / name)
        pki.write_private(self.folder / "service-accounts.key", pki.key_pem(pki.new_key()))
        self._write_kubeconfig(self.kubeconfig, pairs["admin"].credentials(), self.endpoint)

    def _write_kubeconfig(self, path: Path, user: dict[str, str], endpoint: str) -> None:
        authority = (self.folder / "ca.crt").read_bytes()
        pki.write_kubeconfig(path, f"https://{endpoint}", authority, user)
