"""Uniqueness that cannot be raced: a Lease for each IP, and for each Node name in its cluster.

No replica's cache can tell that another is admitting the same IP right now. The API server can,
since only one creation of a name succeeds. Every later change is a compare-and-swap.
"""

import asyncio
import logging
import time
from collections import OrderedDict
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
        namespace, name, uid, *_ = f"{obj['spec'].get('holderIdentity', '')}//".split("/")
        key = Key(names.SYSTEM_NAMESPACE, obj["metadata"]["name"])
        version = obj["metadata"]["resourceVersion"]
        return cls(key, Key(namespace, name), uid, renewed_at(obj), version)


@dataclass(frozen=True)
class Taken:
    field: str
    holder: Key


def wanted_by(node: BKENode) -> dict[str, Key]:
    """Return the Leases that a BKENode has to claim, by field.

    All take them in this order, so that of any racing creates one gets through.
    """
    wanted = {"ip": f"ip-{names.digest(node.spec.ip)}"}
    if node.spec.hostname:
        wanted["hostname"] = f"name-{names.digest(node.cluster_key, node.spec.hostname.lower())}"
    return {field: Key(names.SYSTEM_NAMESPACE, name) for field, name in wanted.items()}


class Claims:
    def __init__(self, client: Client, nodes: Cache[BKENode]) -> None:
        self._client, self._nodes = client, nodes
        self._gone: OrderedDict[str, float] = OrderedDict()  # when each UID went, within PENDING
        self.cache = Cache(client, LEASES, Claim.of, names.SYSTEM_NAMESPACE, labelSelector=LABEL)
        nodes.listeners.append(self._note_deletion)

    async def take(self, node: BKENode) -> Taken | None:
        """Claim all that a node needs, or else nothing, and return what another has taken."""
        made: list[Claim] = []
        for field, key in wanted_by(node).items():
            if holder := await self._contest(key, node, made):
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
        """Drop a node's claims.

        Call this while the node still exists, so that no successor of its name does yet.
        """

        async def one(key: Key) -> None:
            claim = self.cache.get(key) or await self._read(key)
            while claim and claim.holder == node.key and not await self._drop(claim):
                claim = await self._read(key)

        await asyncio.gather(*map(one, wanted_by(node).values()))

    async def release_gone(self, node: BKENode) -> None:
        """Drop the claims of a node that went without its finalizer.

        Only its UID tells it from a successor.
        """
        for key in wanted_by(node).values():
            if (claim := self.cache.get(key)) and claim.uid == node.metadata.uid:
                await self._drop(claim)

    async def sweep(self) -> None:
        """Keep dropping the claims of creates that failed after admission, until cancelled."""
        while True:
            await asyncio.sleep(PENDING.total_seconds())
            await self.drop_lapsed()

    async def drop_lapsed(self) -> None:
        for claim in self.cache.values():
            try:
                if not _wants(self._nodes.get(claim.holder), claim) and await self._lapsed(claim):
                    await self._drop(claim)
            except (ApiError, ValueError) as error:  # the holder may be unreadable
                log.debug("cannot sweep %s: %s", claim.key, error)

    async def _contest(self, key: Key, node: BKENode, made: list[Claim]) -> Key | None:
        """Make a claim, renew our own or take over a lapsed one; else say who holds it.

        A renewed one is not among the `made`: an earlier request of the same name relies on it.
        """
        claim = None
        for _ in range(10):
            own = claim and claim.holder == node.key
            if claim and not own and not await self._lapsed(claim):
                return claim.holder
            if claim and own and await self._is_stored(claim):
                return None  # the API server will refuse the name, so the holder keeps its UID
            try:
                if claim:
                    obj = await self._client.replace(LEASES, _lease(key, node, claim.version))
                else:
                    obj = await self._client.create(_lease(key, node))
            except (Conflict, NotFound) as error:
                if not claim and isinstance(error, NotFound):  # the namespace
                    raise
                claim = await self._read(key)
                continue
            taken = self.cache.remember(obj)
            made += [] if own else [taken]
            return None
        raise Error("many requests want this IP or hostname at once; try again")

    async def _is_stored(self, claim: Claim) -> bool:
        live = await self._client.get_metadata(BKE_NODES, claim.holder)
        return bool(live and live["uid"] == claim.uid and "deletionTimestamp" not in live)

    async def _lapsed(self, claim: Claim) -> bool:
        """Tell whether a claim's holder is gone, or no longer wants it.

        A holder that is absent may be on its way in, unless we have seen it stored.
        """
        cached = self._nodes.get(claim.holder)
        was_stored = claim.uid in self._gone or (cached and cached.metadata.uid == claim.uid)
        if not was_stored and datetime.now(UTC) - claim.renewed < PENDING:
            return False
        live = await self._client.get(BKE_NODES, claim.holder) if claim.holder.name else None
        return not _wants(BKENode.model_validate(live) if live else None, claim)

    def _note_deletion(self, _: Key, old: BKENode | None, new: BKENode | None) -> None:
        if old and not (new and new.metadata.uid == old.metadata.uid):
            self._gone[old.metadata.uid] = now = time.monotonic()
            while now - next(iter(self._gone.values())) > PENDING.total_seconds():
                self._gone.popitem(last=False)

    async def _read(self, key: Key) -> Claim | None:
        obj = await self._client.get(LEASES, key)
        return Claim.of(obj) if obj else None

    async def _drop(self, claim: Claim) -> bool:
        try:
            await self._client.delete(LEASES, claim.key, resourceVersion=claim.version)
        except Conflict:
            return False
        return True


def _wants(node: BKENode | None, claim: Claim) -> bool:
    return bool(node and claim.key in wanted_by(node).values())


def _lease(key: Key, node: BKENode, version: str = "") -> Object:
    obj = lease(key, f"{node.key}/{node.metadata.uid}", version)
    obj["metadata"]["labels"] = {LABEL: "v1"}
    return obj
