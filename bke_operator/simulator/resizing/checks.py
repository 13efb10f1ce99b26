"""The four checks of an in-place resize: versions, preemption, room, desired against actual."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum

from bke_operator.api.base import Object
from bke_operator.kube import pod_resources
from bke_operator.kube.pod_resources import Amounts
from bke_operator.simulator.resizing.facts import PREEMPTION_GATE, RESIZE_GATE, Facts

RESIZE_SINCE = (1, 33)  # on by default
KUBECTL_SINCE = (1, 32)  # knows `--subresource resize`
PREEMPTION_SINCE = (1, 37)


class Result(StrEnum):
    YES = "yes"
    NO = "no"
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class Check:
    name: str
    result: Result
    details: list[str]


def versions(facts: Facts) -> Check:
    """Check whether every part that is involved can resize in place."""
    kubelet = facts.node["status"].get("nodeInfo", {}).get("kubeletVersion") if facts.node else None
    found = {
        "API server": facts.server_version,
        "kubelet": kubelet or "unknown",
        "kubectl": facts.kubectl_version or "not found",
    }
    problems = []
    gate = (facts.server_gates or {}).get(RESIZE_GATE)
    if gate is False or (gate is None and _before(facts.server_version, RESIZE_SINCE)):
        problems.append(f"the API server needs 1.33 or later, with {RESIZE_GATE} left on")
    if kubelet and _before(kubelet, RESIZE_SINCE):
        problems.append(f"a kubelet before 1.33 resizes only if {RESIZE_GATE} is turned on")
    if facts.kubectl_version and _before(facts.kubectl_version, KUBECTL_SINCE):
        problems.append("`--subresource resize` needs kubectl 1.32 or later")
    if facts.pod["spec"].get("os", {}).get("name") == "windows":
        problems.append("Windows Pods cannot be resized in place")
    result = Result.NO if problems else Result.YES if _release(kubelet or "") else Result.UNKNOWN
    summary = ", ".join(f"{part} {version}" for part, version in found.items())
    return Check("versions", result, [summary, *problems])


def preemption(facts: Facts) -> Check:
    """Check whether the scheduler would evict Pods to make room for this one."""

    def check(result: Result, *details: str) -> Check:
        return Check("preemption", result, list(details))

    if _before(facts.server_version, PREEMPTION_SINCE):
        return check(Result.NO, f"the gate {PREEMPTION_GATE} exists only from Kubernetes 1.37")
    if facts.pod["spec"].get("preemptionPolicy") == "Never":
        return check(Result.NO, "the Pod's preemptionPolicy is Never")
    policy = facts.node["spec"].get("podPreemptionPolicy", {}) if facts.node else {}
    if owners := policy.get("disableResizePreemption"):
        return check(Result.NO, f"the Node has it disabled, on behalf of {', '.join(owners)}")
    gates = {
        "API server": (facts.server_gates or {}).get(PREEMPTION_GATE),
        "scheduler": facts.scheduler_preempts,
    }
    words = {True: "on", False: "off", None: "not readable"}
    states = ", ".join(f"{words[state]} in the {part}" for part, state in gates.items())
    result = Result.YES if all(gates.values()) else Result.UNKNOWN
    return check(Result.NO if False in gates.values() else result, f"{PREEMPTION_GATE}: {states}")


@dataclass(frozen=True)
class Room:
    allocatable: Amounts
    others: Amounts
    wanted: Amounts

    @classmethod
    def of(cls, facts: Facts) -> "Room | None":
        if facts.node is None or facts.neighbours is None:
            return None
        return cls(
            Amounts.of(facts.node["status"].get("allocatable")),
            pod_resources.total(map(pod_resources.allocated, facts.neighbours)),
            pod_resources.desired(facts.pod),
        )

    @property
    def missing(self) -> Amounts:
        """What would have to be freed. A resource that is not requested is never short."""
        over = self.wanted.minus(self.allocatable.minus(self.others))
        return Amounts(*(max(o, 0) if w else 0 for o, w in zip(over, self.wanted, strict=True)))


def room(facts: Facts) -> Check:
    """Check whether the Node can give the Pod what its spec requests."""
    if (found := Room.of(facts)) is None:
        bound = facts.pod["spec"].get("nodeName")
        cause = f"cannot read Node {bound} and all of its Pods" if bound else "the Pod has no Node"
        return Check("room", Result.UNKNOWN, [cause])
    short = found.missing.above(Amounts())
    details = [
        f"{name}: {found.allocatable.text(name)} allocatable, other Pods hold "
        f"{found.others.text(name)}, this one asks for {found.wanted.text(name)}"
        + (f": {found.missing.text(name)} short" if name in short else "")
        for name in Amounts._fields
    ]
    return Check("room", Result.NO if short else Result.YES, details)


def applied(facts: Facts) -> Check:
    """Check whether the Pod and its containers run with what the spec asks for."""
    pod = facts.pod
    lasting = pod_resources.lasting_containers(pod)
    preparing = (
        c for c in pod["spec"].get("initContainers", ()) if pod_resources.is_running(pod, c)
    )
    containers = [*(c for c in preparing if c not in lasting), *lasting]
    parts = [*_whole_pod(pod), *(_container(pod, container) for container in containers)]
    results = {result for result, _ in parts}
    details = [line for _, lines in parts for line in lines]
    if seen := pod["status"].get("observedGeneration"):
        details.append(f"generation {pod['metadata'].get('generation')}, observed {seen}")
    worst = next(result for result in (Result.NO, Result.UNKNOWN, Result.YES) if result in results)
    return Check("applied", worst, details)


def _whole_pod(pod: Object) -> Iterator[tuple[Result, list[str]]]:
    status, wanted = pod["status"], pod["spec"].get("resources")
    if wanted and "resources" not in status:  # then the API server refuses to resize them
        yield Result.YES, ["the Pod: its kubelet does not resize Pod-level resources"]
    elif wanted:
        # Its figures are read from a cgroup, which rounds them: the kubelet's word counts.
        kinds = (pod_resources.RESIZE_PENDING, pod_resources.RESIZE_IN_PROGRESS)
        seen = status.get("observedGeneration") == pod["metadata"].get("generation")
        settled = seen and not any(pod_resources.condition_of(status, kind) for kind in kinds)
        changed = [] if settled else pod_resources.differing(wanted, status["resources"])
        yield _comparison("the Pod", wanted, status, changed)


def _container(pod: Object, container: Object) -> tuple[Result, list[str]]:
    name, wanted = container["name"], container.get("resources", {})
    report = pod_resources.container_status(pod, name)
    if "resources" not in report:
        if "waiting" in report.get("state", {}):
            return Result.YES, [f"{name}: has not started"]
        return Result.UNKNOWN, [f"{name}: its kubelet reports no resources"]
    changed = pod_resources.differing(wanted, report["resources"])
    result, details = _comparison(name, wanted, report, changed)
    if restarting := sorted(set(changed) & pod_resources.restarts_for(container)):
        details.append(f"{name} restarts to change its {' and '.join(restarting)}")
    return result, details


def _comparison(
    subject: str, wanted: Object, report: Object, changed: list[str]
) -> tuple[Result, list[str]]:
    if not changed:
        return Result.YES, [f"{subject}: runs with what its spec asks for"]
    held = report.get("allocatedResources", {})
    return Result.NO, [
        f"{subject} {name}: desired {_setting(wanted, name)}, "
        f"allocated {held.get(name, 'none')}, actual {_setting(report['resources'], name)}"
        for name in changed
    ]


def _setting(settings: Object, name: str) -> str:
    request, limit = (settings.get(part, {}).get(name) for part in ("requests", "limits"))
    return f"{request or 'none'}" + (f" (limit {limit})" if limit else "")


def _release(version: str) -> tuple[int, int] | None:
    found = re.match(r"v?(\d+)\.(\d+)", version)
    return (int(found[1]), int(found[2])) if found else None


def _before(version: str, release: tuple[int, int]) -> bool:
    return (_release(version) or release) < release
