"""Sending files to a command's standard input, over several channels if the host is far away.

sshd takes at most 2 MiB for a channel in each round trip. So further channels, the lanes, carry
blocks in turn with the command's own, and merge.sh puts them back into one stream.
"""

import asyncio
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import cycle
from pathlib import Path

import asyncssh

from bke_operator.provisioners.ssh.transport.channel import Channel

BLOCK = 1 << 20
MOST_LANES = 7  # all that sh has descriptors for; by default sshd allows ten channels
LANES_IN_ALL = 21  # on a slow link, each holds 2 MiB of the operator's memory
SMALLEST_FOR_LANES = 12 << 20  # opening them takes three round trips
_SECONDS_FOR_A_CHANNEL = 0.01  # with a round trip this long, one carries 200 MiB/s
_WRITE = 1 << 16
_reserved: list[int] = []


@contextmanager
def reserving_lanes(size: int, round_trip: float) -> Iterator[int]:
    """Reserve the lanes that an upload should try to open, and yield their number."""
    useful = int(round_trip / _SECONDS_FOR_A_CHANNEL) - 1 if size >= SMALLEST_FOR_LANES else 0
    count = max(min(useful, MOST_LANES, LANES_IN_ALL - sum(_reserved)), 0)
    _reserved.append(count)
    try:
        yield count
    finally:
        _reserved.remove(count)


async def send(paths: Sequence[Path], channels: Sequence[Channel]) -> None:
    """Send the files' blocks to the channels in turn. Close them if that fails."""
    turns = cycle(channel.process.stdin for channel in channels)
    with suppress(asyncssh.Error, OSError):
        async for block in _blocks(paths):
            stdin = next(turns)
            # Admission shares this loop, so neither a slow disk nor much encrypting may hold it.
            for start in range(0, len(block), _WRITE):
                stdin.write(block[start : start + _WRITE])
                await stdin.drain()
                await asyncio.sleep(0)
        return
    for channel in channels:
        channel.close()


async def _blocks(paths: Sequence[Path]) -> AsyncIterator[bytes]:
    """Yield the files as one stream, in which only the last block is short."""
    block = b""
    for path in paths:
        with await asyncio.to_thread(path.open, "rb") as file:
            while more := await asyncio.to_thread(file.read, BLOCK - len(block)):
                block += more
                if len(block) == BLOCK:
                    yield block
                    block = b""
    yield block
