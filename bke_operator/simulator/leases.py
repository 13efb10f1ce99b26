"""Node Leases: each is a fake Node's heartbeat, and the lock that says who plays its kubelet."""

import logging
import time
import zlib
from dataclasses import dataclass, field
from typing import Self

from bke_operator.api import names
from bke_operator.api.base import Key, Object
from bke_operator.kube import leases
from bke_operator.kube.cache import Cache
from bke_operator.kube.client import Client
from bke_operator.kube.queue import Queue
from bke_operator.kube.resources import LEASES, NODES

log = logging.getLogger(__name__)

NAMESPACE = "kube-node-lease"
HOLDER = names.SIMULATOR  # the same in every process, so that a restart need not wait its turn
BEATS = 50  # in a quarter of a Lease's duration, which is the longest time between two renewals


@dataclass(frozen=True, slots=True)
class Lease:
    """What is kept of a Node's Lease. A mere renewal leaves it equal, and so wakes no listener."""

    holder: str
    node_uid: str
    renewed: float = field(compare=False)
    seconds: int
    transitions: int = field(compare=False)
    version: str = field(compare=False)

    @classmethod
    def read(cls, obj: Object) -> Self:
        spec, owners = obj["spec"], obj["metadata"].get("ownerReferences")
        return cls(
            holder=spec.get("holderIdentity", ""),
            node_uid=owners[0]["uid"] if owners else "",
            renewed=leases.renewed_at(obj).timestamp(),
            seconds=spec.get("leaseDurationSeconds", 0),
            transitions=spec.get("leaseTransitions", 0),
            version=obj["metadata"]["resourceVersion"],
        )


def seconds_to_wait(lease: Lease | None, node_uid: str, seconds: int, now: float) -> float:
    """Return the seconds until we should write the Lease. Zero or less means now."""
    if lease is None or not lease.holder:
        return 0
    if lease.holder != HOLDER:
        return lease.renewed + lease.seconds - now
    if lease.node_uid != node_uid:  # left by an earlier Node of this name
        return 0
    # Renewals fall on a common beat, since a batch costs every process less than a trickle.
    # Each Node has its own pace, so that those made together do not renew together for ever.
    beat, pace = seconds / 4 / BEATS, BEATS - zlib.crc32(node_uid.encode()) % 5
    return (lease.renewed // beat + pace) * beat - now


class Leases:
    def __init__(self, client: Client, nodes: Cache[Object | None], seconds: int) -> None:
        self._client, self._nodes, self._seconds = client, nodes, seconds
        self.cache = Cache(client, LEASES, Lease.read, NAMESPACE)
        self.queue = Queue("lease")
        self.cache.listeners.append(lambda key, *_: self.queue.add(Key("", key.name)))
        nodes.listeners.append(lambda key, *_: self.queue.add(key))

    def served(self, name: str) -> Object | None:
        """Return the Node, if it is fake and its Lease is ours.

        No other, nor its Pods, is touched.
        """
        lease = self.cache.get(Key(NAMESPACE, name))
        return self._nodes.get(Key("", name)) if lease and lease.holder == HOLDER else None

    async def reconcile(self, key: Key) -> float | None:
        node, lease = self._nodes.get(key), self.cache.get(Key(NAMESPACE, key.name))
        if node is None:
            return None  # the garbage collector removes the Lease with its Node
        if lease and lease.holder == key.name:
            # Only a real kubelet signs with its Node's name. That it is down makes no Node fake.
            log.debug("Node %s has KWOK's annotation, but also a real kubelet", key)
            return None
        uid = node["metadata"]["uid"]
        if seconds_to_wait(lease, uid, self._seconds, time.time()) <= 0:
            lease = await self._hold(node, lease)
        return seconds_to_wait(lease, uid, self._seconds, time.time())

    async def _hold(self, node: Object, lease: Lease | None) -> Lease:
        name, uid = node["metadata"]["name"], node["metadata"]["uid"]
        owner = {"apiVersion": NODES.api_version, "kind": NODES.kind, "name": name, "uid": uid}
        version = lease.version if lease else ""
        wanted = leases.lease(Key(NAMESPACE, name), HOLDER, version, self._seconds)
        wanted["metadata"]["ownerReferences"] = [owner]
        if lease is None:
            return self.cache.remember(await self._client.create(wanted))
        wanted["metadata"]["managedFields"] = [{}]  # none: tracking them is a fifth of the cost
        wanted["spec"]["leaseTransitions"] = lease.transitions + (lease.holder != HOLDER)
        held = self.cache.remember(await self._client.replace(LEASES, wanted))
        if lease.holder != HOLDER:
            log.info("took over Node %s from %s", name, lease.holder or "nobody")
        return held
