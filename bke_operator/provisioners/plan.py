"""What a host should be like: all that the controllers hand to a provisioner."""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from bke_operator.api import names, tables
from bke_operator.api.base import Kubelet, fingerprint
from bke_operator.api.cluster import ClusterSpec, Proxy
from bke_operator.api.node import BKENode
from bke_operator.api.profile import BKEHostProfile
from bke_operator.api.selectors import matches
from bke_operator.api.target import Target
from bke_operator.provisioners import redaction
from bke_operator.provisioners.kubelet_template import Template
from bke_operator.provisioners.profiles import Declared

Secrets = Mapping[str, Mapping[str, str]]
TAKEN_OVER = "take-over"  # among the settings of an adopted worker that is to be managed
_VALUES = "templateValues"
_OPTIONAL = ("profiles", "hostAliases", _VALUES, TAKEN_OVER)


@dataclass(frozen=True)
class Script:
    name: str
    text: str
    seconds: int


def unix(script: str) -> str:
    """Undo what an editor on Windows does to a script."""
    return script.removeprefix("\ufeff").replace("\r\n", "\n")


@dataclass(frozen=True)
class Site:
    """What all hosts of a cluster have in common."""

    cluster: ClusterSpec
    target: Target
    secrets: Secrets = field(repr=False)

    @property
    def version(self) -> str:
        return self.cluster.settings.kubernetes_version or self.target.version


@dataclass(frozen=True)
class Plan:
    node: BKENode
    cluster: ClusterSpec
    target: Target
    owner: str
    password: str = field(default="", repr=False)
    secrets: Secrets = field(default_factory=dict, repr=False)  # those referred to, by name
    template: Template | None = None  # the KubeletConfig that a direct join is to use
    # The template's flags, once filled in; or those that a host had before it was taken over.
    base_flags: Mapping[str, str] = field(default_factory=dict)
    base_containerd: tables.Table | None = field(default=None, repr=False)  # of such a host
    base_pause_image: str = ""  # the host's own, where the plan's would differ only in its tag
    declared: Declared = field(default_factory=Declared)  # by its profiles
    contents: Mapping[str, bytes] = field(default_factory=dict, repr=False)  # of their files
    unreadable: str = ""  # why the content of one of them is missing
    is_stranger: bool = False  # only a pool's range names it, so it is sent no password

    @property
    def site(self) -> Site:
        return Site(self.cluster, self.target, self.secrets)

    @property
    def version(self) -> str:
        return self.site.version

    @property
    def kubelet(self) -> Kubelet:
        return self.node.spec.kubelet_over(self.cluster.settings.kubelet)

    @property
    def flags(self) -> dict[str, str]:
        kept = {n: v for n, v in self.base_flags.items() if not self.declared.hidden_by(n)}
        return kept | self.kubelet.flags

    @cached_property
    def cri(self) -> tables.Table:
        """The CRI plugin's settings. The BKECluster's count as a profile beneath the real ones."""
        kept = {"sandbox_image": self.base_pause_image} if self.base_pause_image else {}
        declared = tables.below(self.declared.table("containerd"), "cri")
        return kept | tables.patched(self.cluster.containerd.cri, declared)

    @property
    def obstacle(self) -> str:
        """Why its profiles cannot be applied."""
        return self.declared.problem(self.kubelet.flags) or self.unreadable

    @property
    def secrets_on_host(self) -> list[str]:
        """The texts that we put on a host, and that must never be shown if it repeats them."""
        files = (item.name for item in self.declared.of("file") if item.value.secret_key_ref)
        found = [self.contents.get(name, b"").decode(errors="replace") for name in files]
        for secret in filter(None, map(self.secrets.get, secrets_of_cluster(self.cluster))):
            found += redaction.spellings(secret)
        proxy = self.cluster.proxy
        return found + [url.partition("@")[0] + "@" for url in _urls(proxy) if "@" in url]

    @property
    def credentials(self) -> list[str]:
        given = (each for secret in self.secrets.values() for each in secret.items())
        return [self.password, *(text for key, text in given if key != "username")]


def _urls(proxy: Proxy | None) -> tuple[str, ...]:
    return (proxy.http, proxy.https) if proxy else ()


def secrets_of_cluster(cluster: ClusterSpec) -> Iterator[str]:
    files, images = cluster.settings.http_repo, cluster.settings.image_repo
    for ref in (
        files and files.auth_secret_ref,
        images and images.auth_secret_ref,
        images and images.tls_secret_ref,
        cluster.proxy and cluster.proxy.credentials_secret_ref,
        cluster.artifacts.credentials_secret_ref,
        *(registry.credentials_secret_ref for registry in cluster.registries),
    ):
        if ref and ref.name:
            yield ref.name


def host_settings(node: BKENode, cluster: ClusterSpec, declared: Declared) -> dict[str, str]:
    """Return a short digest of each part of the specs that an update can bring to a host."""
    own = {"profiles": declared.digest} if declared.digest else {}
    if declared.has_templates:
        own[_VALUES] = fingerprint(json.dumps(spec_labels(node, cluster), sort_keys=True))
    if node.spec.kubelet:
        own["kubelet"] = fingerprint(node.spec.kubelet_over(cluster.settings.kubelet))
    if node.spec.manage and node.pin(names.PIN_ADOPTED):
        own[TAKEN_OVER] = "1"
    return cluster.host_settings | own if own else cluster.host_settings


def change_of(settings: Mapping[str, str]) -> str:
    """Digest the change that these settings are. One template is one change, on every host."""
    return names.digest({part: each for part, each in settings.items() if part != _VALUES})


def changed_parts(applied: Mapping[str, str], wanted: Mapping[str, str]) -> list[str]:
    """Compare two answers of `host_settings`. An earlier release may have noted no part at all."""
    parts = (part for part in {**applied, **wanted} if applied.get(part) != wanted.get(part))
    return [part for part in parts if part in applied or part in _OPTIONAL]


def given_labels(node: BKENode, cluster: ClusterSpec) -> dict[str, str]:
    """Return the labels that the specs give a worker's Node."""
    labels = {label.key: label.value for label in (*cluster.settings.labels, *node.spec.labels)}
    pool = {names.POOL_LABEL: node.pool_key.name} if node.pool_key else {}
    return names.WORKER_LABELS | labels | pool


def spec_labels(node: BKENode, cluster: ClusterSpec) -> dict[str, str]:
    """Return a worker's labels, without those that only its Node has and its kubelet can write."""
    return node.metadata.labels | given_labels(node, cluster)


def select(
    profiles: Iterable[BKEHostProfile], node: BKENode, cluster: ClusterSpec
) -> tuple[BKEHostProfile, ...]:
    """Pick a worker's profiles. They may hold secrets, so no label of a kubelet's counts."""
    if not profiles:
        return ()
    labels = spec_labels(node, cluster)
    return tuple(each for each in profiles if matches(each.selector, labels))
