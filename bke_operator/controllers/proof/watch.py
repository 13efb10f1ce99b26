"""Looking at the Pods of the workers that have a change."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from itertools import islice

from bke_operator.api.base import Key, Object, key_of
from bke_operator.api.cluster import BKECluster
from bke_operator.api.record import Owner, Probation, Stage
from bke_operator.controllers.disruption.ledger import Change, Ledger
from bke_operator.controllers.disruption.member import Member
from bke_operator.controllers.proof import symptoms, verdict
from bke_operator.controllers.proof.verdict import Circumstances, Verdict
from bke_operator.kube.resources import PODS
from bke_operator.workload import pods
from bke_operator.workload.connection import Workload

HARMS = "The change harms the workloads: {}."
_REPORT = timedelta(seconds=2)  # for a kubelet to tell of a probe that has failed
_EARLY = timedelta(minutes=30)
_REVISION_LABELS = ("pod-template-hash", "controller-revision-hash")
_MOST_SIBLINGS = "500"


@dataclass
class Look:
    harm: str = ""
    blamed: tuple[Key, ...] = ()  # the workers on which it shows
    doubt: str = ""  # what may yet turn out to be harm
    suspected: tuple[Key, ...] = ()  # the workers on which that holds even a proved change
    unwatched: dict[Owner, timedelta] = field(default_factory=dict)  # until their probes have told
    is_loaded: bool = False  # an application does well there

    @property
    def cause(self) -> str:
        return HARMS.format(self.harm)


@dataclass(frozen=True)
class Cohort:
    """The workers that have one change."""

    cluster: BKECluster
    workload: Workload
    ledger: Ledger
    change: Change
    own: tuple[Member, Probation] | None = None  # one that has only just got it

    @property
    def members(self) -> dict[Key, Probation]:
        """Each with its probation, in the order in which we have learnt of them."""
        return self.ledger.probations.get(self.change, {})

    @property
    def is_proved(self) -> bool:
        return self.ledger.proved[self.change] > 0

    @property
    def suspected(self) -> tuple[Key, ...]:
        """Those whose Pods were failing at the watcher's last look, maybe by the change's doing."""
        return self.ledger.suspected.get(self.change, ())

    @property
    def canaries(self) -> list[Key]:
        done = (c.done for c in self.cluster.status.canaries if c.operation == self.change[0])
        keys = (self.cluster.key._replace(name=name) for names in done for name in names)
        return [key for key in keys if key in self.members]

    def foremost(self, latest: int) -> list[Key]:
        """Pick those whose Pods tell the most: the first, the canaries, and the `latest`."""
        first, last = islice(self.members, 1), islice(reversed(self.members), latest)
        return list(dict.fromkeys([*first, *self.canaries[:10], *last]))

    async def look(self, workers: Iterable[Key], now: datetime) -> Look:
        """Look at the Pods of some of its workers, and at the siblings of any that fail."""
        watched = self._serving(workers)
        listed = await asyncio.gather(*(pods.on_node(self.workload.client, n) for n in watched))
        found, suspects = Look(), defaultdict[tuple[Owner, str], list[Object]](list)
        well = defaultdict[Owner, list[timedelta]](list)
        for (_, since), on_node in zip(watched.values(), listed, strict=True):
            for pod in filter(self._tells, on_node):
                if symptoms.of(pod, since, now):
                    suspects[pods.workload_of(pod), pods.revision(pod)].append(pod)
                elif pods.is_ready(pod):
                    watched_for = now - max(since, symptoms.ready_since(pod))
                    well[pods.workload_of(pod)].append(
                        symptoms.watch_time(pod) + _REPORT - watched_for
                    )
                    found.is_loaded |= not (pods.is_daemon(pod) or pods.is_mirror(pod))
        found.unwatched = {o: min(left) for o, left in well.items() if min(left) > timedelta()}
        if suspects:
            await self._judge(suspects, found, now)
        return found

    def _serving(self, workers: Iterable[Key]) -> dict[str, tuple[Key, datetime]]:
        """Find the Nodes of those that serve, and since when each has done so with the change."""
        found = {}
        for key in workers:
            member, probation = self.ledger.members.get(key), self.members.get(key)
            if self.own and key == self.own[0].key:
                found[self.own[0].node] = key, self.own[1].since
            elif member and probation and member.ready and _is_in_service(member):
                found[member.node] = (
                    key,
                    max(probation.since, member.ready_since or probation.since),
                )
        return found

    def _tells(self, pod: Object) -> bool:
        is_left_out = pods.can_finish(pod) or self.cluster.spec.drain.exempts(pod)
        return pods.is_live(pod) and not is_left_out

    async def _judge(
        self, suspects: Mapping[tuple[Owner, str], Sequence[Object]], found: Look, now: datetime
    ) -> None:
        probations = {**self.members, **({self.own[0].key: self.own[1]} if self.own else {})}
        serving, at_work = self._serving(probations), self._at_work()
        baselines = [
            m.disruption.baseline for m in at_work if m.disruption and m.disruption.baseline
        ]
        unwell = {owner for each in probations.values() for owner in each.unwell}
        unwell |= {owner for each in baselines for owner in each.unwell}
        whole = (w for each in baselines for w in each.workloads if w.ready == w.pods)
        worked = {(each.owner, revision) for each in whole for revision in each.revisions}
        touched = {
            self.ledger.members[key].node for key in probations if key in self.ledger.members
        }
        touched |= {m.node for m in at_work if m.disruption and not m.disruption.can_be_cancelled}
        unchanged = {node.name for node in self.workload.nodes.all() if node.ready} - touched
        is_new = all(now - each.since < _EARLY for each in probations.values())
        is_early = (len(touched) == 1 and is_new) or probations.keys() <= {*self.canaries}
        changed = {node: since for node, (_, since) in serving.items()}
        to_start = max(
            symptoms.LONGEST_WATCH, timedelta(seconds=self.cluster.spec.drain.timeout_seconds / 3)
        )
        for (owner, revision), some in sorted(suspects.items()) if changed else ():
            given = Circumstances(
                changed,
                unchanged,
                is_early,
                has_worked=(owner, revision) in worked,
                was_unwell=owner in unwell,
                is_general=not found.is_loaded,
                to_start=to_start,
                now=now,
            )
            if not (said := verdict.judge(await self._family(some), given)):
                continue
            found.doubt = found.doubt or _described(owner, said)
            workers = tuple({serving[pods.node_of(s.pod)][0]: 0 for s in said.symptoms})
            found.suspected += workers if said.is_grave else ()
            if said.is_final:
                found.harm, found.blamed = _described(owner, said), workers
                return

    def _at_work(self) -> list[Member]:
        return [member for member in self.ledger.notable.values() if member.disruption]

    async def _family(self, some: Sequence[Object]) -> list[Object]:
        """List the Pods of the same controller and revision as these, which are among them."""
        metadata, uid = some[0]["metadata"], pods.controller(some[0]).get("uid")
        if not pods.owner_of(some[0]):
            return list(some)
        labels = metadata.get("labels", {})
        selector = next(
            (f"{name}={labels[name]}" for name in _REVISION_LABELS if name in labels), ""
        )
        params = {"labelSelector": selector, "limit": _MOST_SIBLINGS}
        page = await self.workload.client.request(
            "GET", PODS.path(metadata["namespace"]), None, params
        )
        family = {key_of(pod): pod for pod in (*some, *(page["items"] or ()))}
        return [
            p for p in family.values() if pods.is_live(p) and pods.controller(p).get("uid") == uid
        ]


def _is_in_service(member: Member) -> bool:
    return not member.disruption or member.disruption.stage in (Stage.PREPARE, Stage.SETTLE)


def _described(owner: Owner, said: Verdict) -> str:
    others = f", while {said.siblings} of its Pods do well without it" if said.siblings else ""
    return f"{owner} fails with the change{others} ({pods.why_unready(said.symptoms[0].pod)})"
