"""Reading, merging and comparing the status of Nodes and Pods."""

from datetime import datetime
from typing import Any

from bke_operator.api.base import Object, timestamp
from bke_operator.kube.pod_resources import condition_of

_LISTS_BY_TYPE = ("conditions", "addresses")


def is_true(status: Object, kind: str) -> bool:
    return condition_of(status, kind).get("status") == "True"


def merged(base: Object, overlay: Object) -> Object:
    """Merge as a strategic merge patch would: conditions and addresses go by type.

    A value of None removes its key.
    """
    result = dict(base)
    for name, value in overlay.items():
        if value is None:
            result.pop(name, None)
        elif isinstance(value, dict):
            result[name] = merged(base.get(name) or {}, value)
        elif name in _LISTS_BY_TYPE:
            new = {entry["type"]: entry for entry in value}
            old = base.get(name) or ()
            kept = [merged(entry, new.get(entry["type"], {})) for entry in old]
            known = {entry["type"] for entry in old}
            result[name] = kept + [merged({}, new[kind]) for kind in new if kind not in known]
        else:
            result[name] = value
    return result


def staged(status: Object, overlay: Object) -> Object:
    """Merge a Stage's status. A condition that it turns loses the reason of its former state."""
    turned = [
        {"type": entry["type"], "reason": None, "message": None}
        for entry in overlay.get("conditions", ())
        if entry["status"] != condition_of(status, entry["type"]).get("status")
    ]
    return merged(merged(status, {"conditions": turned}) if turned else status, overlay)


def dated(status: Object, before: Object, now: datetime) -> Object:
    """Date the conditions, keeping the date of each whose status has not changed."""

    def date(new: Object) -> Object:
        old = condition_of(before, new["type"])
        if old.get("status") != new["status"]:
            return new | {"lastTransitionTime": timestamp(now)}
        return new | {"lastTransitionTime": old.get("lastTransitionTime")}

    return status | {"conditions": [date(entry) for entry in status["conditions"]]}


def changes(old: Object, new: Object) -> Object:
    """Return the merge patch from one to the other.

    It is empty if the API server would see no change.
    """
    patch: Object = {name: None for name in old if name not in new and _plain(old[name])}
    for name, value in new.items():
        if value == old.get(name) or _plain(value) == _plain(old.get(name)):
            continue
        nested = isinstance(value, dict) and isinstance(old.get(name), dict)
        patch[name] = changes(old[name], value) if nested else value
    return patch


def _plain(value: Any) -> Any:
    """Return a value without its empty parts, which the API server adds and drops as it likes."""
    if isinstance(value, dict):
        return {name: kept for name, inner in value.items() if (kept := _plain(inner))} or None
    if isinstance(value, list):
        return [_plain(inner) for inner in value] or None
    return value or None
