"""A workload token that expires, and renews itself."""

import pytest

from bke_operator.api import names
from bke_operator.workload.kubeconfig import Kubeconfig
from tests.support import OPERATOR_USER, until
from tests.support.invoking import invoke
from tests.support.workers import Fleet, gauge


@pytest.fixture
def fleet(fake):
    yield Fleet(fake, "brief")
    fake.kubectl("delete", "namespace", "brief", "--wait=false")


def stored(fleet):
    return Kubeconfig.of(fleet.lab.get("secret", "brief-kubeconfig", "brief"))


def test_it_is_renewed_at_half_of_its_life_and_cancels_no_work(fleet):
    lab = fleet.lab
    assert "good for 0.5 hours" in invoke(lab, "connect", "brief", "--token-hours=1").stdout
    invoke(lab, "connect", "brief")
    first = stored(fleet)
    assert first.payload["exp"] - first.payload["iat"] == first.lifetime == 3600
    lab.apply(fleet.bkenode("a", {names.LINGER_IN: "BootStrapping"}))
    began = fleet.reach("a", "BootStrapping")["startedAt"]

    fleet.kubectl(
        "annotate", "--overwrite", "secret/brief-kubeconfig", f"{names.TOKEN_SECONDS}=9000"
    )
    until(lambda: stored(fleet).token != first.token)
    payload = stored(fleet).payload
    assert payload["exp"] - payload["iat"] == 9000
    assert fleet.status("a")["startedAt"] == began
    until(lambda: gauge(fleet, "bke_cluster_token_expiry_timestamp_seconds") == payload["exp"])
    assert gauge(fleet, "bke_cluster_token_lifetime_seconds") == 9000
    fleet.annotate("a", f"{names.LINGER_IN}-")
    fleet.reach("a", "Ready")
    fleet.delete("a")

    other = fleet.kubectl(
        "auth", "can-i", "patch", "secret/x", f"--as={OPERATOR_USER}", check=False
    )
    assert other.stdout.strip() == "no"
    invoke(lab, "connect", "brief", "--token-hours=0")
    assert "exp" not in stored(fleet).payload and not stored(fleet).lifetime
