"""The parts of the API that stage a rollout, steer its drains, and look back on it."""

import re
from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import Field

from bke_operator.api.base import Key, Model, Object
from bke_operator.api.packing import pack, unpack

HISTORY_LENGTH, IDLE_ENTRIES = 20, 5  # of those that have changed something, and of the others


def amount(text: str, whole: int) -> float | None:
    """Read a number, or a share of `whole` such as 10%. Return None if it is neither."""
    if not (match := re.fullmatch(r"([0-9]{1,6}) ?(%?)", text.strip())):
        return None
    return int(match[1]) * whole / 100 if match[2] else int(match[1])


class Requirement(Model):
    """A condition on one label."""

    key: str
    """The label's key."""
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    """In, NotIn, Exists or DoesNotExist."""
    values: tuple[str, ...] = ()
    """The values, for the operators In and NotIn."""


class Selector(Model):
    """A label selector. An empty one selects all."""

    match_labels: dict[str, str] = Field(default_factory=dict)
    """Labels that must be there."""
    match_expressions: tuple[Requirement, ...] = ()
    """Further conditions."""


class Canary(Model):
    """The workers that get a change first, while all others wait."""

    count: Annotated[int, Field(ge=1, le=1000)] = 1
    """How many workers go first, unless the selector picks some. Default 1."""
    selector: Selector | None = None
    """Picks them by the labels of their Nodes and BKENodes."""
    soak_seconds: Annotated[int, Field(ge=0, le=30 * 86400)] = 0
    """How long they must then stay Ready before any other worker begins."""


class Prometheus(Model):
    """A gate that is open while a Prometheus query returns nothing."""

    url: str
    """The server, as the operator reaches it."""
    query: str
    """A PromQL query. The gate is open while it returns nothing."""


class Gate(Model):
    """What must hold before each worker, and after it: an expression or a Prometheus query."""

    api_version: str = ""
    """The API version of the object in the workload cluster that the expression is about."""
    kind: str = ""
    """That object's kind."""
    namespace: str = ""
    """Its namespace, if its kind has them."""
    name: str = ""
    """Its name. Without one, the expression must be true of every object of the kind."""
    expression: str = ""
    """A CEL expression that must be true. The object is available as self."""
    prometheus: Prometheus | None = None
    """A gate that is open while a Prometheus query returns nothing."""


class RolloutSettings(Model):
    """How upgrades, updates, reboots and patches go through the workers."""

    group_by: str = "topology.kubernetes.io/zone"
    """A label of the Nodes. One group is finished before the next begins. By default the zone;
    empty for no groups."""
    canary: Canary | None = None
    """The workers that get a change first, while all others wait."""
    gates: tuple[Gate, ...] = ()
    """Conditions that must all be true before each worker, and after it."""


class DrainRule(Model):
    """What a drain does about some Pods, in place of evicting them at once."""

    pod_selector: Selector | None = None
    """The Pods, by their labels."""
    namespaces: tuple[str, ...] = ()
    """Their namespaces. By default, all."""
    action: Literal["Wait", "Skip", "Last", "Surge", "Evict"]
    """Wait for the Pod to finish; Skip it; evict it Last; with Surge, first start another replica
    of its Deployment elsewhere, if that has only one; or Evict it within its budget whatever else
    speaks against that, and neither wait for its workload nor judge a change by it."""


class CanaryStatus(Model):
    """How far the canary of a rollout has come."""

    operation: str
    """Upgrade, Update, Reboot or Patch."""
    inputs: str = ""
    """A digest of the version or the settings. Another change gets another canary."""
    since: str
    """When the rollout began."""
    pending: tuple[str, ...] = ()
    """The BKENodes that go first."""
    done: tuple[str, ...] = ()
    """Those that have the change."""
    soak_until: str = ""
    """When the others may begin."""

    def has_soaked(self, now: str) -> bool:
        return bool(self.soak_until) and self.soak_until <= now


class HistoryEntry(Model):
    """An operation that has ended, or an override."""

    operation: str
    """Join, Upgrade, Update, Reboot, Patch, Repair, Maintenance, Taint or Remove; or Override,
    for something that a person has overruled."""
    reason: str = ""
    """Why: Created, Requested, SpecChanged, Drift, RebootRequired, PatchPolicy, NotReady,
    Unhealthy or Deleted. Of an override: Retry, Skip, ForceDrain, AbandonHost or Fence."""
    requested_by: str = ""
    """The user who asked for it, or the policy that did."""
    rollout: str = ""
    """The BKERollout that it was part of."""
    started_at: str = ""
    """When it began."""
    seconds: int = 0
    """How long it took."""
    result: str = ""
    """Succeeded, Unchanged, Refused, RolledBack, GivenBack, Cancelled or Failed."""
    message: str = ""
    """What came of it."""
    packages: tuple[str, ...] = ()
    """Of a patch: the first 100 packages, each with its version before and after."""
    more_packages: str = ""
    """The others, compressed. `bke-operator history` shows them."""

    @property
    def all_packages(self) -> tuple[str, ...]:
        return (*self.packages, *(unpack(self.more_packages) if self.more_packages else ()))

    @property
    def has_changed_nothing(self) -> bool:
        return self.result in ("Unchanged", "Refused", "GivenBack", "Cancelled")

    def with_packages(self, packages: Sequence[str]) -> "HistoryEntry":
        first, rest = tuple(packages[:100]), packages[100:]
        return self.model_copy(
            update={"packages": first, "more_packages": pack(rest) if rest else ""}
        )

    def whole(self, worker: Key) -> Object:
        """Return the entry for a program, with every field and every package."""
        fields = self.model_dump(mode="json", exclude={"more_packages"})
        return worker._asdict() | fields | {"packages": self.all_packages}
