"""The only code that marks a Node out of service, and lifts that mark.

The mark has Kubernetes start the Node's Pods elsewhere and take their volumes away. If the host
still ran, that would corrupt their data.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, replace

from bke_operator.api.errors import Failure
from bke_operator.api.states import Reason
from bke_operator.controllers.engine.handle import Handle
from bke_operator.controllers.worker.observation import Observation
from bke_operator.workload import marks
from bke_operator.workload.connection import Workload
from bke_operator.workload.nodes import Node

_SILENT_SECONDS = 150  # by then a cluster has noticed a kubelet that is gone


@dataclass(frozen=True)
class Fence:
    seen: Observation
    handle: Handle
    workload: Workload

    @property
    def is_marked(self) -> bool:
        node = self.workload.nodes.cached(self.seen.node.node_name)
        return bool(node and marks.is_out_of_service(node))

    async def mark(self, is_off: Callable[[], Awaitable[bool | None]], *, on_trust: bool) -> None:
        """Mark the Node if neither the cluster, nor the network, nor the BMC sees its host run.

        `is_off` asks the BMC. Its word is needed, unless the admin's is taken `on_trust`.
        """
        nodes, name = self.workload.nodes, self.seen.node.node_name
        if (node := nodes.cached(name)) and node.ready and not await self.host_answers():
            with suppress(TimeoutError):
                async with asyncio.timeout(_SILENT_SECONDS):
                    await nodes.until(name, lambda now: not now.ready)
        if answers := await self.host_answers():
            raise refusal("the host answers on its SSH port")
        if (off := await is_off()) is False or not (off or on_trust):
            raise refusal("its BMC does not say that the host is off")
        if not off and answers is None:
            raise refusal("its bastion cannot be used, so nothing shows that the host is silent")
        node = await nodes.live(name)
        if not node or node.owner != self.seen.owner:
            raise refusal("its Node is gone")
        if not node.ready and not marks.is_out_of_service(node):  # another's mark stays theirs
            boot = boot_of(node)
            await self.handle.change(lambda old: replace(old, fenced=boot))
            self.handle.require_lead()
            node = await nodes.change(node, marks.out_of_service)
        if not marks.is_out_of_service(node) or node.ready:
            raise refusal("its Node is Ready")

    async def lift(self) -> None:
        nodes = self.workload.nodes
        node = await nodes.live(self.seen.node.node_name) if self.handle.record.fenced else None
        if node and node.owner == self.seen.owner:
            self.handle.require_lead()
            await nodes.change(node, marks.in_service)
        await self.handle.change(lambda record: replace(record, fenced=""))

    async def host_answers(self) -> bool | None:
        """Tell whether anything answers at its SSH port. Return None if that cannot be tried."""
        seen = self.seen
        assert seen.cluster
        with suppress(Failure):
            return await seen.provisioner.answers(
                seen.plan(self.workload.target(seen.cluster.spec))
            )
        return None


def boot_of(node: Node) -> str:
    return node.boot_id or "unknown"


def refusal(why: str) -> Failure:
    return Failure(Reason.POWER_FAILED, f"It is not fenced, since {why}.")
