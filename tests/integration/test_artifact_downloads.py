"""The store against a real HTTP server on loopback, well-behaved and not."""

import asyncio
import base64
import os
import shutil
import socket
import tracemalloc
from dataclasses import replace

import pytest
from aiohttp import web

from bke_operator.api.cluster import ClusterSpec
from bke_operator.api.errors import Failure
from bke_operator.api.states import Reason
from bke_operator.artifacts import ArtifactStore, Component, Wanted, inspection
from bke_operator.artifacts.download import Limits
from tests.support.mirror import Mirror
from tests.support.releases import KUBERNETES, archive, containerd_members, program, stock

KUBELET = [Component.KUBELET]
KUBELET_PATH = f"/kubernetes/{KUBERNETES}/bin/linux/amd64/kubelet"
REPO_KUBELET = f"kubelet-{KUBERNETES}-amd64"
CONTENT = program(text="kubelet")


@pytest.fixture(autouse=True)
def no_ambient_proxy(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture
async def mirror():
    async with stock(Mirror()).serving() as mirror:
        yield mirror


@pytest.fixture
def refusing_address():
    with socket.socket() as bound:  # and not listening
        bound.bind(("127.0.0.1", 0))
        yield "{}:{}".format(*bound.getsockname())


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


@pytest.fixture
def store(cache):
    return ArtifactStore(cache, None)


def official(mirror, arch="amd64", base=None):
    mirrors = dict.fromkeys(mirror.mirrors, base) if base else mirror.mirrors
    return Wanted(ClusterSpec.model_validate({"artifacts": {"mirrors": mirrors}}), KUBERNETES, arch)


def http_repo(repo, **artifacts):
    spec = {"artifacts": artifacts, "clusterConfig": {"cluster": {"httpRepo": repo}}}
    return Wanted(ClusterSpec.model_validate(spec), KUBERNETES, "amd64")


def kept(cache):
    return [path for path in cache.rglob("*") if path.is_file()]


async def failure(store, wanted, components=KUBELET):
    with pytest.raises(Failure) as raised:
        await store.fetch(wanted, components)
    return raised.value.reason, str(raised.value)


def redirect_to(url):
    async def redirect(request):
        return web.Response(status=302, headers={"Location": url})

    return redirect


def streaming(chunks, pause=0.0, length=None):
    async def stream(request):
        response = web.StreamResponse()
        response.content_length = length
        await response.prepare(request)
        for chunk in chunks:
            await response.write(chunk)
            await asyncio.sleep(pause)
        if length:
            request.transport.close()
        return response

    return stream


@pytest.mark.parametrize("arch", ["amd64", "arm64"])
async def test_official_files_are_fetched_for_the_hosts_architecture(store, mirror, arch):
    artifacts = await store.fetch(official(mirror, arch))
    assert [(each.component, each.version) for each in artifacts] == [
        ("kubelet", KUBERNETES),
        ("kubeadm", KUBERNETES),
        ("runc", "v1.4.4"),
        ("containerd", "v2.3.7"),
        ("cni", "v1.9.1"),
    ]
    assert artifacts[2].path.read_bytes() == program(arch, "runc")


async def test_a_host_with_an_old_glibc_gets_the_static_containerd(store, mirror):
    static = archive(containerd_members(folder="./bin/"))
    mirror.publish("containerd-static", "v2.3.7", "amd64", static)
    wanted = replace(official(mirror), static_containerd=True)
    (containerd,) = await store.fetch(wanted, [Component.CONTAINERD])
    assert containerd.path.read_bytes() == static


async def test_fifty_hosts_cost_one_download_of_each_file(store, mirror):
    results = await asyncio.gather(*(store.fetch(official(mirror)) for _ in range(50)))
    assert len(set(results)) == 1
    assert list(mirror.requests.values()) == [1] * 10


async def test_a_cancelled_waiter_does_not_cancel_the_others(store, mirror):
    asked, go_on = asyncio.Event(), asyncio.Event()

    async def slowly(request):
        asked.set()
        await go_on.wait()
        return web.Response(body=CONTENT)

    mirror.content[KUBELET_PATH] = slowly
    first, second = (asyncio.create_task(store.fetch(official(mirror), KUBELET)) for _ in range(2))
    await asked.wait()
    first.cancel()
    await asyncio.wait([first])
    go_on.set()
    assert (await second)[0].path.read_bytes() == CONTENT
    assert mirror.requests[KUBELET_PATH] == 1


async def test_a_warm_fetch_asks_no_server_and_reads_no_file(store, mirror, monkeypatch):
    cold = await store.fetch(official(mirror))
    mirror.requests.clear()
    monkeypatch.delattr(inspection, "examine")
    assert await store.fetch(official(mirror)) == cold
    assert not mirror.requests


async def test_a_restarted_operator_uses_its_cache_without_the_server(store, mirror, cache):
    pinned = http_repo(mirror.http_repo, sha256=mirror.digests)
    before = await store.fetch(official(mirror)), await store.fetch(pinned)
    mirror.content.clear()
    restarted = ArtifactStore(cache, None)
    assert (await restarted.fetch(official(mirror)), await restarted.fetch(pinned)) == before


async def test_a_damaged_or_deleted_cache_is_filled_again(store, mirror, cache):
    (kubelet,) = await store.fetch(official(mirror), KUBELET)
    for damage in (lambda: kubelet.path.write_bytes(b"rot"), lambda: shutil.rmtree(cache)):
        damage()
        assert (await store.fetch(official(mirror), KUBELET))[0].path.read_bytes() == CONTENT


async def test_what_a_killed_operator_left_is_cleared(store, mirror, cache):
    (cache / "drafts").mkdir(parents=True)
    (left := cache / "drafts/half").touch()
    os.utime(left, (0, 0))
    await store.fetch(official(mirror), KUBELET)
    assert not left.exists()


async def test_a_large_file_is_not_held_in_memory(store, mirror):
    chunks = [CONTENT, *[bytes(1 << 20)] * 48]
    mirror.content[f"/files/{REPO_KUBELET}"] = streaming(chunks)
    tracemalloc.start()
    try:
        (kubelet,) = await store.fetch(http_repo(mirror.http_repo, allowUnverified=True), KUBELET)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert kubelet.size > 48 << 20
    assert peak < 16 << 20


@pytest.mark.parametrize(
    ("answer", "reason", "words"),
    [
        (CONTENT[:100], Reason.ARTIFACT_CORRUPT, "got 100 bytes"),
        (b"<html>Please log in</html>", Reason.ARTIFACT_CORRUPT, "got a web page"),
        (streaming([CONTENT[:100]], length=320), Reason.ARTIFACT_UNAVAILABLE, "broke off"),
        (streaming([CONTENT] * 100), Reason.ARTIFACT_CORRUPT, "larger than the limit"),
        (redirect_to(KUBELET_PATH), Reason.ARTIFACT_UNAVAILABLE, "redirects without end"),
        (None, Reason.ARTIFACT_UNAVAILABLE, f"{KUBELET_PATH} does not exist"),
    ],
    ids=["short", "web page", "broken off", "too large", "loop", "missing"],
)
async def test_a_bad_download_is_named_not_kept_and_tried_anew(
    cache, mirror, answer, reason, words
):
    store = ArtifactStore(cache, None, Limits(max_bytes=10_000))
    mirror.content[KUBELET_PATH] = answer
    got, message = await failure(store, official(mirror))
    assert got is reason
    assert message.startswith("kubelet: ") and words in message
    assert not kept(cache)
    mirror.content[KUBELET_PATH] = CONTENT
    assert await store.fetch(official(mirror), KUBELET)


@pytest.mark.parametrize(
    ("limits", "pause", "words"),
    [
        (Limits(silence_seconds=0.2), 60, "sent nothing for 0.2 s"),
        (Limits(total_seconds=0.2), 0.01, "did not finish within 0.2 s"),
    ],
)
async def test_a_slow_server_is_given_up(cache, mirror, limits, pause, words):
    mirror.content[KUBELET_PATH] = streaming([b"x"] * 10_000, pause)
    assert words in (await failure(ArtifactStore(cache, None, limits), official(mirror)))[1]
    assert not kept(cache)


async def test_the_right_checksum_does_not_excuse_the_wrong_architecture(store, mirror, cache):
    mirror.publish("kubelet", KUBERNETES, "amd64", program("arm64"))
    reason, message = await failure(store, official(mirror))
    assert reason is Reason.ARTIFACT_CORRUPT and "built for arm64, not amd64" in message
    assert not kept(cache)


async def test_a_checksum_file_without_the_digest_stops_the_download(store, mirror):
    mirror.content[f"{KUBELET_PATH}.sha256"] = b"a" * 64 + b"  kubectl\n"
    assert (await failure(store, official(mirror)))[0] is Reason.ARTIFACT_UNVERIFIED
    assert not mirror.requests[KUBELET_PATH]


async def test_an_archive_served_as_gzip_encoded_keeps_its_bytes(store, mirror):
    path = "/cni/v1.9.1/cni-plugins-linux-amd64-v1.9.1.tgz"
    body = mirror.content[path]

    async def encoded(request):
        return web.Response(body=body, headers={"Content-Encoding": "gzip"})

    mirror.content[path] = encoded
    assert (await store.fetch(official(mirror), [Component.CNI]))[0].path.read_bytes() == body


async def test_an_unreachable_server_is_one_finding_for_all_files(store, mirror, refusing_address):
    wanted = official(mirror, base=f"http://bke:s3cret@{refusing_address}")
    reason, message = await failure(store, wanted, list(Component))
    assert reason is Reason.ARTIFACT_UNAVAILABLE
    assert message.startswith("kubelet, kubeadm, runc.amd64, containerd-2.3.7")
    assert message.count(f"http://{refusing_address} cannot be reached (Connection refused)") == 1
    assert "s3cret" not in message


@pytest.mark.parametrize("base", ["ftp://127.0.0.1", "http://bke:s3/cret@127.0.0.1", "/k8s"])
async def test_a_mirror_that_is_no_http_url_is_named(store, mirror, base):
    _, message = await failure(store, official(mirror, base=base))
    assert "not a usable http or https URL" in message and "cret" not in message


async def test_a_cache_that_cannot_be_written_is_named(store, mirror, cache):
    cache.touch()
    assert f"cannot use the cache in {cache}" in (await failure(store, official(mirror)))[1]


async def test_the_proxy_of_the_environment_is_used(store, mirror, refusing_address, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", mirror.url)  # it answers by path, whichever the host
    assert await store.fetch(
        official(mirror, base=f"http://{refusing_address}/kubernetes"), KUBELET
    )

    monkeypatch.setenv("HTTP_PROXY", f"http://bke:s3cret@{refusing_address}")
    _, message = await failure(store, official(mirror))
    assert f"behind the proxy {refusing_address}" in message and "s3cret" not in message


@pytest.mark.parametrize(
    ("no_proxy", "direct"),
    [
        ("127.0.0.1", True),
        ("example.com, fd00::/8 ,127.0.0.0/8", True),
        ("127.0.0.9/24", True),
        ("127.0.1.0/24,not/a/network", False),
    ],
)
async def test_no_proxy_takes_networks_too(
    store, mirror, refusing_address, monkeypatch, no_proxy, direct
):
    monkeypatch.setenv("HTTP_PROXY", f"http://bke:s3cret@{refusing_address}")
    monkeypatch.setenv("NO_PROXY", no_proxy)
    if direct:
        assert await store.fetch(official(mirror), KUBELET)
    else:
        assert "behind the proxy" in (await failure(store, official(mirror)))[1]


async def test_http_repo_is_not_asked_until_every_file_has_a_digest(store, mirror):
    digests = {REPO_KUBELET: mirror.digests[REPO_KUBELET], "runc-amd64": "abc"}
    wanted = http_repo(mirror.http_repo, sha256=digests)
    reason, message = await failure(store, wanted, list(Component))
    assert reason is Reason.ARTIFACT_UNVERIFIED
    for words in ("kubeadm-v1.34.3-amd64", "containerd-v2.1.1", "cni-plugins", "allowUnverified"):
        assert words in message
    assert "runc-amd64: the digest" in message and REPO_KUBELET not in message
    assert not mirror.requests


async def test_a_digest_holds_even_when_unverified_files_are_allowed(store, mirror):
    assert len(await store.fetch(http_repo(mirror.http_repo, allowUnverified=True))) == 5
    wanted = http_repo(mirror.http_repo, allowUnverified=True, sha256={REPO_KUBELET: "0" * 64})
    assert (await failure(store, wanted))[0] is Reason.ARTIFACT_CORRUPT


async def test_a_missing_kubeadm_is_named_with_where_to_get_it(store, mirror):
    del mirror.content[f"/files/kubeadm-{KUBERNETES}-amd64"]
    wanted = http_repo(mirror.http_repo, sha256=mirror.digests)
    reason, message = await failure(store, wanted, list(Component))
    assert reason is Reason.ARTIFACT_UNAVAILABLE
    assert "BKE does not use kubeadm" in message
    assert f"{KUBERNETES}/bin/linux/amd64/kubeadm there as kubeadm-{KUBERNETES}-amd64" in message


async def test_http_repos_domain_is_tried_when_its_address_fails(store, mirror):
    repo = {"ip": "127.0.0.2", "domain": "localhost", "port": mirror.port}
    assert await store.fetch(http_repo(repo, allowUnverified=True), KUBELET)
    del mirror.content["/files/runc-amd64"]
    _, message = await failure(store, http_repo(repo, allowUnverified=True), [Component.RUNC])
    assert "does not exist" in message


async def test_the_login_reaches_http_repo_and_not_where_it_redirects(store, mirror):
    seen = []

    async def guarded(request):
        if (
            request.headers.get("Authorization")
            != f"Basic {base64.b64encode(b'bke:right').decode()}"
        ):
            return web.Response(status=401)
        return await redirect_to(f"{elsewhere.url}/blob")(request)

    async def blob(request):
        seen.append(request.headers.get("Authorization"))
        return web.Response(body=CONTENT)

    async with Mirror().serving() as elsewhere:
        mirror.content[f"/files/{REPO_KUBELET}"], elsewhere.content["/blob"] = guarded, blob
        wanted = http_repo(mirror.http_repo, sha256=mirror.digests)
        _, message = await failure(store, replace(wanted, repo_login=("bke", "wr0ng")))
        assert "status 401" in message and "login" in message and "wr0ng" not in message
        assert await store.fetch(replace(wanted, repo_login=("bke", "right")), KUBELET)
    assert seen == [None]
