"""The checks that need the cluster as well as the host. Pure functions."""

from collections.abc import Collection, Iterator

from bke_operator.api.base import Key
from bke_operator.api.checks import Check, Finding
from bke_operator.api.node import BKENode
from bke_operator.api.states import Provisioning
from bke_operator.provisioners.host import Facts, Standing
from bke_operator.workload.nodes import Node


def findings(
    node: BKENode,
    owner: str,
    host: Facts,
    namesake: Node | None,
    rivals: Collection[Key],
    twins: Collection[Key],
) -> list[Finding]:
    """Return the host's findings, with those that need the cluster too.

    `rivals` are BKENodes with the same Node name; `twins`, Nodes with the same machine-id.
    """
    found = list(host.findings)
    if others := sorted(set(rivals) - {node.key}):
        seen = f"BKENode {others[0]} has the Node name {host.node_name}"
        remedy = "Re-create this with another spec.hostname, or delete that one first"
        found.append(Finding(Check.NODE_NAME, seen, "a name of its own", remedy))
    elif node.spec.adopt:
        found += _adoption(node, host, namesake)
    elif namesake and not _is_ours(node, owner, host, namesake):
        seen = f"Node {namesake.name} exists and is not this BKENode's"
        remedy = (
            "Choose another spec.hostname, delete that Node, or set spec.adopt if it is this host"
        )
        found.append(Finding(Check.NODE_NAME, seen, "a free name", remedy))
    clones = sorted(key.name for key in twins if key.name != host.node_name)
    if clones and Check.MACHINE_ID not in node.spec.ignore_preflight:
        seen = f"Node {clones[0]} has the same machine-id"
        remedy = "Empty /etc/machine-id and run systemd-machine-id-setup"
        found.append(Finding(Check.MACHINE_ID, seen, "one of its own", remedy, blocks=False))
    return found


def _is_ours(node: BKENode, owner: str, host: Facts, namesake: Node) -> bool:
    """Tell whether the Node of this name is this BKENode's.

    Our label alone may be from a namesake BKENode that retained another host.
    """
    same_host = host.standing is not Standing.UNMARKED or namesake.provider_id == node.provider_id
    return namesake.owner == owner and same_host and _same_kind(node, namesake)


def _same_kind(node: BKENode, namesake: Node) -> bool:
    return namesake.is_fake == (node.provisioning is Provisioning.KWOK)


def _adoption(node: BKENode, host: Facts, namesake: Node | None) -> Iterator[Finding]:
    name, wanted = host.node_name, "a worker of this cluster"
    if not namesake:
        remedy = "Restart its kubelet if it was one; to join a bare host, remove spec.adopt"
        yield Finding(Check.ADOPTION, f"there is no Node {name}", wanted, remedy)
    elif namesake.is_control_plane:
        seen = f"Node {name} is a control-plane node"
        yield Finding(Check.CONTROL_PLANE, seen, wanted, "Delete this BKENode")
    elif namesake.machine_id != host.machine_id or not _same_kind(node, namesake):
        seen = f"Node {name} reports another machine than this host"
        yield Finding(Check.ADOPTION, seen, "the same machine-id", "Check spec.ip")
