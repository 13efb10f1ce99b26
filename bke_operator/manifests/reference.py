"""The manual's field reference, from the same schemas as the CRDs."""

from collections.abc import Collection, Iterable, Iterator

from bke_operator.api.base import Object
from bke_operator.kinds import KINDS
from bke_operator.manifests.schema import structural_schema

COMMON = {
    "BKENode": (
        "ip",
        "port",
        "username",
        "credentialsSecretRef",
        "bastion",
        "hostname",
        "labels",
        "taints",
        "maintenance",
        "adopt",
    ),
    "BKENodePool": ("addresses", "template", "replicas"),
    "BKEHostProfile": (
        "nodeSelector",
        "kubeletConfig",
        "containerd",
        "sysctls",
        "kernelModules",
        "packages",
        "files",
        "disruption",
    ),
    "BKECluster": (
        "clusterConfig.cluster.kubernetesVersion",
        "maxUnavailable",
        "rollout.canary",
        "drain.timeoutSeconds",
        "updatePolicy",
        "patchPolicy",
        "rebootPolicy",
        "maintenanceWindows",
        "repair",
        "registries",
        "proxy",
    ),
}
"""The fields of each kind's spec that the page leads with."""

OLDER = {
    "BKECluster": (
        "clusterConfig.cluster.kubelet",
        "clusterConfig.cluster.containerRuntime",
        "clusterConfig.cluster.httpRepo",
        "clusterConfig.cluster.imageRepo",
        "clusterConfig.cluster.networking",
        "clusterConfig.cluster.loadBalanceType",
        "KubeletConfigRef",
        "userSystemScripts",
    ),
    "BKENode": ("kubelet", "apiServer", "controllerManager", "scheduler", "etcd"),
}
"""The fields with which BKE configures a host. The page has them only at its end."""

_INTRODUCTION = """\
# Fields

This page begins with the fields that most people set. The rest of `bke.bocloud.com/v1beta1` follows
by kind, in the same words as `kubectl explain`, and [BKE's older fields](#bkes-older-fields) come
last. A field that is marked with * is required wherever its parent is given. [API](api.md) has the
conditions, annotations and admission rules.

## Common fields
"""
_ABOUT_OLDER = """\
## BKE's older fields

These fields keep working, for [manifests that were written for BKE](bke.md). In a new manifest,
configure a host with a [BKEHostProfile](../concepts/profiles.md).
"""
_DESCRIBED_ELSEWHERE = "template"  # as a BKENode's or a BKEMachine's own spec


def reference() -> str:
    schemas = {kind.resource.kind: structural_schema(kind.model) for kind in KINDS}
    specs = {kind: schema["properties"]["spec"] for kind, schema in schemas.items()}
    lines = [_INTRODUCTION]
    for kind, paths in COMMON.items():
        rows = (_row(path, _parent(specs[kind], path)) for path in paths)
        lines += _table(f"[{kind}](#{kind.lower()}) `spec`", rows)
    for kind, schema in schemas.items():
        lines += [f"## {kind}\n", f"{schema['description']}\n"]
        lines += _table("`spec`", _Tree(OLDER.get(kind, ())).below("", specs[kind]))
        if status := schema["properties"].get("status"):
            lines += _table("`status`", _Tree().below("", status))
    lines.append(_ABOUT_OLDER)
    for kind, paths in OLDER.items():
        tree = _Tree()
        rows = (row for path in paths for row in tree.field(path, _parent(specs[kind], path)))
        lines += _table(f"{kind} `spec`", rows)
    return "\n".join(lines)


class _Tree:
    """The rows of one table. A structure that comes again refers to its first place."""

    def __init__(self, left_out: Collection[str] = ()) -> None:
        self._left_out = left_out
        self._first_places: dict[str, str] = {}

    def below(self, prefix: str, schema: Object) -> Iterator[str]:
        for name in schema.get("properties", {}):
            if prefix + name not in self._left_out:
                yield from self.field(prefix + name, schema)

    def field(self, path: str, parent: Object) -> Iterator[str]:
        field = parent["properties"][path.rpartition(".")[2]]
        place, content = (f"{path}[]", field["items"]) if "items" in field else (path, field)
        children = content.get("properties", {})
        first = self._first_places.setdefault(repr(children), place)
        if first != place and len(children) > 1:
            yield _row(path, parent, f" It has the fields of `{first}`.")
        else:
            yield _row(path, parent)
            if path != _DESCRIBED_ELSEWHERE:
                yield from self.below(f"{place}.", content)


def _parent(schema: Object, path: str) -> Object:
    for name in path.split(".")[:-1]:
        schema = schema["properties"][name]
    return schema


def _table(title: str, rows: Iterable[str]) -> list[str]:
    return [f"| {title} | Type | Meaning |", "|---|---|---|", *rows, ""]


def _row(path: str, parent: Object, remark: str = "") -> str:
    name = path.rpartition(".")[2]
    field, mark = parent["properties"][name], "*" * (name in parent.get("required", ()))
    meaning = field.get("description", "").replace("|", r"\|").replace("<", "&lt;")
    return f"| `{path}`{mark} | {_type(field)} | {meaning}{remark} |"


def _type(field: Object) -> str:
    if "enum" in field:
        return ", ".join(f"`{choice}`" for choice in field["enum"])
    if "items" in field:
        return f"list of {_type(field['items'])}"
    if "additionalProperties" in field:
        return f"map of {_type(field['additionalProperties'])}"
    return str(field.get("type", "string or integer"))
