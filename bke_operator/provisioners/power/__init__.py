"""Switching hosts on and off: by a pool's plain HTTP calls, or through a BMC."""

import re
from collections.abc import Iterable
from typing import Protocol
from uuid import UUID

_MAX_CARDS = 4
_PLACEHOLDER = "03000200040005000006000700080009"  # many boards leave the factory with it


class Bmc(Protocol):
    """What switches one host. Every method raises Failure."""

    async def is_off(self) -> bool:
        """Tell whether the BMC says that the host is off, and not just on its way there."""

    async def switch(self, *, on: bool, gently: bool = False) -> None:
        """Return once the BMC says that it is so. `gently` first asks the host to shut down."""


def identity(uuid: str, macs: Iterable[str] = ()) -> tuple[str, ...]:
    """Spell a machine's ids so that those from its system and from its BMC can be compared."""
    ids = [re.sub(r"[^0-9a-f]", "", mac.lower()) for mac in macs]
    ids = sorted({each for each in ids if len(each) == 12 and len(set(each)) > 1})[:_MAX_CARDS]
    digits = uuid.strip().lower().replace("-", "")
    if re.fullmatch("[0-9a-f]{32}", digits) and len(set(digits)) > 1:
        # Firmware and BMCs disagree on the order of the first eight bytes.
        spellings = {digits, UUID(digits).bytes_le.hex()}
        ids += [] if _PLACEHOLDER in spellings else [min(spellings)]
    return tuple(ids)
