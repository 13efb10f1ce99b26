"""What deleting a BKENode does, and does not do, to a real host."""

import pytest

from bke_operator.api import names
from tests.support import until
from tests.support.probing import Spy, is_bare, kubelet_pid, snapshot
from tests.support.workers import deployment, pod_spec, ready_pods, tokens

# Ends the first reset just after the backups have gone, while the marker is still there.
FAILING_RM = """#!/bin/sh
/usr/bin/rm "$@" || exit
case "$*" in */bke-operator/backup\\ *) /usr/bin/rm "$0"; echo interrupted; exit 1 ;; esac
"""


def test_a_clean_removal_leaves_the_host_as_it_was_and_it_joins_again_at_once(real, cluster):
    host = real.fresh_host()
    host.write("/etc/containerd/config.toml", "# the admin's\n")
    host.write("/opt/cni/bin/theirs", "the admin's")
    before = snapshot(host)
    cluster.join(host)
    real.apply(
        deployment(cluster, "web", 1, pod_spec(host.name)),
        deployment(cluster, "agent", 1, pod_spec(host.name), "DaemonSet"),
    )
    until(lambda: ready_pods(cluster, "web") and ready_pods(cluster, "agent"), 120)
    host.sh("ip link show cni0; ip link add admin0 type bridge; iptables -A INPUT -p tcp -j ACCEPT")

    cluster.delete(host.name, wait=False)
    cluster.reach(host.name, "Deleting", "the last place")
    cluster.annotate(host.name, f"{names.FORCE_DRAIN}=true")
    cluster.gone(host.name)
    assert not real.get("node", host.name)
    assert not tokens(real)
    cluster.reach_cluster("Ready")
    difference = snapshot(host) ^ before
    assert difference == {"admin0"}, sorted(difference)
    assert "-p tcp -j ACCEPT" in host.sh("iptables -S INPUT").stdout
    assert not host.sh("pgrep 'containerd|sleep'", check=False).stdout

    cluster.join(host)
    until(lambda: ready_pods(cluster, "web"), 120)


def test_the_hosts_own_unit_gives_way_and_is_back_after_an_interrupted_reset(real, cluster):
    host, unit = real.fresh_host(), "/etc/systemd/system/containerd.service"
    theirs = "[Service]\nType=oneshot\nExecStart=/bin/false\n"
    host.write(unit, theirs)
    host.sh("! systemctl start containerd")  # systemd keeps a failed unit in memory
    cluster.join(host)

    host.write("/usr/local/sbin/rm", FAILING_RM, 0o755)
    cluster.delete(host.name, wait=False)
    cluster.reach(host.name, "DeleteFailed", "interrupted")
    cluster.gone(host.name)
    assert "WorkerJoinFailed" not in dict(cluster.events())
    assert host.sh(f"cat {unit}").stdout == theirs
    assert is_bare(host)


def test_a_busy_mount_stops_the_reset_and_its_data_survives(real, cluster):
    host = real.fresh_host()
    cluster.join(host)
    volume = "/var/lib/kubelet/pods/p/volumes/a volume"
    host.write("/var/data/canary", "alive")
    host.sh(f"""
        mkdir -p '{volume}'; mount --bind /var/data '{volume}'
        mkdir -p /var/log/pods; mount --bind /var/data /var/log/pods
        systemd-run --unit=user --working-directory='{volume}' --service-type=exec sleep 9999
    """)

    cluster.delete(host.name, wait=False)
    assert (
        cluster.reach(host.name, "DeleteFailed", volume)["lastFailure"]["reason"] == "ResetFailed"
    )
    cluster.reach_cluster("WorkerScalingDownFailed")
    assert host.sh(f"cat '{volume}/canary'").stdout == "alive"
    assert real.get("node", host.name)

    # A container that the runtime has lost is known by its cgroup.
    host.sh("systemd-run --unit=kubepods-lost sleep 9999; systemctl stop user")
    cluster.annotate(host.name, f"{names.RETRY}=")
    cluster.reach(host.name, "DeleteFailed", "containers are still running")
    host.sh("systemctl stop kubepods-lost")
    cluster.annotate(host.name, f"{names.RETRY}=")
    cluster.gone(host.name)
    assert host.sh("cat /var/data/canary").stdout == "alive"
    assert is_bare(host)


@pytest.mark.parametrize(
    ("path", "check"),
    [
        ("/etc/kubernetes/manifests/kube-apiserver.yaml", "ControlPlane"),
        ("/etc/kubernetes/kubelet.conf", "Kubernetes"),
        ("/var/lib/bke-operator/owner", "Owner"),
        ("/usr/bin/dockerd", "ContainerRuntime"),
    ],
)
def test_deleting_a_node_that_was_refused_changes_nothing_on_its_host(real, cluster, path, check):
    host = real.fresh_host()
    host.write(path, "1 someone else/where\n", 0o755)
    before = snapshot(host)
    real.apply(cluster.bkenode(host))
    cluster.reach(host.name, "InitFailed", f"[{check}]")
    cluster.delete(host.name)
    assert snapshot(host) == before


def test_a_host_that_has_become_something_else_is_not_reset(real, cluster):
    host = real.fresh_host()
    cluster.join(host)
    pid = kubelet_pid(host)

    def refused_after(script, cause):
        host.sh(script)
        cluster.annotate(host.name, f"{names.RETRY}=")
        cluster.reach(host.name, "DeleteFailed", cause)

    real.kubectl("label", "node", host.name, f"{names.OWNER_LABEL}-")
    cluster.delete(host.name, wait=False)
    cluster.reach(host.name, "DeleteFailed", "does not have our label")
    certificate = "/var/lib/kubelet/pki/kubelet-client-current.pem"
    refused_after(f"ln -sf kubelet.crt {certificate}", "of this cluster")  # from another CA
    refused_after("touch /etc/kubernetes/manifests/etcd.yaml", "control-plane")

    host.sh("echo 1 someone else/where >/var/lib/bke-operator/owner")
    cluster.annotate(host.name, f"{names.RETRY}=")
    cluster.gone(host.name)
    assert kubelet_pid(host) == pid
    assert not real.get("node", host.name)["spec"].get("unschedulable")


def test_a_dead_host_can_be_abandoned_mid_deletion_without_waiting_for_its_kubelet(real, cluster):
    host = real.fresh_host()
    cluster.join(host)
    real.apply(
        deployment(cluster, "web", 1, pod_spec(host.name, terminationGracePeriodSeconds=600))
    )
    until(lambda: ready_pods(cluster, "web"), 120)
    host.power_off()

    cluster.annotate(host.name, f"{names.FORCE_DRAIN}=true")
    cluster.delete(host.name, wait=False)
    cluster.reach(host.name, "Deleting", "Waiting for Pods to stop")
    cluster.annotate(host.name, f"{names.ABANDON_HOST}=true")
    cluster.gone(host.name, timeout=30)
    assert not real.get("node", host.name)
    assert not [pod for pod in real.get("pods", None, cluster.name) if "nodeName" in pod["spec"]]
    assert "unclean" in until(lambda: dict(cluster.events()).get("HostAbandoned"))


@pytest.mark.parametrize("command", ["dd", "kubeadm"])
def test_deleting_mid_join_waits_for_the_running_command_and_leaves_nothing(real, cluster, command):
    host = real.fresh_host()
    spy = Spy(host)
    spy.hold(command)
    real.apply(cluster.bkenode(host))
    spy.wait_until_held(command)

    cluster.delete(host.name, wait=False)
    cluster.reach(host.name, "Deleting", "Resetting")
    spy.release(command)
    cluster.gone(host.name)
    assert is_bare(host)
    assert not (real.get("node", host.name) or tokens(real) or spy.overlaps())


def test_a_node_deleted_by_hand_joins_again_on_request_and_outlives_its_namespace(real, cluster):
    host = real.fresh_host()
    cluster.join(host)
    real.kubectl("delete", "node", host.name)
    cluster.reach(host.name, "NotReady", names.RETRY)
    cluster.annotate(host.name, f"{names.RETRY}=")
    cluster.reach(host.name, "Ready")

    pid, uid = kubelet_pid(host), real.get("node", host.name)["metadata"]["uid"]
    real.kubectl("delete", "namespace", cluster.name, "--timeout=120s")
    node = real.get("node", host.name)
    assert (node["metadata"]["uid"], node["spec"].get("unschedulable")) == (uid, None)
    assert kubelet_pid(host) == pid


def test_a_worker_that_has_lost_our_marker_is_not_reported_as_removed(real, cluster):
    host = real.fresh_host()
    cluster.join(host)
    pid = kubelet_pid(host)
    host.sh("mv /var/lib/bke-operator /var/lib/elsewhere")
    cluster.delete(host.name, wait=False)
    message = cluster.reach(host.name, "DeleteFailed", "still a worker")["message"]
    assert "Retain" in message and names.ABANDON_HOST in message
    assert real.get("node", host.name) and kubelet_pid(host) == pid

    # Without its journal, the containers are left to `ctr`. This one fails, or never answers.
    real.apply(deployment(cluster, "agent", 1, pod_spec(host.name), "DaemonSet"))
    until(lambda: ready_pods(cluster, "agent"), 120)
    hanging = """case "$*" in
      *"tasks kill"*) exit 1 ;;
      *"tasks delete"*) exec sleep 999 ;;
    esac"""
    host.write("/usr/local/sbin/ctr", f'#!/bin/sh\n{hanging}\n/usr/local/bin/ctr "$@"', 0o755)
    host.sh("cd /var/lib; rm /usr/local/bin/kubeadm elsewhere/journal; mv elsewhere bke-operator")
    cluster.annotate(host.name, f"{names.RETRY}=")
    message = cluster.reach(host.name, "DeleteFailed", "did not end within 15 s")["message"]
    assert "`ctr -n k8s.io tasks delete" in message and "No such file" not in message
    host.sh("rm /usr/local/sbin/ctr")
    cluster.annotate(host.name, f"{names.RETRY}=")
    cluster.gone(host.name)
