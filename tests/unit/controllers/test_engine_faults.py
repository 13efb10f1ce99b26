"""Faults that lie between operations: each must resume, give up and block as the others do."""

import asyncio

import pytest

from bke_operator.api import names
from bke_operator.api.base import Key
from bke_operator.api.errors import Failure
from bke_operator.api.states import Reason
from bke_operator.kube.client import ApiError
from tests.support import advice, memory_hosts
from tests.support.memory import clock
from tests.support.world import NEW, OLD, PINNED, boots, simulated, world_of

BMC = {"redfish": {"url": "https://bmc.invalid"}}


async def repairable(*steps):
    world = await world_of(*"abc", repair={"steps": steps, "afterSeconds": 60})
    for name in "abc":
        world.change(name, power=BMC)
    await asyncio.sleep(100)
    return world


@simulated
async def test_a_second_failed_change_does_not_erase_the_stop_of_the_first():
    world = await world_of("a", "b", updatePolicy="Auto")
    await world.deploy("web", 6)
    world.set_flags(max_pods="1")
    await world.until(lambda: world.state("a") == "UpdateFailed")
    world.machines["a"].broken_package = True
    world.change("a", {names.PENDING_PATCHES: "openssl"})
    world.configure(patchPolicy="All")
    await asyncio.sleep(3600)
    assert world.history("a", "Update") == ["RolledBack"]
    assert world.history("a", "Patch") == ["Failed"]
    assert not world.machines["b"].changes


@pytest.mark.parametrize("step", ["PowerCycle", "Fence"])
@simulated
async def test_a_host_that_hangs_in_its_reboot_is_repaired_but_not_while_it_may_be_slow(step):
    world = await repairable(step)
    world.machines["a"].hangs_in_reboot = True
    world.change("a", {names.REBOOT: ""})
    await asyncio.sleep(850)
    assert world.machines["a"].cuts == 0
    await world.until(lambda: world.history("a", "Reboot") == ["Succeeded"], 600)
    assert (world.history("a", "Repair"), boots(world)) == (["Succeeded"], {"a": 1})
    assert not world.cordoned()


@simulated
async def test_a_host_that_dies_in_its_patch_is_repaired_and_the_patch_is_finished():
    world = await repairable("PowerCycle")
    world.change("a", {names.PENDING_PATCHES: "openssl", names.PATCH: ""})
    await world.until(lambda: world.machines["a"].changes)
    world.set_dead("a")
    await world.until(lambda: world.history("a", "Patch") == ["Succeeded"], 600)
    assert world.machines["a"].cuts == 1 and not world.cordoned()


@simulated
async def test_a_ready_worker_without_sshd_halts_no_other_and_follows_later():
    world = await world_of(*"abc")
    world.machines["a"].sshd_down = True
    world.set_version(NEW)
    await world.until(lambda: world.versions() == [OLD, NEW, NEW], 60)
    await world.until(lambda: "refuses the connection" in world.message("a"), 60)
    world.machines["a"].sshd_down = False
    await world.until(lambda: world.versions() == [NEW] * 3)


@pytest.mark.parametrize("busy_from", ["the start", "the change"])
@simulated
async def test_an_update_that_needs_a_reboot_waits_for_a_busy_host_and_is_applied_once(busy_from):
    world = await world_of("a", updatePolicy="Auto")
    machine = world.machines["a"]

    def get_busy(*_):
        machine.busy = "dpkg (PID 7)" if busy_from == "the start" or machine.changes else ""

    get_busy()
    world.server.hooks.append(get_busy)
    world.add_profile("p", kernelModules=["a"], disruption="Reboot")
    await asyncio.sleep(600)
    assert "dpkg (PID 7)" in world.message("a")
    assert bool(world.cordoned()) is (busy_from == "the change")
    world.server.hooks.remove(get_busy)
    machine.busy = ""
    await world.until(lambda: world.history("a", "Update") == ["Succeeded"])
    assert (machine.changes, boots(world)) == (["profiles"], {"a": 1})


@simulated
async def test_an_interrupted_patch_drains_again_if_somebody_has_uncordoned_its_node():
    world = await world_of("a", "b")
    await world.deploy("db", 1, spec=PINNED)
    world.change("a", {names.PENDING_PATCHES: "openssl", names.PATCH: ""})
    await world.until(lambda: world.machines["a"].changes)
    await world.kill()
    world.uncordon("a")
    await asyncio.sleep(10)
    assert world.apps.ready("db", "a") == 1
    await world.start()
    await world.until(lambda: world.history("a", "Patch") == ["Succeeded"])
    assert world.apps.lost == []


@simulated
async def test_a_kubelet_is_taken_back_only_after_another_drain():
    world = await world_of("a", "b")
    await world.deploy("db", 1, spec=PINNED)
    world.set_version(NEW)
    await world.until(world.cordoned)
    world.apps.change("db", broken={"a"})
    await world.until(lambda: world.state("a") == "UpgradeFailed")
    await world.until(lambda: world.versions() == [OLD, OLD] and not world.cordoned())
    assert world.apps.lost == []


@simulated
async def test_a_last_look_that_times_out_rolls_no_upgrade_back(monkeypatch):
    inspect = memory_hosts._Host.inspect

    async def hangs_once_upgraded(host):
        if world.versions() == [NEW]:
            monkeypatch.undo()
            raise Failure(Reason.TIMED_OUT, "The host did not answer in time.")
        return await inspect(host)

    world = await world_of("a")
    monkeypatch.setattr(memory_hosts._Host, "inspect", hangs_once_upgraded)
    world.set_version(NEW)
    await world.until(lambda: world.history("a", "Upgrade"))
    assert (world.history("a", "Upgrade"), world.versions()) == (["Succeeded"], [NEW])
    assert memory_hosts._Host.inspect is inspect


@pytest.mark.parametrize("mishap", ["an API error", "a kill"])
@simulated
async def test_a_drains_timeout_does_not_start_again(mishap):
    world = await world_of("a", "b", drain={"timeoutSeconds": 300})
    await world.deploy("db", 1, budget=1, spec=PINNED)
    world.change("a", {names.REBOOT: ""})
    for _ in range(3):
        await asyncio.sleep(90)
        if mishap == "a kill":
            await world.kill()
            await world.start()
        else:
            end = clock() + 4
            world.server.refusal = lambda _, path, end=end: (
                ApiError(0, "no answer") if clock() < end and "/pods" in path else None
            )
    await world.until(lambda: world.history("a", "Reboot") == ["GivenBack"], 45)


@pytest.mark.parametrize("lost", ["its Node", "the cluster"])
@simulated
async def test_a_fence_that_is_cut_short_switches_its_host_on_whatever_is_lost(lost):
    world = await repairable("Fence")
    world.set_dead("a")
    await world.until(lambda: world.machines["a"].switched_off)
    await world.kill()
    if lost == "its Node":
        world.server.delete("nodes", Key("", "a"))
    else:
        world.server.refusal = lambda _, path: ApiError(0, "no") if path == "/version" else None
    await world.start()
    await world.until(lambda: not world.machines["a"].switched_off, 300)


@simulated
async def test_one_slow_package_mirror_holds_up_no_other_worker():
    world = await world_of(*"abc")
    for name in "abc":
        world.change(name, {names.PENDING_PATCHES: "openssl"})
    await asyncio.sleep(10)
    world.machines["a"].mirror_seconds = 3000
    world.configure(patchPolicy="All")
    await world.until(lambda: world.history("c", "Patch") == ["Succeeded"], 200)
    await world.until(lambda: world.history("a", "Patch") == ["Succeeded"], 7000)


@simulated
async def test_bkenodes_that_were_saved_during_a_reboot_of_all_repeat_nothing():
    world = await world_of(*"abc")
    await world.deploy("web", 3, start_seconds=20)
    world.ask_all(names.REBOOT)
    await world.until(world.cordoned)
    saved = world.server.all("bkenodes")
    await world.until(lambda: world.history("c", "Reboot"))
    await asyncio.sleep(10)
    await world.kill()
    world.restore("bkenodes", saved)
    await world.start()
    await asyncio.sleep(900)
    assert boots(world) == dict.fromkeys("abc", 1)
    assert [world.state(name) for name in "abc"] == ["Ready"] * 3 and not world.cordoned()


@simulated
async def test_a_request_that_has_waited_long_for_a_dead_host_does_not_run_by_itself():
    world = await world_of(*"abc")
    world.set_dead("c")
    await world.until(lambda: world.state("c") == "NotReady")
    world.change("a", {names.REBOOT: ""})
    await asyncio.sleep(2 * 3600)
    world.set_dead("c", False)
    await asyncio.sleep(900)
    world.ask_all(names.RETRY)  # which is meant for something else
    await asyncio.sleep(60)
    assert not boots(world)
    advice.follow(world, world.rollouts()[0]["status"]["message"], "retry")
    await world.until(lambda: boots(world) == {"a": 1}, 30)


@simulated
async def test_a_request_that_a_failed_change_has_stopped_waits_for_a_person():
    world = await world_of(*"abc")
    world.machines["a"].broken_package = True
    for name in "abc":
        world.change(name, {names.PENDING_PATCHES: "openssl"})
    world.ask_all(names.PATCH)
    await asyncio.sleep(2 * 3600)
    assert not world.machines["b"].changes
    world.machines["a"].broken_package = False
    advice.follow(world, world.rollouts()[0]["status"]["message"], "retry")
    await world.until(lambda: world.history("c", "Patch") == ["Succeeded"], 200)
