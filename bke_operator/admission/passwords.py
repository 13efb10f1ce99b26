"""Sealing a password on its way in."""

import hmac
from contextlib import suppress

from bke_operator import sealing
from bke_operator.admission.problems import Problem
from bke_operator.api.node import BKENode
from bke_operator.management.keys import KeyStore
from bke_operator.sealing import SealError


async def sealed(node: BKENode, old: BKENode | None, keys: KeyStore) -> str:
    """The value to store. Raises SealError for one that looks sealed and cannot be opened."""
    value = node.spec.password
    same_place = old is not None and sealing.binding(old) == sealing.binding(node)
    if not value:
        return value
    if old and same_place and value == old.spec.password and _encrypted(value):
        return value
    if sealing.looks_sealed(value):
        await keys.open(node)
        return value
    password = await keys.open_bke(value) if sealing.looks_like_bke(value) else value
    if old and same_place and sealing.looks_sealed(old.spec.password):
        with suppress(SealError):  # applying the same file again must change nothing
            if hmac.compare_digest((await keys.open(old)).encode(), password.encode()):
                return old.spec.password
    return await keys.seal(password, node)


def problem(error: SealError) -> Problem:
    fix = "give the password itself again (if it really looks like this, by credentialsSecretRef)"
    return Problem("spec.password", str(error), fix)


def _encrypted(value: str) -> bool:
    return sealing.looks_sealed(value) or sealing.looks_like_bke(value)
