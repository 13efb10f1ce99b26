"""How one Pod on a changed worker is doing, and how long its probes need to tell. It is pure."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import Enum, auto

from bke_operator.api.base import Object, timestamp
from bke_operator.kube.pod_resources import condition_of
from bke_operator.workload import pods

LONGEST_WATCH = timedelta(minutes=10)
_LAG = timedelta(seconds=8)  # of a kubelet's report, and between the siblings of one outage
_CRASH_SECONDS = 5  # a Pod without probes is Ready until its container ends
_SHORT_RUN = timedelta(minutes=1)
_SECOND = timedelta(seconds=1)  # to which Kubernetes cuts its times
_OWN_CAUSES = {
    *("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName"),
    *("CreateContainerConfigError", "OOMKilled"),
}


class Kind(Enum):
    TURNED = auto()  # it was Ready in this run of its containers, and no longer is
    CRASHES = auto()  # a whole run has passed under the change, and it is not back
    RESTARTED = auto()  # it may yet stay up
    STARTING = auto()


@dataclass(frozen=True)
class Symptom:
    pod: Object
    kind: Kind
    began: datetime
    exposed: datetime  # since when the Pod has lived with the change

    @property
    def took(self) -> timedelta:
        return self.began - self.exposed

    @property
    def is_prompt(self) -> bool:
        """Whether it has shown as soon as the change could have caused it."""
        rounds = 4 * watch_time(self.pod) + timedelta(minutes=2)
        return self.took <= (rounds if self.kind is Kind.CRASHES else watch_time(self.pod) + _LAG)


def of(pod: Object, since: datetime, now: datetime) -> Symptom | None:
    """Find what is wrong with a Pod whose worker was changed at that time, if not its own fault."""
    if _OWN_CAUSES.intersection(_reasons(pod, since)):
        return None
    exposed = max(since, placed(pod))
    running_since, turned = started(pod), max(ready_since(pod), exposed)
    runs = [run for run in _failed_runs(pod) if run[1] >= since]
    whole = [ended - began for began, ended in runs if began >= since - _SECOND]
    if pods.is_ready(pod):
        has_stayed = now - turned > max([watch_time(pod), *whole]) + _LAG
        return Symptom(pod, Kind.RESTARTED, turned, exposed) if runs and not has_stayed else None
    if whole:
        is_new = placed(pod) >= since and max(whole) < _SHORT_RUN
        return Symptom(pod, Kind.CRASHES, max(turned - _pauses(pod) * is_new, exposed), exposed)
    if runs and not running_since:
        return Symptom(pod, Kind.RESTARTED, turned, exposed)
    if running_since and ready_since(pod) > running_since + _SECOND:
        return Symptom(pod, Kind.TURNED, turned, exposed)
    return Symptom(pod, Kind.STARTING, max(running_since or exposed, exposed), exposed)


def watch_time(pod: Object) -> timedelta:
    """Return how long the slowest of a Pod's probes needs to fail, or a start that goes wrong."""
    seconds = (
        probe.get("periodSeconds", 10) * probe.get("failureThreshold", 3)
        + probe.get("timeoutSeconds", 1)
        for probe in _probes(pod, "readinessProbe", "livenessProbe")
    )
    return min(timedelta(seconds=max([_CRASH_SECONDS, *seconds])), LONGEST_WATCH)


def patience(pod: Object) -> timedelta:
    """Return how long a Pod may be unready for nothing, as each is when its kubelet restarts."""
    seconds = (
        probe.get("periodSeconds", 10) * probe.get("successThreshold", 1)
        for probe in _probes(pod, "readinessProbe", "livenessProbe")
    )
    return timedelta(seconds=max(seconds, default=0)) + _LAG


def may_still_start(pod: Object) -> bool:
    """Tell whether a Pod's startup probe still gives it time."""
    reports = pod["status"].get("containerStatuses", ())
    return any(_probes(pod, "startupProbe")) and not all(each.get("started") for each in reports)


def start_time(pod: Object) -> timedelta:
    """Return how long a Ready Pod took from its containers' start. A later flap adds to it."""
    return max(ready_since(pod) - (started(pod) or created(pod)), timedelta())


def created(pod: Object) -> datetime:
    return datetime.fromisoformat(pod["metadata"]["creationTimestamp"])


def placed(pod: Object) -> datetime:
    """Return when it came to its Node, which may be long after it was made."""
    bound = condition_of(pod["status"], "PodScheduled").get("lastTransitionTime")
    return datetime.fromisoformat(bound) if bound else created(pod)


def ready_since(pod: Object) -> datetime:
    """Return since when it has been Ready, or has not."""
    changed = condition_of(pod["status"], "Ready").get("lastTransitionTime")
    return datetime.fromisoformat(changed) if changed else created(pod)


def _reasons(pod: Object, since: datetime) -> Iterator[str]:
    """Yield why its containers wait or have ended. An earlier end that one has got over is past."""
    for report in pods.container_statuses(pod):
        state, last = report.get("state", {}), report.get("lastState", {}).get("terminated", {})
        yield from (detail.get("reason", "") for detail in state.values())
        if "running" not in state or (last.get("finishedAt") or "") >= timestamp(since):
            yield last.get("reason", "")


def _pauses(pod: Object) -> timedelta:
    """Return how long a kubelet has paused between its restarts, if all were in one crash loop."""
    restarts = max(each.get("restartCount", 0) for each in pods.container_statuses(pod))
    return timedelta(seconds=10) * sum(1 << n for n in range(min(restarts, 6) - 2))


def started(pod: Object) -> datetime | None:
    states = (each.get("state", {}) for each in pod["status"].get("containerStatuses", ()))
    times = [state.get("running", {}).get("startedAt") for state in states]
    return max(map(datetime.fromisoformat, times)) if times and all(times) else None


def _failed_runs(pod: Object) -> Iterator[tuple[datetime, datetime]]:
    """Yield when its containers' last runs began and ended. A reboot's does not count."""
    for report in pod["status"].get("containerStatuses", ()):
        last = report.get("state", {}).get("terminated") or report.get("lastState", {}).get(
            "terminated"
        )
        if last and last.get("finishedAt") and last.get("reason") != "Unknown":
            ended = datetime.fromisoformat(last["finishedAt"])
            yield datetime.fromisoformat(last.get("startedAt") or last["finishedAt"]), ended


def _probes(pod: Object, *kinds: str) -> Iterator[Object]:
    containers = (*pod["spec"]["containers"], *pod["spec"].get("initContainers", ()))
    return (each[kind] for each in containers for kind in kinds if kind in each)
