"""Leader election by a Lease.

No two clocks are compared. A candidate takes over once it has itself seen the Lease unchanged for
its whole duration; the leader stops after two thirds of that, counted from before its last renewal.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

from bke_operator.api.base import Key
from bke_operator.kube.client import ApiError, Client
from bke_operator.kube.leases import lease
from bke_operator.kube.resources import LEASES

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.5


class Election:
    def __init__(
        self,
        client: Client,
        key: Key,
        identity: str,
        seconds: int,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._clock = clock
        self._client, self._key, self._identity, self._seconds = client, key, identity, seconds
        self._seen = ""  # the version of another's Lease
        self._free_at = 0.0  # when that version runs out
        self._term_ends = 0.0

    @property
    def leading(self) -> bool:
        return self._clock() < self._term_ends

    def require_lead(self) -> None:
        """Raise CancelledError unless we still lead.

        Call it before acting. A frozen process may wake after its term, before its timers fire.
        """
        if not self.leading:
            raise asyncio.CancelledError

    async def run(self, lead: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """Run `lead` whenever we hold the Lease. When cancelled, stop it and hand over."""
        try:
            while True:
                while not await self._acquire():
                    await asyncio.sleep(_POLL_SECONDS)
                log.info("leading as %s", self._identity)
                async with asyncio.TaskGroup() as term:
                    work = term.create_task(lead())
                    await self._hold()
                    work.cancel()
                log.warning("lost the Lease; standing by")
        finally:
            if self.leading:
                await self._resign()

    async def _hold(self) -> None:
        while self.leading:
            with suppress(TimeoutError):
                async with asyncio.timeout(self._term_ends - self._clock()):
                    await asyncio.sleep(self._seconds / 6)
                    await self._acquire()

    async def _acquire(self) -> bool:
        began = self._clock()
        try:
            current = await self._client.get(LEASES, self._key)
            version = current["metadata"]["resourceVersion"] if current else ""
            spec = current["spec"] if current else {}
            if spec.get("holderIdentity") not in (None, "", self._identity):
                self._term_ends = 0
                if version != self._seen:
                    duration = spec.get("leaseDurationSeconds", self._seconds)
                    self._seen, self._free_at = version, self._clock() + duration
            elif current:  # a Lease that was deleted under its holder still has to run out
                self._free_at = 0
            if began < self._free_at:
                return False
            ours = lease(self._key, self._identity, version, self._seconds)
            await (self._client.replace(LEASES, ours) if current else self._client.create(ours))
        except ApiError as error:
            log.debug("cannot acquire the Lease: %s", error)
            return False
        self._term_ends = began + self._seconds * 2 / 3
        return self.leading

    async def _resign(self) -> None:
        self._term_ends = 0
        with suppress(ApiError, TimeoutError):
            async with asyncio.timeout(2):
                current = await self._client.get(LEASES, self._key)
                if current and current["spec"].get("holderIdentity") == self._identity:
                    version = current["metadata"]["resourceVersion"]
                    await self._client.replace(LEASES, lease(self._key, "", version))
