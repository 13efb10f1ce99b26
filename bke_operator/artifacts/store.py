"""One store for all hosts: each file is obtained and verified once, however many wait for it."""

import asyncio
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from bke_operator.api.errors import Error, Failure
from bke_operator.api.states import Reason
from bke_operator.artifacts import inspection, sources
from bke_operator.artifacts.bundle import INDEX, Entry, read_index
from bke_operator.artifacts.cache import Cache
from bke_operator.artifacts.download import Limits
from bke_operator.artifacts.model import ALL, ARCHES, Artifact, Component, Wanted
from bke_operator.artifacts.packing import Packer
from bke_operator.artifacts.problems import Problem, Report, report
from bke_operator.artifacts.sources import Bundled, Remote
from bke_operator.artifacts.stamps import Stamp, stamp_of

File = Remote | Bundled


class ArtifactStore:
    def __init__(self, cache_dir: Path, bundle: Path | None, limits: Limits | None = None) -> None:
        limits = limits or Limits()
        self._cache = Cache(cache_dir, limits)
        self._bundle = bundle
        self.packer = Packer(cache_dir / "zstd", limits.cache_bytes // 2)
        self._index: tuple[Stamp, Sequence[Entry]] = (None, ())
        self._verified: dict[File, tuple[Stamp, Artifact]] = {}
        self._under_way: dict[File, asyncio.Task[Artifact | Problem]] = {}

    async def fetch(
        self, wanted: Wanted, components: Collection[Component] = ALL
    ) -> tuple[Artifact, ...]:
        """Return verified files, in the order of `Component`.

        There is one of each, but any number of images.
        """
        if wanted.arch not in ARCHES:
            raise Failure(
                Reason.ARTIFACT_UNAVAILABLE,
                f"There are no files for {wanted.arch!r}. Use an {' or '.join(ARCHES)} host.",
            )
        try:
            return await self._fetch(wanted, components)
        except Report as failure:
            only_runc = failure.files == {f"runc-{wanted.arch}"}  # httpRepo's name for it
            if not only_runc or failure.reason is Reason.ARTIFACT_CORRUPT:
                raise
            rest = await self._fetch(wanted, set(components) - {Component.RUNC})
            if not any(file.runc for file in rest):
                raise
        return tuple(map(_with_its_runc, rest))

    async def _fetch(
        self, wanted: Wanted, components: Collection[Component]
    ) -> tuple[Artifact, ...]:
        files = self._locate(wanted, components)
        try:
            return await self._gather(files)
        except Failure:
            # The bundle may have replaced a file between our reading its index and the file.
            if (current := self._locate(wanted, components)) == files:
                raise
        return await self._gather(current)

    def _locate(self, wanted: Wanted, components: Collection[Component]) -> list[File]:
        source = sources.choose(wanted.spec, has_bundle=self._bundle is not None)
        entries = self._entries() if source == "Bundle" or Component.IMAGE in components else ()
        files: list[File] = []
        problems = []
        for component in (component for component in Component if component in components):
            try:
                if component is Component.IMAGE:
                    files += sources.images(wanted, self._bundle, entries) if self._bundle else ()
                elif source == "Bundle":
                    files.append(sources.bundled(wanted, component, self._bundle, entries))
                elif source == "HttpRepo":
                    files.append(sources.http_repo(wanted, component))
                else:
                    files.append(sources.official(wanted, component))
            except Problem as problem:
                problems.append(problem)
        if problems:
            raise report(problems)
        return files

    def _entries(self) -> Sequence[Entry]:
        if self._bundle is None:
            return ()
        stamp = stamp_of(self._bundle / INDEX)
        if stamp is None or stamp != self._index[0]:
            try:
                self._index = stamp, read_index(self._bundle)
            except Error as error:
                reason = Reason.ARTIFACT_CORRUPT if stamp else Reason.ARTIFACT_UNAVAILABLE
                raise Failure(reason, str(error)) from None
        return self._index[1]

    async def _gather(self, files: Sequence[File]) -> tuple[Artifact, ...]:
        started = [self._still_verified(file) or self._start(file) for file in files]
        # The shield keeps a caller that is cancelled from cancelling the work that others share.
        results = [
            each if isinstance(each, Artifact) else await asyncio.shield(each) for each in started
        ]
        if problems := [result for result in results if isinstance(result, Problem)]:
            raise report(problems)
        found = (result for result in results if isinstance(result, Artifact))
        # A bundle may hold one image under two names.
        return tuple({(each.component, each.sha256): each for each in found}.values())

    def _still_verified(self, file: File) -> Artifact | None:
        stamp, artifact = self._verified.get(file, (None, None))
        return artifact if stamp and artifact and stamp == stamp_of(artifact.path) else None

    def _start(self, file: File) -> asyncio.Task[Artifact | Problem]:
        if file not in self._under_way:
            self._under_way[file] = asyncio.create_task(self._obtain(file))
        return self._under_way[file]

    async def _obtain(self, file: File) -> Artifact | Problem:
        try:
            if isinstance(file, Bundled):
                stamp = stamp_of(file.path)  # first, so that a change during the reading is seen
                artifact = await asyncio.to_thread(_examine, file)
            else:
                artifact = replace(await self._cache.obtain(file), url=file.for_hosts)
                stamp = stamp_of(artifact.path)
        except Problem as problem:
            return problem
        finally:
            del self._under_way[file]
        self._verified[file] = stamp, artifact
        return artifact


def _with_its_runc(file: Artifact) -> Artifact:
    return replace(file, members=(*file.members, file.runc)) if file.runc else file


def _examine(file: Bundled) -> Artifact:
    remedy = "Copy the bundle to the operator again, or make it anew with `bke-operator bundle`"
    try:
        return inspection.examine(file.path, file.component, file.version, file.arch, file.sha256)
    except inspection.Defect as defect:
        raise Problem(Reason.ARTIFACT_CORRUPT, str(file.path), str(defect), remedy) from None
    except OSError as error:
        cause = f"cannot read it ({error.strerror})"
        raise Problem(Reason.ARTIFACT_UNAVAILABLE, str(file.path), cause, remedy) from None
