"""A rolling upgrade of real hosts."""

from pathlib import Path

import pytest

from bke_operator.api import names
from bke_operator.artifacts import Component
from bke_operator.artifacts.bundle import add_file
from tests.support import until
from tests.support.probing import Spy, is_bare
from tests.support.workers import Fleet, budget, deployment, lowest_ready, pod_spec, ready_pods

pytestmark = pytest.mark.hosts

OLD, NEW = "v1.33.4", "v1.34.3"
SETTINGS = "cat /var/lib/kubelet/config.yaml /var/lib/kubelet/*.env"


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
    *hosts, packaged = map(lab.host, (1, 2, 3))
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
    assert versions() == [OLD] * 3  # a control-plane upgrade alone starts nothing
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
        assert versions() == [OLD] * 3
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
    assert versions() == [NEW, NEW, OLD]
    assert fleet.reach_cluster("Ready")["workers"] == {"Ready": 3}
    cordoned = [bool(node["spec"].get("unschedulable")) for node in lab.get("nodes")]
    assert cordoned == [False, False, True]
    assert lowest() >= 2
    assert not spy.overlaps()

    fleet.kubectl("delete", "deployment", "web", "--cascade=foreground")
    fleet.delete(hosts[1].name)
    assert is_bare(hosts[1])
