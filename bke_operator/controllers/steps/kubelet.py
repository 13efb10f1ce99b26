"""Waiting for a worker's kubelet, which may be slow or may be broken."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from bke_operator.controllers.engine.operation import Again
from bke_operator.controllers.engine.work import Work
from bke_operator.controllers.steps.waiting import EXTENSIONS, SECONDS
from bke_operator.workload.nodes import Node

_WATCH_SECONDS = 5


async def soon(work: Work, holds: Callable[[Node], bool]) -> bool:
    """Tell whether its Node is so, or comes to be within one short pass."""
    with suppress(TimeoutError):
        async with asyncio.timeout(_WATCH_SECONDS):
            await work.workload.nodes.until(work.attempt.node_name, holds)
            return True
    return False


async def await_report(work: Work, holds: Callable[[Node], bool], otherwise: str) -> Again | None:
    """Wait until its Node is Ready and as wanted. The wait is extended while its kubelet runs."""
    if await soon(work, lambda node: node.ready and holds(node)):
        return None
    if work.waited <= SECONDS:
        return Again(pause=0)
    host = await work.host()
    if work.waited <= SECONDS * (1 + EXTENSIONS) and await host.kubelet_keeps_running():
        return Again(pause=_WATCH_SECONDS)
    raise work.failure(f"{otherwise} {(await host.inspect()).health.problem}".rstrip())
