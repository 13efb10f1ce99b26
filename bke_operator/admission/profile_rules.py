"""What a BKEHostProfile must look like, as pure functions of it."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from difflib import get_close_matches

from bke_operator.admission import field_rules, staging_rules
from bke_operator.admission.kubelet_fields import KUBELET_FIELDS
from bke_operator.admission.problems import Problem, shown
from bke_operator.api import names, tables
from bke_operator.api.profile import BKEHostProfile, File, ProfileSpec
from bke_operator.provisioners import packages, templates
from bke_operator.provisioners.profiles import containerd_settings, sysctl_name
from bke_operator.provisioners.protected import is_protected

MAX_SCRIPTS = 32
MAX_DEPTH = 16
_WORD = r"[A-Za-z0-9_][-\w]*"
_PACKAGE, _ACCOUNT, _UNIT = r"[A-Za-z0-9]([-+.\w]*[+\w])?", r"[A-Za-z_][-\w.]{0,31}", r"\w[-\w.@:]*"
_SSH_KEY = r"([ -~]+ )?(ssh|ecdsa|sk)-[-\w.@]+ AAAA[A-Za-z0-9+/=]{20,}( [^\x00-\x1f]*)?"
# The first three let Pods reach each other. The kubelet sets the others whenever it starts.
_NEEDED_SYSCTLS = {
    "net.ipv4.ip_forward": "1",
    "net.bridge.bridge-nf-call-iptables": "1",
    "net.bridge.bridge-nf-call-ip6tables": "1",
    "net.ipv4.conf.all.forwarding": "1",
    "vm.overcommit_memory": "1",
    "vm.panic_on_oom": "0",
    "kernel.panic": "10",
    "kernel.panic_on_oops": "1",
    "kernel.keys.root_maxkeys": "1000000",
    "kernel.keys.root_maxbytes": "25000000",
}
_OUR_KUBELET_FIELDS = (
    *("cgroupDriver", "containerRuntimeEndpoint", "providerID"),
    *("registerNode", "registerWithTaints"),
)
_OUR_CONTAINERD_KEYS = ("version", "root", "state", "imports", "disabled_plugins")
_CONTAINERD_KEYS = (
    *("cri", "plugins", "proxy_plugins", "required_plugins", "stream_processors", "timeouts"),
    *("cgroup", "debug", "grpc", "metrics", "oom_score", "temp", "ttrpc"),
)


def problems(profile: BKEHostProfile) -> Iterator[Problem]:
    spec = profile.spec
    if not profile.cluster_key.name:
        field = f"metadata.labels[{names.CLUSTER_LABEL}]"
        yield Problem(field, "is required", "set it to the BKECluster's name")
    if too_large := list(_sizes(spec)):
        yield from too_large
        return
    yield from staging_rules.selector("spec.nodeSelector", spec.node_selector)
    yield from _sysctls(spec)
    yield from _names("spec.kernelModules", spec.kernel_modules, _WORD, "iscsi_tcp")
    yield from _packages(spec)
    yield from _users(spec)
    yield from _services(spec)
    for index, file in enumerate(spec.files):
        yield from _file(f"spec.files[{index}]", file)
    yield from _once("spec.files", (file.path for file in spec.files))
    yield from _scripts(spec)
    yield from _keys("spec.kubeletConfig", spec.kubelet_config, KUBELET_FIELDS, _OUR_KUBELET_FIELDS)
    yield from _keys("spec.containerd", spec.containerd, _CONTAINERD_KEYS, _OUR_CONTAINERD_KEYS)
    yield from _containerd(spec)


def _sizes(spec: ProfileSpec) -> Iterator[Problem]:
    yield from field_rules.size("spec.sysctls", spec.sysctls)
    yield from field_rules.size("spec.kernelModules", spec.kernel_modules)
    yield from field_rules.size("spec.packages", spec.packages)
    yield from field_rules.size("spec.absentPackages", spec.absent_packages)
    yield from field_rules.size("spec.files", spec.files)
    yield from field_rules.size("spec.services", spec.services)
    yield from field_rules.size(
        "spec.users", [e for u in spec.users for e in (u, *u.groups, *u.ssh_keys)]
    )
    if len(spec.scripts) > MAX_SCRIPTS:
        reason = f"has {len(spec.scripts)} entries"
        yield Problem("spec.scripts", reason, f"give at most {MAX_SCRIPTS}")
    for name, table in (("kubeletConfig", spec.kubelet_config), ("containerd", spec.containerd)):
        if _is_deeper(table, MAX_DEPTH):
            yield Problem(f"spec.{name}", "is nested too deeply", f"use {MAX_DEPTH} levels at most")
            return
    yield from field_rules.spec_size(spec)


def _is_deeper(value: object, levels: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    inner = value.values() if isinstance(value, dict) else value
    return not levels or any(_is_deeper(each, levels - 1) for each in inner)


def _sysctls(spec: ProfileSpec) -> Iterator[Problem]:
    yield from _names("spec.sysctls", spec.sysctls, rf"\w+([./]{_WORD})+", "vm.max_map_count")
    yield from _once("spec.sysctls", map(sysctl_name, spec.sysctls))
    for name, value in spec.sysctls.items():
        at, needed = f"spec.sysctls[{shown(name)}]", _NEEDED_SYSCTLS.get(sysctl_name(name))
        if not re.fullmatch(r"[\t -~]{1,1024}", value.strip()):
            yield Problem(at, "is not a value", "give one line of plain text")
        elif needed not in (None, value.strip()):
            yield Problem(at, f"Kubernetes needs this to be {needed}", "remove it")


def _packages(spec: ProfileSpec) -> Iterator[Problem]:
    pinned = rf"{_PACKAGE}(={packages.VERSION})?"
    yield from _names("spec.packages", spec.packages, pinned, "chrony, or chrony=4.3-2")
    yield from _names("spec.absentPackages", spec.absent_packages, _PACKAGE, "snapd")
    present = [each.partition("=")[0] for each in dict.fromkeys(spec.packages)]
    yield from _once("spec.packages", [*present, *dict.fromkeys(spec.absent_packages)])
    for at, given in (("spec.packages", present), ("spec.absentPackages", spec.absent_packages)):
        for name in set(given) & set(packages.KUBERNETES_PACKAGES):
            yield Problem(at, f"the operator installs {name} itself", "remove it")


def _users(spec: ProfileSpec) -> Iterator[Problem]:
    yield from _once("spec.users", (user.name for user in spec.users))
    for index, user in enumerate(spec.users):
        at = f"spec.users[{index}]"
        yield from _names(f"{at}.name", [user.name], _ACCOUNT, "admin")
        yield from _names(f"{at}.groups", user.groups, _ACCOUNT, "[sudo, adm]")
        yield from _names(f"{at}.shell", [user.shell], r"(/[-\w.]+)*", "/bin/bash")
        for number, line in enumerate(user.ssh_keys):  # not shown: it may be a private key
            if len(line) > 4096 or not re.fullmatch(_SSH_KEY, line.strip()):
                fix = "give one line of a .pub file, as in ssh-ed25519 AAAA… admin@laptop"
                yield Problem(f"{at}.sshKeys[{number}]", "is not one public key", fix)


def _services(spec: ProfileSpec) -> Iterator[Problem]:
    given = [service.name.removesuffix(".service") for service in spec.services]
    yield from _names("spec.services", given, _UNIT, "chrony")
    yield from _once("spec.services", given)
    for name in given:
        if name in ("kubelet", "containerd") or name.startswith("bke-"):
            yield Problem("spec.services", f"the operator runs {name} itself", "remove it")


def _file(at: str, file: File) -> Iterator[Problem]:
    parts = file.path.split("/")[1:]
    if not re.fullmatch(r"(/[-\w.@+:,=~]+)+", file.path, re.ASCII) or {".", ".."} & {*parts}:
        fix = "give an absolute path of letters, digits and -_.@+:,=~ with no '..'"
        yield Problem(f"{at}.path", f"{shown(file.path)} is not a plain path", fix)
    elif len(file.path) > 1024 or max(map(len, parts)) > 240:
        yield Problem(f"{at}.path", "is too long", "give at most 240 characters for each name")
    elif is_protected(file.path):
        fix = "choose another path; kubeletConfig, containerd and sysctls set those settings"
        yield Problem(f"{at}.path", f"{shown(file.path)} is the operator's or the kubelet's", fix)
    refs = {"configMapKeyRef": file.config_map_key_ref, "secretKeyRef": file.secret_key_ref}
    if sum(source is not None for source in (file.content, *refs.values())) + file.absent != 1:
        fix = "give exactly one of content, configMapKeyRef, secretKeyRef and absent"
        yield Problem(at, "has no content, or more than one", fix)
    if file.absent and (file.owner or file.mode or file.template or file.validation):
        yield Problem(at, "is to be absent", "remove its owner, mode, template and validate")
    yield from _names(f"{at}.owner", [file.owner], r"(\w[-\w.]*(:\w[-\w.]*)?)?", "admin:adm")
    if file.validation and (
        not re.search(r"(?<![\"'])%s", file.validation) or "\0" in file.validation
    ):
        fix = 'put %s, without quotes, where the file goes, as in "visudo -cf %s"'
        yield Problem(f"{at}.validate", "does not name the file", fix)
    if file.template and file.content:
        try:
            templates.compiled(file.content.encode())
        except templates.BadTemplate as error:
            yield Problem(f"{at}.content", str(error), "correct it")
    for name, ref in refs.items():
        if ref:
            yield from field_rules.object_name(f"{at}.{name}.name", ref.name)
    if not re.fullmatch(r"(0?[0-7]{3,4})?", file.mode):
        yield Problem(f"{at}.mode", f"{shown(file.mode)} is not a mode", 'write it as in "0644"')
    yield from _names(f"{at}.restart", file.restart, _UNIT, "chrony")


def _scripts(spec: ProfileSpec) -> Iterator[Problem]:
    given = [script.name for script in spec.scripts]
    yield from _names("spec.scripts", given, r"\w[-\w.]*", "firmware")
    yield from _once("spec.scripts", given)
    for index, script in enumerate(spec.scripts):
        for name, text in (("check", script.check), ("apply", script.apply)):
            if not text.strip() or "\0" in text:
                yield Problem(f"spec.scripts[{index}].{name}", "is not a script", "give commands")


def _keys(
    at: str, given: Iterable[str], known: Iterable[str], ours: Iterable[str]
) -> Iterator[Problem]:
    """Deny the keys that the operator sets, and those that are unknown.

    Both the kubelet and containerd pass over a key that they do not know.
    """
    for key in given:
        if key in ours or key in ("apiVersion", "kind"):
            yield Problem(f"{at}.{key}", "the operator sets this one", "remove it")
        elif key not in known:
            like = get_close_matches(key, list(known), 1)
            fix = f"write {like[0]}" if like else "see `kubectl explain bhp.spec`"
            yield Problem(at, f"{shown(key)} is not one of its settings", fix)


def _containerd(spec: ProfileSpec) -> Iterator[Problem]:
    for name in ("cri", "plugins"):
        if not isinstance(spec.containerd.get(name, {}), dict):
            yield Problem(f"spec.containerd.{name}", "is not a table", "give keys and values")
    for path in tables.leaves(containerd_settings(spec)):
        if "registry" in path and "auth" in path:
            fix = "give it in the BKECluster's spec.registries, from a Secret"
            yield Problem("spec.containerd", "holds a login, which would be stored in clear", fix)
            return


def _names(at: str, given: Iterable[str], pattern: str, example: str) -> Iterator[Problem]:
    for name in given:
        if len(name) > 200 or not re.fullmatch(pattern, name, re.ASCII):
            yield Problem(at, f"{shown(name)} is not a name", f"write it as in {example}")


def _once(at: str, given: Iterable[str]) -> Iterator[Problem]:
    for name, count in Counter(given).items():
        if count > 1:
            yield Problem(at, f"{shown(name)} is given {count} times", "keep one")
