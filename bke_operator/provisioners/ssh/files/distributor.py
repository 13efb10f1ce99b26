"""What the deliveries to all hosts share."""

import asyncio
import time
from collections.abc import Collection, Hashable
from urllib.parse import urlsplit
from weakref import WeakValueDictionary

from bke_operator.artifacts import ALL, Artifact, ArtifactStore, Component, Wanted
from bke_operator.provisioners.plan import Site
from bke_operator.provisioners.ssh import settings
from bke_operator.provisioners.ssh.files.peers import Peer
from bke_operator.provisioners.ssh.files.swarm import Swarm

UPLOADS_AT_ONCE = 8  # more would not be faster, and each holds buffers
SHUNNED_SECONDS = 600


class Distributor:
    def __init__(self, store: ArtifactStore) -> None:
        self._store, self.pack = store, store.packer.pack
        self.uplink = asyncio.Semaphore(UPLOADS_AT_ONCE)
        self._swarms: WeakValueDictionary[Hashable, Swarm[Peer]] = WeakValueDictionary()
        self._shunned_until: dict[str, float] = {}

    async def fetch(
        self,
        site: Site,
        arch: str,
        version: str,
        components: Collection[Component],
        *,
        old_glibc: bool = False,
    ) -> list[Artifact]:
        login = settings.repo_login(site.secrets, site.cluster.settings.http_repo)
        mirrors = settings.login_in(site.secrets, site.cluster.artifacts.credentials_secret_ref)
        versions = dict.fromkeys(components, version)
        if Component.KUBEADM in versions:
            versions[Component.KUBEADM] = settings.kubeadm_version(site.target, version)
        files: list[Artifact] = []
        for each in dict.fromkeys(versions.values()):
            those = [component for component in versions if versions[component] == each]
            wanted = Wanted(site.cluster, each, arch, login, old_glibc, mirrors)
            files += await self._store.fetch(wanted, those)
        return files

    async def prefetch(self, site: Site, arch: str) -> None:
        for file in await self.fetch(site, arch, site.version, for_a_join(site)):
            await self.pack(file)

    def swarm(self, key: Hashable) -> Swarm[Peer]:
        """Return the swarm for this key, or a new one. It lasts while a delivery holds it."""
        return self._swarms.setdefault(key, Swarm())

    def is_mirrored(self, file: Artifact) -> bool:
        return bool(file.url) and self._shunned_until.get(_server(file), 0) <= time.monotonic()

    def shun_mirror_of(self, file: Artifact) -> None:
        """Pass over this file's mirror for a while.

        It has failed one host, and the next would most likely wait for it in vain.
        """
        self._shunned_until[_server(file)] = time.monotonic() + SHUNNED_SECONDS


def for_a_join(site: Site) -> list[Component]:
    return [each for each in ALL if each is not Component.KUBEADM or not site.target.direct]


def _server(file: Artifact) -> str:
    return urlsplit(file.url).netloc
