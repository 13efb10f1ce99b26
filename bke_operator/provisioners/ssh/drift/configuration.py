"""containerd's config.toml and its registries' files, which other tools edit as well."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import tomli_w

from bke_operator.api import tables
from bke_operator.api.checks import Check, Finding
from bke_operator.api.tables import KeyPath, Table
from bke_operator.api.versions import Version
from bke_operator.provisioners.host import Change, Needs
from bke_operator.provisioners.plan import Plan
from bke_operator.provisioners.ssh.drift.installed import INHERITED, Installed, Rewrite
from bke_operator.provisioners.ssh.preflight.facts import SystemFacts
from bke_operator.provisioners.ssh.settings import containerd, services
from bke_operator.provisioners.ssh.settings.containerd import CONFIG, CRI, CRI_RUNTIME
from bke_operator.provisioners.ssh.settings.kubeadm import pause_image
from bke_operator.provisioners.ssh.settings.registries import CERTS_DIR

# Keys for which we write no more than a default. A GPU's or a network's installer may know better.
_DEFAULTS = (
    *("version", "imports", "default_runtime_name", "runtime_type", "BinaryName"),
    *("bin_dir", "bin_dirs", "conf_dir"),
)
# In our record of config.toml: others' values of the keys that the specs now name.
_DISPLACED = "displaced"


def keeping_pause_image(plan: Plan, has: Installed) -> Plan:
    """Return the plan with the tag of the pause image that the host has.

    Ours follows the control plane, and nobody asked for that to arrive.
    """
    if has.foreign or INHERITED in has.files:  # its own configuration says which
        return plan
    for config in (_present(has), tables.read_toml(has.written.get(CONFIG, ""))):
        image = containerd.pause_image_in(config)
        if image and image.rpartition(":")[0] == pause_image(plan).rpartition(":")[0]:
            return replace(plan, base_pause_image=image)
    return plan


def changes(
    plan: Plan, facts: SystemFacts, has: Installed, runtime: Version, others: Sequence[Change]
) -> Iterator[Change]:
    written, present = _written(plan, facts, has), _present(has)
    wanted, result = _merge(plan, facts, has, runtime)
    if (written or present) and _storage(wanted) not in map(_storage, (written, present)):
        yield Change("containerd's data-root or snapshotter", Needs.REJOIN)
        return
    differing = tables.differing(present, result)
    real = [path for path in differing if not _is_incidental(path, written, wanted)]
    before, now = tables.leaves(written), tables.leaves(present)
    if not present:
        what = f"containerd's configuration, since {CONFIG} has been deleted or replaced"
    elif edited := [path[-1] for path in real if before.get(path) != now.get(path)]:
        what = f"containerd's configuration, edited on the host ({', '.join(edited[:5])})"
    elif real:
        what = "containerd's configuration or registry logins"
    elif differing and any(each.needs in (Needs.RUNTIME_RESTART, Needs.DRAIN) for each in others):
        what = "the layout of containerd's configuration"
    else:
        return
    if not present and has.runtime.problem:
        what += f" ({has.runtime.problem[:100]})"
    yield has.change(what, Needs.RUNTIME_RESTART, {CONFIG: rewrite(plan, facts, has, runtime)})


def rewrite(plan: Plan, facts: SystemFacts, has: Installed, runtime: Version) -> Rewrite:
    """Return config.toml as the specs want it, with all that others have put into it."""
    wanted, result = _merge(plan, facts, has, runtime)
    if displaced := _displaced(plan, has, _written(plan, facts, has), wanted):
        wanted[_DISPLACED] = tables.nested(displaced)
    return Rewrite("600", tomli_w.dumps(result), tomli_w.dumps(wanted))


def registries(wanted: Mapping[str, tuple[str, str]], has: Installed) -> Iterator[Change]:
    written, rewrites = _written_registries(has), dict[str, Rewrite | None]()
    for path in sorted(each for each in {*wanted, *written} if each.startswith(CERTS_DIR)):
        ours, present = wanted[path][1] if path in wanted else "", has.files.get(path, "")
        text = ours
        if present != written.get(path) and (edited := tables.read_toml(present)):
            old, new = tables.read_toml(written.get(path, "")), tables.read_toml(ours)
            result = tables.merged(old, edited, new)
            text = present if result == edited else tomli_w.dumps(result)
        if text != present:
            rewrites[path] = Rewrite("600", text, ours) if text else None
    if rewrites:
        hosts = ", ".join(dict.fromkeys(path.split("/")[-2] for path in rewrites))
        yield has.change(f"registries ({hosts})", Needs.NOTHING, rewrites)


def overridden(has: Installed) -> Iterator[Finding]:
    """Warn of those of our settings that containerd does not use.

    Under containerd 1.x, a drop-in with any CRI setting replaces all of ours.
    """
    present, effective = _present(has), has.runtime.config
    if not effective or (present.get("version") == 2) != (effective.get("version") == 2):
        return  # the keys have other names
    ours = tables.leaves(tables.read_toml(has.written.get(CONFIG, "")))
    now, in_effect = tables.leaves(present), tables.leaves(effective)
    named = (path for path in ours if path in now and path[-1] not in _DEFAULTS)
    if lost := [path[-1] for path in named if in_effect.get(path) != now[path]]:
        seen = f"containerd does not use {', '.join(lost[:5])} of {CONFIG}"
        remedy = "Check their spelling, and whether a file in conf.d overrides them"
        yield Finding(Check.CONTAINER_RUNTIME, seen, "our settings in effect", remedy, blocks=False)


def records(plan: Plan, facts: SystemFacts, has: Installed) -> dict[str, str]:
    config = _written(plan, facts, has)
    return _written_registries(has) | ({CONFIG: tomli_w.dumps(config)} if config else {})


def _merge(plan: Plan, facts: SystemFacts, has: Installed, runtime: Version) -> tuple[Table, Table]:
    """Return our own part of the new configuration, and the whole."""
    written, present = _written(plan, facts, has), _present(has)
    if present.get("version") == 2:
        # containerd 2 reads the older layout, and only it knows where others' keys would belong.
        theirs = set(tables.leaves(present)) - set(tables.leaves(written))
        migrates = (has.version("containerd") or runtime).major < 2
        if not migrates or any(path[0] == "plugins" for path in theirs):
            runtime = containerd.layout_of(present)
    wanted = _wanted(plan, facts, runtime)

    def insist(path: KeyPath) -> bool:
        return _is_named(plan, path) or path[-1] not in (*_DEFAULTS, "root")

    before, now, ours = map(tables.leaves, (written, present, wanted))
    given_back = {
        path: value
        for path, value in _displaced_before(has).items()
        if path in before and now.get(path) == before[path] and not (path in ours and insist(path))
    }
    result = tables.merged(written, present, wanted, insist)
    result = tables.patched(result, tables.nested(given_back))
    if imports := [*_names(present, "imports"), *_names(wanted, "imports")]:
        result["imports"] = list(dict.fromkeys(imports))
    if disabled := _names(result, "disabled_plugins"):
        result["disabled_plugins"] = [name for name in disabled if "cri" not in name.split(".")]
    if runtime.major < 2 and (newer := tables.below(result, "plugins", CRI_RUNTIME)):
        cri = tables.patched(newer, result["plugins"][CRI])
        result = tables.patched(result, {"plugins": {CRI_RUNTIME: None, CRI: cri}})
    return wanted, containerd.in_its_format(result)


def _is_named(plan: Plan, path: KeyPath) -> bool:
    """Tell whether the BKECluster or a profile sets this key."""
    given = tables.leaves(plan.cri)
    in_cri = path[2:] in given or path[1:] in map(containerd.place_of, given)
    return in_cri or path in tables.leaves(plan.declared.table("containerd"))


def _displaced(plan: Plan, has: Installed, written: Table, wanted: Table) -> dict[KeyPath, object]:
    """Return what to put back when a key is no longer named. Drift is not worth that."""
    before, now, ours = map(tables.leaves, (written, _present(has), wanted))
    theirs = {
        path: now[path]
        for path in ours
        if now.get(path) not in (None, before.get(path))
        and (ours[path] != before.get(path) or path[-1] in _DEFAULTS)
    }
    found = theirs | _displaced_before(has)
    return {path: found[path] for path in ours if path in found and _is_named(plan, path)}


def _displaced_before(has: Installed) -> dict[KeyPath, object]:
    return tables.leaves(tables.below(tables.read_toml(has.written.get(CONFIG, "")), _DISPLACED))


def _wanted(plan: Plan, facts: SystemFacts, runtime: Version) -> Table:
    return tables.read_toml(services.files(plan, facts, runtime)[CONFIG][1])


def _present(has: Installed) -> Table:
    """Parse the host's config.toml.

    One of version 1, or with none, counts as empty. Such a file, as that of Docker's package, has
    names that do not mix with ours.
    """
    config = tables.read_toml(has.files.get(CONFIG, ""))
    return config if config.get("version", 1) != 1 else {}


def _written(plan: Plan, facts: SystemFacts, has: Installed) -> Table:
    if CONFIG in has.written:
        return tables.patched(tables.read_toml(has.written[CONFIG]), {_DISPLACED: None})
    present = _present(has)
    if not present or _looks_unedited(CONFIG, has):
        return present
    # Of an edited file, we can only have written the keys that we would write today.
    now, ours = tables.leaves(present), _wanted(plan, facts, containerd.layout_of(present))
    return tables.nested(
        {
            path: value if path[-1] in _DEFAULTS else now[path]
            for path, value in tables.leaves(ours).items()
            if path in now
        }
    )


def _written_registries(has: Installed) -> dict[str, str]:
    written = {path: text for path, text in has.files.items() if _looks_unedited(path, has)}
    written |= has.written
    return {path: text for path, text in written.items() if path.startswith(CERTS_DIR)}


def _looks_unedited(path: str, has: Installed) -> bool:
    text = has.files[path]
    as_we_write = not path.endswith(".toml") or tomli_w.dumps(tables.read_toml(text)) == text
    return as_we_write and path not in has.touched


def _is_incidental(path: KeyPath, written: Table, wanted: Table) -> bool:
    """Tell whether a key differs only because this release writes it differently.

    That waits for the next restart.
    """
    if path[-1] == "enable_selinux":  # the first release set it by what it found
        return "imports" not in written and not tables.leaves(wanted).get(path)
    if path == ("version",):
        return {written.get("version"), wanted.get("version")} == {3, 4}
    return path == ("imports",) or path in _moved(written, wanted)


def _moved(written: Table, wanted: Table) -> Iterator[KeyPath]:
    """Yield both places of each key that an earlier release wrote where containerd 2 ignores it."""
    now = tables.leaves(wanted)
    for path, value in tables.leaves(tables.below(written, "plugins", CRI_RUNTIME)).items():
        place = containerd.place_of(path)
        if place[0] != CRI_RUNTIME and now.get(("plugins", *place)) == value:
            yield from (("plugins", CRI_RUNTIME, *path), ("plugins", *place))


def _storage(config: Table) -> tuple[object, str]:
    return config.get("root", containerd.DEFAULT_ROOT), containerd.snapshotter_in(config)


def _names(config: Table, key: str) -> list[str]:
    return list(map(str, config[key])) if isinstance(config.get(key), list) else []
