"""A real host's own packages: reading which updates wait, and installing them."""

import math
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence

from bke_operator.api.states import Reason
from bke_operator.provisioners.host import Changes
from bke_operator.provisioners.packages import (
    KUBERNETES_PACKAGES,
    NAME,
    OBSOLETE,
    UNFINISHED,
    VERSION,
    Patch,
    Survey,
    is_among,
)
from bke_operator.provisioners.ssh.runner import Runner
from bke_operator.provisioners.ssh.transport.shell import assignments

INSTALL_SECONDS = 3600  # then only the waiting ends, and begins anew


async def survey(run: Runner, max_age: float, exclude: Sequence[str]) -> Survey:
    if max_age < math.inf:
        await _do(run, "refresh its package lists", f"refresh_older_than {int(max_age)}")
    before = assignments(excluded=" ".join(exclude))
    result = await run.read("packages", "list_patches", before=before, seconds=300)
    if result.status:
        raise run.failure("list its updates", result, Reason.PATCH_FAILED)
    return parse(result.output, exclude)


async def upgrade(run: Runner, step: str, changes: Changes, pinned: Sequence[str]) -> None:
    """Download or install, as `step` says. The package manager brings the new packages along."""
    named = [
        each.package if each.old == UNFINISHED else f"{each.package}={each.new}"
        for each in changes.patches
        if each.old
    ]
    before = assignments(
        excluded=" ".join((*changes.exclude, *pinned)),
        preferred=" ".join(map("=".join, changes.preferred.items())),
    )
    await _do(run, f"{step} the updates", shlex.join(["upgrade_packages", step, *named]), before)


def parse(output: str, exclude: Sequence[str] = ()) -> Survey:
    """Read what `list_patches` has printed."""

    def said(kind: str) -> dict[str, str]:
        return dict(re.findall(rf"^{kind} ({NAME}) ({VERSION})$", output, re.M))

    def among(name: str, patterns: Sequence[str]) -> bool:
        return is_among(name.rpartition(".")[0] if is_rpm else name.partition(":")[0], patterns)

    manager, system = next(
        iter(re.findall(r"^system (\w+) ([-\w. ]{,60})", output, re.M)), ("", "")
    )
    is_rpm, installed = manager == "dnf", said("installed")
    waiting = sorted((*_by_apt(output), *_by_dnf(installed, said("update"), said("security"))))
    held = said("newest").keys() - {each.package for each in waiting}
    alone = (*KUBERNETES_PACKAGES, *exclude)
    return Survey(
        tuple(waiting),
        {name: version for name, version in installed.items() if not among(name, alone)},
        system,
        is_rpm,
        tuple(sorted(name for name in held if not among(name, KUBERNETES_PACKAGES))),
        tuple(re.findall(r"^unreached (?:\w+://(?:\S*@)?)?([^\s?]{1,150})", output, re.M)[:20]),
    )


def _by_apt(output: str) -> Iterator[Patch]:
    planned = re.findall(rf"^Inst ({NAME}) (?:\[({VERSION})\] )?\(({VERSION}) (.*)", output, re.M)
    secured = set(re.findall(r"^Secures (\S+)$", output, re.M))
    for name, old, new, origins in planned:
        yield Patch(name, old, new, name in secured or "security" in origins.lower().split(")")[0])
    # One that is only to be configured is left over from an installation that has failed.
    unpacked = {name for name, *_ in planned}
    for name, version in re.findall(rf"^Conf ({NAME}) \(({VERSION})", output, re.M):
        if name not in unpacked:
            yield Patch(name, UNFINISHED, version, security=True)


def _by_dnf(
    installed: Mapping[str, str], updates: Mapping[str, str], security: Mapping[str, str]
) -> Iterator[Patch]:
    for name, new in updates.items():
        yield Patch(name, installed.get(name, OBSOLETE), new, name in security)


async def _do(run: Runner, what: str, call: str, before: str = "") -> None:
    call, reason = f"require_ours; {call}", Reason.PATCH_FAILED
    await run.do(what, "packages", call, before=before, reason=reason, seconds=INSTALL_SECONDS)
