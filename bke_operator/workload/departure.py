"""What would be lost if Pods left a Node for good. It only reads."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from bke_operator.api.base import Key, Object, key_of
from bke_operator.api.record import Owner
from bke_operator.api.upkeep import Drain
from bke_operator.kube.client import ApiError, Client
from bke_operator.kube.resources import DEPLOYMENTS, VOLUME_CLAIMS
from bke_operator.workload import census, placement, pods, volumes
from bke_operator.workload.nodes import Node

_CONNECT = "the kubeconfig may not read volumes, so run `bke-operator connect` again"


@dataclass(frozen=True)
class Outlook:
    moving: Sequence[Object] = ()  # the Pods that would be evicted, but for those that are broken
    obstacles: Sequence[str] = ()  # a sentence for each loss, with its remedy
    given_up: frozenset[Owner] = frozenset()  # the workloads that go with the Node
    is_loaded: bool = False  # it has Pods other than the cluster's own agents, running or not
    nodes_read: int = 0  # how many others' Pods it has listed


async def outlook(
    client: Client,
    node: Node,
    nodes: Sequence[Node],
    drain: Drain,
    now: datetime,
    taints: Sequence[Object] = (),
) -> Outlook:
    """Look ahead to the Node's removal; or, with `taints`, to those being set on it."""
    on_node = await pods.on_node(client, node.name)
    leaving = [
        pod
        for pod in filter(pods.has_to_go, on_node)
        if not (taints and pods.tolerates(pod, taints, for_good=True))
    ]
    moving = [
        pod
        for pod in leaving
        if node.ready and pods.is_live(pod)
        if pods.is_ready(pod) or not pods.keeps_crashing(pod, now)
    ]
    others = [other for other in nodes if other.name != node.name]
    tied = await volumes.tied(client)
    deleted, obstacles = await _local_claims(client, tied, node, others, on_node)
    obstacles = [] if taints else obstacles
    lost = [pod for pod in moving if deleted.intersection(volumes.lasting_claims(pod))]
    moving = [pod for pod in moving if pod not in lost]
    lost += [pod for pod in moving if await _belongs_to_its_node(client, pod)]
    guarded = [pod for pod in leaving if pod not in lost and not drain.exempts(pod)]
    obstacles += [why for pod in filter(pods.is_live, guarded) if (why := data_left_behind(pod))]

    replaced = [] if obstacles else [p for p in moving if p in guarded and pods.controller(p)]
    reach = (tied or volumes.Tied({})).reach
    homeless, nodes_read = await placement.homeless(client, replaced, others, reach)
    for pod in homeless:
        whose = f"Pod {key_of(pod)} of {pods.owner_of(pod)}"
        remedy = "make room for it on another Node, or scale it down"
        obstacles.append(f"This is the last place where {whose} can run: {remedy}")
    is_loaded = any(pods.is_live(pod) and not pods.is_agent(pod) for pod in on_node)
    given_up = frozenset(filter(None, map(pods.owner_of, lost)))
    return Outlook(moving, obstacles, given_up, is_loaded, nodes_read)


def data_left_behind(pod: Object) -> str:
    """Say so if a Pod's replacement on another Node would find its folder empty."""
    if not (folder := pods.data_on_host(pod)) or not pods.controller(pod):
        return ""
    remedy = "move that data and the Pod yourself, or give it a drain rule with the action Evict"
    return f"Pod {key_of(pod)} writes to {folder} on this host, which would stay behind: {remedy}"


async def _local_claims(
    client: Client,
    tied: volumes.Tied | None,
    node: Node,
    others: Sequence[Node],
    on_node: Sequence[Object],
) -> tuple[set[Key], list[str]]:
    """Return the claims of this host's volumes that are deleted, and a sentence for each other."""
    if not tied:
        used = {
            claim for p in filter(pods.has_to_go, on_node) for claim in volumes.lasting_claims(p)
        }
        return set(), [f"Claim {c} may be a volume on this host: {_CONNECT}" for c in sorted(used)]
    fleeting = {
        Key(key_of(p).namespace, name) for p in on_node for name in pods.ephemeral_claims(p)
    }
    deleted, obstacles = set(), []
    for claim in (each for each in tied.only_on(node, others) if each not in fleeting):
        found = await client.get_metadata(VOLUME_CLAIMS, claim)
        if not found or "deletionTimestamp" in found:  # it stays until its Pod has gone
            deleted.add(claim)
        else:
            bound = f"Claim {claim} is bound to a volume on this host, which no Pod could use again"
            obstacles.append(f"{bound}: delete the claim")
    return deleted, obstacles


async def _belongs_to_its_node(client: Client, pod: Object) -> bool:
    """Tell whether an operator runs this Pod on each Node, as Longhorn and Rook do.

    Such a Pod needs no other Node.
    """
    if not (placement.is_tied(pod) and (owner := pods.owner_of(pod))):
        return False
    if owner.kind != "Deployment":
        return placement.is_pinned(pod) and "." in owner.kind
    try:
        found = await client.get_metadata(DEPLOYMENTS, Key(owner.namespace, owner.name))
    except ApiError as error:
        if error.status != 403:
            raise
        return False
    return bool(found and found.get("ownerReferences"))


async def outages(
    client: Client, node: Node, nodes: Sequence[Node], drain: Drain, *, fewest: int = 1
) -> list[str]:
    """Name the workloads of at least so many Pods that would be down for as long as a Node is."""
    here = defaultdict[Owner, list[Object]](list)
    for pod in filter(pods.is_ready, await pods.on_node(client, node.name)):
        is_own = pods.has_to_go(pod) and pods.is_built_in(pod) and not drain.exempts(pod)
        if is_own and (owner := pods.owner_of(pod)):
            here[owner].append(pod)
    counted = await census.take(client, [o for o, own in here.items() if len(own) >= fewest], ())
    alone = [o for o, c in counted.items() if sum(map(pods.is_ready, c.pods)) == len(here[o])]
    first = [here[owner][0] for owner in sorted(alone)]
    has_claims = any(map(volumes.lasting_claims, first))
    reach = ((await volumes.tied(client) if has_claims else None) or volumes.Tied({})).reach
    others = [other for other in nodes if other.name != node.name]
    homeless, _ = await placement.homeless(client, first, others, reach)
    return [
        f"{owner} would be down meanwhile: its {len(here[owner])} Ready Pods are all on Node "
        f"{node.name}, and fit on no other"
        if len(here[owner]) > 1
        else f"{owner} would be down meanwhile: its one Pod fits on no other Node than {node.name}"
        for owner in sorted(map(pods.workload_of, homeless))
    ]
