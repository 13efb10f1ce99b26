"""A k0sctl file."""

import shlex
from collections import defaultdict

from bke_operator.admin.importing.hosts import (
    Host,
    Listing,
    labels_of,
    other_keys,
    spec_hosts,
    spec_of,
    taints_of,
)
from bke_operator.api.base import Object
from bke_operator.api.errors import Error
from bke_operator.api.tables import below

_HOST_KEYS = ("role", "reset", "ssh", "openSSH", "hostname", "privateAddress", "installFlags")
_LOGIN_KEYS = ("address", "port", "user", "hostKey")
# These mean the same on any host. Others name k0s's own paths, sockets and add-ons.
_KUBELET_FLAGS = (
    "max-pods",
    "pod-max-pids",
    "kube-reserved",
    "system-reserved",
    "reserved-cpus",
    "cpu-manager-policy",
    "topology-manager-policy",
    "eviction-hard",
    "eviction-soft",
    "eviction-soft-grace-period",
    "image-gc-high-threshold",
    "image-gc-low-threshold",
)


def read(name: str, document: Object) -> Listing:
    entries, listing = spec_hosts(name, document), Listing()
    for index, entry in enumerate(entries):
        place, role = f"{name}: spec.hosts[{index}]", str(entry.get("role") or "").strip()
        if not role:
            raise Error(f"{place} has no role; add it, so that no controller is taken for a worker")
        host = Host(place, str(entry.get("hostname") or ""), frozenset([role]))
        with host.keeping_problem():
            _fill(host, entry)
        listing.hosts.append(host)
    if others := [f"spec.{key}" for key in other_keys(document["spec"], "hosts")]:
        listing.notes.append(f"not carried over from the cluster: {', '.join(others)}")
    return listing


def _fill(host: Host, entry: Object) -> None:
    ssh = below(entry, "ssh") or below(entry, "openSSH")
    if entry.get("reset"):
        host.excluded = "what is to be reset"
    elif not ssh:
        host.excluded = "what is not reached by SSH"
    address = str(ssh.get("address") or "")
    host.ip = str(entry.get("privateAddress") or address)  # it names the host if its flags fail
    given = entry.get("installFlags") or []
    flags = _flags(host.place, given if isinstance(given, list) else [given])
    kubelet = _flags(host.place, flags.pop("kubelet-extra-args", []))

    host.ip = _last(kubelet, "node-ip") or host.ip
    host.reach_at(address, "ssh.address")
    labels = [*flags.pop("labels", []), *kubelet.pop("node-labels", [])]
    taints = [*flags.pop("taints", []), *kubelet.pop("register-with-taints", [])]
    extra_args = {flag: _last(kubelet, flag) for flag in _KUBELET_FLAGS if flag in kubelet}
    bastion = below(ssh, "bastion")
    host.spec |= _login(ssh) | spec_of(
        hostname=_last(kubelet, "hostname-override") or entry.get("hostname"),
        bastion={"host": bastion.get("address") or "", **_login(bastion)} if bastion else None,
        labels=labels_of(host.place, ",".join(labels)),
        taints=taints_of(host.place, ",".join(taints)),
        kubelet={"merge": True, "extraArgs": extra_args} if extra_args else None,
    )
    host.dropped += [
        *other_keys(entry, *_HOST_KEYS),
        *(f"ssh.{key}" for key in other_keys(ssh, "bastion", *_LOGIN_KEYS)),
        *(f"ssh.bastion.{key}" for key in other_keys(bastion, *_LOGIN_KEYS)),
        *(f"--{flag}" for flag in flags),
        *(f"the kubelet's --{flag}" for flag in kubelet),
    ]


def _login(ssh: Object) -> Object:
    return spec_of(port=ssh.get("port"), username=ssh.get("user"), hostKey=ssh.get("hostKey"))


def _flags(place: str, lines: list[str]) -> dict[str, list[str]]:
    """Return the values of each flag, split as the shell that k0sctl hands them to would."""
    flags: dict[str, list[str]] = defaultdict(list)
    try:
        words = shlex.split(" ".join(map(str, lines)))
    except ValueError:
        raise Error(f"{place}: installFlags has a quote that is not closed; close it") from None
    waiting = ""  # a flag that was not followed by `=`
    for word in words:
        if waiting == "kubelet-extra-args" or (waiting and not word.startswith("-")):
            flags[waiting].append(word)
            waiting = ""
        elif word.startswith("-"):
            flag, equals, value = word.lstrip("-").partition("=")
            flags[flag] += [value] if equals else []
            waiting = "" if equals else flag
        else:
            raise Error(f"{place}: installFlags has a value without a flag; quote it, or remove it")
    return flags


def _last(flags: dict[str, list[str]], name: str) -> str:
    """Take a flag out, and return the value that wins."""
    values = flags.pop(name, [])
    return values[-1] if values else ""
