"""An arm64 host's disk, and the files that a bundle needs for that host."""

import tempfile
from pathlib import Path

from bke_operator.artifacts import Component
from bke_operator.artifacts.bundle import add_file
from bke_operator.sandbox.host.machines import Board
from bke_operator.sandbox.supply import images, programs, upstream
from bke_operator.sandbox.supply.bundling import CNI_PLUGINS, pack, pause_image
from bke_operator.sandbox.supply.cache import Cache
from bke_operator.sandbox.supply.debian import Package
from bke_operator.sandbox.supply.upstream import CONTAINERD_PROGRAMS
from tests.support import guests

ARCH = "arm64"
# The Cortex-A72 has no pointer authentication, which is slow to emulate.
BOARD = Board(
    "-machine virt -accel tcg,thread=multi -cpu cortex-a72 -smp 2 -m 2048",
    "console=ttyAMA0",
    "qemu-system-aarch64",
    "qemu-system-arm",
)


def disk(cache: Cache) -> Path:
    return guests.image(cache, "arm64.sh", root="arm64")


def kubernetes(cache: Cache, version: str) -> Path:
    """A folder with kubelet and kubeadm: the official ones, or else built with Go."""

    def obtain(target: Path) -> None:
        upstream.kubernetes(f"v{version}", target, cache.progress, ("kubelet", "kubeadm"), ARCH)

    return cache.entry(f"kubernetes-v{version}-{ARCH}", f"Downloading for {ARCH}", obtain)


def add_to_bundle(bundle: Path, cache: Cache, version: str) -> None:
    for component in (Component.KUBELET, Component.KUBEADM):
        add_file(bundle, kubernetes(cache, version) / component, component, f"v{version}", ARCH)

    exported = disk(cache) / "export"
    runc, containerd, plugins = (
        Package(exported / name) for name in ("runc", "containerd", "containernetworking-plugins")
    )
    add_file(bundle, runc.root / "usr/sbin/runc", Component.RUNC, runc.version, ARCH)

    busybox = exported / "busybox-static/usr/bin/busybox"
    layer = images.busybox_layer(busybox, images.applets(programs.busybox(cache)))
    pause = pause_image(cache, version)

    with tempfile.TemporaryDirectory(dir=bundle.parent) as scratch:
        for component, package, folder, names in (
            (Component.CONTAINERD, containerd, "usr", [f"bin/{x}" for x in CONTAINERD_PROGRAMS]),
            (Component.CNI, plugins, "usr/lib/cni", CNI_PLUGINS),
        ):
            pack(path := Path(scratch, component), package.root / folder, names)
            add_file(bundle, path, component, package.version, ARCH)
        for name, reference in (("busybox", images.BUSYBOX), ("pause", pause)):
            process = {"Cmd": images.PAUSE_COMMAND, "Env": ["PATH=/bin"]}
            images.write_image(path := Path(scratch, name), reference, [layer], process, ARCH)
            add_file(bundle, path, Component.IMAGE, reference.rpartition(":")[2], ARCH, name)
