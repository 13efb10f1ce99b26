"""What a change of a Node's labels would do to the Pods that select it by them. It only reads."""

from collections.abc import Callable, Iterable, Mapping

from bke_operator.api.base import Key, Object
from bke_operator.kube.client import ApiError, Client
from bke_operator.kube.resources import DAEMON_SETS
from bke_operator.workload import pods
from bke_operator.workload.nodes import Node
from bke_operator.workload.placement import suits

Future = Callable[[], Iterable[tuple[Node, Mapping[str, str]]]]
"""It gives each Node with the labels that it is to have."""


async def dependents(client: Client, node: Node, labels: Mapping[str, str]) -> list[Object]:
    """Find a Pod of each workload here that would not run on this Node with these labels."""
    live = filter(pods.is_live, await pods.on_node(client, node.name))
    found = [await _as_declared(client, p) for p in {pods.workload_of(p): p for p in live}.values()]
    return [pod for pod in found if _loses(pod, node, labels)]


def losses(found: Iterable[Object], node: Node, future: Future) -> list[str]:
    """Say which of these `dependents` would lose more than an edit of one worker explains."""
    said = []
    for pod in found:
        owner, others = pods.workload_of(pod), (each for each in future() if each[0] != node)
        if not any(suits(pod, other.name, labels) for other, labels in future()):
            said.append(f"{owner} would be left with no Node that it selects")
        elif pods.is_daemon(pod) and any(_loses(pod, *other) for other in others):
            said.append(f"{owner} would lose its Pods on several Nodes")
    return said


def _loses(pod: Object, node: Node, labels: Mapping[str, str]) -> bool:
    return suits(pod, node.name, node.labels) and not suits(pod, node.name, labels)


async def _as_declared(client: Client, pod: Object) -> Object:
    """Give a DaemonSet's Pod its template's affinity back. Its own names only its Node."""
    if not pods.is_daemon(pod):
        return pod
    owner, found = pods.workload_of(pod), None
    try:
        found = await client.get(DAEMON_SETS, Key(owner.namespace, owner.name))
    except ApiError as error:
        if error.status != 403:
            raise
    declared = found["spec"]["template"]["spec"].get("affinity", {}) if found else {}
    return pod | {"spec": pod["spec"] | {"affinity": declared}}
