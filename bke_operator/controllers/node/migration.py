"""Bringing a BKENode that an earlier release, or BKE, stored up to what admission now makes."""

import json
import logging
import re
from dataclasses import replace

from bke_operator.api import names, sealing
from bke_operator.api.base import Object
from bke_operator.api.node import BKENode
from bke_operator.api.record import Disruption, HostRecord, Purpose, Record, Stage, Stop
from bke_operator.api.sealing import SealError
from bke_operator.api.states import Reason, State
from bke_operator.api.versions import is_version
from bke_operator.controllers.context import Context
from bke_operator.controllers.worker import probing
from bke_operator.controllers.worker.observation import Observation
from bke_operator.kube.resources import BKE_NODES
from bke_operator.management.passwords import replace_password

log = logging.getLogger(__name__)


async def migrate(context: Context, seen: Observation) -> bool:
    """Migrate the BKENode, and return whether that has changed it."""
    node, password = seen.node, seen.node.spec.password
    if node.lacks_record and seen.info:
        await context.store.change_record(node, lambda _: record_from_node(seen))
        return True
    if node.deleting:
        return False
    if stop := _stop_from_status(seen):
        await context.store.change_record(
            node, lambda old: replace(old, disruption=None, stops=(stop,))
        )
        return True
    await context.claims.ensure(node)
    if names.FINALIZER not in node.metadata.finalizers:
        finalizers = [*node.metadata.finalizers, names.FINALIZER]
        await context.store.patch(node, {"finalizers": finalizers}, exact=True)
        return True
    if context.keys.migrate and password and not sealing.looks_sealed(password):
        return await _seal(context, node)
    return False


def record_from_node(seen: Observation) -> Record:
    """Read format 1, a JSON object in an annotation of the Node, which its kubelet can write.

    So what it says counts only as far as the BKENode bears it out. Its lists of labels and taints
    never do: we own those that the specs name.
    """
    node, status = seen.ours, seen.node.status
    if not node:
        return Record()
    old = _format_1(node.name, node.annotations.get(names.NODE_RECORD, "{}"))
    failure = status.last_failure
    upgrading = State.UPGRADING in (status.state, failure and failure.during)
    # Under a pause the state follows the Node, and only the steps tell of the drain.
    interrupted = upgrading or (seen.paused and bool(status.step_seconds.keys() & {"Check"}))
    target = _version(old.get("upgrading")) if interrupted or seen.node.deleting else ""
    cordoned = node.uid if old.get("cordoned") is True else ""
    disruption = None
    if seen.node.deleting:
        if target or node.unschedulable:
            disruption = Disruption(Purpose.REMOVE, Stage.TAKE_OUT, drains=True, cordoned=cordoned)
    elif target:
        disruption = Disruption(
            Purpose.UPGRADE, Stage.CHANGE, drains=True, cordoned=cordoned, version=target
        )
    elif upgrading:
        disruption = Disruption(Purpose.UPGRADE, Stage.PREPARE)
    host = HostRecord(
        version=_version(old.get("version")) if "joined" in old else seen.version,
        packaged=old.get("packaged") is True,
        login=probing.login(seen),
    )
    joined = old.get("joined") is True or bool(status.node_ref)
    return seen.metadata.noted_in(Record(joined, host=host, disruption=disruption))


def _stop_from_status(seen: Observation) -> Stop | None:
    """Find a change that was rolled back. Formats 1 and 2 knew that only by a kept turn."""
    record, failure = seen.node.record, seen.node.status.last_failure
    if not (failure and record.disruption) or record.disruption.stage is not Stage.PREPARE:
        return None
    if record.disruption.granted_at or record.stops:
        return None
    if failure.reason not in (Reason.UPDATE_FAILED, Reason.UPGRADE_FAILED):
        return None
    cause = re.sub(r" The previous \w+ \w+ back\.$", "", failure.message)
    return Stop(record.disruption.purpose, failure.inputs, cause[:2000]) if failure.inputs else None


def _format_1(node: str, text: str) -> Object:
    try:
        return dict(json.loads(text))
    except (ValueError, TypeError, RecursionError):
        log.warning("ignoring the annotation %s of Node %s: it is damaged", names.NODE_RECORD, node)
        return {}


def _version(value: object) -> str:
    return value if isinstance(value, str) and is_version(value) else ""


async def _seal(context: Context, node: BKENode) -> bool:
    client, keys, password = context.client, context.keys, node.spec.password
    try:
        if sealing.looks_like_bke(password):  # otherwise BKE has failed to encrypt it
            password = await keys.open_bke(password)
    except SealError as error:
        log.warning("the password %s", error)
        return False
    obj = await client.get(BKE_NODES, node.key)  # the cache lacks kubectl's copy of it
    if obj and obj["metadata"]["resourceVersion"] == node.metadata.resource_version:
        obj = await replace_password(client, obj, await keys.seal(password, node))
    return bool(obj and context.inventory.nodes.remember(obj))
