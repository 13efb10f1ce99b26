"""The Secret that holds the sealing keys.

Format 1: `format` is `1`, `primary` is the id of the key that seals, and each `key-ID` is 32 bytes.
"""

import base64
from collections.abc import Callable
from contextlib import suppress

from bke_operator.api import names, sealing
from bke_operator.api.base import Key, Object
from bke_operator.api.errors import Error
from bke_operator.api.node import BKENode
from bke_operator.api.sealing import Keyring, SealError
from bke_operator.kube.cache import Cache
from bke_operator.kube.client import ApiError, Client, Conflict
from bke_operator.kube.resources import SECRETS
from bke_operator.management.secrets import decoded, encoded

KEY_SECRET = Key(names.SYSTEM_NAMESPACE, names.KEY_SECRET)
BKE_KEY_SECRET = Key("cluster-system", "bke-password-encryption-key")


def keyring_of(secret: Object) -> Keyring:
    data = decoded(secret)
    keys = {name[4:]: key for name, key in data.items() if name.startswith("key-")}
    primary = data.get("primary", b"").decode(errors="replace")
    if data.get("format") != b"1" or primary not in keys or {*map(len, keys.values())} != {32}:
        raise Error(f"the key Secret {KEY_SECRET} is damaged or from a later release; restore it")
    return Keyring(primary, keys)


def key_secret(keyring: Keyring) -> Object:
    metadata = KEY_SECRET._asdict()
    return {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": _data(keyring)}


def _data(keyring: Keyring) -> dict[str, str]:
    data = {"format": b"1", "primary": keyring.primary.encode()}
    data |= {f"key-{key_id}": key for key_id, key in keyring.keys.items()}
    return encoded(data)


class KeyStore:
    def __init__(self, client: Client, in_use: Callable[[], bool], migrate: bool = False) -> None:
        """Set up the cache of the keys' Secret.

        `in_use` says whether sealed values exist; `migrate` allows reading BKE's format.
        """
        self._client, self._in_use, self.migrate = client, in_use, migrate
        self.cache: Cache[Object] = Cache(
            client,
            SECRETS,
            dict,
            KEY_SECRET.namespace,
            fieldSelector=f"metadata.name={KEY_SECRET.name}",
        )

    async def keyring(self) -> Keyring:
        """Return the keys.

        The first is made here, but never in place of one that is still needed.
        """
        secret = self.cache.get(KEY_SECRET) or await self._read()
        if not secret and not self._in_use():
            with suppress(Conflict):  # the other replica was faster
                await self._client.create(key_secret(Keyring.generate()))
            secret = await self._read()
        return _required(secret)

    async def keyring_for(self, value: str) -> Keyring:
        """Return the keys for a sealed value.

        Its own may have been added or restored a moment ago.
        """
        secret = self.cache.get(KEY_SECRET)
        if secret and sealing.key_id(value) in (keyring := keyring_of(secret)).keys:
            return keyring
        return _required(await self._read())

    async def seal(self, password: str, node: BKENode) -> str:
        return (await self.keyring()).seal(password, sealing.binding(node))

    async def open(self, node: BKENode) -> str:
        """Return the plaintext of a node's sealed password."""
        keyring = await self.keyring_for(node.spec.password)
        return keyring.open(node.spec.password, sealing.binding(node))

    async def open_bke(self, value: str) -> str:
        """Decrypt a password in BKE's format, but only while migration is turned on.

        BKE's format is bound to nothing, so whoever can read one could aim it at any host.
        """
        found = "is in BKE's OFMK format, which is read only"
        if not self.migrate:
            raise SealError(f"{found} while the operator runs with --migrate-bke-passwords")
        try:
            secret = await self._client.get(SECRETS, BKE_KEY_SECRET)
        except ApiError as error:
            if error.status != 403:
                raise
            right = f"while the operator may read Secret {BKE_KEY_SECRET}"
            raise SealError(f"{found} {right}; install with --migrate-bke-passwords") from None
        try:
            key = base64.b64decode(decoded(secret or {})["encryption-key"])
        except (KeyError, ValueError):
            raise SealError(f"{found} while BKE's key is in Secret {BKE_KEY_SECRET}") from None
        return sealing.open_bke(value, key)

    async def _read(self) -> Object | None:
        secret = await self._client.get(SECRETS, KEY_SECRET)
        return secret and self.cache.remember(secret)


def _required(secret: Object | None) -> Keyring:
    if not secret:
        raise Error(
            f"the key Secret {KEY_SECRET} is missing while passwords are sealed with it; restore "
            "it from a backup, or run `bke-operator rotate-key --lost` and give them again"
        )
    return keyring_of(secret)
