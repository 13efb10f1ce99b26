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
from dataclasses import asdict, dataclass, replace

from pydantic import TypeAdapter

from bke_operator.api.profile import Impact
from bke_operator.provisioners.host import NEEDS_OF_IMPACT, REBOOT, Change, Needs
from bke_operator.provisioners.plan import Plan
from bke_operator.provisioners.profiles import Item, shown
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
_OUR_UNITS = {"kubelet": Needs.KUBELET_RESTART, "containerd": Needs.RUNTIME_RESTART}


@dataclass(frozen=True)
class Entry:
    """Something that can be undone, as it was last declared."""

    kind: str
    name: str
    value: str  # of a file: its mode and digest, as held.sh prints them
    impact: Impact = "None"
    restart: tuple[str, ...] = ()


@dataclass(frozen=True)
class _File:
    entry: Entry
    content: bytes
    what: str


_ENTRIES = TypeAdapter(list[Entry])


def questions(plan: Plan) -> Iterator[str]:
    """List the calls with which held.sh sees how the host stands."""
    declared = plan.declared
    yield from (shlex.join(["see_file", file.entry.name]) for file in _files(plan))
    for item in declared.of("sysctl"):
        yield shlex.join(["see_sysctl", item.name, _sysctl_path(item.name)])
    yield from (shlex.join(["see_module", item.name]) for item in declared.of("module"))
    if packages := declared.of("package"):
        yield shlex.join(["see_packages", *(item.name for item in packages)])
    for item in declared.of("script"):
        yield shlex.join(["see_script", item.name, _unix(item.value.check)])


def obstacle(plan: Plan, has: Installed, ours: Collection[str]) -> str:
    """Say why a declared file must not be written. `ours` has more files and folders to keep."""
    for item in plan.declared.of("file"):
        folder = has.held.get(("place", item.name), "")
        real = f"{folder.rstrip('/')}/{item.name.rpartition('/')[2]}" if folder else item.name
        whose = f"{item.name} of BKEHostProfile {item.profile}"
        if is_protected(real) or any(f"{real}/".startswith(f"{path}/") for path in ours):
            return f"{whose} would overwrite the operator's {real}. Remove it from the profile."
        if has.held.get(("file", item.name)) == "other":
            return f"{whose} is a folder or a device on this host. Choose another path."
    return ""


def changes(plan: Plan, has: Installed) -> list[Change]:
    """In the order in which they are to be made."""
    declared, files, before = plan.declared, list(_files(plan)), _recorded(has)
    entries = [*(file.entry for file in files), *_settings(plan)]
    wanted = {(entry.kind, entry.name): entry for entry in entries}
    early = [file for file in files if file.entry.name.startswith(_REPOSITORIES)]
    found = [
        *(_undone(entry) for key, entry in reversed(before.items()) if key not in wanted),
        *_placed(early, has, before),
        *_packages(declared.of("package"), has),
        *_placed([file for file in files if file not in early], has, before),
        *_modules(declared.of("module"), has),
        *_sysctls(declared.of("sysctl"), has),
        *_scripts(declared.of("script"), has),
    ]
    if wanted != before:
        found = _with_record(found, entries, before)
    return _with_reboot(found, has)


def _files(plan: Plan) -> Iterator[_File]:
    """List the declared files, and those that make the other settings last."""

    def file(
        path: str,
        content: bytes,
        what: str,
        mode: str = "644",
        impact: Impact = "None",
        restart: tuple[str, ...] = (),
    ) -> _File:
        value = f"{mode} {hashlib.sha256(content).hexdigest()}"
        return _File(Entry("file", path, value, impact, restart), content, what)

    declared = plan.declared
    for item in declared.of("file"):
        units = tuple(unit.removesuffix(".service") for unit in item.value.restart)
        given = item.value.content
        content = plan.contents.get(item.name, b"") if given is None else given.encode()
        yield file(item.name, content, str(item), item.value.mode, item.impact, units)
    if sysctls := declared.of("sysctl"):
        text = "".join(f"{item.name} = {item.value}\n" for item in sysctls)
        yield file(_SYSCTLS, text.encode(), "the sysctls for the next boot")
    if modules := declared.of("module"):
        text = "".join(f"{item.name}\n" for item in modules)
        yield file(_MODULES, text.encode(), "the modules for the next boot")
    if declared.kubelet_config:
        head = {"apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration"}
        text, path = json.dumps(head | declared.kubelet_config, indent=2), config_folder(plan)
        what = "the kubelet's configuration"
        yield file(f"{path}/{_KUBELET}", f"{text}\n".encode(), what, "600", restart=("kubelet",))


def _settings(plan: Plan) -> Iterator[Entry]:
    for item in plan.declared.items:
        if item.kind in ("module", "sysctl", "kubeletConfig", "containerd"):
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


def _readers(entry: Entry) -> list[str]:
    """Have sshd read its new settings now, while a lock-out can still be undone."""
    is_named = {"ssh", "sshd"}.intersection(entry.restart)
    return (
        ["-ssh", "-sshd"] if entry.name.startswith("/etc/ssh/sshd_config") and not is_named else []
    )


def _undone(entry: Entry) -> Change:
    what = f"{entry.kind} {entry.name}, which is no longer declared"
    if entry.kind == "file":
        units = [unit if unit in _OUR_UNITS else f"-{unit}" for unit in entry.restart]
        units += _readers(entry)
        change = _change(what, entry, "release", "file", entry.name, units=units)
        return replace(change, touches=(entry.name,))
    if entry.kind == "sysctl":
        return _change(what, entry, "release", "setting", _sysctl_path(entry.name))
    call = ("release", "module", entry.name) if entry.kind == "module" else ()
    return _change(what, entry, *call)


def _placed(
    files: Sequence[_File], has: Installed, before: Mapping[tuple[str, str], Entry]
) -> Iterator[Change]:
    for file in files:
        entry, present = file.entry, has.held.get(("file", file.entry.name))
        if present == entry.value:
            continue
        mode, content = entry.value.split()[0], base64.b64encode(file.content).decode()
        call = ("place_file", entry.name, mode, content)
        change = _change(file.what, entry, *call, units=(*entry.restart, *_readers(entry)))
        if present and (old := before.get(("file", entry.name))) and old.value != present:
            what = f"{file.what}, edited on the host, keeping a copy in {REPLACED}"
            keeping = shlex.join(["keep_edited", entry.name])
            change = replace(change, what=what, command=f"{keeping}\n{change.command}")
        yield replace(change, touches=(entry.name,))


def _packages(items: Sequence[Item], has: Installed) -> Iterator[Change]:
    if missing := [item for item in items if ("package", item.name) not in has.held]:
        worst = max(missing, key=lambda item: NEEDS_OF_IMPACT[item.impact])
        named = [item.name for item in missing]
        yield _change(f"packages ({', '.join(named[:10])})", worst, "install_packages", *named)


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


def _scripts(items: Sequence[Item], has: Installed) -> Iterator[Change]:
    for item in items:
        if ("script", item.name) not in has.held:
            script = item.value
            texts = _unix(script.check), _unix(script.apply)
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
    """The host notes the boot, so that no kill of the operator loses the reboot."""
    if any(change.needs is Needs.REBOOT for change in found):
        mark = (f"{STATE}/reboot-after",)
        return [*found, Change(REBOOT, Needs.REBOOT, {}, None, "ask_for_reboot", mark, ())]
    if has.held.get(("boot", "before-reboot"), "none") == has.held.get(("boot", "id")):
        return [*found, Change(REBOOT, Needs.REBOOT, units=())]
    return found


def _sysctl_path(name: str) -> str:
    return "/proc/sys/" + name.translate(str.maketrans("./", "/."))


def _unix(script: str) -> str:
    return script.removeprefix("\ufeff").replace("\r\n", "\n")
