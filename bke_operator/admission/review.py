"""The webhooks."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime

from bke_operator.admission import (
    cluster_rules,
    deletion,
    node_rules,
    passwords,
    pool_rules,
    signing,
)
from bke_operator.admission.defaults import normalise
from bke_operator.admission.flux import keeping_protections
from bke_operator.admission.problems import Denied, Problem, shown
from bke_operator.admission.reading import (
    parse_node,
    parse_pool,
    read_cluster,
    read_node,
    read_pool,
    read_profile,
    read_rollout,
)
from bke_operator.api import names
from bke_operator.api.base import Key, Kubelet, Object, key_of
from bke_operator.api.node import BKENode
from bke_operator.api.pool import BKENodePool
from bke_operator.api.sealing import SealError
from bke_operator.api.states import ClusterState, Provisioning
from bke_operator.kube.client import Client
from bke_operator.kube.resources import BKE_NODES, BKE_POOLS
from bke_operator.management.claims import PENDING, Claims
from bke_operator.management.inventory import Inventory
from bke_operator.management.keys import KeyStore
from bke_operator.management.passwords import scrubbed
from bke_operator.provisioners import profiles
from bke_operator.provisioners.plan import select


@dataclass(frozen=True)
class Request:
    """A create, or with `old` an update. For a deletion, `new` is the object."""

    new: Object = field(repr=False)
    old: Object | None = field(repr=False)
    user: str
    dry_run: bool
    warnings: list[str]


@dataclass(frozen=True)
class Admission:
    client: Client
    inventory: Inventory
    keys: KeyStore
    claims: Claims
    provisioning: Provisioning  # of new nodes
    operator_user: str

    async def default_node(self, request: Request) -> Object:
        """Return the merge patch that makes a BKENode fit to store.

        It denies too. The schema is checked between the two webhooks, and would report its first
        finding alone.
        """
        metadata = self._metadata(request)
        obj = request.new | {"metadata": request.new["metadata"] | metadata}
        old = self._old(request, obj)
        node, problems = read_node(obj, old)
        problems += await self._duplicates(node, old)
        password = node.spec.password
        if not node.spec.is_control_plane:
            try:
                password = await passwords.sealed(node, old, self.keys)
            except SealError as error:
                problems.append(passwords.problem(error))
        if problems:
            raise Denied(problems)
        if node.spec.is_control_plane:
            return {}

        spec = normalise(obj["spec"]) | ({"password": password} if password else {})
        if request.old:  # as BKE stored them, which the CRD holds immutable to the letter
            spec |= {name: request.old["spec"].get(name) for name in ("ip", "hostname", "role")}
        given = await passwords.plaintext(node, self.keys)
        metadata["annotations"] |= scrubbed(metadata["annotations"], password, given, normalise)
        metadata |= keeping_protections(obj)
        if request.old and old and passwords.is_rotation(old, node, password):
            # The field stays its owner's, whose next server-side apply would else be a conflict.
            metadata["managedFields"] = request.old["metadata"].get("managedFields")
        return {"metadata": metadata, "spec": spec}

    async def validate_node(self, request: Request) -> None:
        """Judge the object as it will be stored, after all other webhooks; then claim its IP."""
        old = self._old(request, request.new)
        node, problems = read_node(request.new, old)
        problems += await passwords.check(node, old, self.keys)
        if problems:
            raise Denied(problems)
        if not old and not request.dry_run and (taken := await self.claims.take(node)):
            wait = f"if that create failed, try again in {PENDING.seconds} s"
            name, value = f"spec.{taken.field}", getattr(node.spec, taken.field)
            raise Denied([_taken(name, value, taken.holder, f"give another, or {wait}")])
        request.warnings.extend(self._cluster_warning(node) if not old else ())
        request.warnings.extend(self._lost_flags(node))
        request.warnings.extend(_unused(node_rules.unused_fields(node)))

    async def validate_cluster(self, request: Request) -> None:
        cluster, problems = read_cluster(request.new, request.old)
        if problems:
            raise Denied(problems)
        request.warnings.extend(_unused(cluster_rules.unused_fields(cluster.spec)))

    async def default_pool(self, request: Request) -> Object:
        """Judge a pool, and return the merge patch that makes it fit to store.

        That keeps what a saved copy of the pool may lack: its current record, and its count.
        """
        obj, patch = request.new, {}
        if request.old and request.user != self.operator_user:
            before, given = (
                each["metadata"].get("annotations") or {} for each in (request.old, obj)
            )
            if (record := before.get(names.NODE_RECORD)) != given.get(names.NODE_RECORD):
                patch["metadata"] = {"annotations": {names.NODE_RECORD: record}}
                annotations = given | patch["metadata"]["annotations"]
                obj = obj | {"metadata": obj["metadata"] | {"annotations": annotations}}
        spec: Object = {}
        if request.old and (count := self._lost_count(request.old, obj)) is not None:
            request.warnings.append(f"the pool stays at {count}; set spec.replicas to change that")
            spec["replicas"] = count
            obj = obj | {"spec": obj["spec"] | spec}
        self._judged_pool(obj, request)
        if isinstance(template := obj["spec"].get("template"), dict):
            spec["template"] = normalise(template)
        return patch | {"spec": spec}

    async def validate_pool(self, request: Request) -> None:
        pool = self._judged_pool(request.new, request)
        if not pool.lends:
            self._require_no_machines(pool)
        kept = {node.spec.ip for node in self.inventory.members(pool) if not node.deleting}
        if strays := sorted(kept - set(pool.addresses)):
            request.warnings.append(
                f"{len(strays)} of the pool's workers, such as {strays[0]}, are not in "
                "spec.addresses; they stay until you delete their BKENodes or lower spec.replicas"
            )
        if not self.inventory.clusters.get(pool.cluster_key):
            request.warnings.append(f"BKECluster {pool.cluster_key} does not exist; the pool waits")

    async def validate_profile(self, request: Request) -> None:
        """Judge a BKEHostProfile, and warn of its conflicts with others.

        A conflict only warns, or two profiles could never change a value that they share.
        """
        profile, problems = read_profile(request.new)
        if problems:
            raise Denied(problems)
        if not (cluster := self.inventory.clusters.get(profile.cluster_key)):
            request.warnings.append(f"BKECluster {profile.cluster_key} does not exist")
            return
        others = (p for p in self.inventory.profiles_of(cluster.key) if p.key != profile.key)
        every = (*others, profile)
        mixes = {select(every, node, cluster.spec) for node in self.inventory.workers(cluster.key)}
        conflicts = (each for mix in mixes for each in profiles.merge(mix).conflicts.items())
        request.warnings.extend({text for pair, text in conflicts if profile.key.name in pair})

    async def default_rollout(self, request: Request) -> Object:
        """Judge a BKERollout, and note who has created or steered it."""
        if request.user == self.operator_user:
            return {}
        rollout, old, problems = read_rollout(request.new, request.old)
        if problems:
            raise Denied(problems)
        if not self.inventory.clusters.get(rollout.cluster_key):
            request.warnings.append(f"BKECluster {rollout.cluster_key} does not exist")
        record = signing.of_rollout(rollout, old, request.user, datetime.now(UTC))
        return {"metadata": {"annotations": {names.NODE_RECORD: str(record)}}}

    async def sign(self, request: Request) -> Object:
        """Note who has set an annotation that asks for work, or that overrides a wait."""
        if request.user == self.operator_user:
            return {}
        annotations = signing.of_annotations(request.new, request.old or {}, request.user)
        return {"metadata": {"annotations": annotations}} if annotations else {}

    async def validate_scale(self, request: Request) -> None:
        """Judge a pool's new count. `kubectl scale` sends a Scale in place of the pool."""
        if obj := await self.client.get(BKE_POOLS, key_of(request.new)):
            wanted = request.new.get("spec", {}).get("replicas", 0)
            if problems := list(pool_rules.replicas(parse_pool(obj), wanted)):
                raise Denied(problems)
            if wanted:
                self._require_no_machines(parse_pool(obj))

    async def preview_deletion(self, request: Request) -> None:
        """Warn of what would hold up the drain after a deletion. This never denies."""
        if node := self.inventory.nodes.get(key_of(request.new)):
            request.warnings.extend(await deletion.warnings(self.client, node))

    def _require_no_machines(self, pool: BKENodePool) -> None:
        lent = (node for node in self.inventory.members(pool) if node.machine and not node.deleting)
        if node := next(lent, None):
            reason = f"the pool is scaled by Machines, such as that of BKEMachine {node.machine}"
            fix = "keep it 0 and without autoscaling, and scale the MachineDeployment"
            fix += f"; if that Machine is gone, first delete BKENode {node.key.name}"
            raise Denied([Problem("spec.replicas", reason, fix)])

    def _lost_count(self, old: Object, new: Object) -> int | None:
        """Return the pool's present count, if this update would make it take every address."""
        before = parse_pool(old)
        if before.takes_all or not parse_pool(new).takes_all:
            return None
        members = self.inventory.members(before)
        return before.wanted([node.spec.ip for node in members if not node.deleting])

    def _judged_pool(self, obj: Object, request: Request) -> BKENodePool:
        old = parse_pool(request.old) if request.old else None
        pool, problems = read_pool(obj, self.provisioning, old)
        if problems:
            raise Denied(problems)
        return pool

    def _metadata(self, request: Request) -> Object:
        """Return the annotations and finalizers that a BKENode is to be stored with.

        A new node gets its finalizer and first pin here, so it is never stored without them.
        """
        metadata = request.new["metadata"]
        annotations = dict(metadata.get("annotations") or {})
        finalizers = list(dict.fromkeys([*(metadata.get("finalizers") or ()), names.FINALIZER]))
        if not request.old:
            annotations.setdefault(names.PIN_PROVISIONER, self.provisioning.value)
            return {"annotations": annotations, "finalizers": finalizers}
        before = request.old["metadata"].get("annotations") or {}
        pins = {pin: before[pin] for pin in names.PINS if pin in before}
        dropped = [pin for pin in pins if pin not in annotations]
        kept: Object = {"annotations": pins | annotations}
        if names.NODE_RECORD in before and request.user != self.operator_user:
            # It keeps changing, so a saved copy of the object has an older one.
            kept["annotations"][names.NODE_RECORD] = before[names.NODE_RECORD]
        # `kubectl replace` with the original file drops all that is ours, without meaning to.
        if dropped and len(dropped) == len(pins):
            if "deletionTimestamp" not in request.old["metadata"]:
                kept["finalizers"] = finalizers
        elif dropped:
            request.warnings.append(f"only the operator may remove {', '.join(dropped)}; kept")
        return kept

    def _old(self, request: Request, new: Object) -> BKENode | None:
        if not request.old:
            return None
        old = request.old
        if request.user == self.operator_user:  # whose changes to the pins are no changes
            annotations = new["metadata"].get("annotations") or {}
            old = old | {"metadata": old["metadata"] | {"annotations": annotations}}
        return parse_node(old)[0]

    async def _duplicates(self, node: BKENode, old: BKENode | None) -> list[Problem]:
        """Return a problem for each other BKENode that has this IP or Node name.

        It goes by the cache, for a complete denial and for dry runs. Claims settle races.
        """
        if old and old.cluster_key.name:  # one that BKE stored without a cluster may get one
            return []
        named, hostname = self.inventory.by_node_name, node.spec.hostname.lower()
        wanted = [("spec.hostname", node.spec.hostname, named[node.cluster_key, hostname])]
        if not old:
            wanted.insert(0, ("spec.ip", node.spec.ip, self.inventory.by_ip[node.spec.ip]))
        if node.node_name != hostname:  # as in a copy of another node's `kubectl get -o yaml`
            pin = f"metadata.annotations[{names.PIN_NODE}]"
            wanted.append((pin, node.node_name, named[node.cluster_key, node.node_name]))
        problems = []
        for name, value, holders in wanted:
            for key in sorted(holders - {node.key} if old else holders):
                cached = self.inventory.nodes.get(key)
                live = await self.client.get_metadata(BKE_NODES, key)
                if not cached or not live or live["uid"] != cached.metadata.uid:
                    continue
                if "deletionTimestamp" in live:
                    fix = "wait until its deletion has finished"
                elif key == node.key:
                    continue  # the API server has the better words
                elif name.startswith("spec."):
                    fix = "give another, or delete that BKENode"
                else:
                    fix = "remove the pinned-* annotations from this copy"
                problems.append(_taken(name, value, key, fix))
        return problems

    def _lost_flags(self, node: BKENode) -> list[str]:
        cluster = self.inventory.clusters.get(node.cluster_key)
        shared = cluster.spec.settings.kubelet if cluster else Kubelet()
        lost = ", ".join(sorted(shared.flags.keys() - node.spec.kubelet_over(shared).flags))
        fix = "set spec.kubelet.merge to keep them"
        return [f"spec.kubelet replaces the cluster's, so it loses {lost}; {fix}"] if lost else []

    def _cluster_warning(self, node: BKENode) -> list[str]:
        cluster = self.inventory.clusters.get(node.cluster_key)
        named = f"BKECluster {node.cluster_key}"
        if not cluster:
            return [f"{named} does not exist; the node will wait for it"]
        if cluster.paused:
            return [f"{named} is paused; the node will wait for it"]
        for held in cluster.status.conditions:
            if held.type == "WorkersCanJoin" and held.status != "True":
                return [f"{named} cannot take workers yet ({held.reason}); the node will wait"]
        if cluster.status.cluster_status == ClusterState.UNHEALTHY:
            return [f"{named} is Unhealthy; the node will join all the same"]
        return []


def _taken(name: str, value: str, holder: Key, fix: str) -> Problem:
    return Problem(name, f"{shown(value)} is already used by BKENode {holder}", fix)


def _unused(fields: Iterable[str]) -> list[str]:
    listed = ", ".join(fields)
    return [f"these fields are kept but have no effect: {listed}"] if listed else []
