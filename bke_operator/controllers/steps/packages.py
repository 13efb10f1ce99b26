"""Downloading and installing the updates of a host's own packages."""

from collections.abc import Iterable

from bke_operator.api.errors import Failure
from bke_operator.api.packing import pack
from bke_operator.api.record import Purpose, Result, Stage
from bke_operator.api.rollout import BKERollout, PatchSettings, RolloutRecord
from bke_operator.api.staging import HistoryEntry
from bke_operator.api.states import Reason, StepName
from bke_operator.api.wording import few
from bke_operator.controllers.engine import records
from bke_operator.controllers.engine.operation import Again, Conclusion, step
from bke_operator.controllers.engine.work import Work
from bke_operator.controllers.steps import kubelet
from bke_operator.controllers.steps.host import await_idle_host, examine, facts, fresh_facts
from bke_operator.controllers.steps.reboot import is_before_reboot
from bke_operator.controllers.steps.taking_out import drain
from bke_operator.provisioners import packages
from bke_operator.provisioners.host import Changes
from bke_operator.provisioners.packages import UNFINISHED, Order, Patch, Survey


@step()
async def download_packages(work: Work) -> Conclusion | None:
    """Download the updates while its Pods still run. If it has none, that is the result."""
    host, order = await work.host(), _order(work, work.handle.rollout(Purpose.PATCH))
    survey = await host.patches(max_age=0, exclude=order.exclude)
    if not (changes := Changes.of_patches(await work.once(facts), order, survey)):
        await _report(work, None if order.exclude else survey)
        return _nothing_to_install(survey)
    work.announce(f"Installing {few(list(map(str, changes.patches)), 3)}.")
    try:
        await host.stage(changes, work.attempt.progress.enter)
    except Failure as failure:
        settled = order.versions.get(survey.system)
        if not settled or failure.reason is not Reason.PATCH_FAILED:
            raise
        remedy = "Put those into its repositories, or start another rollout."
        why = f"It is to get the versions that {settled.by[0]} got. {remedy}"
        raise work.failure(f"{str(failure).rstrip('.')}. {why}") from None
    return None


def _nothing_to_install(survey: Survey) -> Conclusion:
    remarks = " ".join(packages.remarks(survey.counts))
    if survey.unreached:
        return Conclusion(Result.REFUSED, f"It is not known whether it has updates. {remarks}")
    said = "None of its updates is part of this patch." if survey.waiting else ""
    return Conclusion(
        Result.UNCHANGED, f"{said or 'It has no updates to install.'} {remarks}".strip()
    )


@step(StepName.PATCH, needs=(await_idle_host, drain), only_if=is_before_reboot)
async def install_packages(work: Work) -> None:
    """Install the updates that still wait, in the versions that its rollout has settled on."""
    host, rollout = await work.host(), work.handle.rollout(Purpose.PATCH)
    before = await host.patches(exclude=(order := _order(work, rollout)).exclude)
    if rollout and work.notes.can_be_cancelled:
        order = await _settle(work, rollout, before)
    changes = Changes.of_patches(await work.once(facts), order, before)
    if work.notes.can_be_cancelled:
        await work.commit(entry=_listing(work, changes.patches))
    if changes:
        await host.apply(changes)
        work.forget(facts)
    after = await host.patches(exclude=order.exclude)
    planned = {line.split()[0] for line in installed(work)}
    if along := [each for each in after.since(before) if each.package not in planned]:
        work.note_later(entry=_listing(work, along, installed(work)))
    if left := [str(each) for each in changes.patches if _still_waits(each, after)]:
        raise work.failure(f"These updates still wait after the installation: {few(left)}.")


def _still_waits(patch: Patch, survey: Survey) -> bool:
    is_unfinished = patch.old == UNFINISHED and patch in survey.waiting
    return is_unfinished or survey.is_older(patch.package, patch.new)


def _order(work: Work, rollout: BKERollout | None) -> Order:
    asked = rollout.spec.patch if rollout else PatchSettings()
    like = work.handle.rollout_named(asked.like)
    order = Order.of(asked, work.attempt.spec.patch_policy, like, rollout)
    return order.afresh_for(work.seen.node.key.name) if work.notes.can_be_cancelled else order


async def _settle(work: Work, rollout: BKERollout, survey: Survey) -> Order:
    """Store the versions on the rollout, unless another worker has been quicker."""
    order = Order()

    def settled(stored: BKERollout) -> RolloutRecord:
        nonlocal order
        order = _order(work, stored)
        own = {survey.system: pack(order.settled(survey, work.seen.node.key.name).model_dump())}
        return stored.record.but(versions=stored.record.versions | own)

    await work.handle.change_rollout(rollout, settled)
    return order


def _listing(work: Work, patches: Iterable[Patch], earlier: Iterable[str] = ()) -> HistoryEntry:
    lines = sorted((*earlier, *map(str, patches)), key=lambda line: not packages.is_kernel(line))
    return records.entry_with(work.notes).with_packages(lines)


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
    known = None if work.notes.boot_id or work.notes.stage is Stage.UNDO else work.known(facts)
    found = known if known and not known.health.problem else await fresh_facts(work)
    await _report(work)
    if found.health.problem:
        raise work.failure(found.health.problem)
    return None


def installed(work: Work) -> tuple[str, ...]:
    return work.notes.entry.all_packages if work.notes.entry else ()


async def _report(work: Work, survey: Survey | None = None) -> None:
    host = await work.host()
    found = await examine(work.attempt, host, await work.once(facts))
    left = (survey or await host.patches()).counts
    await work.attempt.progress.probed(found.model_copy(update={"patches": left}))
