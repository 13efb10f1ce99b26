"""A BKECluster of a test's own, and its BKENodes."""

import itertools
import os
import secrets
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import yaml

from bke_operator.api import names
from bke_operator.api.base import Object
from bke_operator.kube.resources import (
    BKE_CLUSTERS,
    BKE_NODES,
    BKE_PROFILES,
    BKE_ROLLOUTS,
    DEPLOYMENTS,
    NAMESPACES,
    NODES,
    PODS,
    Resource,
)
from bke_operator.manifests.rbac import secrets_binding
from bke_operator.sandbox.scaling import CLUSTER
from tests.support.direct import Refused
from tests.support.kube import Kube, Result
from tests.support.machine import Machine
from tests.support.waiting import until

DAEMON_SETS = Resource("apps/v1", "DaemonSet", "daemonsets")
IMAGE = "sandbox.test/busybox:1"
# None ends in .1, as that of the sandbox's dry runs does.
_addresses = (f"198.19.{os.getpid() % 16 * 16 + n // 250}.{n % 250 + 2}" for n in itertools.count())


class Fleet:
    """A namespace with one BKECluster, both called `name`, for the workload cluster `workload`."""

    def __init__(self, lab: Kube, name: str, workload: Kube | None = None) -> None:
        self.lab, self.name, self.workload = lab, name, workload or lab

    @classmethod
    @contextmanager
    def of(cls, lab: Kube, **spec) -> Iterator["Fleet"]:
        """A copy of the lab's own BKECluster. Afterwards it goes, and its Nodes with it."""
        fleet = cls(lab, f"t{secrets.token_hex(4)}")
        secret = lab.get("secret", names.kubeconfig_secret(CLUSTER), CLUSTER)
        cluster = lab.get("bkecluster", CLUSTER, CLUSTER)
        lab.create(
            {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": fleet.name}},
            secrets_binding(fleet.name),
            fleet.object("Secret", names.kubeconfig_secret(fleet.name), data=secret["data"]),
            fleet.object("BKECluster", fleet.name, names.API_VERSION, spec=cluster["spec"] | spec),
        )
        try:
            yield fleet
        finally:
            fleet._dissolve()

    def object(self, kind: str, name: str, api_version: str = "v1", **fields) -> Object:
        metadata = {"name": name, "namespace": self.name}
        return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}

    def bkenode(self, host: Machine | str, annotations: Object | None = None, **spec) -> Object:
        """For a real host, named like it; or for a fake node of that name. None drops a field."""
        if isinstance(host, Machine):
            name, given = host.name, {"ip": host.ip, "password": host.password}
        else:
            name, given = host, {"ip": next(_addresses), "hostname": f"{self.name}-{host}"}
        spec = {key: value for key, value in (given | spec).items() if value is not None}
        node = self.object("BKENode", name, names.API_VERSION, spec=spec)
        node["metadata"]["labels"] = {names.CLUSTER_LABEL: self.name}
        node["metadata"]["annotations"] = annotations or {}
        return node

    def secret(self, name: str, data: dict[str, str]) -> Object:
        """A Secret that BKE objects may refer to."""
        secret = self.object("Secret", name, stringData=data)
        secret["metadata"]["labels"] = {names.CREDENTIALS_LABEL: "true"}
        return secret

    def profile(self, name: str, labels: Object | None = None, **spec) -> Object:
        """A BKEHostProfile for the workers with these labels."""
        spec |= {"nodeSelector": {"matchLabels": labels}} if labels else {}
        profile = self.object("BKEHostProfile", name, names.API_VERSION, spec=spec)
        profile["metadata"]["labels"] = {names.CLUSTER_LABEL: self.name}
        return profile

    def condition(self, name: str, kind: str) -> Object:
        """One of a BKENode's."""
        return {each["type"]: each for each in self.status(name).get("conditions", ())}.get(
            kind, {}
        )

    def history(self, name: str, operation: str) -> list[Object]:
        return [e for e in self.status(name).get("history", ()) if e["operation"] == operation]

    def join(self, *hosts: Machine | str, **spec) -> None:
        """Apply a BKENode for each, and wait until all are Ready."""
        nodes = [self.bkenode(host, **spec) for host in hosts]
        self.lab.apply(*nodes)
        for node in nodes:
            self.reach(node["metadata"]["name"], "Ready")

    def kubectl(self, *args: str, **options) -> Result:
        return self.lab.kubectl("-n", self.name, *args, **options)

    def get(self, name: str) -> Object | None:
        return self.lab.get("bkenode", name, self.name)

    def status(self, name: str) -> Object:
        return (self.get(name) or {}).get("status", {})

    def state(self, name: str) -> str:
        return self.status(name).get("state", "")

    def node(self, name: str) -> Object | None:
        """The Node of a BKENode that has joined."""
        return self.workload.get("node", self.status(name)["nodeRef"]["name"])

    def reach(self, name: str, state: str, saying: str = "", timeout: float = 180) -> Object:
        """Wait for a state, with `saying` in the message. Returns that status."""
        __tracebackhide__ = True

        def reached() -> Object:
            status = self.status(name)
            assert status.get("state") == state and saying in status["message"], status
            return status

        return until(reached, timeout, f"{name} to be {state} {saying}")

    def reach_cluster(self, state: str, timeout: float = 90) -> Object:
        __tracebackhide__ = True

        def reached() -> Object:
            status = self.lab.get("bkecluster", self.name, self.name).get("status", {})
            assert status.get("clusterStatus") == state, status
            return {"workers": {}} | status  # it may not have counted the first yet

        return until(reached, timeout, f"the cluster to be {state}")

    def reach_condition(self, kind: str, reason: str) -> Object:
        """Wait for one of the BKECluster's conditions to have this reason, and return it."""

        def reached() -> Object:
            status = self.lab.get("bkecluster", self.name, self.name).get("status", {})
            found = {each["type"]: each for each in status.get("conditions", ())}.get(kind, {})
            assert found.get("reason") == reason, found
            return found

        return until(reached, 120, f"{kind} to be {reason}")

    def patch(self, name: str, **spec) -> None:
        self.lab.send("PATCH", BKE_NODES.path(self.name, name), {"spec": spec})

    def patch_cluster(self, **spec) -> None:
        self.lab.send("PATCH", BKE_CLUSTERS.path(self.name, self.name), {"spec": spec})

    def configure(self, **settings) -> None:
        """Patch the BKECluster's spec.clusterConfig.cluster."""
        self.patch_cluster(clusterConfig={"cluster": settings})

    def annotate(self, name: str, *annotations: str) -> None:
        self.kubectl("annotate", "--overwrite", "bn", name, *annotations)

    def delete(self, *nodes: str, wait: bool = True) -> None:
        for name in nodes:
            assert self.lab.send("DELETE", BKE_NODES.path(self.name, name)), f"there is no {name}"
        for name in nodes if wait else ():
            self.gone(name)

    def gone(self, name: str, timeout: float = 180) -> None:
        __tracebackhide__ = True

        def absent() -> bool:
            node = self.get(name)
            assert not node, node.get("status")
            return True

        until(absent, timeout, f"{name} to go")

    def events(self) -> list[tuple[str, str]]:
        """The reason and message of the BKECluster's events, oldest first."""
        events = sorted(
            self.lab.get("events", None, self.name), key=lambda e: e["metadata"]["name"]
        )
        ours = (event for event in events if event["involvedObject"]["kind"] == "BKECluster")
        return [(event["reason"], event["message"]) for event in ours]

    def _dissolve(self) -> None:
        lab, name = self.lab, self.name
        with suppress(Refused):  # a test may end with the API server down
            lab.send("DELETE", NAMESPACES.path(name=name))
            ours = BKE_CLUSTERS, BKE_NODES, BKE_PROFILES, BKE_ROLLOUTS
            for kind in (*ours, DEPLOYMENTS, DAEMON_SETS, PODS):
                lab.send("DELETE", kind.path(name), {"gracePeriodSeconds": 0})
            with suppress(AssertionError):  # or with the operator down
                until(lambda: not (lab.get("bn", None, name) or lab.get("bc", None, name)), 30)
            for node in self.workload.get("nodes"):
                if node["spec"].get("providerID", "").startswith(f"bke://{name}/"):
                    self.workload.send("DELETE", NODES.path(name=node["metadata"]["name"]))


def pod_spec(node: str | None = None, script: str = "", **spec) -> Object:
    """A Pod that runs on sandbox hosts, and stops at once."""
    command = ["sh", "-c", f"{script}\ntrap exit TERM; sleep 9999 & wait"]
    pinned = {"nodeSelector": {"kubernetes.io/hostname": node}} if node else {}
    container = {"name": "app", "image": IMAGE, "command": command}
    return {"containers": [container], "terminationGracePeriodSeconds": 2, **pinned, **spec}


def deployment(fleet: Fleet, name: str, replicas: int, spec: Object, kind="Deployment") -> Object:
    labels = {"app": name}
    template = {"metadata": {"labels": labels}, "spec": spec}
    size = {"replicas": replicas} if kind == "Deployment" else {}
    body = {"selector": {"matchLabels": labels}, "template": template, **size}
    return fleet.object(kind, name, "apps/v1", spec=body)


def budget(fleet: Fleet, app: str, min_available: int) -> Object:
    spec = {"minAvailable": min_available, "selector": {"matchLabels": {"app": app}}}
    return fleet.object("PodDisruptionBudget", f"{app}-budget", "policy/v1", spec=spec)


def ready_pods(fleet: Fleet, app: str) -> list[Object]:
    return [
        pod
        for pod in fleet.workload.get("pods", None, fleet.name)
        if pod["metadata"].get("labels", {}).get("app") == app
        and "deletionTimestamp" not in pod["metadata"]
        and any(
            c["type"] == "Ready" and c["status"] == "True"
            for c in pod["status"].get("conditions", ())
        )
    ]


@contextmanager
def lowest_ready(fleet: Fleet, app: str) -> Iterator[Callable[[], int]]:
    """Gives a function that tells the fewest Ready Pods that the app was seen to have."""
    counts, done = [len(ready_pods(fleet, app))], threading.Event()

    def watch() -> None:
        while not done.wait(0.3):
            counts.append(len(ready_pods(fleet, app)))

    with ThreadPoolExecutor(1) as thread:
        watcher = thread.submit(watch)
        try:
            yield lambda: min(counts)
        finally:
            done.set()
    watcher.result()  # a watch that has died has seen nothing


def kubeconfig_with(fleet: Fleet, role: str, path: Path) -> Path:
    """Write that of a new ServiceAccount, which has this ClusterRole in the fleet's namespace."""
    fleet.lab.create(fleet.object("ServiceAccount", role))
    account = f"--serviceaccount={fleet.name}:{role}"
    fleet.kubectl("create", "rolebinding", role, f"--clusterrole={role}", account)
    config = yaml.safe_load(fleet.lab.kubeconfig.read_text())
    config["users"][0]["user"] = {"token": fleet.kubectl("create", "token", role).stdout.strip()}
    path.write_text(yaml.safe_dump(config))
    return path


def gauge(fleet: Fleet, name: str) -> float | None:
    """The leader's sample of a metric that has only the cluster's labels."""
    start = f'{name}{{cluster="{fleet.name}",namespace="{fleet.name}"}} '
    found = (line for line in fleet.lab.metrics().splitlines() if line.startswith(start))
    return next((float(line.removeprefix(start)) for line in found), None)


def tokens(workload: Kube) -> list[str]:
    """The bootstrap tokens that the operator has made and not revoked."""
    stored = (each["metadata"] for each in workload.get("secrets", None, "kube-system"))
    return [each["name"] for each in stored if names.OWNER_LABEL in each.get("labels", ())]
