"""What a repair does over SSH, and how it tells whether it has helped."""

import asyncio
from contextlib import suppress

from bke_operator.api.base import timestamp
from bke_operator.api.errors import Failure
from bke_operator.api.record import Result
from bke_operator.api.states import Reason, StepName
from bke_operator.api.upkeep import POWER_STEPS, Evidence
from bke_operator.controllers.engine.operation import Again, Conclusion, GivenUp, step
from bke_operator.controllers.engine.work import Work
from bke_operator.controllers.steps import kubelet
from bke_operator.controllers.steps.host import facts
from bke_operator.controllers.steps.taking_out import drain
from bke_operator.controllers.worker import probing, trouble
from bke_operator.workload.nodes import Node

_READY_SECONDS, _BOOT_SECONDS = 60, 600
_EVIDENCE_SECONDS = 10
_EVIDENCE_BYTES = 8192


async def _is_undecided(work: Work) -> bool:
    return not work.notes.step


@step(StepName.CHECK, needs=(drain,), only_if=_is_undecided)
async def choose_remedy(work: Work) -> None:
    """Note which of repair.steps is next. It counts as tried from here on."""
    seen = work.seen
    if not (chosen := trouble.next_repair_step(seen)):
        raise GivenUp
    tried = trouble.repairs_tried(seen) + 1
    await work.commit(lambda record: record.with_past(repairs=tried), step=chosen)
    serves = seen.joined and seen.joined.ready
    wrong = (
        f"Its Node reports {', '.join(seen.unhealthy_conditions)}"
        if serves
        else "It stays NotReady"
    )
    work.announce(f"{wrong}; trying: {chosen}.")


async def _has_not_acted(work: Work) -> bool:
    return not (work.notes.switching or work.notes.boot_id)


@step(only_if=_has_not_acted)
async def keep_evidence(work: Work) -> None:
    """Save the host's last logs in the status, where they outlast a host that never comes back."""
    last = probing.last_probe(work.seen)
    if work.notes.step not in POWER_STEPS:
        if probing.is_rejected(work.seen):
            raise Failure(Reason.AUTHENTICATION_FAILED, "The host rejects its credentials.")
        await work.once(facts)
    elif (last and last.failure) or not work.attempt.connection:
        return
    with suppress(Failure, TimeoutError):
        async with asyncio.timeout(_EVIDENCE_SECONDS):
            parts = (await (await work.host()).logs()).strip().split("\n--- ", 2)
        logs = "\n--- ".join(_ending(part, _EVIDENCE_BYTES // len(parts) - 5) for part in parts)
        evidence = Evidence(taken_at=timestamp(work.now), before=work.notes.step, logs=logs)
        await work.attempt.progress.keep(evidence)


async def _has_not_sent(work: Work) -> bool:
    return not work.notes.reboot_sent


@step(only_if=_has_not_sent)
async def require_trouble(work: Work) -> Conclusion | None:
    """End the repair if its Node has come back meanwhile: it may have Pods again."""
    node, given = await work.live_node(), work.spec.repair
    if not (node and node.ready):
        return None
    is_prepared = work.notes.drains or work.notes.interrupted or work.notes.step == "Restart"
    if is_prepared and given and given.unhealthy_conditions(node.conditions):
        return None
    return Conclusion(Result.CANCELLED, f"It has come back before its {work.notes.step}.")


@step(StepName.RESTART, needs=(require_trouble,))
async def restart_services(work: Work) -> None:
    """Restart containerd and the kubelet."""
    await (await work.host()).restart_services()


@step(StepName.BOOT)
async def await_health(work: Work) -> Again | None:
    """Wait until its Node is Ready, and has none of repair.conditions."""
    given, seen = work.spec.repair, work.seen
    if work.notes.switching and (seen.node.deleting or seen.blocker or not seen.joined):
        raise work.failure("Its host is on again, and is not waited for.")

    def is_healthy(node: Node) -> bool:
        return node.ready and not (given and given.unhealthy_conditions(node.conditions))

    if await kubelet.soon(work, is_healthy):
        return None
    failure = work.failure(f"Node {work.attempt.node_name} is still not Ready and healthy.")
    return Again("", _BOOT_SECONDS if work.notes.switching else _READY_SECONDS, failure, pause=0)


def _ending(log: str, size: int) -> str:
    """Shorten a log to its heading, and as much of its end as fits."""
    heading, _, lines = log.partition("\n")
    return f"{heading[:20]}\n{lines.encode()[-max(size - 100, 1) :].decode(errors='ignore')}"
