"""The offline bundle: a folder of files, and `bundle.json`, which lists them with their digests.

An operator may read a bundle while it is written. So a file's name holds its digest and never
gets other content, and the index is replaced in one step, after the file is in place.
"""

import fcntl
import hashlib
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, ValidationError

from bke_operator.api.base import Model
from bke_operator.api.errors import Error
from bke_operator.artifacts.model import Component

INDEX = "bundle.json"


class Entry(Model):
    component: Component
    version: str
    arch: str
    name: str | None = None
    file: Annotated[str, Field(pattern=r"^\w[\w.+-]*$")]
    sha256: Annotated[str, Field(pattern=r"^[0-9a-f]{64}$", alias="sha256")]

    @property
    def identity(self) -> tuple[Component, str, str, str | None]:
        return self.component, self.version.removeprefix("v"), self.arch, self.name


class Index(Model):
    version: Literal[1]
    files: tuple[Entry, ...]


def read_index(bundle: Path) -> tuple[Entry, ...]:
    """List the bundle's files, in the order in which they were added."""
    path = bundle / INDEX
    try:
        return Index.model_validate_json(path.read_bytes()).files
    except OSError as error:
        raise Error(
            f"cannot read {path}: {error.strerror}. Make the bundle with `bke-operator bundle`"
        ) from None
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"])) or "the file"
        raise Error(
            f"{path} is not a bundle index of version 1 ({where}: {first['msg']}). "
            "Make the bundle again with this operator's `bke-operator bundle`"
        ) from None


def add_file(
    bundle: Path,
    source: Path,
    component: Component,
    version: str,
    arch: str,
    name: str | None = None,
) -> None:
    """Put a file into the bundle, in place of any with this component, version, arch and name."""
    with source.open("rb") as stream:
        digest = hashlib.file_digest(stream, "sha256").hexdigest()
    words = "-".join(filter(None, (component, name, version, arch, digest[:12])))
    entry = Entry(
        component=component,
        version=version,
        arch=arch,
        name=name,
        file=re.sub(r"[^A-Za-z0-9.+-]", "_", words),
        sha256=digest,
    )
    bundle.mkdir(parents=True, exist_ok=True)
    with _locked(bundle):
        before = read_index(bundle) if (bundle / INDEX).exists() else ()
        after = (*(old for old in before if old.identity != entry.identity), entry)
        _place(source, bundle / entry.file)
        _write(bundle, after)
        for unused in {old.file for old in before} - {new.file for new in after}:
            (bundle / unused).unlink(missing_ok=True)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _place(source: Path, target: Path) -> None:
    draft = target.with_name(".draft")
    draft.unlink(missing_ok=True)
    try:
        try:
            draft.hardlink_to(source.resolve())
        except OSError:  # another file system, or another user's file
            shutil.copyfile(source, draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)  # renaming one link of a file onto another keeps both


def _write(bundle: Path, entries: tuple[Entry, ...]) -> None:
    draft = bundle / f".{INDEX}"
    text = Index(version=1, files=entries).model_dump_json(indent=2, exclude_none=True)
    draft.write_text(text + "\n")
    draft.replace(bundle / INDEX)
