"""A keyed work queue, as in client-go."""

import asyncio
import logging
from collections import Counter
from collections.abc import Awaitable, Callable

from bke_operator.api.base import Key
from bke_operator.api.errors import Error
from bke_operator.kube.backoff import backoff
from bke_operator.kube.client import Conflict

log = logging.getLogger(__name__)

Reconcile = Callable[[Key], Awaitable[float | None]]
"""Brings one object in line. Returns the seconds after which to look again, if it should."""


class Queue:
    """A work queue.

    It holds a key once however often it is added, and never hands it to two workers at once.
    """

    def __init__(self, name: str) -> None:
        self.name = name
        self._ready: asyncio.Queue[Key] = asyncio.Queue()
        self._wanted: set[Key] = set()
        self._active: set[Key] = set()
        self._timers: dict[Key, asyncio.TimerHandle] = {}
        self._failures: Counter[Key] = Counter()

    def __len__(self) -> int:
        return len(self._wanted)

    def add(self, key: Key) -> None:
        if key not in self._wanted:
            self._wanted.add(key)
            if key not in self._active:
                self._ready.put_nowait(key)

    def add_after(self, key: Key, seconds: float) -> None:
        """Add a key after a delay.

        Of several delays for one key, the one that ends first counts.
        """
        loop = asyncio.get_running_loop()
        if timer := self._timers.get(key):
            if timer.when() <= loop.time() + seconds:
                return
            timer.cancel()
        self._timers[key] = loop.call_later(max(seconds, 0.001), self._wake, key)

    async def run(self, reconcile: Reconcile, workers: int) -> None:
        async with asyncio.TaskGroup() as group:
            for _ in range(workers):
                group.create_task(self._work(reconcile))

    def _wake(self, key: Key) -> None:
        del self._timers[key]
        self.add(key)

    async def _work(self, reconcile: Reconcile) -> None:
        while True:
            key = await self._ready.get()
            self._wanted.discard(key)
            self._active.add(key)
            try:
                delay = await reconcile(key)
                del self._failures[key]
            except Exception as error:
                delay = self._failed(key, error)
            finally:
                self._active.discard(key)
                if key in self._wanted:
                    self._ready.put_nowait(key)
            if delay is not None:
                self.add_after(key, delay)
            await asyncio.sleep(0)  # a long run of idle reconciles must not starve the loop

    def _failed(self, key: Key, error: Exception) -> float:
        self._failures[key] += 1
        level = logging.DEBUG if isinstance(error, Conflict) else logging.WARNING
        log.log(level, "%s %s: %s", self.name, key, error, exc_info=not isinstance(error, Error))
        return backoff(self._failures[key], 0.05, 10)
