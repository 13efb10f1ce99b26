"""KWOK's Metric, ResourceUsage and ClusterResourceUsage, read and compiled."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from bke_operator.api.base import Object
from bke_operator.kube.pod_resources import quantity
from bke_operator.simulator.usage.expressions import Expression
from bke_operator.simulator.verdicts import Unplayable

Amounts = Mapping[str, float | Expression]
_NAME = r"[a-zA-Z_][a-zA-Z0-9_:]*"


@dataclass(frozen=True)
class Usages:
    """What the containers of some Pods use."""

    namespaces: Sequence[str]
    names: Sequence[str]
    entries: Sequence[tuple[Sequence[str], Amounts]]

    @classmethod
    def read(cls, obj: Object) -> "Usages":
        spec = obj["spec"]
        selector, entries = spec.get("selector", {}), []
        for index, entry in enumerate(spec.get("usages", ())):
            given = entry.get("usage", {}).items()
            at = f"spec.usages[{index}].usage"
            amounts = {name: _amount(f"{at}.{name}", amount) for name, amount in given}
            entries.append((entry.get("containers", ()), amounts))
        return cls(selector.get("matchNamespaces", ()), selector.get("matchNames", ()), entries)

    def selects(self, metadata: Object) -> bool:
        limits = ((self.namespaces, metadata["namespace"]), (self.names, metadata["name"]))
        return all(not allowed or value in allowed for allowed, value in limits)

    def of(self, container: str) -> Amounts | None:
        """Return the entry that names this container, or else the first that names none."""
        named = (amounts for containers, amounts in self.entries if container in containers)
        rest = (amounts for containers, amounts in self.entries if not containers)
        return next(named, next(rest, None))


@dataclass(frozen=True)
class Bucket:
    bound: float
    count: Expression
    hidden: bool


@dataclass(frozen=True)
class Series:
    name: str
    help: str
    kind: str
    dimension: str
    labels: Mapping[str, Expression]
    value: Expression | None  # a histogram has buckets in its place
    buckets: Sequence[Bucket]


@dataclass(frozen=True)
class Metric:
    name: str
    path: re.Pattern[str]
    series: Sequence[Series]

    @classmethod
    def read(cls, obj: Object) -> "Metric":
        path = obj["spec"].get("path", "")
        if not re.fullmatch(r"/metrics/[^{}]*(\{nodeName\}[^{}]*)?", path):
            fix = "begin it with /metrics/, and use no placeholder but one {nodeName}"
            raise Unplayable(f"spec.path cannot be served; {fix}")
        pattern = re.compile("([^/]+)".join(map(re.escape, path.split("{nodeName}"))))
        listed = enumerate(obj["spec"].get("metrics", ()))
        series = [_series(f"spec.metrics[{index}]", each) for index, each in listed]
        return cls(obj["metadata"]["name"], pattern, series)

    def node_in(self, path: str) -> str:
        """Return the name of the Node that a path asks for, or nothing if it is another's path.

        A Metric whose path has no placeholder is for the Node of its own name.
        """
        match = self.path.fullmatch(path)
        return "" if not match else match[1] if self.path.groups else self.name


def _amount(field: str, given: Object) -> float | Expression:
    if "value" in given:
        try:
            return float(quantity(str(given["value"])))
        except ValueError as error:
            raise Unplayable(f"{field}.value: {error}") from None
    if "expression" not in given:
        raise Unplayable(f"{field} has neither a value nor an expression; give it one")
    return Expression(f"{field}.expression", given["expression"], may_ask_usage=False)


def _series(at: str, given: Object) -> Series:
    kind, dimension = given.get("kind"), given.get("dimension", "node")
    if kind not in ("counter", "gauge", "histogram"):
        raise Unplayable(f"{at}.kind is not counter, gauge or histogram")
    if dimension not in ("node", "pod", "container"):
        raise Unplayable(f"{at}.dimension is not node, pod or container")
    labels = {label["name"]: label["value"] for label in given.get("labels", ())}
    for name in (given["name"], *labels):
        if not re.fullmatch(_NAME, name):
            raise Unplayable(f"{at}: {name!r} is no name for Prometheus; use letters, digits and _")
    buckets = [
        Bucket(
            each["le"],
            Expression(f"{at}.buckets[{index}]", each["value"]),
            each.get("hidden", False),
        )
        for index, each in enumerate(given.get("buckets", ()))
    ]
    return Series(
        name=given["name"],
        help=given.get("help", "").strip(),
        kind=kind,
        dimension=dimension,
        labels={name: Expression(f"{at}, label {name}", text) for name, text in labels.items()},
        value=None if kind == "histogram" else Expression(f"{at}.value", given.get("value", "")),
        buckets=sorted(buckets, key=lambda bucket: bucket.bound),
    )
