"""What a BKEMachine is told, and what its Machine is annotated with. Pure functions."""

from dataclasses import dataclass
from datetime import datetime

from bke_operator.api import names
from bke_operator.api.base import Condition, condition, stamp
from bke_operator.api.cluster import BKECluster
from bke_operator.api.machine import (
    JOINING,
    WAITING,
    Address,
    BKEMachine,
    Initialization,
    MachineStatus,
)
from bke_operator.api.pool import BKENodePool
from bke_operator.api.versions import is_same_release
from bke_operator.controllers.wait import Wait
from bke_operator.controllers.worker import trouble
from bke_operator.controllers.worker.observation import Observation
from bke_operator.management.cluster_api import Machine


@dataclass(frozen=True)
class MachineObservation:
    bkemachine: BKEMachine
    machine: Machine | None
    cluster: BKECluster | None
    pool: BKENodePool | None
    worker: Observation | None  # its BKENode
    paused: bool
    has_bootstrap_data: bool = False


def refusal(seen: MachineObservation) -> Wait | None:
    """Say why it gets no host. Whatever of its Machine we would have to ignore is such a reason."""
    machine, key, name = seen.machine, seen.bkemachine.cluster_key, seen.bkemachine.spec.pool
    if not machine:
        return Wait("WaitingForMachine", "Waiting for a Machine that refers to it.")
    if machine.is_control_plane:
        remedy = "Let another provider, or kubeadm, make the control plane."
        return Wait("ControlPlaneRefused", f"The operator joins only workers. {remedy}")
    if machine.bootstrap_kind or seen.has_bootstrap_data:
        what = machine.bootstrap_kind or f"Secret {machine.bootstrap_secret}"
        remedy = 'Give bootstrap: {dataSecretName: ""}, and put settings into a BKEHostProfile.'
        return Wait("BootstrapRefused", f"Its {what} would be ignored. {remedy}")
    if not seen.cluster:
        remedy = f"Run `bke-operator connect {key.name} -n {key.namespace}`."
        return Wait("NoCluster", f"There is no BKECluster {key}. {remedy}")
    if not seen.pool or seen.pool.cluster_key != key:
        return Wait(
            "NoPool", f"Its cluster has no BKENodePool {name!r}. Create it, or name another."
        )
    if not seen.pool.lends:
        remedy = "Give it replicas: 0 and no autoscaling, or name another pool."
        return Wait("PoolHasReplicas", f"Pool {name} is scaled by its own count. {remedy}")
    version = (
        seen.cluster.spec.settings.kubernetes_version or seen.cluster.status.kubernetes_version
    )
    if machine.version and not is_same_release(machine.version, version):
        return Wait("VersionRefused", _other_version(machine, version))
    return None


def derive(seen: MachineObservation, now: datetime) -> MachineStatus:
    own, node = seen.bkemachine, seen.worker.node if seen.worker else None
    paused = condition("Paused", seen.paused, "Paused" if seen.paused else "NotPaused")
    conditions = [_ready(seen), paused, *filter(None, [_version(seen)])]
    addresses = {"InternalIP": node.spec.ip, "Hostname": node.node_name} if node else {}
    return MachineStatus(
        initialization=Initialization(provisioned=True) if own.spec.provider_id else None,
        bke_node=node.key.name if node else "",
        addresses=tuple(Address(type=k, address=v) for k, v in addresses.items() if v),
        conditions=stamp(conditions, own.status.conditions, own.metadata.generation, now),
    )


def annotations(machine: Machine, worker: Observation | None) -> dict[str, str | None]:
    """Return what has to change on a Machine, so that Cluster API neither drains nor repairs it."""
    wanted: dict[str, str | None] = dict.fromkeys(names.NO_DRAIN, names.OPERATOR)
    wanted[names.SKIP_REMEDIATION] = (
        names.OPERATOR if worker and _is_ours_to_repair(worker) else None
    )
    return ours_to_change(machine.annotations, wanted)


def ours_to_change(present: dict[str, str], wanted: dict[str, str | None]) -> dict[str, str | None]:
    """Leave out the annotations that are so already, and those that somebody else has set."""
    ours = (name for name in wanted if present.get(name) in (None, names.OPERATOR))
    return {name: wanted[name] for name in ours if present.get(name) != wanted[name]}


def _is_ours_to_repair(worker: Observation) -> bool:
    """Tell whether a worker is out of service by our doing, or a repair has a step left for it."""
    repair, record = worker.cluster and worker.cluster.spec.repair, worker.node.record
    may_be_repaired = repair and trouble.repairs_tried(worker) < len(repair.steps)
    return bool(record.disruption or (record.joined and may_be_repaired))


def _ready(seen: MachineObservation) -> Condition:
    own, node = seen.bkemachine, seen.worker.node if seen.worker else None
    said = f"BKENode {node.key.name}: {node.status.message[:2000]}" if node else ""
    if own.metadata.deletion_timestamp or (node and node.deleting and own.spec.provider_id):
        return condition("Ready", False, "Deleting", said)
    if own.spec.provider_id:
        gone = "Its BKENode has been deleted. Delete the Machine to get another host."
        return condition("Ready", bool(node), *(("Joined", "") if node else ("NoBKENode", gone)))
    if node and not node.deleting:
        return condition("Ready", False, JOINING, said)
    if wait := refusal(seen):
        return condition("Ready", False, wait.reason, wait.message)
    shown = seen.pool.status.conditions[:1] if seen.pool else ()
    why = "".join(f" {each.reason}: {each.message}" for each in shown if each.status != "True")
    return condition("Ready", False, WAITING, f"Waiting for a host of pool {own.spec.pool}.{why}")


def _version(seen: MachineObservation) -> Condition | None:
    node, machine = seen.worker and seen.worker.joined, seen.machine
    if not (node and machine and machine.version):
        return None
    if is_same_release(node.kubelet_version, machine.version):
        return condition("VersionHonoured", True, "SameVersion")
    message = _other_version(machine, node.kubelet_version)
    return condition("VersionHonoured", False, "OtherVersion", message)


def _other_version(machine: Machine, version: str) -> str:
    return (
        f"Its Machine asks for {machine.version}, and the BKECluster's workers have {version}. "
        "Set the BKECluster's kubernetesVersion to the same, or leave the Machine's version out."
    )
