"""Whether a file is what it should be. Everything here blocks, so it runs in a thread.

A digest proves that a file is the one its source meant. Looking inside also finds what was
wrong at the source: an error page, half a binary, or a build for another processor.
"""

import gzip
import hashlib
import io
import json
import posixpath
import re
import struct
import tarfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import IO

from bke_operator.artifacts.model import Artifact, Component, Glibc, Member
from bke_operator.artifacts.stamps import stamp_of

MAX_UNPACKED = 4 << 30
MAX_MEMBERS = 10_000

_HEAD = 4096  # enough for an ELF header and its program headers
_ELF, _GZIP = b"\x7fELF", b"\x1f\x8b"
_MACHINES = {62: "amd64", 183: "arm64", 3: "386", 40: "arm", 21: "ppc64", 22: "s390x"}
_CONTAINERD_NEEDS = ("containerd", "containerd-shim-runc-v2", "ctr")
_CONTAINERD_PROGRAM = re.compile(r"(.*/s?bin/|s?bin/)?(containerd|containerd-shim[^/]*|ctr|runc)")
_INTERPRETER = 3  # the type of the segment that names a program's loader
# It does not begin with its NUL, since the search would then stop at every NUL of a program.
_GLIBC_VERSION = re.compile(rb"GLIBC_2\.(?<=\0GLIBC_2\.)(\d{1,3})(?=[.\0])")
_HARMLESS_NAME = re.compile(r"(\./)?(\w[\w.+-]*/)*\w[\w.+-]*", re.ASCII)


class Defect(Exception):
    """What is wrong with a file's content, as a clause."""


class WrongDigest(Defect):
    """The content is not the one that was published or pinned."""


def examine(
    path: Path, component: Component, version: str, arch: str, sha256: str | None
) -> Artifact:
    """Describe the file, or raise `Defect`.

    It is read twice, and hosts trust the members' digests: they must be of the verified bytes.
    """
    for _ in range(3):
        stamp = stamp_of(path)
        artifact = _describe(path, component, version, arch, sha256)
        if stamp == stamp_of(path):
            return artifact
    raise Defect("it keeps changing while it is read")


def _describe(
    path: Path, component: Component, version: str, arch: str, sha256: str | None
) -> Artifact:
    with path.open("rb") as stream:
        head = stream.read(_HEAD)
        stream.seek(0)
        digest = hashlib.file_digest(stream, "sha256").hexdigest()
        size = stream.tell()
    if sha256 and digest != sha256:
        got = f"a web page of {size} bytes" if _is_web_page(head) else f"{size} bytes"
        raise WrongDigest(f"got {got} with SHA-256 {digest}, wanted {sha256}")
    if _is_web_page(head):
        raise Defect("it is a web page")

    members: list[Member] = []
    glibc: Glibc = ()
    if component in (Component.CONTAINERD, Component.CNI):
        members, glibc = _programs(path, component, arch)
    elif component is Component.IMAGE:
        if (arches := arches_of_images(path)) and arch not in arches:
            raise Defect(f"its images are for {', '.join(sorted(arches))}, not {arch}")
    else:
        _check_program("it", head, size, arch)
        if _is_dynamic(head):
            with path.open("rb") as stream:
                _, glibc = _read_program(stream.read(_HEAD), stream)
    runc = next((each for each in members if posixpath.basename(each.name) == "runc"), None)
    own = tuple(each for each in members if each is not runc)
    gzipped = head.startswith(_GZIP)
    return Artifact(component, version, path, digest, size, own, gzipped, glibc, runc)


def arches_of_images(path: Path) -> frozenset[str]:
    """Read an archive of images, in the OCI layout or that of `docker save`."""
    arches, names = set(), set()
    with _archive(path) as archive:
        for member in archive:
            names.add(posixpath.normpath(member.name))
            head = _content(archive, member).read(1 << 20)
            if head.startswith(b"{") and b'"rootfs"' in head:  # an image's configuration
                with suppress(ValueError, KeyError):
                    arches.add(str(json.loads(head)["architecture"]))
    if not names & {"index.json", "manifest.json"}:
        raise Defect("it is not an archive of images: it has no index.json or manifest.json")
    return frozenset(arches)


def _programs(path: Path, component: Component, arch: str) -> tuple[list[Member], Glibc]:
    """Check an archive, and return the members to install, and the glibc that they need."""
    programs, paths, needs, unpacked = [], [], [], 0
    with _archive(path) as archive:
        for member in archive:
            paths.append(posixpath.normpath(member.name))
            unpacked += member.size
            if unpacked > MAX_UNPACKED or len(paths) > MAX_MEMBERS:
                raise Defect("it unpacks to far more than any release does")
            content = _content(archive, member)
            head = content.read(_HEAD)
            if component is Component.CNI:
                is_program = head.startswith(_ELF)  # a licence and a README come with them
            else:
                is_program = member.isreg() and bool(_CONTAINERD_PROGRAM.fullmatch(paths[-1]))
            if is_program:
                if not _HARMLESS_NAME.fullmatch(member.name):
                    raise Defect(f"its member {member.name[:100]!r} has an unsafe name")
                _check_program(f"its {member.name}", head, member.size, arch)
                digest, glibc = _read_program(head, content)
                programs.append(Member(member.name, digest, member.size))
                needs.append(glibc)

    base_names = [PurePosixPath(each.name).name for each in programs]
    for program, base_name in zip(programs, base_names, strict=True):
        # Asked for a name, tar extracts every member that has it, and all that is below it.
        own = posixpath.normpath(program.name)
        matches = sum(other == own or other.startswith(f"{own}/") for other in paths)
        if matches > 1 or base_names.count(base_name) > 1:
            raise Defect(f"it holds {base_name} more than once")
    needed = _CONTAINERD_NEEDS if component is Component.CONTAINERD else ()
    if missing := [name for name in needed if name not in base_names]:
        raise Defect(f"it lacks {', '.join(missing)}")
    if not programs:
        raise Defect("it holds no programs")
    return programs, max(needs)


def _read_program(head: bytes, rest: IO[bytes]) -> tuple[str, Glibc]:
    """Return a program's digest, and the newest of the symbol versions that it asks of glibc."""
    digest, dynamic = hashlib.sha256(), _is_dynamic(head)
    minors: set[int] = set()
    block, overlap = head, b""
    while block:
        digest.update(block)
        if dynamic:
            minors.update(map(int, _GLIBC_VERSION.findall(overlap + block)))
        block, overlap = rest.read(1 << 18), block[-16:]
    return digest.hexdigest(), (2, max(minors)) if minors else ()


@contextmanager
def _archive(path: Path) -> Iterator[tarfile.TarFile]:
    """Open a plain or gzip tar. Other compressions are refused, since a host may lack them."""
    with path.open("rb") as file:
        stream = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(_GZIP) else file
        try:
            with tarfile.open(fileobj=stream, mode="r:") as archive:
                yield archive
            stream.read(1 << 20)  # gzip checks its own sum only past the archive's padding
        except (tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError) as error:
            raise Defect(f"it is not a whole tar or tar.gz archive ({error})") from None


def _content(archive: tarfile.TarFile, member: tarfile.TarInfo) -> IO[bytes]:
    return (archive.extractfile(member) if member.isreg() else None) or io.BytesIO()


def _check_program(subject: str, head: bytes, size: int, arch: str) -> None:
    if not head.startswith(_ELF) or len(head) < 64:
        raise Defect(f"{subject} is not a Linux program")
    machine = int.from_bytes(head[18:20], "big" if head[5] == 2 else "little")
    built_for = _MACHINES.get(machine, f"ELF machine {machine}")
    if built_for != arch:
        raise Defect(f"{subject} is built for {built_for}, not {arch}")
    if size < (whole := _elf_length(head)):
        raise Defect(f"{subject} is cut short, at {size} of at least {whole} bytes")


def _elf_length(head: bytes) -> int:
    """Return how long a 64-bit program must be to hold its segments and its section table."""
    segments_at, sections_at = struct.unpack_from("<QQ", head, 32)
    segment_size, segments, section_size, sections = struct.unpack_from("<HHHH", head, 54)
    ends = [segments_at + segments * segment_size, sections_at + sections * section_size]
    return int(max(ends + [offset + length for _, offset, length in _segments(head)]))


def _is_dynamic(head: bytes) -> bool:
    return any(kind == _INTERPRETER for kind, _, _ in _segments(head))


def _segments(head: bytes) -> Iterator[tuple[int, int, int]]:
    """Yield the type, offset and length of each segment of a program."""
    first, size, count = struct.unpack_from("<Q14xHH", head, 32)
    for index in range(count):
        if (header := first + index * size) + 40 <= len(head):
            yield struct.unpack_from("<I4xQ16xQ", head, header)


def _is_web_page(head: bytes) -> bool:
    return head.lstrip().lower().startswith((b"<!doctype", b"<html", b"<?xml"))
