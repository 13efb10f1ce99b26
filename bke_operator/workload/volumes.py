"""Volumes that tie a Pod to some Nodes, and those that are still attached to one."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from bke_operator.api.base import Key, Object
from bke_operator.kube.client import ApiError, Client
from bke_operator.kube.resources import VOLUME_ATTACHMENTS, VOLUME_CLAIMS, VOLUMES
from bke_operator.workload import placement, pods
from bke_operator.workload.nodes import Node

_NEVER_ATTACHED = {"csi", "nfs", "local", "hostPath", "cephfs"}  # by another name than CSI's


@dataclass(frozen=True)
class Tied:
    """The volumes that only some Nodes reach, by their claims."""

    by_claim: dict[Key, Object]

    def reach(self, pod: Object, node: Node) -> bool:
        used = (self.by_claim[claim] for claim in lasting_claims(pod) if claim in self.by_claim)
        return all(_reaches(volume, node) for volume in used)

    def only_on(self, node: Node, others: Sequence[Node]) -> Iterator[Key]:
        """Yield the claims of this host's own. A disk of a zone outlasts the zone's last Node."""
        own = {node.name, node.labels.get("kubernetes.io/hostname")}
        for claim, volume in sorted(self.by_claim.items()):
            if _reaches(volume, node):
                terms = _affinity(volume)["nodeSelectorTerms"]
                required = (each for term in terms for each in term.get("matchExpressions", ()))
                by_name = any(own & {*each.get("values", ())} for each in required)
                on_host = by_name or volume["spec"].keys() & {"local", "hostPath"}
                if on_host and not any(_reaches(volume, other) for other in others):
                    yield claim


async def tied(client: Client) -> Tied | None:
    """List the volumes that only some Nodes reach, or return None if we may not."""
    if (listed := await client.items_if_allowed(VOLUMES)) is None:
        return None
    return Tied(
        {
            Key(claim["namespace"], claim["name"]): volume
            for volume in listed
            if (claim := volume["spec"].get("claimRef")) and _affinity(volume)
            if volume["status"].get("phase") == "Bound"
        }
    )


def lasting_claims(pod: Object) -> list[Key]:
    lasting = pods.claims(pod) - pods.ephemeral_claims(pod)
    return [Key(pod["metadata"]["namespace"], name) for name in lasting]


async def to_detach(client: Client, node: Node, staying: Sequence[Object]) -> list[str]:
    """Name the volumes that are attached to a Node, but for those of the Pods that stay."""
    claims = {Key(p["metadata"]["namespace"], name) for p in staying for name in pods.claims(p)}
    try:
        kept = [volume for claim in claims if (volume := await _bound_to(client, claim))]
    except ApiError as error:
        if error.status != 403:
            raise
        return list(node.volumes) if len(node.volumes) > len(claims) else []
    drivers = (volume["spec"]["csi"] for volume in kept if "csi" in volume["spec"])
    handles = {f"kubernetes.io/csi/{csi['driver']}^{csi['volumeHandle']}" for csi in drivers}
    left = [name for name in node.volumes if name not in handles]
    if len(left) > sum(_NEVER_ATTACHED.isdisjoint(volume["spec"]) for volume in kept):
        return left
    # A Node's status loses a volume when its detaching begins. Its attachment goes when that ends.
    attached = (
        each["spec"]["source"].get("persistentVolumeName")
        for each in await client.items_if_allowed(VOLUME_ATTACHMENTS) or ()
        if each["spec"]["nodeName"] == node.name and each.get("status", {}).get("attached")
    )
    return sorted(set(filter(None, attached)) - {volume["metadata"]["name"] for volume in kept})


async def _bound_to(client: Client, claim: Key) -> Object | None:
    found = await client.get(VOLUME_CLAIMS, claim) or {}
    name = found.get("spec", {}).get("volumeName")
    return await client.get(VOLUMES, Key("", name)) if name else None


def _reaches(volume: Object, node: Node) -> bool:
    return placement.selects(_affinity(volume), node.name, node.labels)


def _affinity(volume: Object) -> Object:
    return dict(volume["spec"].get("nodeAffinity", {}).get("required", {}))
