"""Telling the deletion of most of a fleet, which is seldom meant, from that of some workers."""

from datetime import datetime, timedelta

from bke_operator.api.base import Key
from bke_operator.controllers.disruption.member import Member

_GAP = timedelta(seconds=2)  # between two deletions of one prune, at most


class Deletions:
    """The workers that have been deleted while others of them were still there."""

    def __init__(self) -> None:
        self._present: set[Key] = set()
        self._gone = self._workers = 0
        self._latest: datetime | None = None

    def note(self, key: Key, old: Member | None, new: Member | None, now: datetime) -> None:
        self._workers += _is_worker(new) - _is_worker(old)
        if new and new.deleted:
            self._latest = self._latest if key in self._present else now
            self._present.add(key)
        elif key in self._present:
            self._present.remove(key)
            self._gone = self._gone + (not _is_worker(new)) if self._present else 0

    @property
    def are_most(self) -> bool:
        count = len(self._present) + self._gone
        return count > 1 and 2 * count > self._workers + self._gone

    def may_go_on_for(self, now: datetime) -> float:
        """Return the seconds for which more deletions may follow, and make these a prune."""
        if not self._latest or self._workers + self._gone < 2:
            return 0
        return max(0, (self._latest + _GAP - now).total_seconds())


def _is_worker(member: Member | None) -> bool:
    return bool(member and (member.ready or member.down))
