"""Waiting, with an end, for something that the cluster does by itself."""

import asyncio
import time
from collections.abc import Awaitable, Callable

from bke_operator.api.errors import Error
from bke_operator.kube.client import ApiError

POLL_SECONDS = 0.25


async def wait_until(goal: str, obstacle: Callable[[], Awaitable[str]], seconds: float) -> None:
    """Poll until nothing is in the way of a goal, or fail after these seconds.

    `obstacle` says what is still in the way. Its last words explain a time-out.
    """
    deadline = time.monotonic() + seconds
    while True:
        try:
            cause = await obstacle()
        except ApiError as error:
            if error.status in (401, 403):
                raise
            cause = str(error)
        if not cause:
            return
        if time.monotonic() >= deadline:
            raise Error(f"waited {seconds:g} s for {goal}: {cause}")
        await asyncio.sleep(POLL_SECONDS)
