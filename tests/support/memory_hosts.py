"""Hosts for the world in memory. Unlike fake ones they die, hang, are busy and obey max-pods."""

import asyncio
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace

from bke_operator.api import names
from bke_operator.api.errors import Failure
from bke_operator.api.states import Reason, StepName
from bke_operator.provisioners.host import Needs, Standing
from bke_operator.provisioners.kwok import FakeHost, FakeHosts
from tests.support.memory import clock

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
    previous: tuple[dict[str, str], str] | None = None


class Machines(FakeHosts):
    """It stands in for the provisioner of real hosts."""

    ssh = None

    def __init__(self, world, instant: bool) -> None:
        self._world, self._all, self.instant = world, {}, instant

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

    @property
    def _machine(self) -> Machine:
        machine = self.world.machines[self.plan.node.key.name]
        if machine.dead:
            raise Failure(Reason.HOST_UNREACHABLE, "No route to the host.")
        if machine.sshd_down:
            raise Failure(Reason.HOST_UNREACHABLE, "The host refuses the connection.")
        return machine

    async def connect(self):
        assert self._machine
        return {}

    async def boot_id(self) -> str:
        assert self._machine
        return await super().boot_id()

    async def patches(self, *, refresh: bool):
        await asyncio.sleep(self._machine.mirror_seconds if refresh else 0)
        return await super().patches(refresh=refresh)

    async def try_sandbox(self, facts) -> None:
        assert self._machine

    async def inspect(self):
        machine, facts = self._machine, await super().inspect()
        standing = facts.standing if facts.standing is Standing.JOINED else Standing.MARKED
        health = replace(facts.health, busy=machine.busy, reboot_required=machine.wants_reboot)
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
            machine.wants_reboot |= "linux" in self.plan.node.pin(names.PENDING_PATCHES)
            return await super().apply(changes)
        machine.previous = dict(machine.settings), machine.max_pods
        if not changes.kubelet:
            self._set_max_pods(self.plan.flags.get("max-pods", "110"))
        restarted = await super().apply(changes)
        if machine.loses_connection:
            machine.loses_connection = False
            raise Failure(Reason.CONNECTION_LOST, "The connection was reset.")
        return restarted

    async def end_change(self, *, keep: bool) -> None:
        machine = self._machine
        previous, machine.previous = machine.previous, None
        settings = dict(machine.settings)
        if not keep and names.FAKE_PREVIOUS_VERSION in self.nodes.cached(self._name).annotations:
            self.world.apps.stop_host(self._name, "downgrade", unready=True)
        await super().end_change(keep=keep)
        if previous and not keep:
            machine.changes.append("undone")
            settings = previous[0]
            self._set_max_pods(previous[1])
        machine.settings.update(settings)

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
        self._machine.max_pods = count
        self._machine.bad_settings += count == "1"
        self.world.report(self._name, allocatable={"pods": count})

    def _manifest(self, name: str):
        manifest = super()._manifest(name)
        del manifest["metadata"]["annotations"][names.KWOK_NODE]
        return manifest
