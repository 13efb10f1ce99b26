"""The workers that would come and go, by the size of a pool or because their manifests are gone."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from bke_operator.admin.planning.overlay import Objects, Value
from bke_operator.api.base import Key
from bke_operator.api.pool import BKENodePool
from bke_operator.api.record import Purpose
from bke_operator.api.states import State
from bke_operator.controllers.pool.choice import Member, PoolObservation, choose, first_to_go
from bke_operator.kube.client import Client
from bke_operator.kube.resources import BKE_NODES, BKE_POOLS
from bke_operator.workload.drain import pods_to_move

PRUNED = "is not in the folder, and is deleted if your tool prunes"


class Move(NamedTuple):
    worker: str
    operation: str
    why: Value


async def moves(objects: Objects, cluster: Key, workload: Client | None) -> list[Move]:
    absent = objects.absent(cluster)
    pruned = [key.name for kind, key in absent if kind == BKE_NODES.kind]
    found = list(_removals(pruned, f"it {PRUNED}"))
    for pool in (each for _, each in sorted(objects.pools.items()) if each.cluster_key == cluster):
        members = _members(objects, pool)
        if (BKE_POOLS.kind, pool.key) in absent:
            found += _removals([each.node.key.name for each in members], f"its pool {PRUNED}")
            continue
        taken = {node.spec.ip for node in objects.nodes.values()}
        choice = choose(PoolObservation(pool, members, taken, pool.record.tried_with))
        found += [Move(pool.key_for(ip).name, "Join", Value("ip", "", ip)) for ip in choice.add]
        if choice.surplus:
            pods = await pods_to_move(workload) if workload else Counter()
            going = first_to_go(pool, choice.own, pods)
            why = f"its pool is to have {choice.wanted} workers"
            found += _removals([each.node.key.name for each in going[: choice.surplus]], why)
    return found


def _removals(workers: Sequence[str], why: str) -> Iterator[Move]:
    return (Move(name, Purpose.REMOVE, Value(why)) for name in workers)


def _members(objects: Objects, pool: BKENodePool) -> list[Member]:
    return [
        Member(node, registered=bool(node.status.node_ref), ready=node.status.state == State.READY)
        for _, node in sorted(objects.nodes.items())
        if node.pool_key == pool.key and node.cluster_key == pool.cluster_key
    ]
