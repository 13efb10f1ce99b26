"""The status of a cluster's BKEHostProfiles. It is the BKENodes' reconciler that applies them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from bke_operator.api import names
from bke_operator.api.base import Condition, Key, condition, stamp
from bke_operator.api.errors import Failure
from bke_operator.api.node import BKENode
from bke_operator.api.profile import BKEHostProfile, ProfileStatus
from bke_operator.api.wording import listed
from bke_operator.controllers.context import Context
from bke_operator.controllers.manager import Reconciler
from bke_operator.kube.queue import Queue
from bke_operator.provisioners import references
from bke_operator.provisioners.plan import select
from bke_operator.provisioners.profiles import Declared, merge

SOURCE_SECONDS = 10  # ConfigMaps are not watched: that would take a right to all of them


@dataclass(frozen=True)
class _Sources:
    digest: str
    problem: str
    version: tuple[str, int]  # of the profile
    read_at: datetime


class ProfileReconciler(Reconciler):
    """The reconciler of the profiles' status. Its keys are those of BKEClusters."""

    def __init__(self, context: Context) -> None:
        self.queue = Queue("bkehostprofile")
        self._context = context
        self._sources: dict[Key, dict[Key, _Sources]] = {}

    def cluster_changed(self, key: Key) -> None:
        self.queue.add(key)

    def bkenode_changed(self, key: Key, old: BKENode | None, new: BKENode | None) -> None:
        inventory = self._context.inventory
        if (node := new or old) and inventory.profiles_of(node.cluster_key):
            workers = inventory.by_cluster.count(node.cluster_key)
            self.queue.add_after(node.cluster_key, 0.2 + workers / 1000)

    async def reconcile(self, key: Key) -> float | None:
        context, known = self._context, self._sources.pop(key, {})
        if not (profiles := context.inventory.profiles_of(key)):
            return None
        sources = {each.key: await self._read(each, known.get(each.key)) for each in profiles}
        self._sources[key] = sources
        cluster, selected = context.inventory.clusters.get(key), defaultdict(list)
        for node in context.inventory.workers(key):
            own = select(profiles, node, cluster.spec) if cluster and not node.deleting else ()
            for profile in own:
                selected[profile.key].append((node, merge(own)))
        for profile in profiles:
            found = _status(profile, sources[profile.key], selected[profile.key], context.now())
            if found != profile.status:
                await context.store.write_profile_status(profile, found)
        return SOURCE_SECONDS if any(each.digest for each in sources.values()) else None

    async def _read(self, profile: BKEHostProfile, last: _Sources | None) -> _Sources:
        """Digest the ConfigMaps and Secrets of a profile, unless they have just been read.

        The holder's UID keeps the digest's readers from testing guesses at a Secret.
        """
        now, version = self._context.now(), (profile.metadata.uid, profile.metadata.generation)
        if last and last.version == version and (now - last.read_at).seconds < SOURCE_SECONDS - 1:
            return last
        found: list[object] = []
        problem, namespace = "", profile.key.namespace
        for file in (each for each in profile.spec.files if each.ref):
            try:
                found.append(await references.read_content(self._context.client, namespace, file))
            except Failure as failure:
                found.append(problem := str(failure))
        return _Sources(names.digest(*found)[:12] if found else "", problem, version, now)


def _status(
    profile: BKEHostProfile,
    sources: _Sources,
    workers: Sequence[tuple[BKENode, Declared]],
    now: datetime,
) -> ProfileStatus:
    is_current = sources.digest == profile.status.sources
    lacking = [node for node, declared in workers if not (is_current and _has(node, declared))]
    conflicts = (each for _, declared in workers for each in declared.conflicts.items())
    conflict = next((text for pair, text in conflicts if profile.key.name in pair), "")
    if sources.problem or conflict:
        lacking = [node for node, _ in workers]  # what it asks for is not known
        reason = "Conflict" if conflict else "SourceMissing"
        ready = condition("Ready", False, reason, conflict or sources.problem)
    else:
        ready = _progress(len(workers), lacking)
    generation = profile.metadata.generation
    return ProfileStatus(
        workers=len(workers),
        up_to_date=len(workers) - len(lacking),
        sources=sources.digest,
        conditions=stamp([ready], profile.status.conditions, generation, now),
        observed_generation=generation,
    )


def _has(node: BKENode, declared: Declared) -> bool:
    host, record = node.status.host, node.record
    differs = host and (host.differences or host.obstacle)
    return record.joined and record.host.applied.get("profiles") == declared.digest and not differs


def _progress(workers: int, lacking: Sequence[BKENode]) -> Condition:
    if not workers:
        hint = "Only the labels of BKENodes count, and those that the specs give to Nodes."
        return condition("Ready", True, "NoWorkers", f"It selects no worker of its cluster. {hint}")
    if adopted := [node.key.name for node in lacking if not node.is_managed]:
        message = f"Adopted workers get no profiles: {listed(adopted)}. Set their spec.manage."
        return condition("Ready", False, "NotManaged", message)
    if lacking:
        waiting = listed(node.key.name for node in lacking)
        message = f"Not yet on {waiting}. Their status says why, and `plan` what would change."
        return condition("Ready", False, "Pending", message)
    return condition("Ready", True, "Applied", "Every worker that it selects has it.")
