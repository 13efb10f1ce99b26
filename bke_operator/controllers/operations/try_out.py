"""Trying a Pod on a worker that has just joined. It is not Ready before that has worked."""

import asyncio
from dataclasses import replace
from datetime import timedelta

from bke_operator.api import names
from bke_operator.api.errors import Failure
from bke_operator.api.record import Proof
from bke_operator.api.states import Reason
from bke_operator.controllers.engine.attempt import Attempt, Outcome
from bke_operator.controllers.proof import checks, pod
from bke_operator.controllers.proof.checks import Findings
from bke_operator.controllers.steps.proof import can_run_pods, stand_in

_PATIENCE = timedelta(seconds=45)  # for kube-proxy and the network plugin, on a Node that is Ready


async def try_out(attempt: Attempt) -> Outcome:
    seen, handle, found = attempt.seen, attempt.handle, Findings()
    has_failed = bool(seen.node.record.proof and seen.node.record.proof.failed)
    while can_run_pods(seen) and (found := await _once(attempt)).failed:
        if has_failed or handle.now() - seen.now > _PATIENCE:
            break
        await asyncio.sleep(1)
    proof = Proof(bool(found.failed), bool(found.failed), checks.unproved(found.left_out))
    await handle.change(lambda old: replace(old, proof=proof if can_run_pods(seen) else None))
    if found.failed:
        raise Failure(
            Reason.JOIN_FAILED,
            f"{found.problem} Check the host's firewall and its network plugin. Until this works, "
            f"its Node has the taint {names.UNPROVED_TAINT}. To use it regardless, add Sandbox to "
            "spec.ignorePreflight.",
        )
    return Outcome()


async def _once(attempt: Attempt) -> Findings:
    assert attempt.seen.joined
    async with attempt.seen.host(attempt.workload) as host:
        subject = pod.Subject(attempt.workload, attempt.seen.joined, host, host.pause_image(None))
        return await pod.against_neighbour(subject, stand_in(attempt))
