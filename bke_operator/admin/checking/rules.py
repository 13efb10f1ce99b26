"""What `kubectl apply` would be told about a set of manifests. Pure functions."""

import base64
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import cache

from pydantic import BaseModel

from bke_operator.admin.checking.files import Manifest, schema_problems
from bke_operator.admission import cluster_rules, node_rules
from bke_operator.admission.problems import Denied, Problem, shown
from bke_operator.admission.reading import (
    read_cluster,
    read_node,
    read_pool,
    read_profile,
    read_rollout,
)
from bke_operator.api import names, syntax
from bke_operator.api.base import Key, Object
from bke_operator.api.cluster import BKECluster
from bke_operator.api.node import BKENode
from bke_operator.api.pool import BKENodePool
from bke_operator.api.profile import BKEHostProfile
from bke_operator.api.states import Provisioning
from bke_operator.kinds import KINDS
from bke_operator.manifests.schema import structural_schema

RULES = "Admission"
_MODELS: dict[str, type[BaseModel]] = {kind.resource.kind: kind.model for kind in KINDS}


@dataclass(frozen=True)
class Remark:
    check: str  # RULES, a preflight check, or the reason for which the host could not be checked
    message: str
    blocks: bool = True


@dataclass
class Verdict:
    """The verdict on one object. Its remarks grow as the checks go on."""

    place: str
    kind: str
    key: Key
    node: BKENode | None = None
    cluster: BKECluster | None = None
    profile: BKEHostProfile | None = None
    pool: BKENodePool | None = None
    secret: Object | None = field(default=None, repr=False)  # as the API server would store it
    node_name: str = ""
    host_checked: bool = False
    remarks: list[Remark] = field(default_factory=list)

    @property
    def passed(self) -> bool:
        return not any(remark.blocks for remark in self.remarks)


def judge(
    manifests: Sequence[Manifest],
    namespace: str,
    stored: Mapping[Key, BKENode],
    clusters: Mapping[Key, Object],
) -> list[Verdict]:
    """Return a verdict on each BKE object and Secret. `stored` and `clusters` exist already."""
    verdicts = []
    places: dict[tuple[str, Key], str] = {}
    holders = {claim: key for key, node in stored.items() for claim in _claims(node)}
    for manifest in filter(concerns_us, manifests):
        verdict, problems = _by_itself(manifest, namespace, stored, clusters)
        if earlier := places.get((verdict.kind, verdict.key)):
            problems.append(Problem("metadata.name", f"is also used at {earlier}", "give another"))
        elif verdict.key.name:
            places[verdict.kind, verdict.key] = manifest.place
        for claim in _claims(verdict.node) if verdict.node else ():
            if (holder := holders.setdefault(claim, verdict.key)) != verdict.key:
                where = "in the cluster" if holder in stored else "in these files"
                reason = f"{shown(claim[1])} is already used by BKENode {holder} {where}"
                problems.append(Problem(claim[0], reason, "give another"))
        verdict.remarks[:0] = (Remark(RULES, str(problem)) for problem in dict.fromkeys(problems))
        verdicts.append(verdict)
    return verdicts


def concerns_us(manifest: Manifest) -> bool:
    """Tell whether a manifest is a Secret, or of one of our kinds.

    A misspelt kind counts too, or its node would silently go unchecked.
    """
    kind = unicodedata.normalize("NFKC", manifest.obj["kind"]).lower()
    return bool(get_close_matches(kind, [*map(str.lower, _MODELS), "secret"], cutoff=0.85))


def _claims(node: BKENode) -> Iterator[tuple[str, str, Key | None]]:
    if node.spec.ip:
        yield "spec.ip", node.spec.ip, None
    if node.node_name:
        yield "spec.hostname", node.node_name, node.cluster_key


def _by_itself(
    manifest: Manifest,
    namespace: str,
    stored: Mapping[Key, BKENode],
    clusters: Mapping[Key, Object],
) -> tuple[Verdict, list[Problem]]:
    kind, metadata = manifest.obj["kind"], _table(manifest.obj.get("metadata"))
    # The API server drops what is null, as in `annotations:` with nothing below it.
    metadata = _without_nulls(metadata) | {"namespace": metadata.get("namespace") or namespace}
    key = Key(str(metadata["namespace"]), str(metadata.get("name", "")))
    obj, verdict = manifest.obj | {"metadata": metadata}, Verdict(manifest.place, kind, key)
    problems = list(_identity(obj, key))
    if kind == "Secret":
        verdict.secret = _stored_secret(obj, problems)
    if kind not in _MODELS:
        return verdict, problems

    problems += schema_problems(obj, _schema(kind))
    obj["spec"] = _without_nulls(_table(obj.get("spec")))
    try:
        if kind == "BKENodePool":  # the mode is unknown, so no credentials are asked for
            verdict.pool, found = read_pool(obj, Provisioning.KWOK)
            return verdict, problems + found
        if kind.startswith("BKEMachine"):  # the schema is all that admission goes by
            return verdict, problems
        if kind == "BKERollout":
            return verdict, problems + read_rollout(obj)[2]
        if kind == "BKEHostProfile":
            verdict.profile, found = read_profile(obj)
            return verdict, problems + found
        if kind == "BKECluster":
            verdict.cluster, found = read_cluster(obj, clusters.get(key))
            unused = cluster_rules.unused_fields(verdict.cluster.spec)
        else:
            if old := stored.get(key):
                pins = {pin: old.pin(pin) for pin in names.PINS if old.pin(pin)}
                metadata["annotations"] = pins | _table(metadata.get("annotations"))
                if record := old.pin(names.NODE_RECORD):
                    metadata["annotations"][names.NODE_RECORD] = record
            verdict.node, found = read_node(obj, old)
            verdict.node_name = verdict.node.node_name
            unused = node_rules.unused_fields(verdict.node)
    except Denied as denied:
        return verdict, problems + denied.problems
    if listed := ", ".join(name for name in unused if name != "spec.kwok"):  # the mode is unknown
        verdict.remarks.append(Remark(RULES, f"these fields have no effect: {listed}", False))
    return verdict, problems + found


def _identity(obj: Object, key: Key) -> Iterator[Problem]:
    kind = obj["kind"]
    version = "v1" if kind == "Secret" else names.API_VERSION
    if kind not in (*_MODELS, "Secret"):
        fix = "write BKENode, BKENodePool, BKECluster, BKEHostProfile, BKERollout or Secret"
        yield Problem("kind", f"{shown(kind)} is not known", fix)
    elif obj.get("apiVersion") != version:
        yield Problem("apiVersion", f"is not that of a {kind}", f"write {version}")
    fix = "use lower-case letters, digits and '-', with a letter or digit at each end"
    if not key.name:
        if kind != "BKERollout" or not obj["metadata"].get("generateName"):
            yield Problem("metadata.name", "is required", "add it")
    elif not syntax.is_dns_name(key.name):
        yield Problem("metadata.name", f"{shown(key.name)} is not a name", fix)
    if not syntax.is_node_name(key.namespace) or "." in key.namespace:
        yield Problem("metadata.namespace", f"{shown(key.namespace)} is not a name", fix)
    for name, value in _table(obj["metadata"].get("labels")).items():
        if not syntax.is_label_key(str(name)) or not syntax.is_label_value(str(value)):
            label = shown(f"{name}: {value}")
            yield Problem("metadata.labels", f"{label} is not a valid label", "remove what is odd")
        elif kind == "Secret" and not isinstance(value, str):
            yield Problem(f"metadata.labels.{name}", "is not text", "quote it")


def _stored_secret(obj: Object, problems: list[Problem]) -> Object:
    data = {}
    for part in ("data", "stringData"):
        for name, value in _without_nulls(_table(obj.get(part))).items():
            try:
                plain = value.encode()
                if part == "data":
                    plain = base64.b64decode(b"".join(plain.splitlines()), validate=True)
                data[name] = base64.b64encode(plain).decode()
            except AttributeError:
                problems.append(Problem(f"{part}.{name}", "is not text", "quote it"))
            except ValueError:
                problems.append(Problem(f"{part}.{name}", "is not base64", "move it to stringData"))
    return {"metadata": {"labels": _table(obj["metadata"].get("labels"))}, "data": data}


@cache
def _schema(kind: str) -> Object:
    return structural_schema(_MODELS[kind])


def _table(value: object) -> Object:
    return value if isinstance(value, dict) else {}


def _without_nulls(table: Object) -> Object:
    def pruned(value: object) -> object:
        if isinstance(value, list):
            return list(map(pruned, value))
        return _without_nulls(value) if isinstance(value, dict) else value

    return {name: pruned(value) for name, value in table.items() if value is not None}
