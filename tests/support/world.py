"""The real controllers, on an API server, hosts and workloads that are all in memory."""

import asyncio
import base64
import functools
import itertools
import json
import random
from collections.abc import Callable

from bke_operator.admission import signing
from bke_operator.api import names
from bke_operator.api import rollout as api_rollout
from bke_operator.api.base import Key, Object, key_of
from bke_operator.api.record import Purpose, Record, parse
from bke_operator.api.rollout import BKERollout, Workers
from bke_operator.controllers.term import Term
from bke_operator.kinds import KINDS
from bke_operator.kube.resources import (
    BKE_CLUSTERS,
    BKE_NODES,
    BKE_POOLS,
    BKE_PROFILES,
    BKE_ROLLOUTS,
    CONFIG_MAPS,
    CRDS,
    NAMESPACES,
    NODES,
    SECRETS,
)
from bke_operator.management.claims import Claims
from bke_operator.management.inventory import Inventory
from bke_operator.management.keys import KeyStore
from bke_operator.sandbox.controlplane.pki import Pair
from tests.support.apps import Apps
from tests.support.memory import MemoryClient, Server, clock, merged, now, simulate
from tests.support.memory_hosts import Machines

OLD, NEW = "v1.33.4", "v1.34.3"
CLUSTER = Key("ns", "c")
PINNED = {"nodeSelector": {"kubernetes.io/hostname": "a"}}
_REPORTED = {names.FAKE_KUBELET_VERSION: "kubeletVersion", names.FAKE_BOOT_ID: "bootID"}


# Without a CA of its own, each connection would first load all those of this machine.
_CA = base64.b64encode(Pair.authority("memory").certificate_pem).decode()


def manifest(resource, name, namespace="", **fields) -> Object:
    metadata = {"name": name, "namespace": namespace} | fields.pop("metadata", {})
    return {
        "apiVersion": resource.api_version,
        "kind": resource.kind,
        "metadata": metadata,
    } | fields


def kubeconfig_secret(token: str = "first", server: str = "https://memory.invalid") -> Object:
    kubeconfig = {
        "clusters": [
            {"name": "c", "cluster": {"server": server, "certificate-authority-data": _CA}}
        ],
        "users": [{"name": "c", "user": {"token": token}}],
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "c"}}],
    }
    data = {"value": base64.b64encode(json.dumps(kubeconfig).encode()).decode()}
    return manifest(SECRETS, names.kubeconfig_secret(CLUSTER.name), CLUSTER.namespace, data=data)


class World:
    """One server is both clusters. It also plays the kubelets."""

    def __init__(self, dice: random.Random, lag: float = 0.05, instant=True, **spec) -> None:
        """Unless it is `instant`, its hosts join as real ones do, and are probed like them."""
        self.server, self.dice = Server(), dice
        self.client = MemoryClient(self.server, dice, lag)
        self.apps, self.machines = Apps(self.server), Machines(self, instant)
        self._hosts = itertools.count(1)
        self.server.admit = _admitted
        self._operator: asyncio.Task | None = None
        for obj in (
            *(manifest(NAMESPACES, name) for name in ("kube-system", CLUSTER.namespace)),
            *(manifest(CRDS, f"{kind.resource.plural}.{names.GROUP}") for kind in KINDS),
            manifest(BKE_CLUSTERS, CLUSTER.name, CLUSTER.namespace, spec=spec),
            kubeconfig_secret(),
            manifest(CONFIG_MAPS, "cluster-info", "kube-public"),
        ):
            self.server.add(obj)
        self.set_version(OLD)
        self.server.hooks += [self._kubelet, self.machines.run_our_pods]

    async def start(self, *workers: str) -> "World":
        self._operator = asyncio.create_task(self._operate())
        return await self.join(*workers)

    async def join(self, *workers: str) -> "World":
        self.apply(*workers)
        await self.until(lambda: all(self.state(name) == "Ready" for name in workers))
        return self

    def apply(self, *workers: str) -> None:
        for name in workers:
            metadata = {"labels": {names.CLUSTER_LABEL: CLUSTER.name}}
            spec = {"ip": f"192.0.2.{next(self._hosts)}", "hostname": name}
            self.server.add(
                _admitted(manifest(BKE_NODES, name, "ns", metadata=metadata, spec=spec))
            )

    def create_pool(self, size: int, **spec) -> None:
        metadata = {"labels": {names.CLUSTER_LABEL: CLUSTER.name}}
        spec = {"addresses": [f"198.51.100.1-{size}"], "replicas": size} | spec
        spec.setdefault("power", {"switchOff": {"url": "http://bmc.invalid/{ip}"}})
        self.server.add(manifest(BKE_POOLS, "p", "ns", metadata=metadata, spec=spec))

    async def add_pool(self, size: int, **spec) -> list[str]:
        """Returns the names of its workers, once they are Ready."""
        self.create_pool(size, **spec)
        workers = [f"p-198-51-100-{number + 1}" for number in range(size)]
        await self.until(lambda: all(self.state(name) == "Ready" for name in workers))
        return workers

    def add_profile(self, name: str, **spec) -> None:
        metadata = {"labels": {names.CLUSTER_LABEL: CLUSTER.name}}
        self.server.add(manifest(BKE_PROFILES, name, "ns", metadata=metadata, spec=spec))

    def profile_status(self, name: str) -> Object:
        return self.server.get(BKE_PROFILES, name, "ns").get("status", {})

    async def deploy(self, name: str, replicas: int = 1, **how) -> None:
        self.apps.add(name, replicas, **how)
        await self.until(self.apps.are_up)

    async def kill(self) -> None:
        assert not self._operator.done(), self._operator.exception()
        self._operator.cancel()
        await asyncio.wait([self._operator])

    async def until(self, holds: Callable[[], object], seconds: float = 900) -> None:
        deadline = clock() + seconds
        while not holds():
            assert not self._operator.done(), self._operator.exception()
            assert clock() < deadline, [
                (obj["metadata"]["annotations"].get(names.NODE_RECORD), obj.get("status"))
                for obj in self.server.all("bkenodes")
            ]
            await asyncio.sleep(0.25)

    def configure(self, **spec) -> None:
        self.server.patch("bkeclusters", CLUSTER, {"spec": spec})

    def set_version(self, version: str) -> None:
        self.configure(clusterConfig={"cluster": {"kubernetesVersion": version}})

    def set_flags(self, **flags) -> None:
        extra = {name.replace("_", "-"): value for name, value in flags.items()}
        self.configure(clusterConfig={"cluster": {"kubelet": {"extraArgs": extra}}})

    def change_pool(self, **spec) -> None:
        self.server.patch("bkenodepools", Key("ns", "p"), {"spec": spec})

    def ask_all(self, request: str, value: str = "") -> None:
        self.server.patch("bkeclusters", CLUSTER, {"metadata": {"annotations": {request: value}}})

    def set_dead(self, name: str, dead: bool = True) -> None:
        self.machines[name].dead = dead
        self.set_ready(name, not dead)

    def boot(self, name: str) -> None:
        """Its kubelet reports a new boot id in a moment."""
        if self.node(name):
            boot = {names.FAKE_BOOT_ID: f"boot-{len(self.server.history)}"}
            self.server.patch("nodes", Key("", name), {"metadata": {"annotations": boot}})

    def uncordon(self, name: str) -> None:
        self.server.patch("nodes", Key("", name), {"spec": {"unschedulable": None}})

    def change(self, name: str, annotations: Object | None = None, **spec) -> None:
        patch = {"metadata": {"annotations": annotations or {}}, "spec": spec}
        self.server.patch("bkenodes", Key("ns", name), patch)

    def delete(self, *workers: str, confirmed: bool = False) -> None:
        for name in workers:
            self.server.delete("bkenodes", Key("ns", name))
            if confirmed and self.bkenode(name):
                self.change(name, {names.CONFIRM_REMOVAL: "true"})

    def restore(self, plural: str, saved: list[Object]) -> None:
        """Put these objects in place of the present ones, as from a backup: with no status."""
        for obj in saved:
            self.server.delete(plural, key_of(obj), at_once=True)
            kept = ("name", "namespace", "labels", "annotations", "finalizers")
            metadata = {name: obj["metadata"][name] for name in kept if name in obj["metadata"]}
            restored = merged(obj, {"status": None}) | {"metadata": metadata}
            is_rollout = plural == BKE_ROLLOUTS.plural
            self.server.add(_signed(restored, None, "velero") if is_rollout else restored, plural)

    def set_ready(self, name: str, ready: bool) -> None:
        condition = {"type": "Ready", "status": str(ready), "lastTransitionTime": f"{now():%FT%T}Z"}
        self.report(name, conditions=[condition])

    def report(self, name: str, **status) -> None:
        if self.node(name):
            self.server.patch("nodes", Key("", name), {"status": status})

    def bkenode(self, name: str) -> Object | None:
        return self.server.get(BKE_NODES, name, "ns")

    def status(self, name: str) -> Object:
        return (self.bkenode(name) or {}).get("status", {})

    def rollouts(self) -> list[Object]:
        """The oldest first."""
        return sorted(self.server.all("bkerollouts"), key=lambda r: int(r["metadata"]["uid"][4:]))

    def phases(self) -> list[str]:
        return [each.get("status", {}).get("phase", "") for each in self.rollouts()]

    def roll_out(self, operation: str, *workers: str, name: str = "", labels=None, **spec) -> Key:
        """Create a BKERollout as a user does, for these workers or for all."""
        selector = labels and {"matchLabels": labels}
        chosen = Workers(names=workers, selector=selector, all=not (workers or labels))
        obj = merged(api_rollout.manifest(CLUSTER, operation, chosen), {"spec": spec})
        if name:
            del obj["metadata"]["generateName"]
        obj["metadata"]["name"] = name or f"asked-{len(self.server.history)}"
        return key_of(self.server.add(_signed(obj, None, "ada")))

    def steer(self, rollout: Key, by: str = "bob", retry: bool = False, **spec) -> None:
        old = self.server.get(BKE_ROLLOUTS, rollout.name, "ns")
        metadata = {"annotations": {names.RETRY: ""} if retry else {}}
        new = _signed(merged(old, {"metadata": metadata, "spec": spec}), old, by)
        self.server.patch("bkerollouts", rollout, {"metadata": new["metadata"], "spec": spec})

    def rollout(self, key: Key) -> Object:
        return self.server.get(BKE_ROLLOUTS, key.name, "ns").get("status", {})

    def cluster_status(self) -> Object:
        return self.server.all("bkeclusters")[0]["status"]

    def condition(self, kind: str) -> Object:
        """One of the BKECluster's."""
        return {each["type"]: each for each in self.cluster_status()["conditions"]}.get(kind, {})

    def message(self, name: str) -> str:
        return self.status(name).get("message", "")

    def events(self, reason: str, kind: str = "BKECluster") -> list[str]:
        about = (e for e in self.server.all("events") if e["involvedObject"]["kind"] == kind)
        return [event["message"] for event in about if event["reason"] == reason]

    def history(self, name: str, operation: str) -> list[str]:
        """The results of its operations of one kind."""
        entries = self.status(name).get("history", ())
        return [each["result"] for each in entries if each["operation"] == operation]

    def state(self, name: str) -> str:
        return self.status(name).get("state", "")

    def record(self, name: str) -> Record:
        return parse(self.bkenode(name)["metadata"]["annotations"][names.NODE_RECORD])

    def purpose(self, name: str) -> Purpose | None:
        disruption = self.record(name).disruption
        return disruption and disruption.purpose

    def node(self, name: str) -> Object | None:
        return self.server.get(NODES, name)

    def versions(self) -> list[str]:
        return [node["status"]["nodeInfo"]["kubeletVersion"] for node in self.server.all("nodes")]

    def cordoned(self) -> set[str]:
        nodes = self.server.all("nodes")
        return {node["metadata"]["name"] for node in nodes if node["spec"].get("unschedulable")}

    async def _operate(self) -> None:
        client, inventory = self.client, Inventory(self.client)
        claims, keys = Claims(client, inventory.nodes), KeyStore(client, lambda: False)
        reconcilers = [each for kind in KINDS for each in kind.reconcilers]
        term = Term(
            client,
            inventory,
            keys,
            claims,
            self.machines,
            reconcilers,
            lambda: None,
            now,
            lambda _: client,
        )
        async with asyncio.TaskGroup() as tasks:
            self.tasks, self.inventory = tasks, inventory
            tasks.create_task(inventory.run())
            tasks.create_task(claims.cache.run())
            await inventory.synced()
            await term.run()

    def _kubelet(self, plural: str, old: Object | None, new: Object | None) -> None:
        if plural != "nodes" or not new:
            return
        name, later = new["metadata"]["name"], asyncio.get_running_loop().call_later
        if not old:
            later(0.1, self.set_ready, name, True)
            return
        was, asked = old["metadata"]["annotations"], new["metadata"]["annotations"]
        for annotation in _REPORTED:
            if asked.get(annotation) != was.get(annotation):
                later(self.dice.uniform(0, 2), self._report_asked, name, annotation)

    def _report_asked(self, name: str, annotation: str) -> None:
        if node := self.node(name):
            asked = node["metadata"]["annotations"][annotation]
            self.report(name, nodeInfo={_REPORTED[annotation]: asked})


def _admitted(bkenode: Object) -> Object:
    metadata = {"annotations": {names.PIN_PROVISIONER: "ssh"}, "finalizers": [names.FINALIZER]}
    return merged(bkenode, {"metadata": metadata})


def _signed(rollout: Object, old: Object | None, user: str) -> Object:
    new, before = BKERollout.model_validate(rollout), old and BKERollout.model_validate(old)
    record = signing.of_rollout(new, before, user, now())
    return merged(rollout, {"metadata": {"annotations": {names.NODE_RECORD: str(record)}}})


def simulated(test):
    @functools.wraps(test)
    def run(**fixtures):
        random.seed(test.__name__)  # the controllers' jitter
        simulate(test(**fixtures))

    return run


async def world_of(*workers, **spec):
    return await World(random.Random(1), **spec).start(*workers)


def boots(world):
    return {name: len(machine.boots) for name, machine in world.machines.items() if machine.boots}


def max_pods(world):
    return [node["status"]["allocatable"]["pods"] for node in world.server.all("nodes")]
