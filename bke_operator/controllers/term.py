"""Putting together what a leader needs, anew for each term."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from bke_operator.api.base import Key
from bke_operator.controllers import manager, metrics
from bke_operator.controllers.context import Context
from bke_operator.controllers.events import Events
from bke_operator.controllers.rollout.members import member_of
from bke_operator.controllers.store import Store
from bke_operator.kube.client import Client, Connection
from bke_operator.management.claims import Claims
from bke_operator.management.inventory import Inventory
from bke_operator.management.keys import KeyStore
from bke_operator.provisioners.real import RealHosts
from bke_operator.workload.connections import Connections


@dataclass(frozen=True)
class Term:
    client: Client
    inventory: Inventory
    keys: KeyStore
    claims: Claims
    real_hosts: RealHosts
    reconcilers: Sequence[Callable[[Context], manager.Reconciler]]
    require_lead: Callable[[], None]
    now: Callable[[], datetime] = lambda: datetime.now(UTC)
    dial: Callable[[Connection], Client] = Client

    async def run(self) -> None:
        """Run the reconcilers until cancelled. Every task of the term ends with it."""
        client = self.client
        async with asyncio.TaskGroup() as tasks:
            context = Context(
                client=client,
                inventory=self.inventory,
                keys=self.keys,
                claims=self.claims,
                store=Store(client, self.inventory, self.require_lead),
                events=Events(client, tasks),
                connections=Connections(client, tasks, self.dial, self._stored_servers),
                real_hosts=self.real_hosts,
                tasks=tasks,
                now=self.now,
                member_of=member_of,
            )
            with metrics.exported(context):
                await manager.lead(context, self.reconcilers)

    def _stored_servers(self, key: Key) -> tuple[str, ...]:
        cluster = self.inventory.clusters.get(key)
        return cluster.status.api_servers if cluster else ()
