"""What messages to users share."""

from collections.abc import Iterable, Sequence


def few(names: Sequence[str], limit: int = 5) -> str:
    """Join the first few names for a message, and say how many more there are."""
    first = ", ".join(names[:limit])
    return f"{first} and {len(names) - limit} more" if len(names) > limit else first


def listed(names: Iterable[str]) -> str:
    """Join a few of these names for a message, in alphabetical order."""
    return few(sorted(names))
