"""Copying what the scheduler and the eviction API know of a cluster.

Only the fields that are named here are copied: never a Secret, an environment value, a command or
an image.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import Any

import orjson

from bke_operator.api import names
from bke_operator.api.base import Key, Object, key_of
from bke_operator.api.cluster import ClusterSpec
from bke_operator.api.node import BKENode
from bke_operator.kube.resources import PODS
from bke_operator.workload import pods
from bke_operator.workload.connection import Workload
from bke_operator.workload.guards import PROTECTIONS
from bke_operator.workload.nodes import Node
from bke_operator.workload.placement import REQUIRED, is_pinned
from bke_operator.workload.scene import COPY, Scene
from bke_operator.workload.volumes import Tied, tied

_BLOCKED_SECONDS = 15  # fake Pods start at once, so a drain that takes this long is blocked
_PLACING = ("nodeSelector", "affinity", "tolerations", "topologySpreadConstraints")
_LABEL_KEYS = ("matchLabelKeys", "mismatchLabelKeys")
_HIGHEST = 10**9  # of the priorities that are not Kubernetes' own


async def take(
    workload: Workload,
    spec: ClusterSpec,
    workers: Sequence[BKENode],
    drained: Sequence[str],
    budgets: Sequence[Object],
) -> Scene:
    volumes = (await tied(workload.client) or Tied({})).by_claim
    groups: dict[bytes, list[Object]] = defaultdict(list)
    priorities: dict[str, Object] = {}
    single, namespaces = [], {key_of(each).namespace for each in budgets}
    async for page in workload.client.pages(PODS):
        for pod in filter(pods.is_live, page["items"] or ()):
            namespaces.add(key_of(pod).namespace)
            priorities |= _priority_class(pod)
            template, owner = _template(pod, volumes), pods.owner_of(pod)
            if owner and pods.has_to_go(pod):
                groups[orjson.dumps([owner[:], template], option=orjson.OPT_SORT_KEYS)].append(pod)
            elif pod["spec"].get("nodeName"):
                single.append(_single(pod, template))
    objects = [*_namespaces(sorted(namespaces)), *priorities.values(), *single]
    places, owners = {}, {}
    for number, (key, group) in enumerate(groups.items()):
        copy, owner = f"copy-{number}", pods.owner_of(group[0])
        objects.append(_replicated(copy, group, orjson.loads(key)[1]))
        places[copy] = [pod["spec"]["nodeName"] for pod in group if pods.is_ready(pod)]
        owners[copy] = str(owner)
    objects += [
        _object("policy/v1", "PodDisruptionBudget", key_of(each), spec=each["spec"])
        for each in budgets
    ]
    named = {w.node_name: {"name": w.key.name, "labels": w.metadata.labels} for w in workers}
    nodes = list(map(_node, workload.nodes.all()))
    return Scene(_settings(spec), nodes, named, drained, objects, places, owners)


def _settings(spec: ClusterSpec) -> Object:
    """Return the cluster's settings for a rehearsal.

    The order stays. What only waits for time to pass, or for the real cluster, goes.
    """
    canary = spec.rollout.canary and spec.rollout.canary.dump() | {"soakSeconds": 0}
    return {
        "maxUnavailable": spec.max_unavailable,
        "rollout": {"groupBy": spec.rollout.group_by, "canary": canary},
        "drain": spec.drain.dump() | {"timeoutSeconds": _BLOCKED_SECONDS},
    }


def _node(node: Node) -> Object:
    labels = {key: value for key, value in node.labels.items() if key != names.OWNER_LABEL}
    taints = [taint for taint in node.taints if not taint["key"].startswith("node.kubernetes.io/")]
    closed = node.unschedulable or not node.ready
    return {
        "metadata": {"name": node.name, "labels": labels},
        "spec": {"taints": taints, "unschedulable": closed},
        "status": {"allocatable": dict(node.allocatable), "capacity": dict(node.allocatable)},
    }


def _template(pod: Object, volumes: Mapping[Key, Object]) -> Object:
    given, metadata = pod["spec"], pod["metadata"]
    spec = {name: _resolved(given[name]) for name in _PLACING if name in given}
    for part in ("initContainers", "containers"):
        spec[part] = list(map(_container, given.get(part, ())))
    spec |= {"nodeName": given["nodeName"]} if is_pinned(pod) else {}
    spec |= {"priorityClassName": _priority_name(pod)} if given.get("priority") else {}
    if not pods.is_ready(pod):  # it stays so, and counts against its budget
        spec = {"containers": spec["containers"], "schedulerName": "none"}
    for claim in sorted(pods.claims(pod) - pods.ephemeral_claims(pod)):
        if volume := volumes.get(Key(metadata["namespace"], claim)):
            spec = _confined(spec, volume["spec"]["nodeAffinity"]["required"])
    labels = dict(metadata.get("labels", {}))
    annotations = {k: v for k, v in metadata.get("annotations", {}).items() if k in PROTECTIONS}
    return {"metadata": {"labels": labels, "annotations": annotations}, "spec": spec}


def _resolved(rule: Any) -> Any:
    """Return a scheduling rule without the label keys that have been resolved already.

    The API server has written these keys into the Pod's selectors, and takes them only once.
    """
    if isinstance(rule, dict):
        return {name: _resolved(part) for name, part in rule.items() if name not in _LABEL_KEYS}
    return list(map(_resolved, rule)) if isinstance(rule, list) else rule


def _container(given: Object) -> Object:
    resources = given.get("resources", {})
    taken = (port for port in given.get("ports", ()) if "hostPort" in port)
    return {
        "name": given["name"],
        "image": "rehearsal",
        "resources": {part: resources.get(part, {}) for part in ("requests", "limits")},
        "ports": list(taken),
        **({"restartPolicy": "Always"} if given.get("restartPolicy") == "Always" else {}),
    }


def _confined(spec: Object, selector: Object) -> Object:
    """Confine a Pod's spec to the Nodes that a volume reaches, besides what it requires itself."""
    affinity = spec.get("affinity", {})
    for_nodes = affinity.get("nodeAffinity", {})
    own = for_nodes.get(REQUIRED, {}).get("nodeSelectorTerms", [{}])
    terms = [
        {part: [*one.get(part, ()), *other.get(part, ())] for part in one.keys() | other.keys()}
        for one, other in product(own, selector["nodeSelectorTerms"])
    ]
    required = {REQUIRED: {"nodeSelectorTerms": terms}}
    return spec | {"affinity": affinity | {"nodeAffinity": for_nodes | required}}


def _replicated(copy: str, group: Sequence[Object], template: Object) -> Object:
    owner = pods.owner_of(group[0])
    assert owner
    template["metadata"]["labels"][COPY] = copy
    spec = {"replicas": len(group), "selector": {"matchLabels": {COPY: copy}}, "template": template}
    # Only a Deployment can surge, but only a ReplicaSet leaves its Pods' labels as they are.
    kind = "Deployment" if owner.kind == "Deployment" and len(group) == 1 else "ReplicaSet"
    return _object("apps/v1", kind, Key(owner.namespace, copy), spec=spec)


def _single(pod: Object, template: Object) -> Object:
    """Copy a Pod that has no controller, or that is part of its Node, as a mirror Pod is."""
    spec = template["spec"] | {"nodeName": pod["spec"]["nodeName"]}
    copy = _object("v1", "Pod", key_of(pod), spec=spec)
    copy["metadata"] |= template["metadata"]
    if not pods.has_to_go(pod):
        copy["metadata"]["annotations"] = {pods.MIRROR: "rehearsal"}
    return copy


def _priority_name(pod: Object) -> str:
    spec = pod["spec"]
    own = f"copy{spec['priority']}-{spec.get('preemptionPolicy', '').lower()}-priority"
    return str(spec["priorityClassName"]) if spec["priority"] > _HIGHEST else own


def _priority_class(pod: Object) -> dict[str, Object]:
    if not (value := pod["spec"].get("priority")) or value > _HIGHEST:
        return {}
    key, policy = Key("", _priority_name(pod)), pod["spec"].get("preemptionPolicy")
    api = "scheduling.k8s.io/v1"
    return {key.name: _object(api, "PriorityClass", key, value=value, preemptionPolicy=policy)}


def _namespaces(wanted: Sequence[str]) -> Iterator[Object]:
    yield from (_object("v1", "Namespace", Key("", name)) for name in wanted)
    yield from (_object("v1", "ServiceAccount", Key(name, "default")) for name in wanted)


def _object(api_version: str, kind: str, key: Key, **fields: object) -> Object:
    return {"apiVersion": api_version, "kind": kind, "metadata": key._asdict(), **fields}
