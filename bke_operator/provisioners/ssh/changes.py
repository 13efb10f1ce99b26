"""Carrying out `Changes` on a real host that has joined."""

import asyncio
import json
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace

from bke_operator.api import names
from bke_operator.api.checks import require_none_blocks
from bke_operator.api.errors import Failure
from bke_operator.api.states import Reason, StepName
from bke_operator.api.versions import Version
from bke_operator.artifacts import Component
from bke_operator.provisioners.host import UNDO_AFTER_BOOT_SECONDS, UNDO_SECONDS, Changes, Report
from bke_operator.provisioners.plan import Plan
from bke_operator.provisioners.ssh import drift, pause, settings
from bke_operator.provisioners.ssh.drift import kubelet
from bke_operator.provisioners.ssh.drift.installed import STATE, WRITTEN
from bke_operator.provisioners.ssh.drift.system import outdated, with_present_versions
from bke_operator.provisioners.ssh.files.delivery import Delivery
from bke_operator.provisioners.ssh.files.staging import Transfer, stages
from bke_operator.provisioners.ssh.preflight import checks, releases
from bke_operator.provisioners.ssh.preflight.facts import SystemFacts
from bke_operator.provisioners.ssh.runner import WORK_SECONDS, Runner, function
from bke_operator.provisioners.ssh.settings.direct import FLAGS_FILE, KUBELET_CONFIG
from bke_operator.provisioners.ssh.transport.shell import assignments

SCRIPTS = "watch busy packages states undo previous services"
_UPDATE = "kernel stage hook profile takeover access update"
_RESTARTING_SECONDS = (0.5, 1, 2, 4)  # in which sshd may be about to listen again


@dataclass(frozen=True)
class JoinedHost:
    """A host that is ours, as it was last seen."""

    run: Runner
    plan: Plan
    system: SystemFacts
    has: drift.Installed

    async def stage_update(self, delivery: Delivery, changes: Changes, report: Report) -> Changes:
        """Check that the files can be changed, and upload the programs, while its Pods run."""
        await self._prepare(_paths(changes))
        programs = {change.program for change in changes.items if change.program}
        restarts = any("containerd" in change.restarts for change in changes.items)
        if restarts and not self.has.runtime.has(settings.pause_image(self.plan)):
            programs.add(Component.IMAGE)
        if not programs:
            return changes
        await report(StepName.FETCH)
        present = with_present_versions(self.plan, self.has)
        files = await delivery.fetch(present.version, sorted(programs), present)
        require_none_blocks(checks.heeded(checks.glibc(self.system, files), self.plan))
        await report(StepName.UPLOAD)
        await delivery.stage(list(map(Transfer.for_install, files)))
        return replace(changes, staged=tuple(files))

    async def update(self, changes: Changes) -> bool:
        """Carry out a staged update, and return whether that has restarted the kubelet."""
        files = {path: file for change in changes.items for path, file in change.files.items()}
        transfers = list(map(Transfer.for_install, changes.staged))
        images = [each for each in transfers if each.file.component is Component.IMAGE]
        calls = [shlex.join(["keep_edited", *(p for p in files if not p.startswith(STATE))])]
        paths, newer = _paths(changes), outdated(self.plan, self.has)
        for transfer in transfers:
            if transfer.file.component in newer:
                calls.append(transfer.install())
                paths += transfer.paths
            elif transfer not in images:  # its other programs may be somebody's by now
                calls.append(transfer.restore(self.has.runtime.missing))
        for path, file in files.items():
            write = "put" if path.startswith((FLAGS_FILE, STATE)) else "write_file"
            calls.append(shlex.join([write, path, *file] if file else ["rm", "-f", path]))
        calls += [change.command for change in changes.items if change.command]
        services = self._services(changes)
        scripts = (item.value.timeout_seconds for item in self.plan.declared.of("script"))
        guard = self.run.text(SCRIPTS, f"undo_unconfirmed {UNDO_SECONDS} {UNDO_AFTER_BOOT_SECONDS}")
        await self.run.do(
            "update",
            f"{SCRIPTS} {_UPDATE}",
            shlex.join(["update", *dict.fromkeys(paths)]),
            before=assignments(services=" ".join(services), stages=stages(transfers), guard=guard)
            + assignments(modules=" ".join(self.plan.target.modules))
            + function("change_host", calls)
            + function("import_images", map(Transfer.install, images)),
            reason=Reason.UPDATE_FAILED if self.is_worker else Reason.PROFILE_FAILED,
            seconds=WORK_SECONDS + sum(scripts),
        )
        pulls = Component.IMAGE in (each.program for each in changes.items)
        if self.is_worker and ("containerd" in services or pulls):
            await pause.provide(self.run, self.plan, await pause.read_runtime(self.run))
        return "kubelet" in services

    @property
    def is_worker(self) -> bool:
        """Whether it has joined. A host that is getting its profiles before its join has not."""
        return self.system.joined or self.plan.node.record.joined

    def _services(self, changes: Changes) -> list[str]:
        """Put the units in the order of their restarts. A kubelet that has not joined stays off."""
        named = dict.fromkeys(unit for change in changes.items for unit in change.restarts)
        last = ("containerd", "kubelet") if self.is_worker else ("containerd",)
        others = [unit for unit in named if unit not in ("containerd", "kubelet")]
        return [*others, *(unit for unit in last if unit in named)]

    async def stage_upgrade(self, delivery: Delivery, changes: Changes, report: Report) -> Changes:
        """Upload the programs, and rehearse with them while the worker's Pods still run."""
        plan, system, version = self.plan, self.system, changes.kubelet
        await self._prepare([])
        await report(StepName.FETCH)
        programs = [Component.KUBELET, Component.KUBEADM]
        files = await delivery.fetch(version, programs if system.by_kubeadm else programs[:1])
        await report(StepName.UPLOAD)
        await delivery.stage(list(map(Transfer.for_upgrade, files)))
        found = [
            *checks.cgroups(system, plan, system.fail_cgroup_v1),
            *releases.kernel(system, plan),
        ]
        require_none_blocks(checks.heeded(found, plan))
        await self._upgrading("rehearse", version, Reason.PREFLIGHT_FAILED)
        kept = kubelet.kept_by_upgrade(plan, self.has) if system.by_kubeadm else ()
        return replace(changes, items=(*changes.items, *kept))

    async def upgrade(self, version: str) -> bool:
        """Replace the kubelet, and return whether a container was seen to start meanwhile."""
        return "sandbox-runs" in await self._upgrading("upgrade", version, Reason.UPGRADE_FAILED)

    async def _upgrading(self, name: str, version: str, reason: Reason) -> str:
        ignored = ",".join(settings.passed_over(self.plan, self.system))
        # From 1.30 on, a kubelet has no use for the pause image's flag.
        drop_stale_flag = "yes" if Version.parse(version) >= (1, 30, 0) else ""
        call = shlex.join([name, ignored, drop_stale_flag, "yes" if self.system.by_kubeadm else ""])
        edits = kubelet.edits(self.plan, self.has)
        values = assignments(edits=json.dumps(edits) if edits else "")
        values += pause.trial_if_ready(self.plan, self.has.runtime)
        what, scripts = f"upgrade to {version}", f"{SCRIPTS} sandbox upgrade"
        return (await self.run.do(what, scripts, call, before=values, reason=reason)).output

    async def _prepare(self, paths: Sequence[str]) -> None:
        """Store the records that an earlier release has not, and try whether `paths` can change."""
        records = drift.missing_records(self.plan, self.system, self.has)
        if self.has.foreign:  # its take-over writes them all
            records = {}
        elif self.plan.node.pin(names.PIN_ADOPTED):  # we write no other file of such a host
            records = {path: text for path, text in records.items() if path == KUBELET_CONFIG}
        calls = [shlex.join(["keep_edited", *records])]
        calls += (shlex.join(["put", WRITTEN + p, "600", text]) for p, text in records.items())
        calls.append(shlex.join(["require_changeable", *paths]))
        if records or paths:
            call = "\n".join(calls)
            await self.run.do("change the host", SCRIPTS, call, reason=Reason.PREFLIGHT_FAILED)


async def confirm(run: Runner) -> None:
    """Tell the host over a new login to keep its update. The old one stays, for a rollback."""
    other, pauses = replace(run, session=run.session.another()), iter(_RESTARTING_SECONDS)
    while True:
        try:
            await other.do(
                "keep the change", SCRIPTS, "confirm_change", reason=Reason.UPDATE_FAILED
            )
            return
        except Failure as failure:
            is_refused = failure.reason is Reason.HOST_UNREACHABLE and "timed out" not in str(
                failure
            )
            if not is_refused or not (pause := next(pauses, None)):
                raise
        finally:
            await other.session.disconnect()
        await asyncio.sleep(pause)


def _paths(changes: Changes) -> list[str]:
    return [path for change in changes.items for path in (*change.files, *change.touches)]
