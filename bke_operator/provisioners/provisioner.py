"""The one seam between real hosts and fake ones."""

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from typing import Protocol

from bke_operator.api.cluster import ClusterSpec
from bke_operator.api.hooks import Hook
from bke_operator.api.node import BKENode
from bke_operator.api.power import Call, Power, Redfish
from bke_operator.api.states import State
from bke_operator.provisioners.host import Host
from bke_operator.provisioners.plan import Plan, Script
from bke_operator.provisioners.power import Bmc
from bke_operator.workload.cluster_info import ClusterInfo
from bke_operator.workload.metadata import NodeMetadata
from bke_operator.workload.nodes import Nodes


class Provisioner(Protocol):
    @property
    def usable(self) -> bool:
        """Whether its hosts may be worked on.

        Real ones may not while the operator runs in test mode.
        """

    @property
    def instant(self) -> bool:
        """Whether its steps take no time.

        Then none is worth a write, and a join cannot stop half-way.
        """

    def missing(self, info: ClusterInfo, cluster: ClusterSpec) -> Sequence[str]:
        """List what the cluster lacks for this kind of worker to join."""

    def metadata(self, node: BKENode, cluster: ClusterSpec, asked: NodeMetadata) -> NodeMetadata:
        """Return the metadata that the specs ask for, and what this kind of Node has besides."""

    async def entering(self, node: BKENode, state: State) -> None: ...

    async def switch(self, node: BKENode, power: Power, call: Call) -> None:
        """Switch the host on or off by one of its pool's calls."""

    async def bmc(self, node: BKENode, given: Redfish) -> Bmc: ...

    async def answers(self, plan: Plan) -> bool:
        """Tell whether anything runs at the host's address, be it only a kernel.

        No login is tried.
        """

    async def script(self, node: BKENode, hook: Hook) -> Script: ...

    async def site_scripts(self, node: BKENode, stage: str) -> Sequence[Script]:
        """Read BKE's own scripts for this stage."""

    def calls(self, node: BKENode, hook: Hook) -> bool:
        """Tell whether a hook's HTTP request is sent for this kind of worker."""

    def open(
        self, plan: Plan, nodes: Nodes, metadata: NodeMetadata
    ) -> AbstractAsyncContextManager[Host]: ...
