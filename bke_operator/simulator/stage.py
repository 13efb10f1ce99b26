"""KWOK's Stage objects, as far as they can be played without Go templates, jq and CEL."""

import random
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import orjson
import yaml

from bke_operator.api.base import Object
from bke_operator.simulator.status import is_true
from bke_operator.simulator.verdicts import REAL_KWOK, Unplayable

_PLAYED = {
    "": {"resourceRef", "selector", "weight", "delay", "next", "immediateNextStage"},
    "selector": {"matchLabels", "matchAnnotations"},
    "delay": {"durationMilliseconds", "jitterDurationMilliseconds"},
    "next": {"statusTemplate", "delete", "statusSubresource"},  # the last is KWOK's CRD's default
}
_EXPRESSIONS = {"matchExpressions", "weightFrom", "durationFrom", "jitterDurationFrom"}
_POD_PHASES = ("Pending", "Running", "Succeeded", "Failed", "Unknown")


@dataclass(frozen=True)
class Stage:
    uid: str
    generation: int
    kind: str
    selector: Object | None
    weight: int
    shortest: float
    longest: float
    status: Object
    delete: bool

    @property
    def decides_start(self) -> bool:
        """Whether a new object waits for this Stage, instead of starting at once."""
        return self.status.get("phase") in ("Pending", "Running") or is_true(self.status, "Ready")

    def selects(self, kind: str, metadata: Object) -> bool:
        if kind != self.kind or self.selector is None:
            return False
        return all(
            self.selector.get(f"match{part.title()}", {}).items() <= metadata.get(part, {}).items()
            for part in ("labels", "annotations")
        )

    def delay(self) -> float:
        return random.uniform(self.shortest, self.longest)


def read(obj: Object) -> Stage:
    spec, target = obj["spec"], obj["spec"]["resourceRef"]
    if target.get("apiGroup", "v1") != "v1" or target["kind"] not in ("Node", "Pod"):
        raise Unplayable(f"the simulator plays only Stages for v1 Nodes and Pods; {REAL_KWOK}")
    if problems := list(_beyond_us(spec)):
        raise Unplayable(f"{', '.join(problems)}; {REAL_KWOK}")
    delay, step = spec.get("delay", {}), spec.get("next", {})
    duration = delay.get("durationMilliseconds", 0) / 1000
    # As in KWOK, the jitter is the upper end of the range, and wins if it is below the duration.
    longest = delay.get("jitterDurationMilliseconds", duration * 1000) / 1000
    return Stage(
        uid=obj["metadata"]["uid"],
        generation=obj["metadata"]["generation"],
        kind=target["kind"],
        selector=spec.get("selector"),
        weight=spec.get("weight", 0),
        shortest=min(duration, longest),
        longest=longest,
        status=_literal_status(step.get("statusTemplate", ""), target["kind"]),
        delete=step.get("delete", False),
    )


def choose(stages: Iterable[Stage], kind: str, metadata: Object) -> Stage | None:
    """Draw by weight one of the Stages that select the object: the same one at every call."""
    selecting = sorted((s for s in stages if s.selects(kind, metadata)), key=lambda s: s.uid)
    if not selecting:
        return None
    weights = [stage.weight for stage in selecting]
    return random.Random(metadata["uid"]).choices(selecting, weights if any(weights) else None)[0]


def _beyond_us(spec: Object) -> Iterator[str]:
    for part, played in _PLAYED.items():
        fields = (spec.get(part) or {}) if part else spec
        for name in sorted(name for name in fields if fields[name] and name not in played):
            path = ".".join(filter(None, ("spec", part, name)))
            yield f"{path} {'needs jq or CEL' if name in _EXPRESSIONS else 'is not simulated'}"
    if "{{" in spec.get("next", {}).get("statusTemplate", ""):
        yield "spec.next.statusTemplate needs Go templates"


def _literal_status(text: str, kind: str) -> Object:
    where = "spec.next.statusTemplate"
    try:
        # Through JSON, which turns YAML's dates back into the text that the API server stores.
        status = orjson.loads(orjson.dumps(yaml.safe_load(text) or {}, option=orjson.OPT_UTC_Z))
    except (yaml.YAMLError, TypeError, ValueError) as error:
        raise Unplayable(f"{where} is not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(status, dict):
        raise Unplayable(f"{where} must hold the fields of a status, such as `phase: Running`")
    if not _entries_have(status.get("conditions", []), "type", "status"):
        raise Unplayable(f'{where}: conditions must list a type and a quoted status ("True") each')
    if not _entries_have(status.get("addresses", []), "type", "address"):
        raise Unplayable(f"{where}: addresses must list a type and an address each")
    for part in ("initContainerStatuses", "containerStatuses"):
        if not _entries_have(status.get(part, []), "name"):
            raise Unplayable(f"{where}: {part} must list a name each")
    if kind == "Pod" and status.get("phase", "Running") not in _POD_PHASES:
        raise Unplayable(f"{where}: a Pod's phase is one of {', '.join(_POD_PHASES)}")
    return status


def _entries_have(entries: Any, *fields: str) -> bool:
    return isinstance(entries, list) and all(
        isinstance(entry, dict) and isinstance(entry.get(name), str)
        for entry in entries
        for name in fields
    )
