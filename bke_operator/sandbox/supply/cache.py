"""The download cache that all of a user's sandboxes share."""

import fcntl
import hashlib
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from bke_operator.sandbox.progress import SILENT, Progress


def user_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "bke-operator"


def fingerprint(*inputs: str | Path) -> str:
    """Make a short name for texts and files' contents, so that changing one makes a new entry."""
    digest = hashlib.sha256()
    for item in inputs:
        digest.update(item.read_bytes() if isinstance(item, Path) else item.encode())
        digest.update(b"\0")
    return digest.hexdigest()[:12]


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Hold a lock on a folder. The kernel drops it when its holder dies."""
    folder.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


@dataclass(frozen=True)
class Cache:
    """Named folders that are built once and never changed afterwards."""

    root: Path
    progress: Progress = SILENT

    @classmethod
    def default(cls, progress: Progress = SILENT) -> "Cache":
        return cls(user_folder().absolute() / "downloads", progress)

    def entry(self, name: str, title: str, build: Callable[[Path], None]) -> Path:
        """Return the folder `name`, which `build` fills if nobody has yet.

        A folder gets its name only when it is complete, so an interrupted build is never used.
        """
        final = self.root / name
        if final.exists():
            return final
        with self.progress.step(title), locked(self.root / ".locks" / name):
            if not final.exists():
                partial = self.root / f".partial-{name}"
                shutil.rmtree(partial, ignore_errors=True)
                partial.mkdir()
                build(partial)
                partial.rename(final)
        return final
