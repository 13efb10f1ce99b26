"""Operations and their turns, at moments that a real cluster does not hold still for."""

import asyncio
import re

from bke_operator.api import names
from bke_operator.api.base import Key
from bke_operator.api.errors import Failure
from bke_operator.api.states import Reason
from bke_operator.kube.client import ApiError
from bke_operator.kube.resources import PODS
from bke_operator.provisioners.kwok import FakeHost
from tests.support import memory_hosts
from tests.support.memory import clock
from tests.support.world import NEW, OLD, kubeconfig_secret, manifest, simulated, world_of


def add_pod(world, name, node, controller="ReplicaSet", **spec):
    owners = (
        [{"kind": controller, "uid": "set", "controller": True, "apiVersion": "v1", "name": "set"}]
        if controller
        else []
    )
    fields = {"spec": {"nodeName": node, "containers": [], **spec}, "status": {"phase": "Running"}}
    world.server.add(manifest(PODS, name, "ns", metadata={"ownerReferences": owners}, **fields))


def on_write(world, plural, holds, action):
    """Once, at the very moment of the first such write."""

    def hook(kind, old, new):
        if kind == plural and holds(old, new):
            world.server.hooks = [each for each in world.server.hooks if each is not hook]
            action()

    world.server.hooks.append(hook)


@simulated
async def test_a_turn_is_checked_again_live_before_the_cordon():
    world = await world_of("a", "b")
    world.change("a", {names.LINGER_IN: "Upgrading=5"})
    world.set_version(NEW)
    await world.until(lambda: world.state("a") == "Upgrading")
    blind = ApiError(0, "the watch is cut")
    world.server.refusal = lambda method, path: (
        blind if (method, path) == ("WATCH", "nodes") else None
    )
    world.set_ready("b", False)
    await world.until(lambda: world.state("a") == "Ready")
    assert (world.purpose("a"), world.versions()) == (None, [OLD, OLD])
    assert not any("cordoned-for" in str(event) for _, event in world.server.history)


@simulated
async def test_a_turn_outlives_the_operator():
    world = await world_of("a", "b")
    world.change("a", {names.PAUSED: ""})
    world.change("b", {names.LINGER_IN: "Upgrading"})
    world.set_version(NEW)
    await world.until(lambda: world.state("b") == "Upgrading")
    await world.kill()
    world.change("a", {names.PAUSED: None})
    await world.start()
    await asyncio.sleep(50)
    assert [world.purpose(name) for name in "ab"] == [None, "Upgrade"]


@simulated
async def test_the_next_node_waits_for_min_ready_seconds_and_a_flap_starts_them_anew():
    world = await world_of("a", "b", minReadySeconds=100)
    world.set_version(NEW)
    await world.until(lambda: world.versions() == [NEW, OLD])
    await asyncio.sleep(50)
    world.set_ready("a", False)
    await asyncio.sleep(1)
    world.set_ready("a", True)
    back = clock()
    await world.until(lambda: world.purpose("b"))
    assert 100 <= clock() - back < 104


@simulated
async def test_no_other_node_begins_while_one_that_failed_tries_again():
    world = await world_of("a", "b")
    world.change("a", {names.FAIL_IN: "Upgrading"})
    world.set_version(NEW)
    await world.until(lambda: world.state("a") == "UpgradeFailed")
    world.change("a", {names.FAIL_IN: None, names.LINGER_IN: "Upgrading"})
    world.configure(maxUnavailable=3)
    await asyncio.sleep(300)
    assert (world.state("a"), world.purpose("b")) == ("Upgrading", None)


@simulated
async def test_removals_go_one_by_one_and_a_dead_node_is_not_kept_for_min_workers():
    world = await world_of(*"abcd", minWorkers=3, maxRemoving=1)
    world.set_ready("d", False)
    await world.until(lambda: world.state("d") == "NotReady")
    world.delete(*"abcd")
    await asyncio.sleep(60)
    assert [bool(world.node(name)) for name in "abcd"] == [True, True, True, False]
    assert "minWorkers" in world.status("a")["message"]

    for name in "abc":
        world.change(name, {names.LINGER_IN: "Deleting=10"})
    world.configure(minWorkers=0)
    began = clock()
    await world.until(lambda: not world.server.all("nodes"))
    assert clock() - began > 30


@simulated
async def test_a_pause_explains_our_cordon_and_a_changed_mind_lifts_it():
    world = await world_of("a")
    add_pod(world, "pet", "a", controller=None)
    world.set_version(NEW)
    await world.until(lambda: "blocked" in world.status("a")["message"])
    world.configure(pause=True)
    await world.until(lambda: "stays cordoned for its Upgrade" in world.status("a")["message"])
    world.configure(pause=False)
    world.set_version(OLD)
    await world.until(lambda: not world.cordoned() and not world.purpose("a"))


@simulated
async def test_a_cordon_that_an_admin_sets_at_the_last_moment_stays_theirs():
    world = await world_of("a")
    on_write(
        world,
        "bkenodes",
        lambda old, new: world.record("a").disruption and world.record("a").disruption.cordoned,
        lambda: world.server.patch("nodes", Key("", "a"), {"spec": {"unschedulable": True}}),
    )
    world.set_version(NEW)
    await world.until(lambda: world.versions() == [NEW] and not world.purpose("a"))
    assert world.cordoned() == {"a"}


@simulated
async def test_a_replica_that_is_bound_after_the_drains_last_list_is_evicted_too():
    world = await world_of("a")
    add_pod(world, "first", "a")
    world.change("a", {names.FORCE_DRAIN: "true"})  # since they have no other place
    lists = []

    def bind_after_an_empty_list(method, path):
        if path.endswith("/pods"):
            lists.append(len(world.server.all("pods")))
            if lists == [1, 0]:
                asyncio.get_running_loop().call_soon(add_pod, world, "late", "a")

    world.server.refusal = bind_after_an_empty_list
    world.delete("a")
    await world.until(lambda: not world.node("a"))
    assert lists[:3] == [1, 0, 1]
    assert not world.server.all("pods")


@simulated
async def test_nothing_cancels_work_but_what_it_depends_on(caplog):
    caplog.set_level("DEBUG", "bke_operator.controllers.node.reconciler")
    world = await world_of("a")
    world.change("a", {names.LINGER_IN: "Upgrading=200"})
    world.set_version(NEW)
    await world.until(lambda: world.state("a") == "Upgrading")

    for status, seconds in ((503, 5), (429, 60)):
        error = ApiError(status, "not now")
        world.server.refusal = lambda _, path, error=error: error if "/version" in path else None
        await asyncio.sleep(seconds)
        world.server.refusal = lambda *_: None
        await asyncio.sleep(15)
    world.configure(maxUnavailable=2, minWorkers=1, clusterConfig={"addons": [{"name": "x"}]})
    world.change("a", {names.FORCE_DRAIN: "true"}, labels=[{"key": "k", "value": "v"}])
    world.server.patch("secrets", Key("ns", "c-kubeconfig"), kubeconfig_secret(token="second"))
    await world.until(lambda: world.versions() == [NEW])
    assert "stopping" not in caplog.text


@simulated
async def test_a_cluster_counts_as_lost_after_five_failed_probes_and_is_found_again():
    world, probes = await world_of("a"), []

    def refuse(method, path):
        if path == "/version":
            probes.append(clock())
            return ApiError(503, "no upstream")
        return None

    def reachable():
        return world.cluster_status().get("ready")

    world.server.refusal = refuse
    await world.until(lambda: not reachable())
    assert (len(probes), world.state("a")) == (5, "Ready")
    world.server.refusal = lambda *_: None
    await world.until(reachable, 5)


@simulated
async def test_a_roll_back_that_fails_too_shows_both_errors_and_keeps_the_cordon(monkeypatch):
    async def upgrade(self, changes):
        raise Failure(Reason.UPGRADE_FAILED, "The first.")

    async def end_change(self, *, keep):
        raise Failure(Reason.UPGRADE_FAILED, "The second.")

    monkeypatch.setattr(FakeHost, "apply", upgrade)
    monkeypatch.setattr(FakeHost, "end_change", end_change)
    world = await world_of("a")
    world.set_version(NEW)
    await world.until(lambda: world.state("a") == "UpgradeFailed")
    assert re.fullmatch(
        "The first. Undoing that has failed too: The second.*", world.status("a")["message"]
    )
    assert world.cordoned() == {"a"}


@simulated
async def test_a_host_is_logged_out_of_while_its_drain_waits(monkeypatch):
    calls = []

    async def disconnect(self):
        calls.append("disconnect")

    monkeypatch.setattr(memory_hosts._Host, "disconnect", disconnect)
    world = await world_of("a")
    add_pod(world, "pet", "a", controller=None)
    world.set_version(NEW)
    await world.until(lambda: "blocked" in world.status("a")["message"])
    assert calls
