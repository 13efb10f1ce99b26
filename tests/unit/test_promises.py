"""Nothing that was released disappears. `e2e/test_released.py` opens what it stored."""

import json
from datetime import timedelta
from pathlib import Path

import pytest

from bke_operator.api import names
from bke_operator.api.cluster import ClusterStatus
from bke_operator.api.record import (
    Delay,
    Disruption,
    HostRecord,
    Owned,
    Past,
    Purpose,
    Record,
    Requests,
    Stage,
    Stop,
    is_valid,
    parse,
)
from bke_operator.api.states import Retry
from bke_operator.controllers.node.migration import record_from_node
from bke_operator.controllers.worker import inputs, proved
from bke_operator.provisioners.plan import TAKEN_OVER
from tests.released.surface import surface
from tests.support.observing import NOW, OWNER, bkecluster, bkenode, node, seen

ROOT = Path(__file__).parents[2]
RELEASED = json.loads((ROOT / "tests/released/surface.json").read_text())
CONDITIONS = """
    Ready UpToDate WorkersCanJoin WorkersUpToDate Joining NodeReady NodeNotReady NodeMissing Paused
    DryRun WrongMode NoCluster ClusterNotReady NoKubeconfig Unreachable DifferentCluster Missing
    PackageManaged WaitingForControlPlane WaitingForNodes AdoptedBehind UpgradeFailed Upgrading
"""
CHANGED = {"bn 6 Message", "bn 7 Up-To-Date"}  # see CHANGELOG.md
FORMAT_1 = (
    '{"format":1,"joined":true,"labels":["a"],"taints":["k:NoExecute"],'
    '"cordoned":true,"version":"v1.33.4","upgrading":"v1.34.3"}'
)


@pytest.mark.parametrize("part", sorted(RELEASED))
def test_all_that_was_released_is_still_there(part):
    assert len(RELEASED[part]) > 5
    assert set(RELEASED[part]) - set(surface()[part]) <= CHANGED


def test_every_released_condition_and_reason_is_still_set():
    source = "".join(path.read_text() for path in (ROOT / "bke_operator").rglob("*.py"))
    assert [word for word in CONDITIONS.split() if f'"{word}"' not in source] == []


def test_the_digests_that_are_stored_are_as_they_were():
    """Or an upgrade of the operator would disown hosts, and repeat what has failed."""
    assert OWNER == "b6b6733d84a1ad4688feb811588e5e54"
    failed = seen(cluster=bkecluster("v1.34.3"))
    assert inputs.of_failure(failed, Retry.ON_REQUEST) == "1ac58b1d8e38e92154cdf5cb58bda5d1"
    assert inputs.of_failure(failed, Retry.NEW_CREDENTIALS) == "e8ad10eec2964a48354dc0158c0bc10a"


def migrated(stored, **status):
    old = bkenode(annotations={names.PIN_NODE: "n"}, status=status, labels=[{"key": "a"}])
    found = node(annotations={names.NODE_RECORD: stored}, unschedulable=True)
    return record_from_node(seen(old, found=found, cluster=bkecluster("v1.34.3")))


def test_format_1_of_the_record_opens_in_the_middle_of_an_upgrade():
    record = migrated(FORMAT_1, state="Upgrading")
    assert "a" in record.owned.labels
    assert (record.joined, record.host.version) == (True, "v1.33.4")
    noted = {"drains": True, "cordoned": "u", "version": "v1.34.3"}
    assert record.disruption == Disruption(Purpose.UPGRADE, Stage.CHANGE, **noted)


def test_what_a_kubelet_may_have_put_into_format_1_is_not_believed():
    record = migrated(FORMAT_1.replace('"a"', '"theirs"'), state="Ready")
    assert "theirs" not in record.owned.labels
    assert (record.owned.taints, record.disruption) == ((), None)


@pytest.mark.parametrize(
    "stored", ["[" * 1000, "7", '{"joined":true,"labels":[["x"]],"version":7}']
)
def test_a_damaged_format_1_neither_fails_nor_starts_a_join(stored, caplog):
    assert migrated(stored, nodeRef={"name": "n"}).joined
    assert "Node n" in caplog.text or stored.startswith("{")


def test_format_2_of_the_record_opens_whole():
    stored = {
        **{"format": 2, "joined": True, "direct": True, "labels": ["a"], "taints": ["k:NoExecute"]},
        **{"version": "v1.33.4", "packaged": True, "applied": {"proxy": "1"}, "login": "2"},
        **{"asked": ["Reboot", "Update", names.RETRY], "repairs": 1},
        **{"returned": "2030-01-01T00:00:00Z", "rebooted": "2029-12-31T00:00:00Z"},
    }
    record = parse(json.dumps(stored))
    assert record == Record(
        joined=True,
        owned=Owned(("a",), ("k:NoExecute",)),
        host=HostRecord(True, "v1.33.4", True, {"proxy": "1"}, "2"),
        requests=Requests(probe=True, inherited=(Purpose.UPDATE, Purpose.REBOOT)),
        past=Past(NOW, NOW - timedelta(days=1), 1),
    )
    assert str(record).startswith('{"format":4,') and parse(str(record)) == record


@pytest.mark.parametrize(
    ("turn", "more", "stage"),
    [
        ("Upgrade", {"begun": False}, "Prepare"),
        ("Upgrade", {"upgrading": "v1.34.3"}, "Change"),
        ("Update", {}, "Change"),
        ("Reboot", {}, "TakeOut"),
        ("Reboot", {"bootId": "b"}, "Change"),
        ("Repair", {}, "Settle"),
        ("Maintenance", {}, "TakeOut"),
        ("Maintenance", {"drained": True}, "Hold"),
        ("Remove", {}, "TakeOut"),
        ("Remove", {"clean": True}, "Verify"),
    ],
)
def test_each_turn_of_format_2_becomes_a_stage(turn, more, stage):
    stored = {"format": 2, "turn": turn, "begun": True, "cordoned": "u"} | more
    found = parse(json.dumps(stored)).disruption
    assert (found.purpose, found.stage, found.cordoned) == (turn, stage, "u")
    assert (found.boot_id, found.version) == (more.get("bootId", ""), more.get("upgrading", ""))


def test_format_3_of_the_record_opens_whole():
    stored = {
        **{"format": 3, "joined": True, "fenced": "b", "owned": {"labels": ["a"]}},
        "host": {"version": "v1.33.4", "applied": {"proxy": "1"}, "in_order": True},
        "requests": {"patch": True, "probe": True},
        "disruption": {"purpose": "Reboot", "phase": "Changing", "cordoned": "u", "boot_id": "b"},
        "stop": {"purpose": "Update", "inputs": "i", "rolled_back": "It did harm."},
        "delay": {"purpose": "Upgrade", "cause": "Blocked.", "until": "2030-01-01T00:00:00Z"},
    }
    noted = {"drains": True, "cordoned": "u", "boot_id": "b", "reboot_sent": True}
    assert parse(json.dumps(stored)) == Record(
        joined=True,
        fenced="b",
        owned=Owned(("a",)),
        host=HostRecord(version="v1.33.4", applied={"proxy": "1"}, in_order=True),
        requests=Requests(probe=True, inherited=(Purpose.PATCH,)),
        disruption=Disruption(Purpose.REBOOT, Stage.CHANGE, **noted),
        stops=(Stop(Purpose.UPDATE, "i", "It did harm."),),
        delays=(Delay(Purpose.UPGRADE, "Blocked.", NOW),),
    )


def test_what_format_3_left_out_on_a_taken_over_host_is_no_drift_to_put_back():
    stored = {"format": 3, "host": {"applied": {TAKEN_OVER: "1"}, "in_order": True}}
    assert not parse(json.dumps(stored)).host.in_order


@pytest.mark.parametrize(
    "stored",
    [
        '{"format":5}',
        '{"format":3,"cordond":"u"}',
        '{"format":3,"disruption":{"purpose":"Reboot","phase":"Resting"}}',
        "[]",
    ],
)
def test_a_record_that_is_impossible_or_from_a_later_release_is_refused(stored):
    assert not is_valid(stored)


def test_format_1_of_the_proved_settings_opens():
    data = (
        "eJwljM0KgzAMx1+l5CwTt8voq4iHUAMTbBtM3CbFd7eNp//XLxkL8Jb/B3hX4KPK1Zj6vs/r7F/D8w3n2bmxQCTF"
        "GRWNTRhJGAO1gyTQOataYqg8CFMwUg4Juor5b3zID5mXRNIaGOw5iKLuNyJ53wLZWLdpugBR3DNh"
    )
    stored = {"format": 1, "version": "v1.33.4", "digest": "4736cc0e00ff", "data": data}
    cluster = bkecluster("v1.34.3", proxy={"http": "http://new:3128"})
    cluster = cluster.model_copy(
        update={"status": ClusterStatus(provedSettings=json.dumps(stored))}
    )
    earlier = proved.for_join(seen(cluster=cluster), (Purpose.UPDATE, Purpose.UPGRADE))
    assert earlier.version == "v1.33.4"
    assert earlier.cluster.spec.proxy.http == "http://old:3128"
    assert [each.spec.sysctls for each in earlier.profiles] == [{"vm.swappiness": "1"}]
