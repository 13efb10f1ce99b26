"""Smaller copies of the files, made once, for hosts that have zstd.

SSH costs both ends several times more for a byte than zstd does, and programs shrink to under a
third. gzip would cost the host what it saves. A copy is made of bytes that are verified once
more, and zstd's own checksum guards it from there to the host's disk, so no host hashes it.
"""

import asyncio
import hashlib
import io
import logging
import shutil
import tarfile
import tempfile
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Literal, Self

import zstandard

from bke_operator.api import names
from bke_operator.artifacts.model import Artifact, Component
from bke_operator.artifacts.stamps import Stamp, stamp_of
from bke_operator.artifacts.trimming import trim

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Payload:
    """The bytes that are sent for an artifact."""

    path: Path
    size: int
    decoder: Literal["", "gzip", "zstd"]
    sha256: str = ""
    """What the host is to find before it unpacks them. Empty for a packed copy."""

    @classmethod
    def unchanged(cls, file: Artifact) -> Self:
        decoder: Literal["", "gzip"] = "gzip" if file.members and file.gzipped else ""
        return cls(file.path, file.size, decoder, file.sha256)


class Packer:
    def __init__(self, folder: Path, max_bytes: int = 2 << 30) -> None:
        self._folder, self._max_bytes = folder, max_bytes
        self._made: dict[Path, tuple[Stamp, Payload]] = {}
        self._turns: dict[Path, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def pack(self, file: Artifact) -> Payload:
        """Return what to send for a file: a compressed copy, or else the file as it is.

        A copy that this process has made or compared is trusted, while it has not changed.
        """
        if file.component is Component.IMAGE:  # its layers are compressed already
            return Payload.unchanged(file)
        path = self._folder / names.digest(file.sha256, *(each.name for each in file.members))
        async with self._turns[path]:
            if (made := self._made.get(path)) and made[0] == stamp_of(path):
                return made[1]
            try:
                payload = await asyncio.to_thread(_provide, file, path)
                trim(path, self._max_bytes)
            except (OSError, ValueError, EOFError, tarfile.TarError) as error:
                log.warning("Sending %s as it is: cannot compress it: %s", file.component, error)
                return Payload.unchanged(file)
            self._made[path] = stamp_of(path), payload
            return payload


def _provide(file: Artifact, path: Path) -> Payload:
    stamp = stamp_of(file.path)
    with file.path.open("rb") as source:
        if hashlib.file_digest(source, "sha256").hexdigest() != file.sha256:
            raise ValueError("it has changed since it was verified")
        if not _is_copy(path, file, source):
            _compress(file, source, stamp, path)
    _require_unchanged(file, stamp)
    return Payload(path, path.stat().st_size, "zstd")


def _compress(file: Artifact, source: IO[bytes], stamp: Stamp, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        draft = Path(scratch, "draft")
        with zstandard.open(draft, "wb", zstandard.ZstdCompressor(write_checksum=True)) as sink:
            _copy_programs(file, source, sink)
        _require_unchanged(file, stamp)  # before a transfer can come to read it
        draft.replace(path)


def _require_unchanged(file: Artifact, stamp: Stamp) -> None:
    if stamp != stamp_of(file.path):
        raise ValueError("it has changed while it was read")


def _is_copy(path: Path, file: Artifact, source: IO[bytes]) -> bool:
    """Tell whether an earlier run has left the right bytes.

    Comparing is quicker than compressing.
    """
    stamp = stamp_of(path)
    try:
        with path.open("rb") as packed:
            comparison = _Comparison(packed)
            _copy_programs(file, source, comparison)
            return comparison.complete() and stamp == stamp_of(path)
    except (OSError, ValueError, zstandard.ZstdError):
        return False


class _Comparison(io.BytesIO):
    """A sink that takes only the bytes that a zstd file unpacks to next."""

    def __init__(self, packed: io.BufferedReader) -> None:
        self._has_checksum = zstandard.get_frame_parameters(packed.peek()).has_checksum
        # Not a stream reader: it takes a frame that is cut short for a whole one.
        self._frame = zstandard.ZstdDecompressor().decompressobj()
        self._blocks = map(self._frame.decompress, iter(lambda: packed.read(1 << 14), b""))
        self._ahead = bytearray()

    def write(self, data: Any, /) -> int:
        while len(self._ahead) < len(data) and (block := next(self._blocks, None)) is not None:
            self._ahead += block
        if not self._ahead.startswith(data):
            raise ValueError("they differ")
        del self._ahead[: len(data)]
        return len(data)

    def complete(self) -> bool:
        more = self._ahead or any(self._blocks) or self._frame.unused_data
        return self._has_checksum and self._frame.eof and not more


def _copy_programs(file: Artifact, source: IO[bytes], sink: IO[bytes]) -> None:
    """Copy a file to `sink`. An archive loses what would not be installed."""
    source.seek(0)
    if not (wanted := {member.name for member in file.members}):
        shutil.copyfileobj(source, sink)
        return
    with tarfile.open(fileobj=source) as whole, tarfile.open(fileobj=sink, mode="w|") as less:
        for member in whole:
            if member.name in wanted:
                less.addfile(member, whole.extractfile(member))
