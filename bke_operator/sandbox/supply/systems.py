"""The systems that hosts start from: a root folder for containers, a disk for virtual machines."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from bke_operator.sandbox.local.commands import FILES, run, tool
from bke_operator.sandbox.supply import debian
from bke_operator.sandbox.supply.cache import Cache, fingerprint

DISK_SIZE = "20G"  # sparse

_BASE = (
    *("systemd", "systemd-sysv", "dbus", "openssh-server"),
    *("iproute2", "iptables", "kmod", "libseccomp2", "procps"),
    "zstd",  # which an installed Debian has, for its initramfs
    "sudo",
)
CONTAINER_PACKAGES = (
    *_BASE,
    *("tcsh", "libfaketime"),  # for tests of odd logins and wrong clocks
    *("curl", "python3"),  # for the benchmark's baselines; the operator uses neither
)
MACHINE_PACKAGES = (*_BASE, "nftables", "udev", "initramfs-tools", "linux-image-cloud-amd64")


def container_root(cache: Cache) -> Path:
    return _root(cache, "container", debian.OLD_STABLE, CONTAINER_PACKAGES)


def machine_root(cache: Cache) -> Path:
    return _root(cache, "machine", debian.STABLE, MACHINE_PACKAGES)


def machine_image(cache: Cache) -> Path:
    root = machine_root(cache)
    title = "Writing the hosts' disk"
    return cache.entry(f"disk-{root.name}", title, lambda target: pack_machine(root, target))


def pack_machine(root: Path, target: Path) -> None:
    """Write the `kernel`, `initrd` and `disk` that QEMU boots into the folder `target`."""
    shutil.copy(root / "vmlinuz", target / "kernel")
    shutil.copy(root / "initrd.img", target / "initrd")
    run([tool("mkfs.ext4", "e2fsprogs"), "-q", "-d", root, target / "disk", DISK_SIZE])


def _root(cache: Cache, kind: str, suite: str, packages: Sequence[str]) -> Path:
    system = debian.bootstrap(cache, suite, packages)
    scripts = [FILES / "prepare.sh", *sorted((FILES / kind).iterdir())]

    def build(target: Path) -> None:
        run(["cp", "--archive", f"{system}/.", target])
        (scratch := target / "tmp/sandbox").mkdir()
        for script in scripts:
            shutil.copy(script, scratch)
        run([tool("chroot", "coreutils"), target, "/bin/sh", "/tmp/sandbox/prepare.sh"])
        shutil.rmtree(scratch)

    name = f"{kind}-{fingerprint(system.name, *scripts)}"
    return cache.entry(name, "Preparing the hosts' system", build)
