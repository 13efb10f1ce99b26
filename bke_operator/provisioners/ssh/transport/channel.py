"""One SSH channel with an `sh` at its far end, and the signals that our scripts give on it."""

import re
import secrets
from contextlib import suppress
from typing import Self

import asyncssh
from asyncssh import SSHClientConnection, SSHClientProcess

from bke_operator.api.errors import Failure
from bke_operator.api.states import Reason
from bke_operator.provisioners.ssh.transport.login import Login, printable

MAX_OUTPUT = 1 << 20
_LONGEST_SIGNAL = 64


class Channel:
    """An SSH channel to an `sh`.

    Lines that start with a random mark are the scripts' own; the rest is output or noise.
    """

    def __init__(self, process: SSHClientProcess[bytes], login: Login) -> None:
        self.process, self._login = process, login
        self.mark = secrets.token_hex(8)
        self._signal = re.compile(rf"\n{self.mark} (\w{{1,9}}) ?(\d{{0,18}})\n".encode())
        self._unread, self._budget = b"", MAX_OUTPUT

    @classmethod
    async def open(cls, connection: SSHClientConnection, login: Login) -> Self:
        process = await connection.create_process(
            "sh", encoding=None, stderr=asyncssh.STDOUT, request_pty=False
        )
        return cls(process, login)

    def close(self) -> None:
        """Close the channel, and drop what is still unsent. A command that is running goes on."""
        self.process.channel.abort()

    def send(self, script: str, first_line: str = "") -> None:
        """Send a script. In braces, sh reads all of it before it runs any, and reads no further."""
        self._budget = MAX_OUTPUT
        text = f"{first_line}{{\nmark={self.mark}\n{script}\nexit\n}} 2>&1\n"
        with suppress(BrokenPipeError):  # it has ended already, and its output says why
            self.process.stdin.write(text.encode())

    async def next(self) -> tuple[str, str, str]:
        """Read up to the next signal, and return the text and that signal's word and number.

        The last two are empty at the end of the output.
        """
        searched = 0
        while not (match := self._signal.search(self._unread, searched)):
            searched = max(len(self._unread) - _LONGEST_SIGNAL, 0)
            if not (chunk := await self.process.stdout.read(1 << 16)):
                return _printable(self._unread), "", ""
            self._unread += chunk
            self._budget -= len(chunk)
            if self._budget < 0:
                message = f"{self._login} prints over 1 MiB. Quieten its login scripts."
                raise Failure(Reason.PREFLIGHT_FAILED, message)
        text, self._unread = self._unread[: match.start()], self._unread[match.end() :]
        return _printable(text), match[1].decode(), match[2].decode()

    async def exit_status(self) -> int | None:
        """Wait for the shell to end. It has no status if the connection ended first."""
        await self.process.wait_closed()
        return self.process.exit_status


def _printable(data: bytes) -> str:
    return printable(data.decode(errors="replace"))
