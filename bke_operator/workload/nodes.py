"""Nodes: what we keep of them, and how we change them.

A kubelet can write nearly all of its Node. So texts are cut short, and nothing that we have done is
read from there.
"""

import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import lru_cache
from typing import Self

from bke_operator.api import names
from bke_operator.api.base import Key, Object
from bke_operator.api.errors import Failure
from bke_operator.api.states import Reason
from bke_operator.kube.cache import Cache
from bke_operator.kube.client import Client, Conflict
from bke_operator.kube.resources import NODES

_OUR_ANNOTATIONS = (
    *(names.KWOK_NODE, names.NOT_READY, names.FAKE_KUBELET_VERSION, names.FAKE_PREVIOUS_VERSION),
    *(names.CORDONED_FOR, names.DISRUPTED_FOR, names.NO_SCALE_DOWN, names.SHIELDED),
    *(names.NODE_RECORD, names.FAKE_PATCHES),
)
LIFECYCLE = ("MaintenancePlanned", "MaintenanceInProgress", "DrainInProgress", "Drained")
OUR_REASON = "BKEOperator"
_BLIP = (timedelta(minutes=1), timedelta(minutes=5))  # then Kubernetes itself evicts the Pods
_PRESSURES = ("MemoryPressure", "DiskPressure", "PIDPressure")


@dataclass(frozen=True, slots=True)
class Node:
    """What is kept of a Node. A heartbeat changes nothing here, and so wakes no reconciler."""

    name: str
    uid: str
    labels: Mapping[str, str]
    annotations: Mapping[str, str]
    taints: tuple[Object, ...]
    provider_id: str
    unschedulable: bool
    ready: bool
    trouble: str  # why it is not Ready
    down_since: str  # empty if it is Ready, or does not say
    kubelet_version: str
    machine_id: str
    boot_id: str
    volumes: tuple[str, ...]  # those that are attached
    allocatable: Mapping[str, str]
    pressure: bool  # it is short of memory, disk or PIDs
    conditions: Mapping[str, str]  # the status of each, by its type
    heartbeat: str = field(compare=False)
    resource_version: str = field(compare=False)
    our_conditions: tuple[str, ...] = ()

    @classmethod
    def of(cls, obj: Object) -> Self:
        metadata, spec, status = obj["metadata"], obj.get("spec", {}), obj.get("status", {})
        annotations, info = metadata.get("annotations", {}), status.get("nodeInfo", {})
        conditions = {each["type"]: each for each in status.get("conditions", ())}
        ready = conditions.get("Ready", {})
        is_ready = ready.get("status") == "True"
        return cls(
            name=metadata["name"],
            uid=metadata["uid"],
            labels={sys.intern(k): sys.intern(v) for k, v in metadata.get("labels", {}).items()},
            annotations={
                name: annotations[name][:65536] for name in _OUR_ANNOTATIONS if name in annotations
            },
            taints=tuple(spec.get("taints", ())),
            provider_id=spec.get("providerID", ""),
            unschedulable=spec.get("unschedulable", False),
            ready=is_ready,
            trouble="" if is_ready else ready.get("message", "")[:500],
            down_since="" if is_ready else ready.get("lastTransitionTime") or "",
            kubelet_version=info.get("kubeletVersion", "")[:128],
            machine_id=info.get("machineID", "")[:512],
            boot_id=info.get("bootID", "")[:64],
            volumes=tuple(each["name"][:200] for each in status.get("volumesAttached", ())[:256]),
            allocatable=_shared(tuple(status.get("allocatable", {}).items())[:64]),
            pressure=any(conditions.get(kind, {}).get("status") == "True" for kind in _PRESSURES),
            conditions=_shared(
                tuple((k[:316], c.get("status", "")[:8]) for k, c in conditions.items())[:64]
            ),
            heartbeat=ready.get("lastHeartbeatTime") or "",
            resource_version=metadata["resourceVersion"],
            our_conditions=tuple(
                kind for kind in LIFECYCLE if conditions.get(kind, {}).get("reason") == OUR_REASON
            ),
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

    def may_serve(self, asked: datetime, now: datetime) -> bool:
        """Tell whether its Pods still count, for work that was `asked` for at that time.

        They do not if it was down by then. A later outage may be a blip, and has to last first.
        """
        if self.ready or not self.down_since:
            return self.ready
        since, (shortest, longest) = datetime.fromisoformat(self.down_since), _BLIP
        return since > asked and now - since < min(max(since - asked, shortest), longest)


@lru_cache(maxsize=64)  # most Nodes have the same
def _shared(pairs: tuple[tuple[str, str], ...]) -> Mapping[str, str]:
    return dict(pairs)


class Nodes:
    def __init__(self, client: Client) -> None:
        self._client = client
        self.cache = Cache(client, NODES, Node.of)
        self.by_provider_id = self.cache.index(lambda node: filter(None, [node.provider_id]))
        self.by_machine_id = self.cache.index(lambda node: filter(None, [node.machine_id]))

    def cached(self, name: str) -> Node | None:
        return self.cache.get(Key("", name))

    def all(self) -> list[Node]:
        return self.cache.values()

    async def catch_up_with(self, written: Node) -> None:
        await self.cache.catch_up(written.key, written.resource_version)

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
        """Patch a Node by compare-and-swap, again while it is the same Node with the same owner."""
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
