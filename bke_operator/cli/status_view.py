"""The ways in which `status` shows nodes: once or as they change, to a person or a program."""

import json
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace

import typer
from rich.console import Console
from rich.live import Live
from rich.text import Text

from bke_operator.admin.progress import Outcome, Progress
from bke_operator.api.base import Key
from bke_operator.cli.options import OutputFormat

Show = Callable[[list[Progress]], None]

_HEADINGS = ("NAMESPACE", "NAME", "IP", "STATE", "STEP", "PROGRESS", "ELAPSED", "MESSAGE")
_ROOM = (0, 0, 15, 15, 13, 0, 0, 0)  # for the longest value, so that later lines stay aligned
_COLOURS = {Outcome.FAILED: "red", Outcome.PENDING: "yellow", Outcome.READY: "green"}


def view(output: OutputFormat, watch: bool, wait: bool) -> AbstractContextManager[Show]:
    if output is OutputFormat.JSON:
        return _changes(_json_lines) if watch else _last(_json_document)
    console = Console()
    if console.is_terminal and (watch or wait):
        return _live(console)
    return _changes(_Table().print) if watch else _last(_print_table)


def summary(rows: list[Progress]) -> str:
    counts = Counter(row.outcome for row in rows)
    return ", ".join(f"{counts[outcome]} {outcome}" for outcome in reversed(Outcome))


@contextmanager
def _last(write: Show) -> Iterator[Show]:
    latest: list[Progress] = []

    def show(rows: list[Progress]) -> None:
        latest[:] = rows

    yield show
    write(latest)


@contextmanager
def _changes(write: Show) -> Iterator[Show]:
    """Only the rows that differ from before in more than their time."""
    seen: dict[Key, Progress] = {}

    def show(rows: list[Progress]) -> None:
        nonlocal seen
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
    """What needs attention comes first, since not every row may fit. The end shows them all."""
    order = list(Outcome)
    with (
        _last(_print_table) as remember,
        Live(console=console, auto_refresh=False, transient=True) as live,
    ):

        def show(rows: list[Progress]) -> None:
            remember(rows)
            fitting = sorted(rows, key=lambda row: order.index(row.outcome))[: console.height - 3]
            heading, *lines = _Table().lines(fitting)
            frame = Text(f"{heading}\n", no_wrap=True, overflow="ellipsis")
            for row, line in zip(fitting, lines, strict=True):
                frame.append(f"{line}\n", _COLOURS[row.outcome])
            live.update(frame.append(summary(rows)), refresh=True)

        yield show


class _Table:
    """Columns as kubectl prints them. The heading comes once, and columns only grow."""

    def __init__(self) -> None:
        self._widths: tuple[int, ...] = _ROOM
        self._heading: list[tuple[str, ...]] = [_HEADINGS]

    def lines(self, rows: list[Progress]) -> list[str]:
        table, self._heading = [*self._heading, *map(_cells, rows)], []
        columns = zip(self._widths, *table, strict=True)
        self._widths = tuple(max(width, *map(len, cells)) for width, *cells in columns)
        return ["  ".join(map(str.ljust, cells, self._widths)).rstrip() for cells in table]

    def print(self, rows: list[Progress]) -> None:
        typer.echo("\n".join(self.lines(rows)))


def _print_table(rows: list[Progress]) -> None:
    if rows:
        _Table().print(rows)
    else:
        typer.echo("There are no BKENodes.", err=True)


def _cells(row: Progress) -> tuple[str, ...]:
    position = "{}/{}".format(*row.position) if row.position else "-"
    message = f"{row.reason}: {row.message}" if row.reason else row.message
    # A message may quote a host, whose output must not steer the terminal.
    message = " ".join("".join(c if c.isprintable() else " " for c in message).split())
    return (*row.key, row.ip, row.state or "-", row.step or "-", position, _elapsed(row), message)


def _elapsed(row: Progress) -> str:
    if row.seconds is None:
        return "-"
    minutes, seconds = divmod(round(row.seconds), 60)
    return f"{minutes}m{seconds:02}s" if minutes else f"{seconds}s"


def _json_document(rows: list[Progress]) -> None:
    ready = all(row.outcome is Outcome.READY for row in rows)
    typer.echo(json.dumps({"allReady": ready, "nodes": [row.dump() for row in rows]}, indent=2))


def _json_lines(rows: list[Progress]) -> None:
    typer.echo("\n".join(json.dumps(row.dump()) for row in rows))
