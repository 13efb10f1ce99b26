"""What to do about a BKENode: a pure function of what was observed."""

from dataclasses import dataclass
from datetime import datetime
from enum import Enum, auto

from bke_operator.api import names
from bke_operator.api.node import LastFailure
from bke_operator.api.record import Delay, Disruption, Purpose
from bke_operator.api.states import Reason, State, StepName
from bke_operator.controllers.disruption.budget import FOR_TURN, STOPPED, in_turn
from bke_operator.controllers.engine.operation import DELAY
from bke_operator.controllers.operations import OPERATIONS
from bke_operator.controllers.rollout import demand
from bke_operator.controllers.wait import DRY_RUN, PAUSED, Wait
from bke_operator.controllers.worker import inputs, probing, proved
from bke_operator.controllers.worker.observation import Observation


class Action(Enum):
    NOTHING = auto()  # not even the status: we know no better than it does
    WAIT = auto()
    BACK_OFF = auto()  # the last failure stands
    FOLLOW = auto()  # the Node's readiness
    CHECK = auto()
    JOIN = auto()
    TRY_OUT = auto()  # with a Pod, once its Node is first Ready
    PROBE = auto()  # its host; the status follows the Node meanwhile
    OPERATE = auto()  # have the engine go on with an operation
    GIVE_BACK = auto()  # have it end one that is no longer wanted
    RELEASE = auto()  # let the BKENode go, and leave host and Node as they are


@dataclass(frozen=True)
class Decision:
    action: Action
    wait: Wait | None = None
    purpose: Purpose | None = None  # of the operation

    @property
    def states(self) -> tuple[State, ...]:
        """Those that its work passes through."""
        if self.purpose:
            return (OPERATIONS[self.purpose].shown.state,)
        return _STATES.get(self.action, ())


_STATES = {
    Action.CHECK: (State.INITIALIZING,),
    Action.JOIN: (State.INITIALIZING, State.BOOTSTRAPPING),
    Action.TRY_OUT: (State.BOOTSTRAPPING,),
    Action.PROBE: (State.READY,),
    Action.RELEASE: (State.DELETING,),
}
_REMOVE = Decision(Action.OPERATE, purpose=Purpose.REMOVE)


def decide(seen: Observation) -> Decision:
    disruption = seen.node.record.disruption
    if disruption and _has_to_switch_on(seen, disruption):
        decision = Decision(Action.OPERATE, purpose=disruption.purpose)
    elif seen.node.deleting:
        decision = _deletion(seen)
    elif disruption and seen.cluster and disruption.purpose in seen.node.record.requests.inherited:
        decision = Decision(Action.NOTHING)  # its rollout is about to be made
    else:
        decision = _membership(seen)
    failure = same_failure(seen, decision)
    if failure and (not failure.next_try or seen.now < datetime.fromisoformat(failure.next_try)):
        return Decision(Action.BACK_OFF)
    return decision


def same_failure(seen: Observation, decision: Decision) -> LastFailure | None:
    """Return the last failure, if it was of this work and nothing that matters has changed."""
    failure, action = seen.node.status.last_failure, decision.action
    if not failure or failure.during not in decision.states:
        return None
    needs_no_host = failure.reason in (Reason.API_ERROR, Reason.INTERNAL_ERROR)
    if action is Action.GIVE_BACK and not needs_no_host:
        return None
    was_release = failure.during == State.DELETING and failure.step == StepName.CHECK
    if was_release != (action is Action.RELEASE):
        return None  # a removal's failure never holds up a release, which has no steps
    return failure if failure.reason in set(Reason) and inputs.are_as_for(failure, seen) else None


def _has_to_switch_on(seen: Observation, disruption: Disruption) -> bool:
    """Tell whether a host that we may have switched off is to be switched on now.

    None is left off for a pause, a lost Node or a lost cluster. A deletion gives it one try.
    """
    is_connecting = not (seen.info or seen.out_of_reach)
    if not (disruption.may_be_off and seen.provisioner.usable) or is_connecting:
        return False
    return not (seen.node.deleting and seen.node.status.last_failure)


def _deletion(seen: Observation) -> Decision:
    node, disruption = seen.node, seen.node.record.disruption
    if names.FINALIZER not in node.metadata.finalizers:
        return Decision(Action.NOTHING)
    if seen.orphaned:
        return Decision(Action.RELEASE)
    if seen.paused:
        return Decision(Action.WAIT, PAUSED)
    # The Node's name is pinned before the first change, so without it there is nothing to undo.
    if not node.pin(names.PIN_NODE):
        return Decision(Action.RELEASE)
    if not seen.info and not seen.out_of_reach:
        return Decision(Action.NOTHING)
    if node.retained:
        if (
            disruption
            and (disruption.cordoned or disruption.hooked is not None)
            and seen.out_of_reach
        ):
            return Decision(Action.WAIT, seen.out_of_reach)  # to take back what we have begun
        return Decision(Action.RELEASE)
    if wait := seen.blocker or seen.out_of_reach:
        return Decision(Action.WAIT, wait)
    if disruption and disruption.purpose is Purpose.REMOVE:
        return _REMOVE
    if disruption and (unfinished := _unfinished(seen, disruption)):
        return unfinished
    delay = next((each for each in demand.delays(seen) if each.purpose is Purpose.REMOVE), None)
    if delay and (_serves(seen) or _was_down_already(seen, delay)):
        return Decision(Action.WAIT, Wait(FOR_TURN, delay.cause))
    in_line = next((each for each in demand.wanted(seen) if each.purpose is Purpose.REMOVE), None)
    if seen.ours and in_line:
        return Decision(Action.WAIT, Wait(FOR_TURN, (seen.wait or in_turn(in_line)).message))
    return _REMOVE


def _unfinished(seen: Observation, disruption: Disruption) -> Decision | None:
    """Decide how a deleted worker's other work goes on, if it does.

    That is finished first, since the worker may have to stay after all.
    """
    decision, failure = (
        _next_in(seen, disruption) if _serves(seen) else None,
        seen.node.status.last_failure,
    )
    if decision and failure and failure.reason != Reason.API_ERROR:
        return decision if decision.action is Action.GIVE_BACK else None
    return decision


def _serves(seen: Observation) -> bool:
    abandoned = seen.node.metadata.flag(names.ABANDON_HOST)
    return bool(seen.joined and seen.joined.ready and not abandoned)


def _was_down_already(seen: Observation, delay: Delay) -> bool:
    """Tell whether a dead worker was down already when it was given back."""
    if seen.node.metadata.flag(names.ABANDON_HOST) or not (seen.joined and delay.until):
        return False
    return not seen.joined.may_serve(delay.until - DELAY, delay.until - DELAY)


def _membership(seen: Observation) -> Decision:
    node, wait = seen.node, seen.blocker
    if not seen.info:
        # An outage says nothing about a worker, and is no reason to rewrite thousands.
        passing = seen.out_of_reach and seen.out_of_reach.reason == "Unreachable"
        if not seen.out_of_reach or (passing and node.status.node_ref):
            return Decision(Action.NOTHING)
        return Decision(Action.WAIT, seen.out_of_reach)
    if seen.joined:
        return _in_service(seen)
    if not node.spec.adopt:
        # A Node that was deleted by hand comes back only on request, which clears nodeRef.
        if seen.joined_by_bke or (node.status.node_ref and not seen.ours):
            return Decision(Action.FOLLOW)
        if seen.cluster and (missing := seen.provisioner.missing(seen.info, seen.cluster.spec)):
            wait = wait or Wait("ClusterNotReady", " ".join(missing))
        if stopped := proved.obstacle(seen):
            wait = wait or Wait(STOPPED, stopped)
        if problem := proved.for_join(seen).profile_problem:
            wait = wait or Wait("ProfileConflict", problem)
    if wait is DRY_RUN:
        return Decision(Action.CHECK)
    return Decision(Action.WAIT, wait) if wait else Decision(Action.JOIN)


def _in_service(seen: Observation) -> Decision:
    disruption, failure = seen.node.record.disruption, seen.node.status.last_failure
    if disruption and (decision := _next_in(seen, disruption)):
        if not seen.blocker:
            return decision
        if failure and failure.during in decision.states:
            return Decision(Action.BACK_OFF)
    is_probe_due = probing.next_probe(seen) == 0
    is_up = seen.joined and seen.joined.ready and not (disruption or seen.blocker)
    if seen.awaits_proof and is_up and not (failure and is_probe_due):
        return Decision(Action.TRY_OUT)
    return Decision(Action.PROBE if is_probe_due else Action.FOLLOW)


def _next_in(seen: Observation, disruption: Disruption) -> Decision | None:
    """Move a disruption on, unless it rests or its grant is about to be taken back."""
    purpose = disruption.purpose
    # A backup may hold the removal of a BKENode that has been restored since.
    if purpose is Purpose.REMOVE:
        return Decision(Action.GIVE_BACK, purpose=purpose)
    if disruption.can_be_cancelled and not demand.wants(seen, purpose):
        return None if disruption.is_unused else Decision(Action.GIVE_BACK, purpose=purpose)
    is_resting = seen.is_drained and not disruption.baseline
    return None if is_resting else Decision(Action.OPERATE, purpose=purpose)
