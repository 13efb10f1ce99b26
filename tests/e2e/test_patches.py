"""Patching real hosts from repositories on their own disks."""

import csv
import json

import pytest

from bke_operator.api import names
from tests.support import until
from tests.support.packages import SLOW, deb, installed, make_like_rhel, rpm
from tests.support.workers import Fleet


def patched(fleet, host, count=1):
    return until(lambda: fleet.history(host.name, "Patch")[count - 1 :], 180)[-1]


def test_three_hosts_are_patched_behind_a_canary_and_a_failing_package_stops_that(real):
    with Fleet.of(real, rollout={"canary": {"count": 1, "soakSeconds": 3}}) as fleet:
        canary, *others = hosts = [real.fresh_host() for _ in range(3)]
        old = "".join(deb(name, "1") for name in ("openssl3", "editor", "kubectl"))
        new = deb("openssl3", "2", postinst=SLOW, suite="security") + deb("editor", "2")
        for host in hosts:
            host.sh(f"{old} dpkg -i /srv/main/*.deb; {new + deb('kubectl', '2', suite='security')}")
        canary.sh("touch /run/hold /run/reboot-required")
        fleet.join(*hosts)
        fleet.patch_cluster(patchPolicy="Security")

        until(lambda: not canary.sh("test -e /run/installing", check=False).returncode, 120)
        assert fleet.node(canary.name)["spec"]["unschedulable"]
        assert fleet.status(others[0].name)["host"]["patches"] == {"all": 2, "security": 1}
        real.stop_operator(kill=True)
        canary.sh("pkill -KILL -x timeout; pkill -KILL -f '^sshd: root' || true; rm /run/hold")
        real.start_operator()
        canary.await_reboot()
        entries = [patched(fleet, host) for host in hosts]
        assert [each["packages"] for each in entries] == [["openssl3 1 -> 2"]] * 3
        assert ["Rebooted" in each["message"] for each in entries] == [True, False, False]
        assert entries[0]["startedAt"] < entries[1]["startedAt"] <= entries[2]["startedAt"]
        for host in hosts:
            assert installed(host, "openssl3", "editor", "kubectl") == ["2", "1", "1"]
            assert host.sh("cat /installed").stdout == "done\n"
        shown = json.loads(real.cli("history", canary.name, "-o", "json").stdout)["operations"]
        assert shown[-1]["packages"] == ["openssl3 1 -> 2"]

        real.cli("patch", canary.name)
        assert patched(fleet, canary, 2)["result"] == "Unchanged"

        fleet.patch_cluster(patchPolicy="Never")
        for host in hosts:
            host.sh(
                deb("editor", "3", postinst="[ -e /mended ] || { echo no room for a font; false; }")
            )
        asked = real.cli("patch", "--all", "-n", fleet.name, check=False)
        assert asked.returncode == 1
        message = fleet.reach(canary.name, "PatchFailed")["message"]
        assert (
            "no room for a font" in message and "dpkg: error processing package editor" in message
        )
        fleet.reach(others[0].name, "Ready", f"it has failed on {canary.name}")
        failed = patched(fleet, canary, 3)["rollout"]
        like = real.cli("patch", "--all", "-n", fleet.name, "--like", failed, check=False)
        assert like.returncode == 1 and f"has not succeeded on {canary.name}" in like.stderr
        real.cli("patch", canary.name, "--dry-run")  # which runs apt again
        canary.sh("grep 'no room for a font' /var/lib/bke-operator/packages.failed.log")
        assert [installed(host, "editor") for host in others] == [["1"], ["1"]]
        assert not fleet.node(canary.name)["spec"].get("unschedulable")

        for host in hosts:
            host.sh("touch /mended")
        fleet.annotate(canary.name, f"{names.RETRY}=")
        assert patched(fleet, others[1], 2)["packages"] == ["editor 1 -> 3"]
        assert patched(fleet, canary, 4)["packages"] == ["editor unfinished -> 3"]
        assert [installed(host, "kubectl") for host in hosts] == [["1"]] * 3


def test_dnf_installs_a_profiles_package_patches_and_says_why_it_fails(real, cluster):
    host = real.fresh_host()
    make_like_rhel(real, host)
    host.sh(rpm("tool", "1") + rpm("kubectl", "1") + "rpm -i /srv/rpms/noarch/kubectl*")
    real.apply(cluster.profile("tools", packages=["tool"]))
    cluster.join(host)
    host.sh(rpm("tool", "2") + rpm("kubectl", "2"))
    real.cli("patch", host.name)
    assert patched(cluster, host)["packages"] == ["tool.noarch 1-1 -> 2-1"]
    assert host.sh("rpm -q tool kubectl").stdout.split() == [
        "tool-2-1.noarch",
        "kubectl-1-1.noarch",
    ]

    host.sh(f"cp -r /srv/rpms /srv/preferred; {rpm('tool', '2.1')}")
    preferred = "[preferred]\nname=p\nbaseurl=file:///srv/preferred\ngpgcheck=0\npriority=1\n"
    host.write("/etc/yum.repos.d/preferred.repo", preferred)
    real.cli("patch", host.name)
    assert patched(cluster, host, 2)["result"] == "Unchanged"

    host.sh("rm /etc/yum.repos.d/preferred.repo")
    host.sh(rpm("tool", "3", pre='error("not today")'))
    said = real.cli("patch", host.name, check=False)
    assert said.returncode == 1 and "dnf says: Error in PREIN scriptlet" in said.stderr
    assert cluster.reach(host.name, "PatchFailed")["host"]["patches"]["all"] == 1


@pytest.mark.parametrize("manager", ["apt", "dnf"])
def test_a_patch_month(real, cluster, manager):
    """A canary, newer builds, the rest with the canary's versions, and the auditor's query."""
    canary, stale = hosts = [real.fresh_host() for _ in range(2)]
    publish, suffix, release = (deb, "", "") if manager == "apt" else (rpm, ".noarch", "-1")
    install = "dpkg -i /srv/main/*.deb" if manager == "apt" else "rpm -i /srv/rpms/noarch/*"
    for host in hosts:
        if manager == "dnf":
            make_like_rhel(real, host)
        host.sh("".join(publish(name, "1") for name in ("ssl", "ceph-osd", "editor")) + install)
        host.sh(publish("ssl", "2" if host is not stale else "1.5") + publish("ceph-osd", "2"))
    cluster.join(*hosts)

    def patch(*words, **options):
        return real.cli("patch", "-n", cluster.name, *words, **options)

    patch(canary.name, "--exclude", "ceph-*")
    first = patched(cluster, canary)
    for host in hosts:
        host.sh(publish("ssl", "3") + publish("editor", "2"))
    stopped = patch("--all", "--like", first["rollout"], check=False)
    assert stopped.returncode == 1 and f"versions that {canary.name} got" in stopped.stderr
    assert not cluster.node(stale.name)["spec"].get("unschedulable")
    stale.sh(publish("ssl", "2"))
    preview = json.loads(
        patch(stale.name, "--like", first["rollout"], "--dry-run", "-ojson").stdout
    )
    assert [(p["package"], p["new"]) for p in preview["workers"][0]["packages"]] == [
        (f"ssl{suffix}", f"2{release}")
    ]
    real.cli("rollout", "retry", "-n", cluster.name)
    patched(cluster, stale)

    audit = real.cli("history", "-n", cluster.name, "--since=1d", "--package=*", "-ocsv").stdout
    rows = list(csv.DictReader(audit.splitlines()))
    assert sorted((r["name"], r["package"], r["from"], r["to"], r["result"]) for r in rows) == [
        (name, f"ssl{suffix}", f"1{release}", f"2{release}", "Succeeded")
        for name in sorted(host.name for host in hosts)
    ]
    assert all(row["requestedBy"] and row["rollout"] for row in rows)
    assert cluster.status(stale.name)["host"]["patches"]["all"] == 3
    assert f"ssl{suffix} 1{release} -> 2{release}" in real.operator_log()


def test_what_trips_a_patch_on_a_lived_in_host(real, cluster):
    """A hold, a conflict, an automatic package, a killed dpkg, a stopped runtime, a dead mirror."""
    host = real.fresh_host()
    old = "".join(deb(name, "1") for name in ("held", "clash", "victim", "dep"))
    host.sh(f"""
        {old} dpkg -i /srv/main/*.deb; apt-mark hold held; apt-mark auto dep
        {deb("held", "2", suite="security")}
        {deb("clash", "2", "echo 'Breaks: victim' >>DEBIAN/control", suite="security")}
        {deb("dep", "2", postinst="systemctl stop containerd")}
        {deb("cut", "1", postinst="[ -e /cut ] || { touch /cut; kill -9 $PPID; }")}
        dpkg -i /srv/main/cut_1.deb || true
    """)
    assert host.sh("ls /var/lib/dpkg/updates").stdout
    cluster.join(host)
    cluster.patch_cluster(driftCheckSeconds=2)
    counts = until(lambda: cluster.status(host.name).get("host", {}).get("patches"), 60)
    cluster.patch_cluster(driftCheckSeconds=3600)
    assert (counts["all"], counts["heldBack"]) == (1, ["clash", "held"])

    real.cli("patch", host.name)
    assert "Held back: clash, held." in patched(cluster, host)["message"]
    assert installed(host, "held", "clash", "dep") == ["1", "1", "2"]
    assert "dep" in host.sh("apt-mark showauto; dpkg --audit").stdout.split()
    host.sh("systemctl is-active containerd; dpkg -s cut | grep 'ok installed'")

    host.sh("echo 'deb [trusted=yes] http://127.0.0.1:9/sec ./' >/etc/apt/sources.list.d/dead.list")
    said = real.cli("patch", host.name, check=False)
    assert said.returncode == 1 and "127.0.0.1:9/sec" in said.stderr
    assert cluster.status(host.name)["host"]["patches"].keys() == {"heldBack", "problem"}
