"""The BKENode reconciler: observe, decide, report, act.

A reconcile talks only to the management cluster, and briefly. All that may be slow is an operation
in a task of its own, so that one node never holds back another.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import partial

from bke_operator import telemetry
from bke_operator.api import names
from bke_operator.api.base import Key
from bke_operator.api.errors import Failure
from bke_operator.api.node import BKENode, NodeStatus
from bke_operator.api.record import Purpose, Record, Stage
from bke_operator.api.staging import HistoryEntry
from bke_operator.api.states import Event, Reason, State, StepName
from bke_operator.controllers.context import Context
from bke_operator.controllers.engine import runner
from bke_operator.controllers.engine.attempt import Attempt, Outcome
from bke_operator.controllers.engine.handle import Handle
from bke_operator.controllers.manager import Reconciler
from bke_operator.controllers.node import requests, status
from bke_operator.controllers.node.decision import Action, Decision, decide, same_failure
from bke_operator.controllers.node.migration import migrate
from bke_operator.controllers.node.progress import StatusReporter
from bke_operator.controllers.operations import OPERATIONS, join, probe, release, try_out
from bke_operator.controllers.rollout import demand
from bke_operator.controllers.wait import Wait
from bke_operator.controllers.worker import asked, inputs, probing, proved
from bke_operator.controllers.worker.observation import Observation
from bke_operator.kube.client import ApiError
from bke_operator.kube.queue import Queue
from bke_operator.workload.connection import Workload

log = logging.getLogger(__name__)

Work = Callable[[Attempt], Awaitable[Outcome]]

_PLAIN_WORK: dict[Action, Work] = {
    Action.CHECK: join.check,
    Action.JOIN: join.join,
    Action.TRY_OUT: try_out.try_out,
    Action.PROBE: probe.probe,
    Action.RELEASE: release.release,
}
_PASSED = Wait("DryRun", "Dry run: the host passed all checks, and nothing was changed.")
_RECHECK_SECONDS = 15  # of a held deletion: nothing tells us when its CRD starts to terminate


@dataclass(frozen=True)
class _Running:
    decision: Decision
    uid: str
    inputs: str
    last: HistoryEntry | None  # in its record, when it began
    workload: Workload | None  # the connection that it works through
    progress: StatusReporter
    task: asyncio.Task[NodeStatus]


class NodeReconciler(Reconciler):
    def __init__(self, context: Context) -> None:
        self.queue = Queue("bkenode")
        self._context = context
        self._running: dict[Key, _Running] = {}
        self._passed: dict[Key, str] = {}  # the inputs of each node's successful dry run
        self._idle_since: dict[Key, dict[str, datetime]] = {}  # of each idle annotation

    def cluster_changed(self, key: Key) -> None:
        for node in self._context.inventory.by_cluster[key]:
            self.queue.add(node)

    def bkenode_changed(self, key: Key, old: BKENode | None, new: BKENode | None) -> None:
        self.queue.add(key)
        if old and not new:
            self._context.tasks.create_task(self._release_claims(old))

    def node_changed(self, bkenode: Key, cluster: Key) -> None:
        self.queue.add(bkenode)

    def wait_changed(self, bkenode: Key, cluster: Key) -> None:
        self.queue.add(bkenode)

    def demand_changed(self, bkenode: Key, cluster: Key) -> None:
        self.queue.add(bkenode)

    async def reconcile(self, key: Key) -> float | None:
        telemetry.subject.set(str(key))
        context, running = self._context, self._running.get(key)
        node = context.inventory.nodes.get(key)
        if not node or node.spec.is_control_plane:
            self._forget(key)
            return None

        seen = context.observe(node)
        if not node.lacks_record and await self._take_requests(seen):
            return 0
        if running and not running.task.done():
            workload = context.connection(node.cluster_key).workload
            outdated = running.inputs != inputs.of_work(seen) or running.workload is not workload
            if outdated or _is_pointless(running, seen):
                log.debug("stopping %s: its inputs have changed", running.decision.action.name)
                running.task.cancel()
            elif seen.joined:
                await running.progress.follow(seen.joined)
            return None  # its end brings us back

        if await migrate(context, seen):
            return 0
        if running and not running.task.cancelled() and running.uid == node.metadata.uid:
            seen = seen.with_status(running.task.result())
            if running.decision.action is Action.CHECK and not seen.node.status.last_failure:
                self._passed[key] = running.inputs
        if node.deleting:
            seen = replace(seen, orphaned=await context.is_orphaned(node))
        retry = names.RETRY in node.metadata.annotations and bool(seen.info or seen.out_of_reach)
        if retry:
            if await self._take_retry(seen):
                return 0
            seen = seen.with_status(status.for_retry(seen))

        decision = decide(seen)
        if decision.action is Action.CHECK and self._passed.get(key) == inputs.of_work(seen):
            decision = Decision(Action.WAIT, _PASSED)
        log.debug("decided: %s", decision.action.name)
        derived = status.derive(seen, decision)
        if derived != node.status and names.FINALIZER in node.metadata.finalizers:
            await context.store.write_node_status(node, derived)
            has_gone_down = node.status.state == State.READY and derived.state == State.NOT_READY
            if seen.cluster and has_gone_down:
                context.events.add(seen.cluster, Event.NOT_READY, "No longer Ready.", node)
        self._running.pop(key, None)  # only now is its outcome safe
        if retry:
            await context.store.annotate(node, {names.RETRY: None})
        return self._act(seen.with_status(derived), decision)

    async def _take_retry(self, seen: Observation) -> bool:
        """Store what a retry changes in the record. Return whether that took a write."""
        node = seen.node
        self._passed.pop(node.key, None)
        if (record := requests.retried(seen)) == node.record:
            return False
        # With a failure in the status, the annotation stays until that is cleared too.
        await self._write_record(node, record, [] if node.status.last_failure else [names.RETRY])
        return True

    async def _take_requests(self, seen: Observation) -> bool:
        """Store skips and cancels, and remove their annotations. Return whether it wrote."""
        node, before = seen.node, self._idle_since.pop(seen.node.key, {})
        if asked.cancelled(node):
            inventory = self._context.inventory
            await inventory.rollouts.refresh()  # the cancel may have overtaken its request
            seen = replace(seen, rollouts=inventory.rollouts_of(node.cluster_key))
        if idle := {name: before.get(name, seen.now) for name in requests.idle(seen)}:
            self._idle_since[node.key] = idle
            self.queue.add_after(node.key, _RECHECK_SECONDS)
        limit = seen.now - timedelta(seconds=requests.IDLE_SECONDS)
        intake = requests.take(seen, {name for name, since in idle.items() if since <= limit})
        if not intake.taken and intake.record == node.record:
            return False
        await self._write_record(node, intake.record, intake.taken)
        for text in intake.complaints if seen.cluster else ():
            assert seen.cluster
            self._context.events.add(seen.cluster, Event.REQUEST_FAILED, text, node)
        return True

    async def _write_record(self, node: BKENode, record: Record, taken: list[str]) -> None:
        annotations: dict[str, str | None] = dict.fromkeys(taken)
        if record != node.record:
            annotations[names.NODE_RECORD] = str(record)
        await self._context.store.patch(node, {"annotations": annotations}, exact=True)

    def _act(self, seen: Observation, decision: Decision) -> float | None:
        context, node, action = self._context, seen.node, decision.action
        if work := _work_for(decision):
            began = inputs.of_work(seen)
            if inputs.of_work(context.observe(context.store.latest(node))) != began:
                return 0  # they changed while the status was written
            workload = context.connection(node.cluster_key).workload
            progress = StatusReporter(context, seen, decision, same_failure(seen, decision))
            if action is Action.JOIN and not node.spec.adopt:
                seen = proved.for_join(seen, context.ledger(node.cluster_key).unproved())
            attempt = Attempt(seen, progress, Handle(context, node), workload)
            task = context.tasks.create_task(_run(work, attempt, progress))
            task.add_done_callback(lambda _: self.queue.add(node.key))
            self._running[node.key] = _Running(
                decision, node.metadata.uid, began, node.record.past.last, workload, progress, task
            )
            return None
        delays: list[float] = [_RECHECK_SECONDS] if node.deleting else []
        if action is Action.FOLLOW and (next_probe := probing.next_probe(seen)):
            delays.append(next_probe)
        delays += [
            (each.until - seen.now).total_seconds() for each in demand.delays(seen) if each.until
        ]
        failure = node.status.last_failure
        if action is Action.BACK_OFF and failure and failure.next_try:
            due = (datetime.fromisoformat(failure.next_try) - context.now()).total_seconds()
            return min([*delays, due if due > 0 else _RECHECK_SECONDS])
        return min(delays, default=None)

    def _forget(self, key: Key) -> None:
        self._passed.pop(key, None)
        self._idle_since.pop(key, None)
        if running := self._running.pop(key, None):
            running.task.cancel()

    async def _release_claims(self, node: BKENode) -> None:
        with suppress(ApiError):  # then they lapse by themselves
            await self._context.claims.release_gone(node)


def _work_for(decision: Decision) -> Work | None:
    if decision.purpose:
        is_wanted = decision.action is Action.OPERATE
        return partial(runner.run, OPERATIONS[decision.purpose], is_wanted=is_wanted)
    return _PLAIN_WORK.get(decision.action)


def _is_pointless(running: _Running, seen: Observation) -> bool:
    """Tell whether work that is running has been overtaken by events."""
    decision, disruption = running.decision, seen.node.record.disruption
    if decision.action is Action.TRY_OUT:
        return bool(disruption) or not (seen.joined and seen.joined.ready)
    if decision.action is Action.PROBE:  # one that hangs must hold up neither status nor work
        ready = seen.node.ready_condition
        has_flipped = not seen.joined or not ready or seen.joined.ready != (ready.status == "True")
        return has_flipped or bool(
            disruption and disruption.stage is Stage.PREPARE and decide(seen).purpose
        )
    if not decision.purpose or OPERATIONS[decision.purpose].rules.leaves:
        return False
    if not disruption:  # it has just ended it; or else its grant was taken back before the drain
        is_preparing = running.progress.step in (StepName.CHECK, StepName.FETCH, StepName.UPLOAD)
        return is_preparing and seen.node.record.past.last == running.last
    if disruption.purpose is not decision.purpose:
        return disruption.interrupted is not None or disruption.purpose is Purpose.REMOVE
    is_withdrawn = disruption.can_be_cancelled and not demand.wants(seen, decision.purpose)
    return is_withdrawn and decision.action is Action.OPERATE


async def _run(work: Work, attempt: Attempt, progress: StatusReporter) -> NodeStatus:
    try:
        outcome = await work(attempt)
        kept = await progress.succeeded(outcome.events, outcome.joined, outcome.host)
        if outcome.released:
            await attempt.handle.let_go()
        return kept
    except Failure as error:
        failure = error
    except ApiError as error:
        failure = Failure(Reason.API_ERROR, f"A request failed, and will be repeated: {error}")
    except Exception as error:
        log.exception("unexpected error")
        message = f"Unexpected {type(error).__name__}; the operator's log has the details."
        failure = Failure(Reason.INTERNAL_ERROR, message)
    return progress.failed(failure)
