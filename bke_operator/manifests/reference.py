"""The manual's field reference, from the same schemas as the CRDs."""

from collections.abc import Iterator

from bke_operator.api.base import Object
from bke_operator.kinds import KINDS
from bke_operator.manifests.schema import structural_schema

_INTRODUCTION = """\
# Fields

This page lists every field of `bke.bocloud.com/v1beta1`, in the same words as `kubectl explain`.
A field that is marked with * is required wherever its parent is given. [API](api.md) has the
conditions, annotations and admission rules.
"""
_DESCRIBED_ELSEWHERE = "spec.template"  # as a BKENode's or a BKEMachine's own spec


def reference() -> str:
    lines = [_INTRODUCTION]
    for kind in KINDS:
        schema = structural_schema(kind.model)
        lines += [f"## {kind.resource.kind}\n", f"{schema['description']}\n"]
        for part in (each for each in ("spec", "status") if each in schema["properties"]):
            lines += [f"| `{part}` | Type | Meaning |", "|---|---|---|"]
            lines += [*_rows(part, schema["properties"][part]), ""]
    return "\n".join(lines)


def _rows(path: str, schema: Object) -> Iterator[str]:
    for name, field in schema.get("properties", {}).items():
        at, mark = f"{path}.{name}", "*" * (name in schema.get("required", ()))
        meaning = field.get("description", "").replace("|", r"\|").replace("<", "&lt;")
        yield f"| `{at.partition('.')[2]}`{mark} | {_type(field)} | {meaning} |"
        if at != _DESCRIBED_ELSEWHERE:
            yield from _rows(f"{at}[]", field["items"]) if "items" in field else _rows(at, field)


def _type(field: Object) -> str:
    if "enum" in field:
        return ", ".join(f"`{choice}`" for choice in field["enum"])
    if "items" in field:
        return f"list of {_type(field['items'])}"
    if "additionalProperties" in field:
        return f"map of {_type(field['additionalProperties'])}"
    return str(field.get("type", "string or integer"))
