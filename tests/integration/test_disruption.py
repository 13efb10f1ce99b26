"""Workloads come first, under the real scheduler, controllers and eviction API, on fake nodes."""

import json

import pytest

from bke_operator.api import names
from tests.support import until
from tests.support.pools import Pool, addresses
from tests.support.workers import budget, deployment, lowest_ready, pod_spec, ready_pods

pytestmark = pytest.mark.portable


@pytest.fixture
def fleet(fake_cluster):
    """Its Pods keep to its own workers."""
    fake_cluster.configure(labels=[{"key": "fleet", "value": fake_cluster.name}])
    return fake_cluster


def deploy(fleet, app, replicas, *more, node=None, kind="Deployment", **spec):
    place = {} if node else {"nodeSelector": {"fleet": fleet.name}}
    template = pod_spec(node and f"{fleet.name}-{node}", **place, **spec)
    fleet.lab.apply(deployment(fleet, app, replicas, template, kind), *more)
    until(lambda: len(ready_pods(fleet, app)) == replicas)


def boot_id(fleet, name):
    return fleet.node(name)["status"]["nodeInfo"].get("bootID")


def reboot(fleet, name):
    """Returns a function that tells whether it has happened, and is over."""
    before = boot_id(fleet, name)
    fleet.annotate(name, f"{names.REBOOT}=")
    return lambda: boot_id(fleet, name) != before and fleet.state(name) == "Ready"


def is_cordoned(fleet, name):
    return fleet.node(name)["spec"].get("unschedulable", False)


def with_claim(name):
    return {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": name}}]}


@pytest.fixture
def make_volume(fleet):
    """Makes a volume and the claim `data` that is bound to it."""

    def make(**source):
        size = {"accessModes": ["ReadWriteOnce"], "storageClassName": ""}
        volume = fleet.object("PersistentVolume", fleet.name)
        volume["spec"] = size | source | {"capacity": {"storage": "1Gi"}}
        wanted = {"resources": {"requests": {"storage": "1Gi"}}, "volumeName": fleet.name}
        fleet.lab.apply(volume, fleet.object("PersistentVolumeClaim", "data", spec=size | wanted))
        fleet.kubectl("wait", "--for=jsonpath={.status.phase}=Bound", "pvc/data", "--timeout=60s")

    yield make
    fleet.kubectl("delete", "pv", fleet.name, "--wait=false", "--ignore-not-found")


@pytest.mark.simulator
def test_a_fleets_reboot_stops_while_an_app_is_not_back_and_names_it(fleet):
    fleet.join("a", "b")
    deploy(fleet, "web", 2, node="a")
    fleet.lab.apply(fleet.object("ResourceQuota", "full", spec={"hard": {"pods": "0"}}))
    fleet.kubectl("wait", "--for=jsonpath={.status.hard.pods}=0", "quota/full")
    rebooted = reboot(fleet, "a")
    fleet.reach("a", "Rebooting", f"Deployment {fleet.name}/web has 1 of 2 Pods Ready")
    next_rebooted = reboot(fleet, "b")
    fleet.reach("b", "Ready", "a is held up by Pods")
    fleet.reach_cluster("Rebooting")
    assert "/web" in fleet.reach_condition("DisruptionAllowed", "WaitingForWorkloads")["message"]
    assert not next_rebooted() and not is_cordoned(fleet, "b")

    fleet.kubectl("delete", "quota", "full")
    fleet.kubectl("scale", "deployment/web", "--replicas=3")  # or it would back off for a while
    until(lambda: rebooted() and next_rebooted())
    until(lambda: "WorkerRebooted" in fleet.kubectl("describe", "bn/a").stdout)


def test_deleting_all_workers_leaves_the_app_up_on_the_last_until_it_is_forced(fleet):
    fleet.join(*"abcd")
    deploy(fleet, "web", 8, budget(fleet, "web", 6))
    with lowest_ready(fleet, "web") as lowest:
        fleet.kubectl("delete", "bn", "--all", "--wait=false")
        fleet.kubectl("annotate", "bn", "--all", f"{names.CONFIRM_REMOVAL}=true", check=False)
        [last] = until(
            lambda: len(left := fleet.lab.get("bn", None, fleet.name)) == 1 and left, 120
        )
        name = last["metadata"]["name"]
        assert names.FORCE_DRAIN in fleet.reach(name, "Deleting", "the last place")["message"]
    assert lowest() >= 6 and len(ready_pods(fleet, "web")) == 8 and not is_cordoned(fleet, name)
    assert names.LEAVING_TAINT in [taint["key"] for taint in fleet.node(name)["spec"]["taints"]]
    fleet.annotate(name, f"{names.FORCE_DRAIN}=true")
    fleet.gone(name)


def test_a_no_execute_taint_in_a_pools_template_waits_for_a_drain(fleet):
    pool = Pool(fleet, addresses(3), replicas=3).apply()
    pool.reach(3)
    deploy(fleet, "web", 6, budget(fleet, "web", 4))
    workers = list(map(pool.bkenode, pool.members()))

    def untainted():
        return [n for n in workers if "dedicated" not in str(fleet.node(n)["spec"].get("taints"))]

    with lowest_ready(fleet, "web") as lowest:
        pool.patch(template={"taints": [{"key": "dedicated", "effect": "NoExecute"}]})
        [last] = until(lambda: len(untainted()) == 1 and untainted(), 120)
        fleet.reach(last, "Ready", "the last place")
    assert lowest() >= 4 and len(ready_pods(fleet, "web")) == 6
    fleet.annotate(last, f"{names.FORCE_DRAIN}=true")
    until(lambda: not untainted())


def test_a_local_volume_holds_a_removal_until_its_claim_is_deleted(fleet, make_volume):
    fleet.join("a", "b")
    here = {"key": "kubernetes.io/hostname", "operator": "In", "values": [f"{fleet.name}-a"]}
    affinity = {"required": {"nodeSelectorTerms": [{"matchExpressions": [here]}]}}
    make_volume(local={"path": "/data"}, nodeAffinity=affinity)
    volumes = [*with_claim("data")["volumes"], {"name": "scratch", "emptyDir": {}}]
    deploy(fleet, "db", 1, volumes=volumes)
    warnings = fleet.kubectl("delete", "bn/a", "--dry-run=server").stderr
    assert f"Claim {fleet.name}/data" in warnings and "emptyDir data" in warnings

    fleet.delete("a", wait=False)
    fleet.reach("a", "Deleting", f"Claim {fleet.name}/data")
    assert ready_pods(fleet, "db") and not is_cordoned(fleet, "a")
    fleet.kubectl("delete", "pvc", "data", "--wait=false")
    fleet.gone("a", timeout=60)


@pytest.mark.simulator
def test_a_pod_that_asks_to_be_left_to_finish_is_waited_for(fleet):
    annotation = {"karpenter.sh/do-not-disrupt": "true"}
    fleet.join("a")
    manifest = deployment(fleet, "batch", 1, pod_spec(f"{fleet.name}-a"))
    manifest["spec"]["template"]["metadata"]["annotations"] = annotation
    fleet.lab.apply(manifest)
    [pod] = until(lambda: ready_pods(fleet, "batch"))
    rebooted = reboot(fleet, "a")
    fleet.reach("a", "Rebooting", f"{pod['metadata']['name']} asks to be left to finish")
    assert ready_pods(fleet, "batch")[0]["metadata"]["uid"] == pod["metadata"]["uid"]
    fleet.kubectl("delete", "deployment", "batch")
    until(rebooted)


@pytest.mark.simulator
def test_maintenance_of_a_node_that_is_down_ends_and_abandon_host_does_not_stay(fleet):
    fleet.join("a")
    deploy(fleet, "web", 1, budget(fleet, "web", 1))
    fleet.annotate("a", f"{names.NOT_READY}=true")
    fleet.reach("a", "NotReady")
    fleet.annotate("a", f"{names.ABANDON_HOST}=true")
    fleet.patch("a", maintenance=True)
    assert not fleet.reach("a", "Maintenance", "set aside").get("step")
    fleet.patch("a", maintenance=None)
    fleet.annotate("a", f"{names.NOT_READY}-")
    fleet.reach("a", "Ready")
    assert names.ABANDON_HOST not in fleet.get("a")["metadata"]["annotations"]


@pytest.mark.simulator
def test_a_cancelled_reboot_never_runs_and_a_blocked_drain_holds_up_no_repair(fleet):
    fleet.patch_cluster(repair={"afterSeconds": 1, "steps": ["Restart"]})
    fleet.join(*"abc")
    deploy(fleet, "web", 1, budget(fleet, "web", 1), node="a")
    rebooted = reboot(fleet, "a")
    fleet.reach("a", "Rebooting", "web-budget")
    fleet.annotate("b", f"{names.NOT_READY}=true")
    fleet.reach("b", "Repairing")
    fleet.annotate("b", f"{names.NOT_READY}-")

    fleet.annotate("a", f"{names.REBOOT}=cancel")
    fleet.reach("a", "Ready")
    assert not is_cordoned(fleet, "a")
    fleet.kubectl("delete", "pdb", "web-budget")
    until(reboot(fleet, "c"))  # which would come after a's
    assert not rebooted()


@pytest.mark.simulator
def test_a_drain_that_times_out_gives_the_worker_back_and_the_next_goes(fleet):
    fleet.patch_cluster(drain={"timeoutSeconds": 2})
    fleet.join("a", "b")
    deploy(fleet, "web", 1, budget(fleet, "web", 1), node="a")
    [pod], rebooted = ready_pods(fleet, "web"), reboot(fleet, "a")
    until(reboot(fleet, "b"))
    assert "web-budget" in fleet.reach("a", "Ready", "did not end within 2 s")["message"]
    assert ready_pods(fleet, "web") == [pod] and not is_cordoned(fleet, "a") and not rebooted()
    assert "rollout retry" in until(lambda: dict(fleet.events()).get("WorkerGivenBack"))


@pytest.mark.parametrize("is_attached", [True, False])
@pytest.mark.simulator
def test_a_daemonsets_volume_is_not_waited_for_and_any_other_is(fleet, make_volume, is_attached):
    def attach(*handles):
        volumes = [{"name": f"kubernetes.io/csi/disk^{each}", "devicePath": ""} for each in handles]
        patch = json.dumps({"status": {"volumesAttached": volumes}})
        node = f"node/{fleet.name}-a"
        fleet.kubectl("patch", node, "--subresource=status", "--type=merge", "-p", patch)

    fleet.join("a")
    disk, share = {"driver": "disk", "volumeHandle": "agents"}, {"server": "nas", "path": "/"}
    make_volume(**{"csi": disk} if is_attached else {"nfs": share})
    own = ["agents"] if is_attached else []
    deploy(fleet, "agent", 1, kind="DaemonSet", **with_claim("data"))
    attach(*own, "others")
    rebooted = reboot(fleet, "a")
    assert fleet.reach("a", "Rebooting", "disk^others")["step"] == "DetachVolumes"
    attach(*own)
    until(rebooted)


@pytest.mark.parametrize("set_aside", ["paused", "maintenance"])
@pytest.mark.simulator
def test_a_dead_worker_is_named_and_stops_counting_once_it_is_set_aside(fleet, set_aside):
    fleet.join("a", "dead")
    fleet.annotate("dead", f"{names.NOT_READY}=true")
    fleet.reach("dead", "NotReady")
    rebooted = reboot(fleet, "a")
    fleet.reach("a", "Ready", "dead is down")
    if set_aside == "paused":
        fleet.annotate("dead", f"{names.PAUSED}=")
    else:
        fleet.patch("dead", maintenance=True)
        fleet.reach("dead", "Maintenance", "set aside")
    until(rebooted)
    fleet.reach_cluster("Unhealthy")


def test_a_failed_update_stays_stopped_while_its_worker_is_in_maintenance(fleet):
    fleet.patch_cluster(maxUnavailable=2)
    fleet.join("a", "b")
    fleet.configure(kubelet={"extraArgs": {"max-pods": "50"}})
    fleet.annotate("a", f"{names.FAIL_IN}=Updating", f"{names.UPDATE}=")
    fleet.reach("a", "UpdateFailed")
    fleet.patch("a", maintenance=True)
    fleet.reach("a", "Maintenance", "It is drained")
    fleet.annotate("b", f"{names.UPDATE}=")
    fleet.reach("b", "Ready", "it has failed on a")
    fleet.reach_condition("WorkersUpToDate", "UpdateFailed")

    fleet.annotate("a", f"{names.RETRY}=")
    fleet.kubectl("wait", "--for=condition=UpToDate", "bn/b", "--timeout=60s")


@pytest.mark.simulator
def test_a_fleets_reboot_is_dropped_for_a_host_that_has_not_joined(fleet):
    fleet.join("a")
    fleet.lab.apply(fleet.bkenode("late", {names.LINGER_IN: "Initializing"}))
    fleet.reach("late", "Initializing")
    fleet.kubectl("annotate", "bc", fleet.name, f"{names.REBOOT}=")
    assert "late: The reboot is dropped" in until(lambda: dict(fleet.events()).get("RequestFailed"))
    fleet.annotate("late", f"{names.LINGER_IN}-")
    fleet.reach("late", "Ready")
    until(lambda: "WorkerRebooted" in dict(fleet.events()))
    until(reboot(fleet, "a"))  # which late's would come before, or right after
    fleet.reach_cluster("Ready")
    assert names.FAKE_BOOT_ID not in fleet.node("late")["metadata"]["annotations"]
