"""Tiny stand-ins for released files, with the real ones' headers and layouts."""

import io
import json
import struct
import tarfile
from collections.abc import Iterable

from tests.support.mirror import Mirror

KUBERNETES = "v1.34.3"
CONTAINERD_PROGRAMS = ("containerd", "containerd-shim-runc-v2", "ctr")


def program(arch: str = "amd64", text: str = "", *, dynamic: bool = False) -> bytes:
    """An ELF file with one segment, which ends where the file does."""
    body = text.encode().ljust(200, b".")
    machine = {"amd64": 62, "arm64": 183}[arch]
    header = struct.pack("<HHIQQQIHHHHHH", 2, machine, 1, 0, 64, 0, 0, 64, 56, 1, 64, 0, 0)
    segment = struct.pack(
        "<IIQQQQQQ", 3 if dynamic else 1, 5, 120, 0, 0, len(body), len(body), 4096
    )
    return b"\x7fELF\x02\x01\x01".ljust(16, b"\0") + header + segment + body


def archive(members: Iterable[tuple[str, bytes | str]], compression: str = "gz") -> bytes:
    """A tar of files, or of symbolic links where the content is a `str`."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=f"w:{compression}") as tar:
        for name, content in members:
            info = tarfile.TarInfo(name)
            if isinstance(content, str):
                info.type, info.linkname = tarfile.SYMTYPE, content
                tar.addfile(info)
            else:
                info.size, info.mode = len(content), 0o755
                tar.addfile(info, io.BytesIO(content))
    return buffer.getvalue()


def containerd_members(arch: str = "amd64", folder: str = "bin/") -> list[tuple[str, bytes]]:
    names = (*CONTAINERD_PROGRAMS, "containerd-stress")
    return [(folder + name, program(arch, name)) for name in names]


def cni(arch: str = "amd64") -> bytes:
    plugins = [(f"./{name}", program(arch, name)) for name in ("bridge", "loopback")]
    return archive([*plugins, ("./LICENSE", b"Apache"), ("./README.md", b"# Plugins")])


def image(*arches: str) -> bytes:
    configs = [json.dumps({"architecture": arch, "rootfs": {}}).encode() for arch in arches]
    blobs = [(f"blobs/sha256/{number}", config) for number, config in enumerate(configs)]
    return archive([*blobs, ("index.json", b"{}")], compression="")


def stock(mirror: Mirror) -> Mirror:
    """Publish the versions that each source defaults to, for both architectures."""
    for arch in ("amd64", "arm64"):
        for name in ("kubelet", "kubeadm"):
            mirror.publish(name, KUBERNETES, arch, program(arch, name))
        mirror.publish("runc", "v1.4.4", arch, program(arch, "runc"))
        for version in ("v2.1.1", "v2.3.7"):
            mirror.publish("containerd", version, arch, archive(containerd_members(arch)))
        for version in ("v1.4.1", "v1.9.1"):
            mirror.publish("cni", version, arch, cni(arch))
    return mirror
