"""Container images made from a static busybox, since hosts can reach no registry."""

import hashlib
import io
import json
import tarfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from bke_operator.sandbox.local.commands import run

KUBE_PROXY = "sandbox.test/kube-proxy:1"
BUSYBOX = "sandbox.test/busybox:1"
# As a Pod's first process, a command ends on SIGTERM only if it handles the signal.
PAUSE_COMMAND = ("/bin/sh", "-c", "trap 'exit 0' INT TERM; sleep 2147483647 & wait")
MEDIA = "application/vnd.oci.image"


def write_archive(path: Path, reference: str, busybox: Path, command: Sequence[str]) -> None:
    layer = busybox_layer(busybox, applets(busybox))
    write_image(path, reference, [layer], {"Cmd": command, "Env": ["PATH=/bin"]})


def write_program(path: Path, reference: str, program: Path) -> None:
    """Write an image with one program at its top. Its Pod mounts the host's /usr for the rest."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as layer:
        _add_files(layer, {program.name: program.read_bytes()}, 0o755)
        for name in ("bin", "sbin", "lib", "lib64"):
            link = tarfile.TarInfo(name)
            link.type, link.linkname = tarfile.SYMTYPE, f"usr/{name}"
            layer.addfile(link)
    write_image(path, reference, [buffer.getvalue()], {"Env": ["PATH=/usr/sbin:/usr/bin"]})


def write_image(
    path: Path,
    reference: str,
    tarballs: Sequence[bytes],
    process: Mapping[str, Any],
    arch: str = "amd64",
) -> None:
    """Write an OCI archive that `ctr images import` loads under the name `reference`."""
    files: dict[str, bytes] = {"oci-layout": _json({"imageLayoutVersion": "1.0.0"})}

    def add(kind: str, content: bytes) -> dict[str, Any]:
        digest = hashlib.sha256(content).hexdigest()
        files[f"blobs/sha256/{digest}"] = content
        return {"mediaType": f"{MEDIA}.{kind}", "digest": f"sha256:{digest}", "size": len(content)}

    layers = [add("layer.v1.tar", tarball) for tarball in tarballs]
    config = {
        "architecture": arch,
        "os": "linux",
        "config": process,
        "rootfs": {"type": "layers", "diff_ids": [layer["digest"] for layer in layers]},
    }
    manifest = {
        "schemaVersion": 2,
        "mediaType": f"{MEDIA}.manifest.v1+json",
        "config": add("config.v1+json", _json(config)),
        "layers": layers,
    }
    entry = add("manifest.v1+json", _json(manifest))
    entry["annotations"] = {"io.containerd.image.name": reference}
    files["index.json"] = _json({"schemaVersion": 2, "manifests": [entry]})
    with tarfile.open(path, "w") as archive:
        _add_files(archive, files, 0o644)


def applets(busybox: Path) -> list[str]:
    return sorted(set(run([busybox, "--list"]).split()) - {"busybox"})


def busybox_layer(busybox: Path, links: Sequence[str]) -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as layer:
        for name, mode in (("bin", 0o755), ("tmp", 0o1777)):
            folder = tarfile.TarInfo(name)
            folder.type, folder.mode = tarfile.DIRTYPE, mode
            layer.addfile(folder)
        _add_files(layer, {"bin/busybox": busybox.read_bytes()}, 0o755)
        for applet in links:
            link = tarfile.TarInfo(f"bin/{applet}")
            link.type, link.linkname = tarfile.SYMTYPE, "busybox"
            layer.addfile(link)
    return buffer.getvalue()


def _add_files(archive: tarfile.TarFile, files: Mapping[str, bytes], mode: int) -> None:
    for name, content in files.items():
        member = tarfile.TarInfo(name)
        member.size, member.mode = len(content), mode
        archive.addfile(member, io.BytesIO(content))


def _json(value: object) -> bytes:
    return json.dumps(value).encode()
