"""The engine and the budget know operations only as values."""

import ast
from pathlib import Path

import pytest

from bke_operator import controllers
from bke_operator.api.record import Purpose

ROOT = Path(controllers.__file__).parent
FILES = sorted([*ROOT.glob("engine/*.py"), *ROOT.glob("disruption/*.py")])


@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_no_file_of_the_engine_or_the_budget_names_an_operation(path):
    nodes = list(ast.walk(ast.parse(path.read_text())))
    said = {node.value for node in nodes if isinstance(node, ast.Constant)}
    used = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
    assert not (said | used) & {word for each in Purpose for word in (each.name, each.value)}
