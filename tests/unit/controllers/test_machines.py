"""Cluster API's contract, with the real controllers. The test plays Cluster API's manager."""

import asyncio

import pytest

from bke_operator.admin.undelete import can_be_undeleted
from bke_operator.api import names
from bke_operator.api.base import Key
from bke_operator.api.node import BKENode
from bke_operator.kube.resources import (
    BKE_MACHINES,
    CLUSTERS,
    CRDS,
    MACHINE_SETS,
    MACHINES,
    SECRETS,
)
from tests.support.world import CLUSTER, NEW, OLD, manifest, simulated, world_of

HOSTS = [f"p-198-51-100-{number}" for number in (1, 2)]


async def with_cluster_api(**spec):
    world = await world_of(**spec)
    await asyncio.sleep(1)
    served = {"versions": [{"name": "v1beta2", "served": True}]}
    for obj in (
        *(manifest(CRDS, kind.crd_name, spec=served) for kind in (CLUSTERS, MACHINES)),
        manifest(CLUSTERS, CLUSTER.name, "ns", spec={}),
        manifest(MACHINE_SETS, "set", "ns"),
    ):
        world.server.add(obj)
    world.tasks.create_task(world.inventory.cluster_api.run())
    world.create_pool(2, replicas=0)
    return world


def add(world, name, labels=(), **spec):
    ref = {"apiGroup": names.GROUP, "kind": "BKEMachine", "name": name}
    labels = {names.CLUSTER_LABEL: CLUSTER.name, **dict.fromkeys(labels, "")}
    owners = [{"kind": "MachineSet", "name": "set"}]
    metadata = {"labels": labels, "ownerReferences": owners, "finalizers": ["theirs"]}
    spec |= {"clusterName": CLUSTER.name, "infrastructureRef": ref}
    world.server.add(manifest(MACHINES, name, "ns", metadata=metadata, spec=spec))
    own = {"metadata": {"labels": labels}, "spec": {"pool": "p"}}
    world.server.add(manifest(BKE_MACHINES, name, "ns", **own))


def delete(world, *machines):
    for name in machines:
        for plural in ("machines", "bkemachines"):
            world.server.delete(plural, Key("ns", name))


def own(world, name):
    return world.server.get(BKE_MACHINES, name, "ns")


def ready(world, name):
    return own(world, name).get("status", {}).get("conditions", [{}])[0]


def annotations(world, name):
    return world.server.get(MACHINES, name, "ns")["metadata"].get("annotations", {})


async def two_machines(**spec):
    world = await with_cluster_api(**spec)
    for name in "ab":
        add(world, name, version=OLD)
    await world.until(lambda: all(ready(world, name).get("reason") == "Joined" for name in "ab"))
    await world.deploy("web", 2)
    return world


def reset(world):
    return [name for name, machine in world.machines.items() if machine.was_reset]


@simulated
async def test_a_machine_gets_a_host_names_a_full_pool_and_gives_its_host_back():
    world = await two_machines()
    assert own(world, "a")["spec"]["providerID"] == world.node(HOSTS[0])["spec"]["providerID"]
    assert own(world, "a")["status"]["initialization"] == {"provisioned": True}
    assert world.cluster_status()["initialization"]["controlPlaneInitialized"]
    assert annotations(world, "a").keys() == set(names.NO_DRAIN)
    add(world, "c")
    await world.until(lambda: "pool p. NoFreeAddress" in ready(world, "c").get("message", ""))
    before = world.node(HOSTS[0])["metadata"]["uid"]
    delete(world, "a")
    await world.until(lambda: not own(world, "a"))
    await world.until(lambda: ready(world, "c")["reason"] == "Joined")
    assert own(world, "c")["status"]["bkeNode"] == HOSTS[0]
    assert world.node(HOSTS[0])["metadata"]["uid"] != before and not world.apps.lost


@simulated
async def test_a_host_that_fails_to_join_is_replaced_by_the_pools_rules():
    world = await with_cluster_api()
    world.machines[HOSTS[0]].dead = True
    add(world, "a")
    await world.until(lambda: ready(world, "a").get("reason") == "Joined")
    assert own(world, "a")["status"]["bkeNode"] == HOSTS[1]
    await world.until(lambda: not world.bkenode(HOSTS[0]))


@pytest.mark.parametrize(
    ("given", "reason"),
    [
        ({"labels": [names.CONTROL_PLANE_MACHINE]}, "ControlPlaneRefused"),
        ({"bootstrap": {"configRef": {"kind": "KubeadmConfig"}}}, "BootstrapRefused"),
        ({"bootstrap": {"dataSecretName": "cloud-init"}}, "BootstrapRefused"),
        ({"version": NEW}, "VersionRefused"),
    ],
)
@simulated
async def test_what_would_be_ignored_is_refused(given, reason):
    world = await with_cluster_api()
    world.server.add(manifest(SECRETS, "cloud-init", "ns", data={"value": "eA=="}))
    add(world, "a", **given)
    await asyncio.sleep(60)
    assert ready(world, "a")["reason"] == reason and not world.server.all("bkenodes")


@simulated
async def test_a_pool_with_a_count_of_its_own_lends_nothing():
    world = await with_cluster_api()
    world.change_pool(replicas=1)
    add(world, "a")
    await asyncio.sleep(60)
    assert ready(world, "a")["reason"] == "PoolHasReplicas"
    assert len(world.server.all("bkenodes")) == 1


@simulated
async def test_a_health_check_is_kept_away_while_a_worker_is_in_our_hands():
    world = await two_machines()
    world.machines[HOSTS[0]].hangs_in_reboot = True
    world.roll_out("Reboot", HOSTS[0])
    await world.until(lambda: world.machines[HOSTS[0]].boots)
    assert names.SKIP_REMEDIATION in annotations(world, "a")
    assert names.SKIP_REMEDIATION not in annotations(world, "b")
    world.boot(HOSTS[0])
    world.set_dead(HOSTS[0], False)
    await world.until(lambda: names.SKIP_REMEDIATION not in annotations(world, "a"))

    world.configure(repair={"steps": ["Restart"], "afterSeconds": 60, "minHealthy": 1})
    await world.until(lambda: names.SKIP_REMEDIATION in annotations(world, "b"))
    world.set_dead(HOSTS[1])
    await world.until(lambda: names.SKIP_REMEDIATION not in annotations(world, "b"))
    assert world.history(HOSTS[1], "Repair") == ["Failed"]


@pytest.mark.parametrize(
    ("plural", "key"),
    [
        ("clusters", CLUSTER),
        ("namespaces", Key("", "ns")),
        (CRDS.plural, Key("", MACHINES.crd_name)),
    ],
)
@simulated
async def test_machines_that_go_with_something_larger_leave_their_workers(plural, key):
    world = await two_machines()
    world.server.delete(plural, key)
    delete(world, "a", "b")
    await world.until(lambda: not (own(world, "a") or own(world, "b")))
    await asyncio.sleep(120)
    assert not reset(world) and [world.state(name) for name in HOSTS] == ["Ready"] * 2


@simulated
async def test_machines_that_go_with_their_set_wait_for_a_confirmation():
    world = await two_machines()
    world.server.delete("machinesets", Key("ns", "set"))
    delete(world, "a", "b")
    await asyncio.sleep(120)
    assert not reset(world) and "deleted together" in ready(world, "a")["message"]
    assert "undelete" not in ready(world, "a")["message"]
    assert not can_be_undeleted(BKENode.model_validate(world.bkenode(HOSTS[0])))


@simulated
async def test_a_scale_in_to_none_needs_no_confirmation():
    world = await two_machines()
    await world.join("other")
    delete(world, "a", "b")
    await world.until(lambda: not (own(world, "a") or own(world, "b")))
    assert reset(world) == HOSTS


@simulated
async def test_bkes_own_machines_are_left_as_they_are():
    world = await with_cluster_api()
    metadata, status = {"labels": {names.CLUSTER_LABEL: CLUSTER.name}}, {"bootstrapped": False}
    world.server.add(manifest(BKE_MACHINES, "old", "ns", metadata=metadata, status=status))
    add(world, "a")
    await world.until(lambda: ready(world, "a").get("reason") == "Joined")
    assert own(world, "old")["status"] == status


@simulated
async def test_a_paused_cluster_holds_all_work_and_lets_a_move_begin():
    world = await two_machines()

    def marks():
        return set(world.server.all("bkeclusters")[0]["metadata"]["annotations"])

    assert marks() == {names.BLOCK_MOVE}
    world.server.patch("clusters", CLUSTER, {"spec": {"paused": True}})
    await world.until(lambda: marks() == {names.PAUSED})
    delete(world, "a")
    world.change(HOSTS[1], {names.MOVED: ""})
    world.delete(HOSTS[1])
    await asyncio.sleep(120)
    assert not reset(world) and world.node(HOSTS[1]) and not world.bkenode(HOSTS[1])
    world.change(HOSTS[0], {names.FORCE_DRAIN: "true"})
    world.server.patch("clusters", CLUSTER, {"spec": {"paused": False}})
    await world.until(lambda: reset(world) == HOSTS[:1])


@simulated
async def test_nothing_of_it_is_watched_unless_it_is_installed():
    world, asked = await world_of("a"), set()
    world.server.refusal = lambda method, path: asked.add(path)
    world.tasks.create_task(world.inventory.cluster_api.run())
    await asyncio.sleep(60)
    assert [path for path in asked if "machine" in path] == [CRDS.path(name=MACHINES.crd_name)]
    assert "initialization" not in world.cluster_status()
