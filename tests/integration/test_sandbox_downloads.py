"""How the sandbox gets the releases that no package source has."""

import asyncio

import pytest

from bke_operator.api.errors import Error
from bke_operator.sandbox.progress import SILENT
from bke_operator.sandbox.supply import upstream
from tests.support.mirror import Mirror
from tests.support.releases import KUBERNETES, containerd_members, program, stock


@pytest.fixture
async def mirror(monkeypatch):
    async with stock(Mirror()).serving() as mirror:
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.setenv("PATH", "")  # no Go
        for project in ("kubernetes", "containerd"):
            monkeypatch.setenv(f"BKE_SANDBOX_{project.upper()}_MIRROR", mirror.mirrors[project])
        yield mirror


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.stat().st_mode & 1}


async def test_kubernetes_comes_from_the_official_downloads(mirror, tmp_path):
    programs = {name: program(text=name) for name in upstream.KUBERNETES_PROGRAMS}
    for name, content in programs.items():
        mirror.publish(name, KUBERNETES, "amd64", content)
    await asyncio.to_thread(upstream.kubernetes, KUBERNETES, tmp_path, SILENT)
    assert contents(tmp_path) == programs


async def test_containerd_does_too(mirror, tmp_path):
    await asyncio.to_thread(upstream.containerd, "v2.3.7", tmp_path, SILENT)
    assert contents(tmp_path) == dict(containerd_members(folder="")[:3])


async def test_without_the_download_and_without_go_both_are_named(mirror, tmp_path):
    with pytest.raises(Error, match=r"does not exist, and building it needs Go"):
        await asyncio.to_thread(upstream.containerd, "v2.3.0", tmp_path, SILENT)


async def test_a_download_that_was_tampered_with_is_not_made_up_for_by_a_build(mirror, tmp_path):
    mirror.content[f"/kubernetes/{KUBERNETES}/bin/linux/amd64/kubelet"] = program(text="other")
    with pytest.raises(Error, match=r"SHA-256.*Check the mirror"):
        await asyncio.to_thread(upstream.kubernetes, KUBERNETES, tmp_path, SILENT)
