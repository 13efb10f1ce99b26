"""Getting verified files onto one host's stage.

A peer and a mirror are shortcuts. What they do not deliver, or deliver wrong, goes over SSH.
"""

import asyncio
import logging
from collections.abc import Awaitable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from bke_operator import telemetry
from bke_operator.api.errors import Failure
from bke_operator.artifacts import Artifact, Component, Payload
from bke_operator.provisioners.plan import Plan
from bke_operator.provisioners.ssh.files.distributor import Distributor
from bke_operator.provisioners.ssh.files.peers import Peer
from bke_operator.provisioners.ssh.files.staging import Transfer, seconds_for, stages
from bke_operator.provisioners.ssh.files.swarm import Slot, Swarm
from bke_operator.provisioners.ssh.preflight.facts import SystemFacts
from bke_operator.provisioners.ssh.runner import Runner, function

log = logging.getLogger(__name__)

IDLE_SECONDS = 3
_SCRIPTS = "watch stage routes"

T = TypeVar("T")
Transfers = Sequence[Transfer]


class Delivery:
    def __init__(
        self, plan: Plan, facts: SystemFacts, runner: Runner, distributor: Distributor
    ) -> None:
        self._plan, self._facts, self._run, self._distributor = plan, facts, runner, distributor
        self._shortcuts = plan.cluster.artifacts.delivery != "Push"
        self._swarm: Swarm[Peer] | None = None
        self._as_peer = None if facts.firewalls else Peer(plan.node.spec.ip, runner.session)

    async def fetch(
        self, version: str, components: Collection[Component], plan: Plan | None = None
    ) -> list[Artifact]:
        """Get the files onto the operator's disk, in the versions that `plan` or our own names."""
        site, arch, old = (plan or self._plan).site, self._facts.arch, self._facts.glibc < (2, 35)
        return await self._aside(
            self._distributor.fetch(site, arch, version, components, old_glibc=old)
        )

    @contextmanager
    def among_peers(self, files: Sequence[Artifact]) -> Iterator[None]:
        """Share the files with the cluster's other hosts that are getting these very ones."""
        if self._shortcuts:
            contents = tuple((file.sha256, file.members) for file in files)
            self._swarm = self._distributor.swarm((self._plan.node.cluster_key, contents))
        try:
            yield
        finally:
            if self._swarm and self._as_peer:
                self._swarm.withdraw(self._as_peer)

    def offer(self) -> None:
        """Offer the files to other hosts, now that they are installed."""
        if self._swarm and self._as_peer:
            self._swarm.offer(self._as_peer)

    async def stage(self, transfers: Transfers, first: str = "", before: str = "") -> None:
        """Send what the host lacks. The script `first` runs in the same round trip as the look."""
        looking = "\n".join(("require_ours", *map(Transfer.in_stock, transfers)))
        what = "mark the host" if first else "look at the stage"
        stock = await self._run.do(what, f"stage {first}", looking, before=before)
        missing: Transfers = [
            transfer for transfer in transfers if not transfer.is_in(stock.output)
        ]
        if self._swarm and missing:
            async with self._swarm.slot(self._as_peer) as slot:
                missing = await self._pull(self._swarm, slot, missing) if slot else missing
        if self._shortcuts:
            missing = await self._download(missing)
        if missing:
            await self._push(missing)

    async def _pull(self, swarm: Swarm[Peer], slot: Slot[Peer], missing: Transfers) -> Transfers:
        peer = slot.peer
        got: Transfers = ()
        try:
            async with peer.serving(slot.number, missing) as calls:
                got = await self._try(f"peer {peer.ip}", missing, calls)
        except Failure as failure:  # if it was this host's own, the next command fails too
            log.warning("Not using peer %s: %s", peer.ip, failure)
        if len(got) < len(missing):
            swarm.withdraw(peer)
        telemetry.DELIVERED_BYTES.labels("peer").inc(sum(each.served_size for each in got))
        return [transfer for transfer in missing if transfer not in got]

    async def _download(self, missing: Transfers) -> Transfers:
        wanted = [transfer for transfer in missing if self._distributor.is_mirrored(transfer.file)]
        if not wanted or not self._facts.curl:
            return missing
        got = await self._try("the mirror", wanted, map(Transfer.download, wanted))
        if failed := next((transfer for transfer in wanted if transfer not in got), None):
            self._distributor.shun_mirror_of(failed.file)
        telemetry.DELIVERED_BYTES.labels("mirror").inc(sum(each.file.size for each in got))
        return [transfer for transfer in missing if transfer not in got]

    async def _try(self, origin: str, wanted: Transfers, calls: Iterable[str]) -> Transfers:
        """Have the host get files from a peer or a mirror, and return those that arrived whole."""
        call, before = _gathering(wanted), function("get_transfers", calls)
        result = await self._run.attempt(_SCRIPTS, call, before=before)
        if result.status:
            said = [line for line in result.output.splitlines() if not line.startswith("have=")]
            log.warning("Not using %s: %s", origin, " ".join(said)[-500:])
        return [transfer for transfer in wanted if transfer.is_in(result.output)]

    async def _push(self, transfers: Transfers) -> None:
        # The host unpacks each file while the next arrives, so the last should be a small one.
        transfers = sorted(transfers, key=lambda each: each.served_size, reverse=True)
        payloads = await asyncio.gather(*(self._payload(each.file) for each in transfers))
        async with self._distributor.uplink:
            await self._run.do(
                "upload the files",
                _SCRIPTS,
                _gathering(transfers),
                before=function("get_transfers", map(Transfer.receive, transfers, payloads)),
                seconds=sum(map(seconds_for, payloads)),
                stdin=[payload.path for payload in payloads],
            )
        telemetry.DELIVERED_BYTES.labels("ssh").inc(sum(payload.size for payload in payloads))

    async def _payload(self, file: Artifact) -> Payload:
        return await self._distributor.pack(file) if self._facts.zstd else Payload.unchanged(file)

    async def _aside(self, work: Awaitable[T]) -> T:
        """Await work that needs no host.

        Unless it is over sooner than a new login, hang up for it.
        """
        task = asyncio.ensure_future(work)
        try:
            if not (await asyncio.wait([task], timeout=IDLE_SECONDS))[0]:
                await self._run.session.disconnect()
            return await task
        finally:
            task.cancel()


def _gathering(transfers: Transfers) -> str:
    return f"require_ours; gather {stages(transfers)}"
