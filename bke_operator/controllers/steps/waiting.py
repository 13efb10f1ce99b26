"""Waiting, within one call, for a kubelet or a host. Only the join does that."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

from bke_operator.api.errors import Failure
from bke_operator.api.states import Reason
from bke_operator.provisioners.host import Host
from bke_operator.workload.nodes import Node, Nodes

SECONDS = 90
EXTENSIONS = 6
BOOT_SECONDS = 900
_LOOK_SECONDS = 3
# While a host goes down or comes up, PAM refuses all but root. That is no wrong password, but each
# try may count as one, so they are few.
REJECTIONS, REJECTED_SECONDS = 2, 60
DOWN = (Reason.HOST_UNREACHABLE, Reason.CONNECTION_LOST, Reason.TIMED_OUT, Reason.PREFLIGHT_FAILED)

T = TypeVar("T")


async def node_until(
    nodes: Nodes, name: str, host: Host, wanted: Callable[[Node], bool]
) -> Node | None:
    """Return the Node once it is as wanted. The wait is extended while its kubelet runs."""
    for _ in range(1 + EXTENSIONS):
        with suppress(TimeoutError):
            async with asyncio.timeout(SECONDS):
                return await nodes.until(name, wanted)
        if not await host.kubelet_keeps_running():
            break
    return None


async def while_booting(ask: Callable[[], Awaitable[T | None]]) -> T:
    """Ask a host that may be down, again and again until it gives an answer."""
    rejections = 0
    while True:
        pause = _LOOK_SECONDS
        try:
            if answer := await ask():
                return answer
        except Failure as failure:
            if failure.reason is Reason.AUTHENTICATION_FAILED and rejections < REJECTIONS:
                rejections, pause = rejections + 1, REJECTED_SECONDS
            elif failure.reason not in DOWN:
                raise
        await asyncio.sleep(pause)


async def next_boot(host: Host, before: str) -> None:
    """Wait until the host answers with another boot id."""

    async def has_booted() -> bool:
        try:
            return await host.boot_id() != before
        except Failure:
            await host.disconnect()
            raise

    try:
        async with asyncio.timeout(BOOT_SECONDS):
            await while_booting(has_booted)
    except TimeoutError:
        raise not_back() from None


def not_back() -> Failure:
    message = f"The host is not back {BOOT_SECONDS // 60} minutes after its reboot."
    return Failure(Reason.REBOOT_FAILED, f"{message} Look at its console.")
