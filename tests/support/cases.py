"""Each operation on worker `a` of the world in memory, in each way that it can go."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from bke_operator.api import names
from bke_operator.api.base import Key
from bke_operator.api.record import Purpose, Stage
from tests.support.world import NEW, OLD, boots, max_pods

TAINT = {"key": "dedicated", "effect": "NoExecute"}
BMC = {"redfish": {"url": "https://bmc.invalid"}}
WEB = {"apiVersion": "apps/v1", "kind": "Deployment", "namespace": "apps", "name": "web"}
SPEC = {
    "rollout": {"gates": [WEB | {"expression": "self.status.readyReplicas >= 3"}]},
    "hooks": {
        stage: [{"configMap": "scripts", "key": stage}]
        for stage in ("preDrain", "postReturn", "preReset")
    },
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


def harmful_patch(world):
    def mend():
        world.machines["a"].faults = set()
        world.apps.set_faults("a", set())
        world.change("a", {names.PENDING_PATCHES: "mended"})

    world.apps.change("db", can_be_poisoned=True, crashes=True)
    world.change("a", {names.PENDING_PATCHES: "breaks-apps", names.PATCH: ""})
    asyncio.get_running_loop().call_later(280, mend)


def after_b(purpose, begin, cancel, is_done):
    """Have the other worker go first, so that this one's Pods prove the change."""
    canary = {"selector": {"matchLabels": {"kubernetes.io/hostname": "b"}}, "soakSeconds": 0}
    spec = {"rollout": SPEC["rollout"] | {"canary": canary}}
    return Case(purpose, begin, cancel, is_done, spec, has_pinned_pod=False)


def update_both(world):
    world.add_profile("p", kernelModules=["a"], disruption="Drain")
    world.ask_all(names.UPDATE)


def patch_both(world):
    for name in "ab":
        world.change(name, {names.PENDING_PATCHES: "editor"})
    world.ask_all(names.PATCH)


def abandon(world):
    world.change("a", {names.ABANDON_HOST: "true"})
    world.delete("a")


def maintain(world):
    def end_once_drained():
        if (disruption := world.record("a").disruption) and disruption.stage is Stage.HOLD:
            world.change("a", maintenance=None)
        else:
            asyncio.get_running_loop().call_later(200, end_once_drained)

    world.change("a", maintenance=True)
    asyncio.get_running_loop().call_later(200, end_once_drained)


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
    "patch that does harm": Case(
        Purpose.PATCH,
        harmful_patch,
        withdraw(names.PATCH),
        last_is("Patch", "Succeeded", "Unchanged"),
    ),
    "second patch": after_b(
        Purpose.PATCH, patch_both, withdraw(names.PATCH), last_is("Patch", "Succeeded")
    ),
    "second update": after_b(
        Purpose.UPDATE,
        update_both,
        withdraw(names.UPDATE),
        lambda world: world.profile_status("p")["upToDate"] == 2,
    ),
    "second upgrade": after_b(
        Purpose.UPGRADE,
        lambda world: world.set_version(NEW),
        lambda world: world.set_version(OLD),
        lambda world: world.versions() == [NEW, NEW],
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
    "removal without the host": replace(
        remove(), begin=abandon, is_done=lambda world: not world.node("a")
    ),
}
CASES |= {f"{n} that is given back": blocked_at_first(CASES[n]) for n in ("taint", "removal")}
for name in ("upgrade", "second update", "patch that fails", "taint that is given back"):
    CASES[name].spec = CASES[name].spec | {"hooks": {}}
