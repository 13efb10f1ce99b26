"""A BKENode's password, and the copies of it that tools leave in annotations."""

import json
from collections.abc import Mapping

from bke_operator.api.base import Object, key_of
from bke_operator.kube.client import Client
from bke_operator.kube.resources import BKE_NODES


async def replace_password(client: Client, obj: Object, stored: str) -> Object:
    """Compare and swap, in the spec and in every copy."""
    metadata = {
        "resourceVersion": obj["metadata"]["resourceVersion"],
        "annotations": scrubbed(obj["metadata"].get("annotations", {}), stored),
    }
    patch = {"metadata": metadata, "spec": {"password": stored}}
    return await client.patch(BKE_NODES, key_of(obj), patch)


def scrubbed(annotations: Mapping[str, str], stored: str) -> dict[str, str]:
    """Annotations that hold a copy of the manifest, with the stored password in place of theirs.

    kubectl and other tools keep such a copy. A placeholder would not do: a later server-side
    apply reads the copy, and would take the placeholder for a value.
    """
    changed = {}
    for name, text in annotations.items():
        try:
            manifest = json.loads(text)
            password = manifest["spec"]["password"]
        except (ValueError, LookupError, TypeError):
            continue
        if password not in (stored, "", None):
            manifest["spec"]["password"] = stored
            changed[name] = json.dumps(manifest, separators=(",", ":"), ensure_ascii=False) + "\n"
    return changed
