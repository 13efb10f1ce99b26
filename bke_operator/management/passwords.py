"""A BKENode's password, and the copies of it that tools leave in annotations."""

import json
import re
from collections.abc import Callable, Mapping

from bke_operator.api.base import Object, key_of
from bke_operator.kube.client import Client
from bke_operator.kube.resources import BKE_NODES


async def replace_password(client: Client, obj: Object, stored: str) -> Object:
    """Replace a BKENode's password by compare-and-swap, in the spec and in every copy."""
    key, before = key_of(obj), obj["metadata"]
    metadata = {
        "resourceVersion": before["resourceVersion"],
        "annotations": scrubbed(before.get("annotations", {}), stored),
    }
    obj = await client.patch(BKE_NODES, key, {"metadata": metadata, "spec": {"password": stored}})
    owners = before.get("managedFields")
    if owners and owners != obj["metadata"].get("managedFields"):
        # As the field's owner we would be in conflict with the user's next server-side apply.
        # Admission spares a rotation this second step, but does not see the operator's patches.
        restored = {"uid": before["uid"], "managedFields": owners}
        obj = await client.patch(BKE_NODES, key, {"metadata": restored})
    return obj


def scrubbed(
    annotations: Mapping[str, str],
    stored: str,
    given: str = "",
    tidy: Callable[[Object], Object] = dict,
) -> dict[str, str]:
    """Return the annotations that have to change, so that they hold no password but the stored one.

    kubectl and other tools keep a JSON copy of the manifest. A server-side apply takes over only
    the fields in which that copy agrees with the object, so a placeholder would not do, and its
    spec goes through `tidy` as the object's did. In other text, such as a recorded command line,
    the password as it was `given` is replaced where it follows the word.
    """

    def in_copy(manifest: Object) -> Object:
        spec, metadata = manifest["spec"], manifest.get("metadata")
        tidied = tidy(spec)
        spec = {name: tidied.get(name, value) for name, value in spec.items()}
        if spec.get("password") not in ("", None):
            spec["password"] = stored
        if isinstance(metadata, dict) and isinstance(inner := metadata.get("annotations"), dict):
            inner = inner | scrubbed(inner, stored, given, tidy)
            manifest = manifest | {"metadata": metadata | {"annotations": inner}}
        return manifest | {"spec": spec}

    def rewritten(text: str) -> str:
        if manifest := _manifest_in(text):
            if (clean := in_copy(manifest)) == manifest:
                return text
            return json.dumps(clean, separators=(",", ":"), ensure_ascii=False) + "\n"
        if not given or given == stored or "password" not in text:
            return text
        spellings = (json.dumps(given), json.dumps(given, ensure_ascii=False), f'"{given}"')
        forms = [*(quoted[1:-1] for quoted in spellings), given.replace("'", "''")]
        lead = r"""(password["']?\s*(?:[:=]|,\s*"value"\s*:)\s*["']?)"""
        value = f"(?:{'|'.join(map(re.escape, forms))})(?=$|[\\s\"',}}])"
        return re.sub(lead + value, lambda match: match[1] + stored, text)

    texts = ((name, text) for name, text in annotations.items() if isinstance(text, str))
    return {name: new for name, text in texts if (new := rewritten(text)) != text}


def _manifest_in(text: str) -> Object | None:
    try:
        found = json.loads(text)
    except (ValueError, RecursionError):
        return None
    return found if isinstance(found, dict) and isinstance(found.get("spec"), dict) else None
