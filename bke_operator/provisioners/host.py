"""What the controllers ask of one host, and what it tells them.

A host keeps nothing between calls. `inspect` reads its facts, `diff` compares those with the plan
and changes nothing, and `apply` carries out what `diff` has found.
"""

import math
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, IntEnum, auto
from typing import Protocol

from bke_operator.api.checks import Finding
from bke_operator.api.errors import Failure
from bke_operator.api.states import StepName
from bke_operator.api.target import Credentials
from bke_operator.artifacts import Artifact, Component
from bke_operator.provisioners.packages import Order, Patch, Survey
from bke_operator.provisioners.plan import Script

Report = Callable[[StepName], Awaitable[None]]
"""Called before each step. It may end the work by raising."""

UNDO_SECONDS, UNDO_AFTER_BOOT_SECONDS = 60, 240  # for a new login to confirm an update
PEER, NAME = "peer", "name"  # what is tried from inside a Pod

HOW_TO_MOVE = (
    "move the worker: set deletionPolicy: Retain, delete its BKENode, create that again under the "
    "same name with the new ip, and update it"
)


class Standing(Enum):
    """How far we have got with a host, by the record on it."""

    UNMARKED = auto()  # or marked by another
    MARKED = auto()
    JOINED = auto()


@dataclass(frozen=True)
class Health:
    """How a host that has joined is doing."""

    problem: str = ""
    lost: bool = False  # only a new join brings it back
    reboot_required: bool = False
    boot_id: str = ""
    busy: str = ""  # what a reboot would cut off, such as a package manager
    packaged: bool = False  # its kubelet is not ours to replace
    pod_network: str = ""  # why the last Pod got none
    reboot_unknown: bool = False  # the host has no way to tell whether it requires a reboot
    is_idle: bool = False  # it runs no Pod
    has_undone: bool = False  # its last update, since no login has confirmed that in time


@dataclass(frozen=True)
class Facts:
    """What a host has said of itself. Each kind of host adds what its own `diff` needs."""

    node_name: str
    standing: Standing
    machine_id: str = ""
    findings: tuple[Finding, ...] = ()
    is_worker: bool = False  # its kubelet's certificate is that of this Node of this cluster
    summary: Mapping[str, str] = field(default_factory=dict)  # for people
    health: Health = Health()
    machine: tuple[str, ...] = ()  # its UUID and MAC addresses, as `power.identity` spells them
    api_servers: tuple[str, ...] | None = None  # behind its proxy, if it has one of ours


class Needs(IntEnum):
    """The least that is safe for a change to take effect."""

    NOTHING = auto()
    KUBELET_RESTART = auto()
    RUNTIME_RESTART = auto()  # containers outlast it
    DRAIN = auto()
    REBOOT = auto()
    REJOIN = auto()


REBOOT = "a reboot"  # as the item that others bring along
NEEDS_OF_IMPACT = {"None": Needs.NOTHING, "Drain": Needs.DRAIN, "Reboot": Needs.REBOOT}
_RESTARTS = {Needs.NOTHING: (), Needs.KUBELET_RESTART: ("kubelet",)}


@dataclass(frozen=True)
class Change:
    """One way in which a host differs from its plan, and what would put that right."""

    what: str  # for people. It never has a value, which may be a password
    needs: Needs
    files: Mapping[str, tuple[str, str] | None] = field(default_factory=dict, repr=False)
    """The mode and the text of each file to write, by its path. None removes the file."""
    program: Component | None = None
    command: str = field(default="", repr=False)  # runs after the files are written
    touches: tuple[str, ...] = ()  # the paths that the command may write or remove
    units: tuple[str, ...] | None = None  # to restart, if not those that `needs` implies
    values: tuple[tuple[str, str, str], ...] = ()  # name, old and new, of those that are no secret
    shows: tuple[str, bytes] | None = None  # a path and its new content, if that is no secret
    can_wait: bool = False  # for an update that is asked for, or that restarts the kubelet anyway

    @property
    def restarts(self) -> tuple[str, ...]:
        implied = _RESTARTS.get(self.needs, ("containerd", "kubelet"))
        return implied if self.units is None else self.units


@dataclass(frozen=True)
class Changes:
    """All that one update, upgrade or patch does to a host. Only a patch cannot be undone."""

    facts: Facts
    items: tuple[Change, ...] = ()
    kubelet: str = ""  # the version that replaces the present one
    staged: tuple[Artifact, ...] = ()  # the programs that `stage` has put on the host
    patches: tuple[Patch, ...] = ()
    exclude: tuple[str, ...] = ()  # packages that those must not bring along
    preferred: Mapping[str, str] = field(default_factory=dict)  # versions of those that they may
    obstacle: str = ""  # why none of it can be done

    @classmethod
    def of_kubelet(cls, facts: Facts, version: str) -> "Changes":
        return cls(facts, (Change(f"the kubelet to {version}", Needs.DRAIN),), version)

    @classmethod
    def of_patches(cls, facts: Facts, order: Order, survey: Survey) -> "Changes":
        patches, versions = order.patches(survey), order.versions.get(survey.system)
        items = tuple(Change(str(patch), Needs.DRAIN) for patch in patches)
        preferred = versions.got if versions else {}
        return cls(facts, items, patches=patches, exclude=order.exclude, preferred=preferred)

    @property
    def needs(self) -> Needs:
        return max((change.needs for change in self.items), default=Needs.NOTHING)

    def without_optional(self) -> "Changes":
        """Leave out what can wait, unless the rest restarts the kubelet anyway."""
        rest = replace(self, items=tuple(each for each in self.items if not each.can_wait))
        return self if rest.needs >= Needs.KUBELET_RESTART else rest

    @property
    def named(self) -> tuple[str, ...]:
        """The first of its items in a few words, without how they come about."""
        return tuple(
            each.what.partition(", ")[0][:200] for each in self.items if each.what != REBOOT
        )[:20]

    def __bool__(self) -> bool:
        return bool(self.items)

    def __str__(self) -> str:
        return "; ".join(change.what for change in self.items)


class LoginFailure(Failure):
    """`pins` are the host keys that were shown and trusted before the login failed."""

    def __init__(self, failure: Failure, pins: Mapping[str, str]) -> None:
        super().__init__(failure.reason, str(failure))
        self.pins = pins


class Host(Protocol):
    """One host, for one attempt. Every method can be repeated, and raises Failure."""

    async def connect(self) -> Mapping[str, str]:
        """Log in, and return the host keys to pin. The other methods log in when they have to."""

    async def disconnect(self) -> None:
        """Log out before a long wait, since only so many hosts are logged in to at once."""

    async def inspect(self) -> Facts:
        """Read the host's facts, once any command of an earlier attempt has ended."""

    async def boot_id(self) -> str: ...

    async def kubelet_keeps_running(self) -> bool:
        """Tell whether a kubelet that the cluster has not heard from may be merely slow."""

    async def logs(self) -> str:
        """Return the last lines from its kernel and services, with no secret in them."""

    async def patches(self, *, max_age: float = math.inf, exclude: Sequence[str] = ()) -> Survey:
        """List its packages' updates. It first refreshes lists that are `max_age` seconds old."""

    async def read_files(self, paths: Sequence[str]) -> Mapping[str, bytes]:
        """Return the content of those files that are there, and small enough to be shown."""

    async def prepare(
        self, facts: Facts, report: Report, hooks: Callable[[], Awaitable[None]]
    ) -> None:
        """Mark the host as ours, undo any stale join, install, and run the `hooks`."""

    async def join(self, facts: Facts, credentials: Callable[[], Awaitable[Credentials]]) -> bool:
        """Join the cluster. Return whether a container was seen to start meanwhile."""

    async def adopt(self, facts: Facts) -> None: ...

    async def try_sandbox(self, facts: Facts) -> None:
        """Prove that the runtime can start what every Pod starts with."""

    def pause_image(self, facts: Facts | None) -> str:
        """Name the image that its Pods start with. Without facts, that which a join gives it."""

    async def look_from_pod(self, uid: str, peer: str, resolves: bool) -> Mapping[str, str]:
        """Connect to a `peer` and resolve a name from inside a Pod's network, as far as asked.

        Return the problem of each that could be tried, which is empty if it works.
        """

    async def run_hook(self, step: StepName, script: Script) -> None:
        """Run a script, or raise NotYet. One of a join or a reset succeeds only once."""

    def diff(self, facts: Facts) -> Changes:
        """Compare what a worker has with what a join would give it now. A pure function.

        Of a host that has yet to join, only the profiles are compared.
        """

    async def stage(self, changes: Changes, report: Report) -> Changes:
        """Put the programs on the host, and fail if they are known not to work there."""

    async def apply(self, changes: Changes) -> bool:
        """Carry out staged changes, and keep what they replace. True if the kubelet restarted.

        The host undoes an update by itself, unless that is confirmed or ended in time.
        """

    async def confirm_change(self) -> None:
        """Log in a second time, and so have the host keep its update."""

    async def end_change(self, *, keep: bool) -> None:
        """Keep what `apply` has done, or put the previous files back."""

    async def use_servers(self, servers: Sequence[str]) -> None:
        """Give its proxy these API servers. That restarts nothing."""

    async def restart_services(self) -> None: ...

    async def reboot(self) -> None:
        """Ask for a reboot, and return."""

    async def reset(self) -> None:
        """Undo all that we did, if the host has our marker."""
