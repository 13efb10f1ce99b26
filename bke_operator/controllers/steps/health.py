"""Whether the workloads that a disruption has touched are as available as before. It is pure."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from bke_operator.api.base import Object, key_of
from bke_operator.api.record import Availability, Baseline, Owner
from bke_operator.kube import pod_resources
from bke_operator.kube.pod_resources import Amounts, condition_of, is_finished
from bke_operator.wording import few
from bke_operator.workload import pods
from bke_operator.workload.census import Census
from bke_operator.workload.nodes import Node

_UID_END = -12


@dataclass(frozen=True)
class Shortfall:
    """A workload that has fewer Ready Pods than it had."""

    owner: Owner
    ready: int
    needed: int
    unready: Sequence[Object]

    @property
    def unschedulable(self) -> list[Object]:
        return [pod for pod in self.unready if pods.is_unschedulable(pod)]

    @property
    def waits_to_spread(self) -> bool:
        verdicts = list(map(_verdict, self.unready))
        return bool(verdicts) and all("topology spread constraints" in each for each in verdicts)

    def points_at(self, node: Node) -> bool:
        """Tell whether a Pod fails on this Node, or finds none, so that a roll-back may help."""
        here = any(pod["spec"].get("nodeName") == node.name for pod in self.unready)
        return here or bool(self.unschedulable and not node.unschedulable)

    def __str__(self) -> str:
        why = _why_unready(self.unready[0]) if self.unready else "no Pod has been made for it"
        return f"{self.owner} has {self.ready} of {self.needed} Pods Ready ({why})"


def touched(on_node: Sequence[Object], now: datetime) -> set[Owner]:
    """Return the workloads that have a working Pod here. A Job has no availability."""
    owners = {pods.owner_of(pod) for pod in on_node if _works(pod, now)}
    return {owner for owner in owners if owner and not owner.kind.startswith("Job")}


def baseline(
    node: Node,
    staying: Sequence[Object],
    censuses: Mapping[Owner, Census],
    earlier: Baseline | None,
    now: datetime,
) -> Baseline:
    """Note how things stand. `staying` are not to move, and what was seen `earlier` is kept."""
    workloads = {
        owner: Availability(
            owner,
            census.all_ready or sum(_works(pod, now) for pod in census.pods),
            tuple(sorted({*map(pods.revision, census.pods), *census.next_revision})),
        )
        for owner, census in censuses.items()
    }
    workloads |= {each.owner: each for each in earlier.workloads} if earlier else {}
    running = [pod for pod in staying if pods.is_live(pod)]
    return Baseline(
        tuple(workloads[owner] for owner in sorted(workloads)),
        tuple(sorted(pod["metadata"]["uid"][_UID_END:] for pod in running)),
        pod_resources.total(map(pod_resources.allocated, running)),
        node.pressure if running else False,
    )


def shortfalls(before: Baseline, censuses: Mapping[Owner, Census]) -> Iterator[Shortfall]:
    """Yield the workloads that lack Pods. A scale-down or a new revision is not our doing."""
    for was in before.workloads:
        if not (census := censuses.get(was.owner)) or census.all_ready:
            continue
        # A DaemonSet has no count of its own, and its Pod that the kubelet refused is still wanted.
        is_daemon = was.owner.kind == "DaemonSet"
        present = [pod for pod in census.pods if is_daemon or not is_finished(pod)]
        needed = min(was.ready, len(present) if census.replicas is None else census.replicas)
        unready = [pod for pod in present if not pods.is_ready(pod)]
        ours = [pod for pod in unready if pods.revision(pod) in was.revisions]
        if len(present) - len(ours) < needed:
            staying = [pod for pod in ours if not pods.is_terminating(pod)]
            yield Shortfall(was.owner, len(present) - len(unready), needed, staying)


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
        victims = {str(pods.owner_of(pod) or f"Pod {key_of(pod)}") for pod in rejected}
        reason = rejected[0]["status"]["reason"][:100]
        return f"the kubelet has stopped Pods of {few(sorted(victims))} ({reason})"
    victims_of = few([str(each.owner) for each in before.workloads]) or "its Pods"
    lacking = Amounts(*before.requests).above(Amounts.of(dict(node.allocatable)))
    if len(before.pods) > pod_resources.quantity(node.allocatable.get("pods", "0")):
        lacking.append("pods")
    if lacking:
        return f"the Node no longer has room ({', '.join(lacking)}) for {victims_of}"
    if node.pressure and not before.pressure:
        return f"the kubelet now reports pressure, and will evict {victims_of}"
    return ""


def _works(pod: Object, now: datetime) -> bool:
    """Tell a Pod that serves. One that keeps crashing is Ready for moments at a time."""
    return pods.is_ready(pod) and not pods.keeps_crashing(pod, now)


def _verdict(pod: Object) -> str:
    return str(condition_of(pod["status"], "PodScheduled").get("message", ""))


def _why_unready(pod: Object) -> str:
    status, name = pod["status"], pod["metadata"]["name"]
    if pods.is_unschedulable(pod):
        return f"Pod {name} cannot be scheduled: {_verdict(pod)[:200].rstrip('.')}"
    waiting = (each.get("state", {}).get("waiting", {}) for each in pods.container_statuses(pod))
    reason = next((each["reason"] for each in waiting if "reason" in each), status.get("reason"))
    where = f" on {node}" if (node := pod["spec"].get("nodeName")) else ""
    return f"Pod {name}{where} is {reason[:100] if reason else 'not Ready'}"
