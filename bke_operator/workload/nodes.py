"""Nodes: what we keep of them, what we want of them, and how we change them."""

import json
import sys
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Self

from bke_operator.api import names
from bke_operator.api.base import Key, Object
from bke_operator.api.errors import Failure
from bke_operator.api.states import Reason
from bke_operator.kube.cache import Cache
from bke_operator.kube.client import Client, Conflict
from bke_operator.kube.resources import NODES

_OUR_ANNOTATIONS = (names.KWOK_NODE, names.NOT_READY, names.FAKE_KUBELET_VERSION)


@dataclass(frozen=True, slots=True)
class Record:
    """What we did to a Node, kept in an annotation on it so that it outlives a restore."""

    joined: bool = False  # every step of the join is done
    labels: tuple[str, ...] = ()  # the keys that we set
    taints: tuple[str, ...] = ()  # KEY:EFFECT of those that we set
    cordoned: bool = False  # by us
    version: str = ""  # the BKECluster's kubernetesVersion that the Node has been held against
    upgrading: str = ""  # to this version
    packaged: bool = False  # an upgrade found that a package manager owns the kubelet

    @classmethod
    def parse(cls, text: str) -> Self:
        try:
            stored = json.loads(text)
            blank = asdict(cls())
            return cls(**{name: type(blank[name])(stored[name]) for name in blank.keys() & stored})
        except (ValueError, TypeError):
            return cls()

    def __str__(self) -> str:
        fields = {name: value for name, value in asdict(self).items() if value}
        return json.dumps({"format": 1, **fields}, separators=(",", ":"))


@dataclass(frozen=True, slots=True)
class Node:
    """A heartbeat changes nothing here, and so wakes nobody."""

    name: str
    uid: str
    labels: Mapping[str, str]
    annotations: Mapping[str, str]
    taints: tuple[Object, ...]
    record: Record
    provider_id: str
    unschedulable: bool
    ready: bool
    trouble: str  # why it is not Ready
    kubelet_version: str
    machine_id: str
    volumes: tuple[str, ...]
    resource_version: str = field(compare=False)

    @classmethod
    def of(cls, obj: Object) -> Self:
        metadata, spec, status = obj["metadata"], obj.get("spec", {}), obj.get("status", {})
        annotations, info = metadata.get("annotations", {}), status.get("nodeInfo", {})
        ready = {each["type"]: each for each in status.get("conditions", ())}.get("Ready", {})
        is_ready = ready.get("status") == "True"
        return cls(
            name=metadata["name"],
            uid=metadata["uid"],
            labels={sys.intern(k): sys.intern(v) for k, v in metadata.get("labels", {}).items()},
            annotations={
                name: annotations[name] for name in _OUR_ANNOTATIONS if name in annotations
            },
            taints=tuple(spec.get("taints", ())),
            record=Record.parse(annotations.get(names.NODE_RECORD, "{}")),
            provider_id=spec.get("providerID", ""),
            unschedulable=spec.get("unschedulable", False),
            ready=is_ready,
            trouble="" if is_ready else ready.get("message", ""),
            kubelet_version=info.get("kubeletVersion", ""),
            machine_id=info.get("machineID", ""),
            volumes=tuple(volume["name"] for volume in status.get("volumesAttached", ())),
            resource_version=metadata["resourceVersion"],
        )

    @property
    def key(self) -> Key:
        return Key("", self.name)

    @property
    def owner(self) -> str:
        return self.labels.get(names.OWNER_LABEL, "")

    @property
    def is_fake(self) -> bool:
        return self.annotations.get(names.KWOK_NODE) == "fake"

    @property
    def is_control_plane(self) -> bool:
        return any(label in self.labels for label in names.CONTROL_PLANE_LABELS)


@dataclass(frozen=True)
class Look:
    """The labels, taints and annotations (None: absent) that a Node should have."""

    labels: Mapping[str, str]
    taints: tuple[Object, ...]
    annotations: Mapping[str, str | None]

    def noted_in(self, record: Record) -> Record:
        taints = tuple(sorted(map(_taint_id, self.taints)))
        return replace(record, labels=tuple(sorted(self.labels)), taints=taints)

    def patch_for(self, node: Node, record: Record | None = None) -> Object:
        """What is missing or left over, or nothing. What others have set stays."""
        labels: dict[str, str | None] = {k: None for k in node.record.labels if k in node.labels}
        labels |= self.labels
        labels = {key: value for key, value in labels.items() if node.labels.get(key) != value}
        annotations = {k: v for k, v in self.annotations.items() if node.annotations.get(k) != v}
        if (noted := self.noted_in(record or node.record)) != node.record:
            annotations[names.NODE_RECORD] = str(noted)
        ours = {*node.record.taints, *noted.taints}
        present = {_taint_id(t): t.get("value", "") for t in node.taints if _taint_id(t) in ours}
        spec = {}
        if present != {_taint_id(taint): taint.get("value", "") for taint in self.taints}:
            spec["taints"] = [*(t for t in node.taints if _taint_id(t) not in ours), *self.taints]
        if not (labels or annotations or spec):
            return {}
        return {"metadata": {"labels": labels, "annotations": annotations}, "spec": spec}


def cordon(node: Node, upgrading: str = "") -> Object:
    """A cordon that was there before is not ours to lift later."""
    ours = node.record.cordoned or not node.unschedulable
    return _recorded(node, replace(node.record, cordoned=ours, upgrading=upgrading), True)


def uncordon(node: Node, record: Record | None = None) -> Object:
    settled = replace(record or node.record, cordoned=False, upgrading="")
    return _recorded(node, settled, node.unschedulable and not node.record.cordoned)


def _recorded(node: Node, record: Record, unschedulable: bool) -> Object:
    if (record, unschedulable) == (node.record, node.unschedulable):
        return {}
    return {
        "metadata": {"annotations": {names.NODE_RECORD: str(record)}},
        "spec": {"unschedulable": unschedulable or None},
    }


def _taint_id(taint: Object) -> str:
    return f"{taint['key']}:{taint['effect']}"


class Nodes:
    def __init__(self, client: Client) -> None:
        self._client = client
        self.cache = Cache(client, NODES, Node.of)
        self.by_provider_id = self.cache.index(lambda node: filter(None, [node.provider_id]))
        self.by_machine_id = self.cache.index(lambda node: filter(None, [node.machine_id]))

    def cached(self, name: str) -> Node | None:
        return self.cache.get(Key("", name))

    async def live(self, name: str) -> Node | None:
        obj = await self._client.get(NODES, Key("", name))
        return self.cache.remember(obj) if obj else None

    async def until(self, name: str, holds: Callable[[Node], bool]) -> Node:
        node = await self.cache.until(Key("", name), lambda node: bool(node and holds(node)))
        assert node
        return node

    async def create(self, obj: Object) -> Node:
        return self.cache.remember(await self._client.create(obj))

    async def change(self, node: Node, patch_for: Callable[[Node], Object]) -> Node:
        """Compare and swap, again and again while it is the same Node with the same owner."""
        while patch := patch_for(node):
            patch["metadata"]["resourceVersion"] = node.resource_version
            try:
                obj = await self._client.patch(NODES, Key("", node.name), patch)
                return self.cache.remember(obj)
            except Conflict:
                fresh = await self.live(node.name)
            if not fresh or (fresh.uid, fresh.owner) != (node.uid, node.owner):
                raise Failure(Reason.API_ERROR, f"Node {node.name} was replaced meanwhile.")
            node = fresh
        return node

    async def delete(self, node: Node) -> None:
        await self._client.delete(NODES, Key("", node.name), uid=node.uid)
