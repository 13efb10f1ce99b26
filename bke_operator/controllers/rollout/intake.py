"""Making BKERollouts of annotations, and of what the specs and policies call for.

Each request is answered by a rollout before its annotation goes, and no worker begins in between.
So after a crash it is found to be answered, and is neither lost nor carried out twice.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from bke_operator.api import names
from bke_operator.api import rollout as rollouts
from bke_operator.api.base import Key
from bke_operator.api.cluster import BKECluster
from bke_operator.api.node import BKENode
from bke_operator.api.record import Purpose, Record
from bke_operator.api.rollout import BKERollout, RolloutRecord, Workers
from bke_operator.api.selectors import matches
from bke_operator.api.staging import Selector
from bke_operator.api.states import Event
from bke_operator.api.wording import listed
from bke_operator.controllers.context import Context
from bke_operator.controllers.rollout import demand
from bke_operator.controllers.worker import asked
from bke_operator.provisioners.plan import spec_labels
from bke_operator.provisioners.profiles import merge

_ALL = {"all", "now", "true"}
_POLICIES = {
    Purpose.UPDATE: "the specs",
    Purpose.UPGRADE: "kubernetesVersion",
    Purpose.PATCH: "patchPolicy",
    Purpose.REBOOT: "rebootPolicy",
}


def has_request(node: BKENode) -> bool:
    if not asked.has_own_request(node):
        return False
    return not node.spec.is_control_plane and bool(_requests(node))


async def from_workers(context: Context, cluster: BKECluster, nodes: Iterable[BKENode]) -> None:
    """Make one rollout of all that the same person has asked of single workers."""
    await context.inventory.rollouts.refresh()
    requests: dict[tuple[Purpose, str], list[BKENode]] = defaultdict(list)
    for node in (nodes := list(nodes)):
        for purpose in _requests(node):
            annotation = asked.ANNOTATIONS[purpose]
            is_new = annotation in node.metadata.annotations
            by = node.metadata.signer(annotation) if is_new else "a user of an earlier release"
            requests[purpose, by].append(node)
    for (purpose, by), chosen in requests.items():
        await _request(context, cluster, purpose, by, chosen)
    for node in map(context.store.latest, nodes):
        await _mark_as_taken(context, node)


async def from_cluster(context: Context, cluster: BKECluster, purpose: Purpose) -> None:
    """Carry out an annotation of the BKECluster: a request for some or all workers, or a cancel."""
    await context.inventory.rollouts.refresh()
    annotation, workers = asked.ANNOTATIONS[purpose], context.inventory.workers(cluster.key)
    value, by = cluster.metadata.annotations[annotation], cluster.metadata.signer(annotation)
    words = set(value.replace(",", " ").split())
    if value.strip().lower() in names.CANCEL:
        for node in workers:
            if asked.is_requested(context.observe(node), purpose):
                cancel = {annotation: value, names.SIGNATURES[annotation]: by}
                await context.store.annotate(node, cancel)
    else:
        chosen = workers if words <= _ALL else named_by(words, workers)
        await _request(context, cluster, purpose, by, chosen)
        if not words <= _ALL:
            complain_of_strangers(context, cluster, annotation, words, chosen)
    await context.store.annotate_cluster(cluster, {annotation: None})


async def from_policies(context: Context, cluster: BKECluster) -> bool:
    """Make a rollout for each kind of automatic work that lacks one. Return whether any did."""

    def lacking() -> list[Purpose]:
        demands = context.ledger(cluster.key).demands()
        automatic = (each for each in demands if each.rules.staged and not each.is_asked)
        return sorted({each.purpose for each in automatic if not each.rollout})

    if not lacking() or not is_settled(context, cluster):
        return False
    await context.inventory.rollouts.refresh()  # an earlier try may have got no answer
    for purpose in lacking():
        inputs = demand.policy_of(cluster, purpose)
        record = RolloutRecord(by=_POLICIES[purpose], automatic=True, inputs=inputs)
        await _create(context, cluster.key, purpose, Workers(all=True), record)
    return True


def is_settled(context: Context, cluster: BKECluster) -> bool:
    """Tell whether its status has the digest of its profiles, which is part of a change's."""
    return cluster.status.profiles == merge(context.inventory.profiles_of(cluster.key)).digest


def selection(context: Context, cluster: BKECluster, selector: Selector) -> str:
    """Find whom a selector picks now, for a rollout's record. Later labels do not count."""
    workers, wanted = context.inventory.workers(cluster.key), selector.dump()
    picked = [
        rollouts.mark(node.key.name)
        for node in workers
        if matches(wanted, spec_labels(node, cluster.spec))
    ]
    return "all" if len(picked) == len(workers) else " ".join(picked) or "none"


def named_by(words: set[str], workers: Sequence[BKENode]) -> list[BKENode]:
    return [worker for worker in workers if {worker.spec.ip, worker.key.name} & words]


def complain_of_strangers(
    context: Context,
    cluster: BKECluster,
    annotation: str,
    words: set[str],
    found: Sequence[BKENode],
) -> None:
    if unknown := words - {word for node in found for word in (node.spec.ip, node.key.name)}:
        text = f"{annotation} names no worker of this cluster: {listed(unknown)}."
        context.events.add(cluster, Event.REQUEST_FAILED, text)


def _requests(node: BKENode) -> list[Purpose]:
    return [purpose for purpose in asked.ANNOTATIONS if asked.awaits_rollout(node, purpose)]


async def _request(
    context: Context, cluster: BKECluster, purpose: Purpose, by: str, chosen: Sequence[BKENode]
) -> None:
    """Make a rollout for those of the workers that none is about to reach anyway."""
    left = sorted(node.key.name for node in chosen if not _is_covered(context, node, purpose))
    are_all = len(left) > 1 and len(left) == len(context.inventory.workers(cluster.key))
    for workers in [Workers(all=True)] if are_all else rollouts.naming(left):
        await _create(context, cluster.key, purpose, workers, RolloutRecord(by=by))


def _is_covered(context: Context, node: BKENode, purpose: Purpose) -> bool:
    answered = (node.record.disruption and node.record.disruption.rollouts) or ()
    going = demand.going_requests(context.observe(node), purpose)
    return any(each.id not in answered and not each.spec.patch.dump() for each in going)


async def _mark_as_taken(context: Context, node: BKENode) -> None:
    """Remove the requests that a rollout covers. One from an earlier release stays stopped."""
    taken = [purpose for purpose in _requests(node) if _is_covered(context, node, purpose)]
    record: Record = node.record
    for purpose in set(taken).intersection(record.requests.inherited):
        inherited = tuple(each for each in record.requests.inherited if each is not purpose)
        record = record.with_requests(inherited=inherited)
        if stop := record.stop(purpose):
            ids = tuple(each.id for each in asked.unanswered(context.observe(node), purpose))
            record = record.with_stop(purpose, replace(stop, rollouts=ids))
    annotations: dict[str, str | None] = {asked.ANNOTATIONS[purpose]: None for purpose in taken}
    if record != node.record:
        annotations[names.NODE_RECORD] = str(record)
    if annotations:
        await context.store.patch(node, {"annotations": annotations}, exact=True)


async def _create(
    context: Context, cluster: Key, purpose: Purpose, workers: Workers, record: RolloutRecord
) -> BKERollout:
    manifest = rollouts.manifest(cluster, purpose, workers)
    manifest["metadata"]["annotations"] = {names.NODE_RECORD: str(record)}
    context.store.require_lead()
    return context.inventory.rollouts.remember(await context.client.create(manifest))
