"""Whether the workloads that a disruption has touched are as available as before. It is pure."""

from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from bke_operator.api.base import Object, timestamp
from bke_operator.api.record import Availability, Baseline, Owner
from bke_operator.api.wording import few
from bke_operator.kube import pod_resources
from bke_operator.kube.pod_resources import Amounts, is_finished
from bke_operator.workload import placement, pods
from bke_operator.workload.census import Census
from bke_operator.workload.nodes import Node

_UID_END = -12
_UNWELL_KEPT = 30


@dataclass(frozen=True)
class Shortfall:
    """A workload that has fewer Ready Pods than it had, by the disruption's doing."""

    owner: Owner
    ready: int
    needed: int
    unready: Sequence[Object]
    refusal: str = ""  # why no Pod has been made for it, if that is known

    @property
    def unschedulable(self) -> list[Object]:
        return [pod for pod in self.unready if pods.is_unschedulable(pod)]

    @property
    def cannot_move(self) -> bool:
        """Whether its Pods have no other place, so that nothing comes of waiting for them."""
        has_none = (pod for pod in self.unschedulable if not pod["status"].get("nominatedNodeName"))
        return any(has_none) or any(map(placement.is_pinned, self.unready))

    def cannot_leave(self, node: str) -> bool:
        """Tell whether its Pods have no other place, or have come back to this Node by choice."""
        return self.cannot_move or {*map(pods.node_of, self.unready)} == {node}

    @property
    def waits_to_spread(self) -> bool:
        said = list(map(pods.schedulers_word, self.unready))
        return bool(said) and all("topology spread constraints" in each for each in said)

    def __str__(self) -> str:
        unmade = "no Pod has been made for it" + (self.refusal and f": {self.refusal[:300]}")
        why = pods.why_unready(self.unready[0]) if self.unready else unmade
        return f"{self.owner} has {self.ready} of {self.needed} Pods Ready ({why})"


def named(short: Sequence[Shortfall]) -> str:
    more = f", and {len(short) - 3} more" if len(short) > 3 else ""
    return "; ".join(map(str, short[:3])) + more


def touched(on_node: Sequence[Object], now: datetime) -> set[Owner]:
    """Return the workloads that have a working Pod here. A Job has no availability."""
    owners = {pods.owner_of(pod) for pod in on_node if pods.works(pod, now)}
    return {owner for owner in owners if owner and not owner.kind.startswith("Job")}


def of_workload(owner: Owner, census: Census, now: datetime) -> Availability:
    """Note how a workload stands. The clock that dates its Pods may be behind ours."""
    live = list(filter(pods.is_live, census.pods))
    dates = [datetime.fromisoformat(pod["metadata"]["creationTimestamp"]) for pod in live]
    after_the_last = max(dates) + timedelta(seconds=1) if dates and not census.all_ready else now
    return Availability(
        owner,
        census.all_ready or sum(pods.works(pod, now) for pod in live),
        tuple(sorted({*map(pods.revision, census.pods), *census.next_revision})),
        census.all_ready or len(live),
        timestamp(min(now, after_the_last)),
    )


def baseline(
    node: Node,
    on_node: Sequence[Object],
    censuses: Mapping[Owner, Census],
    earlier: Baseline | None,
    now: datetime,
    *,
    drains: bool,
) -> Baseline:
    """Note how things stand. What was seen `earlier` is kept."""
    workloads = {owner: of_workload(owner, census, now) for owner, census in censuses.items()}
    workloads |= {each.owner: each for each in earlier.workloads} if earlier else {}
    running = [pod for pod in on_node if pods.is_live(pod)]
    unwell = {pods.workload_of(pod) for pod in running if pods.ails(pod, now)}
    return Baseline(
        tuple(workloads[owner] for owner in sorted(workloads)),
        () if drains else tuple(sorted(pod["metadata"]["uid"][_UID_END:] for pod in running)),
        len(running),
        pod_resources.total(map(pod_resources.allocated, running)),
        node.pressure if running else False,
        tuple(sorted(unwell))[:_UNWELL_KEPT],
    )


def raised(before: Baseline, censuses: Mapping[Owner, Census]) -> Baseline:
    """Return a baseline that also counts the Pods that have become Ready since it was noted."""
    ready = {
        owner: census.all_ready or sum(map(pods.is_ready, census.pods))
        for owner, census in censuses.items()
    }
    workloads = (
        replace(was, ready=max(was.ready, min(was.pods, ready.get(was.owner, 0))))
        for was in before.workloads
    )
    return replace(before, workloads=tuple(workloads))


def with_unwell(before: Baseline, owners: Set[Owner]) -> Baseline:
    return replace(before, unwell=tuple(sorted({*before.unwell, *owners}))[:_UNWELL_KEPT])


def shortfalls(
    before: Baseline, censuses: Mapping[Owner, Census], node: str
) -> Iterator[Shortfall]:
    for was in before.workloads:
        if (census := censuses.get(was.owner)) and (found := shortfall(was, census, node)):
            yield found


def shortfall(was: Availability, census: Census, node: str) -> Shortfall | None:
    """Find what a workload lacks on account of this Node's disruption.

    A scale-down or a new revision is not our doing. Nor is the failure of a Pod that we have left
    alone, or one that has struck all such Pods too.
    """
    if census.all_ready:
        return None
    # A DaemonSet has no count of its own, and its Pod that the kubelet refused is still wanted.
    is_daemon = was.owner.kind == "DaemonSet"
    present = [pod for pod in census.pods if is_daemon or not is_finished(pod)]
    wanted = len(present) if census.replicas is None else census.replicas
    unready = [pod for pod in present if not pods.is_ready(pod)]
    failing = [pod for pod in unready if pods.revision(pod) in was.revisions]
    if len(present) - len(failing) >= min(was.ready, wanted):
        return None
    staying = [pod for pod in present if not pods.is_terminating(pod)]
    left_alone = [pod for pod in staying if not _is_touched(pod, was, node)]
    if was.ready == was.pods and left_alone and not any(map(pods.is_ready, left_alone)):
        return None
    ours = [pod for pod in failing if _is_touched(pod, was, node) and not pods.is_terminating(pod)]
    if not ours and len(staying) >= min(max(was.pods, was.ready), wanted):
        return None
    ready = len(present) - len(unready)
    return Shortfall(was.owner, ready, min(was.ready, wanted), ours, census.refusal)


def harm(before: Baseline, node: Node, on_node: Sequence[Object]) -> str:
    """Say what a change has done to Pods that were to stay, even if they have found room."""
    if not before.pods:
        return ""
    rejected = [
        pod
        for pod in on_node
        if pod["metadata"]["uid"][_UID_END:] in before.pods and pods.was_rejected(pod)
    ]
    if rejected:
        victims = {str(pods.workload_of(pod)) for pod in rejected}
        reason = rejected[0]["status"]["reason"][:100]
        return f"the kubelet has stopped Pods of {few(sorted(victims))} ({reason})"
    if node.pressure and not before.pressure:
        return f"the kubelet now reports pressure, and will evict {_victims(before)}"
    return lost_room(before, node)


def lost_room(before: Baseline, node: Node) -> str:
    """Say so if the Node could no longer hold the Pods that it had."""
    lacking = Amounts(*before.requests).above(Amounts.of(dict(node.allocatable)))
    held = max(before.held, len(before.pods))
    if held > pod_resources.quantity(node.allocatable.get("pods", "0")):
        lacking.append("pods")
    if not lacking:
        return ""
    return f"the Node no longer has room ({', '.join(lacking)}) for {_victims(before)}"


def _victims(before: Baseline) -> str:
    return few([str(each.owner) for each in before.workloads]) or "its Pods"


def _is_touched(pod: Object, was: Availability, node: str) -> bool:
    return bool(pods.node_of(pod) == node or pod["metadata"]["creationTimestamp"] >= was.since)
