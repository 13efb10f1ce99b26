"""Moving every password to a new key.

Each step is one compare-and-swap, and the new key is stored before anything is sealed with it.
So every password opens at whatever point this is interrupted.
"""

import asyncio
from collections.abc import Set
from dataclasses import dataclass, field

from bke_operator.api import sealing
from bke_operator.api.base import Key, Object, key_of
from bke_operator.api.errors import Error
from bke_operator.api.node import BKENode
from bke_operator.api.sealing import Keyring, SealError
from bke_operator.kube.client import ApiError, Client, Conflict, NotFound
from bke_operator.kube.resources import BKE_NODES, SECRETS
from bke_operator.management.keys import KEY_SECRET, key_secret, keyring_of
from bke_operator.management.passwords import replace_password

_AT_ONCE = 8
_TRIES = 20
_OVERTAKEN = "another rotation has begun meanwhile; run this again once it has ended"


@dataclass
class Outcome:
    resealed: int = 0
    unreadable: dict[Key, str] = field(default_factory=dict)
    keys_in_use: set[str] = field(default_factory=set)  # by the unreadable


async def add_key(client: Client, *, lost: bool = False) -> Keyring:
    secret = await client.get(SECRETS, KEY_SECRET)
    if not secret and not lost:
        raise Error(
            f"there is no key Secret {KEY_SECRET}. The operator makes it on its first start. If "
            "it was deleted, restore it, or pass --lost and give every password again"
        )
    keyring = Keyring.generate(keyring_of(secret).keys if secret else None)
    await _store(client, secret, keyring)
    return keyring


async def reseal(client: Client, keyring: Keyring) -> Outcome:
    """Move what is under another key to the primary one. The serials stay."""
    outcome = Outcome()
    # Listed to the end first: the API server does not keep a list open for long.
    pending = [obj async for page in client.pages(BKE_NODES) for obj in page["items"] or ()]

    async def worker() -> None:
        while pending:
            await _reseal(client, keyring, pending.pop(), outcome)

    workers = [asyncio.create_task(worker()) for _ in range(_AT_ONCE)]
    try:
        await asyncio.gather(*workers)
    finally:
        for task in workers:
            task.cancel()
        await asyncio.gather(*workers, return_exceptions=True)
    await _still_ours(client, keyring)
    return outcome


async def drop_keys(client: Client, keyring: Keyring, in_use: Set[str]) -> list[str]:
    """Drop the keys that are neither primary nor in use, and return their ids.

    Call this after a `reseal` that began when no request could still store an old key.
    """
    secret = await _still_ours(client, keyring)
    kept = {name: key for name, key in keyring.keys.items() if name in {keyring.primary, *in_use}}
    await _store(client, secret, Keyring(keyring.primary, kept))
    return sorted(keyring.keys.keys() - kept.keys())


async def _reseal(client: Client, keyring: Keyring, listed: Object, outcome: Outcome) -> None:
    key = key_of(listed)
    obj: Object | None = listed
    for _ in range(_TRIES):
        value = obj.get("spec", {}).get("password", "") if obj else ""
        if not obj or not sealing.looks_sealed(value) or sealing.key_id(value) == keyring.primary:
            return
        try:
            place = sealing.binding(BKENode.model_validate(obj))
            await replace_password(client, obj, keyring.reseal(value, place))
        except SealError as error:
            outcome.unreadable[key] = str(error)
            outcome.keys_in_use.add(sealing.key_id(value))
            return
        except (Conflict, NotFound):
            obj = await client.get(BKE_NODES, key)
        except ApiError as error:
            raise Error(
                f"cannot update BKENode {key}: {error}\n"
                "Every password still opens. See that the operator is up, and run this again."
            ) from None
        else:
            outcome.resealed += 1
            return
    raise Error(f"BKENode {key} keeps changing. Every password still opens; run this again")


async def _still_ours(client: Client, keyring: Keyring) -> Object:
    secret = await client.get(SECRETS, KEY_SECRET)
    if not secret or keyring_of(secret) != keyring:
        raise Error(_OVERTAKEN)
    return secret


async def _store(client: Client, secret: Object | None, keyring: Keyring) -> None:
    wanted = key_secret(keyring)
    try:
        if secret:
            await client.replace(SECRETS, secret | {"data": wanted["data"]})
        else:
            await client.create(wanted)
    except Conflict:
        raise Error(_OVERTAKEN) from None
