"""A plan for programs, and as Markdown that reads as well in a terminal as in a pull request."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict

from pydantic.alias_generators import to_camel

from bke_operator.admin.planning.run import ClusterPlan, Step
from bke_operator.api.base import Key, Object
from bke_operator.api.wording import listed
from bke_operator.cli.tables import aligned, plain
from bke_operator.workload.scene import Findings

_HEADINGS = ("Wave", "Worker", "Group", "Operation", "Disruption", "Changes")


def as_json(plans: Sequence[ClusterPlan], findings: Mapping[Key, Findings]) -> str:
    clusters = [
        {
            **plan.key._asdict(),
            "changes": list(map(asdict, plan.changes)),
            "steps": [{to_camel(k): v for k, v in asdict(step).items()} for step in plan.steps],
            "notes": plan.notes,
            "rehearsal": _dump(findings[plan.key]) if plan.key in findings else None,
        }
        for plan in plans
    ]
    changes = any(plan.changes or plan.steps for plan in plans)
    return json.dumps({"hasChanges": changes, "clusters": clusters}, indent=2)


def as_markdown(plans: Sequence[ClusterPlan], findings: Mapping[Key, Findings]) -> str:
    return "\n\n".join(part for p in plans for part in _parts(p, findings.get(p.key)) if part)


def _dump(found: Findings) -> Object:
    return {
        "blockedDrains": [{"worker": name, "cause": why} for name, why in found.blocked.items()],
        "noRoom": [
            {"workload": owner, "while": workers, "cause": why}
            for owner, times in sorted(found.no_room.items())
            for workers, why in times.items()
        ],
        "availability": [
            {"workload": owner, "lowest": lowest, "before": before}
            for owner, (lowest, before) in sorted(found.availability.items())
        ],
        "stalled": found.stalled,
    }


def _parts(plan: ClusterPlan, found: Findings | None) -> Iterator[str]:
    yield f"## BKECluster {plan.key}"
    yield _list("", (f"`{change}`" for change in plan.changes))
    yield _table([_HEADINGS, *map(_row, plan.steps)]) if plan.steps else "No worker would change."
    if any(step.on_request for step in plan.steps):
        yield "What is on request waits for `bke-operator update`, or for `updatePolicy: Auto`."
    yield from _diffs(plan.steps)
    yield _list("What waits", (f"{step.worker}: {step.waits}" for step in plan.steps if step.waits))
    hooks = (f"{step.worker}: {', '.join(step.hooks)}" for step in plan.steps if step.hooks)
    yield _list("Hooks around the drains", dict.fromkeys(hooks))
    blockers = (f"{step.worker}: {each}." for step in plan.steps for each in step.blockers)
    yield _list("What would hold up a drain", dict.fromkeys(blockers))
    outages = (f"{step.worker}: {each}." for step in plan.steps for each in step.outages)
    yield _list("What would be down", dict.fromkeys(outages))
    yield _list("Notes", plan.notes)
    if found:
        yield from _rehearsal(found)


def _diffs(steps: Sequence[Step]) -> Iterator[str]:
    """Show each diff once. No line of a host's file can end its block, or steer a terminal."""
    workers = defaultdict[str, list[str]](list)
    for step in steps:
        for diff in step.diffs:
            workers[diff].append(step.worker)
    for diff, named in workers.items():
        text = "".join(c if c.isprintable() or c in "\n\t" else "?" for c in diff)
        fence = max(re.findall("`+", text), key=len, default="") + "```"
        yield f"On {listed(named)}:\n\n{fence}diff\n{text}\n{fence}"


def _rehearsal(found: Findings) -> Iterator[str]:
    yield "### Rehearsal"
    if not (found.blocked or found.no_room or found.stalled):
        yield "Every drain ended, and every Pod found room."
    yield _list("Blocked drains", (f"{name}: {why}" for name, why in found.blocked.items()))
    homeless = (
        f"{owner}, while {workers or 'a worker'} is out: {why}"
        for owner, times in sorted(found.no_room.items())
        for workers, why in times.items()
    )
    yield _list("Pods with no room", homeless)
    yield _list("The rollout stalled", filter(None, [found.stalled]))
    worst_first = sorted(
        found.availability.items(), key=lambda each: each[1][0] / (each[1][1] or 1)
    )
    rows = [(owner, f"{lowest} of {before}") for owner, (lowest, before) in worst_first]
    yield _table([("Workload", "Fewest Ready Pods"), *rows]) if rows else ""


def _row(step: Step) -> tuple[str, ...]:
    marks = [
        word for word, has in (("canary", step.canary), ("on request", step.on_request)) if has
    ]
    operation = step.operation + (f" ({', '.join(marks)})" if marks else "")
    wave = str(step.wave or ("waits" if step.waits else "now"))
    changes = "; ".join(map(str, step.changes))
    return wave, step.worker, step.group, operation, step.disruption, changes


def _table(rows: Sequence[Sequence[str]]) -> str:
    heading, *body = [[plain(cell).replace("|", r"\|") for cell in row] for row in rows]
    lines = aligned([heading, ["-" * len(cell) for cell in heading], *body], " | ")
    return "\n".join(f"| {line.ljust(max(map(len, lines)))} |" for line in lines)


def _list(title: str, items: Iterable[str]) -> str:
    lines = "\n".join(f"- {plain(item)}" for item in items)
    return f"{title}:\n\n{lines}" if title and lines else lines
