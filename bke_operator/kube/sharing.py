"""One live read for many who ask at once."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable
from itertools import count
from typing import Generic, TypeVar

from bke_operator.api.base import Key

T = TypeVar("T")


class Shared(Generic[T]):
    """A live read that callers share.

    It is no cache: every answer comes from a read that began after its question was asked.
    """

    def __init__(self, read: Callable[[Key], Awaitable[T]]) -> None:
        self._read = read
        self._clock = count()
        self._turns: dict[Key, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._answers: dict[Key, tuple[int, T]] = {}

    async def get(self, key: Key) -> T:
        asked = next(self._clock)
        async with self._turns[key]:
            if key not in self._answers or self._answers[key][0] < asked:
                self._answers[key] = (next(self._clock), await self._read(key))
            return self._answers[key][1]
