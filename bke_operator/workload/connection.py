"""A workload cluster that answers."""

from dataclasses import dataclass

from bke_operator.api.base import Key
from bke_operator.api.cluster import ClusterSpec
from bke_operator.api.errors import Failure
from bke_operator.api.states import Reason
from bke_operator.api.target import Target
from bke_operator.kube.client import Client
from bke_operator.kube.resources import NAMESPACES
from bke_operator.kube.sharing import Shared
from bke_operator.workload.cluster_info import ClusterInfo
from bke_operator.workload.joining import target_of
from bke_operator.workload.nodes import Nodes


@dataclass
class Workload:
    client: Client
    nodes: Nodes
    info: ClusterInfo  # kept fresh; its uid never changes

    def __post_init__(self) -> None:
        self._system = Shared(lambda key: self.client.get_metadata(NAMESPACES, key))

    def target(self, spec: ClusterSpec) -> Target:
        return target_of(self.info, spec)

    async def confirm_identity(self) -> None:
        """Fail unless the kubeconfig still leads to the same cluster.

        Call it before anything is destroyed: the same address may lead to a rebuilt cluster by now.
        """
        system = await self._system.get(Key("", "kube-system"))
        if not system or system["uid"] != self.info.uid:
            raise Failure(Reason.API_ERROR, "The kubeconfig now leads to another cluster.")
