"""A BKENode's status: pure functions of what was observed and decided."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import timedelta

from bke_operator.api import remedies
from bke_operator.api.base import condition, stamp, timestamp
from bke_operator.api.errors import Failure
from bke_operator.api.node import LastFailure, NodeRef, NodeStatus
from bke_operator.api.record import Result, Stage
from bke_operator.api.staging import HISTORY_LENGTH, IDLE_ENTRIES, HistoryEntry
from bke_operator.api.states import FAILED, JOINING, Reason, Retry, State, StepName
from bke_operator.controllers.node.decision import Action, Decision
from bke_operator.controllers.node.remarks import remarks
from bke_operator.controllers.operations import OPERATIONS
from bke_operator.controllers.rollout import demand
from bke_operator.controllers.wait import Wait
from bke_operator.controllers.worker import conditions, inputs, probing
from bke_operator.controllers.worker.observation import Observation
from bke_operator.kube.backoff import backoff
from bke_operator.workload.nodes import Node

_RETRY_SECONDS = (3, 120)
_IN_SERVICE = {State.READY, *(each.shown.state for each in OPERATIONS.values())} - {State.DELETING}
_SERVING = {*_IN_SERVICE, *(FAILED[state] for state in _IN_SERVICE if state in FAILED)}
_FAILURES = frozenset(Reason)
_CLEARED: dict[str, object] = {"step": "", "last_failure": None, "retry_count": 0}


def derive(seen: Observation, decision: Decision) -> NodeStatus:
    """Return the status of a node on which no attempt is running."""
    past = seen.node.record.past
    seen = seen.with_status(_with_entries(seen.node.status, past.last, *past.overrides))
    if decision.wait:
        return _waiting(seen, decision.wait)
    if decision.action is Action.BACK_OFF:
        return _failed(seen)
    is_first_try = decision.action is Action.TRY_OUT and not seen.node.status.last_failure
    follows = is_first_try or decision.action in (Action.FOLLOW, Action.PROBE)
    return _following(seen) if follows else seen.node.status


def working(seen: Observation, state: State, step: str, message: str) -> NodeStatus:
    failure = next((each for each in _given_up(seen) if each.during == state), None)
    if failure:  # only its workloads are still waited for
        wait = Wait(failure.reason, f"{failure.message} {message}")
        return _status(seen, FAILED[state], wait, step="", last_failure=failure)
    reason = JOINING if state in (State.INITIALIZING, State.BOOTSTRAPPING) else state
    return _status(seen, state, Wait(reason, message), step=step, last_failure=None)


def just_joined(seen: Observation, found: Node) -> NodeStatus:
    status = seen.node.status
    entry = HistoryEntry(
        operation="Join",
        reason="Requested" if status.history else "Created",
        started_at=status.started_at,
        seconds=round(sum(status.step_seconds.values())),
        result=Result.SUCCEEDED,
    )
    seen = replace(
        seen.with_status(_with_entries(status, entry)), found=replace(found, ready=False)
    )
    return _following(seen, joining=True)


def with_failure(seen: Observation, failure: Failure, during: State, step: StepName) -> NodeStatus:
    """Note a failure, and when to try again. `seen` is what the attempt began with."""
    status, retry = seen.node.status, failure.reason.retry
    count = status.retry_count + 1
    delay = timedelta(seconds=backoff(count, *_RETRY_SECONDS))
    noted = LastFailure(
        during=during,
        step=step,
        reason=failure.reason,
        message=probing.with_way_on(seen, failure, 4000),
        inputs=inputs.of_failure(seen, retry, during),
        next_try=timestamp(seen.now + delay) if retry is Retry.BACK_OFF else "",
    )
    return status.model_copy(update={"last_failure": noted, "retry_count": count})


def for_retry(seen: Observation) -> NodeStatus:
    kept = seen.node.status.node_ref if seen.found else None
    return seen.node.status.model_copy(update=_CLEARED | {"node_ref": kept})


def _with_entries(status: NodeStatus, *entries: HistoryEntry | None) -> NodeStatus:
    """Add to the history the entries that it lacks, unless they have dropped out of it by now."""
    history = status.history
    new = [each for each in entries if each and each not in history]
    if not new:
        return status
    real = [each for each in history if not each.has_changed_nothing]
    oldest = real[0].started_at if len(real) >= HISTORY_LENGTH else ""
    new = [each for each in new if each.started_at > oldest or each is entries[0]]
    every = [*history, *sorted(new, key=lambda each: each.started_at)]
    for is_idle, length in ((False, HISTORY_LENGTH), (True, IDLE_ENTRIES)):
        for each in [each for each in every if each.has_changed_nothing is is_idle][:-length]:
            every.remove(each)
    return status.model_copy(update={"history": tuple(every)})


def _waiting(seen: Observation, wait: Wait) -> NodeStatus:
    node = seen.node
    if node.deleting:
        return _status(seen, State.DELETING, wait, step="")
    state = State.NOT_READY if node.status.node_ref else State.INITIALIZING
    return _status(seen, state, wait, step="")


def _failed(seen: Observation) -> NodeStatus:
    failure = seen.node.status.last_failure
    assert failure
    state = State(failure.during)
    if state is State.READY:  # a probe, which has no state of its own
        kept = {"last_failure": failure, "retry_count": seen.node.status.retry_count}
        return _following(seen).model_copy(update=kept)
    if failure.reason not in set(Reason) or not Reason(failure.reason).is_delay:
        state = FAILED.get(state, state)
    message = failure.message
    if state in _SERVING and seen.joined and not seen.joined.ready:
        message += f" {_not_ready(seen.joined)}"
    return _status(seen, state, Wait(failure.reason, message), step="")


def _following(seen: Observation, joining: bool = False) -> NodeStatus:
    status, found = seen.node.status, seen.joined or seen.joined_by_bke
    if not found:
        gone = "is no longer ours" if seen.found else "has been deleted"
        remedy = f"To join the host again, run {remedies.retry(seen.node.key)}."
        message = f"Node {status.node_ref and status.node_ref.name} {gone}. {remedy}"
        return _status(seen, State.NOT_READY, Wait("NodeMissing", message), **_CLEARED)
    if found.ready and seen.awaits_proof:
        message = f"Node {found.name} is Ready, and a Pod has yet to work on it."
        state, wait = State.NOT_READY, Wait(JOINING, message)
    elif found.ready:
        state, wait = State.READY, Wait("NodeReady", f"Node {found.name} is Ready.")
    else:
        first_time = joining or any(old.reason == JOINING for old in status.conditions)
        message = _not_ready(found)
        state, wait = State.NOT_READY, Wait(JOINING if first_time else "NodeNotReady", message)
    if not seen.joined:
        wait = Wait(wait.reason, f"{wait.message} BKE joined it; set spec.adopt to manage it.")
    disruption, changes = seen.node.record.disruption, dict(_CLEARED)
    if disruption and disruption.stage is Stage.HOLD:
        how = "It was down already, and is set aside." if disruption.was_down else "It is drained."
        state, wait = State.MAINTENANCE, Wait(State.MAINTENANCE, f"{wait.message} {how}")
    elif failures := list(_given_up(seen)):
        failure, others = failures[0], [each.message for each in failures[1:]]
        also = "".join(f" {each}" for each in (*others, *([] if found.ready else [wait.message])))
        state, wait = FAILED[State(failure.during)], Wait(failure.reason, failure.message + also)
        changes |= {"last_failure": failure, "retry_count": max(status.retry_count, 1)}
    wait = Wait(wait.reason, " ".join((wait.message, *remarks(seen))))
    return _status(seen, state, wait, node_ref=NodeRef(name=found.name), **changes)


def _given_up(seen: Observation) -> Iterator[LastFailure]:
    """Yield the changes that have failed. The record has them, so that they outlast other work."""
    disruption = seen.node.record.disruption
    undoing = disruption.purpose if disruption and disruption.stage is Stage.UNDO else None
    for stop in demand.stops(seen):
        operation = OPERATIONS[stop.purpose]
        if stop.cause and stop.purpose is not undoing and (delivery := operation.brings):
            remedy = f"{delivery.remedy} run {remedies.retry(seen.node.key)}."
            harmful = seen.node.record.probation(stop.purpose)
            is_pending = harmful and harmful.harm and delivery.can_be_undone
            aftermath = "Its rollback waits for its turn" if is_pending else delivery.aftermath
            left = f"{aftermath}, and no other worker gets this change."
            yield LastFailure(
                during=operation.shown.state,
                step=StepName(stop.purpose),
                reason=operation.shown.reason,
                message=f"{stop.cause} {left} {remedy}",
            )


def _not_ready(node: Node) -> str:
    return f"Node {node.name} is not Ready: {node.trouble or 'its kubelet is starting.'}"


def _status(seen: Observation, state: State, wait: Wait, **changes: object) -> NodeStatus:
    node, found = seen.node, seen.joined or seen.joined_by_bke
    ready = state in _SERVING and bool(found and found.ready)
    reason = "NodeReady" if ready and wait.reason in _FAILURES else wait.reason
    shown = [condition("Ready", ready, reason, wait.message), *conditions.of_worker(seen)]
    generation = node.metadata.generation
    fields = {
        "state": state,
        "since": node.status.since if state == node.status.state else timestamp(seen.now),
        "message": wait.message,
        "hostname": found.name if found else node.node_name,
        "kubelet_version": found.kubelet_version if found else "",
        "conditions": stamp(shown, node.status.conditions, generation, seen.now),
        "observed_generation": generation,
    }
    return node.status.model_copy(update=fields | changes)
