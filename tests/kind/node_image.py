"""A node image for kind, made from a sandbox host's system, for where no registry is in reach."""

import shutil
import subprocess
from pathlib import Path

from bke_operator.sandbox.host import shielding
from bke_operator.sandbox.settings import DEFAULT_VERSION
from bke_operator.sandbox.supply import images, programs, systems
from bke_operator.sandbox.supply.cache import Cache, fingerprint
from tests.support.dns import coredns
from tests.support.kube import capture

FILES = Path(__file__).with_name("node")
ETCD_TAG = "3.5.16-0"  # kubeadm chooses etcd's flags by it

# What the programs in the images need of Debian: the C library, and iptables for kube-proxy.
_LIBRARIES = ("ld-", "libc.", "libdl", "libm.", "libpthread", "libresolv", "librt")
_FIREWALL = ("libip", "libmnl", "libnetfilter", "libnf", "libxtables", "xtables")
_BASE = (
    *("lib", "lib64", "usr/lib64", "etc/protocols", "etc/alternatives/ip*", "usr/sbin/*tables*"),
    *(f"usr/lib/x86_64-linux-gnu/{start}*" for start in _LIBRARIES + _FIREWALL),
)


def root(cache: Cache) -> Path:
    """The node's files. The images of kubeadm's Pods are in `kind/images`, by program."""
    system = systems.container_root(cache)
    files = sorted(filter(Path.is_file, FILES.rglob("*")))
    name = f"kind-node-{fingerprint(system.name, DEFAULT_VERSION, Path(__file__), *files)}"
    return cache.entry(name, "Building kind's node", lambda target: _build(cache, system, target))


def _build(cache: Cache, system: Path, root: Path) -> None:
    release = programs.kubernetes(cache, DEFAULT_VERSION)
    capture(["cp", "--archive", f"{system}/.", root])
    capture(["cp", "--recursive", f"{FILES}/.", root])
    for folder in ("etc/kubernetes/manifests", "kind/images", "opt/cni/bin"):
        (root / folder).mkdir(parents=True)
    (root / "kind/version").write_text(f"v{DEFAULT_VERSION}")
    for program in (
        *programs.containerd(cache, DEFAULT_VERSION).folder.iterdir(),
        programs.runc(cache).folder / "runc",
        *(release / name for name in ("kubelet", "kubeadm", "kubectl")),
    ):
        shutil.copy(program, root / "usr/local/bin")
    for plugin in ("ptp", "host-local", "loopback"):
        shutil.copy(programs.cni_plugins(cache).folder / plugin, root / "opt/cni/bin")
    capture(["chroot", root, "systemctl", "enable", "containerd", "kubelet"])
    _write_images(cache, system, root / "kind/images")


def _write_images(cache: Cache, system: Path, folder: Path) -> None:
    """Under the names that kubeadm looks for."""
    release = programs.kubernetes(cache, DEFAULT_VERSION)
    elsewhere = {
        "etcd": programs.etcd(cache),
        "coredns": coredns(cache),
    }
    base = _tar(system, *(path.relative_to(system) for each in _BASE for path in system.glob(each)))
    listing = ("config", "images", "list", f"--kubernetes-version={DEFAULT_VERSION}")
    for image in capture([release / "kubeadm", *listing]).stdout.split():
        repository = image.rpartition(":")[0]
        name = repository.rpartition("/")[2]
        if name == "pause":
            busybox = programs.busybox(cache)
            for file, reference in (("pause", image), ("our-pause", "sandbox.test/pause:1")):
                images.write_archive(folder / file, reference, busybox, images.PAUSE_COMMAND)
            continue
        program = elsewhere.get(name, release / name)
        layer = _tar(program.parent, "--dereference", "--transform=s,^,usr/local/bin/,", name)
        process = {"Entrypoint": [name], "Env": [f"PATH={shielding.PATH}"]}
        reference = f"{repository}:{ETCD_TAG}" if name == "etcd" else image
        images.write_image(folder / name, reference, [base, layer], process)


def _tar(folder: Path, *words: str | Path) -> bytes:
    return subprocess.run(["tar", "-cC", folder, *words], check=True, capture_output=True).stdout
