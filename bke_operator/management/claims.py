"""Uniqueness that cannot be raced: a Lease for each IP, and for each Node name in its cluster.

No replica's cache can tell that another is admitting the same IP right now. The API server can,
since only one creation of a name succeeds. Every later change is a compare-and-swap.
"""

import asyncio
import logging
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from bke_operator.api import names
from bke_operator.api.base import Key, Object
from bke_operator.api.errors import Error
from bke_operator.api.node import BKENode
from bke_operator.kube.cache import Cache
from bke_operator.kube.client import ApiError, Client, Conflict, NotFound
from bke_operator.kube.leases import lease, renewed_at
from bke_operator.kube.resources import BKE_NODES, LEASES

log = logging.getLogger(__name__)

LABEL = f"{names.GROUP}/claim"
PENDING = timedelta(seconds=70)
"""An admitted object may yet be stored until its request times out, which takes 60 s."""


@dataclass(frozen=True, slots=True)
class Claim:
    key: Key
    holder: Key
    uid: str
    renewed: datetime
    version: str

    @classmethod
    def of(cls, obj: Object) -> "Claim":
        namespace, name, uid = obj["spec"].get("holderIdentity", "").split("/")
        key = Key(names.SYSTEM_NAMESPACE, obj["metadata"]["name"])
        version = obj["metadata"]["resourceVersion"]
        return cls(key, Key(namespace, name), uid, renewed_at(obj), version)


@dataclass(frozen=True)
class Taken:
    field: str
    holder: Key


def wanted_by(node: BKENode) -> dict[str, Key]:
    """By field. All take them in this order, so that of any racing creates one gets through."""
    wanted = {"ip": f"ip-{names.digest(node.spec.ip)}"}
    if node.spec.hostname:
        wanted["hostname"] = f"name-{names.digest(node.cluster_key, node.spec.hostname.lower())}"
    return {field: Key(names.SYSTEM_NAMESPACE, name) for field, name in wanted.items()}


class Claims:
    def __init__(self, client: Client) -> None:
        self._client = client
        self.cache = Cache(client, LEASES, Claim.of, names.SYSTEM_NAMESPACE, labelSelector=LABEL)

    async def take(self, node: BKENode) -> Taken | None:
        """Claim all that a node needs, or nothing."""
        made: list[Claim] = []
        for field, key in wanted_by(node).items():
            try:
                made.append(self.cache.remember(await self._client.create(_lease(key, node))))
            except Conflict:
                if holder := await self._contest(key, node):
                    await asyncio.gather(*map(self._drop, made))
                    return Taken(field, holder)
        return None

    async def ensure(self, node: BKENode) -> None:
        """Give its claims to a stored node that never passed our admission, or has lost them."""
        for key in wanted_by(node).values():
            if not self.cache.get(key):
                with suppress(Conflict):
                    self.cache.remember(await self._client.create(_lease(key, node)))

    async def release(self, node: BKENode) -> None:
        """Call this while the node still exists, so that no successor of its name does yet."""

        async def one(key: Key) -> None:
            claim = self.cache.get(key) or await self._read(key)
            while claim and claim.holder == node.key and not await self._drop(claim):
                claim = await self._read(key)

        await asyncio.gather(*map(one, wanted_by(node).values()))

    async def release_gone(self, node: BKENode) -> None:
        """For a node that went without its finalizer. Only its UID tells it from a successor."""
        for key in wanted_by(node).values():
            if (claim := self.cache.get(key)) and claim.uid == node.metadata.uid:
                await self._drop(claim)

    async def sweep(self, nodes: Cache[BKENode]) -> None:
        """For ever, drop the claims of creates that failed after admission."""
        while True:
            await asyncio.sleep(PENDING.total_seconds())
            for claim in self.cache.values():
                try:
                    if not nodes.get(claim.holder) and await self._lapsed(claim):
                        await self._drop(claim)
                except ApiError as error:
                    log.debug("cannot sweep %s: %s", claim.key, error)

    async def _contest(self, key: Key, node: BKENode) -> Key | None:
        """Renew our own claim or take over a lapsed one; else say who holds it."""
        for _ in range(10):
            claim = await self._read(key)
            if claim and claim.holder != node.key and not await self._lapsed(claim):
                return claim.holder
            with suppress(Conflict, NotFound):
                if claim:
                    obj = await self._client.replace(LEASES, _lease(key, node, claim.version))
                else:
                    obj = await self._client.create(_lease(key, node))
                self.cache.remember(obj)
                return None
        raise Error("many requests want this IP or hostname at once; try again")

    async def _lapsed(self, claim: Claim) -> bool:
        if datetime.now(UTC) - claim.renewed < PENDING:
            return False
        holder = await self._client.get(BKE_NODES, claim.holder)
        return not holder or claim.key not in wanted_by(BKENode.model_validate(holder)).values()

    async def _read(self, key: Key) -> Claim | None:
        obj = await self._client.get(LEASES, key)
        return Claim.of(obj) if obj else None

    async def _drop(self, claim: Claim) -> bool:
        try:
            await self._client.delete(LEASES, claim.key, resourceVersion=claim.version)
        except Conflict:
            return False
        return True


def _lease(key: Key, node: BKENode, version: str = "") -> Object:
    obj = lease(key, f"{node.key}/{node.metadata.uid}", version)
    obj["metadata"]["labels"] = {LABEL: "v1"}
    return obj
