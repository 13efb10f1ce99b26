"""The BKE objects as they would be after manifests were applied, and the fields that differ."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from bke_operator.admin.checking import rules
from bke_operator.admin.checking.files import Manifest
from bke_operator.api import names
from bke_operator.api.base import ClusterMember, Key, Object, key_of
from bke_operator.api.cluster import BKECluster
from bke_operator.api.errors import Error
from bke_operator.api.node import BKENode
from bke_operator.api.pool import BKENodePool
from bke_operator.api.profile import BKEHostProfile, ProfileSpec
from bke_operator.kube.resources import BKE_CLUSTERS, BKE_NODES, BKE_POOLS

NOTHING_TO_PLAN = "there is no BKENode, BKENodePool, BKECluster or BKEHostProfile in these files"
_Kind = TypeVar("_Kind", BKECluster, BKENode, BKENodePool, BKEHostProfile)
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_LOGIN = {
    *("ip", "sshAddress", "port", "hostKey", "bastion"),
    *("username", "password", "credentialsSecretRef"),
}


@dataclass(frozen=True)
class Value:
    """Something that changes. Its values are empty where they are unknown or may be secret."""

    field: str
    old: str = ""
    new: str = ""

    def __str__(self) -> str:
        shown = f": {self.old or '(none)'} -> {self.new or '(none)'}"
        return self.field + (shown if self.old or self.new else "")


@dataclass(frozen=True)
class Objects:
    clusters: dict[Key, BKECluster]
    nodes: dict[Key, BKENode]
    profiles: dict[Key, BKEHostProfile]
    pools: dict[Key, BKENodePool]
    changed: dict[tuple[str, Key], Sequence[Value]] = field(default_factory=dict)  # all given
    declared: Sequence[tuple[str, Key]] = ()  # the stored ones that a tool has applied
    whole: set[Key] = field(default_factory=set)  # the clusters whose folders are given
    skipped: set[str] = field(default_factory=set)

    def cluster_of(self, kind: str, key: Key) -> Key:
        members: dict[str, Mapping[Key, ClusterMember]]
        members = {BKE_NODES.kind: self.nodes, BKE_POOLS.kind: self.pools}
        return (
            key if kind == BKE_CLUSTERS.kind else members.get(kind, self.profiles)[key].cluster_key
        )

    def absent(self, cluster: Key) -> list[tuple[str, Key]]:
        """Return the objects that have been applied, and that the cluster's folder lacks."""
        return self._not_given(cluster) if cluster in self.whole else []

    def unmentioned(self, cluster: Key) -> list[str]:
        """Name the BKENodes that single files leave out, though they have others."""
        has_some = any(kind == BKE_NODES.kind for kind, _ in self.changed)
        left = self._not_given(cluster) if has_some and cluster not in self.whole else ()
        return [key.name for kind, key in left if kind == BKE_NODES.kind]

    def _not_given(self, cluster: Key) -> list[tuple[str, Key]]:
        return [
            e for e in self.declared if e not in self.changed and self.cluster_of(*e) == cluster
        ]


def overlaid(
    items: Mapping[str, Sequence[Object]], given: Sequence[Manifest], only: str, namespace: str
) -> Objects:
    """Apply manifests to the stored `items` of each kind. Raise Error if admission would deny one.

    `only` is the namespace that was read, if not all were; `namespace` the default one.
    """
    stored = {(kind, key_of(obj)): obj for kind, objects in items.items() for obj in objects}

    def parsed(model: type[_Kind]) -> dict[Key, _Kind]:
        return {key_of(obj): model.model_validate(obj) for obj in items[model.__name__]}

    declared = [e for e, obj in stored.items() if e[0] != BKE_CLUSTERS.kind and _is_applied(obj)]
    found = Objects(
        parsed(BKECluster),
        parsed(BKENode),
        parsed(BKEHostProfile),
        parsed(BKENodePool),
        declared=sorted(declared),
        skipped={each.obj["kind"] for each in given if not rules.concerns_us(each)},
    )
    old_clusters = {key_of(obj): obj for obj in items[BKE_CLUSTERS.kind]}
    verdicts = rules.judge(given, only or namespace, found.nodes, old_clusters)
    if denied := [f"{v.place}: {r.message}" for v in verdicts for r in v.remarks if r.blocks]:
        raise Error("\n".join(denied[:20]))
    for verdict, manifest in zip(verdicts, filter(rules.concerns_us, given), strict=True):
        if verdict.kind not in items:
            found.skipped.add(verdict.kind)
            continue
        if only and verdict.key.namespace != only:
            raise Error(f"{verdict.place} is in namespace {verdict.key.namespace}; leave out -n")
        _apply(found, verdict, manifest, stored.get((verdict.kind, verdict.key)))
        if manifest.is_in_folder and (verdict.node or verdict.cluster):
            found.whole.add(found.cluster_of(verdict.kind, verdict.key))
    if given and not found.changed:
        raise Error(NOTHING_TO_PLAN)
    return found


def _apply(found: Objects, verdict: rules.Verdict, manifest: Manifest, old: Object | None) -> None:
    model = verdict.node or verdict.cluster or verdict.profile or verdict.pool
    assert model
    # What admission has put into its plain form, but only the fields that were typed.
    typed = model.model_dump(mode="json", exclude_unset=True, exclude={"status"})
    new = _applied(old, typed, manifest.obj) if old else typed
    if verdict.node:
        found.nodes[verdict.key] = BKENode.model_validate(_with_login_of(old or new, new))
    elif verdict.profile:
        found.profiles[verdict.key] = _with_checks_of(old, BKEHostProfile.model_validate(new))
    elif verdict.pool:
        found.pools[verdict.key] = BKENodePool.model_validate(new)
    else:
        found.clusters[verdict.key] = BKECluster.model_validate(new)
    before, after = (type(model).model_validate(e).spec.dump() if e else {} for e in (old, new))
    found.changed[verdict.kind, verdict.key] = list(_values("spec", before, after))


def _is_applied(obj: Object) -> bool:
    """Tell whether kubectl or a GitOps tool has applied an object.

    A pool applies its workers too, and those do not count.
    """
    metadata = obj["metadata"]
    if obj["kind"] == BKE_NODES.kind and names.POOL_LABEL in metadata.get("labels", ()):
        return False
    by_server = any(each["operation"] == "Apply" for each in metadata.get("managedFields", ()))
    return by_server or _LAST_APPLIED in metadata.get("annotations", ())


def _applied(old: Object, typed: Object, raw: Object) -> Object:
    """Return a stored object as it would be after a manifest was applied to it.

    A field that the last apply set, and this one lacks, goes. Those of others stay.
    """
    annotations = old["metadata"].get("annotations", {})
    earlier = [json.loads(annotations.get(_LAST_APPLIED, "{}")).get("spec", {})]
    earlier += [
        _shape(each.get("fieldsV1", {}).get("f:spec", {}))
        for each in old["metadata"].get("managedFields", ())
        if each["operation"] == "Apply"
    ]
    spec = old.get("spec", {})
    for fields in earlier:
        spec = _without(spec, fields)
    spec = _merged(spec, typed.get("spec", {}))
    own = {part: raw["metadata"].get(part) or {} for part in ("labels", "annotations")}
    return old | {"metadata": _merged(old["metadata"], own), "spec": spec}


def _with_login_of(old: Object, new: Object) -> Object:
    """Return the new object with the login fields of the stored one.

    A file that nobody has approved yet must not decide where credentials are sent.
    """
    spec = {name: value for name, value in new["spec"].items() if name not in _LOGIN}
    return new | {"spec": spec | {name: old["spec"][name] for name in _LOGIN & old["spec"].keys()}}


def _with_checks_of(old: Object | None, new: BKEHostProfile) -> BKEHostProfile:
    """Return the new profile with `false` in place of each check that the stored one lacks.

    A file that nobody has approved yet must not run its code as root on the hosts. So a new check
    is taken to fail.
    """
    approved = {
        each.check for each in ProfileSpec.model_validate((old or {}).get("spec", {})).scripts
    }
    scripts = tuple(
        each if each.check in approved else each.model_copy(update={"check": "false"})
        for each in new.spec.scripts
    )
    return new.model_copy(update={"spec": new.spec.model_copy(update={"scripts": scripts})})


def _shape(fields: Object) -> Object:
    return {name[2:]: _shape(inner) for name, inner in fields.items() if name.startswith("f:")}


def _without(spec: Object, fields: Object) -> Object:
    kept = {name: value for name, value in spec.items() if name not in fields}
    for name in fields.keys() & spec.keys():
        nested = isinstance(spec[name], dict) and isinstance(fields[name], dict)
        if nested and (rest := _without(spec[name], fields[name])):
            kept[name] = rest
    return kept


def _merged(old: Object, new: Object) -> Object:
    both = (name for name in new if isinstance(new[name], dict) and isinstance(old.get(name), dict))
    return old | new | {name: _merged(old[name], new[name]) for name in both}


def _values(at: str, old: object, new: object) -> Iterator[Value]:
    if old == new or at.endswith(".password"):
        return
    if isinstance(old, dict | None) and isinstance(new, dict | None) and (old or new):
        old, new = old or {}, new or {}
        for name in sorted(old.keys() | new.keys()):
            yield from _values(f"{at}.{name}", old.get(name), new.get(name))
    else:
        yield Value(at, _shown(old), _shown(new))


def _shown(value: object) -> str:
    if value == {}:
        return "(its defaults)"
    text = "" if value is None else value if isinstance(value, str) else json.dumps(value)
    return re.sub(r"://[^\s\"]*@", "://***@", text)[:300]
