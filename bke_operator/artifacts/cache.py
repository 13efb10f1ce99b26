"""Downloads on the operator's disk.

`sha256/DIGEST` is a file that passed inspection. `published/KEY` remembers what a checksum file
said, so that a restarted operator needs no network. Any of it may be deleted at any time.
"""

import asyncio
import hashlib
import logging
import re
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from bke_operator.api.states import Reason
from bke_operator.artifacts import download, inspection
from bke_operator.artifacts.model import Artifact
from bke_operator.artifacts.problems import Problem
from bke_operator.artifacts.sources import Remote
from bke_operator.artifacts.trimming import trim

log = logging.getLogger(__name__)


class Cache:
    def __init__(self, folder: Path, limits: download.Limits) -> None:
        self._folder = folder
        self._limits = limits

    async def obtain(self, remote: Remote) -> Artifact:
        """Return the file from the disk if it is there and intact, or else from its server."""
        try:
            return await asyncio.to_thread(self._find, remote) or await self._download(remote)
        except inspection.Defect as defect:
            raise _corrupt(remote, defect) from None
        except OSError as error:
            raise Problem(
                Reason.ARTIFACT_UNAVAILABLE,
                remote.name,
                f"cannot use the cache in {self._folder} ({error.strerror})",
                "Give the operator a cache folder that it may write, with 1 GiB free",
            ) from None

    def _find(self, remote: Remote) -> Artifact | None:
        with suppress(FileNotFoundError):
            digest = remote.sha256 or ""
            if remote.checksum_url:
                digest = self._note(remote).read_text(errors="replace")
            if re.fullmatch(r"[0-9a-f]{64}", digest):
                try:
                    return _examine(self._file(digest), remote, digest)
                except inspection.WrongDigest:
                    log.warning("The cached copy of %s is damaged; downloading it", remote.name)
                    self._file(digest).unlink()
        return None

    async def _download(self, remote: Remote) -> Artifact:
        digest = remote.sha256
        if remote.checksum_url:
            digest = await download.published_digest(remote, remote.checksum_url, self._limits)
        problems = []
        for url in remote.urls:
            with self._draft() as draft:
                try:
                    await download.save(remote, url, draft, self._limits)
                    artifact = await asyncio.to_thread(_examine, draft, remote, digest)
                except inspection.Defect as defect:
                    problems.append(_corrupt(remote, defect))
                except Problem as problem:
                    problems.append(problem)
                else:
                    log.info("Downloaded %s (%d bytes)", remote.name, artifact.size)
                    return self._keep(remote, artifact)
        # What a server said about the file tells more than that another address did not answer.
        raise min(problems, key=lambda problem: problem.remedy == remote.if_unreachable)

    def _keep(self, remote: Remote, artifact: Artifact) -> Artifact:
        path = self._file(artifact.sha256)
        path.parent.mkdir(exist_ok=True)
        artifact.path.replace(path)
        trim(path, self._limits.cache_bytes)
        if remote.checksum_url:
            note = self._note(remote)
            note.parent.mkdir(exist_ok=True)
            note.write_text(artifact.sha256)  # half a note counts as none
        return replace(artifact, path=path)

    @contextmanager
    def _draft(self) -> Iterator[Path]:
        drafts = self._folder / "drafts"
        drafts.mkdir(parents=True, exist_ok=True)
        for old in drafts.iterdir():  # of a killed operator; a recent one may be in use
            with suppress(FileNotFoundError):
                if time.time() - old.stat().st_mtime > self._limits.total_seconds:
                    old.unlink()
        draft = drafts / uuid.uuid4().hex
        try:
            yield draft
        finally:
            draft.unlink(missing_ok=True)

    def _file(self, digest: str) -> Path:
        return self._folder / "sha256" / digest

    def _note(self, remote: Remote) -> Path:
        return self._folder / "published" / hashlib.sha256(remote.urls[0].encode()).hexdigest()


def _examine(path: Path, remote: Remote, digest: str | None) -> Artifact:
    return inspection.examine(path, remote.component, remote.version, remote.arch, digest)


def _corrupt(remote: Remote, defect: inspection.Defect) -> Problem:
    return Problem(Reason.ARTIFACT_CORRUPT, remote.name, str(defect), remote.if_corrupt)
