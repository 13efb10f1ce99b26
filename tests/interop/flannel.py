"""Real hosts under a real overlay network: flanneld with VXLAN, as a DaemonSet."""

import json
import shutil
from pathlib import Path

import pytest

from bke_operator.api import names
from bke_operator.kube import resources
from bke_operator.manifests.objects import manifest
from bke_operator.sandbox.controlplane.flavors import network_agent
from bke_operator.sandbox.supply import bundling
from tests.support import until
from tests.support.workers import Fleet, budget, deployment, pod_spec, ready_pods

pytestmark = pytest.mark.hosts

IMAGE = "sandbox.test/flanneld:1"
NETWORK = "10.245.0.0/16"  # the sandbox has no route to it
SERVES = "mkdir /tmp/www; echo hello >/tmp/www/index.html; httpd -p 8080 -h /tmp/www"
# flannel's own CNI plugin does no more than hand these values to `bridge`. As on a real host, the
# file outlasts a reboot.
START = """
[ ! -e /etc/cni/net.d/broken ] || exit 1
/flanneld --kube-subnet-mgr --net-config-path=/etc/flannel/net.json &
until [ -s /run/flannel/subnet.env ]; do sleep 0.1; done
. /run/flannel/subnet.env
cat >/etc/cni/net.d/10-flannel.conflist <<END
{"cniVersion": "1.0.0", "name": "flannel", "plugins": [{"type": "bridge", "bridge": "cni0",
 "isDefaultGateway": true, "mtu": $FLANNEL_MTU,
 "ipam": {"type": "host-local", "subnet": "${FLANNEL_SUBNET%.*}.0/24"}}]}
END
wait
"""


@pytest.fixture(scope="module")
def fleet(make_lab):
    lab = make_lab(real_hosts=True, flavor="kubespray")
    lab.cluster.daemon("podnet").stop()
    manager = lab.cluster.daemon("kube-controller-manager")
    argv = [*manager.last_command, "--allocate-node-cidrs", f"--cluster-cidr={NETWORK}"]
    manager.stop(kill=True)
    lab.sandbox.network.start(manager, argv)

    bundling.add_program(lab.bundle, IMAGE, Path(shutil.which("flanneld")))
    rules = [
        {"apiGroups": [""], "resources": ["nodes", "pods"], "verbs": ["get", "list", "watch"]},
        {"apiGroups": [""], "resources": ["nodes/status"], "verbs": ["patch"]},
    ]
    settings = {"net.json": json.dumps({"Network": NETWORK, "Backend": {"Type": "vxlan"}})}
    volumes = {
        "/etc/flannel": {"configMap": {"name": "flannel"}},
        "/etc/cni/net.d": {"hostPath": {"path": "/etc/cni/net.d", "type": "DirectoryOrCreate"}},
    }
    lab.apply(
        manifest(resources.CLUSTER_ROLES, "flannel", rules=rules),
        manifest(resources.CONFIG_MAPS, "flannel", "kube-system", data=settings),
        *network_agent("flannel", "flannel", IMAGE, ["sh", "-c", START], volumes),
    )
    fleet = Fleet(lab, "bke-cluster")
    fleet.hosts = [lab.host(number) for number in (1, 2, 3)]
    fleet.join(*fleet.hosts)
    term = {
        "labelSelector": {"matchLabels": {"app": "web"}},
        "topologyKey": "kubernetes.io/hostname",
    }
    apart = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    web = deployment(fleet, "web", 2, pod_spec(None, SERVES, affinity=apart))
    lab.apply(web, budget(fleet, "web", 1))
    until(lambda: talk(fleet), 120)
    return fleet


def talk(fleet):
    """Return the Nodes of the two Pods if one has just reached the other; None without two."""
    if len(pods := ready_pods(fleet, "web")) != 2:
        return None
    get = ("timeout", "3", "wget", "-qO-", f"{pods[1]['status']['podIP']}:8080")
    done = fleet.kubectl("exec", pods[0]["metadata"]["name"], "--", *get, check=False)
    names_now = {each["metadata"]["name"] for each in ready_pods(fleet, "web")}
    if names_now != {each["metadata"]["name"] for each in pods}:
        return None  # one was evicted meanwhile
    assert done.stdout == "hello\n", done.stderr
    return frozenset(each["spec"]["nodeName"] for each in pods)


def test_pods_on_two_workers_talk_through_a_rollout_of_reboots(fleet):
    assert "vxlan" in fleet.hosts[0].sh("ip -d link show flannel.1").stdout
    fleet.lab.cli("reboot", "--all", "-n", fleet.name, "--no-wait")
    pairs, failures = set(), []

    def is_over():
        try:
            pairs.add(talk(fleet))
        except AssertionError as failure:
            failures.append(failure)
        return all(fleet.history(host.name, "Reboot") for host in fleet.hosts)

    until(is_over, 400)
    assert not failures and len(pairs - {None}) > 1
    assert {fleet.history(h.name, "Reboot")[0]["result"] for h in fleet.hosts} == {"Succeeded"}


def test_a_worker_whose_flanneld_does_not_come_back_stays_cordoned_with_the_cause(fleet):
    host = fleet.hosts[0]
    host.write("/etc/cni/net.d/broken", "")
    fleet.annotate(host.name, f"{names.REBOOT}=")
    status = fleet.reach(host.name, "Rebooting", "kube-system/flannel")
    assert fleet.node(host.name)["spec"]["unschedulable"], status
    host.sh("rm /etc/cni/net.d/broken")
    fleet.reach(host.name, "Ready")
    assert not fleet.node(host.name)["spec"].get("unschedulable")
