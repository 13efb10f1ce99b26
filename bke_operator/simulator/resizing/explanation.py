"""Says where a Pod's in-place resize stands, whether waiting can help, and who holds the room."""

from dataclasses import dataclass
from enum import StrEnum

from bke_operator.api.base import Object, key_of
from bke_operator.kube import pod_resources
from bke_operator.kube.pod_resources import (
    RESIZE_IN_PROGRESS,
    RESIZE_PENDING,
    Amounts,
    condition_of,
)
from bke_operator.simulator.resizing import checks as resize_checks
from bke_operator.simulator.resizing.checks import Check, Result, Room
from bke_operator.simulator.resizing.facts import Facts


class State(StrEnum):
    APPLIED = "Applied"
    REQUESTED = "Requested"  # the kubelet has not answered yet
    IN_PROGRESS = "InProgress"
    FAILING = "Failing"
    DEFERRED = "Deferred"
    INFEASIBLE = "Infeasible"
    NOT_RUNNING = "NotRunning"
    UNSUPPORTED = "Unsupported"


@dataclass(frozen=True)
class Holder:
    """A Pod of lower priority that holds some of what is missing."""

    pod: str
    priority: int
    holds: Amounts
    terminating: bool


@dataclass(frozen=True)
class Verdict:
    state: State
    waiting_can_help: bool
    advice: list[str]


@dataclass(frozen=True)
class Explanation:
    pod: str
    node: str
    priority: int
    checks: list[Check]
    verdict: Verdict
    holders: list[Holder]


def explain(facts: Facts) -> Explanation:
    checks = resize_checks.versions, resize_checks.preemption, resize_checks.room
    state = _state(facts)
    holders = _holders(facts) if state is State.DEFERRED else []
    return Explanation(
        pod=str(key_of(facts.pod)),
        node=facts.pod["spec"].get("nodeName", ""),
        priority=_priority(facts.pod),
        checks=[check(facts) for check in (*checks, resize_checks.applied)],
        verdict=_verdict(state, facts, holders),
        holders=holders,
    )


def _state(facts: Facts) -> State:
    pod, applied = facts.pod, resize_checks.applied(facts).result
    # A Pod is Pending until its last init container ends, and its sidecars can be resized by then.
    begun = any(pod_resources.is_running(pod, c) for c in pod["spec"].get("initContainers", ()))
    running = begun or pod["status"].get("phase") == "Running"
    if not running or "deletionTimestamp" in pod["metadata"]:
        return State.NOT_RUNNING
    generation = pod["metadata"].get("generation", 0)
    pending = condition_of(pod["status"], RESIZE_PENDING)
    progress = condition_of(pod["status"], RESIZE_IN_PROGRESS)
    # A refusal of an earlier spec says nothing about this one. Any edit raises the generation,
    # though, and a kubelet that has caught up and left the refusal there still means it.
    reports = pending.get("observedGeneration", 0), pod["status"].get("observedGeneration", 0)
    answered = max(reports) >= generation or not any(reports)
    if pending and answered:
        return (
            State.INFEASIBLE
            if pending.get("reason") == pod_resources.INFEASIBLE
            else State.DEFERRED
        )
    if progress:
        return State.FAILING if progress.get("reason") == "Error" else State.IN_PROGRESS
    states = {Result.YES: State.APPLIED, Result.NO: State.REQUESTED}
    return states.get(applied, State.UNSUPPORTED)


def _verdict(state: State, facts: Facts, holders: list[Holder]) -> Verdict:
    kind = RESIZE_IN_PROGRESS if state is State.FAILING else RESIZE_PENDING
    condition = condition_of(facts.pod["status"], kind)
    said = [f"The kubelet says: {condition['message']}"] if condition.get("message") else []
    match state:
        case State.APPLIED:
            return Verdict(state, False, ["There is nothing to wait for: no resize is pending."])
        case State.NOT_RUNNING:
            return Verdict(state, False, ["The Pod is not running, so there is nothing to resize."])
        case State.UNSUPPORTED:
            advice = "Waiting cannot help: this kubelet does not resize in place. Replace the Pod."
            return Verdict(state, False, [advice])
        case State.INFEASIBLE:
            advice = (
                "Waiting cannot help: this Node can never give what is asked for. "
                "Ask for less, or replace the Pod with one on a Node that can."
            )
            return Verdict(state, False, [advice, *said])
    if facts.node and condition_of(facts.node["status"], "Ready").get("status") != "True":
        advice = "Waiting cannot help while the Node is not Ready: fix the Node first."
        return Verdict(state, False, [advice])
    match state:
        case State.DEFERRED:
            return Verdict(state, True, [*_on_deferral(facts, holders), *said])
        case State.FAILING:
            advice = "Waiting can help if the cause passes: the kubelet failed, and tries again."
            return Verdict(state, True, [advice, *said])
        case State.IN_PROGRESS:
            return Verdict(state, True, ["Waiting helps: the kubelet has the room and is at work."])
    if (room := Room.of(facts)) and room.wanted.above(room.allocatable):
        advice = "Waiting cannot help: the Pod asks for more than the whole Node has. Ask for less."
        return Verdict(state, False, [advice])
    return Verdict(state, True, ["Waiting can help: the kubelet has not answered yet."])


def _on_deferral(facts: Facts, holders: list[Holder]) -> list[str]:
    room = Room.of(facts)
    if room is None:
        return ["Waiting can help, once other Pods on the Node shrink or end."]
    short = room.missing.above(Amounts())
    if not short:
        return ["Waiting helps: there is room now, and the kubelet tries again by itself."]
    missing = " and ".join(f"{room.missing.text(name)} {name}" for name in short)
    advice = f"Waiting can help, once other Pods on the Node give up {missing}."
    if not holders:
        return [advice, "No Pod of lower priority holds any of it, so none would be preempted."]
    if room.missing.above(pod_resources.total(holder.holds for holder in holders)):
        return [advice, "The Pods of lower priority do not hold enough, even all together."]
    remedies = {
        Result.YES: "The scheduler may preempt them, within their grace periods.",
        Result.NO: "Nothing will preempt them: shrink or delete them yourself.",
        Result.UNKNOWN: "If the scheduler does not preempt them, shrink or delete them yourself.",
    }
    remedy = remedies[resize_checks.preemption(facts).result]
    return [advice, f"The Pods of lower priority hold enough. {remedy}"]


def _holders(facts: Facts) -> list[Holder]:
    """List the Pods of lower priority that hold some of what is missing.

    The lowest priority comes first, as preemption would take them.
    """
    room = Room.of(facts)
    short = set(room.missing.above(Amounts())) if room else set()
    lower = [
        Holder(
            str(key_of(pod)),
            _priority(pod),
            pod_resources.allocated(pod),
            "deletionTimestamp" in pod["metadata"],
        )
        for pod in facts.neighbours or ()
        if _priority(pod) < _priority(facts.pod)
    ]
    useful = (holder for holder in lower if short.intersection(holder.holds.above(Amounts())))
    return sorted(useful, key=lambda holder: (holder.priority, holder.pod))


def _priority(pod: Object) -> int:
    return int(pod["spec"].get("priority", 0))
