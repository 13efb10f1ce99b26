"""Every operation survives every fault at every step.

Each case is played once to learn its steps, and then once for each of those and each fault. The
fault passes after a while. A person only pastes the retries that messages offer.
"""

import asyncio
import functools
import random
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import pytest

from bke_operator.api import names
from bke_operator.api.base import Key
from bke_operator.api.record import Purpose
from bke_operator.controllers.operations import OPERATIONS
from bke_operator.kube.client import ApiError
from tests.support import advice
from tests.support.memory import clock, simulate
from tests.support.world import NEW, OLD, PINNED, World, boots, max_pods

STAGES = ("prepare", "take_out", "hold", "change", "verify", "undo", "settle")
TAINT = {"key": "dedicated", "effect": "NoExecute"}
BMC = {"redfish": {"url": "https://bmc.invalid"}}
WEB = {"apiVersion": "apps/v1", "kind": "Deployment", "namespace": "apps", "name": "web"}
SPEC = {
    "rollout": {"gates": [WEB | {"expression": "self.status.readyReplicas >= 3"}]},
    "hooks": {"preReset": [{"configMap": "scripts", "key": "a"}]},
}


@dataclass
class Case:
    purpose: Purpose
    begin: Callable
    cancel: Callable
    is_done: Callable  # once it is over, unless it was cancelled
    spec: dict = field(default_factory=dict)
    boots: int = 0  # at most
    harm: tuple[str, ...] = ()  # that the case itself brings about
    fails: bool = False  # and nobody retries it
    has_pinned_pod: bool = True  # which returns at an uncordon


def ask(annotation, **more):
    return lambda world: world.change("a", {annotation: "", **more})


def withdraw(annotation):
    return lambda world: world.change("a", {annotation: "cancel"})


def last_is(operation, *results):
    return lambda world: world.history("a", operation)[-1:] in ([each] for each in results)


def update_with_reboot(world):
    world.add_profile("p", kernelModules=["a"], disruption="Reboot")
    world.change("a", {names.UPDATE: ""})


def cut_short(begin):
    def once(world):
        world.machines["a"].loses_connection = True
        begin(world)

    return once


def take_back(world):
    world.report("a", nodeInfo={"kubeletVersion": NEW})
    world.change("a", {names.UPDATE: ""})


def harmful_update(world):
    world.set_flags(max_pods="0")
    world.change("a", {names.UPDATE: ""})


def harmful_upgrade(world):
    def break_on_new_kubelet(plural, *_):
        broken = {"a"} if world.versions()[0] == NEW else set()
        if plural == "nodes" and world.apps.all["db"].broken != broken:
            world.apps.change("db", broken=broken)

    world.server.hooks.append(break_on_new_kubelet)
    world.set_version(NEW)


def broken_patch(world):
    world.machines["a"].broken_package = True
    world.change("a", PATCH)


def maintain(world):
    world.change("a", maintenance=True)
    asyncio.get_running_loop().call_later(
        200, functools.partial(world.change, "a", maintenance=None)
    )


def repair(step, bmc="works", dead=False):
    def begin(world):
        world.machines["a"].bmc = bmc
        (world.set_dead if dead else world.set_ready)("a", dead)

    def cancel(world):
        world.configure(repair=None)

    ill = [{"type": "KernelDeadlock", "status": "True"}]
    spec = {"repair": {"steps": [step], "afterSeconds": 60, "minHealthy": 1, "conditions": ill}}
    is_done = last_is("Repair", "Succeeded", "Failed", "Cancelled")
    return Case(Purpose.REPAIR, begin, cancel, is_done, spec, boots=int(step == "Reboot"))


def fall_ill(world):
    ill = {"type": "KernelDeadlock", "status": "True"}
    world.report("a", conditions=[*world.node("a")["status"]["conditions"], ill])


def blocked_at_first(case):
    """Have its first drain time out."""

    def begin(world):
        world.apps.change("web", budget=4)
        case.begin(world)
        asyncio.get_running_loop().call_later(200, lambda: world.apps.change("web", budget=3))

    return replace(case, begin=begin, spec={"drain": {"timeoutSeconds": 30}})


def remove():
    def begin(world):
        labels = {"metadata": {"labels": {names.POOL_LABEL: "p"}}}
        world.server.patch("bkenodes", Key("ns", "a"), labels)
        world.create_pool(1, replicas=0)

    def cancel(world):
        world.change("a", deletionPolicy="Retain")

    def is_done(world):
        return (
            world.machines["a"].was_reset
            and world.machines["a"].switched_off
            and not world.node("a")
        )

    return Case(Purpose.REMOVE, begin, cancel, is_done, has_pinned_pod=False)


PATCH = {names.PENDING_PATCHES: "linux-image", names.PATCH: ""}
CASES = {
    "reboot": Case(
        Purpose.REBOOT,
        ask(names.REBOOT),
        withdraw(names.REBOOT),
        lambda world: boots(world) == {"a": 1} and last_is("Reboot", "Succeeded")(world),
        boots=1,
    ),
    "patch": Case(
        Purpose.PATCH,
        lambda world: world.change("a", PATCH),
        withdraw(names.PATCH),
        last_is("Patch", "Succeeded"),
        boots=1,
    ),
    "patch that fails": Case(
        Purpose.PATCH, broken_patch, withdraw(names.PATCH), last_is("Patch", "Failed"), fails=True
    ),
    "update": Case(
        Purpose.UPDATE,
        cut_short(update_with_reboot),
        withdraw(names.UPDATE),
        lambda world: world.profile_status("p")["upToDate"] == 1,
        boots=1,
    ),
    "update of a kubelet that is ahead": Case(
        Purpose.UPDATE, take_back, withdraw(names.UPDATE), lambda w: w.versions() == [OLD, OLD]
    ),
    "update that fails": Case(
        Purpose.UPDATE,
        harmful_update,
        withdraw(names.UPDATE),
        lambda world: last_is("Update", "RolledBack")(world) and max_pods(world) == ["110"] * 2,
        harm=("rejected",),
        fails=True,
    ),
    "upgrade": Case(
        Purpose.UPGRADE,
        cut_short(lambda world: world.set_version(NEW)),
        lambda world: world.set_version(OLD),
        lambda world: world.versions() == [NEW, NEW],
    ),
    "upgrade that fails": Case(
        Purpose.UPGRADE,
        harmful_upgrade,
        lambda world: world.set_version(OLD),
        lambda world: last_is("Upgrade", "RolledBack")(world) and world.versions()[0] == OLD,
        fails=True,
    ),
    "maintenance": Case(
        Purpose.MAINTENANCE,
        maintain,
        lambda world: world.change("a", maintenance=None),
        last_is("Maintenance", "Succeeded"),
    ),
    "taint": Case(
        Purpose.TAINT,
        lambda world: world.change("a", taints=[TAINT]),
        lambda world: world.change("a", taints=None),
        lambda world: TAINT in world.node("a")["spec"]["taints"],
        has_pinned_pod=False,
    ),
    "restart": repair("Restart"),
    "repair by reboot": repair("Reboot"),
    "fence": repair("Fence", dead=True),
    "power cycle that fails": repair("PowerCycle", bmc="stays on", dead=True),
    "repair of a Ready worker": replace(repair("Reboot"), begin=fall_ill),
    "removal": remove(),
}
CASES |= {f"{n} that is given back": blocked_at_first(CASES[n]) for n in ("taint", "removal")}


async def kill(world, case):
    await world.kill()
    await asyncio.sleep(2)
    await world.start()


async def dead_host(world, case):
    world.set_dead("a")
    await asyncio.sleep(100)
    world.set_dead("a", world.machines["a"].switched_off)


async def sshd_down(world, case):
    world.machines["a"].sshd_down = True
    await asyncio.sleep(100)
    world.machines["a"].sshd_down = False


async def busy_host(world, case):
    world.machines["a"].busy = "dpkg (PID 7)"
    await asyncio.sleep(100)
    world.machines["a"].busy = ""


async def api_error(world, case):
    world.server.refusal = lambda *_: ApiError(0, "no answer")
    await asyncio.sleep(5)
    world.server.refusal = lambda *_: None


async def cancel(world, case):
    if world.bkenode("a"):
        case.cancel(world)


async def uncordon(world, case):
    if world.node("a"):
        world.uncordon("a")


FAULTS = (kill, dead_host, sshd_down, busy_host, api_error, cancel, uncordon)


class Play:
    def __init__(self, case, place=None, fault=None, delay=0):
        self.case, self.place, self.fault, self.delay = case, place, fault, delay
        self.reached, self.ran, self.striking = {}, set(), None

    def spying(self, step, place):
        async def arrive(work):
            if work.seen.node.key.name == "a":
                self.reached[place] = step.name
                if place == self.place and not self.striking:
                    self.striking = asyncio.create_task(self._strike())
                    await asyncio.sleep(0.001)
            return True

        @functools.wraps(step.run)
        async def run(work):
            self.ran.add(step.name)
            return await step.run(work)

        return replace(step, run=run).only_if(arrive)

    async def play(self, monkeypatch):
        case, operation = self.case, OPERATIONS[self.case.purpose]
        spies = {
            stage: tuple(
                self.spying(s, (stage, n)) for n, s in enumerate(getattr(operation, stage))
            )
            for stage in STAGES
        }
        with monkeypatch.context() as patched:
            patched.setitem(OPERATIONS, case.purpose, replace(operation, **spies))
            await self._set_up()
            case.begin(self.world)
            await self._until_over()
            self._judge()
            await self.world.kill()
        return self

    async def _set_up(self):
        random.seed(0)
        self.world = world = await World(random.Random(0), **SPEC | self.case.spec).start("a", "b")
        await world.deploy("web", 4, budget=3)
        if self.case.has_pinned_pod:
            await world.deploy("db", 1, spec=PINNED)
        if self.case.purpose is Purpose.REPAIR:
            world.change("a", power=BMC)
            world.machines["a"].can_be_mended = True
            await asyncio.sleep(100)

    async def _strike(self):
        await asyncio.sleep(self.delay)
        await self.fault(self.world, self.case)

    async def _until_over(self):
        world = self.world
        await asyncio.sleep(300)
        while not self._is_over():
            assert clock() < 4000, (world.status("a"), world.record("a"), world.rollouts())
            said = [*(e["status"]["message"] for e in world.rollouts()), world.message("a")]
            if not (self.case.fails and any(each.cause for each in world.record("a").stops)):
                advice.follow(world, " ".join(said), "retry")
            await asyncio.sleep(100)

    def _is_over(self):
        world, case = self.world, self.case
        if self.fault and not (self.striking and self.striking.done()):
            return False
        if not world.bkenode("a"):
            return True
        is_going = "Progressing" in world.phases() or case.purpose is Purpose.REMOVE
        return not (world.purpose("a") or is_going) and (
            self.fault is cancel or case.is_done(world)
        )

    def _judge(self):
        world, case = self.world, self.case
        assert self.fault is cancel or case.is_done(world)
        assert [each for each in world.apps.lost if each[0] not in case.harm] == []
        assert not world.cordoned()
        assert world.machines["a"].was_reset or not world.machines["a"].switched_off
        assert len(world.machines["a"].boots) <= case.boots and world.machines["a"].cuts <= 1
        assert not world.machines["a"].previous
        is_overtaken = self.fault is sshd_down and self.place[0] in ("prepare", "take_out")
        assert is_overtaken or not (case.fails and world.machines["b"].changes)


@pytest.mark.parametrize("delay", [0, pytest.param(0.03, marks=pytest.mark.chaos)])
@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("name", CASES)
def test_every_operation_survives_every_fault_at_every_step(
    name, fault, delay, monkeypatch, caplog
):
    for place, step in simulate(Play(CASES[name]).play(monkeypatch)).reached.items():
        try:
            simulate(Play(CASES[name], place, fault, delay).play(monkeypatch))
        except AssertionError as error:
            raise AssertionError(f"at {step} in {place}: {error}") from error
    assert not [record for record in caplog.records if record.exc_info]


@pytest.mark.parametrize("purpose", OPERATIONS)
def test_the_cases_reach_every_step(purpose, monkeypatch):
    cases = [case for case in CASES.values() if case.purpose is purpose]
    plays, operation = [simulate(Play(c).play(monkeypatch)) for c in cases], OPERATIONS[purpose]
    steps = {(s, n): step.name for s in STAGES for n, step in enumerate(getattr(operation, s))}
    assert {place for play in plays for place in play.reached} == steps.keys()
    idle = {*steps.values()} - {name for play in plays for name in play.ran}
    assert idle == (set() if operation.rules.staged else {"await_gates"})
