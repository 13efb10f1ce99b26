"""The HTTPS endpoint that stands in for every fake Node's kubelet. Callers need no login."""

import asyncio
import logging
import ssl
import time
from collections import defaultdict
from collections.abc import Callable
from datetime import timedelta

from aiohttp import web
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4

from bke_operator.api.base import Key, Object, key_of
from bke_operator.api.errors import Error
from bke_operator.kube import usage
from bke_operator.kube.cache import Cache
from bke_operator.kube.client import Client
from bke_operator.kube.login import load_key_pair
from bke_operator.kube.pod_resources import is_finished
from bke_operator.kube.resources import CLUSTER_USAGES, METRICS, NODES, PODS, USAGES
from bke_operator.management.pairs import Pair
from bke_operator.simulator import events
from bke_operator.simulator.node_status import Endpoint
from bke_operator.simulator.usage.definitions import Amounts, Metric, Usages
from bke_operator.simulator.usage.scrape import Scrape, Totals
from bke_operator.simulator.verdicts import Played

log = logging.getLogger(__name__)

MAX_TOLD = 1000  # different problems
_METRIC = Metric.read({"metadata": {"name": "built-in"}, "spec": usage.resource_metric()})
_ANNOTATED = Usages.read({"spec": usage.annotated_usage()})


class UsageServer:
    def __init__(
        self, client: Client, nodes: Cache[Object | None], pods_on: Callable[[str], list[Object]]
    ) -> None:
        self._client, self._nodes, self._pods_on = client, nodes, pods_on
        self._metrics = Played(client, METRICS, Metric.read)
        self._of_pods = Played(client, USAGES, Usages.read)
        self._of_cluster = Played(client, CLUSTER_USAGES, Usages.read)
        self._totals: dict[Key, Totals] = defaultdict(dict)
        self._told: set[str] = set()
        nodes.listeners.append(self._node_changed)

    async def run(self, endpoint: Endpoint) -> None:
        """Serve usage over HTTPS until cancelled.

        Its certificate is new at each start, so callers cannot verify it.
        """
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        load_key_pair(tls, Pair.issue(frozenset({endpoint.address}), timedelta(days=3650)).pem)
        runner = web.ServerRunner(web.Server(self._answer, access_log=None))
        await runner.setup()
        try:
            try:
                await web.TCPSite(runner, endpoint.listen, endpoint.port, ssl_context=tls).start()
            except OSError as error:
                raise Error(
                    f"cannot serve usage: {error.strerror}; choose another --metrics-port"
                ) from None
            log.info("serving usage on %s:%d", endpoint.listen, endpoint.port)
            await asyncio.gather(self._metrics.run(), self._of_pods.run(), self._of_cluster.run())
        finally:
            await runner.cleanup()

    async def _answer(self, request: web.BaseRequest) -> web.Response:
        for metric in (*self._metrics.in_order(), _METRIC):
            if name := metric.node_in(request.path):
                break
        else:
            return web.Response(status=404, text="no Metric has this path\n")
        if not (node := self._nodes.get(key := Key("", name))):
            return web.Response(status=404, text="there is no fake Node of this name\n")
        pods = [pod for pod in self._pods_on(name) if not is_finished(pod)]
        scrape = Scrape(node, pods, self._amounts_of, self._totals[key], round(time.time(), 3))
        body = scrape.text(metric)
        for problem, obj in scrape.problems.items():
            await self._tell(problem, obj)
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})

    def _amounts_of(self, pod: Object, container: str) -> Amounts:
        if own := self._of_pods.get(key_of(pod)):
            return own.of(container) or {}
        selecting = (each for each in self._of_cluster.in_order() if each.selects(pod["metadata"]))
        found = (each.of(container) for each in (*selecting, _ANNOTATED))
        return next(amounts for amounts in found if amounts is not None)

    async def _tell(self, problem: str, obj: Object) -> None:
        """Report a problem once, with the first object that has it.

        The replicas of a Deployment all would.
        """
        if problem not in self._told and len(self._told) < MAX_TOLD:
            self._told.add(problem)
            resource = PODS if "namespace" in obj["metadata"] else NODES
            log.warning("%s %s: %s", resource.kind, key_of(obj), problem)
            await events.record(
                self._client, resource, obj, "UsageFailed", problem[:1000], warn=True
            )

    def _node_changed(self, key: Key, old: object, new: object) -> None:
        if not new:
            self._totals.pop(key, None)
