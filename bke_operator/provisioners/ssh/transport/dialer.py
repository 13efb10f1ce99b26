"""Connections to hosts, with what has to be remembered from one to the next."""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field

import asyncssh
from asyncssh import SSHClientConnection

from bke_operator.api import names
from bke_operator.api.base import Key
from bke_operator.api.errors import Failure
from bke_operator.api.states import Retry
from bke_operator.provisioners.host import LoginFailure
from bke_operator.provisioners.ssh.transport.login import LOGIN_SECONDS, Login, log_in

_REJECTION_SECONDS = 600
_KNOCK_SECONDS = 8


@dataclass
class _Verdict:
    """What a bastion has made of one login, which all the nodes behind it share."""

    trying: asyncio.Lock = field(default_factory=asyncio.Lock)
    accepted: bool = False
    rejection: Failure | None = None
    until: float = 0
    told: set[Key] = field(default_factory=set)


class Dialer:
    def __init__(self) -> None:
        # Few handshakes at once with any one sshd, which matters for a bastion.
        self._turns: dict[str, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(4))
        self._abandoned: dict[str, asyncio.Task[Failure | None]] = {}
        self._verdicts: dict[str, _Verdict] = defaultdict(_Verdict)

    @asynccontextmanager
    async def connect(
        self, hops: list[Login]
    ) -> AsyncIterator[tuple[SSHClientConnection, dict[str, str]]]:
        """Log in to each hop. Yield the connection to the last, and the pins of all their keys."""
        async with AsyncExitStack() as stack:
            connection, pins = None, dict[str, str]()
            for login in hops:
                try:
                    async with self._turns[str(login)]:
                        if login.is_bastion:
                            connection = await self._log_in_to_bastion(login)
                        else:
                            connection = await self._log_in_once(login, connection)
                except Failure as failure:
                    pins |= failure.pins if isinstance(failure, LoginFailure) else {}
                    raise LoginFailure(failure, pins) from None
                stack.callback(connection.abort)  # a dead peer would never confirm a close
                pins |= login.pin(connection.get_server_host_key())
            assert connection
            yield connection, pins

    async def knock(self, hops: list[Login]) -> bool:
        """Tell whether the last hop takes or refuses a connection, rather than staying silent.

        Raise Failure if its bastion does not let us in.
        """
        *bastions, host = hops
        async with AsyncExitStack() as stack:
            via = (await stack.enter_async_context(self.connect(bastions)))[0] if bastions else None
            try:
                async with asyncio.timeout(_KNOCK_SECONDS):
                    _, writer = await (via or asyncio).open_connection(host.host, host.port)
            except (OSError, asyncssh.Error) as error:
                return isinstance(error, ConnectionRefusedError) or "refused" in str(error).lower()
            writer.close()
            return True

    async def _log_in_to_bastion(self, login: Login) -> SSHClientConnection:
        """Log in to a bastion, and try a wrong password only once for all nodes.

        Otherwise a fleet would lock the account at once. A node that has heard of the rejection and
        asks again has been told to retry.
        """
        verdict = self._verdicts[names.digest(login.node.namespace, _account(login))]
        async with AsyncExitStack() as stack:
            if not verdict.accepted and login.credentials.get("password"):
                await stack.enter_async_context(verdict.trying)
            fresh = verdict.until > time.monotonic() and login.node not in verdict.told
            if verdict.rejection and fresh:
                verdict.told.add(login.node)
                raise verdict.rejection
            try:
                connection = await self._log_in_once(login, None)
            except Failure as failure:
                if failure.reason.retry is Retry.NEW_CREDENTIALS:
                    verdict.accepted, verdict.rejection, verdict.told = False, failure, {login.node}
                    verdict.until = time.monotonic() + _REJECTION_SECONDS
                raise
            verdict.accepted, verdict.rejection = True, None
            return connection

    async def _log_in_once(
        self, login: Login, tunnel: SSHClientConnection | None
    ) -> SSHClientConnection:
        """Log in, unless an abandoned try of the same login turns out to have been rejected.

        sshd takes seconds to reject a password, and any edit meanwhile restarts the attempt. So a
        login that is given up goes on, and its answer is kept for the next one.
        """
        same = names.digest(login.node, _account(login))
        if earlier := self._abandoned.get(same):
            rejection = await asyncio.shield(earlier)
            self._abandoned.pop(same, None)
            if rejection:
                raise rejection
        sent = asyncio.Event()
        task = asyncio.create_task(log_in(login, tunnel, sent))
        try:
            return await asyncio.shield(task)
        except asyncio.CancelledError:
            if sent.is_set() or not task.cancel():
                self._abandoned[same] = asyncio.create_task(_rejection(task))
                task.get_loop().call_later(LOGIN_SECONDS, self._abandoned.pop, same, None)
            raise


def _account(login: Login) -> tuple[object, ...]:
    return str(login), login.username, sorted(login.credentials.items())


async def _rejection(login: asyncio.Task[SSHClientConnection]) -> Failure | None:
    try:
        (await login).abort()
    except Failure as failure:
        return failure if failure.reason.retry is Retry.NEW_CREDENTIALS else None
    return None
