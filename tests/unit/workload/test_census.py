"""Counting the Pods of many workloads with few requests."""

import random

from bke_operator.api.record import Owner
from bke_operator.kube.resources import PODS
from bke_operator.workload import census
from tests.support.memory import MemoryClient, Server, simulate


def workload(server, name, selector, replicas=2):
    metadata, kind = {"namespace": "ns", "name": name}, {"apiVersion": "apps/v1"}
    spec = {"replicas": replicas, "selector": {"matchLabels": selector}}
    server.add(kind | {"kind": "StatefulSet", "metadata": metadata, "spec": spec})
    owner = kind | {"kind": "StatefulSet", "name": name, "controller": True}
    for number in range(replicas):
        own = {"name": f"{name}-{number}", "labels": selector, "ownerReferences": [owner]}
        server.add({"apiVersion": "v1", "kind": "Pod", "metadata": metadata | own, "spec": {}})
    return Owner("StatefulSet", "ns", name)


def test_workloads_share_lists_and_each_gets_only_its_own_pods():
    async def count():
        server, lists = Server(), []
        owners = [
            workload(server, f"w{n}", {"app": f"w{n}", "tier": f"t{n % 2}"}) for n in range(30)
        ]
        owners.append(workload(server, "odd", {"app": "w1"}))
        workload(server, "unasked", {"app": "w1", "tier": "t0"})
        client = MemoryClient(server, random.Random(0))
        items = client.items
        client.items = lambda kind, *where, **by: lists.append(kind) or items(kind, *where, **by)
        return await census.take(client, owners, ()), lists

    counted, lists = simulate(count())
    assert len(counted) == 31
    for owner, each in counted.items():
        assert [p["metadata"]["name"] for p in each.pods] == [f"{owner.name}-0", f"{owner.name}-1"]
    assert lists == [PODS] * 3
