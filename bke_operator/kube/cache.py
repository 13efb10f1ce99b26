"""A watched, indexed copy of one kind of object."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar

from bke_operator.api.base import Key, Object, key_of
from bke_operator.kube.backoff import backoff
from bke_operator.kube.client import ApiError, Client
from bke_operator.kube.resources import Resource
from bke_operator.kube.sharing import Shared

log = logging.getLogger(__name__)

_WATCH_LAG_SECONDS = 3

T = TypeVar("T")
Listener = Callable[[Key, T | None, T | None], None]


class Index(Generic[T]):
    """The keys of the objects that share a value."""

    def __init__(self, values: Callable[[T], Iterable[Hashable]]) -> None:
        self._values = values
        self._keys: dict[Hashable, set[Key]] = defaultdict(set)

    def __getitem__(self, value: Hashable) -> frozenset[Key]:
        return frozenset(self._keys.get(value, ()))

    def count(self, value: Hashable) -> int:
        return len(self._keys.get(value, ()))

    def update(self, key: Key, old: T | None, new: T | None) -> None:
        for value in set(self._values(old)) if old is not None else ():
            self._keys[value].discard(key)
            if not self._keys[value]:
                del self._keys[value]
        for value in self._values(new) if new is not None else ():
            self._keys[value].add(key)


class Cache(Generic[T]):
    """A copy of one kind of object, which lists and then watches for ever, through any outage.

    It keeps what `convert` makes of each object, which bounds its memory. Listeners hear of every
    change to that, deletions missed during an outage included; they must not block.
    """

    def __init__(
        self,
        client: Client,
        resource: Resource,
        convert: Callable[[Object], T],
        namespace: str = "",
        **selectors: str,
    ) -> None:
        self._client, self._resource, self._convert = client, resource, convert
        self._namespace, self._selectors = namespace, selectors
        self._items: dict[Key, T] = {}
        self._versions: dict[Key, int] = {}
        self._position = 0  # the resourceVersion up to which every change is known
        self._waiters: dict[Key, set[asyncio.Event]] = {}
        self.listeners: list[Listener[T]] = []
        self.synced = asyncio.Event()
        self.on_access: Callable[[bool], None] = lambda _: None  # after each list, and each 403
        self._refreshing = Shared(lambda _: self._refresh())

    def get(self, key: Key) -> T | None:
        return self._items.get(key)

    def keys(self) -> list[Key]:
        return list(self._items)

    def values(self) -> list[T]:
        return list(self._items.values())

    def index(self, values: Callable[[T], Iterable[Hashable]]) -> Index[T]:
        index = Index(values)
        for key, item in self._items.items():
            index.update(key, None, item)
        self.listeners.insert(0, index.update)
        return index

    @contextmanager
    def listening(self, listener: Listener[T]) -> Iterator[None]:
        self.listeners.append(listener)
        try:
            yield
        finally:
            self.listeners.remove(listener)

    def remember(self, obj: Object) -> T:
        """Take in the answer to our own request, so that no later read is older than it."""
        key, version = key_of(obj), _version(obj)
        if version > self._position:
            self._store(obj)
        return self._items[key] if self._versions.get(key) == version else self._convert(obj)

    async def refresh(self) -> None:
        """List live, so that no later read is older than this call, however late the watch is."""
        await self._refreshing.get(Key("", ""))

    async def catch_up(self, key: Key, version: str) -> None:
        """Return once all that came before this version of the object is known.

        For a write of our own that takes only as long as the watch does, whatever the cache's size.
        """
        try:
            async with asyncio.timeout(_WATCH_LAG_SECONDS):
                await self.until(key, lambda _: self._position >= int(version))
        except TimeoutError:
            await self.refresh()

    async def _refresh(self) -> None:
        gone = set(self._items)
        async for page in self._client.pages(self._resource, self._namespace, **self._selectors):
            for obj in page["items"] or ():
                gone.discard(key_of(obj))
                if _version(obj) > self._position:
                    self._store(obj)
        for key in gone:
            self._drop(key, _version(page))

    async def until(self, key: Key, holds: Callable[[T | None], bool]) -> T | None:
        """Wait for an object, or its absence, to meet a condition."""
        changed = asyncio.Event()
        self._waiters.setdefault(key, set()).add(changed)
        try:
            while not holds(self.get(key)):
                await changed.wait()
                changed.clear()
            return self.get(key)
        finally:
            self._waiters[key].discard(changed)
            if not self._waiters[key]:
                del self._waiters[key]

    async def run(self) -> None:
        failures, listed = 0, False
        while True:
            try:
                if not listed:
                    await self._list()
                    listed = True
                    self.synced.set()
                    self.on_access(True)
                await self._watch()
                failures = 0
            except ApiError as error:
                failures += 1
                listed = listed and error.status not in (403, 410, 504)  # refused, old or new
                if error.status == 403:
                    self.on_access(False)
                level = logging.WARNING if failures == 2 else logging.DEBUG
                log.log(level, "cannot watch %s: %s", self._resource.plural, error)
                await asyncio.sleep(backoff(failures, 0.1, 3))

    async def _list(self) -> None:
        gone = set(self._items)
        async for page in self._client.pages(self._resource, self._namespace, **self._selectors):
            if _version(page) < self._position:  # etcd was restored: versions start anew
                self._versions, self._position = dict.fromkeys(self._versions, 0), 0
            for obj in page["items"] or ():
                gone.discard(key_of(obj))
                self._store(obj)
        self._position = _version(page)
        for key in gone:
            self._drop(key, self._position)

    async def _watch(self) -> None:
        async for event in self._client.watch(
            self._resource, str(self._position), self._namespace, **self._selectors
        ):
            obj = event["object"]
            self._position = _version(obj)
            if event["type"] == "DELETED":
                self._drop(key_of(obj), self._position)
            elif event["type"] != "BOOKMARK":
                self._store(obj)
                self._wake(key_of(obj))  # also if `remember` has had it already

    def _store(self, obj: Object) -> None:
        key, version = key_of(obj), _version(obj)
        if version <= self._versions.get(key, -1):
            return
        try:
            new = self._convert(obj)
        except (
            ValueError,
            LookupError,
            TypeError,
        ) as error:  # it must not stop all others
            log.error("ignoring %s %s: %s", self._resource.kind, key, error)
            return
        old = self._items.get(key)
        self._items[key], self._versions[key] = new, version
        self._tell(key, old, new)

    def _drop(self, key: Key, version: int) -> None:
        if key in self._items and self._versions[key] <= version:
            del self._versions[key]
            self._tell(key, self._items.pop(key), None)

    def _tell(self, key: Key, old: T | None, new: T | None) -> None:
        for listener in self.listeners if new != old else ():
            listener(key, old, new)
        self._wake(key)

    def _wake(self, key: Key) -> None:
        for waiter in self._waiters.get(key, ()):
            waiter.set()


def _version(obj: Object) -> int:
    """Return an object's resourceVersion as a number.

    Within one kind of object, resourceVersions are integers that only grow.
    """
    return int(obj["metadata"]["resourceVersion"])
