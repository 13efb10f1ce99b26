"""The Node conditions of KEP-5683, by which other tools see that a Node is being drained."""

from datetime import datetime
from enum import Enum

from bke_operator.api.base import Object, timestamp
from bke_operator.kube.client import ApiError
from bke_operator.kube.resources import NODES
from bke_operator.workload.connection import Workload
from bke_operator.workload.nodes import LIFECYCLE, OUR_REASON, Node


class Phase(Enum):
    """How far a Node's drain has come.

    Each value is the conditions that are true in it. The others are absent.
    """

    NONE = frozenset[str]()  # in Python 3.11.2, an empty tuple would become a bare object
    PLANNED = frozenset({"MaintenancePlanned"})
    DRAINING = frozenset({"MaintenanceInProgress", "DrainInProgress"})
    DRAINED = frozenset({"MaintenanceInProgress", "Drained"})


async def report(
    workload: Workload, node: Node, phase: Phase, now: datetime, message: str = ""
) -> None:
    """Bring a Node's conditions in line with a phase, but for those that another tool has set."""
    present = {kind for kind in LIFECYCLE if node.conditions.get(kind) == "True"}
    ours = present.intersection(node.our_conditions)
    begun = {"status": "True", "reason": OUR_REASON, "message": message}
    begun |= dict.fromkeys(("lastTransitionTime", "lastHeartbeatTime"), timestamp(now))
    changes: list[Object] = [{"type": kind} | begun for kind in sorted(phase.value - present)]
    changes += [{"type": kind, "$patch": "delete"} for kind in sorted(ours - phase.value)]
    if not changes:
        return
    patch = {"status": {"conditions": changes}}
    try:
        stored = await workload.client.patch(NODES, node.key, patch, "status", strategic=True)
        workload.nodes.cache.remember(stored)
    except ApiError as error:
        if error.status not in (403, 404):  # RightsGranted tells of the first
            raise
