"""Fitting a long list into a field or an annotation: JSON, then zlib, then base64."""

import base64
import json
import zlib
from typing import Any

_LARGEST = 16 << 20  # once unpacked


def pack(value: object) -> str:
    return base64.b64encode(zlib.compress(json.dumps(value).encode())).decode()


def unpack(text: str) -> Any:
    """Return the value that a packed text holds. Raise ValueError if the text is damaged."""
    try:
        return json.loads(zlib.decompressobj().decompress(base64.b64decode(text), _LARGEST))
    except zlib.error as error:
        raise ValueError("the packed text is damaged") from error
