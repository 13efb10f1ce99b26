"""Objects with conditions and placeholders, written as Helm's templates."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from bke_operator.manifests.objects import to_yaml

_PLACEHOLDER = re.compile(r"<<(.*?)>>")


@dataclass(frozen=True)
class When:
    """An item of a list, or the value of a key, that is there only under a condition."""

    condition: str
    value: Any


@dataclass(frozen=True)
class Given:
    """A whole value of any shape, which is the result of an expression."""

    expression: str


def placeholder(expression: str) -> str:
    return f"<<{expression}>>"


def with_additions(so_far: Any, plain: Any, changed: Any, condition: str) -> Any:
    """Return `so_far` with all that `changed` adds to `plain`, under a condition.

    `so_far` is `plain` with the earlier additions.
    """
    if changed == plain:
        return so_far
    if isinstance(plain, dict) and plain.keys() <= changed.keys():
        new = {key: When(condition, changed[key]) for key in changed if key not in so_far}
        old = {k: with_additions(so_far[k], plain[k], changed[k], condition) for k in plain}
        return so_far | old | new
    if isinstance(plain, list) and len(plain) == len(changed):
        merged = (
            with_additions(*each, condition) for each in zip(so_far, plain, changed, strict=False)
        )
        return [*merged, *so_far[len(plain) :]]
    if isinstance(plain, list) and all(item in changed for item in plain):
        return [*so_far, *(When(condition, item) for item in changed if item not in plain)]
    raise ValueError(f"under {condition}, {plain!r} is replaced; an option may only add")


def rendered(obj: Any) -> str:
    return "".join(f"{line}\n" for line in _lines(obj))


def _lines(part: dict[str, Any] | list[Any]) -> Iterator[str]:
    if _is_static(part):
        yield from to_yaml([part]).splitlines()  # type: ignore[list-item]
        return
    entries = part.items() if isinstance(part, dict) else [("", item) for item in part]
    for key, value in entries:
        if isinstance(value, When):
            yield f"{{{{- if {value.condition} }}}}"
            yield from _entry(key, value.value)
            yield "{{- end }}"
        else:
            yield from _entry(key, value)


def _entry(key: str, value: Any) -> Iterator[str]:
    """Yield the template's lines for a key and its value.

    Without a key, it is an item of a list.
    """
    head = f"{key}:" if key else "-"
    if _is_static(value):
        yield from _lines({key: value} if key else [value])
    elif isinstance(value, Given):
        yield f"{head} {{{{ toJson ({value.expression}) }}}}"
    elif isinstance(value, str):
        yield f"{head} {_text(value)}"
    else:
        first, *rest = _lines(value)
        shares_line = not key and not first.startswith("{{")
        yield from [f"- {first}"] if shares_line else [head, f"  {first}"]
        yield from (f"  {line}" for line in rest)


def _text(value: str) -> str:
    """Return the template's expression for a text with placeholders.

    It is written as JSON, so that a user's value stays text whatever it holds.
    """
    parts = _PLACEHOLDER.split(value)
    terms = [part if index % 2 else json.dumps(part) for index, part in enumerate(parts) if part]
    return f"{{{{ print {' '.join(terms)} | toJson }}}}"


def _is_static(value: Any) -> bool:
    if isinstance(value, dict | list):
        return all(map(_is_static, value.values() if isinstance(value, dict) else value))
    if isinstance(value, str):
        return "{{" not in value and not _PLACEHOLDER.search(value)
    return not isinstance(value, When | Given)
