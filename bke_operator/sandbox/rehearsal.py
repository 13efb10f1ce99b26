"""Playing a rollout on a copy of a cluster, in a test-mode sandbox of its own.

Each worker that would be drained is rebooted there, by the real operator and under the real
scheduler and eviction API.
"""

import asyncio
import re
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from bke_operator.api import names
from bke_operator.api.base import Key, Object, key_of
from bke_operator.api.errors import Error
from bke_operator.api.node import BKENode
from bke_operator.api.record import Purpose, Result
from bke_operator.kube.cache import Cache
from bke_operator.kube.client import Client, Conflict
from bke_operator.kube.login import login
from bke_operator.kube.pod_resources import condition_of
from bke_operator.kube.resources import BKE_CLUSTERS, BKE_NODES, NODES, PODS
from bke_operator.sandbox import lifecycle, scaling
from bke_operator.sandbox.progress import Progress
from bke_operator.sandbox.settings import Settings
from bke_operator.workload import pods
from bke_operator.workload.scene import COPY, Findings, Scene

_CLUSTER = Key(scaling.CLUSTER, scaling.CLUSTER)
_SETUP_SECONDS = 600
_STALLED_SECONDS = 45  # without any worker or Pod changing


def rehearse(scene: Scene, progress: Progress) -> Findings:
    with tempfile.TemporaryDirectory(prefix="bke-rehearsal-") as folder:
        try:
            sandbox = lifecycle.Sandbox.up(Settings(), Path(folder), progress=progress)
            return asyncio.run(_Rehearsal(scene, sandbox).play())
        finally:
            lifecycle.down(Path(folder))


@dataclass(frozen=True)
class _Pod:
    key: Key
    copy: str
    node: str
    ready: bool
    no_room: str  # the scheduler's words

    @classmethod
    def of(cls, pod: Object) -> "_Pod":
        verdict = condition_of(pod["status"], "PodScheduled").get("message", "")
        return cls(
            key_of(pod),
            pod["metadata"].get("labels", {}).get(COPY, ""),
            pod["spec"].get("nodeName", ""),
            pods.is_ready(pod),
            verdict.partition(" preemption:")[0] if pods.is_unschedulable(pod) else "",
        )


class _Rehearsal:
    def __init__(self, scene: Scene, sandbox: lifecycle.Sandbox) -> None:
        self._scene, self._sandbox, self._findings = scene, sandbox, Findings()
        self._ready = Counter[str]()  # Pods, by workload
        self._changed = time.monotonic()

    async def play(self) -> Findings:
        step = self._sandbox.cache.progress.step
        async with Client(await login(str(self._sandbox.cluster().kubeconfig))) as self._client:
            self._pods = Cache(self._client, PODS, _Pod.of)
            self._workers = Cache(self._client, BKE_NODES, BKENode.model_validate)
            self._pods.listeners.append(self._pod_changed)
            watches = [asyncio.create_task(cache.run()) for cache in (self._pods, self._workers)]
            try:
                with step("Copying the Nodes and the workloads"):
                    await self._copy_nodes()
                    await self._copy_workloads()
                with step(f"Draining {len(self._scene.drained)} workers"):
                    await self._roll()
            finally:
                for watch in watches:
                    watch.cancel()
                await asyncio.wait(watches)
        return self._findings

    async def _copy_nodes(self) -> None:
        client, workers = self._client, self._scene.workers
        await client.patch(BKE_CLUSTERS, _CLUSTER, {"spec": self._scene.settings})

        async def copy(number: int, node: Object) -> None:
            if not (worker := workers.get(name := node["metadata"]["name"])):
                fake = node["metadata"] | {"annotations": {names.KWOK_NODE: "fake"}}
                await client.create(node | {"apiVersion": "v1", "kind": "Node", "metadata": fake})
                return
            bkenode = scaling.worker(number, scaling.Shape(capacity=node["status"]["allocatable"]))
            labels = {k: v for k, v in worker["labels"].items() if k != names.POOL_LABEL}
            bkenode["metadata"] |= worker | {"labels": labels | bkenode["metadata"]["labels"]}
            bkenode["spec"]["hostname"] = name
            await client.create(bkenode)
            await self._workers.until(
                key_of(bkenode), lambda n: bool(n and n.status.state == "Ready")
            )
            await client.patch(NODES, Key("", name), {k: node[k] for k in ("metadata", "spec")})

        try:
            async with asyncio.timeout(_SETUP_SECONDS):
                await asyncio.gather(*(copy(*each) for each in enumerate(self._scene.nodes)))
        except TimeoutError:
            raise Error(f"the copies of the Nodes were not Ready in {_SETUP_SECONDS} s") from None

    async def _copy_workloads(self) -> None:
        """Create the copies of the workloads, and wait until their Pods are Ready.

        The scheduler rests meanwhile, so that each Pod can be put where the real one is.
        """
        scene, scheduler = self._scene, self._sandbox.cluster().daemon("kube-scheduler")
        scheduler.stop(kill=True)
        for _, alike in groupby(scene.objects, lambda obj: obj["kind"]):
            await asyncio.gather(*map(self._create, alike))
        wanted = sum(
            obj["spec"]["replicas"] for obj in scene.objects if "replicas" in obj.get("spec", ())
        )
        await self._until(lambda: sum(bool(pod.copy) for pod in self._pods.values()) >= wanted)
        unbound: dict[str, list[Key]] = defaultdict(list)
        for pod in self._pods.values():
            unbound[pod.copy] += [] if pod.node else [pod.key]
        places = (zip(unbound[copy], nodes, strict=False) for copy, nodes in scene.places.items())
        await asyncio.gather(*(self._bind(*pair) for pairs in places for pair in pairs))
        scheduler.start(scheduler.last_command or (), self._sandbox.network.environment())
        await self._until(lambda: self._ready.total() >= sum(map(len, scene.places.values())))

    async def _roll(self) -> None:
        found, drained = self._findings, set(self._scene.drained)
        found.availability = {owner: (ready, ready) for owner, ready in self._ready.items()}
        self._workers.listeners.append(lambda *_: self._note_change())

        def chosen() -> list[BKENode]:
            return sorted((w for w in self._workers.values() if w.key.name in drained), key=_name)

        def unfinished() -> list[BKENode]:
            return [w for w in chosen() if w.status.history[-1].operation != Purpose.REBOOT]

        request = {names.REBOOT: ",".join(worker.spec.ip for worker in chosen())}
        await self._client.patch(BKE_CLUSTERS, _CLUSTER, {"metadata": {"annotations": request}})
        self._note_change()
        while (left := unfinished()) and not found.stalled:
            self._sandbox.cache.progress.detail(f"{len(left)} to go")
            if time.monotonic() - self._changed > _STALLED_SECONDS:
                first = min(left, key=lambda worker: not worker.record.disruption)
                found.stalled = self._as_real(f"{first.key.name}: {first.status.message}")
            await asyncio.sleep(0.5)
        for worker in chosen():
            if (last := worker.status.history[-1]).result == Result.GIVEN_BACK:
                cause = last.message.partition(" s. ")[2].partition(" The worker stays")[0]
                found.blocked[worker.key.name] = self._as_real(cause)

    def _pod_changed(self, _: Key, old: _Pod | None, new: _Pod | None) -> None:
        pod, found = new or old, self._findings
        if not (pod and (owner := self._scene.owners.get(pod.copy))):
            return
        self._note_change()
        self._ready[owner] += bool(new and new.ready) - bool(old and old.ready)
        if owner not in found.availability:
            return
        lowest, before = found.availability[owner]
        found.availability[owner] = min(lowest, self._ready[owner]), before
        if new and new.no_room and not (old and old.no_room):
            out = sorted(w.key.name for w in self._workers.values() if w.record.disruption)
            found.no_room.setdefault(owner, {}).setdefault(", ".join(out), new.no_room)

    def _as_real(self, message: str) -> str:
        """With the workloads' names in place of those of their copies."""

        def real(match: re.Match[str]) -> str:
            return f"{'a Pod of ' if match[1] else ''}{self._scene.owners[match[2]]}"

        return re.sub(r"(?:(Pod )|\w+ )(?:\S+/)?(copy-\d+)(?:-\w+)*", real, message)

    def _note_change(self) -> None:
        self._changed = time.monotonic()

    async def _create(self, obj: Object) -> None:
        with suppress(Conflict):  # the sandbox has some namespaces and accounts of its own
            await self._client.create(obj)

    async def _bind(self, pod: Key, node: str) -> None:
        binding = {"metadata": pod._asdict(), "target": {"kind": "Node", "name": node}}
        await self._client.request("POST", PODS.path(*pod, "binding"), binding)

    async def _until(self, holds: Callable[[], bool]) -> None:
        self._note_change()
        while not holds():
            if time.monotonic() - self._changed > _STALLED_SECONDS:
                raise Error("the copies of some Pods do not start, so there is nothing to rehearse")
            await asyncio.sleep(0.2)


def _name(worker: BKENode) -> str:
    return worker.key.name
