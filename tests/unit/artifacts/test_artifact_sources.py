"""Which file is asked of which server. No test here opens a connection."""

import pytest

from bke_operator.api.cluster import ClusterSpec
from bke_operator.artifacts import Component, Wanted, sources
from bke_operator.artifacts.problems import Problem

PROGRAMS = [component for component in Component if component is not Component.IMAGE]
GITHUB = "https://github.com"
REPO = {"domain": "files.example", "ip": "192.0.2.1", "port": "40080"}


def wanted(version="v1.34.3", artifacts=None, **settings):
    spec = {"artifacts": artifacts or {}, "clusterConfig": {"cluster": settings}}
    return Wanted(ClusterSpec.model_validate(spec), version, "arm64", ("bke", "s3cret"))


@pytest.mark.parametrize(
    ("want", "has_bundle", "source"),
    [
        (wanted(), False, "Official"),
        (wanted(httpRepo={"port": "80"}), False, "Official"),
        (wanted(httpRepo=REPO), False, "HttpRepo"),
        (wanted(httpRepo=REPO), True, "Bundle"),
        (wanted(artifacts={"source": "Official"}, httpRepo=REPO), True, "Official"),
    ],
)
def test_the_source_is_the_named_one_else_the_bundle_else_http_repo(want, has_bundle, source):
    assert sources.choose(want.spec, has_bundle) == source


def test_official_files_are_where_their_projects_publish_them():
    kubernetes = "https://dl.k8s.io/release/v1.34.3/bin/linux/arm64"
    runc = f"{GITHUB}/opencontainers/runc/releases/download/v1.4.4/runc"
    containerd = f"{GITHUB}/containerd/containerd/releases/download/v2.3.7/containerd-2.3.7-linux"
    cni = f"{GITHUB}/containernetworking/plugins/releases/download/v1.9.1/cni-plugins-linux"
    remotes = [sources.official(wanted(), component) for component in PROGRAMS]
    assert [(*remote.urls, remote.checksum_url) for remote in remotes] == [
        (f"{kubernetes}/kubelet", f"{kubernetes}/kubelet.sha256"),
        (f"{kubernetes}/kubeadm", f"{kubernetes}/kubeadm.sha256"),
        (f"{runc}.arm64", f"{runc}.sha256sum"),
        (f"{containerd}-arm64.tar.gz", f"{containerd}-arm64.tar.gz.sha256sum"),
        (f"{cni}-arm64-v1.9.1.tgz", f"{cni}-arm64-v1.9.1.tgz.sha256"),
    ]
    assert not any(remote.login for remote in remotes)


def test_http_repo_has_bkes_names_with_the_vendors_suffix():
    want = wanted("v1.34.3-of.1", {"allowUnverified": True}, httpRepo=REPO)
    remotes = [sources.http_repo(want, component) for component in PROGRAMS]
    assert [remote.name for remote in remotes] == [
        "kubelet-v1.34.3-of.1-arm64",
        "kubeadm-v1.34.3-of.1-arm64",
        "runc-arm64",
        "containerd-v2.1.1-linux-arm64.tar.gz",
        "cni-plugins-linux-arm64-v1.4.1.tgz",
    ]
    assert remotes[2].urls == (
        "http://192.0.2.1:40080/files/runc-arm64",
        "http://files.example:40080/files/runc-arm64",
    )
    assert "s3cret" not in repr((want, remotes))


def test_a_prefix_replaces_the_files_folder():
    repo = {"ip": "2001:db8::1", "prefix": "/a/b/"}
    want = wanted(artifacts={"allowUnverified": True}, httpRepo=repo)
    assert sources.http_repo(want, Component.RUNC).urls == ("http://[2001:db8::1]/a/b/runc-arm64",)


@pytest.mark.parametrize(
    ("given", "used"), [("", "v2.3.7"), ("v0.0.0", "v2.3.7"), ("1.7.28", "v1.7.28")]
)
def test_containerd_has_a_default_version(given, used):
    assert sources.official(wanted(containerdVersion=given), Component.CONTAINERD).version == used


def test_a_vendors_version_is_not_silently_replaced_by_the_official_one():
    with pytest.raises(Problem) as raised:
        sources.official(wanted("v1.34.3-of.1"), Component.KUBELET)
    assert "vendor's build" in raised.value.cause
    assert "kubernetesVersion to v1.34.3 " in raised.value.remedy


def test_a_release_candidate_is_official_and_a_mirror_may_have_a_vendors_version():
    assert "/v1.35.0-rc.1/" in sources.official(wanted("v1.35.0-rc.1"), Component.KUBELET).urls[0]
    want = wanted("v1.34.3-of.1", {"mirrors": {"kubernetes": "https://m.example/k8s/"}})
    assert sources.official(want, Component.KUBELET).urls == (
        "https://m.example/k8s/v1.34.3-of.1/bin/linux/arm64/kubelet",
    )


@pytest.mark.parametrize("version", ["", "latest", "v1.34.3/../../x", "v1.34.3?x"])
def test_only_a_version_becomes_part_of_a_url(version):
    with pytest.raises(Problem, match="is not a version"):
        sources.official(wanted(version), Component.KUBELET)
