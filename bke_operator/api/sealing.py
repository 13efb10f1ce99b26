"""Passwords at rest: AES-256-GCM, bound to the place that they are sent to.

Format 1 is `bke:v1:KEY-ID:SERIAL:DATA`, where DATA is URL-safe base64 of a 12-byte nonce, the
ciphertext and the tag. The associated data is `binding()`.
"""

import base64
import json
import re
import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives import padding
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from bke_operator.api.errors import Error
from bke_operator.api.node import BKENode

_NONCE = 12
_SEALED = re.compile(r"bke:v1:([0-9a-f]{8}):([0-9a-f]{8}):([-\w]{38,}=*)", re.ASCII)
_BKE_MAGIC = b"OFMK"


class SealError(Error):
    """A value cannot be opened. The text reads on from "the password ..."."""


def binding(node: BKENode) -> bytes:
    """Return what a sealed password is bound to: its namespace, and the login that it is for.

    Whoever could change one of these could have the password delivered to a host of theirs.
    """
    spec, bastion = node.spec, node.spec.bastion
    via = bastion and [bastion.host, bastion.port, bastion.username]
    place = [node.metadata.namespace, spec.ssh_host, spec.port, spec.username, via]
    return json.dumps(place).encode()


def looks_sealed(value: str) -> bool:
    """Tell whether a value looks like a sealed password.

    Damaged values count too: taken for the password itself, one would be sent to the host.
    """
    return bool(re.match(r"\s*bke:v\d+:", value))


def key_id(value: str) -> str:
    match = _SEALED.fullmatch(value)
    return match[1] if match else ""


def serial(value: str) -> str:
    """Return a sealed value's serial, or nothing if it is not sealed.

    It changes when a password is given anew, but not when the key is rotated.
    """
    match = _SEALED.fullmatch(value)
    return match[2] if match else ""


@dataclass(frozen=True)
class Keyring:
    """The primary key seals. The others only open what they sealed earlier."""

    primary: str
    keys: Mapping[str, bytes] = field(repr=False)

    @classmethod
    def generate(cls, older: Mapping[str, bytes] | None = None) -> Self:
        primary = secrets.token_hex(4)
        return cls(primary, {**(older or {}), primary: AESGCM.generate_key(256)})

    def seal(self, password: str, bound_to: bytes, keep_serial: str = "") -> str:
        nonce = secrets.token_bytes(_NONCE)
        data = nonce + AESGCM(self.keys[self.primary]).encrypt(nonce, password.encode(), bound_to)
        number = keep_serial or secrets.token_hex(4)
        return f"bke:v1:{self.primary}:{number}:{base64.urlsafe_b64encode(data).decode()}"

    def reseal(self, value: str, bound_to: bytes) -> str:
        return self.seal(self.open(value, bound_to), bound_to, serial(value))

    def open(self, value: str, bound_to: bytes) -> str:
        if not (match := _SEALED.fullmatch(value)):
            raise SealError("starts like a sealed value, but is damaged or from a later release")
        if match[1] not in self.keys:
            raise SealError(f"is sealed with key {match[1]}, which the key Secret does not hold")
        try:
            data, cipher = base64.urlsafe_b64decode(match[3]), AESGCM(self.keys[match[1]])
            return cipher.decrypt(data[:_NONCE], data[_NONCE:], bound_to).decode()
        except (InvalidTag, ValueError):
            raise SealError(
                "was sealed for another namespace, IP, port, username or bastion, or is damaged"
            ) from None


def looks_like_bke(value: str) -> bool:
    """Tell whether a value is in BKE's own format, whole or damaged.

    That is base64 of `OFMK`, a 16-byte IV and AES-256-CBC.
    """
    return bool(re.match(r"\s*T0ZNS[w-z0-9+/][A-Za-z0-9+/]{18}", value))


def open_bke(value: str, key: bytes) -> str:
    try:
        data = base64.b64decode(value).removeprefix(_BKE_MAGIC)
        decryptor = Cipher(algorithms.AES256(key), modes.CBC(data[:16])).decryptor()
        unpadder = padding.PKCS7(128).unpadder()
        padded = decryptor.update(data[16:]) + decryptor.finalize()
        return (unpadder.update(padded) + unpadder.finalize()).decode()
    except ValueError:
        raise SealError("is in BKE's OFMK format, but is damaged or has another key") from None
