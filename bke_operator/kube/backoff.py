"""How long to wait before another try."""

import random


def backoff(failures: int, first: float, longest: float) -> float:
    """Return the seconds to wait before another try.

    They double with each failure in a row. Jitter keeps those who failed together apart.
    """
    return min(longest, first * 2.0 ** min(failures - 1, 30)) * random.uniform(0.75, 1)
