"""Rebooting a worker. One that does not come back stays cordoned, and is waited for."""

from datetime import timedelta

from bke_operator.api.record import Purpose, Result
from bke_operator.api.states import Event, Reason, State
from bke_operator.controllers.disruption.member import Rules
from bke_operator.controllers.engine.operation import Conclusion, Operation, Shown
from bke_operator.controllers.steps.host import await_idle_host, prove_host, report_host
from bke_operator.controllers.steps.probation import take_out
from bke_operator.controllers.steps.proof import note_what_works, prove_pods
from bke_operator.controllers.steps.reboot import await_node, noting_reboot, reboot_host
from bke_operator.controllers.steps.taking_out import SETTLE
from bke_operator.controllers.worker.observation import Observation

_PAUSE = timedelta(hours=6)  # a host that keeps asking is not rebooted more often


def _due(seen: Observation) -> str:
    last, rebooted = seen.node.status.host, seen.node.record.past.rebooted
    if not (seen.cluster and seen.cluster.spec.reboot_policy == "WhenRequired"):
        return ""
    has_rested = not rebooted or seen.now - rebooted > _PAUSE
    return "RebootRequired" if last and last.reboot_required and has_rested else ""


REBOOT = Operation(
    Purpose.REBOOT,
    Rules("Reboot", staged=True),
    Shown(
        State.REBOOTING, Event.REBOOTING, Event.REBOOTED, Event.REBOOT_FAILED, Reason.REBOOT_FAILED
    ),
    due=_due,
    prepare=(await_idle_host, note_what_works),
    take_out=take_out(),
    change=(reboot_host, await_node, report_host, prove_host, prove_pods),
    settle=SETTLE,
    succeeded=lambda work: Conclusion(Result.SUCCEEDED, "Rebooted.", noting_reboot(work)),
)
