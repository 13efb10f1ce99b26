"""The BKENodePool reconciler. It only makes, changes and deletes ordinary BKENodes."""

import asyncio
import logging
import re
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from itertools import chain, islice, repeat
from typing import TypeVar

from bke_operator import telemetry
from bke_operator.api import names
from bke_operator.api.base import Key, Object, fingerprint
from bke_operator.api.node import BKENode
from bke_operator.api.pool import BKENodePool, PoolRecord
from bke_operator.api.states import Event
from bke_operator.controllers.context import Context
from bke_operator.controllers.manager import Reconciler
from bke_operator.controllers.pool import observation, status
from bke_operator.controllers.pool.choice import (
    Choice,
    Member,
    PoolObservation,
    add_now,
    after_retry,
    choose,
    first_to_go,
)
from bke_operator.controllers.wait import PAUSED, Wait
from bke_operator.kube.client import ApiError, Conflict, NotFound
from bke_operator.kube.queue import Queue
from bke_operator.kube.resources import BKE_NODES
from bke_operator.management.pools import recording, swap
from bke_operator.workload.connection import Workload
from bke_operator.workload.drain import pods_to_move

log = logging.getLogger(__name__)

T = TypeVar("T")
AT_ONCE = 8  # requests, so that admission keeps time for others
BATCH = 200  # BKENodes made or changed before the pool is looked at anew
_RECHECK_SECONDS = 5  # after a refusal, and while hosts are set aside: no watch tells of all


class PoolReconciler(Reconciler):
    def __init__(self, context: Context) -> None:
        self.queue = Queue("bkenodepool")
        self._context = context

    def pool_changed(self, key: Key) -> None:
        """Queue every pool: any other may list an address that this one has called unclean."""
        for pool in {key, *self._context.inventory.pools.keys()}:
            self.queue.add(pool)

    def cluster_changed(self, key: Key) -> None:
        for pool in self._context.inventory.pools_of(key):
            self.queue.add(pool.key)

    def machines_changed(self, cluster: Key) -> None:
        for pool in self._context.inventory.pools_of(cluster):
            self.queue.add_after(pool.key, 0.1)

    def bkenode_changed(self, key: Key, old: BKENode | None, new: BKENode | None) -> None:
        inventory = self._context.inventory
        own = {node.pool_key for node in (old, new) if node and node.pool_key}
        for pool in own if old and new else inventory.pools.keys():  # any may list its address
            self.queue.add_after(pool, 0.1 + inventory.by_pool.count(pool) / 1000)

    async def reconcile(self, key: Key) -> float | None:
        telemetry.subject.set(str(key))
        context, refusal = self._context, None
        async with context.choosing_hosts():
            if not (seen := await self._observe(key)):
                return None
            if names.RETRY in seen.pool.metadata.annotations:
                await self._retry(seen)
                return 0
            state, choice = context.connection(seen.pool.cluster_key), choose(seen)
            if not state.workload and not state.problem:
                return None  # still connecting
            wait = self._pause(seen.pool) if state.workload else Wait(state.reason, state.problem)
            if state.workload and not wait:
                await self._note(seen, choice.record)
                refusal = await self._add_and_update(seen, choice)
        await self._report(seen, choice, wait or refusal)  # while failed BKENodes can still say why
        if state.workload and not wait:
            await self._remove(seen.pool, choice, state.workload)
            await self._remember_shape(seen, state.workload)
        return _RECHECK_SECONDS if refusal or choice.record.failed or seen.withheld else None

    async def _observe(self, key: Key) -> PoolObservation | None:
        """Observe a pool. If anything is to be deleted, read it and its workers live."""
        inventory, seen = self._context.inventory, await observation.observe(self._context, key)
        if seen and choose(seen).removes and not self._pause(seen.pool):
            await asyncio.gather(inventory.pools.refresh(), inventory.nodes.refresh())
            return await observation.observe(self._context, key)
        return seen

    def _pause(self, pool: BKENodePool) -> Wait | None:
        cluster = self._context.inventory.clusters.get(pool.cluster_key)
        paused = names.PAUSED in pool.metadata.annotations or (cluster and cluster.paused)
        return PAUSED if paused else None

    async def _retry(self, seen: PoolObservation) -> None:
        """Carry out a pool's `retry` annotation.

        The BKENodes come first, so that a crash in between repeats the request.
        """
        pool = seen.pool
        named = set(re.findall(r"\d+(?:\.\d+){3}", pool.metadata.annotations[names.RETRY]))
        for member in seen.members:
            if member.node.status.last_failure and (not named or member.ip in named):
                await self._context.store.annotate(member.node, {names.RETRY: ""})
        await self._write(pool, after_retry(pool.record, named), **{names.RETRY: None})

    async def _note(self, seen: PoolObservation, record: PoolRecord) -> None:
        """Store the pool's record, and announce each host that is newly set aside.

        This comes before a failed BKENode goes, or its host would be handed out again.
        """
        pool, context = seen.pool, self._context
        if record == pool.record:
            return
        await self._write(pool, record)
        known = {*pool.record.reasons, *pool.record.unclean}
        cluster = context.inventory.clusters.get(pool.cluster_key)
        for member in seen.members:
            failure = member.join_failure or member.reset_failure
            if failure and cluster and member.ip not in known:
                text = f"Pool {pool.key.name} sets {member.ip} aside: {failure.message}"
                log.warning("%s", text)
                context.events.add(cluster, Event.SET_ASIDE, text, member.node)

    async def _add_and_update(self, seen: PoolObservation, choice: Choice) -> Wait | None:
        """Create the missing BKENodes, and bring outdated ones in line with the template.

        It uses server-side apply, so that what others have set on a BKENode stays.
        """
        pool, context = seen.pool, self._context
        machines, refusals = chain(choice.unserved, repeat("")), []
        wanted = list(map(pool.bkenode, add_now(seen, choice)[:BATCH], machines))
        current = fingerprint(pool.template)
        outdated = (
            member
            for member in choice.staying
            if member.node.pin(names.POOL_TEMPLATE) != current
            and (member.accepted_login or member.ip not in seen.withheld)
        )
        for member in islice(outdated, BATCH - len(wanted)) if not choice.surplus else ():
            obj, metadata = pool.bkenode(member.ip, member.node.machine), member.node.metadata
            obj["metadata"] |= {"name": metadata.name, "uid": metadata.uid}
            wanted.append(obj)

        async def apply(obj: Object) -> None:
            context.store.require_lead()
            try:
                context.inventory.nodes.remember(await context.client.apply(obj))
            except ApiError as error:
                refusals.append(
                    f"BKENode {obj['metadata']['name']}: {' '.join(str(error).split())}"
                )

        await _each(apply, wanted)
        if wanted and not refusals:
            self.queue.add(pool.key)
        return Wait("Refused", min(refusals)[:1000]) if refusals else None

    async def _remove(self, pool: BKENodePool, choice: Choice, workload: Workload) -> None:
        context, surplus = self._context, choice.own
        if 0 < choice.surplus < len(choice.own):
            surplus = first_to_go(pool, choice.own, await pods_to_move(workload.client))
        replaced = {member.ip for member in choice.replace}

        async def delete(member: Member) -> None:
            """Delete a member, unless the pool has been asked for something else by now.

            One that is replaced must not have got any further meanwhile.
            """
            metadata = member.node.metadata
            same = {"uid": metadata.uid}
            same |= {"resourceVersion": metadata.resource_version} if member.ip in replaced else {}
            latest = context.inventory.pools.get(pool.key)
            if latest and _request(latest) == _request(pool):
                context.store.require_lead()
                with suppress(Conflict):
                    await context.client.delete(BKE_NODES, metadata.key, grace=None, **same)
                    if member.registered:  # however many go, a scale-in is no accident
                        await self._confirm(member.node)

        await _each(delete, [*choice.replace, *choice.named, *surplus[: choice.surplus]])

    async def _confirm(self, node: BKENode) -> None:
        with suppress(NotFound):
            await self._context.store.annotate(node, {names.CONFIRM_REMOVAL: "true"})

    async def _remember_shape(self, seen: PoolObservation, workload: Workload) -> None:
        with suppress(ApiError):  # the next reconcile looks again
            shape = await observation.shape(seen, workload)
            pool = self._context.inventory.pools.get(seen.pool.key)
            if pool and shape and shape != pool.record.shape:
                await self._write(pool, pool.record.but(shape=shape))

    async def _report(self, seen: PoolObservation, choice: Choice, wait: Wait | None) -> None:
        derived = status.derive(seen, choice, wait, self._context.now())
        if derived != seen.pool.status:
            await self._context.store.write_pool_status(seen.pool, derived)

    async def _write(self, pool: BKENodePool, record: PoolRecord, **others: None) -> None:
        context = self._context
        context.store.require_lead()
        await swap(context.client, context.inventory.pools, pool, recording(record, **others))


def _request(pool: BKENodePool) -> tuple[object, ...]:
    metadata = pool.metadata
    return metadata.uid, metadata.generation, names.PAUSED in metadata.annotations


async def _each(work: Callable[[T], Awaitable[None]], items: Sequence[T]) -> None:
    """Do the work for each item, a few at a time.

    None is still under way when this ends, however it does.
    """
    waiting = iter(items)

    async def worker() -> None:
        for item in waiting:
            await work(item)

    for outcome in await asyncio.gather(
        *(worker() for _ in range(AT_ONCE)), return_exceptions=True
    ):
        if outcome:
            raise outcome
