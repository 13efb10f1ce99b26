"""Whether Pods would find another Node, by the scheduler's plainer rules.

It knows selectors, affinity to Nodes, taints, resources, and Pods that must not share a Node. What
it misses shows after the eviction, and the worker is then given back.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction

from bke_operator.api.base import Object
from bke_operator.api.selectors import all_hold, matches
from bke_operator.kube import pod_resources
from bke_operator.kube.client import Client
from bke_operator.kube.pod_resources import is_finished, quantity
from bke_operator.workload import pods
from bke_operator.workload.nodes import Node

_HOSTNAME = "kubernetes.io/hostname"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


async def homeless(
    client: Client,
    moving: Sequence[Object],
    others: Sequence[Node],
    volumes_reach: Callable[[Object, Node], bool],
) -> tuple[list[Object], int]:
    """Return the Pods that none of the `others` would take, and how many Nodes were read."""
    residents: dict[str, list[Object]] = {}

    async def place(pod: Object) -> bool:
        for node in others:
            if admits(node, pod) and volumes_reach(pod, node):
                if node.name not in residents:
                    there = await pods.on_node(client, node.name)
                    residents[node.name] = [each for each in there if not is_finished(each)]
                if _has_room(node, residents[node.name], pod):
                    residents[node.name].append(pod)
                    return True
        return False

    largest_first = sorted(moving, key=pod_resources.desired, reverse=True)
    return [pod for pod in largest_first if not await place(pod)], len(residents)


def selects(selector: Object, name: str, labels: Mapping[str, str]) -> bool:
    """Tell whether a NodeSelector, as in a Pod's or a volume's affinity, picks such a Node."""
    return any(
        all_hold(term.get("matchExpressions", ()), labels)
        and all_hold(term.get("matchFields", ()), {"metadata.name": name})
        for term in selector["nodeSelectorTerms"]
    )


def suits(pod: Object, name: str, labels: Mapping[str, str]) -> bool:
    """Tell whether a Pod's selector and affinity allow a Node of this name with these labels."""
    spec = pod["spec"]
    affinity = spec.get("affinity", {}).get("nodeAffinity", {}).get(REQUIRED)
    is_selected = spec.get("nodeSelector", {}).items() <= labels.items()
    return bool(is_selected and (not affinity or selects(affinity, name, labels)))


def is_tied(pod: Object) -> bool:
    """Tell whether its creator has chosen one Node for it, by name or by the hostname's label."""
    return is_pinned(pod) or _HOSTNAME in pod["spec"].get("nodeSelector", {})


def is_pinned(pod: Object) -> bool:
    """Tell whether its creator named the Node. A scheduler's binding has no field manager."""
    managed = (entry.get("fieldsV1", {}) for entry in pod["metadata"].get("managedFields", ()))
    return any("f:nodeName" in fields.get("f:spec", {}) for fields in managed)


def admits(node: Node, pod: Object) -> bool:
    return (
        node.ready
        and not node.unschedulable
        and not is_pinned(pod)
        and suits(pod, node.name, node.labels)
        and pods.tolerates(pod, (t for t in node.taints if t["effect"] != "PreferNoSchedule"))
    )


def _has_room(node: Node, residents: Sequence[Object], pod: Object) -> bool:
    if any(_repels(pod, other) or _repels(other, pod) for other in residents):
        return False
    needed, held = _requests(pod), sum(map(_requests, residents), Counter[str]())
    return all(
        Fraction(held[name] + amount, 1000) <= quantity(node.allocatable.get(name, "0"))
        for name, amount in needed.items()
    )


def _requests(pod: Object) -> Counter[str]:
    """Return a Pod's requests of every resource, in thousandths."""
    found = Counter[str]()
    for container in pod_resources.lasting_containers(pod):
        for name, amount in container.get("resources", {}).get("requests", {}).items():
            found[name] += int(quantity(amount) * 1000)
    cpu, memory = pod_resources.desired(pod)
    found["cpu"], found["memory"], found["pods"] = cpu, memory * 1000, 1000
    return +found


def _repels(pod: Object, other: Object) -> bool:
    own, theirs = pod["metadata"]["namespace"], other["metadata"]
    labels = theirs.get("labels", {})
    return any(
        term["topologyKey"] == _HOSTNAME
        and theirs["namespace"] in term.get("namespaces", [own])
        and (selector := term.get("labelSelector")) is not None
        and matches(selector, labels)
        for term in pod["spec"].get("affinity", {}).get("podAntiAffinity", {}).get(REQUIRED, ())
    )
