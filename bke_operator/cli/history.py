"""`bke-operator history`."""

import csv
import json
import sys
from collections.abc import Iterator, Sequence
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from bke_operator.cli.completion import NodeNames
from bke_operator.cli.options import Context, Kubeconfig, Selector, with_client
from bke_operator.cli.tables import aligned, duration, plain

if TYPE_CHECKING:
    from bke_operator.api.base import Key
    from bke_operator.api.staging import HistoryEntry

_HEADINGS = (
    *("NAMESPACE", "NAME", "STARTED", "OPERATION", "REASON"),
    *("TOOK", "RESULT", "BY", "MESSAGE"),
)
_COLUMNS = (
    *("namespace", "name", "startedAt", "seconds", "operation", "reason", "result"),
    *("requestedBy", "rollout", "package", "from", "to", "message"),
)


class Format(StrEnum):
    TABLE = "table"
    JSON = "json"
    CSV = "csv"


def history(
    nodes: NodeNames = None,
    selector: Selector = "",
    namespace: Annotated[
        str, typer.Option("--namespace", "-n", help="The namespace. Default: all.")
    ] = "",
    since: Annotated[
        str, typer.Option(metavar="TIME", help="From this date, time or age on, as in 30d.")
    ] = "",
    until: Annotated[str, typer.Option(metavar="TIME", help="Up to this date, time or age.")] = "",
    package: Annotated[
        list[str] | None,
        typer.Option(metavar="GLOB", help="Only patches of these packages. Repeatable."),
    ] = None,
    output: Annotated[
        Format, typer.Option("--output", "-o", help="CSV has one row for each package.")
    ] = Format.TABLE,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Show what was done to each worker, when, and who asked for it."""
    from bke_operator.admin.history import chosen, moment
    from bke_operator.admin.progress import Selection
    from bke_operator.admin.steering import find

    period = since and moment("--since", since), until and moment("--until", until, is_end=True)
    workers = Selection(namespace, set(nodes or ()), selector)
    found = with_client(kubeconfig, context, lambda client: find(client, workers))
    every = ((node.key, entry) for node in found for entry in node.status.history)
    entries = sorted(chosen(every, *period, package or ()), key=lambda each: each[1].started_at)
    if output is Format.JSON:
        typer.echo(json.dumps({"operations": [e.whole(key) for key, e in entries]}, indent=2))
    elif output is Format.CSV:
        rows = (row for key, entry in entries for row in _csv_rows(key, entry))
        csv.writer(sys.stdout, lineterminator="\n").writerows([_COLUMNS, *rows])
    else:
        table = [_row(key, entry, lists_packages=bool(package)) for key, entry in entries]
        typer.echo("\n".join(aligned([_HEADINGS, *table])))


def _row(key: "Key", e: "HistoryEntry", *, lists_packages: bool) -> Sequence[str]:
    message = ", ".join(e.all_packages) if lists_packages else e.message
    return (
        *(*key, e.started_at, e.operation, e.reason, duration(e.seconds), e.result),
        *(plain(e.requested_by) or "-", plain(message)),
    )


def _csv_rows(key: "Key", entry: "HistoryEntry") -> Iterator[list[str]]:
    fields = entry.whole(key)
    for line in entry.all_packages or [""]:
        name, old, _, new = [*line.split(), "", "", "", ""][:4]
        row = fields | {"package": name, "from": old.replace("(none)", ""), "to": new}
        cells = (plain(str(row[column])) for column in _COLUMNS)
        # A spreadsheet would run a cell that begins like a formula.
        yield [f"'{cell}" if cell.startswith(tuple("=+-@")) else cell for cell in cells]
