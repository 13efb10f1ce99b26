"""A released commit stores everything itself; then today's operator takes over."""

import json
import re

import pytest

from bke_operator.api import names
from tests.support import released, until
from tests.support.packages import SLOW, deb
from tests.support.probing import is_bare, kubelet_pid
from tests.support.workers import Fleet, budget, deployment, pod_spec, ready_pods

ITS_RIGHTS = """
import json
from bke_operator.manifests.rbac import workload_rbac
print(*map(json.dumps, workload_rbac(fake_nodes=False)))
"""


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return released.checkout(released.FIRST, tmp_path_factory.mktemp("released"))


@pytest.mark.hosts
def test_its_objects_key_claims_records_and_bundle_all_open_and_nothing_restarts(make_lab, source):
    lab = make_lab(real_hosts=True)
    fleet, host = Fleet(lab, "bke-cluster"), lab.host(1)
    lab.stop_operator()
    lab.kubectl("delete", "secret", "-n", names.SYSTEM_NAMESPACE, names.KEY_SECRET)
    released.python(
        source, released.REBUNDLE, lab.bundle.rename(lab.directory / "ours"), lab.bundle
    )
    released.start_operator(lab, source)
    mirror = {"host": "docker.io", "mirrors": ["https://mirror.invalid"]}
    fleet.patch_cluster(
        updatePolicy="Auto", registries=[mirror], proxy={"https": "http://proxy.invalid"}
    )
    fleet.configure(kubelet={"extraArgs": {"max_pods": "50"}})
    fleet.join(host, labels=[{"key": "old"}], taints=[{"key": "old", "effect": "NoSchedule"}])
    assert '"format":1' in fleet.node(host.name)["metadata"]["annotations"][names.NODE_RECORD]
    pid = kubelet_pid(host)
    claims = lab.kubectl("get", "leases", "-A", "-l", f"{names.GROUP}/claim", "-oyaml").stdout

    lab.restart_operator()
    until(lambda: names.NODE_RECORD in fleet.get(host.name)["metadata"]["annotations"])
    fleet.kubectl("wait", "--for=condition=UpToDate", f"bn/{host.name}")
    fleet.patch(host.name, labels=None, taints=None)
    until(lambda: "old" not in fleet.node(host.name)["metadata"]["labels"])
    assert "old" not in [taint["key"] for taint in fleet.node(host.name)["spec"].get("taints", ())]
    assert (fleet.state(host.name), kubelet_pid(host)) == ("Ready", pid)
    assert (
        lab.kubectl("get", "leases", "-A", "-l", f"{names.GROUP}/claim", "-oyaml").stdout == claims
    )

    fleet.delete(host.name)  # with its sealed password, its key, its journal and its claim
    assert is_bare(host)
    fleet.join(host)  # from its bundle
    lab.shut_down()


def test_an_upgrade_that_it_began_goes_on_and_its_cordon_is_lifted(make_lab, source):
    lab = make_lab()
    lab.stop_operator()
    released.start_operator(lab, source)
    with Fleet.of(lab) as fleet:
        new = lab.release
        fleet.configure(kubernetesVersion=str(new._replace(minor=new.minor - 1)))
        fleet.join("a", "b")
        until(lambda: lab.get("serviceaccount", "default", fleet.name))
        lab.apply(fleet.object("Pod", "pet", spec=pod_spec(nodeName=f"{fleet.name}-a")))
        fleet.configure(kubernetesVersion=str(new))
        fleet.reach("a", "Upgrading", "blocked")

        lab.restart_operator(kill=True)
        until(lambda: names.NODE_RECORD in fleet.get("b")["metadata"]["annotations"])
        assert fleet.state("b") == "Ready"
        fleet.kubectl("delete", "pod", "pet")
        until(lambda: fleet.status("b").get("kubeletVersion") == str(new))
        fleet.reach_condition("WorkersUpToDate", "UpToDate")
        assert not any(fleet.node(name)["spec"].get("unschedulable") for name in "ab")
    lab.shut_down()


@pytest.mark.hosts
def test_a_fleet_in_the_middle_of_its_work_is_taken_over_with_the_old_rights(make_lab, tmp_path):
    source, lab = released.checkout(released.SECOND, tmp_path), make_lab(real_hosts=True)
    fleet, hosts = Fleet(lab, "bke-cluster"), [lab.host(number) for number in (1, 2, 3)]
    resting, draining, idle = hosts
    lab.stop_operator()
    lab.kubectl("replace", "-f", "-", stdin=released.python(source, ITS_RIGHTS))
    released.start_operator(lab, source)
    fleet.patch_cluster(maxUnavailable=2, updatePolicy="Auto")
    fleet.join(*hosts)
    lab.apply(deployment(fleet, "web", 1, pod_spec(draining.name)), budget(fleet, "web", 1))
    [pod] = until(lambda: ready_pods(fleet, "web"), 120)
    fleet.patch(resting.name, maintenance=True)
    fleet.reach(resting.name, "Maintenance", "It is drained")
    fleet.annotate(draining.name, f"{names.REBOOT}=")
    fleet.reach(draining.name, "Rebooting", "web-budget")
    assert '"format":2' in fleet.get(draining.name)["metadata"]["annotations"][names.NODE_RECORD]
    pids = list(map(kubelet_pid, hosts))

    def cordoned():
        return [bool(fleet.node(host.name)["spec"].get("unschedulable")) for host in hosts]

    lab.restart_operator()
    assert "connect" in fleet.reach_condition("RightsGranted", "MissingRights")["message"]
    fleet.reach(draining.name, "Rebooting", "To go on regardless")
    assert cordoned() == [True, True, False] and fleet.state(resting.name) == "Maintenance"
    for host in (resting, idle):  # a probe finds nothing to update on a host that it joined
        fleet.annotate(host.name, f"{names.RETRY}=")
        assert not until(lambda host=host: fleet.status(host.name).get("host")).get("differences")
    fleet.annotate(draining.name, f"{names.REBOOT}=cancel")
    fleet.patch(resting.name, maintenance=None)
    fleet.reach_cluster("Ready")
    until(lambda: not any(cordoned()))
    assert list(map(kubelet_pid, hosts)) == pids
    assert ready_pods(fleet, "web")[0]["metadata"]["uid"] == pod["metadata"]["uid"]

    fleet.kubectl("delete", "pdb", "web-budget")
    fleet.annotate(draining.name, f"{names.REBOOT}=")
    draining.await_reboot()
    fleet.reach(draining.name, "Ready")
    assert ready_pods(fleet, "web")
    fleet.delete(idle.name)
    assert is_bare(idle)
    lab.shut_down()


@pytest.mark.hosts
def test_a_drain_a_patch_a_soak_and_a_stopped_change_are_all_taken_over(make_lab, tmp_path):
    source, lab = released.checkout(released.THIRD, tmp_path), make_lab(real_hosts=True)
    hosts = failed, patching, canary, waiting = [lab.host(number) for number in (1, 2, 3, 4)]
    lab.stop_operator()
    lab.kubectl("replace", "-f", "-", stdin=released.python(source, ITS_RIGHTS))
    released.start_operator(lab, source)
    soak = {"canary": {"soakSeconds": 3600}}
    with (
        Fleet.of(lab, updatePolicy="Auto") as stopped,
        Fleet.of(lab, updatePolicy="Auto", rollout=soak) as soaking,
    ):
        patching.sh(f"{deb('editor', '1')} dpkg -i /srv/main/*.deb; touch /run/hold")
        patching.sh(deb("editor", "2", postinst=SLOW))
        lab.apply(*map(soaking.bkenode, (canary, waiting)))
        stopped.join(failed, patching)
        soaking.reach_cluster("Ready")
        lab.apply(soaking.profile("motd", files=[{"path": "/etc/motd", "content": "Hello."}]))
        bad = {"name": "bad", "check": "false", "apply": "echo >>/tried; false"}
        lab.apply(stopped.profile("bad", scripts=[bad]))
        stopped.reach(patching.name, "Ready", f"it has failed on {failed.name}")
        stopped.reach(failed.name, "UpdateFailed", "no other worker")
        stopped.patch_cluster(maxUnavailable=2)
        lab.apply(deployment(stopped, "web", 1, pod_spec(failed.name)), budget(stopped, "web", 1))
        [pod] = until(lambda: ready_pods(stopped, "web"), 120)
        stopped.annotate(patching.name, f"{names.PATCH}=")
        until(lambda: not patching.sh("test -e /run/installing", check=False).returncode, 120)
        stopped.annotate(failed.name, f"{names.REBOOT}=")
        stopped.reach(failed.name, "Rebooting", "web-budget")
        soaks = soaking.reach(waiting.name, "Ready", "soaks until")["message"]
        assert (
            '"format":3' in stopped.get(failed.name)["metadata"]["annotations"][names.NODE_RECORD]
        )
        pids = list(map(kubelet_pid, hosts))

        def phases(fleet):
            found = json.loads(lab.cli("rollout", "list", "-n", fleet.name, "-o", "json").stdout)
            return sorted((each["operation"], each["phase"]) for each in found["rollouts"])

        lab.restart_operator(kill=True)
        stopped.reach(failed.name, "Rebooting", "To go on regardless, run")
        assert all(stopped.node(host.name)["spec"]["unschedulable"] for host in hosts[:2])
        patching.sh("rm /run/hold")
        until(lambda: ("Patch", "Succeeded") in phases(stopped))
        assert stopped.history(patching.name, "Patch")[0]["packages"] == ["editor 1 -> 2"]
        assert patching.sh("cat /installed").stdout == "done\n"

        lab.cli("cancel", failed.name)
        ended = [("Patch", "Succeeded"), ("Reboot", "Cancelled"), ("Update", "Stopped")]
        until(lambda: phases(stopped) == ended)
        stopped.reach(patching.name, "Ready", f"it has failed on {failed.name}")
        assert [host.sh("cat /tried", check=False).stdout for host in hosts[:2]] == ["\n", ""]
        assert ready_pods(stopped, "web")[0]["metadata"]["uid"] == pod["metadata"]["uid"]

        soaking.reach(waiting.name, "Ready", re.search(r"soaks until \S+", soaks)[0], timeout=5)
        soaking.patch_cluster(rollout=None)
        until(lambda: phases(soaking) == [("Update", "Succeeded")])
        assert list(map(kubelet_pid, hosts)) == pids
    lab.shut_down()
