"""The templates among a profile's files: a part of Jinja that reaches nothing but its values.

It has no calls, loops or assignments, and little depth, so its length bounds its time and output.
"""

import math
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import jinja2
from jinja2 import nodes
from jinja2.runtime import Context
from jinja2.sandbox import SandboxedEnvironment

from bke_operator.api.errors import Error

MAX_BYTES = 64 << 10
MAX_DEPTH = 20
_NAMES = ("node", "cluster", "host")
_FILTERS = ("default", "d", "int", "lower", "upper", "trim")
_ALLOWED = (
    *(nodes.Output, nodes.TemplateData, nodes.Const, nodes.List, nodes.Concat),
    *(nodes.Name, nodes.Getattr, nodes.Getitem, nodes.Filter, nodes.Test),
    *(nodes.If, nodes.CondExpr, nodes.Compare, nodes.Operand, nodes.And, nodes.Or, nodes.Not),
    *(nodes.Add, nodes.Sub, nodes.Mul, nodes.FloorDiv),
)


class BadTemplate(Error):
    """A template that cannot be used.

    Its text continues a sentence that begins with the file's name.
    """


class _Values(SandboxedEnvironment):
    intercepted_binops = frozenset(("+", "-", "*", "//"))

    def getitem(self, obj: Any, argument: Any) -> Any:
        if isinstance(obj, jinja2.Undefined):
            return obj
        found = obj.get(argument) if isinstance(obj, Mapping) else None
        return self.undefined(f"there is no value {argument}") if found is None else found

    def getattr(self, obj: Any, attribute: str) -> Any:
        return self.getitem(obj, attribute)

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        if not all(isinstance(each, int) and abs(each) < 1 << 64 for each in (left, right)):
            raise jinja2.UndefinedError(f"{operator} needs two numbers; use the filter int")
        return super().call_binop(context, operator, left, right)


_JINJA = _Values(
    undefined=jinja2.StrictUndefined, keep_trailing_newline=True, trim_blocks=True, optimized=False
)
_JINJA.globals.clear()
_JINJA.filters = {name: _JINJA.filters[name] for name in _FILTERS}
_JINJA.tests = {name: _JINJA.tests[name] for name in ("defined", "undefined")}


@lru_cache(maxsize=256)
def compiled(content: bytes) -> jinja2.Template:
    if len(content) > MAX_BYTES:
        raise BadTemplate(f"is larger than {MAX_BYTES >> 10} KiB")
    try:
        tree = _JINJA.parse(content.decode("utf-8-sig"))
        _check(tree, MAX_DEPTH)
        return _JINJA.from_string(tree)
    except jinja2.TemplateSyntaxError as error:
        raise BadTemplate(f"is no valid template, in line {error.lineno}: {error}") from None
    except UnicodeDecodeError:
        raise BadTemplate("is not UTF-8 text") from None
    except (RecursionError, SyntaxError, MemoryError, ValueError):
        raise BadTemplate("has an expression that is too long, or nested too deeply") from None


def render(content: bytes, values: Mapping[str, object]) -> bytes:
    try:
        return compiled(content).render(values).encode()
    except (jinja2.TemplateError, TypeError, ValueError, ArithmeticError) as error:
        raise BadTemplate(f"cannot be filled in: {error}") from None


def _check(parent: nodes.Node, depth: int) -> None:
    for node in parent.iter_child_nodes():
        if problem := _problem(node, parent) if depth else "is nested too deeply":
            raise BadTemplate(f"{problem}, in line {node.lineno or parent.lineno}")
        _check(node, depth - 1)


def _problem(node: nodes.Node, parent: nodes.Node) -> str:
    if isinstance(node, nodes.List) and not isinstance(parent, nodes.Operand):
        return "has a list outside of a comparison"  # printing lists of lists doubles their text
    if isinstance(node, nodes.Const) and node.value == math.inf:
        return "has a number that is too large"
    if not isinstance(node, _ALLOWED):
        return f"uses a {type(node).__name__}, where only values and conditions are allowed"
    if isinstance(node, nodes.Name) and node.name not in _NAMES:
        return f"uses {node.name}, which is none of {', '.join(_NAMES)}"
    if isinstance(node, nodes.Filter) and node.name not in _FILTERS:
        return f"uses the filter {node.name}, which is none of {', '.join(_FILTERS)}"
    return ""
