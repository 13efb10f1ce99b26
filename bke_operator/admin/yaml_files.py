"""Reading a user's file, and YAML as kubectl would, within limits and without ever quoting it."""

import json
import re
import sys
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import yaml

from bke_operator.api.errors import Error

MAX_FILE = 16 << 20
MAX_DEPTH = 64
MAX_VALUES = 400_000  # in one file, with its aliases written out
MAX_ALIASED = 100_000  # in one document
_CHARACTERS_PER_VALUE = 256  # a long text counts as many values, or its aliases would be free
_TAG = "tag:yaml.org,2002:"
_STRAY_CHARACTERS = {  # as pasting from a web page or a chat leaves them
    r" *+\t": "a tab: indent with spaces",
    r"[-\w./ ]*+:?[\xa0\u3000]": "a non-breaking or full-width space: type a plain one",
    r"[-\w./ ]*+：": "a full-width colon: type a plain one and a space",
    r"```": "a Markdown fence: remove it",
}
_TOO_DEEP = f"is nested over {MAX_DEPTH} levels deep; flatten it"
_HALF_CHARACTER = "has an escape from \\ud800 to \\udfff, half a character; type the whole one"


class _Refused(yaml.MarkedYAMLError):
    """Valid YAML that is not accepted. `problem` says why, and quotes nothing."""

    def __init__(self, part: Any, problem: str) -> None:
        super().__init__(problem=problem, problem_mark=part.start_mark)


class _Loader(yaml.CSafeLoader):
    """A loader that reads unquoted values as kubectl does, where PyYAML differs.

    A password may be any such value.
    """

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        tag = super().resolve(kind, value, implicit)  # type: ignore[no-untyped-call]
        if kind is not yaml.ScalarNode or not implicit[0]:
            return tag
        if value in ("y", "Y", "n", "N"):
            return f"{_TAG}bool"
        if tag in (f"{_TAG}timestamp", f"{_TAG}value") or ":" in value:
            return f"{_TAG}str"
        is_number = re.fullmatch(r"[-+]?(\.\d+|\d+(\.\d*)?)([eE][-+]?\d{1,2})?", value, re.ASCII)
        return f"{_TAG}float" if is_number and tag == f"{_TAG}str" else tag


_Loader.bool_values = yaml.SafeLoader.bool_values | {"y": True, "n": False}


def read_bytes(path: str) -> tuple[str, bytes]:
    """Return a file's name for messages, and its content. `-` is standard input."""
    name = "stdin" if path == "-" else path
    try:
        with nullcontext(sys.stdin.buffer) if path == "-" else Path(path).open("rb") as file:
            data = file.read(MAX_FILE + 1)
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror}") from None
    if len(data) > MAX_FILE:
        raise Error(f"{name} is larger than {MAX_FILE >> 20} MiB; split it")
    return name, data


def yaml_documents(
    name: str, data: bytes, max_values: int = MAX_VALUES
) -> Iterator[tuple[str, object]]:
    """Yield each document with its place, as FILE:LINE. The data is UTF-8 or UTF-16."""
    data = _with_whole_characters(data)
    require_within_limits(name, data, max_values)
    loader = _Loader(data)
    try:
        while loader.check_node():
            node = loader.get_node()
            assert node
            _require_distinct_keys(node)
            yield f"{name}:{node.start_mark.line + 1}", loader.construct_document(node)
    except yaml.reader.ReaderError as error:
        problem = f"has a control character, or is not UTF-8, at offset {error.position}"
        raise Error(f"{name} {problem}; save it as UTF-8") from None
    except yaml.MarkedYAMLError as error:
        raise Error(_explained(name, data, error)) from None
    except (ValueError, LookupError, AttributeError, RecursionError):
        raise Error(f"{name} has a value that YAML cannot read; quote it") from None


def require_within_limits(name: str, data: bytes, max_values: int = MAX_VALUES) -> None:
    """Refuse YAML that is too deep or too large, before any of it is built."""
    try:
        _measure(data, max_values)
    except _Refused as error:
        raise Error(_explained(name, data, error)) from None
    except yaml.YAMLError:
        return  # whoever reads it stops at the same place, and reports that


def _measure(data: bytes, max_values: int) -> None:
    """Count the values and levels of a YAML file, and refuse it if it has too many.

    An alias counts as all that it stands for, since a reader walks through each use of it.
    """
    values = aliased = deepest = 0
    anchors: dict[str, tuple[int, int] | None] = {}  # values and levels, or None while it is open
    opened: list[tuple[str | None, int, int]] = []  # an anchor, and `values` and `deepest` before
    for event in iter(yaml.CSafeLoader(data).get_event, None):
        if isinstance(event, yaml.ScalarEvent):
            size = 1 + len(event.value) // _CHARACTERS_PER_VALUE
            values += size
            if event.anchor:
                anchors[event.anchor] = size, 0
        elif isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, values, deepest))
            values, deepest = values + 1, len(opened)
            if event.anchor:
                anchors[event.anchor] = None
            if deepest >= MAX_DEPTH:
                raise _Refused(event, _TOO_DEEP)
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, values_before, deepest_before = opened.pop()
            if anchor:
                anchors[anchor] = values - values_before, deepest - len(opened)
            deepest = max(deepest, deepest_before)
        elif isinstance(event, yaml.AliasEvent):
            if not (extent := anchors.get(event.anchor or "", (1, 0))):
                raise _Refused(event, "refers to a part that contains it; remove that alias")
            values, aliased = values + extent[0], aliased + extent[0]
            deepest = max(deepest, len(opened) + extent[1])
            if aliased > MAX_ALIASED or deepest >= MAX_DEPTH:
                limits = f"{MAX_ALIASED:,} values or {MAX_DEPTH} levels"
                raise _Refused(event, f"has aliases that expand to over {limits}; use fewer")
        elif isinstance(event, yaml.DocumentStartEvent):
            values, aliased = values + 1, 0
            anchors.clear()
        if values > max_values:
            raise _Refused(event, f"takes the file over {max_values:,} values; split it")


def _require_distinct_keys(node: yaml.Node) -> None:
    """Refuse a repeated key, of which PyYAML would keep the last without a word."""
    if isinstance(node, yaml.SequenceNode):
        for item in node.value:
            _require_distinct_keys(item)
    elif isinstance(node, yaml.MappingNode):
        seen = set()
        for key, value in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                if key.value in seen:
                    raise _Refused(key, "repeats a key; remove one, or put --- between objects")
                seen.add(key.value)
            _require_distinct_keys(value)


def _with_whole_characters(data: bytes) -> bytes:
    """Join the two escapes that JSON writes for a character beyond U+FFFF. YAML has no such."""
    if not re.match(rb'(\xef\xbb\xbf)?\s*+\{\s*+"', data) or not re.search(rb"\\u[dD]", data):
        return data
    data = data.replace(rb"\\", rb"\u005c")  # now each backslash begins an escape
    pairs = rb"(?:\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2})++"
    return re.sub(pairs, lambda found: json.loads(b'"%s"' % found[0]).encode(), data)


def _explained(name: str, data: bytes, error: yaml.MarkedYAMLError) -> str:
    """Describe a YAML error in our own words.

    Its own text quotes the file, which holds passwords.
    """
    mark = error.problem_mark or error.context_mark
    place = f"{name}:{mark.line + 1}:{mark.column + 1}" if mark else name
    if isinstance(error, _Refused):
        return f"{place} {error.problem}"
    if "depth" in str(error.problem):  # the parser looks ahead, and has a limit of its own
        return f"{place} {_TOO_DEEP}"
    if "Unicode character escape" in str(error.problem):
        return f"{place} {_HALF_CHARACTER}"
    return f"{place} is not valid YAML; {_likely_fix(data)}"


def _likely_fix(data: bytes) -> str:
    """Guess what is wrong with YAML that cannot be parsed.

    A parser stumbles some way after a stray character, so the whole file is searched.
    """
    text = "\n" + data.decode(errors="replace")
    for pattern, what in _STRAY_CHARACTERS.items():
        if stray := re.search(f"\n{pattern}", text):
            line = text.count("\n", 0, stray.end())
            return f"line {line} has {what}"
    return "check the indentation, and quote values that hold special characters"
