"""Which programs a sandbox runs, and where each comes from."""

import platform
from pathlib import Path

from bke_operator.api.errors import Error
from bke_operator.sandbox import conda, debian
from bke_operator.sandbox.cache import Cache


def check_platform() -> None:
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        raise Error(
            f"the sandbox runs on Linux on x86_64, and this is {platform.system()} on "
            f"{platform.machine()}: use a virtual machine, or `install --test-mode` on any cluster"
        )


def kubernetes(cache: Cache, version: str) -> Path:
    """The folder with one release's control plane, kubelet, kubeadm and kubectl."""
    specs = (f"kubernetes-{part}=={version}" for part in ("server", "node", "client"))
    title = f"Downloading Kubernetes {version}"
    return conda.environment(cache, f"kubernetes-{version}", title, *specs) / "bin"


def etcd(cache: Cache) -> Path:
    """Debian's etcd where it can be had, since the watch cache needs 3.5.13 to serve reads."""
    if debian.available():
        return debian.package(cache, "etcd-server", "trixie").root / "usr/bin/etcd"
    return conda.environment(cache, "etcd", "Downloading etcd", "etcd>=3.4.16") / "bin/etcd"


def runc(cache: Cache) -> debian.Package:
    """It boots hosts and runs their Pods. conda-forge's needs a newer libseccomp than theirs."""
    return debian.package(cache, "runc", debian.HOST_SUITE)


def containerd(cache: Cache) -> debian.Package:
    return debian.package(cache, "containerd", "trixie")


def busybox(cache: Cache) -> Path:
    return debian.package(cache, "busybox-static", debian.HOST_SUITE).root / "bin/busybox"


def cni_plugins(cache: Cache) -> Path:
    """The prefix with the CNI plugins, in `lib/cni`."""
    return conda.environment(cache, "cni-plugins", "Downloading the CNI plugins", "cni-plugins")
