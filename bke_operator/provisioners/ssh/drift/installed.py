"""What is left on a host of all that we installed."""

import base64
import re
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Self

from bke_operator.api.versions import Version, is_version
from bke_operator.provisioners.host import Change, Needs
from bke_operator.provisioners.ssh.runtime import Runtime

STATE = "/var/lib/bke-operator"
WRITTEN, REPLACED = f"{STATE}/written", f"{STATE}/replaced"
INHERITED = f"{STATE}/inherited.json"


@dataclass(frozen=True)
class Rewrite:
    """The new content of a file."""

    mode: str
    text: str = field(repr=False)
    ours: str = field(repr=False)  # the same, without what others have added


@dataclass(frozen=True)
class Installed:
    files: Mapping[str, str] = field(default_factory=dict, repr=False)
    written: Mapping[str, str] = field(default_factory=dict, repr=False)  # our part of each
    touched: frozenset[str] = frozenset()  # files that are newer than our last change
    existing: frozenset[str] = frozenset()  # also others' files, where we may come to write
    versions: Mapping[str, str] = field(default_factory=dict)
    disabled: tuple[str, ...] = ()  # units
    kernel: tuple[str, ...] = ()  # modules, sysctls and their files that are not as we set them
    swap: tuple[str, ...] = ()  # active devices, and the file that names some
    had_pause_image: bool = False
    runtime: Runtime = field(default_factory=Runtime)
    foreign: Mapping[str, str] = field(default_factory=dict, repr=False)  # see takeover.sh
    access: Mapping[str, str] = field(default_factory=dict)  # see access.sh
    held: Mapping[tuple[str, str], str] = field(default_factory=dict, repr=False)  # see held.sh

    @classmethod
    def parse(cls, output: str) -> Self:
        """Read the lines of installed.sh and the scripts named here. A host may say anything."""
        said: dict[str, dict[str, str]] = defaultdict(dict)
        for kind, name, value in (f"{line}  ".split(" ")[:3] for line in output.splitlines()):
            said[kind][name] = value
        held = re.findall(r"^held (\w+) (\S+) ?(.*)", output, re.MULTILINE)
        return cls(
            files=_decoded(said["file"]),
            written=_decoded(said["written"]),
            touched=frozenset(said["touched"]),
            existing=frozenset(said["exists"]),
            versions={name: text for name, text in said["version"].items() if is_version(text)},
            disabled=tuple(said["disabled"]),
            kernel=tuple(said["kernel"])[:10],
            swap=tuple(said["swap"])[:10],
            had_pause_image="pause-image" in said["had"],
            runtime=Runtime.parse(output),
            foreign=_decoded(said["foreign"]),
            access=_decoded(said["access"]),
            held={(kind, name): value for kind, name, value in held},
        )

    def version(self, component: str) -> Version | None:
        return Version.parse(self.versions[component]) if component in self.versions else None

    def may_be_edited(self, path: str) -> bool:
        """Tell whether a file is there that is not known to be just as we wrote it."""
        if path not in self.files:
            return path in self.existing
        return self.files[path] != self.written.get(path)

    def change(self, what: str, needs: Needs, rewrites: Mapping[str, Rewrite | None]) -> Change:
        """Make the change that writes these files and their records. None removes one."""
        files: dict[str, tuple[str, str] | None] = {}
        for path, new in rewrites.items():
            files[path] = (new.mode, new.text) if new else None
            files[WRITTEN + path] = ("600", new.ours) if new else None
        if edited := [path for path in rewrites if self.may_be_edited(path)]:
            what += f", keeping a copy of {', '.join(edited[:3])} in {REPLACED}"
        return Change(what, needs, files)


def _decoded(files: Mapping[str, str]) -> dict[str, str]:
    texts = {}
    for path, value in files.items():
        with suppress(ValueError):
            texts[path] = base64.b64decode(value).decode(errors="replace")
    return texts
