"""Installing the updates of a host's own packages.

No package can be taken back. After a failure the worker returns to service only if Pods work
on it, and no other worker is patched.
"""

from bke_operator.api import names
from bke_operator.api.cluster import BKECluster
from bke_operator.api.errors import Failure
from bke_operator.api.record import Purpose, Result
from bke_operator.api.states import Event, Reason, State
from bke_operator.api.wording import few
from bke_operator.controllers.disruption.member import Rules
from bke_operator.controllers.engine.failures import Kind, kind_of
from bke_operator.controllers.engine.operation import Conclusion, Delivery, Operation, Shown
from bke_operator.controllers.engine.work import Work
from bke_operator.controllers.steps import packages
from bke_operator.controllers.steps.host import await_idle_host, prove_host
from bke_operator.controllers.steps.login import prove_login
from bke_operator.controllers.steps.probation import VERIFY, await_recovery, take_out
from bke_operator.controllers.steps.proof import TRY_BEFORE_TURN, prove_pods
from bke_operator.controllers.steps.reboot import (
    await_node,
    is_before_reboot,
    noting_reboot,
    reboot_host,
)
from bke_operator.controllers.steps.taking_out import SETTLE
from bke_operator.controllers.worker.observation import Observation
from bke_operator.provisioners.packages import remarks


def _due(seen: Observation) -> str:
    found = seen.node.status.host and seen.node.status.host.patches
    if not (seen.cluster and found):
        return ""
    verdicts = (
        seen.node.record.verdicts.get(r.id)
        for r in seen.rollouts
        if r.record.automatic and r.is_open
    )
    if any(each and each.purpose is Purpose.PATCH and each.result.is_success for each in verdicts):
        return ""  # what has come out since is for the next rollout, and its canary
    waiting = {"Security": found.security, "All": found.all}.get(seen.cluster.spec.patch_policy)
    return "PatchPolicy" if waiting else ""


def _patched(work: Work) -> Conclusion:
    rebooted = " Rebooted." if work.notes.boot_id else ""
    message = f"Installed {few(packages.installed(work), 3) or 'nothing'}.{rebooted}"
    host = work.handle.latest.status.host
    message = " ".join((message, *remarks(host.patches if host else None)))
    return Conclusion(Result.SUCCEEDED, message, noting_reboot(work))


def _kind_of(work: Work, failure: Failure) -> Kind:
    """Classify a patch's failure.

    A host that is only slow is waited for: its package manager may still be at work.
    """
    is_slow = failure.reason in (Reason.TIMED_OUT, Reason.REBOOT_FAILED)
    return Kind.TRANSIENT if is_slow else kind_of(failure.reason)


def _policy(cluster: BKECluster | None) -> str:
    return names.digest(cluster.spec.patch_policy) if cluster else ""


PATCH = Operation(
    Purpose.PATCH,
    Rules("Patch", staged=True),
    Shown(State.PATCHING, Event.PATCHING, Event.PATCHED, Event.PATCH_FAILED, Reason.PATCH_FAILED),
    due=_due,
    brings=Delivery(
        on_worker=lambda seen: _policy(seen.cluster),
        on_cluster=_policy,
        aftermath="Its packages stay as they are now",
        remedy="Mend that, and",
        can_be_undone=False,
    ),
    prepare=(await_idle_host, packages.download_packages, *TRY_BEFORE_TURN),
    take_out=take_out(),
    change=(
        packages.install_packages,
        packages.await_package_manager,
        prove_login.only_if(is_before_reboot),
        reboot_host.only_if(packages.host_asks),
        await_node,
        packages.check_services,
        prove_host,
        prove_pods,
    ),
    verify=VERIFY,
    undo=(await_recovery, await_idle_host, packages.check_services, prove_host, prove_pods),
    settle=SETTLE,
    succeeded=_patched,
    kind_of=_kind_of,
)
