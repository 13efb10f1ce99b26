"""What the reconcilers of one term of leadership share."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from datetime import datetime
from weakref import WeakValueDictionary

from bke_operator.api import names
from bke_operator.api.base import Key
from bke_operator.api.cluster import BKECluster
from bke_operator.api.node import BKENode
from bke_operator.api.record import Record, Stop
from bke_operator.api.states import Provisioning
from bke_operator.controllers.disruption.budget import Budget
from bke_operator.controllers.disruption.ledger import Change, Ledger
from bke_operator.controllers.disruption.member import Member
from bke_operator.controllers.events import Events
from bke_operator.controllers.proof.watch import Cohort
from bke_operator.controllers.store import Store
from bke_operator.controllers.wait import Wait
from bke_operator.controllers.worker.observation import Observation
from bke_operator.kube.client import Client
from bke_operator.kube.resources import BKE_CLUSTERS, BKE_NODES, CRDS, NAMESPACES, Resource
from bke_operator.kube.sharing import Shared
from bke_operator.management.claims import Claims
from bke_operator.management.inventory import Inventory, secrets_of
from bke_operator.management.keys import KeyStore
from bke_operator.provisioners.kwok import FakeHosts
from bke_operator.provisioners.real import RealHosts
from bke_operator.workload import gates
from bke_operator.workload.connection import Workload
from bke_operator.workload.connections import Connections, ConnectionState
from bke_operator.workload.nodes import Node, Nodes


@dataclass
class Context:
    client: Client
    inventory: Inventory
    keys: KeyStore
    claims: Claims
    store: Store
    events: Events
    connections: Connections
    real_hosts: RealHosts
    tasks: asyncio.TaskGroup  # they all end with the term
    now: Callable[[], datetime]
    member_of: Callable[[Observation], Member]  # that takes the operations, which stand above this

    def __post_init__(self) -> None:
        self.ledgers: dict[Key, Ledger] = defaultdict(Ledger)
        self.moves: dict[Key, asyncio.Event] = defaultdict(asyncio.Event)  # by cluster, set once
        self.on_wait: list[Callable[[Key, Key], None]] = []
        self.closed_logins: set[tuple[Key, str]] = set()  # of neighbours, so not tried once more
        self.cluster_reads = Shared(self._reread_cluster)
        self._parents = Shared(self._parents_exist)
        self._locks: WeakValueDictionary[tuple[Key, str], asyncio.Lock] = WeakValueDictionary()

    def lock(self, cluster: Key, name: str) -> asyncio.Lock:
        """Return a cluster's lock for a Node's name; or for something else, if it has a slash."""
        return self._locks.setdefault((cluster, name), asyncio.Lock())

    def choosing_hosts(self) -> asyncio.Lock:
        """Return the lock under which a pool hands out an address, since pools may share some."""
        return self.lock(Key("", ""), "/pools")

    def connection(self, cluster: Key) -> ConnectionState:
        """Return the connection to a BKECluster's workload, if its nodes belong to that cluster."""
        if not self.inventory.clusters.get(cluster):
            problem = f"Waiting for BKECluster {cluster}, which does not exist."
            return ConnectionState(None, "NoCluster", problem)
        state, credentials = self.connections[cluster], self.inventory.credentials
        if credentials.are_refused(cluster.namespace):
            state = state.without_secrets(cluster)
        if state.workload and not credentials.are_known(cluster.namespace):
            return ConnectionState()  # a login that is not known yet would pass for a new one
        if state.workload and self.inventory.pinned_elsewhere(cluster, state.workload.info.uid):
            problem = (
                f"Secret {names.kubeconfig_secret(cluster.name)} now leads to another cluster than "
                "these nodes joined. Put the right kubeconfig back."
            )
            return ConnectionState(None, "DifferentCluster", problem)
        return state

    def observe(self, node: BKENode) -> Observation:
        """Gather all that is known of a worker, from the caches alone."""
        state = self.connection(node.cluster_key)
        workload, pool = state.workload, self.inventory.pool_of(node)
        return Observation(
            node=node,
            now=self.now(),
            provisioner=self.real_hosts if node.provisioning is Provisioning.SSH else FakeHosts(),
            cluster=self.inventory.clusters.get(node.cluster_key),
            info=workload.info if workload else None,
            out_of_reach=Wait(state.reason, state.problem) if state.problem else None,
            found=self._find_node(node, workload.nodes) if workload else None,
            credentials=tuple(map(self.inventory.credentials.get, secrets_of(node))),
            pool=pool,
            profiles=self.inventory.profiles_of(node.cluster_key),
            rollouts=self.inventory.rollouts_of(node.cluster_key),
            wait=self.ledgers[node.cluster_key].wait_of(node.key),
        )

    def member(self, node: BKENode) -> Member:
        return self.member_of(self.observe(node))

    def ledger(self, cluster: Key) -> Ledger:
        """Return a cluster's workers, as the caches have them now."""

        def read(key: Key) -> Member | None:
            node = self.inventory.nodes.get(key)
            if not node or node.spec.is_control_plane or node.cluster_key != cluster:
                return None
            return self.member(node)

        self.ledgers[cluster].refresh(read, self.now())
        return self.ledgers[cluster]

    def budget(self, cluster: BKECluster, closed_gate: str = "") -> Budget:
        beside = [self.ledger(key) for key in self.twins(cluster.key)]
        return self.ledger(cluster.key).budget(cluster, self.now(), closed_gate, beside)

    def twins(self, cluster: Key) -> list[Key]:
        """Return the other BKEClusters whose workers are in the same Kubernetes cluster."""
        uid, others = self.identity(cluster), self.inventory.clusters.keys()
        return [key for key in others if uid and key != cluster and self.identity(key) == uid]

    def identity(self, cluster: Key) -> str:
        workload = self.connections[cluster].workload
        return workload.info.uid if workload else ""

    def cohort(self, cluster: BKECluster, workload: Workload, change: Change) -> Cohort:
        return Cohort(cluster, workload, self.ledger(cluster.key), change)

    async def condemn(self, worker: Key, change: Change, harm: str, *, stops: bool) -> None:
        """Have a worker lose a change. The one on which the harm shows also `stops` that."""
        if node := self.inventory.nodes.get(worker):
            await self.store.change_record(node, lambda old: _condemned(old, change, harm, stops))

    async def closed_gate(self, key: Key) -> str:
        """Ask the gates that the BKECluster has by now, and say why one is closed."""
        cluster, workload = self.inventory.clusters.get(key), self.connection(key).workload
        if not (cluster and workload and cluster.spec.rollout.gates):
            return ""
        return await gates.first_closed(workload.client, cluster.spec.rollout.gates)

    def tell_of_waits(self, cluster: Key, workers: Iterable[Key]) -> None:
        for key in workers:
            for listener in self.on_wait:
                listener(key, cluster)

    async def is_orphaned(self, node: BKENode) -> bool:
        """Tell whether it has been moved, or its namespace, BKECluster or CRD is going or gone."""
        if names.MOVED in node.metadata.annotations:
            return True
        return not node.cluster_key.name or not await self._parents.get(node.cluster_key)

    def _find_node(self, node: BKENode, nodes: Nodes) -> Node | None:
        if not node.pin(names.PIN_NODE):  # BKE may have named it otherwise
            for key in sorted(nodes.by_provider_id[node.provider_id]):
                # Not another BKENode's, whose kubelet may have given itself this providerID.
                if self.inventory.by_node_name[node.cluster_key, key.name] <= {node.key}:
                    return nodes.cached(key.name)
        return nodes.cached(node.node_name)

    async def _reread_cluster(self, key: Key) -> None:
        if obj := await self.client.get(BKE_CLUSTERS, key):
            self.inventory.clusters.remember(obj)

    async def _parents_exist(self, cluster: Key) -> bool:
        crds = ((CRDS, Key("", kind.crd_name)) for kind in (BKE_NODES, BKE_CLUSTERS))
        namespace = NAMESPACES, Key("", cluster.namespace)
        return await self.all_stay((BKE_CLUSTERS, cluster), namespace, *crds)

    async def all_stay(self, *objects: tuple[Resource, Key]) -> bool:
        """Read live whether each of these exists, and is not being deleted."""
        for resource, key in objects:
            metadata = await self.client.get_metadata(resource, key)
            if not metadata or "deletionTimestamp" in metadata:
                return False
        return True


def _condemned(record: Record, change: Change, harm: str, stops: bool) -> Record:
    purpose, inputs = change
    if not (probation := record.probation(purpose)) or probation.inputs != inputs:
        return record
    if stops:
        stop = Stop(purpose, inputs, harm[:2000], probation.rollouts, harm=True)
        record = record.with_stop(purpose, stop)
    verdicts = {name: v for name, v in record.verdicts.items() if name not in probation.rollouts}
    record = record.with_probation(purpose, replace(probation, harm=harm[:600]))
    return replace(record, verdicts=verdicts)
