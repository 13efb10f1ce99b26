"""A joining host that has its files installed, as a source for others."""

import secrets
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass

from bke_operator.api.errors import Failure
from bke_operator.api.states import Reason
from bke_operator.provisioners.ssh.files.staging import Transfer
from bke_operator.provisioners.ssh.transport.session import Session
from bke_operator.provisioners.ssh.transport.shell import assignments, source

FIRST_PORT = 10271
SERVING_SECONDS = 600  # the most that a server lives, should its connection die in silence


@dataclass(frozen=True, eq=False)
class Peer:
    ip: str
    session: Session

    @asynccontextmanager
    async def serving(self, slot: int, transfers: Sequence[Transfer]) -> AsyncIterator[list[str]]:
        """Start a server for one taker, and yield the calls by which that one pulls the transfers.

        It has a login of its own, so the peer's join neither waits for it nor ends it.
        """
        port = FIRST_PORT + slot
        tickets = {secrets.token_hex(16): transfer for transfer in transfers}
        values = assignments(
            address=f"[{self.ip}]:{port}" if ":" in self.ip else f"{self.ip}:{port}",
            offers="\n".join(" ".join([key, *each.served]) for key, each in tickets.items()),
        )
        session = self.session.another()
        try:
            result = await session.start(values + source("serve"), seconds=SERVING_SECONDS)
            if result.status:
                raise Failure(Reason.ARTIFACT_UNAVAILABLE, result.last_lines)
            yield [each.pull(f"{self.ip}/{port}", key) for key, each in tickets.items()]
        finally:
            await session.disconnect()
