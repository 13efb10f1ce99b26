"""CEL, with the functions that KWOK adds. A quantity is a number here."""

import math
import random
import time
from collections.abc import Callable
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Any, Protocol

from cel_expr_python import cel

from bke_operator.api.base import Object
from bke_operator.kube.cel import CelError, compiled, value_of
from bke_operator.kube.pod_resources import quantity
from bke_operator.simulator.verdicts import REAL_KWOK, Unplayable

_Function = tuple[cel.Type, Callable[..., Any], list[list[cel.Type]]]  # its result, and its forms


class Readings(Protocol):
    """The readings of the Node that is being scraped."""

    def usage(self, obj: Object, resource: str, container: str = "") -> float: ...

    def cumulative(self, obj: Object, resource: str, container: str = "") -> float: ...

    def started_containers(self) -> int: ...


readings: ContextVar[Readings] = ContextVar("readings")


class Failed(ValueError):
    """An expression has no value for these objects."""


class Expression:
    def __init__(self, field: str, text: str, *, may_ask_usage: bool = True) -> None:
        self._field = field
        try:
            self._program = compiled(_ENVIRONMENTS[may_ask_usage], text)
        except CelError as error:
            raise Unplayable(f"{field}: {error}; correct it, or {REAL_KWOK}") from None

    def number(self, scope: cel.Activation) -> float:
        value = self._value(scope)
        if not isinstance(value, int | float) or math.isnan(value):
            raise Failed(f"{self._field} gives no number")
        return float(value)

    def text(self, scope: cel.Activation) -> str:
        if not isinstance(value := self._value(scope), str):
            raise Failed(f"{self._field} gives no text")
        return value

    def _value(self, scope: cel.Activation) -> object:
        try:
            return value_of(self._program, scope)
        except CelError as error:
            raise Failed(f"{self._field}: {error}") from None


def scope_of(**variables: Object) -> cel.Activation:
    """Bind an expression's variables: `node`, and perhaps `pod` and `container`."""
    return _ENVIRONMENTS[True].Activation(variables)


def view(obj: Object) -> Object:
    """Return an object or container as Go's types show it.

    Quantities are numbers, and no map is absent.
    """
    seen = dict(obj)
    if "metadata" in obj:
        seen["metadata"] = {"labels": {}, "annotations": {}} | obj["metadata"]
    if "containers" in obj.get("spec", ()):
        seen["spec"] = obj["spec"] | {"containers": list(map(view, obj["spec"]["containers"]))}
    elif "status" in obj:
        seen["status"] = _with_numbers(obj["status"], "capacity", "allocatable")
    else:
        seen["resources"] = _with_numbers(obj.get("resources", {}), "requests", "limits")
    return seen


def age(obj: Object) -> float:
    return time.time() - _unix(obj["metadata"]["creationTimestamp"])


def _with_numbers(obj: Object, *parts: str) -> Object:
    return obj | {part: {k: _quantity(v) for k, v in obj.get(part, {}).items()} for part in parts}


def _quantity(text: str) -> float:
    return float(quantity(text.strip()))


def _unix(moment: str | datetime) -> float:
    moment = datetime.fromisoformat(moment) if isinstance(moment, str) else moment
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def _environment(may_ask_usage: bool) -> cel.Env:
    """Make the CEL environment, with the functions for usage only if they may be called.

    A usage that asked for a usage would never end.
    """
    obj, text, number = (
        cel.Type.Map(cel.Type.STRING, cel.Type.DYN),
        cel.Type.STRING,
        cel.Type.DOUBLE,
    )
    now: _Function = (cel.Type.TIMESTAMP, lambda: datetime.now(UTC), [[]])
    started = (number, lambda _: float(readings.get().started_containers()), [[obj], [text]])
    asked = [[obj, text], [obj, text, text]]
    functions: dict[str, _Function] = {
        "Quantity": (number, _quantity, [[text]]),
        "Rand": (number, random.random, [[]]),
        "SinceSecond": (number, age, [[obj]]),
        "UnixSecond": (number, _unix, [[text], [cel.Type.TIMESTAMP]]),
        **dict.fromkeys(("Now", "now"), now),
        **dict.fromkeys(("StartedContainersTotal", "startedContainersTotal"), started),
    }
    if may_ask_usage:
        functions["Usage"] = (number, lambda *args: readings.get().usage(*args), asked)
        functions["CumulativeUsage"] = (
            number,
            lambda *args: readings.get().cumulative(*args),
            asked,
        )
    declared = [
        cel.FunctionDecl(
            name,
            [
                cel.Overload(f"{name}-{index}-{member}", result, parameters, member, work)
                for index, parameters in enumerate(forms)
                for member in {False, bool(parameters)}
            ],
        )
        for name, (result, work, forms) in functions.items()
    ]
    return cel.NewEnv(
        variables=dict.fromkeys(("node", "pod", "container"), obj), functions=declared
    )


_ENVIRONMENTS = {allowed: _environment(allowed) for allowed in (True, False)}
