"""The kubelet's flags, its configuration file, and the swap that it refuses."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import yaml

from bke_operator.api import names, tables
from bke_operator.api.base import flag_name
from bke_operator.api.tables import Table
from bke_operator.provisioners.host import Change, Needs
from bke_operator.provisioners.plan import Plan
from bke_operator.provisioners.ssh.drift.installed import REPLACED, Installed, Rewrite
from bke_operator.provisioners.ssh.preflight.facts import SystemFacts
from bke_operator.provisioners.ssh.settings.direct import FLAGS_FILE, KUBELET_CONFIG, flags_file
from bke_operator.provisioners.ssh.settings.kubelet import is_on, kubelet_flags

# These stay as the join wrote them. A providerID cannot change.
_KEPT_FLAGS = ("register-with-taints", "hostname-override", "node-labels", "provider-id")
# An upgrade drops these, and a later kubelet exits on one, so they are never put back.
_KUBEADMS_FLAGS = ("container-runtime-endpoint", "pod-infra-container-image")
_FIXED_FLAGS = ("root-dir", "cgroup-driver")
_SET_BY_KUBEADM = ("apiVersion", "kind", "containerRuntimeEndpoint")
_UNSET = ("", "0s", "0")  # how kubeadm writes a field that the cluster has no value for


def flags(plan: Plan, facts: SystemFacts, has: Installed) -> Iterator[Change]:
    written, present = _written_flags(plan, facts, has), _present_flags(has)
    if not (written or present):
        return
    lasting = {name: value for name, value in written.items() if name not in _KUBEADMS_FLAGS}
    wanted = _wanted_flags(plan, facts, lasting | present)
    result = tables.merged(written, present, wanted)
    differing = sorted(name for (name,) in tables.differing(present, result))
    before = present or written
    if fixed := [name for name in _FIXED_FLAGS if before.get(name) != result.get(name)]:
        yield Change(f"kubelet flags ({', '.join(fixed)})", Needs.REJOIN)
    elif differing:
        # Others' words go back as they were, since only ours are known to need no quotes.
        theirs = [_words(has)[name] for name in result if name not in wanted]
        rewrite = Rewrite("644", flags_file(wanted, theirs), flags_file(wanted))
        what = f"kubelet flags ({', '.join(differing[:10])})"
        values = ((f"--{n}", present.get(n, ""), result.get(n, "")) for n in differing)
        change = has.change(what, Needs.KUBELET_RESTART, {FLAGS_FILE: rewrite})
        yield replace(change, values=tuple(values))


def obstacle(plan: Plan, has: Installed) -> str:
    """Say why a profile's settings cannot be applied to this kubelet.

    A flag that others have added stays, and may keep a profile's field from taking effect.
    """
    if not plan.declared.kubelet_config or FLAGS_FILE not in has.written:
        return ""
    theirs = _present_flags(has).keys() - _split(has.written[FLAGS_FILE]).keys()
    if "config-dir" in theirs - plan.flags.keys():
        return "Its kubelet has a --config-dir of its own. Name that in kubelet.extraArgs too."
    return plan.declared.problem(sorted(theirs))


def all_as_edits(plan: Plan, config: str) -> str:
    """Make the record against which all that is particular to this configuration is an edit."""
    unset = {p: v for p, v in tables.leaves(_read_yaml(config)).items() if v in _UNSET}
    return json.dumps(tables.patched(tables.nested(unset), plan.target.kubelet_config))


def swap(plan: Plan, facts: SystemFacts, has: Installed) -> Iterator[Change]:
    """Yield the change that switches swap off, if the kubelet would refuse it.

    Swap may stay if this host's kubelet takes it, whoever has told it to.
    """
    written, present = _written_flags(plan, facts, has), _present_flags(has)
    flag = tables.merged(written, present, plan.flags).get("fail-swap-on")
    if flag is None:  # a drop-in may give the running kubelet one
        flag = None if "fail-swap-on" in present else facts.fail_swap_on
    config = _read_yaml(has.files.get(KUBELET_CONFIG, "")) | plan.declared.kubelet_config
    configured = config.get("failSwapOn", True)
    if has.swap and (configured if flag is None else is_on(flag)):
        what = f"swap, which the kubelet refuses ({', '.join(has.swap)})"
        yield Change(what, Needs.NOTHING, command="switch_swap_off")


def edits(plan: Plan, has: Installed) -> Table:
    """Return what others have changed in the kubelet's configuration, as a merge patch."""
    written, present = _written_config(plan, has), _read_yaml(has.files.get(KUBELET_CONFIG, ""))
    if not present:
        return {}
    patch = tables.leaves(tables.patch_between(written, present))
    return tables.nested(
        {path: new for path, new in patch.items() if path[0] not in _SET_BY_KUBEADM}
    )


def kept_by_upgrade(plan: Plan, has: Installed) -> Iterator[Change]:
    """Name what an upgrade does about edits, since kubeadm writes the whole file anew."""
    if kept := ", ".join(list(edits(plan, has))[:10]):
        yield Change(f"{KUBELET_CONFIG}, where the host's own {kept} will stay", Needs.NOTHING)
    if KUBELET_CONFIG in has.files and KUBELET_CONFIG not in has.written:
        yield Change(f"{KUBELET_CONFIG}, keeping a copy in {REPLACED}", Needs.NOTHING)


def records(plan: Plan, facts: SystemFacts, has: Installed) -> dict[str, str]:
    found = {}
    if config := _written_config(plan, has):
        found[KUBELET_CONFIG] = json.dumps(config)
    if own := _written_flags(plan, facts, has):
        found[FLAGS_FILE] = flags_file({}, [_words(has).get(name, "") for name in own])
    return found


def _wanted_flags(plan: Plan, facts: SystemFacts, old: dict[str, str]) -> dict[str, str]:
    kept = {*_KEPT_FLAGS, *_KUBEADMS_FLAGS}
    if plan.template and plan.template.commands:  # what they print is not known without a run
        kept |= plan.base_flags.keys()
    if plan.node.spec.ip not in facts.addresses:  # no kubelet could use it
        kept.add("node-ip")
    kept -= plan.kubelet.flags.keys()
    new = kubelet_flags(plan, facts, plan.node.node_name)
    return {name: value for name, value in new.items() if name not in kept} | {
        name: value for name, value in old.items() if name in kept
    }


def _written_flags(plan: Plan, facts: SystemFacts, has: Installed) -> dict[str, str]:
    if FLAGS_FILE in has.written:
        return _values(_split(has.written[FLAGS_FILE]))
    present = _present_flags(has)
    if FLAGS_FILE not in has.touched:
        return present
    ours = _wanted_flags(plan, facts, present)
    return {name: value for name, value in present.items() if name in ours}


def _present_flags(has: Installed) -> dict[str, str]:
    return _values(_words(has))


def _words(has: Installed) -> dict[str, str]:
    return _split(has.files.get(FLAGS_FILE, ""))


def _split(text: str) -> dict[str, str]:
    """Return each flag as it is written, with `=`, a space or no value, by its name."""
    lines = re.findall(r"^KUBELET_KUBEADM_ARGS=([\"']?)(.*)\1\s*$", text, re.MULTILINE)
    found = re.finditer(r"(?<!\S)--?([-\w]+)(?:=\S*| +[^-\s]\S*)?", lines[-1][1] if lines else "")
    return {flag_name(word[1]): word[0] for word in found}


def _values(words: dict[str, str]) -> dict[str, str]:
    parts = {name: re.split(r"=| +", word, maxsplit=1) for name, word in words.items()}
    return {name: value[0] if value else "true" for name, (_, *value) in parts.items()}


def _written_config(plan: Plan, has: Installed) -> Table:
    if KUBELET_CONFIG in has.written:
        return _read_yaml(has.written[KUBELET_CONFIG])
    # With no record, it is what the cluster has. That may have changed since, so a value that
    # differs counts as an edit only if the file is newer than our last change, or never was ours.
    shared = tables.leaves(plan.target.kubelet_config)
    edited = KUBELET_CONFIG in has.touched or plan.node.pin(names.PIN_ADOPTED)
    present = tables.leaves(_read_yaml(has.files.get(KUBELET_CONFIG, "")))
    return tables.nested(
        {
            path: shared.get(path, value) if edited and value not in _UNSET else value
            for path, value in present.items()
            if path in shared or value in _UNSET
        }
    )


def _read_yaml(text: str) -> Table:
    """Parse a host's file into what JSON can hold. One that is damaged counts as empty."""
    with suppress(yaml.YAMLError, RecursionError, TypeError, ValueError):
        # Aliases can make a small file huge, and kubeadm writes none.
        if not any(isinstance(token, yaml.AliasToken) for token in yaml.scan(text)):
            config = json.loads(json.dumps(yaml.safe_load(text), default=str))
            return config if isinstance(config, dict) else {}
    return {}
