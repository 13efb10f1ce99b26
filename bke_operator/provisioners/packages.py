"""Updates of a host's own packages, and which of them a patch installs. Pure functions.

The first worker of a rollout settles the versions for all that have its system. They are kept in
the rollout's record, each system's as `Versions` in JSON, packed.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import Annotated, NamedTuple

from pydantic import Field
from univers import debian, rpm

from bke_operator.api.base import Model
from bke_operator.api.errors import Failure
from bke_operator.api.packing import unpack
from bke_operator.api.rollout import BKERollout, PatchSettings
from bke_operator.api.states import Reason
from bke_operator.api.upkeep import Patches
from bke_operator.api.wording import few

KUBERNETES_PACKAGES = (
    *("kubelet", "kubeadm", "kubectl", "kubernetes-cni", "cri-tools", "cri-o"),
    *("containerd", "containerd.io", "runc", "containernetworking-plugins"),
)
"""A patch leaves these alone."""
# What one host has said goes into the commands of others, so nothing else passes for these.
NAME, VERSION = "[A-Za-z0-9][-+.:_A-Za-z0-9]{0,200}", "[A-Za-z0-9][-+.:~^_A-Za-z0-9]{0,100}"
PATTERN = "[*?A-Za-z0-9][-+.*?_A-Za-z0-9]{0,200}"
UNFINISHED, OBSOLETE = "unfinished", "obsolete"  # in the place of an old version
_Packages = dict[
    Annotated[str, Field(pattern=f"^{NAME}$")], Annotated[str, Field(pattern=f"^{VERSION}$")]
]


class Patch(NamedTuple):
    package: str
    old: str  # empty for a package that an update brings along
    new: str
    security: bool = False

    def __str__(self) -> str:
        return f"{self.package} {self.old or '(none)'} -> {self.new}"


@dataclass(frozen=True)
class Survey:
    """A host's packages, without those that are to be left alone."""

    waiting: tuple[Patch, ...] = ()  # each with the newest version
    installed: Mapping[str, str] = field(default_factory=dict)
    system: str = ""  # its distribution, release and architecture
    is_rpm: bool = False
    held_back: tuple[str, ...] = ()  # they have an update that the package manager leaves out
    unreached: tuple[str, ...] = ()  # the sources that have failed at the last refresh

    @property
    def counts(self) -> Patches:
        """The counts of what waits. With a source out of reach, finding none does not mean 0."""
        every, security = len(self.waiting), sum(each.security for each in self.waiting)
        if not self.unreached:
            return Patches(all=every, security=security, held_back=self.held_back[:100])
        problem = f"These sources cannot be reached: {few(self.unreached, 3)}."
        known = Patches(all=every or None, security=security or None, problem=problem)
        return known.model_copy(update={"held_back": self.held_back[:100]})

    def is_older(self, package: str, than: str) -> bool:
        """Tell whether a package is installed, and in a version below this one."""
        present = self.installed.get(package)
        if present in (None, than):
            return False
        if self.is_rpm:
            return bool(rpm.compare_rpm_versions(present, than) < 0)
        return bool(debian.compare_versions(_of_debian(str(present)), _of_debian(than)) < 0)

    def since(self, before: "Survey") -> list[Patch]:
        """List what has been installed since an earlier survey."""
        now = ((name, before.installed.get(name, ""), v) for name, v in self.installed.items())
        return [Patch(name, old, new) for name, old, new in now if old != new]


class Versions(Model):
    """The versions that a rollout has settled on for one system."""

    by: tuple[str, ...]  # the first two workers that have used them
    security: bool = False
    got: _Packages  # what was installed
    had: _Packages  # all other packages, which get no version beyond these


@dataclass(frozen=True)
class Order:
    """What a patch is to install."""

    security: bool = False
    exclude: tuple[str, ...] = ()
    like: str = ""  # the rollout that it repeats. Then nothing is added to its versions
    versions: Mapping[str, Versions] = field(default_factory=dict)  # by the system

    @classmethod
    def of(
        cls,
        asked: PatchSettings,
        policy: str,
        like: BKERollout | None,
        own: BKERollout | None = None,
    ) -> "Order":
        """Make an order of a request, with the versions of its `own` rollout and of `like`."""
        stored = {s: v for each in (like, own) if each for s, v in each.record.versions.items()}
        if asked.like and not stored:
            message = f"BKERollout {asked.like} is gone, or has installed nothing. Name another."
            raise Failure(Reason.PATCH_FAILED, message)
        try:
            versions = {system: Versions.model_validate(unpack(v)) for system, v in stored.items()}
        except ValueError:
            message = "The versions in the rollout's record are damaged. Start another rollout."
            raise Failure(Reason.PATCH_FAILED, message) from None
        if like and not (own and own.record.versions):
            _require_success(like, versions.values())
        return cls(asked.security or policy == "Security", asked.exclude, asked.like, versions)

    def afresh_for(self, worker: str) -> "Order":
        """Drop what only this worker has used, since its retry may be for a mended package."""
        shared = {system: v for system, v in self.versions.items() if v.by != (worker,)}
        return self if self.like else replace(self, versions=shared)

    def patches(self, survey: Survey) -> tuple[Patch, ...]:
        """Choose a host's updates. One that it needs and is not offered fails at the download."""
        settled = self.versions.get(survey.system)
        security = self.security or bool(settled and settled.security)
        offered = {each.package: each for each in survey.waiting if each.security or not security}
        if not settled and self.like:
            message = f"Rollout {self.like} has patched no host with {survey.system}."
            raise Failure(Reason.PATCH_FAILED, f"{message} Patch this worker without `like`.")
        if not settled:
            return tuple(offered.values())
        known = settled.had | settled.got
        owed = settled.got.keys() if settled.security == security else set()
        wanted = (offered.keys() & known | owed) - set(survey.held_back)
        same = [
            Patch(
                name,
                survey.installed[name],
                known[name],
                name in offered and offered[name].security,
            )
            for name in wanted
            if survey.is_older(name, known[name])
        ]
        own = [
            each
            for name, each in offered.items()
            if each.old == UNFINISHED or (each.old and name not in known and not self.like)
        ]
        return tuple(sorted((*same, *own)))

    def settled(self, survey: Survey, worker: str) -> Versions:
        """Return the versions of a host's system, with what this worker adds to them."""
        old = self.versions.get(survey.system) or Versions(
            by=(), security=self.security, got={}, had={}
        )
        known = old.had | old.got
        got = {each.package: each.new for each in self.patches(survey) if each.package not in known}
        unsettled = survey.installed.keys() - known.keys() - got.keys() - set(survey.held_back)
        had = {name: survey.installed[name] for name in sorted(unsettled)}
        more = {} if self.like else {"got": old.got | got, "had": old.had | had}
        by = tuple(dict.fromkeys((*old.by, worker)))[:2]
        return old.model_copy(update={"by": by, **more})


def is_among(package: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(package, pattern) for pattern in patterns)


def is_kernel(package: str) -> bool:
    return package.startswith(("linux-image", "kernel-core", "kernel."))


def remarks(found: Patches | None) -> Sequence[str]:
    """Say what a patch has had to leave."""
    held = found and found.held_back and f"Held back: {few(found.held_back)}."
    return [each for each in (held, found and found.problem) if each]


def _require_success(like: BKERollout, settled: Iterable[Versions]) -> None:
    """Refuse versions that no worker has proved. They are stored before they are installed."""
    status = like.status
    undone = {*status.active, *(each.worker for each in status.exceptions)}
    for versions in settled:
        if not status.workers.done or undone.issuperset(versions.by):
            cause = f"BKERollout {like.key.name} has not succeeded on {few(versions.by)}"
            remedy = "Let it succeed first, or name another."
            raise Failure(Reason.PATCH_FAILED, f"{cause}, so its versions are unproved. {remedy}")


def _of_debian(version: str) -> debian.Version:
    """Split a version as dpkg does, which accepts more than Debian's policy."""
    epoch, _, rest = version.partition(":") if ":" in version else ("0", "", version)
    upstream, _, revision = rest.rpartition("-") if "-" in rest else (rest, "", "0")
    return debian.Version(int(epoch) if epoch.isdecimal() else 0, upstream, revision)
