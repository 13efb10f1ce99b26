"""What a host's packet filter does to a worker, whichever tool made the rules.

It reads the rules as a person skims them, so it is good for a warning and no more.
"""

import ipaddress
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

KUBELET_PORT = 10250
_PORTS = re.compile(r"dports? (\{[^}]*\}|\S+)")
_NOISE = re.compile(
    r'-m comment --comment ("[^"]*"|\S+)|comment "[^"]*"|counter( packets \d+ bytes \d+)?'
    r"|--reject-with \S+|with icmp.*|with tcp reset|-p tcp|-m tcp"
)


@dataclass(frozen=True)
class _Rule:
    hook: str  # input, forward, or nothing in a chain that others jump to
    matches: str  # empty if it is for every packet, as a policy is
    accepts: bool
    is_policy: bool = False


def shuts_kubelet_out(iptables: Sequence[str], nftables: Sequence[str]) -> bool:
    for rules in (list(_iptables(iptables)), list(_nftables(nftables))):
        drops = (r for r in rules if r.hook == "input" and not r.accepts)
        if any(not r.matches or _is_for_kubelet(r) for r in drops) and not any(map(_opens, rules)):
            return True
    return False


def opens_kubelet(iptables: Sequence[str], nftables: Sequence[str]) -> bool:
    rules = (*_iptables(iptables), *_nftables(nftables))
    return any(rule.accepts and _is_for_kubelet(rule) for rule in rules)


def drops_forwarding(iptables: Sequence[str], nftables: Sequence[str], pods: str = "") -> bool:
    """Tell whether forwarded packets are dropped, with no exception for the subnet `pods`."""
    # What one table accepts, another may still drop.
    tables = re.split(r"^(?=table )", "\n".join(nftables), flags=re.MULTILINE)
    for rules in (list(_iptables(iptables)), *(list(_nftables(t.splitlines())) for t in tables)):
        drops = any(r.hook == "forward" and not r.accepts and not r.matches for r in rules)
        if drops and not any(_forwards_from(rule, pods) for rule in rules):
            return True
    return False


def _forwards_from(rule: _Rule, subnet: str) -> bool:
    sender = re.fullmatch(r"(?:-s|ip saddr) (\S+)", rule.matches)
    if sender and rule.accepts and rule.hook in ("forward", ""):
        with suppress(ValueError):
            accepted = ipaddress.IPv4Network(sender[1])
            return ipaddress.IPv4Network(subnet, strict=False).subnet_of(accepted)
    return False


def _opens(rule: _Rule) -> bool:
    by_sender = re.fullmatch(r"(-s|ip saddr) \S+|", rule.matches) and rule.hook == "input"
    return rule.accepts and not rule.is_policy and bool(by_sender or _is_for_kubelet(rule))


def _is_for_kubelet(rule: _Rule) -> bool:
    listed = " ".join(_PORTS.findall(rule.matches))
    ranges = re.findall(r"(\d{1,5})(?:[-:](\d{1,5}))?", listed)
    return any(int(first) <= KUBELET_PORT <= int(last or first) for first, last in ranges)


def _iptables(lines: Sequence[str]) -> Iterator[_Rule]:
    for line in map(_plain, lines):
        if policy := re.match(r":(INPUT|FORWARD) DROP", line):
            yield _Rule(policy[1].lower(), "", accepts=False, is_policy=True)
        elif rule := re.fullmatch(r"-A (\S+) ?(.*?) -j (ACCEPT|DROP|REJECT)", line):
            hook = rule[1].lower() if rule[1] in ("INPUT", "FORWARD") else ""
            yield _Rule(hook, rule[2], rule[3] == "ACCEPT")


def _nftables(lines: Sequence[str]) -> Iterator[_Rule]:
    hook, only_ipv6 = "", False
    for line in map(_plain, lines):
        if line.startswith(("table ", "chain ")):
            hook = ""
            only_ipv6 = line.startswith("table ip6") if line.startswith("table ") else only_ipv6
        elif only_ipv6:
            continue
        elif base := re.search(r"hook (\w+) ", line):
            hook = base[1]
            if "policy drop" in line:
                yield _Rule(hook, "", accepts=False, is_policy=True)
        elif rule := re.fullmatch(r"(.*?) ?\b(accept|drop|reject)", line):
            yield _Rule(hook, rule[1], rule[2] == "accept")


def _plain(line: str) -> str:
    return " ".join(_NOISE.sub("", line).split())
