"""BKEHostProfiles on real hosts."""

import json

import pytest

from tests.support import until
from tests.support.packages import deb, installed
from tests.support.probing import is_bare, kubelet_pid
from tests.support.workers import Fleet

GPU = {"labels": [{"key": "gpu", "value": "yes"}]}
TOKEN = "s3cr3t-t0ken-value"
SHOW = """
cat /proc/sys/vm/max_map_count /etc/motd; cut -d ' ' -f 1 /run/sandbox/modules | grep iscsi || true
stat -c '%a %U' /etc/agent/token 2>/dev/null || ls -d /etc/agent 2>/dev/null || true
"""
PLAIN = "4242\nthe host's own\n"


def prepared(host):
    unit = "[Service]\nType=oneshot\nExecStart=cp /etc/motd /run/seen\nRemainAfterExit=yes\n"
    unit += "ExecStart=grep -qv poison /etc/motd\n"
    host.write("/etc/systemd/system/reader.service", unit)
    host.write("/etc/motd", "the host's own\n")
    host.sh("echo 4242 >/proc/sys/vm/max_map_count" + deb("tool", "1"))
    return host


def profile(fleet, **changes):
    spec = {
        "sysctls": {"vm.max_map_count": 262144},
        "kernelModules": ["iscsi_tcp"],
        "packages": ["tool"],
        "files": [
            {"path": "/etc/motd", "content": "it's $(ours)\n", "restart": ["reader"]},
            {"path": "/at-the-top", "content": "x"},
            {"path": "/etc/agent/token", "secretKeyRef": {"name": "agent", "key": "token"}},
        ],
        "scripts": [{"name": "flash", "check": "test -e /flashed\r\n", "apply": "touch /flashed"}],
        "kubeletConfig": {"maxPods": 30},
        "containerd": {"cri": {"max_container_log_line_size": 4096}},
    }
    return fleet.profile("gpu", {"gpu": "yes"}, **spec | changes)


def has_it(fleet, host):
    assert host.sh(SHOW).stdout == "262144\nit's $(ours)\niscsi_tcp\n600 root\n"
    assert host.sh("cat /etc/agent/token /flashed").stdout == f"{TOKEN}\n"
    assert "max_container_log_line_size = 4096" in host.sh("containerd config dump").stdout
    assert installed(host, "tool") == ["1"] and max_pods(fleet, host) == "30"
    return fleet.condition(host.name, "UpToDate")["status"] == "True"


def max_pods(fleet, host):
    return fleet.node(host.name)["status"]["capacity"]["pods"]


def updates(fleet, host, count):
    """Wait for its history to have this many, and return the last."""
    return until(lambda: fleet.history(host.name, "Update")[count - 1 :], 120)[-1]


@pytest.fixture
def fleet(real):
    with Fleet.of(real) as fleet:
        real.apply(fleet.secret("agent", {"token": f"{TOKEN}\n"}))
        yield fleet


def test_a_profile_reaches_only_its_workers_is_put_back_and_is_undone(real, fleet):
    host, other = prepared(real.fresh_host()), prepared(real.fresh_host())
    real.apply(fleet.bkenode(host, **GPU), fleet.bkenode(other))
    for each in (host, other):
        fleet.reach(each.name, "Ready")
    real.kubectl("label", "node", other.name, "gpu=yes")  # as its kubelet could
    planned = real.cli("plan", "-f", "-", stdin=json.dumps(profile(fleet)), check=False)
    assert "sysctl vm.max_map_count: 4242 -> 262144" in planned.stdout, planned.stderr
    assert "restart containerd" in planned.stdout and other.name not in planned.stdout

    real.apply(profile(fleet))
    fleet.reach(host.name, "Ready", "file /etc/agent/token")
    assert host.sh(SHOW).stdout == PLAIN
    fleet.patch_cluster(updatePolicy="Auto")
    assert updates(fleet, host, 1)["result"] == "Succeeded"
    until(lambda: has_it(fleet, host))
    assert host.sh("cat /run/seen").stdout == "it's $(ours)\n"
    fleet.kubectl("wait", "bhp/gpu", "--for=condition=Ready")

    pid = kubelet_pid(host)
    host.sh("echo 1 >/proc/sys/vm/max_map_count; echo edit >/etc/motd; rm /flashed")
    fleet.patch_cluster(driftCheckSeconds=2)
    assert updates(fleet, host, 2)["reason"] == "Drift"
    fleet.patch_cluster(driftCheckSeconds=3600)
    assert has_it(fleet, host) and kubelet_pid(host) == pid
    assert host.sh("cat /var/lib/bke-operator/replaced/etc/motd.*").stdout == "edit\n"

    leak = {"name": "leak", "check": "false", "apply": "cat /etc/agent/token; exit 3"}
    host.sh(deb("clock", "1", "mkdir etc; echo packaged >etc/clock.conf"))
    bad = profile(fleet, sysctls={"vm.max_map_count": 7, "vm.swappiness": 3}, scripts=[leak])
    bad["spec"]["packages"].append("clock")
    bad["spec"]["files"].append({"path": "/etc/clock.conf", "content": "ours"})
    real.apply(bad)
    message = fleet.reach(host.name, "UpdateFailed")["message"]
    assert "script leak has failed: ***" in message and "exit code 3" in message
    assert host.sh(SHOW).stdout.startswith("262144\n")
    left = host.sh("cat /etc/sysctl.d/*; grep ^setting /var/lib/bke-operator/journal").stdout
    assert "swappiness" not in left and host.sh("cat /etc/clock.conf").stdout == "packaged\n"

    bad = profile(fleet)
    bad["spec"]["files"][0]["content"] = "poison"
    real.apply(bad)
    fleet.reach(host.name, "UpdateFailed", "reader does not restart")
    assert host.sh("systemctl is-active reader").stdout == "active\n"

    fleet.kubectl("delete", "bhp", "gpu")
    assert updates(fleet, host, 5)["result"] == "Succeeded"
    until(lambda: (host.sh(SHOW).stdout, max_pods(fleet, host)) == (PLAIN, "110"))
    assert host.sh("cat /run/seen").stdout == "the host's own\n" and installed(host, "tool") == [
        "1"
    ]
    assert "log_line_size" not in host.sh("cat /etc/containerd/config.toml").stdout
    assert other.sh(SHOW).stdout == PLAIN and not fleet.history(other.name, "Update")
    assert "DrainNode" not in dict(fleet.events())
    said = fleet.kubectl("get", "bn,bhp,events", "-o", "json").stdout
    assert TOKEN not in said + planned.stdout + real.operator_log()


def test_a_new_host_joins_with_its_profile_keeps_it_over_reboots_and_loses_it_on_reset(real, fleet):
    host = prepared(real.fresh_host())
    ordered = {"name": "first", "check": "test -e /first", "apply": "! pgrep kubelet; touch /first"}
    early = fleet.profile("early", scripts=[ordered], disruption="Reboot")
    real.apply(profile(fleet), early, fleet.bkenode(host, **GPU))
    host.await_reboot()
    fleet.reach(host.name, "Ready")
    host.sh("test -e /first")
    assert has_it(fleet, host)

    early["spec"]["files"] = [{"path": "/etc/default/grub.d/x.cfg", "content": "x"}]
    real.apply(early)
    fleet.reach(host.name, "Ready", "a reboot")
    fleet.annotate(host.name, "bke.bocloud.com/update=")
    host.await_reboot()
    assert updates(fleet, host, 1)["result"] == "Succeeded" and has_it(fleet, host)
    until(lambda: "DrainNode" in dict(fleet.events()))

    fleet.delete(host.name)
    assert host.sh(SHOW).stdout == PLAIN and is_bare(host)
