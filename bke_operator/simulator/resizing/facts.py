"""Reads what bears on a Pod's in-place resize. Only the Pod itself has to be readable."""

import asyncio
import re
import shutil
from collections.abc import Awaitable
from dataclasses import dataclass
from typing import TypeVar

from bke_operator.api.base import Key, Object
from bke_operator.api.errors import Error
from bke_operator.kube.client import ApiError, Client
from bke_operator.kube.resources import NODES, PODS

T = TypeVar("T")

RESIZE_GATE = "InPlacePodVerticalScaling"
PREEMPTION_GATE = "InPlacePodVerticalScalingSchedulerPreemption"


@dataclass(frozen=True)
class Facts:
    """What is known of a Pod's resize.

    None stands for what is absent, or what the user may not read.
    """

    pod: Object
    server_version: str
    kubectl_version: str | None = None
    node: Object | None = None
    neighbours: list[Object] | None = None  # the Node's other Pods
    server_gates: dict[str, bool] | None = None
    scheduler_preempts: bool | None = None


async def gather(client: Client, key: Key) -> Facts:
    if (pod := await client.get(PODS, key)) is None:
        raise Error(f"there is no Pod {key.name} in namespace {key.namespace}; name another by -n")
    node, neighbours = None, None
    if name := pod["spec"].get("nodeName"):
        node = await _if_allowed(client.get(NODES, Key("", name)))
        pods = await _if_allowed(client.items(PODS, fieldSelector=f"spec.nodeName={name}"))
        if pods is not None:
            neighbours = [p for p in pods if p["metadata"]["uid"] != pod["metadata"]["uid"]]
    metrics = await _if_allowed(client.text("/metrics"))
    schedulers = client.items(PODS, "kube-system", labelSelector="component=kube-scheduler")
    return Facts(
        pod=pod,
        scheduler_preempts=scheduler_preempts(await _if_allowed(schedulers) or []),
        server_version=(await client.request("GET", "/version"))["gitVersion"],
        kubectl_version=await _kubectl_version(),
        node=node,
        neighbours=neighbours,
        server_gates=feature_gates(metrics or "") or None,
    )


def feature_gates(metrics: str) -> dict[str, bool]:
    pattern = r'^kubernetes_feature_enabled\{name="(\w+)".*\} (\d)'
    return {name: value == "1" for name, value in re.findall(pattern, metrics, re.MULTILINE)}


def scheduler_preempts(schedulers: list[Object]) -> bool | None:
    """Tell whether the scheduler preempts for a resize, by the flags of kubeadm's static Pods.

    Any of them may be the leader, so all must agree. Return None if there is no such Pod.
    """
    if not schedulers:
        return None
    containers = (pod["spec"]["containers"][0] for pod in schedulers)
    lines = (" ".join([*c.get("command", ()), *c.get("args", ())]) for c in containers)
    return all(re.search(rf"\b{PREEMPTION_GATE}=true\b", line) for line in lines)


async def _if_allowed(request: Awaitable[T]) -> T | None:
    try:
        return await request
    except ApiError as error:
        if error.status in (403, 404):
            return None
        raise


async def _kubectl_version() -> str | None:
    if not (kubectl := shutil.which("kubectl")):
        return None
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        kubectl, "version", "--client", "--output=json", stdout=pipe, stderr=pipe
    )
    output, _ = await process.communicate()
    found = re.search(r'"gitVersion": "([^"]+)"', output.decode(errors="replace"))
    return found[1] if found else None
