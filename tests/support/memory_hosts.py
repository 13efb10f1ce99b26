"""Hosts for the world in memory. Unlike fake ones they die, hang, are busy and obey max-pods."""

import asyncio
import math
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace

from bke_operator.api import names
from bke_operator.api.base import key_of
from bke_operator.api.errors import Failure
from bke_operator.api.states import Reason, StepName
from bke_operator.provisioners.host import UNDO_SECONDS, Needs, Standing
from bke_operator.provisioners.kwok import FakeHost, FakeHosts
from bke_operator.workload.pods import is_ours
from tests.support.memory import clock

FAULTS = ("apps", "login", "address", "peer", "name", "pull")
"""What a kubelet flag `breaks`, or a package `breaks-…`, may break."""
_OBEYS_IN = {"works": 5, "late": 50}


@dataclass
class Machine:
    dead: bool = False
    sshd_down: bool = False
    hangs_in_reboot: bool = False  # until its power is cut
    mirror_seconds: float = 0  # that its package mirror takes to answer
    marked: bool = False
    busy: str = ""
    boots: list[float] = field(default_factory=list)
    was_reset: bool = False
    switched_off: bool = False
    bmc: str = "works"  # or "late", "stays on" or "unreachable"
    cuts: int = 0  # of its power
    broken_package: bool = False
    wants_reboot: bool = False
    can_be_mended: bool = False  # by a restart or a reboot
    loses_connection: bool = False  # once, when its files have just been replaced
    changes: list[str] = field(default_factory=list)  # each that was applied or undone
    settings: dict[str, str] = field(default_factory=dict)
    max_pods: str = "110"
    bad_settings: int = 0  # how often it has been given room for only one Pod
    previous: tuple[dict[str, str], str, set[str]] | None = None
    faults: set[str] = field(default_factory=set)  # from FAULTS, by a flag, a package or by itself
    unconfirmed: asyncio.TimerHandle | None = None  # it undoes its update when this is due
    has_undone: bool = False
    network_seconds: float = 0  # after a boot, until Pods get an address
    runs_pods: bool = True
    hook_answers: dict[str, Failure] = field(default_factory=dict)  # by the script's name


class Machines(FakeHosts):
    """It stands in for the provisioner of real hosts."""

    ssh = None

    def __init__(self, world, instant: bool) -> None:
        self._world, self._all, self.instant = world, {}, instant
        self.kubelet_breaks: set[str] = set()  # from FAULTS, on each host that gets a new one
        self.hooks: list[tuple[str, str]] = []  # the worker and the script, of each success
        self.lasting: set[str] = set()  # those that no rollback ends

    def __getitem__(self, name: str) -> Machine:
        return self._all.setdefault(name, Machine())

    def items(self):
        return self._all.items()

    def metadata(self, node, cluster, asked):
        return asked

    async def switch(self, node, power, call) -> None:
        self[node.key.name].switched_off = call is power.switch_off

    async def answers(self, plan) -> bool:
        return not self[plan.node.key.name].dead

    async def bmc(self, node, given):
        return _Bmc(self._world, node.key.name)

    def run_our_pods(self, plural, old, new) -> None:
        """Play the kubelets for the Pods that try a worker out."""
        if plural == "pods" and new and not old and is_ours(new):
            asyncio.get_running_loop().call_later(0.05, self._start, key_of(new))

    def _start(self, key) -> None:
        server = self._world.server
        if not (pod := server.objects.get(("pods", key))):
            return
        machine = self[pod["spec"]["nodeName"]]
        is_booting = machine.boots and clock() < machine.boots[-1] + machine.network_seconds
        if machine.dead or is_booting or "address" in machine.faults:
            asyncio.get_running_loop().call_later(1, self._start, key)
            return
        pulled = "ErrImagePull" if "pull" in machine.faults else "CreateContainerConfigError"
        reports = [
            {"name": each["name"], "state": {"waiting": {"reason": pulled}}}
            if "envFrom" in each
            else {"name": each["name"], "state": {"running": {}}}
            for each in pod["spec"]["containers"]
        ]
        server.patch("pods", key, {"status": {"podIP": "10.0.0.1", "containerStatuses": reports}})

    @asynccontextmanager
    async def open(self, plan, nodes, metadata):
        yield _Host(plan, nodes, metadata, self[plan.node.key.name].settings, self._world)


class _Bmc:
    """It obeys seconds after it has answered, whatever has become of the operator by then."""

    def __init__(self, world, name: str) -> None:
        self._world, self._name, self._machine = world, name, world.machines[name]

    async def is_off(self) -> bool:
        await asyncio.sleep(0.3)
        if self._machine.bmc == "unreachable":
            raise Failure(Reason.POWER_FAILED, "The BMC cannot be reached.")
        return self._machine.switched_off

    async def switch(self, *, on: bool, gently: bool = False) -> None:
        if await self.is_off() == on and (seconds := _OBEYS_IN.get(self._machine.bmc)):
            asyncio.get_running_loop().call_later(5 if on else seconds, self._obey, on)
        for _ in range(60):
            if await self.is_off() != on:
                return
        raise Failure(Reason.POWER_FAILED, "The BMC has accepted that, and the host is On.")

    def _obey(self, on: bool) -> None:
        machine, later = self._machine, asyncio.get_running_loop().call_later
        if machine.switched_off == on:
            machine.switched_off, machine.cuts = not on, machine.cuts + (not on)
            self._world.apps.stop_host(self._name, "power")
            if on:
                machine.hangs_in_reboot = machine.sshd_down = False
                later(28, self._world.boot, self._name)
            later(30 if on else 0, self._world.set_dead, self._name, not on)


@dataclass(frozen=True)
class _Host(FakeHost):
    world: object = None
    session: set = field(default_factory=set)  # empty until it has logged in

    @property
    def _machine(self) -> Machine:
        machine = self.world.machines[self.plan.node.key.name]
        if machine.dead:
            raise Failure(Reason.HOST_UNREACHABLE, "No route to the host.")
        if machine.sshd_down:
            raise Failure(Reason.HOST_UNREACHABLE, "The host refuses the connection.")
        if "login" in machine.faults and not self.session:
            raise Failure(Reason.AUTHENTICATION_FAILED, "The host rejected the password.")
        self.session.add("open")
        return machine

    async def connect(self):
        assert self._machine
        return {}

    async def disconnect(self) -> None:
        self.session.clear()

    async def look_from_pod(self, uid, peer, resolves):
        faults = self._machine.faults
        return {check: "no answer" * (check in faults) for check in ("peer", "name")}

    async def confirm_change(self) -> None:
        machine = replace(self, session=set())._machine
        if machine.has_undone:
            raise Failure(Reason.UPDATE_FAILED, "The host has undone it by itself.")
        if machine.unconfirmed:
            machine.unconfirmed.cancel()

    async def boot_id(self) -> str:
        assert self._machine
        return await super().boot_id()

    async def patches(self, *, max_age=math.inf, exclude=()):
        await asyncio.sleep(self._machine.mirror_seconds if max_age < math.inf else 0)
        return await super().patches(exclude=exclude)

    async def run_hook(self, step, script) -> None:
        machine = self._machine
        await asyncio.sleep(0.5)
        if answer := machine.hook_answers.get(script.name):
            raise answer
        self.world.machines.hooks.append((self._name, script.name))

    async def try_sandbox(self, facts) -> None:
        assert self._machine

    async def inspect(self):
        machine, facts = self._machine, await super().inspect()
        standing = facts.standing if facts.standing is Standing.JOINED else Standing.MARKED
        health = replace(
            facts.health,
            busy=machine.busy,
            reboot_required=machine.wants_reboot,
            has_undone=machine.has_undone,
            is_idle=not machine.runs_pods,
        )
        return replace(
            facts, standing=standing if machine.marked else Standing.UNMARKED, health=health
        )

    async def prepare(self, facts, report, hooks) -> None:
        self._machine.marked, self._machine.was_reset = True, False
        if not self.world.machines.instant:
            for step in (StepName.UPLOAD, StepName.INSTALL):
                await report(step)
                await asyncio.sleep(1)
            await hooks()

    async def join(self, facts, credentials) -> bool:
        if not self.world.machines.instant:
            await credentials()
            await asyncio.sleep(1)
            assert self._machine
        self._set_faults(self._machine.faults | {self.plan.flags.get("breaks")} - {None})
        return await super().join(facts, credentials)

    async def apply(self, changes) -> bool:
        machine = self._machine
        machine.changes.append(str(changes))
        if changes.needs >= Needs.DRAIN:
            self.world.apps.stop_host(self._name, "change")
        if changes.patches:
            await asyncio.sleep(20)
            if self._machine.broken_package:
                raise Failure(Reason.PATCH_FAILED, "apt says: no.")
            pending = self.plan.node.pin(names.PENDING_PATCHES)
            machine.wants_reboot |= "linux" in pending
            self._set_faults(machine.faults | {f for f in FAULTS if f"breaks-{f}" in pending})
            return await super().apply(changes)
        machine.previous = dict(machine.settings), machine.max_pods, machine.faults
        if changes.kubelet:
            self._set_faults(machine.faults | self.world.machines.kubelet_breaks)
        else:
            self._set_max_pods(self.plan.flags.get("max-pods", "110"))
            self._set_faults(machine.faults | {self.plan.flags.get("breaks")} - {None})
            later = asyncio.get_running_loop().call_later
            machine.unconfirmed = later(UNDO_SECONDS, self._undo_by_itself)
        restarted = await super().apply(changes)
        if machine.loses_connection:
            machine.loses_connection = False
            raise Failure(Reason.CONNECTION_LOST, "The connection was reset.")
        return restarted

    async def end_change(self, *, keep: bool) -> None:
        machine = self._machine
        settings = dict(machine.settings)
        if not keep and names.FAKE_PREVIOUS_VERSION in self.nodes.cached(self._name).annotations:
            self.world.apps.stop_host(self._name, "downgrade", unready=True)
        await super().end_change(keep=keep)
        machine.settings.update(settings)
        self._end_change(keep=keep)
        machine.has_undone = False

    def _end_change(self, *, keep: bool) -> None:
        machine = self.world.machines[self._name]
        previous, machine.previous = machine.previous, None
        if machine.unconfirmed:
            machine.unconfirmed.cancel()
        if previous and not keep:
            machine.changes.append("undone")
            machine.wants_reboot |= "profiles" in machine.changes[-2] and bool(machine.boots)
            machine.settings.clear()
            machine.settings.update(previous[0])
            self._set_max_pods(previous[1])
            self._set_faults(previous[2] | (machine.faults & self.world.machines.lasting))

    def _undo_by_itself(self) -> None:
        self._end_change(keep=False)
        self.world.machines[self._name].has_undone = True

    def _set_faults(self, faults: set[str]) -> None:
        self.world.machines[self._name].faults = faults
        self.world.apps.set_faults(self._name, faults)

    async def reboot(self) -> None:
        machine = self._machine
        if machine.busy:
            raise Failure(Reason.HOST_BUSY, f"A reboot would cut off {machine.busy}.")
        machine.boots.append(clock())
        machine.wants_reboot = False
        self.world.apps.stop_host(self._name, "reboot")
        if machine.hangs_in_reboot:
            self.world.set_dead(self._name)
        else:
            self.world.boot(self._name)
            await self.restart_services()

    async def restart_services(self) -> None:
        if self._machine.can_be_mended:
            self.world.set_ready(self._name, True)

    async def reset(self) -> None:
        self._machine.marked, self._machine.was_reset = False, True
        self.world.apps.stop_host(self._name, "reset")

    def _set_max_pods(self, count: str) -> None:
        machine = self.world.machines[self._name]
        machine.max_pods = count
        machine.bad_settings += count == "1"
        self.world.report(self._name, allocatable={"pods": count})

    def _manifest(self, name: str):
        manifest = super()._manifest(name)
        del manifest["metadata"]["annotations"][names.KWOK_NODE]
        return manifest
