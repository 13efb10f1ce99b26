"""Keeping the record of the disruption that an attempt works on.

What has to be known after a crash is stored before it is acted on. All else is deferred, and goes
along with the next write, so that a worker which waits for nothing costs few writes.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from bke_operator import telemetry
from bke_operator.api import names
from bke_operator.api.record import Disruption, Purpose, Record, Result, Stage, Stop, Verdict
from bke_operator.api.states import Event
from bke_operator.controllers.engine import records
from bke_operator.controllers.engine.attempt import Attempt
from bke_operator.controllers.engine.operation import Conclusion, GivenUp, Operation

Change = Callable[[Record], Record]

_WAYS_OUT = {
    names.FORCE_DRAIN: ("ForceDrain", "No Pod, budget or workload was waited for."),
    names.ABANDON_HOST: ("AbandonHost", "The host was given up."),
}
_EVENTS = {
    Result.UNCHANGED: Event.NOT_UPDATED,
    Result.REFUSED: Event.NOT_UPDATED,
    Result.GIVEN_BACK: Event.GIVEN_BACK,
    Result.CANCELLED: Event.IN_SERVICE,
}


class Superseded(Exception):
    """The grant has been taken back, or other work has interrupted this."""


class Keeper:
    def __init__(self, operation: Operation, attempt: Attempt) -> None:
        self._operation, self._attempt, self._handle = operation, attempt, attempt.handle
        self._deferred: list[Change] = []
        self._spent: set[str] = set()
        self._untold: Conclusion | None = None
        self._view: tuple[Record | None, Record] = None, Record()  # as stored, and as deferred
        self._has_begun = bool(self.disruption)

    @property
    def record(self) -> Record:
        """The worker's record, with all that is deferred."""
        stored = self._handle.record
        if stored is not self._view[0]:
            self._view = stored, self._with_deferred(stored)
        return self._view[1]

    @property
    def disruption(self) -> Disruption | None:
        return self._own(self.record)

    @property
    def stage(self) -> Stage:
        return disruption.stage if (disruption := self.disruption) else Stage.PREPARE

    def require_own(self) -> None:
        """Raise if its disruption has ended, as by a write of an attempt that was cancelled."""
        if self._has_begun and not self.disruption:
            raise Superseded

    def defer(self, change: Change) -> None:
        self._deferred.append(change)
        self._view = None, Record()

    def use_up(self, *annotations: str) -> None:
        """Have the next write remove these ways out, since each serves one occasion.

        A worker leaves only once, however often that is tried.
        """
        if not self._handle.latest.deleting:
            self._spent.update(annotations)
        elif not self._operation.rules.leaves:
            self._spent.update({*annotations} - {names.ABANDON_HOST})

    async def store(self, change: Change = lambda record: record) -> None:
        """Write this change, and all that is deferred, by a compare-and-swap."""
        metadata, now = self._handle.latest.metadata, self._handle.now()
        spent = sorted(self._spent & metadata.annotations.keys())

        def whole(record: Record) -> Record:
            if self._has_begun and not self._own(record):
                raise Superseded
            record = change(self._with_deferred(record))
            for name in filter(metadata.flag, spent):
                what, message = _WAYS_OUT[name]
                record = records.overridden(
                    record, what, metadata.signer(name), now, message=message
                )
            return record

        self._has_begun = bool(self._own(await self._handle.change(whole, dict.fromkeys(spent))))
        self._deferred, self._spent, self._view = [], set(), (None, Record())
        if conclusion := self._untold:
            self._untold = None
            self.tell(conclusion)

    async def begin(self, *, asks_budget: bool, **notes: Any) -> None:
        """Take the worker's turn. No two workers of a cluster do that at the same moment."""
        operation, handle = self._operation, self._handle

        def begun(record: Record) -> Record:
            if asks_budget and not (self._own(record) and handle.may_begin(operation.purpose)):
                raise GivenUp
            return records.moved(self._granted(record), Stage.TAKE_OUT, **notes)

        if not asks_budget:
            return await self.store(begun)
        async with handle.taking_turn():
            return await self.store(begun)

    async def commit(self, step: str, learned: Change, /, **notes: Any) -> None:
        """Store that a step is about to change the host. A cancel that came first wins."""
        operation, handle = self._operation, self._handle

        def committed(record: Record) -> Record:
            stage = Stage.UNDO if self.stage is Stage.UNDO else Stage.CHANGE
            record = self._granted(learned(record))
            assert record.disruption
            if record.disruption.can_be_cancelled:
                if not (operation.rules.leaves or handle.wants(operation.purpose)):
                    raise GivenUp
                record = record.with_disruption(rollouts=handle.rollouts(operation.purpose))
            return records.moved(record, stage, waiting={step: handle.now()}, **notes)

        if self.stage is not Stage.CHANGE:
            self.use_up(names.FORCE_DRAIN)
        try:
            await self.store(committed)
        finally:
            self._spent.clear()

    @property
    def change(self) -> tuple[Purpose, str]:
        """What this brings. The specs may have been corrected since it was committed."""
        delivery, disruption = self._operation.brings, self.disruption
        tried = delivery and disruption and delivery.tried(disruption)
        return self._operation.purpose, tried or (
            delivery.on_worker(self._attempt.seen) if delivery else ""
        )

    def stop(self, cause: str = "", *, harm: bool = False) -> None:
        """Keep this change from every other worker; and with a `cause`, from this one too."""
        purpose, inputs = self.change
        if not (self._operation.brings and self.disruption):
            return
        # It stays failed in earlier rollouts, or two that differ would try it by turns for ever.
        earlier, still_open = self.record.stop(purpose), self._handle.open_rollouts()
        failed = [each for each in earlier.rollouts if each in still_open] if earlier else []
        rollouts = tuple(dict.fromkeys((*self._handle.rollouts(purpose), *failed)))
        stop = Stop(purpose, inputs, cause[:2000], rollouts, harm)
        if cause or not earlier:
            self.defer(lambda record: record.with_stop(purpose, stop))

    def conclude(self, conclusion: Conclusion, stage: Stage) -> None:
        """Note the result, and move on to a stage that follows it."""
        purpose, result, disruption = self._operation.purpose, conclusion.result, self.disruption
        assert disruption
        answered = disruption.rollouts
        if answered is None:
            answered = self._handle.rollouts(purpose)
        verdicts, still_open = self._verdicts(conclusion, answered), self._handle.open_rollouts()
        is_known = result is Result.CANCELLED and disruption.entry and disruption.entry.result
        message, delivery, (_, inputs) = (
            conclusion.message[:300],
            self._operation.brings,
            self.change,
        )
        if result is Result.SUCCEEDED:
            message = f"{message} {disruption.left_out}".rstrip()

        def concluded(record: Record) -> Record:
            if result is Result.SUCCEEDED:
                record = records.with_proof(record, disruption)
            if result is Result.SUCCEEDED and delivery and disruption.changed_at:
                before = record.host if delivery.can_be_undone else None
                probation = records.probation(disruption, inputs, answered, before)
                record = record.with_probation(purpose, probation)
            record = records.moved(conclusion.learned(record), stage, rollouts=answered)
            if not is_known:  # a cancel does not hide what came before it
                fields = {"result": result.value, "message": message[:900]}
                record = record.with_disruption(entry=records.entry_with(disruption, **fields))
            if result.is_success or result is Result.REFUSED:
                record = record.with_stop(purpose, None).with_delay(purpose, None)
            kept = {name: each for name, each in record.verdicts.items() if name in still_open}
            return replace(record, verdicts=kept | verdicts)

        self.defer(concluded)
        if disruption.stage is not Stage.PREPARE:
            self.use_up(*_WAYS_OUT)
        if stage is not Stage.UNDO:
            self._untold = conclusion

    def tell(self, conclusion: Conclusion) -> None:
        """Show a result as an event and in the metrics."""
        operation, result = self._operation, conclusion.result
        own = operation.shown.succeeded if result is Result.SUCCEEDED else operation.shown.failed
        telemetry.RESULTS.labels(operation.purpose, result).inc()
        if operation.rules.leaves and result is Result.SUCCEEDED:  # no status is left to take it
            notes = self.disruption or Disruption(operation.purpose, Stage.SETTLE)
            began = self._handle.latest.metadata.deletion_timestamp or ""
            told = {"reason": "Deleted", "result": result.value, "message": conclusion.message}
            entry = records.entry_with(notes, started_at=began, **told)
            telemetry.audit(entry.whole(self._handle.latest.key))
        if event := conclusion.event or _EVENTS.get(result, own):
            self._attempt.progress.conclude(event, conclusion.message)

    def tell_later(self, conclusion: Conclusion) -> None:
        self._untold = conclusion

    async def end(self) -> None:
        if (disruption := self.disruption) and disruption.baseline is not None:
            self.use_up(*_WAYS_OUT)
        await self.store(lambda record: records.ended(record, self._handle.now()))

    def _verdicts(self, conclusion: Conclusion, answered: tuple[str, ...]) -> dict[str, Verdict]:
        """Answer the rollouts. A stop or a cancel answers by itself, and a policy asks again."""
        result, still_open = conclusion.result, self._handle.open_rollouts()
        is_stop = not result.is_success and self.stage in (Stage.CHANGE, Stage.VERIFY)
        if conclusion.is_partial or is_stop or result is Result.CANCELLED:
            return {}
        cause = "" if result.is_success else conclusion.message[:800]
        verdict = Verdict(self._operation.purpose, result, cause)
        for_all = result.is_success or result is Result.REFUSED
        rollouts = filter(None, map(still_open.get, answered))
        return {each.id: verdict for each in rollouts if for_all or not each.record.automatic}

    def _granted(self, record: Record) -> Record:
        """Add a disruption to the record of a worker that leaves without a turn."""
        operation = self._operation
        return records.granted(record, operation.purpose, operation.rules, self._handle.now())

    def _own(self, record: Record) -> Disruption | None:
        disruption = record.disruption
        return disruption if disruption and disruption.purpose is self._operation.purpose else None

    def _with_deferred(self, record: Record) -> Record:
        for change in self._deferred if self._own(record) else ():
            record = change(record)
        return record
