"""What messages to users share."""

from collections.abc import Iterable, Sequence


def few(names: Sequence[str], limit: int = 5) -> str:
    """The first of them, and how many more there are."""
    first = ", ".join(names[:limit])
    return f"{first} and {len(names) - limit} more" if len(names) > limit else first


def listed(names: Iterable[str]) -> str:
    """A few of them, in alphabetical order."""
    return few(sorted(names))
