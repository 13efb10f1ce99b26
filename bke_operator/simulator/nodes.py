"""Reports the status of the fake Nodes whose Lease we hold."""

import logging
from datetime import UTC, datetime

from bke_operator.api.base import Key, Object
from bke_operator.kube import usage
from bke_operator.kube.cache import Cache
from bke_operator.kube.client import Client
from bke_operator.kube.pod_resources import condition_of
from bke_operator.kube.queue import Queue
from bke_operator.kube.resources import NODES
from bke_operator.simulator.leases import Leases
from bke_operator.simulator.node_status import Endpoint, is_fake, node_status
from bke_operator.simulator.stages import Stages
from bke_operator.simulator.status import changes
from bke_operator.telemetry import subject

log = logging.getLogger(__name__)


def fake_node(node: Object) -> Object | None:
    """Return what is cached of a Node. Of a real one, that is nothing."""
    if not is_fake(node):
        return None
    kept = ("name", "uid", "creationTimestamp", "labels", "annotations")
    return {
        "metadata": {part: node["metadata"].get(part, {}) for part in kept},
        "spec": {"podCIDR": node["spec"].get("podCIDR", "")},
        "status": node["status"],
    }


class Nodes:
    def __init__(
        self,
        client: Client,
        cache: Cache[Object | None],
        leases: Leases,
        stages: Stages,
        endpoint: Endpoint | None = None,
    ) -> None:
        self._client, self._cache, self._leases, self._stages = client, cache, leases, stages
        self._endpoint, self._version = endpoint, ""
        self.queue = Queue("node")
        cache.listeners.append(lambda key, *_: self.queue.add(key))
        leases.cache.listeners.append(lambda key, *_: self.queue.add(Key("", key.name)))
        stages.cache.listeners.append(lambda *_: self._add_all())

    async def reconcile(self, key: Key) -> float | None:
        subject.set(key.name)
        if not self._version:  # for Nodes that were made without one
            self._version = (await self._client.request("GET", "/version"))["gitVersion"]
        if (node := self._leases.served(key.name)) is None:
            self._stages.forget(key)
            return None
        cue, before, uid = self._stages.cue(NODES, node), node["status"], node["metadata"]["uid"]
        if cue.delete:
            log.debug("deleting the Node, as its Stage says")
            await self._client.delete(NODES, key, uid=uid)
            return None
        if cue.holds_start and condition_of(before, "Ready").get("status", "Unknown") == "Unknown":
            return cue.wait
        status = node_status(node, cue.status, self._version, datetime.now(UTC))
        metadata: Object = {"uid": uid}
        if self._endpoint:
            status = self._endpoint.told_in(status)
            if usage.PATH_ANNOTATION not in node["metadata"]["annotations"]:
                metadata["annotations"] = {usage.PATH_ANNOTATION: usage.path_for(key.name)}
        if (patch := changes(before, status)) or "annotations" in metadata:
            log.debug("reporting %s", ", ".join(patch))
            await self._report(key, metadata, patch)
        return cue.wait

    async def _report(self, key: Key, metadata: Object, patch: Object) -> None:
        """Patch a Node's status.

        Only its UID has to match: several controllers write to a new Node, and all would conflict.
        """
        if "conditions" in patch:  # these merge by type, so a field that is gone must be named
            patch["conditions"] = [
                {"reason": "", "message": ""} | entry for entry in patch["conditions"]
            ]
        if "addresses" in patch:  # a Node may have two of one type, which cannot merge by type
            patch["addresses"] = [*patch["addresses"], {"$patch": "replace"}]
        body = {"metadata": metadata, "status": patch}
        self._cache.remember(await self._client.patch(NODES, key, body, "status", strategic=True))

    def _add_all(self) -> None:
        for key in self._cache.keys():  # noqa: SIM118 (a Cache is no dictionary)
            self.queue.add(key)
