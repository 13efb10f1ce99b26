"""The plan for each cluster: what changes on each worker, at what cost, and in which order."""

import asyncio
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import partial

from bke_operator.admin import access, rollouts
from bke_operator.admin.checking.files import Manifest
from bke_operator.admin.planning import membership, obstacles, reported, snapshot
from bke_operator.admin.planning.overlay import Objects, Value, overlaid
from bke_operator.admin.planning.workers import DRAIN, REBOOT, PlannedWorker, examined
from bke_operator.admin.reader import Cluster, Reader
from bke_operator.api import names
from bke_operator.api.base import Key, Object
from bke_operator.api.cluster import BKECluster
from bke_operator.api.errors import Error
from bke_operator.api.node import BKENode
from bke_operator.api.profile import BKEHostProfile
from bke_operator.api.record import Purpose
from bke_operator.api.rollout import BKERollout
from bke_operator.api.wording import listed
from bke_operator.controllers.disruption.member import Member
from bke_operator.controllers.rollout import demand
from bke_operator.controllers.rollout.forecast import Forecast, forecast
from bke_operator.controllers.rollout.members import member_of
from bke_operator.controllers.worker.observation import Observation
from bke_operator.kube.client import Client
from bke_operator.kube.resources import (
    BKE_CLUSTERS,
    BKE_NODES,
    BKE_POOLS,
    BKE_PROFILES,
    DISRUPTION_BUDGETS,
)
from bke_operator.management.inventory import heeded, in_force
from bke_operator.workload import gates, labels
from bke_operator.workload.connection import Workload
from bke_operator.workload.departure import outages
from bke_operator.workload.drain import Absence
from bke_operator.workload.pods import workload_of
from bke_operator.workload.scene import Scene

_ABSENCES: dict[str, Absence] = {
    Purpose.REMOVE: Absence.FOR_GOOD,
    Purpose.MAINTENANCE: Absence.LONG,
}


@dataclass
class Step:
    worker: str
    operation: str
    disruption: str  # what it costs the worker's Pods
    changes: Sequence[Value] = ()
    wave: int | None = None  # None if it takes no turn, or its turn does not come
    group: str = ""
    canary: bool = False
    on_request: bool = False  # only after `update`
    waits: str = ""
    blockers: Sequence[str] = ()
    outages: Sequence[str] = ()
    hooks: Sequence[str] = ()  # those around its drain
    diffs: Sequence[str] = ()  # of the files that an update writes


@dataclass
class ClusterPlan:
    key: Key
    changes: Sequence[Value]
    steps: list[Step] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    scene: Scene | None = None  # to rehearse on


async def plan(
    client: Client, given: Sequence[Manifest], namespace: str, *, ssh: bool, copies: bool
) -> list[ClusterPlan]:
    """Plan for the clusters that the manifests concern; without any, for all in the namespace."""
    namespace = await access.scope(client, namespace)
    kinds = BKE_CLUSTERS, BKE_NODES, BKE_POOLS, BKE_PROFILES
    stored = {kind.kind: await client.items(kind, namespace) for kind in kinds}
    # After the BKENodes: an annotation that is gone from those has become a rollout by then.
    under_way = heeded(await rollouts.every(client, namespace))
    objects = overlaid(stored, given, namespace, client.connection.namespace)
    concerned = {objects.cluster_of(kind, key) for kind, key in objects.changed}
    if missing := concerned - objects.clusters.keys():
        raise Error(
            f"there is no BKECluster {listed(map(str, missing))}; run `bke-operator connect`"
        )
    if not objects.clusters:
        raise Error("there is no BKECluster; run `bke-operator connect`, or choose with -n")
    plans = []
    for key in sorted(concerned or objects.clusters):
        own = in_force(each for each in objects.profiles.values() if each.cluster_key == key)
        cluster = demand.with_profiles(objects.clusters[key], own)
        going = tuple(each for each in under_way if each.cluster_key == key)
        reader = Reader(client)
        planner = partial(_Planner, reader, objects, cluster, own, going)
        if await access.may_read_kubeconfig(client, key):
            async with reader:
                workload = await reader.workload(key)
                plans.append(await planner(workload).plan(ssh=ssh, copies=copies))
        elif copies:
            raise Error(f"--rehearse copies the cluster, which takes the role {names.ADMIN_ROLE}")
        else:
            known = stored[BKE_CLUSTERS.kind], stored[BKE_NODES.kind]
            plans.append(await planner(reported.workload(client, key, *known)).estimate())
    return plans


@dataclass
class _Planner:
    reader: Reader
    objects: Objects
    cluster: BKECluster
    profiles: tuple[BKEHostProfile, ...]
    rollouts: tuple[BKERollout, ...]
    workload: Workload

    async def estimate(self) -> ClusterPlan:
        """Plan without a look at any host, or into the workload cluster."""
        found, _ = await self._outline(None, ssh=False)
        found.notes.append(reported.NOTE)
        return found

    async def _outline(
        self, client: Client | None, *, ssh: bool
    ) -> tuple[ClusterPlan, dict[str, PlannedWorker]]:
        key = self.cluster.key
        workers = await asyncio.gather(
            *(examined(seen, self.workload, ssh=ssh) for seen in self._observations())
        )
        found = ClusterPlan(key, list(self._changes()))
        by_name = {worker.seen.node.key.name: worker for worker in workers}
        found.steps = [*self._at_once(workers), *self._in_turn(by_name)]
        moves = await membership.moves(self.objects, key, client)
        found.steps += [_step_of(move, by_name) for move in moves]
        found.notes = list(self._notes(workers))
        return found, by_name

    async def plan(self, *, ssh: bool, copies: bool) -> ClusterPlan:
        spec, client = self.cluster.spec, self.workload.client
        found, by_name = await self._outline(client, ssh=ssh)
        draining = [step for step in found.steps if step.disruption in (DRAIN, REBOOT)]
        budgets = await client.items(DISRUPTION_BUDGETS) if draining else []
        for step in draining:
            await self._look_ahead(step, by_name[step.worker], budgets)
        await self._note_dependents(found.steps, by_name)
        if found.steps and (closed := await gates.first_closed(client, spec.rollout.gates)):
            found.notes.append(f"As seen from here, {closed}")
        if copies and draining:
            joined = [worker.seen.node for worker in by_name.values() if worker.seen.joined]
            drained = [step.worker for step in draining if step.operation != Purpose.REMOVE]
            found.scene = await snapshot.take(self.workload, spec, joined, drained, budgets)
        return found

    async def _look_ahead(
        self, step: Step, worker: PlannedWorker, budgets: Sequence[Object]
    ) -> None:
        workload, spec, node = self.workload, self.cluster.spec.drain, worker.seen.joined
        absence, hooks = _ABSENCES.get(step.operation, Absence.BRIEF), self.cluster.spec.hooks
        step.hooks = [
            f"{stage} {hook}"
            for stage, given in (("preDrain", hooks.pre_drain), ("postReturn", hooks.post_return))
            for hook in given
            if hook.is_for(worker.seen.labels)
        ]
        if node:
            step.blockers = await obstacles.of_drain(workload, node, spec, absence, budgets)
        if node and absence is not Absence.FOR_GOOD:
            step.outages = await outages(workload.client, node, workload.nodes.all(), spec)

    async def _note_dependents(
        self, steps: Sequence[Step], workers: dict[str, PlannedWorker]
    ) -> None:
        """Mark the changes of labels that Pods depend on, and say which are held back."""
        wanted = {
            w.seen.node.node_name: w.labels_to_come for w in workers.values() if w.seen.joined
        }
        future = [(node, wanted.get(node.name, node.labels)) for node in self.workload.nodes.all()]
        for step in (each for each in steps if each.operation == "Configure"):
            node = workers[step.worker].seen.joined
            if not node or wanted[node.name] == node.labels:
                continue
            if found := await labels.dependents(self.workload.client, node, wanted[node.name]):
                step.disruption = f"unselects {listed(str(workload_of(pod)) for pod in found)}"
                step.waits = "; ".join(labels.losses(found, node, lambda: future))

    def _changes(self) -> Iterator[Value]:
        changed = self.objects.changed
        yield from changed.get((BKE_CLUSTERS.kind, self.cluster.key), ())
        for (kind, key), values in sorted(changed.items()):
            is_own = self.objects.cluster_of(kind, key) == self.cluster.key
            for value in values if is_own and kind in (BKE_PROFILES.kind, BKE_POOLS.kind) else ():
                yield replace(value, field=f"{kind} {key.name} {value.field}")
        for kind, key in self.objects.absent(self.cluster.key):
            if kind != BKE_NODES.kind:
                yield Value(f"{kind} {key.name} {membership.PRUNED}")

    def _observations(self) -> Iterator[Observation]:
        cluster = Cluster(self.cluster, self.profiles, self.objects.pools, self.workload)
        for _, node in sorted(self.objects.nodes.items()):
            if node.cluster_key == self.cluster.key and not node.spec.is_control_plane:
                yield replace(self.reader.observe(cluster, node), rollouts=self.rollouts)

    def _at_once(self, workers: Sequence[PlannedWorker]) -> Iterator[Step]:
        for worker in workers:
            node = worker.seen.node
            if _is_to_join(node):
                operation = "Adopt" if node.spec.adopt else "Join"
                yield Step(node.key.name, operation, "none", [Value("ip", "", node.spec.ip)])
            elif values := [
                *self.objects.changed.get((BKE_NODES.kind, node.key), ()),
                *worker.metadata(),
            ]:
                yield Step(node.key.name, "Configure", "none", values)

    def _in_turn(self, workers: dict[str, PlannedWorker]) -> Iterator[Step]:
        """Yield the steps in the order in which the workers would take them.

        What happens by itself comes first, and then what would after an `update` of all.
        """
        now = datetime.now(UTC)
        members = {name: member_of(worker.seen) for name, worker in workers.items()}
        steps = list(_steps(forecast(self.cluster, members.values(), now), workers, members))
        yield from steps
        updated = {step.worker for step in steps if step.operation == Purpose.UPDATE}
        later = {name for name, worker in workers.items() if worker.changes} - updated
        for name in members if later else ():
            asked = member_of(workers[name].asked_to_update()) if name in later else members[name]
            update = asked.demand(Purpose.UPDATE) if name in later else None
            wants = (update,) if update else ()
            members[name] = replace(asked, wants=wants)
        last = max((step.wave or 0 for step in steps), default=0)
        for step in _steps(forecast(self.cluster, members.values(), now), workers, members):
            if step.worker in later and step.operation == Purpose.UPDATE:
                wave = None if step.wave is None else last + step.wave
                yield replace(step, wave=wave, on_request=True)

    def _notes(self, workers: Sequence[PlannedWorker]) -> Iterator[str]:
        spec, behind = self.cluster.spec, [each.seen for each in workers if each.seen.is_behind]
        if behind and (why := behind[0].version_problem):
            yield f"No worker is upgraded: {why}."
        if later := [seen.node.key.name for seen in behind if seen.awaits_take_over]:
            then = f"an upgrade to {spec.settings.kubernetes_version}, with a drain"
            yield f"After the take-over comes {then}: {listed(later)}."
        if any(
            kind == BKE_PROFILES.kind and self.objects.profiles[key].spec.scripts
            for kind, key in self.objects.changed
        ):
            yield "A script's check that has not been applied yet is not run, and is taken to fail."
        if spec.maintenance_windows:
            yield "Automatic work begins only inside a maintenance window."
        if (canary := spec.rollout.canary) and canary.soak_seconds:
            yield f"After the canary, the others wait for {canary.soak_seconds} s."
        if left := self.objects.unmentioned(self.cluster.key):
            yield f"Not in these files, and removed if your tool prunes: {listed(left)}."
        if self.objects.skipped:
            yield f"Objects of other kinds are left out: {', '.join(sorted(self.objects.skipped))}."
        for note in sorted({worker.note for worker in workers} - {""}):
            yield f"{listed(w.seen.node.key.name for w in workers if w.note == note)}: {note}"


def _steps(
    found: Forecast, workers: dict[str, PlannedWorker], members: dict[str, Member]
) -> Iterator[Step]:
    def step(name: str, purpose: Purpose) -> Step:
        worker, group = workers[name], members[name].group
        diffs = list(filter(None, worker.diffs.values())) if purpose is Purpose.UPDATE else []
        cost, values = worker.cost(purpose), worker.values(purpose)
        return Step(name, purpose, cost, values, group=group, diffs=diffs)

    waves = {wave: n for n, wave in enumerate(sorted({turn.wave for turn in found.turns}), 1)}
    for turn in found.turns:
        yield replace(
            step(turn.key.name, turn.purpose), wave=waves[turn.wave], canary=turn.is_canary
        )
    served = {(turn.key.name, turn.purpose) for turn in found.turns}
    for name, worker in workers.items():
        seen, wait = worker.seen, found.waits.get(worker.seen.node.key)
        asked = (each.purpose for each in members[name].wants)
        for purpose in dict.fromkeys((*demand.due(seen), *asked)):
            if (name, purpose) not in served and not (
                seen.is_drained and seen.node.spec.maintenance
            ):
                held = wait or seen.blocker
                why = held.message if held else seen.node.status.message
                yield replace(step(name, purpose), waits=why)


def _step_of(move: membership.Move, workers: dict[str, PlannedWorker]) -> Step:
    worker = workers.get(move.worker)
    is_drained = worker and worker.seen.joined and not worker.seen.node.retained
    return Step(move.worker, move.operation, DRAIN if is_drained else "none", [move.why])


def _is_to_join(node: BKENode) -> bool:
    has_node = node.record.joined or node.status.node_ref
    return not (has_node or node.deleting or names.PAUSED in node.metadata.annotations)
