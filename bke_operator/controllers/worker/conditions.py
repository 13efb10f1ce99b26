"""What a joined worker's status says besides whether it is Ready. Pure functions."""

from collections.abc import Iterator

from bke_operator.api import remedies
from bke_operator.api.base import Condition, condition
from bke_operator.api.cluster import ClusterSpec
from bke_operator.api.record import Proof, Purpose
from bke_operator.api.states import HEALTHY, Reason, Retry
from bke_operator.api.wording import few
from bke_operator.controllers.worker import asked, probing
from bke_operator.controllers.worker.observation import Observation

_UNSET = ClusterSpec().host_settings


def of_worker(seen: Observation) -> Iterator[Condition]:
    if not (node := seen.joined):
        return
    yield up_to_date(seen)
    if node.unschedulable:
        yield condition("Schedulable", False, "Cordoned", cordon(seen))
    if proof := seen.node.record.proof:
        yield _proved(proof)
    if unhealthy := seen.unhealthy_conditions:
        yield condition(HEALTHY, False, "NodeCondition", f"Its Node reports {few(unhealthy)}.")
    last = probing.last_probe(seen)
    if seen.bmc and last and last.upkeep == probing.upkeep(seen):
        if last.power_problem:
            yield condition("PowerControl", False, Reason.POWER_FAILED, last.power_problem)
        elif node.ready and not last.failure:
            yield condition("PowerControl", True, "Verified")
    if last and not last.failure:
        yield condition("CredentialsValid", True, "LoggedIn")
    elif last:
        reason = Reason(last.failure) if last.failure in set(Reason) else Reason.INTERNAL_ERROR
        bad = reason.retry is Retry.NEW_CREDENTIALS or reason is Reason.CREDENTIALS_UNAVAILABLE
        yield condition("CredentialsValid", False if bad else None, last.failure, last.problem)


def up_to_date(seen: Observation) -> Condition:
    found, adopted = probing.comparison(seen), not seen.node.is_managed
    update = remedies.command("update", seen.node.key)
    if obstacle := seen.profile_problem or (found and found.obstacle):
        return _differs(obstacle, "Blocked")
    if found and found.immutable:
        remedy = "Put that back, or delete this BKENode and create it again."
        return _differs(f"{', '.join(found.immutable)} cannot change in place. {remedy}")
    if found and found.differences:
        is_due = asked.is_requested(seen, Purpose.UPDATE) or probing.rolls_out(seen)
        remedy = "" if is_due else f" To update it, run {update}."
        return _differs(f"It differs in: {'; '.join(found.differences)}.{remedy}")
    if taints := seen.pending_taints:
        return _differs(f"It lacks the taint {few([taint['key'] for taint in taints])}.")
    if seen.node.record.requests.relabels:
        return _differs("Its labels have yet to change, since Pods on it depend on them.")
    if seen.is_behind and seen.node.record.host.packaged:
        remedy = f"set spec.manage, or upgrade it to {seen.version} with that"
        message = f"A package manager owns its kubelet; {remedy}."
        return _differs(message, "PackageManaged")
    if seen.is_behind:
        return _differs(f"Its kubelet is below {seen.version}.", "KubeletBehind")
    if seen.is_ahead:
        back = f", or take it back with {update}" if seen.can_be_taken_back else ""
        remedy = f"Raise the BKECluster's kubernetesVersion{back}."
        return _differs(f"Its kubelet is above {seen.version}. {remedy}", "KubeletAhead")
    if adopted and (parts := _given_settings(seen)):
        remedy = "To have them applied, set spec.manage."
        cause = f"It was adopted, so these settings are not applied: {', '.join(parts)}."
        return _differs(f"{cause} {remedy}", "NotApplied")
    if adopted:
        return condition("UpToDate", None, "Adopted", "Its settings are not the operator's.")
    if probing.is_applied(seen):
        return condition("UpToDate", True, "UpToDate")
    return condition("UpToDate", None, "NotCompared", "Its host has not been compared yet.")


def _proved(proof: Proof) -> Condition:
    if proof.due:
        return condition(
            "Proved", False if proof.failed else None, "Failed" if proof.failed else "Due"
        )
    return condition("Proved", True, "InPart" if proof.left_out else "InFull", proof.left_out)


def _differs(message: str, reason: str = "SettingsChanged") -> Condition:
    return condition("UpToDate", False, reason, message)


def _given_settings(seen: Observation) -> list[str]:
    return [part for part, digest in seen.host_settings.items() if digest != _UNSET.get(part)]


def cordon(seen: Observation) -> str:
    """Say whose cordon its Node has."""
    disruption = seen.node.record.disruption
    disruption = disruption and (disruption.interrupted or disruption)
    if not (disruption and disruption.cordoned):
        return "It is cordoned, and not by the operator."
    held = f" {seen.blocker.message}" if seen.blocker else ""
    return f"It stays cordoned for its {disruption.purpose}.{held}"
