"""Carrying out an operation on one worker.

An operation is only lists of steps. This runs them, stage by stage:

    prepare ─► take out ─► change ─► verify ─► settle
                 │  ▲         │         │        ▲
                 │  └ hold    └──► undo ◄┘        │
                 └─────────────────┴──────────────┘

A step is one short pass. It returns nothing once it is done, or `Again` with what it waits for. The
runner asks it again after a pause, and each time first sees to what the step needs, such as an
empty Node. So whatever somebody has done meanwhile is noticed before the host is touched.

The process may be killed at any moment, and one rule resumes everything: start again at the first
step of the stored stage. Until a step commits to changing the host, that is the very top. The time
at which each step began to wait is stored too, so no restart and no failure extends a deadline.

No step decides what its failure means. `failures.py` has the table, and `_respond` carries it out.
Every way out ends in a `Conclusion`, and then in the steps that put the worker back into service.
"""

import asyncio
import re
from collections.abc import Iterable
from contextlib import AsyncExitStack, suppress
from itertools import count

from bke_operator import telemetry
from bke_operator.api import names, remedies
from bke_operator.api.base import Key, timestamp
from bke_operator.api.errors import Failure, Harm
from bke_operator.api.record import Delay, Result, Stage
from bke_operator.api.states import Event, Reason, Retry, StepName
from bke_operator.controllers.engine import failures, records
from bke_operator.controllers.engine.attempt import Attempt, Outcome
from bke_operator.controllers.engine.failures import Kind, Response
from bke_operator.controllers.engine.keeper import Keeper, Superseded
from bke_operator.controllers.engine.operation import Again, Conclusion, GivenUp, Operation, Step
from bke_operator.controllers.engine.work import StartOver, Work
from bke_operator.controllers.worker import probing
from bke_operator.kube.backoff import backoff
from bke_operator.kube.client import ApiError

_PAUSE_SECONDS = (0.1, 3)
_UNDOING = "The change has failed, and undoing it has to wait."
_BLOCKED_SECONDS = 10  # then the workers behind this one say that its Pods hold them up


async def run(operation: Operation, attempt: Attempt, *, is_wanted: bool = True) -> Outcome:
    """Go on with an operation from its stored stage; unless it `is_wanted`, give it up."""
    keeper = Keeper(operation, attempt)
    try:
        async with AsyncExitStack() as logins:
            work = Work(operation, attempt, keeper, logins)
            return await _Runner(work, keeper).run(is_wanted)
    except Superseded:
        return Outcome()
    except (Failure, ApiError):
        with suppress(ApiError, Superseded):
            await keeper.store()  # so that the next attempt need not repeat a finished stage
        raise


class _Runner:
    def __init__(self, work: Work, keeper: Keeper) -> None:
        self._work, self._keeper, self._operation = work, keeper, work.operation
        self._progress, self._seen = work.attempt.progress, work.seen
        self._failed: Conclusion | None = None  # if this very attempt has led to the undoing

    async def run(self, is_wanted: bool) -> Outcome:
        operation, keeper = self._operation, self._keeper
        if keeper.stage is not Stage.SETTLE:
            if not is_wanted:
                self._give_up(GivenUp())
            elif outcome := await self._reach_result():
                return outcome
        if keeper.disruption:
            await self._steps(operation.settle)
            await keeper.end()
        return Outcome()

    async def _reach_result(self) -> Outcome | None:
        """Conclude the operation. Return an outcome if its worker is not to return to service."""
        keeper = self._keeper
        try:
            if keeper.stage is Stage.HOLD and self._seen.is_drained:
                return await self._hold()
            if keeper.stage is not Stage.UNDO:
                return await self._conclude(await self._go_forward())
        except GivenUp as why:
            self._give_up(why)
        except Failure as failure:
            await self._respond(failure)
        if keeper.stage is Stage.UNDO:
            await self._undo()
        return None

    async def _go_forward(self) -> Conclusion:
        operation, keeper, work = self._operation, self._keeper, self._work
        if keeper.stage is not Stage.VERIFY:
            await self._progress.enter(operation.shown.first, operation.shown.state)
        while keeper.stage is not Stage.VERIFY:
            before = (
                (*operation.prepare, *operation.take_out) if work.notes.can_be_cancelled else ()
            )
            try:
                if conclusion := await self._steps((*before, *operation.change)):
                    return conclusion
                break
            except StartOver:
                if not work.handle.wants(operation.purpose):
                    raise GivenUp from None
        if operation.verify:
            keeper.defer(lambda record: records.moved(record, Stage.VERIFY))
        return await self._steps(operation.verify) or operation.succeeded(work)

    async def _conclude(self, conclusion: Conclusion) -> Outcome | None:
        if self._operation.rules.leaves:
            self._keeper.tell(conclusion)
            return Outcome(released=True)
        if self._operation.hold:
            self._keeper.conclude(conclusion, Stage.HOLD)
            await self._keeper.store()
            return await self._hold()
        self._keeper.conclude(conclusion, Stage.SETTLE)
        return None

    async def _hold(self) -> Outcome:
        await self._progress.enter(None)
        await self._steps(self._operation.hold)
        await self._keeper.store()
        return Outcome()

    async def _respond(self, failure: Failure) -> None:
        """Do what the table says about a failure. Raise it, if the attempt is to be repeated."""
        operation, keeper, work = self._operation, self._keeper, self._work
        response = failures.response_to(operation.kind_of(work, failure), keeper.stage)
        if response is Response.GIVE_BACK and self._has_tried_enough(failure):
            return await self._leave_unreached(failure)
        if response is Response.UNDO and operation.undo:
            telemetry.FAILURES.labels(operation.shown.reason).inc()
            keeper.stop(str(failure), harm=isinstance(failure, Harm))
            self._failed = operation.failed(work, failure)
            keeper.conclude(self._failed, Stage.UNDO)
            return await keeper.store()
        if response in (Response.STOP, Response.UNDO):
            keeper.stop()
        raise failure

    def _has_tried_enough(self, failure: Failure) -> bool:
        seen = self._seen
        is_down = not (seen.joined and seen.joined.ready)
        is_final = failure.reason.retry is not Retry.BACK_OFF
        tries = seen.node.status.failures_in(self._operation.shown.state) + 1
        return is_down or is_final or tries >= failures.TRIES

    async def _leave_unreached(self, failure: Failure) -> None:
        """Give back a worker that we cannot get into, so that its work surprises nobody later."""
        await self._progress.probed(probing.failed(self._seen, failure, self._work.now))
        if self._request():
            message = f"{self._operation.purpose} is given up: {failure}"
            given_up = Conclusion(Result.FAILED, message, event=Event.REQUEST_FAILED)
            self._keeper.conclude(given_up, Stage.SETTLE)
        else:
            self._give_up(GivenUp(str(failure), is_for_pods=False))

    def _give_up(self, why: GivenUp) -> None:
        """Give the worker back unchanged. Work that nobody has asked for is tried again later."""
        keeper, purpose, notes = self._keeper, self._operation.purpose, self._work.notes
        if not keeper.disruption:
            return
        if why.cause:
            delay = self._delay(why)
            keeper.defer(lambda record: record.with_delay(purpose, delay))
            keeper.conclude(Conclusion(Result.GIVEN_BACK, delay.cause), Stage.SETTLE)
        elif notes.stage is not Stage.PREPARE:
            unchanged = f", unchanged: its {purpose} {why.instead}"
            message = f"Back in service{'' if self._operation.hold else unchanged}."
            keeper.conclude(Conclusion(Result.CANCELLED, message), Stage.SETTLE)

    def _delay(self, why: GivenUp) -> Delay:
        key = self._seen.node.key
        until = self._work.now.replace(microsecond=0) + why.delay if why.delay else None
        if rollout := self._request():
            then = f"Once that is mended, go on with {remedies.command('rollout retry', rollout)}."
        else:
            again = (
                f"It is tried again at {timestamp(until)}. To try now" if until else "To try again"
            )
            force = f"; to go on regardless, run {remedies.force_drain(key)}"
            then = f"{again}, run {remedies.retry(key)}{force if why.is_for_pods else ''}."
        cause = f"{why.cause[:1500]} The worker stays in service. {then}"
        return Delay(self._operation.purpose, cause, until)

    def _request(self) -> Key | None:
        """Return the rollout by which a person has asked for this work."""
        handle = self._work.handle
        rollouts = map(handle.open_rollouts().get, handle.rollouts(self._operation.purpose))
        return next((each.key for each in rollouts if each and not each.record.automatic), None)

    async def _undo(self) -> None:
        operation, keeper, work = self._operation, self._keeper, self._work
        stop, entry = keeper.record.stop(operation.purpose), work.notes.entry
        stored = Conclusion(Result.FAILED, "")
        if entry and entry.result:
            stored = Conclusion(Result(entry.result), entry.message)
        try:
            if not self._failed:
                await self._progress.enter(StepName.ROLL_BACK, operation.shown.state)
            await self._steps(operation.undo)
        except Failure as failure:
            if operation.kind_of(work, failure) is not Kind.BROKEN:
                raise
            cause = (stop and stop.cause) or stored.message
            news = " ".join(s for s in re.split(r"(?<=\.) ", str(failure)) if s not in cause)
            if news and operation.brings and operation.brings.can_be_undone:
                news = f"Undoing that has failed too: {news}"
            said = filter(None, [cause, news, "It stays out of service."])
            raise work.failure(" ".join(said)) from None
        keeper.defer(records.undone)
        keeper.tell_later(self._failed or stored)
        keeper.use_up(names.FORCE_DRAIN)

    async def _steps(self, steps: Iterable[Step]) -> Conclusion | None:
        for step in steps:
            for passes in count(1):
                last, answer = await self._pass(step, is_main=True)
                if not isinstance(answer, Again):
                    break
                await self._wait(last, answer, passes)
            if isinstance(answer, Conclusion):
                return answer
        return None

    async def _pass(self, step: Step, *, is_main: bool) -> tuple[Step, Again | Conclusion | None]:
        """Ask what a step needs, and then the step. Return the last one asked, and its answer."""
        work = self._work
        for condition in step.conditions:
            if not await condition(work):
                return step, None
        for need in step.needs:
            last, answer = await self._pass(need, is_main=False)
            if answer:
                return last, answer
        if is_main and work.step != step.name:
            await self._show(step)
        work.handle.require_lead()
        self._keeper.require_own()
        work.step = step.name
        return step, await step.run(work)

    async def _wait(self, step: Step, again: Again, passes: int) -> None:
        work = self._work
        waited = await work.timer(step.name)
        if waited > again.limit:
            if isinstance(again.then, GivenUp) and not work.notes.can_be_cancelled:
                raise Failure(Reason.HOST_BUSY, again.message)  # it is not given back half-changed
            raise again.then
        if again.is_for_pods and waited > _BLOCKED_SECONDS and not work.notes.blocked:
            await work.note(blocked=True)
        await work.log_out()
        await self._show(step, again)
        await asyncio.sleep(
            backoff(passes, *_PAUSE_SECONDS) if again.pause is None else again.pause
        )

    async def _show(self, step: Step, again: Again | None = None) -> None:
        name, message = (again and again.shown) or step.shown, again.message if again else ""
        if name and name is not self._progress.step and self._keeper.stage is not Stage.HOLD:
            await self._progress.enter(name, show=not message)
        if message:
            is_undoing = self._keeper.stage is Stage.UNDO
            await self._progress.say(f"{_UNDOING} {message}" if is_undoing else message)
