"""The four checks of an in-place resize: versions, preemption, room, desired against actual."""

import re
from dataclasses import dataclass
from enum import StrEnum

from bke_operator.admin.resize_facts import PREEMPTION_GATE, RESIZE_GATE, Facts
from bke_operator.api import resources
from bke_operator.api.base import Object
from bke_operator.api.resources import Amounts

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
    """Whether every part that is involved can resize in place."""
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
    """Whether the scheduler would evict Pods to make room for this one."""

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
            resources.total(map(resources.allocated, facts.neighbours)),
            resources.desired(facts.pod),
        )

    @property
    def missing(self) -> Amounts:
        """What would have to be freed. A resource that is not requested is never short."""
        over = self.wanted.minus(self.allocatable.minus(self.others))
        return Amounts(*(max(o, 0) if w else 0 for o, w in zip(over, self.wanted, strict=True)))


def room(facts: Facts) -> Check:
    """Whether the Node can give the Pod what its spec requests."""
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
    """Whether the containers run with what the spec asks for."""
    pod, details, results = facts.pod, [], set()
    for container in resources.lasting_containers(pod):
        report = resources.container_status(pod, container["name"])
        wanted, actual = container.get("resources", {}), report.get("resources")
        if actual is None:
            results.add(Result.UNKNOWN)
            details.append(f"{container['name']}: its kubelet reports no resources")
            continue
        changed = resources.differing(wanted, actual)
        results.add(Result.NO if changed else Result.YES)
        held = report.get("allocatedResources", {})
        details += [
            f"{container['name']} {name}: desired {_setting(wanted, name)}, "
            f"allocated {held.get(name, 'none')}, actual {_setting(actual, name)}"
            for name in changed
        ] or [f"{container['name']}: runs with what its spec asks for"]
        if restarting := sorted(set(changed) & resources.restarts_for(container)):
            details.append(f"{container['name']} restarts to change its {' and '.join(restarting)}")
    if seen := pod["status"].get("observedGeneration"):
        details.append(f"generation {pod['metadata'].get('generation')}, observed {seen}")
    worst = next(result for result in (Result.NO, Result.UNKNOWN, Result.YES) if result in results)
    return Check("applied", worst, details)


def _setting(settings: Object, name: str) -> str:
    request, limit = (settings.get(part, {}).get(name) for part in ("requests", "limits"))
    return f"{request or 'none'}" + (f" (limit {limit})" if limit else "")


def _release(version: str) -> tuple[int, int] | None:
    found = re.match(r"v?(\d+)\.(\d+)", version)
    return (int(found[1]), int(found[2])) if found else None


def _before(version: str, release: tuple[int, int]) -> bool:
    return (_release(version) or release) < release
