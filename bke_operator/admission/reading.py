"""From the JSON of a request to a model and the problems that it has by itself."""

import copy
from typing import Any

from pydantic import ValidationError

from bke_operator.admission import cluster_rules, node_rules
from bke_operator.admission.defaults import normalise
from bke_operator.admission.problems import Denied, Problem, from_validation
from bke_operator.api.base import Object
from bke_operator.api.cluster import BKECluster
from bke_operator.api.node import BKENode


def read_node(obj: Object, old: BKENode | None = None) -> tuple[BKENode, list[Problem]]:
    """An update is not blamed for what was wrong before: BKE may have stored the object."""
    node, found = parse_node(obj)
    mistyped = {problem.field for problem in found}
    excused = set(node_rules.problems(old)) if old else set()
    found += [p for p in node_rules.problems(node) if p not in excused and p.field not in mistyped]
    if old:
        found += node_rules.changes(old, node)
    return node, found


def parse_node(obj: Object) -> tuple[BKENode, list[Problem]]:
    """Fields of the wrong type are reported and left out, so that the rest can still be judged."""
    spec = obj.get("spec")
    fields = {"metadata": obj.get("metadata") or {}, "spec": normalise(_table(spec))}
    try:
        return BKENode.model_validate(fields), []
    except ValidationError as error:
        found, rest = list(from_validation(error)), copy.deepcopy(fields)
        for item in error.errors(include_input=False):
            part, *path = item["loc"]
            if not path:
                raise Denied(found) from None
            rest[str(part)].pop(str(path[0]), None)
        return BKENode.model_validate(rest | {"spec": {"ip": ""} | rest["spec"]}), found


def read_cluster(obj: Object, old: Object | None = None) -> tuple[BKECluster, list[Problem]]:
    try:
        cluster = BKECluster.model_validate({"metadata": obj["metadata"], "spec": _spec(obj)})
    except ValidationError as error:
        raise Denied(from_validation(error)) from None
    before = BKECluster.model_validate({"spec": _spec(old or {})})
    excused = set(cluster_rules.problems(before.spec))
    return cluster, [p for p in cluster_rules.problems(cluster.spec) if p not in excused]


def _spec(obj: Object) -> Object:
    return _table(obj.get("spec"))


def _table(value: Any) -> Object:
    return value if isinstance(value, dict) else {}
