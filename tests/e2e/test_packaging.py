"""A release is complete, and the installed package works far from the checkout."""

import json
import shutil
import sys
import sysconfig
import tarfile
import venv
from pathlib import Path

import pytest
import yaml

from bke_operator import __version__
from tests.support.kube import capture
from tests.support.lab import removed_afterwards
from tests.support.shell import SandboxCommand

CHECKOUT = Path(__file__).parents[2]
IMAGE = f"example.test/bke-operator:{__version__}@sha256:{'0' * 64}"


@pytest.fixture(scope="module")
def source(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """A repository with what `git commit --all` would hold, so that uncommitted work is tested."""
    copy = tmp_path_factory.mktemp("source")
    listing = ("ls-files", "-z", "--cached", "--others", "--exclude-standard")
    files = capture(["git", "-c", f"safe.directory={CHECKOUT}", *listing], cwd=CHECKOUT).stdout
    for name in files.split("\0"):
        if (CHECKOUT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(CHECKOUT / name, copy / name)
    git = ("git", "-c", "user.name=test", "-c", "user.email=test@example.test")
    for args in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--message=test"]):
        capture([*git, *args], cwd=copy)
    return copy


@pytest.fixture(scope="module")
def dist(source: Path) -> Path:
    """What `make release` builds, where an earlier release has left a file."""
    (source / "dist").mkdir()
    (source / "dist/earlier.whl").touch()
    tools = Path(sys.executable).parent
    capture(["make", "release", f"BIN={tools}", f"IMAGE={IMAGE}"], cwd=source)
    return source / "dist"


def git_url(source: Path) -> str:
    return f"git+{source.as_uri()}"


def install(requirement: str, prefix: Path) -> Path:
    """Install into a new virtual environment, and return its `bke-operator`.

    The dependencies are borrowed from this one. Its `.pth` files, which lead to the checkout,
    are not read, since a folder that a `.pth` file names is no site folder.
    """
    venv.create(prefix, symlinks=True)
    pip = (sys.executable, "-m", "pip", "--python", prefix / "bin/python")
    capture([*pip, "install", "--no-deps", requirement])
    (site,) = prefix.glob("lib/python*/site-packages")
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    where = [prefix / "bin/python", "-c", "import bke_operator; print(bke_operator.__file__)"]
    assert Path(capture(where, cwd="/").stdout.strip()).is_relative_to(prefix)
    return prefix / "bin/bke-operator"


@pytest.fixture(scope="module")
def commands(source: Path, dist: Path, tmp_path_factory: pytest.TempPathFactory) -> list[Path]:
    (wheel,) = dist.glob("*.whl")
    packages = (str(wheel), git_url(source))
    return [install(package, tmp_path_factory.mktemp("venv")) for package in packages]


def test_every_file_of_a_release_has_its_checksum_and_git_ignores_them(dist: Path) -> None:
    checked = capture(["sha256sum", "--check", "SHA256SUMS"], cwd=dist).stdout.splitlines()

    files = {path.name for path in dist.iterdir()} - {"SHA256SUMS"}
    assert set(checked) == {f"{name}: OK" for name in files}
    assert {"infrastructure-components.yaml", "metadata.yaml"} <= files
    assert capture(["git", "status", "--porcelain"], cwd=dist.parent).stdout == ""


def test_the_chart_and_the_manifests_name_the_releases_image(dist: Path) -> None:
    with tarfile.open(dist / f"bke-operator-{__version__}.tgz") as chart:
        values = yaml.safe_load(chart.extractfile("bke-operator/values.yaml"))
    objects = yaml.safe_load_all((dist / f"bke-operator-{__version__}.yaml").read_text())
    (pod,) = (each["spec"]["template"]["spec"] for each in objects if each["kind"] == "Deployment")

    assert values["image"] == pod["containers"][0]["image"] == IMAGE


def test_the_sbom_has_the_pinned_dependencies_and_no_development_tool(dist: Path) -> None:
    sbom = json.loads((dist / f"bke-operator-{__version__}.cdx.json").read_text())
    versions = {each["name"]: each["version"] for each in sbom["components"]}
    pinned = (CHECKOUT / "constraints.txt").read_text().split()

    assert sbom["metadata"]["component"]["version"] == __version__
    assert {"asyncssh", "bcrypt", "kopf"} <= versions.keys() and "pytest" not in versions
    assert {f"{name}=={version}" for name, version in versions.items()} <= set(pinned)


def test_the_wheel_and_the_git_url_install_every_file(commands: list[Path], source: Path) -> None:
    data = capture(["git", "ls-files", "bke_operator"], cwd=source).stdout.splitlines()
    for command in commands:
        installed = next(command.parents[1].glob("lib/python*/site-packages"))
        assert [path for path in data if not (installed / path).exists()] == []
        assert capture([command, "--version"], cwd="/").stdout.startswith("bke-operator ")


def test_the_guide_works_from_an_installed_package(commands: list[Path], tmp_path: Path) -> None:
    sandbox = SandboxCommand(tmp_path / "sandbox", commands[-1:])
    manifest = (CHECKOUT / "samples/newNode.yaml").read_text()

    with removed_afterwards(sandbox.directory):
        sandbox("up")
        sandbox("exec", "--", "kubectl", "apply", "-f", "-", stdin=manifest)
        wait = ("wait", "--for=condition=Ready", "--timeout=90s", "-f", "-")
        sandbox("exec", "--", "kubectl", *wait, stdin=manifest)
        nodes = sandbox("exec", "--", "kubectl", "get", "nodes", "--no-headers").stdout

    assert nodes.split()[:2] == ["n1", "Ready"]
