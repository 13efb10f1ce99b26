"""How an operation tells of its steps. While it runs, this alone writes the node's status."""

import asyncio
import logging
import time
from collections.abc import Iterable
from dataclasses import replace

from bke_operator import telemetry
from bke_operator.api import names
from bke_operator.api.base import timestamp
from bke_operator.api.errors import Failure
from bke_operator.api.node import LastFailure, NodeStatus
from bke_operator.api.states import Event, Reason, State, StepName
from bke_operator.api.upkeep import Evidence, HostStatus
from bke_operator.controllers.context import Context
from bke_operator.controllers.node import status
from bke_operator.controllers.node.decision import Action, Decision
from bke_operator.controllers.operations import OPERATIONS
from bke_operator.controllers.worker.observation import Observation
from bke_operator.workload.nodes import Node

log = logging.getLogger(__name__)

_DOING = {
    StepName.POWER_ON: "Switching the host on, and waiting for it.",
    StepName.CHECK: "Logging in and checking the host.",
    StepName.FETCH: "Fetching and verifying the files.",
    StepName.UPLOAD: "Sending the files to the host.",
    StepName.INSTALL: "Installing containerd and the kubelet.",
    StepName.PROFILES: "Applying its profiles.",
    StepName.PRE_JOIN: "Running the preJoin hooks.",
    StepName.PULL: "Pulling the pause image.",
    StepName.JOIN: "Joining the cluster.",
    StepName.REGISTER: "Waiting for the kubelet to register its Node.",
    StepName.SANDBOX: "Starting a container from the pause image.",
    StepName.POST_JOIN: "Running the postJoin hooks.",
    StepName.PRE_DRAIN: "Running the preDrain hooks.",
    StepName.POST_RETURN: "Running the postReturn hooks.",
    StepName.DRAIN: "Draining the Node.",
    StepName.DETACH: "Waiting for volumes to detach.",
    StepName.PRE_RESET: "Running the preReset hooks.",
    StepName.RESET: "Resetting the host.",
    StepName.DELETE_NODE: "Deleting the Node.",
    StepName.POWER_OFF: "Switching the host off.",
    StepName.UPGRADE: "Upgrading the kubelet.",
    StepName.UPDATE: "Replacing the files that differ.",
    StepName.PATCH: "Installing the updates of its packages.",
    StepName.ROLL_BACK: "Putting the previous files back.",
    StepName.RESTART: "Restarting containerd and the kubelet.",
    StepName.FENCE: "The host is off. Waiting for its Pods and volumes to move.",
    StepName.REBOOT: "Rebooting the host.",
    StepName.BOOT: "Waiting for the host and its Node to come back.",
    StepName.PROVE: "Starting a Pod, and trying its network, names and pulls.",
    StepName.RECOVER: "Checking that the workloads are as available as before.",
    None: "It is drained. Checking that its Pods run elsewhere.",
}
_EVIDENCE_KEPT = 3
_ORDER = list(StepName)
_FAILURE_EVENTS = {  # of the work that the engine does not run
    State.INITIALIZING: (Event.ENV_NOT_READY, Event.JOIN_FAILED),
    State.BOOTSTRAPPING: (Event.JOIN_FAILED,),
    State.DELETING: (Event.DELETE_FAILED,),
}


class StatusReporter:
    def __init__(
        self, context: Context, seen: Observation, decision: Decision, repeats: LastFailure | None
    ) -> None:
        """Begin an attempt. `repeats` is the failure that it tries, on its own, to get past."""
        self._context, self._seen, self._repeats = context, seen, repeats
        self._shown, self._warnings = seen.node.status, seen.node.status.warnings
        self._state, self._failures = decision.states[0], self._shown.failures_in(*decision.states)
        self._own = OPERATIONS[decision.purpose].shown if decision.purpose else None
        first = StepName.PROVE if decision.action is Action.TRY_OUT else StepName.CHECK
        self._step: StepName | None = self._own.first if self._own else first
        self._message, self._writing = "", asyncio.Lock()
        self._began: float | None = None
        self._seconds: dict[str, float] = {}
        # Until it gets further than last time, the failure stays on show and nothing flickers.
        self._quiet = bool(repeats and not Reason(repeats.reason).is_delay)

    @property
    def step(self) -> StepName | None:
        return self._step

    async def enter(
        self, step: StepName | None, state: State | None = None, *, show: bool = True
    ) -> None:
        """Begin a step; None is a wait that holds up nothing on this worker.

        A step that is over in no time is not worth showing, which costs a write.
        """
        self._context.store.require_lead()
        self._end_step()
        is_new_state = state is not None and (state is not self._state or not self._seconds)
        self._state, self._step, self._began = state or self._state, step, time.monotonic()
        log.debug("step %s", step)
        if self._repeats and self._repeats.step in _ORDER[: _ORDER.index(step or StepName.RECOVER)]:
            self._quiet = False
        provisioner = self._seen.provisioner
        takes_time = not provisioner.instant or step in (StepName.RECOVER, None)
        ends_a_wait = self._message not in ("", *_DOING.values())
        if not self._quiet and (is_new_state or (show and (takes_time or ends_a_wait))):
            await self.say(_DOING[step])
        if is_new_state:
            await provisioner.entering(self._seen.node, self._state)

    async def say(self, message: str) -> None:
        async with self._writing:
            self._message = message
            await self._write(status.working(self._now(), self._state, self._step or "", message))

    async def follow(self, node: Node) -> None:
        """Keep the Ready condition true to the Node, however long a step takes."""
        if (
            (began := self._seen.joined)
            and began.ready != node.ready
            and not self._seen.node.deleting
        ):
            self._seen = replace(self._seen, found=replace(began, ready=node.ready))
            if self._message:
                await self.say(self._message)

    async def probed(self, host: HostStatus) -> None:
        """Store what the host has said at once, so that it outlasts this attempt."""
        async with self._writing:
            await self._write(self._shown.model_copy(update={"host": host}))

    async def keep(self, evidence: Evidence) -> None:
        async with self._writing:
            kept = (*self._shown.evidence, evidence)[-_EVIDENCE_KEPT:]
            await self._write(self._shown.model_copy(update={"evidence": kept}))

    def warn(self, warnings: Iterable[str]) -> None:
        self._warnings = tuple(warnings)

    def announce(self, event: Event, text: str) -> None:
        if not self._quiet and self._seen.cluster:
            log.info("%s", text)
            self._context.events.add(self._seen.cluster, event, text, self._seen.node)

    def conclude(self, event: Event, text: str) -> None:
        """Announce how the work has ended, even if this attempt has only repeated another."""
        self._quiet = False
        self.announce(event, text)

    async def succeeded(
        self, events: Iterable[tuple[Event, str]], joined: Node | None, host: HostStatus | None
    ) -> NodeStatus:
        """Return what the next status has to keep of this attempt, as `failed` does."""
        self._end_step()
        if joined:  # every join shows NotReady, even if its Node has been quicker than we were
            seen, pinned = self._now(), self._context.store.latest(self._seen.node).metadata
            seen = replace(seen, node=seen.node.model_copy(update={"metadata": pinned}))
            await self._write(status.just_joined(seen, joined))
        for event, text in events:
            self.conclude(event, text)
        kept = self._now().node.status if self._seconds else self._shown  # a probe has no steps
        last = None if joined else host or kept.host
        return kept.model_copy(update={"last_failure": None, "retry_count": 0, "host": last})

    def failed(self, failure: Failure) -> NodeStatus:
        self._end_step()
        log.warning("%s in step %s: %s", failure.reason, self._step, failure)
        telemetry.FAILURES.labels(failure.reason).inc()
        seen = self._now()
        is_news = not self._repeats or self._repeats.reason != failure.reason
        if is_news and seen.cluster and not failure.reason.is_delay:
            events = [self._own.failed] if self._own else _FAILURE_EVENTS.get(self._state, ())
            for event in filter(None, events):
                self._context.events.add(seen.cluster, event, str(failure), seen.node)
        return status.with_failure(seen, failure, self._state, self._step or StepName.RECOVER)

    async def _write(self, new: NodeStatus) -> None:
        if new != self._shown:
            await self._context.store.write_node_status(self._seen.node, new)
            self._shown = new

    def _now(self) -> Observation:
        """Return what the attempt began with, and its progress since."""
        progress = {
            "started_at": timestamp(self._seen.now),
            "step_seconds": dict(self._seconds),
            "warnings": self._warnings,
            "retry_count": self._failures,
        }
        node = self._seen.node
        record = self._context.store.latest(node).metadata.annotations.get(names.NODE_RECORD, "{}")
        annotations = node.metadata.annotations | {names.NODE_RECORD: record}
        now = {
            "metadata": node.metadata.model_copy(update={"annotations": annotations}),
            "status": self._shown.model_copy(update=progress),
        }
        return replace(self._seen, node=node.model_copy(update=now), now=self._context.now())

    def _end_step(self) -> None:
        if self._began is not None and self._step:
            seconds, self._began = time.monotonic() - self._began, None
            self._seconds[self._step] = round(self._seconds.get(self._step, 0) + seconds, 2)
            telemetry.STEP_SECONDS.labels(self._step).observe(seconds)
