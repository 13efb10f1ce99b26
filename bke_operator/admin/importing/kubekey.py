"""A KubeKey file, such as config-sample.yaml."""

import re
from collections import defaultdict
from collections.abc import Iterator

from bke_operator.admin.importing.hosts import (
    Host,
    Listing,
    labels_of,
    other_keys,
    spec_hosts,
    spec_of,
)
from bke_operator.api.base import Object
from bke_operator.api.errors import Error
from bke_operator.api.tables import below

_HOST_KEYS = ("name", "address", "internalAddress", "port", "user", "labels", "password", "arch")
_RANGE = re.compile(r"([^\[]*)\[(\d{1,9}):(\d{1,9})\]")


def read(name: str, document: Object) -> Listing:
    spec, listing = below(document, "spec"), Listing()
    entries = spec_hosts(name, document)
    groups = _groups(name, below(spec, "roleGroups"), {str(e.get("name")) for e in entries})
    for index, entry in enumerate(entries):
        alias = str(entry.get("name") or "")
        host = Host(f"{name}: spec.hosts[{index}]", alias, frozenset(groups[alias]))
        with host.keeping_problem():
            _fill(host, entry)
        listing.hosts.append(host)
    if others := [f"spec.{key}" for key in other_keys(spec, "hosts", "roleGroups")]:
        listing.notes.append(f"not carried over from the cluster: {', '.join(others)}")
    return listing


def _fill(host: Host, entry: Object) -> None:
    host.ip = str(entry.get("internalAddress") or "").partition(",")[0].strip()  # IPv6 may follow
    host.reach_at(str(entry.get("address") or ""), "address")
    host.spec |= spec_of(
        hostname=host.name.lower(),
        port=entry.get("port"),
        username=entry.get("user"),
        labels=labels_of(host.place, entry.get("labels")),
    )
    host.has_password = bool(entry.get("password"))
    host.dropped += other_keys(entry, *_HOST_KEYS)


def _groups(name: str, roles: Object, known: set[str]) -> dict[str, set[str]]:
    """Return each host's roles. A name that is no host's may be a master's, mistyped."""
    found = defaultdict[str, set[str]](set)
    for role, members in roles.items():
        place = f"{name}: spec.roleGroups.{role}"
        if not isinstance(members or [], list):
            raise Error(f"{place} is not a list of hosts; put a dash before each")
        for member in (each for given in members or () for each in _expanded(place, str(given))):
            if member not in known:
                raise Error(f"{place} has {member}, which spec.hosts lacks; correct that name")
            found[member].add(str(role))
    if not found:
        raise Error(f"{name} has no spec.roleGroups; add them, so that no master is taken")
    return found


def _expanded(place: str, given: str) -> Iterator[str]:
    if not (found := _RANGE.fullmatch(given)):
        yield given
        return
    prefix, first, last = found[1], int(found[2]), int(found[3])
    if last < first:
        raise Error(f"{place} has a range that ends before it begins; turn it round")
    yield from (f"{prefix}{number}" for number in range(first, last + 1))
