"""Approving the serving certificates of our own kubelets, where a BKECluster asks for that."""

from bke_operator import telemetry
from bke_operator.api.base import Key, Object
from bke_operator.api.cluster import BKECluster
from bke_operator.api.node import BKENode
from bke_operator.api.states import Event
from bke_operator.controllers.context import Context
from bke_operator.controllers.manager import Reconciler
from bke_operator.kube.client import ApiError
from bke_operator.kube.queue import Queue
from bke_operator.workload import certificates
from bke_operator.workload.connection import Workload

POLL_SECONDS = 5

Complaint = tuple[str, Key | None]  # its text, and the BKENode that it is about


class ServingReconciler(Reconciler):
    def __init__(self, context: Context) -> None:
        self.queue = Queue("certificate")
        self._context = context
        self._told: dict[Key, set[Complaint]] = {}

    def cluster_changed(self, key: Key) -> None:
        self.queue.add(key)

    async def reconcile(self, key: Key) -> float | None:
        """Judge a cluster's pending requests for serving certificates, and poll for more.

        A kubelet asks after its join, and again whenever its certificate grows old.
        """
        context = self._context
        cluster, workload = context.inventory.clusters.get(key), context.connection(key).workload
        if not (cluster and workload and cluster.spec.approve_serving_certificates):
            self._told.pop(key, None)
            return None
        telemetry.subject.set(str(key))
        try:
            requests = await certificates.pending(workload.client)
            outcomes = [await self._judge(cluster, workload, request) for request in requests]
        except ApiError as error:
            if error.status != 403:
                raise
            command = f"bke-operator connect {key.name} -n {key.namespace} --serving-certificates"
            outcomes = [(f"The kubeconfig may not approve certificates: run `{command}`.", None)]
        complaints = set(filter(None, outcomes))
        for text, node in complaints - self._told.get(key, set()):
            context.events.add(
                cluster, Event.CERTIFICATE_FAILED, text, node and context.inventory.nodes.get(node)
            )
        self._told[key] = complaints
        return POLL_SECONDS

    async def _judge(
        self, cluster: BKECluster, workload: Workload, request: Object
    ) -> Complaint | None:
        """Approve the request of one of our workers, or return the complaint about it.

        What is not approved is left pending, for a person or another approver.
        """
        name = certificates.requester(request)
        if not (node := self._worker(cluster.key, name)):
            return None
        target, which = workload.target(cluster.spec), request["metadata"]["name"]
        if objection := certificates.objection(request, name, node.spec.ip, target):
            remedy = f"If it is right, run `kubectl certificate approve {which}`."
            return f"Not approving its serving certificate: {objection}. {remedy}", node.key
        self._context.store.require_lead()
        await certificates.approve(workload.client, request)
        text = "Approved the kubelet's serving certificate."
        self._context.events.add(cluster, Event.CERTIFICATE_APPROVED, text, node)
        return None

    def _worker(self, cluster: Key, name: str) -> BKENode | None:
        inventory = self._context.inventory
        for node in filter(None, map(inventory.nodes.get, inventory.by_node_name[cluster, name])):
            seen = self._context.observe(node)
            if seen.ours and not (node.deleting or seen.blocker):
                return node
        return None
