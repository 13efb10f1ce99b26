"""Events, as a kubelet records them."""

import logging
import time
from datetime import UTC, datetime

from bke_operator.api import names
from bke_operator.api.base import Object, timestamp
from bke_operator.kube.client import ApiError, Client
from bke_operator.kube.resources import EVENTS, Resource

log = logging.getLogger(__name__)


async def record(
    client: Client, resource: Resource, obj: Object, reason: str, message: str, *, warn: bool
) -> None:
    """Record an event. It is a courtesy: one that cannot be written is logged and dropped."""
    metadata, now = obj["metadata"], timestamp(datetime.now(UTC))
    subject = {part: metadata[part] for part in ("namespace", "name", "uid") if part in metadata}
    event = {
        "apiVersion": EVENTS.api_version,
        "kind": EVENTS.kind,
        "metadata": {
            "namespace": metadata.get("namespace", "default"),
            "name": f"{metadata['name'][:230].rstrip('.-')}.{time.time_ns():x}",  # sorts by time
        },
        "involvedObject": {"apiVersion": resource.api_version, "kind": resource.kind, **subject},
        "type": "Warning" if warn else "Normal",
        "reason": reason,
        "message": message,
        "source": {"component": names.SIMULATOR},
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    }
    try:
        await client.create(event)
    except ApiError as error:
        log.warning("cannot record %s on %s: %s", reason, metadata["name"], error)
