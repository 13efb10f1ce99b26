"""Real hosts on the clusters that other tools build, and on one with two API servers."""

from dataclasses import replace

import pytest
import yaml

from bke_operator.sandbox.controlplane import flavors
from bke_operator.sandbox.controlplane.cluster import OTHER_SERVER
from bke_operator.sandbox.local.network import GATEWAY, OTHER_MASTER
from bke_operator.sandbox.settings import KUBERNETES_VERSIONS
from bke_operator.sandbox.supply import bundling, images
from tests.support import foreign, until
from tests.support.hosts import contents
from tests.support.probing import Spy, is_bare, kubelet_pid
from tests.support.workers import Fleet, deployment, pod_spec

pytestmark = pytest.mark.hosts

OLD, NEW = (f"v{version}" for version in KUBERNETES_VERSIONS[:2])
SERVES = "mkdir /tmp/www; echo hello >/tmp/www/index.html; httpd -p 8080 -h /tmp/www"
BACKENDS = "cat /etc/bke-operator/api-servers"


def in_nginx_mode(lab, fleet):
    """BKE's kube-proxy then expects what Kubespray's does."""
    fleet.configure(loadBalanceType="nginx")
    bundling.add_program(lab.bundle, images.KUBE_PROXY, lab.sandbox.layout.bin / "kube-proxy")
    lab.apply(*flavors.kube_proxy(lab.endpoint, replace(lab.sandbox.settings, flavor="kubespray")))


def reaches_a_new_service(fleet, name):
    """Only a kube-proxy that hears from an API server can know of it."""
    spec = {"selector": {"app": "web"}, "ports": [{"port": 80, "targetPort": 8080}]}
    fleet.lab.apply(fleet.object("Service", name, spec=spec))
    address = fleet.lab.get("service", name, fleet.name)["spec"]["clusterIP"]
    get = ("exec", "deployment/client", "--", "timeout", "3", "wget", "-qO-", address)
    return until(lambda: fleet.kubectl(*get, check=False).stdout == "hello\n", 90)


@pytest.mark.parametrize(
    ("flavor", "said"),
    [
        ("kubespray", "the cluster's CA at /etc/kubernetes/ssl/ca.crt"),
        ("kubekey", "the name lb.kubesphere.local for that proxy"),
        ("bke", "BKE has built it"),
    ],
)
def test_a_worker_has_services_through_a_reboot_and_an_upgrade_and_leaves_bare(
    make_lab, flavor, said
):
    lab = make_lab(real_hosts=True, flavor=flavor, kubernetes_version=OLD)
    fleet, host = Fleet(lab, "bke-cluster"), lab.host(1)
    if flavor == "bke":
        in_nginx_mode(lab, fleet)
    told = lab.cli("connect", fleet.name).stdout
    assert said in told and f"a proxy on 127.0.0.1:6443 for the API servers at {GATEWAY}" in told
    before = contents(host)

    fleet.join(host)
    lab.apply(*(deployment(fleet, app, 1, pod_spec(None, SERVES)) for app in ("web", "client")))
    assert reaches_a_new_service(fleet, "first")

    host.reboot(kill=False)
    lab.upgrade(NEW[1:])
    assert reaches_a_new_service(fleet, "second")
    fleet.kubectl("scale", "deployments", "--all", "--replicas=0")  # they have no other worker
    fleet.configure(kubernetesVersion=NEW)
    assert until(lambda: fleet.history(host.name, "Upgrade"), 180)[0]["result"] == "Succeeded"
    assert not fleet.status(host.name)["host"].get("differences")
    fleet.kubectl("scale", "deployments", "--all", "--replicas=1")
    assert reaches_a_new_service(fleet, "third")

    fleet.kubectl("delete", "deployments", "--all", "--cascade=foreground")
    fleet.delete(host.name)
    assert is_bare(host) and not set(contents(host)) ^ set(before)
    assert not host.sh("ss -Htln sport = 6443").stdout
    lab.shut_down()


@pytest.fixture(scope="module")
def lab(make_lab):
    return make_lab(real_hosts=True, two_api_servers=True)


def only_through_the_first_master(host, on=True):
    host.sh(f"iptables -{'I' if on else 'D'} OUTPUT -d {GATEWAY} -p tcp --dport 6443 -j REJECT")


def uses(host):
    return host.sh("pgrep -a systemd-socket", check=False).stdout


def test_a_join_and_a_rollout_outlast_the_api_server_that_they_began_with(lab):
    fleet, master = Fleet(lab, "bke-cluster"), lab.cluster.daemon(OTHER_SERVER)
    first, second = hosts = lab.host(1), lab.host(2)
    for host in hosts:
        only_through_the_first_master(host)
    fleet.join(first)
    spy = Spy(second)
    spy.hold("kubeadm-join")
    lab.apply(fleet.bkenode(second))
    spy.wait_until_held("kubeadm-join")
    assert OTHER_MASTER in uses(first)

    for host in hosts:
        only_through_the_first_master(host, on=False)
    master.stop(kill=True)
    spy.release("kubeadm-join")
    assert not fleet.reach(second.name, "Ready").get("retryCount")
    assert all(GATEWAY in uses(host) for host in hosts)

    def ready_since():
        found = (c for node in lab.get("nodes") for c in node["status"]["conditions"])
        return [(c["status"], c["lastTransitionTime"]) for c in found if c["type"] == "Ready"]

    lab.cluster.start_other_apiserver()
    lab.restart_operator()  # so that it is back on that server
    since = ready_since()
    fleet.patch_cluster(updatePolicy="Auto")
    slow = {"name": "slow", "check": "test -e /done", "apply": "flock /gate touch /done"}
    first.sh("systemd-run -q -u gate flock /gate sleep 999")
    lab.apply(fleet.profile("slow", scripts=[slow], disruption="Drain"))
    until(lambda: fleet.node(first.name)["spec"].get("unschedulable"))
    master.stop(kill=True)
    first.sh("systemctl stop gate")
    for host in hosts:
        (entry,) = until(lambda host=host: fleet.history(host.name, "Update"), 180)
        assert entry["result"] == "Succeeded"
    assert ready_since() == since

    lab.cluster.start_other_apiserver()
    fleet.kubectl("delete", "bhp", "slow")
    fleet.patch_cluster(updatePolicy=None)
    fleet.delete(first.name, second.name)


STATIC_PROXY = {
    "apiVersion": "v1",
    "kind": "Pod",
    "metadata": {"name": "nginx-proxy", "namespace": "kube-system"},
    "spec": pod_spec(hostNetwork=True, script=f"nc -ll -p 6443 -e nc {GATEWAY} 6443 &"),
}


def test_a_taken_over_workers_proxy_and_mirrors_are_carried_on_and_follow_the_masters(lab):
    host = lab.fresh_host()
    registry = 'plugins."io.containerd.grpc.v1.cri".registry'
    with Fleet.of(lab, registries=[{"host": "ours.test", "mirrors": ["https://a.test"]}]) as fleet:
        fleet.join(host)
        foreign.like_kubespray(fleet, host)
        mirror = f'[{registry}.mirrors."theirs.test"]\nendpoint = ["http://b.test:5000"]\n'
        host.sh("cat >>/etc/containerd/config.toml; systemctl restart containerd", stdin=mirror)
        host.write("/etc/kubernetes/manifests/nginx-proxy.yml", yaml.safe_dump(STATIC_PROXY))
        until(lambda: host.sh("ss -Htln sport = 6443").stdout)
        host.sh("sed -i 's|server:.*|server: https://localhost:6443|' /etc/kubernetes/kubelet.conf")
        host.sh("systemctl restart kubelet")

        lab.apply(fleet.bkenode(host, adopt=True, manage=True))
        (entry,) = until(lambda: fleet.history(host.name, "Update"), 180)
        assert entry["result"] == "Succeeded", entry
        assert "socket-proxyd" in until(lambda: uses(host))
        assert not host.sh("ls /etc/kubernetes/manifests").stdout
        assert "b.test:5000" in host.sh("cat /etc/containerd/certs.d/theirs.test/hosts.toml").stdout

        pid, master = kubelet_pid(host), lab.cluster.daemon(OTHER_SERVER)
        assert len(host.sh(BACKENDS).stdout.split()) == 2
        third = lab.sandbox.network.daemon("third-apiserver")
        argv = [word.replace(OTHER_MASTER, "192.168.200.3") for word in master.last_command]
        lab.run("ip", "address", "replace", "192.168.200.3/24", "dev", "br0")
        third.start(argv, lab.sandbox.network.environment())
        until(lambda: "192.168.200.3:6443" in host.sh(BACKENDS).stdout, 90)
        third.stop(kill=True)
        fleet.patch_cluster(driftCheckSeconds=4)
        until(lambda: "192.168.200.3:6443" not in host.sh(BACKENDS).stdout, 90)
        assert kubelet_pid(host) == pid
