"""Adoption, hooks and rolling upgrades, on real hosts."""

from pathlib import Path

import pytest

from bke_operator.api import names
from bke_operator.artifacts import Component
from bke_operator.artifacts.bundle import add_file
from tests.support import until
from tests.support.probing import Spy, is_bare, kubelet_pid
from tests.support.workers import Fleet, budget, deployment, lowest_ready, pod_spec, ready_pods

pytestmark = pytest.mark.hosts

OLD, NEW = "v1.33.4", "v1.34.3"
SETTINGS = "cat /var/lib/kubelet/config.yaml /var/lib/kubelet/*.env"


def test_each_hook_runs_once_in_its_place_with_the_nodes_facts(real):
    host = real.fresh_host()
    facts = "$BKE_HOOK $BKE_NODE_NAME $BKE_NODE_IP $BKE_ARCH $(systemctl is-active kubelet)"
    scripts = {
        "note": f'echo "{facts}" >>/run/hooks',
        "gate": "#!/bin/bash\r\n[[ -e /run/open ]] || { seq 100; echo it is shut; exit 3; }\r\n",
        "slow": "[ -e /run/quick ] || sleep 600",
    }
    note, gate, slow = ({"configMap": "hooks", "key": key} for key in scripts)
    hooks = {
        "preJoin": [note, gate],
        "postJoin": [note, slow | {"timeoutSeconds": 1}],
        "preReset": [note],
    }
    with Fleet.of(real, hooks=hooks) as fleet:
        real.apply(fleet.object("ConfigMap", "hooks", data=scripts), fleet.bkenode(host))
        failed = fleet.reach(host.name, "InitFailed", "100 | it is shut | (exit code 3)")
        assert "hooks/gate" in failed["message"]
        host.sh("touch /run/open")
        fleet.reach(host.name, "BootStrapFailed", "stopped after 1 s")
        host.sh("touch /run/quick")
        fleet.reach(host.name, "Ready")
        fleet.delete(host.name)

    assert host.sh("cat /run/hooks").stdout.splitlines() == [
        f"{hook} {host.name} {host.ip} amd64 {kubelet}"
        for hook, kubelet in (
            ("PreJoin", "inactive"),
            ("PostJoin", "active"),
            ("PreReset", "active"),
        )
    ]


def join_by_hand(lab, fleet, host):
    """Leaves a worker as plain `kubeadm join` makes it, with no trace of the operator.

    A join that never gets past its hook supplies the programs.
    """
    fleet.patch_cluster(hooks={"preJoin": [{"configMap": "absent", "key": "script"}]})
    lab.apply(fleet.bkenode(host, deletionPolicy="Retain"))
    fleet.reach(host.name, "InitFailed", "absent")
    fleet.delete(host.name)
    fleet.patch_cluster(hooks=None)
    command = lab.run("kubeadm", "token", "create", "--print-join-command", "--ttl=5m").stdout
    host.sh(f"rm -r /var/lib/bke-operator\n{command}")
    until(lambda: lab.get("node", host.name))
    lab.kubectl("wait", "--for=condition=Ready", f"node/{host.name}", "--timeout=90s")


def test_a_worker_from_plain_kubeadm_is_adopted_without_a_restart_and_only_with_proof(real):
    host, stranger = real.fresh_host(), real.fresh_host()
    with Fleet.of(real) as fleet:
        join_by_hand(real, fleet, host)
        real.apply(deployment(fleet, "web", 1, pod_spec(host.name)))
        [pod] = until(lambda: ready_pods(fleet, "web"), 120)
        pid = kubelet_pid(host)

        real.apply(fleet.bkenode(stranger, adopt=True, hostname=host.name))
        fleet.reach(stranger.name, "InitFailed", "no kubelet with a certificate of this cluster")
        fleet.delete(stranger.name)
        real.apply(fleet.bkenode(host))
        fleet.reach(host.name, "InitFailed", "spec.adopt")
        real.kubectl("label", "node", host.name, "node-role.kubernetes.io/control-plane=")
        fleet.patch(host.name, adopt=True, labels=[{"key": "adopted", "value": "yes"}])
        fleet.reach(host.name, "InitFailed", "[ControlPlane]")
        real.kubectl("label", "node", host.name, "node-role.kubernetes.io/control-plane-")
        fleet.reach(host.name, "Ready")
        assert fleet.node(host.name)["metadata"]["labels"]["adopted"] == "yes"

        fleet.patch(host.name, adopt=None)
        fleet.delete(host.name)  # Retain, since it was adopted
        again = fleet.bkenode(host, adopt=True, deletionPolicy="Reset")
        again["metadata"]["name"] = "renamed"
        real.apply(again)
        fleet.reach("renamed", "Ready")
        assert kubelet_pid(host) == pid
        assert [each["metadata"]["uid"] for each in ready_pods(fleet, "web")] == [
            pod["metadata"]["uid"]
        ]

        fleet.annotate("renamed", f"{names.FORCE_DRAIN}=true")  # its Pod has no other place
        fleet.delete("renamed")
        assert not real.get("node", host.name)
        assert kubelet_pid(host) == 0
        host.sh("test -x /usr/local/bin/kubelet; test ! -e /etc/kubernetes/kubelet.conf")


def refuses_before_the_drain(fleet, host, *others):
    for other in others:  # or they would go ahead of a host that is no longer ours
        fleet.annotate(other.name, f"{names.PAUSED}=")
    host.sh("touch /etc/kubernetes/manifests/etcd.yaml")
    fleet.configure(kubernetesVersion=NEW)
    fleet.reach(host.name, "Ready", "[ControlPlane]")
    host.sh("""
        mkdir /run/small; mount -t tmpfs -o size=512k small /run/small
        cp -a /var/lib/kubelet/*.* /var/lib/kubelet/pki /run/small
        mount --bind /run/small /var/lib/kubelet; rm /etc/kubernetes/manifests/etcd.yaml
    """)
    fleet.annotate(host.name, f"{names.RETRY}=")
    fleet.reach(host.name, "UpgradeFailed", "no room for 1 MiB in /var/lib/kubelet")
    for other in others:
        fleet.annotate(other.name, f"{names.PAUSED}-")
        fleet.reach(other.name, "Ready", f"it has failed on {host.name}")
    assert "DrainNode" not in dict(fleet.events())
    fleet.configure(kubernetesVersion=OLD)
    fleet.reach(host.name, "Ready")
    host.sh("umount -l /var/lib/kubelet")


def test_workers_roll_within_the_budget_past_a_broken_kubelet_a_kill_and_a_package(make_lab):
    lab = make_lab(real_hosts=True, kubernetes_version=OLD)
    fleet = Fleet(lab, "bke-cluster")
    *hosts, packaged = map(lab.host, (1, 2, 3, 4))
    spy = Spy(hosts[1])
    fleet.join(*hosts, packaged)
    packaged.sh("""
        printf '%s\\n' 'Package: kubelet' 'Status: install ok installed' 'Version: 1' \\
          'Architecture: all' 'Maintainer: x' 'Description: x' '' >>/var/lib/dpkg/status
        echo /usr/local/bin/kubelet >/var/lib/dpkg/info/kubelet.list
    """)
    lab.kubectl("cordon", packaged.name)

    def versions():
        return [node["status"]["nodeInfo"]["kubeletVersion"] for node in lab.get("nodes")]

    lab.upgrade(NEW[1:])
    until(lambda: fleet.reach_cluster("Ready")["kubernetesVersion"] == NEW)
    assert versions() == [OLD] * 4  # a control-plane upgrade alone starts nothing
    refuses_before_the_drain(fleet, *hosts, packaged)
    lab.apply(deployment(fleet, "web", 3, pod_spec()), budget(fleet, "web", 2))
    until(lambda: len(ready_pods(fleet, "web")) == 3, 120)

    with lowest_ready(fleet, "web") as lowest:
        good = lab.directory / "kubelet"
        good.hardlink_to(next(lab.bundle.rglob(f"*kubelet*{NEW}*")))
        # It passes the rehearsal, which looks for one of its arguments in what it prints.
        add_file(lab.bundle, Path("/usr/bin/echo"), Component.KUBELET, NEW, "amd64")
        config = hosts[0].sh(SETTINGS).stdout
        fleet.configure(kubernetesVersion=NEW)
        fleet.reach(hosts[0].name, "UpgradeFailed", "The previous kubelet is back")
        fleet.reach_cluster("UpgradeFailed")
        lab.kubectl("wait", "--for=condition=Ready", f"node/{hosts[0].name}", "--timeout=90s")
        assert hosts[0].sh("kubelet --version").stdout.split()[1] == OLD
        assert hosts[0].sh(f"systemctl is-active kubelet; {SETTINGS}").stdout == f"active\n{config}"
        assert versions() == [OLD] * 4
        assert not fleet.node(hosts[0].name)["spec"].get("unschedulable")

        add_file(lab.bundle, good, Component.KUBELET, NEW, "amd64")
        spy.hold("systemctl-restart")
        fleet.kubectl("annotate", "bc", fleet.name, f"{names.RETRY}=")
        spy.wait_until_held("systemctl-restart")
        lab.restart_operator(kill=True)
        spy.release("systemctl-restart")
        assert (
            packaged.name in fleet.reach_condition("WorkersUpToDate", "PackageManaged")["message"]
        )
    assert versions() == [NEW, NEW, NEW, OLD]
    assert fleet.reach_cluster("Ready")["workers"] == {"Ready": 4}
    assert [bool(node["spec"].get("unschedulable")) for node in lab.get("nodes")] == [
        False,
        False,
        False,
        True,
    ]
    assert lowest() >= 2
    assert not spy.overlaps()

    fleet.delete(hosts[2].name)
    assert is_bare(hosts[2])
