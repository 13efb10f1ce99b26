"""What preflight finds on real hosts, and that it leaves them alone."""

import re

from bke_operator.api import names
from tests.support import Lab, until
from tests.support.hosts import check, configure_sshd, contents, errors, spare_address, sshd_log
from tests.support.workers import Fleet

FAULTS = """
mkdir /root/away /var/lib/containerd
mv /usr/bin/tar /usr/bin/timeout /usr/sbin/losetup /root/away
mount -t tmpfs -o size=200m none /var/lib/containerd
systemd-run -q -u squatter -p Type=forking python3 -c '
import os, socket, time
port = socket.create_server(("", 10250))
os.fork() or time.sleep(9999)'
"""
MENDING = """
mv /root/away/losetup /usr/sbin; mv /root/away/* /usr/bin
umount /var/lib/containerd
systemctl stop squatter
"""
AHEAD = "SetEnv LD_PRELOAD=/usr/lib/x86_64-linux-gnu/faketime/libfaketime.so.1 FAKETIME=+300"


def named_checks(message: str) -> set[str]:
    return set(re.findall(r"\[(\w+)\] ", message))


def test_all_faults_are_told_at_once_and_the_mended_host_joins_by_itself(
    real: Lab, cluster: Fleet
) -> None:
    host = real.fresh_host()
    configure_sshd(host, AHEAD, FAULTS)
    before = contents(host)
    real.apply(cluster.bkenode(host))
    message = cluster.reach(host.name, "InitFailed")["message"]
    assert named_checks(message) == {"Tools", "Clock", "Disk", "Ports"}
    assert "missing: losetup, tar, timeout;" in message
    assert re.search(r"clock is [23]\d\d s ahead; wanted at most 10 s", message)
    assert "/var/lib/containerd has 200 MiB" in message
    assert contents(host) == before

    cluster.patch(host.name, ignorePreflight=["Clock"])
    until(lambda: named_checks(cluster.status(host.name)["message"]) == {"Tools", "Disk", "Ports"})
    configure_sshd(host, "", MENDING)
    cluster.reach(host.name, "Ready")

    report = check(real, cluster.get(host.name))  # as stored, with its password sealed
    assert report["passed"] and report["objects"][host.name]["hostChecked"], report


def test_a_control_plane_host_is_refused_and_its_deletion_changes_nothing(
    real: Lab, cluster: Fleet
) -> None:
    host = real.fresh_host()
    host.write("/etc/kubernetes/manifests/kube-apiserver.yaml", "kind: Pod\n")
    before = contents(host)
    denial = real.apply(cluster.bkenode(host, ignorePreflight=["ControlPlane"]), check=False)
    assert "ownership check" in denial.stderr

    real.apply(cluster.bkenode(host))
    status = cluster.reach(host.name, "InitFailed", "is a control-plane host")
    assert status["lastFailure"]["reason"] == "NotOurs"
    cluster.delete(host.name)
    assert contents(host) == before


def test_a_node_of_that_name_is_not_taken_over_though_it_is_not_ready(
    real: Lab, cluster: Fleet
) -> None:
    host, name = real.fresh_host(), f"{cluster.name}-old"
    real.apply({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}})
    try:
        real.apply(cluster.bkenode(host, hostname=name))
        cluster.reach(host.name, "InitFailed", f"Node {name} exists and is not this BKENode's")
        cluster.delete(host.name)
        assert names.OWNER_LABEL not in real.get("node", name)["metadata"].get("labels", {})
        host.sh("test ! -e /var/lib/bke-operator")
    finally:
        real.kubectl("delete", "node", name)


def test_check_judges_hosts_side_by_side_and_changes_nothing(real: Lab, cluster: Fleet) -> None:
    first, clone, used = (real.fresh_host() for _ in range(3))
    machine_id = first.sh("hostname Worker-01; cat /etc/machine-id").stdout
    clone.sh(f"hostname worker-01; echo '{machine_id.strip()}' >/etc/machine-id")
    translated, other = spare_address(), spare_address()
    clone.sh(f"ip address add {other}/24 dev eth0")
    used.sh(f"""
        ip route add local {translated} dev lo
        iptables -A OUTPUT -p tcp --dport 6443 -j REJECT
        mkdir -p /var/lib/kubelet /etc/ufw; touch /var/lib/kubelet/precious
        echo ENABLED=yes >/etc/ufw/ufw.conf
        printf '#!/bin/sh\\necho Enforcing' >/usr/sbin/getenforce; chmod +x /usr/sbin/getenforce
        ln -s /bin/true /usr/bin/dockerd
    """)
    before = contents(first)
    report = check(
        real,
        cluster.bkenode(first),
        cluster.bkenode(clone),
        cluster.bkenode("twin", ip=other, password=clone.password),
        cluster.bkenode(used, ip=translated),
        cluster.bkenode("rejected", ip=used.ip, password=used.password, role=["master"]),
    )
    found = report["objects"]
    assert (found[first.name]["nodeName"], found[first.name]["findings"]) == ("worker-01", [])
    assert "has the Node name worker-01" in errors(found[clone.name])["NodeName"]
    assert found["twin"]["passed"]
    assert "Node worker-01 has the same machine-id" in found["twin"]["findings"][0]["message"]
    blocking = {"DataFolders", "ApiServer", "NodeIP", "SELinux", "ContainerRuntime"}
    assert set(errors(found[used.name])) == blocking
    assert "ufw allow 10250/tcp" in str(found[used.name]["findings"])
    assert list(errors(found["rejected"])) == ["Admission"]
    assert sshd_log(used).count("Accepted password") == 1, "none for the rejected node"
    assert contents(first) == before
    assert real.get("bkenodes", None, cluster.name) == []


def test_check_prefers_the_files_bkecluster_and_does_without_any_cluster(
    real: Lab, cluster: Fleet
) -> None:
    host = real.fresh_host()
    node = cluster.bkenode(host, password=None, credentialsSecretRef={"name": "login"})
    login = cluster.secret("login", {"password": host.password})
    real.apply(cluster.secret("login", {"password": "outdated"}))
    settings = {"clusterConfig": {"cluster": {"kubernetesVersion": "v1.99.0"}}}
    too_new = cluster.object("BKECluster", cluster.name, names.API_VERSION, spec=settings)

    found = errors(check(real, node, login, too_new)["objects"][host.name])
    assert "v1.99.0 is newer than the API server" in found["VersionSkew"]

    report = check(real, node, login, options=("--kubeconfig=/nonexistent",))
    assert report["passed"] and report["objects"][host.name]["hostChecked"]
    assert "the way to the API server" in report["skipped"][1]


def test_an_api_server_that_the_host_cannot_reach_is_named(real: Lab, cluster: Fleet) -> None:
    host = real.fresh_host()
    assert check(real, cluster.bkenode(host))["passed"]
    host.sh("iptables -A OUTPUT -p tcp --dport 6443 -j REJECT")
    found = errors(check(real, cluster.bkenode(host))["objects"][host.name])
    assert real.endpoint in found["ApiServer"] and "hostAliases" in found["ApiServer"]


def test_amd64_files_are_not_sent_to_an_arm64_host(real: Lab, cluster: Fleet) -> None:
    host = real.fresh_host()
    uname = '#!/bin/sh\n[ "$1" = -m ] && echo aarch64 || /usr/bin/uname "$@"\n'
    host.write("/usr/local/sbin/uname", uname, 0o755)
    before = contents(host)
    real.apply(cluster.bkenode(host))
    status = cluster.reach(host.name, "InitFailed", "arm64")
    assert status["lastFailure"]["reason"] == "ArtifactUnavailable"
    assert contents(host) == before
