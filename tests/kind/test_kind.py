"""What a user runs, on a cluster that the real kind and `kubeadm init` have built."""

import json
import sys
from collections import Counter

import pytest

from bke_operator.api import names
from bke_operator.sandbox.host import shielding
from tests.support import until
from tests.support.helm import helm
from tests.support.image import IMAGE, ROOT
from tests.support.probing import is_bare
from tests.support.workers import Fleet, budget, deployment, pod_spec, ready_pods

pytestmark = pytest.mark.timeout(1800)

CLUSTER = "bke-cluster"
ASK = f"timeout 5 wget -qO- http://web.{CLUSTER}.svc.cluster.local 2>&1 || echo failed"


def web(fleet):
    """Two replicas on the workers, which answer with the name of their Node."""
    spec = pod_spec(
        script="echo $NODE >/tmp/index.html; httpd -p 80 -h /tmp",
        nodeSelector={"joined": "yes"},
        terminationGracePeriodSeconds=30,
        topologySpreadConstraints=[
            {
                "maxSkew": 1,
                "topologyKey": "kubernetes.io/hostname",
                "whenUnsatisfiable": "DoNotSchedule",
                "nodeTaintsPolicy": "Honor",
                "labelSelector": {"matchLabels": {"app": "web"}},
            }
        ],
    )
    spec["containers"][0] |= {
        "env": [{"name": "NODE", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}],
        "readinessProbe": {"httpGet": {"port": 80}, "periodSeconds": 1},
        "lifecycle": {"preStop": {"sleep": {"seconds": 5}}},  # until kube-proxy has heard
    }
    service = {"selector": {"app": "web"}, "ports": [{"port": 80}]}
    return (
        deployment(fleet, "web", 2, spec),
        budget(fleet, "web", 1),
        fleet.object("Service", "web", spec=service),
    )


@pytest.mark.hosts
def test_helm_joins_two_hosts_and_reboots_and_removes_one_with_no_failed_request(lab, kind):
    def answers():
        return fleet.kubectl("logs", "client").stdout.splitlines()

    def both_answer():
        assert set(answers()[-20:]) == {rebooted.name, other.name}
        return True

    rights = kind.on_the_node("grep", "CapBnd", "/proc/1/status").stdout.split()[1]
    assert int(rights, 16).bit_count() == len(shielding.CAPABILITIES), "the node is privileged"

    values = f"--set=image={IMAGE},bundleInImage=true"
    kind.run(*helm("install", values, "--create-namespace", "--wait"))
    kind.cli("connect", CLUSTER)
    fleet, rebooted, other = Fleet(kind, CLUSTER), lab.host(1), lab.host(2)
    fleet.patch_cluster(containerd={"cri": {"restrict_oom_score_adj": True}})
    fleet.join(rebooted, other, labels=[{"key": "joined", "value": "yes"}])
    kind.kubectl("rollout", "status", "-n", "kube-system", "ds/kube-proxy", "--timeout=2m")

    kind.apply(*web(fleet))
    until(lambda: len(ready_pods(fleet, "web")) == 2, 120)
    loop = f"while sleep 0.1; do {ASK}; done &"
    kind.apply(fleet.object("Pod", "client", spec=pod_spec(other.name, loop)))
    fleet.kubectl("wait", "pod/client", "--for=condition=Ready", "--timeout=2m")
    until(both_answer)
    before = len(answers())

    fleet.annotate(rebooted.name, f"{names.REBOOT}=")
    rebooted.await_reboot()
    fleet.reach(rebooted.name, "Ready")
    until(lambda: len(ready_pods(fleet, "web")) == 2, 120)
    fleet.delete(rebooted.name)
    assert is_bare(rebooted) and kind.get("node", rebooted.name) is None

    seen = answers()[before:]
    print(f"\nThe answers: {dict(Counter(seen))}")
    assert set(seen) == {rebooted.name, other.name}


def test_the_portable_tests_pass(any_kind):
    kind = any_kind
    kind.cli("install", "--image", IMAGE, "--test-mode", "--timeout=600")
    kind.cli("connect", CLUSTER, "--timeout=300")
    untainted = json.dumps({"spec": {"kwok": {"taint": False}}})
    kind.kubectl("patch", "bc", CLUSTER, "-n", CLUSTER, "--type=merge", "--patch", untainted)
    # With `=`: before it has read conftest.py, pytest would take a separate word for a test path.
    tests = ("-m", "pytest", "-m", "portable", f"--kubeconfig={kind.kubeconfig}")
    assert kind.popen(sys.executable, *tests, cwd=ROOT).wait() == 0
