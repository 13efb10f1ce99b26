"""Shares, groups, canaries, gates, drain rules and the history, with the real controllers."""

import asyncio

import pytest

from bke_operator.api import names
from bke_operator.api.base import Key
from bke_operator.api.cluster import ClusterSpec
from tests.support.memory import clock
from tests.support.world import NEW, OLD, PINNED, boots, max_pods, simulated, world_of

ZONE = "topology.kubernetes.io/zone"
SOAK = {"canary": {"soakSeconds": 600}}
GATE = {"apiVersion": "apps/v1", "kind": "Deployment", "namespace": "apps", "name": "web"}
GATED = {"gates": [GATE | {"expression": "self.status.readyReplicas >= 3"}]}


async def zoned(size, **spec):
    """Neighbours by name are in different zones. Returns also each set that was cordoned."""
    workers = [f"n{number:02}" for number in range(size)]
    world, seen = await world_of(*workers, **spec), []
    for number, name in enumerate(workers):
        world.change(name, labels=[{"key": ZONE, "value": f"z{number % 3}"}])
    await asyncio.sleep(5)
    world.server.hooks.append(lambda kind, *_: kind == "nodes" and seen.append(world.cordoned()))
    return world, seen


def zones(workers):
    return {int(name[1:]) % 3 for name in workers}


def history(world, name):
    return [(e["operation"], e["reason"], e["result"]) for e in world.status(name)["history"]]


@pytest.mark.parametrize(
    ("given", "workers", "limit"), [(3, 60, 3), ("10%", 60, 6), ("10%", 69, 6), ("10 %", 3, 1)]
)
def test_a_share_is_rounded_down_and_is_at_least_one(given, workers, limit):
    assert ClusterSpec(maxUnavailable=given).may_be_unavailable(workers) == limit


@pytest.mark.parametrize("work", ["upgrade", "reboot", "update"])
@simulated
async def test_one_zone_is_finished_before_the_next_begins_also_across_a_kill(work):
    world, seen = await zoned(12, maxUnavailable="25%", updatePolicy="Auto")
    {
        "upgrade": lambda: world.set_version(NEW),
        "reboot": lambda: world.ask_all(names.REBOOT),
        "update": lambda: world.configure(artifacts={"runcVersion": "v9.9.9"}),
    }[work]()
    await world.until(lambda: len(set().union(*seen)) > 5)
    await world.kill()
    await world.start()
    await world.until(lambda: len(set().union(*seen)) == 12 and not world.cordoned())
    order = [zone for cordoned in seen for zone in zones(cordoned)]
    assert order == sorted(order) and max(len(zones(each)) for each in seen) == 1
    assert max(map(len, seen)) == 3


@simulated
async def test_without_groups_zones_go_side_by_side():
    world, seen = await zoned(12, maxUnavailable=3, rollout={"groupBy": ""})
    world.set_version(NEW)
    await world.until(lambda: world.versions() == [NEW] * 12)
    assert max(map(len, seen)) == 3 and max(len(zones(each)) for each in seen) > 1


@simulated
async def test_no_second_worker_goes_before_the_soak_is_over_and_each_rollout_has_its_canary():
    world = await world_of(*"abc", maxUnavailable=3, rollout=SOAK)
    for times in (1, 2):
        began = clock()
        world.ask_all(names.REBOOT)
        await world.until(lambda: "the canary (a) soaks until" in world.message("b"))
        await world.kill()
        await world.start()
        await world.until(lambda n=times: boots(world).get("b") == n or boots(world).get("c") == n)
        assert 600 < clock() - began < 620
        await asyncio.sleep(30)
        assert boots(world) == dict.fromkeys("abc", times)


@simulated
async def test_a_selector_picks_the_canaries_and_one_that_goes_down_starts_its_soak_anew():
    canary = SOAK["canary"] | {"selector": {"matchLabels": {"first": "yes"}}}
    world = await world_of(*"abc", maxUnavailable=3, rollout={"canary": canary})
    world.change("c", labels=[{"key": "first", "value": "yes"}])
    await asyncio.sleep(5)
    world.set_version(NEW)
    await asyncio.sleep(500)
    world.set_ready("c", False)
    await world.until(lambda: "the canary (c) has not stayed Ready" in world.message("a"), 10)
    world.set_ready("c", True)
    await asyncio.sleep(590)
    assert world.versions() == [OLD, OLD, NEW]
    await world.until(lambda: world.versions() == [NEW] * 3, 30)


@simulated
async def test_a_canary_that_is_given_back_is_replaced():
    world = await world_of(*"abc", rollout=SOAK, drain={"timeoutSeconds": 30})
    await world.deploy("db", 1, budget=1, spec=PINNED)
    world.set_version(NEW)
    await asyncio.sleep(500)
    assert world.versions() == [OLD, NEW, OLD] and "canary (b) soaks" in world.message("c")


@simulated
async def test_a_canary_that_failed_tries_again_first():
    world = await world_of(*"abc", rollout=SOAK, updatePolicy="Auto")
    await world.deploy("web", 6)
    world.set_flags(max_pods="1")
    await world.until(lambda: world.state("a") == "UpdateFailed" and not world.purpose("a"))
    await asyncio.sleep(30)
    world.change("a", {names.RETRY: ""})
    await asyncio.sleep(300)
    assert max_pods(world) == ["1", "110", "110"] and "canary (a) soaks" in world.message("b")


@simulated
async def test_a_gate_holds_before_a_worker_and_after_it():
    world = await world_of("a", "b", rollout=GATED)
    world.ask_all(names.REBOOT)
    await world.until(lambda: "there is no Deployment apps/web" in world.message("a"))
    await world.deploy("web", 2)
    await world.until(lambda: "is false of Deployment apps/web" in world.message("a"), 10)
    await asyncio.sleep(5)
    assert world.condition("DisruptionAllowed")["reason"] == "WaitingForGate" and not boots(world)

    world.apps.change("web", replicas=3)
    await world.until(lambda: boots(world), 15)
    world.apps.change("web", replicas=2)
    await asyncio.sleep(300)
    assert (world.state("a"), boots(world)) == ("Rebooting", {"a": 1})
    assert "waits for a gate" in world.message("a") and "held by a gate" in world.message("b")
    world.configure(rollout=None)
    await world.until(lambda: len(boots(world)) == 2, 30)


@simulated
async def test_a_gate_holds_up_no_maintenance():
    world = await world_of("a", rollout=GATED)
    world.change("a", maintenance=True)
    await world.until(lambda: "It is drained" in world.message("a"), 10)


def ruled(action, app, **more):
    return {"rules": [{"podSelector": {"matchLabels": {"app": app}}, "action": action}], **more}


@simulated
async def test_a_pod_that_is_waited_for_finishes_before_any_other_is_evicted():
    world = await world_of("a", drain=ruled("Wait", "batch"))
    await world.deploy("batch", 1, kind="Job")
    await world.deploy("web", 1)
    world.change("a", {names.REBOOT: ""})
    await asyncio.sleep(300)
    assert "is left to finish" in world.message("a") and not world.apps.evictions
    world.apps.change("batch", replicas=0)
    await world.until(lambda: boots(world), 10)
    assert world.apps.evicted == {"web"}


@simulated
async def test_a_pod_that_is_skipped_stays_whatever_its_budget():
    world = await world_of("a", drain=ruled("Skip", "agent"))
    await world.deploy("agent", 1, budget=1)
    world.change("a", maintenance=True)
    await world.until(lambda: "It is drained." in world.message("a"), 30)
    assert world.apps.ready("agent", "a") == 1


@simulated
async def test_a_pod_that_is_to_be_last_outlasts_one_that_a_budget_holds():
    world = await world_of("a", drain=ruled("Last", "storage"))
    await world.deploy("storage", 1)
    await world.deploy("web", 1, budget=1)
    world.change("a", maintenance=True)
    await asyncio.sleep(60)
    assert not world.apps.evicted
    world.apps.change("web", budget=0)
    await world.until(lambda: world.apps.evicted == {"web", "storage"}, 10)


@pytest.mark.parametrize("meanwhile", ["nothing", "kill", "cancel", "timeout"])
@simulated
async def test_a_surge_keeps_a_pod_ready_and_leaves_the_count_as_it_was(meanwhile):
    seconds = 10 if meanwhile == "timeout" else 1800
    world = await world_of("a", "b", drain=ruled("Surge", "web", timeoutSeconds=seconds))
    await world.deploy("web", 1, budget=1, start_seconds=30)
    web, ready = world.apps.all["web"], []
    world.server.hooks.append(lambda *_: ready.append(world.apps.ready("web")))
    world.change("a", {names.REBOOT: ""})
    await world.until(lambda: web.replicas == 2)
    if meanwhile == "kill":
        await world.kill()
        await world.start()
    elif meanwhile == "cancel":
        world.change("a", {names.REBOOT: "cancel"})
    await asyncio.sleep(120)
    assert (web.replicas, min(ready), len(world.apps.pods())) == (1, 1, 1)
    assert bool(boots(world)) is (meanwhile in ("nothing", "kill")) and not world.purpose("a")


@simulated
async def test_the_history_says_what_why_and_with_which_result():
    world = await world_of("a", "b", updatePolicy="Auto", drain={"timeoutSeconds": 30})
    await world.deploy("web", 4, budget=4)

    async def then(act):
        act()
        await asyncio.sleep(5)
        await world.until(lambda: not world.purpose("a") and not world.purpose("b"))
        await asyncio.sleep(1)

    await then(lambda: world.change("a", {names.REBOOT: ""}))
    world.change("a", {names.REBOOT: ""})
    await world.until(world.cordoned)
    await then(lambda: world.change("a", {names.REBOOT: "cancel"}))
    world.apps.change("web", budget=0)
    await then(lambda: world.set_flags(max_pods="1"))
    await then(lambda: world.set_flags(max_pods=None))
    world.change("a", maintenance=True)
    await asyncio.sleep(100)
    await then(lambda: world.change("a", maintenance=None))
    await then(lambda: world.set_version(NEW))
    assert history(world, "a") == [
        ("Join", "Created", "Succeeded"),
        ("Reboot", "Requested", "GivenBack"),
        ("Reboot", "Requested", "Cancelled"),
        ("Update", "SpecChanged", "RolledBack"),
        ("Maintenance", "SpecChanged", "Succeeded"),
        ("Upgrade", "SpecChanged", "Succeeded"),
    ]
    assert 100 <= world.status("a")["history"][4]["seconds"] < 110


@simulated
async def test_the_history_keeps_the_last_twenty_and_outlasts_a_kill():
    world = await world_of("a")
    for _ in range(21):
        world.change("a", {names.REBOOT: ""})
        await asyncio.sleep(10)
    await world.kill()
    await world.start()
    world.server.patch("bkenodes", Key("ns", "a"), {"metadata": {"labels": {"x": "y"}}})
    await asyncio.sleep(10)
    assert history(world, "a") == [("Reboot", "Requested", "Succeeded")] * 20


@simulated
async def test_a_soak_outlasts_other_work_on_the_last_worker_that_waits_for_it():
    world = await world_of("a", "b", rollout={"canary": {"soakSeconds": 3600}})
    world.set_version(NEW)
    await world.until(lambda: "soaks until" in world.message("b"))
    world.change("b", {names.REBOOT: ""})
    await asyncio.sleep(3000)
    assert boots(world) == {"b": 1} and "soaks until" in world.message("b")
