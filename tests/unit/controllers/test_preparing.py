"""Workers that get ready for their turn while those before them are out of service."""

import asyncio

import pytest

from bke_operator.api.base import key_of
from bke_operator.api.record import Purpose, Stage
from tests.support.world import NEW, OLD, simulated, world_of

WORKERS = tuple("abcdefgh")


def stages(world):
    found = {name: world.record(name).disruption for name in WORKERS if world.bkenode(name)}
    return {name: each.stage for name, each in found.items() if each}


def watching(world):
    """Return a list that gets who is out, and who prepares, after each write."""
    seen = []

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
