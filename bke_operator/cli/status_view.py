"""The ways in which `status` shows nodes: once or as they change, to a person or a program."""

import json
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace

import typer
from rich.console import Console
from rich.live import Live
from rich.text import Text

from bke_operator.admin.outcomes import Outcome
from bke_operator.admin.progress import Report, StatusRow
from bke_operator.api.base import Key
from bke_operator.cli.options import OutputFormat
from bke_operator.cli.tables import duration, plain

Show = Callable[[Report], None]

FRAME_SECONDS = 0.1
_HEADINGS = (
    *("NAMESPACE", "NAME", "IP", "STATE", "STEP"),
    *("PROGRESS", "ELAPSED", "VERSION", "MESSAGE"),
)
_ROOM = (0, 0, 15, 15, 13, 0, 0, 8, 0)  # for the longest value, so that later lines stay aligned
_COLOURS = {Outcome.FAILED: "red", Outcome.PENDING: "yellow", Outcome.READY: "green"}


def view(output: OutputFormat, watch: bool, wait: bool) -> AbstractContextManager[Show]:
    if output is OutputFormat.JSON:
        return _changes(_json_lines) if watch else _last(_json_document)
    console = Console()
    if console.is_terminal and (watch or wait):
        return _live(console)
    return _changes(_Table().print) if watch else _last(_print_table)


def summary(rows: Sequence[StatusRow]) -> str:
    counts = Counter(row.outcome for row in rows)
    return ", ".join(f"{counts[outcome]} {outcome}" for outcome in reversed(Outcome))


@contextmanager
def _last(write: Show) -> Iterator[Show]:
    latest = Report([])

    def show(report: Report) -> None:
        nonlocal latest
        latest = report

    yield show
    write(latest)


@contextmanager
def _changes(write: Callable[[Sequence[StatusRow]], None]) -> Iterator[Show]:
    """Show only the rows that differ from before in more than their time."""
    seen: dict[Key, StatusRow] = {}

    def show(report: Report) -> None:
        nonlocal seen
        rows = report.rows
        before, seen = seen, {row.key: replace(row, seconds=None) for row in rows}
        changed = [row for row in rows if seen[row.key] != before.get(row.key)]
        changed += [
            replace(row, state="Deleted", step="", position=None, reason="", message="")
            for key, row in before.items()
            if key not in seen
        ]
        if changed:
            write(changed)

    yield show


@contextmanager
def _live(console: Console) -> Iterator[Show]:
    """Show a table that is redrawn as the workers change.

    What needs attention comes first, since not every row may fit. The end shows them all.
    """
    order = list(Outcome)
    with (
        _last(_print_table) as remember,
        Live(console=console, auto_refresh=False, transient=True) as live,
    ):

        def show(report: Report) -> None:
            remember(report)
            footer = _footer(report)
            room = max(console.height - 2 - len(footer), 0)
            fitting = sorted(report.rows, key=lambda row: order.index(row.outcome))[:room]
            heading, *lines = _Table().lines(fitting)
            frame = Text(f"{heading}\n", no_wrap=True, overflow="ellipsis")
            for row, line in zip(fitting, lines, strict=True):
                frame.append(f"{line}\n", _COLOURS[row.outcome])
            live.update(frame.append("\n".join(footer)), refresh=True)

        yield show


class _Table:
    """Columns as kubectl prints them. The heading comes once, and columns only grow."""

    def __init__(self) -> None:
        self._widths: tuple[int, ...] = _ROOM
        self._heading: list[tuple[str, ...]] = [_HEADINGS]

    def lines(self, rows: Sequence[StatusRow]) -> list[str]:
        table, self._heading = [*self._heading, *map(_cells, rows)], []
        columns = zip(self._widths, *table, strict=True)
        self._widths = tuple(max(width, *map(len, cells)) for width, *cells in columns)
        return ["  ".join(map(str.ljust, cells, self._widths)).rstrip() for cells in table]

    def print(self, rows: Sequence[StatusRow]) -> None:
        typer.echo("\n".join(self.lines(rows)))


def _print_table(report: Report) -> None:
    """Print the table and its summary.

    The summary goes to standard error, so that a pipe gets the table alone.
    """
    if report.rows:
        _Table().print(report.rows)
        typer.echo("\n".join(_footer(report)), err=True)
    else:
        typer.echo("There are no BKENodes.", err=True)


def _footer(report: Report) -> list[str]:
    line = summary(report.rows)
    if versions := Counter(row.version for row in report.rows if row.version):
        line += "; " + ", ".join(
            f"{count} at {version}" for version, count in versions.most_common()
        )
    return [plain(each) for each in (line, *map(str, report.rollouts))]


def _cells(row: StatusRow) -> tuple[str, ...]:
    position = "{}/{}".format(*row.position) if row.position else "-"
    message = f"{row.reason}: {row.message}" if row.reason else row.message
    state = (row.state or "-") + (",Paused" if row.paused else "")
    where = (*row.key, row.ip, state, row.step or "-")
    return (
        *where,
        position,
        "-" if row.seconds is None else duration(row.seconds),
        plain(row.version) or "-",
        plain(message),
    )


def _json_document(report: Report) -> None:
    document = {
        "allReady": report.all_ready,
        "nodes": [row.dump() for row in report.rows],
        "rollouts": [rollout.dump() for rollout in report.rollouts],
    }
    typer.echo(json.dumps(document, indent=2))


def _json_lines(rows: Sequence[StatusRow]) -> None:
    typer.echo("\n".join(json.dumps(row.dump()) for row in rows))
