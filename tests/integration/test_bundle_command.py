"""`bke-operator bundle`, run as a person runs it, against mirrors on loopback."""

import asyncio
import json
import os
import ssl
import sys
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path

import pytest
from aiohttp import web
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from bke_operator.api.cluster import ClusterSpec
from bke_operator.api.errors import Error
from bke_operator.artifacts import ArtifactStore, Component, Wanted
from bke_operator.artifacts.assembly import Contents, assemble
from bke_operator.artifacts.bundle import read_index
from tests.support.mirror import Mirror
from tests.support.releases import KUBERNETES, cni, image, program, stock


@pytest.fixture
async def mirror(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    async with stock(Mirror()).serving() as mirror:
        yield mirror


@pytest.fixture
def certificate(tmp_path):
    """A self-signed certificate for loopback, and its key, in one file."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=mirror")
    address = x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now, now + timedelta(1))
    signed = builder.add_extension(address, critical=False).sign(key, hashes.SHA256())
    pem, path = serialization.Encoding.PEM, tmp_path / "mirror.pem"
    private = key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    path.write_bytes(signed.public_bytes(pem) + private)
    return path


async def python(*arguments):
    return await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", *map(str, arguments)),
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
        cwd=Path(__file__).parents[2],
    )


async def run_bundle(mirror, *arguments):
    flags = [f"--{name}-mirror={url}" for name, url in mirror.mirrors.items()]
    process = await python("bke_operator", "bundle", *arguments, *flags)
    output, _ = await process.communicate()
    return process.returncode, output.decode()


async def test_a_bundle_serves_both_architectures_and_several_versions(mirror, tmp_path):
    for arch in ("amd64", "arm64"):
        for name in ("kubelet", "kubeadm"):
            mirror.publish(name, "v1.33.4", arch, program(arch, f"old {name}"))
    (both := tmp_path / "pause.tar").write_bytes(image("amd64", "arm64"))
    (one := tmp_path / "calico.tar").write_bytes(image("arm64"))
    versions = (f"--kubernetes-version={version}" for version in ("v1.33.4", KUBERNETES))
    folder = tmp_path / "bundle"

    code, output = await run_bundle(mirror, folder, *versions, "--image", both, "--image", one)

    assert code == 0, output
    assert len(list(folder.iterdir())) == len(read_index(folder)) + 1
    mirror.content.clear()
    one.write_bytes(b"the user's file is the user's to overwrite")
    store = ArtifactStore(tmp_path / "cache", folder.rename(tmp_path / "moved"))
    for version, arch, images in (("v1.33.4", "amd64", 1), (KUBERNETES, "arm64", 2)):
        artifacts = await store.fetch(Wanted(ClusterSpec(), version, arch))
        assert len(artifacts) == 5 + images
        assert artifacts[0].version == version


async def test_a_corrupt_download_fails_the_command_and_leaves_no_file(mirror, tmp_path):
    mirror.content["/runc/v1.4.4/runc.arm64"] = b"<html>Blocked</html>"
    code, output = await run_bundle(
        mirror, tmp_path, "--kubernetes-version", KUBERNETES, "--arch=arm64"
    )
    assert code == 1
    assert output.startswith("error: runc.arm64: got a web page")
    assert not list(tmp_path.iterdir())


async def test_https_needs_a_trusted_certificate_all_the_way(mirror, certificate, monkeypatch):
    async def to_plain_http(request):
        return web.Response(status=302, headers={"Location": mirror.url + request.path})

    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate)
    arguments = (certificate.parent / "bundle", "--kubernetes-version", KUBERNETES)
    async with stock(Mirror(tls)).serving() as secure:
        _, output = await run_bundle(secure, *arguments)
        assert "not trusted" in output and "SSL_CERT_FILE" in output

        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        secure.content["/runc/v1.4.4/runc.arm64"] = to_plain_http
        _, output = await run_bundle(secure, *arguments)
    assert "Added runc v1.4.4 for amd64" in output
    assert f"runc.arm64: {secure.url} redirects from HTTPS to plain HTTP" in output


@pytest.mark.parametrize(
    ("contents", "words"),
    [
        ([cni()], "not an archive of images"),
        ([image("s390x")], "for s390x only"),
        ([image("amd64")] * 2, "would replace each other"),
    ],
    ids=["no image", "other architecture", "same name"],
)
async def test_a_bad_image_is_refused_before_any_download(mirror, tmp_path, contents, words):
    images = [tmp_path / str(number) / "image.tar" for number in range(len(contents))]
    for path, content in zip(images, contents, strict=True):
        path.parent.mkdir()
        path.write_bytes(content)
    spec = ClusterSpec.model_validate({"artifacts": {"mirrors": mirror.mirrors}})
    with pytest.raises(Error, match=words):
        await assemble(tmp_path / "bundle", Contents(spec, [KUBERNETES], images=images), print)
    assert not mirror.requests


async def test_the_test_mirror_serves_a_bundle_in_both_layouts(mirror, tmp_path):
    spec = ClusterSpec.model_validate({"artifacts": {"mirrors": mirror.mirrors}})
    await assemble(tmp_path / "bundle", Contents(spec, [KUBERNETES], ["amd64"]), print)
    server = await python("tests.support.mirror", "--bundle", tmp_path / "bundle")
    try:
        ways = json.loads(await server.stdout.readline())
        artifacts = {key: ways[key] for key in ("mirrors", "sha256")}
        settings = {
            "httpRepo": ways["httpRepo"],
            "containerdVersion": ways["versions"]["containerd"],
        }
        for source in ("Official", "HttpRepo"):
            spec = {
                "artifacts": {**artifacts, "source": source, "cniVersion": ways["versions"]["cni"]},
                "clusterConfig": {"cluster": settings},
            }
            wanted = Wanted(ClusterSpec.model_validate(spec), KUBERNETES, "amd64")
            fetched = await ArtifactStore(tmp_path / source, None).fetch(wanted)
            assert {each.component for each in fetched} == set(Component) - {Component.IMAGE}
    finally:
        server.terminate()
        await server.wait()
