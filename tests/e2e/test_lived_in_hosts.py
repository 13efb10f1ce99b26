"""Workers that admins, packages and other installers have been at since their join."""

import subprocess
from contextlib import contextmanager

import pytest

from bke_operator.api import names
from tests.support import until
from tests.support.driving import drive, holding_dpkgs_lock
from tests.support.hosts import check, configure_sshd, errors, run_pod, spare_address
from tests.support.probing import is_bare, kubelet_pid
from tests.support.workers import kubeconfig_with, pod_spec

CONFIG = "/etc/containerd/config.toml"
FLAGS = "/var/lib/kubelet/kubeadm-flags.env"
REPLACED = "/var/lib/bke-operator/replaced"
GPU = """
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.nvidia]
  runtime_type = "io.containerd.runc.v2"
  options = {BinaryName = "/usr/local/bin/runc", SystemdCgroup = true}
"""
REMOVE_PAUSE_IMAGE = "ctr -n k8s.io images rm $(ctr -n k8s.io images list -q | grep pause)"


@pytest.fixture
def fleet(cluster):
    return cluster


@pytest.fixture
def host(real, fleet):
    fleet.join(host := real.fresh_host())
    return host


def updated(fleet, host):
    """Update the worker, see that nothing differs afterwards, and return what was changed."""
    done = drive(fleet, host, "update", "left", "health")
    assert "failure" not in done and (done["left"], done["health"]["problem"]) == ({}, ""), done
    return done["update"]


@contextmanager
def meanwhile(host, script, undo):
    host.sh(script)
    try:
        yield
    finally:
        host.sh(undo)


def test_a_runtime_an_import_and_a_flag_of_others_outlast_changes_of_the_spec(fleet, host):
    host.write("/etc/containerd/conf.d/99-other.toml", 'version = 2\n[debug]\nlevel = "warn"\n')
    host.sh(
        f"cat >>{CONFIG}; sed -i '/^imports/a \"/etc/gpu/*.toml\",' {CONFIG}\n"
        f"sed -i 's/\"$/ --v 3 --serialize-image-pulls\"/' {FLAGS}",
        stdin=GPU,
    )
    assert drive(fleet, host, "diff") == {"diff": {}}

    fleet.configure(kubelet={"extraArgs": {"max-pods": 50}})
    fleet.patch_cluster(containerd={"cri": {"max_container_log_line_size": 4096}})
    assert f"keeping a copy of {CONFIG} in {REPLACED}" in updated(fleet, host)
    effective = host.sh("containerd config dump").stdout
    assert 'level = "warn"' in effective and "log_line_size = 4096" in effective
    assert "/etc/gpu/*.toml" in host.sh(f"cat {CONFIG}").stdout
    assert GPU in host.sh(f"cat {REPLACED}{CONFIG}.*").stdout
    assert "--max-pods=50" in (flags := host.sh(f"cat {FLAGS}").stdout)
    assert flags.endswith(' --v 3 --serialize-image-pulls"\n')
    runtime = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "handler": "nvidia"}
    fleet.lab.apply(runtime | {"metadata": {"name": fleet.name}})
    run_pod(fleet, "gpu", pod_spec(host.name, runtimeClassName=fleet.name))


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


def test_a_proxys_login_comes_from_a_secret_and_diagnose_reads_those(fleet, host):
    url = {"spec": {"proxy": {"https": "http://me:s3cret@proxy.invalid"}}}
    denied = fleet.lab.apply(
        fleet.object("BKECluster", fleet.name, names.API_VERSION) | url, check=False
    )
    assert "spec.proxy.credentialsSecretRef" in denied.stderr

    fleet.lab.apply(fleet.secret("login", {"username": "me", "password": "s3/cr@t$"}))
    ref = {"credentialsSecretRef": {"name": "login"}}
    fleet.patch_cluster(
        proxy={"https": "http://proxy.invalid"} | ref, registries=[{"host": "c.test"} | ref]
    )
    said = fleet.lab.cli("diagnose", host.name, "-n", fleet.name, check=False)
    assert "Differs in: proxy" in said.stdout and "s3/cr" not in said.stdout + said.stderr
    updated(fleet, host)
    environment = host.sh("tr '\\0' '\\n' </proc/$(pidof containerd)/environ").stdout
    assert "HTTPS_PROXY=http://me:s3%2Fcr%40t%24@proxy.invalid\n" in environment


def test_diagnose_serves_each_role_as_far_as_its_rights_reach(fleet, host, tmp_path):
    on_call, admin = (
        kubeconfig_with(fleet, role, tmp_path / role)
        for role in (names.OPERATE_ROLE, names.ADMIN_ROLE)
    )

    def diagnosed(user):
        command = ("diagnose", host.name, "-n", fleet.name, "--kubeconfig", user)
        return fleet.lab.cli(*command, check=False)

    sealed = diagnosed(admin)
    assert sealed.returncode == 0 and names.KEY_SECRET in sealed.stdout, sealed
    fleet.lab.apply(fleet.secret("ssh", {"password": host.password}))
    fleet.patch(host.name, password=None, credentialsSecretRef={"name": "ssh"})
    assert "A Pod can" in diagnosed(admin).stdout

    host.sh("systemctl stop kubelet")
    fleet.annotate(host.name, f"{names.RETRY}=")  # which has the operator look at once
    until(lambda: "kubelet" in fleet.status(host.name).get("host", {}).get("problem", ""), 120)
    reported = diagnosed(on_call)
    assert reported.returncode == 1 and "This is the operator's report" in reported.stdout
    assert f"Problem: {fleet.status(host.name)['host']['problem']}" in reported.stdout


def test_a_worker_moves_to_its_hosts_new_address_and_stays_the_same_node(real, cluster):
    host, way_in, new = real.fresh_host(), spare_address(), spare_address()
    host.sh(
        "echo 1 >/proc/sys/net/ipv4/conf/eth0/promote_secondaries\n"
        f"ip address add {way_in}/24 dev eth0"
    )
    cluster.join(host, sshAddress=way_in, hostname="mover", deletionPolicy="Retain")
    before = cluster.node(host.name)
    host.sh(f"ip address add {new}/24 dev eth0; ip address del {host.ip}/24 dev eth0")
    said = real.cli("diagnose", "mover", check=False).stdout
    assert f"no longer has the address {host.ip}" in said and "deletionPolicy: Retain" in said
    cluster.patch(host.name, sshAddress=None, password=host.password)
    said = real.cli("diagnose", "mover", check=False).stdout
    assert "Cannot reach" in said and "If it has a new address, move the worker" in said

    cluster.delete(host.name)
    adopting = check(real, cluster.bkenode(host, ip=new, adopt=True))["objects"][host.name]
    assert "with this ip and no spec.adopt" in errors(adopting)["Adoption"]
    cluster.join(host, ip=new)
    cluster.annotate(host.name, f"{names.UPDATE}=")
    until(
        lambda: (
            {"type": "InternalIP", "address": new} in cluster.node(host.name)["status"]["addresses"]
        ),
        90,
    )
    after = cluster.node(host.name)
    assert after["metadata"]["uid"] == before["metadata"]["uid"]
    assert after["spec"]["providerID"] == before["spec"]["providerID"]
    run_pod(cluster, "app", pod_spec("mover", "echo moved"))
    until(lambda: cluster.kubectl("logs", "app").stdout == "moved\n")
    cluster.kubectl("delete", "pod", "app")
    cluster.delete(host.name)
    assert is_bare(host)


def test_preflight_names_a_silent_name_server_and_an_sshd_with_only_old_algorithms(real, cluster):
    host = real.fresh_host()
    listening = (
        "import socket,sys; s=socket.socket(2,2); s.bind(('127.0.0.1',53)); print(); input()"
    )
    host.sh("echo nameserver 127.0.0.1 >/etc/resolv.conf")
    with host.popen(
        f'python3 -uc "{listening}"', stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as server:
        server.stdout.readline()
        findings = check(real, cluster.bkenode(host))["objects"][host.name]["findings"]
        print(file=server.stdin)
    assert "name server (127.0.0.1) gave no answer" in str(findings)

    configure_sshd(host, "HostKeyAlgorithms ssh-rsa")
    message = errors(check(real, cluster.bkenode(host))["objects"][host.name])["HostUnreachable"]
    assert "HostKeyAlgorithms allow none of its keys" in message
    configure_sshd(
        host,
        "HostKeyAlgorithms ssh-rsa",
        "ssh-keygen -qN '' -t rsa -b 2048 -f /etc/ssh/ssh_host_rsa_key",
    )
    message = errors(check(real, cluster.bkenode(host))["objects"][host.name])["HostUnreachable"]
    assert "offers only the HostKeyAlgorithms ssh-rsa" in message and "rsa-sha2-512" in message
    assert "MaxStartups" not in message
