"""Letting a rollout that has stopped go on, once a person says so."""

from collections.abc import Callable

from bke_operator.api import names
from bke_operator.api.base import Key
from bke_operator.api.record import Purpose
from bke_operator.api.rollout import BKERollout
from bke_operator.api.upkeep import StoppedChange
from bke_operator.controllers.context import Context
from bke_operator.controllers.disruption.member import Share, Standing

STATUS_LOCK = "/status"  # of a BKECluster, whose status two reconcilers write


async def pass_on(context: Context, rollout: BKERollout) -> None:
    """Have each worker try again that has failed in this rollout, or has stopped its change."""
    purpose, cluster = Purpose(rollout.spec.operation), rollout.cluster_key
    retry = {names.RETRY: purpose.value, names.SIGNATURES[names.RETRY]: rollout.who("Retry")}
    for key, member in sorted(context.ledger(cluster).members.items()):
        standing = member.shares.get(rollout.id, Share(Standing.DONE)).standing
        is_failing = standing is Standing.FAILED or (standing is Standing.ACTIVE and member.failing)
        if (is_failing or member.stop(purpose)) and (node := context.inventory.nodes.get(key)):
            await context.store.annotate(node, retry)
    await forget_stops(context, cluster, lambda stop: stop.operation == purpose)


async def forget_stops(context: Context, key: Key, which: Callable[[StoppedChange], bool]) -> None:
    """Drop stops from a BKECluster's status. Those of workers that exist come back from records."""
    async with context.lock(key, STATUS_LOCK):
        cluster = context.inventory.clusters.get(key)
        if cluster and any(map(which, stops := cluster.status.stopped_changes)):
            kept = tuple(stop for stop in stops if not which(stop))
            status = cluster.status.model_copy(update={"stopped_changes": kept})
            await context.store.write_cluster_status(cluster, status)
