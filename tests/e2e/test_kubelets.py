"""Kubelets that are slow, that keep exiting, or that wait for a certificate."""

import time

import pytest

from tests.support import Lab, until
from tests.support.hosts import kubelet_configuration, run_pod
from tests.support.workers import Fleet, pod_spec

# As on a host whose disk is busy with something else.
SLOW_START = """
cd /usr/local/bin && mv kubelet kubelet.real
printf '%s\\n' '#!/bin/sh' '[ "$1" = --version ] || sleep SECONDS' 'exec "$0.real" "$@"' >kubelet
chmod +x kubelet
"""


@pytest.mark.parametrize("seconds", [20, pytest.param(70, marks=pytest.mark.chaos)])
def test_a_slow_kubelet_is_waited_for_and_one_that_keeps_exiting_is_not(
    real: Lab, cluster: Fleet, seconds: int
) -> None:
    slow, broken = real.fresh_host(), real.fresh_host()
    delay = SLOW_START.replace("SECONDS", str(seconds))
    hook = f'[ "$BKE_NODE_NAME" = {slow.name} ] || exit 0\n{delay}'
    real.apply(cluster.object("ConfigMap", "hooks", data={"slow": hook}))
    cluster.patch_cluster(hooks={"preJoin": [{"configMap": "hooks", "key": "slow"}]})
    began = time.monotonic()
    real.apply(
        cluster.bkenode(slow), cluster.bkenode(broken, kubelet={"extraArgs": {"no-such": "flag"}})
    )
    cluster.reach(broken.name, "BootStrapFailed", "unknown flag: --no-such")
    assert time.monotonic() - began < 200, "kubeadm alone waits four minutes"
    cluster.patch(broken.name, kubelet=None)
    cluster.reach(broken.name, "Ready", timeout=90)

    assert cluster.reach(slow.name, "Ready")["stepSeconds"]["Join"] > seconds
    failures = [text for reason, text in cluster.events() if reason == "WorkerJoinFailed"]
    assert not any(text.startswith(slow.name) for text in failures)


def test_a_serving_certificate_is_approved_once_that_is_asked_for(real: Lab) -> None:
    host = real.fresh_host()
    with kubelet_configuration(real, serverTLSBootstrap=True), Fleet.of(real) as fleet:
        fleet.join(host)
        assert "[ServingCertificate]" in str(fleet.status(host.name)["warnings"])
        run_pod(fleet, "app", pod_spec(host.name, "echo hello"))
        assert "tls" in fleet.kubectl("logs", "app", check=False).stderr

        real.cli("connect", fleet.name, "--serving-certificates")
        until(lambda: fleet.kubectl("logs", "app", check=False).stdout == "hello\n")
        until(lambda: "ServingCertificateApproved" in dict(fleet.events()))
