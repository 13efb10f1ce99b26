"""The operator's image, built from the real Dockerfile where no registry is in reach."""

import shutil
import sys
import tomllib
from importlib.util import find_spec
from pathlib import Path

from bke_operator.sandbox import debian
from bke_operator.sandbox.cache import Cache, fingerprint
from bke_operator.sandbox.commands import tool
from tests.support.kube import Word, capture

IMAGE = "sandbox.test/bke-operator:e2e"
ROOT = Path(__file__).parents[2]

_BASE, _PLAIN = "localhost/base", "localhost/bke-operator"
_WITH_BUNDLE = f"FROM {_PLAIN}\nCOPY --chown=65532 . /bundle\n"  # as docs/install.md has it
_PIP_CONFIG = "[global]\nno-index = true\nfind-links = /mnt\n"


def build_archive(scratch: Path, bundle: Path) -> Path:
    """An archive for `ctr images import` that holds IMAGE: the operator, with a bundle."""
    storage, archive = scratch / "storage", scratch / "image.tar"

    def buildah(*args: Word) -> str:
        # Its mounts end with it, and it has no network.
        alone = (tool("unshare", "util-linux"), "--mount", "--net", tool("buildah", "buildah"))
        where = (f"--root={storage}/root", f"--runroot={storage}/run", "--storage-driver=overlay")
        environment = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "TMPDIR": str(scratch)}
        return capture([*alone, *where, *args], env=environment).stdout.strip()

    def build(tag: str, *args: Word) -> None:
        buildah("bud", "--isolation=chroot", "--pull-never", f"--tag={tag}", *args)

    cache = Cache.default()
    try:
        # What a Python image has: the hosts' Debian brings the interpreter, and we add pip.
        base = buildah("from", "scratch")
        (scratch / "unneeded").write_text("usr/share\nusr/sbin\nusr/lib/systemd\nvar\n")
        system = debian.host_image(cache)
        only = (f"--contextdir={system}", f"--ignorefile={scratch / 'unneeded'}")
        buildah("add", *only, base, system, "/")
        buildah(
            "add", base, Path(find_spec("pip").origin).parent, "/usr/lib/python3/dist-packages/pip"
        )
        (scratch / "pip.conf").write_text(_PIP_CONFIG)
        buildah("add", base, scratch / "pip.conf", "/etc/pip.conf")
        buildah("commit", "--rm", base, _BASE)

        build(_PLAIN, f"--build-arg=BASE={_BASE}", f"--volume={_wheels(cache)}:/mnt:ro", ROOT)
        (scratch / "Dockerfile").write_text(_WITH_BUNDLE)
        build(IMAGE, f"--file={scratch / 'Dockerfile'}", bundle)
        buildah("push", IMAGE, f"docker-archive:{archive}:{IMAGE}")
    finally:
        shutil.rmtree(storage, ignore_errors=True)
    return archive


def _wheels(cache: Cache) -> Path:
    """What pip would download during the build."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    wanted = [*project["project"]["dependencies"], *project["build-system"]["requires"]]
    constraints = ROOT / "constraints.txt"

    def download(folder: Path) -> None:
        target = ("--python-version=3.11", "--only-binary=:all:", f"--dest={folder}")
        capture([sys.executable, "-m", "pip", "download", *target, "-c", constraints, *wanted])

    return cache.entry(f"wheels-{fingerprint(constraints, *wanted)}", "Fetching wheels", download)
