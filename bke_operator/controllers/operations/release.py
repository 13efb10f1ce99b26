"""Letting a BKENode go, while its host and its Node stay."""

import asyncio
from contextlib import AsyncExitStack, suppress
from dataclasses import replace

from bke_operator.api import names
from bke_operator.api.errors import Error, Failure
from bke_operator.api.states import Event, Reason
from bke_operator.controllers.engine.attempt import Attempt, Outcome
from bke_operator.controllers.engine.keeper import Keeper
from bke_operator.controllers.engine.work import Work
from bke_operator.controllers.operations import OPERATIONS
from bke_operator.controllers.steps import surge
from bke_operator.controllers.steps.fence import Fence
from bke_operator.controllers.steps.hooks import run_post_return_hooks
from bke_operator.controllers.steps.reset import revoke_token
from bke_operator.controllers.steps.taking_out import lift_marks


async def release(attempt: Attempt) -> Outcome:
    """Take back only what a disruption or a join has begun, and drop the finalizer."""
    seen, record = attempt.seen, attempt.handle.record
    if not await attempt.handle.is_unchanged():
        return Outcome()
    if names.MOVED in seen.node.metadata.annotations:  # its copy goes on with whatever has begun
        return Outcome([(Event.RETAINED, "Moved to another management cluster.")], released=True)
    if not seen.node.pin(names.PIN_NODE):
        untouched = "Deleted; nothing had been changed on the host."
        return Outcome([(Event.DELETED, untouched)], released=True)
    if (record.disruption or record.requests.removal) and seen.info and not seen.orphaned:
        await _take_back(attempt)
    elif seen.info:
        with suppress(Error, TimeoutError):  # a namespace must go even if the cluster is down
            async with asyncio.timeout(5):
                await _take_back(attempt)
    retained = "Deleted; the host and its Node stay as they are."
    return Outcome([(Event.RETAINED, retained)], released=True)


async def _take_back(attempt: Attempt) -> None:
    await lift_marks(attempt, stays=True)
    if disruption := attempt.handle.record.disruption:
        if disruption.interrupted:
            await attempt.handle.change(lambda old: replace(old, disruption=disruption.interrupted))
        operation = OPERATIONS[(disruption.interrupted or disruption).purpose]
        async with AsyncExitStack() as logins:
            work = Work(operation, attempt, Keeper(operation, attempt), logins)
            await surge.scale_back(work)
            if work.notes.hooked is not None and (again := await run_post_return_hooks.run(work)):
                raise Failure(Reason.HOOK_FAILED, again.message)
    if attempt.handle.record.fenced:
        await Fence(attempt.seen, attempt.handle, attempt.workload).lift()
    await revoke_token(attempt)
