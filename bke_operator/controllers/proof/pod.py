"""Starting a Pod on a worker through its kubelet, and trying what every Pod needs.

The pause image has no tools, so the host lends its own inside the Pod's network. Nothing listens in
such a Pod either: a refused connection shows just as well that packets get there and back.
"""

import asyncio
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from dataclasses import dataclass

from bke_operator.api import names
from bke_operator.api.base import Object, key_of
from bke_operator.api.cluster import ClusterSpec
from bke_operator.controllers.proof import manifests
from bke_operator.controllers.proof.checks import (
    ADDRESS,
    ALL,
    CONTAINER,
    INBOUND,
    KUBELET,
    NETWORK,
    NO_RESULT,
    PULL,
    Findings,
)
from bke_operator.kube.client import ApiError
from bke_operator.kube.resources import EVENTS, PODS
from bke_operator.provisioners.host import NAME, PEER, Host
from bke_operator.workload import pods
from bke_operator.workload.connection import Workload
from bke_operator.workload.nodes import Node

FIRST_SECONDS, INSISTING_SECONDS = 15, 25
_ANSWER_SECONDS, _PEER_SECONDS = 2, 10
_NO_RIGHT = "the kubeconfig may not create that Pod, so run `bke-operator connect` again"

StandIn = Callable[[Collection[str]], Awaitable[Findings | None]]
"""It tries these checks on another worker, if there is one to compare with."""


@dataclass(frozen=True)
class Subject:
    """A worker that is to be tried out."""

    workload: Workload
    node: Node
    host: Host
    pause_image: str
    instead_of: Node | None = None  # the worker that it stands in for
    by: str = names.OPERATOR

    @property
    def label(self) -> str:
        """The label that tells its Pods from those of another trial on the same Node."""
        return names.digest(self.node.name, self.instead_of and self.instead_of.name, self.by)


async def every_check(subject: Subject, spec: ClusterSpec) -> list[str]:
    client, pause = subject.workload.client, subject.pause_image
    images = await manifests.images_to_pull(client, subject.node, spec, pause)
    return [*ALL, *(PULL + each for each in images)]


async def try_out(subject: Subject, wanted: Collection[str], *, insists: bool = False) -> Findings:
    """Try these checks once; or, if it `insists`, for as long as a worker may need to settle."""
    trial = _Trial(subject, wanted)
    try:
        if await trial.start():
            if {PEER, NAME}.intersection(wanted):
                await subject.host.connect()  # while the Pods start
            await trial.follow(insists=insists)
    finally:
        await trial.clear()
    if ADDRESS in trial.found.failed and (why := (await subject.host.inspect()).health.pod_network):
        trial.found.note(ADDRESS, why)
    return trial.found


async def against_neighbour(subject: Subject, stand_in: StandIn | None) -> Findings:
    """Try out a worker of which nothing is known. It has to do what a neighbour does."""
    client = subject.workload.client
    if not stand_in:
        found = await try_out(subject, [ADDRESS])
        found.left_out |= dict.fromkeys(NETWORK[1:], "there is no other worker to compare with")
        return found
    servers = await client.items(PODS, "kube-system", labelSelector="k8s-app=kube-dns")
    absent = {} if any(map(pods.is_ready, servers)) else {NAME: "the cluster has no DNS Pods"}
    found = await try_out(subject, [check for check in NETWORK if check not in absent])
    found.left_out |= absent
    return await compared(subject, found, stand_in)


async def compared(subject: Subject, found: Findings, stand_in: StandIn | None) -> Findings:
    """Excuse the checks that no other worker passes either. Every worker has to give an address."""
    if doubtful := [] if ADDRESS in found.failed else list(found.failed):
        await subject.host.disconnect()
        theirs = (await stand_in(doubtful) if stand_in else None) or Findings()
        for check in (each for each in doubtful if each not in theirs.passed):
            found.excuse(check, f"no other worker was seen to do better ({found.failed[check]})")
    return found


class _Trial:
    def __init__(self, subject: Subject, wanted: Collection[str]) -> None:
        self._subject, self._client, self._wanted = subject, subject.workload.client, list(wanted)
        self._selector = f"{names.PROOF_LABEL}={subject.label}"
        self._images = [check.removeprefix(PULL) for check in wanted if check.startswith(PULL)]
        self._names: dict[str, str] = {}  # of its Pods, by the check that each is for
        self.found = Findings()

    async def start(self) -> bool:
        """Create its Pods, and return whether the cluster has taken them."""
        node, image = self._subject.node, self._subject.pause_image
        wanted = {ADDRESS: manifests.idle(node, node, image)}
        if PEER in self._wanted and (place := self._place_for_peer()):
            wanted[PEER] = manifests.idle(node, place, image)
        elif PEER in self._wanted:
            self.found.excuse(PEER, "there is no other Node")
        if self._images:
            wanted[PULL] = manifests.pulling(node, self._images)
        await asyncio.gather(*(self._create(check, pod) for check, pod in wanted.items()))
        return ADDRESS in self._names

    async def follow(self, *, insists: bool) -> None:
        clock, seconds = (
            asyncio.get_running_loop().time,
            INSISTING_SECONDS if insists else FIRST_SECONDS,
        )
        began = clock()
        while (waited := clock() - began) < seconds and self._open(insists=insists):
            await asyncio.sleep(min(0.1 + waited / 20, 1))
            await self._look(self._open(insists=insists), waited)
        is_stuck = bool(self._open(insists=False)) and ADDRESS not in self.found.passed
        silence = f"{NO_RESULT} within {seconds} s"
        if is_stuck:
            self.found.note(ADDRESS, await self._last_warning() or silence)
        for check in () if is_stuck else self._open(insists=False):
            self.found.note(check, silence)

    async def _last_warning(self) -> str:
        """Return why its kubelet has made no sandbox. Only an event tells."""
        events = await self._client.items_if_allowed(EVENTS, names.PROOF_NAMESPACE) or ()
        own = (each for each in events if each["involvedObject"]["name"] == self._names[ADDRESS])
        said = [each["message"] for each in own if each["type"] == "Warning"]
        return str(said[-1]).rpartition("desc = ")[2] if said else ""

    async def clear(self) -> None:
        """Delete its Pods, and any that a process which was killed has left."""
        params = {"labelSelector": self._selector, "gracePeriodSeconds": "0"}
        with suppress(ApiError):
            await self._client.request("DELETE", PODS.path(names.PROOF_NAMESPACE), None, params)

    def _open(self, *, insists: bool) -> list[str]:
        found = self.found
        settled = found.passed | found.left_out.keys() | (set() if insists else found.failed.keys())
        return [check for check in self._wanted if check not in settled]

    def _place_for_peer(self) -> Node | None:
        """Choose another real Node, at best one that is left alone, and the same one each time."""
        node, suspect = self._subject.node, self._subject.instead_of
        others = (
            each
            for each in self._subject.workload.nodes.all()
            if each.ready
            and not each.is_fake
            and each.name not in (node.name, suspect and suspect.name)
            if each.labels.get("kubernetes.io/os", "linux") == "linux"
        )

        def rank(other: Node) -> tuple[bool, str]:
            is_unproved = any(taint["key"] == names.UNPROVED_TAINT for taint in other.taints)
            is_busy = other.unschedulable or names.DISRUPTED_FOR in other.annotations
            return is_unproved or is_busy, names.digest(node.name, other.name)

        return min(others, key=rank, default=node if suspect else None)

    async def _create(self, check: str, pod: Object) -> None:
        pod["metadata"]["labels"] = {names.PROOF_LABEL: self._subject.label}
        try:
            self._names[check] = (await self._client.create(pod))["metadata"]["name"]
        except ApiError as error:
            if error.status in (0, 429):
                raise
            lacks_right = error.status == 404 or "cannot create resource" in str(error)
            self._excuse(check, _NO_RIGHT if lacks_right else f"the cluster refuses it ({error})")

    def _excuse(self, pod_for: str, why: str) -> None:
        """Leave out all the checks that take a Pod which cannot be had."""
        for check in self._open(insists=True):
            if pod_for == ADDRESS or check.startswith(pod_for):
                self.found.excuse(check, why)

    async def _look(self, checks: Collection[str], waited: float) -> None:
        listed = await self._client.items(PODS, names.PROOF_NAMESPACE, labelSelector=self._selector)
        by_name = {key_of(pod).name: pod for pod in listed}
        ours = {check: by_name.get(name) for check, name in self._names.items()}
        for check, pod in ours.items():
            if not pod:
                raise ApiError(404, "the Pod that tries the worker out has been deleted")
            if pods.was_rejected(pod):
                self._excuse(
                    check, f"its kubelet has refused that ({pod['status']['reason'][:99]})"
                )
        if puller := ours.get(PULL):
            self._note_pulls(puller)
        if not ((own := ours[ADDRESS]) and own["status"].get("podIP")):
            return
        self.found.note(ADDRESS, "")
        if CONTAINER in checks and (problem := _start_problem(own)) is not None:
            self.found.note(CONTAINER, problem)
        peer = (ours.get(PEER) or {}).get("status", {}).get("podIP", "")
        if PEER in checks and not peer and waited > _PEER_SECONDS:
            self.found.excuse(PEER, "the Pod on the other Node has not started")
        await asyncio.gather(
            self._look_out(own, peer if PEER in checks else "", resolves=NAME in checks),
            *(self._knock(check, own) for check in (INBOUND, KUBELET) if check in checks),
        )

    def _note_pulls(self, pod: Object) -> None:
        states = {each["name"]: each.get("state", {}) for each in pods.container_statuses(pod)}
        for image, container in zip(self._images, pod["spec"]["containers"], strict=False):
            waiting = states.get(container["name"], {}).get("waiting", {})
            if (reason := waiting.get("reason", "")) == "CreateContainerConfigError":
                self.found.note(PULL + image, "")
            elif reason not in ("", "ContainerCreating") and PULL + image not in self.found.failed:
                said = waiting.get("message", reason).replace(image, "the image")
                self.found.note(PULL + image, said[-400:])

    async def _look_out(self, pod: Object, peer: str, *, resolves: bool) -> None:
        if wanted := [*([PEER] if peer else []), *([NAME] if resolves else [])]:
            said = await self._subject.host.look_from_pod(pod["metadata"]["uid"], peer, resolves)
            for check in wanted:
                if check in said:
                    self.found.note(check, said[check])
                else:
                    self.found.excuse(check, "the host has no way into that Pod's network")

    async def _knock(self, check: str, pod: Object) -> None:
        """Have the API server connect to the Pod, or to its kubelet. Any answer will do."""
        namespace, name = key_of(pod)
        proxy = f"{PODS.path(namespace, f'{name}:9', 'proxy')}/"  # or it would only redirect
        path = proxy if check == INBOUND else PODS.path(namespace, name, "log")
        try:
            async with asyncio.timeout(_ANSWER_SECONDS):
                await self._client.text(path)
            said = ""
        except TimeoutError:
            said = "dial: no answer"
        except ApiError as error:
            if error.status in (0, 401, 403, 429):
                return self.found.excuse(check, f"the API server has not tried it ({error})")
            said = str(error)
        has_refused = check == INBOUND and "connection refused" in said
        _, is_unreached, cause = said.partition("dial")
        return self.found.note(
            check, cause.lstrip(": ") if is_unreached and not has_refused else ""
        )


def _start_problem(pod: Object) -> str | None:
    """Return why its container has not started, nothing if it has, and None until that is known."""
    reports = pods.container_statuses(pod)
    state = reports[0].get("state", {}) if reports else {}
    if "running" in state:
        return ""
    cause = state.get("terminated") or state.get("waiting") or {}
    if cause.get("reason", "ContainerCreating") == "ContainerCreating":
        return None
    return f"{cause['reason']} {cause.get('message', '')}".strip()
