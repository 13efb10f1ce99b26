"""A released commit, run in a lab in place of today's operator."""

import subprocess
import sys
from pathlib import Path

import pytest

from bke_operator.manifests.rbac import earlier_rbac
from tests.support.kube import capture
from tests.support.lab import Lab

FIRST = "d49953d706695488a8f58e22d3dbb58c6ba33c85"
SECOND = "467e9a12b4ca4dcb46bb1fea1931d3f9f89e68e4"
THIRD = "fd537a75501770f2a990bcb5d2503bccefb67ae1"
ROOT = Path(__file__).parents[2]
REBUNDLE = """
import pathlib, sys
from bke_operator.provisioners.ssh.artifacts.bundle import add_file, read_index
old, new = map(pathlib.Path, sys.argv[1:])
for entry in read_index(old):
    add_file(new, old / entry.file, entry.component, entry.version, entry.arch)
"""


def checkout(commit: str, folder: Path) -> Path:
    archive = subprocess.run(["git", "archive", commit], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip("needs the released commit: run `git fetch --unshallow`")
    subprocess.run(["tar", "-xC", folder], input=archive.stdout, check=True)
    return folder


def python(source: Path, script: str, *args: str | Path) -> str:
    return capture([sys.executable, "-c", script, *args], cwd=source).stdout


def start_operator(lab: Lab, source: Path) -> None:
    """With the arguments of the lab's first replica, which has to be stopped."""
    lab.apply(*earlier_rbac())
    deployment = lab.sandbox.deployment
    daemon, kubeconfig = deployment.operator(), lab.cluster.folder / "bke-operator.conf"
    environment = lab.sandbox.network.environment(kubeconfig) | {"PYTHONPATH": str(source)}
    daemon.start(daemon.last_command, environment)
    deployment.wait_for_operator()
