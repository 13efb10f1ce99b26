"""Getting a cluster's files ready when it appears, so that its first host need not wait."""

import asyncio
import logging

from bke_operator import telemetry
from bke_operator.api.base import Key
from bke_operator.api.errors import Failure
from bke_operator.artifacts import ARCHES
from bke_operator.controllers.context import Context
from bke_operator.controllers.manager import Reconciler
from bke_operator.kube.queue import Queue
from bke_operator.provisioners import references
from bke_operator.provisioners.plan import Site
from bke_operator.workload.nodes import Nodes

log = logging.getLogger(__name__)


class PrefetchReconciler(Reconciler):
    def __init__(self, context: Context) -> None:
        self.queue = Queue("prefetch")
        self._context, self._one_at_a_time = context, asyncio.Lock()

    def cluster_changed(self, key: Key) -> None:
        self.queue.add(key)

    async def reconcile(self, key: Key) -> None:
        """Fetch the files that a cluster's hosts are likely to need.

        A failure is only logged: the first join meets it again, and shows it.
        """
        context, ssh = self._context, self._context.real_hosts.ssh
        cluster, workload = context.inventory.clusters.get(key), context.connection(key).workload
        if not (ssh and cluster and workload) or cluster.paused:
            return
        telemetry.subject.set(str(key))
        try:
            secrets = await references.read_cluster_secrets(context.client, cluster)
            site = Site(cluster.spec, workload.target(cluster.spec), secrets)
            async with self._one_at_a_time:
                for arch in _likely_arches(workload.nodes):
                    await ssh.prefetch(site, arch)
        except Failure as failure:
            log.info("The files for its hosts cannot be fetched ahead: %s", failure)


def _likely_arches(nodes: Nodes) -> list[str]:
    seen = {node.labels.get("kubernetes.io/arch") for node in nodes.cache.values()}
    return [arch for arch in ARCHES if arch in seen] or list(ARCHES[:1])
