"""Which programs a sandbox runs, and where each comes from."""

import platform
from dataclasses import dataclass
from pathlib import Path

from bke_operator.api.errors import Error
from bke_operator.api.versions import Version
from bke_operator.sandbox.supply import conda, debian
from bke_operator.sandbox.supply.cache import Cache

CURRENT = Version(1, 35, 0)
"""From here on, conda-forge has no Kubernetes, and hosts get containerd 2."""
CONTAINERD_2 = "v2.3.7"
METRICS_SERVER = "v0.8.1"


@dataclass(frozen=True)
class Release:
    """A folder of programs."""

    folder: Path
    version: str


def check_platform() -> None:
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        raise Error(
            f"the sandbox runs on Linux on x86_64, and this is {platform.system()} on "
            f"{platform.machine()}: use a virtual machine, or `install --test-mode` on any cluster"
        )


def kubernetes(cache: Cache, version: str) -> Path:
    """Return the folder with one release's control plane, kubelet, kubeadm and kubectl."""
    if Version.parse(version) >= CURRENT:
        return _upstream(cache, "kubernetes", f"v{version}").folder
    specs = (f"kubernetes-{part}=={version}" for part in ("server", "node", "client"))
    title = f"Downloading Kubernetes {version}"
    return conda.environment(cache, f"kubernetes-{version}", title, *specs) / "bin"


def containerd(cache: Cache, kubernetes_version: str) -> Release:
    if Version.parse(kubernetes_version) >= CURRENT:
        return _upstream(cache, "containerd", CONTAINERD_2)
    package = debian.package(cache, "containerd", debian.STABLE)
    return Release(package.root / "usr/bin", package.version)


def etcd(cache: Cache) -> Path:
    """Return the path of etcd.

    It is Debian's where that can be had, since the watch cache needs 3.5.13 to serve reads.
    """
    if debian.available():
        return debian.package(cache, "etcd-server", debian.STABLE).root / "usr/bin/etcd"
    return conda.environment(cache, "etcd", "Downloading etcd", "etcd>=3.4.16") / "bin/etcd"


def runc(cache: Cache, *, virtual: bool = False) -> Release:
    """Return conda-forge's runc for virtual hosts, and otherwise Debian's.

    conda-forge's is newer, and needs Debian 13's libseccomp. Debian's also boots the containers.
    """
    if virtual:
        return _conda(cache, "runc", "bin")
    package = debian.package(cache, "runc", debian.OLD_STABLE)
    return Release(package.root / "usr/sbin", package.version)


def metrics_server(cache: Cache) -> Path:
    """Return the path of metrics-server, which is built from its Go module. That needs Go."""

    def build(target: Path) -> None:
        from bke_operator.sandbox.supply.golang import Module

        stamps = {"k8s.io/client-go/pkg/version.gitVersion": METRICS_SERVER}
        module = Module("sigs.k8s.io/metrics-server", METRICS_SERVER, stamps)
        module.build(["cmd/metrics-server"], target, cache.progress)

    title = f"Building metrics-server {METRICS_SERVER} (once; a few minutes)"
    return cache.entry(f"metrics-server-{METRICS_SERVER}", title, build) / "metrics-server"


def busybox(cache: Cache) -> Path:
    return debian.package(cache, "busybox-static", debian.OLD_STABLE).root / "bin/busybox"


def cni_plugins(cache: Cache) -> Release:
    return _conda(cache, "cni-plugins", "lib/cni")


def _conda(cache: Cache, name: str, folder: str) -> Release:
    prefix = conda.environment(cache, name, f"Downloading {name}", name)
    (record,) = prefix.glob(f"conda-meta/{name}-[0-9]*.json")
    return Release(prefix / folder, f"v{record.name.split('-')[-2]}")


def _upstream(cache: Cache, project: str, version: str) -> Release:
    def obtain(target: Path) -> None:
        from bke_operator.sandbox.supply import upstream

        source = upstream.kubernetes if project == "kubernetes" else upstream.containerd
        source(version, target, cache.progress)

    title = f"Downloading {project} {version}"
    return Release(cache.entry(f"{project}-{version}", title, obtain), version)
