"""Whole roles as profiles, and hooks around a drain, on real hosts."""

import json

import yaml

from bke_operator.api import names
from tests.support import hosts, until
from tests.support.docs import ROOT, files
from tests.support.packages import deb, installed
from tests.support.workers import Fleet

PAGE = ROOT / "docs/tasks/convert-an-ansible-role.md"
CHRONY = """
mkdir -p lib/systemd/system
printf '%s\\n' [Service] 'ExecStart=sleep 9999' [Install] WantedBy=multi-user.target \\
  >lib/systemd/system/chrony.service
"""
SHOW = """
id -nG admin; cd /home/admin; stat -c '%U %a' .ssh/authorized_keys .config; cat .config/rack
findmnt -no FSTYPE /scratch; systemctl is-active chrony; sshd -T | grep ^passwordauth
ls /etc/cron.daily/mlocate /etc/sudoers.d/admin; dpkg-query -W -f '${db:Status-Status}' snapd
"""


def shown(host):
    return host.sh(f"set +e; {SHOW}", check=False).stdout


def updated(fleet, host, count):
    return until(lambda: fleet.history(host.name, "Update")[count - 1 :], 120)[-1]


def test_the_manuals_role_lasts_through_a_reboot_and_drift_and_is_undone(real, cluster):
    host = real.fresh_host()
    host.sh(f"""
        {deb("chrony", "9", CHRONY)} {deb("snapd", "1")} dpkg -i /srv/main/snapd*
        mkdir -p /etc/cron.daily /root/.ssh; echo old >/etc/cron.daily/mlocate
        ssh-keygen -qt ed25519 -N '' -f /key; cp /key.pub /root/.ssh/authorized_keys
    """)
    real.apply(cluster.secret("key", {"ssh-privatekey": host.sh("cat /key").stdout}))
    cluster.join(host, password=None, credentialsSecretRef={"name": "key"})
    before, role = shown(host), yaml.safe_load(files(PAGE)["node.yaml"])
    role["spec"]["users"][0]["sshKeys"].append(host.sh("cat /key.pub").stdout)
    role = cluster.profile("node", **role["spec"])
    real.apply(role)
    cluster.reach(host.name, "Ready", "there is no value rack")
    cluster.kubectl("label", "bn", host.name, "rack=r7")
    planned = real.cli("plan", "-n", cluster.name, check=False).stdout
    assert f"+r7 {host.ip}" in planned and "user admin" in planned, planned

    real.cli("update", host.name)
    wanted = (
        f"admin sudo\nadmin 600\nadmin 755\nr7 {host.ip}\ntmpfs\nactive\n"
        "passwordauthentication no\n/etc/sudoers.d/admin\n"
    )
    assert shown(host) == wanted
    real.cli("reboot", host.name)
    host.await_reboot()
    assert shown(host) == wanted

    host.sh("""
        gpasswd -d admin sudo; chown root /home/admin/.config/rack; systemctl disable --now chrony
        sed -i 1d /home/admin/.ssh/authorized_keys; umount /scratch; touch /etc/cron.daily/mlocate
        dpkg -i /srv/main/snapd*
    """)
    cluster.patch_cluster(updatePolicy="Auto", driftCheckSeconds=2)
    assert updated(cluster, host, 2)["reason"] == "Drift"
    cluster.patch_cluster(driftCheckSeconds=3600)
    assert shown(host) == wanted
    assert host.sh("wc -l </home/admin/.ssh/authorized_keys").stdout == "2\n"

    bad = json.loads(json.dumps(role))
    bad["spec"]["files"][0]["content"] = "admin is the boss\n"
    bad["spec"] |= {"users": [{"name": "other"}], "services": []}
    del bad["spec"]["files"][3:5]
    real.apply(bad)
    cluster.reach(host.name, "UpdateFailed", "/etc/sudoers.d/admin does not pass its validation")
    assert shown(host) == wanted and host.sh("id other", check=False).returncode

    cluster.kubectl("delete", "bhp", "node")
    assert updated(cluster, host, 4)["result"] == "Succeeded"
    assert host.sh("id admin || findmnt /scratch", check=False).returncode
    assert host.sh("cat /etc/cron.daily/mlocate /home/admin/.ssh/authorized_keys").stdout == "old\n"
    assert shown(host).splitlines()[-4:] == before.splitlines()[-4:] and installed(
        host, "snapd"
    ) == ["1"]


def test_taking_items_out_harms_nobody_else(real, cluster):
    """A user who has turned a folder into a link, their successor, and a package with no source."""
    host = real.fresh_host()
    host.sh(f"""
        {deb("tool", "1")} {deb("agent", "1")} dpkg -i /srv/main/agent*; rm /srv/main/agent*
        mkdir /secret; echo mine >/secret/key
    """)
    cluster.join(host)
    file = {"path": "/home/alice/own/key", "content": "hers", "owner": "alice"}
    spec = {"users": [{"name": "alice"}], "files": [file], "absentPackages": ["agent"]}
    real.apply(cluster.profile("p", **spec))
    real.cli("update", host.name)
    host.sh("runuser -u alice -- sh -c 'cd /home/alice; rm -r own; ln -s /secret own'")
    real.apply(cluster.profile("p", users=[{"name": "bob"}]))
    real.cli("update", host.name)
    assert host.sh("cat /secret/key; stat -c %U /home/alice /home/bob").stdout == (
        "mine\nUNKNOWN\nbob\n"
    )
    assert host.sh("dpkg -s agent | grep 'ok installed'", check=False).returncode


def test_what_trips_a_profile_on_a_lived_in_host(real, cluster):
    """A sorted sysctl, a line that overrides it, apt's lock, a pin, and units that cannot work."""
    host, ports = real.fresh_host(), "net.ipv4.ip_local_reserved_ports"
    host.sh(f"""
        {deb("tool", "1")} {deb("tool", "2")} dpkg -i /srv/main/tool_2.deb
        echo '{ports} = 9' >>/etc/sysctl.conf; ln -s /dev/null /etc/systemd/system/off.service
    """)
    cluster.join(host)
    unit = {"path": "/etc/systemd/system/off.service", "content": "[Service]\nExecStart=sleep 99\n"}
    spec = {"sysctls": {ports: "30000-32767,10250"}, "packages": ["tool=1"]}
    real.apply(cluster.profile("p", **spec, files=[unit]))
    cluster.reach(host.name, "Ready", "is masked on this host")
    host.sh("systemctl unmask off")
    real.apply(cluster.profile("p", **spec, files=[unit], services=[{"name": "off"}]))
    holding = "import fcntl, time; f = open('/var/lib/apt/lists/lock', 'w'); fcntl.lockf(f, 2)"
    host.sh(f'systemd-run -q -u apt-lock python3 -c "{holding}; time.sleep(999)"')
    real.cli("update", host.name, "--no-wait")
    log = "grep 'Could not get lock' /var/lib/bke-operator/packages.log"
    until(lambda: host.sh(log, check=False).stdout, 60)
    host.sh("systemctl stop apt-lock")
    cluster.reach(host.name, "UpdateFailed", "Give the unit an [Install] section")
    assert installed(host, "tool") == ["2"]
    assert f"\n{ports} = 9" in host.sh("cat /etc/sysctl.conf").stdout

    real.apply(cluster.profile("p", **spec))
    real.cli("update", host.name)
    host.sh("sysctl -q --system || true")
    assert host.sh(f"sysctl -n {ports}").stdout == "10250,30000-32767\n"
    assert real.cli("plan", "-n", cluster.name).returncode == 0
    real.cli("patch", host.name)
    assert installed(host, "tool") == ["1"]
    assert cluster.status(host.name)["host"]["patches"]["heldBack"] == ["tool"]
    cluster.delete(host.name)
    assert f"\n{ports} = 9" in host.sh("cat /etc/sysctl.conf").stdout


def test_hooks_and_a_receiver_hear_of_a_reboot(real, tmp_path):
    script = """
        test -e /approved || { echo ticket 7 is open; exit 75; }
        echo $BKE_HOOK $BKE_OPERATION $BKE_NODE_NAME $BKE_OS $BKE_ARCH >>/hooks
    """
    with hosts.serving(real, "bmc", tmp_path) as server, Fleet.of(real) as fleet:
        host, own = real.fresh_host(), {"configMap": "site", "key": "hook"}
        call = {"url": server["url"] + "/{name}/{operation}", "body": "{ip}"}
        call["credentialsSecretRef"] = {"name": "lb"}
        check = {"name": "env", "check": "test -s /env", "apply": "echo $BKE_NAME $BKE_OS >/env"}
        real.apply(
            fleet.object("ConfigMap", "site", data={"hook": script}),
            fleet.secret("lb", {"token": "t"}),
            fleet.secret("chat", {"url": f"{server['url']}/T0KEN"}),
            fleet.profile("p", scripts=[check]),
        )
        fleet.patch_cluster(
            hooks={"preDrain": [own], "postReturn": [own, {"http": call}]},
            notify=[{"urlSecretRef": {"name": "chat"}}],
        )
        fleet.join(host)
        in_maintenance = fleet.bkenode(host, maintenance=True)
        planned = real.cli("plan", "-f", "-", stdin=json.dumps(in_maintenance), check=False)
        assert f"{host.name}: preDrain site/hook, postReturn site/hook, postRet" in planned.stdout
        fleet.annotate(host.name, f"{names.REBOOT}=")
        fleet.reach(host.name, "Rebooting", "Hook site/hook says not yet: ticket 7 is open.")
        node = fleet.node(host.name)
        assert not node["spec"].get("unschedulable")
        assert "MaintenancePlanned" in [each["type"] for each in node["status"]["conditions"]]
        host.sh("touch /approved")
        host.await_reboot()
        until(lambda: "RolloutEnded" in (tmp_path / "calls").read_text(), 120)

        assert host.sh("cat /env /hooks").stdout.splitlines() == [
            f"{host.name} debian",
            *(f"{stage} Reboot {host.name} debian amd64" for stage in ("PreDrain", "PostReturn")),
        ]
        begun, called, ended = map(json.loads, (tmp_path / "calls").read_text().splitlines())
        assert called[:3] == [f"/{host.name}/Reboot", host.ip, "Bearer t"]
        assert "has begun" in json.loads(begun[1])["text"] and ended[0] == "/T0KEN"
        kinds = {each["type"] for each in fleet.node(host.name)["status"]["conditions"]}
        assert "Ready" in kinds and not any("Maint" in k or "Drain" in k for k in kinds)
        assert "T0KEN" not in real.operator_log()
