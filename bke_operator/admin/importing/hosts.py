"""What every format is read into. It has no room for a password."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from ipaddress import IPv4Address

from bke_operator.api.addresses import MAX_ADDRESSES
from bke_operator.api.base import Object
from bke_operator.api.errors import Error
from bke_operator.api.tables import below


@dataclass
class Host:
    """One host of a file, as its reader fills it in."""

    place: str  # where the file has it
    name: str = ""
    groups: frozenset[str] = frozenset()  # or roles
    ip: str = ""
    network: str = ""  # if the file gives only the network that holds this address
    spec: Object = field(default_factory=dict)  # further fields of a BKENode
    dropped: list[str] = field(default_factory=list)  # names of settings that have no field
    has_password: bool = False
    excluded: str = ""  # why it cannot be a worker, whatever its groups
    problem: str = ""  # what is wrong with it, which matters only if it is chosen

    @property
    def title(self) -> str:
        """What messages call it."""
        return self.name or self.network or (self.ip if is_address(self.ip) else self.place)

    @contextmanager
    def keeping_problem(self) -> Iterator[None]:
        """Keep an error for later, so that a host which is left out fails nothing."""
        try:
            yield
        except Error as error:
            self.problem = str(error)

    def reach_at(self, address: str, setting: str) -> None:
        """Take the address that SSH connects to, which `setting` gives. Set `ip` before this."""
        if not self.ip:
            self.ip = address
        elif address != self.ip and is_address(address):
            self.spec["sshAddress"] = address
        elif address and address != self.ip:
            self.dropped.append(f"{setting} (no IPv4 address, so SSH connects to ip)")


@dataclass
class Listing:
    hosts: list[Host] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def require_few(place: str, count: int) -> None:
    """Refuse too many hosts. Readers call this before they expand anything."""
    if count > MAX_ADDRESSES:
        raise Error(f"{place} takes the file over {MAX_ADDRESSES:,} hosts; split it")


def is_address(text: str) -> bool:
    with suppress(ValueError):
        IPv4Address(text)
        return True
    return False


def spec_of(**fields: object) -> Object:
    """Return the fields that are not empty. Admission's own rules judge them later."""
    return {name: value for name, value in fields.items() if value not in (None, "", [], {})}


def spec_hosts(name: str, document: Object) -> list[Object]:
    """Return a file's `spec.hosts`, and refuse what is no list of hosts, or too long a one."""
    entries = below(document, "spec").get("hosts")
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise Error(f"{name}: spec.hosts is not a list of hosts; check its indentation")
    require_few(f"{name}: spec.hosts", len(entries))
    return entries


def other_keys(table: Object, *known: str) -> list[str]:
    """List the unknown keys that have a value. A slip may have made any other of a password."""
    return [str(key) for key, value in table.items() if key not in known and value is not None]


def labels_of(place: str, given: object) -> list[Object]:
    """Read labels from a map, or from `key=value` words."""
    if isinstance(given, Mapping):
        pairs = [(key, _text(value)) for key, value in given.items()]
    else:
        pairs = [word.partition("=")[::2] for word in _words(place, "labels", given)]
    return [{"key": key, "value": value} for key, value in pairs]


def taints_of(place: str, given: object) -> list[Object]:
    """Read taints from `key=value:Effect` words."""
    taints = []
    for word in _words(place, "taints", given):
        pair, _, effect = word.partition(":")
        key, _, value = pair.partition("=")
        taints.append(spec_of(key=key, value=value) | {"effect": effect})
    return taints


def _words(place: str, what: str, given: object) -> list[str]:
    if isinstance(given, list) and all(isinstance(each, str) for each in given):
        return given
    if not isinstance(given, str | None):
        raise Error(f"{place}: cannot read its {what}; write them as kubectl takes them")
    return re.findall(r"[^\s,;]+", given or "")


def _text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else "" if value is None else str(value)
