"""Building programs from their Go modules, where their releases cannot be downloaded."""

import json
import os
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from bke_operator.api.errors import Error
from bke_operator.sandbox.local.commands import run
from bke_operator.sandbox.progress import Progress


@dataclass(frozen=True)
class Module:
    path: str
    version: str
    stamps: Mapping[str, str] = field(default_factory=dict)
    """The variables through which its programs learn their version."""
    tags: str = ""
    arch: str = "amd64"

    def __str__(self) -> str:
        return f"{self.path}@{self.version}"

    def source(self) -> Path:
        return Path(json.loads(_go("mod", "download", "-json", str(self)))["Dir"])

    def build(self, packages: Sequence[str], target: Path, progress: Progress) -> None:
        """Write a static program into `target` for each package, by its path in the module.

        `go install` refuses a module that has `replace` lines, so an empty one requires it.
        """
        stamps = "".join(f" -X {name}={value}" for name, value in self.stamps.items())
        options = ("-gcflags=all=-dwarf=false", f"-ldflags=-s -w{stamps}", f"-tags={self.tags}")
        with tempfile.TemporaryDirectory() as name:
            scratch = Path(name)
            _go("mod", "init", "build", cwd=scratch)
            _go("mod", "edit", f"-require={self}", *self._staged(), cwd=scratch)
            for package in packages:
                progress.detail(f"compiling {package}")
                output = f"-o={target}/"
                source = str(Path(self.path, package))
                _go("build", *options, output, source, cwd=scratch, GOARCH=self.arch)

    def _staged(self) -> list[str]:
        """Return the flags that replace Kubernetes' own libraries with their published versions.

        Kubernetes takes its libraries from its own tree. Each is published as v0.MINOR.PATCH.
        """
        module = json.loads(_go("mod", "edit", "-json", self.source() / "go.mod"))
        staged = (
            each["Old"]["Path"]
            for each in module["Replace"] or ()
            if each["New"]["Path"].startswith("./staging/")
        )
        return [f"-replace={path}={path}@v0.{self.version.partition('.')[2]}" for path in staged]


def _go(*args: str | Path, cwd: Path = Path("/"), **variables: str) -> str:
    if not (go := shutil.which("go")):
        raise Error("building it needs Go on PATH: install it from https://go.dev/dl")
    settings = {
        "CGO_ENABLED": "0",
        "GOFLAGS": "-mod=mod -trimpath -buildvcs=false",
        "GOWORK": "off",
    }
    return run([go, *args], env={**os.environ, **settings, **variables}, cwd=cwd)
