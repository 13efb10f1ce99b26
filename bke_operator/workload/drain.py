"""Emptying a Node, in short passes that each look afresh. No time-out ever turns into force."""

from dataclasses import dataclass

from bke_operator.api import names
from bke_operator.api.base import Key, Object, key_of
from bke_operator.kube.client import ApiError, Client, Conflict, NotFound
from bke_operator.kube.resources import PODS


@dataclass(frozen=True)
class Manner:
    force: bool = False  # despite budgets, and Pods that nothing would replace
    wait: bool = True  # for the kubelet to confirm that Pods have stopped


@dataclass(frozen=True)
class Remainder:
    blocked: tuple[str, ...]  # a sentence for each Pod that may not go
    leaving: tuple[Key, ...]

    def __bool__(self) -> bool:
        return bool(self.blocked or self.leaving)


class Drain:
    def __init__(self, client: Client, node: str) -> None:
        self._client, self._node = client, node
        self._first: dict[str, str] | None = None  # the first pass's Pods and their controllers

    async def one_pass(self, manner: Manner) -> Remainder:
        blocked, leaving = [], []
        pods = await self._client.items(PODS, fieldSelector=f"spec.nodeName={self._node}")
        if self._first is None:
            self._first = {pod["metadata"]["uid"]: _controller(pod).get("uid", "") for pod in pods}
        # A replacement that lands on the cordoned Node again would do so for ever.
        replaced = set(filter(None, self._first.values()))
        pods = [
            pod
            for pod in filter(_has_to_go, pods)
            if pod["metadata"]["uid"] in self._first or _controller(pod).get("uid") not in replaced
        ]
        for pod in sorted(pods, key=_is_operator):  # ours last: evicting one may end this pass
            if not _is_terminating(pod) and (why := await _send_away(self._client, pod, manner)):
                blocked.append(f"Pod {key_of(pod)} {why}")
            elif manner.wait:
                leaving.append(key_of(pod))
        return Remainder(tuple(blocked), tuple(leaving))


async def forget_pods(client: Client, node: str) -> None:
    """For a Node that is given up: its kubelet will never confirm that they have stopped."""
    for pod in await client.items(PODS, fieldSelector=f"spec.nodeName={node}"):
        await client.delete(PODS, key_of(pod), grace=0, uid=pod["metadata"]["uid"])


async def _send_away(client: Client, pod: Object, manner: Manner) -> str:
    """Evict a Pod, or say why not."""
    key, uid = key_of(pod), pod["metadata"]["uid"]
    finished = pod["status"].get("phase") in ("Succeeded", "Failed")
    if _is_operator(pod) and _is_ready(pod) and not await _has_stand_in(client, pod):
        return "is the operator's last ready replica; give another one a Node to run on"
    if not (manner.force or finished or _controller(pod)):
        return "has no controller that would replace it; delete it yourself"
    eviction = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": key._asdict(),
        "deleteOptions": {"preconditions": {"uid": uid}},
    }
    try:
        if manner.force:
            await client.delete(PODS, key, uid=uid)
        else:
            await client.request("POST", PODS.path(*key, "eviction"), eviction)
    except (NotFound, Conflict):
        pass  # gone, or replaced: the next pass will tell
    except ApiError as error:
        if not error.status:
            raise
        causes = [cause.get("message", "") for cause in error.details.get("causes", ())]
        return f"cannot be evicted: {' '.join(causes) or error}".rstrip(".")
    return ""


async def _has_stand_in(client: Client, pod: Object) -> bool:
    selector = f"{names.APP_LABEL}={names.OPERATOR}"
    replicas = await client.items(PODS, names.SYSTEM_NAMESPACE, labelSelector=selector)
    return any(_is_ready(other) and key_of(other) != key_of(pod) for other in replicas)


def _has_to_go(pod: Object) -> bool:
    is_mirror = "kubernetes.io/config.mirror" in pod["metadata"].get("annotations", {})
    return not is_mirror and _controller(pod).get("kind") != "DaemonSet"


def _controller(pod: Object) -> Object:
    owners = pod["metadata"].get("ownerReferences", ())
    return next((owner for owner in owners if owner.get("controller")), {})


def _is_operator(pod: Object) -> bool:
    app = pod["metadata"].get("labels", {}).get(names.APP_LABEL)
    return (key_of(pod).namespace, app) == (names.SYSTEM_NAMESPACE, names.OPERATOR)


def _is_terminating(pod: Object) -> bool:
    return "deletionTimestamp" in pod["metadata"]


def _is_ready(pod: Object) -> bool:
    conditions = {c["type"]: c["status"] for c in pod["status"].get("conditions", ())}
    return conditions.get("Ready") == "True" and not _is_terminating(pod)
