"""Fake Nodes, as KWOK knows them. There is no host, so most steps have nothing to do."""

import asyncio
import math
import re
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from bke_operator.api import names
from bke_operator.api.base import Object
from bke_operator.api.cluster import ClusterSpec
from bke_operator.api.errors import Failure
from bke_operator.api.hooks import Hook
from bke_operator.api.node import BKENode
from bke_operator.api.power import Call, Power, Redfish
from bke_operator.api.record import Record, Stage
from bke_operator.api.states import FAILED, Reason, State, StepName
from bke_operator.api.target import Credentials
from bke_operator.kube import usage
from bke_operator.provisioners import hooks
from bke_operator.provisioners.host import (
    NEEDS_OF_IMPACT,
    Change,
    Changes,
    Facts,
    Health,
    Host,
    Needs,
    Report,
    Standing,
)
from bke_operator.provisioners.packages import Patch, Survey, is_among
from bke_operator.provisioners.plan import TAKEN_OVER, Plan, Script, changed_parts, host_settings
from bke_operator.provisioners.power import Bmc
from bke_operator.workload.cluster_info import ClusterInfo
from bke_operator.workload.metadata import NodeMetadata
from bke_operator.workload.nodes import Nodes

TAINT = {"key": names.KWOK_NODE, "value": "fake", "effect": "NoSchedule"}
_NEEDS = {
    "kubelet": Needs.KUBELET_RESTART,
    "versions": Needs.DRAIN,
    TAKEN_OVER: Needs.RUNTIME_RESTART,
}
_CAPACITY = {"cpu": "32", "memory": "256Gi", "pods": "110"}


class FakeHosts:
    usable = instant = True

    def missing(self, info: ClusterInfo, cluster: ClusterSpec) -> Sequence[str]:
        return ()

    def metadata(self, node: BKENode, cluster: ClusterSpec, asked: NodeMetadata) -> NodeMetadata:
        taints = asked.taints
        if cluster.kwok.taint and not any(t.key == names.KWOK_NODE for t in node.spec.taints):
            taints += (TAINT,)
        down = "true" if node.metadata.flag(names.NOT_READY) else None
        return NodeMetadata(asked.labels, taints, {names.NOT_READY: down})

    async def entering(self, node: BKENode, state: State) -> None:
        await _delay_or_fail_on_request(node, state)

    async def switch(self, node: BKENode, power: Power, call: Call) -> None:
        """Do nothing, since a rehearsal must not switch the machine that has this address."""

    async def bmc(self, node: BKENode, given: Redfish) -> Bmc:
        return _FakeBmc()

    async def answers(self, plan: Plan) -> bool:
        return not plan.node.metadata.flag(names.NOT_READY)

    async def script(self, node: BKENode, hook: Hook) -> Script:
        return Script(str(hook), "", hook.timeout_seconds)

    async def site_scripts(self, node: BKENode, stage: str) -> Sequence[Script]:
        return ()

    def calls(self, node: BKENode, hook: Hook) -> bool:
        """Tell whether a hook's request stays local, since only such a one is sent.

        A rehearsal must not take its worker's namesake off a real load balancer.
        """
        return hooks.stays_local(hook, node)

    @asynccontextmanager
    async def open(self, plan: Plan, nodes: Nodes, metadata: NodeMetadata) -> AsyncIterator[Host]:
        yield FakeHost(plan, nodes, metadata)


class _FakeBmc:
    """A fake Node's BMC. It does as it is told, and switches nothing."""

    def __init__(self) -> None:
        self._on = True

    async def is_off(self) -> bool:
        return not self._on

    async def switch(self, *, on: bool, gently: bool = False) -> None:
        self._on = on


@dataclass(frozen=True)
class FakeFacts(Facts):
    settings: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class FakeHost:
    """A fake Node's host.

    It has the settings that its record names, and its Node stands for all the rest.
    """

    plan: Plan
    nodes: Nodes
    metadata: NodeMetadata
    written: dict[str, str] = field(default_factory=dict)  # settings that are not on record yet

    @property
    def _name(self) -> str:
        return self.plan.node.node_name or self.plan.node.key.name

    @property
    def _settings(self) -> dict[str, str]:
        return host_settings(self.plan.node, self.plan.cluster, self.plan.declared)

    async def connect(self) -> Mapping[str, str]:
        return {}

    async def inspect(self) -> Facts:
        bkenode, node = self.plan.node, self.nodes.cached(self._name)
        ours = node and node.owner == self.plan.owner and node.provider_id == bkenode.provider_id
        down = f"The fake host is down on request ({names.NOT_READY})."
        problem = down if bkenode.metadata.flag(names.NOT_READY) else ""
        return FakeFacts(
            self._name,
            Standing.JOINED if ours else Standing.UNMARKED,
            node.machine_id if node and not ours else "",
            health=Health(problem, boot_id=await self.boot_id()),
            settings=dict(self.written or _given(bkenode.record)),
        )

    async def boot_id(self) -> str:
        node = self.nodes.cached(self._name)
        return (node and node.boot_id) or "first"

    async def kubelet_keeps_running(self) -> bool:
        return False

    async def logs(self) -> str:
        return ""

    async def patches(self, *, max_age: float = math.inf, exclude: Sequence[str] = ()) -> Survey:
        """List the updates that its annotation names, until they are installed."""
        named = self.plan.node.pin(names.PENDING_PATCHES).replace(",", " ").split()
        held = tuple(name for name in named if is_among(name, exclude))
        has = {name: "2" if name in self._patched else "1" for name in named if name not in held}
        waiting = tuple(Patch(name, "1", "2", True) for name in has if name not in self._patched)
        return Survey(waiting, has, "no system", held_back=held)

    @property
    def _patched(self) -> list[str]:
        """The packages that it has got, since its annotation last changed."""
        node = self.nodes.cached(self._name)
        noted, _, left = (node.annotations.get(names.FAKE_PATCHES, "") if node else "").partition(
            ";"
        )
        named = noted.replace(",", " ").split()
        is_current = noted == self.plan.node.pin(names.PENDING_PATCHES)
        return [name for name in named if is_current and name not in left.split()]

    async def read_files(self, paths: Sequence[str]) -> Mapping[str, bytes]:
        return {}

    async def prepare(
        self, facts: Facts, report: Report, hooks: Callable[[], Awaitable[None]]
    ) -> None:
        await hooks()

    async def join(self, facts: Facts, credentials: Callable[[], Awaitable[Credentials]]) -> bool:
        await self.nodes.create(self._manifest(facts.node_name))
        return True

    def diff(self, facts: Facts) -> Changes:
        assert isinstance(facts, FakeFacts)
        if obstacle := self.plan.obstacle:
            return Changes(facts, obstacle=obstacle)
        needs = _NEEDS | {"profiles": self._needs_of_profiles()}
        parts = changed_parts(facts.settings, self._settings)
        return Changes(facts, tuple(Change(p, needs.get(p, Needs.NOTHING)) for p in parts))

    async def stage(self, changes: Changes, report: Report) -> Changes:
        return changes

    async def apply(self, changes: Changes) -> bool:
        if changes.patches:
            waiting = {each.package for each in (await self.patches()).waiting}
            left = " ".join(sorted(waiting - {each.package for each in changes.patches}))
            noted = self.plan.node.pin(names.PENDING_PATCHES) + (left and f";{left}")
            await self._tell_kubelet({names.FAKE_PATCHES: noted})
        elif not changes.kubelet:
            self.written.clear()
            self.written.update(self._settings)
        elif node := self.nodes.cached(self._name):
            previous = {names.FAKE_PREVIOUS_VERSION: node.kubelet_version}
            await self._tell_kubelet({names.FAKE_KUBELET_VERSION: changes.kubelet} | previous)
        return False

    async def end_change(self, *, keep: bool) -> None:
        if not keep:
            self.written.clear()
        node = self.nodes.cached(self._name)
        if node and (previous := node.annotations.get(names.FAKE_PREVIOUS_VERSION)):
            restored = {} if keep else {names.FAKE_KUBELET_VERSION: previous}
            await self._tell_kubelet({**restored, names.FAKE_PREVIOUS_VERSION: None})

    async def reboot(self) -> None:
        await self._tell_kubelet({names.FAKE_BOOT_ID: uuid.uuid4().hex})

    async def disconnect(self) -> None: ...

    async def adopt(self, facts: Facts) -> None: ...

    async def try_sandbox(self, facts: Facts) -> None: ...

    async def confirm_change(self) -> None: ...

    def pause_image(self, facts: Facts | None) -> str:
        return "pause"

    async def look_from_pod(self, uid: str, peer: str, resolves: bool) -> Mapping[str, str]:
        return {}

    async def run_hook(self, step: StepName, script: Script) -> None: ...

    async def use_servers(self, servers: Sequence[str]) -> None: ...

    async def restart_services(self) -> None: ...

    async def reset(self) -> None: ...

    def _needs_of_profiles(self) -> Needs:
        """Return the most that any item of its profiles needs to take effect.

        It has no list of what it was given before, so every item counts as changed.
        """
        items = self.plan.declared.items
        least = {"kubeletConfig": Needs.KUBELET_RESTART, "containerd": Needs.RUNTIME_RESTART}
        each = (max(NEEDS_OF_IMPACT[i.impact], least.get(i.kind, Needs.NOTHING)) for i in items)
        return max(each, default=Needs.NOTHING)

    async def _tell_kubelet(self, annotations: Mapping[str, str | None]) -> None:
        if node := self.nodes.cached(self._name):
            await self.nodes.change(node, lambda _: {"metadata": {"annotations": annotations}})

    def _manifest(self, name: str) -> Object:
        """Make the fake Node.

        It is complete from the start, so that finishing the join costs no second write.
        """
        plan, spec = self.plan, self.plan.node.spec
        capacity = (
            _CAPACITY | plan.cluster.kwok.capacity | (spec.kwok.capacity if spec.kwok else {})
        )
        return {
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {
                "name": name,
                "annotations": {
                    names.KWOK_NODE: "fake",
                    usage.PATH_ANNOTATION: usage.path_for(name),
                    "node.alpha.kubernetes.io/ttl": "0",
                    **{key: value for key, value in self.metadata.annotations.items() if value},
                },
                "labels": {
                    "type": "kwok",
                    "kubernetes.io/hostname": name,
                    "kubernetes.io/arch": "amd64",
                    "kubernetes.io/os": "linux",
                    "beta.kubernetes.io/arch": "amd64",
                    "beta.kubernetes.io/os": "linux",
                    **self.metadata.labels,
                },
            },
            "spec": {"providerID": plan.node.provider_id, "taints": self.metadata.taints},
            "status": {
                "capacity": capacity,
                "allocatable": capacity,
                "addresses": [
                    {"type": "InternalIP", "address": spec.ip},
                    {"type": "Hostname", "address": name},
                ],
                "nodeInfo": {"kubeletVersion": plan.version},
            },
        }


def _given(record: Record) -> Mapping[str, str]:
    """Return the settings that it has. An update that has come as far as its reboot is applied."""
    notes = record.disruption
    is_applied = notes and notes.boot_id and notes.stage is Stage.CHANGE
    return (is_applied and notes and notes.settings) or record.host.applied


async def _delay_or_fail_on_request(node: BKENode, state: State) -> None:
    """Wait or fail in a state, if an annotation asks for it. Changing one ends the attempt."""
    annotations = node.metadata.annotations
    linger, fail = (annotations.get(name, "") for name in (names.LINGER_IN, names.FAIL_IN))
    where, _, seconds = (part.strip() for part in linger.partition("="))
    states = [each.lower() for each in FAILED]
    if linger and (where.lower() not in states or not re.fullmatch(r"(\d+(\.\d+)?s?)?", seconds)):
        raise _misspelt(names.LINGER_IN, "STATE or STATE=SECONDS")
    if fail and fail.strip().lower() not in states:
        raise _misspelt(names.FAIL_IN, "STATE")
    if where.lower() == state.lower():
        await (asyncio.sleep(float(seconds.rstrip("s"))) if seconds else asyncio.Event().wait())
    if fail.strip().lower() == state.lower():
        raise Failure(Reason.REHEARSED, f"Failing on request; remove {names.FAIL_IN} to go on.")


def _misspelt(annotation: str, form: str) -> Failure:
    return Failure(Reason.REHEARSED, f"Write {annotation} as {form}, with {', '.join(FAILED)}.")
