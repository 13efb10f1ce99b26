"""Observing a worker as the operator would, and finding what would change on it."""

import difflib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import islice

from bke_operator.admin.planning.overlay import Value
from bke_operator.api import names
from bke_operator.api.errors import Error
from bke_operator.api.record import Purpose
from bke_operator.controllers.worker import probing
from bke_operator.controllers.worker.observation import Observation
from bke_operator.provisioners import redaction
from bke_operator.provisioners.host import Change, Needs
from bke_operator.provisioners.plan import changed_parts
from bke_operator.workload.connection import Workload

DRAIN, REBOOT = "drain", "reboot"
_DIFF_LINES = 200
_COSTS = {
    Needs.NOTHING: "none",
    Needs.KUBELET_RESTART: "restart kubelet",
    Needs.RUNTIME_RESTART: "restart containerd",
    Needs.DRAIN: DRAIN,
    Needs.REBOOT: REBOOT,
}


@dataclass(frozen=True)
class PlannedWorker:
    seen: Observation
    changes: tuple[Change, ...] = ()  # of an update
    note: str = ""
    diffs: Mapping[str, str] = field(default_factory=dict)  # of its profiles' files, by path

    def values(self, purpose: Purpose) -> list[Value]:
        node = self.seen.joined
        if purpose is Purpose.UPGRADE and node:
            return [Value("kubelet", node.kubelet_version, self.seen.version)]
        if purpose is Purpose.TAINT:
            return [Value("taint", "", f"{t['key']}:NoExecute") for t in self.seen.pending_taints]
        if purpose is Purpose.PATCH and (host := self.seen.node.status.host) and host.patches:
            every, security = host.patches.all or 0, host.patches.security or 0
            return [Value(f"package updates: {every} ({security} for security)")]
        return list(self._updated()) if purpose is Purpose.UPDATE else []

    def cost(self, purpose: Purpose) -> str:
        if purpose is Purpose.UPDATE:
            takes_back = not self.changes and self.seen.can_be_taken_back
            least = Needs.DRAIN if takes_back else Needs.NOTHING
            needs = max((each.needs for each in self.changes), default=least)
            return _COSTS.get(needs, "none")
        if purpose is Purpose.TAINT and not self.seen.pending_taints:
            return "none"
        return {Purpose.REBOOT: REBOOT, Purpose.REPAIR: "repair"}.get(purpose, DRAIN)

    @property
    def labels_to_come(self) -> dict[str, str]:
        assert self.seen.joined
        return self.seen.metadata.labels_on(self.seen.joined, self.seen.node.record.owned)

    def metadata(self) -> Iterator[Value]:
        """Yield the changes of labels and taints that its Node gets at once."""
        if not (node := self.seen.joined):
            return
        patch = self.seen.metadata.patch_for(node, self.seen.node.record.owned)
        for key, to in patch.get("metadata", {}).get("labels", {}).items():
            yield Value(f"label {key}", node.labels.get(key, ""), to or "")
        if (taints := patch.get("spec", {}).get("taints")) is not None:
            old, new = (",".join(t["key"] for t in each) for each in (node.taints, taints))
            yield Value("taints", old, new)

    def asked_to_update(self) -> Observation:
        return _annotated(self.seen, names.UPDATE, "")

    def _updated(self) -> Iterator[Value]:
        for change in self.changes:
            yield from [Value(*each) for each in change.values] or [Value(change.what)]


async def examined(seen: Observation, workload: Workload, *, ssh: bool) -> PlannedWorker:
    """Compare a worker's host anew, if it can be read."""
    if not seen.joined or not seen.cluster:
        return PlannedWorker(seen)
    last, why = seen.node.status.host, "--no-ssh"
    if last and last.failure:  # a wrong password is not tried once more
        why = last.failure
    elif ssh or seen.provisioner.instant:
        try:
            return await _compared(seen, workload)
        except Error as error:
            why = str(error).rstrip(".")
    return _estimated(
        seen, f"Its host was not read ({why}), so an update is taken to need a drain."
    )


async def _compared(seen: Observation, workload: Workload) -> PlannedWorker:
    async with seen.host(workload) as host:
        changes = probing.differences(seen, host, await host.inspect())
        shown = dict(each.shows for each in changes.items if each.shows)
        present = await host.read_files(list(shown)) if shown else {}
    found = probing.described(seen, changes)
    if not changes and not changes.obstacle:
        record = seen.node.record.with_host(applied=seen.host_settings)
        seen = _annotated(seen, names.NODE_RECORD, str(record))
    fixed = found.immutable and f"{', '.join(found.immutable)} cannot change in place."
    seen = seen.with_status(seen.node.status.model_copy(update={"host": found}))
    diffs = {path: _diff(path, present.get(path, b""), new) for path, new in shown.items()}
    note = fixed or found.obstacle or found.problem
    return PlannedWorker(seen, () if fixed else changes.items, note, diffs)


def _diff(path: str, old: bytes, new: bytes) -> str:
    if b"\0" in old + new:
        return ""
    before, after = (redaction.cleaned(each.decode(errors="replace"), ()) for each in (old, new))
    lines = difflib.unified_diff(before.splitlines(), after.splitlines(), path, path, lineterm="")
    return "\n".join(islice(lines, _DIFF_LINES))


def _estimated(seen: Observation, note: str) -> PlannedWorker:
    """Estimate what would change on a worker, without a look at its host.

    It goes by what the operator last found, or else by the parts of the specs that have changed.
    """
    applied, last = seen.node.record.host.applied, probing.comparison(seen)
    parts = list(last.differences) if last else changed_parts(applied, seen.host_settings)
    if not parts or not seen.node.is_managed:
        return PlannedWorker(seen)
    found = probing.stamped(seen, differences=parts)
    seen = seen.with_status(seen.node.status.model_copy(update={"host": found}))
    reboots = any(item.impact == "Reboot" for item in seen.declared.items)
    needs = Needs.REBOOT if reboots else Needs.DRAIN
    return PlannedWorker(seen, tuple(Change(part, needs) for part in parts), note)


def _annotated(seen: Observation, name: str, value: str) -> Observation:
    old = seen.node.metadata
    new = old.model_copy(update={"annotations": old.annotations | {name: value}})
    return replace(seen, node=seen.node.model_copy(update={"metadata": new}))
