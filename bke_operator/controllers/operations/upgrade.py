"""Giving a worker the cluster's kubelet. One that does harm is rolled back."""

from bke_operator.api import names
from bke_operator.api.record import Purpose, Result
from bke_operator.api.states import Event, Reason, State, StepName
from bke_operator.controllers.disruption.member import Rules
from bke_operator.controllers.engine.operation import Conclusion, Delivery, Operation, Shown
from bke_operator.controllers.engine.work import Work
from bke_operator.controllers.operations.update import UPDATE
from bke_operator.controllers.steps import files
from bke_operator.controllers.steps.host import prove_host
from bke_operator.controllers.steps.probation import VERIFY, await_recovery, take_out
from bke_operator.controllers.steps.proof import TRY_BEFORE_TURN, prove_pods
from bke_operator.controllers.steps.taking_out import SETTLE
from bke_operator.controllers.worker import asked, probing
from bke_operator.controllers.worker.observation import Observation


def _due(seen: Observation) -> str:
    return "SpecChanged" if seen.upgrade_is_due and not seen.version_problem else ""


def _lets_update_go_first(seen: Observation) -> bool:
    """Tell whether the upgrade lets an update go first.

    It does for one that may be due, or that may mend an upgrade which keeps failing.
    """
    if probing.may_need_update(seen) or seen.awaits_take_over:
        return True
    has_failed = bool(seen.node.record.stop(Purpose.UPGRADE))
    return has_failed and (bool(UPDATE.due(seen)) or asked.is_requested(seen, Purpose.UPDATE))


def _upgraded(work: Work) -> Conclusion:
    version = work.notes.version
    _, _, edits = files.described(work).partition("; ")  # what became of those on the host
    message = f"Upgraded to {version}{edits and '; '}{edits}."
    return Conclusion(Result.SUCCEEDED, message, lambda record: files.with_kubelet(record, version))


UPGRADE = Operation(
    Purpose.UPGRADE,
    Rules("Upgrade", staged=True),
    Shown(
        State.UPGRADING,
        Event.UPGRADING,
        Event.UPGRADED,
        Event.UPGRADE_FAILED,
        Reason.UPGRADE_FAILED,
    ),
    due=_due,
    yields=_lets_update_go_first,
    brings=Delivery(
        on_worker=lambda seen: names.digest(seen.version),
        on_cluster=lambda cluster: names.digest(cluster.spec.settings.kubernetes_version),
        aftermath="The previous kubelet is back",
        tried=lambda notes: names.digest(notes.version) if notes.version else "",
    ),
    prepare=(files.stage_files, *TRY_BEFORE_TURN),
    take_out=take_out(),
    change=(
        files.undo_interrupted_change,
        files.replace_files.shown_as(StepName.UPGRADE),
        files.await_kubelet,
        files.report_kubelet,
        prove_host,
        prove_pods,
    ),
    verify=(*VERIFY, files.require_ready),
    undo=(files.put_back_files, prove_pods, await_recovery),
    settle=SETTLE,
    succeeded=_upgraded,
    failed=files.rolled_back,
)
