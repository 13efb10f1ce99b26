"""Releases that no package source has: the official downloads, or else a build with Go."""

import asyncio
import os
import shutil
import tarfile
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from bke_operator.api.cluster import ClusterSpec
from bke_operator.api.errors import Error
from bke_operator.api.states import Reason
from bke_operator.api.versions import Version
from bke_operator.artifacts import Component, Wanted, sources
from bke_operator.artifacts.cache import Cache as Downloads
from bke_operator.artifacts.download import Limits
from bke_operator.artifacts.problems import Problem
from bke_operator.sandbox.progress import Progress
from bke_operator.sandbox.supply.golang import Module

KUBERNETES_PROGRAMS = (
    *("kubelet", "kubeadm", "kubectl", "kube-proxy"),
    *("kube-apiserver", "kube-controller-manager", "kube-scheduler"),
)
CONTAINERD_PROGRAMS = ("containerd", "containerd-shim-runc-v2", "ctr")


def kubernetes(
    version: str,
    target: Path,
    progress: Progress,
    programs: tuple[str, ...] = KUBERNETES_PROGRAMS,
    arch: str = "amd64",
) -> None:
    def download() -> None:
        for program in programs:
            remote = sources.official(_wanted(version, arch), Component.KUBELET, program)
            with _downloaded(remote, target, progress) as path:
                shutil.move(path, target / program)

    release = Version.parse(version)
    stamps = {
        f"k8s.io/{package}/version.{name}": str(value)
        for package in ("component-base", "client-go/pkg")
        for name, value in (("gitVersion", release), ("gitMajor", 1), ("gitMinor", release.minor))
    }
    module = Module("k8s.io/kubernetes", version, stamps, arch=arch)
    _obtain(download, module, programs, target, progress)


def containerd(version: str, target: Path, progress: Progress) -> None:
    def download() -> None:
        remote = sources.official(_wanted(version), Component.CONTAINERD)
        with _downloaded(remote, target, progress) as path, tarfile.open(path) as archive:
            for program in CONTAINERD_PROGRAMS:
                member = archive.extractfile(f"bin/{program}")
                assert member, "the download's inspection has seen it"
                (target / program).write_bytes(member.read())

    path = "github.com/containerd/containerd/v2"
    module = Module(path, version, {f"{path}/version.Version": version}, tags="no_btrfs")
    _obtain(download, module, CONTAINERD_PROGRAMS, target, progress)


def _obtain(
    download: Callable[[], None],
    module: Module,
    programs: tuple[str, ...],
    target: Path,
    progress: Progress,
) -> None:
    try:
        download()
    except Problem as problem:
        cause = f"cannot download {problem.file}: {problem.cause}"
        if problem.reason is not Reason.ARTIFACT_UNAVAILABLE:  # a wrong file is worth knowing of
            raise Error(f"{cause}. {problem.remedy}") from None
        try:
            with progress.step(f"Out of reach; building {module} (once; up to half an hour)"):
                module.build([f"cmd/{program}" for program in programs], target, progress)
        except Error as error:
            raise Error(f"{cause}, and {error}") from None
    for program in programs:
        (target / program).chmod(0o755)


def _wanted(version: str, arch: str = "amd64") -> Wanted:
    mirrors = {
        project: os.environ.get(f"BKE_SANDBOX_{project.upper()}_MIRROR", "")
        for project in ("kubernetes", "containerd")
    }
    settings = {"cluster": {"containerdVersion": version}}
    spec = ClusterSpec.model_validate(
        {"artifacts": {"mirrors": mirrors}, "clusterConfig": settings}
    )
    return Wanted(spec, version, arch)


@contextmanager
def _downloaded(remote: sources.Remote, beside: Path, progress: Progress) -> Iterator[Path]:
    """Download a file, and verify it as the operator verifies what it gives to hosts."""
    progress.detail(remote.name)
    with tempfile.TemporaryDirectory(dir=beside) as scratch:
        yield asyncio.run(Downloads(Path(scratch), Limits()).obtain(remote)).path
