"""What sets RHEL apart, from Debian's packages: firewalld, NetworkManager and SELinux."""

import re
from dataclasses import replace
from functools import partial

import pytest

from bke_operator.sandbox.local.network import BRIDGE, GATEWAY
from tests.support import guests, until
from tests.support.hosts import check, errors, run_pod
from tests.support.probing import is_bare
from tests.support.workers import Fleet, pod_spec

pytestmark = [pytest.mark.vm, pytest.mark.timeout(3600)]

SLOW = 900
SERVER = "echo hello | tee /tmp/index.html; httpd -p 8080 -h /tmp"
REMOTE_POD = "10.244.200.1"  # stands for a Pod on another host


@pytest.fixture(scope="module")
def lab(make_lab):
    return make_lab(virtual=True)


@pytest.fixture
def host(lab):
    """NetworkManager has its link, and SELinux enforces."""
    usual = lab.sandbox.host(1).board
    board = replace(usual, kernel_arguments=f"{usual.kernel_arguments} security=selinux")
    with guests.booted(lab.sandbox, board, partial(guests.image, script="hardened.sh")) as host:
        host.sh(f"""
            systemctl disable --now systemd-networkd.socket systemd-networkd
            nmcli connection add type ethernet ifname eth0 con-name lan ipv4.method manual \
                ipv4.addresses {host.ip}/24 ipv4.gateway {GATEWAY} ipv4.dns {GATEWAY}
            nmcli connection up lan
            sed -i 's/^SELINUX=.*/SELINUX=enforcing/' /etc/selinux/config
            restorecon -R /etc
            setenforce 1
        """)
        yield host


@pytest.fixture
def fleet(lab, host):
    with Fleet.of(lab) as fleet:
        yield fleet


def command_in(warning):
    return re.search("`(.+?)`", warning)[1]


def test_a_worker_serves_pods_once_the_commands_in_its_warnings_are_run(lab, host, fleet):
    def verdict():
        return check(lab, fleet.bkenode(host))["objects"][host.name]

    def server():
        return until(lambda: lab.get("pod", "server", fleet.name)["status"].get("podIP"), SLOW)

    def answers(sender):
        get = f"import http.client as h; h.HTTPConnection({server()!r}, 8080, 30, ({sender!r}, 0))"
        return not lab.run("python", "-c", f"{get}.connect()", check=False).returncode

    def neighbour_gets():
        get = ("wget", "-qO-", f"{server()}:8080")
        return fleet.kubectl("exec", "neighbour", "--", *get, check=False)

    fleet.patch_cluster(containerd={"cri": {"enable_selinux": True}})
    assert "Remove enable_selinux" in errors(verdict())["SELinux"]
    fleet.patch_cluster(containerd=None)

    lab.apply(fleet.bkenode(host))
    status = fleet.reach(host.name, "Ready", timeout=SLOW)
    warnings = {re.match(r"\[(\w+)\]", each)[1]: each for each in status["warnings"]}
    assert set(warnings) == {"Firewall", "Forwarding", "NetworkManager"}
    run_pod(fleet, "server", pod_spec(host.name, SERVER), SLOW)
    run_pod(fleet, "neighbour", pod_spec(host.name), SLOW)
    lab.run("ip", "address", "add", REMOTE_POD, "dev", BRIDGE)

    assert "no route to host" in fleet.kubectl("logs", "server", check=False).stderr
    host.sh(command_in(warnings["Firewall"]))
    assert fleet.kubectl("logs", "server").stdout == "hello\n"

    assert "No route to host" in neighbour_gets().stderr
    assert not answers(REMOTE_POD)
    host.sh(command_in(warnings["Forwarding"]))
    assert neighbour_gets().stdout == "hello\n"
    assert answers(REMOTE_POD) and not answers(GATEWAY)
    host.sh(command_in(warnings["Forwarding"]).replace("10.244.0.0/16", GATEWAY))
    assert answers(GATEWAY)

    host.sh("systemctl restart NetworkManager; nm-online -s -t 300")
    assert answers(REMOTE_POD)

    host.reboot(kill=False)
    until(lambda: neighbour_gets().stdout == "hello\n", SLOW)
    assert answers(REMOTE_POD)
    assert host.sh("getenforce; firewall-cmd --state").stdout.split() == ["Enforcing", "running"]

    fleet.kubectl("delete", "pod", "--all")
    fleet.delete(host.name, wait=False)
    fleet.gone(host.name, SLOW)
    assert is_bare(host)
    left = {each["check"]: each["message"] for each in verdict()["findings"]}
    assert set(left) == {"Firewall", "NetworkManager"} and "10250" not in left["Firewall"]
