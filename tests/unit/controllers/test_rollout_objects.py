"""What a BKERollout tells, and what a person can say to it."""

import asyncio
import json
import random
from datetime import timedelta

import pytest

from bke_operator.api import names
from bke_operator.api.base import key_of
from bke_operator.controllers.rollout import reconciler
from tests.support import advice
from tests.support.world import NEW, OLD, PINNED, boots, max_pods, simulated, world_of


async def ends(world, key, phase, seconds=900):
    await world.until(lambda: world.rollout(key).get("phase") == phase, seconds)
    return world.rollout(key)


async def the_automatic_one(world):
    await world.until(world.rollouts)
    [rollout] = world.rollouts()
    return key_of(rollout)


def overrides(world, name):
    entries = world.status(name)["history"]
    return [(e["reason"], e["requestedBy"]) for e in entries if e["operation"] == "Override"]


async def with_a_broken_patch():
    world = await world_of(*"abc")
    world.machines["a"].broken_package = True
    for name in "abc":
        world.change(name, {names.PENDING_PATCHES: "openssl"})
    key = world.roll_out("Patch")
    return world, key, await ends(world, key, "Stopped")


@simulated
async def test_it_knows_who_asked_and_is_done_only_when_every_worker_is():
    world = await world_of(*"abc")
    key = world.roll_out("Reboot", "a", "c")
    status = await ends(world, key, "Succeeded")
    assert boots(world) == {"a": 1, "c": 1} and not world.cordoned()
    assert (status["requestedBy"], status["progress"]) == ("ada", "2/2")
    entry = world.status("c")["history"][-1]
    assert (entry["requestedBy"], entry["rollout"]) == ("ada", key.name)


@pytest.mark.parametrize("by", ["the specs", "an annotation", "a policy"])
@simulated
async def test_specs_annotations_and_policies_each_make_exactly_one(by):
    world = await world_of(*"abc")
    for name in "abc":
        world.change(name, {names.PENDING_PATCHES: "openssl"})
    {
        "the specs": lambda: world.set_version(NEW),
        "an annotation": lambda: world.ask_all(names.REBOOT),
        "a policy": lambda: world.configure(patchPolicy="All"),
    }[by]()
    await asyncio.sleep(900)
    [rollout] = world.rollouts()
    assert (rollout["status"]["phase"], rollout["status"]["progress"]) == ("Succeeded", "3/3")


@simulated
async def test_a_pause_gives_a_draining_worker_back_and_a_resume_goes_on():
    world = await world_of("a", "b")
    await world.deploy("db", 1, budget=1, spec=PINNED)
    key = world.roll_out("Reboot")
    await world.until(world.cordoned)
    world.steer(key, paused=True)
    await world.until(lambda: not world.cordoned(), 10)
    world.apps.change("db", budget=0)
    await asyncio.sleep(7200)
    status = world.rollout(key)
    assert (status["phase"], boots(world)) == ("Paused", {}) and "by bob" in status["message"]
    assert advice.follow(world, status["message"], "resume")
    status = await ends(world, key, "Succeeded")
    assert boots(world) == {"a": 1, "b": 1} and status["overrides"][0]["action"] == "Pause"


@simulated
async def test_a_failed_worker_comes_first_and_one_pasted_skip_lets_the_rest_go_on():
    world, key, status = await with_a_broken_patch()
    [failed] = status["exceptions"]
    assert (failed["worker"], failed["state"]) == ("a", "Failed")
    assert "apt says: no." in failed["message"] and not world.machines["b"].changes
    assert advice.follow(world, status["message"], "skip")
    status = await ends(world, key, "Succeeded")
    assert status["workers"] == {"total": 3, "done": 2, "skipped": 1}
    assert overrides(world, "a") == [("Skip", "bob")] and len(world.machines["a"].changes) == 1


@simulated
async def test_a_pasted_retry_begins_with_the_worker_that_has_failed():
    world, key, status = await with_a_broken_patch()
    world.machines["a"].broken_package = False
    assert advice.follow(world, status["message"], "retry")
    await world.until(lambda: len(world.machines["a"].changes) == 2)
    await asyncio.sleep(5)
    assert world.rollout(key)["message"] == "At work on a."
    assert world.condition("WorkersUpToDate")["reason"] == "Patching"
    assert (await ends(world, key, "Succeeded"))["progress"] == "3/3"
    assert overrides(world, "a") == [("Retry", "bob")]


@simulated
async def test_a_skip_ends_the_wait_for_a_dead_worker_in_that_rollout_alone():
    world = await world_of(*"abc")
    world.set_dead("c")
    await world.until(lambda: world.state("c") == "NotReady")
    first, second = world.roll_out("Reboot", "a"), world.roll_out("Reboot", "b")
    await world.until(lambda: "c is down" in world.message("a"))
    assert advice.follow(world, world.message("a"), "skip")
    await ends(world, first, "Succeeded")
    await asyncio.sleep(300)
    assert (boots(world), world.rollout(second)["phase"]) == ({"a": 1}, "Progressing")


@simulated
async def test_a_cancel_finishes_the_worker_that_is_being_changed_and_no_other():
    world = await world_of(*"abc")
    for name in "abc":
        world.change(name, {names.PENDING_PATCHES: "openssl"})
    key = world.roll_out("Patch")
    await world.until(lambda: world.machines["a"].changes)
    world.steer(key, cancelled=True)
    status = await ends(world, key, "Cancelled")
    assert status["workers"] == {"total": 3, "done": 1, "cancelled": 2}
    assert not world.cordoned() and not world.machines["b"].changes


@simulated
async def test_a_cancelled_upgrade_stays_cancelled_until_it_is_retried():
    world = await world_of(*"abc")
    await world.deploy("web", 3, start_seconds=20)
    world.set_version(NEW)
    key = await the_automatic_one(world)
    await world.until(lambda: world.versions() == [NEW, OLD, OLD])
    world.steer(key, cancelled=True)
    await asyncio.sleep(7200)
    assert (world.versions(), world.phases()) == ([NEW, OLD, OLD], ["Cancelled"])
    assert world.condition("WorkersUpToDate")["reason"] == "HeldBack"
    world.steer(key, cancelled=None)
    await world.until(lambda: world.phases() == ["Cancelled", "Succeeded"])
    assert world.versions() == [NEW] * 3


@simulated
async def test_a_name_that_is_no_worker_is_no_success():
    world = await world_of("a")
    status = await ends(world, world.roll_out("Reboot", "a", "typo"), "Stopped")
    assert [each["worker"] for each in status["exceptions"]] == ["typo"]


@simulated
async def test_a_request_is_not_for_a_worker_that_came_later():
    world = await world_of("a")
    world.configure(pause=True)
    key = world.roll_out("Reboot")
    await asyncio.sleep(5)
    world.apply("b")
    world.configure(pause=False)
    await ends(world, key, "Succeeded")
    assert boots(world) == {"a": 1}


@pytest.mark.parametrize("kinds", [["bkerollouts"], ["bkenodes", "bkerollouts"]])
@simulated
async def test_a_restored_one_repeats_nothing(kinds):
    world = await world_of(*"abc")
    key = world.roll_out("Reboot")
    await world.until(world.cordoned)
    saved = {kind: world.server.all(kind) for kind in kinds}
    await ends(world, key, "Succeeded")
    await world.kill()
    for kind in kinds:
        world.restore(kind, saved[kind])
    await world.start()
    await asyncio.sleep(900)
    assert boots(world) == dict.fromkeys("abc", 1) and not world.cordoned()
    assert "restored from a backup" in (await ends(world, key, "Cancelled"))["message"]


@simulated
async def test_finished_ones_go_after_a_time_unless_a_person_has_named_them(monkeypatch):
    monkeypatch.setattr(reconciler, "KEPT_FOR", timedelta(hours=2))
    world = await world_of("a")
    world.roll_out("Reboot")
    named = world.roll_out("Update", name="from-git")
    await asyncio.sleep(7000)
    assert world.phases() == ["Succeeded"] * 2
    await asyncio.sleep(4000)
    assert list(map(key_of, world.rollouts())) == [named]


@simulated
async def test_a_retry_on_a_paused_worker_is_kept_and_shown():
    world = await world_of("a")
    world.change("a", {names.PAUSED: ""})
    await asyncio.sleep(5)
    world.change("a", {names.RETRY: ""})
    await asyncio.sleep(600)
    assert "not even its retry" in world.message("a") and "host" not in world.status("a")
    assert advice.follow(world, world.message("a"), names.PAUSED)
    await world.until(lambda: "host" in world.status("a"), 10)


@simulated
async def test_its_object_does_not_grow_with_the_fleet():
    workers = [f"n{number:03}" for number in range(100)]
    world, sizes = await world_of(*workers, maxUnavailable=50), []
    for name in workers[:30]:
        world.machines[name].sshd_down = True
    world.server.hooks.append(
        lambda plural, _, new: plural == "bkerollouts" and sizes.append(len(json.dumps(new)))
    )
    key = world.roll_out("Reboot")
    await world.until(lambda: world.rollout(key).get("workers", {}).get("failed") == 30)
    status = await ends(world, key, "Stopped")
    assert (status["workers"]["done"], len(status["exceptions"])) == (70, 20)
    assert max(sizes) < 8000 and len(sizes) < 50


@simulated
async def test_a_request_in_the_middle_of_the_same_work_makes_one_more_rollout():
    world = await world_of("a")
    world.machines["a"].hangs_in_reboot = True
    world.change("a", {names.REBOOT: ""})
    await world.until(lambda: boots(world))
    world.change("a", {names.REBOOT: ""})
    await asyncio.sleep(20)
    assert world.phases() == ["Progressing"] * 2


@simulated
async def test_a_correction_after_a_cancel_is_rolled_out():
    world = await world_of(*"abc", updatePolicy="Auto")
    await world.deploy("web", 3)
    world.set_flags(max_pods="5")
    key = await the_automatic_one(world)
    await world.until(lambda: world.machines["a"].changes)
    world.steer(key, cancelled=True)
    world.set_flags(max_pods="50")
    await world.until(lambda: world.phases() == ["Cancelled", "Succeeded"])
    assert max_pods(world) == ["50"] * 3


@simulated
async def test_a_pause_also_holds_a_correction():
    world = await world_of(*"abc", updatePolicy="Auto")
    await world.deploy("web", 3)
    world.set_flags(max_pods="5")
    key = await the_automatic_one(world)
    await world.until(lambda: world.purpose("a") and world.record("a").disruption.changed_at)
    world.steer(key, paused=True)
    world.set_flags(max_pods="50")
    await asyncio.sleep(900)
    assert (max_pods(world), world.phases()) == (["5", "110", "110"], ["Paused"])
    world.steer(key, paused=None)
    await world.until(lambda: world.phases() == ["Cancelled", "Succeeded"])
    assert max_pods(world) == ["50"] * 3


@simulated
async def test_a_version_that_is_cancelled_lowered_and_raised_again_is_rolled_out():
    world = await world_of("a", "b", maintenanceWindows=[{"start": "01:00", "end": "05:00"}])
    world.set_version(NEW)
    world.steer(await the_automatic_one(world), cancelled=True)
    for version in (OLD, NEW):
        await asyncio.sleep(60)
        world.set_version(version)
    await world.until(lambda: world.versions() == [NEW, NEW], 4000)


@simulated
async def test_a_skipped_worker_is_left_out_of_later_patches_until_it_has_none_waiting():
    def publish(package):
        for name in "ab":
            world.change(name, {names.PENDING_PATCHES: package})

    world = await world_of("a", "b", patchPolicy="All")
    world.machines["a"].broken_package = True
    publish("openssl")
    world.steer(await the_automatic_one(world), skip=["a"])
    await world.until(lambda: world.phases() == ["Succeeded"])
    publish("curl")
    await world.until(lambda: world.phases() == ["Succeeded"] * 2)
    assert [each["worker"] for each in world.rollouts()[1]["status"]["exceptions"]] == ["a"]

    world.machines["a"].broken_package = False
    await ends(world, world.roll_out("Patch", "a"), "Succeeded")
    await asyncio.sleep(10)
    publish("bash")
    await world.until(lambda: world.phases() == ["Succeeded"] * 4)
    assert world.rollouts()[-1]["status"]["workers"] == {"total": 2, "done": 2}


@simulated
async def test_a_named_worker_that_is_deleted_is_left_out_and_is_no_failure():
    world = await world_of("a", "b")
    world.change("b", {names.PAUSED: ""})
    key = world.roll_out("Reboot", "a", "b")
    await world.until(lambda: world.history("a", "Reboot"))
    world.delete("a")
    await world.until(lambda: not world.bkenode("a"))
    world.change("b", {names.PAUSED: None})
    assert "Left out: a." in (await ends(world, key, "Succeeded"))["message"]


@simulated
async def test_a_selector_picks_its_workers_once():
    def label(name, rack):
        world.server.patch("bkenodes", ("ns", name), {"metadata": {"labels": {"rack": rack}}})

    world = await world_of(*"abc")
    world.change("a", {names.PAUSED: ""})
    label("a", "3")
    key = world.roll_out("Reboot", labels={"rack": "3"})
    misspelt = world.roll_out("Reboot", labels={"rak": "3"})
    await ends(world, misspelt, "Cancelled")
    label("a", "4")
    label("c", "3")
    await asyncio.sleep(60)
    world.change("a", {names.PAUSED: None})
    await ends(world, key, "Succeeded")
    assert boots(world) == {"a": 1}


async def with_failed_canary():
    world = await world_of("a", "b")
    for name in "ab":
        world.change(name, {names.PENDING_PATCHES: "openssl"})
    world.machines["a"].broken_package = True
    canary = world.roll_out("Patch", "a", name="canary")
    await world.until(lambda: world.phases() == ["Stopped"])
    return world, canary


@pytest.mark.parametrize("settings", [{"security": True}, {"exclude": ["x"]}, {"like": "canary"}])
@simulated
async def test_two_patches_that_differ_do_not_take_turns_at_failing_on_one_worker(settings):
    world, canary = await with_failed_canary()
    second = world.roll_out("Patch", patch=settings)
    await asyncio.sleep(600)
    assert world.history("a", "Patch").count("Failed") <= 2
    assert world.phases() == ["Stopped", "Stopped"] and not world.machines["b"].changes

    world.machines["a"].broken_package = False
    world.steer(canary, retry=True)
    await world.until(lambda: world.phases() == ["Succeeded", "Succeeded"])
    assert world.rollout(second)["progress"] == "2/2"


@simulated
async def test_a_patch_is_not_like_one_whose_canary_has_failed_and_was_skipped():
    world, canary = await with_failed_canary()
    world.steer(canary, skip=["a"])
    await world.until(lambda: world.phases() == ["Cancelled"])
    assert world.rollout(canary)["message"] == "All its workers were left out: a."
    world.roll_out("Patch", "b", patch={"like": "canary"})
    await world.until(lambda: world.phases()[1] == "Stopped")
    assert "canary has not succeeded on a" in world.message("b")
    assert not world.machines["b"].changes and not world.cordoned()


@simulated
async def test_a_skip_in_one_patch_does_not_make_another_try_again():
    world, canary = await with_failed_canary()
    second = world.roll_out("Patch", patch={"security": True})
    await world.until(lambda: world.history("a", "Patch") == ["Failed"] * 2)
    await ends(world, second, "Stopped")
    world.steer(second, skip=["a"])
    await ends(world, second, "Succeeded")
    await asyncio.sleep(600)
    assert world.history("a", "Patch") == ["Failed"] * 2
    assert world.rollout(canary)["phase"] == "Stopped"


@simulated
async def test_a_worker_that_has_got_ready_does_not_hold_up_the_retry_that_it_waits_for():
    world = await world_of(*"abc")
    for name in "abc":
        world.change(name, {names.PENDING_PATCHES: "openssl zlib"})
    world.machines["b"].broken_package = True
    world.roll_out("Patch")
    await world.until(lambda: world.purpose("b") and world.purpose("c"))
    world.roll_out("Patch", "b", patch={"exclude": ["zlib"]})
    await world.until(lambda: world.history("b", "Patch") == ["Failed"] * 2, 100)


@pytest.mark.parametrize(
    "seed",  # under the first four, a worker is skipped in one patch while another fails on it
    [31, 46, 70, 109, *(pytest.param(n, marks=pytest.mark.chaos) for n in range(110, 400))],
)
@simulated
async def test_whatever_people_have_asked_of_failing_workers_the_work_comes_to_rest(seed):
    dice = random.Random(seed)
    world = await world_of(*"abc", patchPolicy=dice.choice(["Never", "All"]))
    for name in "abc":
        world.machines[name].broken_package = dice.random() < 0.6
        world.change(name, {names.PENDING_PATCHES: "openssl zlib"})
    asked = [world.roll_out("Patch", dice.choice("abc"), name="first")]
    for _ in range(8):
        await asyncio.sleep(dice.choice([1, 5, 60]))
        patch = dice.choice([{}, {"security": True}, {"exclude": ["zlib"]}, {"like": "first"}])
        steps = [{"retry": True}, {"skip": [dice.choice("abc")]}, {"cancelled": True}]
        steps += [{"paused": True}, {"paused": None}]
        if dice.random() < 0.5:
            asked.append(
                world.roll_out("Patch", *dice.sample("abc", dice.randrange(3)), patch=patch)
            )
        else:
            world.steer(dice.choice(asked), **dice.choice(steps))
    await asyncio.sleep(600)
    histories = [world.status(name).get("history") for name in "abc"]
    writes = len(world.server.history)
    await asyncio.sleep(900)
    assert [world.status(name).get("history") for name in "abc"] == histories
    assert len(world.server.history) - writes < 50
