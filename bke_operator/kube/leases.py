"""Lease objects."""

from datetime import UTC, datetime

from bke_operator.api.base import Key, Object
from bke_operator.kube.resources import LEASES


def lease(key: Key, holder: str, version: str = "", seconds: int | None = None) -> Object:
    """Make a Lease that is renewed now.

    With a `version`, it can replace only the Lease of that version.
    """
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
    return {
        "apiVersion": LEASES.api_version,
        "kind": LEASES.kind,
        "metadata": {**key._asdict(), "resourceVersion": version},
        "spec": {"holderIdentity": holder, "renewTime": now, "leaseDurationSeconds": seconds},
    }


def renewed_at(obj: Object) -> datetime:
    return datetime.fromisoformat(obj["spec"].get("renewTime") or "1970-01-01T00:00:00Z")
