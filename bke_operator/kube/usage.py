"""What fake Nodes report of their usage unless told otherwise, as objects of KWOK's.

The simulator falls back on these. The real KWOK is given them.
"""

from bke_operator.api.base import Object

PATH_ANNOTATION = "metrics.k8s.io/resource-metrics-path"  # of a Node, for metrics-server
RESOURCE_PATH = "/metrics/nodes/{nodeName}/metrics/resource"
ADDRESS_TYPE = "InternalDNS"  # a fake Node's InternalIP leads nowhere, or to a real machine
PORT = 10247

_STARTED = "UnixSecond(pod.metadata.creationTimestamp)"
_POD = {"namespace": "pod.metadata.namespace", "pod": "pod.metadata.name"}
_LABELS = {"node": {}, "pod": _POD, "container": {"container": "container.name", **_POD}}


def path_for(node: str) -> str:
    return RESOURCE_PATH.format(nodeName=node)


def resource_metric() -> Object:
    """Return the spec of a Metric with the series of a kubelet's /metrics/resource."""
    series = [
        _series("scrape_error", "gauge", "node", "0"),
        _series("container_start_time_seconds", "gauge", "container", _STARTED),
    ]
    for dimension in _LABELS:
        of, more = ("pod", ", container.name") if dimension == "container" else (dimension, "")
        cpu, memory = f'{of}.CumulativeUsage("cpu"{more})', f'{of}.Usage("memory"{more})'
        series += [
            _series(f"{dimension}_cpu_usage_seconds_total", "counter", dimension, cpu),
            _series(f"{dimension}_memory_working_set_bytes", "gauge", dimension, memory),
        ]
    return {"path": RESOURCE_PATH, "metrics": series}


def annotated_usage() -> Object:
    """Return the spec of a ClusterResourceUsage that reads a Pod's annotations."""

    def expression(resource: str, default: str) -> Object:
        key, given = f'"kwok.x-k8s.io/usage-{resource}"', "pod.metadata.annotations"
        return {"expression": f'Quantity({key} in {given} ? {given}[{key}] : "{default}")'}

    usage = {"cpu": expression("cpu", "1m"), "memory": expression("memory", "1Mi")}
    return {"usages": [{"usage": usage}]}


def _series(name: str, kind: str, dimension: str, value: str) -> Object:
    labels = [{"name": label, "value": text} for label, text in _LABELS[dimension].items()]
    about = {"name": name, "help": "Simulated.", "kind": kind, "dimension": dimension}
    return about | {"labels": labels, "value": value}
