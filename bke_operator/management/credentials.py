"""The labelled Secrets of the namespaces that have clusters, and whether we may read them."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from bke_operator.api import names
from bke_operator.api.base import Key, Object
from bke_operator.kube.cache import Cache
from bke_operator.kube.client import Client
from bke_operator.kube.resources import SECRETS
from bke_operator.management.secrets import text_of

_LOGIN_KEYS = ("password", "ssh-privatekey", "passphrase", "sudo-password")


@dataclass(frozen=True)
class SecretStamp:
    """A stamp that changes with a Secret's credentials, and with nothing else."""

    login: str
    version: str = field(compare=False, repr=False)


@dataclass
class _Namespace:
    stamps: Cache[SecretStamp]
    watch: asyncio.Task[None]
    is_refused: bool = False
    answered: asyncio.Event = field(default_factory=asyncio.Event)


class Credentials:
    """A watch on the labelled Secrets of each namespace that is in use.

    Each namespace is watched by itself, since the operator may not read the Secrets of all. It only
    learns that a Secret has changed. The content is read when it is needed.
    """

    def __init__(self, client: Client, users: Sequence[Cache[Any]]) -> None:
        """Follow the namespaces in which one of the `users` has an object."""
        self._client, self._users = client, users
        self._namespaces: dict[str, _Namespace] = {}
        self._on_secret: list[Callable[[Key], None]] = []
        self._on_access: list[Callable[[str], None]] = []
        self._started = asyncio.Event()

    def get(self, key: Key) -> SecretStamp | None:
        watched = self._namespaces.get(key.namespace)
        return watched.stamps.get(key) if watched else None

    def are_known(self, namespace: str) -> bool:
        """Tell whether this namespace's Secrets have been listed."""
        watched = self._namespaces.get(namespace)
        return bool(watched and watched.stamps.synced.is_set())

    def are_refused(self, namespace: str) -> bool:
        """Tell whether the API server's last word on this namespace's Secrets was a refusal."""
        watched = self._namespaces.get(namespace)
        return bool(watched and watched.is_refused)

    @contextmanager
    def listening(
        self, on_secret: Callable[[Key], None], on_access: Callable[[str], None]
    ) -> Iterator[None]:
        """Report each Secret that changes, and each namespace that becomes known or refused."""
        self._on_secret.append(on_secret)
        self._on_access.append(on_access)
        try:
            yield
        finally:
            self._on_secret.remove(on_secret)
            self._on_access.remove(on_access)

    async def synced(self) -> None:
        """Wait until each namespace that was in use at the start is known or refused."""
        await self._started.wait()
        for watched in list(self._namespaces.values()):
            await watched.answered.wait()

    async def run(self) -> None:
        changed = asyncio.Event()

        def note(_: Key, old: object, new: object) -> None:
            if old is None or new is None:
                changed.set()

        for cache in self._users:
            await cache.synced.wait()
            cache.listeners.append(note)
        async with asyncio.TaskGroup() as tasks:
            while True:
                changed.clear()
                self._follow_users(tasks)
                self._started.set()
                await changed.wait()

    def _follow_users(self, tasks: asyncio.TaskGroup) -> None:
        wanted = {each.key.namespace for cache in self._users for each in cache.values()}
        for namespace in self._namespaces.keys() - wanted:
            watched = self._namespaces.pop(namespace)
            watched.watch.cancel()
            watched.answered.set()
        for namespace in sorted(wanted - self._namespaces.keys()):
            self._namespaces[namespace] = self._watch(namespace, tasks)

    def _watch(self, namespace: str, tasks: asyncio.TaskGroup) -> _Namespace:
        labelled = f"{names.CREDENTIALS_LABEL}=true"
        stamps = Cache(self._client, SECRETS, _stamp, namespace, labelSelector=labelled)
        watched = _Namespace(stamps, tasks.create_task(stamps.run()))

        def secret_changed(key: Key, *_: SecretStamp | None) -> None:
            for listener in self._on_secret:
                listener(key)

        def answered(is_allowed: bool) -> None:
            if watched.answered.is_set() and watched.is_refused != is_allowed:
                return
            watched.is_refused = not is_allowed
            watched.answered.set()
            for listener in self._on_access:
                listener(namespace)

        stamps.listeners.append(secret_changed)
        stamps.on_access = answered
        return watched


def _stamp(secret: Object) -> SecretStamp:
    """Digest a login. A status shows a digest of that; the UID keeps its readers from guessing."""
    metadata, values = secret["metadata"], text_of(secret)
    login = names.digest(metadata["uid"], [values.get(key) for key in _LOGIN_KEYS])
    return SecretStamp(login, metadata["resourceVersion"])
