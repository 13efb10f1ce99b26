"""Emptying a Node, in short passes that each look afresh. No time-out ever turns into force.

Every pass asks each Pod to go that may. An operator that guards its Pods often opens its budget
only once others have left, or starts to move a Pod only when its eviction has been refused.
"""

from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from enum import Enum, auto

from bke_operator.api import upkeep
from bke_operator.api.base import Key, Object, key_of
from bke_operator.api.record import Availability, Baseline, Owner
from bke_operator.kube.client import ApiError, Client, Conflict, NotFound
from bke_operator.kube.pod_resources import is_finished
from bke_operator.kube.resources import PODS
from bke_operator.workload import availability, budgets, census, guards, pacing, pods, volumes
from bke_operator.workload.departure import data_left_behind
from bke_operator.workload.nodes import Node
from bke_operator.workload.placement import is_pinned, is_tied

_CORDON = {"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}


class Absence(Enum):
    """For how long the Node's Pods cannot return."""

    BRIEF = auto()
    LONG = auto()  # until a person says
    FOR_GOOD = auto()


@dataclass(frozen=True)
class DrainOptions:
    spec: upkeep.Drain = field(default_factory=upkeep.Drain)
    absence: Absence = Absence.BRIEF
    force: bool = False  # despite budgets, and Pods that nothing would replace
    wait: bool = True  # for the kubelet to confirm that Pods have stopped
    clears_broken: bool = False  # a budget does not keep a Pod here that the host has broken
    before: Baseline | None = None
    stand_in: Callable[[Object], Awaitable[str]] | None = None  # for Surge: why it may not go yet

    @property
    def is_careful(self) -> bool:
        return self.wait and not self.force


@dataclass(frozen=True)
class Remainder:
    blocked: Sequence[str] = ()  # a sentence for each Pod that may not go
    replacing: Sequence[str] = ()  # one for each workload whose Pods go one after another
    leaving: Sequence[Key] = ()
    volumes: Sequence[str] = ()  # of which some have yet to detach

    def __bool__(self) -> bool:
        return bool(self.blocked or self.replacing or self.leaving or self.volumes)


class Drain:
    def __init__(
        self,
        client: Client,
        node: str,
        nodes: Callable[[], Sequence[Node]],
        taints: Sequence[Object] = (),
    ) -> None:
        """Begin a drain. With `taints`, the Pods that tolerate them stay."""
        self._client, self._node, self._nodes, self._taints = client, node, nodes, taints
        self._seen: dict[str, set[str]] = {}  # for each controller, the UIDs of the first Pods seen
        self._first: dict[Owner, Availability] = {}  # of the workloads that no baseline has
        self._had_claims = False
        self.unwell: set[Owner] = set()  # the workloads of Pods that it has found failing
        self.idle_passes = 0  # since a Pod was last sent away

    async def obstacles(self, options: DrainOptions) -> list[str]:
        """Say what keeps a drain from even beginning. It only reads."""
        leaving = self._to_evict(await pods.on_node(self._client, self._node), options)
        return await self._obstacles(leaving, await budgets.around(self._client, leaving), options)

    async def one_pass(self, node: Node, options: DrainOptions, now: datetime) -> Remainder:
        listed, self.idle_passes = (
            await pods.on_node(self._client, self._node),
            self.idle_passes + 1,
        )
        leaving = self._to_evict(listed, options)
        self._had_claims |= any(map(pods.claims, leaving))
        asked = [pod for pod in leaving if not pods.is_terminating(pod)]
        self.unwell |= {
            pods.workload_of(p) for p in listed if pods.is_live(p) and pods.ails(p, now)
        }
        every = [] if options.force else await budgets.around(self._client, asked)
        if blocked := await self._obstacles(leaving, every, options):
            return Remainder(blocked)
        rooted = await self._rooted(asked, options)
        leaving = [pod for pod in leaving if pod not in rooted]
        blocked = [why for pod in rooted if (why := await self._evict(pod, dry_run=True))]
        if not leaving:
            return Remainder(blocked, volumes=await self._attached(node, listed, options))
        leaving = [pod for pod in leaving if options.spec.action_for(pod) != "Last"] or leaving
        held, replacing = await self._paced(leaving, every, options, now)
        held += await self._kept_by_dead_end(leaving, every, node)
        stopping = []
        for pod in sorted(leaving, key=guards.is_operator):  # evicting ours may end this pass
            if pod in held:
                continue
            if not pods.is_terminating(pod) and (why := await self._send_away(pod, options)):
                blocked.append(why)
            elif options.wait:
                stopping.append(key_of(pod))
        return Remainder(blocked, replacing, stopping)

    def _to_evict(self, listed: list[Object], options: DrainOptions) -> list[Object]:
        found = [p for p in listed if pods.has_to_go(p) and options.spec.action_for(p) != "Skip"]
        known = set(self._seen)
        if self._taints:
            found = [pod for pod in found if not pods.tolerates(pod, self._taints, for_good=True)]
        for pod in found:
            if (owner := pods.controller(pod).get("uid")) and owner not in known:
                self._seen.setdefault(owner, set()).add(pod["metadata"]["uid"])
        return [pod for pod in found if not self._keeps_coming_back(pod)]

    def _keeps_coming_back(self, pod: Object) -> bool:
        """Tell whether a Pod is a replacement that ignores the cordon.

        It would land here again for ever.
        """
        first = self._seen.get(pods.controller(pod).get("uid", ""))
        ignores_cordon = pods.tolerates(pod, [_CORDON]) or is_pinned(pod)
        return bool(first and pod["metadata"]["uid"] not in first and ignores_cordon)

    async def _obstacles(
        self, leaving: Sequence[Object], every: Sequence[Object], options: DrainOptions
    ) -> list[str]:
        found = [why for pod in leaving if (why := await self._guard(pod, leaving, options))]
        if options.force:
            return found
        if options.absence is Absence.LONG:
            found += map(data_left_behind, await self._with_own_data(leaving, options))
        others = self._others() if every else []
        return found + await guards.dead_ends(self._client, leaving, every, others)

    async def _guard(self, pod: Object, leaving: Sequence[Object], options: DrainOptions) -> str:
        """Say why a Pod must not be evicted, whatever its budget allows."""
        action, for_good = options.spec.action_for(pod), options.absence is Absence.FOR_GOOD
        if await guards.is_last_operator(self._client, pod):
            why = "is the operator's last ready replica; give another one a Node to run on"
        elif options.force or action == "Evict" or not pods.is_live(pod):
            return ""
        elif action == "Wait":
            why = "is left to finish, as spec.drain.rules says; wait, or delete it yourself"
        elif annotation := guards.protection(pod, for_good=for_good):
            why = f"asks to be left to finish; wait, or remove its annotation {annotation}"
        elif await guards.would_fail_its_job(self._client, pod, leaving):
            why = f"is left to finish, since its eviction may fail {pods.owner_of(pod)} for good"
        elif pods.controller(pod):
            return ""
        else:
            why = "has no controller that would replace it; delete it yourself"
        return f"Pod {key_of(pod)} {why}"

    async def _rooted(self, leaving: Sequence[Object], options: DrainOptions) -> list[Object]:
        """Pick the Pods that go down with their host and come back with it, to their data."""
        is_brief = options.absence is Absence.BRIEF and not options.force
        return await self._with_own_data(leaving, options) if is_brief else []

    async def _with_own_data(self, some: Sequence[Object], options: DrainOptions) -> list[Object]:
        """Pick the Pods that would start elsewhere on an empty folder that no replica fills."""
        found = [
            (pod, owner)
            for pod in some
            if pods.is_live(pod) and pods.data_on_host(pod) and (owner := pods.owner_of(pod))
            if not (is_tied(pod) or pods.can_finish(pod) or options.spec.action_for(pod))
        ]
        counted = await census.take(self._client, {owner for _, owner in found}, ())
        return [p for p, o in found if o.kind == "StatefulSet" or counted[o].replicas == 1]

    async def _paced(
        self,
        leaving: Sequence[Object],
        every: Sequence[Object],
        options: DrainOptions,
        now: datetime,
    ) -> tuple[list[Object], list[str]]:
        """Return the Pods that wait for others' replacements, and a sentence for each workload."""
        here = defaultdict[Owner, list[Object]](list)
        for pod in leaving if options.is_careful else ():
            is_free = pods.can_finish(pod) or options.spec.exempts(pod) or not pods.works(pod, now)
            if (owner := pods.owner_of(pod)) and not (is_free or budgets.covering(pod, every)):
                here[owner].append(pod)
        noted = {each.owner: each for each in (options.before or Baseline()).workloads}
        held, sentences = list[Object](), []
        for owner, counted in (await census.take(self._client, here, leaving)).items():
            first = self._first.setdefault(owner, availability.of_workload(owner, counted, now))
            waiting, why = pacing.held_back(
                here[owner], noted.get(owner, first), counted, self._node
            )
            held += waiting
            sentences += [why] if waiting else []
        return held, sentences

    async def _kept_by_dead_end(
        self, leaving: Sequence[Object], every: Sequence[Object], node: Node
    ) -> list[Object]:
        """Keep the Pods that could not start elsewhere, while a budget lets no drain end."""
        shut = [
            pod
            for pod in filter(pods.is_ready, leaving)
            for budget in budgets.covering(pod, every)
            if budgets.is_fixed(budget, pod) and budgets.to_spare(budget) <= 0
            if budgets.refuses(budget, pod)
        ]
        claiming = [pod for pod in leaving if volumes.lasting_claims(pod) and pod not in shut]
        if not (shut and claiming and (tied := await volumes.tied(self._client))):
            return []
        local = set(tied.only_on(node, self._others()))
        return [pod for pod in claiming if local.intersection(volumes.lasting_claims(pod))]

    async def _attached(
        self, node: Node, listed: Sequence[Object], options: DrainOptions
    ) -> list[str]:
        if not (options.is_careful and (node.volumes or self._had_claims)):
            return []
        self._had_claims = True
        return await volumes.to_detach(self._client, node, list(filter(pods.is_live, listed)))

    async def _send_away(self, pod: Object, options: DrainOptions) -> str:
        """Evict a Pod, or say why not."""
        if guards.is_operator(pod) and (why := await self._guard(pod, [pod], options)):
            return why  # its stand-in has gone in this very pass
        surges = options.is_careful and options.spec.action_for(pod) == "Surge"
        if surges and options.stand_in and (waits := await options.stand_in(pod)):
            return f"Pod {key_of(pod)} {waits}"
        is_broken = options.clears_broken and pods.is_built_in(pod) and not pods.is_ready(pod)
        if not (why := await self._evict(pod, force=options.force or is_broken)):
            self.idle_passes = 0
        return why

    async def _evict(self, pod: Object, *, force: bool = False, dry_run: bool = False) -> str:
        key, uid = key_of(pod), pod["metadata"]["uid"]
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": key._asdict(),
            "deleteOptions": {"preconditions": {"uid": uid}},
        }
        try:
            if force:
                await self._client.delete(PODS, key, uid=uid)
            else:
                params = {"dryRun": "All"} if dry_run else None
                await self._client.request("POST", PODS.path(*key, "eviction"), eviction, params)
        except (NotFound, Conflict):
            pass  # gone, or replaced: the next pass will tell
        except ApiError as error:
            if not error.status:
                raise
            causes = [cause.get("message", "") for cause in error.details.get("causes", ())]
            return f"Pod {key} cannot be evicted: {' '.join(causes) or error}"[:600].rstrip(".")
        return ""

    def _others(self) -> list[Node]:
        return [node for node in self._nodes() if node.name != self._node]


async def forget_pods(client: Client, node: str) -> None:
    """Delete a Node's Pods at once. The kubelet of a host that is gone will never confirm that."""
    for pod in await pods.on_node(client, node):
        await client.delete(PODS, key_of(pod), grace=0, uid=pod["metadata"]["uid"])


async def pods_to_move(client: Client) -> Counter[str]:
    """Count how many Pods the drain of each Node would evict."""
    counts = Counter[str]()
    async for page in client.pages(PODS):
        running = (p for p in page["items"] or () if pods.has_to_go(p) and not is_finished(p))
        counts.update(map(pods.node_of, running))
    return counts
