"""Every manifest in the manual applied, and the tasks' commands run as they are written."""

import base64
import json
import re

import pytest
import yaml
from cel_expr_python import cel

from bke_operator.api import names
from bke_operator.api.versions import Version
from bke_operator.kube.resources import SECRETS
from bke_operator.sandbox.scaling import CLUSTER
from bke_operator.sandbox.supply import conda
from bke_operator.sandbox.supply.cache import Cache
from tests.support import until
from tests.support.docs import PAGES, ROOT, Reader, blocks, files, steps
from tests.support.fakes import fake_node
from tests.support.invoking import invoke
from tests.support.kube import capture
from tests.support.pools import Pool
from tests.support.workers import Fleet

GITOPS = ROOT / "docs/tasks/gitops.md"
TASKS = [page for page in PAGES if page.parent.name == "tasks" and steps(page)]


@pytest.fixture(scope="module")
def fleet(make_lab):
    lab = make_lab()
    lab.kubectl("create", "namespace", "argocd")
    return Fleet(lab, CLUSTER)


def whole(fleet, block):
    """A fragment says which kind of object it is a part of."""
    obj = yaml.safe_load(block)
    if not (fragment := re.match(r"# In the (\w+)\n", block)):
        return obj
    base = {
        "BKECluster": fleet.object("BKECluster", "fragment", names.API_VERSION, spec={}),
        "BKENode": fleet.bkenode("fragment"),
        "BKENodePool": Pool(fleet, ["10.0.0.0/24"], replicas=0).manifest,
    }[fragment[1]]
    return base | {"spec": base["spec"] | obj["spec"]}


def unnamed(page):
    """Those that are files are used by the page's commands, or have a test below."""
    return [block for block in blocks(page, "yaml") if block not in files(page).values()]


@pytest.mark.parametrize("page", list(filter(unnamed, PAGES)), ids=lambda page: page.name)
def test_each_manifest_is_admitted_and_each_bkenode_joins(fleet, page):
    for block in unnamed(page):
        obj = whole(fleet, block)
        assert "Warning: these fields" not in fleet.lab.apply(obj).stderr
        if obj["kind"] == "BKENode":
            fleet.reach(obj["metadata"]["name"], "Ready")
        fleet.lab.kubectl("delete", "-f", "-", stdin=json.dumps(obj))
    fleet.kubectl("delete", "bn", "--all")


def test_the_sample_profile_is_admitted(fleet):
    done = fleet.lab.kubectl("apply", "--dry-run=server", "-f", ROOT / "samples/profile.yaml")
    assert "search created" in done.stdout and not done.stderr


def join(fleet, count):
    """The fake workers worker-1, worker-2 and so on, at the addresses that the pages use."""
    workers = [f"worker-{number}" for number in range(1, count + 1)]
    login = {"hostname": None, "credentialsSecretRef": {"name": "host-login"}}
    for number, name in enumerate(workers, 101):
        fleet.lab.create(fleet.bkenode(name, ip=f"192.168.200.{number}", **login))
    for name in workers:
        fleet.reach(name, "Ready")
    return workers


def results(fleet, name, operation):
    return [entry["result"] for entry in fleet.history(name, operation)]


def spec(fleet):
    return fleet.lab.get("bkecluster", CLUSTER, CLUSTER)["spec"]


def has_taint(fleet, name, key):
    return key in [taint["key"] for taint in fleet.node(name)["spec"].get("taints", ())]


def move_from_kubespray(fleet, reader):
    workers = ["worker-1", "worker-2"]
    version = spec(fleet)["clusterConfig"]["cluster"]["kubernetesVersion"]
    for node in map(fake_node, workers):
        node["status"]["nodeInfo"] = {"kubeletVersion": version}
        fleet.lab.create(node)
    uids = [fleet.lab.get("node", name)["metadata"]["uid"] for name in workers]
    (reader.folder / "id_ed25519").write_text("a fake node is never logged in to")
    assert "left out the masters: master-1" in reader.follow()
    until(lambda: [results(fleet, name, "Update") for name in workers] == [["Succeeded"]] * 2)
    assert [fleet.node(name)["metadata"]["uid"] for name in workers] == uids
    assert spec(fleet)["rebootPolicy"] == "WhenRequired"


def patch_a_fleet(fleet, reader):
    workers = join(fleet, 2)
    fleet.kubectl("annotate", "bn", "--all", f"{names.PENDING_PATCHES}=openssl")
    until(lambda: all(fleet.status(name).get("host", {}).get("patches") for name in workers))
    printed = reader.follow()
    assert blocks(reader.page, "text")[0] in printed and printed.count(",openssl,1,2,") == 2
    assert results(fleet, "worker-1", "Patch") == ["Succeeded", "Unchanged"]
    assert results(fleet, "worker-2", "Patch") == ["Succeeded"]
    assert spec(fleet)["patchPolicy"] == "Security"


def convert_an_ansible_role(fleet, reader):
    join(fleet, 1)
    reader.follow()
    assert results(fleet, "worker-1", "Update") == ["Succeeded"]


def upgrade_kubernetes(fleet, reader):
    if fleet.lab.release < Version.parse("v1.34.3"):
        pytest.skip("the page upgrades to v1.34.3")
    fleet.configure(kubernetesVersion="v1.33.4")
    workers = join(fleet, 2)
    printed = reader.follow()
    assert blocks(reader.page, "text")[0] in printed
    assert {fleet.status(name)["kubeletVersion"] for name in workers} == {"v1.34.3"}


def gpu_workers(fleet, reader):
    reader.follow()
    assert fleet.node("gpu-10-0-1-5")["metadata"]["labels"]["gpu"] == "yes"
    assert has_taint(fleet, "gpu-10-0-1-6", "nvidia.com/gpu")


def survive_a_dead_host(fleet, reader):
    join(fleet, 2)
    reader.follow(up_to="diagnose")
    assert spec(fleet)["repair"]["steps"] == ["Restart", "Fence"]
    fleet.annotate("worker-2", f"{names.NOT_READY}=true")
    fleet.reach("worker-2", "NotReady")
    reader.follow(up_to="maintenance")
    until(lambda: has_taint(fleet, "worker-2", names.OUT_OF_SERVICE_TAINT))
    reader.follow()
    fleet.reach("worker-2", "Maintenance")


def preview_a_change(fleet, reader):
    join(fleet, 2)
    before = spec(fleet)
    printed = reader.follow()
    assert blocks(reader.page, "text")[0] in printed
    assert spec(fleet) == before


def kubelet_flags(fleet, reader):
    join(fleet, 1)
    reader.follow()
    assert results(fleet, "worker-1", "Update") == ["Succeeded"]


def labels_and_taints(fleet, reader):
    join(fleet, 1)
    reader.follow()
    until(lambda: has_taint(fleet, "worker-1", "dedicated"))
    assert fleet.node("worker-1")["metadata"]["labels"]["disk"] == "ssd"


def replace_a_host(fleet, reader):
    join(fleet, 1)
    reader.follow(up_to="retry")
    fleet.reach("worker-1", "Ready")
    reader.follow()
    addresses = fleet.lab.get("node", "worker-1")["status"]["addresses"]
    assert not fleet.get("worker-1") and addresses[0]["address"] == "192.168.200.102"


def rotate_a_password(fleet, reader):
    join(fleet, 1)
    reader.follow()
    stored = fleet.lab.get("secret", "host-login", CLUSTER)
    assert base64.b64decode(stored["data"]["password"]) == b"the-new-password"
    assert "the-new-password" not in json.dumps(stored)


def pause_and_maintenance(fleet, reader):
    join(fleet, 1)
    reader.follow(up_to='"maintenance":false')
    assert fleet.node("worker-1")["spec"]["unschedulable"]
    reader.follow(up_to='"pause"')
    fleet.reach("worker-1", "Ready")
    reader.follow()
    fleet.reach_cluster("Paused")


def monitor(fleet, reader):
    join(fleet, 2)
    assert "2 ready, 0 pending, 0 failed" in reader.follow()


@pytest.fixture
def empty_fleet(fleet):
    """The tasks all use the names of the sandbox's own cluster, so each gets that one anew."""
    before = spec(fleet)
    fleet.lab.create(fleet.secret("host-login", {"password": "sandbox"}))
    yield fleet
    fleet.kubectl("delete", "bnp,bhp", "--all")
    fleet.lab.send("DELETE", SECRETS.path(CLUSTER, "host-login"))
    for node in fleet.lab.get("bkenode", namespace=CLUSTER):
        fleet.patch(node["metadata"]["name"], deletionPolicy="Retain")
    restore = [{"op": "replace", "path": "/spec", "value": before}]
    fleet.kubectl("patch", "bc", CLUSTER, "--type=json", "-p", json.dumps(restore))
    fleet.kubectl("annotate", "bc", CLUSTER, "kubectl.kubernetes.io/last-applied-configuration-")
    fleet.kubectl("delete", "bn,nodes", "--all")


@pytest.mark.parametrize("page", TASKS, ids=lambda page: page.stem)
def test_a_tasks_commands_do_what_it_says(empty_fleet, page, tmp_path):
    """The function that is named like the page sets the scene, and judges the result."""
    reader = Reader(empty_fleet.lab, page, tmp_path)
    globals()[page.stem.replace("-", "_")](empty_fleet, reader)
    assert not reader.left


def test_the_overlay_names_the_image(fleet, tmp_path):
    (tmp_path / "overlay").mkdir()
    (tmp_path / "deploy").symlink_to(ROOT / "deploy")
    path = "overlay/kustomization.yaml"
    (tmp_path / path).write_text(files(ROOT / "docs/tasks/install.md")[path])
    built = fleet.lab.kubectl("kustomize", tmp_path / "overlay").stdout
    assert "image: registry.example.com/bke-operator:1.0.0" in built


def flux_says(obj):
    checks = yaml.safe_load(files(GITOPS)["clusters/production/workers.yaml"])["spec"][
        "healthCheckExprs"
    ]
    [check] = [each for each in checks if each["kind"] == obj["kind"]]
    environment = cel.NewEnv(variables=dict.fromkeys(obj, cel.Type.DYN))
    verdicts = ("inProgress", "failed", "current")
    holding = (v for v in verdicts if environment.compile(check[v]).eval(data=obj).value() is True)
    return next(holding, "inProgress")


def argo_says(obj):
    def table(value):
        if isinstance(value, dict):
            return "{" + ",".join(f"[{json.dumps(k)}]={table(v)}" for k, v in value.items()) + "}"
        return (
            "{" + ",".join(map(table, value)) + "}"
            if isinstance(value, list)
            else json.dumps(value)
        )

    settings = yaml.safe_load(blocks(GITOPS, "yaml")[-1])["data"]["resource.customizations"]
    script = yaml.safe_load(settings)[f"{names.GROUP}/*"]["health.lua"]
    seen = {"metadata": {"generation": obj["metadata"]["generation"]}, "status": obj["status"]}
    lua = conda.environment(Cache.default(), "lua", "Fetching Lua", "lua") / "bin/lua"
    program = (
        f"obj = {table(seen)}\nlocal function check()\n{script}\nend\nio.write(check().status)"
    )
    return capture([lua, "-"], stdin=program).stdout


def test_the_gitops_repository_applies_and_its_health_checks_tell_the_truth(make_lab, tmp_path):
    fleet = Fleet(make_lab(), CLUSTER)  # a lab of its own: the repository changes the BKECluster
    for path, text in files(GITOPS).items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(text)
    fleet.lab.cli("check", "-k", tmp_path / "workers", "--no-ssh")
    assert (
        "kustomization.yaml:2, which is no"
        in invoke(fleet.lab, "check", "-f", tmp_path / "workers", "-n", CLUSTER).stdout
    )
    fleet.kubectl(
        "apply",
        "--server-side",
        "--force-conflicts",
        "--field-manager=flux",
        "-k",
        tmp_path / "workers",
    )
    fleet.kubectl("apply", "--server-side", "--field-manager=argocd", "-k", tmp_path / "workers")
    Pool(fleet, [], "rack-1").reach(3)
    fleet.reach_cluster("Ready")
    for named in (
        ("bkecluster", CLUSTER),
        ("bkenodepool", "rack-1"),
        ("bkenode", "rack-1-10-0-0-11"),
    ):
        until(lambda named=named: flux_says(fleet.lab.get(*named, CLUSTER)) == "current")
        assert argo_says(fleet.lab.get(*named, CLUSTER)) == "Healthy"

    fleet.lab.apply(fleet.bkenode("slow", {names.LINGER_IN: "BootStrapping"}))
    fleet.lab.apply(fleet.bkenode("broken", {names.FAIL_IN: "Initializing"}))
    fleet.reach("slow", "BootStrapping")
    fleet.reach("broken", "InitFailed")
    slow, broken = fleet.get("slow"), fleet.get("broken")
    assert (flux_says(slow), argo_says(slow)) == ("inProgress", "Progressing")
    assert (flux_says(broken), argo_says(broken)) == ("failed", "Degraded")
    fleet.lab.shut_down()
