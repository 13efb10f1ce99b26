"""All that a step may see and do."""

from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from dataclasses import replace
from datetime import datetime
from typing import Any, TypeVar, cast

from bke_operator.api import names
from bke_operator.api.cluster import ClusterSpec
from bke_operator.api.errors import Failure
from bke_operator.api.record import Disruption, Stage
from bke_operator.api.states import Event
from bke_operator.controllers.engine import records
from bke_operator.controllers.engine.attempt import Attempt
from bke_operator.controllers.engine.keeper import Change, Keeper
from bke_operator.controllers.engine.operation import Operation
from bke_operator.controllers.proof.watch import Cohort
from bke_operator.provisioners.host import Host
from bke_operator.workload.connection import Workload
from bke_operator.workload.nodes import Node

T = TypeVar("T")


class StartOver(Exception):
    """The host is as it was before the commit, so the operation begins again from the top."""


class Work:
    """One attempt at an operation, as its steps see it."""

    def __init__(
        self, operation: Operation, attempt: Attempt, keeper: Keeper, logins: AsyncExitStack
    ) -> None:
        self.operation, self.attempt, self.seen = operation, attempt, attempt.seen
        self.handle, self._keeper, self._logins = attempt.handle, keeper, logins
        self.step = ""  # the name of the one that runs
        self._host: Host | None = None
        self._known: dict[object, object] = {}

    @property
    def workload(self) -> Workload:
        return self.attempt.workload

    @property
    def spec(self) -> ClusterSpec:
        """The cluster's spec, as it is by now: limits, gates and rules hold for work under way."""
        return self.handle.cluster

    @property
    def node(self) -> Node | None:
        """Its Node from the cache, if that is ours."""
        node = self.workload.nodes.cached(self.attempt.node_name)
        return node if node and node.owner == self.seen.owner else None

    async def live_node(self) -> Node | None:
        node = await self.workload.nodes.live(self.attempt.node_name)
        return node if node and node.owner == self.seen.owner else None

    @property
    def now(self) -> datetime:
        return self.handle.now()

    @property
    def notes(self) -> Disruption:
        """What the steps have noted so far."""
        return self._keeper.disruption or Disruption(self.operation.purpose, Stage.PREPARE)

    @property
    def cohort(self) -> Cohort:
        """The other workers that have the change which this brings."""
        return self.handle.cohort(self.workload, self._keeper.change)

    @property
    def own_cohort(self) -> Cohort:
        """The workers that have the change, once this one has it too."""
        own = records.probation(self.notes, self._keeper.change[1], (), None)
        return replace(self.cohort, own=(self.handle.member(), own))

    @property
    def has_grant(self) -> bool:
        return bool(self._keeper.disruption)

    @property
    def is_forced(self) -> bool:
        return self.handle.latest.metadata.flag(names.FORCE_DRAIN)

    @property
    def waited(self) -> float:
        """The seconds since this step first had to wait, in this attempt or an earlier one."""
        return self._since(self.step)

    async def timer(self, name: str) -> float:
        """Return for how long something has been waited for, across restarts."""
        if name not in self.notes.waiting and self.has_grant:
            await self.note(waiting={**self.notes.waiting, name: self.now})
        return self._since(name)

    async def host(self) -> Host:
        """Return the host, and log in if this is the first step that needs it."""
        self._host = self._host or await self._logins.enter_async_context(self.attempt.host())
        return self._host

    async def log_out(self) -> None:
        """Log out before a wait, since only so many hosts are logged in to at once."""
        if self._host:
            await self._host.disconnect()

    async def once(self, find: Callable[["Work"], Awaitable[T]]) -> T:
        """Call this only once in an attempt, so that several steps can use what it finds."""
        if find not in self._known:
            self._known[find] = await find(self)
        return cast(T, self._known[find])

    def known(self, find: Callable[["Work"], Awaitable[T]]) -> T | None:
        return cast(T | None, self._known.get(find))

    def forget(self, *finds: object) -> None:
        """Have `once` call these again."""
        self._known = {k: v for k, v in self._known.items() if k not in finds}

    async def note(self, **notes: Any) -> None:
        """Store something before acting on it, so that the next attempt knows."""
        await self._keeper.store(lambda record: record.with_disruption(**notes))

    def note_later(self, **notes: Any) -> None:
        """Note something that a crash may lose. It goes along with the next write."""
        self._keeper.defer(lambda record: record.with_disruption(**notes))

    def use_force(self) -> None:
        """Have the next write remove `force-drain`, which has now served."""
        self._keeper.use_up(names.FORCE_DRAIN)

    async def flush(self) -> None:
        await self._keeper.store()

    async def begin(self, *, asks_budget: bool = True, **notes: Any) -> None:
        """Take the worker's turn, or raise GivenUp."""
        await self._keeper.begin(asks_budget=asks_budget, **notes)

    async def commit(self, learned: Change = lambda record: record, /, **notes: Any) -> None:
        """Store that the host is about to change, or raise GivenUp if a cancel came first."""
        await self._keeper.commit(self.step, learned, **notes)

    async def retract(self, **notes: Any) -> None:
        """Note that this step left the host as it was. After the first, a cancel works again."""
        if self.step != self.operation.change[0].name:
            return await self.note(**notes)
        await self._keeper.store(
            lambda record: records.moved(record, Stage.TAKE_OUT, rollouts=None, **notes)
        )
        self._known, self.seen = {}, replace(self.seen, found=self.node)
        raise StartOver

    def announce(self, text: str, event: Event | None = None) -> None:
        """Tell that the operation's main part begins, or of another `event`."""
        if event := event or self.operation.shown.began:
            self.attempt.progress.announce(event, text)

    def failure(self, message: str) -> Failure:
        """Make a failure of the operation itself."""
        return Failure(self.operation.shown.reason, message)

    def _since(self, name: str) -> float:
        since = self.notes.waiting.get(name)
        return (self.now - since).total_seconds() if since else 0
