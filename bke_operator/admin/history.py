"""Choosing among the entries of workers' histories."""

import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime, timedelta

from bke_operator.api.base import Key, timestamp
from bke_operator.api.errors import Error
from bke_operator.api.staging import HistoryEntry
from bke_operator.provisioners.packages import is_among

_UNITS = {"m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def moment(option: str, text: str, *, is_end: bool = False) -> str:
    """Read a time, a date or an age. As an end, a date includes all of that day, in UTC."""
    try:
        if age := re.fullmatch(r"(\d+) ?([mhdw])", text := text.strip()):
            return timestamp(datetime.now(UTC) - timedelta(**{_UNITS[age[2]]: int(age[1])}))
        given = datetime.fromisoformat(text)
        given += timedelta(days=1, seconds=-1) * (is_end and len(text) <= len("2027-01-31"))
        return timestamp(given.replace(tzinfo=given.tzinfo or UTC))
    except (ValueError, OverflowError):
        raise Error(f"{option} is {text!r}; write 2027-01-31, 2027-01-31T22:00Z or 30d") from None


def chosen(
    entries: Iterable[tuple[Key, HistoryEntry]], since: str, until: str, packages: Sequence[str]
) -> Iterator[tuple[Key, HistoryEntry]]:
    """Yield those that began in the period. With `packages`, each lists only those."""
    for worker, entry in entries:
        if entry.started_at < since or (until and entry.started_at > until):
            continue
        if not packages:
            yield worker, entry
        elif lines := [line for line in entry.all_packages if _is_for(line, packages)]:
            yield worker, entry.with_packages(lines)


def _is_for(line: str, patterns: Sequence[str]) -> bool:
    """Match a package with its architecture, and without."""
    name = line.partition(" ")[0]
    bare = re.sub(r":\w+$|\.(noarch|x86_64|aarch64|i686)$", "", name)
    return is_among(name, patterns) or is_among(bare, patterns)
