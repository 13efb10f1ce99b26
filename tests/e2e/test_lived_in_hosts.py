"""Workers that admins, packages and other installers have been at since their join."""

import subprocess

import pytest

from bke_operator.api import names
from tests.support import until
from tests.support.driving import drive, updated
from tests.support.hosts import check, configure_sshd, errors, run_pod, spare_address
from tests.support.probing import is_bare
from tests.support.workers import kubeconfig_with, pod_spec

CONFIG = "/etc/containerd/config.toml"
FLAGS = "/var/lib/kubelet/kubeadm-flags.env"
REPLACED = "/var/lib/bke-operator/replaced"
GPU = """
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.nvidia]
  runtime_type = "io.containerd.runc.v2"
  options = {BinaryName = "/usr/local/bin/runc", SystemdCgroup = true}
"""


@pytest.fixture
def fleet(cluster):
    return cluster


@pytest.fixture
def host(real, fleet):
    fleet.join(host := real.fresh_host())
    return host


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
