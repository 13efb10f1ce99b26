"""Updates, reboots, maintenance and repair, rehearsed on fake nodes with a clock that jumps."""

import asyncio
from datetime import UTC, datetime

import pytest

from bke_operator.admission.reading import read_cluster
from bke_operator.api import names
from bke_operator.api.errors import Failure
from bke_operator.api.states import Reason
from bke_operator.api.upkeep import Window
from bke_operator.provisioners.kwok import FakeHost
from tests.support import memory_hosts
from tests.support.memory import clock
from tests.support.world import CLUSTER, NEW, simulated, world_of

FLAG = {"cluster": {"kubelet": {"extraArgs": {"max-pods": 50}}}}


def condition(status, kind):
    return {each["type"]: each for each in status["conditions"]}.get(kind, {}).get("reason")


def ever_cordoned(world):
    return any(names.CORDONED_FOR in str(event) for _, event in world.server.history)


@simulated
async def test_changed_settings_only_show_until_an_update_is_asked_for():
    world = await world_of("a", "b")
    assert condition(world.status("a"), "UpToDate") == "UpToDate"
    world.configure(clusterConfig=FLAG)
    await asyncio.sleep(600)
    assert "It differs in: kubelet." in world.status("a")["message"]
    assert condition(world.cluster_status(), "WorkersUpToDate") == "SettingsChanged"

    request = {names.UPDATE: "192.0.2.2, 192.0.2.9"}
    world.server.patch("bkeclusters", CLUSTER, {"metadata": {"annotations": request}})
    await world.until(lambda: world.events("WorkerUpdated") == ["b: Updated kubelet."])
    assert [condition(world.status(n), "UpToDate") for n in "ab"] == ["SettingsChanged", "UpToDate"]
    assert world.events("RequestFailed")[0].endswith("192.0.2.9.")
    assert not ever_cordoned(world) and world.phases() == ["Succeeded"]


@simulated
async def test_an_automatic_update_waits_for_its_window_and_stops_at_a_failure():
    window = {"days": ["Tue"], "start": "02:00", "end": "03:00", "timeZone": "Europe/Berlin"}
    world = await world_of(*"abc", updatePolicy="Auto", maintenanceWindows=[window])
    world.change("b", {names.FAIL_IN: "Updating"})
    world.configure(clusterConfig={"cluster": {"containerdVersion": "v2.3.7"}})
    await world.until(
        lambda: "Update waits for a maintenance window" in world.status("a")["message"]
    )
    await world.until(ever_cordoned_in(world), 4000)
    assert 3600 <= clock() < 3620  # the clock starts on a Tuesday, at 01:00 in Berlin

    await world.until(lambda: world.state("b") == "UpdateFailed")
    await asyncio.sleep(300)
    assert [condition(world.status(n), "UpToDate") for n in "ac"] == ["UpToDate", "SettingsChanged"]
    assert condition(world.cluster_status(), "WorkersUpToDate") == "UpdateFailed"
    assert world.events("WorkerUpdateFailed", "BKENode")
    world.change("b", {names.FAIL_IN: None})
    await world.until(lambda: condition(world.cluster_status(), "WorkersUpToDate") == "UpToDate")
    assert not world.cordoned()


def ever_cordoned_in(world):
    seen = []
    world.server.hooks.append(
        lambda plural, *_: plural == "nodes" and seen.extend(world.cordoned())
    )
    return lambda: seen


@simulated
async def test_a_reboot_that_is_asked_for_happens_once_and_needs_no_window():
    world = await world_of("a", maintenanceWindows=[{"start": "12:00", "end": "13:00"}])
    world.change("a", {names.REBOOT: ""})
    await world.until(lambda: world.status("a").get("step") or world.machines["a"].boots)
    await world.until(lambda: world.node("a")["status"]["nodeInfo"].get("bootID"))
    boot = world.node("a")["status"]["nodeInfo"]["bootID"]
    await world.kill()
    await world.start()
    await asyncio.sleep(120)
    assert world.node("a")["status"]["nodeInfo"]["bootID"] == boot
    assert (world.state("a"), world.cordoned(), world.purpose("a")) == ("Ready", set(), None)
    assert names.REBOOT not in world.bkenode("a")["metadata"]["annotations"]


@simulated
async def test_maintenance_uses_up_the_budget_and_keeps_its_cordon_until_it_is_unset():
    world = await world_of("a", "b")
    world.change("a", maintenance=True)
    await world.until(lambda: "It is drained" in world.status("a")["message"])
    assert (world.state("a"), condition(world.status("a"), "Schedulable")) == (
        "Maintenance",
        "Cordoned",
    )
    world.change("b", {names.REBOOT: ""})
    world.server.patch("nodes", ("", "a"), {"spec": {"unschedulable": None}})
    await asyncio.sleep(120)
    assert world.cordoned() == {"a"} and "a is in maintenance" in world.status("b")["message"]
    world.change("a", maintenance=None)
    await world.until(lambda: world.events("WorkerRebooted"))
    assert not world.cordoned()


@simulated
async def test_a_node_that_comes_back_without_a_reboot_is_not_waited_for(monkeypatch):
    async def lost(_):
        raise Failure(Reason.CONNECTION_LOST, "before the command")

    world = await world_of("a")
    with monkeypatch.context() as patched:
        patched.setattr(memory_hosts._Host, "reboot", lost)
        world.change("a", {names.REBOOT: ""})
        await world.until(lambda: world.state("a") == "RebootFailed")
    world.set_ready("a", False)
    await asyncio.sleep(30)
    world.set_ready("a", True)
    await world.until(lambda: world.events("WorkerRebooted"), 60)


@simulated
async def test_a_repair_that_is_killed_in_each_step_ends_all_the_same():
    world = await world_of(*"abc", repair={})
    await asyncio.sleep(100)
    world.set_ready("a", False)
    for step in (1, 2):
        await world.until(lambda step=step: world.record("a").past.repairs == step)
        await world.kill()
        await world.start()
    await asyncio.sleep(3600)
    assert "has not helped, and it is now left alone" in world.status("a")["message"]
    assert not world.purpose("a") and not ever_cordoned(world)


@simulated
async def test_repair_restarts_then_reboots_then_gives_up_and_says_so():
    world = await world_of(*"abc", repair={})
    await asyncio.sleep(100)
    world.set_ready("a", False)
    await asyncio.sleep(290)
    assert not world.events("WorkerRepairing")
    await asyncio.sleep(3600)
    assert [text.split()[-1] for text in world.events("WorkerRepairing")] == [
        "Restart.",
        "Reboot.",
    ]
    assert "has not helped, and it is now left alone" in world.status("a")["message"]
    assert world.events("WorkerNotReady") == ["a: No longer Ready."]
    assert not ever_cordoned(world)

    world.set_ready("a", True)
    await asyncio.sleep(400)
    world.set_ready("a", False)
    await world.until(lambda: len(world.events("WorkerRepairing")) == 3)


@simulated
async def test_nothing_is_repaired_while_most_are_down_or_just_after():
    world = await world_of(*"abc", repair={"afterSeconds": 100})
    for name in "ab":
        world.set_ready(name, False)
    await asyncio.sleep(1000)
    world.set_ready("a", True)
    await asyncio.sleep(50)
    assert not world.events("WorkerRepairing")
    await world.until(lambda: world.events("WorkerRepairing"), 30)


@simulated
async def test_a_retry_that_has_nothing_to_repeat_says_so():
    world = await world_of("a")
    world.change("a", {names.RETRY: ""})
    await world.until(lambda: world.events("WorkerRetried"))
    assert "Its host is well" in world.events("WorkerRetried")[0]


@pytest.mark.parametrize(
    ("window", "moment", "is_open"),
    [
        ({"days": ["Fri"], "start": "22:00", "end": "2:00"}, "2030-01-05T01:59Z", True),
        ({"days": ["Fri"], "start": "22:00", "end": "2:00"}, "2030-01-05T02:00Z", False),
        ({"days": ["Fri"], "start": "22:00", "end": "2:00"}, "2030-01-04T01:00Z", False),
        ({"days": [" saturday"], "start": "00:00", "end": "24:00"}, "2030-01-05T23:59Z", True),
        (
            {"start": "09:00", "end": "10:00", "timeZone": "Europe/Berlin"},
            "2030-07-01T07:00Z",
            True,
        ),
        (
            {"start": "09:00", "end": "10:00", "timeZone": "Europe/Berlin"},
            "2030-01-01T07:00Z",
            False,
        ),
    ],
)
def test_a_window_goes_by_the_wall_clock_of_its_zone(window, moment, is_open):
    assert Window.model_validate(window).is_open(datetime.fromisoformat(moment)) is is_open


def test_admission_names_each_part_that_cannot_be_read():
    window = {"days": ["Mon-Fri"], "start": "9am", "end": "25:00", "timeZone": "../CET"}
    _, problems = read_cluster(
        {"spec": {"maintenanceWindows": [window], "repair": {"minHealthy": "101%"}}}
    )
    assert [p.field.rpartition(".")[2] for p in problems] == [
        "start",
        "end",
        "days",
        "timeZone",
        "minHealthy",
    ]


def unreachable(monkeypatch, name, reason=Reason.HOST_UNREACHABLE):
    """Gives the list of its logins."""
    logins = []

    async def connect(self):
        if self.plan.node.key.name == name:
            logins.append(clock())
            raise Failure(reason, "No.")
        return {}

    monkeypatch.setattr(memory_hosts._Host, "connect", connect)
    return logins


@simulated
async def test_a_kubelet_that_never_reports_after_an_update_is_rolled_back(monkeypatch):
    async def restarts(self, changes):
        return True

    monkeypatch.setattr(FakeHost, "apply", restarts)
    world = await world_of("a", "b", updatePolicy="Auto")
    world.configure(clusterConfig=FLAG)
    await asyncio.sleep(900)
    assert "previous files are back" in world.status("a")["message"]
    assert world.events("WorkerUpdating") == ["a: Updating kubelet."]


@simulated
async def test_a_node_that_goes_down_after_a_failed_update_tells_both():
    world = await world_of("a", updatePolicy="Auto")
    await world.deploy("web", 3)
    world.set_flags(max_pods="1")
    await asyncio.sleep(60)
    failure = world.status("a")["lastFailure"]["message"]
    world.set_ready("a", False)
    await world.until(lambda: "Node a is not Ready" in world.status("a")["message"])
    assert world.status("a")["message"].startswith(failure)
    world.set_ready("a", True)
    await world.until(lambda: "not Ready" not in world.message("a"))
    assert (world.state("a"), world.message("a").startswith(failure)) == ("UpdateFailed", True)


@simulated
async def test_an_update_that_changes_nothing_fails_and_is_not_repeated(monkeypatch):
    async def in_vain(self, changes):
        return False

    monkeypatch.setattr(FakeHost, "apply", in_vain)
    world = await world_of("a", updatePolicy="Auto")
    world.configure(clusterConfig=FLAG)
    await asyncio.sleep(900)
    assert (world.state("a"), len(world.events("WorkerUpdating"))) == ("UpdateFailed", 1)


@simulated
async def test_a_changed_flag_reaches_a_node_whose_upgrade_has_failed(monkeypatch):
    async def rehearse(self, changes, report):
        if changes.kubelet and (
            "max-pods" not in self.plan.flags
            or self.plan.node.record.host.applied != self.plan.cluster.host_settings
        ):
            raise Failure(Reason.PREFLIGHT_FAILED, "A flag is missing.")
        return changes

    monkeypatch.setattr(FakeHost, "stage", rehearse)
    world = await world_of("a", "b", updatePolicy="Auto")
    world.set_version(NEW)
    await world.until(lambda: world.state("a") == "UpgradeFailed")
    world.configure(clusterConfig=FLAG)
    await world.until(lambda: world.versions() == [NEW, NEW])


@simulated
async def test_a_request_for_a_dead_host_is_dropped_and_another_can_be_withdrawn(monkeypatch):
    world = await world_of("a", "b")
    unreachable(monkeypatch, "a")
    world.set_ready("a", False)
    await world.until(lambda: world.state("a") == "NotReady")
    world.server.patch("bkeclusters", CLUSTER, {"metadata": {"annotations": {names.REBOOT: ""}}})
    await world.until(lambda: world.events("RequestFailed"))
    await world.until(lambda: not world.purpose("a") and "a is down" in world.message("b"), 5)
    world.change("b", {names.REBOOT: "cancel"})
    await asyncio.sleep(1)
    world.set_ready("a", True)
    await asyncio.sleep(300)
    assert not ever_cordoned(world)


@simulated
async def test_a_rejected_password_is_tried_by_no_other_operation(monkeypatch):
    world = await world_of("a", updatePolicy="Auto")
    logins = unreachable(monkeypatch, "a", Reason.AUTHENTICATION_FAILED)
    world.configure(clusterConfig=FLAG)
    await world.until(lambda: logins)
    await asyncio.sleep(1)
    world.set_version(NEW)
    world.change("a", {names.REBOOT: ""})
    await asyncio.sleep(900)
    assert (len(logins), condition(world.status("a"), "CredentialsValid")) == (
        1,
        "AuthenticationFailed",
    )


@simulated
async def test_a_window_that_closes_before_the_cordon_leaves_the_node_alone():
    world = await world_of("a", maintenanceWindows=[{"start": "00:00", "end": "00:05"}])
    world.change("a", {names.LINGER_IN: "Upgrading=600"})
    world.set_version(NEW)
    await asyncio.sleep(900)
    assert not ever_cordoned(world)


@simulated
async def test_ready_follows_the_node_in_the_middle_of_an_operation():
    world = await world_of("a")
    world.change("a", {names.LINGER_IN: "Rebooting", names.REBOOT: ""})
    await world.until(lambda: world.state("a") == "Rebooting")
    world.set_ready("a", False)
    await world.until(lambda: world.status("a")["conditions"][0]["status"] == "False", 5)


@simulated
async def test_a_removal_that_waits_holds_up_no_repair():
    world = await world_of(*"abcd", minWorkers=3, repair={})
    world.set_ready("a", False)
    await asyncio.sleep(5)
    world.delete("b")
    await world.until(lambda: world.events("WorkerRepairing"))


@pytest.mark.parametrize(
    ("given", "days"),
    [
        ({"days": ["Tue"], "weeks": [2, -1]}, [12, 26]),
        ({"daysOfMonth": [1, -1]}, [1, 31]),
        ({"days": ["Sat"], "daysOfMonth": list(range(12, 19))}, [16]),
        ({"days": ["Sat"], "exceptDates": ["2026-12-20/2027-01-09", "2027-01-23"]}, [16, 30]),
    ],
)
def test_a_window_can_be_monthly_and_leave_out_dates(given, days):
    window = Window(start="22:00", end="02:00", **given)
    opens = [d for d in range(1, 32) if window.is_open(datetime(2027, 1, d, 23, tzinfo=UTC))]
    assert opens == days


def test_a_window_does_not_run_into_a_date_that_is_left_out():
    window = Window(start="22:00", end="02:00", exceptDates=["2027-01-02"])
    assert [window.is_open(datetime(2027, 1, d, 1, tzinfo=UTC)) for d in (1, 2, 3, 4)] == [
        *(True, False, False, True)
    ]
