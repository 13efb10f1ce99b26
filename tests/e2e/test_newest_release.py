"""One virtual host under Kubernetes 1.37 and containerd 2.3, from its join to its removal."""

import json

import pytest

from tests.support import until
from tests.support.fakes import container
from tests.support.hosts import run_pod, serving
from tests.support.probing import is_bare
from tests.support.workers import Fleet, pod_spec

pytestmark = [pytest.mark.vm, pytest.mark.current("1.37"), pytest.mark.timeout(3600)]

SLOW = 900


def explained(fleet, pod, resize):
    """What `explain-resize` says once the kubelet has answered a resize."""
    fleet.kubectl("patch", "pod", pod, "--subresource=resize", "-p", json.dumps({"spec": resize}))

    def answered():
        told = json.loads(fleet.lab.cli("explain-resize", pod, "-n", fleet.name, "-ojson").stdout)
        assert told["state"] not in ("Requested", "InProgress"), told
        return told

    return until(answered, 300)


@pytest.fixture(scope="module")
def joined(make_lab):
    """It must be bare again after its removal."""
    lab = make_lab(virtual=True, kubernetes_version="1.37")
    fleet, host = Fleet(lab, "bke-cluster"), lab.host(1)
    lab.apply(fleet.secret("robot", {"username": "robot", "password": "secret"}))
    with serving(lab, "registry", "--login=robot:secret") as registry:
        mirror = {"host": "far.example", "mirrors": [registry["url"]], "ca": registry["ca"]}
        fleet.patch_cluster(
            registries=[mirror | {"credentialsSecretRef": {"name": "robot"}}],
            containerd={"cri": {"sandbox_image": "far.example/pause:1"}},
        )
        lab.apply(fleet.bkenode(host))
        fleet.reach(host.name, "Ready", timeout=SLOW)
    yield fleet, host
    fleet.delete(host.name, wait=False)
    fleet.gone(host.name, SLOW)
    assert is_bare(host)


@pytest.fixture
def worker(joined):
    yield joined
    joined[0].kubectl("delete", "pods", "--all")


def test_a_machine_joins_with_containerd_2_and_runs_a_pod(worker):
    fleet, host = worker
    about = fleet.node(host.name)["status"]["nodeInfo"]
    assert about["kubeletVersion"].startswith("v1.37.")
    assert "2.3." in about["containerRuntimeVersion"]
    assert "PullPauseImage" in fleet.status(host.name)["stepSeconds"]
    run_pod(fleet, "app", pod_spec(host.name, "echo hello"), SLOW)
    until(lambda: fleet.kubectl("logs", "app").stdout == "hello\n")


def test_a_resize_of_the_whole_pod_is_explained(worker):
    fleet, host = worker

    def size(cpu):
        return {"resources": container(guaranteed=True, cpu=cpu, memory="100M")["resources"]}

    run_pod(fleet, "whole", pod_spec(host.name, **size("500m")), SLOW)
    run_pod(fleet, "other", pod_spec(host.name, **size("1")), SLOW)
    waiting = explained(fleet, "whole", size("1500m"))
    assert waiting["state"] == "Deferred"
    assert "other Pods hold 1, this one asks for 1500m: 500m short" in str(waiting)
    assert "the Pod cpu: desired 1500m (limit 1500m), allocated 500m" in str(waiting)
    assert explained(fleet, "whole", size("700m"))["state"] == "Applied"
    limit = fleet.kubectl("exec", "whole", "--", "cat", "/sys/fs/cgroup/cpu.max").stdout
    assert limit.split() == ["70000", "100000"]


def test_a_resize_of_a_sidecar_is_explained_while_its_pod_is_pending(worker):
    fleet, host = worker
    spec = pod_spec(host.name)
    endless = spec["containers"][0]
    sidecar = {"name": "sidecar", "restartPolicy": "Always"}
    small, large = ({"resources": {"requests": {"cpu": cpu}}} for cpu in ("100m", "300m"))
    spec["initContainers"] = [endless | sidecar | small, endless | {"name": "setup"}]
    fleet.lab.apply(fleet.object("Pod", "early", spec=spec))
    began = "--for=jsonpath={.status.initContainerStatuses[1].state.running}"
    fleet.kubectl("wait", "pod/early", began, f"--timeout={SLOW}s")

    told = explained(fleet, "early", {"initContainers": [{"name": "sidecar"} | large]})
    assert told["state"] == "Applied"
    status = fleet.lab.get("pod", "early", fleet.name)["status"]
    assert status["phase"] == "Pending"
    assert status["initContainerStatuses"][0]["resources"] == large["resources"]
