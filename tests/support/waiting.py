"""Waiting for a condition, in place of sleeping."""

import inspect
import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def until(predicate: Callable[[], T | None], timeout: float = 60, what: str = "") -> T:
    """Poll `predicate` and return its first true value, or fail and say what never happened.

    An AssertionError from it counts as "not yet", and the last one is reported.
    """
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    pause = 0.05
    while True:
        late = time.monotonic() > deadline  # read first, so that one look follows the deadline
        try:
            if value := predicate():
                return value
            last = repr(value)
        except AssertionError as error:
            last = str(error)
        if late:
            raise AssertionError(f"waited {timeout:g} s for {what or _text(predicate)}; got {last}")
        time.sleep(pause)
        pause = min(pause * 1.3, 0.4)  # a look may cost a kubectl, and cores are few


def _text(predicate: Callable[[], object]) -> str:
    try:
        return f"`{inspect.getsource(predicate).strip()}`"
    except (OSError, TypeError):
        return repr(predicate)
