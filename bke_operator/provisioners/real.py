"""Real hosts: their credentials and scripts from the cluster, and the rest over SSH."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from bke_operator.api.base import SecretRef
from bke_operator.api.cluster import ClusterSpec
from bke_operator.api.hooks import Hook
from bke_operator.api.node import BKENode
from bke_operator.api.power import Call, Power, Redfish
from bke_operator.api.states import State
from bke_operator.kube.client import Client
from bke_operator.management.keys import KeyStore
from bke_operator.management.secrets import read_referred
from bke_operator.provisioners import references, site_scripts
from bke_operator.provisioners.endpoint import Endpoint
from bke_operator.provisioners.host import Host
from bke_operator.provisioners.plan import Plan, Script
from bke_operator.provisioners.power import Bmc
from bke_operator.provisioners.power.calls import switch
from bke_operator.provisioners.power.redfish import RedfishBmc
from bke_operator.workload import joining
from bke_operator.workload.cluster_info import ClusterInfo
from bke_operator.workload.metadata import NodeMetadata
from bke_operator.workload.nodes import Nodes

if TYPE_CHECKING:  # test mode loads no SSH client
    from bke_operator.provisioners.ssh.connector import Connector


@dataclass(frozen=True)
class RealHosts:
    client: Client
    keys: KeyStore
    ssh: "Connector | None"
    instant = False

    @property
    def usable(self) -> bool:
        return self.ssh is not None

    def missing(self, info: ClusterInfo, cluster: ClusterSpec) -> Sequence[str]:
        return joining.obstacles(info, cluster)

    def metadata(self, node: BKENode, cluster: ClusterSpec, asked: NodeMetadata) -> NodeMetadata:
        return asked

    async def entering(self, node: BKENode, state: State) -> None:
        return

    async def switch(self, node: BKENode, power: Power, call: Call) -> None:
        secret = await self._secret(node, power.credentials_secret_ref)
        await switch(power, call, node.spec.ip, secret)

    async def bmc(self, node: BKENode, given: Redfish) -> Bmc:
        secret = await self._secret(node, given.credentials_secret_ref)
        endpoint = Endpoint(secret, given.insecure_skip_verify)
        return RedfishBmc(given.url, endpoint, node.record.host.machine)

    async def answers(self, plan: Plan) -> bool:
        """Tell whether anything runs at the host's address.

        Only a bastion's Secret is read, so that the loss of another hides no running host.
        """
        assert self.ssh
        own, via = plan.node.spec.credentials_secret_ref, plan.node.spec.bastion
        secrets: dict[str, dict[str, str]] = {own.name: {}} if own else {}
        if ref := via and via.credentials_secret_ref:
            secrets[ref.name] = await self._secret(plan.node, ref)
        return await self.ssh.knock(replace(plan, secrets=secrets))

    async def script(self, node: BKENode, hook: Hook) -> Script:
        return await references.read_script(self.client, node.metadata.namespace, hook)

    async def site_scripts(self, node: BKENode, stage: str) -> Sequence[Script]:
        return await site_scripts.read(self.client, stage, node.spec.ip)

    def calls(self, node: BKENode, hook: Hook) -> bool:
        return True

    @asynccontextmanager
    async def open(self, plan: Plan, nodes: Nodes, metadata: NodeMetadata) -> AsyncIterator[Host]:
        assert self.ssh, "nothing is decided for a provisioner that is not usable"
        password = await references.read_password(self.keys, plan.node)
        secrets = await references.read_secrets(self.client, plan.node, plan.cluster)
        plan = replace(plan, password=password, secrets=secrets)
        plan = await references.with_contents(self.client, plan)
        if not plan.node.deleting:
            plan = await references.with_template(self.client, plan)
        async with self.ssh.open(plan) as host:
            yield host

    async def _secret(self, node: BKENode, ref: SecretRef | None) -> dict[str, str]:
        return await read_referred(self.client, node.key.namespace, ref)
