"""Workloads come first: what holds a disruption up, what does not, and what is rolled back."""

import asyncio

import pytest

from bke_operator.api import names
from bke_operator.api.base import Key
from bke_operator.kube.client import ApiError
from tests.support.apps import NAMESPACE, is_live
from tests.support.memory import clock
from tests.support.world import NEW, OLD, PINNED, boots, max_pods, simulated, world_of


def deny_new_rights(world):
    """As for the account that an earlier release's `connect` made."""
    kinds = ("/deployments", "/statefulsets", "/replicasets", "/persistentvolume", "/jobs")
    world.server.refusal = lambda _, path: (
        ApiError(403, "forbidden") if any(kind in path for kind in kinds) else None
    )


@pytest.mark.parametrize("rights", [True, False])
@simulated
async def test_the_next_reboot_waits_until_the_pods_of_the_last_are_back(rights):
    world = await world_of(*"abc")
    if not rights:
        deny_new_rights(world)
    await world.deploy("web", 3, start_seconds=100)
    began = clock()
    world.ask_all(names.REBOOT)
    await world.until(lambda: "Deployment apps/web has 2 of 3 Pods Ready" in world.message("a"))
    await world.until(lambda: "a is held up by Pods" in world.message("b"))
    await world.until(
        lambda: world.condition("DisruptionAllowed")["reason"] == "WaitingForWorkloads"
    )
    assert "apps/web" in world.condition("DisruptionAllowed")["message"]
    await world.until(lambda: world.purpose("b"))
    assert clock() - began > 100 and not world.purpose("a")
    assert bool(world.condition("RightsGranted")) is not rights


@simulated
async def test_a_replacement_that_cannot_be_made_is_waited_for_and_force_drain_goes_on_once():
    world = await world_of(*"abc")
    await world.deploy("web", 3)
    world.apps.change("web", can_create=False)
    world.ask_all(names.REBOOT)
    await asyncio.sleep(7200)
    assert not boots(world) and "no Pod has been made for it" in world.message("a")
    world.change("a", {names.FORCE_DRAIN: "true"})
    await asyncio.sleep(600)
    assert boots(world) == {"a": 1}
    assert names.FORCE_DRAIN not in world.bkenode("a")["metadata"]["annotations"]


MEANWHILE = {
    "scaled down": {"replicas": 1},
    "scaled to zero": {"replicas": 0},
    "rolled": {"revision": "b2", "start_seconds": 1},
    "rolled to a broken image": {"revision": "b2", "broken": {"b2"}},
}


@pytest.mark.parametrize("rights", [True, False])
@pytest.mark.parametrize("change", MEANWHILE)
@simulated
async def test_a_deployment_that_is_changed_meanwhile_holds_nothing_up(change, rights):
    world = await world_of(*"abc")
    if not rights:
        deny_new_rights(world)
    await world.deploy("web", 3)
    world.change("a", {names.REBOOT: ""})
    await world.until(lambda: world.cordoned())
    world.apps.change("web", **MEANWHILE[change])
    for pod in world.apps.pods("web"):
        if pod["status"]["phase"] == "Pending":  # as its ReplicaSet would
            world.server.delete("pods", Key(NAMESPACE, pod["metadata"]["name"]))
    await world.until(lambda: boots(world) and not world.purpose("a"), 30)


@simulated
async def test_an_app_that_was_crashing_and_a_job_that_ends_hold_nothing_up():
    world = await world_of("a", "b")
    await world.deploy("crashing", 2, restarts=5)
    await world.deploy("batch", 2, kind="Job")
    world.ask_all(names.REBOOT)
    await world.until(lambda: world.cordoned())
    world.apps.change("crashing", broken={"a1"})
    world.apps.change("batch", replicas=0)
    await world.until(lambda: len(world.events("WorkerRebooted", "BKENode")) == 2, 30)


@simulated
async def test_a_large_deployment_is_counted_by_its_status_and_listed_only_while_it_lacks_pods():
    world = await world_of(*"abcde")
    await world.deploy("web", 40, start_seconds=0.1)
    paths = []

    def note(_, path):
        if world.server.all("deployments")[0]["status"]["readyReplicas"] == 40:
            paths.append(path)

    world.server.refusal = note
    world.change("a", {names.REBOOT: ""})
    await world.until(lambda: boots(world) and not world.purpose("a"))
    assert [path for path in paths if path.endswith("/deployments/web")]
    assert not [path for path in paths if path.endswith(f"{NAMESPACE}/pods")]


@pytest.mark.parametrize("killed", [False, True])
@simulated
async def test_a_setting_that_kills_pods_is_rolled_back_although_they_find_room(killed):
    world = await world_of(*"abcd", updatePolicy="Auto")
    await world.deploy("web", 12, budget=10)
    world.set_flags(max_pods="1")
    if killed:
        await world.until(lambda: world.apps.lost)
        await world.kill()
        await world.start()
    await asyncio.sleep(3600)
    assert {node for _, node in world.apps.lost} == {"a"}
    assert (world.state("a"), max_pods(world)) == ("UpdateFailed", ["110"] * 4)
    assert "Deployment apps/web" in world.message("a") and world.apps.ready("web") == 12
    assert "apps/web" in world.condition("WorkersUpToDate")["message"]


@simulated
async def test_a_change_stays_stopped_when_its_worker_is_deleted_until_the_cluster_is_retried():
    world = await world_of(*"abc", updatePolicy="Auto")
    await world.deploy("web", 6)
    world.set_flags(max_pods="1")
    await world.until(lambda: world.state("a") == "UpdateFailed")
    world.delete("a")
    await asyncio.sleep(900)
    assert not world.bkenode("a") and max_pods(world) == ["110"] * 2
    assert "failed on a. Correct the spec, try again with `bke-operator" in world.message("b")
    world.ask_all(names.RETRY)
    await world.until(lambda: world.state("b") == "UpdateFailed")


@simulated
async def test_a_stopped_update_holds_up_no_reboot_and_outlasts_its_own_workers():
    world = await world_of("a", "b", updatePolicy="Auto")
    await world.deploy("web", 4)
    world.set_flags(max_pods="1")
    await world.until(lambda: world.state("a") == "UpdateFailed")
    world.ask_all(names.REBOOT)
    await asyncio.sleep(900)
    assert (boots(world), world.state("a")) == ({"a": 1, "b": 1}, "UpdateFailed")
    assert len(world.events("WorkerUpdating")) == 1
    world.set_flags(max_pods="50")
    await world.until(lambda: max_pods(world) == ["50"] * 2)


@simulated
async def test_an_upgrade_after_which_a_daemon_fails_on_that_node_is_rolled_back():
    world = await world_of("a", "b")
    await world.deploy("agent", kind="DaemonSet")
    world.set_version(NEW)
    await world.until(lambda: world.cordoned())
    world.apps.change("agent", broken={"a"})
    await world.until(lambda: world.state("a") == "UpgradeFailed")
    assert world.versions() == [OLD, OLD] and "DaemonSet apps/agent" in world.message("a")


@simulated
async def test_an_app_that_is_slow_on_another_node_is_waited_for_and_rolls_nothing_back():
    world = await world_of("a", "b")
    await world.deploy("db", 1)
    world.apps.change("db", start_seconds=2000)
    world.set_version(NEW)
    await asyncio.sleep(1900)
    assert world.versions() == [OLD, OLD] and "apps/db" in world.message("a")
    world.apps.change("db", start_seconds=1)
    await world.until(lambda: world.versions() == [NEW, NEW])
    assert not world.events("WorkerUpgradeFailed")


@simulated
async def test_a_pool_scales_to_zero_while_its_pods_fit_elsewhere():
    world = await world_of("a")
    pooled = await world.add_pool(3)
    await world.deploy("web", 8)
    began = clock()
    world.change_pool(replicas=0)
    await world.until(lambda: not any(map(world.bkenode, pooled)))
    assert clock() - began < 30 and world.apps.ready("web", "a") == 8
    assert all(world.machines[name].switched_off for name in pooled)
    assert len(world.apps.pods()) == 8 and world.apps.evictions == 6  # none has moved twice


@simulated
async def test_a_pooled_host_without_our_marker_is_never_switched_off():
    world = await world_of()
    [name] = await world.add_pool(1)
    world.machines[name].marked = False
    world.change_pool(replicas=0)
    await world.until(lambda: not world.bkenode(name))
    assert not world.machines[name].switched_off and not world.machines[name].was_reset


@simulated
async def test_a_worker_whose_pods_find_no_place_after_all_is_given_back_for_good():
    world = await world_of("a", "b")
    spread = {"topologySpreadConstraints": [{"whenUnsatisfiable": "DoNotSchedule"}]}
    await world.deploy("web", 1, spec=spread)
    world.apps.refused = {"b"}  # by a rule that only the scheduler knows
    world.delete("a")
    await asyncio.sleep(7200)
    assert "found no other place" in world.message("a") and not world.cordoned()
    assert (world.apps.ready("web", "a"), world.apps.evictions) == (1, 1)
    world.apps.refused = set()
    world.change("a", {names.RETRY: ""})
    await world.until(lambda: not world.bkenode("a"))


@simulated
async def test_pods_that_spread_over_zones_move_once_their_zones_last_node_is_gone():
    world = await world_of("a", "b")
    await world.deploy("web", 1)
    world.apps.verdict = "1 node(s) didn't match pod topology spread constraints."
    world.apps.refused = {"b"}
    world.delete("a")
    await world.until(lambda: not world.node("a"), 30)
    await asyncio.sleep(30)
    assert "apps/web" in world.message("a")
    world.apps.refused = set()
    world.apps.changed()
    await world.until(lambda: not world.bkenode("a"))


@simulated
async def test_a_worker_that_waits_for_its_local_volume_holds_up_no_other_removal():
    world = await world_of(*"abc")
    world.apps.add_local_volume("data", "a")
    await world.deploy("web", 3)
    world.delete("a", "b", confirmed=True)
    await world.until(lambda: not world.bkenode("b"))
    assert "Claim apps/data" in world.message("a") and not world.cordoned()
    world.change("a", deletionPolicy="Retain")
    await world.until(lambda: not world.bkenode("a"))
    assert not world.node("a")["spec"].get("taints")


@simulated
async def test_without_the_right_to_read_volumes_a_pod_with_a_claim_says_to_connect_again():
    world = await world_of(*"abc")
    deny_new_rights(world)
    await world.deploy("db", 1, claim="data", spec=PINNED)
    await world.deploy("web", 2)
    world.delete("a", "b", confirmed=True)
    await world.until(lambda: not world.bkenode("b"))
    assert "apps/data" in world.message("a") and "bke-operator connect" in world.message("a")


@simulated
async def test_an_upgrade_whose_drain_times_out_lets_the_others_go_and_is_tried_again():
    world = await world_of(*"abc", drain={"timeoutSeconds": 60})
    await world.deploy("db", 1, budget=1, spec=PINNED)
    [pod] = world.apps.pods()
    world.set_version(NEW)
    await world.until(lambda: world.versions() == [OLD, NEW, NEW], 120)
    await world.until(lambda: "given back" in world.condition("WorkersUpToDate")["message"], 10)
    assert "did not end within 60 s" in world.message("a") and "budget db" in world.message("a")
    assert world.apps.pods() == [pod] and is_live(pod) and not world.cordoned()
    world.apps.change("db", budget=0)
    await world.until(lambda: world.versions() == [NEW] * 3)


@simulated
async def test_a_reboot_waits_for_the_package_manager_before_the_drain_and_again_after_it():
    world = await world_of("a", "b")
    await world.deploy("web", 2, budget=2)
    world.machines["a"].busy = "dpkg (PID 7)"
    world.change("a", {names.REBOOT: ""})
    await asyncio.sleep(300)
    assert "dpkg (PID 7)" in world.message("a") and not world.cordoned()
    world.machines["a"].busy = ""
    await world.until(lambda: "blocked" in world.message("a"))
    world.machines["a"].busy = "apt (PID 8)"
    world.apps.change("web", budget=0)
    await asyncio.sleep(300)
    assert "apt (PID 8)" in world.message("a") and not boots(world)
    world.machines["a"].busy = ""
    await world.until(lambda: boots(world))


@simulated
async def test_the_autoscaler_is_kept_off_a_worker_in_maintenance_and_an_admins_own_word_stays():
    world = await world_of("a", "b", maxUnavailable=2)
    theirs = {"metadata": {"annotations": {names.NO_SCALE_DOWN: "true"}}}
    world.server.patch("nodes", Key("", "b"), theirs)

    def shielded():
        return [names.NO_SCALE_DOWN in world.node(n)["metadata"]["annotations"] for n in "ab"]

    for maintenance, state in ((True, "Maintenance"), (None, "Ready")):
        for name in "ab":
            world.change(name, maintenance=maintenance)
        await asyncio.sleep(30)
        assert [world.state(name) for name in "ab"] == [state] * 2
        assert shielded() == [bool(maintenance), True]


@simulated
async def test_a_way_out_that_nothing_needs_is_removed_with_a_word():
    world = await world_of("a")
    world.change("a", {names.FORCE_DRAIN: "true", names.ABANDON_HOST: "true"})
    await asyncio.sleep(590)
    assert names.ABANDON_HOST in world.bkenode("a")["metadata"]["annotations"]
    await world.until(lambda: len(world.events("RequestFailed")) == 2, 40)
    world.delete("a")
    await world.until(lambda: world.machines["a"].was_reset)


@simulated
async def test_a_request_for_a_host_that_cannot_be_reached_does_not_act_days_later():
    world = await world_of("a", "b")
    world.machines["a"].dead = True  # while its Node stays Ready
    world.ask_all(names.REBOOT)
    await world.until(lambda: boots(world) == {"b": 1} and world.events("RequestFailed"), 60)
    world.machines["a"].dead = False
    await asyncio.sleep(900)
    assert boots(world) == {"b": 1} and "a: Reboot is given up" in world.events("RequestFailed")[0]
    assert not world.status("a")["host"].get("problem")


@simulated
async def test_a_worker_that_dies_in_maintenance_keeps_its_place_in_the_budget():
    world = await world_of(*"abc")
    for name in "ab":
        world.change(name, maintenance=True)
    await world.until(lambda: "It is drained" in world.message("a"))
    world.set_dead("a")
    await asyncio.sleep(600)
    assert world.cordoned() == {"a"} and "a is in maintenance" in world.message("b")


@simulated
async def test_a_dead_worker_that_comes_back_in_maintenance_is_drained_then():
    world = await world_of("a", "b")
    await world.deploy("web", 2, budget=2)
    world.set_dead("a")
    await world.until(lambda: world.state("a") == "NotReady")
    world.change("a", maintenance=True)
    await world.until(lambda: "set aside" in world.message("a"))
    world.apps.change("web", budget=0)
    world.set_dead("a", False)
    await world.until(lambda: "It is drained." in world.message("a"))
    assert not world.apps.pods(node="a")


@simulated
async def test_a_rollout_reads_no_more_for_each_worker_in_a_large_fleet():
    async def objects_read_for_each(size):
        world = await world_of(*(f"n{number}" for number in range(size)))
        before = world.server.objects_read
        world.ask_all(names.REBOOT)
        await world.until(lambda: len(boots(world)) == size)
        await world.kill()
        return (world.server.objects_read - before) / size

    assert await objects_read_for_each(80) <= 1.1 * await objects_read_for_each(10)
