"""What a worker's profiles declare, against what its host has. Pure functions.

The host keeps a list of what has been declared, so that what leaves a profile can be undone. That
is `profiles.json`, format 1: {"format": 1, "entries": [Entry, …]}.
"""

import base64
import hashlib
import json
import shlex
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace

from pydantic import TypeAdapter

from bke_operator.api.profile import Impact
from bke_operator.provisioners import templates
from bke_operator.provisioners.host import NEEDS_OF_IMPACT, REBOOT, Change, Needs
from bke_operator.provisioners.plan import Plan, spec_labels, unix
from bke_operator.provisioners.profiles import ABSENT, Declared, Item, described, shown
from bke_operator.provisioners.protected import is_protected
from bke_operator.provisioners.ssh.drift.installed import REPLACED, STATE, Installed
from bke_operator.provisioners.ssh.settings.kubelet import config_folder

RECORD = f"{STATE}/profiles.json"
CHECK_SECONDS = 35
_SYSCTLS = "/etc/sysctl.d/99-zzz-bke-operator-profiles.conf"
_MODULES = "/etc/modules-load.d/bke-operator-profiles.conf"
_KUBELET = "99-bke-operator.conf"
# Packages may come from a repository that the same profile adds.
_REPOSITORIES = (
    *("/etc/apt/", "/usr/share/keyrings/"),
    *("/etc/dnf/", "/etc/yum.repos.d/", "/etc/pki/rpm-gpg/"),
)
_OF_ACCOUNTS = ("user", "shell", "member", "key")
_STATES = (*_OF_ACCOUNTS, "service", "version")  # see states.sh
_OUR_UNITS = {"kubelet": Needs.KUBELET_RESTART, "containerd": Needs.RUNTIME_RESTART}


@dataclass(frozen=True)
class Entry:
    """Something that can be undone, as it was last declared."""

    kind: str
    name: str
    value: str  # of a file: its mode and digest, as held.sh prints them
    impact: Impact = "None"
    restart: tuple[str, ...] = ()
    public: bool = field(default=False, compare=False)  # a file that is known to hold no secret


@dataclass(frozen=True)
class _File:
    entry: Entry
    content: bytes
    what: str
    owner: str = ""
    validation: str = ""


_ENTRIES = TypeAdapter(list[Entry])


def questions(plan: Plan) -> Iterator[str]:
    """List the calls with which held.sh sees how the host stands."""
    declared = plan.declared
    paths = [*(item.name for item in declared.of("file")), *(f.entry.name for f in _ours(plan))]
    yield from (shlex.join(["see_file", path]) for path in paths)
    for item in declared.of("sysctl"):
        yield shlex.join(["see_sysctl", item.name, _sysctl_path(item.name)])
    yield from (shlex.join(["see_module", item.name]) for item in declared.of("module"))
    if packages := declared.of("package"):
        yield shlex.join(["see_packages", *(item.name for item in packages)])
    for item in (each for each in declared.items if each.kind in _STATES):
        yield shlex.join(["see_state", item.kind, item.name])
    for item in declared.of("script"):
        yield shlex.join(["see_script", item.name, unix(item.value.check)])
    if declared.has_templates:
        yield "see_host"


def obstacle(plan: Plan, has: Installed, ours: Collection[str]) -> str:
    """Say why a declared file must not be written. `ours` has more files and folders to keep."""
    for item in plan.declared.of("file"):
        folder, name = has.held.get(("place", item.name), ""), item.name.rpartition("/")[2]
        real = f"{folder.rstrip('/')}/{name}" if folder else item.name
        whose, present = f"{item.name} of BKEHostProfile {item.profile}", _present(item.name, has)
        if is_protected(real) or any(f"{real}/".startswith(f"{path}/") for path in ours):
            return f"{whose} would overwrite the operator's {real}. Remove it from the profile."
        if present == "other":
            return f"{whose} is a folder or a device on this host. Choose another path."
        if present == "masked" and not item.value.absent:
            return f"{whose} is masked on this host. Run `systemctl unmask {name}` there."
        try:
            _content(item, plan, has)
        except templates.BadTemplate as error:
            why = "is a template that fails" if item.value.secret_key_ref else error
            return f"{whose} {why}. Correct it, or give the worker the labels that it uses."
    return ""


def changes(plan: Plan, has: Installed) -> list[Change]:
    """List what differs, in the order in which it is to be put right."""
    declared, before = plan.declared, _recorded(has)
    files = [*(_declared(item, plan, has) for item in declared.of("file")), *_ours(plan)]
    entries = [*(file.entry for file in files), *_settings(plan)]
    wanted = {(entry.kind, entry.name): entry for entry in entries}
    early = [file for file in files if file.entry.name.startswith(_REPOSITORIES)]
    found = [
        *(_undone(entry) for key, entry in reversed(before.items()) if key not in wanted),
        *_placed(early, has, before),
        *_states([item for item in declared.of("version") if item.value == ABSENT], has),
        *_packages(declared, has),
        *_states([item for item in declared.items if item.kind in _OF_ACCOUNTS], has),
        *_placed([file for file in files if file not in early], has, before),
        *_modules(declared.of("module"), has),
        *_sysctls(declared.of("sysctl"), has),
        *_states(declared.of("service"), has),
        *_scripts(declared.of("script"), has),
    ]
    if wanted != before:
        found = _with_record(found, entries, before)
    return _with_reboot(found, has)


def _content(item: Item, plan: Plan, has: Installed) -> bytes:
    given, node = item.value.content, plan.node
    content: bytes = plan.contents.get(item.name, b"") if given is None else given.encode()
    if not item.value.template:
        return content
    host: dict[str, object] = {name: v for (kind, name), v in has.held.items() if kind == "host"}
    if str(cpus := host.get("cpus")).isdecimal():
        host["cpus"] = int(str(cpus))
    own = {"name": node.key.name, "ip": node.spec.ip, "labels": spec_labels(node, plan.cluster)}
    values = {"node": own, "cluster": node.cluster_key._asdict(), "host": host}
    return templates.render(content, values)


def _declared(item: Item, plan: Plan, has: Installed) -> _File:
    given, content = item.value, _content(item, plan, has)
    units = tuple(unit.removesuffix(".service") for unit in given.restart)
    value = ABSENT if given.absent else _stamp(given.mode, content)
    entry = Entry("file", item.name, value, item.impact, units, not given.secret_key_ref)
    return _File(entry, content, str(item), given.owner, given.validation.replace("%s", '"$1"'))


def _ours(plan: Plan) -> Iterator[_File]:
    """List the files that make the other settings last."""

    def file(path: str, text: str, what: str, mode: str = "644", *restart: str) -> _File:
        entry = Entry("file", path, _stamp(mode, text.encode()), "None", restart)
        return _File(entry, text.encode(), what)

    declared = plan.declared
    if sysctls := declared.of("sysctl"):
        text = "".join(f"{item.name} = {item.value}\n" for item in sysctls)
        yield file(_SYSCTLS, text, "the sysctls for the next boot")
    if modules := declared.of("module"):
        text = "".join(f"{item.name}\n" for item in modules)
        yield file(_MODULES, text, "the modules for the next boot")
    if declared.kubelet_config:
        head = {"apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration"}
        text, path = json.dumps(head | declared.kubelet_config, indent=2), config_folder(plan)
        what = "the kubelet's configuration"
        yield file(f"{path}/{_KUBELET}", f"{text}\n", what, "600", "kubelet")


def _stamp(mode: str, content: bytes) -> str:
    return f"{mode} {hashlib.sha256(content).hexdigest()}"


def _present(path: str, has: Installed) -> str:
    return has.held.get(("file", path), ABSENT)


def _settings(plan: Plan) -> Iterator[Entry]:
    for item in plan.declared.items:
        is_pin = item.kind == "version" and item.value != ABSENT
        if (
            item.kind in ("module", "sysctl", "kubeletConfig", "containerd", *_STATES)
            and not is_pin
        ):
            yield Entry(item.kind, item.name, shown(item.value), item.impact)


def _recorded(has: Installed) -> dict[tuple[str, str], Entry]:
    with suppress(ValueError, LookupError, TypeError):
        stored = json.loads(base64.b64decode(has.held["record", "json"]))
        return {(e.kind, e.name): e for e in _ENTRIES.validate_python(stored["entries"])}
    return {}


def _change(what: str, entry: Entry | Item, *call: str, units: Sequence[str] = ()) -> Change:
    least = (_OUR_UNITS.get(unit, Needs.NOTHING) for unit in units)
    needs = max((NEEDS_OF_IMPACT[entry.impact], *least))
    also = ("kubelet",) if "containerd" in units else ()
    return Change(what, needs, command=shlex.join(call), units=(*units, *also))


def _after(change: Change, *call: str) -> Change:
    """Have another call come before a change's own."""
    return replace(change, command=f"{shlex.join(call)}\n{change.command}")


def _readers(entry: Entry) -> list[str]:
    """List sshd's units if this entry is one of its configuration files, and names neither.

    So sshd reads its new settings now, while a lock-out can still be undone.
    """
    is_named = {"ssh", "sshd"}.intersection(entry.restart)
    return (
        ["-ssh", "-sshd"] if entry.name.startswith("/etc/ssh/sshd_config") and not is_named else []
    )


def _if_running(entry: Entry) -> list[str]:
    return [*(u if u in _OUR_UNITS else f"-{u}" for u in entry.restart), *_readers(entry)]


def _undone(entry: Entry) -> Change:
    what = f"{described(entry.kind, entry.name)}, which is no longer declared"
    if entry.kind == "file":
        change = _change(what, entry, "release", "file", entry.name, units=_if_running(entry))
        return replace(change, touches=(entry.name,))
    if entry.kind == "sysctl":
        change = _change(what, entry, "release", "setting", _sysctl_path(entry.name))
        return _after(change, "release_state", "override", entry.name)
    if entry.kind in _STATES:
        return _change(what, entry, "release_state", entry.kind, entry.name)
    call = ("release", "module", entry.name) if entry.kind == "module" else ()
    return _change(what, entry, *call)


def _placed(
    files: Sequence[_File], has: Installed, before: Mapping[tuple[str, str], Entry]
) -> Iterator[Change]:
    for file in files:
        entry, present = file.entry, _present(file.entry.name, has)
        if present == entry.value and _has_owner(file, has):
            continue
        old = before.get(("file", entry.name))
        if entry.value == ABSENT:
            what = f"{file.what}, which is to be absent"
            change = _change(what, entry, "remove_file", entry.name, units=_if_running(entry))
        else:
            mode, content = entry.value.split()[0], base64.b64encode(file.content).decode()
            call = ("place_file", entry.name, mode, content, file.owner, file.validation)
            change = _change(file.what, entry, *call, units=(*entry.restart, *_readers(entry)))
            if entry.public and _may_be_shown(present, old):
                change = replace(change, shows=(entry.name, file.content))
        if old and present not in (ABSENT, old.value):
            what = f"{file.what}, edited on the host, keeping a copy in {REPLACED}"
            change = replace(_after(change, "keep_edited", entry.name), what=what)
        yield replace(change, touches=(entry.name,))


def _has_owner(file: _File, has: Installed) -> bool:
    user, _, group = file.owner.partition(":")
    present = has.held.get(("owner", file.entry.name), "").split()
    return user in ("", *present[:2]) and group in ("", *present[2:])


def _may_be_shown(present: str, old: Entry | None) -> bool:
    """Tell whether what the host has in a file's place is known to be no secret."""
    is_readable = present.partition(" ")[0].endswith(tuple("4567"))
    if present == ABSENT or not old:
        return present == ABSENT or is_readable
    return old.public and (is_readable or present == old.value)


def _packages(declared: Declared, has: Installed) -> Iterator[Change]:
    pins = {item.name: item.value for item in declared.of("version")}

    def lacks(name: str) -> bool:
        if not (pin := pins.get(name)):
            return ("package", name) not in has.held
        return pin not in _spellings(has.held.get(("version", name), ""))

    if missing := [i for i in declared.of("package") if i.value != ABSENT and lacks(i.name)]:
        worst = max(missing, key=lambda item: NEEDS_OF_IMPACT[item.impact])
        named = ["=".join(filter(None, (item.name, pins.get(item.name)))) for item in missing]
        change = _change(f"packages ({', '.join(named[:10])})", worst, "install_packages", *named)
        for item in missing:
            if has.held.get(("version", item.name), ABSENT) != ABSENT:
                change = _after(change, "keep_state", "version", item.name)
        yield change


def _spellings(version: str) -> set[str]:
    """List how a version may be pinned. With rpm, people leave out the epoch and the release."""
    whole = {version, version.partition(":")[2]}
    return whole | {each.rpartition("-")[0] for each in whole}


def _states(items: Sequence[Item], has: Installed) -> Iterator[Change]:
    for item in items:
        present = has.held.get((item.kind, item.name), "")
        if present != item.value and not (item.kind == "user" and present.isdecimal()):
            change = _change(str(item), item, "change_state", item.kind, item.name, item.value)
            yield replace(change, values=((str(item), present, item.value),))


def _modules(items: Sequence[Item], has: Installed) -> Iterator[Change]:
    for item in items:
        if ("module", item.name) not in has.held:
            yield _change(str(item), item, "load_module", item.name)


def _sysctls(items: Sequence[Item], has: Installed) -> Iterator[Change]:
    for item in items:
        if (present := " ".join(has.held.get(("sysctl", item.name), "").split())) != item.value:
            call = ("set_sysctl", item.name, _sysctl_path(item.name), item.value)
            values = ((str(item), present, item.value),)
            yield replace(_change(str(item), item, *call), values=values)
        theirs = " ".join(has.held.get(("override", item.name), item.value).split())
        if theirs != item.value:  # `sysctl --system` reads that file last
            what = f"the line {item.name} = {theirs[:100]} in /etc/sysctl.conf"
            command = shlex.join(["change_state", "override", item.name, "no"])
            yield Change(what, Needs.NOTHING, command=command)


def _scripts(items: Sequence[Item], has: Installed) -> Iterator[Change]:
    for item in items:
        if ("script", item.name) not in has.held:
            script = item.value
            texts = unix(script.check), unix(script.apply)
            call = ("apply_script", item.name, str(script.timeout_seconds), *texts)
            yield _change(f"{item}, whose check fails", item, *call)


def _with_record(
    found: list[Change], entries: Sequence[Entry], before: Mapping[tuple[str, str], Entry]
) -> list[Change]:
    """Name each new value of a service's settings, and have the host note all the entries."""
    for entry in entries:
        old = before.get((entry.kind, entry.name))
        if entry.kind in ("kubeletConfig", "containerd") and entry.value != (old and old.value):
            what = f"{entry.kind} {entry.name}"
            values = ((what, old.value if old else "", entry.value),)
            found.append(replace(_change(what, entry), values=values))
    text = json.dumps({"format": 1, "entries": list(map(asdict, entries))})
    *others, last = found or [Change("the host's list of what is declared", Needs.NOTHING)]
    return [*others, replace(last, files={RECORD: ("600", text) if entries else None})]


def _with_reboot(found: list[Change], has: Installed) -> list[Change]:
    """Add a reboot to the changes if one of them needs it, or the host still owes one.

    The host notes the boot, so that no kill of the operator loses the reboot.
    """
    if any(change.needs is Needs.REBOOT for change in found):
        mark = (f"{STATE}/reboot-after",)
        return [*found, Change(REBOOT, Needs.REBOOT, {}, None, "ask_for_reboot", mark, ())]
    if has.held.get(("boot", "before-reboot"), "none") == has.held.get(("boot", "id")):
        return [*found, Change(REBOOT, Needs.REBOOT, units=())]
    return found


def _sysctl_path(name: str) -> str:
    return "/proc/sys/" + name.translate(str.maketrans("./", "/."))
