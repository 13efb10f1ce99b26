"""All that one reconcile knows of a BKENode. An operation gets it as its frozen plan."""

from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property

from bke_operator.api import names
from bke_operator.api.base import Object
from bke_operator.api.cluster import BKECluster
from bke_operator.api.node import BKENode, NodeStatus
from bke_operator.api.pool import BKENodePool
from bke_operator.api.power import Power, Redfish
from bke_operator.api.profile import BKEHostProfile
from bke_operator.api.record import Probation, Stage
from bke_operator.api.rollout import BKERollout
from bke_operator.api.states import HEALTHY, JOINING
from bke_operator.api.target import Target
from bke_operator.api.versions import is_below, upgrade_problem
from bke_operator.controllers.wait import DRY_RUN, PAUSED, WRONG_MODE, Wait
from bke_operator.management.credentials import SecretStamp
from bke_operator.provisioners.host import Host
from bke_operator.provisioners.plan import TAKEN_OVER, Plan, given_labels, host_settings, select
from bke_operator.provisioners.profiles import Declared, merge
from bke_operator.provisioners.provisioner import Provisioner
from bke_operator.workload.cluster_info import ClusterInfo
from bke_operator.workload.connection import Workload
from bke_operator.workload.metadata import NodeMetadata, evicting_taints
from bke_operator.workload.nodes import Node


@dataclass(frozen=True)
class Observation:
    node: BKENode
    now: datetime
    provisioner: Provisioner
    cluster: BKECluster | None = None
    info: ClusterInfo | None = None  # None while the workload cluster is out of reach
    out_of_reach: Wait | None = None  # why, unless the first try is still under way
    found: Node | None = None  # the Node that this BKENode is about, whoever owns it
    credentials: tuple[SecretStamp | None, ...] = ()  # of each Secret that the login uses
    pool: BKENodePool | None = None
    profiles: tuple[BKEHostProfile, ...] = ()  # all of its cluster's
    rollouts: tuple[BKERollout, ...] = ()  # those of its cluster that are in force
    wait: Wait | None = None  # what keeps it from its disruption
    orphaned: bool = False  # it is being deleted along with its namespace, cluster or CRD

    def with_status(self, status: NodeStatus) -> "Observation":
        return replace(self, node=self.node.model_copy(update={"status": status}))

    @cached_property
    def owner(self) -> str:
        return names.owner_id(self.info.uid, *self.node.key) if self.info else ""

    @cached_property
    def ours(self) -> Node | None:
        """The Node, if both it and the BKENode say that they belong together."""
        found = self.found
        pinned = found and found.name == self.node.pin(names.PIN_NODE)
        return found if found and pinned and found.owner == self.owner else None

    @cached_property
    def joined(self) -> Node | None:
        return self.ours if self.node.record.joined else None

    @property
    def is_in_play(self) -> bool:
        """Whether it is a worker that may be given work: not leaving, and not in maintenance."""
        return bool(self.joined) and not (self.node.deleting or self.node.spec.maintenance)

    @property
    def joined_by_bke(self) -> Node | None:
        """The Node that BKE has joined for it, if there is one.

        A providerID is enough to recognise a Node, and never enough to change it.
        """
        found = self.found
        matches = found and not found.owner and found.provider_id == self.node.provider_id
        return found if matches and not self.node.pin(names.PIN_NODE) else None

    @property
    def paused(self) -> bool:
        own = names.PAUSED in self.node.metadata.annotations
        return own or bool(self.cluster and self.cluster.paused)

    @property
    def blocker(self) -> Wait | None:
        """What allows looking at a node, and forbids changing it."""
        if self.paused:
            return PAUSED
        if not self.provisioner.usable:
            return WRONG_MODE
        return DRY_RUN if self.cluster and self.cluster.spec.dry_run else None

    @property
    def version(self) -> str:
        return self.cluster.spec.settings.kubernetes_version if self.cluster else ""

    @property
    def version_problem(self) -> str | None:
        return upgrade_problem(self.version, self.info.version) if self.info else None

    @property
    def version_was_raised(self) -> bool:
        """Whether the cluster's version was raised since the worker was last held against it.

        One that was adopted on an older release stays on that.
        """
        before = self.node.record.host.version
        return bool(self.version) and (not before or is_below(before, self.version))

    @cached_property
    def is_behind(self) -> bool:
        return bool((node := self.joined) and is_below(node.kubelet_version, self.version))

    @property
    def is_ahead(self) -> bool:
        return bool((node := self.joined) and is_below(self.version, node.kubelet_version))

    @property
    def can_be_taken_back(self) -> bool:
        """Whether its kubelet is ahead of the spec, and it was the operator that put it there."""
        return self.is_ahead and not (self.node.pin(names.PIN_ADOPTED) or self.version_problem)

    @property
    def upgrade_is_due(self) -> bool:
        return self.is_behind and self.version_was_raised

    @property
    def pending_taints(self) -> list[Object]:
        """The NoExecute taints that wait for a drain."""
        taints, node = self.node.spec.taints, self.joined
        return evicting_taints((taint.dump() for taint in taints), node) if taints and node else []

    @property
    def needs_relabelling(self) -> bool:
        """Whether labels or taints wait for its turn."""
        return bool(self.node.record.requests.relabels or self.pending_taints)

    @property
    def awaits_proof(self) -> bool:
        """Whether it has joined, and no Pod has been seen to work on it yet."""
        proof = self.node.record.proof
        return bool(self.joined and proof and proof.due)

    @property
    def probations(self) -> tuple[Probation, ...]:
        """The changes that it has got, and that are still watched or have yet to be undone."""
        return tuple(filter(self._is_in_force, self.node.record.probations))

    def _is_in_force(self, probation: Probation) -> bool:
        name = self.node.key.name
        own = [each for each in self.rollouts if each.id in probation.rollouts]
        if probation.harm or any(name in each.spec.skip for each in own):
            return bool(probation.harm)
        canaries = self.cluster.status.canaries if self.cluster else ()
        soaks = any(c.operation == probation.purpose and name in c.done for c in canaries)
        return soaks or any(each.is_open for each in own)

    @property
    def is_drained(self) -> bool:
        """Whether it rests in maintenance. One that was down is drained once it is back."""
        disruption, node = self.node.record.disruption, self.joined
        if not (disruption and disruption.stage is Stage.HOLD and node and node.unschedulable):
            return False
        return not (disruption.was_down and node.ready)

    @property
    def down_since(self) -> datetime | None:
        """Since when its Node has been down, by our own status.

        A Node that has never been Ready is not down.
        """
        ready = self.node.ready_condition
        if not (self.joined and ready) or self.joined.ready or ready.status == "True":
            return None
        return (
            None if ready.reason == JOINING else datetime.fromisoformat(ready.last_transition_time)
        )

    @property
    def unhealthy_conditions(self) -> list[str]:
        """The conditions of its Node that call for a repair."""
        repair = self.cluster and self.cluster.spec.repair
        return repair.unhealthy_conditions(self.joined.conditions) if repair and self.joined else []

    @property
    def troubled_since(self) -> datetime | None:
        """Since when it has been down or unhealthy, by our own status."""
        shown = self.node.status.conditions if self.unhealthy_conditions else ()
        sick = [datetime.fromisoformat(c.last_transition_time) for c in shown if c.type == HEALTHY]
        return min(filter(None, (self.down_since, *sick)), default=None)

    @property
    def labels(self) -> dict[str, str]:
        """Those of its Node, of its BKENode and of the specs, by which hooks pick it."""
        given = given_labels(self.node, self.cluster.spec) if self.cluster else {}
        return {**(self.ours.labels if self.ours else {}), **self.node.metadata.labels, **given}

    @property
    def power(self) -> Power | None:
        return self.pool.spec.power if self.pool else None

    @property
    def bmc(self) -> Redfish | None:
        own, spec = self.node.spec.power, self.node.spec
        return (own and own.redfish) or (self.power and self.power.redfish_of(spec.ip)) or None

    @cached_property
    def declared(self) -> Declared:
        """What its profiles come to."""
        if not (self.cluster and self.node.is_managed):
            return merge(())
        return merge(select(self.profiles, self.node, self.cluster.spec))

    @property
    def profile_problem(self) -> str:
        if not (self.cluster and self.declared.items):
            return ""
        return self.declared.problem(
            self.node.spec.kubelet_over(self.cluster.spec.settings.kubelet).flags
        )

    @property
    def awaits_take_over(self) -> bool:
        return TAKEN_OVER in self.host_settings and TAKEN_OVER not in self.node.record.host.applied

    @cached_property
    def host_settings(self) -> dict[str, str]:
        return host_settings(self.node, self.cluster.spec, self.declared) if self.cluster else {}

    def plan(self, target: Target) -> Plan:
        assert self.cluster
        node, spec = self.node, self.node.spec
        is_known = not node.pin(names.POOL_TEMPLATE) or spec.host_key or node.pin(names.PIN_NODE)
        return Plan(
            node,
            self.cluster.spec,
            target,
            self.owner,
            declared=self.declared,
            is_stranger=not (is_known or (self.pool and spec.ip in self.pool.named_addresses)),
        )

    def host(self, workload: Workload) -> AbstractAsyncContextManager[Host]:
        """Open its host, which is logged in to when that is first needed."""
        assert self.cluster
        plan = self.plan(workload.target(self.cluster.spec))
        return self.provisioner.open(plan, workload.nodes, self.metadata)

    @property
    def metadata(self) -> NodeMetadata:
        assert self.cluster
        spec, shared = self.node.spec, self.cluster.spec
        labels = given_labels(self.node, shared) | {names.OWNER_LABEL: self.owner}
        taints, proof = [taint.dump() for taint in spec.taints], self.node.record.proof
        taints += [{"key": names.UNPROVED_TAINT, "effect": "NoSchedule"}] * bool(
            proof and proof.failed
        )
        return self.provisioner.metadata(self.node, shared, NodeMetadata(labels, tuple(taints), {}))
