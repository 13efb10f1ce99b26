"""One look at one Node: what its containers use, and the text that a Metric makes of that."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import prometheus_client
from cel_expr_python import cel
from prometheus_client.utils import floatToGoString

from bke_operator.api.base import Object
from bke_operator.simulator.usage import expressions
from bke_operator.simulator.usage.definitions import Amounts, Metric, Series
from bke_operator.simulator.usage.expressions import Expression, Failed, scope_of, view

Totals = dict[tuple[str, str, str], tuple[float, float]]
"""For an object's UID, a resource and a container: what it had used, and by when."""


@dataclass
class _Pod:
    seen: Object
    scope: cel.Activation
    containers: dict[str, cel.Activation]


@dataclass
class Scrape:
    node: Object
    pods: Sequence[Object]
    amounts_of: Callable[[Object, str], Amounts]  # for a Pod and its container's name
    totals: Totals  # the Node's own, which this brings up to date
    now: float
    problems: dict[str, Object] = field(default_factory=dict)  # each with the Pod or Node

    def text(self, metric: Metric) -> bytes:
        """Return a Metric's series in Prometheus' format.

        A series that has no value is left out, and is a problem.
        """
        expressions.readings.set(self)
        self._families = [self._family(metric, series) for series in metric.series]
        present = {*self._pods, self._node_uid}
        for key in [key for key in self.totals if key[0] not in present]:
            del self.totals[key]
        return prometheus_client.generate_latest(self)

    def collect(self) -> list[prometheus_client.Metric]:
        return self._families

    def usage(self, obj: Object, resource: str, container: str = "") -> float:
        return sum(self._used(uid, resource, name) for uid, name in self._parts(obj, container))

    def cumulative(self, obj: Object, resource: str, container: str = "") -> float:
        """Return how much of a resource an object has used in all.

        At first, that is as if it had always used this much: metrics-server would drop a zero.
        """
        if (uid := obj["metadata"]["uid"]) != self._node_uid and not container:
            return sum(self.cumulative(obj, resource, name) for _, name in self._parts(obj, ""))
        key = uid, resource, container
        total, since = self.totals.get(key) or (0, self.now - max(expressions.age(obj), 1))
        total += self.usage(obj, resource, container) * (self.now - since)
        self.totals[key] = total, self.now
        return total

    def started_containers(self) -> int:
        return sum(len(pod.containers) for pod in self._pods.values())

    def __post_init__(self) -> None:
        self._node_uid, self._node = self.node["metadata"]["uid"], view(self.node)
        self._usages: dict[tuple[str, str, str], float] = {}

    @cached_property
    def _pods(self) -> dict[str, _Pod]:
        found = {}
        for pod in map(view, self.pods):
            containers = {
                each["name"]: scope_of(node=self._node, pod=pod, container=each)
                for each in pod["spec"]["containers"]
            }
            found[pod["metadata"]["uid"]] = _Pod(
                pod, scope_of(node=self._node, pod=pod), containers
            )
        return found

    def _parts(self, obj: Object, container: str) -> Iterator[tuple[str, str]]:
        """Yield the UID and name of each container that counts for a Node, a Pod or a container."""
        uid = obj["metadata"]["uid"]
        for each in self._pods if uid == self._node_uid else [uid]:
            names = self._pods[each].containers
            yield from ((each, name) for name in names if container in ("", name))

    def _used(self, uid: str, resource: str, container: str) -> float:
        if (key := (uid, resource, container)) not in self._usages:
            pod = self._pods[uid]
            amount = self.amounts_of(pod.seen, container).get(resource, 0)
            if isinstance(amount, Expression):
                try:
                    amount = amount.number(pod.containers[container])
                except Failed as failure:
                    self.problems[f"its usage of {resource} counts as 0: {failure}"] = pod.seen
                    amount = 0
            self._usages[key] = max(amount, 0)
        return self._usages[key]

    def _family(self, metric: Metric, series: Series) -> prometheus_client.Metric:
        name, kind = series.name, series.kind
        if kind == "counter":  # the library adds this suffix to every counter's name
            name, kind = name.removesuffix("_total"), kind if name.endswith("_total") else "unknown"
        family = prometheus_client.Metric(name, series.help, kind)
        for scope in self._scopes(series.dimension):
            try:
                labels = {label: each.text(scope) for label, each in series.labels.items()}
                for suffix, more, value in list(_samples(series, scope)):
                    family.add_sample(series.name + suffix, labels | more, value, self.now)
            except Failed as failure:
                self.problems[f"Metric {metric.name} lacks {series.name}: {failure}"] = self.node
        return family

    def _scopes(self, dimension: str) -> list[cel.Activation]:
        if dimension == "node":
            return [scope_of(node=self._node)]
        if dimension == "pod":
            return [pod.scope for pod in self._pods.values()]
        return [scope for pod in self._pods.values() for scope in pod.containers.values()]


def _samples(series: Series, scope: cel.Activation) -> Iterator[tuple[str, dict[str, str], float]]:
    """Yield the samples of a series.

    A histogram's bucket says how many observations had its bound as their value.
    """
    if series.value:
        yield "", {}, series.value.number(scope)
        return
    count = total = 0.0
    for bucket in series.buckets:
        observed = max(bucket.count.number(scope), 0) // 1
        count, total = count + observed, total + observed * bucket.bound
        if not bucket.hidden:
            yield "_bucket", {"le": floatToGoString(bucket.bound)}, count  # type: ignore[no-untyped-call]
    yield from (("_bucket", {"le": "+Inf"}, count), ("_sum", {}, total), ("_count", {}, count))
