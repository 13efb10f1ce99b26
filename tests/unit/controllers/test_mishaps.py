"""A mishap in the middle of a disruption neither passes for force nor raises a false alarm."""

import asyncio

import pytest

from bke_operator.api import names
from bke_operator.api.base import Key
from bke_operator.api.errors import Failure
from bke_operator.api.record import Stage
from bke_operator.api.states import Reason
from tests.support import memory_hosts
from tests.support.world import NEW, OLD, PINNED, boots, max_pods, simulated, world_of


async def blip(world, name, seconds):
    world.set_ready(name, False)
    await asyncio.sleep(seconds)
    world.set_ready(name, True)
    await asyncio.sleep(60)


async def held_as_the_last_place():
    world = await world_of("a")
    await world.deploy("web", 1)
    world.delete("a")
    await asyncio.sleep(600)
    assert "last place" in world.message("a")
    return world


@simulated
async def test_a_held_removal_outlasts_a_blip_but_not_an_outage():
    world = await held_as_the_last_place()
    await blip(world, "a", 280)
    assert not world.machines["a"].was_reset and world.apps.ready("web") == 1
    world.set_ready("a", False)
    await world.until(lambda: world.machines["a"].was_reset, 320)


@simulated
async def test_a_held_removal_outlasts_one_crash_of_its_pod():
    world = await held_as_the_last_place()
    world.apps.change("web", restarts=1, runs_for=600, broken={"a1"})
    await asyncio.sleep(30)
    assert not world.machines["a"].was_reset


@simulated
async def test_a_blocked_drain_outlasts_a_blip_but_not_an_outage():
    world = await world_of("a", "b")
    await world.deploy("job", 1, kind="Job", annotations={"karpenter.sh/do-not-disrupt": "true"})
    world.change("a", {names.REBOOT: ""})
    await world.until(lambda: "blocked" in world.message("a"))
    await asyncio.sleep(2)
    await blip(world, "a", 50)
    assert not boots(world)
    world.set_ready("a", False)
    await world.until(lambda: boots(world), 320)


@simulated
async def test_an_app_that_has_restarted_once_is_still_waited_for():
    world = await world_of(*"abc")
    await world.deploy("web", 3, restarts=1, runs_for=3600, start_seconds=100)
    world.ask_all(names.REBOOT)
    await asyncio.sleep(90)
    assert (boots(world), world.apps.ready("web")) == ({}, 2)


@simulated
async def test_harm_is_found_although_the_connection_was_lost_after_the_change(monkeypatch):
    world = await world_of(*"abcd", updatePolicy="Auto")
    await world.deploy("web", 12, budget=10)
    apply = memory_hosts._Host.apply

    async def cut_off(host, changes):
        monkeypatch.undo()
        await apply(host, changes)
        await asyncio.sleep(5)
        raise Failure(Reason.CONNECTION_LOST, "The connection was lost.")

    monkeypatch.setattr(memory_hosts._Host, "apply", cut_off)
    world.set_flags(max_pods="1")
    await asyncio.sleep(1800)
    assert {node for _, node in world.apps.lost} == {"a"}
    assert (world.state("a"), max_pods(world)) == ("UpdateFailed", ["110"] * 4)


@simulated
async def test_a_spec_that_is_corrected_before_the_roll_back_is_tried():
    world = await world_of(*"abc", updatePolicy="Auto")
    await world.deploy("web", 9)
    world.set_flags(max_pods="1")
    await world.until(
        lambda: world.purpose("a") and world.record("a").disruption.stage is Stage.VERIFY
    )
    world.set_flags(max_pods="100")
    await world.until(lambda: max_pods(world) == ["100"] * 3)


@pytest.mark.parametrize(("seconds", "pods"), [(300, "50"), (2000, "110")])
@simulated
async def test_a_stopped_update_follows_a_prompt_correction_and_no_later_one(seconds, pods):
    world = await world_of(*"abc")
    await world.deploy("web", 6)
    world.set_flags(max_pods="1")
    await asyncio.sleep(10)
    world.ask_all(names.UPDATE)
    await world.until(lambda: world.state("a") == "UpdateFailed")
    await asyncio.sleep(seconds)
    world.set_flags(max_pods="50")
    await asyncio.sleep(600)
    assert max_pods(world) == [pods] * 3
    assert world.phases() == ["Stopped" if pods == "110" else "Succeeded"]


@simulated
async def test_a_new_worker_of_the_same_name_does_not_lift_a_stop():
    world = await world_of(*"abc", updatePolicy="Auto")
    await world.deploy("web", 6)
    world.set_flags(max_pods="1")
    await world.until(lambda: world.state("a") == "UpdateFailed")
    world.delete("a")
    await world.until(lambda: not world.bkenode("a"))
    await world.join("a")
    await asyncio.sleep(900)
    assert {node for _, node in world.apps.lost} == {"a"} and "failed on a" in world.message("b")


@simulated
async def test_an_admins_cordon_is_named_and_rolls_nothing_back():
    world = await world_of("a", "b")
    await world.deploy("db", 1, spec=PINNED)
    world.server.patch("nodes", Key("", "a"), {"spec": {"unschedulable": True}})
    world.set_version(NEW)
    await asyncio.sleep(2000)
    assert world.versions() == [NEW, OLD] and "cordoned, and not by" in world.message("a")
    world.server.patch("nodes", Key("", "a"), {"spec": {"unschedulable": None}})
    await world.until(lambda: world.versions() == [NEW, NEW])


@simulated
async def test_a_longer_timeout_gives_a_slow_pod_longer_to_start():
    world = await world_of("a", "b", drain={"timeoutSeconds": 3600})
    await world.deploy("db", 1, spec=PINNED)
    world.apps.change("db", start_seconds=700)
    world.set_version(NEW)
    await world.until(lambda: world.versions() == [NEW, NEW])


@simulated
async def test_a_worker_that_cannot_be_reached_after_its_drain_is_given_back():
    world = await world_of(*"abc")
    await world.deploy("web", 3, budget=3)
    world.set_version(NEW)
    await world.until(lambda: "blocked" in world.message("a"))
    world.machines["a"].dead = True
    world.apps.change("web", budget=0)
    await world.until(lambda: world.versions() == [OLD, NEW, NEW] and not world.cordoned(), 500)


@simulated
async def test_a_taint_that_is_withdrawn_holds_nothing_back():
    world = await world_of("a", "b")
    await world.deploy("web", 1)
    world.apps.refused = {"b"}
    world.change("a", taints=[{"key": "x", "effect": "NoExecute"}])
    await world.until(lambda: "found no other place" in world.message("a"))
    world.change("a", taints=None)
    world.apps.refused = set()
    world.set_version(NEW)
    await world.until(lambda: world.versions() == [NEW, NEW])


@simulated
async def test_removals_that_wait_in_a_full_cluster_cost_each_about_the_same():
    async def lists_for_each(size):
        workers = [f"n{number}" for number in range(size)]
        world = await world_of(*workers)
        for name in workers:
            world.report(name, allocatable={"pods": "1"})
        await world.deploy("web", size)
        world.delete(*workers)
        await asyncio.sleep(120)
        paths = []
        world.server.refusal = lambda _, path: paths.append(path)
        await asyncio.sleep(240)
        await world.kill()
        return sum("pods" in path for path in paths) / size

    assert await lists_for_each(24) <= 1.3 * await lists_for_each(8)


@simulated
async def test_two_workers_on_which_an_upgrade_has_failed_both_try_it_again():
    world = await world_of("a", "b", maxUnavailable=2)
    for name in "ab":
        world.change(name, {names.FAIL_IN: "Upgrading"})
    await asyncio.sleep(1)
    world.set_version(NEW)
    await world.until(lambda: {world.state("a"), world.state("b")} == {"UpgradeFailed"})
    for name in "ab":
        world.change(name, {names.FAIL_IN: None, names.RETRY: ""})
    await world.until(lambda: world.versions() == [NEW, NEW], 60)


@simulated
async def test_a_reboot_whose_command_a_kill_has_cut_off_is_waited_for_and_then_sent(monkeypatch):
    async def never_arrives(_):
        monkeypatch.undo()
        await asyncio.sleep(3600)

    world = await world_of("a", instant=False)
    monkeypatch.setattr(memory_hosts._Host, "reboot", never_arrives)
    world.change("a", {names.REBOOT: ""})
    await world.until(lambda: world.purpose("a") and world.record("a").disruption.reboot_sent)
    await asyncio.sleep(1)
    await world.kill()
    await world.start()
    await asyncio.sleep(50)
    assert (world.status("a")["step"], boots(world)) == ("WaitForBoot", {})
    await world.until(lambda: world.history("a", "Reboot") == ["Succeeded"], 60)
    assert boots(world) == {"a": 1}


@simulated
async def test_an_upgrade_that_is_cut_short_as_it_ends_is_not_undone(monkeypatch):
    end_change, kept = memory_hosts._Host.end_change, []

    async def hangs_once(host, *, keep):
        await end_change(host, keep=keep)
        kept.append(keep)
        await asyncio.sleep(3600 if len(kept) == 1 else 0)

    world = await world_of("a", instant=False)
    monkeypatch.setattr(memory_hosts._Host, "end_change", hangs_once)
    world.set_version(NEW)
    await world.until(lambda: kept)
    await world.kill()
    await world.start()
    await world.until(lambda: not world.record("a").probations)
    assert (world.history("a", "Upgrade"), world.versions()) == (["Succeeded"], [NEW])
    assert all(kept) and len(world.machines["a"].changes) == 1


@simulated
async def test_a_repair_does_not_reboot_a_worker_that_has_come_back_meanwhile():
    world = await world_of(*"abc", repair={"steps": ["Reboot"], "afterSeconds": 60})
    await world.deploy("db", 1, spec=PINNED)
    world.machines["a"].busy = "dpkg (PID 7)"
    world.set_ready("a", False)
    await world.until(lambda: "dpkg" in world.message("a"))
    world.set_ready("a", True)
    await asyncio.sleep(600)
    world.machines["a"].busy = ""
    await asyncio.sleep(600)
    assert (boots(world), world.history("a", "Repair")) == ({}, ["Cancelled"])


@simulated
async def test_a_patch_that_times_out_stays_cordoned_while_it_runs_and_then_goes_on(monkeypatch):
    async def outlasts_its_limit(host, changes):
        monkeypatch.undo()
        world.machines["a"].busy = "apt-get (PID 7)"
        raise Failure(Reason.TIMED_OUT, "The installation did not end in time.")

    world = await world_of("a")
    monkeypatch.setattr(memory_hosts._Host, "apply", outlasts_its_limit)
    world.change("a", {names.PENDING_PATCHES: "linux-image", names.PATCH: ""})
    await asyncio.sleep(600)
    assert world.cordoned() and "apt-get" in world.message("a")
    world.machines["a"].busy = ""
    await world.until(lambda: world.history("a", "Patch"))
    assert (world.history("a", "Patch"), boots(world)) == (["Succeeded"], {"a": 1})


@pytest.mark.parametrize("seconds", [240, 1100])
@simulated
async def test_a_host_that_is_slow_to_reboot_is_waited_for_out_of_service(seconds, monkeypatch):
    async def takes_long(host):
        sent.append(asyncio.get_running_loop().call_later(seconds, world.boot, "a"))

    world, sent = await world_of("a"), []
    monkeypatch.setattr(memory_hosts._Host, "reboot", takes_long)
    world.change("a", {names.PENDING_PATCHES: "linux-image", names.PATCH: ""})
    await asyncio.sleep(seconds)
    assert world.cordoned() and len(sent) == 3
    await world.until(lambda: world.history("a", "Patch"))
    assert world.history("a", "Patch") == ["Succeeded"]


@simulated
async def test_a_worker_that_dies_just_after_its_upgrade_is_no_success():
    world = await world_of("a", "b")
    await world.deploy("web", 2)
    world.set_version(NEW)
    await world.until(lambda: world.purpose("a") and world.record("a").disruption.stage == "Verify")
    world.set_dead("a")
    await asyncio.sleep(600)
    assert not world.events("WorkerUpgraded") and world.versions() == [NEW, OLD]
    world.set_dead("a", False)
    await world.until(lambda: world.phases() == ["Succeeded"])
