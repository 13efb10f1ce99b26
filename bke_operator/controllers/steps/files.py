"""Replacing a worker's files: its settings, or its kubelet.

The previous files stay on the host until the worker's rollout has ended. They are put back if the
change fails here, or is seen to do harm anywhere.
"""

from contextlib import suppress
from dataclasses import dataclass, replace

from bke_operator.api.errors import Failure
from bke_operator.api.record import Purpose, Record, Result
from bke_operator.api.states import Reason, StepName
from bke_operator.api.versions import is_same_release
from bke_operator.controllers.engine.operation import Again, Conclusion, step
from bke_operator.controllers.engine.work import Work
from bke_operator.controllers.steps import kubelet, login, waiting, workloads
from bke_operator.controllers.steps.host import (
    await_idle_host,
    drop_previous_files,
    examine,
    facts,
    fresh_facts,
)
from bke_operator.controllers.steps.reboot import is_before_reboot
from bke_operator.controllers.steps.taking_out import drain
from bke_operator.controllers.worker import asked, probing
from bke_operator.provisioners.host import Changes, Facts, Needs
from bke_operator.workload.nodes import Node

_TRIES = 5  # at a change that is cut short each time


@dataclass(frozen=True)
class _Applied:
    changes: Changes
    silent_at: str | None  # the heartbeat of the kubelet that has been restarted


@step()
async def stage_files(work: Work) -> Conclusion | None:
    """Send the programs to the host, and try them out, while its Pods still run."""
    changes = await work.once(_wanted)
    if declined := _declined(work, changes):
        found = await examine(work.attempt, await work.host(), changes.facts)
        await work.attempt.progress.probed(found)
        return declined
    is_upgrade = work.operation.purpose is Purpose.UPGRADE
    work.announce(f"Upgrading to {changes.kubelet}." if is_upgrade else f"Updating {changes}.")
    # Or a rollback of this change could bring back the files from before an earlier one.
    earlier = [each for each in work.handle.record.probations if each.before]
    await drop_previous_files(work.attempt, await work.host(), earlier)
    await work.once(_staged)
    return None


async def needs_drain(work: Work) -> bool:
    return (await work.once(_staged)).needs >= Needs.DRAIN


async def needs_reboot(work: Work) -> bool:
    return bool(work.notes.boot_id) or (await work.once(_staged)).needs is Needs.REBOOT


async def _was_cut_short(work: Work) -> bool:
    """Tell whether a change has begun, and nothing is known of how far it came.

    Once its reboot is decided on, the files are in.
    """
    return not work.notes.can_be_cancelled and not work.notes.boot_id


@step(StepName.ROLL_BACK, needs=(login.await_access, drain), only_if=_was_cut_short)
async def undo_interrupted_change(work: Work) -> Again | None:
    """Put back what an earlier attempt may have changed, and begin again."""
    if not work.known(_put_back):
        await workloads.require_no_harm(work)
    if (tries := work.notes.cut_short + 1) >= _TRIES:
        raise work.failure(f"The change has been cut short {tries} times.")
    if again := await _await_previous_files(work):
        return again
    await work.retract(cut_short=tries, version="", settings={}, unconfirmed=False)
    return None


async def _is_uncommitted(work: Work) -> bool:
    return work.notes.can_be_cancelled


@step(
    StepName.UPDATE, needs=(await_idle_host.only_if(needs_reboot), drain), only_if=_is_uncommitted
)
async def replace_files(work: Work) -> None:
    """Carry out the staged changes, and keep what they replace."""
    await work.once(_applied)


@step(only_if=is_before_reboot)
async def await_kubelet(work: Work) -> Again | None:
    """Wait for the new kubelet to report: a Node stays Ready long after one has fallen silent."""
    applied = await work.once(_applied)

    def reports(node: Node) -> bool:
        if version := applied.changes.kubelet:
            return is_same_release(node.kubelet_version, version)
        return node.heartbeat != applied.silent_at

    otherwise = f"Node {work.attempt.node_name} did not become Ready with the new files."
    return await kubelet.await_report(work, reports, otherwise)


async def _has_settings(work: Work) -> bool:
    return bool(work.notes.settings)


@step(only_if=_has_settings)
async def check_settings(work: Work) -> None:
    """Fail if the host still differs from the settings that it has just been given."""
    left = await _look_again(work)
    if left and work.notes.settings == work.seen.host_settings:
        raise work.failure(f"It still differs in: {left}. Find what rewrites that on the host.")


async def _has_kubelet(work: Work) -> bool:
    return bool(work.notes.version)


@step(only_if=_has_kubelet)
async def report_kubelet(work: Work) -> None:
    """Show how the host is now. This is only for the status, so it cannot fail.

    It costs no time before the trial Pod, since a new kubelet takes no Pod in its first second.
    """
    with suppress(Failure):
        await _look_again(work)


@step()
async def require_ready(work: Work) -> Again | None:
    """Require that its Node is still Ready, since a worker without Pods shows no other harm."""
    return await kubelet.await_report(work, lambda _: True, "Its Node has not stayed Ready.")


async def _is_not_back(work: Work) -> bool:
    return not work.notes.reboots_back


@step(StepName.ROLL_BACK, needs=(login.await_access, drain), only_if=_is_not_back)
async def put_back_files(work: Work) -> Again | None:
    """Put the previous files back. A Node that does not return with them shows as NotReady."""
    if again := await _await_previous_files(work):
        return again
    harmful = work.handle.record.probation(work.operation.purpose)
    has_rebooted = work.notes.boot_id or (harmful and harmful.rebooted)
    if has_rebooted and (await work.once(facts)).health.reboot_required:
        await work.note(reboots_back=True, boot_id="", reboot_sent=False, cut_short=0)
    return None


async def reboots_back(work: Work) -> bool:
    return work.notes.reboots_back


async def _await_previous_files(work: Work) -> Again | None:
    await work.once(_put_back)
    undone = work.notes.version

    def is_back(node: Node) -> bool:
        return node.ready and not is_same_release(node.kubelet_version, undone)

    if not await kubelet.soon(work, is_back) and work.waited <= waiting.SECONDS:
        return Again(pause=0)
    await _look_again(work)
    return None


def described(work: Work) -> str:
    """Say what has been changed, if this attempt knows."""
    applied = work.known(_applied)
    return str(applied.changes) if applied else "its settings"


def with_kubelet(record: Record, version: str) -> Record:
    return record.with_host(version=version, packaged=False)


def rolled_back(work: Work, failure: Failure) -> Conclusion:
    return Conclusion(Result.ROLLED_BACK, f"{failure} The change is rolled back.")


async def _wanted(work: Work) -> Changes:
    return await _compared(work, await work.once(facts))


async def _compared(work: Work, found: Facts) -> Changes:
    """Find what is to change. A requested update also takes back a kubelet that is ahead."""
    seen = work.seen
    if work.operation.purpose is Purpose.UPGRADE:
        return Changes.of_kubelet(found, seen.version)
    changes = probing.differences(seen, await work.host(), found)
    takes_back = seen.can_be_taken_back and asked.is_requested(seen, Purpose.UPDATE)
    return Changes.of_kubelet(found, seen.version) if takes_back and not changes else changes


def _declined(work: Work, changes: Changes) -> Conclusion | None:
    """Return the result if there is nothing to do, or nothing that can be done."""
    if changes.kubelet and changes.facts.health.packaged:
        return Conclusion(
            Result.REFUSED,
            "A package manager owns its kubelet. Set its spec.manage, or upgrade it with that.",
            lambda record: record.with_host(version=changes.kubelet, packaged=True),
        )
    if changes.kubelet:
        return None
    if not work.seen.node.is_managed:
        why = "The operator applies no settings to an adopted worker. Set its spec.manage."
    elif changes.needs is Needs.REJOIN:
        why = "Some settings cannot change in place. Put them back, or join the host anew."
    else:
        why = changes.obstacle or ("" if changes else changes.facts.health.problem)
    if why:
        return Conclusion(Result.REFUSED, why)
    return None if changes else Conclusion(Result.UNCHANGED, "Nothing is to be updated.")


async def _staged(work: Work) -> Changes:
    return await (await work.host()).stage(await work.once(_wanted), work.attempt.progress.enter)


async def _applied(work: Work) -> _Applied:
    found, planned = await work.once(facts), await work.once(_wanted)
    if found is not planned.facts and (await _compared(work, found)).items != planned.items:
        raise Failure(Reason.HOST_BUSY, "The host's files were edited during the drain.")
    changes = replace(await work.once(_staged), facts=found)
    settings = {} if changes.kubelet else work.seen.host_settings
    await work.commit(
        version=changes.kubelet,
        settings=settings,
        changed=changes.named if settings else (),
        unconfirmed=bool(settings),
    )
    before = None if changes.kubelet else await work.live_node()
    restarted = await (await work.host()).apply(changes)
    return _Applied(changes, before.heartbeat if before and restarted else None)


async def _put_back(work: Work) -> bool:
    await work.once(facts)
    await (await work.host()).end_change(keep=False)
    return True


async def _look_again(work: Work) -> Changes:
    """Inspect the host after a change, show the result, and return what still differs."""
    left = probing.differences(work.seen, await work.host(), await fresh_facts(work))
    await work.attempt.progress.probed(probing.described(replace(work.seen, now=work.now), left))
    return left
