"""Reading format 3 of a BKENode's record. It is stored as format 4 when it next changes."""

from bke_operator.api.base import Object

_STAGES = {
    "Granted": "Prepare",
    "Draining": "TakeOut",
    "Drained": "Hold",
    "Changing": "Change",
    "Verifying": "Verify",
    "RollingBack": "Undo",
    "Reset": "Verify",
    "Recovering": "Settle",
}


def as_format_4(stored: Object) -> Object:
    """Convert a record of format 3 to format 4.

    Raise LookupError, TypeError or AttributeError for one that is damaged.
    """
    new, requests = dict(stored), dict(stored.get("requests", {}))
    asked = [name for name in ("Update", "Reboot", "Patch") if requests.pop(name.lower(), False)]
    new["requests"] = requests | {"inherited": asked}
    if stop := new.pop("stop", None):
        cause = stop.get("rolled_back", "")
        new["stops"] = [{"purpose": stop["purpose"], "inputs": stop["inputs"], "cause": cause}]
    if delay := new.pop("delay", None):
        new["delays"] = [delay]
    if "take-over" in (host := stored.get("host", {})).get("applied", ()):
        # That release left out values which equal our defaults. They are not drift to put back.
        new["host"] = host | {"in_order": False}
    if disruption := stored.get("disruption"):
        new["disruption"] = _disruption(dict(disruption))
    return new


def _disruption(old: Object) -> Object:
    purpose, phase = old["purpose"], old.pop("phase")
    if purpose == "Repair" and phase == "Changing" and not old.get("switching"):
        phase = "Recovering"  # nothing tells whether its command was sent, so it is not repeated
    if phase == "Recovering":
        old |= {"version": "", "settings": {}}  # the previous files are gone
    return old | {
        "stage": _STAGES[phase],
        "drains": phase != "Granted" and (purpose not in ("Update", "Repair") or _has_drained(old)),
        "reboot_sent": bool(old.get("boot_id")),
        "resets": purpose == "Remove" and phase in ("Changing", "Reset"),
    }


def _has_drained(old: Object) -> bool:
    """Tell whether a disruption has drained its Node, even if the cordon has been lifted.

    Without a drain, its baseline notes the Pods that stay.
    """
    baseline = old.get("baseline") or {}
    has_moved_pods = baseline.get("workloads") and not baseline.get("pods")
    return bool(old.get("cordoned") or old.get("version") or has_moved_pods)
