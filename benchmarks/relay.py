"""A TCP relay that makes a near server seem far away.

`python -m benchmarks.relay MILLISECONDS ADDRESS:PORT ADDRESS:PORT…` listens at the first address of
each pair and forwards to the second. It adds that time to each round trip, and limits no bandwidth.
"""

import asyncio
import sys
from contextlib import closing, suppress
from functools import partial

import uvloop

_CHUNK = 1 << 20
Address = tuple[str, int]
Relays = dict[int, Address]
"""Where the way to each host's sshd begins, by the host's number."""


async def forward(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, delay: float) -> None:
    """Pass each chunk on `delay` seconds after it came, and the end of the stream likewise."""
    clock = asyncio.get_running_loop().time
    under_way = asyncio.Queue[tuple[float, bytes]]()

    async def receive() -> None:
        with suppress(OSError):
            while chunk := await reader.read(_CHUNK):
                under_way.put_nowait((clock() + delay, chunk))
        under_way.put_nowait((clock() + delay, b""))

    receiving = asyncio.create_task(receive())
    with closing(writer), suppress(OSError):
        while True:
            due, chunk = await under_way.get()
            await asyncio.sleep(due - clock())
            if not chunk or writer.is_closing():
                break
            writer.write(chunk)
            await writer.drain()
    receiving.cancel()


async def relay(
    server: Address, seconds: float, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    await asyncio.sleep(seconds)  # TCP's own handshake
    with closing(writer), suppress(OSError):
        answers, requests = await asyncio.open_connection(*server, limit=_CHUNK)
        await asyncio.gather(
            forward(reader, requests, seconds / 2), forward(answers, writer, seconds / 2)
        )


async def serve(milliseconds: str, *addresses: str) -> None:
    parsed = [(host, int(port)) for host, port in (each.split(":") for each in addresses)]
    for ours, theirs in zip(parsed[::2], parsed[1::2], strict=True):
        answer = partial(relay, theirs, float(milliseconds) / 1000)
        await asyncio.start_server(answer, *ours, limit=_CHUNK)
    await asyncio.Event().wait()


if __name__ == "__main__":
    uvloop.run(serve(*sys.argv[1:]))
