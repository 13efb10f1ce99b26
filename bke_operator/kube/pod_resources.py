"""How much CPU and memory a Pod asks for and holds, counted as a kubelet counts."""

import math
import re
from collections.abc import Callable, Iterable
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple, Self

from bke_operator.api.base import Object

RESIZE_PENDING = "PodResizePending"
RESIZE_IN_PROGRESS = "PodResizeInProgress"
DEFERRED = "Deferred"
INFEASIBLE = "Infeasible"

_QUANTITY = re.compile(r"([+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?)([KMGTPE]i|[numkMGTPE])?")
_UNITS = {
    **{unit.strip(): Fraction(1000) ** (power - 3) for power, unit in enumerate("num kMGTPE")},
    **{f"{unit}i": Fraction(1024) ** power for power, unit in enumerate("KMGTPE", 1)},
}


@lru_cache(maxsize=1024)
def quantity(text: str) -> Fraction:
    """Return the value of a quantity such as `250m`, `1.5Gi` or `1e3`."""
    if not (match := _QUANTITY.fullmatch(text)):
        raise ValueError(f"{text!r} is not a quantity such as 250m or 2Gi")
    return Fraction(match[1]) * _UNITS[match[2] or ""]


class Amounts(NamedTuple):
    """The two resources that can be resized: thousandths of a CPU, and bytes."""

    cpu: int = 0
    memory: int = 0

    @classmethod
    def of(cls, resources: Object | None) -> Self:
        cpu, memory = (quantity(str((resources or {}).get(name, 0))) for name in cls._fields)
        return cls(math.ceil(cpu * 1000), math.ceil(memory))

    def minus(self, other: "Amounts") -> "Amounts":
        return Amounts(self.cpu - other.cpu, self.memory - other.memory)

    def above(self, limit: "Amounts") -> list[str]:
        """Name the resources of which this is more than the limit."""
        return [name for name in self._fields if getattr(self, name) > getattr(limit, name)]

    def text(self, name: str) -> str:
        """Spell one of the amounts, as a person would write it."""
        if name == "cpu":
            return f"{self.cpu}m" if self.cpu % 1000 else str(self.cpu // 1000)
        for unit in ("Gi", "Mi", "Ki", "G", "M", "k"):
            if self.memory and self.memory % _UNITS[unit] == 0:
                return f"{self.memory // _UNITS[unit]}{unit}"
        return str(self.memory)


def total(amounts: Iterable[Amounts]) -> Amounts:
    return Amounts(*map(sum, zip(Amounts(), *amounts, strict=True)))


def condition_of(status: Object, kind: str) -> Object:
    """Return a Pod's or a Node's condition of that type, or an empty one if there is none."""
    return next((found for found in status.get("conditions", ()) if found["type"] == kind), {})


def is_finished(pod: Object) -> bool:
    return pod["status"].get("phase") in ("Succeeded", "Failed")


def is_sidecar(init_container: Object) -> bool:
    return init_container.get("restartPolicy") == "Always"


def lasting_containers(pod: Object) -> list[Object]:
    """List the containers that run as long as the Pod does."""
    spec = pod["spec"]
    return [*filter(is_sidecar, spec.get("initContainers", ())), *spec["containers"]]


def container_status(pod: Object, name: str) -> Object:
    """Return a container's status, which is empty until a kubelet has reported on it."""
    status = pod["status"]
    reports = (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ()))
    return next((report for report in reports if report["name"] == name), {})


def is_running(pod: Object, container: Object) -> bool:
    return "running" in container_status(pod, container["name"]).get("state", {})


def differing(wanted: Object, actual: Object) -> list[str]:
    """Name the resources with a request or limit that is not as wanted.

    A kubelet also reports what is inherited from the Pod's own `resources`, which nobody asked for.
    """
    pairs = [(wanted.get(part, {}), actual.get(part, {})) for part in ("requests", "limits")]
    return [
        name
        for index, name in enumerate(Amounts._fields)
        if any(name in a and Amounts.of(a)[index] != Amounts.of(b)[index] for a, b in pairs)
    ]


def restarts_for(container: Object) -> set[str]:
    """Name the resources that the container's `resizePolicy` changes only by a restart."""
    policies = container.get("resizePolicy", ())
    return {p["resourceName"] for p in policies if p["restartPolicy"] == "RestartContainer"}


def desired(pod: Object) -> Amounts:
    """Return what the Pod's spec requests."""
    return _requests(pod, lambda container: container.get("resources", {}).get("requests"))


def allocated(pod: Object) -> Amounts:
    """Return what the Pod holds of its Node.

    That lags behind the spec while a resize is pending.
    """

    def held(container: Object) -> Object | None:
        report = container_status(pod, container["name"])
        known = (report if "resources" in report else container).get("resources", {})
        requests: Object | None = report.get("allocatedResources") or known.get("requests")
        return requests

    if is_finished(pod):
        return Amounts()
    whole = pod["status"].get("allocatedResources")  # from 1.36, with the Pod's own resources
    return Amounts.of(whole) if whole else _requests(pod, held)


def _requests(pod: Object, requests_of: Callable[[Object], Object | None]) -> Amounts:
    """Return the peak of a Pod's requests over its life.

    Init containers run one by one, beside earlier sidecars.
    """
    spec, sidecars, moments = pod["spec"], Amounts(), []
    for container in spec.get("initContainers", ()):
        moments.append(total([sidecars, Amounts.of(requests_of(container))]))
        if is_sidecar(container):
            sidecars = moments[-1]
    moments.append(total([sidecars, *(Amounts.of(requests_of(c)) for c in spec["containers"])]))
    pod_level = Amounts.of(spec.get("resources", {}).get("requests"))
    peak = Amounts(
        pod_level.cpu or max(moment.cpu for moment in moments),
        pod_level.memory or max(moment.memory for moment in moments),
    )
    return total([peak, Amounts.of(spec.get("overhead"))])
