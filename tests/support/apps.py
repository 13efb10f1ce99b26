"""Workloads for the world in memory: their controllers, the scheduler, budgets and volumes."""

import asyncio
import itertools
from dataclasses import dataclass, field
from datetime import timedelta

from bke_operator.api.base import Key, Object, key_of
from bke_operator.kube.client import ApiError
from bke_operator.kube.resources import DISRUPTION_BUDGETS, VOLUME_CLAIMS
from tests.support.memory import EPOCH, Server, clock, now

NAMESPACE = "apps"
IMAGE = f"registry.invalid/app@sha256:{64 * '0'}"
ON_HOST = {
    "volumes": [{"name": "data", "hostPath": {"path": "/srv/db"}}],
    "containers": [{"name": "db", "volumeMounts": [{"name": "data", "mountPath": "/data"}]}],
}
_OWNERS = {"Deployment": "ReplicaSet"}


@dataclass
class App:
    name: str
    replicas: int = 1  # a DaemonSet has one on each Node, whatever this says
    kind: str = "Deployment"
    budget: int = 0  # minAvailable
    pull_seconds: float = 0  # before a new Pod's container runs
    start_seconds: float = 1
    revision: str = "a1"
    broken: set[str] = field(default_factory=set)  # revisions, Nodes or Pods that fail
    restarts: int = 0
    runs_for: int = 0  # the seconds for which its container ran before the last restart
    can_create: bool = True  # False as under a quota
    annotations: Object = field(default_factory=dict)
    spec: Object = field(default_factory=dict)  # more of each Pod's
    claim: str = ""
    probe_seconds: int = 0  # the period of its readiness probe, which fails after three
    can_be_poisoned: bool = False  # by a host
    lasts: float = 0  # the seconds for which it still works once it is broken
    crashes: bool = False  # when it is broken; otherwise only its probe fails
    crash_reason: str = "Error"


@dataclass
class _Run:
    """A Pod's container."""

    started: float
    start_seconds: float
    broken_since: float | None = None
    restarts: int = 0
    last: Object | None = None  # its last run


def is_ready(pod_or_node: Object) -> bool:
    conditions = pod_or_node["status"].get("conditions", ())
    return any((each["type"], each["status"]) == ("Ready", "True") for each in conditions)


def is_live(pod: Object) -> bool:
    ended = pod["status"]["phase"] in ("Failed", "Succeeded")
    return not ended and "deletionTimestamp" not in pod["metadata"]


class Apps:
    """It acts a moment after each write, as Kubernetes' own controllers do."""

    def __init__(self, server: Server) -> None:
        self._server, self._numbers, self._due = server, itertools.count(), False
        self._runs: dict[str, _Run] = {}
        self._wakes: set[float] = set()
        self.poisoned: set[str] = set()
        self._cannot_pull: set[str] = set()
        self.have_image: set[str] = set()  # the Nodes that need no pull
        self.all: dict[str, App] = {}
        self.lost: list[tuple[str, str]] = []  # the cause and the Node of each Pod that was killed
        self.evicted: set[str] = set()  # the apps that a drain has touched
        self.evictions = 0
        self.refused: set[str] = set()  # Nodes that the scheduler passes over
        self.verdict = "No Node fits."
        server.hooks.append(self._written)
        server.before_eviction, server.scale = self._judge_eviction, self._scale

    def add(self, name: str, replicas: int = 1, **how) -> App:
        self.all[name] = app = App(name, replicas, **how)
        if app.claim and not self._server.get(VOLUME_CLAIMS, app.claim, NAMESPACE):
            self._add_volume(app.claim, csi={"driver": "disk", "volumeHandle": app.claim})
        self.changed()
        return app

    def change(self, name: str, **how) -> None:
        vars(self.all[name]).update(how)
        self.changed()

    def set_faults(self, node: str, faults: set[str]) -> None:
        for fault, nodes in (("apps", self.poisoned), ("pull", self._cannot_pull)):
            (nodes.add if fault in faults else nodes.discard)(node)
        self.changed()

    def add_local_volume(self, claim: str, node: str) -> None:
        term = {"key": "kubernetes.io/hostname", "operator": "In", "values": [node]}
        affinity = {"required": {"nodeSelectorTerms": [{"matchExpressions": [term]}]}}
        self._add_volume(claim, local={"path": "/data"}, nodeAffinity=affinity)

    def _add_volume(self, claim: str, **spec) -> None:
        metadata, name = {"namespace": NAMESPACE, "name": claim}, f"pv-{claim}"
        volume = {"metadata": {"name": name}, "spec": spec | {"claimRef": metadata}}
        self._server.add(volume | {"status": {"phase": "Bound"}}, "persistentvolumes")
        self._server.add({"metadata": metadata, "spec": {"volumeName": name}}, VOLUME_CLAIMS.plural)

    def pods(self, app: str = "", node: str = "") -> list[Object]:
        return [
            pod
            for pod in self._server.all("pods")
            if key_of(pod).namespace == NAMESPACE
            and app in ("", pod["metadata"]["labels"]["app"])
            and node in ("", pod["spec"].get("nodeName"))
        ]

    def ready(self, app: str = "", node: str = "") -> int:
        return sum(is_live(pod) and is_ready(pod) for pod in self.pods(app, node))

    def are_up(self) -> bool:
        nodes = len(self._server.all("nodes"))
        return all(
            self.ready(app.name) == (nodes if app.kind == "DaemonSet" else app.replicas)
            for app in self.all.values()
        )

    def stop_host(self, node: str, cause: str, unready: bool = False) -> None:
        """The host goes down under the Pods that are Ready on it, or also the `unready` ones."""
        for pod in filter(is_live, self.pods(node=node)):
            if (unready or is_ready(pod)) and self._app(pod).kind != "DaemonSet":
                self.lost.append((cause, node))

    def changed(self) -> None:
        if not self._due:
            self._due = True
            asyncio.get_running_loop().call_later(0.1, self._act)

    def _written(self, plural: str, old: Object | None, new: Object | None) -> None:
        if plural == "nodes" or (plural == "pods" and key_of(new or old).namespace == NAMESPACE):
            self.changed()

    def _wake_at(self, moment: float) -> None:
        if moment > clock() and moment not in self._wakes:
            self._wakes.add(moment)
            asyncio.get_running_loop().call_at(moment, self.changed)

    def _app(self, pod: Object) -> App:
        return self.all[pod["metadata"]["labels"]["app"]]

    def _scale(self, name: str, was: int, to: int) -> Object:
        if self.all[name].replicas != was:
            raise ApiError(422, "the test of the patch has failed")
        self.change(name, replicas=to)
        return {}

    def _judge_eviction(self, pod: Object) -> None:
        if key_of(pod).namespace == NAMESPACE and is_live(pod):
            app = self._app(pod)
            if self.ready(app.name) - is_ready(pod) < app.budget:
                cause = {"message": f"The disruption budget {app.name} needs {app.budget} Pods"}
                raise ApiError(429, "Cannot evict.", {"causes": [cause]})
            self.evicted.add(app.name)
            self.evictions += 1

    def _act(self) -> None:
        self._due = False
        if not self.all:
            return
        nodes = {node["metadata"]["name"]: node for node in self._server.all("nodes")}
        for app in self.all.values():
            self._replicate(app, nodes)
        for pod in self.pods():
            if name := pod["spec"].get("nodeName"):
                self._run(pod, nodes.get(name))
            else:
                self._schedule(pod, nodes)
        for name, node in nodes.items():
            if is_ready(node):
                self._admit_and_attach(name, node)
        for app in self.all.values():
            self._report(app)

    def _replicate(self, app: App, nodes: dict[str, Object]) -> None:
        live = list(filter(is_live, self.pods(app.name)))
        if app.kind == "DaemonSet":
            wanted = app.spec.get("nodeSelector", {}).items()
            own = {
                name for name, node in nodes.items() if wanted <= node["metadata"]["labels"].items()
            }
            for pod in (pod for pod in live if pod["spec"]["nodeName"] in nodes.keys() - own):
                self._server.delete("pods", key_of(pod))
            for name in sorted(own - {pod["spec"]["nodeName"] for pod in live}):
                self._create(app, nodeName=name, tolerations=[{"operator": "Exists"}])
            return
        old = [pod for pod in live if _revision(pod) != app.revision]
        rolling = old[:1] if self.ready(app.name) >= app.replicas else []
        for pod in sorted(live, key=is_ready, reverse=True)[app.replicas :] or rolling:
            self._server.delete("pods", key_of(pod))
        for _ in range(app.replicas - len(live) if app.can_create else 0):
            self._create(app)

    def _create(self, app: App, **spec) -> None:
        name = f"{app.name}-{app.revision}" if app.kind == "Deployment" else app.name
        api = "batch/v1" if app.kind == "Job" else "apps/v1"
        owner = {"apiVersion": api, "kind": _OWNERS.get(app.kind, app.kind), "name": name}
        metadata = {
            "namespace": NAMESPACE,
            "name": f"{app.name}-{next(self._numbers)}",
            "labels": {"app": app.name, "pod-template-hash": app.revision},
            "annotations": app.annotations,
            "ownerReferences": [owner | {"uid": name, "controller": True}],
            "finalizers": ["kubelet"],
        }
        claim = {"name": "data", "persistentVolumeClaim": {"claimName": app.claim}}
        probe = (
            {"readinessProbe": {"periodSeconds": app.probe_seconds}} if app.probe_seconds else {}
        )
        spec |= {"restartPolicy": "Never"} if app.kind == "Job" else {}
        spec |= {"containers": [{"name": "app", **probe}], "volumes": [claim] if app.claim else []}
        pod = {"metadata": metadata, "spec": spec | app.spec, "status": {"phase": "Pending"}}
        self._server.add(pod, "pods")

    def _schedule(self, pod: Object, nodes: dict[str, Object]) -> None:
        def fits(name: str) -> bool:
            node, wanted = nodes[name], pod["spec"].get("nodeSelector", {})
            return (
                is_ready(node)
                and name not in self.refused
                and not node["spec"].get("unschedulable")
                and not _repels(node, pod, "NoSchedule", "NoExecute")
                and wanted.items() <= node["metadata"]["labels"].items()
                and load(name) < int(node["status"]["allocatable"]["pods"])
            )

        def load(name: str) -> int:
            return sum(map(is_live, self.pods(node=name)))

        if not is_live(pod):
            self._patch(pod, metadata={"finalizers": None})
        elif places := list(filter(fits, nodes)):
            best = min(places, key=lambda n: (_repels(nodes[n], pod, "PreferNoSchedule"), load(n)))
            bound = {"type": "PodScheduled", "status": "True", "lastTransitionTime": _at(clock())}
            self._patch(pod, spec={"nodeName": best}, status={"conditions": [bound]})
        else:
            verdict = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
            self._patch(pod, status={"conditions": [verdict | {"message": self.verdict}]})

    def _run(self, pod: Object, node: Object | None) -> None:
        app, uid = self._app(pod), pod["metadata"]["uid"]
        if not node:
            self._server.delete("pods", key_of(pod), at_once=True)
        elif not is_ready(node):
            if _repels(node, pod, "NoExecute"):
                is_fenced = any("out-of-service" in t["key"] for t in node["spec"]["taints"])
                self._server.delete("pods", key_of(pod), at_once=is_fenced)
                if is_fenced:
                    return
            self._runs.pop(uid, None)
            self._patch(pod, status={"conditions": _conditions(pod, False)})
        elif "deletionTimestamp" in pod["metadata"]:
            self._patch(pod, metadata={"finalizers": None})
        elif is_live(pod) and _repels(node, pod, "NoExecute"):
            self.lost.append(("taint", pod["spec"]["nodeName"]))
            self._server.delete("pods", key_of(pod))
        elif is_live(pod) and pod["spec"]["nodeName"] in self._cannot_pull - self.have_image:
            report = {"name": "app", "state": {"waiting": {"reason": "ImagePullBackOff"}}}
            status = {"conditions": _conditions(pod, False), "containerStatuses": [report]}
            self._patch(pod, status=status)
        elif is_live(pod):
            self.have_image.add(pod["spec"]["nodeName"])
            run = self._runs.setdefault(uid, _Run(clock() + app.pull_seconds, app.start_seconds))
            works, report = self._container(app, pod, run)
            status = {"conditions": _conditions(pod, works), "containerStatuses": [report]}
            self._patch(pod, status={"phase": "Running", **status})

    def _container(self, app: App, pod: Object, run: _Run) -> tuple[bool, Object]:
        """Return whether a Pod is Ready, and what its kubelet says of its container."""
        node = pod["spec"]["nodeName"]
        is_broken = app.broken & {_revision(pod), node, key_of(pod).name}
        is_broken = is_broken or (app.can_be_poisoned and node in self.poisoned)
        run.broken_since = (run.broken_since or clock()) if is_broken else None
        up, down = run.started + run.start_seconds, float("inf")
        if run.broken_since:
            down = max(run.broken_since, run.started) + (app.lasts or 2 * app.crashes)
            if app.crashes and clock() >= down:
                ended = {"finishedAt": _at(clock()), "reason": app.crash_reason}
                run.last = {"startedAt": _at(run.started), **ended}
                run.started = clock() + min(300, 5 * 2**run.restarts) * bool(run.restarts) + 0.2
                run.restarts += 1
                return self._container(app, pod, run)
            down += 3 * app.probe_seconds * (down > up and not app.crashes)
            self._wake_at(down)
        self._wake_at(run.started)
        self._wake_at(up)
        is_running = clock() >= run.started
        state = {"running": {"startedAt": _at(run.started)}}
        waiting = {"reason": "CrashLoopBackOff" if run.restarts else "ContainerCreating"}
        report = {
            "name": "app",
            "imageID": IMAGE,
            "restartCount": app.restarts + run.restarts,
            "state": state if is_running else {"waiting": waiting},
            "lastState": {"terminated": run.last} if run.last else {},
        }
        if app.restarts:
            ended = now().replace(second=0)
            began = ended - timedelta(seconds=app.runs_for)
            last = {"startedAt": f"{began:%FT%T}Z", "finishedAt": f"{ended:%FT%T}Z"}
            report |= {"state": {}, "lastState": {"terminated": last}}
        return up <= clock() < down, report

    def _admit_and_attach(self, name: str, node: Object) -> None:
        live = list(filter(is_live, self.pods(node=name)))
        for pod in live[int(node["status"]["allocatable"]["pods"]) :]:
            if self._app(pod).kind != "DaemonSet":
                self.lost.append(("rejected", name))
                rejected = {"phase": "Failed", "reason": "OutOfpods", "conditions": None}
                self._patch(pod, status=rejected)
        claims = sorted({self._app(pod).claim for pod in live} - {""})
        attached = [{"name": f"kubernetes.io/csi/disk^{claim}"} for claim in claims]
        self._server.patch(
            "nodes", Key("", name), {"status": {"volumesAttached": attached or None}}
        )

    def _report(self, app: App) -> None:
        if app.kind in ("Deployment", "StatefulSet"):
            key, plural = Key(NAMESPACE, app.name), f"{app.kind.lower()}s"
            if (plural, key) not in self._server.objects:
                self._server.add({"metadata": key._asdict()}, plural)
            spec = {"replicas": app.replicas, "selector": {"matchLabels": {"app": app.name}}}
            status = {"readyReplicas": self.ready(app.name), "updatedReplicas": app.replicas}
            patched = self._server.patch(plural, key, {"spec": spec, "status": status})
            seen = {"observedGeneration": patched["metadata"]["generation"]}
            self._server.patch(plural, key, {"status": seen})
        if app.budget or self._server.get(DISRUPTION_BUDGETS, app.name, NAMESPACE):
            self._report_budget(app)

    def _report_budget(self, app: App) -> None:
        key, ready = Key(NAMESPACE, app.name), self.ready(app.name)
        if not self._server.get(DISRUPTION_BUDGETS, app.name, NAMESPACE):
            spec = {"selector": {"matchLabels": {"app": app.name}}}
            self._server.add({"metadata": key._asdict(), "spec": spec}, DISRUPTION_BUDGETS.plural)
        status = {
            "expectedPods": app.replicas,
            "currentHealthy": ready,
            "desiredHealthy": app.budget,
            "disruptionsAllowed": max(0, ready - app.budget),
        }
        self._server.patch(DISRUPTION_BUDGETS.plural, key, {"status": status})

    def _patch(self, pod: Object, **patch) -> None:
        self._server.patch("pods", key_of(pod), patch)


def _at(moment: float) -> str:
    return f"{EPOCH + timedelta(seconds=moment):%FT%T}Z"


def _conditions(pod: Object, is_ready_now: bool) -> list[Object]:
    found = {each["type"]: each for each in pod["status"].get("conditions", ())}
    new = {"type": "Ready", "status": str(is_ready_now), "lastTransitionTime": _at(clock())}
    if found.get("Ready", {}).get("status") != new["status"]:
        found["Ready"] = new
    return list(found.values())


def _revision(pod: Object) -> str:
    return pod["metadata"]["labels"]["pod-template-hash"]


def _repels(node: Object, pod: Object, *effects: str) -> bool:
    tolerated = {each.get("key") for each in pod["spec"].get("tolerations", ())}
    keys = {taint["key"] for taint in node["spec"].get("taints", ()) if taint["effect"] in effects}
    return None not in tolerated and bool(keys - tolerated)
