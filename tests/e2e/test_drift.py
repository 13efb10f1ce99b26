"""One worker drifts in many ways, and is whole again after each."""

import subprocess
from contextlib import contextmanager

import pytest

from tests.support import until
from tests.support.driving import drive, holding_dpkgs_lock, updated
from tests.support.hosts import run_pod, sshd_log
from tests.support.probing import kubelet_pid
from tests.support.workers import Fleet, pod_spec

CONFIG = "/etc/containerd/config.toml"
REPLACED = "/var/lib/bke-operator/replaced"
REMOVE_PAUSE_IMAGE = "ctr -n k8s.io images rm $(ctr -n k8s.io images list -q | grep pause)"


@pytest.fixture(scope="module")
def worker(real):
    with Fleet.of(real) as fleet:
        fleet.join(host := real.host(7))
        yield fleet, host
    real.sandbox.host(host.number).discard()


@pytest.fixture
def fleet(worker):
    return worker[0]


@pytest.fixture
def host(real, worker):
    """The shared worker, with the cluster's settings as they were when it joined."""
    fleet, host = worker
    yield host
    if fleet.lab.get("bc", fleet.name, fleet.name)["spec"].get("registries"):
        fleet.patch_cluster(registries=None)
        updated(fleet, host)


@contextmanager
def meanwhile(host, script, undo):
    host.sh(script)
    try:
        yield
    finally:
        host.sh(undo)


def test_a_configuration_that_a_package_has_replaced_is_named_and_restored(fleet, host):
    host.sh(f"{REMOVE_PAUSE_IMAGE}; cat >{CONFIG}", stdin='disabled_plugins = ["cri"]\n')
    host.sh("systemctl restart containerd")
    said = fleet.lab.cli("diagnose", host.name, "-n", fleet.name, check=False)
    assert said.returncode == 1 and "CRI plugin is switched off" in said.stdout
    assert "has been deleted or replaced" in said.stdout and "data-root" not in said.stdout
    assert "CRI plugin is switched off" in drive(fleet, host, "try_sandbox")["failure"]

    updated(fleet, host)
    host.sh(f"grep -q disabled_plugins {REPLACED}{CONFIG}.*")
    run_pod(fleet, "app", pod_spec(host.name))
    fleet.kubectl("delete", "pod", "app")


def test_swap_sysctls_programs_and_the_pause_image_come_back_with_no_restart(fleet, host):
    pid = kubelet_pid(host)
    host.sh(REMOVE_PAUSE_IMAGE)
    assert "cannot pull" in drive(fleet, host, "try_sandbox")["failure"]
    host.sh("""
        rm /etc/sysctl.d/99-zz-bke-operator.conf; echo 0 >/proc/sys/net/ipv4/ip_forward
        echo iscsi_tcp >/etc/modules-load.d/bke-operator.conf
        echo '/swapfile none swap sw 0 0' >>/etc/fstab; swapon -a
        rm /usr/local/bin/runc /opt/cni/bin/portmap; echo >>/opt/cni/bin/host-local
        systemctl -q disable kubelet
    """)
    theirs = host.sh("md5sum /opt/cni/bin/host-local").stdout
    found = drive(fleet, host, "diff", "try_sandbox")
    assert "/usr/local/bin/runc is missing" in found["failure"]
    assert set(found["diff"].values()) == {"NOTHING"}

    what = updated(fleet, host)
    for part in ("/swapfile", "ip_forward", "modules-load", "portmap", "at boot", "pause image"):
        assert part in what
    host.sh("""
        test -z "$(swapon --show)"; grep -q '^#bke-operator# /swapfile' /etc/fstab
        grep -qx 1 /proc/sys/net/ipv4/ip_forward; grep -q ip_forward /etc/sysctl.d/99-zz-*
        test "$(xargs </etc/modules-load.d/bke-operator.conf)" = 'iscsi_tcp overlay br_netfilter'
        systemctl -q is-enabled kubelet
    """)
    assert (kubelet_pid(host), host.sh("md5sum /opt/cni/bin/host-local").stdout) == (pid, theirs)


def test_a_lost_unit_and_a_lost_kubelet_come_back(fleet, host):
    host.sh("rm /etc/systemd/system/kubelet.service /usr/local/bin/kubelet")
    assert "the unit kubelet.service" in updated(fleet, host)
    assert host.sh(f"readlink /proc/{kubelet_pid(host)}/exe").stdout == "/usr/local/bin/kubelet\n"


def test_a_runtime_that_is_still_starting_is_waited_for(fleet, host):
    slow = "/run/systemd/system/containerd.service.d/slow.conf"
    host.write(slow, "[Service]\nExecStartPre=/bin/sleep 6\n")
    starting = "systemctl daemon-reload; systemctl restart --no-block containerd"
    with meanwhile(host, starting, f"rm {slow}; systemctl daemon-reload"):
        assert drive(fleet, host, "try_sandbox") == {"try_sandbox": None}


def test_a_reboot_cuts_off_neither_dpkg_nor_a_shutdown_inhibitor(fleet, host):
    with holding_dpkgs_lock(host) as pid:
        found = drive(fleet, host, "health", "reboot")
    assert found["health"]["busy"] == f"dpkg (PID {pid})"
    assert found["failure"].startswith("HostBusy") and f"dpkg (PID {pid})" in found["failure"]

    script = "exec systemd-inhibit --what=shutdown --who='The backup' sh -c 'echo; cat'"
    with host.popen(script, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as inhibitor:
        inhibitor.stdout.readline()
        assert "shutdown inhibitor of The backup (PID" in drive(fleet, host, "reboot")["failure"]
    assert "reboot" not in host.sh("systemctl list-units --all 'run-*'").stdout
    health = drive(fleet, host, "health")["health"]
    assert (health["busy"], health["reboot_unknown"]) == ("", True)


def test_a_file_that_cannot_be_changed_fails_with_the_hosts_own_reason(fleet, host):
    fleet.patch_cluster(registries=[{"host": "a.test", "mirrors": ["https://mirror.invalid"]}])
    folder = "/etc/containerd/certs.d"
    for options, reason in (("ro", "Read-only file system"), ("size=4k", "No space left")):
        mounting = f"mkdir -p {folder}; mount -t tmpfs -o {options} none {folder}"
        with meanwhile(host, mounting, f"umount {folder}"):
            assert reason in drive(fleet, host, "update")["failure"]
    assert updated(fleet, host) == "registries (a.test)"


def test_a_roll_back_undoes_only_the_last_change_though_an_earlier_was_never_ended(fleet, host):
    def mirror(name):
        fleet.patch_cluster(registries=[{"host": "b.test", "mirrors": [f"https://{name}.invalid"]}])

    mirror("first")
    assert "b.test" in drive(fleet, host, "apply")["apply"]
    mirror("second")
    assert "failure" not in drive(fleet, host, "apply", "roll-back")
    mirror("first")
    assert drive(fleet, host, "diff") == {"diff": {}}
    host.sh("grep -q first.invalid /etc/containerd/certs.d/b.test/hosts.toml")


STRAY = """
for scope in $(find /sys/fs/cgroup/devices/kubepods* -name '*.scope' 2>/dev/null); do
  for pid in $(cat "$scope/cgroup.procs"); do echo "$pid" >"$scope/../cgroup.procs"; done
done
"""


def test_a_sandbox_pod_that_has_strayed_from_its_cgroup_outlasts_containerd(fleet, host):
    run_pod(fleet, "stray", pod_spec(host.name))
    running = "ctr -n k8s.io tasks list | grep RUNNING | sort"
    until(lambda: len(host.sh(running).stdout.splitlines()) == 2)
    before = host.sh(running).stdout
    assert host.sh(f"{STRAY}systemctl restart containerd; {running}").stdout == before
    fleet.kubectl("delete", "pod", "stray")


def test_changed_credentials_are_tried_once(fleet, host):
    fleet.patch(host.name, password="not-the-password")
    until(lambda: fleet.condition(host.name, "CredentialsValid").get("status") == "False")
    fleet.patch(host.name, labels=[{"key": "edit"}])
    until(lambda: "edit" in fleet.node(host.name)["metadata"]["labels"])
    assert (fleet.state(host.name), sshd_log(host).count("Failed password")) == ("Ready", 1)
    fleet.patch(host.name, password=host.password, labels=None)
    until(lambda: fleet.condition(host.name, "CredentialsValid").get("status") == "True")
