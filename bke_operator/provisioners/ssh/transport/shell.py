"""Running scripts as root on a host whose shell, sudo and banners may be anything.

The login shell only ever sees the word `sh`. All else goes through standard input, so no value
appears in an argv, and each part is sent only once its reader has said that it is listening.
A channel that has become root serves one command after another, each in one round trip.
"""

import asyncio
import re
import shlex
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from pathlib import Path

import asyncssh
from asyncssh import SSHClientConnection

from bke_operator.api.errors import Failure
from bke_operator.api.states import Reason
from bke_operator.provisioners.ssh.transport import upload
from bke_operator.provisioners.ssh.transport.channel import Channel
from bke_operator.provisioners.ssh.transport.login import Login, expired

LOCK_SECONDS = 60
_LANE_SECONDS = 5  # for one to open, or to give its place among sshd's MaxSessions back
_BUSY, _NOT_OURS = 75, 77  # exit codes of frame.sh and record.sh


@dataclass(frozen=True)
class Result:
    status: int
    output: str
    clock_offset: float | None  # seconds that the host's clock is ahead of ours

    @property
    def last_lines(self) -> str:
        lines = [line.strip() for line in self.output.splitlines() if line.strip()]
        return " | ".join(lines[-6:])[-1200:] or f"exit code {self.status}"


@cache
def source(*scripts: str) -> str:
    folder = files("bke_operator.provisioners.ssh") / "scripts"
    return "".join((folder / f"{name}.sh").read_text() for name in scripts)


def assignments(**values: object) -> str:
    return "".join(f"{name}={shlex.quote(str(value))}\n" for name, value in values.items())


class Shell:
    def __init__(self, connection: SSHClientConnection, login: Login) -> None:
        self._connection, self._login = connection, login
        self._idle: list[Channel] = []
        self._closed: list[Channel] = []
        self._clock_offset: float | None = None
        self._round_trips: list[float] = []

    async def run(
        self, script: str, *, seconds: int, changes: bool = True, stdin: Sequence[Path] = ()
    ) -> Result:
        """Run a script under the host's lock, and under its `timeout` if it changes anything."""
        limit = seconds + LOCK_SECONDS if changes else 0
        async with self._limited(seconds):
            channel = await self._as_root()
            try:
                result = await self._run(channel, script, limit, stdin)
            except BaseException:
                self._close(channel)
                raise
        if stdin and result.status:  # some of the upload is unread
            self._close(channel)
        else:
            self._idle.append(channel)
        if result.status == _BUSY:
            raise Failure(Reason.HOST_BUSY, "An earlier command is still running on the host.")
        if result.status == _NOT_OURS:
            raise Failure(Reason.NOT_OURS, f"Refusing to change {self._login}: {result.last_lines}")
        return result

    async def start(self, script: str, *, seconds: int) -> Result:
        """Leave a script running without the lock, for `seconds` or until the connection ends.

        It signals `end` itself, to say how its start went.
        """
        async with self._limited(0):
            channel = await self._as_root()
            await self._begin(channel, script, seconds)
            output, _, number = await channel.next()
        return Result(int(number or 1), output, self._clock_offset)

    @asynccontextmanager
    async def _limited(self, seconds: int) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(seconds + LOCK_SECONDS + 10):
                yield
        except TimeoutError:
            raise Failure(
                Reason.TIMED_OUT,
                f"A command on {self._login} did not end within {seconds} s. Check the host's "
                "load, disks and network.",
            ) from None
        except (asyncssh.Error, OSError) as error:
            raise Failure(
                Reason.CONNECTION_LOST, f"The connection to {self._login} broke: {error}."
            ) from None

    async def _run(
        self, channel: Channel, script: str, limit: int, stdin: Sequence[Path]
    ) -> Result:
        size = sum(path.stat().st_size for path in stdin)
        async with self._lanes(size) as lanes:
            settings = assignments(
                changes=limit or "",
                lock_seconds=LOCK_SECONDS,
                upload=size or "",
                lanes=" ".join(lanes),
                block=upload.BLOCK,
            )
            frame = source("merge", "frame") if lanes else source("frame")
            await self._begin(channel, f"{settings}work() {{\n{script}\n}}\n{frame}", limit)
            output, word, number = await channel.next()
            if word == "begin":
                carriers = [channel, *lanes.values()] if number else [channel]
                sending = asyncio.create_task(upload.send(stdin, carriers))
                try:
                    output, word, number = await channel.next()
                finally:
                    sending.cancel()
        if word == "end":
            return Result(int(number or 1), output, self._clock_offset)
        if await channel.exit_status() in (124, 137) and limit:
            raise TimeoutError
        raise ConnectionError("the command was cut off")

    async def _begin(self, channel: Channel, script: str, limit: int) -> None:
        """Have elevate.sh start an sh for the script."""
        sent = time.monotonic()
        channel.send(script, f"{channel.mark} {limit or ''}\n")
        await channel.next()
        self._round_trips.append(time.monotonic() - sent)

    @asynccontextmanager
    async def _lanes(self, size: int) -> AsyncIterator[dict[str, Channel]]:
        """Open as many lanes as help and as sshd allows. Yield them by their names for merge.sh."""
        lanes: dict[str, Channel] = {}
        opened: list[Channel] = []

        async def add() -> None:
            with suppress(asyncssh.Error, OSError, Failure):
                async with asyncio.timeout(_LANE_SECONDS):
                    opened.append(lane := await Channel.open(self._connection, self._login))
                    lane.send(source("lane"))
                    (*_, pid), (*_, inode) = await lane.next(), await lane.next()
                    if pid and inode:
                        lanes[f"{pid}:{inode}"] = lane

        with upload.reserving_lanes(size, min(self._round_trips, default=0)) as count:
            try:
                await asyncio.gather(*(add() for _ in range(count)))
                yield lanes
            finally:
                self._close(*opened)

    def _close(self, *channels: Channel) -> None:
        for channel in channels:
            channel.close()
        self._closed += channels

    async def _as_root(self) -> Channel:
        while self._idle:
            if not (channel := self._idle.pop()).process.is_closing():
                return channel
        with suppress(TimeoutError):  # sshd counts a closed channel until its shell has ended
            async with asyncio.timeout(_LANE_SECONDS):
                while self._closed:
                    await self._closed.pop().exit_status()
        channel = await Channel.open(self._connection, self._login)
        try:
            await self._elevate(channel)
        except BaseException:
            self._close(channel)
            raise
        return channel

    async def _elevate(self, channel: Channel) -> None:
        given = self._login.credentials
        password = given.get("sudo-password") or given.get("password", "")
        channel.send(source("elevate"))
        started, asked, sent = False, False, time.time()
        while True:
            said, word, number = await channel.next()
            if word == "root":
                return
            if word == "clock":
                started = True
                self._clock_offset = _least_offset(int(number) + 0.5, sent) if number else None
            elif word == "password":
                # sudo reads one line, and would leave a second to the shell.
                if asked or not re.fullmatch(r"[^\r\n]+", password):
                    raise self._wrong_sudo_password(asked)
                asked = True
                channel.process.stdin.write(f"{password}\n".encode())
            else:
                raise await self._ended_early(channel, " ".join(said.split())[-300:], started)

    async def _ended_early(self, channel: Channel, said: str, started: bool) -> Exception:
        if await channel.exit_status() is None:
            return ConnectionError("the command was cut off")
        if "Password change required" in said:  # sshd's own words, which it never translates
            return expired(self._login)
        if not started:
            message = f"The login on {self._login} cannot start sh: {said}. Give it a shell."
            return Failure(Reason.PREFLIGHT_FAILED, message)
        # No password was rejected, so nothing speaks against looking again until it is fixed.
        user = self._login.username
        return Failure(
            Reason.PREFLIGHT_FAILED,
            f"sudo does not work for {user} on {self._login}: {said.rstrip('.')}. Install sudo, "
            f"and put `{user} ALL=(ALL) ALL` and `Defaults:{user} !requiretty` into sudoers.",
        )

    def _wrong_sudo_password(self, was_sent: bool) -> Failure:
        need = "rejected the password" if was_sent else "needs a one-line password"
        return Failure(
            Reason.SUDO_FAILED,
            f"sudo on {self._login} {need} for {self._login.username}. Give it as sudo-password in "
            "the credentials Secret, or fix sudoers.",
        )


def _least_offset(reading: float, since: float) -> float:
    """Return the least by which the host's clock can differ from ours.

    The host read its clock at some moment from `since` until now: being slow is not skew.
    """
    return reading - min(max(reading, since), time.time())
