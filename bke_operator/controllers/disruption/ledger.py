"""One cluster's workers, kept so that granting a disruption costs the same in a fleet of any size.

Only workers that have changed are read again. Those that wait for the same thing stand in one line,
and the budget is asked about the head of each line alone.
"""

from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from bke_operator.api.base import Key
from bke_operator.api.cluster import BKECluster
from bke_operator.api.record import Probation, Purpose
from bke_operator.api.upkeep import StoppedChange
from bke_operator.controllers.disruption.budget import FOR_WORKLOADS, PASSING, Budget, in_turn
from bke_operator.controllers.disruption.deletions import Deletions
from bke_operator.controllers.disruption.member import Demand, Member
from bke_operator.controllers.wait import Wait

GATHERING = timedelta(seconds=30)  # for the next undecided worker, before the others go ahead
_SHORT_LINE = 25

Change = tuple[Purpose, str]
"""An operation, and a digest of what it brings to a worker."""


class Rank(NamedTuple):
    """The lines are served in this order."""

    follows: bool  # it is no canary
    delayed: bool
    ready: bool  # a worker that is down costs nothing
    automatic: tuple[bool, ...]
    purposes: tuple[Purpose, ...]
    group: str


class Line(NamedTuple):
    """All that the budget's answer depends on."""

    rank: Rank
    wants: tuple[Demand, ...]
    evicts: bool
    alone: Key | None  # for a worker whose own disruption or failure must not count against it

    @classmethod
    def of(cls, member: Member) -> "Line | None":
        if member.paused or not (wants := member.can_be_granted):
            return None
        rank = Rank(
            follows=not member.canary,
            delayed=member.delayed,
            ready=member.ready,
            automatic=tuple(not each.is_asked for each in wants),
            purposes=tuple(each.purpose for each in wants),
            group=member.group,
        )
        is_special = member.stops or member.disruption or member.settling
        return cls(rank, wants, member.evicts, member.key if is_special else None)


class Ledger:
    def __init__(self) -> None:
        self.members: dict[Key, Member] = {}
        self.notable: dict[Key, Member] = {}
        self.ready = 0
        self.probations: dict[Change, dict[Key, Probation]] = {}
        self.proved = Counter[Change]()  # by how many workers
        self.suspected: dict[Change, tuple[Key, ...]] = {}  # as its watcher has last found
        self.deletions = Deletions()
        self.changed: set[Key] = set()
        self.waits: dict[Line, Wait] = {}
        self._lines: dict[Line, list[Key]] = {}
        self._line_of: dict[Key, Line] = {}
        self._untold: set[Key] = set()
        self._undecided: set[Key] = set()
        self._last_decision: datetime | None = None

    def refresh(self, read: Callable[[Key], Member | None], now: datetime) -> None:
        timed = {key for key, member in self.notable.items() if member.changes_in}
        changed, self.changed = self.changed | timed, set()
        for key in changed:
            member = read(key)
            self.deletions.note(key, self.members.get(key), member, now)
            self._replace(key, member)
            if bool(member and member.undecided) != (key in self._undecided):
                self._undecided ^= {key}
                self._last_decision = now

    def gathers_for(self, now: datetime) -> float:
        """Return the seconds for which the order waits for workers that are about to join a line.

        It waits while they keep coming, and not for one whose host or mirror is slow.
        """
        if not (self._undecided and self._last_decision):
            return 0
        return max(0, (self._last_decision + GATHERING - now).total_seconds())

    def budget(
        self,
        cluster: BKECluster,
        now: datetime,
        closed_gate: str = "",
        beside: Sequence["Ledger"] = (),
    ) -> Budget:
        return Budget(
            cluster,
            now,
            list(self.notable.values()),
            len(self.members),
            self.ready,
            self.orphaned_stops(cluster),
            closed_gate,
            is_gathering=self.gathers_for(now) > 0,
            tried={change: self.proved[change] > 0 for change in self.probations},
            beside=[member for other in beside for member in other.notable.values()],
            is_shared=bool(beside),
            owes_rollback=any(line.wants[0].rules.undoes for line in self._lines),
        )

    def unproved(self) -> set[Purpose]:
        """Return the operations whose change has reached a worker, and has yet to be proved."""
        begun = (m.disruption for m in self.notable.values() if m.disruption)
        found = {each.purpose for each in begun if not each.can_be_cancelled}
        found |= {purpose for purpose, _ in self.probations}
        return found - {purpose for purpose, _ in +self.proved}

    def in_order(self, purpose: Purpose) -> list[Member]:
        """List those that are at it or have failed at it, and then those that wait."""
        first = {
            key: member
            for key, member in sorted(self.notable.items())
            if member.purpose is purpose or member.stop(purpose)
        }
        lines = (line for line in self._lines if purpose in line.rank.purposes)
        waiting = sorted((line.rank[1:], key) for line in lines for key in self._lines[line])
        return [*first.values(), *(self.members[key] for _, key in waiting if key not in first)]

    def is_awaited(self, change: Change) -> bool:
        waiting = (demand for line in self._lines for demand in line.wants)
        return any((demand.purpose, demand.change) == change for demand in waiting)

    def demands(self) -> set[Demand]:
        """Return all that workers wait for, or are at."""
        waiting = {demand for line in self._lines for demand in line.wants}
        return waiting.union(*(member.wants for member in self.notable.values()))

    def decide(self, budget: Budget) -> tuple[dict[Key, Demand], dict[Line, Wait]]:
        """Return the disruptions that may be granted now, and why each line waits after them."""
        grants: dict[Key, Demand] = {}
        waits: dict[Line, Wait] = {}
        for line in sorted(self._lines, key=lambda line: (line.rank, self._lines[line][0])):
            for key in self._lines[line]:
                member = self.members[key]
                answers = {demand: budget.wait_for(member, demand) for demand in line.wants}
                demand = next((each for each in answers if not answers[each]), None)
                if not demand and _may_go_ahead(answers[line.wants[0]], waits):
                    demand = line.wants[0] if budget.may_prepare(member, line.wants[0]) else None
                if demand:
                    budget.take(member, grants.setdefault(key, demand))
                    continue
                waits[line] = next(filter(None, answers.values()))
                break
        return grants, waits

    def assign(self, budget: Budget) -> dict[Key, Demand]:
        """Decide, and give all who have to wait their reason."""
        grants, waits = self.decide(budget)
        before, self.waits = self.waits, waits
        for line, keys in self._lines.items():
            if self._shown(line, waits.get(line)) != self._shown(line, before.get(line)):
                self._untold.update(keys)
        return grants

    def wait_of(self, key: Key) -> Wait | None:
        line = self._line_of.get(key)
        return self._shown(line, self.waits.get(line)) if line else None

    def lacks_rollout(self, key: Key) -> bool:
        """Tell whether a worker waits for staged work of which no rollout has been made."""
        line = self._line_of.get(key)
        return bool(line and any(each.rules.staged and not each.rollout for each in line.wants))

    def orphaned_stops(self, cluster: BKECluster) -> list[StoppedChange]:
        """Return the changes that were rolled back on a worker which has been deleted since."""

        def is_orphaned(stop: StoppedChange) -> bool:
            namesake = self.members.get(Key(cluster.key.namespace, stop.worker))
            return not (namesake and namesake.uid == stop.uid)

        return list(filter(is_orphaned, cluster.status.stopped_changes))

    def news(self) -> Iterator[Key]:
        """Yield the workers whose reason to wait has changed since this was last called."""
        while self._untold:
            yield self._untold.pop()

    def _shown(self, line: Line, wait: Wait | None) -> Wait:
        """Hide from a long line that each worker in turn waits for its Pods, which saves writes."""
        passing = wait and wait.reason == FOR_WORKLOADS
        if not wait or (passing and len(self._lines[line]) > _SHORT_LINE):
            return in_turn(line.wants[0])
        return wait

    def _replace(self, key: Key, new: Member | None) -> None:
        old = self.members.pop(key, None)
        self.notable.pop(key, None)
        self.ready += bool(new and new.ready) - bool(old and old.ready)
        self._index_probations(key, old.probations if old else (), new.probations if new else ())
        if new:
            self.members[key] = new
            if _is_notable(new):
                self.notable[key] = new
        left, joined = self._line_of.get(key), Line.of(new) if new else None
        if left == joined:
            return
        if left:
            keys = self._lines[left]
            del keys[bisect_left(keys, key)], self._line_of[key]
            if not keys:
                del self._lines[left]
        if joined:
            keys = self._lines.setdefault(joined, [])
            self._line_of[key] = self._line_of[keys[0]] if keys else joined  # one copy for all
            insort(keys, key)
        self._untold.add(key)

    def _index_probations(
        self, key: Key, old: Sequence[Probation], new: Sequence[Probation]
    ) -> None:
        for each in old if old != new else ():
            change = each.purpose, each.inputs
            self.proved[change] -= each.proved
            del self.probations[change][key]
            if not self.probations[change]:
                del self.probations[change], self.proved[change]
                self.suspected.pop(change, None)
        for each in new if old != new else ():
            self.probations.setdefault((each.purpose, each.inputs), {})[key] = each
            self.proved[each.purpose, each.inputs] += each.proved


def _may_go_ahead(own: Wait | None, earlier: Mapping[Line, Wait]) -> bool:
    """Let nobody prepare ahead of a line that needs a free turn, which would then never come."""
    is_owed = (not line.wants[0].rules.staged or w.reason in PASSING for line, w in earlier.items())
    return bool(own and own.reason in PASSING) and not any(is_owed)


def _is_notable(member: Member) -> bool:
    unsettled = member.unread or member.changes_in
    return bool(member.disruption or member.down or member.stops or unsettled)
