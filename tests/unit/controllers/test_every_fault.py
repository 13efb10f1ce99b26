"""Every operation survives every fault at every step.

Each case is played once to learn its steps, and then once for each of those and each fault. The
fault passes after a while. A person only pastes the retries that messages offer.

An operation has several cases, which share most of its steps. They take turns at those, and in
`make test-chaos` each case plays them all.
"""

import asyncio
import functools
import itertools
import random
from collections import defaultdict
from dataclasses import replace

import pytest

from bke_operator.api.record import Purpose
from bke_operator.controllers.operations import OPERATIONS
from bke_operator.kube.client import ApiError
from bke_operator.workload import connections
from bke_operator.workload.cluster_info import ClusterInfo
from tests.support import advice
from tests.support.cases import BMC, CASES, SPEC
from tests.support.memory import clock, simulate
from tests.support.world import PINNED, World

STAGES = ("prepare", "take_out", "hold", "change", "verify", "undo", "settle")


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

    async def play(self):
        case, operation = self.case, OPERATIONS[self.case.purpose]
        spies = {
            stage: tuple(
                self.spying(s, (stage, n)) for n, s in enumerate(getattr(operation, stage))
            )
            for stage in STAGES
        }
        with pytest.MonkeyPatch.context() as patched:
            patched.setitem(OPERATIONS, case.purpose, replace(operation, **spies))
            patched.setattr(connections, "PROBE_SECONDS", 200)  # or a third of the time goes there
            patched.setattr(ClusterInfo, "is_joinable", True)  # which is probed at that pace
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
        ran = [(name, key) for name, key in world.machines.hooks if key != "scripts/preReset"]
        for (name, key), (then, _) in itertools.pairwise([*ran, ("nobody", "")]):
            assert key == "scripts/postReturn" or then == name, ran
        boots = case.boots
        if self.fault in (dead_host, sshd_down) and self.reached[self.place] == "prove_login":
            boots *= 3  # it looks like a lock-out, so the change is undone and then tried again
        assert len(world.machines["a"].boots) <= boots and world.machines["a"].cuts <= 1
        assert not world.machines["a"].previous or world.record("a").probations
        is_overtaken = self.fault is sshd_down and self.place[0] in ("prepare", "take_out")
        assert is_overtaken or not (case.fails and world.machines["b"].changes)


@functools.cache
def without_a_fault(name):
    return simulate(Play(CASES[name]).play())


def cases_of(purpose):
    return [name for name, case in CASES.items() if case.purpose is purpose]


def places(name):
    """Where a step runs. One that is passed over has the moment of the next one."""
    clean = without_a_fault(name)
    return [place for place, step in clean.reached.items() if step in clean.ran]


def survives(name, place, fault, delay=0):
    try:
        simulate(Play(CASES[name], place, fault, delay).play())
    except AssertionError as error:
        step = without_a_fault(name).reached[place]
        raise AssertionError(f"{name}, at {step} in {place}: {error}") from error


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("purpose", OPERATIONS)
def test_every_operation_survives_every_fault_at_every_step(purpose, fault, caplog):
    reaching = defaultdict(list)
    for name in cases_of(purpose):
        for place in places(name):
            reaching[place].append(name)
    for turn, (place, names) in enumerate(reaching.items(), FAULTS.index(fault)):
        survives(names[turn % len(names)], place, fault)
    assert reaching and not [record for record in caplog.records if record.exc_info]


@pytest.mark.chaos
@pytest.mark.parametrize("delay", [0, 0.03])
@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("name", CASES)
def test_every_case_survives_every_fault_before_and_within_every_step(name, fault, delay, caplog):
    for place in without_a_fault(name).reached if delay else places(name):
        survives(name, place, fault, delay)
    assert not [record for record in caplog.records if record.exc_info]


@pytest.mark.parametrize("purpose", OPERATIONS)
def test_the_cases_reach_every_step(purpose):
    plays, operation = list(map(without_a_fault, cases_of(purpose))), OPERATIONS[purpose]
    steps = {(s, n): step.name for s in STAGES for n, step in enumerate(getattr(operation, s))}
    assert {place for play in plays for place in play.reached} == steps.keys()
    idle = {*steps.values()} - {name for play in plays for name in play.ran}
    needless = {"await_gates": not operation.rules.staged, "await_proof": not operation.brings}
    needless["note_what_works"] = bool(operation.brings)  # after a wait; see test_preparing.py
    assert not [name for name in idle if not needless.get(name)]
