"""What any work on a worker is given, and what it returns."""

from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from typing import Protocol

from bke_operator.api.cluster import ClusterSpec, Hook
from bke_operator.api.states import Event, State, StepName
from bke_operator.api.upkeep import Evidence, HostStatus
from bke_operator.controllers.engine.handle import Handle
from bke_operator.controllers.worker.observation import Observation
from bke_operator.kube.client import ApiError
from bke_operator.provisioners.host import Facts, Host, LoginFailure
from bke_operator.workload.connection import Workload
from bke_operator.workload.nodes import Node

_SITE_STAGES = {StepName.PRE_JOIN: "preprocess", StepName.POST_JOIN: "postprocess"}


class Reporter(Protocol):
    """How an attempt tells of its progress. `node/progress.py` makes a status of that."""

    @property
    def step(self) -> StepName | None: ...

    async def enter(
        self, step: StepName | None, state: State | None = None, *, show: bool = True
    ) -> None: ...

    async def say(self, message: str) -> None: ...

    async def probed(self, host: HostStatus) -> None: ...

    async def keep(self, evidence: Evidence) -> None: ...

    def warn(self, warnings: Iterable[str]) -> None: ...

    def announce(self, event: Event, text: str) -> None: ...

    def conclude(self, event: Event, text: str) -> None: ...


@dataclass(frozen=True)
class Outcome:
    events: Sequence[tuple[Event, str]] = ()
    joined: Node | None = None
    host: HostStatus | None = None  # what it said
    released: bool = False  # the BKENode may go


@dataclass(frozen=True)
class Attempt:
    """One try at an operation."""

    seen: Observation  # the plan, which never changes
    progress: Reporter
    handle: Handle
    connection: Workload | None  # None while the workload cluster is out of reach

    @property
    def workload(self) -> Workload:
        assert self.connection
        return self.connection

    @property
    def node_name(self) -> str:
        return self.handle.latest.node_name

    @property
    def spec(self) -> ClusterSpec:
        assert self.seen.cluster
        return self.seen.cluster.spec

    @asynccontextmanager
    async def host(self) -> AsyncIterator[Host]:
        """Log in. A host key is pinned on first contact, also if the login then fails."""
        seen, workload = self.seen, self.workload
        plan = replace(seen.plan(workload.target(self.spec)), node=self.handle.latest)
        async with seen.provisioner.open(plan, workload.nodes, seen.metadata) as host:
            try:
                await self.handle.annotate(await host.connect())
            except LoginFailure as failure:
                with suppress(ApiError):
                    await self.handle.annotate(failure.pins)
                raise
            yield host

    async def run_hooks(
        self, host: Host, facts: Facts, step: StepName, hooks: Sequence[Hook]
    ) -> None:
        site = _SITE_STAGES.get(step, "") if self.spec.user_system_scripts else ""
        if hooks or site:
            await self.progress.enter(step)
            node = self.handle.latest
            for script in await self.seen.provisioner.scripts(node, hooks, site):
                self.handle.require_lead()
                await host.run_hook(facts, step, script)
