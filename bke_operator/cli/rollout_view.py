"""Rollouts for people, and for programs."""

import json
from collections.abc import Iterator, Sequence

import typer

from bke_operator.api.base import Object
from bke_operator.api.rollout import BKERollout
from bke_operator.cli.options import OutputFormat
from bke_operator.cli.tables import aligned, plain

_HEADINGS = ("NAMESPACE", "NAME", "CLUSTER", "OPERATION", "PHASE", "DONE", "CREATED", "BY")


def print_list(rollouts: Sequence[BKERollout], output: OutputFormat) -> None:
    if output is OutputFormat.JSON:
        typer.echo(json.dumps({"rollouts": list(map(_dump, rollouts))}, indent=2))
    elif rollouts:
        typer.echo("\n".join(aligned([_HEADINGS, *map(_row, rollouts)])))
    else:
        typer.echo("There are no BKERollouts.", err=True)


def print_one(rollout: BKERollout, output: OutputFormat) -> None:
    is_json = output is OutputFormat.JSON
    typer.echo(json.dumps(_dump(rollout), indent=2) if is_json else "\n".join(_lines(rollout)))


def print_news(rollout: BKERollout, told: set[str]) -> None:
    """Say on standard error what it does and what holds it up, but for what was `told` last."""
    status = rollout.status
    held = (f"{each.worker}: {each.message}" for each in status.exceptions)
    lines = [line for line in (status.message, *held) if line]
    for line in (each for each in lines if each not in told):
        typer.echo(plain(line), err=True)
    told.clear()
    told.update(lines)


def _dump(rollout: BKERollout) -> Object:
    return {
        **rollout.key._asdict(),
        "cluster": rollout.cluster_key.name,
        "operation": rollout.spec.operation,
        "createdAt": rollout.metadata.creation_timestamp,
        **rollout.status.model_dump(mode="json", exclude={"observed_generation"}),
    }


def _row(rollout: BKERollout) -> tuple[str, ...]:
    status, created = rollout.status, rollout.metadata.creation_timestamp
    what = rollout.cluster_key.name, rollout.spec.operation
    cells = (*rollout.key, *what, status.phase, status.progress, created, rollout.record.by)
    return tuple(plain(cell or "-") for cell in cells)


def _lines(rollout: BKERollout) -> Iterator[str]:
    status, counts = rollout.status, rollout.status.workers.model_dump()
    total = counts.pop("total")
    yield plain(
        f"{rollout.key}: {status.phase or 'Not seen by the operator yet'}. {status.message}"
    )
    if status.exceptions:
        rows = [(each.worker, each.state, plain(each.message)) for each in status.exceptions]
        yield from ("", *aligned([("WORKER", "STATE", "MESSAGE"), *rows]))
    tally = ", ".join(f"{count} {state}" for state, count in counts.items() if count)
    facts = [
        ("Workers:", f"{total} ({tally})" if tally else str(total)),
        ("Operation:", f"{rollout.spec.operation} in BKECluster {rollout.cluster_key.name}"),
        ("Requested:", f"{rollout.metadata.creation_timestamp} by {rollout.record.by}"),
    ]
    if canary := status.canary:
        soak = f", soaking until {canary.soak_until}" if canary.soak_until else ""
        facts.append(("Canary:", ", ".join((*canary.done, *canary.pending)) + soak))
    for each in status.overrides:
        whom = f": {', '.join(each.workers)}" if each.workers else ""
        facts.append((f"{each.action}:", f"{each.at} by {each.by}{whom}"))
    if status.finished_at:
        facts.append(("Finished:", status.finished_at))
    yield from ("", *aligned([(name, plain(value)) for name, value in facts]))
