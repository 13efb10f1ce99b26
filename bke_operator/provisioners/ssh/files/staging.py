"""Where files wait on a host until they are installed, as calls to stage.sh and routes.sh.

Programs are staged inside the folder that they are for. On any layout of file systems,
installing is then a rename and never a copy.
"""

import posixpath
import shlex
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Self

from bke_operator.artifacts import Artifact, Component, Member, Payload
from bke_operator.provisioners.ssh.transport.shell import assignments

RECORD_STAGE = "/var/lib/bke-operator/stage"
STALL_SECONDS = 60
SHORTCUT_STALL_SECONDS = 5  # for a peer or a mirror, which SSH can stand in for
SLOWEST_UPLOAD = 16 << 10  # bytes a second
_FOLDERS = {Component.CNI: "/opt/cni/bin", Component.IMAGE: ""}


@dataclass(frozen=True)
class Transfer:
    """An artifact on its way to a host."""

    file: Artifact
    stage: str

    @classmethod
    def for_install(cls, file: Artifact) -> Self:
        folder = _folder(file)
        return cls(file, f"{folder}/.bke-stage" if folder else RECORD_STAGE)

    @classmethod
    def for_upgrade(cls, file: Artifact) -> Self:
        """Make a transfer that is staged beside our records.

        An adopted host may keep its kubelet anywhere, and have no /usr/local to write to.
        """
        return cls(file, RECORD_STAGE)

    def is_in(self, stock: str) -> bool:
        """Tell whether the host has the file, by what `in_stock`, `download` or `pull` printed."""
        return f"have={self.file.sha256}" in stock

    def in_stock(self) -> str:
        places = self.stage, _folder(self.file)
        return _call("in_stock", self.file.sha256, *places, self._sizes, self._sums, *self._names)

    def receive(self, payload: Payload) -> str:
        """Return the call with which the host takes the file from standard input."""
        return self._arrival("receive", payload, stall=STALL_SECONDS, id="")

    def download(self) -> str:
        file = self.file
        how = {"stall": SHORTCUT_STALL_SECONDS, "id": file.sha256, "url": file.url}
        return self._arrival("download", Payload.unchanged(file), **how)

    def pull(self, peer: str, ticket: str) -> str:
        values = assignments(
            id=self.file.sha256,
            stage=self.stage,
            stall=SHORTCUT_STALL_SECONDS,
            peer=peer,
            ticket=ticket,
            sizes=self._sizes,
            sums=self._sums,
        )
        return values + _call("pull", *self._names)

    def install(self) -> str:
        if folder := _folder(self.file):
            noting = _call("put", self._version_file, "644", self.file.version)
            return f"{_call('programs', self.stage, folder, *self._names)}\n{noting}"
        return _call("image", f"{self.stage}/{self.file.sha256}")

    def restore(self, paths: Collection[str]) -> str:
        """Return the call that installs only those of its programs that belong at these paths."""
        names = [posixpath.basename(path) for path in self.served if path in paths]
        return _call("programs", self.stage, _folder(self.file), *names) if names else ""

    @property
    def served(self) -> list[str]:
        """What serve.sh finds after `install`: programs in their folder, an image by its name."""
        return [posixpath.join(_folder(self.file), name) for name in self._names]

    @property
    def served_size(self) -> int:
        return sum(each.size for each in self._contents)

    @property
    def paths(self) -> list[str]:
        """Those that `install` writes."""
        return [*(self.served if _folder(self.file) else ()), self._version_file]

    def _arrival(self, route: str, payload: Payload, **more: object) -> str:
        values = assignments(
            stage=self.stage,
            size=payload.size,
            sums=payload.sha256,
            decoder=payload.decoder,
            archive="yes" * bool(self.file.members),
            **more,
        )
        return values + _call(route, *(each.name for each in self._contents))

    @property
    def _version_file(self) -> str:
        return f"/var/lib/bke-operator/versions/{self.file.component}"

    @property
    def _contents(self) -> Sequence[Member]:
        file = self.file
        own = file.sha256 if file.component is Component.IMAGE else file.component
        return file.members or [Member(own, file.sha256, file.size)]

    @property
    def _names(self) -> list[str]:
        return [posixpath.basename(each.name) for each in self._contents]

    @property
    def _sizes(self) -> str:
        return "\n".join(str(each.size) for each in self._contents)

    @property
    def _sums(self) -> str:
        return "\n".join(each.sha256 for each in self._contents)


def seconds_for(payload: Payload) -> int:
    """Return the longest that an upload may take while it keeps moving."""
    return 120 + payload.size // SLOWEST_UPLOAD


def stages(transfers: Sequence[Transfer]) -> str:
    return " ".join(sorted({transfer.stage for transfer in transfers}))


def _folder(file: Artifact) -> str:
    """Return the folder that a file's programs go to. An image has none."""
    return _FOLDERS.get(file.component, "/usr/local/bin")


def _call(*words: object) -> str:
    return shlex.join(map(str, words))
