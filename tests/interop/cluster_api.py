"""Cluster API's real manager and clusterctl, with the manual's manifests and real hosts.

CLUSTER_API_MANIFESTS names a folder with its CRDs, webhook configurations and role, such as one
that holds the core-components.yaml of its release.
"""

import base64
import json
import os
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest
import yaml

from bke_operator import __version__
from bke_operator.api import names
from bke_operator.sandbox.controlplane.pki import Pair
from bke_operator.sandbox.scaling import CLUSTER
from tests.support import until
from tests.support.docs import ROOT, files
from tests.support.probing import is_bare, kubelet_pid
from tests.support.workers import Fleet, budget, deployment, lowest_ready, pod_spec, ready_pods

pytestmark = [pytest.mark.hosts, pytest.mark.timeout(600)]

PAGE = ROOT / "docs/tasks/cluster-api.md"
AGGREGATED = {"cluster.x-k8s.io/aggregate-to-manager": "true"}
RBAC = "rbac.authorization.k8s.io/v1"


def theirs(port, ca):
    """Yield its own objects, as they have to be for a manager that runs as a process."""
    folder = Path(os.environ["CLUSTER_API_MANIFESTS"])
    texts = (path.read_text() for path in sorted(folder.glob("*.yaml")))
    for obj in (each for text in texts for each in yaml.safe_load_all(text) if each):
        labels = obj["metadata"].setdefault("labels", {})
        if obj["kind"] == "CustomResourceDefinition":
            labels["clusterctl.cluster.x-k8s.io"] = ""
            obj["spec"].pop("conversion", None)
            yield obj
        elif obj["kind"] == "ClusterRole" and obj.get("rules"):
            labels |= AGGREGATED
            yield obj
        elif obj["kind"].endswith("WebhookConfiguration"):
            for hook in obj["webhooks"]:
                url = f"https://127.0.0.1:{port}{hook['clientConfig']['service']['path']}"
                hook["clientConfig"] = {"url": url, "caBundle": base64.b64encode(ca).decode()}
            yield obj


@contextmanager
def manager(cluster, folder, port):
    """Run it in a management cluster, with no right but those of its own role and ours."""
    authority = Pair.authority("capi")
    authority.issue("capi", hosts=["127.0.0.1"]).save(folder / "tls")
    role = {"apiVersion": RBAC, "kind": "ClusterRole", "metadata": {"name": "capi"}}
    role["aggregationRule"] = {"clusterRoleSelectors": [{"matchLabels": AGGREGATED}]}
    objects = [role, *theirs(port, authority.certificate_pem)]
    cluster.kubectl("create", "-f", "-", stdin=yaml.safe_dump_all(objects))
    cluster.kubectl("create", "clusterrolebinding", "capi", "--clusterrole=capi", "--user=capi")
    config = yaml.safe_load(cluster.kubeconfig.read_text())
    config["users"][0]["user"]["as"] = "capi"
    (folder / "kubeconfig").write_text(yaml.safe_dump(config))
    argv = (
        *("cluster-api-manager", f"--webhook-port={port}", f"--webhook-cert-dir={folder}"),
        *(f"--health-addr=127.0.0.1:{port + 1}", "--diagnostics-address=0"),
        *(f"--kubeconfig={folder}/kubeconfig", "--feature-gates=MachinePool=false"),
    )
    with (folder / "log").open("w") as log, cluster.popen(*argv, stderr=log) as process:
        try:
            probe = {"apiVersion": "cluster.x-k8s.io/v1beta2", "kind": "Cluster"}
            probe |= {"metadata": {"name": "a"}, "spec": sample("Cluster")["spec"]}
            trial = ("create", "--dry-run=server", "-f", "-")
            until(
                lambda: (
                    not cluster.kubectl(*trial, stdin=json.dumps(probe), check=False).returncode
                ),
                90,
            )
            yield
        finally:
            process.kill()
            print((folder / "log").read_text()[-6000:])


def sample(kind):
    return next(o for o in yaml.safe_load_all(files(PAGE)["machines.yaml"]) if o["kind"] == kind)


@pytest.fixture(scope="module")
def fleet(make_lab, tmp_path_factory):
    lab = make_lab(hosts=2)
    fleet, pool, workers = Fleet(lab, CLUSTER), sample("BKENodePool"), sample("MachineDeployment")
    pool["spec"]["addresses"], workers["spec"]["replicas"] = [lab.host(n).ip for n in (1, 2)], 0
    login = fleet.secret("host-login", {"password": lab.host(1).password})
    login["metadata"]["labels"]["clusterctl.cluster.x-k8s.io/move"] = ""
    with manager(lab, tmp_path_factory.mktemp("capi"), 19443):
        lab.apply(login, pool, sample("Cluster"), sample("BKEMachineTemplate"), workers)
        yield fleet


def machines(fleet):
    return json.loads(fleet.kubectl("get", "machines", "-o", "json").stdout)["items"]


def said(machine, kind):
    conditions = machine.get("status", {}).get("conditions", ())
    return next((each for each in conditions if each["type"] == kind), {})


def scale(fleet, count):
    """Return the Machines by their Nodes' names, once so many are Ready."""
    fleet.kubectl("scale", "md", "workers", f"--replicas={count}")

    def all_ready():
        found = machines(fleet)
        shown = [said(each, "Ready") for each in found]
        assert [each.get("status") for each in shown] == ["True"] * count, shown
        return {each["status"]["nodeRef"]["name"]: each for each in found}

    return until(all_ready, 120)


def host_of(fleet, node):
    return fleet.lab.host(int(node.removeprefix("host-")))


def test_a_machine_deployment_scales_real_hosts_under_a_running_app(fleet):
    both = scale(fleet, 2)
    shown = fleet.lab.run(
        "clusterctl", "describe", "cluster", CLUSTER, "-n", CLUSTER, "--grouping=false"
    )
    assert all(each["metadata"]["name"] in shown.stdout for each in both.values()), shown.stdout
    fleet.lab.apply(deployment(fleet, "web", 3, pod_spec()), budget(fleet, "web", 2))
    until(lambda: len(ready_pods(fleet, "web")) == 3, 60)
    with lowest_ready(fleet, "web") as lowest:
        (left,) = both.keys() - scale(fleet, 1).keys()
        assert is_bare(host_of(fleet, left)) and not fleet.lab.get("node", left)
        assert scale(fleet, 2).keys() == both.keys() and lowest() >= 2


def test_a_full_pool_is_named_and_has_no_count_of_its_own(fleet):
    scale(fleet, 2)
    denied = fleet.kubectl("scale", "bnp", "rack-1", "--replicas=1", check=False)
    assert "is scaled by Machines" in denied.stderr
    fleet.kubectl("scale", "md", "workers", "--replicas=3")
    full = "pool rack-1. NoFreeAddress"
    until(lambda: any(full in said(m, "Ready").get("message", "") for m in machines(fleet)), 60)
    scale(fleet, 2)


@pytest.mark.parametrize(
    ("labels", "spec", "reason"),
    [
        ({names.CONTROL_PLANE_MACHINE: ""}, {}, "ControlPlaneRefused"),
        ({}, {"bootstrap": {"dataSecretName": f"{CLUSTER}-kubeconfig"}}, "BootstrapRefused"),
        ({}, {"version": "v1.30.1"}, "VersionRefused"),
    ],
)
def test_what_would_be_ignored_is_refused_on_the_machine(fleet, labels, spec, reason):
    spec = sample("MachineDeployment")["spec"]["template"]["spec"] | spec
    spec["infrastructureRef"] |= {"kind": "BKEMachine", "name": "odd"}
    machine = fleet.object("Machine", "odd", "cluster.x-k8s.io/v1beta2", spec=spec)
    machine["metadata"]["labels"] = labels
    fleet.lab.apply(
        fleet.object("BKEMachine", "odd", names.API_VERSION, spec={"pool": "rack-1"}), machine
    )
    until(
        lambda: reason in [said(m, "InfrastructureReady").get("reason") for m in machines(fleet)],
        60,
    )
    fleet.kubectl("delete", "machine", "odd", "--timeout=60s")


def test_cluster_api_leaves_the_drain_to_our_rules(fleet):
    """With a Machine of the control plane it would drain, and would evict a bare Pod."""
    node, machine = next(iter(scale(fleet, 2).items()))
    spec = sample("MachineDeployment")["spec"]["template"]["spec"]
    spec["infrastructureRef"] |= {"kind": "BKEMachine", "name": "master"}
    master = fleet.object("Machine", "master", "cluster.x-k8s.io/v1beta2", spec=spec)
    master["metadata"]["labels"] = {names.CONTROL_PLANE_MACHINE: ""}
    fleet.lab.apply(master, fleet.object("Pod", "bare", spec=pod_spec(node)))
    fleet.kubectl("wait", "pod/bare", "--for=condition=Ready")
    fleet.kubectl("delete", "machine", machine["metadata"]["name"], "--wait=false")

    def shows_the_obstacle():
        shown = " ".join(said(m, "InfrastructureReady").get("message", "") for m in machines(fleet))
        assert "is blocked" in shown and f"{CLUSTER}/bare" in shown, shown
        return True

    until(shows_the_obstacle, 60)
    assert "deletionTimestamp" not in fleet.lab.get("pod", "bare", CLUSTER)["metadata"]
    fleet.kubectl("delete", "pod/bare", "machine/master", "--timeout=60s")
    until(lambda: machine["metadata"]["uid"] not in json.dumps(machines(fleet)), 120)
    scale(fleet, 2)


def test_a_health_check_spares_a_worker_that_we_reboot(fleet):
    before = scale(fleet, 2)
    node, down = next(iter(before)), {"type": "Ready", "status": "Unknown", "timeoutSeconds": 1}
    spec = {"clusterName": CLUSTER, "selector": {"matchLabels": {"pool": "rack-1"}}}
    spec["checks"] = {"unhealthyNodeConditions": [down]}
    fleet.lab.apply(fleet.object("MachineHealthCheck", "a", "cluster.x-k8s.io/v1beta2", spec=spec))
    host = host_of(fleet, node)
    worker = f"rack-1-{host.ip.replace('.', '-')}"
    host.write(
        "/etc/systemd/system/kubelet.service.d/hold.conf", "[Unit]\nConditionPathExists=/go\n"
    )
    fleet.annotate(worker, f"{names.REBOOT}=")
    until(lambda: said(fleet.lab.get("node", node), "Ready")["status"] == "Unknown", 120)
    until(lambda: any(said(m, "NodeReady").get("status") == "Unknown" for m in machines(fleet)), 60)
    with pytest.raises(AssertionError):
        until(lambda: any("deletionTimestamp" in m["metadata"] for m in machines(fleet)), 8)
    host.sh("touch /go; systemctl start kubelet")
    fleet.reach(worker, "Ready")
    assert scale(fleet, 2)[node]["metadata"]["uid"] == before[node]["metadata"]["uid"]
    fleet.kubectl("delete", "mhc", "a")


def test_a_pause_a_move_and_the_clusters_deletion_keep_every_worker_running(fleet, tmp_path):
    lab, before = fleet.lab, scale(fleet, 2)
    pids = [kubelet_pid(host_of(fleet, node)) for node in before]
    for paused, state in ((True, "Paused"), (False, "Ready")):
        patch = json.dumps({"spec": {"paused": paused}})
        fleet.kubectl("patch", "cluster", CLUSTER, "--type=merge", "-p", patch)
        fleet.reach_cluster(state)

    target = lab.second_cluster()
    target.install()
    lab.start_operator(2, cluster=target)
    with manager(target, tmp_path, 19543):
        lab.run("clusterctl", "move", "-n", CLUSTER, f"--to-kubeconfig={target.kubeconfig}")
        target.cli("connect", CLUSTER, "--workload-kubeconfig", lab.kubeconfig)
        moved = Fleet(target, CLUSTER, lab)
        assert not lab.get("bkenodes", None, CLUSTER) and scale(moved, 2).keys() == before.keys()
        assert [node["metadata"]["name"] for node in moved.lab.get("bkenodes", None, CLUSTER)]

        moved.kubectl("delete", "cluster", CLUSTER, "--timeout=120s")
        moved.lab.kubectl("delete", "namespace", CLUSTER, "--timeout=120s")
    assert [kubelet_pid(host_of(fleet, node)) for node in before] == pids
    assert len(ready_pods(fleet, "web")) == 3


def test_clusterctl_accepts_the_generated_provider(tmp_path):
    url = ROOT / "deploy/clusterctl/infrastructure-bke/latest/infrastructure-components.yaml"
    provider = {"name": "bke", "type": "InfrastructureProvider", "url": str(url)}
    (tmp_path / "providers.yaml").write_text(yaml.safe_dump({"providers": [provider]}))
    argv = ["clusterctl", "generate", "provider", "--infrastructure=bke", "--config=providers.yaml"]
    env = os.environ | {"BKE_OPERATOR_IMAGE": f"example.test/bke:{__version__}"}
    printed = subprocess.check_output(argv, cwd=tmp_path, env=env, text=True)
    assert f"image: example.test/bke:{__version__}" in printed and "name: bke-system" in printed
