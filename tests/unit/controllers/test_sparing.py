"""Drains and removals that spare workloads which have no budget to guard them."""

import asyncio

import pytest

from bke_operator.api import names
from tests.support import advice
from tests.support.apps import ON_HOST
from tests.support.memory import clock
from tests.support.world import PINNED, boots, simulated, world_of

KEEP_NODE = {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}


def reset(world):
    return sorted(name for name, machine in world.machines.items() if machine.was_reset)


def watching(world, measure):
    """Return a list that gets what `measure` gives after each write."""
    seen = []
    world.server.hooks.append(lambda *_: seen.append(measure()))
    return seen


@pytest.mark.parametrize("apart", [0, 1.5])
@simulated
async def test_a_prune_resets_no_host_until_it_is_confirmed_even_across_a_restart(apart):
    world = await world_of(*"abcde")
    await world.deploy("web", 5)
    for name in "abcd":
        world.delete(name)
        await asyncio.sleep(apart)
    await asyncio.sleep(10)
    await world.kill()
    await world.start()
    await asyncio.sleep(3600)
    assert (reset(world), world.apps.evictions, world.cordoned()) == ([], 0, set())
    assert advice.follow(world, world.message("a"), names.CONFIRM_REMOVAL)
    await world.until(lambda: reset(world) == [*"abcd"])
    assert not world.apps.lost


@simulated
async def test_workers_that_run_only_an_ingress_are_held_too_and_then_leave_in_turns():
    world = await world_of(*"abcd", maxUnavailable=2)
    serving = [{"name": "nginx", "ports": [{"containerPort": 443}]}]
    spec = {"priorityClassName": "system-cluster-critical", "containers": serving}
    await world.deploy("ingress", kind="DaemonSet", spec=spec)
    out = watching(world, lambda: len(world.cordoned()))
    world.delete(*"abcd")
    await asyncio.sleep(600)
    assert not reset(world)
    advice.follow(world, world.message("a"), names.CONFIRM_REMOVAL)
    await world.until(lambda: len(reset(world)) == 4)
    assert 0 < max(out) <= 2


@simulated
async def test_workers_that_run_nothing_go_at_once_and_so_does_one_that_runs_pods():
    world = await world_of(*"abcdef")
    world.delete(*"abcd")
    await world.until(lambda: reset(world) == [*"abcd"], 3)
    await world.until(lambda: not any(map(world.bkenode, "abcd")), 3)
    await world.deploy("web", 2)
    world.delete("e")
    await world.until(lambda: not world.bkenode("e"), 15)


@simulated
async def test_data_in_a_hosts_folder_blocks_a_removal_and_stays_through_a_reboot():
    world = await world_of("a", "b")
    await world.deploy("db", 1, spec=ON_HOST)
    [pod] = world.apps.pods(node="a")
    world.change("a", {names.REBOOT: ""})
    await world.until(lambda: world.history("a", "Reboot") == ["Succeeded"])
    world.delete("a")
    await asyncio.sleep(600)
    assert "writes to /srv/db on this host" in world.message("a") and not reset(world)
    assert [each["metadata"]["uid"] for each in world.apps.pods()] == [pod["metadata"]["uid"]]


@simulated
async def test_replicas_that_share_a_worker_move_one_at_a_time():
    world = await world_of("a")
    await world.deploy("web", 3, start_seconds=20)
    await world.join("b")
    ready = watching(world, lambda: world.apps.ready("web"))
    world.change("a", {names.REBOOT: ""})
    await world.until(lambda: boots(world))
    assert (min(ready), world.apps.ready("web", "b")) == (2, 3)


@pytest.mark.parametrize("runs_pods", [True, False])
@simulated
async def test_silent_workers_reboot_one_at_a_time_unless_they_run_nothing(runs_pods):
    world = await world_of(*"abcde", instant=False)
    for name in "abcd":
        world.machines[name].runs_pods, world.machines[name].can_be_mended = runs_pods, True
        world.set_ready(name, False)
    await asyncio.sleep(60)
    out = watching(world, lambda: len(world.cordoned()))
    world.ask_all(names.REBOOT)
    await world.until(lambda: len(boots(world)) == 5)
    assert max(out) == (1 if runs_pods else 4)


@simulated
async def test_a_drain_that_could_never_end_evicts_nothing():
    world = await world_of("a", "b")
    world.apps.add_local_volume("data", "a")
    await world.deploy("db", 2, kind="StatefulSet", claim="data", budget=1, spec=PINNED)
    world.change("a", {names.REBOOT: ""})
    await asyncio.sleep(900)
    assert not world.apps.evictions and "PodDisruptionBudget apps/db" in world.message("a")


@pytest.mark.parametrize(("tries", "is_waited_for"), [(0, True), (6, False)])
@simulated
async def test_a_job_is_left_to_finish_if_its_eviction_would_fail_it(tries, is_waited_for):
    world = await world_of("a", "b")
    job = {"metadata": {"namespace": "apps", "name": "batch"}, "spec": {"backoffLimit": tries}}
    world.server.add(job, "jobs")
    await world.deploy("batch", 1, kind="Job")
    world.change("a", {names.REBOOT: ""})
    await asyncio.sleep(900)
    assert ("may fail Job apps/batch" in world.message("a")) == is_waited_for != bool(boots(world))
    world.apps.change("batch", replicas=0)
    await world.until(lambda: boots(world), 10)


@simulated
async def test_a_pod_that_only_asks_to_keep_its_node_holds_a_removal_and_no_reboot():
    world = await world_of("a", "b")
    await world.deploy("airflow", 1, annotations=KEEP_NODE)
    world.change("a", {names.REBOOT: ""})
    await world.until(lambda: world.history("a", "Reboot") == ["Succeeded"], 30)
    world.delete("b")
    await asyncio.sleep(600)
    assert "safe-to-evict" in world.message("b") and not reset(world)


@simulated
async def test_a_job_that_asks_to_keep_its_node_holds_a_reboot():
    world, began = await world_of("a", "b"), clock()
    await world.deploy("batch", 1, kind="Job", annotations=KEEP_NODE)
    world.change("a", {names.REBOOT: ""})
    await world.until(lambda: clock() > began + 600 and "safe-to-evict" in world.message("a"))
    assert not boots(world)
