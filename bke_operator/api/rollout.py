"""BKERollout: one operation on its way through some of a cluster's workers."""

from collections.abc import Sequence
from enum import StrEnum
from functools import cached_property
from typing import Annotated, Any, Literal

from pydantic import Field

from bke_operator.api import names
from bke_operator.api.base import ClusterMember, Condition, Key, Model, Object
from bke_operator.api.staging import CanaryStatus, Selector

MAX_NAMES = 5000
_Names = Annotated[tuple[Annotated[str, Field(max_length=253)], ...], Field(max_length=MAX_NAMES)]


class Phase(StrEnum):
    PROGRESSING = "Progressing"
    PAUSED = "Paused"
    STOPPED = "Stopped"
    SUCCEEDED = "Succeeded"
    CANCELLED = "Cancelled"


class Workers(Model):
    """The workers, among those that exist when the rollout is created. Give one of the three."""

    all: bool = False
    """Every worker of the cluster."""
    names: _Names = ()
    """The names of BKENodes."""
    selector: Selector | None = None
    """Picks them once, by the labels of their BKENodes and those that the specs give Nodes."""


class PatchSettings(Model):
    """Which updates a patch installs."""

    security: bool = False
    """Only security updates. Under patchPolicy Security, that is so anyway."""
    exclude: Annotated[tuple[str, ...], Field(max_length=100)] = ()
    """Packages to leave as they are, by name or by a pattern such as ceph-*."""
    like: str = ""
    """An earlier BKERollout in this namespace. Only its versions are installed."""


class RolloutSpec(Model):
    """What is to be done, to which workers, and what a person has said of it since."""

    operation: Literal["Update", "Upgrade", "Patch", "Reboot"]
    """Update, Patch or Reboot. Only the operator creates an Upgrade. Immutable."""
    workers: Workers
    """The workers. Immutable."""
    patch: PatchSettings = PatchSettings()
    """Which updates a Patch installs. Immutable."""
    paused: bool = False
    """Hold this rollout. A worker whose host is being changed is finished first."""
    skip: _Names = ()
    """BKENodes that the rollout leaves out, and no longer waits for."""
    cancelled: bool = False
    """End this rollout. A worker whose host is being changed is finished first."""

    @property
    def is_steered(self) -> bool:
        return self.paused or self.cancelled or bool(self.skip)


class Counts(Model):
    """How many of the rollout's workers have come how far."""

    total: int = 0
    """All of them."""
    done: int = 0
    """Those that have the change, or needed none."""
    active: int = 0
    """Those that are being worked on."""
    waiting: int = 0
    """Those whose turn has not come."""
    failed: int = 0
    """Those that wait for a person."""
    skipped: int = 0
    """Those that are left out."""
    cancelled: int = 0
    """Those for which the request was withdrawn."""


class WorkerException(Model):
    """A worker that is not simply done, at work, or waiting for its turn."""

    worker: str
    """The BKENode."""
    state: str
    """Failed, Active, Waiting, Skipped or Cancelled."""
    message: str = ""
    """The cause."""


class Override(Model):
    """Something that a person has said to the rollout."""

    action: Literal["Pause", "Resume", "Skip", "Retry", "Cancel", "Restore"]
    """Pause, Resume, Skip, Retry, Cancel or Restore."""
    workers: tuple[str, ...] = ()
    """The BKENodes that were skipped."""
    by: str
    """The user."""
    at: str
    """When."""


class RolloutStatus(Model):
    """What the operator last saw."""

    phase: str = ""
    """Progressing, Paused, Stopped, Succeeded or Cancelled. The last two are final."""
    message: str = ""
    """What is happening; or what has stopped it, and the commands that let it go on."""
    requested_by: str = ""
    """The user who asked for it, or the policy that did."""
    progress: str = ""
    """The workers that are done, and all of them, as in 3/10."""
    workers: Counts = Counts()
    """How many workers have come how far."""
    active: tuple[str, ...] = ()
    """The first 20 BKENodes that are being worked on."""
    exceptions: tuple[WorkerException, ...] = ()
    """The first 20 workers that have failed, are held up, or are left out."""
    canary: CanaryStatus | None = None
    """How far its canary has come."""
    overrides: tuple[Override, ...] = ()
    """The last 50 pauses, resumes, skips, retries and cancels, with who gave them."""
    held_since: str = ""
    """Since when a failed change, or a worker that is down, has kept it from going on."""
    finished_at: str = ""
    """When it succeeded or was cancelled."""
    conditions: tuple[Condition, ...] = ()
    """Ready, Reconciling and Stalled."""
    observed_generation: int = 0
    """The generation of the spec that this status is about."""


class RolloutRecord(Model):
    """Who asked for a rollout, and who has steered it.

    It is kept as JSON in the annotation `record`, which only admission and the operator write.
    """

    format: Literal[1] = 1
    by: str = ""
    automatic: bool = False
    inputs: str = ""  # a digest of the version, the settings or the policy that such a one is for
    lapsed: bool = False  # the specs have moved on, or no worker that it left out needs it
    selected: str = ""  # whom its selector has picked: `all`, `none`, or the marks of their names
    restored: bool = False  # it was created with a record, as one from a backup is
    stopped: str = ""  # why it no longer goes on by itself
    overrides: tuple[Override, ...] = ()
    versions: dict[str, str] = Field(default_factory=dict)  # a patch's, packed, for each system

    def __str__(self) -> str:
        return self.model_dump_json(exclude={name for name, value in self if not value})

    def but(self, **changes: Any) -> "RolloutRecord":
        return self.model_copy(update=changes)


class BKERollout(ClusterMember):
    """An update, upgrade, patch or reboot of some workers, each in its turn."""

    spec: RolloutSpec
    """What is to be done, to which workers, and what a person has said of it since."""
    status: RolloutStatus = RolloutStatus()
    """What the operator last saw."""

    @cached_property
    def record(self) -> RolloutRecord:
        return RolloutRecord.model_validate_json(
            self.metadata.annotations.get(names.NODE_RECORD, "{}")
        )

    @cached_property
    def id(self) -> str:
        """What a worker's record calls it. A namesake or a restored copy has another."""
        return names.digest(self.metadata.uid)[:8]

    @cached_property
    def named(self) -> frozenset[str]:
        return frozenset(self.spec.workers.names)

    @cached_property
    def _selected(self) -> frozenset[str]:
        return frozenset(self.record.selected.split())

    def is_for(self, node: ClusterMember) -> bool:
        """Tell whether it is for this worker.

        A request is never for a BKENode that was created after it. That also keeps it from one that
        has been restored since, whose record may be from before its turn.
        """
        if self.record.automatic:
            return True
        if (node.metadata.creation_timestamp or "") > (self.metadata.creation_timestamp or ""):
            return False
        if self.spec.workers.selector:
            return not self._selected.isdisjoint(("all", mark(node.key.name)))
        return self.spec.workers.all or node.key.name in self.named

    @property
    def is_open(self) -> bool:
        return self.status.phase not in (Phase.SUCCEEDED, Phase.CANCELLED)

    @property
    def is_paused(self) -> bool:
        """Whether a pause holds it. That of an automatic one holds later changes too."""
        return self.spec.paused and self.is_open and not self.spec.cancelled

    @property
    def is_withdrawn(self) -> bool:
        """Whether no further worker may begin for it, now or later."""
        return self.spec.cancelled or (self.record.restored and not self.record.automatic)

    @property
    def is_in_force(self) -> bool:
        """Whether workers have to heed it. An automatic one goes on holding back what it left."""
        leaves_some = self.spec.cancelled or bool(self.spec.skip)
        return self.is_open or (self.record.automatic and leaves_some and not self.record.lapsed)

    def who(self, action: str, worker: str = "") -> str:
        """Return the user who last gave this override, or else the one who asked for the work."""
        given = (each for each in reversed(self.record.overrides) if each.action == action)
        found = next((each for each in given if not worker or worker in each.workers), None)
        return found.by if found else self.record.by


def mark(worker: str) -> str:
    """Shorten a worker's name, so that thousands fit into a record."""
    return names.digest(worker)[:10]


def manifest(
    cluster: Key, operation: str, workers: Workers, patch: PatchSettings | None = None
) -> Object:
    """Make a BKERollout that the API server names."""
    metadata = {
        "generateName": f"{operation.lower()}-",
        "namespace": cluster.namespace,
        "labels": {names.CLUSTER_LABEL: cluster.name},
    }
    spec = {"operation": operation, "workers": workers.dump()}
    spec |= {"patch": patch.dump()} if patch and patch.dump() else {}
    return {
        "apiVersion": names.API_VERSION,
        "kind": "BKERollout",
        "metadata": metadata,
        "spec": spec,
    }


def naming(workers: Sequence[str]) -> list[Workers]:
    """Split these names among as few rollouts as can hold them."""
    starts = range(0, len(workers), MAX_NAMES)
    return [Workers(names=tuple(workers[start : start + MAX_NAMES])) for start in starts]
