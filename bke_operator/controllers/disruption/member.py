"""A worker and what it waits for, as the budget sees them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from typing import NamedTuple

from bke_operator.api.base import Key
from bke_operator.api.record import Disruption, Probation, Purpose, Stage, Stop
from bke_operator.api.staging import HistoryEntry


class Rules(NamedTuple):
    """Which of the budget's rules an operation goes by."""

    noun: str  # begins the sentence that says why it waits
    staged: bool = False  # it goes in a rollout: by groups, behind a canary and gates
    urgent: bool = False  # a drain that has timed out for other work does not hold it back
    permanent: bool = False  # the Pods that it moves can never return
    leaves: bool = False  # the worker goes for good: minWorkers and maxRemoving limit it
    mends: bool = False  # it is for a worker in trouble: minHealthy limits it
    undoes: bool = False  # it takes a harmful change back, which hardly anything holds up


NO_RULES = Rules("")


class Demand(NamedTuple):
    """An operation that is due on a worker. Workers with equal demands stand in one line."""

    purpose: Purpose
    rules: Rules
    reason: str  # one word, for its history
    is_asked: bool = False  # a person wants it now, so it waits for no window
    rollout: str = ""  # its name. Staged work does not begin without one
    inputs: str = ""  # a digest of the change that the whole cluster is to get
    change: str = ""  # a digest of the change that this worker is to get, if it can do harm
    skipped: tuple[str, ...] = ()  # the workers for which that rollout no longer waits


class Standing(StrEnum):
    DONE = "Done"
    ACTIVE = "Active"
    WAITING = "Waiting"
    FAILED = "Failed"
    SKIPPED = "Skipped"
    CANCELLED = "Cancelled"


class Share(NamedTuple):
    """How far one worker has come in one rollout."""

    standing: Standing
    message: str = ""  # unless all is well


@dataclass(frozen=True, slots=True)
class Member:
    key: Key
    uid: str = ""
    node: str = ""  # its Node's name
    wants: tuple[Demand, ...] = ()  # the most urgent first
    disruption: Disruption | None = None
    rules: Rules = NO_RULES  # those of that disruption
    overtaken: bool = False  # it has been preparing for so long that others may go first
    ready: bool = False
    down: bool = False  # it is expected to serve, and does not
    idle: bool = False  # it is down, and its host is gone or was seen to run no Pod
    ready_since: datetime | None = None  # known only while it has a probation
    sick: bool = False  # it is Ready, and its Node has a condition that means trouble
    set_aside: bool = False  # it is down, and the admin has said so
    paused: bool = False
    settling: bool = False  # it has not been Ready for minReadySeconds yet
    recovered: bool = False  # it came back a moment ago
    evicts: bool = False  # its leaving would move Pods
    deleted: bool = False  # to be reset, and nobody has confirmed that
    failing: bool = False  # its disruption has failed, and has not got past that
    unread: bool = False  # its record is yet to be migrated, and may hold a disruption
    undecided: bool = False  # it may be about to want something
    group: str = ""
    picked: bool = False  # by the canary's selector
    canary: bool = False  # it is to go before all others
    last: HistoryEntry | None = None
    stops: tuple[Stop, ...] = ()  # one that it is about to try again has no cause
    probations: tuple[Probation, ...] = ()  # those that are in force
    delayed: bool = False  # it has been given back before, and so goes last
    trouble: str = ""  # its own message, while it is held up
    due: tuple[Purpose, ...] = ()  # what the specs or a policy call for, held back or not
    shares: Mapping[str, Share] = field(default_factory=dict)  # by the id of each open rollout
    is_behind: bool = False  # its kubelet is to follow the cluster's version
    lacks_settings: bool = False  # it serves, and has not been seen with those of the specs
    up_to_date: str = ""  # the reason of that condition
    changes_in: float | None = None  # the seconds until the clock alone may change any of this

    @property
    def purpose(self) -> Purpose | None:
        return self.disruption.purpose if self.disruption else None

    def demand(self, purpose: Purpose | None) -> Demand | None:
        """Return its demand to go ahead with an operation. One to undo that does not count."""
        return next((e for e in self.wants if e.purpose is purpose and not e.rules.undoes), None)

    def stop(self, purpose: Purpose) -> Stop | None:
        return next((each for each in self.stops if each.purpose is purpose), None)

    def is_seen_not_to_need(self, purpose: Purpose) -> bool:
        is_known = self.ready and not self.undecided and self.up_to_date != "NotCompared"
        return purpose not in self.due and (is_known or not self.up_to_date)

    def is_trying_again(self, purpose: Purpose) -> bool:
        """Tell whether a change that has failed here is on its way again, with no new failure."""
        stop, is_going = self.stop(purpose), self.purpose is purpose or self.demand(purpose)
        return bool(stop and is_going and not (stop.cause or self.failing or self.paused))

    @property
    def is_preparing(self) -> bool:
        """Whether it gets ready for staged work, and still serves meanwhile."""
        return self.rules.staged and bool(
            self.disruption and self.disruption.stage is Stage.PREPARE
        )

    @property
    def is_prepared(self) -> bool:
        """Whether it has got ready, and only waits for those that are still out."""
        has_got_ready = self.is_preparing and self.disruption and self.disruption.prepared
        return bool(has_got_ready and not (self.failing or self.paused))

    @property
    def is_undoing(self) -> bool:
        return bool(self.disruption and self.disruption.stage is Stage.UNDO)

    @property
    def unavailable(self) -> bool:
        """Whether it counts against maxUnavailable."""
        return not self.set_aside and bool(self.disruption or self.down or self.settling)

    @property
    def moves_pods(self) -> bool:
        """Whether a workload may be short of Pods on its account, now or in a moment."""
        disruption = self.disruption
        if not disruption or self.set_aside:
            return False
        if disruption.baseline is not None:
            return bool(disruption.baseline)
        about_to = self.ready and not self.failing and disruption.stage is not Stage.HOLD
        return about_to and (self.evicts or not self.rules.leaves)

    @property
    def holds_unused_grant(self) -> bool:
        disruption = self.disruption
        if not (disruption and disruption.is_unused):
            return False
        if self.paused or not (demand := self.demand(disruption.purpose)):
            return True
        granted_for = disruption.entry and disruption.entry.rollout
        return bool(granted_for and granted_for != demand.rollout)  # which has its own canary

    @property
    def can_be_granted(self) -> tuple[Demand, ...]:
        """Its demands that may begin in spite of a disruption that it has."""
        if not self.disruption:
            return self.wants
        is_stranded = self.down and not self.disruption.can_be_cancelled
        return tuple(
            each
            for each in self.wants
            if each.purpose is not self.purpose
            and (each.rules.leaves or (each.rules.mends and is_stranded))
        )
