"""Previewing, staging and steering rollouts of fake nodes, on a real API server."""

import json
from contextlib import contextmanager

import pytest

from bke_operator.api import names
from bke_operator.manifests.rbac import WORKLOAD_ACCOUNT
from bke_operator.sandbox.local.network import LOOPBACK
from bke_operator.sandbox.settings import free_port_block
from tests.support import until
from tests.support.invoking import invoke
from tests.support.prometheus import prometheus
from tests.support.workers import budget, deployment, pod_spec, ready_pods

ZONE = "topology.kubernetes.io/zone"
OLD = "v1.33.4"
CRITICAL = {"priorityClassName": "system-node-critical"}
SPREAD = {
    **{
        "maxSkew": 1,
        "topologyKey": "kubernetes.io/hostname",
        "whenUnsatisfiable": "ScheduleAnyway",
    },
    **{"labelSelector": {"matchLabels": {"app": "web"}}, "matchLabelKeys": ["pod-template-hash"]},
}


@pytest.fixture
def fleet(fake_cluster):
    fake_cluster.configure(labels=[{"key": "fleet", "value": fake_cluster.name}])
    return fake_cluster


def cli(fleet, *args):
    return invoke(fleet.lab, *args, "-n", fleet.name, check=False)


def planned(fleet, *args):
    done = cli(fleet, "plan", "-o", "json", *args)
    assert done.returncode == 2, done.stderr
    return json.loads(done.stdout)["clusters"][0]


def manifest(fleet, folder, **spec):
    path = folder / "cluster.yaml"
    path.write_text(
        json.dumps(fleet.object("BKECluster", fleet.name, names.API_VERSION, spec=spec))
    )
    return path


def upgrade(fleet):
    return {"clusterConfig": {"cluster": {"kubernetesVersion": str(fleet.lab.release)}}}


def stored(fleet):
    objects = fleet.lab.get("bn", None, fleet.name) + fleet.lab.get("bc", None, fleet.name)
    return [(each["metadata"].get("annotations"), each["spec"]) for each in objects]


@contextmanager
def watching_cordons(fleet, log):
    """Gives a function for each set of Nodes that has been cordoned at one time, in order."""

    def states():
        cordoned, found = set(), []
        for name, value in (line.split("=") for line in log.read_text().split()):
            cordoned = cordoned | {name} if value else cordoned - {name}
            found.append({each.removeprefix(f"{fleet.name}-") for each in cordoned})
        return found

    shown = '-ojsonpath={.metadata.name}={.spec.unschedulable}{"\\n"}'
    watch = ("kubectl", "get", "nodes", "--watch", f"-lfleet={fleet.name}", shown)
    with log.open("w") as output, fleet.lab.popen(*watch, stdout=output) as watcher:
        try:
            until(log.read_text)
            yield states
        finally:
            watcher.kill()


def test_sixty_workers_go_by_zone_behind_a_canary_in_the_order_of_the_plan(fleet, tmp_path):
    lab, workers, soak = fleet.lab, [f"n{number:02}" for number in range(60)], 8
    zone = {name: f"zone-{number % 3}" for number, name in enumerate(workers)}
    fleet.configure(kubernetesVersion=OLD)
    lab.create(*(fleet.bkenode(n, labels=[{"key": ZONE, "value": zone[n]}]) for n in workers))
    assert cli(fleet, "status", "--wait").returncode == cli(fleet, "plan").returncode == 0

    staged = {"maxUnavailable": "10%", "rollout": {"canary": {"soakSeconds": soak}}}
    before = stored(fleet)
    steps = planned(fleet, "-f", manifest(fleet, tmp_path, **staged, **upgrade(fleet)))["steps"]
    assert stored(fleet) == before
    assert [step["wave"] for step in steps[:8]] == [1, 2, 2, 2, 2, 2, 2, 3] and steps[0]["canary"]
    assert steps[9]["changes"] == [{"field": "kubelet", "old": OLD, "new": str(lab.release)}]

    with watching_cordons(fleet, tmp_path / "log") as states:
        fleet.patch_cluster(**staged, **upgrade(fleet))
        soaking = fleet.reach("n01", "Ready", "the canary (n00) soaks until")["message"]
        lab.restart_operator(kill=True)
        until(lambda: len(set().union(*states())) > 25, 120)
        lab.restart_operator(kill=True)
        assert cli(fleet, "status", "--wait").returncode == 0
        seen = states()
    assert max(len({zone[name] for name in each}) for each in seen) == 1
    assert 1 < max(map(len, seen)) <= 6 and len(set().union(*seen)) == 60

    operations = json.loads(cli(fleet, "history", "-o", "json").stdout)["operations"]
    began = {each["name"]: each["startedAt"] for each in operations if each["operation"] != "Join"}
    times = [began[step["worker"]] for step in steps]
    assert times == sorted(times)
    assert times[1] >= soaking.partition("soaks until ")[2][:20] > times[0]
    assert cli(fleet, "plan").returncode == 0


def test_a_plan_shows_values_and_costs_and_what_waits_for_a_request(fleet, tmp_path):
    fleet.join("a")
    kubelet = {"clusterConfig": {"cluster": {"kubelet": {"extraArgs": {"max-pods": 50}}}}}
    path = manifest(fleet, tmp_path, **kubelet)
    text = cli(fleet, "plan", "-f", path).stdout
    assert "`spec.clusterConfig.cluster.kubelet.extraArgs.max-pods: (none) -> 50`" in text
    assert "| Update (on request) | restart kubelet |" in text

    fleet.kubectl("apply", "-f", path)
    assert cli(fleet, "update", "a").returncode == 0
    assert cli(fleet, "plan", "-f", path).returncode == 0
    [gone] = planned(fleet, "-f", manifest(fleet, tmp_path))["changes"]
    assert (gone["old"], gone["new"]) == ("50", "")

    typo = cli(fleet, "plan", "-f", manifest(fleet, tmp_path, maxUnavailable="0%"))
    assert typo.returncode == 1 and "spec.maxUnavailable" in typo.stderr
    assert cli(fleet, "plan", "--no-such-option").returncode == 1


def test_reboot_cancel_and_history_by_name_and_by_selector(fleet):
    fleet.join("a", "b", "c")
    fleet.kubectl("label", "bn", "a", "b", "rack=1")
    assert cli(fleet, "reboot").returncode == cli(fleet, "reboot", "z").returncode == 1
    done = cli(fleet, "reboot", "-l", "rack=1")
    assert done.returncode == 0, done.stderr

    fleet.lab.apply(deployment(fleet, "db", 1, pod_spec(f"{fleet.name}-c")), budget(fleet, "db", 1))
    until(lambda: ready_pods(fleet, "db"))
    assert "not done yet" in cli(fleet, "reboot", "c", "--timeout=0.5").stderr
    fleet.reach("c", "Rebooting", "db-budget")
    cancelled = cli(fleet, "cancel", "--all")
    assert cancelled.returncode == 0 and "Cancel asked of c." in cancelled.stderr
    fleet.patch_cluster(drain={"timeoutSeconds": 1})
    failed = cli(fleet, "reboot", "c")
    assert failed.returncode == 1 and "c: Its drain did not end" in failed.stderr

    rows = [row.split() for row in cli(fleet, "history").stdout.splitlines() if "Reboot " in row]
    assert [(row[1], row[6]) for row in rows] == [
        *(("a", "Succeeded"), ("b", "Succeeded"), ("c", "Cancelled"), ("c", "GivenBack"))
    ]


def test_a_rehearsal_predicts_a_blocked_drain_and_a_pod_with_no_room(fleet, tmp_path):
    def sized(cpu, node=None):
        spec = pod_spec(node and f"{fleet.name}-{node}")
        spec["containers"][0] |= {"resources": {"requests": {"cpu": cpu}}}
        spec["containers"][0] |= {"env": [{"name": "TOKEN", "value": "c4n4ry"}]}
        return spec if node else spec | {"nodeSelector": {"fleet": fleet.name}}

    fleet.configure(kubernetesVersion=OLD)
    fleet.patch_cluster(drain={"timeoutSeconds": 3})
    fleet.join("a", kwok={"capacity": {"cpu": "2"}})
    fleet.join("b", kwok={"capacity": {"cpu": "8"}})
    fleet.lab.apply(
        *(deployment(fleet, "db", 1, sized("1", "a")), budget(fleet, "db", 1)),
        deployment(fleet, "big", 1, sized("6")),
        deployment(fleet, "web", 2, sized("0") | {"topologySpreadConstraints": [SPREAD]}),
        deployment(fleet, "agent", 0, sized("0") | CRITICAL, "DaemonSet"),
    )
    until(lambda: len(ready_pods(fleet, "web") + ready_pods(fleet, "agent")) == 4)
    until(lambda: ready_pods(fleet, "db") and ready_pods(fleet, "big"))
    fleet.kubectl("wait", "pdb/db-budget", "--for=jsonpath={.status.currentHealthy}=1")

    args = ("-n", fleet.name, "-f", manifest(fleet, tmp_path, **upgrade(fleet)), "-o", "json")
    done = fleet.lab.cli("plan", "--rehearse", *args, check=False)
    assert done.returncode == 2, done.stderr
    [plan] = json.loads(done.stdout)["clusters"]
    found, big, db = plan["rehearsal"], *(f"Deployment {fleet.name}/{n}" for n in ("big", "db"))
    assert "db-budget, which allows none" in plan["steps"][0]["blockers"][0]
    [blocked], [homeless] = found["blockedDrains"], found["noRoom"]
    assert blocked["worker"] == "a" and db in blocked["cause"] and "db-budget" in blocked["cause"]
    assert (homeless["workload"], homeless["while"]) == (big, "b")
    lowest = {each["workload"]: each["lowest"] for each in found["availability"]}
    assert (lowest[big], lowest[db], found["stalled"]) == (0, 1, "")
    assert f"Deployment {fleet.name}/web" in lowest

    fleet.patch_cluster(**upgrade(fleet))
    fleet.reach("a", "Ready", "did not end within 3 s")
    until(lambda: "Insufficient cpu" in fleet.kubectl("events").stdout)


def test_a_plan_lists_a_request_that_a_pause_holds(fleet):
    fleet.join("a")
    fleet.patch_cluster(pause=True)
    fleet.annotate("a", f"{names.REBOOT}=")
    until(lambda: "Reboot" in cli(fleet, "plan").stdout)
    [step] = planned(fleet)["steps"]
    assert (step["worker"], step["operation"]) == ("a", "Reboot") and "aused" in step["waits"]


def test_a_gate_reads_any_kind_and_says_which_right_it_lacks(fleet):
    gate = {"apiVersion": "v1", "kind": "ConfigMap", "namespace": fleet.name, "name": "freeze"}
    fleet.join("a")
    fleet.lab.apply(fleet.object("ConfigMap", "freeze", data={"on": "yes"}))
    fleet.patch_cluster(rollout={"gates": [gate | {"expression": 'self.data.on != "yes"'}]})
    fleet.annotate("a", f"{names.REBOOT}=")
    fleet.reach("a", "Ready", "Give that account the right to get it")
    account = f"--serviceaccount={WORKLOAD_ACCOUNT.namespace}:{WORKLOAD_ACCOUNT.name}"
    fleet.kubectl("create", "role", "gate", "--verb=get", "--resource=configmaps")
    fleet.kubectl("create", "rolebinding", "gate", "--role=gate", account)
    fleet.reach("a", "Ready", f"is false of ConfigMap {fleet.name}/freeze")
    fleet.lab.apply(fleet.object("ConfigMap", "freeze", data={"on": "no"}))
    until(lambda: len(fleet.status("a")["history"]) == 2)


def test_a_firing_alert_of_a_real_prometheus_holds_a_reboot(fleet, tmp_path):
    sandbox, address = fleet.lab.sandbox, f"{LOOPBACK}:{free_port_block()}"
    alert = {"alert": "ShopDown", "expr": "vector(1)", "labels": {"severity": "critical"}}
    known = {"record": "always", "expr": "vector(1)"}
    (rules := tmp_path / "rules").write_text(
        json.dumps({"groups": [{"name": "a", "rules": [alert, known]}]})
    )
    settings = {"global": {"evaluation_interval": "1s"}, "rule_files": [str(rules)]}

    def ask(query):
        fleet.patch_cluster(
            rollout={"gates": [{"prometheus": {"url": f"http://{address}", "query": query}}]}
        )

    fleet.join("a")
    ask("vector(1")
    fleet.annotate("a", f"{names.REBOOT}=")
    fleet.reach("a", "Ready", "cannot be evaluated: Cannot connect")
    with prometheus(tmp_path, address, settings):
        fleet.reach("a", "Ready", "Prometheus says: invalid parameter")
        host, port = address.split(":")
        until(
            lambda: "ShopDown" in sandbox.network.get(host, int(port), "/api/v1/query?query=ALERTS")
        )
        ask('ALERTS{severity="critical"}')
        fleet.reach("a", "Ready", "does not hold: the query gives ShopDown")
        assert len(fleet.status("a")["history"]) == 1
        ask('ALERTS{severity="fatal"} or rate(htp_errors_total[5m]) > 0')
        fleet.reach("a", "Ready", "Prometheus knows no metric htp_errors_total")
        ask('ALERTS{severity="fatal"} or always > 1 or {__name__="htp_errors_total"}')
        until(lambda: len(fleet.status("a")["history"]) == 2)
