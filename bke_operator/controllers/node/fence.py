"""Fencing on the admin's word, and lifting the mark once a host is back."""

from contextlib import suppress

from bke_operator import telemetry
from bke_operator.api import names, remedies
from bke_operator.api.base import Key
from bke_operator.api.errors import Failure
from bke_operator.api.node import BKENode
from bke_operator.api.states import Event
from bke_operator.controllers.context import Context
from bke_operator.controllers.engine import records
from bke_operator.controllers.engine.handle import Handle
from bke_operator.controllers.manager import Reconciler
from bke_operator.controllers.steps.fence import Fence, boot_of, refusal
from bke_operator.kube.queue import Queue


class FenceReconciler(Reconciler):
    """The reconciler that acts on the annotation `fence`, and lifts a mark once the host is back.

    Neither waits for a turn, a pause or the worker's other work: its host is dead in the first
    case, and in the second the mark would delete Pods that run.
    """

    def __init__(self, context: Context) -> None:
        self.queue = Queue("fence")
        self._context = context

    def cluster_changed(self, key: Key) -> None:
        for node in self._context.inventory.by_cluster[key]:
            self.node_changed(node, key)

    def bkenode_changed(self, key: Key, old: BKENode | None, new: BKENode | None) -> None:
        if new and (names.FENCE in new.metadata.annotations or new.record.fenced):
            self.queue.add(key)

    def node_changed(self, bkenode: Key, cluster: Key) -> None:
        self.bkenode_changed(bkenode, None, self._context.inventory.nodes.get(bkenode))

    async def reconcile(self, key: Key) -> None:
        telemetry.subject.set(str(key))
        context = self._context
        if not (node := context.inventory.nodes.get(key)):
            return
        seen, workload = context.observe(node), context.connection(node.cluster_key).workload
        if not (workload and seen.cluster):
            return
        fence, found = Fence(seen, Handle(context, node), workload), seen.ours
        # A network plugin that does not tolerate the mark keeps a host from being Ready.
        if node.record.fenced and (
            not found or found.ready or boot_of(found) != node.record.fenced
        ):
            await fence.lift()
            context.events.add(
                seen.cluster, Event.UNFENCED, "It is no longer out of service.", node
            )
        if node.metadata.flag(names.FENCE):
            context.events.add(seen.cluster, *await _on_the_admins_word(fence), node)
        if names.FENCE in node.metadata.annotations:
            await context.store.annotate(node, {names.FENCE: None})


async def _on_the_admins_word(fence: Fence) -> tuple[Event, str]:
    seen = fence.seen

    async def is_off() -> bool | None:
        """Ask the BMC whether the host is off.

        It has the last word, but may have lost its power with the host.
        """
        if seen.bmc and not seen.provisioner.instant:
            with suppress(Failure):
                return await (await seen.provisioner.bmc(seen.node, seen.bmc)).is_off()
        return None

    try:
        if not seen.provisioner.usable or (seen.cluster and seen.cluster.spec.dry_run):
            raise refusal("the operator is in test mode or in a dry run")
        await fence.mark(is_off, on_trust=True)
    except Failure as failure:
        again = remedies.fence(seen.node.key)
        return Event.REQUEST_FAILED, f"{failure} Switch the host off, and run {again} again."
    said, by = (
        "Its host is said to be off, so its Pods may move.",
        seen.node.metadata.signer(names.FENCE),
    )
    await fence.handle.change(
        lambda record: records.overridden(record, "Fence", by, seen.now, message=said),
        {names.FENCE: None},
    )
    return Event.FENCED, said
