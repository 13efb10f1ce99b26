"""The README's path for real use: the image, `install`, `connect`, and the operator as Pods."""

import base64
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from bke_operator.api import names
from tests.support import until
from tests.support.helm import helm
from tests.support.image import IMAGE, build_archive
from tests.support.probing import kubelet_pid

pytestmark = pytest.mark.hosts

CLUSTER = "bke-cluster"
SYSTEM = names.SYSTEM_NAMESPACE
KUBERNETES_OWN_TAINTS = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")


def worker(name, ip, password):
    metadata = {"name": name, "namespace": CLUSTER, "labels": {names.CLUSTER_LABEL: CLUSTER}}
    spec = {"ip": ip, "password": password}
    return {"apiVersion": names.API_VERSION, "kind": "BKENode", "metadata": metadata, "spec": spec}


def join(lab, host):
    lab.apply(worker(host.name, host.ip, host.password))
    lab.cli("status", host.name, "--wait", "--timeout=180")


def operator_pods(lab):
    return lab.get("pods", namespace=SYSTEM)


def remove_the_deployment(lab):
    options = ("--ignore-not-found", "--cascade=foreground")
    lab.kubectl("delete", "deployment", names.OPERATOR, "-n", SYSTEM, *options)


@contextmanager
def admitting_throughout(lab):
    """Keep asking the webhooks for a dry run, and fail if one request does."""
    probe, done = worker("probe", "192.168.200.250", "unused"), threading.Event()
    path = f"/apis/{names.API_VERSION}/namespaces/{CLUSTER}/bkenodes?dryRun=All"

    def ask():
        while not done.wait(0.2):
            lab.send("POST", path, probe)

    with ThreadPoolExecutor(1) as thread:
        asking = thread.submit(ask)
        try:
            yield
        finally:
            done.set()
        asking.result()


@pytest.fixture(scope="module")
def with_image(make_lab, tmp_path_factory):
    """A cluster whose only worker, host 1, has the image. The sandbox's operator has stopped."""
    lab = make_lab(hosts=1)
    scratch = tmp_path_factory.mktemp("image")
    with ThreadPoolExecutor(1) as thread:
        building = thread.submit(build_archive, scratch, lab.bundle)
        join(lab, lab.host(1))
        lab.start_kube_proxy()
        with building.result().open() as archive:
            load = lab.host(1).popen("ctr --namespace k8s.io images import -", stdin=archive)
            assert load.wait() == 0
    shutil.rmtree(scratch)
    lab.stop_operator()
    return lab


@pytest.fixture
def lab(with_image):
    """With the operator as Pods, as `install` leaves it."""
    lab = with_image
    lab.cli("install", "--image", IMAGE, "--bundle-in-image", "--timeout=120")
    lab.cli("connect", CLUSTER)
    yield lab
    for name in {each["metadata"]["name"] for each in lab.get("bn", None, CLUSTER)} - {"host-1"}:
        lab.kubectl("delete", "bn", name, "-n", CLUSTER, "--timeout=120s")
    lab.run(*helm("uninstall", "--ignore-not-found", "--wait"))
    remove_the_deployment(lab)


def test_the_image_has_nothing_of_the_sandbox(with_image):
    lab = with_image
    script = "cd /opt/bke/lib/python3*/site-packages && ls . bke_operator"
    container = {"name": "listing", "image": IMAGE, "command": ["sh", "-c", script]}
    spec = {"nodeName": lab.host(1).name, "restartPolicy": "Never", "containers": [container]}
    lab.apply({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "listing"}, "spec": spec})
    lab.kubectl("wait", "pod/listing", "--for=jsonpath={.status.phase}=Succeeded", "--timeout=90s")
    listed = lab.kubectl("logs", "listing").stdout.split()
    assert "kopf" in listed and not {"sandbox", "rattler", "ansible"} & set(listed)


def test_the_pods_admit_join_and_remove_a_host_through_a_renewal_and_a_roll_out(lab):
    def certificates():
        secret = lab.get("secret", names.WEBHOOK_SECRET, SYSTEM) or {"data": {}}
        return {part: base64.b64decode(value) for part, value in secret["data"].items()}

    host, first = lab.fresh_host(), certificates()["serving"]
    taken = lab.apply(worker("twin", lab.host(1).ip, "unused"), check=False)
    assert f"{CLUSTER}/host-1" in taken.stderr

    with admitting_throughout(lab):
        lab.kubectl("delete", "secret", names.WEBHOOK_SECRET, "-n", SYSTEM)
        join(lab, host)
        assert lab.get("bn", host.name, CLUSTER)["spec"]["password"] != host.password
        assert lab.get("node", host.name)

        lab.kubectl("delete", "bn", host.name, "-n", CLUSTER, "--timeout=120s")
        assert lab.get("node", host.name) is None
        host.sh("test ! -e /etc/kubernetes/kubelet.conf")

        until(lambda: certificates()["serving"] != first, what="the renewed certificate")
        logs = lab.kubectl("logs", "-n", SYSTEM, "-l", names.APP_LABEL, "--tail=-1").stdout
        old = {pod["metadata"]["uid"] for pod in operator_pods(lab)}
        lab.cli("install", "--image", IMAGE, "--bundle-in-image", "-v", "--log-format=json")
        until(lambda: old.isdisjoint(pod["metadata"]["uid"] for pod in operator_pods(lab)))

    assert "forbidden" not in logs.lower()
    assert "Traceback" not in logs
    restarts = [pod["status"]["containerStatuses"][0]["restartCount"] for pod in operator_pods(lab)]
    assert restarts == [0, 0]


def test_helm_installs_upgrades_and_uninstalls_and_leaves_a_worker_alone(lab):
    def state():
        node, key = lab.get("node", host.name), lab.get("secret", names.KEY_SECRET, SYSTEM)
        bkenode = lab.get("bkenode", host.name, CLUSTER)
        # Kubernetes sets and lifts these by itself, a while after the Node's condition changes.
        taints = [t for t in node["spec"]["taints"] if t["key"] not in KUBERNETES_OWN_TAINTS]
        return (
            kubelet_pid(host),
            node["metadata"]["uid"],
            node["spec"] | {"taints": taints},
            bkenode["spec"],
            key["data"],
        )

    host, values = lab.fresh_host(), [f"--set=image={IMAGE},bundleInImage=true", "--wait"]
    remove_the_deployment(lab)
    lab.run(*helm("install", *values, "--take-ownership", "--force-conflicts"))
    until(lambda: not lab.apply(worker(host.name, host.ip, host.password), check=False).returncode)
    join(lab, host)
    lab.kubectl("taint", "node", host.name, "lacks-the-image:NoSchedule")
    before = state()

    with admitting_throughout(lab):
        lab.run(*helm("upgrade", "--reset-then-reuse-values", "--set=verbosity=1", "--wait"))
    lab.run(*helm("uninstall", "--wait"))
    assert not lab.get("deployment", names.OPERATOR, SYSTEM)
    assert lab.apply(worker("unsealed", "192.168.200.250", "plain"), check=False).returncode
    assert state() == before

    lab.run(*helm("install", *values))
    lab.kubectl("delete", "bn", host.name, "-n", CLUSTER, "--timeout=180s")
    host.sh("test ! -e /etc/kubernetes/kubelet.conf")
