"""A login that can be given up during a wait, and is made again by the next command."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import replace
from pathlib import Path

from bke_operator.provisioners.ssh.transport.dialer import Dialer
from bke_operator.provisioners.ssh.transport.login import Login
from bke_operator.provisioners.ssh.transport.shell import Result, Shell


class Session:
    """A login to one host. It holds one of the `slots` exactly while it is logged in."""

    def __init__(self, hops: list[Login], dialer: Dialer, slots: asyncio.Semaphore) -> None:
        self._hops, self._dialer, self._slots = hops, dialer, slots
        self._stack = AsyncExitStack()
        self._shell: Shell | None = None
        self._pins: Mapping[str, str] = {}

    async def connect(self) -> Mapping[str, str]:
        if not self._shell:
            async with AsyncExitStack() as stack:
                await stack.enter_async_context(self._slots)
                connection, self._pins = await stack.enter_async_context(
                    self._dialer.connect(self._hops)
                )
                self._stack, self._shell = stack.pop_all(), Shell(connection, self._hops[-1])
            # The next login must find the same hosts.
            self._hops = [replace(hop, host_key=self._pins[hop.pin_name]) for hop in self._hops]
        return self._pins

    async def disconnect(self) -> None:
        self._shell = None
        await self._stack.aclose()

    async def run(
        self, script: str, *, seconds: int, changes: bool = True, stdin: Sequence[Path] = ()
    ) -> Result:
        shell = await self._logged_in()
        return await shell.run(script, seconds=seconds, changes=changes, stdin=stdin)

    async def start(self, script: str, *, seconds: int) -> Result:
        shell = await self._logged_in()
        return await shell.start(script, seconds=seconds)

    def another(self) -> "Session":
        """Make a second session to the same host, which takes none of the shared slots.

        It is for one who holds a slot already and must not wait for a second.
        """
        return Session(self._hops, self._dialer, asyncio.Semaphore())

    async def _logged_in(self) -> Shell:
        await self.connect()
        assert self._shell
        return self._shell
