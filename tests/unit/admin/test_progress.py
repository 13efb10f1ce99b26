"""What `status` makes of a BKENode."""

from datetime import UTC, datetime

import pytest

from bke_operator.admin.outcomes import Outcome, of_cluster
from bke_operator.admin.progress import Report, progress_of
from bke_operator.api import names
from bke_operator.api.cluster import BKECluster
from bke_operator.api.node import BKENode
from bke_operator.cli.options import OutputFormat
from bke_operator.cli.status_view import view

NOW = datetime(2030, 1, 1, 0, 1, 5, tzinfo=UTC)
STARTED = "2030-01-01T00:00:00Z"


def progress(state, metadata=None, **status):
    node = {
        "metadata": {"namespace": "ns", "name": "n1", "generation": 1, **(metadata or {})},
        "spec": {"ip": "192.0.2.1"},
        "status": {"state": state, "observedGeneration": 1, **status},
    }
    return progress_of(BKENode.model_validate(node), NOW)


def printed(capsys, *frames):
    with view(OutputFormat.TABLE, watch=True, wait=False) as show:
        for rows in frames:
            show(Report(rows))
    return [line.split()[3:] for line in capsys.readouterr().out.splitlines()[1:]]


@pytest.mark.parametrize(
    ("state", "metadata", "outcome"),
    [
        ("Ready", {}, Outcome.READY),
        ("", {}, Outcome.PENDING),
        ("NotReady", {}, Outcome.PENDING),
        ("InitFailed", {}, Outcome.FAILED),
        ("InitFailed", {"generation": 2}, Outcome.PENDING),
        ("InitFailed", {"annotations": {names.RETRY: ""}}, Outcome.PENDING),
        ("Ready", {"deletionTimestamp": STARTED}, Outcome.PENDING),
        ("DeleteFailed", {"deletionTimestamp": STARTED}, Outcome.FAILED),
    ],
)
def test_only_a_current_state_is_a_verdict(state, metadata, outcome):
    assert progress(state, metadata).outcome is outcome


@pytest.mark.parametrize(
    "annotations",
    [{names.REBOOT: ""}, {names.NODE_RECORD: '{"format":3,"requests":{"update":true}}'}],
)
def test_a_ready_worker_is_waited_for_until_what_was_asked_of_it_is_done(annotations):
    assert progress("Ready", {"annotations": annotations}).outcome is Outcome.PENDING


def cluster(reason, policy="Manual", **metadata):
    state = {"type": "WorkersUpToDate", "status": "False", "reason": reason}
    status = {"observedGeneration": 1, "conditions": [state | {"lastTransitionTime": STARTED}]}
    return BKECluster.model_validate(
        {"metadata": metadata, "spec": {"updatePolicy": policy}, "status": status}
    )


@pytest.mark.parametrize(
    ("given", "outcome"),
    [
        (cluster("WaitingForWindow"), Outcome.PENDING),
        (cluster("SettingsChanged", "Auto"), Outcome.PENDING),
        (cluster("SettingsChanged"), Outcome.READY),
        (cluster("PackageManaged"), Outcome.READY),
        (cluster("AdoptedBehind"), Outcome.READY),
        (cluster("OfALaterRelease", "Auto"), Outcome.READY),
        (cluster("UpdateFailed"), Outcome.FAILED),
        (cluster("UpgradeFailed", generation=2), Outcome.PENDING),
        (cluster("UpgradeFailed", annotations={names.RETRY: ""}), Outcome.PENDING),
    ],
)
def test_only_a_rollout_that_can_go_on_is_waited_for(given, outcome):
    assert of_cluster(given).outcome is outcome


@pytest.mark.parametrize(("since", "waits"), [(STARTED, True), ("2030-01-01T00:00:01Z", False)])
def test_a_chosen_worker_is_through_once_it_has_come_up_to_date(since, waits):
    own = {"type": "UpToDate", "status": "True", "lastTransitionTime": since}
    node = BKENode.model_validate({"spec": {"ip": "192.0.2.1"}, "status": {"conditions": [own]}})
    assert bool(of_cluster(cluster("Upgrading"), [node])) is waits


def test_a_watch_prints_each_step_once_and_then_the_end(capsys):
    upload = progress("Initializing", step="Upload", startedAt=STARTED)
    ready = progress("Ready", kubeletVersion="v1.34.3", stepSeconds={"Check": 1.2, "Join": 6})
    reset = progress("Deleting", step="Reset", startedAt=STARTED)

    assert printed(capsys, [upload], [upload], [ready], [reset], []) == [
        ["Initializing", "Upload", "3/11", "1m05s", "-"],
        ["Ready", "-", "-", "7s", "v1.34.3"],
        ["Deleting", "Reset", "4/5", "1m05s", "-"],
        ["Deleted", "-", "-", "-", "-"],
    ]


def test_a_hosts_words_cannot_steer_the_terminal(capsys):
    failure = {"during": "Initializing", "step": "PreJoinHooks", "reason": "HookFailed"}
    failed = progress("InitFailed", lastFailure=failure, message="one\n\x1b[2Jtwo")

    assert printed(capsys, [failed]) == [
        ["InitFailed", "PreJoinHooks", "6/11", "-", "-", "HookFailed:", "one", "[2Jtwo"]
    ]
