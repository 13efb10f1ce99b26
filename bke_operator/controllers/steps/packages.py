"""Downloading and installing the updates of a host's own packages."""

from collections.abc import Sequence

from bke_operator.api.record import Result
from bke_operator.api.states import StepName
from bke_operator.api.upkeep import Patches
from bke_operator.controllers.engine import records
from bke_operator.controllers.engine.operation import Again, Conclusion, step
from bke_operator.controllers.engine.work import Work
from bke_operator.controllers.steps import kubelet
from bke_operator.controllers.steps.host import await_idle_host, examine, facts, fresh_facts
from bke_operator.controllers.steps.reboot import is_before_reboot
from bke_operator.controllers.steps.taking_out import drain
from bke_operator.provisioners import packages
from bke_operator.provisioners.host import Changes
from bke_operator.provisioners.packages import Patch
from bke_operator.wording import few

_IN_HISTORY = 100


@step()
async def download_packages(work: Work) -> Conclusion | None:
    """Download the updates while its Pods still run. If it has none, that is the result."""
    if not (waiting := await _waiting(work, refresh=True)):
        await _report(work)
        return Conclusion(Result.UNCHANGED, "It has no updates to install.")
    work.announce(f"Installing {few(list(map(str, waiting)), 3)}.")
    changes = Changes.of_patches(await work.once(facts), waiting)
    await (await work.host()).stage(changes, work.attempt.progress.enter)
    return None


@step(StepName.PATCH, needs=(await_idle_host, drain), only_if=is_before_reboot)
async def install_packages(work: Work) -> None:
    """Install the updates that still wait."""
    waiting, host = await _waiting(work), await work.host()
    if work.notes.can_be_cancelled:
        kernels_first = sorted(waiting, key=lambda each: not packages.is_kernel(each.package))
        listed = tuple(map(str, kernels_first[:_IN_HISTORY]))
        await work.commit(entry=records.entry_with(work.notes, packages=listed))
    if waiting:
        await host.apply(Changes.of_patches(await work.once(facts), waiting))
        work.forget(facts)
    if left := set(waiting) & set(await host.patches(refresh=False)):
        named = few(list(map(str, left)))
        raise work.failure(f"These updates still wait after the installation: {named}.")


async def host_asks(work: Work) -> bool:
    """Tell whether the host needs a reboot. One that cannot tell does after a new kernel."""
    if work.notes.boot_id:
        return True
    health = (await work.once(facts)).health
    has_kernel = any(map(packages.is_kernel, installed(work)))
    return health.reboot_required or (health.reboot_unknown and has_kernel)


await_package_manager = await_idle_host.only_if(is_before_reboot)
"""A package's script may go on after the installation, and only then ask for a reboot."""


@step()
async def check_services(work: Work) -> Again | None:
    """Show what is left to install, and fail unless the Node is Ready and its services run."""
    if again := await kubelet.await_report(work, lambda _: True, "Its Node is not Ready."):
        return again
    found = await fresh_facts(work)
    await _report(work)
    if found.health.problem:
        raise work.failure(found.health.problem)
    return None


def installed(work: Work) -> tuple[str, ...]:
    return work.notes.entry.packages if work.notes.entry else ()


def counted(patches: Sequence[Patch]) -> Patches:
    return Patches(all=len(patches), security=sum(patch.security for patch in patches))


async def _waiting(work: Work, *, refresh: bool = False) -> tuple[Patch, ...]:
    every = await (await work.host()).patches(refresh=refresh)
    return packages.chosen(every, work.attempt.spec.patch_policy)


async def _report(work: Work) -> None:
    host = await work.host()
    found = await examine(work.attempt, host, await work.once(facts))
    left = counted(await host.patches(refresh=False))
    await work.attempt.progress.probed(found.model_copy(update={"patches": left}))
