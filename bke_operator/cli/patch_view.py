"""What `patch --dry-run` prints."""

import json
from collections.abc import Sequence

import typer

from bke_operator.admin.patching import Preview
from bke_operator.api.errors import Error
from bke_operator.cli.options import OutputFormat
from bke_operator.cli.tables import aligned, plain

_HEADINGS = ("NAME", "PACKAGE", "FROM", "TO", "NOTE")


def show(previews: Sequence[Preview], output: OutputFormat) -> None:
    """Print each worker's updates, and then fail if any list may be incomplete."""
    if output is OutputFormat.JSON:
        workers = [
            each.worker._asdict()
            | {"packages": [patch._asdict() for patch in each.patches]}
            | {"heldBack": each.held_back, "problem": each.problem}
            for each in previews
        ]
        typer.echo(json.dumps({"workers": workers}, indent=2))
    else:
        typer.echo("\n".join(aligned([_HEADINGS, *(row for p in previews for row in _rows(p))])))
    if problems := [
        f"{each.worker.name}: {plain(each.problem)}" for each in previews if each.problem
    ]:
        raise Error("\n".join(problems))


def _rows(preview: Preview) -> list[tuple[str, ...]]:
    name = preview.worker.name
    rows: list[tuple[str, ...]] = [
        (name, p.package, p.old or "-", p.new, "security" * p.security) for p in preview.patches
    ]
    rows += [(name, package, "-", "-", "held back") for package in preview.held_back]
    return rows or [(name, "-", "-", "-", "unknown" if preview.problem else "nothing to install")]
