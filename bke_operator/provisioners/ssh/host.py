"""A real host: which script does each step, and with what."""

import base64
import math
import re
import shlex
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from urllib.parse import urlsplit

from bke_operator.api import names
from bke_operator.api.checks import Check, require_none_blocks
from bke_operator.api.errors import Failure, NotYet
from bke_operator.api.states import Reason, StepName
from bke_operator.api.target import Credentials, Token
from bke_operator.api.versions import Version
from bke_operator.artifacts import Component
from bke_operator.provisioners import power, redaction
from bke_operator.provisioners.host import Changes, Facts, Report, Standing
from bke_operator.provisioners.packages import Survey
from bke_operator.provisioners.plan import Plan, Script, unix
from bke_operator.provisioners.ssh import drift, installation, packages, pause, settings
from bke_operator.provisioners.ssh.changes import SCRIPTS, JoinedHost, confirm
from bke_operator.provisioners.ssh.drift import access, profiles
from bke_operator.provisioners.ssh.files.delivery import Delivery
from bke_operator.provisioners.ssh.files.distributor import Distributor, for_a_join
from bke_operator.provisioners.ssh.files.staging import Transfer, stages
from bke_operator.provisioners.ssh.preflight import checks, health, ownership, releases
from bke_operator.provisioners.ssh.preflight.facts import SystemFacts
from bke_operator.provisioners.ssh.runner import READ_SECONDS, Runner, function, writing
from bke_operator.provisioners.ssh.runtime import full_name
from bke_operator.provisioners.ssh.settings import containerd, direct
from bke_operator.provisioners.ssh.settings.kubeadm import DISCOVERY_FILE
from bke_operator.provisioners.ssh.transport.shell import assignments, source

_INSPECTION = (
    "inspection kernel watch busy runtime installed takeover access health "
    "hook packages states held"
)


@dataclass(frozen=True, kw_only=True)
class RealFacts(Facts):
    system: SystemFacts
    installed: drift.Installed


class RealHost:
    def __init__(self, plan: Plan, runner: Runner, distributor: Distributor) -> None:
        self._given, self._run, self._distributor = plan, runner, distributor
        self._serving_peers = ExitStack()
        self._plan = settings.with_template(plan, plan.node.node_name, {})
        self._proven = False  # the upgrade that has just ended has started a container itself

    async def connect(self) -> Mapping[str, str]:
        return await self._run.session.connect()

    async def disconnect(self) -> None:
        await self._run.session.disconnect()

    async def aclose(self) -> None:
        self._serving_peers.close()
        await self.disconnect()

    async def inspect(self) -> Facts:
        """Read the host. What only preflight judges is left out for a worker that is still one."""
        if self._plan.node.record.joined:
            found = await self._inspect(with_preflight=False)
            if found.standing is Standing.JOINED or self._plan.node.spec.adopt:
                return found
        return await self._inspect(with_preflight=True)

    async def _inspect(self, *, with_preflight: bool) -> Facts:
        plan = self._plan
        endpoints = (urlsplit(f"//{endpoint}") for endpoint in checks.ways_in(plan))
        values = assignments(
            tools=" ".join(checks.tools_for(plan)),
            folders=" ".join(settings.data_folders(plan)),
            endpoints=" ".join(f"{each.hostname}/{each.port}" for each in endpoints),
            modules=" ".join(plan.target.modules),
            adopt="yes" if plan.node.spec.adopt else "",
            manage="yes" if plan.node.spec.manage else "",
            joined="yes" if plan.node.record.joined else "",
            data_root=containerd.data_root(plan.cluster),
            resolv_conf=plan.flags.get("resolv-conf", plan.target.kubelet_config.get("resolvConf"))
            or "",
        )
        values += function("see_declared", profiles.questions(plan))
        values += function("see_system", [source("facts")])
        values += function("see_pods", [source("pods")] if with_preflight else [])
        seconds = READ_SECONDS + profiles.CHECK_SECONDS * len(plan.declared.of("script"))
        call = "together see_system see_pods installed held as_worker"
        result = await self._run.read(_INSPECTION, call, before=values, seconds=seconds)
        facts = SystemFacts.parse(result.output, result.clock_offset)
        installed = drift.Installed.parse(result.output)
        standing = Standing.UNMARKED
        if facts.owner == plan.owner:
            certified = plan.node.pin(names.PIN_ADOPTED) or not health.has_expired(
                facts.certificate, datetime.now(UTC)
            )
            standing = Standing.JOINED if facts.joined and certified else Standing.MARKED
        found = list(ownership.findings(facts, plan))
        if standing is not Standing.JOINED and not plan.node.spec.adopt:
            found += checks.findings(facts, plan)
            found += installation.findings(plan, installed)
        found += drift.overridden(installed)
        summary = facts.summary
        for finding in releases.runtime(plan, installed.version(Component.CONTAINERD)):
            summary["Runtime"] = finding.seen
        name = ownership.node_name(facts, plan)
        state = health.judge(result.output, facts, installed.runtime, plan, datetime.now(UTC))
        return RealFacts(
            name,
            standing,
            facts.machine_id,
            checks.heeded(found, plan),
            ownership.proven_name(facts, plan) == name,
            summary,
            replace(
                state,
                problem=redaction.cleaned(state.problem, self._run.secrets),
                pod_network=redaction.cleaned(state.pod_network, self._run.secrets),
            ),
            power.identity(facts.product_uuid or facts.machine_id, facts.macs),
            access.servers_in(installed),
            system=facts,
            installed=installed,
        )

    async def boot_id(self) -> str:
        return (await self._run.read("health", "boot_id")).output.strip()[:64]

    async def kubelet_keeps_running(self) -> bool:
        call = "systemctl -q is-active kubelet && kubelet_keeps_running"
        return not (await self._run.read("watch", call)).status

    async def logs(self) -> str:
        logs = (await self._run.read("health", "logs")).output
        return redaction.cleaned(logs, [*self._plan.credentials, *self._run.secrets])

    async def patches(self, *, max_age: float = math.inf, exclude: Sequence[str] = ()) -> Survey:
        return await packages.survey(self._run, max_age, [*exclude, *self._plan.declared.pinned])

    async def prepare(
        self, facts: Facts, report: Report, hooks: Callable[[], Awaitable[None]]
    ) -> None:
        plan, system, delivery = self._plan, _real(facts).system, self._delivery(facts)
        await report(StepName.FETCH)
        files = await delivery.fetch(plan.version, for_a_join(plan.site))
        require_none_blocks(checks.heeded(checks.glibc(system, files), plan))
        runtime = next(
            Version.parse(file.version) for file in files if file.component is Component.CONTAINERD
        )
        transfers = list(map(Transfer.for_install, files))
        # A wrong setting shows here, before any change.
        script = installation.script(plan, system, _real(facts).installed, runtime, transfers)
        await report(StepName.UPLOAD)
        self._serving_peers.enter_context(delivery.among_peers(files))
        try:
            if system.owner == plan.owner:
                await self._run.do("clear the last attempt", "leave", installation.CLEARING)
            await self._mark(delivery, transfers)
            await report(StepName.INSTALL)
            done = await self._run.do(
                "install", "watch kernel pause stage access install", before=script
            )
            delivery.offer()
        except Failure as failure:
            if failure.reason is Reason.INSTALL_FAILED and not system.joined:
                with suppress(Failure):  # the first failure is the one to tell of
                    await self.reset()
            raise
        await hooks()  # one may open the way to the pause image
        passed_over = Check.PAUSE_IMAGE in plan.node.spec.ignore_preflight
        if "has-pause-image" not in done.output and not passed_over:
            await report(StepName.PULL)
            await pause.pull(self._run, plan, runtime)

    async def join(self, facts: Facts, credentials: Callable[[], Awaitable[Credentials]]) -> bool:
        name, system = facts.node_name, _real(facts).system
        plan = await self._filled_in(name)
        if isinstance(given := await credentials(), Token):
            script = "join"
            values = assignments(
                config=settings.join_configuration(plan, system, name),
                kubeconfig=direct.kubeconfig(plan, f"{given.id}.{given.secret}"),
                discovery=DISCOVERY_FILE,
                client_ca=plan.target.client_ca,
                ca=plan.target.ca_pem,
            )
        else:
            files = function("write_files", writing("put", direct.files(plan, system, name, given)))
            script, values = "direct", assignments(hosts_line=direct.hosts_line(plan)) + files
        values += assignments(certificates=plan.flags.get("cert-dir", "/var/lib/kubelet/pki"))
        done = await self._run.do(
            "join",
            f"watch sandbox bootstrap {script}",
            before=values + pause.trial(plan, installation.configuration(plan, system)),
            reason=Reason.JOIN_FAILED,
        )
        self._serving_peers.close()  # it has no images left for its peers
        return "sandbox-runs" in done.output

    async def adopt(self, facts: Facts) -> None:
        await self._mark(self._delivery(facts), ())

    async def try_sandbox(self, facts: Facts) -> None:
        proven, self._proven = self._proven, False
        if not proven:
            await pause.try_sandbox(self._run, self._plan)

    def pause_image(self, facts: Facts | None) -> str:
        own = _real(facts).installed.runtime.pause_image if facts else ""
        return own or full_name(settings.pause_image(self._plan))

    async def look_from_pod(self, uid: str, peer: str, resolves: bool) -> Mapping[str, str]:
        call = shlex.join(["look_from_pod", uid, peer, "kubernetes.default" if resolves else ""])
        lines = (await self._run.read("proof", call)).output.splitlines()
        return {name: said for name, _, said in (line.partition("=") for line in lines)}

    async def run_hook(self, step: StepName, script: Script) -> None:
        is_repeated = step in (StepName.PRE_DRAIN, StepName.POST_RETURN)
        once = "" if is_repeated else names.digest(step, script.name)
        done = await self._run.do(
            f"run hook {script.name}",
            "hook",
            shlex.join(["run_hook", once, str(script.seconds), unix(script.text)]),
            before=assignments(hook=step.removesuffix("Hooks")),
            reason=Reason.HOOK_FAILED,
            seconds=script.seconds + 10,
        )
        said, not_yet, _ = self._run.cleaned(done).output.rpartition("(exit code 75)\nnot-yet")
        if not_yet:
            why = " ".join(said.split())[-300:]
            raise NotYet(f"Hook {script.name} says not yet{why and ': '}{why.rstrip('.')}.")

    async def read_files(self, paths: Sequence[str]) -> Mapping[str, bytes]:
        lines = (await self._run.read("held", shlex.join(["show_files", *paths]))).output
        found = re.findall(r"^content (\S+) ((?:[\w+/=]{4})*)$", lines, re.MULTILINE)
        return {path: base64.b64decode(content) for path, content in found}

    def diff(self, facts: Facts) -> Changes:
        worker = self._worker(facts)
        plan, system, has = worker.plan, worker.system, worker.has
        if obstacle := drift.obstacle(plan, system, has):
            return Changes(facts, obstacle=obstacle)
        found = drift.diff(plan, system, has) if worker.is_worker else profiles.changes(plan, has)
        return Changes(facts, tuple(found))

    async def stage(self, changes: Changes, report: Report) -> Changes:
        worker, delivery = self._worker(changes.facts), self._delivery(changes.facts)
        if changes.patches:
            await report(StepName.FETCH)
            await packages.upgrade(self._run, "download", changes, self._plan.declared.pinned)
            return changes
        if changes.kubelet:
            return await worker.stage_upgrade(delivery, changes, report)
        return await worker.stage_update(delivery, changes, report)

    async def apply(self, changes: Changes) -> bool:
        worker = self._worker(changes.facts)
        if changes.patches:
            await packages.upgrade(self._run, "install", changes, self._plan.declared.pinned)
            return False
        if not changes.kubelet:
            return await worker.update(changes)
        self._proven = await worker.upgrade(changes.kubelet)
        return True

    async def confirm_change(self) -> None:
        await confirm(self._run)

    async def end_change(self, *, keep: bool) -> None:
        call = "end_change" if keep else "roll_back"
        await self._run.do("end the change" if keep else "roll back", SCRIPTS, call)

    async def use_servers(self, servers: Sequence[str]) -> None:
        (call,) = writing("write_file", {access.SERVERS: access.servers_file(servers)})
        await self._run.do("list the API servers", "", f"require_ours; {call}")

    async def restart_services(self) -> None:
        await self._run.do("restart the services", SCRIPTS, "restart_services")

    async def reboot(self) -> None:
        done = await self._run.do("reboot", SCRIPTS, "reboot_soon", reason=Reason.REBOOT_FAILED)
        if busy := health.busy(done.output):
            raise Failure(Reason.HOST_BUSY, f"The reboot waits, since it would cut off {busy}.")

    async def reset(self) -> None:
        await self._run.do(
            "reset the host",
            "watch packages states undo previous leave reset",
            reason=Reason.RESET_FAILED,
        )

    def _worker(self, facts: Facts) -> JoinedHost:
        real = _real(facts)
        plan = drift.keeping_pause_image(self._plan, real.installed)
        return JoinedHost(self._run, plan, real.system, real.installed)

    def _delivery(self, facts: Facts) -> Delivery:
        return Delivery(self._plan, _real(facts).system, self._run, self._distributor)

    async def _filled_in(self, name: str) -> Plan:
        """Run the KubeletConfig's commands on the host, and return the plan with their output."""
        outputs = {}
        for command in self._given.template.commands if self._given.template else ():
            call = f"require_ours; within 60 sh -c {shlex.quote(command)} </dev/null 9>&-"
            what = f"run the KubeletConfig's command `{command[:100]}`"
            done = await self._run.do(what, "", call, reason=Reason.HOOK_FAILED)
            outputs[command] = done.output.strip()
        return settings.with_template(self._given, name, outputs)

    async def _mark(self, delivery: Delivery, transfers: Sequence[Transfer]) -> None:
        """Mark the host, and send it the files. With none, it is an adoption."""
        plan = self._plan
        values = assignments(
            holder=plan.node.key,
            adopt="" if transfers else "yes",
            kubelet_root=plan.kubelet.root_dir,
            folders=" ".join(settings.data_folders(plan)),
            stages=stages(transfers),
        )
        await delivery.stage(transfers, "mark", values)


def _real(facts: Facts) -> RealFacts:
    assert isinstance(facts, RealFacts), "a host is given only its own facts"
    return facts
