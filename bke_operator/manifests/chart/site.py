"""The values that only the chart has: the operator's resources, placement and NetworkPolicy."""

import json

from bke_operator.api import names
from bke_operator.api.base import Object
from bke_operator.kube.resources import DEPLOYMENTS, NETWORK_POLICIES
from bke_operator.manifests import pods
from bke_operator.manifests.chart.templating import Given, When
from bke_operator.manifests.objects import manifest, to_yaml

# Each is the field of that name in the operator's container or Pod, with its type in the schema.
_FIELDS = {
    "resources": ("object", "The requests and limits of each of the operator's replicas."),
    "nodeSelector": ("object", "The labels of the nodes on which the replicas may run."),
    "tolerations": ("array", "Their tolerations. A cluster without workers needs these two."),
    "affinity": ("object", "Their affinity. Keep them off fake Nodes, where nothing runs."),
    "topologySpreadConstraints": ("array", "How to spread them, for example over zones."),
    "priorityClassName": ("string", "Their PriorityClass."),
}
_EMPTY: Object = {"object": {}, "array": []}
_POLICY = {
    "enabled": (False, "Install a NetworkPolicy for the operator's Pods."),
    "webhookFrom": ([], "The peers that may ask for admission: the API servers. Empty admits all."),
    "metricsFrom": ([], "The peers that may read /metrics. Empty admits all."),
    "autoscalerFrom": (
        [{"podSelector": {"matchLabels": {names.APP_LABEL: names.AUTOSCALER}}}],
        "The peers that may reach the port for cluster-autoscaler. Empty admits all.",
    ),
    "egress": ([{}], "The egress rules. The default allows all, as hosts may be anywhere."),
}


def operator_objects(options: pods.Options) -> list[Object]:
    """Return the operator's objects, with a value in place of each of these fields."""
    objects = pods.operator_objects(options)
    for name in _FIELDS:
        holder = _holder(objects, name)
        if name in holder:
            holder[name] = _or_default(".Values", name, holder[name])
        else:
            holder[name] = When(f".Values.{name}", Given(f".Values.{name}"))
    return objects


def network_policy() -> Object:
    def given(name: str) -> Given:
        return _or_default(".Values.networkPolicy", name, _POLICY[name][0])

    ports = {
        "webhookFrom": pods.WEBHOOK_PORT,
        "metricsFrom": pods.HEALTH_PORT,
        "autoscalerFrom": pods.AUTOSCALE_PORT,
    }
    spec = {
        "podSelector": {"matchLabels": {names.APP_LABEL: names.OPERATOR}},
        "policyTypes": ["Ingress", "Egress"],
        "ingress": [{"ports": [{"port": port}], "from": given(n)} for n, port in ports.items()],
        "egress": given("egress"),
    }
    return manifest(NETWORK_POLICIES, names.OPERATOR, names.SYSTEM_NAMESPACE, spec=spec)


def defaults() -> str:
    """Return the part of values.yaml for the values that only the chart has."""
    objects, parts = pods.operator_objects(pods.Options()), []
    for name, (shape, text) in _FIELDS.items():
        default = _holder(objects, name).get(name, _EMPTY.get(shape))
        parts.append(f"\n# {text}\n{to_yaml([{name: default}])}")
    parts.append("\nnetworkPolicy:\n")
    parts += [f"  # {text}\n  {n}: {json.dumps(value)}\n" for n, (value, text) in _POLICY.items()]
    return "".join(parts)


def schema() -> Object:
    """Return the schema's properties for the values that only the chart has.

    The API server checks what is inside them.
    """
    policy = {
        name: {"description": text, "type": "array" if isinstance(value, list) else "boolean"}
        for name, (value, text) in _POLICY.items()
    }
    return {
        **{name: {"description": text, "type": shape} for name, (shape, text) in _FIELDS.items()},
        "networkPolicy": {"type": "object", "additionalProperties": False, "properties": policy},
    }


def _holder(objects: list[Object], field: str) -> Object:
    deployment = next(obj for obj in objects if obj["kind"] == DEPLOYMENTS.kind)
    pod: Object = deployment["spec"]["template"]["spec"]
    container: Object = pod["containers"][0]
    return container if field == "resources" else pod


def _or_default(parent: str, name: str, default: object) -> Given:
    """Return an expression for a value that falls back on its default.

    `--reuse-values` leaves out the values that are new.
    """
    fallback = f"(fromJson `{json.dumps({name: default})}`)"
    return Given(f'get (ternary {parent} {fallback} (hasKey {parent} "{name}")) "{name}"')
