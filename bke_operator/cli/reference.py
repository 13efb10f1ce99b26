"""The manual's command reference, from the same texts as `--help`."""

import inspect
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import typer.main

from bke_operator.cli.app import app
from bke_operator.cli.help import describe, summary
from bke_operator.manifests.generation import notice, write_or_check

_COMMAND = "python -m bke_operator.cli.reference"
_INTRODUCTION = f"""\
<!-- {notice(_COMMAND)} -->
# Commands

This page has the same words as `bke-operator COMMAND --help`.
"""
_ABOUT_HIDDEN = "These commands are seldom needed, so `bke-operator --help` does not list them:\n"
_SHARED = ("kubeconfig", "context")
_ABOUT_SHARED = "Each command that has `[CLUSTER OPTIONS]` below also takes these:\n"


def reference() -> str:
    root = typer.main.get_command(app)
    contexts = list(_contexts(root.context_class(root, info_name="bke-operator")))
    every = ((context, each) for context in contexts for each in context.command.params)
    shared = {each.name: _row(context, each) for context, each in every if each.name in _SHARED}
    lines = [_INTRODUCTION, *_index([each for each in contexts[1:] if not each.command.hidden])]
    lines += [_ABOUT_HIDDEN, *_index([each for each in contexts if each.command.hidden])]
    lines += [_ABOUT_SHARED, *_table(list(shared.values()))]
    for context in contexts:
        lines += _section(context)
    return "\n".join(lines)


def _contexts(context: Any) -> Iterator[Any]:
    """Yield the context of a command, and of all below it.

    Typer keeps the types of its parser private.
    """
    yield context
    for name, command in getattr(context.command, "commands", {}).items():
        yield from _contexts(command.context_class(command, info_name=name, parent=context))


def _index(contexts: list[Any]) -> list[str]:
    lines = ["| Command | What it does |", "|---|---|"]
    for context in contexts:
        path = context.command_path
        link = f"[`{path.partition(' ')[2]}`](#{path.replace(' ', '-')})"
        lines.append(f"| {link} | {summary(context.command)} |")
    return [*lines, ""]


def _section(context: Any) -> list[str]:
    params = context.command.params
    usage = " ".join((context.command_path, *context.command.collect_usage_pieces(context)))
    if any(each.name in _SHARED for each in params):
        usage = usage.replace("[OPTIONS]", "[OPTIONS] [CLUSTER OPTIONS]")
    rows = [_row(context, each) for each in params if each.name not in _SHARED]
    heading = f"## {context.command_path}\n"
    about = inspect.cleandoc(context.command.help)
    return [heading, f"{about}\n", f"```text\n{usage}\n```\n", *_table(rows)]


def _row(context: Any, param: Any) -> str:
    """Return a table's row for an argument or option, with its bars replaced.

    A bar would end a table's cell, even inside backticks.
    """
    name, text = describe(context, param)
    meaning = " ".join(text.split()).replace("<", "&lt;").replace("|", "&#124;")
    return f"| `{name.replace('|', ',')}` | {meaning} |"


def _table(rows: list[str]) -> list[str]:
    return ["| Argument or option | Meaning |", "|---|---|", *rows, ""] if rows else []


if __name__ == "__main__":
    write_or_check(_COMMAND, {Path("docs/reference/commands.md"): reference()})
