"""Sealing a password on its way in."""

import hmac
from contextlib import suppress

from bke_operator.admission.problems import Problem
from bke_operator.api import sealing
from bke_operator.api.errors import Error
from bke_operator.api.node import BKENode
from bke_operator.api.sealing import Keyring, SealError
from bke_operator.management.keys import KeyStore


async def sealed(node: BKENode, old: BKENode | None, keys: KeyStore) -> str:
    """Return the password as it is to be stored, which is sealed.

    Raise SealError for one that looks sealed and cannot be opened. Whatever is newly stored is
    under the primary key. So an old backup or a manifest with a sealed value cannot undo a
    rotation, nor bring back a key that is about to be pruned.
    """
    value, place = node.spec.password, sealing.binding(node)
    stored = old.spec.password if old and sealing.binding(old) == place else ""
    if not value or (value == stored and _encrypted(value)):
        return value
    if sealing.looks_sealed(value):
        keyring = await keys.keyring_for(value)
        password = keyring.open(value, place)
    else:
        password = await keys.open_bke(value) if sealing.looks_like_bke(value) else value
        keyring = await keys.keyring_for(stored) if sealing.key_id(stored) else await keys.keyring()
    current = sealing.key_id(value) == keyring.primary
    rotates = current and sealing.key_id(stored) != keyring.primary
    if not rotates and _holds(keyring, stored, place, password):
        return stored  # applying the same file again must change nothing
    return value if current else keyring.seal(password, place, sealing.serial(value))


async def plaintext(node: BKENode, keys: KeyStore) -> str:
    """Return the password in plain text, or as it is if it cannot be opened.

    It is looked for in annotations, which may come in a request that leaves the password sealed.
    """
    if sealing.looks_sealed(node.spec.password):
        with suppress(Error):  # a missing key must not block an update
            return await keys.open(node)
    return node.spec.password


def is_rotation(old: BKENode, node: BKENode, stored: str) -> bool:
    """Tell whether a request only moves the password to another key."""
    before = old.spec.password
    return (
        before != stored == node.spec.password
        and sealing.serial(before) == sealing.serial(stored) != ""
        and old.spec == node.spec.model_copy(update={"password": before})
    )


async def check(node: BKENode, old: BKENode | None, keys: KeyStore) -> list[Problem]:
    """Deny a new password that is not sealed, or that cannot be opened.

    It is judged as it will be stored: another webhook may have changed it since ours.
    """
    value = node.spec.password
    kept = old and (old.spec.password, sealing.binding(old)) == (value, sealing.binding(node))
    if not value or kept:
        return []
    if not sealing.looks_sealed(value):
        fix = "run `bke-operator install` again, and see that no other webhook sets it"
        return [Problem("spec.password", "has not been sealed by the mutating webhook", fix)]
    try:
        await keys.open(node)
    except SealError as error:
        return [problem(error)]
    return []


def problem(error: SealError) -> Problem:
    fix = "give the password itself again (if it really looks like this, by credentialsSecretRef)"
    return Problem("spec.password", str(error), fix)


def _holds(keyring: Keyring, stored: str, place: bytes, password: str) -> bool:
    with suppress(SealError):
        return hmac.compare_digest(keyring.open(stored, place).encode(), password.encode())
    return False


def _encrypted(value: str) -> bool:
    return sealing.looks_sealed(value) or sealing.looks_like_bke(value)
