"""Hosts that need the same programs at the same time, and which gets them from which.

The first few turn to the origin, which is a mirror or the operator. The others wait for those,
so the hosts that have the programs multiply while the origin's link stays free.
"""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Hashable
from contextlib import asynccontextmanager, suppress
from typing import Generic, NamedTuple, TypeVar

FROM_ORIGIN = 2
SLOTS = 3  # hosts that one peer serves at once
PATIENCE_SECONDS = 15  # then one more turns to the origin, so that slow hosts hold nobody up

Peer = TypeVar("Peer", bound=Hashable)


class Slot(NamedTuple, Generic[Peer]):
    peer: Peer
    number: int


class Swarm(Generic[Peer]):
    def __init__(self) -> None:
        self._counted_on: set[Peer] = set()  # they have the programs, or are getting them
        self._free: deque[Slot[Peer]] = deque()
        self._line, self._changed = asyncio.Lock(), asyncio.Event()

    @asynccontextmanager
    async def slot(self, taker: Peer | None) -> AsyncIterator[Slot[Peer] | None]:
        """Wait for a peer's slot, or for leave to use the origin.

        A `taker` will `offer` or `withdraw`.
        """
        async with self._line:
            with suppress(TimeoutError):
                async with asyncio.timeout(PATIENCE_SECONDS):
                    while not self._free and len(self._counted_on) >= FROM_ORIGIN:
                        self._changed.clear()
                        await self._changed.wait()
            slot = self._free.popleft() if self._free else None
            if taker is not None:
                self._counted_on.add(taker)
        try:
            yield slot
        finally:
            if slot and slot.peer in self._counted_on:
                self._free.append(slot)
                self._changed.set()

    def offer(self, peer: Peer) -> None:
        self._counted_on.add(peer)
        slots = [*self._free, *(Slot(peer, number) for number in range(SLOTS))]
        self._free = deque(sorted(slots, key=lambda slot: slot.number))  # idle peers first
        self._changed.set()

    def withdraw(self, peer: Peer) -> None:
        self._counted_on.discard(peer)
        self._free = deque(slot for slot in self._free if slot.peer != peer)
        self._changed.set()
