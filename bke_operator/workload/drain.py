"""Emptying a Node, in short passes that each look afresh. No time-out ever turns into force."""

from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from bke_operator.api import names
from bke_operator.api.base import Key, Object, key_of
from bke_operator.api.selectors import matches
from bke_operator.api.staging import DrainRule
from bke_operator.kube.client import ApiError, Client, Conflict, NotFound
from bke_operator.kube.pod_resources import is_finished
from bke_operator.kube.resources import PODS
from bke_operator.workload.placement import is_pinned
from bke_operator.workload.pods import (
    claims,
    controller,
    has_scratch_data,
    has_to_go,
    is_live,
    is_mirror,
    is_ready,
    is_terminating,
    on_node,
    tolerates,
)

_CORDON = {"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}
_SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
_DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
PROTECTIONS = (_SAFE_TO_EVICT, _DO_NOT_DISRUPT)


@dataclass(frozen=True)
class DrainOptions:
    force: bool = False  # despite budgets, and Pods that nothing would replace
    wait: bool = True  # for the kubelet to confirm that Pods have stopped
    rules: Sequence[DrainRule] = ()
    stand_in: Callable[[Object], Awaitable[str]] | None = None  # for Surge: why it may not go yet

    def action_for(self, pod: Object) -> str:
        """That of the first rule that selects the Pod."""
        namespace, labels = key_of(pod).namespace, pod["metadata"].get("labels", {})
        for rule in self.rules:
            selected = not rule.pod_selector or matches(rule.pod_selector.dump(), labels)
            if selected and namespace in (rule.namespaces or [namespace]):
                return rule.action
        return ""


@dataclass(frozen=True)
class Remainder:
    blocked: tuple[str, ...] = ()  # a sentence for each Pod that may not go
    leaving: tuple[Key, ...] = ()
    volumes: Sequence[str] = ()  # of which some have yet to detach

    def __bool__(self) -> bool:
        return bool(self.blocked or self.leaving or self.volumes)


class Drain:
    def __init__(self, client: Client, node: str, taints: Sequence[Object] = ()) -> None:
        """With `taints`, the Pods that tolerate them stay."""
        self._client, self._node, self._taints = client, node, taints
        self._seen: dict[str, set[str]] = {}  # for each controller, the UIDs of the first Pods seen

    async def obstacles(self, options: DrainOptions) -> list[str]:
        """What keeps a drain from even beginning. It only reads."""
        return await self._obstacles(
            self._to_evict(await on_node(self._client, self._node), options), options
        )

    async def one_pass(self, options: DrainOptions, attached: Sequence[str] = ()) -> Remainder:
        listed = await on_node(self._client, self._node)
        if not (pods := self._to_evict(listed, options)):
            # Each claim of a Pod that stays accounts for one volume. That takes no right to tell.
            staying = {(key_of(p).namespace, c) for p in filter(is_live, listed) for c in claims(p)}
            waits = options.wait and not options.force and len(attached) > len(staying)
            return Remainder(volumes=attached if waits else ())
        if blocked := await self._obstacles(pods, options):
            return Remainder(tuple(blocked))
        leaving = []
        pods = [pod for pod in pods if options.action_for(pod) != "Last"] or pods
        # Ours last, since evicting it may end this pass. Before it, those that lose data.
        for pod in sorted(pods, key=lambda pod: (_is_operator(pod), _loses_data(pod))):
            if blocked and _loses_data(pod):
                continue
            if not is_terminating(pod) and (why := await self._send_away(pod, options)):
                blocked.append(f"Pod {key_of(pod)} {why}")
            elif options.wait:
                leaving.append(key_of(pod))
        return Remainder(tuple(blocked), tuple(leaving))

    def _to_evict(self, listed: list[Object], options: DrainOptions) -> list[Object]:
        pods = [pod for pod in listed if has_to_go(pod) and options.action_for(pod) != "Skip"]
        known = set(self._seen)
        if self._taints:
            pods = [pod for pod in pods if not tolerates(pod, self._taints, for_good=True)]
        for pod in pods:
            if (owner := controller(pod).get("uid")) and owner not in known:
                self._seen.setdefault(owner, set()).add(pod["metadata"]["uid"])
        return [pod for pod in pods if not self._keeps_coming_back(pod)]

    def _keeps_coming_back(self, pod: Object) -> bool:
        """A replacement that ignores the cordon would land here again for ever."""
        first = self._seen.get(controller(pod).get("uid", ""))
        return bool(first and pod["metadata"]["uid"] not in first and _ignores_cordon(pod))

    async def _obstacles(self, pods: list[Object], options: DrainOptions) -> list[str]:
        found = []
        for pod in pods:
            if _is_operator(pod) and is_ready(pod) and not await self._has_stand_in(pod):
                why = "is the operator's last ready replica; give another one a Node to run on"
            elif options.force or not is_live(pod):
                continue
            elif options.action_for(pod) == "Wait":
                why = "is left to finish, as spec.drain.rules says; wait, or delete it yourself"
            elif annotation := _protection(pod):
                why = f"asks to be left to finish; wait, or remove its annotation {annotation}"
            elif controller(pod):
                continue
            else:
                why = "has no controller that would replace it; delete it yourself"
            found.append(f"Pod {key_of(pod)} {why}")
        return found

    async def _has_stand_in(self, pod: Object) -> bool:
        selector = f"{names.APP_LABEL}={names.OPERATOR}"
        replicas = await self._client.items(PODS, names.SYSTEM_NAMESPACE, labelSelector=selector)
        return any(is_ready(o) and not is_mirror(o) and key_of(o) != key_of(pod) for o in replicas)

    async def _send_away(self, pod: Object, options: DrainOptions) -> str:
        """Evict a Pod, or say why not."""
        key, uid = key_of(pod), pod["metadata"]["uid"]
        if why := await self._obstacles([pod], options):  # its stand-in may have gone in this pass
            return why[0].removeprefix(f"Pod {key} ")
        surges = options.wait and not options.force and options.action_for(pod) == "Surge"
        if surges and options.stand_in and (waits := await options.stand_in(pod)):
            return waits
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": key._asdict(),
            "deleteOptions": {"preconditions": {"uid": uid}},
        }
        try:
            if options.force:
                await self._client.delete(PODS, key, uid=uid)
            else:
                await self._client.request("POST", PODS.path(*key, "eviction"), eviction)
        except (NotFound, Conflict):
            pass  # gone, or replaced: the next pass will tell
        except ApiError as error:
            if not error.status:
                raise
            causes = [cause.get("message", "") for cause in error.details.get("causes", ())]
            return f"cannot be evicted: {' '.join(causes) or error}"[:500].rstrip(".")
        return ""


async def forget_pods(client: Client, node: str) -> None:
    """The kubelet of a host that is reset or given up will never confirm that they have stopped."""
    for pod in await on_node(client, node):
        await client.delete(PODS, key_of(pod), grace=0, uid=pod["metadata"]["uid"])


async def pods_to_move(client: Client) -> Counter[str]:
    """For each Node, how many Pods its drain would evict."""
    counts = Counter[str]()
    async for page in client.pages(PODS):
        running = (pod for pod in page["items"] or () if has_to_go(pod) and not is_finished(pod))
        counts.update(pod["spec"].get("nodeName", "") for pod in running)
    return counts


def _ignores_cordon(pod: Object) -> bool:
    return tolerates(pod, [_CORDON]) or is_pinned(pod)


def _loses_data(pod: Object) -> bool:
    """One that is not ready does not count: its replacement may be what a budget waits for."""
    return is_ready(pod) and has_scratch_data(pod)


def _protection(pod: Object) -> str:
    """The annotation by which it asks to be left to finish, if it has one."""
    given = pod["metadata"].get("annotations", {})
    if given.get(_SAFE_TO_EVICT, "").lower() == "false":
        return _SAFE_TO_EVICT
    return _DO_NOT_DISRUPT if given.get(_DO_NOT_DISRUPT, "false").lower() != "false" else ""


def _is_operator(pod: Object) -> bool:
    app = pod["metadata"].get("labels", {}).get(names.APP_LABEL)
    return (key_of(pod).namespace, app) == (names.SYSTEM_NAMESPACE, names.OPERATOR)
