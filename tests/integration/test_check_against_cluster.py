"""`bke-operator check --no-ssh` against the objects that a cluster already has."""

from tests.support import Kube
from tests.support.hosts import check, errors
from tests.support.workers import Fleet


def test_it_finds_what_admission_would_and_stores_nothing(fake: Kube, fake_cluster: Fleet) -> None:
    fleet = fake_cluster
    kept, moved = fleet.bkenode("kept", password="x"), fleet.bkenode("moved", password="x")
    fake.apply(kept, moved)
    fleet.reach("kept", "Ready")
    foreign = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": f"{fleet.name}-foreign"}}
    fake.apply(foreign)
    candidates = [
        kept,
        fleet.bkenode("new", password="x"),
        fleet.bkenode("moved", password="x"),
        fleet.bkenode("same-ip", password="x", ip=kept["spec"]["ip"]),
        fleet.bkenode("same-name", password="x", hostname=kept["spec"]["hostname"].upper()),
    ]
    try:
        report = check(
            fake, *candidates, fleet.bkenode("foreign", password="x"), options=("--no-ssh",)
        )
    finally:
        fake.kubectl("delete", "node", foreign["metadata"]["name"])

    found = {name: " ".join(errors(each).values()) for name, each in report["objects"].items()}
    assert found["kept"] == found["new"] == ""
    assert "spec.ip: is immutable" in found["moved"]
    for name in ("same-ip", "same-name"):
        assert f"already used by BKENode {fleet.name}/kept in the cluster" in found[name]
    assert "exists and is not this BKENode's" in found["foreign"]
    assert report["skipped"] == ["the logins and the hosts: --no-ssh"]
    assert len(fake.get("bkenodes", None, fleet.name)) == 2
