"""The offline bundle from which the operator installs the sandbox's hosts."""

import shutil
import tarfile
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from bke_operator.artifacts import Component
from bke_operator.artifacts.bundle import add_file
from bke_operator.sandbox.local.commands import run
from bke_operator.sandbox.supply import images, programs
from bke_operator.sandbox.supply.cache import Cache
from bke_operator.sandbox.supply.upstream import CONTAINERD_PROGRAMS

ARCH = "amd64"
CNI_PLUGINS = ("bridge", "host-local", "loopback", "portmap")


def add_basics(bundle: Path, cache: Cache, *, virtual: bool) -> None:
    """Add what does not depend on the Kubernetes release."""
    runc = programs.runc(cache, virtual=virtual)
    with _adding(bundle, Component.RUNC, runc.version) as path:
        shutil.copy(runc.folder / "runc", path)

    plugins = programs.cni_plugins(cache)
    with _adding(bundle, Component.CNI, plugins.version) as path:
        pack(path, plugins.folder, CNI_PLUGINS)

    with _adding(bundle, Component.IMAGE, "1", "busybox") as path:
        images.write_archive(path, images.BUSYBOX, programs.busybox(cache), ["/bin/sh"])


def add_release(bundle: Path, cache: Cache, version: str, pause: str = "") -> None:
    """Add one release's programs, and a pause image, by default under kubeadm's name for it."""
    containerd = programs.containerd(cache, version)
    with _adding(bundle, Component.CONTAINERD, containerd.version) as path:
        pack(path, containerd.folder, CONTAINERD_PROGRAMS, "bin/")

    release = programs.kubernetes(cache, version)
    for component in (Component.KUBELET, Component.KUBEADM):
        with _adding(bundle, component, f"v{version}") as path:
            shutil.copy(release / component, path)

    pause = pause or pause_image(cache, version)
    with _adding(bundle, Component.IMAGE, pause.rpartition(":")[2], "pause") as path:
        images.write_archive(path, pause, programs.busybox(cache), images.PAUSE_COMMAND)


def add_program(bundle: Path, reference: str, program: Path) -> None:
    """Add an image that holds only this program."""
    with _adding(bundle, Component.IMAGE, "1", program.name) as path:
        images.write_program(path, reference, program)


def pause_image(cache: Cache, version: str) -> str:
    """Return the name under which this release's kubeadm expects the pause image."""
    kubeadm = programs.kubernetes(cache, version) / "kubeadm"
    listing = run([kubeadm, "config", "images", "list", "--kubernetes-version", version])
    return next(image for image in listing.split() if "/pause:" in image)


@contextmanager
def _adding(
    bundle: Path, component: Component, version: str, name: str | None = None
) -> Iterator[Path]:
    """Yield a path to write a file to, which then goes into the bundle.

    `add_file` links where it can. Linked to the cache, a file that a test corrupts on purpose would
    be corrupt for every later sandbox.
    """
    with tempfile.TemporaryDirectory(dir=bundle.parent) as scratch:
        path = Path(scratch, component)
        yield path
        add_file(bundle, path, component, version, ARCH, name)


def pack(path: Path, root: Path, members: Iterable[str], prefix: str = "") -> None:
    with tarfile.open(path, "w", dereference=True) as archive:
        for member in members:
            archive.add(root / member, prefix + member)
