"""A BKECluster's status: a pure function of its connection and its workers."""

from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from urllib.parse import urlsplit

from bke_operator.api.base import Condition, condition, stamp
from bke_operator.api.cluster import BKECluster, ClusterStatus, Endpoint
from bke_operator.api.node import BKENode
from bke_operator.api.profile import BKEHostProfile
from bke_operator.api.rollout import BKERollout
from bke_operator.api.states import JOINING, ClusterState, State
from bke_operator.api.wording import listed
from bke_operator.controllers.cluster import conditions
from bke_operator.controllers.disruption.ledger import Ledger
from bke_operator.controllers.operations import OPERATIONS
from bke_operator.controllers.rollout import canary
from bke_operator.controllers.worker import proved
from bke_operator.workload import joining
from bke_operator.workload.connections import ConnectionState

_BY_STATE = {
    State.DELETE_FAILED: ClusterState.SCALING_DOWN_FAILED,
    State.UPGRADE_FAILED: ClusterState.UPGRADE_FAILED,
    State.UPGRADING: ClusterState.UPGRADING,
    State.UPDATE_FAILED: ClusterState.UPDATE_FAILED,
    State.UPDATING: ClusterState.UPDATING,
    State.REBOOT_FAILED: ClusterState.UNHEALTHY,
    State.REBOOTING: ClusterState.REBOOTING,
    State.PATCH_FAILED: ClusterState.PATCH_FAILED,
    State.PATCHING: ClusterState.PATCHING,
    State.REPAIRING: ClusterState.UNHEALTHY,
    State.MAINTENANCE: ClusterState.READY,
    State.INIT_FAILED: ClusterState.SCALING_UP_FAILED,
    State.BOOTSTRAP_FAILED: ClusterState.SCALING_UP_FAILED,
    State.NOT_READY: ClusterState.UNHEALTHY,
    State.READY: ClusterState.READY,
}
_PRECEDENCE = (
    ClusterState.SCALING_DOWN,
    ClusterState.SCALING_DOWN_FAILED,
    ClusterState.UPGRADE_FAILED,
    ClusterState.UPDATE_FAILED,
    ClusterState.PATCH_FAILED,
    ClusterState.UPGRADING,
    ClusterState.UPDATING,
    ClusterState.PATCHING,
    ClusterState.REBOOTING,
    ClusterState.SCALING_UP,
    ClusterState.SCALING_UP_FAILED,
    ClusterState.UNHEALTHY,
)
_NO_RIGHTS = (
    "The kubeconfig is from an earlier release, and may neither start the Pod that proves a change "
    "nor read all that a drain goes by. Run `bke-operator connect {name} -n {namespace}` again."
)


def derive(
    cluster: BKECluster,
    connection: ConnectionState,
    workers: Sequence[BKENode],
    ledger: Ledger,
    rollouts: Sequence[BKERollout],
    profiles: Sequence[BKEHostProfile],
    now: datetime,
) -> ClusterStatus:
    before, generation = cluster.status, cluster.metadata.generation
    fields: dict[str, object] = {}
    more: list[Condition] = []
    if workload := connection.workload:
        missing = " ".join(joining.obstacles(workload.info, cluster.spec))
        can_join = condition(
            "WorkersCanJoin", not missing, "Missing" if missing else "Ready", missing
        )
        shown = {_contribution(worker) for worker in workers}
        shown |= {_BY_STATE[OPERATIONS[each].shown.state] for each in conditions.under_way(ledger)}
        more += [conditions.up_to_date(cluster, ledger, rollouts, workload.info.version)]
        more += conditions.disruption_allowed(ledger)
        fields["stopped_changes"] = stops = conditions.stopped_changes(cluster, ledger)
        has = conditions.on_all_workers(ledger, stops)
        fields["proved_settings"] = proved.advanced(cluster, profiles, has)
        fields["canaries"] = tuple(canary.derive(cluster, ledger, now, rollouts))
        state = next((each for each in _PRECEDENCE if each in shown), ClusterState.READY)
        endpoint = urlsplit(f"//{workload.target(cluster.spec).endpoint}")
        fields["control_plane_endpoint"] = Endpoint(host=endpoint.hostname, port=endpoint.port)
        fields["api_servers"] = workload.info.servers
        fields["kubernetes_version"] = workload.info.version
    else:
        can_join = condition("WorkersCanJoin", False, connection.reason, connection.problem)
        state = ClusterState.UNHEALTHY if before.kubernetes_version else ClusterState.INITIALIZING
    lacking = connection.missing_right
    if workload and workload.info.lacks_rights:
        lacking = _NO_RIGHTS.format(**cluster.key._asdict())
    if lacking:
        more.append(condition("RightsGranted", False, "MissingRights", lacking))
    if cluster.paused:
        state = ClusterState.PAUSED

    counts = dict(sorted(Counter(w.status.state or State.INITIALIZING for w in workers).items()))
    summary = ", ".join(f"{number} {name}" for name, number in counts.items()) or "none"
    message = connection.problem or f"Workers: {summary}."
    if not connection.problem and state is ClusterState.UNHEALTHY:
        down = (w.key.name for w in workers if _contribution(w) is ClusterState.UNHEALTHY)
        message += f" Not Ready: {listed(down)}."
    ready = condition("Ready", state is ClusterState.READY, state, message)
    every = (ready, can_join, *more)
    fields |= {
        "cluster_status": state,
        "phase": state.phase,
        "cluster_health_state": state.health,
        "ready": bool(workload),
        "workers": counts,
        "conditions": stamp(every, before.conditions, generation, now),
        "observed_generation": generation,
    }
    return before.model_copy(update=fields)


def _contribution(worker: BKENode) -> ClusterState:
    state = worker.status.state
    if state == State.READY and not worker.metadata.deletion_timestamp:  # as nearly all are
        return ClusterState.READY
    reason = next((each.reason for each in worker.status.conditions if each.type == "Ready"), "")
    if worker.deleting and state != State.DELETE_FAILED:
        return ClusterState.SCALING_DOWN
    disruption = worker.record.disruption
    if state == State.MAINTENANCE and disruption and disruption.was_down:
        return ClusterState.UNHEALTHY
    if reason == "DryRun":
        return ClusterState.READY
    if reason == JOINING or state not in _BY_STATE:
        return ClusterState.SCALING_UP
    return _BY_STATE[State(state)]
