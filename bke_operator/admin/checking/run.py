"""Would these manifests be admitted, and their hosts join? Nothing is changed to find out."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field

from bke_operator.admin.checking import rules
from bke_operator.admin.checking.files import Manifest
from bke_operator.admin.checking.rules import Remark, Verdict
from bke_operator.admin.reader import Cluster, Reader
from bke_operator.api import names
from bke_operator.api.base import Key, Metadata, Object
from bke_operator.api.checks import Check, Finding
from bke_operator.api.errors import Error, Failure
from bke_operator.api.node import BKENode
from bke_operator.api.states import Provisioning, Reason
from bke_operator.controllers.worker import preflight
from bke_operator.kube.client import ApiError, Client, Connection, NotFound
from bke_operator.kube.resources import BKE_CLUSTERS, BKE_NODES
from bke_operator.provisioners.host import Facts, Standing
from bke_operator.workload.joining import obstacles

_NEED_THE_CLUSTER = (Check.VERSION_SKEW, Check.CGROUP_DRIVER, Check.ADOPTION)


@dataclass
class Report:
    verdicts: list[Verdict] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)


async def check(
    manifests: Sequence[Manifest],
    log_in: Callable[[], Awaitable[Connection]],
    namespace: str | None,
    *,
    ssh: bool,
) -> Report:
    report, client, stored = Report(), None, {}
    clusters: dict[Key, Object] = {}
    if others := {each.obj["kind"] for each in manifests if not rules.concerns_us(each)}:
        report.skipped.append(f"objects of other kinds: {', '.join(sorted(others))}")
    async with AsyncExitStack() as stack:
        try:
            client = await stack.enter_async_context(Client(await log_in()))
            namespace = namespace or client.connection.namespace
            with suppress(NotFound):  # the operator is not installed yet
                only, found = "", await client.items_if_allowed(BKE_NODES)
                if found is None:
                    only = namespace or _namespace_of(manifests)
                    found = await client.items(BKE_NODES, only)
                    report.skipped.append(f"duplicates of BKENodes outside namespace {only}")
                stored = {node.key: node for node in map(BKENode.model_validate, found)}
                for each in await client.items(BKE_CLUSTERS, only):
                    clusters[Metadata.model_validate(each["metadata"]).key] = each
        except Error as error:
            report.skipped.append(f"duplicates of the cluster's BKENodes: {error}")
            if not (isinstance(error, ApiError) and error.status == 403):
                client = None  # whereas one who may not list all namespaces may yet read their own
        report.verdicts = rules.judge(manifests, namespace or "default", stored, clusters)
        reader = await stack.enter_async_context(Reader(client, report.verdicts))
        await _Run(reader, report, stored).check_nodes(ssh)
    report.verdicts = [v for v in report.verdicts if not v.secret or v.remarks]
    if not report.verdicts:
        raise Error("there is no BKENode or BKECluster in these files")
    return report


def _namespace_of(manifests: Sequence[Manifest]) -> str:
    """Return the first namespace that one of our objects in these files names."""
    given = (each.obj.get("metadata") for each in manifests if rules.concerns_us(each))
    named = (each.get("namespace") for each in given if isinstance(each, dict))
    return next((each for each in named if each and isinstance(each, str)), "default")


class _Run:
    def __init__(self, reader: Reader, report: Report, stored: dict[Key, BKENode]) -> None:
        self._reader, self._report, self._stored = reader, report, stored
        self._nodes = [
            (verdict, verdict.node)
            for verdict in report.verdicts
            if verdict.node and verdict.passed and not verdict.node.spec.is_control_plane
        ]

    async def check_nodes(self, ssh: bool) -> None:
        keys = sorted({node.cluster_key for _, node in self._nodes})
        clusters = dict(zip(keys, await asyncio.gather(*map(self._cluster, keys)), strict=True))
        hosts = await self._inspect(clusters) if ssh else {}
        if self._nodes and not ssh:
            self._report.skipped.append("the logins and the hosts: --no-ssh")

        # Only now are all names known: some are the hosts' own.
        named, cloned = defaultdict(set), defaultdict(set)
        for node in self._stored.values():
            named[node.cluster_key, node.node_name].add(node.key)
        for key, cluster in clusters.items():
            for member in cluster.workload.nodes.all() if cluster.workload else ():
                cloned[key, member.machine_id].add(member.key)
        for verdict, node in self._nodes:
            cluster, key = clusters[node.cluster_key], node.cluster_key
            workload = cluster.workload
            host = hosts.get(node.key) or Facts(node.node_name, Standing.UNMARKED)
            if not host.node_name or (node.spec.adopt and not verdict.host_checked):
                found = list(host.findings)
            else:
                namesake = workload.nodes.cached(host.node_name) if workload else None
                owner = names.owner_id(cluster.info.uid, *node.key)
                rivals = named[key, host.node_name]
                twins = cloned[key, host.machine_id] if host.machine_id else set()
                found = preflight.findings(node, owner, host, namesake, rivals, twins)
                rivals.add(node.key)
                twins.add(Key("", host.node_name))
            verdict.node_name = host.node_name
            verdict.remarks += (
                _remark(f) for f in found if workload or f.check not in _NEED_THE_CLUSTER
            )

    async def _inspect(self, clusters: dict[Key, Cluster]) -> dict[Key, Facts]:
        hosts = {}

        async def inspect(verdict: Verdict, node: BKENode) -> None:
            try:
                plan, _ = await self._reader.plan(clusters[node.cluster_key], node)
                async with self._reader.open(plan) as host:
                    hosts[node.key] = await host.inspect()
                    stored = self._stored.get(node.key)
                    joined = stored and stored.status.node_ref and stored.pin(names.PIN_NODE)
                    if joined and (problem := hosts[node.key].health.problem):
                        verdict.remarks.append(Remark("Health", problem))
                verdict.host_checked = True
            except Failure as failure:
                verdict.remarks.append(Remark(failure.reason, str(failure)))
            except ApiError as error:
                message = f"Cannot read the credentials: {error}. Add them to these files."
                verdict.remarks.append(Remark(Reason.CREDENTIALS_UNAVAILABLE, message))

        real = (each for each in self._nodes if each[1].provisioning is Provisioning.SSH)
        await asyncio.gather(*(inspect(verdict, node) for verdict, node in real))
        return hosts

    async def _cluster(self, key: Key) -> Cluster:
        cluster = await self._reader.cluster(key)
        if error := cluster.unread:
            what = "Node names, versions, adoption"
            what += "" if cluster.target.endpoint else " and the way to the API server"
            self._report.skipped.append(f"what needs the cluster of {key} ({what}): {error}")
        for verdict, node in self._nodes:
            real = node.provisioning is Provisioning.SSH and not node.spec.adopt
            if cluster.workload and real and node.cluster_key == key:
                verdict.remarks += (
                    Remark("ClusterNotReady", m) for m in obstacles(cluster.info, cluster.own.spec)
                )
        return cluster


def _remark(finding: Finding) -> Remark:
    return Remark(finding.check, str(finding).partition("] ")[2], finding.blocks)
