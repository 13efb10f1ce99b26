"""What a BKENode's host says, and how a Pod fares on it. Nothing on the host is changed."""

from collections.abc import Awaitable, Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

from bke_operator.admin import access
from bke_operator.admin.reader import Cluster, Reader
from bke_operator.api import names
from bke_operator.api.base import Key
from bke_operator.api.errors import Error, Failure
from bke_operator.api.node import BKENode
from bke_operator.api.states import Provisioning, State
from bke_operator.controllers.proof import checks, pod
from bke_operator.controllers.proof.checks import Findings
from bke_operator.kube.client import ApiError, Client
from bke_operator.kube.resources import BKE_NODES
from bke_operator.management.keys import KEY_SECRET
from bke_operator.provisioners.host import Changes, Facts, Host, Standing
from bke_operator.provisioners.ssh.transport.login import printable
from bke_operator.workload.connection import Workload
from bke_operator.workload.nodes import Node

_ENTRIES = 3  # of its history


async def diagnose(client: Client, namespace: str, name: str) -> tuple[list[str], bool]:
    """Examine a worker and its host. Return the lines to print, and whether all is well."""
    node = await _find(client, await access.scope(client, namespace), name)
    lines, kept = list(_status(node)), list(_evidence(node))
    if node.provisioning is Provisioning.KWOK:
        return [*lines, "It is a fake node, and has no host."], True
    try:
        async with Reader(client) as reader:
            cluster = await reader.cluster(node.cluster_key)
            plan, unread = await reader.plan(cluster, node)
            if unread:
                lines += [f"Its cluster's settings cannot be read, and are not compared: {unread}"]
            async with reader.open(plan) as host:
                tried = partial(_try_pod, reader, client, cluster, node, host)
                said, well = await _host(host, node, None if unread else tried)
    except Failure as failure:
        said, well = [f"Problem: {failure}"], False
    except ApiError as error:
        if error.status != 403:
            raise
        said, well = _reported(node, error)
    return [printable(line) for line in (*lines, *said, *kept)], well


def _reported(node: BKENode, refusal: ApiError) -> tuple[list[str], bool]:
    """Tell what the operator has last found on a host, to a user who may not log in to it."""
    status, host = node.status, node.status.host
    lines = [f"Finding: {each}" for each in status.warnings]
    lines += [
        f"{each.type}: {each.message}"
        for each in status.conditions
        if each.status != "True" and each.message not in ("", status.message)
    ]
    is_serving = status.state in (State.READY, State.MAINTENANCE)
    problem = "" if is_serving else status.message or "the operator has not looked at it yet"
    changes = (*host.differences, *host.immutable) if host else ()
    if host:
        problem = host.problem or host.obstacle or problem
        lines.append(f"The operator last read its host at {host.checked_at}.")
    lines.append(f"Problem: {problem or _drift(changes)}")
    if host and not host.failure:
        lines.append(f"Reboot required: {'yes' if host.reboot_required else 'no'}")
    lines += [f"Differs in: {each}" for each in changes]
    lines += [
        f"Earlier: {each.started_at} {each.operation} {each.result}. {each.message}".rstrip()
        for each in status.history[-_ENTRIES:]
    ]
    needed = f"A login of your own, with logs and a trial Pod, takes the role {names.ADMIN_ROLE}"
    if names.KEY_SECRET in str(refusal):
        needed += f", and for a sealed password the Secret {KEY_SECRET}"
    return [*lines, f"This is the operator's report. {needed}."], not (problem or changes)


def _drift(changes: Collection[object]) -> str:
    return "it differs from its settings, which an update applies" if changes else "none found"


async def _host(
    host: Host, node: BKENode, try_pod: Callable[[Facts], Awaitable[Findings]] | None
) -> tuple[list[str], bool]:
    """Read a host. Without a way to `try_pod`, its cluster is out of reach."""
    facts = await host.inspect()
    lines = [f"{name}: {value}" for name, value in facts.summary.items()]
    lines += [f"Finding: {finding}" for finding in facts.findings]
    well = not any(finding.blocks for finding in facts.findings)
    if node.record.joined or facts.standing is Standing.JOINED:
        health = facts.health
        compare = try_pod and node.is_managed and not health.lost
        found = host.diff(facts) if compare else Changes(facts)
        no_network = health.pod_network and f"Pods get no network: {health.pod_network}"
        tried = await try_pod(facts) if try_pod and not health.problem else Findings()
        changes = found.items
        problem = health.problem or (not tried.passed and no_network) or tried.problem
        problem = problem or found.obstacle
        well = well and not problem and not changes
        lines.append(f"Problem: {problem or _drift(changes)}")
        if tried.passed:
            lines.append(f"A Pod can: {', '.join(map(checks.verb, sorted(tried.passed)))}")
        lines += filter(None, [checks.unproved(tried.left_out)])
        required = "yes" if health.reboot_required else "unknown" if health.reboot_unknown else "no"
        lines.append(f"Reboot required: {required}")
        if health.busy:
            lines.append(f"A reboot would cut off: {health.busy}")
        lines += [f"Differs in: {each.what}" for each in changes]
    return [*lines, "", (await host.logs()).rstrip()], well


async def _try_pod(
    reader: Reader, client: Client, cluster: Cluster, node: BKENode, host: Host, facts: Facts
) -> Findings:
    """Try a Pod as a change does, and compare what fails with one of the other workers."""
    workload = cluster.workload
    own = workload and workload.nodes.cached(node.node_name)
    if not (workload and own and own.ready):
        return Findings(left_out={checks.ADDRESS: "its Node is not Ready"})
    subject = pod.Subject(workload, own, host, host.pause_image(facts), by="diagnose")

    async def stand_in(wanted: Collection[str]) -> Findings | None:
        if not (other := await _neighbour(client, node, workload)):
            return None
        with suppress(Failure):
            plan, _ = await reader.plan(cluster, other[0])
            async with reader.open(plan) as there:
                in_its_place = replace(subject, node=other[1], host=there, instead_of=own)
                return await pod.try_out(in_its_place, wanted)
        return None

    found = await pod.try_out(subject, await pod.every_check(subject, cluster.own.spec))
    return await pod.compared(subject, found, stand_in)


async def _neighbour(
    client: Client, node: BKENode, workload: Workload
) -> tuple[BKENode, Node] | None:
    for other in map(BKENode.model_validate, await client.items(BKE_NODES, node.key.namespace)):
        is_shut = other.status.host and other.status.host.failure
        is_like = (other.cluster_key, other.provisioning) == (node.cluster_key, node.provisioning)
        is_fit = is_like and other.key != node.key and other.status.state == State.READY
        if is_fit and not is_shut and (its_node := workload.nodes.cached(other.node_name)):
            return other, its_node
    return None


def _evidence(node: BKENode) -> Iterator[str]:
    for each in node.status.evidence:
        yield from ("", f"=== Logs from {each.taken_at}, before the repair step {each.before}")
        yield each.logs.rstrip()


def _status(node: BKENode) -> Iterator[str]:
    yield f"BKENode {node.key} at {node.spec.ip}: {node.status.state}. {node.status.message}"
    for each in node.status.conditions:
        yield f"  {each.type}={each.status} ({each.reason})"


async def _find(client: Client, namespace: str, name: str) -> BKENode:
    """Find the BKENode of this name, or else the one whose Node has it."""
    every = list(map(BKENode.model_validate, await client.items(BKE_NODES, namespace)))
    nodes = [node for node in every if node.key.name == name]
    nodes = nodes or [node for node in every if node.node_name == name]
    if not nodes:
        raise Error(
            f"there is no BKENode {Key(namespace, name)}, nor one with a Node of that name; "
            "`kubectl get bn -A` lists them"
        )
    if len(nodes) > 1:
        found = ", ".join(str(node.key) for node in nodes)
        raise Error(f"{name} may be any of the BKENodes {found}; name one, and choose with -n")
    return nodes[0]
