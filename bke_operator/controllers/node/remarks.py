"""What a joined worker's message says besides whether it is Ready. Pure functions."""

from collections.abc import Iterator

from bke_operator.api import names, remedies
from bke_operator.api.wording import few
from bke_operator.controllers.operations import STAGED
from bke_operator.controllers.rollout import demand
from bke_operator.controllers.worker import asked, conditions, trouble
from bke_operator.controllers.worker.observation import Observation

_TOLD = ("SettingsChanged", "KubeletAhead", "NotApplied", "Blocked")  # the reasons of UpToDate


def remarks(seen: Observation) -> Iterator[str]:
    if seen.joined:
        yield from _of_health(seen)
        yield from _of_upkeep(seen)
        yield from _of_waits(seen)


def _of_health(seen: Observation) -> Iterator[str]:
    last, repair = seen.node.status.host, seen.cluster and seen.cluster.spec.repair
    if last and last.problem and not any(last.problem in e.cause for e in demand.delays(seen)):
        yield last.problem
    if unhealthy := seen.unhealthy_conditions:
        yield f"Its Node reports {few(unhealthy)}."
    if seen.node.record.fenced:
        yield "It is fenced: its Node is marked out of service until its host is back."
    if last and last.power_problem and seen.bmc:
        yield last.power_problem
    if repair and seen.troubled_since and trouble.repairs_tried(seen) >= len(repair.steps) > 0:
        yield f"Repair ({', '.join(repair.steps)}) has not helped, and it is now left alone."
    if seen.joined and seen.joined.unschedulable:
        yield conditions.cordon(seen)


def _of_upkeep(seen: Observation) -> Iterator[str]:
    last = seen.node.status.host
    if (state := conditions.up_to_date(seen)).reason in _TOLD:
        yield state.message
    if last and last.reboot_required:
        yield "Its host asks for a reboot."
    if last and (patches := last.patches):
        if patches.all:
            yield f"Waiting package updates: {patches.all} ({patches.security} for security)."
        elif patches.problem and seen.cluster and seen.cluster.spec.patch_policy != "Never":
            yield patches.problem


def _of_waits(seen: Observation) -> Iterator[str]:
    node = seen.node
    if names.PAUSED in node.metadata.annotations:
        retry = ", not even its retry" if node.record.requests.probe else ""
        yield f"It is paused, so nothing is done{retry}. Go on with {remedies.unpause(node.key)}."
    yield from (delay.cause for delay in demand.delays(seen))
    if seen.wait:
        yield seen.wait.message
    for stop in demand.stops(seen):
        if not (stop.cause or seen.wait):
            way_out = f"To let them go on, run {remedies.retry(node.key)}."
            yield f"Its {stop.purpose.lower()} has failed, so no other worker gets that. {way_out}"
    if any(each.spec.is_steered or not each.record.automatic for each in seen.rollouts):
        yield from _of_rollouts(seen)


def _of_rollouts(seen: Observation) -> Iterator[str]:
    for operation in STAGED:
        purpose = operation.purpose
        requests = asked.unanswered(seen, purpose)
        if requests and seen.node.spec.maintenance:
            yield f"{purpose} will follow once spec.maintenance is unset, unless cancelled."
        held = next((each for each in requests if each.spec.paused or each.record.stopped), None)
        if not held and operation.due(seen):
            held = demand.holding(seen, purpose)
        if held and not demand.going_requests(seen, purpose):
            yield f"{purpose} is held; see {remedies.command('rollout status', held.key)}."
