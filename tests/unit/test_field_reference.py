"""The order of the field reference, and that it loses no field."""

import re

from bke_operator.kinds import KINDS
from bke_operator.manifests.reference import reference
from bke_operator.manifests.schema import structural_schema

SECTIONS = dict(section.split("\n", 1) for section in reference().split("\n## ")[1:])
OLDER = "BKE's older fields"


def rows(text):
    """Return each field's path, with the path of the field whose structure it shares, if any."""
    row = r"^\| `(\S+)`\*? \| (?!Type \|).*?(?: It has the fields of `(\S+)`\.)? \|$"
    return re.findall(row, text, re.MULTILINE)


def paths(schema, prefix=""):
    for name, field in schema.get("properties", {}).items():
        yield prefix + name
        if prefix + name != "template":
            yield from paths(
                field.get("items", field), f"{prefix}{name}{'[]' * ('items' in field)}."
            )


def test_it_leads_with_about_thirty_fields_and_ends_with_bkes():
    first, *_, last = SECTIONS

    assert (first, last) == ("Common fields", OLDER)
    assert 25 <= len(rows(SECTIONS[first])) <= 35


def test_bkes_older_fields_stand_nowhere_else():
    older = dict(rows(SECTIONS[OLDER]))
    others = dict(rows("".join(text for title, text in SECTIONS.items() if title != OLDER)))

    assert {"kubelet.extraArgs", "clusterConfig.cluster.httpRepo.ip"} <= older.keys()
    assert older.keys() & others.keys() == set()


def test_every_field_has_a_row_or_is_referred_to_one():
    for kind in KINDS:
        listed = dict(rows(SECTIONS[kind.resource.kind] + SECTIONS[OLDER]))
        parts = structural_schema(kind.model)["properties"]
        for path in (*paths(parts["spec"]), *paths(parts.get("status", {}))):
            while path not in listed:
                above = [p for p in listed if listed[p] and path.startswith((f"{p}.", f"{p}["))]
                assert above, f"{kind.resource.kind} has no row for {path}"
                path = listed[above[0]] + path.removeprefix(above[0]).removeprefix("[]")
