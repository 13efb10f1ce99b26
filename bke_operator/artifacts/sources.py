"""Which file of which source a component is. Nothing here reads a disk or a network."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from bke_operator.api import versions
from bke_operator.api.cluster import ClusterSpec
from bke_operator.api.states import Reason
from bke_operator.artifacts.bundle import Entry
from bke_operator.artifacts.model import Component, Wanted
from bke_operator.artifacts.problems import Problem

KUBERNETES_RELEASES = "https://dl.k8s.io/release"
CONTAINERD_RELEASES = "https://github.com/containerd/containerd/releases/download"
RUNC_RELEASES = "https://github.com/opencontainers/runc/releases/download"
CNI_RELEASES = "https://github.com/containernetworking/plugins/releases/download"

_RELEASES = (KUBERNETES_RELEASES, CONTAINERD_RELEASES, RUNC_RELEASES, CNI_RELEASES)
_DEFAULTS = {Component.CONTAINERD: "v2.3.7", Component.RUNC: "v1.4.4", Component.CNI: "v1.9.1"}
_HTTP_REPO_DEFAULTS = {Component.CONTAINERD: "v2.1.1", Component.RUNC: "", Component.CNI: "v1.4.1"}
_OFFICIAL_KUBERNETES = re.compile(r"v\d+\.\d+\.\d+(-(alpha|beta|rc)\.\d+)?")


@dataclass(frozen=True)
class Remote:
    """A file on a server. With neither a digest nor a checksum file, it is taken on trust."""

    component: Component
    version: str
    arch: str
    name: str
    urls: tuple[str, ...] = field(repr=False)
    """Addresses of the same file, to try in order. A mirror's may hold a login."""
    sha256: str | None = None
    checksum_url: str | None = field(default=None, repr=False)
    login: tuple[str, str] | None = field(default=None, repr=False)
    if_unreachable: str = field(default="", compare=False)
    if_missing: str = field(default="", compare=False)
    if_corrupt: str = field(default="", compare=False)

    @property
    def for_hosts(self) -> str:
        """Its address on the site's own server, unless a host would have to be told a login."""
        url = self.urls[0]
        return "" if self.login or "@" in url or url.startswith(_RELEASES) else url


@dataclass(frozen=True)
class Bundled:
    """A file in the operator's bundle."""

    component: Component
    version: str
    arch: str
    path: Path
    sha256: str


def choose(spec: ClusterSpec, has_bundle: bool) -> Literal["Official", "HttpRepo", "Bundle"]:
    if spec.artifacts.source:
        return spec.artifacts.source
    if has_bundle:
        return "Bundle"
    repo = spec.settings.http_repo
    return "HttpRepo" if repo and (repo.ip or repo.domain) else "Official"


def official(wanted: Wanted, component: Component, program: str = "") -> Remote:
    """Locate the file as its project publishes it, there or on a mirror.

    `program` names another of Kubernetes' programs than the component itself.
    """
    version = _asked_version(wanted, component) or _DEFAULTS[component]
    arch, mirrors = wanted.arch, wanted.spec.artifacts.mirrors
    folder = version
    match component:
        case Component.CONTAINERD:
            base = mirrors.containerd or CONTAINERD_RELEASES
            build = "containerd-static" if wanted.static_containerd else "containerd"
            name = f"{build}-{version[1:]}-linux-{arch}.tar.gz"
            checksums = f"{name}.sha256sum"
        case Component.RUNC:
            base = mirrors.runc or RUNC_RELEASES
            name, checksums = f"runc.{arch}", "runc.sha256sum"
        case Component.CNI:
            base = mirrors.cni or CNI_RELEASES
            name = f"cni-plugins-linux-{arch}-{version}.tgz"
            checksums = f"{name}.sha256"
        case _:
            base = mirrors.kubernetes or KUBERNETES_RELEASES
            folder, name = f"{version}/bin/linux/{arch}", program or component
            checksums = f"{name}.sha256"
            if not mirrors.kubernetes and not _OFFICIAL_KUBERNETES.fullmatch(version):
                raise _unavailable(
                    name,
                    f"{version} is a vendor's build, which the official releases do not have",
                    "Use the vendor's httpRepo or mirror, or set kubernetesVersion to "
                    f"{versions.Version.parse(version)} for the official build",
                )
    login = None if base in _RELEASES else wanted.mirror_login
    if login:  # it wins over one that the URL still has
        base = re.sub(r"://.*@", "://", base)
    place = f"{base.rstrip('/')}/{folder}"
    return Remote(
        component,
        version,
        arch,
        str(name),
        urls=(f"{place}/{name}",),
        checksum_url=f"{place}/{checksums}",
        login=login,
        if_unreachable="Open the way to that server, set HTTPS_PROXY for bke-operator, "
        "or use a mirror (spec.artifacts.mirrors) or an offline bundle",
        if_missing="Check that the version exists, and that a mirror has the official layout",
        if_corrupt="Check the mirror, and any proxy on the way to it",
    )


def http_repo(wanted: Wanted, component: Component) -> Remote:
    """Locate the file as BKE's file server names it."""
    version = _asked_version(wanted, component) or _HTTP_REPO_DEFAULTS[component]
    arch, repo = wanted.arch, wanted.spec.settings.http_repo
    name = {
        Component.RUNC: f"runc-{arch}",
        Component.CNI: f"cni-plugins-linux-{arch}-{version}.tgz",
        Component.CONTAINERD: f"containerd-{version}-linux-{arch}.tar.gz",
    }.get(component, f"{component}-{version}-{arch}")
    if not repo or not (repo.ip or repo.domain):
        raise _unavailable(
            name,
            "the source is HttpRepo, and the cluster has no httpRepo with a domain or an ip",
            "Set spec.clusterConfig.cluster.httpRepo, or change spec.artifacts.source",
        )
    # The address comes first: BKE's usual domain is known only to hosts that BKE has set up.
    hosts = (f"[{host}]" if ":" in host else host for host in (repo.ip, repo.domain) if host)
    port = f":{repo.port}" if repo.port else ""
    folder = repo.prefix.strip("/") or "files"
    if_missing = "Put the file on httpRepo, or ask for a version that it has"
    if component is Component.KUBEADM:
        if_missing = (
            "BKE does not use kubeadm, so httpRepo often lacks it: copy "
            f"{KUBERNETES_RELEASES}/{versions.Version.parse(version)}/bin/linux/{arch}/kubeadm "
            f"there as {name}, and put its digest into spec.artifacts.sha256"
        )
    return Remote(
        component,
        version,
        arch,
        name,
        urls=tuple(f"http://{host}{port}/{folder}/{name}" for host in hosts),
        sha256=_pinned_digest(wanted.spec, name),
        login=wanted.repo_login,
        if_unreachable="Check httpRepo's address and login, and that the operator can reach it",
        if_missing=if_missing,
        if_corrupt="Replace the file on httpRepo, or correct its digest in spec.artifacts.sha256",
    )


def bundled(
    wanted: Wanted, component: Component, bundle: Path | None, entries: Sequence[Entry]
) -> Bundled:
    """Pick the bundle's file of the version asked for, or else its newest."""
    asked = _asked_version(wanted, component)
    name = " ".join(filter(None, (component, asked, "for", wanted.arch)))
    if bundle is None:
        raise _unavailable(
            name,
            "the source is Bundle, and the operator has none",
            "Start the operator with a bundle, or change spec.artifacts.source",
        )
    held = {
        _with_v(entry.version): entry
        for entry in entries
        if entry.component is component and entry.arch == wanted.arch
    }
    in_order = sorted(held, key=_release_order)
    version = asked or (in_order[-1] if held else "")
    if version not in held:
        raise _unavailable(
            name,
            f"the bundle has only {', '.join(in_order)}" if held else "the bundle has none",
            "Add it with `bke-operator bundle`, ask for a version that the bundle has, "
            "or change spec.artifacts.source",
        )
    entry = held[version]
    return Bundled(component, version, entry.arch, bundle / entry.file, entry.sha256)


def images(wanted: Wanted, bundle: Path, entries: Sequence[Entry]) -> list[Bundled]:
    return [
        Bundled(entry.component, entry.version, entry.arch, bundle / entry.file, entry.sha256)
        for entry in entries
        if entry.component is Component.IMAGE and entry.arch == wanted.arch
    ]


def _asked_version(wanted: Wanted, component: Component) -> str:
    """Return the version that the cluster names, or "" if it leaves that to the source."""
    spec = wanted.spec
    match component:
        case Component.CONTAINERD:
            setting, text = "containerdVersion", spec.settings.containerd_version
        case Component.RUNC:
            setting, text = "spec.artifacts.runcVersion", spec.artifacts.runc_version
        case Component.CNI:
            setting, text = "spec.artifacts.cniVersion", spec.artifacts.cni_version
        case _:
            setting, text = "kubernetesVersion", wanted.kubernetes_version
    version = _with_v(text.strip())
    if component in _DEFAULTS and version in ("v", "v0.0.0"):  # BKE's console writes v0.0.0
        return ""
    if not re.fullmatch(versions.PATTERN, version):  # it becomes part of a URL
        raise _unavailable(
            component, f"{text!r} is not a version such as v1.2.3", f"Correct {setting}"
        )
    return version


def _pinned_digest(spec: ClusterSpec, name: str) -> str | None:
    pinned = spec.artifacts.sha256.get(name)
    if pinned is None:
        if spec.artifacts.allow_unverified:
            return None
        raise Problem(
            Reason.ARTIFACT_UNVERIFIED,
            name,
            "httpRepo has no checksums, and the cluster gives no digest",
            "Put each file's SHA-256 into spec.artifacts.sha256 under its name, "
            "or set spec.artifacts.allowUnverified to trust the server and the network",
        )
    digest = pinned.strip().lower().removeprefix("sha256:")
    if not re.fullmatch(r"[0-9a-f]{64}", digest):
        raise Problem(
            Reason.ARTIFACT_UNVERIFIED,
            name,
            "the digest in spec.artifacts.sha256 is not 64 hexadecimal digits",
            "Write it as sha256sum prints it",
        )
    return digest


def _with_v(version: str) -> str:
    return "v" + version.removeprefix("v")


def _release_order(version: str) -> tuple[list[int], bool, list[int]]:
    release, _, suffix = version.partition("-")
    is_final = not suffix.startswith(("alpha", "beta", "rc"))
    return _numbers(release), is_final, _numbers(suffix)


def _numbers(text: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", text)]


def _unavailable(file: str, cause: str, remedy: str) -> Problem:
    return Problem(Reason.ARTIFACT_UNAVAILABLE, file, cause, remedy)
