"""Workers that get ready for their turn while those before them are out of service."""

import asyncio
import itertools

import pytest

from bke_operator.api import names
from bke_operator.api.base import Key, key_of
from bke_operator.api.record import Purpose, Stage
from tests.support.world import NEW, OLD, simulated, world_of

WORKERS = tuple("abcdefgh")


def stages(world):
    found = {name: world.record(name).disruption for name in WORKERS if world.bkenode(name)}
    return {name: each.stage for name, each in found.items() if each}


def watching(world):
    """Return a list that gets who is out, and who prepares, after each write."""
    seen = [(set(), set())]

    def note(kind, *_):
        if kind == "bkenodes":
            now = stages(world)
            preparing = {name for name, stage in now.items() if stage is Stage.PREPARE}
            seen.append((now.keys() - preparing, preparing))

    world.server.hooks.append(note)
    return seen


async def one_ahead(world):
    """Upgrade until `b` is out of service, and `c` is ready to follow."""
    world.set_version(NEW)
    await world.until(lambda: world.purpose("c") and world.record("c").disruption.prepared)
    assert stages(world).keys() == {"b", "c"}


@pytest.mark.parametrize("limit", [1, 3])
@simulated
async def test_the_next_prepare_meanwhile_and_keep_their_order(limit):
    world = await world_of(*WORKERS, maxUnavailable=limit)
    seen = watching(world)
    world.set_version(NEW)
    await world.until(lambda: world.phases() == ["Succeeded"])
    assert max(len(out) for out, _ in seen) == limit
    assert max(len(out | preparing) for out, preparing in seen) > limit
    assert max(len(preparing) for _, preparing in seen) <= limit
    assert [world.history(name, "Upgrade") for name in WORKERS] == [["Succeeded"]] * 8
    grants = itertools.pairwise(preparing for _, preparing in seen)
    assert tuple(name for before, after in grants for name in sorted(after - before)) == WORKERS
    if limit == 1:
        assert not [preparing for out, preparing in seen if "a" in out and preparing]
        assert tuple(dict.fromkeys(name for out, _ in seen for name in out)) == WORKERS


@simulated
async def test_nobody_prepares_while_a_loaded_worker_has_yet_to_prove_the_change():
    world = await world_of(*WORKERS[:4])
    await world.deploy("web", 8, probe_seconds=10, can_be_poisoned=True)
    seen = watching(world)
    world.machines.kubelet_breaks.add("apps")
    world.set_version(NEW)
    await world.until(lambda: world.phases() == ["Stopped"] and not stages(world))
    assert {name for out, preparing in seen for name in out | preparing} == {"a", "b"}


@simulated
async def test_one_that_is_ready_to_follow_stays_as_it_is_when_the_rollout_is_paused():
    world = await world_of(*WORKERS[:4])
    await one_ahead(world)
    world.steer(key_of(world.rollouts()[0]), paused=True)
    await asyncio.sleep(300)
    assert world.versions()[2:] == [OLD, OLD] and not stages(world)
    assert world.state("c") == "Ready" and not world.history("c", "Upgrade")


@simulated
async def test_other_work_is_not_kept_waiting_by_one_after_another_who_prepares():
    world = await world_of(*WORKERS)
    await one_ahead(world)
    world.change("h", maintenance=True)
    await world.until(lambda: world.purpose("h") is Purpose.MAINTENANCE)
    assert world.versions().count(NEW) <= 3


async def patching(world, *workers):
    for name in workers:
        world.change(name, {names.PENDING_PATCHES: "openssl"})
    await asyncio.sleep(2)
    return world.roll_out("Patch", *workers)


async def changing(world, name):
    await world.until(lambda: stages(world).get(name) is Stage.CHANGE)


@simulated
async def test_nobody_prepares_again_and_again_behind_a_worker_in_maintenance():
    world = await world_of(*"abcde", maxUnavailable=2)
    world.change("e", maintenance=True)
    await world.until(lambda: stages(world).get("e") is Stage.HOLD)
    seen = watching(world)
    await patching(world, *"abcd")
    await world.until(lambda: world.phases() == ["Succeeded"])
    grants = itertools.pairwise(preparing for _, preparing in seen)
    assert [name for before, after in grants for name in after - before] == [*"abcd"]


@simulated
async def test_one_that_tries_again_goes_before_one_that_waits_for_it():
    world = await world_of(*"abc")
    world.machines["a"].mirror_seconds, world.machines["b"].broken_package = 200, True
    rollout = await patching(world, *"abc")
    await world.until(lambda: world.record("b").stop(Purpose.PATCH) and not world.purpose("b"))
    await asyncio.sleep(5)
    world.machines["b"].broken_package, world.machines["b"].mirror_seconds = False, 150
    world.steer(rollout, retry=True)
    await world.until(lambda: world.history("b", "Patch")[-1:] == ["Succeeded"], 400)
    await world.until(lambda: world.phases() == ["Succeeded"])


@simulated
async def test_a_grant_for_one_version_does_not_pass_the_canary_of_the_next():
    canary = {"selector": {"matchLabels": {"canary": "yes"}}, "soakSeconds": 60}
    world = await world_of(*"abcdef", rollout={"canary": canary})
    world.server.patch("nodes", Key("", "a"), {"metadata": {"labels": {"canary": "yes"}}})
    await asyncio.sleep(2)
    world.set_version("v1.34.2")
    await changing(world, "b")
    assert world.purpose("c")
    world.set_version(NEW)
    await world.until(lambda: world.versions()[0] == NEW)
    await asyncio.sleep(50)
    assert world.versions()[2:] == [OLD] * 4


@simulated
async def test_a_removal_that_needs_all_others_in_service_gets_its_turn():
    world = await world_of(*WORKERS, minWorkers=7)
    await one_ahead(world)
    world.delete("h", confirmed=True)
    await world.until(lambda: not world.bkenode("h") or world.purpose("h") is Purpose.REMOVE)
    assert world.versions().count(NEW) <= 3


@simulated
async def test_those_that_wait_hold_no_free_place_and_do_not_wait_for_ever():
    world = await world_of(*"abcdefg", maxUnavailable=2, rollout={"groupBy": "rack"})
    for name, rack in zip("abcdefg", "1233333", strict=True):
        world.server.patch("nodes", Key("", name), {"metadata": {"labels": {"rack": rack}}})
    await patching(world, *"abcdefg")
    await changing(world, "b")
    world.machines["b"].busy = "a backup"
    await world.until(lambda: world.purpose("c") and world.record("c").disruption.prepared)
    first = world.record("c").disruption.granted_at
    world.change("g", maintenance=True)
    await world.until(lambda: stages(world).get("g") is Stage.HOLD, 30)
    await world.until(lambda: not (d := world.record("c").disruption) or d.granted_at > first, 330)


@simulated
async def test_one_that_has_to_prepare_anew_and_is_slow_is_overtaken():
    world = await world_of(*"abcde")
    await patching(world, *"abcde")
    await world.until(lambda: world.purpose("c") and world.record("c").disruption.prepared)
    world.machines["c"].mirror_seconds = 3000
    await world.kill()
    await world.start()
    await world.until(lambda: world.history("e", "Patch") == ["Succeeded"], 600)


@simulated
async def test_what_breaks_while_a_worker_waits_is_not_blamed_on_the_change():
    world = await world_of(*"abcde")
    await patching(world, *"abcde")
    await world.until(lambda: world.purpose("c") and world.record("c").disruption.prepared)
    world.machines["c"].faults = {"name"}
    await world.until(lambda: world.phases() == ["Succeeded"])
    assert "did not work before either" in world.status("c")["history"][-1]["message"]
