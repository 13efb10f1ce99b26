"""An emulated arm64 host, whose operator and control plane run on amd64."""

import pytest

from tests.support import guests
from tests.support.guests import arm
from tests.support.hosts import contents, run_pod
from tests.support.probing import is_bare
from tests.support.workers import Fleet, pod_spec

pytestmark = [pytest.mark.vm, pytest.mark.timeout(3600)]

SLOW = 900


def test_an_arm64_host_joins_runs_a_pod_and_is_removed(make_lab):
    lab = make_lab(virtual=True)
    sandbox = lab.sandbox
    arm.add_to_bundle(lab.bundle, sandbox.cache, sandbox.settings.kubernetes_version)
    with (
        guests.booted(sandbox, arm.BOARD, arm.disk) as host,
        Fleet.of(lab) as fleet,
    ):
        before = contents(host)
        lab.apply(fleet.bkenode(host))
        assert not fleet.reach(host.name, "Ready", timeout=SLOW).get("warnings")
        assert fleet.node(host.name)["metadata"]["labels"]["kubernetes.io/arch"] == "arm64"

        run_pod(fleet, "app", pod_spec(host.name, "uname -m"), SLOW)
        fleet.kubectl("exec", "app", "--", "ping", "-c1", "-W30", host.ip)
        assert fleet.kubectl("logs", "app").stdout == "aarch64\n"

        fleet.kubectl("delete", "pod", "app")
        fleet.delete(host.name, wait=False)
        fleet.gone(host.name, SLOW)
        assert is_bare(host) and not lab.get("nodes")
        assert not set(contents(host)) ^ set(before)
