"""Changes that leave a Node Ready and break what Pods need. Each stops at its first worker."""

import json

import pytest

from bke_operator.api import names
from bke_operator.sandbox.podnet import CONFIG_PATH
from tests.support import until
from tests.support.dns import resolving
from tests.support.hosts import serving
from tests.support.packages import deb, installed
from tests.support.workers import Fleet, deployment, lowest_ready, pod_spec, ready_pods

PASSWORD = "the-registrys-own-password"
FLAVOUR = "/etc/app/flavour"
NO_SSH = "-p tcp --dport 22 -j REJECT --reject-with tcp-reset"
TYPO = {"cniVersion": "1.0.0", "name": "first", "plugins": [{"type": "brigde"}]}


@pytest.fixture(scope="module")
def workers(real):
    """Two workers with DNS, which have pulled an image from a registry that asks for a login."""
    with (
        Fleet.of(real) as fleet,
        resolving(real),
        serving(real, "registry", f"--login=robot:{PASSWORD}") as registry,
    ):
        fleet.hosts = [real.host(number) for number in (7, 8)]
        fleet.registry = {
            "host": "registry.example",
            "mirrors": [registry["url"]],
            "ca": registry["ca"],
            "credentialsSecretRef": {"name": "robot"},
        }
        real.apply(fleet.secret("robot", {"username": "robot", "password": PASSWORD}))
        fleet.patch_cluster(registries=[fleet.registry])
        fleet.configure(labels=[{"key": "fleet", "value": fleet.name}])
        for host in fleet.hosts:
            host.write(FLAVOUR, "plain\n")
        fleet.join(*fleet.hosts)
        agent = pod_spec(nodeSelector={"fleet": fleet.name})
        agent["containers"][0]["image"] = "registry.example/agent:1"
        real.apply(deployment(fleet, "agent", 0, agent, "DaemonSet"))
        until(lambda: len(ready_pods(fleet, "agent")) == 2, 120)
        yield fleet
    for host in fleet.hosts:
        real.sandbox.host(host.number).discard()


@pytest.fixture
def fleet(real, workers):
    yield workers
    workers.patch_cluster(registries=[workers.registry])
    workers.kubectl("delete", "bhp,deployments", "--all", "--cascade=foreground")
    real.cli("status", "-n", workers.name, "--wait", "--timeout=120")


def serve_web(fleet, **timing):
    """Run four Pods whose readiness probe reads a file of their host."""
    spec = pod_spec(nodeSelector={"fleet": fleet.name})
    spec["volumes"] = [{"name": "app", "hostPath": {"path": "/etc/app"}}]
    spec["containers"][0] |= {
        "volumeMounts": [{"name": "app", "mountPath": "/etc/app", "readOnly": True}],
        "readinessProbe": {"exec": {"command": ["grep", "-q", "plain", FLAVOUR]}, **timing},
    }
    web = deployment(fleet, "web", 4, spec)
    spread = {"maxSkew": 1, "topologyKey": "kubernetes.io/hostname"}
    spread |= {"whenUnsatisfiable": "ScheduleAnyway", "labelSelector": web["spec"]["selector"]}
    spec["topologySpreadConstraints"] = [spread]
    fleet.lab.apply(web)
    until(lambda: len(ready_pods(fleet, "web")) == 4, 120)


def stops_at_the_first(fleet, *changes):
    """Ask for the update of both. Return the message of the one that got it and lost it again."""
    first, spared = (host.name for host in fleet.hosts)
    earlier, before = fleet.history(first, "Update"), fleet.history(spared, "Update")
    if changes:
        fleet.lab.apply(*changes)
    until(lambda: all(fleet.condition(n, "UpToDate")["status"] == "False" for n in (first, spared)))
    asked = fleet.lab.cli("update", "--all", "-n", fleet.name, check=False)
    assert asked.returncode == 1, asked.stderr
    message = fleet.reach(first, "UpdateFailed", "The previous files are back")["message"]
    until(lambda: fleet.history(first, "Update")[-1:] != earlier[-1:])
    assert fleet.history(first, "Update")[-1]["result"] == "RolledBack"
    assert not [
        each
        for each in fleet.history(spared, "Update")
        if each not in before and each["result"] != "Cancelled"
    ]
    return message


def test_diagnose_tries_all_that_a_pod_needs_with_a_pod_that_is_restricted(real, fleet):
    said = real.cli("diagnose", fleet.hosts[0].name).stdout
    [line] = [line for line in said.splitlines() if line.startswith("A Pod can: ")]
    assert set(line.removeprefix("A Pod can: ").split(", ")) == {
        *("get an address", "start a container", "reach a Pod on another Node", "resolve a name"),
        *("be reached from the API server", "have its logs read", "pull from registry.example"),
    }, said.partition("---")[0]
    labels = real.get("namespace", names.PROOF_NAMESPACE)["metadata"]["labels"]
    assert labels["pod-security.kubernetes.io/enforce"] == "restricted"
    assert not real.get("pods", None, names.PROOF_NAMESPACE)


@pytest.mark.parametrize("disruption", ["None", pytest.param("Drain", marks=pytest.mark.chaos)])
def test_a_file_that_fails_a_probe_with_default_timing_reaches_one_worker(fleet, disruption):
    serve_web(fleet)
    bad = {"path": FLAVOUR, "content": "poison"}
    with lowest_ready(fleet, "web") as lowest:
        message = stops_at_the_first(
            fleet, fleet.profile("bad", files=[bad], disruption=disruption)
        )
    assert f"Deployment {fleet.name}/web" in message and lowest() >= 1
    assert [host.sh(f"cat {FLAVOUR}").stdout for host in fleet.hosts] == ["plain\n"] * 2
    until(lambda: len(ready_pods(fleet, "web")) == 4)


@pytest.mark.parametrize(
    "line", ["PermitRootLogin no", pytest.param("AllowUsers other", marks=pytest.mark.chaos)]
)
def test_a_file_that_locks_us_out_is_named_and_reaches_one_worker(fleet, line):
    path = "/etc/ssh/sshd_config.d/00-hardening.conf"
    locking = {"path": path, "content": f"{line}\n", "restart": ["ssh"]}
    message = stops_at_the_first(fleet, fleet.profile("hard", files=[locking]))
    assert f"No new login works after the change of file {path}" in message
    for host in fleet.hosts:
        host.sh(f"test ! -e {path}; ! ls /etc/systemd/system/bke-operator-undo.service")


def test_a_host_that_has_cut_every_login_off_undoes_that_by_itself(fleet):
    path = "/etc/cut-off"
    unit = "[Service]\nType=oneshot\nRemainAfterExit=yes\n"
    unit += f"ExecStart=sh -c 'iptables -F INPUT; ! test -e {path} || iptables -A INPUT {NO_SSH}'\n"
    for host in fleet.hosts:
        host.write("/etc/systemd/system/wall.service", unit)
        host.sh("systemctl start wall")
    wall = {"path": path, "content": "x", "restart": ["wall"]}
    assert f"file {path}" in stops_at_the_first(fleet, fleet.profile("hard", files=[wall]))
    for host in fleet.hosts:
        host.sh(f"test ! -e {path}; ! iptables -C INPUT {NO_SSH}")
    assert "Undo an update" in fleet.hosts[0].sh("journalctl -u bke-operator-undo").stdout


@pytest.mark.parametrize("wrong", ["login", pytest.param("mirror", marks=pytest.mark.chaos)])
def test_a_registry_from_which_nothing_can_be_pulled_reaches_one_worker(real, fleet, wrong):
    real.apply(fleet.secret("typo", {"username": "robot", "password": "a-mistyped-password"}))
    changed = {
        "login": {"credentialsSecretRef": {"name": "typo"}},
        "mirror": {"mirrors": [f"{fleet.registry['mirrors'][0].rpartition(':')[0]}:1"]},
    }
    fleet.patch_cluster(registries=[fleet.registry | changed[wrong]])
    message = stops_at_the_first(fleet)
    assert "cannot pull from registry.example" in message and "mistyped" not in message


BREAKING = {
    "reach a Pod on another Node": {"sysctls": {"net.ipv4.conf.eth0.forwarding": 0}},
    "brigde": {
        "files": [
            {"path": CONFIG_PATH.replace("10-sandbox", "05-first"), "content": json.dumps(TYPO)}
        ]
    },
    "containerd": {"files": [{"path": "/etc/containerd/conf.d/x.toml", "content": "[broken\n"}]},
}


@pytest.mark.parametrize(
    "said",
    [
        "reach a Pod on another Node",
        "containerd",
        pytest.param("brigde", marks=pytest.mark.chaos),
    ],
)
def test_a_profile_under_which_no_new_pod_would_work_reaches_one_worker(real, fleet, said):
    assert said in stops_at_the_first(fleet, fleet.profile("bad", **BREAKING[said]))
    assert len(ready_pods(fleet, "agent")) == 2


def test_a_script_that_prints_the_registrys_password_gives_it_to_nobody(real, fleet):
    leak = {"name": "leak", "check": "false", "apply": f"echo login {PASSWORD} refused; exit 3"}
    assert "login *** refused" in stops_at_the_first(fleet, fleet.profile("bad", scripts=[leak]))
    said = fleet.kubectl("get", "bn,bc,bkerollouts,events", "-o", "json").stdout
    said += real.cli("diagnose", fleet.hosts[0].name, check=False).stdout
    assert PASSWORD not in said + real.operator_log()


def test_a_package_that_fails_a_probe_is_installed_once_and_the_app_keeps_serving(real, fleet):
    first, spared = fleet.hosts
    serve_web(fleet, periodSeconds=1)
    for host in fleet.hosts:
        host.sh(f"{deb('lib', '1')} dpkg -i /srv/main/*.deb")
        host.sh(deb("lib", "2", postinst=f"echo poison >{FLAVOUR}"))
    with lowest_ready(fleet, "web") as lowest:
        assert real.cli("patch", "--all", "-n", fleet.name, check=False).returncode == 1
        until(lambda: len(ready_pods(fleet, "web")) == 4, 120)
    assert [installed(host, "lib") for host in fleet.hosts] == [["2"], ["1"]] and lowest() >= 3
    assert f"Deployment {fleet.name}/web" in fleet.status(first.name)["message"]
    assert [bool(fleet.node(h.name)["spec"].get("unschedulable")) for h in fleet.hosts] == [
        True,
        False,
    ]

    for host in fleet.hosts:
        host.sh(deb("lib", "3", postinst=f"echo plain >{FLAVOUR}"))
    first.write(FLAVOUR, "plain\n")
    fleet.annotate(first.name, f"{names.RETRY}=")
    until(lambda: installed(spared, "lib") == ["3"], 120)


@pytest.mark.chaos
def test_a_rebooted_worker_gets_its_pods_back_only_once_their_network_is_there(real, fleet):
    host = fleet.hosts[0]
    wall = "FORWARD -j DROP"
    unit = f"[Service]\nExecStart=iptables -I {wall}\n[Install]\nWantedBy=multi-user.target\n"
    host.write("/etc/systemd/system/late.service", unit)
    host.sh("systemctl enable late")
    fleet.annotate(host.name, f"{names.REBOOT}=")
    host.await_reboot()
    fleet.reach(host.name, "Rebooting", "cannot reach a Pod on another Node")
    assert fleet.node(host.name)["spec"]["unschedulable"]
    host.sh(f"systemctl disable late; iptables -D {wall}")
    fleet.reach(host.name, "Ready")
    assert not fleet.node(host.name)["spec"].get("unschedulable")


def test_a_new_host_whose_firewall_rejects_pods_is_not_ready_and_gets_none(real, fleet):
    host = real.fresh_host()
    rules = ["FORWARD", "INPUT -p tcp --dport 10250"]  # as firewalld's default zone has them
    reject = "-j REJECT --reject-with icmp-host-prohibited"
    host.sh("\n".join(f"iptables -I {rule} {reject}" for rule in rules))
    real.apply(fleet.bkenode(host))
    message = fleet.reach(host.name, "BootStrapFailed", "firewall")["message"]
    for failed in ("reach a Pod on another", "be reached from the API", "have its logs read"):
        assert failed in message
    until(lambda: names.UNPROVED_TAINT in str(fleet.node(host.name)["spec"]["taints"]))

    host.sh("\n".join(f"iptables -D {rule} {reject}" for rule in rules))
    fleet.annotate(host.name, f"{names.RETRY}=")
    fleet.reach(host.name, "Ready")
    assert fleet.condition(host.name, "Proved")["status"] == "True"
    until(lambda: names.UNPROVED_TAINT not in str(fleet.node(host.name)["spec"].get("taints")))
    fleet.delete(host.name)


@pytest.mark.chaos
def test_a_host_that_is_abandoned_alive_gets_no_second_writer_beside_it(real, fleet):
    host = real.fresh_host()
    fleet.join(host)
    db = deployment(fleet, "db", 1, pod_spec(host.name), "StatefulSet")
    real.apply(db)
    [pod] = until(lambda: ready_pods(fleet, "db"))
    host.sh("systemctl stop kubelet")
    fleet.annotate(host.name, f"{names.ABANDON_HOST}=true")
    fleet.delete(host.name, wait=False)
    until(lambda: "The host still answers" in fleet.status(host.name)["message"], 120)
    assert real.get("pods", "db-0", fleet.name)["metadata"]["uid"] == pod["metadata"]["uid"]
    host.power_off()
    fleet.gone(host.name)
    fleet.kubectl("delete", "statefulset", "db")
