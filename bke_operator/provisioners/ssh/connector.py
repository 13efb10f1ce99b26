"""Opening real hosts. They share one limit on logins, and one store of files."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager

from bke_operator.artifacts import ArtifactStore
from bke_operator.provisioners import hooks
from bke_operator.provisioners.host import Host
from bke_operator.provisioners.plan import Plan, Site
from bke_operator.provisioners.ssh.files.distributor import Distributor
from bke_operator.provisioners.ssh.host import RealHost
from bke_operator.provisioners.ssh.runner import Runner
from bke_operator.provisioners.ssh.transport.dialer import Dialer
from bke_operator.provisioners.ssh.transport.login import Login
from bke_operator.provisioners.ssh.transport.session import Session

HOSTS_AT_ONCE = 50


class Connector:
    def __init__(self, store: ArtifactStore) -> None:
        self._distributor, self._dialer = Distributor(store), Dialer()
        self._slots = asyncio.Semaphore(HOSTS_AT_ONCE)

    @asynccontextmanager
    async def open(self, plan: Plan) -> AsyncIterator[Host]:
        session = Session(Login.hops(plan), self._dialer, self._slots)
        environment = hooks.environment(plan.node) | {
            "BKE_KUBERNETES_VERSION": plan.version,
            "BKE_API_SERVER": plan.target.endpoint,
        }
        runner = Runner(session, plan.owner, plan.secrets_on_host, environment)
        async with aclosing(RealHost(plan, runner, self._distributor)) as host:
            yield host

    async def knock(self, plan: Plan) -> bool:
        return await self._dialer.knock(Login.hops(plan))

    async def prefetch(self, site: Site, arch: str) -> None:
        """Do now what the first join of such a host would wait for, or raise Failure."""
        await self._distributor.prefetch(site, arch)
