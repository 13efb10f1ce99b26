"""Watching the workers that have a change, for as long as its rollout lasts.

A step looks only while some worker is at work. Harm may also show during a canary's soak, in a
pause, or long after the change was proved. Once a worker is blamed, all others lose the change too.
"""

import random
from datetime import timedelta

from bke_operator import telemetry
from bke_operator.api.base import Key
from bke_operator.api.node import BKENode
from bke_operator.controllers.context import Context
from bke_operator.controllers.manager import Reconciler
from bke_operator.controllers.proof.watch import Cohort
from bke_operator.kube.queue import Queue

_LATEST, _SAMPLE = 3, 3  # how many workers each look takes in, besides the first and the canaries
_BUSY_SECONDS, _CALM_SECONDS = 4, 30
_BUSY = timedelta(minutes=15)  # after a worker has got the change


class Watcher(Reconciler):
    """The reconciler that watches changed workers for harm. Its keys are those of BKEClusters."""

    def __init__(self, context: Context) -> None:
        self.queue = Queue("probation")
        self._context = context

    def cluster_changed(self, key: Key) -> None:
        self.queue.add_after(key, _BUSY_SECONDS)

    def bkenode_changed(self, key: Key, old: BKENode | None, new: BKENode | None) -> None:
        if new and any(stop.harm for stop in new.record.stops):
            self.queue.add(new.cluster_key)
        elif new and new.record.probations:
            self.queue.add_after(new.cluster_key, _BUSY_SECONDS)

    async def reconcile(self, key: Key) -> float | None:
        telemetry.subject.set(str(key))
        context = self._context
        cluster, workload = context.inventory.clusters.get(key), context.connection(key).workload
        if not (cluster and workload) or cluster.paused or cluster.spec.dry_run:
            return None
        pauses = []
        for change in list(context.ledger(key).probations):
            cohort = context.cohort(cluster, workload, change)
            await self._watch(cohort)
            is_busy = any(context.now() - each.since < _BUSY for each in cohort.members.values())
            pauses.append(_BUSY_SECONDS if is_busy else _CALM_SECONDS)
        return min(pauses, default=None)

    async def _watch(self, cohort: Cohort) -> None:
        context, members = self._context, dict(cohort.members)
        if (harm := _known_harm(cohort)) and any(each.before for each in members.values()):
            for key in (key for key, each in members.items() if not each.harm):
                await context.condemn(key, cohort.change, harm, stops=False)
            return
        sample = random.sample(sorted(members), min(_SAMPLE, len(members)))
        look = await cohort.look(
            {*cohort.foremost(_LATEST), *cohort.suspected, *sample}, context.now()
        )
        cohort.ledger.suspected[cohort.change] = look.suspected
        for key in (key for key in look.blamed if not members[key].harm):
            await context.condemn(key, cohort.change, look.cause, stops=True)


def _known_harm(cohort: Cohort) -> str:
    """Say why the change has been stopped, if a proof has blamed it on any worker."""
    for key, member in sorted(cohort.ledger.notable.items()):
        stop = member.stop(cohort.change[0])
        if stop and stop.harm and stop.cause and stop.inputs == cohort.change[1]:
            return f"It has failed on {key.name}. {stop.cause}"
    return ""
