"""Taking over a worker that others have set up. Pure functions.

Its programs are copied to where ours would be, and it gets our units. The flags and the containerd
configuration that it has been running with become the base on which the specs' settings go. They
are kept in `inherited.json`, format 1: `Inherited` as JSON.
"""

import json
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace

import tomli_w
from pydantic import TypeAdapter

from bke_operator.api import tables
from bke_operator.api.base import flag_name
from bke_operator.api.syntax import is_flag_value
from bke_operator.artifacts import Component
from bke_operator.provisioners.host import Change, Needs
from bke_operator.provisioners.plan import Plan
from bke_operator.provisioners.ssh.drift import kubelet, system
from bke_operator.provisioners.ssh.drift.installed import (
    INHERITED,
    REPLACED,
    STATE,
    WRITTEN,
    Installed,
    Rewrite,
)
from bke_operator.provisioners.ssh.preflight.facts import SystemFacts
from bke_operator.provisioners.ssh.settings import services
from bke_operator.provisioners.ssh.settings.containerd import (
    CONFIG,
    CRI,
    CRI_RUNTIME,
    RUNC,
    RUNC_PROGRAM,
)
from bke_operator.provisioners.ssh.settings.direct import FLAGS_FILE, KUBELET_CONFIG, flags_file

_KUBECONFIG = "/etc/kubernetes/kubelet.conf"
_PROGRAMS = {
    "kubelet": Component.KUBELET,
    "containerd": Component.CONTAINERD,
    "ctr": Component.CONTAINERD,
    "containerd-shim-runc-v2": Component.CONTAINERD,
    "runc": Component.RUNC,
}


@dataclass(frozen=True)
class Inherited:
    flags: dict[str, str]
    containerd: str = field(repr=False)
    drop_ins: dict[str, str] = field(repr=False)  # the text of each, by its path
    format: int = 1


_STORED = TypeAdapter(Inherited)


def inheriting(plan: Plan, has: Installed) -> Plan:
    """Put the plan of a worker that has been taken over on top of its own settings."""
    if not (base := _stored(has)):
        return plan
    config = tables.read_toml(base.containerd)
    return replace(plan, template=None, base_flags=base.flags, base_containerd=config)


def own_flags(has: Installed) -> dict[str, str]:
    """Return the flags that the kubelet had before its take-over, be that done or not."""
    return base.flags if (base := _stored(has)) else _flags(_words(has, "kubelet"))


def drop_ins(has: Installed) -> Iterator[Change]:
    base = _stored(has)
    wanted = base.drop_ins if base else {}
    if lost := {p: ("600", text) for p, text in wanted.items() if has.files.get(p) != text}:
        yield Change("the drop-ins of the take-over", Needs.RUNTIME_RESTART, lost)


def obstacle(has: Installed) -> str:
    """Say why this host cannot be taken over as it is."""
    why = next(_obstacles(has), "")
    return why and f"It cannot be taken over: {why}."


def take_over(plan: Plan, facts: SystemFacts, has: Installed) -> tuple[Change, Installed]:
    """Return the change, and the host as it will be afterwards, with no setting of ours yet."""
    runtime, flags = system.containerd_version(plan, has), _flags(_words(has, "kubelet"))
    config = tomli_w.dumps(
        _with_our_runc(tables.read_toml(has.foreign.get("containerd-config", "")))
    )
    own_config = flags.pop("config")
    flags.pop("bootstrap-kubeconfig", None)
    if flags.get("kubeconfig") == _KUBECONFIG:
        del flags["kubeconfig"]
    ours = services.files(plan, facts, runtime)
    units = {path: ours[path][1] for path in (services.KUBELET_UNIT, services.CONTAINERD_UNIT)}
    base = Inherited(flags, config, dict(_drop_ins(has, units)))

    texts = {**units, FLAGS_FILE: flags_file(flags), CONFIG: config}
    rewrites = {
        path: Rewrite("600" if path == CONFIG else "644", t, t) for path, t in texts.items()
    }
    files = dict(has.change("", Needs.NOTHING, rewrites).files)
    files |= {path: ("600", text) for path, text in base.drop_ins.items()}
    files[INHERITED] = ("600", json.dumps(asdict(base)))
    if services.PROXY_FILE in ours:
        files[services.PROXY_FILE] = ours[services.PROXY_FILE]
    settings = has.foreign["kubelet-config"]
    if own_config != KUBELET_CONFIG:
        files[KUBELET_CONFIG] = ("600", settings)
    files[WRITTEN + KUBELET_CONFIG] = ("600", kubelet.all_as_edits(plan, settings))
    if "kubeconfig" in flags or not (facts.by_kubeadm and "kubeadm" in facts.installed):
        files[f"{STATE}/done/direct"] = ("600", "")  # so an upgrade only replaces its kubelet

    newer = system.outdated(plan, has)
    copied = [name for name, component in _PROGRAMS.items() if component not in newer]
    change = Change(
        "the take-over of containerd and the kubelet, with their settings and versions, keeping "
        f"the files that it replaces in {REPLACED}",
        Needs.RUNTIME_RESTART,
        files,
        command=shlex.join(["copy_programs", *copied]),
        touches=tuple(f"/usr/local/bin/{name}" for name in copied),
    )
    after = {path: file[1] for path, file in files.items() if file}
    written = {p.removeprefix(WRITTEN): t for p, t in after.items() if p.startswith(WRITTEN)}
    return change, replace(has, files={**has.files, **after}, written=written, foreign={})


def _with_our_runc(theirs: tables.Table) -> tables.Table:
    """Return the host's configuration with our copy of runc named in it.

    Otherwise the shim would go on using whichever runc comes first on its PATH.
    """
    config = {"version": 2} | theirs
    at = (
        "plugins",
        CRI if config["version"] == 2 else CRI_RUNTIME,
        "containerd",
        "runtimes",
        "runc",
    )
    runc = tables.below(config, *at)
    program = tables.below(runc, "options").get("BinaryName") or "runc"
    if runc.get("runtime_type", RUNC) != RUNC or str(program).rpartition("/")[2] != "runc":
        return config
    ours = {"runtime_type": RUNC, "options": {"BinaryName": RUNC_PROGRAM}}
    return tables.patched(config, tables.nested({at: ours}))


def _stored(has: Installed) -> Inherited | None:
    with suppress(ValueError):
        return _STORED.validate_json(has.files.get(INHERITED, ""))
    return None


def _obstacles(has: Installed) -> Iterator[str]:
    words = {unit: _words(has, unit) for unit in ("kubelet", "containerd")}
    for unit, given in words.items():
        if not given or given[0].rpartition("/")[2] != unit:
            yield f"the service {unit} does not run, or runs through another program. Start it"
    if not has.runtime.config:
        yield has.runtime.problem or "its kubelet does not use /run/containerd/containerd.sock"
    if missing := [name for name in _PROGRAMS if name not in has.foreign]:
        yield f"{missing[0]} is not on containerd's PATH. Put it there"
    flags = _flags(words["kubelet"])
    if "kubelet-config" not in has.foreign or "config" not in flags:
        yield "its kubelet has no --config file. Move its settings into one"
    if odd := [name for name, value in flags.items() if not is_flag_value(name + value)]:
        yield f"the kubelet's flag --{odd[0]} has a space, a quote or '$'. Move it into --config"
    runtime_flags = _flags(words["containerd"])
    if runtime_flags.get("config", runtime_flags.get("c", CONFIG)) != CONFIG:
        yield f"containerd reads another file than {CONFIG}. Move its configuration there"
    config = tables.read_toml(has.foreign.get("containerd-config", ""))
    if config.get("version", 1) == 1 and config.keys() & {"plugins", "version"}:
        yield f"{CONFIG} is in containerd's first format. Rewrite it with `version = 2`"


def _words(has: Installed, unit: str) -> list[str]:
    return has.foreign.get(f"{unit}-words", "").split("\0")[:-1]


def _flags(words: Sequence[str]) -> dict[str, str]:
    """Read a command line as the kubelet does. A list of pairs may be given in several parts."""
    flags: dict[str, str] = {}
    for word, following in zip(words[1:], [*words[2:], "-"], strict=False):
        if not word.startswith("-"):
            continue
        name, equals, value = word.lstrip("-").partition("=")
        if not equals:
            value = "true" if following.startswith("-") else following
        earlier = flags.get(name := flag_name(name))
        flags[name] = f"{earlier},{value}" if earlier and re.search("[=<]", value) else value
    return flags


def _drop_ins(has: Installed, units: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """Yield the path and text of two drop-ins for each unit.

    The first keeps the lines of the host's own unit. The last wins over a package's drop-in.
    """
    for path, ours in units.items():
        unit = path.rpartition("/")[2].removesuffix(".service")
        theirs = re.sub(r"\\\n", " ", has.foreign.get(f"{unit}-unit", ""))
        theirs = re.sub(r"(?ms)^\[Install\].*?(?=^\[|\Z)", "", theirs)
        theirs = re.sub(r"(?m)^\s*(ExecStart|Description|Documentation)\s*=.*\n?", "", theirs)
        yield f"{path}.d/00-bke-operator-inherited.conf", theirs
        lines = re.findall(r"(?m)^(?:EnvironmentFile=-|KillMode=|ExecStart=)(?:.*\\\n)*.*", ours)
        more = _words(has, unit)[1:] if unit == "containerd" else []
        words = "".join(f" {services.unit_string(word).replace('$', '$$')}" for word in more)
        lines = [f"ExecStart=\n{x}{words}" if x.startswith("ExecStart") else x for x in lines]
        yield f"{path}.d/zz-bke-operator.conf", "\n".join(("[Service]", *lines, ""))
