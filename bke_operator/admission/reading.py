"""From the JSON of a request to a model and the problems that it has by itself."""

import copy
from contextlib import suppress
from typing import Any

from pydantic import ValidationError

from bke_operator.admission import (
    cluster_rules,
    node_rules,
    pool_rules,
    profile_rules,
    rollout_rules,
)
from bke_operator.admission.defaults import normalise
from bke_operator.admission.problems import Denied, Problem, from_validation
from bke_operator.api.base import Object
from bke_operator.api.cluster import BKECluster
from bke_operator.api.node import BKENode
from bke_operator.api.pool import BKENodePool
from bke_operator.api.profile import BKEHostProfile
from bke_operator.api.rollout import BKERollout
from bke_operator.api.states import Provisioning


def read_node(obj: Object, old: BKENode | None = None) -> tuple[BKENode, list[Problem]]:
    """Return a BKENode and its problems.

    An update is not blamed for what was wrong before: BKE may have stored the object.
    """
    node, found = parse_node(obj)
    mistyped = {problem.field for problem in found}
    excused = set(node_rules.problems(old)) if old else set()
    found += [p for p in node_rules.problems(node) if p not in excused and p.field not in mistyped]
    if old:
        found += node_rules.changes(old, node)
    return node, found


def parse_node(obj: Object) -> tuple[BKENode, list[Problem]]:
    """Parse a BKENode, and return it with the problems of its types.

    Fields of the wrong type are reported and left out, so that the rest can still be judged.
    """
    fields = {"metadata": _part(obj, "metadata"), "spec": normalise(_part(obj, "spec"))}
    try:
        return BKENode.model_validate(fields), []
    except ValidationError as error:
        found, rest = list(from_validation(error)), copy.deepcopy(fields)
        for item in error.errors(include_input=False):
            part, name, *_ = map(str, item["loc"])
            rest[part].pop(name, None)
        return BKENode.model_validate(rest | {"spec": {"ip": ""} | rest["spec"]}), found


def read_cluster(obj: Object, old: Object | None = None) -> tuple[BKECluster, list[Problem]]:
    try:
        cluster = _parse_cluster(obj)
    except ValidationError as error:
        raise Denied(from_validation(error)) from None
    before = None
    with suppress(ValidationError):  # or it could never be fixed
        before = _parse_cluster(old).spec if old else None
    excused = set(cluster_rules.problems(before)) if before else set()
    found = [p for p in cluster_rules.problems(cluster.spec) if p not in excused]
    return cluster, [*found, *cluster_rules.new_logins(before, cluster.spec)]


def read_pool(
    obj: Object, provisioning: Provisioning, old: BKENodePool | None = None
) -> tuple[BKENodePool, list[Problem]]:
    pool = parse_pool(obj)
    changes = pool_rules.changes(old, pool) if old else ()
    return pool, [*pool_rules.problems(pool, provisioning), *changes]


def read_profile(obj: Object) -> tuple[BKEHostProfile, list[Problem]]:
    try:
        profile = BKEHostProfile.model_validate({n: _part(obj, n) for n in ("metadata", "spec")})
    except ValidationError as error:
        raise Denied(from_validation(error)) from None
    return profile, list(profile_rules.problems(profile))


def read_rollout(
    obj: Object, old: Object | None = None
) -> tuple[BKERollout, BKERollout | None, list[Problem]]:
    """Return the rollout, the one that it replaces, and its problems."""

    def parse(given: Object) -> BKERollout:
        return BKERollout.model_validate({n: _part(given, n) for n in ("metadata", "spec")})

    try:
        rollout, before = parse(obj), parse(old) if old else None
    except ValidationError as error:
        raise Denied(from_validation(error)) from None
    return rollout, before, list(rollout_rules.problems(rollout, before))


def parse_pool(obj: Object) -> BKENodePool:
    spec = _part(obj, "spec")
    if isinstance(spec.get("template"), dict):
        spec["template"] = normalise(spec["template"])
    try:
        return BKENodePool.model_validate({"metadata": _part(obj, "metadata"), "spec": spec})
    except ValidationError as error:
        raise Denied(from_validation(error)) from None


def _parse_cluster(obj: Object) -> BKECluster:
    return BKECluster.model_validate(
        {part: _part(obj, part) for part in ("metadata", "spec")}, by_name=False
    )


def _part(obj: Object, name: str) -> Object:
    part = obj.get(name)
    return _without_nulls(part) if isinstance(part, dict) else {}


def _without_nulls(value: Any) -> Any:
    """Return a value without its null fields.

    To the API server, a field with no value is absent.
    """
    if isinstance(value, dict):
        return {name: _without_nulls(item) for name, item in value.items() if item is not None}
    return [_without_nulls(item) for item in value] if isinstance(value, list) else value
