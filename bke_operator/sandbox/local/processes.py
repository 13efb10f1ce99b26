"""Long-running processes that outlive the command that started them."""

import json
import os
import signal
import subprocess
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from bke_operator.api.errors import Error
from bke_operator.sandbox.local.commands import Argv, tail
from bke_operator.sandbox.local.waiting import wait_for

MEMBER_VARIABLE = "BKE_SANDBOX_MEMBER"
GRACE_SECONDS = 30.0


@dataclass(frozen=True)
class Process:
    """One process, told by its start time from a later one that gets the same id."""

    pid: int
    started: int

    @classmethod
    def of(cls, pid: int) -> "Process | None":
        fields = _stat(pid)
        # A zombie's other threads may still be exiting, and hold its ports until they have.
        if not fields or (fields[0] in "ZX" and int(fields[17]) <= 1):
            return None
        return cls(pid, int(fields[19]))

    @classmethod
    def recorded(cls, path: Path) -> "Process | None":
        """Return the process that was saved in `path`, if it is still running."""
        try:
            process = cls(*map(int, path.read_text().split()))
        except (FileNotFoundError, TypeError):
            return None
        return process if process.alive else None

    def record(self, path: Path) -> None:
        path.write_text(f"{self.pid} {self.started}\n")

    @property
    def alive(self) -> bool:
        return self.of(self.pid) == self

    def stop(self, how: int = signal.SIGKILL, grace: float = GRACE_SECONDS) -> None:
        """Send a signal and wait for the end; kill the process if it outlasts `grace`."""
        self.send(how)
        try:
            wait_for(lambda: not self.alive, f"process {self.pid} to end", grace)
        except Error:
            self.send(signal.SIGKILL)
            wait_for(lambda: not self.alive, f"process {self.pid} to die")

    def send(self, how: int) -> None:
        with suppress(ProcessLookupError):
            if self.alive:
                os.kill(self.pid, how)


@dataclass(frozen=True)
class Daemon:
    """A named server, with its log and a record of how it was last started."""

    name: str
    folder: Path

    @property
    def log(self) -> Path:
        return self.folder / f"{self.name}.log"

    @property
    def process(self) -> Process | None:
        return Process.recorded(self.folder / f"{self.name}.pid")

    @property
    def last_command(self) -> list[str] | None:
        path = self.folder / f"{self.name}.json"
        return json.loads(path.read_text()) if path.exists() else None

    def start(self, argv: Argv, env: Mapping[str, str]) -> None:
        if self.process:
            raise Error(f"{self.name} is already running: stop it first")
        self.folder.mkdir(parents=True, exist_ok=True)
        (self.folder / f"{self.name}.json").write_text(json.dumps(list(map(str, argv))))
        with self.log.open("ab") as log:
            child = subprocess.Popen(
                argv,
                env=env,
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        if process := Process.of(child.pid):
            process.record(self.folder / f"{self.name}.pid")
        threading.Thread(target=child.wait, daemon=True).start()  # leave no zombie in a test run

    def stop(self, *, kill: bool = False) -> None:
        if process := self.process:
            process.stop(signal.SIGKILL if kill else signal.SIGTERM)

    def wait_until(self, ready: Callable[[], bool]) -> None:
        """Wait for `ready`, but fail at once, with the log's end, if the process dies."""
        try:
            wait_for(lambda: not self.process or ready(), f"{self.name} to be ready")
        except Error as error:
            raise Error(f"{error}. {self._log_tail()}") from None
        if not self.process:
            raise Error(f"{self.name} stopped unexpectedly. {self._log_tail()}")

    def _log_tail(self) -> str:
        return f"Its log ends:\n{tail(self.log.read_text(errors='replace'), 30)}"


def members(identity: str, network: Process | None) -> list[Process]:
    """List every process that carries a sandbox's mark or is in its network, but for the caller.

    Records of process ids would miss children, and whatever was started just before a crash.
    """
    mark = f"{MEMBER_VARIABLE}={identity}".encode()
    namespace = _network_namespace(network.pid) if network and network.alive else None
    spared = set(_lineage(os.getpid()))
    found = []
    for pid in (int(entry.name) for entry in Path("/proc").iterdir() if entry.name.isdigit()):
        if pid in spared or not (process := Process.of(pid)):
            continue
        if mark in _environment(pid) or (namespace and _network_namespace(pid) == namespace):
            found.append(process)
    return found


def _stat(pid: int) -> list[str]:
    """Return the fields of `/proc/PID/stat` that follow the command's name."""
    try:
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].decode().split()
    except OSError:
        return []


def _lineage(pid: int) -> Iterator[int]:
    while fields := _stat(pid):
        yield pid
        pid = int(fields[1])


def _environment(pid: int) -> list[bytes]:
    try:
        return Path(f"/proc/{pid}/environ").read_bytes().split(b"\0")
    except OSError:
        return []


def _network_namespace(pid: int) -> Path | None:
    try:
        return Path(f"/proc/{pid}/ns/net").readlink()
    except OSError:
        return None
