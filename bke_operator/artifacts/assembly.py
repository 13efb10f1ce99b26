"""Making a bundle from the official releases, with the operator's own downloads and checks."""

import asyncio
import shutil
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from bke_operator.api.cluster import ClusterSpec
from bke_operator.api.errors import Error
from bke_operator.artifacts import inspection
from bke_operator.artifacts.bundle import add_file
from bke_operator.artifacts.model import ALL, ARCHES, Component, Wanted
from bke_operator.artifacts.store import ArtifactStore


@dataclass(frozen=True)
class Contents:
    """What to put into a bundle."""

    spec: ClusterSpec
    """The mirrors, and the versions of all but Kubernetes."""
    kubernetes_versions: Sequence[str]
    arches: Sequence[str] = ARCHES
    images: Sequence[Path] = ()
    static_containerd: bool = False


async def assemble(bundle: Path, contents: Contents, added: Callable[[str], None]) -> None:
    """Add the contents to the bundle, which may exist already, and tell `added` of each file."""
    try:
        images = await asyncio.to_thread(_sort_images, contents)  # before any long download
        bundle.mkdir(parents=True, exist_ok=True)
        # Inside the bundle, so that files are linked into it rather than copied.
        with tempfile.TemporaryDirectory(dir=bundle, prefix=".download-") as scratch:
            await _add_releases(bundle, Path(scratch), contents, added)
            for (name, arch), image in images.items():
                await asyncio.to_thread(_add_image, bundle, Path(scratch), image, arch)
                added(f"image {name} for {arch}")
    except OSError as error:
        raise Error(
            f"cannot use {error.filename or bundle}: {error.strerror}. "
            "Check its permissions and the free space"
        ) from None


async def _add_releases(
    bundle: Path, scratch: Path, contents: Contents, added: Callable[[str], None]
) -> None:
    store = ArtifactStore(scratch, bundle=None)
    for arch in contents.arches:
        components: Sequence[Component] = ALL
        for version in contents.kubernetes_versions:
            wanted = Wanted(
                contents.spec, version, arch, static_containerd=contents.static_containerd
            )
            for file in await store.fetch(wanted, components):
                await asyncio.to_thread(
                    add_file, bundle, file.path, file.component, file.version, arch
                )
                added(f"{file.component} {file.version} for {arch}")
            components = (Component.KUBELET, Component.KUBEADM)  # the rest serves every version


def _sort_images(contents: Contents) -> dict[tuple[str, str], Path]:
    """Return each archive of images, by its name and each architecture that it is for."""
    sorted_images: dict[tuple[str, str], Path] = {}
    for image in contents.images:
        try:
            held = inspection.arches_of_images(image)
        except inspection.Defect as defect:
            raise Error(
                f"{image}: {defect}. Make it with `ctr images export` or `docker save`"
            ) from None
        arches = [arch for arch in contents.arches if not held or arch in held]
        if not arches:
            raise Error(
                f"{image} holds images for {', '.join(sorted(held))} only. "
                f"Export them for {' or '.join(contents.arches)}"
            )
        for arch in arches:
            other = sorted_images.setdefault((image.name, arch), image)
            if other != image:
                raise Error(f"{other} and {image} would replace each other. Rename one")
    return sorted_images


def _add_image(bundle: Path, scratch: Path, image: Path, arch: str) -> None:
    # A link would change with the user's file, and keep `docker save`'s mode 0600.
    copy = scratch / "image"
    copy.unlink(missing_ok=True)
    shutil.copyfile(image, copy)
    add_file(bundle, copy, Component.IMAGE, "", arch, image.name)
