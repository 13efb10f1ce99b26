"""What all the profiles of one worker come to. Pure functions."""

import base64
import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any, Literal

from bke_operator.api import names, tables
from bke_operator.api.profile import BKEHostProfile, Impact, ProfileSpec, User

Kind = Literal[
    "sysctl",
    "module",
    "package",
    "version",
    "file",
    "script",
    "kubeletConfig",
    "containerd",
    "user",
    "shell",
    "member",
    "key",
    "service",
]
ABSENT = "absent"
_SERVICES = {
    "Enabled": "enabled,running",
    "Disabled": "disabled,stopped",
    "Masked": "masked,stopped",
}
IMPACTS: tuple[Impact, ...] = ("None", "Drain", "Reboot")
_CRI_TABLES = ("io.containerd.grpc.v1.cri", "io.containerd.cri.v1.runtime")
# Each other field of KubeletConfiguration is spelt like its flag.
_FLAGS = {
    "eventRecordQPS": "event-qps",
    "imageGCHighThresholdPercent": "image-gc-high-threshold",
    "imageGCLowThresholdPercent": "image-gc-low-threshold",
    "imageMinimumGCAge": "minimum-image-ttl-duration",
    "podPidsLimit": "pod-max-pids",
    "registryPullQPS": "registry-qps",
    "reservedSystemCPUs": "reserved-cpus",
    "serverTLSBootstrap": "rotate-server-certificates",
    "staticPodPath": "pod-manifest-path",
    "featureGates": "",  # the kubelet merges those of its flag with these
}


@dataclass(frozen=True)
class Item:
    """One thing that a profile declares."""

    kind: Kind
    path: tables.KeyPath  # its name, or the keys that lead to a setting
    value: Any = field(repr=False)
    profile: str
    impact: Impact

    @property
    def name(self) -> str:
        return ".".join(self.path)

    def __str__(self) -> str:
        return described(self.kind, self.name)


def described(kind: str, name: str) -> str:
    """Name an item for people."""
    user, _, what = name.partition(":")
    if kind == "key":
        return f"SSH key {base64.b64decode(what).decode().split()[-1][-30:]} of {user}"
    named = {
        "member": f"group {what} of {user}",
        "shell": f"shell of {name}",
        "version": f"package {name}",
    }
    return named.get(kind, f"{kind} {name}")


@dataclass(frozen=True)
class Declared:
    items: tuple[Item, ...] = ()
    digest: str = ""
    conflicts: Mapping[frozenset[str], str] = field(default_factory=dict)  # by the two profiles

    def of(self, kind: Kind) -> list[Item]:
        return [item for item in self.items if item.kind == kind]

    def table(self, kind: Kind) -> tables.Table:
        return tables.nested({item.path: item.value for item in self.of(kind)})

    @cached_property
    def kubelet_config(self) -> tables.Table:
        return self.table("kubeletConfig")

    @cached_property
    def pinned(self) -> list[str]:
        return [item.name for item in self.of("version")]

    @cached_property
    def has_templates(self) -> bool:
        return any(item.value.template for item in self.of("file"))

    def hidden_by(self, flag: str) -> Item | None:
        """Find the field of KubeletConfiguration that this flag of the kubelet would win over."""
        for item in self.of("kubeletConfig"):
            spelt = _FLAGS.get(item.path[0], item.path[0])
            if spelt.replace("-", "").lower() == flag.replace("-", ""):
                return item
        return None

    def problem(self, flags: Iterable[str]) -> str:
        """Say why none of this can be applied to a kubelet that is given these flags."""
        for flag in flags if self.kubelet_config else ():
            if item := self.hidden_by(flag):
                return (
                    f"The kubelet's flag --{flag} would override {item} of BKEHostProfile "
                    f"{item.profile}. Remove one of them."
                )
        return next(iter(self.conflicts.values()), "")


@lru_cache(maxsize=256)  # most workers have the same
def merge(profiles: tuple[BKEHostProfile, ...]) -> Declared:
    """Merge what these profiles declare, and note their conflicts.

    Two profiles may declare the same thing if they agree on it.
    """
    items: dict[tuple[Kind, tables.KeyPath], Item] = {}
    above: dict[tuple[Kind, tables.KeyPath], Item] = {}  # the tables that hold a setting
    conflicts: dict[frozenset[str], str] = {}
    for profile in profiles:
        for kind, path, value in _declarations(profile.spec):
            item = Item(kind, path, value, profile.key.name, profile.spec.disruption)
            places = [(kind, path[:length]) for length in range(1, len(path) + 1)]
            other = above.get((kind, path)) or next(filter(None, map(items.get, places)), None)
            if other and (other.path, other.value) != (path, value):
                conflicts.setdefault(
                    frozenset((other.profile, item.profile)),
                    f"BKEHostProfiles {other.profile} and {item.profile} disagree on {item}. "
                    "Change one of them, or its nodeSelector.",
                )
            elif not other or IMPACTS.index(item.impact) > IMPACTS.index(other.impact):
                items[kind, path] = item
                above |= dict.fromkeys(places[:-1], item)
    digest = names.digest(*(each.digest for each in profiles))[:6] if profiles else ""
    return Declared(tuple(items.values()), digest, conflicts)


def sysctl_name(typed: str) -> str:
    """Spell a parameter with dots. A slash then stands for a dot, as in a VLAN's name."""
    with_slashes = "/" in typed.partition(".")[0]
    return typed.translate(str.maketrans("./", "/.")) if with_slashes else typed


def containerd_settings(spec: ProfileSpec) -> tables.Table:
    """Put the CRI plugin's table under `cri`, by whichever of its names it was given."""
    cri = tables.below(spec.containerd, "cri")
    for name in _CRI_TABLES:
        cri = tables.patched(tables.below(spec.containerd, "plugins", name), cri)
    return tables.patched(spec.containerd, {"cri": cri, "plugins": dict.fromkeys(_CRI_TABLES)})


def _declarations(spec: ProfileSpec) -> Iterator[tuple[Kind, tables.KeyPath, Any]]:
    for name, _, version in (each.partition("=") for each in spec.packages):
        yield "package", (name,), None
        if version:
            yield "version", (name,), version
    for name in spec.absent_packages:
        yield "package", (name,), ABSENT
        yield "version", (name,), ABSENT
    for user in spec.users:
        yield from _account(user)
    for name in spec.kernel_modules:
        yield "module", (name.replace("-", "_"),), None
    for file in spec.files:
        yield "file", (file.path,), file.model_copy(update={"mode": file.permissions})
    for name, value in sorted(spec.sysctls.items()):
        yield "sysctl", (sysctl_name(name),), " ".join(value.split())
    for service in spec.services:
        yield "service", (service.name.removesuffix(".service"),), _SERVICES[service.state]
    for script in spec.scripts:
        yield "script", (script.name,), script
    for path, value in sorted(tables.leaves(spec.kubelet_config).items()):
        yield "kubeletConfig", path, value
    for path, value in sorted(tables.leaves(containerd_settings(spec)).items()):
        yield "containerd", path, value


def _account(user: User) -> Iterator[tuple[Kind, tables.KeyPath, Any]]:
    yield "user", (user.name,), "present"
    if user.shell:
        yield "shell", (user.name,), user.shell
    for group in user.groups:
        yield "member", (f"{user.name}:{group}",), "yes"
    for line in user.ssh_keys:
        yield "key", (f"{user.name}:{base64.b64encode(line.strip().encode()).decode()}",), "yes"


def shown(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value)
