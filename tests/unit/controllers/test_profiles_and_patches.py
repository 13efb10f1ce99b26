"""Profiles, drift and patches, on hosts in memory with a clock that jumps."""

import asyncio
from collections import Counter
from dataclasses import replace
from datetime import timedelta

from bke_operator.api import names
from bke_operator.api.base import Key, timestamp
from bke_operator.api.record import HostRecord, Purpose, Record
from bke_operator.controllers.rollout import demand
from bke_operator.controllers.worker import probing
from tests.support.memory import clock
from tests.support.observing import NOW, bkecluster, bkenode, node, seen
from tests.support.world import simulated, world_of

GPU = {"nodeSelector": {"matchLabels": {"gpu": "yes"}}}


def reason(world, profile):
    return world.profile_status(profile).get("conditions", [{}])[0].get("reason")


@simulated
async def test_a_profile_goes_by_the_labels_that_we_set_and_drains_if_it_says_so():
    world = await world_of("a", "b", updatePolicy="Auto")
    await world.deploy("web", 2)
    world.server.patch("nodes", Key("", "b"), {"metadata": {"labels": {"gpu": "yes"}}})
    world.add_profile("p", sysctls={"vm.swappiness": "1"}, disruption="Reboot", **GPU)
    await world.until(lambda: reason(world, "p") == "NoWorkers")
    world.change("a", labels=[{"key": "gpu", "value": "yes"}])
    await world.until(lambda: reason(world, "p") == "Applied")
    assert len(world.machines["a"].boots) == 1 and not world.apps.lost

    world.server.delete("bkehostprofiles", Key("ns", "p"))
    await world.until(lambda: world.history("a", "Update") == ["Succeeded"] * 2)
    assert not world.history("b", "Update")


@simulated
async def test_two_profiles_that_disagree_are_named_and_neither_is_applied():
    world = await world_of("a", updatePolicy="Auto")
    world.add_profile("one", kubeletConfig={"maxPods": 30})
    world.add_profile("two", kubeletConfig={"maxPods": 40})
    await world.until(lambda: {reason(world, "one"), reason(world, "two")} == {"Conflict"})
    await asyncio.sleep(600)
    assert "BKEHostProfiles one and two disagree on kubeletConfig maxPods" in world.message("a")
    assert not world.history("a", "Update")
    world.server.delete("bkehostprofiles", Key("ns", "two"))
    await world.until(lambda: reason(world, "one") == "Applied")


def drifted(in_order):
    cluster = bkecluster(updatePolicy="Auto")
    record = Record(True, host=HostRecord(applied=cluster.spec.host_settings, in_order=in_order))
    worker = bkenode(annotations={names.PIN_NODE: "n", names.NODE_RECORD: str(record)})
    now = seen(worker, cluster=cluster, found=node())
    found = probing.stamped(now, differences=["an edit"])
    return now.with_status(worker.status.model_copy(update={"host": found}))


def test_drift_is_put_back_unless_it_may_be_older_than_this_release():
    assert demand.wants(drifted(in_order=True), Purpose.UPDATE)
    assert demand.wanted(drifted(in_order=False)) == ()


def test_the_checks_of_a_fleet_are_spread_over_the_period_and_keep_to_it():
    def next_check(name, checked):
        ready = {"type": "Ready", "status": "True", "lastTransitionTime": "2020-01-01T00:00:00Z"}
        now = seen(
            bkenode(name, status={"conditions": [ready]}),
            found=node(names.owner_id("uid", "ns", name)),
        )
        last = probing.stamped(now).model_copy(update={"checked_at": timestamp(checked)})
        now = replace(
            now.with_status(now.node.status.model_copy(update={"host": last})), now=checked
        )
        return probing.next_probe(now)

    delays = {name: next_check(name, NOW) for name in map(str, range(600))}
    assert max(Counter(seconds % 3600 // 600 for seconds in delays.values()).values()) < 130
    assert next_check("0", NOW + timedelta(seconds=delays["0"] + 2)) == 3598


@simulated
async def test_a_canary_soaks_for_the_hosts_that_find_the_same_updates_later():
    rollout = {"canary": {"soakSeconds": 1800}}
    world = await world_of("a", "b", patchPolicy="All", rollout=rollout)
    world.change("a", {names.PENDING_PATCHES: "openssl"})
    await world.until(lambda: world.history("a", "Patch") == ["Succeeded"])
    patched = clock()
    await asyncio.sleep(300)
    world.change("b", {names.PENDING_PATCHES: "openssl"})
    await world.until(lambda: world.purpose("b"), 2000)
    assert clock() - patched >= 1799


@simulated
async def test_patches_wait_for_a_window_and_a_host_without_any_is_not_drained():
    closed = [{"days": ["Sun"], "start": "03:00", "end": "03:01"}]
    world = await world_of("a", "b", patchPolicy="Security", maintenanceWindows=closed)
    world.change("a", {names.PENDING_PATCHES: "openssl"})
    world.change("b", {names.PATCH: ""})
    await world.until(lambda: world.history("b", "Patch") == ["Unchanged"])
    await asyncio.sleep(600)
    assert "Patch waits for a maintenance window" in world.message("a")
    assert not world.events("DrainNode")


@simulated
async def test_a_patch_outlasts_a_kill_and_one_that_fails_reaches_no_other_worker():
    world = await world_of(*"abc")
    await world.deploy("web", 3)
    world.machines["b"].broken_package = True
    for name in "abc":
        world.change(name, {names.PENDING_PATCHES: "linux-image-6"})
    world.configure(patchPolicy="All")
    await world.until(lambda: world.state("a") == "Patching" and world.cordoned())
    await asyncio.sleep(10)
    await world.kill()
    await world.start()
    await asyncio.sleep(7200)
    assert [world.history(name, "Patch") for name in "abc"] == [["Succeeded"], ["Failed"], []]
    assert world.state("b") == "PatchFailed" and "apt says: no." in world.message("b")
    assert world.condition("WorkersUpToDate")["reason"] == "PatchFailed"
    assert not world.cordoned() and not world.apps.lost
