"""Rules for the kinds of value that both BKENode and BKECluster hold."""

import ipaddress
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence, Sized
from urllib.parse import urlsplit

from bke_operator.admission.problems import Problem, shown
from bke_operator.api import names, syntax
from bke_operator.api.base import Kubelet, Label, Model, flag_name
from bke_operator.api.node import Taint
from bke_operator.api.power import Redfish
from bke_operator.kube.pod_resources import quantity

MAX_ENTRIES = 256
MAX_VALUE = 4096
MAX_SPEC = 128 * 1024

_OUR_FLAGS = {
    "node-labels": "use labels",
    "register-with-taints": "use taints",
    "hostname-override": "use hostname",
    "node-ip": "it is always spec.ip; remove it",
    **dict.fromkeys(
        ("provider-id", "kubeconfig", "bootstrap-kubeconfig", "config", "register-node"),
        "remove it",
    ),
}
_SYSTEM_FOLDER = re.compile(
    r"/(etc|home|opt|root|run|srv|tmp|var|var/lib|var/log|var/tmp"
    r"|(bin|boot|dev|lib|lib64|proc|sbin|sys|usr|var/lib/bke-operator)(/.*)?)"
)
_COUNTS = """
    pods resourcequotas services replicationcontrollers secrets configmaps persistentvolumeclaims
    services.nodeports services.loadbalancers
""".split()  # noqa: SIM905
_QUANTITY = re.compile(r"\d{1,30}(\.\d{1,30})?([KMGTPE]i|[mkMGTPE]|[eE]\d\d?)?", re.ASCII)


def address(field: str, text: str) -> Iterator[Problem]:
    def problem(reason: str, fix: str) -> Problem:
        return Problem(field, f"{shown(text)} {reason}", fix)

    if match := re.fullmatch(r"([\d.]+)/\d+", text):
        yield problem("has a prefix length", f"write just {match[1]}")
    elif match := re.fullmatch(r"([\d.]+):\d+", text):
        yield problem("has a port", f"write just {match[1]}, and set port")
    elif re.fullmatch(r"[\d.]+", text) and re.search(r"(^|\.)0\d", text):
        yield problem("has a leading zero, which some tools read as octal", "drop the zero")
    elif text.count(":") > 1:
        yield problem("is not IPv4, and only IPv4 is supported", "give the host's IPv4 address")
    else:
        try:
            ip = ipaddress.IPv4Address(text)
        except ValueError:
            yield problem("is not an IPv4 address", "give one, such as 192.168.200.101")
            return
        special = ip.is_loopback or ip.is_link_local or ip.is_multicast or ip.is_reserved
        if special or ip.packed[0] == 0:
            yield problem("is not a host's unicast address", "give the one that others reach it at")


def size(field: str, entries: Sized) -> Iterator[Problem]:
    if len(entries) > MAX_ENTRIES:
        yield Problem(field, f"has {len(entries)} entries", f"give at most {MAX_ENTRIES}")


def spec_size(spec: Model) -> Iterator[Problem]:
    """Deny a spec that is too large.

    A review holds two objects, each with kubectl's copy, and the webhook reads up to 1 MiB.
    """
    if len(spec.model_dump_json(exclude_defaults=True).encode()) > MAX_SPEC:
        yield Problem("spec", "is too large", f"keep it under {MAX_SPEC // 1024} KiB")


def object_name(field: str, name: str) -> Iterator[Problem]:
    if not syntax.is_dns_name(name):
        yield Problem(field, f"{shown(name)} is not a name", "name an object in this namespace")


def call_url(field: str, url: str, placeholders: str) -> Iterator[Problem]:
    """Judge a URL whose placeholders are filled in. It is never shown: it may hold a login."""
    if re.search(r"[{}]", url):
        yield Problem(field, "has an unknown placeholder", f"use {placeholders}")
    elif not re.fullmatch(r"https?://[^\s/?#\[\]]+([/?][!-~]*)?", url):
        yield Problem(field, "is not an HTTP URL", "write https://HOST/PATH")
    else:
        yield from _authority(field, url)


def _authority(field: str, url: str) -> Iterator[Problem]:
    """Judge the part of a URL between its scheme and its path."""
    if "@" in urlsplit(url).netloc:
        yield Problem(field, "holds a login", "put it into credentialsSecretRef's Secret")
    elif not _has_a_valid_port(url):
        yield Problem(field, "has no valid port", "give a number from 1 to 65535, or none")


def _has_a_valid_port(url: str) -> bool:
    try:
        return urlsplit(url).port != 0
    except ValueError:
        return False


def redfish(field: str, bmc: Redfish, url: str) -> Iterator[Problem]:
    """Judge the settings of a BMC.

    `url` is the BMC's, with a pool's placeholders filled in. It may hold a login.
    """
    if not re.fullmatch(r"https?://[^\s/?#\[\]{}]+(/[-\w./]*)?", url, re.ASCII):
        yield Problem(f"{field}.url", "is not a BMC's URL", "write it as in https://10.9.0.11")
    else:
        yield from _authority(f"{field}.url", url)
    if ref := bmc.credentials_secret_ref:
        yield from object_name(f"{field}.credentialsSecretRef.name", ref.name)


def labels(field: str, entries: Sequence[Label | Taint]) -> Iterator[Problem]:
    yield from size(field, entries)
    allowed = "use at most 63 letters, digits, '-', '_' and '.', with a letter or digit at each end"
    for index, entry in enumerate(entries[:MAX_ENTRIES]):
        at = f"{field}[{index}]"
        if not syntax.is_label_key(entry.key):
            fix = f"{allowed}, after an optional DNS name and '/'"
            yield Problem(f"{at}.key", f"{shown(entry.key)} is not a valid key", fix)
        elif entry.key == names.OWNER_LABEL:
            yield Problem(f"{at}.key", "the operator sets this one", "remove it")
        elif isinstance(entry, Label) and entry.key in names.CONTROL_PLANE_LABELS:
            yield Problem(f"{at}.key", "marks a control-plane node", "remove it")
        if not syntax.is_label_value(entry.value):
            yield Problem(f"{at}.value", f"{shown(entry.value)} is not a valid value", allowed)
    given = Counter((entry.key, getattr(entry, "effect", "")) for entry in entries[:MAX_ENTRIES])
    for (key, _), count in given.items():
        if count > 1:
            yield Problem(field, f"{shown(key)} is given {count} times", "keep one")


def folder(field: str, path: str) -> Iterator[Problem]:
    """Deny a data folder whose path is not plain, or belongs to the system.

    A data folder is emptied when its host is reset.
    """
    if not re.fullmatch(r"(/\w[-\w.@+]*)+/?", path, re.ASCII) or len(path) > 255:
        fix = "give an absolute path of letters, digits, '-', '_' and '.'"
        yield Problem(field, f"{shown(path)} is not a plain path", fix)
    elif _SYSTEM_FOLDER.fullmatch(path.rstrip("/")):
        yield Problem(field, f"{shown(path)} belongs to the system", "give a folder of its own")


def kubelet(field: str, settings: Kubelet) -> Iterator[Problem]:
    yield from size(f"{field}.extraArgs", settings.extra_args)
    yield from size(f"{field}.extraVolumes", settings.extra_volumes)
    for flag, value in list(settings.extra_args.items())[:MAX_ENTRIES]:
        at = f"{field}.extraArgs[{shown(flag)}]"
        if not re.fullmatch(r"[a-z][-a-z0-9_]{0,127}", flag):
            yield Problem(at, "is not a flag's name", "write it without the leading dashes")
        elif fix := _OUR_FLAGS.get(flag_name(flag)):
            yield Problem(at, "the operator sets this flag", fix)
        elif settings.flags[flag_name(flag)] != value:
            yield Problem(at, "is given again with `_` or `-`, and another value", "keep one")
        if len(value) > MAX_VALUE or not syntax.is_flag_value(value):
            fix = f"give at most {MAX_VALUE} ASCII characters, with no space, quote, '$' or '\\'"
            yield Problem(at, "kubeadm cannot pass this value on", fix)
    yield from folder(f"{field} (root folder)", settings.root_dir or "/")
    if settings.manifests_dir:
        yield from folder(f"{field}.manifestsDir", settings.manifests_dir)


def unused_volumes(field: str, settings: Kubelet) -> Iterator[str]:
    for index, volume in enumerate(settings.extra_volumes):
        if volume.name != "kubelet-root-dir":
            yield f"{field}.extraVolumes[{index}]"


def capacity(field: str, resources: Mapping[str, str]) -> Iterator[Problem]:
    yield from size(field, resources)
    for name, amount in list(resources.items())[:MAX_ENTRIES]:
        if not syntax.is_label_key(name) or not _QUANTITY.fullmatch(amount):
            reason = f"{shown(name)}: {shown(amount)} is not a resource and a quantity"
            yield Problem(field, reason, "write it as in cpu: 4 or memory: 16Gi")
        elif _is_counted(name) and quantity(amount).denominator != 1:
            yield Problem(field, f"{shown(name)}: {shown(amount)} is a fraction", "give a count")


def _is_counted(resource: str) -> bool:
    """Tell whether a resource is an object count or an extended resource.

    The API server takes only whole numbers of these.
    """
    return resource in _COUNTS or ("/" in resource and "kubernetes.io/" not in resource)
