"""What the node reconciler decides."""

from dataclasses import replace
from datetime import timedelta

import pytest

from bke_operator.api import names
from bke_operator.api.base import Key
from bke_operator.api.errors import Failure
from bke_operator.api.record import Disruption, Purpose, Removal, Requests, Stage, Stop
from bke_operator.api.sealing import Keyring, binding
from bke_operator.api.states import Reason, State, StepName
from bke_operator.api.versions import upgrade_problem
from bke_operator.controllers.disruption.budget import Budget
from bke_operator.controllers.disruption.member import Demand, Member
from bke_operator.controllers.node import status as node_status
from bke_operator.controllers.node.decision import Action, decide
from bke_operator.controllers.operations import OPERATIONS
from bke_operator.controllers.rollout.members import member_of
from bke_operator.controllers.wait import Wait
from tests.support.observing import INFO, NOW, TEST_MODE, bkecluster, bkenode, node, pinned, seen

BY_BKE = node(owner="", providerID=bkenode().provider_id)
WAS_JOINED = {"nodeRef": {"name": "n"}}
DOWN = {"info": None, "out_of_reach": Wait("Unreachable", "")}


def disrupted(purpose, stage=Stage.PREPARE, cordoned=""):
    return pinned(disruption=Disruption(purpose, stage, cordoned=cordoned))


ITS_TURN = bkenode(annotations=disrupted(Purpose.UPGRADE))
IN_LINE = pinned(requests=Requests(removal=Removal.LIMITED))
LEAVING = {"found": node(), "cluster": bkecluster(minWorkers=1)}
CASES = {
    "deleted, no turn": (seen(bkenode(deleting=True, annotations=IN_LINE), **LEAVING), Action.WAIT),
    "deleted, its turn": (
        seen(bkenode(deleting=True, annotations=disrupted(Purpose.REMOVE)), **LEAVING),
        Purpose.REMOVE,
    ),
    "deleted mid-upgrade, no turn": (
        seen(
            bkenode(deleting=True, annotations=disrupted(Purpose.UPGRADE, Stage.CHANGE)),
            **LEAVING,
        ),
        Purpose.UPGRADE,
    ),
    "retained with our cordon, outage": (
        seen(
            bkenode(
                deleting=True,
                adopt=True,
                annotations=disrupted(Purpose.REMOVE, Stage.TAKE_OUT, "u"),
            ),
            **DOWN,
        ),
        Action.WAIT,
    ),
    "new": (seen(bkenode(annotations={})), Action.JOIN),
    "half joined": (seen(bkenode(annotations=pinned(joined=False)), found=node()), Action.JOIN),
    "joined": (seen(found=node()), Action.FOLLOW),
    "joined by the first release": (
        seen(bkenode(annotations=pinned(applied={})), found=node()),
        Action.PROBE,
    ),
    "Node deleted by hand": (seen(bkenode(status=WAS_JOINED)), Action.FOLLOW),
    "joined by BKE": (seen(bkenode(annotations={}), found=BY_BKE), Action.FOLLOW),
    "joined by BKE, to adopt": (
        seen(bkenode(annotations={}, adopt=True), found=BY_BKE),
        Action.JOIN,
    ),
    "joined by BKE, deleted": (
        seen(bkenode(annotations={}, deleting=True), found=BY_BKE),
        Action.RELEASE,
    ),
    "dry run": (seen(cluster=bkecluster(dryRun=True)), Action.CHECK),
    "dry run, deleted": (
        seen(bkenode(deleting=True), cluster=bkecluster(dryRun=True)),
        Action.WAIT,
    ),
    "cluster lacks cluster-info": (seen(info=replace(INFO, missing=("x",))), Action.WAIT),
    "real node in test mode": (seen(provisioner=TEST_MODE), Action.WAIT),
    "outage, new": (seen(**DOWN), Action.WAIT),
    "outage, joined": (seen(bkenode(status=WAS_JOINED), **DOWN), Action.NOTHING),
    "outage, deleted": (seen(bkenode(deleting=True), **DOWN), Action.WAIT),
    "deleted": (seen(bkenode(deleting=True)), Purpose.REMOVE),
    "deleted, adopted": (seen(bkenode(deleting=True, adopt=True)), Action.RELEASE),
    "deleted, adopted, still connecting": (
        seen(bkenode(deleting=True, adopt=True), info=None),
        Action.NOTHING,
    ),
    "deleted, adopted, outage": (seen(bkenode(deleting=True, adopt=True), **DOWN), Action.RELEASE),
    "deleted, paused": (seen(bkenode(deleting=True), cluster=bkecluster(pause=True)), Action.WAIT),
    "deleted with its cluster, paused": (
        seen(bkenode(deleting=True), cluster=bkecluster(pause=True), orphaned=True),
        Action.RELEASE,
    ),
    "its turn, but past the API server": (
        seen(ITS_TURN, found=node(), cluster=bkecluster("v1.35.0")),
        Action.FOLLOW,
    ),
    "behind, not its turn": (seen(found=node(), cluster=bkecluster("v1.34.3")), Action.FOLLOW),
    "behind, its turn": (
        seen(ITS_TURN, found=node(), cluster=bkecluster("v1.34.3")),
        Purpose.UPGRADE,
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_the_decision(case):
    observation, action = CASES[case]
    assert what(decide(observation)) is action


@pytest.mark.parametrize("case", CASES)
def test_the_state_in_the_status_plays_no_part(case):
    observation, action = CASES[case]
    for state in State:
        status = observation.node.status.model_copy(update={"state": state})
        assert what(decide(with_status(observation, status))) is action


@pytest.mark.parametrize("case", CASES)
def test_deriving_the_status_again_later_changes_nothing(case):
    observation, _ = CASES[case]
    status = node_status.derive(observation, decide(observation))
    later = replace(with_status(observation, status), now=NOW + timedelta(hours=1))
    assert node_status.derive(later, decide(later)) == status


def what(decision):
    return decision.purpose if decision.action is Action.OPERATE else decision.action


def with_status(observation, status):
    return replace(observation, node=observation.node.model_copy(update={"status": status}))


def failed(observation, reason):
    failure = Failure(reason, "why")
    return node_status.with_failure(observation, failure, State.INITIALIZING, StepName.CHECK)


def test_a_passing_fault_is_retried_when_due_or_when_the_spec_changes():
    status = failed(seen(), Reason.HOST_UNREACHABLE)
    assert decide(with_status(seen(), status)).action is Action.BACK_OFF
    assert decide(with_status(seen(bkenode(port="2222")), status)).action is Action.JOIN
    later = replace(with_status(seen(), status), now=NOW + timedelta(seconds=3))
    assert decide(later).action is Action.JOIN


def test_a_failed_release_backs_off_and_a_failed_removal_does_not_hold_one():
    going = seen(bkenode(deleting=True), orphaned=True)

    def after(reason, step):
        status = node_status.with_failure(going, Failure(reason, ""), State.DELETING, step)
        return decide(with_status(going, status)).action

    assert after(Reason.API_ERROR, StepName.CHECK) is Action.BACK_OFF
    assert after(Reason.AUTHENTICATION_FAILED, StepName.RESET) is Action.RELEASE


def test_a_rejected_password_waits_for_new_credentials_and_a_rotation_is_none():
    keys, place = Keyring.generate(), binding(bkenode())
    sealed = keys.seal("wrong", place)
    status = failed(seen(bkenode(password=sealed)), Reason.AUTHENTICATION_FAILED)

    def next_year(password, **spec):
        observation = with_status(seen(bkenode(password=password, **spec)), status)
        return decide(replace(observation, now=NOW + timedelta(days=365))).action

    assert next_year(sealed, labels=[{"key": "unrelated"}]) is Action.BACK_OFF
    assert next_year(Keyring.generate(keys.keys).reseal(sealed, place)) is Action.BACK_OFF
    assert next_year(keys.seal("right", place)) is Action.JOIN


def test_a_failed_upgrade_stands_even_if_the_node_got_to_report_the_new_version():
    found, cluster = node(version="v1.34.3", ready=False), bkecluster("v1.34.3")
    stop = Stop(Purpose.UPGRADE, names.digest("v1.34.3"), "It was never Ready.")
    after = seen(bkenode(annotations=pinned(stops=(stop,))), found=found, cluster=cluster)
    assert node_status.derive(after, decide(after)).state == State.UPGRADE_FAILED
    budget = Budget(bkecluster(maxUnavailable=5), after.now, [member_of(after)], 10, 9)
    upgrade = Demand(Purpose.UPGRADE, OPERATIONS[Purpose.UPGRADE].rules, "SpecChanged")
    wait = budget.wait_for(Member(Key("ns", "next"), ready=True), upgrade)
    assert "it has failed on n." in wait.message


@pytest.mark.parametrize(
    ("version", "problem"),
    [("v1.34.3-of.1", None), ("v1.31.0", None), ("v1.34.4", "newer"), ("v1.30.9", "behind")],
)
def test_an_upgrade_stays_within_the_skew_policy(version, problem):
    found = upgrade_problem(version, "v1.34.3")
    assert problem in found if problem else found is None
