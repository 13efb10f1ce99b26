"""Seeded runs through kills, outages, dead and busy hosts, bad changes and changes of mind.

Each run checks that nothing is harmed on the way, that whatever is left waiting names a true
obstacle, and that all work ends once an admin does what the messages advise.
"""

import asyncio
import random

import pytest

from bke_operator.api import names
from bke_operator.api.base import Key, key_of
from bke_operator.kube.client import ApiError
from tests.support import advice
from tests.support.apps import is_ready
from tests.support.memory import clock, simulate
from tests.support.world import NEW, OLD, World

RUNS, BATCH = 1000, 50
# The longest between the last check of the budget and the cordon: a few requests.
BLIND_SECONDS = 0.25
QUIET_SECONDS = 150  # longer than the longest pause between two attempts
ENDED = ("Succeeded", "Cancelled")
TAINT = {"key": "dedicated", "effect": "NoExecute"}
BMC = {"redfish": {"url": "https://bmc.invalid"}}
WEB = {"apiVersion": "apps/v1", "kind": "Deployment", "namespace": "apps", "name": "web"}
REPAIRS = (["Restart", "Reboot"], ["PowerCycle"], ["Restart", "Fence"])


class Run:
    def __init__(self, seed: int) -> None:
        random.seed(seed)  # the controllers' jitter
        self.dice = dice = random.Random(seed)
        self.spec = {
            "maxUnavailable": dice.choice([1, 1, 2]),
            "minReadySeconds": dice.choice([0, 0, 2]),
            "minWorkers": dice.choice([0, 0, 1, 2]),
            "maxRemoving": dice.choice([0, 1, 2]),
            "drain": {"timeoutSeconds": dice.choice([20, 1800])},
        }
        if dice.random() < 0.3:
            self.spec["rollout"] = {"canary": {"soakSeconds": dice.choice([0, 5])}}
        if dice.random() < 0.3:
            self.spec["repair"] = {
                "steps": dice.choice(REPAIRS),
                "afterSeconds": 5,
                "minHealthy": 1,
            }
        self.world = World(dice, dice.choice([0.05, 0.5, 2]), dice.random() < 0.7, **self.spec)
        self.workers: list[str] = []
        self.down: dict[str, float] = {}
        self.had_deaths = False
        self.theirs: set[str] = set()  # an admin's cordons
        self.local: set[str] = set()  # workers with a local volume
        self.cancelled: dict[str, float] = {}
        self.typos = self.failures = self.interruptions = 0
        self.harmful: set[tuple[str, int]] = set()  # each change that has had Pods rejected
        self.skipped: set[str] = set()
        self.breaches: list[str] = []
        self.cordons = 0

    async def play(self) -> None:
        dice, world = self.dice, self.world
        await self._set_up()
        world.server.hooks.append(self._judge)
        if dice.random() < 0.6:
            world.set_version(NEW)
        events = [self._kill, self._kill, self._outage, self._flip, self._delete, self._pause]
        events += [self._change_mind, self._fail, self._reboot, self._reboot, self._maintain]
        events += [self._update, self._taint, self._scale, self._cancel]
        events += [self._patch, self._profile, self._get_busy, self._lose_sshd, self._break_package]
        events += [self._fence, self._join, self._steer, self._steer]
        for _ in range(10):
            await asyncio.sleep(dice.expovariate(0.7))
            await dice.choice(events)(dice.choice(self.workers))
        await self._calm_down()
        await self._check_harm()
        await self._follow_advice()
        await world.kill()

    async def _set_up(self) -> None:
        dice, world = self.dice, self.world
        self.workers = list("abc"[: dice.randint(2, 3)])
        await world.start(*self.workers)
        self.pooled = await world.add_pool(2) if dice.random() < 0.5 else []
        for name in self.workers if "repair" in self.spec else ():
            world.change(name, power=BMC)
        self.workers += self.pooled
        if dice.random() < 0.85:
            world.apps.add("web", 4, budget=dice.choice([0, 3]), start_seconds=dice.choice([1, 5]))
            if dice.random() < 0.3:
                gate = WEB | {"expression": "self.status.readyReplicas >= 3"}
                world.configure(rollout={"gates": [gate]})
        if dice.random() < 0.3:
            world.apps.add("agent", kind="DaemonSet", claim="shared")
        if dice.random() < 0.3:
            self.local.add(name := dice.choice(self.workers))
            world.apps.add_local_volume("data", name)
            pinned = {"nodeSelector": {"kubernetes.io/hostname": name}}
            world.apps.add("db", kind="StatefulSet", claim="data", spec=pinned)
        await world.until(world.apps.are_up)
        if dice.random() < 0.2:
            self.theirs.add(name := dice.choice(self.workers))
            world.server.patch("nodes", ("", name), {"spec": {"unschedulable": True}})

    async def _kill(self, _: str) -> None:
        self.interruptions += 1
        await self.world.kill()
        await asyncio.sleep(self.dice.uniform(0, 2))
        await self.world.start()

    async def _outage(self, _: str) -> None:
        self.interruptions += 1
        end = clock() + self.dice.uniform(0, 3)
        only = self.dice.choice(["", "/nodes", "bkenodes", "/pods"])
        self.world.server.refusal = lambda _, path: (
            ApiError(0, "no answer") if clock() < end and only in path else None
        )

    async def _flip(self, name: str) -> None:
        self.interruptions += 1
        machine = self.world.machines[name]
        if self.world.node(name) and not machine.switched_off:
            self.world.set_dead(name, not machine.dead)

    async def _lose_sshd(self, name: str) -> None:
        self.interruptions += 1
        self._for_a_while(name, sshd_down=True)

    async def _get_busy(self, name: str) -> None:
        self._for_a_while(name, busy="dpkg (PID 7)")

    def _for_a_while(self, name: str, **how) -> None:
        machine, over = vars(self.world.machines[name]), {k: type(v)() for k, v in how.items()}
        machine.update(how)
        asyncio.get_running_loop().call_later(self.dice.uniform(1, 35), machine.update, over)

    async def _break_package(self, name: str) -> None:
        self.failures += 1
        self.world.machines[name].broken_package = True
        await self._patch(name)

    async def _fence(self, name: str) -> None:
        self._change(name, {names.FENCE: "true"})

    async def _join(self, _: str) -> None:
        self.workers.append(name := f"n{len(self.workers)}")
        self.world.apply(name)

    async def _steer(self, name: str) -> None:
        world = self.world
        going = zip(world.rollouts(), world.phases(), strict=True)
        if rollouts := [key_of(each) for each, phase in going if phase not in ENDED]:
            said = self.dice.choice(
                [{"paused": True}, {"paused": None}, {"cancelled": True}, {"skip": [name]}, {}]
            )
            self.skipped |= {*said.get("skip", ())}
            self.typos += bool(self.typos and (not said or "skip" in said))  # it is tried once more
            world.steer(self.dice.choice(rollouts), retry=not said, **said)

    async def _delete(self, _: str) -> None:
        present = [name for name in self._left() if name not in self.pooled]
        self.world.delete(*self.dice.sample(present, self.dice.randint(0, len(present))))

    async def _scale(self, _: str) -> None:
        if self.pooled:
            self.world.change_pool(replicas=0)

    async def _pause(self, _: str) -> None:
        self.world.configure(pause=self.dice.random() < 0.5)

    async def _change_mind(self, _: str) -> None:
        self.world.set_version(self.dice.choice([OLD, NEW]))

    async def _fail(self, name: str) -> None:
        self.failures += 1
        self._change(name, {names.FAIL_IN: "Upgrading"})

    async def _reboot(self, name: str) -> None:
        if name not in self.cancelled:
            self._change(name, {names.REBOOT: ""})

    async def _cancel(self, name: str) -> None:
        self.cancelled.setdefault(name, clock())
        self._change(name, {names.REBOOT: "cancel"})

    async def _maintain(self, name: str) -> None:
        self._change(name, maintenance=self.dice.random() < 0.7)

    async def _taint(self, name: str) -> None:
        self._change(name, taints=[TAINT])

    async def _update(self, _: str) -> None:
        self.world.configure(updatePolicy="Auto")
        self.typos += 1  # each change of the settings is tried anew
        if self.dice.random() < 0.5:
            self.world.set_flags(max_pods="1")
        else:
            runtime = {"containerdVersion": f"v2.0.{self.dice.randrange(3)}"}
            self.world.configure(clusterConfig={"cluster": runtime})

    async def _patch(self, name: str) -> None:
        self.world.configure(patchPolicy="All")
        self._change(name, {names.PENDING_PATCHES: f"package{self.dice.randrange(3)}"})

    async def _profile(self, _: str) -> None:
        world = self.world
        world.configure(updatePolicy="Auto")
        self.typos += bool(self.typos)  # it brings a bad setting along once more
        if world.server.all("bkehostprofiles"):
            world.server.delete("bkehostprofiles", Key("ns", "p"))
        else:
            world.add_profile(
                "p", kernelModules=["a"], disruption=self.dice.choice(["None", "Drain"])
            )

    def _change(self, name: str, annotations=None, **spec) -> None:
        if self.world.bkenode(name):
            self.world.change(name, annotations, **spec)

    def _left(self) -> list[str]:
        return list(filter(self.world.bkenode, self.workers))

    def _judge(self, plural, old, new) -> None:
        if plural == "pods" and old and new and "reason" in new["status"].keys() - old["status"]:
            host = new["spec"]["nodeName"]
            self.harmful.add((host, self.world.machines[host].bad_settings))
        if plural != "nodes" or not old:
            return
        name = old["metadata"]["name"]
        if new and is_ready(new):
            self.down.pop(name, None)
        elif new and is_ready(old):
            self.down[name], self.had_deaths = clock(), True
        if not new and name in self.local:
            self.breaches.append(f"{name} went with its local volume")
        elif new and new["spec"].get("unschedulable") and not old["spec"].get("unschedulable"):
            self.cordons += 1
            self._judge_cordon(name)

    def _judge_cordon(self, name: str) -> None:
        world, spec = self.world, self.spec
        present = {each for each in self.workers if world.node(each)}
        down = {each for each, since in self.down.items() if since < clock() - BLIND_SECONDS}
        ours = world.cordoned() - self.theirs
        purposes = {n: world.node(n)["metadata"]["annotations"][names.CORDONED_FOR] for n in ours}
        leaving = {each for each in ours if purposes[each].startswith("Remove")}
        if name in leaving:
            if spec["maxRemoving"] and len(leaving) > spec["maxRemoving"]:
                self.breaches.append(f"{leaving} leave at once")
            if name not in self.down and len(present - down - ours) < spec["minWorkers"]:
                self.breaches.append(f"{name} leaves, and {present - down - ours} remain")
        elif name not in self.down:
            # Removals have limits of their own, and an empty worker may leave at any moment.
            out = {n for n in (ours - leaving | down) & present if not self._is_set_aside(n)}
            out -= self.skipped - {name}  # which are no longer waited for
            disruption = world.record(name).disruption
            if disruption and disruption.stage == "Undo":
                out -= down  # a rollback does not wait for a host that has died meanwhile
            if len(out) > spec["maxUnavailable"]:
                self.breaches.append(f"{out} are out for {name}")
        apps = world.apps
        alone = spec["maxUnavailable"] == 1 and not (self.had_deaths or self.typos or self.skipped)
        if alone and "web" in apps.evicted and apps.ready("web", name) and apps.ready("web") < 4:
            self.breaches.append(f"{name} is cordoned while web has {apps.ready('web')} Pods")

    def _is_set_aside(self, name: str) -> bool:
        bkenode = self.world.bkenode(name) or {"metadata": {"annotations": {}}, "spec": {}}
        paused = names.PAUSED in bkenode["metadata"]["annotations"]
        return name in self.down and bool(paused or bkenode["spec"].get("maintenance"))

    async def _check_harm(self) -> None:
        world, lost = self.world, list(self.world.apps.lost)
        await asyncio.sleep(700)  # in which a worker that was given back has another turn
        again = world.apps.lost[len(lost) :]
        assert not {*again} & {*lost}, "a worker is harmed again and again"
        rejecting = {node for cause, node in world.apps.lost if cause == "rejected"}
        assert len(rejecting) <= self.typos * self.spec["maxUnavailable"], rejecting
        assert len(self.harmful) <= (self.typos + self.interruptions) * self.spec["maxUnavailable"]
        assert [each for each in world.apps.lost if each[0] != "rejected"] == []
        for name, machine in world.machines.items():
            assert machine.was_reset or not machine.switched_off, name
            too_late = self.cancelled.get(name, clock()) + 4  # an outage may delay the command
            is_asked = "Reboot" not in self.spec.get("repair", {}).get("steps", ())
            assert not [boot for boot in machine.boots if is_asked and boot > too_late], name

    async def _calm_down(self) -> None:
        """End the faults that pass by themselves, and see that the rest is explained."""
        world = self.world
        world.configure(pause=False)
        world.set_version(NEW)
        for name in self._left():
            world.change(name, {names.FAIL_IN: None}, maintenance=None)
        await self._until_quiet()
        causes = ["Pod apps/", "apps/web", "apps/db", "apps/data", "minWorkers", "deleted together"]
        causes += [f"{name} is down" for name in self.down]
        causes += ["No route to the host"] if self.down else []
        causes += ["gates[0]", " is held; see ", "refuses the connection", "would have cut off"]
        causes += ["has failed on", "no other worker gets"] if self.typos or self.failures else []
        said = " ".join(each.get("message", "") for each in world.cluster_status()["conditions"])
        stuck = [n for n in self._left() if any(cause in world.message(n) for cause in causes)]
        for name in filter(self._has_work, self._left()):
            told = f"{world.message(name)} {said}"
            named = name in stuck or any(f"{other} " in told for other in stuck if other != name)
            assert named or name in self.down, (name, told)

    async def _until_quiet(self) -> None:
        def nodes() -> list:
            return [n["metadata"]["resourceVersion"] for n in self.world.server.all("nodes")]

        def waits_for_a_boot(name: str) -> bool:
            disruption = self.world.bkenode(name) and self.world.record(name).disruption
            is_sent = disruption and disruption.reboot_sent and disruption.stage == "Change"
            return bool(is_sent and "lastFailure" not in self.world.status(name))

        before = None
        while before != (before := nodes()) or any(map(waits_for_a_boot, self._left())):
            assert clock() < 3600, "the Nodes keep changing"
            await asyncio.sleep(QUIET_SECONDS)

    def _has_work(self, name: str) -> bool:
        bkenode, node = self.world.bkenode(name), self.world.node(name)
        if "deletionTimestamp" in bkenode["metadata"]:
            return True
        behind = node["status"]["nodeInfo"]["kubeletVersion"] != NEW
        untainted = bkenode["spec"].get("taints") and TAINT not in node["spec"].get("taints", ())
        busy = self.world.state(name) != "Ready" or " waits " in self.world.message(name)
        return bool(behind or untainted or busy or name in self.world.cordoned() - self.theirs)

    async def _follow_advice(self) -> None:
        world = self.world
        self.local.clear()
        self.typos += 1
        self.spec["minWorkers"] = 0
        world.configure(minWorkers=0)
        world.set_flags(max_pods="100")
        for _, machine in world.machines.items():
            machine.broken_package = False
        for _ in range(60):
            work = [name for name in self._left() if self._has_work(name)]
            if not (work := [n for n in work if n not in self.down or not self._is_set_aside(n)]):
                break
            for name in work:
                self._take_way_out(name)
            for each in world.rollouts():
                self._let_go_on(each)
            await asyncio.sleep(10)
        assert not work, {name: world.message(name) for name in work}
        assert {node["metadata"]["name"] for node in world.server.all("nodes")} == {*self._left()}
        assert world.cordoned() - self.down.keys() == self.theirs & {*self._left()} - {*self.down}

    def _take_way_out(self, name: str) -> None:
        world, message = self.world, self.world.message(name)
        if name in self.down and "deletionTimestamp" not in world.bkenode(name)["metadata"]:
            world.change(name, {names.PAUSED: ""})
        elif names.PAUSED in world.bkenode(name)["metadata"]["annotations"]:
            world.change(name, {names.PAUSED: None})
        else:
            advice.follow(
                world,
                message,
                names.CONFIRM_REMOVAL,
                names.ABANDON_HOST,
                names.FORCE_DRAIN,
                "retry",
            )
        if "gates[0]" in message and world.apps.ready("web") < 3:
            world.configure(rollout={"gates": None})

    def _let_go_on(self, rollout) -> None:
        spec, key = rollout["spec"], key_of(rollout)
        if spec["operation"] == "Upgrade" and (spec.get("skip") or spec.get("cancelled")):
            self.world.steer(key, skip=None, cancelled=None)
        elif rollout.get("status", {}).get("phase") in ("Paused", "Stopped"):
            advice.follow(self.world, rollout["status"]["message"], "resume", "retry")


async def play(seed: int) -> Run:
    run = Run(seed)
    try:
        await run.play()
        assert not run.breaches, run.breaches
    except AssertionError as error:
        raise AssertionError(f"seed {seed}, {run.spec}, {run.breaches}") from error
    return run


@pytest.mark.parametrize(
    "first",
    [pytest.param(n, marks=pytest.mark.chaos if n >= BATCH else ()) for n in range(0, RUNS, BATCH)],
)
def test_nothing_is_harmed_and_all_work_ends_or_names_its_obstacle(first, caplog):
    runs = [simulate(play(seed)) for seed in range(first, first + BATCH)]
    assert sum(run.cordons for run in runs) > BATCH
    assert not [record for record in caplog.records if record.exc_info]
