"""What the operator has done to a worker, and is doing to it.

It is kept in an annotation of the BKENode: there it outlives a restore, and no kubelet can write
it. Format 4 is `Record` as JSON. Formats 3 and 2 are read by `record_v3.py` and `record_v2.py`, and
format 1, which was on the Node, by `controllers/node/migration.py`.
"""

import json
from dataclasses import dataclass, field, replace
from datetime import datetime
from enum import StrEnum
from functools import lru_cache
from typing import Any, NamedTuple

from pydantic import ConfigDict, TypeAdapter, with_config

from bke_operator.api import record_v2, record_v3
from bke_operator.api.staging import HistoryEntry

FORMAT = 4


class Purpose(StrEnum):
    """What a worker may be taken out of service for."""

    UPGRADE = "Upgrade"
    UPDATE = "Update"
    REBOOT = "Reboot"
    PATCH = "Patch"
    REPAIR = "Repair"
    MAINTENANCE = "Maintenance"
    TAINT = "Taint"
    REMOVE = "Remove"


class Result(StrEnum):
    """What has come of an operation on one worker."""

    SUCCEEDED = "Succeeded"
    UNCHANGED = "Unchanged"  # it was seen to need nothing
    REFUSED = "Refused"  # it needs the change, and cannot get it
    ROLLED_BACK = "RolledBack"
    GIVEN_BACK = "GivenBack"
    CANCELLED = "Cancelled"
    SKIPPED = "Skipped"
    FAILED = "Failed"

    @property
    def is_success(self) -> bool:
        return self in (Result.SUCCEEDED, Result.UNCHANGED)

    @property
    def is_failure(self) -> bool:
        """Whether it waits for a person."""
        return not self.is_success and self not in (Result.CANCELLED, Result.SKIPPED)


class Stage(StrEnum):
    """How far a disruption has come. `controllers/engine/runner.py` moves it on."""

    PREPARE = "Prepare"  # it still serves, and nothing has been touched
    TAKE_OUT = "TakeOut"  # its Pods may be leaving; its host is as it was
    HOLD = "Hold"  # it rests out of service, for as long as that is wanted
    CHANGE = "Change"  # its host is being changed, so a cancel comes too late
    VERIFY = "Verify"  # the change is made, and is being judged
    UNDO = "Undo"
    SETTLE = "Settle"  # the result is known, and its workloads may not be back yet


class Owner(NamedTuple):
    """A Deployment, or whatever else keeps a set of Pods running."""

    kind: str
    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}"


@dataclass(frozen=True, slots=True)
class Availability:
    owner: Owner
    ready: int
    revisions: tuple[str, ...] = ()  # of its Pods' template
    pods: int = 0  # Ready or not
    since: str = ""  # a Pod that is no older than this has come to replace one


@dataclass(frozen=True, slots=True)
class Baseline:
    """How things stood when a disruption began, as far as it may touch them."""

    workloads: tuple[Availability, ...] = ()
    pods: tuple[str, ...] = ()  # the ends of the UIDs of those that are to stay on the Node
    held: int = 0  # how many Pods the Node had, whether they stay or not
    requests: tuple[int, int] = (0, 0)  # theirs, in thousandths of a CPU and in bytes
    pressure: bool = False  # the Node was short of memory, disk or PIDs already
    unwell: tuple[Owner, ...] = ()  # those whose Pods on the Node were in trouble already

    def __bool__(self) -> bool:
        return bool(self.workloads or self.pods)

    @property
    def is_loaded(self) -> bool:
        """Whether the Node ran more than what every Node does."""
        return any(each.owner.kind != "DaemonSet" for each in self.workloads)


class Switching(StrEnum):
    """How far a repair by the BMC has come."""

    TO_OFF = "ToOff"
    OFF = "Off"  # the BMC has said so
    TO_ON = "ToOn"  # the host may run again, so it is never tainted from here on
    ON = "On"


@dataclass(frozen=True, slots=True)
class Disruption:
    """One operation on this worker: its stage, and what its steps have noted before they acted."""

    purpose: Purpose
    stage: Stage
    entry: HistoryEntry | None = None  # for its history, as far as that is known
    granted_at: datetime | None = None
    prepared: bool = False  # it waits for its turn, behind workers that are still out
    waiting: dict[str, datetime] = field(default_factory=dict)  # since when, by the step's name
    blocked: bool = False  # it has come to wait for something that a person may have to mend
    rollouts: tuple[str, ...] | None = None  # those that it answers, once that is settled
    interrupted: "Disruption | None" = None  # the work that goes on when this has ended

    hooked: dict[str, str] | None = None  # postReturn is owed, to the hooks that these labels pick
    hooks_done: tuple[str, ...] = ()
    drains: bool = False
    cordoned: str = ""  # the UID of the Node, if its cordon is ours
    baseline: Baseline | None = None  # empty once the workloads are back
    surged: tuple[Owner, ...] = ()  # the Deployments that may have a second replica of ours
    was_down: bool = False  # so its drain could not finish
    worked: tuple[str, ...] | None = None  # the checks that a Pod passed before the change
    left_out: str = ""  # the others, each with its reason
    changed: tuple[str, ...] = ()  # what an update replaces, in words
    unconfirmed: bool = False  # no new login has worked since, so the host may undo it by itself
    changed_at: datetime | None = None  # when its Pods could first tell of the change
    proved: bool = False  # this change has been seen to do a loaded worker no harm
    shunned: bool = False  # it could not be undone, so the worker gets no Pods until a person acts
    reboots_back: bool = False  # the previous files are back, and take effect with a reboot
    version: str = ""  # of the kubelet that is being put in place
    settings: dict[str, str] = field(default_factory=dict)  # likewise; see HostRecord.applied
    cut_short: int = 0  # how often that change has been interrupted and undone
    boot_id: str = ""  # before the reboot
    reboot_sent: bool = False
    step: str = ""  # of a repair
    switching: Switching | None = None
    resets: bool = False  # our marker was on the host, so it is ours to switch off

    @property
    def may_be_off(self) -> bool:
        """Whether we may have switched its host off, and have yet to switch it on."""
        return self.switching not in (None, Switching.ON)

    @property
    def is_unused(self) -> bool:
        """Whether it is a mere grant, which can be taken back with nothing to put right."""
        return self.stage is Stage.PREPARE and not self.cordoned and self.hooked is None

    @property
    def can_be_cancelled(self) -> bool:
        return self.stage in (Stage.PREPARE, Stage.TAKE_OUT, Stage.HOLD)


@dataclass(frozen=True, slots=True)
class Stop:
    """A note that an update, upgrade or patch has failed here, so that no other worker gets it."""

    purpose: Purpose
    inputs: str  # a digest of the settings or the version
    cause: str = ""  # once it has been given up. Then this worker does not try again by itself
    rollouts: tuple[str, ...] = ()  # those in which it failed
    harm: bool = False  # a proof has blamed the change itself, so every worker is to lose it


@dataclass(frozen=True, slots=True)
class Delay:
    """A note that the worker was given back undisturbed, and lets the others go first."""

    purpose: Purpose
    cause: str
    until: datetime | None = None  # None: until a person acts


@dataclass(frozen=True, slots=True)
class Verdict:
    """This worker's answer to one rollout."""

    purpose: Purpose
    result: Result
    cause: str = ""  # unless it is a success


class Removal(StrEnum):
    """What a deleted worker has been found to need its turn for."""

    LIMITED = "Limited"  # only for minWorkers or maxRemoving
    EVICTS = "Evicts"  # it runs Pods other than the cluster's own agents


@dataclass(frozen=True, slots=True)
class Owned:
    """What we have set on the Node."""

    labels: tuple[str, ...] = ()
    taints: tuple[str, ...] = ()  # as KEY:EFFECT


@dataclass(frozen=True, slots=True)
class HostRecord:
    direct: bool = False  # it joined without kubeadm, and has a token for kube-proxy
    version: str = ""  # the BKECluster's kubernetesVersion that it has been held against
    packaged: bool = False  # an upgrade found that a package manager owns the kubelet
    applied: dict[str, str] = field(default_factory=dict)  # digests of the settings that it has
    login: str = ""  # a digest of the credentials that last worked
    in_order: bool = False  # a release that puts drift back has seen it have all its settings
    machine: tuple[str, ...] = ()  # its UUID and MAC addresses, by which its BMC is known
    api_servers: tuple[str, ...] = ()  # those that its proxy has been given, if it needs one


@dataclass(frozen=True, slots=True)
class Probation:
    """A change that this worker has. It is watched, and can be undone, until its rollout ends."""

    purpose: Purpose
    inputs: str  # as a stop's
    since: datetime
    rollouts: tuple[str, ...] = ()
    proved: bool = False
    unwell: tuple[Owner, ...] = ()  # as in its baseline
    drained: bool = False
    rebooted: bool = False
    version: str = ""  # of the kubelet that it has brought
    before: HostRecord | None = None  # with the previous files, which the host still has
    harm: str = ""  # why it is to be undone


@dataclass(frozen=True, slots=True)
class Proof:
    """What has come of the last Pod that was tried on this worker."""

    due: bool = False  # it has joined, and is not Ready before one has passed
    failed: bool = False  # so its Node gets no Pods
    left_out: str = ""


@dataclass(frozen=True, slots=True)
class Correction:
    """The drift that updates have last put right."""

    what: tuple[str, ...]
    times: int  # in a row
    at: datetime


@dataclass(frozen=True, slots=True)
class Requests:
    """What is wanted of this worker alone. Updates, patches and reboots are BKERollouts."""

    probe: bool = False  # by a retry that had no failure to repeat
    removal: Removal | None = None
    in_a_prune: bool = False  # it was deleted along with most others, so a person has to confirm
    relabels: bool = False  # its Pods depend on labels that are to change, so that takes a turn
    inherited: tuple[Purpose, ...] = ()  # from format 3, until a BKERollout has been made of them


@dataclass(frozen=True, slots=True)
class Past:
    returned: datetime | None = None  # when its last disruption ended
    rebooted: datetime | None = None
    repairs: int = 0  # the steps tried so far
    corrected: Correction | None = None
    last: HistoryEntry | None = None  # of its last disruption, for the status to take over
    overrides: tuple[HistoryEntry, ...] = ()  # the last few, likewise


@with_config(ConfigDict(extra="forbid"))
@dataclass(frozen=True, slots=True)
class Record:
    joined: bool = False  # once its Node is registered, nothing of the join is left to do
    owned: Owned = Owned()
    host: HostRecord = field(default=HostRecord())
    requests: Requests = Requests()
    disruption: Disruption | None = None
    stops: tuple[Stop, ...] = ()  # at most one for each purpose
    delays: tuple[Delay, ...] = ()  # likewise
    probations: tuple[Probation, ...] = ()  # likewise
    proof: Proof | None = None
    verdicts: dict[str, Verdict] = field(default_factory=dict)  # by the rollout's id
    past: Past = Past()
    fenced: str = ""  # the boot id of its Node when we marked that out of service

    def __str__(self) -> str:
        parts = _JSON.dump_python(self, mode="json", exclude_defaults=True)
        return json.dumps({"format": FORMAT, **parts}, separators=(",", ":"))

    def stop(self, purpose: Purpose) -> Stop | None:
        return next((each for each in self.stops if each.purpose is purpose), None)

    def with_stop(self, purpose: Purpose, stop: Stop | None) -> "Record":
        others = (each for each in self.stops if each.purpose is not purpose)
        return replace(self, stops=(*others, *filter(None, [stop])))

    def probation(self, purpose: Purpose) -> Probation | None:
        return next((each for each in self.probations if each.purpose is purpose), None)

    def with_probation(self, purpose: Purpose, probation: Probation | None) -> "Record":
        others = (each for each in self.probations if each.purpose is not purpose)
        return replace(self, probations=(*others, *filter(None, [probation])))

    def with_delay(self, purpose: Purpose, delay: Delay | None) -> "Record":
        others = (each for each in self.delays if each.purpose is not purpose)
        return replace(self, delays=(*others, *filter(None, [delay])))

    def with_host(self, **changes: Any) -> "Record":
        return replace(self, host=replace(self.host, **changes))

    def with_requests(self, **changes: Any) -> "Record":
        return replace(self, requests=replace(self.requests, **changes))

    def with_past(self, **changes: Any) -> "Record":
        return replace(self, past=replace(self.past, **changes))

    def with_disruption(self, **changes: Any) -> "Record":
        assert self.disruption
        return replace(self, disruption=replace(self.disruption, **changes))


_JSON = TypeAdapter(Record)
_ANY_FORMAT = TypeAdapter(dict[str, Any])


@lru_cache(maxsize=8192)  # above Kubernetes' 5,000 Nodes, or each pass would read all anew
def parse(text: str) -> Record:
    """Read a record of any format. Raise ValueError if it is damaged, or from a later release."""
    stored = _ANY_FORMAT.validate_json(text)
    try:
        match stored.pop("format", FORMAT):
            case 2:
                stored = record_v3.as_format_4(record_v2.as_format_3(stored))
            case 3:
                stored = record_v3.as_format_4(stored)
            case later if later != FORMAT:
                raise ValueError(f"the record has format {later!r}, which this release cannot read")
    except (LookupError, TypeError, AttributeError) as error:
        raise ValueError("the record is damaged") from error
    return _JSON.validate_python(stored)


def is_valid(text: str) -> bool:
    try:
        parse(text)
    except ValueError:
        return False
    return True
