"""A rehearsal's copy has what places a Pod, and nothing that could be secret."""

import json
from types import SimpleNamespace

from bke_operator.admin.planning import snapshot
from bke_operator.api.cluster import ClusterSpec

OWNER = {"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "db", "controller": True}
TERMS = {"nodeSelectorTerms": [{"matchExpressions": [{"key": "zone", "operator": "Exists"}]}]}
VOLUME = {
    "spec": {"claimRef": {"namespace": "ns", "name": "data"}, "nodeAffinity": {"required": TERMS}},
    "status": {"phase": "Bound"},
}
CONTAINER = {
    **dict.fromkeys(("image", "workingDir"), "c4n4ry"),
    **{"name": "db", "args": ["c4n4ry"], "env": [{"name": "A", "value": "c4n4ry"}]},
    "resources": {"requests": {"cpu": "2"}},
}
POD = {
    "metadata": {"namespace": "ns", "name": "db-0", "ownerReferences": [OWNER]}
    | {"annotations": {"last-applied": "c4n4ry"}},
    "spec": {
        **{"nodeName": "a", "containers": [CONTAINER], "initContainers": [CONTAINER]},
        "volumes": [{"persistentVolumeClaim": {"claimName": "data"}}, {"secret": "c4n4ry"}],
    },
    "status": {"conditions": [{"type": "Ready", "status": "True"}]},
}


class Client:
    async def items_if_allowed(self, _):
        return [VOLUME]

    async def pages(self, _):
        yield {"items": [POD]}


async def test_a_pod_keeps_its_size_and_its_volumes_place_and_no_value():
    workload = SimpleNamespace(client=Client(), nodes=SimpleNamespace(all=list))
    scene = await snapshot.take(workload, ClusterSpec(), [], [], [])
    spec = scene.objects[-1]["spec"]["template"]["spec"]
    assert "c4n4ry" not in json.dumps(scene.objects)
    assert spec["containers"][0]["resources"]["requests"] == {"cpu": "2"}
    assert list(spec["affinity"]["nodeAffinity"].values()) == [TERMS]
    assert (scene.places, scene.owners) == ({"copy-0": ["a"]}, {"copy-0": "StatefulSet ns/db"})
