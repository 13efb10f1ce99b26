"""A pool's addresses as people write them: single ones, ranges and networks."""

import re
from collections.abc import Iterable
from functools import lru_cache
from ipaddress import IPv4Address, IPv4Interface
from itertools import groupby

MAX_ADDRESSES = 10_000
_FORMS = "write 10.0.0.5, 10.0.0.11-10.0.0.40 or 10.0.0.0/28"


class BadRange(ValueError):
    def __init__(self, reason: str, fix: str) -> None:
        super().__init__(f"{reason}; {fix}")
        self.reason, self.fix = reason, fix


def span(entry: str) -> range:
    """Return the addresses of one entry, as numbers."""
    found = _network(entry.strip()) if "/" in entry else _range(entry.strip())
    if len(found) > MAX_ADDRESSES:
        raise BadRange(f"holds {len(found):,} addresses", f"give at most {MAX_ADDRESSES:,}")
    return found


@lru_cache(maxsize=64)
def expand(entries: tuple[str, ...]) -> tuple[str, ...]:
    """List each address of these entries once, in the order given."""
    numbers: dict[int, None] = {}
    for entry in entries:
        numbers |= dict.fromkeys(span(entry))
        if len(numbers) > MAX_ADDRESSES:
            raise BadRange(f"hold over {MAX_ADDRESSES:,} addresses", "split the pool")
    return tuple(str(IPv4Address(number)) for number in numbers)


@lru_cache(maxsize=64)
def singles(entries: tuple[str, ...]) -> frozenset[str]:
    """Return the addresses that an entry of their own names, rather than whatever answers there."""
    return frozenset(str(IPv4Address(each[0])) for each in map(span, entries) if len(each) == 1)


def as_ranges(addresses: Iterable[str]) -> list[str]:
    """Return the fewest entries that expand to these, in ascending order."""
    ordered = enumerate(sorted(set(map(IPv4Address, addresses))))
    runs = ([ip for _, ip in run] for _, run in groupby(ordered, lambda at: int(at[1]) - at[0]))
    return [f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs]


def _range(entry: str) -> range:
    start, *rest = re.split(r"\s*[-\u2013~]\s*", entry, maxsplit=1)
    end = rest[0] if rest else start
    if "." not in end:  # 10.0.0.11-40
        end = f"{start.rpartition('.')[0]}.{end}"
    first, last = _number(start), _number(end)
    if first > last:
        raise BadRange("ends before it begins", f"write {end}-{start}")
    return range(first, last + 1)


def _network(entry: str) -> range:
    try:
        given = IPv4Interface(entry)
    except ValueError:
        raise BadRange("is not an IPv4 network", _FORMS) from None
    network = given.network
    if given.ip != network.network_address:
        raise BadRange("may be one host or its network", f"write {given.ip} or {network}")
    ends = int(network.prefixlen < 31)  # the network's own address, and its broadcast
    return range(int(given.ip) + ends, int(network.broadcast_address) + 1 - ends)


def _number(text: str) -> int:
    try:
        return int(IPv4Address(text))
    except ValueError:
        if re.search(r"(^|\.)0\d", text):
            raise BadRange("has a leading zero, which some read as octal", "drop it") from None
        raise BadRange("is not an IPv4 address or range", _FORMS) from None
