"""Starts, resizes and ends the Pods of the fake Nodes whose Lease we hold."""

import asyncio
import logging
from datetime import UTC, datetime

from bke_operator.api.base import Key, Object, key_of
from bke_operator.kube import pod_resources
from bke_operator.kube.cache import Cache
from bke_operator.kube.client import Client
from bke_operator.kube.pod_resources import RESIZE_PENDING, Amounts, condition_of
from bke_operator.kube.queue import Queue
from bke_operator.kube.resources import PODS
from bke_operator.simulator import events
from bke_operator.simulator.addresses import Addresses
from bke_operator.simulator.leases import Leases
from bke_operator.simulator.node_status import internal_ip
from bke_operator.simulator.pod_status import Situation, next_phase, pod_status
from bke_operator.simulator.resize import Refusal, refusals, wants_resize
from bke_operator.simulator.stages import Cue, Stages
from bke_operator.simulator.status import changes, is_true
from bke_operator.telemetry import subject

log = logging.getLogger(__name__)

_SPEC = ("nodeName", "hostNetwork", "priority", "overhead", "resources", "readinessGates")
_CONTAINER = ("name", "image", "resources", "resizePolicy", "restartPolicy")


def slim_pod(pod: Object) -> Object:
    """Return what is cached of a Pod."""
    spec = {name: pod["spec"][name] for name in _SPEC if name in pod["spec"]}
    for part in ("initContainers", "containers"):
        listed = pod["spec"].get(part, ())
        spec[part] = [{name: c[name] for name in _CONTAINER if name in c} for c in listed]
    metadata = {name: value for name, value in pod["metadata"].items() if name != "managedFields"}
    return {"metadata": metadata, "spec": spec, "status": pod["status"]}


class Pods:
    def __init__(
        self, client: Client, nodes: Cache[Object | None], leases: Leases, stages: Stages
    ) -> None:
        self._client, self._leases, self._stages = client, leases, stages
        self.cache = Cache(client, PODS, slim_pod, fieldSelector="spec.nodeName!=")
        self.queue = Queue("pod")
        self._on_node = self.cache.index(lambda pod: [_node_of(pod)])
        self._resizing_on = self.cache.index(lambda p: [_node_of(p)] if wants_resize(p) else [])
        with_ip = self.cache.index(lambda pod: filter(None, [pod["status"].get("podIP")]))
        self._addresses = Addresses(lambda address: with_ip[address])
        self._allocating = asyncio.Lock()  # so that no two resizes are given the same room
        self.cache.listeners.append(self._pod_changed)
        nodes.listeners.append(lambda key, *_: self._add(*self._on_node[key.name]))
        leases.cache.listeners.append(lambda key, *_: self._add(*self._on_node[key.name]))
        stages.cache.listeners.append(lambda *_: self._add(*self.cache.keys()))

    def on(self, node: str) -> list[Object]:
        return list(filter(None, map(self.cache.get, sorted(self._on_node[node]))))

    async def reconcile(self, key: Key) -> float | None:
        subject.set(str(key))
        if (pod := self.cache.get(key)) and wants_resize(pod):
            async with self._allocating:
                return await self._sync(key)
        return await self._sync(key)

    async def _sync(self, key: Key) -> float | None:
        pod = self.cache.get(key)
        node = self._leases.served(_node_of(pod)) if pod else None
        if pod is None or node is None:
            self._stages.forget(key)
            return None
        if "deletionTimestamp" in pod["metadata"]:
            await self._terminate(pod, node)
            return None
        if not is_true(node["status"], "Ready"):
            return None  # the node controller marks the Pods unready, and we must not undo that
        cue = self._stages.cue(PODS, pod)
        held_back = cue.holds_start and "podIP" not in pod["status"]
        if cue.delete:
            await self._terminate(pod, node)
        elif not held_back and not pod_resources.is_finished(pod):
            await self._run(pod, node, cue)
        return cue.wait

    async def _run(self, pod: Object, node: Object, cue: Cue) -> None:
        phase = next_phase(pod, cue.status, stage_waits=cue.wait is not None)
        resizing, refusal = wants_resize(pod), None
        if resizing:
            room = Amounts.of(node["status"].get("allocatable"))
            refusal = refusals(room, self.on(_node_of(pod))).get(key_of(pod))
        situation = self._situation(pod, node, phase, refusal, cue.status)
        if await self._report(pod, situation) and resizing:
            await self._announce(pod, refusal)

    async def _terminate(self, pod: Object, node: Object) -> None:
        metadata = pod["metadata"]
        if metadata.get("finalizers") and not pod_resources.is_finished(pod):
            # The Pod will stay for a while, and a Job's controller waits to see it end.
            await self._report(pod, self._situation(pod, node, "Failed", None, {}))
        if metadata.get("deletionGracePeriodSeconds") != 0:
            log.debug("deleting the Pod")
            await self._client.delete(PODS, key_of(pod), grace=0, uid=metadata["uid"])

    def _situation(
        self, pod: Object, node: Object, phase: str, refusal: Refusal | None, overlay: Object
    ) -> Situation:
        host_ip = pod["status"].get("hostIP") or internal_ip(node)
        known = pod["status"].get("podIP") or (pod["spec"].get("hostNetwork") and host_ip)
        pod_ip = known or self._addresses.take(node["spec"]["podCIDR"])
        return Situation(phase, host_ip, pod_ip, datetime.now(UTC), refusal, overlay)

    async def _report(self, pod: Object, situation: Situation) -> bool:
        """Write the status, if it has changed and the Pod has not."""
        if not (patch := changes(pod["status"], pod_status(pod, situation))):
            return False
        log.debug("reporting %s", ", ".join(patch))
        fence = {"resourceVersion": pod["metadata"]["resourceVersion"]}
        body = {"metadata": fence, "status": patch}
        self.cache.remember(await self._client.patch(PODS, key_of(pod), body, "status"))
        return True

    async def _announce(self, pod: Object, refusal: Refusal | None) -> None:
        """Record the events of a resize.

        `pod` is as it was before the verdict. A refusal that only stands is not news.
        """
        if refusal is None:
            wanted = pod_resources.desired(pod)
            size = ", ".join(f"{name} {wanted.text(name)}" for name in wanted.above(Amounts()))
            for step in ("Started", "Completed"):
                message = f"Pod resize {step.lower()}: it requests {size or 'nothing'}"
                await events.record(self._client, PODS, pod, f"Resize{step}", message, warn=False)
            return
        pending = condition_of(pod["status"], RESIZE_PENDING)
        generation = pod["metadata"].get("generation")
        told = pending.get("observedGeneration", generation) == generation
        if not (told and pending.get("reason") == refusal.reason):
            reason = f"Resize{refusal.reason}"
            await events.record(self._client, PODS, pod, reason, refusal.message, warn=True)

    def _pod_changed(self, key: Key, old: Object | None, new: Object | None) -> None:
        """Queue a Pod, and those that are being resized on its Node.

        Any change to a Pod may have freed the room that a neighbour waits for.
        """
        self.queue.add(key)
        for pod in filter(None, (old, new)):
            self._add(*self._resizing_on[_node_of(pod)])

    def _add(self, *keys: Key) -> None:
        for key in keys:
            self.queue.add(key)


def _node_of(pod: Object) -> str:
    return str(pod["spec"]["nodeName"])
