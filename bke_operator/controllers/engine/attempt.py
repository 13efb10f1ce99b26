"""What any work on a worker is given, and what it returns."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from typing import Protocol

from bke_operator.api.cluster import ClusterSpec
from bke_operator.api.hooks import Hook
from bke_operator.api.states import Event, State, StepName
from bke_operator.api.upkeep import Evidence, HostStatus
from bke_operator.controllers.engine.handle import Handle
from bke_operator.controllers.worker.observation import Observation
from bke_operator.kube.client import ApiError
from bke_operator.provisioners import hooks
from bke_operator.provisioners.host import Host, LoginFailure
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

    async def run_hooks(self, host: Host, step: StepName, given: Sequence[Hook]) -> None:
        """Run the hooks of a join or a reset, and then BKE's own scripts for that stage."""

        async def logged_in() -> Host:
            return host

        site = _SITE_STAGES.get(step, "") if self.spec.user_system_scripts else ""
        own = [hook for hook in given if hook.is_for(self.seen.labels)]
        if own or site:
            await self.progress.enter(step)
        for hook in own:
            await self.run_hook(logged_in, step, hook)
        for script in (
            await self.seen.provisioner.site_scripts(self.seen.node, site) if site else ()
        ):
            self.handle.require_lead()
            await host.run_hook(step, script)

    async def run_hook(
        self, host: Callable[[], Awaitable[Host]], step: StepName, hook: Hook
    ) -> None:
        """Run one hook. Only a script has the `host` logged in to."""
        provisioner, node = self.seen.provisioner, self.handle.latest
        self.handle.require_lead()
        if not hook.http:
            script = await provisioner.script(node, hook)
            await (await host()).run_hook(step, script)
        elif provisioner.calls(node, hook):
            await hooks.call(hook, node, await self.handle.secret(hook.http.credentials_secret_ref))
