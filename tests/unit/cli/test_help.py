"""What `--help` shows, and what it leaves to the command reference."""

import re

import pytest
from typer.main import get_command
from typer.testing import CliRunner

from bke_operator.cli.app import app
from tests.support.docs import ROOT

PYTHON = re.compile(r"<[\w|\[\] ]+>|\b(str|int|float|bool|TEXT|INTEGER|FLOAT|None)\b|x[<>]=")


def every_command(command, words=()):
    yield " ".join(words), command
    for name, below in getattr(command, "commands", {}).items():
        yield from every_command(below, (*words, name))


COMMANDS = dict(every_command(get_command(app)))


def help_page(command):
    shown = CliRunner().invoke(app, [*command.split(), "--help"], terminal_width=60)
    assert shown.exit_code == 0, shown.output
    return shown.output


def listed(command):
    """Return the summaries on a help page, by heading and by command."""
    sections = re.findall(r"^(\w.*):\n((?:  .*\n)+)", help_page(command), re.MULTILINE)
    row = re.compile(r"^  (\S+) +(.*(?:\n   .*)*)", re.MULTILINE)
    return {
        title: {name: " ".join(summary.split()) for name, summary in row.findall(rows)}
        for title, rows in sections
        if title != "Options"
    }


def test_the_first_page_has_at_most_16_commands_in_groups():
    groups = listed("")

    assert len(groups) > 2 and "Commands" not in groups
    assert sum(map(len, groups.values())) <= 16


@pytest.mark.parametrize("parent", ["", "rollout", "sandbox"])
def test_a_narrow_terminal_gets_whole_summaries(parent):
    summaries = {name: text for group in listed(parent).values() for name, text in group.items()}

    assert summaries
    for name, summary in summaries.items():
        whole = COMMANDS[parent].commands[name].help
        assert whole.startswith(summary) and summary.endswith("."), summary


def test_no_page_shows_a_python_type():
    found = {name: match[0] for name in COMMANDS if (match := PYTHON.search(help_page(name)))}

    assert found == {}


def test_values_are_named_in_words():
    page = " ".join(help_page("connect").split())

    assert "connect [OPTIONS] NAME" in page and "--join-method Auto|Kubeadm|Direct" in page
    assert "--ssh-port PORT" in page and "1 to 65535" in page


def test_hidden_commands_answer_and_are_in_the_reference():
    hidden = set(COMMANDS[""].commands).difference(*listed("").values())
    reference = (ROOT / "docs/reference/commands.md").read_text()

    assert {"run", "seal", "cancel"} <= hidden
    for name in hidden:
        assert f" {name} [OPTIONS]" in help_page(name)
        assert f"[`{name}`](#bke-operator-{name})" in reference
        assert f"## bke-operator {name}\n" in reference
