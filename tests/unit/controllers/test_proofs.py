"""A change spreads only once a loaded worker has proved it, and harm is undone everywhere."""

import asyncio

import pytest

from bke_operator.api import names
from bke_operator.api.base import Key, key_of
from bke_operator.kube.client import ApiError
from tests.support import advice
from tests.support.apps import ON_HOST
from tests.support.memory import clock
from tests.support.memory_hosts import FAULTS
from tests.support.world import NEW, OLD, PINNED, boots, simulated, world_of

FRAGILE = {"probe_seconds": 10, "can_be_poisoned": True}


def changed(world):
    return sorted(name for name, machine in world.machines.items() if machine.changes)


def faulty(world):
    return [name for name, machine in world.machines.items() if machine.faults]


def proved(world, name):
    found = {each["type"]: each for each in world.status(name)["conditions"]}["Proved"]
    return found["reason"], found.get("message", "")


@pytest.mark.parametrize("at_once", [1, 3])
@pytest.mark.parametrize("fault", FAULTS)
@simulated
async def test_a_setting_that_breaks_anything_reaches_one_worker_and_is_undone(fault, at_once):
    world = await world_of(*"abcd", updatePolicy="Auto", maxUnavailable=at_once)
    await world.deploy("web", 8, **FRAGILE)
    world.set_flags(breaks=fault)
    await asyncio.sleep(3600)
    assert (changed(world), faulty(world), world.state("a")) == (["a"], [], "UpdateFailed")
    assert world.apps.are_up() and not world.cordoned() and world.phases() == ["Stopped"]


@pytest.mark.parametrize("crashes", [False, True])
@simulated
async def test_a_kubelet_under_which_apps_fail_is_found_by_the_first_pod_that_moves_there(crashes):
    world = await world_of(*"abcd")
    await world.deploy("web", 8, crashes=crashes, **FRAGILE)
    world.machines.kubelet_breaks, lowest = {"apps"}, []
    world.server.hooks.append(lambda *_: lowest.append(world.apps.ready("web")))
    world.set_version(NEW)
    await asyncio.sleep(3600)
    assert (changed(world), world.versions()) == (["a"], [OLD] * 4)
    assert "Deployment apps/web fails" in world.message("a") and min(lowest) >= 6
    assert world.apps.are_up() and not world.cordoned()


@simulated
async def test_a_patch_that_fails_an_app_stays_on_one_worker_which_is_kept_out_of_service():
    world, lowest = await world_of("a", "b"), []
    await world.deploy("web", 4, **FRAGILE)
    world.server.hooks.append(lambda *_: lowest.append(world.apps.ready("web")))
    for name in "ab":
        world.change(name, {names.PENDING_PATCHES: "breaks-apps"})
    world.ask_all(names.PATCH)
    await asyncio.sleep(3600)
    assert (changed(world), world.cordoned(), min(lowest)) == (["a"], {"a"}, 3)
    assert world.apps.ready("web", "b") == 4 and "Mend its host" in world.message("a")


@pytest.mark.parametrize("lasts", [8, 12])
@simulated
async def test_a_rollback_does_not_wait_for_the_worker_that_waits_for_its_victims(lasts):
    world = await world_of(*"abc")
    await world.deploy("web", 3, can_be_poisoned=True, lasts=lasts)
    world.machines.kubelet_breaks = {"apps"}
    world.set_version(NEW)
    await asyncio.sleep(900)
    assert (world.versions(), faulty(world), world.apps.ready("web")) == ([OLD] * 3, [], 3)


@simulated
async def test_a_broken_pod_with_data_on_its_host_is_not_moved_to_an_empty_folder():
    world = await world_of("a", "b")
    await world.deploy("db", 1, can_be_poisoned=True, spec=ON_HOST)
    [pod] = world.apps.pods(node="a")
    world.change("a", {names.PENDING_PATCHES: "breaks-apps", names.PATCH: ""})
    await world.until(lambda: "Mend its host" in world.message("a"))
    assert [each["metadata"]["uid"] for each in world.apps.pods()] == [pod["metadata"]["uid"]]


@simulated
async def test_a_worker_that_a_rollback_does_not_mend_is_cordoned_and_loses_its_broken_pods():
    world = await world_of(*"abc", updatePolicy="Auto")
    await world.deploy("web", 6, budget=6, **FRAGILE)
    world.machines.lasting = {"apps"}
    world.set_flags(breaks="apps")
    await asyncio.sleep(3600)
    assert (changed(world), world.cordoned(), world.apps.ready("web")) == (["a"], {"a"}, 6)


@simulated
async def test_pods_that_crash_during_the_canarys_soak_stop_the_rollout():
    world = await world_of(*"abc", updatePolicy="Auto", rollout={"canary": {"soakSeconds": 1800}})
    await world.deploy("web", 6, lasts=9000, crashes=True, **FRAGILE)
    world.set_flags(breaks="apps")
    await asyncio.sleep(900)
    world.apps.change("web", lasts=0)
    await asyncio.sleep(7200)
    assert (changed(world), faulty(world), world.phases()) == (["a"], [], ["Stopped"])


@pytest.mark.parametrize("killed", [False, True])
@simulated
async def test_harm_that_shows_late_is_undone_on_every_worker_that_has_the_change(killed):
    world = await world_of(*"abcdef", updatePolicy="Auto", minReadySeconds=100)
    await world.deploy("web", 12, lasts=250, **FRAGILE)
    world.set_flags(breaks="apps")
    await world.until(lambda: len(changed(world)) == 2)
    if killed:
        await world.kill()
        await world.start()
    await asyncio.sleep(3600)
    assert 1 < len(changed(world)) < 6 and not faulty(world) and world.apps.are_up()
    assert all(world.history(name, "Update")[-1] == "RolledBack" for name in changed(world))


def noting_stages(world):
    """Give a list that gets the stage of each disruption that is not blocked, after every write."""

    def note(*_):
        notes = {name: world.record(name).disruption for name in "abcdef"}
        noted.append(sorted(each.stage for each in notes.values() if each and not each.blocked))

    noted = []
    world.server.hooks.append(note)
    return noted


@pytest.mark.parametrize("at_once", [1, 2])
@simulated
async def test_rollbacks_keep_to_max_unavailable_even_on_the_workers_that_are_blamed(at_once):
    world = await world_of(*"abcdef", updatePolicy="Auto", minReadySeconds=70)
    await world.deploy("web", 12, lasts=250, **FRAGILE)
    world.set_flags(breaks="apps")
    await world.until(lambda: len(changed(world)) == 3)
    world.configure(maxUnavailable=at_once, minReadySeconds=900)
    noted = noting_stages(world)
    await asyncio.sleep(900)
    assert max(stages.count("Undo") for stages in noted) == at_once
    assert not faulty(world) and world.apps.are_up()


@pytest.mark.parametrize("late", [0, 7, 14, 28])
@simulated
async def test_a_rollback_waits_for_a_reboot_under_way_and_goes_before_the_next(late):
    soak = {"canary": {"soakSeconds": 9000}}
    world = await world_of(*"abcdef", updatePolicy="Auto", rollout=soak, instant=False)
    await world.deploy("web", 12, lasts=9000, **FRAGILE)
    world.set_flags(breaks="apps")
    await world.until(lambda: world.history("a", "Update") and not world.purpose("a"))
    world.steer(key_of(world.rollouts()[0]), paused=True)
    world.configure(rollout={"canary": None})
    noted = noting_stages(world)
    for name in "bcdef":
        world.machines[name].network_seconds = 40
        world.change(name, {names.REBOOT: ""})
    await asyncio.sleep(late)
    world.apps.change("web", lasts=0)
    await world.until(lambda: not faulty(world))
    assert not {"TakeOut", "Change"} & {*next(each for each in noted if "Undo" in each)}
    assert len(boots(world)) <= 1
    await world.until(lambda: len(boots(world)) == 5 and not world.cordoned())


@simulated
async def test_a_host_that_joins_after_a_rollback_gets_the_last_proved_settings():
    world = await world_of("a", "b", updatePolicy="Auto", instant=False)
    await world.deploy("web", 4, **FRAGILE)
    world.set_flags(breaks="apps")
    await world.until(lambda: world.state("a") == "UpdateFailed")
    await world.join("c")
    await asyncio.sleep(600)
    conditions = {each["type"]: each["status"] for each in world.status("c")["conditions"]}
    assert not faulty(world) and conditions["UpToDate"] == "False"


@simulated
async def test_a_host_that_joins_after_a_failed_upgrade_gets_the_last_proved_kubelet():
    world = await world_of("a", "b")
    await world.deploy("web", 4, **FRAGILE)
    world.machines.kubelet_breaks = {"address"}
    world.set_version(NEW)
    await world.until(lambda: world.state("a") == "UpgradeFailed")
    await world.join("c")
    assert world.versions() == [OLD] * 3


def set_label(world, value):
    world.configure(clusterConfig={"cluster": {"labels": [{"key": "tier", "value": value}]}})


@simulated
async def test_a_typo_in_a_label_that_a_daemon_set_selects_costs_no_pod():
    world = await world_of(*"abcde")
    set_label(world, "edge")
    await world.deploy("ingress", kind="DaemonSet", spec={"nodeSelector": {"tier": "edge"}})
    set_label(world, "egde")
    await asyncio.sleep(3600)
    assert world.apps.ready("ingress") == 5
    assert "DaemonSet apps/ingress would be left with no Node" in world.message("a")
    set_label(world, "edge")
    await world.until(lambda: "ingress" not in world.message("a"))


@simulated
async def test_a_label_that_no_pod_depends_on_changes_everywhere_at_once():
    world = await world_of(*"abcde")
    await world.deploy("web", 5)
    set_label(world, "edge")
    await world.until(
        lambda: all("tier" in world.node(n)["metadata"]["labels"] for n in "abcde"), 5
    )


@simulated
async def test_a_file_that_each_boot_rewrites_costs_one_more_reboot_and_is_then_named():
    world = await world_of("a", updatePolicy="Auto", driftCheckSeconds=600, instant=False)
    world.add_profile("p", kernelModules=["a"], disruption="Reboot")
    for _ in range(6):
        await asyncio.sleep(1000)
        world.machines["a"].settings["profiles"] = "rewritten"
    await asyncio.sleep(1000)
    assert boots(world) == {"a": 2} and "keeps undoing its update of" in world.message("a")


@simulated
async def test_pods_return_to_a_rebooted_worker_only_once_their_network_has():
    world = await world_of("a", "b")
    await world.deploy("db", 1, spec=PINNED)
    world.machines["a"].network_seconds = 120
    world.change("a", {names.REBOOT: ""})
    await world.until(lambda: boots(world) and not world.cordoned())
    assert clock() >= world.machines["a"].boots[0] + 120
    await world.until(lambda: world.history("a", "Reboot") == ["Succeeded"])


@simulated
async def test_a_new_worker_that_cannot_be_reached_is_not_ready_and_gets_no_pod():
    world = await world_of("a")
    world.server.walled.add("b")
    world.apply("b")
    await world.until(lambda: world.state("b") == "BootStrapFailed")
    await world.deploy("web", 4)
    assert not world.apps.pods(node="b") and "firewall" in world.message("b")
    world.server.walled.clear()
    await world.until(lambda: world.state("b") == "Ready")
    await world.until(lambda: not world.node("b")["spec"].get("taints"))


def refusing_our_pods(error):
    def set_up(world):
        world.server.refusal = lambda method, path: (
            error if method == "POST" and names.PROOF_NAMESPACE in path else None
        )

    return set_up


def air_gapped(world):
    for name in "ab":
        world.machines[name].faults = {"pull"}
        world.apps.have_image.add(name)


LEFT_OUT = {
    "pull from registry.invalid: that did not work before either": ("ab", air_gapped),
    "reach a Pod on another Node: there is no other Node": ("a", lambda _: None),
    "the cluster refuses it (no images but signed ones)": (
        "ab",
        refusing_our_pods(ApiError(400, "no images but signed ones")),
    ),
    "run `bke-operator connect` again": (
        "ab",
        refusing_our_pods(ApiError(403, 'User "old" cannot create resource "pods"')),
    ),
}


@pytest.mark.parametrize("said", LEFT_OUT)
@simulated
async def test_a_proof_that_cannot_be_had_is_left_out_and_named(said):
    workers, set_up = LEFT_OUT[said]
    world = await world_of()
    set_up(world)
    await world.join(*workers)
    await world.deploy("web", 2)
    world.set_version(NEW)
    await world.until(lambda: world.phases() == ["Succeeded"])
    reason, message = proved(world, "a")
    assert reason == "InPart" and said in message
    assert said in world.status("a")["history"][-1]["message"]


@pytest.mark.parametrize(("worker", "said"), [("a", "an unchanged worker"), ("b", "has worked on")])
@simulated
async def test_a_registry_that_goes_down_for_all_workers_is_waited_for(worker, said):
    world = await world_of("a", "b")
    await world.deploy("web", 2)
    world.set_version(NEW)
    await world.until(lambda: worker in world.cordoned())
    air_gapped(world)
    await world.until(lambda: said in world.message(worker))
    for name in "ab":
        world.machines[name].faults = set()
    await world.until(lambda: world.phases() == ["Succeeded"])


@pytest.mark.parametrize("work", ["update", "upgrade"])
@simulated
async def test_the_probes_time_is_paid_once_however_many_workers_there_are(work):
    async def seconds(probe_seconds):
        workers = [f"n{number:02}" for number in range(12)]
        world = await world_of(*workers, updatePolicy="Auto")
        await world.deploy("web", 24, probe_seconds=probe_seconds)
        began = clock()
        world.set_flags(v="2") if work == "update" else world.set_version(NEW)
        await world.until(lambda: world.phases() == ["Succeeded"])
        await world.kill()
        return clock() - began

    assert 50 < await seconds(20) - await seconds(0) <= 61


@simulated
async def test_a_database_that_needs_an_hour_to_start_is_waited_for_by_name():
    world = await world_of("a", "b")
    world.apps.add_local_volume("data", "a")
    await world.deploy("db", 1, kind="StatefulSet", claim="data", spec=PINNED, probe_seconds=10)
    world.apps.change("db", start_seconds=3600)
    world.set_version(NEW)
    await asyncio.sleep(3000)
    assert world.versions() == [NEW, OLD] and "StatefulSet apps/db" in world.message("a")
    await world.until(lambda: world.phases() == ["Succeeded"])


@simulated
async def test_a_pod_that_needs_an_hour_for_its_image_is_waited_for_by_name():
    world = await world_of(*"abc")
    await world.deploy("ml", 3)
    world.set_version(NEW)
    await world.until(lambda: changed(world))
    world.apps.change("ml", pull_seconds=3600)
    await asyncio.sleep(3000)
    assert (changed(world), world.phases()) == (["a"], ["Progressing"])
    assert "apps/ml" in world.message("b")


@simulated
async def test_a_pod_that_once_ran_out_of_memory_still_tells_of_harm():
    world = await world_of("a", "b", updatePolicy="Auto")
    await world.deploy("web", 2, **FRAGILE)
    world.apps.change("web", broken={"a"}, crashes=True, crash_reason="OOMKilled")
    await asyncio.sleep(3)
    world.apps.change("web", broken=set(), crashes=False)
    await asyncio.sleep(3600)
    world.set_flags(breaks="apps")
    await world.until(lambda: world.history("a", "Update") == ["RolledBack"], 120)


@simulated
async def test_a_pending_pod_that_takes_the_freed_room_rolls_nothing_back():
    world = await world_of("a", "b")
    for name in "ab":
        world.report(name, allocatable={"pods": "1"})
    await world.deploy("web", 2)
    world.apps.add("batch", 1)
    world.set_version(NEW)
    await asyncio.sleep(3000)
    assert world.versions()[0] == NEW and world.phases() != ["Stopped"]
    assert "apps/web" in world.message("a") and "No Node fits" in world.message("a")


OWN_TROUBLES = {
    "crashes everywhere": {"broken": {"a1"}, "crashes": True},
    "fails its probe everywhere": {"broken": {"a1"}},
    "outgrows its limit here": {"broken": {"a"}, "crashes": True, "crash_reason": "OOMKilled"},
    "fails on an untouched Node": {"broken": {"c"}},
}


@pytest.mark.parametrize("trouble", OWN_TROUBLES)
@simulated
async def test_an_apps_own_trouble_in_the_middle_of_an_update_rolls_nothing_back(trouble):
    world = await world_of(*"abc", updatePolicy="Auto")
    await world.deploy("web", 6, probe_seconds=10)
    world.set_flags(v="2")
    await world.until(lambda: changed(world))
    world.apps.change("web", **OWN_TROUBLES[trouble])
    await asyncio.sleep(900)
    assert world.phases() != ["Stopped"] and "undone" not in world.machines["a"].changes
    assert world.phases() == ["Succeeded"] or "apps/web" in world.message("a")
    world.apps.change("web", broken=set())
    await world.until(lambda: world.phases() == ["Succeeded"])


@simulated
async def test_a_pod_that_is_evicted_for_its_own_scratch_space_rolls_nothing_back():
    world = await world_of("a", "b", updatePolicy="Auto")
    await world.deploy("web", 4, probe_seconds=10)
    world.set_flags(v="2")
    await world.until(lambda: changed(world))
    why = 'Usage of EmptyDir volume "cache" exceeds the limit "1Mi". '
    evicted = {"phase": "Failed", "reason": "Evicted", "message": why, "conditions": None}
    name = world.apps.pods(node="a")[0]["metadata"]["name"]
    world.server.patch("pods", Key("apps", name), {"status": evicted})
    await world.until(lambda: world.phases() == ["Succeeded"])


@simulated
async def test_a_replica_that_crashes_on_an_untouched_node_holds_no_reboot():
    world = await world_of(*"abc")
    await world.deploy("web", 3, start_seconds=20)
    world.change("a", {names.REBOOT: ""})
    await world.until(lambda: world.cordoned())
    world.apps.change("web", broken={world.apps.pods(node="c")[0]["metadata"]["name"]})
    await world.until(lambda: world.history("a", "Reboot") and not world.purpose("a"), 60)


@simulated
async def test_a_tenants_quota_is_named_and_its_namespace_can_be_left_to_itself():
    world = await world_of(*"abc")
    await world.deploy("db", 3, kind="StatefulSet")
    used = {"hard": {"pods": "2"}, "used": {"pods": "2"}}
    world.server.add(
        {"metadata": {"namespace": "apps", "name": "small"}, "status": used}, "resourcequotas"
    )
    world.apps.change("db", can_create=False)
    world.ask_all(names.REBOOT)
    await world.until(lambda: "ResourceQuota small allows pods=2" in world.message("a"))
    assert "action Evict" in world.message("a") and advice.commands(world.message("a"))
    world.configure(drain={"rules": [{"namespaces": ["apps"], "action": "Evict"}]})
    await world.until(lambda: world.phases() == ["Succeeded"])
