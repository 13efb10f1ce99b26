"""Switching a pooled host on before its join, and off after its reset."""

import asyncio

from bke_operator.api import names
from bke_operator.api.errors import Failure
from bke_operator.api.power import Power
from bke_operator.api.states import Reason, State, StepName
from bke_operator.controllers.engine.attempt import Attempt
from bke_operator.controllers.engine.operation import step
from bke_operator.controllers.engine.work import Work
from bke_operator.controllers.steps.waiting import while_booting


async def switch_on(attempt: Attempt) -> None:
    """Switch a pooled host on, and wait for SSH. Do nothing if its join has begun."""
    seen, power = attempt.seen, attempt.seen.power
    if not (power and (power.switch_on or power.redfish)) or seen.node.pin(names.PIN_NODE):
        return
    await attempt.progress.enter(StepName.POWER_ON, State.INITIALIZING)
    await _switch(attempt, power, on=True)

    async def answers() -> bool:
        async with attempt.host():
            return True

    try:
        async with asyncio.timeout(power.boot_seconds):
            await while_booting(answers)
    except TimeoutError:
        message = f"The host does not answer {power.boot_seconds} s after it was switched on."
        raise Failure(Reason.HOST_UNREACHABLE, f"{message} Look at its console.") from None


async def _is_ours_to_switch_off(work: Work) -> bool:
    """Tell whether the pool switches this host off, and we have reset it.

    Any other may be somebody else's by now.
    """
    power, is_abandoned = work.seen.power, work.seen.node.metadata.flag(names.ABANDON_HOST)
    return (
        bool(power and (power.switch_off or power.redfish))
        and work.notes.resets
        and not is_abandoned
    )


@step(StepName.POWER_OFF, only_if=_is_ours_to_switch_off)
async def switch_off(work: Work) -> None:
    """Switch a pooled host off."""
    assert work.seen.power
    await work.flush()  # from here on the host may be silent, so no attempt must look for it
    await _switch(work.attempt, work.seen.power, on=False)


async def _switch(attempt: Attempt, power: Power, *, on: bool) -> None:
    """Switch the host. A BMC is waited for, so that no address is reused while it shuts down."""
    provisioner, node = attempt.seen.provisioner, attempt.handle.latest
    if call := power.switch_on if on else power.switch_off:
        await provisioner.switch(node, power, call)
    elif given := power.redfish_of(node.spec.ip):
        await (await provisioner.bmc(node, given)).switch(on=on, gently=not on)
