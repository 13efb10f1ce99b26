"""The layout of `--help`: commands in groups with whole summaries, and no Python types.

Typer keeps the types of its parser private, so a context, parameter or formatter is `Any` here.
"""

import inspect
import re
from collections.abc import Callable
from typing import Any

import typer
from typer.core import TyperArgument, TyperCommand, TyperGroup
from typer.models import CommandFunctionType


class PlainCommand(TyperCommand):
    """A command whose help names its values in words."""

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        arguments = [each for each in self.params if isinstance(each, TyperArgument)]
        return ["[OPTIONS]", *map(_argument, arguments)]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[tuple[str, str]]] = {"Arguments": [], "Options": []}
        for each in self.get_params(ctx):
            title = "Arguments" if isinstance(each, TyperArgument) else "Options"
            sections[title].append(describe(ctx, each))
        _write(formatter, sections)


class Group(TyperGroup):
    """A command whose help lists its subcommands, each under its `rich_help_panel`."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        shown: dict[str, Any] = {n: each for n, each in self.commands.items() if not each.hidden}
        width = max(map(len, shown))
        sections: dict[str, list[tuple[str, str]]] = {}
        for name, command in shown.items():
            rows = sections.setdefault(command.rich_help_panel or "Commands", [])
            rows.append((name.ljust(width), summary(command)))
        _write(formatter, sections)


class App(typer.Typer):
    """A set of commands whose help has this layout."""

    def __init__(self, **options: Any) -> None:
        super().__init__(cls=Group, no_args_is_help=True, rich_markup_mode=None, **options)

    def command(
        self,
        name: str | None = None,
        *,
        cls: type[TyperCommand] | None = PlainCommand,
        **options: Any,
    ) -> Callable[[CommandFunctionType], CommandFunctionType]:
        return super().command(name, cls=cls, **options)


def summary(command: Any) -> str:
    """Return the first sentence of a command's help."""
    return " ".join(re.split(r"(?<=\.)\s", inspect.cleandoc(command.help))[0].split())


def describe(ctx: Any, param: Any) -> tuple[str, str]:
    """Return how to type an argument or option, and what it means.

    Where an option has no `metavar`, its choices or the last word of its name stand for its value.
    """
    typed, meaning = param.get_help_record(ctx)
    if isinstance(param, TyperArgument):
        typed = _argument(param)
    elif value := re.search(r"<(.*)>", typed):
        word = param.name.rpartition("_")[2].upper()
        typed = typed.replace(value[0], value[1] if "|" in value[1] else word)
    meaning = re.sub(r"(\d+)<=x<=(\d+)", r"\1 to \2", meaning)
    return typed, re.sub(r"x>=(\d+)", r"at least \1", meaning)


def _argument(param: Any) -> str:
    word = param.metavar or param.name.upper()
    return (word if param.required else f"[{word}]") + ("" if param.nargs == 1 else "...")


def _write(formatter: Any, sections: dict[str, list[tuple[str, str]]]) -> None:
    for title, rows in sections.items():
        if rows:
            with formatter.section(title):
                formatter.write_dl(rows)
