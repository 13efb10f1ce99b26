"""Rules for the repository as a whole, each tried on a copy of it."""

import shutil
import sys
from pathlib import Path

import pytest

from bke_operator import __version__
from tests.support.docs import ROOT
from tests.support.kube import capture


@pytest.fixture
def copy(tmp_path):
    for folder in ("bke_operator", "charts", "deploy"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    return tmp_path


def test_the_lint_refuses_an_import_from_manifests_up_to_cli(copy):
    with (copy / "bke_operator/manifests/__main__.py").open("a") as module:
        module.write("from bke_operator.cli.reference import reference\n")

    done = capture([Path(sys.executable).with_name("lint-imports")], check=False, cwd=copy)

    assert done.returncode == 1
    assert "bke_operator.manifests is not allowed to import bke_operator.cli" in done.stdout


def test_the_version_is_raised_in_one_place(copy):
    package = copy / "bke_operator/__init__.py"
    package.write_text(package.read_text().replace(__version__, "98.7.6"))

    capture([sys.executable, "-m", "bke_operator.manifests"], cwd=copy)

    search = ["grep", "-rlwF", __version__, "charts", "deploy", "pyproject.toml"]
    assert capture(search, check=False, cwd=copy).stdout == ""
    assert "appVersion: 98.7.6" in (copy / "charts/bke-operator/Chart.yaml").read_text()
    assert [each.name for each in copy.glob("deploy/clusterctl/*/*")] == ["v98.7.6"]
