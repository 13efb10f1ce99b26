"""Making a worker's host match its settings and profiles. A harmful change is rolled back."""

from bke_operator.api import names
from bke_operator.api.cluster import BKECluster
from bke_operator.api.record import Purpose, Record, Result
from bke_operator.api.states import Event, Reason, State
from bke_operator.controllers.disruption.member import Rules
from bke_operator.controllers.engine.operation import Conclusion, Delivery, Operation, Shown
from bke_operator.controllers.engine.work import Work
from bke_operator.controllers.steps import files
from bke_operator.controllers.steps.host import await_idle_host, prove_host
from bke_operator.controllers.steps.login import is_unconfirmed, prove_login
from bke_operator.controllers.steps.probation import VERIFY, await_recovery, take_out
from bke_operator.controllers.steps.proof import TRY_BEFORE_TURN, prove_pods
from bke_operator.controllers.steps.reboot import (
    await_node,
    is_before_reboot,
    is_rebooting,
    reboot_host,
)
from bke_operator.controllers.steps.taking_out import SETTLE
from bke_operator.controllers.worker import probing
from bke_operator.controllers.worker.observation import Observation
from bke_operator.provisioners.plan import change_of


def _due(seen: Observation) -> str:
    found = probing.comparison(seen) if probing.rolls_out(seen) else None
    if not (found and found.differences) or found.immutable:
        return ""
    return "Drift" if probing.is_applied(seen) else "SpecChanged"


def _updated(work: Work) -> Conclusion:
    seen, notes = work.seen, work.notes

    def learned(record: Record) -> Record:
        if notes.version:
            return files.with_kubelet(record, notes.version)
        if seen.awaits_take_over:  # from now on it is held against the cluster's version too
            record = files.with_kubelet(record, "")
        is_drift = notes.entry and notes.entry.reason == "Drift"
        record = record.with_past(
            corrected=probing.correction(seen, notes.changed) if is_drift else None
        )
        return record.with_host(applied=notes.settings, in_order=True)

    # A request stands if the specs have changed meanwhile, or its kubelet is still ahead.
    is_done = notes.version or (notes.settings == seen.host_settings and not seen.can_be_taken_back)
    message = f"Updated {files.described(work)}."
    return Conclusion(Result.SUCCEEDED, message, learned, is_partial=not is_done)


def _settings(cluster: BKECluster) -> str:
    return names.digest(cluster.spec.host_settings, *filter(None, [cluster.status.profiles]))


UPDATE = Operation(
    Purpose.UPDATE,
    Rules("Update", staged=True),
    Shown(State.UPDATING, Event.UPDATING, Event.UPDATED, Event.UPDATE_FAILED, Reason.UPDATE_FAILED),
    due=_due,
    brings=Delivery(
        on_worker=lambda seen: change_of(seen.host_settings),
        on_cluster=_settings,
        aftermath="The previous files are back",
        tried=lambda notes: change_of(notes.settings) if notes.settings else "",
    ),
    prepare=(files.stage_files, await_idle_host.only_if(files.needs_reboot), *TRY_BEFORE_TURN),
    take_out=take_out(drains=files.needs_drain),
    change=(
        files.undo_interrupted_change,
        files.replace_files,
        prove_login.only_if(is_unconfirmed).only_if(is_before_reboot),
        reboot_host.only_if(files.needs_reboot),
        prove_login.only_if(is_rebooting),
        await_node,
        files.await_kubelet,
        files.report_kubelet,
        prove_host,
        prove_pods,
        files.check_settings,
    ),
    verify=(*VERIFY, files.require_ready),
    undo=(
        files.put_back_files,
        reboot_host.only_if(files.reboots_back),
        await_node.only_if(files.reboots_back),
        prove_pods,
        await_recovery,
    ),
    settle=SETTLE,
    succeeded=_updated,
    failed=files.rolled_back,
)
