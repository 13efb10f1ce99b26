"""The operator and the simulator as local processes, under their real ServiceAccounts."""

import json
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from bke_operator.api import names
from bke_operator.api.errors import Error
from bke_operator.sandbox import scaling
from bke_operator.sandbox.controlplane.cluster import NAMES, PORTS_EACH, Cluster
from bke_operator.sandbox.local.network import LOOPBACK, Network
from bke_operator.sandbox.local.processes import Daemon
from bke_operator.sandbox.local.waiting import wait_for
from bke_operator.sandbox.settings import Settings

COMMAND = (sys.executable, "-m", "bke_operator")
REPLICAS = range(1, 10)


@dataclass(frozen=True)
class Deployment:
    """What `bke-operator install` would run as Pods in the management cluster `cluster`."""

    cluster: Cluster

    @property
    def webhook_port(self) -> int:
        """The webhooks' port. It is shared by the replicas, as a Service's port would be."""
        return self._settings.first_port + len(NAMES) * PORTS_EACH

    @property
    def usage_port(self) -> int:
        return self.health_port(REPLICAS[-1]) + 1

    def health_port(self, replica: int = 1) -> int:
        return self.webhook_port + replica

    def operator(self, replica: int = 1) -> Daemon:
        if replica not in REPLICAS:
            raise Error(f"there is no replica {replica}: they count from 1 to {REPLICAS[-1]}")
        return self._network.daemon(f"operator-{replica}")

    @property
    def simulator(self) -> Daemon:
        return self._network.daemon("simulator")

    def install(self, test_mode: bool) -> None:
        """Apply the CRDs, the RBAC and the webhook configurations, unless that has been done."""
        # Test mode only adds objects, so its installation serves both modes.
        if self._kubeconfig(names.SIMULATOR if test_mode else names.OPERATOR).exists():
            return
        from bke_operator.manifests import installation  # slow: it builds the CRDs' schemas
        from bke_operator.manifests.rbac import workload_rbac

        objects = installation(f"https://{LOOPBACK}:{self.webhook_port}", test_mode)
        if test_mode and self._settings.real_hosts:  # it was connected without this right
            objects += workload_rbac(fake_nodes=True)
        self.cluster.submit("apply", "--server-side", "--force-conflicts", objects=objects)
        wait_for(self._crds_are_served, "the CRDs to be established")
        for account in (names.OPERATOR, names.SIMULATOR) if test_mode else (names.OPERATOR,):
            self.cluster.service_account_kubeconfig(names.SYSTEM_NAMESPACE, account)

    def start_operator(
        self, replica: int = 1, args: Sequence[str] = (), test_mode: bool | None = None
    ) -> None:
        """Start a replica without waiting for it. `args` come last, so they win over defaults."""
        test_mode = self._settings.test_mode if test_mode is None else test_mode
        self.install(test_mode)
        layout, daemon = self._network.layout, self.operator(replica)
        argv = [
            *(*COMMAND, "run", f"--identity={daemon.name}", f"--listen={LOOPBACK}"),
            f"--webhook-port={self.webhook_port}",
            f"--health-port={self.health_port(replica)}",
            f"--cache-dir={layout.live / 'artifacts' / daemon.name}",
            *(["--test-mode"] if test_mode else []),
            *([f"--bundle={layout.bundle}"] if layout.bundle.exists() else []),
            *args,
        ]
        self._network.start(daemon, argv, self._kubeconfig(names.OPERATOR))

    def restart_operator(self, replica: int = 1, *, kill: bool = False) -> None:
        """Stop a replica if it runs, start it with the same arguments, and wait for it."""
        daemon = self.operator(replica)
        daemon.stop(kill=kill)
        if argv := daemon.last_command:
            daemon.start(argv, self._network.environment(self._kubeconfig(names.OPERATOR)))
        else:
            self.start_operator(replica)
        self.wait_for_operator(replica)

    def wait_for_operator(self, replica: int = 1) -> None:
        """Return when the replica is ready and the API server gets answers from the webhooks."""
        daemon, port = self.operator(replica), self.health_port(replica)
        daemon.wait_until(lambda: self._network.get(LOOPBACK, port, "/readyz") is not None)
        refusals: list[Error] = []

        def admits() -> bool:
            try:
                self.cluster.submit(
                    "create", "--dry-run=server", objects=[scaling.dry_run_bkenode()]
                )
            except Error as refusal:
                refusals.append(refusal)
                return False
            return True

        try:
            daemon.wait_until(admits)
        except Error as error:
            raise Error("\n".join(map(str, [error, *refusals[-1:]]))) from None

    def start_simulator(self, args: Sequence[str] = ()) -> None:
        """Start the fake kubelet: ours, or the `kwok` that the sandbox was started with."""
        self.install(test_mode=True)
        if self._settings.kwok:
            argv, kubeconfig = self._kwok(self._settings.kwok), self.cluster.kubeconfig
        else:
            kubeconfig = self._kubeconfig(names.SIMULATOR)
            argv = [*COMMAND, "simulate", f"--lease-seconds={self._settings.node_lease_seconds}"]
            argv += [f"--listen={LOOPBACK}", f"--metrics-port={self.usage_port}"]
            argv += [f"--metrics-address={LOOPBACK}"] * self._settings.metrics
        self._network.start(self.simulator, [*argv, *args], kubeconfig)

    def connect(self, spec: dict[str, object]) -> None:
        """Create the BKECluster, and fit it to the sandbox."""
        self._network.run(
            [*COMMAND, "connect", scaling.CLUSTER], kubeconfig=self.cluster.kubeconfig
        )
        if self._settings.test_mode:
            spec = spec | {"kwok": {"taint": False}}
        if self._settings.shared_kernel:
            # Without CAP_SYS_RESOURCE, a host cannot lower a container's OOM score.
            spec = spec | {"containerd": {"cri": {"restrict_oom_score_adj": True}}}
        self.cluster.kubectl(
            *("patch", "bkecluster", scaling.CLUSTER, f"--namespace={scaling.CLUSTER}"),
            *("--type=merge", f"--patch={json.dumps({'spec': spec})}"),
        )

    def _kwok(self, program: str) -> list[str]:
        from bke_operator.manifests import kwok
        from bke_operator.manifests.objects import to_yaml

        argv, kinds = [program, f"--kubeconfig={self.cluster.kubeconfig}"], []
        if self._settings.metrics:
            self.cluster.submit("apply", objects=kwok.usage_objects())
            config, pair = self.cluster.folder / "kwok.yaml", self.cluster.folder / "apiserver"
            config.write_text(to_yaml([kwok.address_stage(LOOPBACK)]))  # beside the user's own
            kinds = ["Metric", "ResourceUsage", "ClusterResourceUsage"]
            argv += [f"--config={config}", f"--node-port={self.usage_port}"]
            argv += [f"--server-address={LOOPBACK}:{self.usage_port}"]
            argv += [f"--tls-cert-file={pair}.crt", f"--tls-private-key-file={pair}.key"]
        return [*argv, *kwok.flags(self._settings.node_lease_seconds, kinds)]

    @property
    def _network(self) -> Network:
        return self.cluster.network

    @property
    def _settings(self) -> Settings:
        return self.cluster.settings

    def _kubeconfig(self, account: str) -> Path:
        return self.cluster.folder / f"{account}.conf"

    def _crds_are_served(self) -> bool:
        # Not `kubectl wait`: it fails on a CRD that has no conditions yet.
        crds = json.loads(self.cluster.kubectl("get", "crds", "--output=json"))["items"]
        return all(
            any(
                (condition["type"], condition["status"]) == ("Established", "True")
                for condition in crd["status"].get("conditions") or ()
            )
            for crd in crds
        )
