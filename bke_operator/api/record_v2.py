"""Reading format 2 of a BKENode's record. It is read on as format 3."""

from bke_operator.api.base import Model, Object


class _Record(Model):
    joined: bool = False
    direct: bool = False
    labels: tuple[str, ...] = ()
    taints: tuple[str, ...] = ()
    version: str = ""
    packaged: bool = False
    applied: dict[str, str] = {}  # noqa: RUF012
    login: str = ""
    asked: tuple[str, ...] = ()
    turn: str | None = None
    begun: bool = False
    cordoned: str = ""
    upgrading: str = ""
    drained: bool = False
    boot_id: str = ""
    returned: str = ""
    rebooted: str = ""
    clean: bool = False
    repairs: int = 0


def as_format_3(stored: Object) -> Object:
    old = _Record.model_validate(stored)
    return {
        "joined": old.joined,
        "owned": {"labels": old.labels, "taints": old.taints},
        "host": {
            "direct": old.direct,
            "version": old.version,
            "packaged": old.packaged,
            "applied": old.applied,
            "login": old.login,
        },
        "requests": {
            "update": "Update" in old.asked,
            "reboot": "Reboot" in old.asked,
            "probe": "bke.bocloud.com/retry" in old.asked,
        },
        "disruption": _disruption(old),
        "past": {
            "returned": old.returned or None,
            "rebooted": old.rebooted or None,
            "repairs": old.repairs,
        },
    }


def _disruption(old: _Record) -> Object | None:
    if old.clean:
        return {"purpose": "Remove", "phase": "Reset", "cordoned": old.cordoned}
    if not old.turn:
        return None
    known = {"cordoned": old.cordoned, "boot_id": old.boot_id, "version": old.upgrading}
    return {"purpose": old.turn, "phase": _phase(old), **known}


def _phase(old: _Record) -> str:
    """Work out the phase of a disruption in format 2.

    That format did not say whether an update or upgrade had reached the host, so this has to be
    assumed. Such a change is first undone, which does nothing to a host that was not changed.
    """
    if not old.begun:
        return "Granted"
    if old.turn == "Maintenance" and old.drained:
        return "Drained"
    changing = old.turn in ("Update", "Upgrade", "Repair") or (old.turn == "Reboot" and old.boot_id)
    return "Changing" if changing else "Draining"
