"""Nested settings, as TOML and YAML have them: reading, comparing and merging."""

import tomllib
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

Table = dict[str, Any]
KeyPath = tuple[str, ...]


def read_toml(text: str) -> Table:
    """Parse a host's file. One that is damaged counts as empty."""
    with suppress(tomllib.TOMLDecodeError, RecursionError):
        return tomllib.loads(text)
    return {}


def below(table: Mapping[str, Any], *path: object) -> Table:
    """Return the table at this path, or an empty one if there is none."""
    for name in path:
        value = table.get(str(name))
        table = value if isinstance(value, Mapping) else {}
    return dict(table)


def leaves(table: Mapping[str, Any], at: KeyPath = ()) -> dict[KeyPath, Any]:
    """Return each value that is no table, by its path."""
    found: dict[KeyPath, Any] = {}
    for key, value in table.items():
        found |= leaves(value, (*at, key)) if isinstance(value, Mapping) else {(*at, key): value}
    return found


def nested(values: Mapping[KeyPath, Any]) -> Table:
    """Build the table that has these leaves."""
    result: Table = {}
    for (*parents, key), value in values.items():
        table = result
        for name in parents:
            table = table.setdefault(name, {})
        table[key] = value
    return result


def differing(one: Mapping[str, Any], other: Mapping[str, Any]) -> list[KeyPath]:
    left, right = leaves(one), leaves(other)
    return [path for path in left | right if left.get(path) != right.get(path)]


def patched(base: Mapping[str, Any], patch: Mapping[str, Any]) -> Table:
    """Merge as a JSON merge patch does: tables key by key, and null removes a key."""
    result = dict(base)
    for key, value in patch.items():
        if value is None:
            result.pop(key, None)
        elif isinstance(value, Mapping):
            result[key] = patched(below(result, key), value)
        else:
            result[key] = value
    return result


def patch_between(old: Mapping[str, Any], new: Mapping[str, Any]) -> Table:
    """Return the JSON merge patch that turns one table into the other."""
    patch: Table = {}
    for key in {**old, **new}:
        was, now = old.get(key), new.get(key)
        if was != now:
            both = isinstance(was, Mapping) and isinstance(now, Mapping)
            patch[key] = patch_between(old[key], new[key]) if both else now
    return patch


def merged(
    written: Mapping[str, Any],
    present: Mapping[str, Any],
    wanted: Mapping[str, Any],
    insist: Callable[[KeyPath], bool] = lambda path: True,
    at: KeyPath = (),
) -> Table:
    """Bring what is `wanted` to the `present` settings, of which ours were once `written`.

    What others have added stays, and what they have deleted comes back. A value that they have
    changed stays too, unless we now want another than before, or `insist` on ours.
    """
    result = dict(present)
    for key in {**written, **wanted}:
        was, has, want = written.get(key), present.get(key), wanted.get(key)
        if isinstance(has, Mapping) and isinstance(was if want is None else want, Mapping):
            result[key] = merged(below(written, key), has, below(wanted, key), insist, (*at, key))
            if want is None and not result[key]:
                del result[key]
        elif want is None:
            if has == was:
                result.pop(key, None)
        elif has is None or want != was or insist((*at, key)):
            result[key] = want
    return result
