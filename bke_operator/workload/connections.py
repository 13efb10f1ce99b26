"""One long-lived connection to each workload cluster, kept by a task so that none slows another.

Work is cancelled when its connection goes. So a connection outlasts a few failed probes, and a
kubeconfig in which only the token is new.
"""

import asyncio
import logging
from collections.abc import Callable
from dataclasses import dataclass, replace

from bke_operator.api import names, remedies
from bke_operator.api.base import Key
from bke_operator.api.errors import Error
from bke_operator.kube.cache import Cache
from bke_operator.kube.client import ApiError, Client, Connection
from bke_operator.kube.login import from_secret
from bke_operator.kube.resources import SECRETS
from bke_operator.workload.cluster_info import ClusterInfo, read_cluster_info
from bke_operator.workload.connection import Workload
from bke_operator.workload.kubeconfig import Kubeconfig, keep_renewed
from bke_operator.workload.nodes import Node, Nodes

log = logging.getLogger(__name__)

FAILURE_THRESHOLD = 5  # probes in a row
PROBE_SECONDS = 10  # between two, and the longest that one may take
RETRY_SECONDS = 2


@dataclass(frozen=True)
class ConnectionState:
    """A workload, or why there is none. With neither, the first try is still under way."""

    workload: Workload | None = None
    reason: str = ""
    problem: str = ""
    missing_right: str = ""  # in the management cluster, with its remedy

    def without_secrets(self, cluster: Key) -> "ConnectionState":
        """Add that the operator may not read the Secrets beside this BKECluster.

        A connection that stands is kept: an API server that is starting refuses for a moment too.
        """
        problem = (
            f"The operator may not read the Secrets in namespace {cluster.namespace}. Run "
            f"{remedies.command('connect', cluster)}, or {remedies.share_secrets(cluster)}."
        )
        if self.workload:
            return replace(self, missing_right=problem)
        return ConnectionState(None, "MissingRights", problem, problem)


class Connections:
    def __init__(
        self,
        client: Client,
        tasks: asyncio.TaskGroup,
        dial: Callable[[Connection], Client],
        stored_servers: Callable[[Key], tuple[str, ...]],
    ) -> None:
        self._stored_servers = stored_servers
        self._client, self._tasks, self._dial = client, tasks, dial
        self._states: dict[Key, ConnectionState] = {}
        self._keepers: dict[Key, asyncio.Task[None]] = {}
        self._kubeconfigs: dict[Key, Callable[[], Kubeconfig]] = {}
        self.on_state: list[Callable[[Key], None]] = []
        self.on_node: list[Callable[[Key, Node], None]] = []

    def __getitem__(self, cluster: Key) -> ConnectionState:
        return self._states.get(cluster) or ConnectionState()

    def kubeconfig(self, cluster: Key) -> Kubeconfig | None:
        current = self._kubeconfigs.get(cluster)
        return current() if current else None

    def open(self, cluster: Key) -> None:
        if cluster not in self._keepers:
            self._keepers[cluster] = self._tasks.create_task(self._keep(cluster))

    def close(self, cluster: Key) -> None:
        if keeper := self._keepers.pop(cluster, None):
            keeper.cancel()
        self._states.pop(cluster, None)
        self._kubeconfigs.pop(cluster, None)

    async def _keep(self, cluster: Key) -> None:
        """Follow the kubeconfig Secret, and connect anew whenever more than its token changes."""
        key = Key(cluster.namespace, names.kubeconfig_secret(cluster.name))
        only = f"metadata.name={key.name}"
        secrets = Cache(self._client, SECRETS, Kubeconfig.of, key.namespace, fieldSelector=only)

        def current() -> Kubeconfig:
            return secrets.get(key) or Kubeconfig(key)

        self._kubeconfigs[cluster] = current
        async with asyncio.TaskGroup() as group:
            group.create_task(secrets.run())
            await secrets.synced.wait()
            while True:
                route = current().route
                connection = group.create_task(self._connect(cluster, current))
                await secrets.until(key, lambda _, was=route: current().route != was)  # type: ignore[misc]
                connection.cancel()
                self._publish(cluster, ConnectionState())

    async def _connect(self, cluster: Key, kubeconfig: Callable[[], Kubeconfig]) -> None:
        async def authorization() -> str:
            return f"Bearer {token}" if (token := kubeconfig().token) else ""

        try:
            if not kubeconfig().text:
                raise Error("it is missing, or has no key `value`")
            connection = replace(from_secret(kubeconfig().text), authorization=authorization)
        except Exception as error:  # whatever one Secret holds, the other clusters go on
            why = error if isinstance(error, Error) else type(error).__name__
            remedy = f"Run `bke-operator connect {cluster.name} -n {cluster.namespace}`."
            problem = f"Cannot use the kubeconfig Secret {kubeconfig().key}: {why}. {remedy}"
            self._publish(cluster, ConnectionState(None, "NoKubeconfig", problem))
            return
        async with self._dial(connection) as client, asyncio.TaskGroup() as group:
            client.alternatives = self._stored_servers(cluster)
            group.create_task(keep_renewed(self._client, client, kubeconfig))
            while True:
                try:
                    await self._follow(cluster, client)
                except* Exception as errors:  # whatever one cluster does, the others go on
                    cause = errors.exceptions[0]
                    if not isinstance(cause, ApiError):
                        log.exception("unexpected answer from the cluster of %s", cluster)
                    problem = f"Cannot use the workload cluster: {cause}"
                    self._publish(cluster, ConnectionState(None, "Unreachable", problem))
                await asyncio.sleep(RETRY_SECONDS)

    async def _follow(self, cluster: Key, client: Client) -> None:
        """Watch a cluster until the server stops answering, or turns out to be another cluster."""
        workload = Workload(client, Nodes(client), await _read(client))
        cache = workload.nodes.cache

        def changed(_: Key, old: Node | None, new: Node | None) -> None:
            for listener in self.on_node:
                if node := new or old:
                    listener(cluster, node)

        async with asyncio.TaskGroup() as group:
            group.create_task(cache.run())
            try:
                await asyncio.wait_for(cache.synced.wait(), 60)
            except TimeoutError:
                raise ApiError(0, "its Nodes cannot be listed") from None
            cache.listeners.append(changed)
            self._publish(cluster, ConnectionState(workload))
            while True:
                await asyncio.sleep(PROBE_SECONDS if workload.info.is_joinable else RETRY_SECONDS)
                info = await _probe(client)
                if info.uid != workload.info.uid:
                    raise ApiError(0, "it has been replaced by another")
                if info != workload.info:
                    workload.info = info
                    self._tell(cluster)

    def _publish(self, cluster: Key, state: ConnectionState) -> None:
        if state != self[cluster]:
            if state.problem:
                log.warning("%s: %s", cluster, state.problem)
            self._states[cluster] = state
            self._tell(cluster)

    def _tell(self, cluster: Key) -> None:
        for listener in self.on_state:
            listener(cluster)


async def _read(client: Client) -> ClusterInfo:
    info = (await read_cluster_info(client)).remembering(client.alternatives)
    client.alternatives = info.servers
    return info


async def _probe(client: Client) -> ClusterInfo:
    failures = 0
    while True:
        try:
            return await asyncio.wait_for(_read(client), PROBE_SECONDS)
        except TimeoutError:
            await client.fail_over()
            error = ApiError(0, f"the API server at {client.connection.server} does not answer")
        except ApiError as refusal:
            error = refusal
        failures += error.status != 429  # a server that sheds load is there
        if failures == FAILURE_THRESHOLD:
            raise error
        await asyncio.sleep(RETRY_SECONDS)
