"""Taking back the deletion of BKENodes. Kubernetes cannot, so each is let go and created again."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace

from bke_operator.admin.waiting import wait_until
from bke_operator.api import names
from bke_operator.api.base import Object, key_of
from bke_operator.api.errors import Error
from bke_operator.api.node import BKENode
from bke_operator.api.record import Purpose, Requests
from bke_operator.api.wording import listed
from bke_operator.kube.client import ApiError, Client, Conflict
from bke_operator.kube.resources import BKE_NODES

_SECONDS = 120
_SPENT = (names.CONFIRM_REMOVAL, names.FORCE_DRAIN, names.ABANDON_HOST)


def can_be_undeleted(node: BKENode) -> bool:
    """Tell whether a worker is deleted, its host not yet touched for that, and of no Machine."""
    disruption = node.record.disruption
    is_late = (
        disruption and disruption.purpose is Purpose.REMOVE and not disruption.can_be_cancelled
    )
    return node.deleting and node.record.joined and not (is_late or node.machine)


async def undelete(client: Client, nodes: Sequence[BKENode]) -> None:
    """Put BKENodes back as they were. Their hosts and Nodes go on running."""
    results = await asyncio.gather(*(_undelete(client, n) for n in nodes), return_exceptions=True)
    failed = {node.key.name: each for node, each in zip(nodes, results, strict=True) if each}
    if error := next(iter(failed.values()), None):
        if not isinstance(error, Error) or (isinstance(error, ApiError) and error.status == 403):
            raise error
        raise Error(
            f"{listed(failed)} could not be created again: {error}. No host is reset. Once those "
            "BKENodes are gone, apply their manifests"
        )


async def _undelete(client: Client, node: BKENode) -> None:
    retain = {"metadata": {"uid": node.metadata.uid}, "spec": {"deletionPolicy": "Retain"}}
    stored = await client.patch(BKE_NODES, node.key, retain)

    async def obstacle() -> str:
        found = await client.get(BKE_NODES, node.key)
        if found and found["metadata"]["uid"] == node.metadata.uid:
            return str(found.get("status", {}).get("message")) or "it is still there"
        try:
            await client.create(_anew(stored, node))
        except Conflict:  # its pool or a GitOps tool has been quicker
            return ""
        except ApiError as error:  # admission may still know the old one by its address
            return str(error)
        return ""

    await wait_until(f"BKENode {node.key} to be let go", obstacle, _SECONDS)


def _anew(stored: Object, node: BKENode) -> Object:
    record = replace(BKENode.model_validate(stored).record, requests=Requests(), disruption=None)
    given = stored["metadata"].get("annotations", {})
    annotations = {name: value for name, value in given.items() if not name.startswith(_SPENT)}
    metadata = key_of(stored)._asdict() | {
        "labels": stored["metadata"].get("labels", {}),
        "annotations": annotations | {names.NODE_RECORD: str(record)},
    }
    spec = stored["spec"] | {"deletionPolicy": node.spec.deletion_policy}
    spec = {name: value for name, value in spec.items() if value is not None}
    return {
        "apiVersion": names.API_VERSION,
        "kind": BKE_NODES.kind,
        "metadata": metadata,
        "spec": spec,
    }
