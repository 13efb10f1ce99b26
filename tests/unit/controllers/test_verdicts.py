"""Seeded rollouts of harmful and harmless changes, among applications that fail by themselves.

In each run, up to three troubles of an application's own begin within five minutes, which
is about as long as a rollout lasts. One Pod also fails for good, at any moment of an hour. If a
lone Pod fails just as it meets the change, nothing tells that from harm, so a few rollouts do stop.
"""

import asyncio
import random

import pytest

from bke_operator.api import names
from tests.support.apps import is_live
from tests.support.memory import clock, simulate
from tests.support.memory_hosts import FAULTS
from tests.support.world import NEW, World

CHANGES = ("settings", "settings with a drain", "kubelet", "packages")


class Run:
    def __init__(self, seed: int) -> None:
        random.seed(seed)  # the controllers' jitter
        self.dice = dice = random.Random(seed)
        self.change = dice.choice(CHANGES)
        self.fault = dice.choice([*FAULTS, "apps", "apps"]) if seed % 2 else ""
        if self.fault == "login" and self.change in ("kubelet", "packages"):
            self.fault = "apps"  # only a change of settings is undone by the host itself
        self.canaries = dice.choice([0, 0, 1, 2])
        spec = {"maxUnavailable": dice.choice([1, 1, 2, 3]), "updatePolicy": "Auto"}
        if self.canaries:
            spec["rollout"] = {"canary": {"count": self.canaries, "soakSeconds": 20}}
        self.world, self.workers = World(dice, **spec), "abcdef"[: dice.randint(3, 6)]
        self.troubled: set[str] = set()  # the apps that have a trouble of their own just now
        self.shown_by: set[str] = set()  # the apps of which a Pod could show the harm
        self.calm_at = 0.0  # from when on the app that can be harmed has got over its own trouble
        self.reached: set[str] = set()
        self.passed: list[str] = []  # those whose change began after the harm could have shown

    async def play(self) -> "Run":
        dice, world = self.dice, self.world
        await world.start(*self.workers)
        for number in range(dice.randint(1, 3)):
            probe_seconds = dice.choice([0, 2, 10, 10])
            world.apps.add(
                f"app{number}",
                dice.randint(1, 8),
                kind=dice.choice(["Deployment", "Deployment", "DaemonSet"]),
                start_seconds=dice.choice([1, 5, 20]),
                probe_seconds=probe_seconds,
                crashes=not probe_seconds or dice.random() < 0.3,
                can_be_poisoned=not number,
            )
        await world.until(world.apps.are_up)
        await asyncio.sleep(120)
        later = asyncio.get_running_loop().call_later
        for _ in range(dice.randint(0, 3)):
            later(dice.uniform(0, 300), self._trouble, dice.choice(TROUBLES))
        later(dice.uniform(0, 3600), self._trouble, one_pod_for_good)
        world.server.hooks.append(self._watch)
        self._bring_change()
        await world.until(self._is_over, 7200)
        await world.kill()
        return self

    @property
    def is_stopped(self) -> bool:
        return "Stopped" in self.world.phases()

    def _is_over(self) -> bool:
        """Harm to an app that had its own trouble at the time may only hold the rollout."""
        said = " ".join(map(self.world.message, self.workers))
        is_held = self.fault and clock() > 3000 and "apps/app0" in said
        return bool(is_held or {*self.world.phases()} & {"Succeeded", "Stopped"})

    def _bring_change(self) -> None:
        world, fault = self.world, self.fault
        if self.change == "kubelet":
            world.machines.kubelet_breaks = {fault} - {""}
            world.set_version(NEW)
        elif self.change == "packages":
            for name in self.workers:
                world.change(name, {names.PENDING_PATCHES: f"breaks-{fault or 'nothing'}"})
            world.ask_all(names.PATCH)
        else:
            flags = {"breaks": fault} if fault else {"v": "2"}
            runtime = {"containerdVersion": "v2.0.1"} if "drain" in self.change else {}
            world.configure(clusterConfig={"cluster": runtime | {"kubelet": {"extraArgs": flags}}})

    def _trouble(self, kind) -> None:
        app = self.dice.choice(list(self.world.apps.all.values()))
        pods = [pod["metadata"]["name"] for pod in self.world.apps.pods(app.name)]
        if app.name in self.troubled or not pods:
            return
        how, seconds = kind(app, self.dice.choice(pods), self.dice)
        before = {name: getattr(app, name) for name in how}
        self.troubled.add(app.name)
        self.shown_by.discard(app.name)
        self.world.apps.change(app.name, **how)
        asyncio.get_running_loop().call_later(seconds, self._end_trouble, app.name, before)

    def _end_trouble(self, app: str, before) -> None:
        self.troubled.remove(app)
        if app == "app0":
            self.calm_at = clock() + 300  # its kubelet may pause that long before a restart
        self.world.apps.change(app, **before)

    def _watch(self, *_) -> None:
        apps = self.world.apps
        for name, machine in self.world.machines.items():
            if self.fault and machine.changes and name not in self.reached:
                could_show = self.shown_by or (self.reached and self.fault != "apps")
                if could_show and len(self.reached) >= self.canaries:
                    self.passed.append(name)
                self.reached.add(name)
        for node in apps.poisoned if "app0" not in self.troubled else ():
            if clock() > self.calm_at and any(map(is_live, apps.pods("app0", node))):
                self.shown_by.add("app0")


def outage(app, pod, dice):
    return {"broken": {app.revision}}, dice.uniform(10, 400)


def bad_release(app, pod, dice):
    return {"revision": "b2", "broken": {"b2"}}, dice.uniform(60, 400)


def out_of_memory(app, pod, dice):
    return {"broken": {pod}, "crashes": True, "crash_reason": "OOMKilled"}, dice.uniform(10, 400)


def one_crash(app, pod, dice):
    return {"broken": {pod}, "crashes": True}, 3


def slow_starts(app, pod, dice):
    return {"start_seconds": 2 * app.start_seconds}, 400


def one_pod_for_good(app, pod, dice):
    return {"broken": {pod}}, 1800


TROUBLES = (outage, bad_release, out_of_memory, one_crash, slow_starts)


async def play(seed: int) -> Run:
    return await Run(seed).play()


@pytest.mark.parametrize("runs", [60, pytest.param(1000, marks=pytest.mark.chaos)])
@pytest.mark.timeout(1800)
def test_no_harm_spreads_once_it_could_show_and_hardly_a_harmless_change_is_stopped(runs):
    spread, stopped = [], []
    for seed in range(runs):
        run = simulate(play(seed))
        spread += [seed] if run.passed else []
        stopped += [seed] if run.is_stopped and not run.fault else []
    assert not spread and len(stopped) < runs / 2 / 100, (spread, stopped)
