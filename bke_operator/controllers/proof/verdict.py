"""Whether the Pods of one workload fail by a change's doing. It is pure.

They do if they fail on the changed workers while their siblings on the others do well. Pods that
fail everywhere, or for their own image, limit or slow start, say nothing about it. A Pod without
siblings can only be compared with its own past, so it has to fail as soon as the change is there.
"""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from bke_operator.api.base import Object
from bke_operator.controllers.proof import symptoms
from bke_operator.controllers.proof.symptoms import Kind, Symptom
from bke_operator.workload import pods

_CRASH_LOOP = timedelta(seconds=25)  # longer than a kubelet pauses after a container's second crash


@dataclass(frozen=True)
class Circumstances:
    changed: Mapping[str, datetime]  # since when each Node has had the change
    unchanged: Container[str]  # the Nodes that are Ready, and surely lack it
    is_early: bool  # the change is on its first worker or its canaries, and is new
    has_worked: bool  # this revision of the workload had Ready Pods before a drain moved them
    was_unwell: bool  # some of its Pods were seen to fail without the change
    is_general: bool  # every other application fails there too
    to_start: timedelta  # for a Pod whose siblings do not show how long that takes
    now: datetime


@dataclass(frozen=True)
class Verdict:
    symptoms: Sequence[Symptom]
    siblings: int  # that do well on workers without the change
    is_final: bool  # otherwise it is too soon to tell, and the change has to wait

    @property
    def is_grave(self) -> bool:
        """Whether there is more to it than Pods that start beside siblings which do well."""
        return not self.siblings or any(each.kind is not Kind.STARTING for each in self.symptoms)


def judge(family: Sequence[Object], given: Circumstances) -> Verdict | None:
    """Judge one revision of a workload. Return nothing if the change is not to blame."""
    ours = [pod for pod in family if pods.node_of(pod) in given.changed]
    found = (symptoms.of(pod, given.changed[pods.node_of(pod)], given.now) for pod in ours)
    if not (failing := [each for each in found if each and not _is_restoring(each)]):
        return None
    if 3 * _outlasting(ours, failing, given) > len(failing):
        return None
    begun = min(given.changed.values())
    lately = begun - timedelta(minutes=1)  # one that was down before that has its own trouble
    siblings = [pod for pod in family if pods.node_of(pod) in given.unchanged]
    well = [pod for pod in siblings if pods.works(pod, given.now)]
    ill = [pod for pod in siblings if pod not in well and symptoms.ready_since(pod) >= lately]
    if (ill and not well) or not _is_telling(failing, bool(well), given):
        return None
    is_new = any(_is_new(each, given) for each in failing)
    if given.was_unwell and not (well and is_new and not _has_data(failing[0].pod)):
        return None
    starts_nowhere = is_new and any(symptoms.created(pod) >= begun for pod in ill)
    is_clear = not starts_nowhere and 3 * len(ill) <= len(well)
    is_overdue = any(given.now - each.began > _allowed(each, well, given) for each in failing)
    if is_clear and is_overdue:
        return Verdict(failing, len(well), is_final=True)
    is_stale = given.now - min(each.began for each in failing) > given.to_start
    return None if is_stale else Verdict(failing, len(well), is_final=False)


def _is_restoring(symptom: Symptom) -> bool:
    """Tell whether a Pod is starting on its own data.

    That may take far longer than its siblings did.
    """
    return symptom.kind is Kind.STARTING and _has_data(symptom.pod)


def _has_data(pod: Object) -> bool:
    return bool(pods.claims(pod)) or pods.controller(pod).get("kind") == "StatefulSet"


def _is_new(symptom: Symptom, given: Circumstances) -> bool:
    """Tell whether a Pod has come after the change, and has yet to be Ready."""
    has_come = symptom.exposed > given.changed[pods.node_of(symptom.pod)]
    return has_come and symptom.kind in (Kind.STARTING, Kind.CRASHES)


def _outlasting(ours: Sequence[Object], failing: Sequence[Symptom], given: Circumstances) -> int:
    """Count the Pods that have done well with the change for longer than these took to fail."""
    took = max(each.took + symptoms.patience(each.pod) for each in failing)
    troubled = [each.pod for each in failing]
    return sum(
        given.now - max(given.changed[pods.node_of(pod)], symptoms.placed(pod)) > took
        for pod in ours
        if pods.is_ready(pod) and pod not in troubled
    )


def _is_telling(failing: Sequence[Symptom], has_siblings: bool, given: Circumstances) -> bool:
    """Tell whether chance is a poor explanation. Some Pod fails somewhere in every long rollout."""
    workers = len({pods.node_of(each.pod) for each in failing})
    is_prompt = any(each.is_prompt for each in failing)
    if has_siblings:
        return is_prompt or workers > 1 or given.is_early
    if any(_is_new(each, given) for each in failing) and not given.has_worked:
        return False
    return (is_prompt and workers == 1) or (given.is_early and (is_prompt or given.is_general))


def _allowed(symptom: Symptom, well: Sequence[Object], given: Circumstances) -> timedelta:
    """Return for how long a symptom may last, and still mean nothing."""
    pod, patience = symptom.pod, symptoms.patience(symptom.pod)
    if symptom.kind is Kind.TURNED:
        return patience
    if symptom.kind is Kind.CRASHES:
        return max(
            patience + symptoms.watch_time(pod), _CRASH_LOOP
        )  # siblings may be as slow to tell
    if symptom.kind is Kind.RESTARTED or not symptoms.started(pod):
        return timedelta.max  # or it waits for its own image, volume or init container
    if symptoms.may_still_start(pod) or not well:
        return given.to_start
    begun = min(given.changed.values())
    recent = [symptoms.start_time(each) for each in well if symptoms.created(each) >= begun]
    usual = max(recent) if recent else min(map(symptoms.start_time, well))
    return min(3 * usual + symptoms.watch_time(pod) + patience, given.to_start)
