"""Why a worker does not work, as a pure function of what its host says."""

import re
from collections.abc import Iterator, Mapping
from datetime import datetime

from cryptography import x509

from bke_operator.api import names, remedies
from bke_operator.api.checks import Check
from bke_operator.provisioners.host import HOW_TO_MOVE, Health
from bke_operator.provisioners.plan import Plan
from bke_operator.provisioners.ssh.preflight.checks import ways_in
from bke_operator.provisioners.ssh.preflight.facts import SystemFacts
from bke_operator.provisioners.ssh.runtime import Runtime

_FULL = 64 << 20


def judge(output: str, facts: SystemFacts, runtime: Runtime, plan: Plan, now: datetime) -> Health:
    """Judge a worker's health. `output` is that of health.sh."""
    lines = (line.partition("=") for line in output.splitlines())
    said = {name: value.strip()[:500] for name, _, value in lines}
    lost = _lost(said, facts, plan, now)
    rejoin = f"To join it again, run {remedies.retry(plan.node.key)}."
    problem = f"{lost} {rejoin}" if lost else " ".join(_troubles(said, facts, runtime, plan))
    return Health(
        problem,
        bool(lost),
        reboot_required=said.get("reboot_required") == "yes",
        reboot_unknown=not said.get("reboot_required"),
        busy=busy(output),
        boot_id=said.get("boot_id", "")[:64],
        packaged="packaged" in said,
        pod_network=said.get("pod_network", ""),
        is_idle="idle" in said,
        has_undone="undone" in said,
    )


def busy(output: str) -> str:
    """Name the first thing that busy.sh has found a reboot would cut off."""
    found = re.search(r"^busy=(.{1,200})", output, re.MULTILINE)
    return found[1] if found else ""


def has_expired(certificate: str, now: datetime) -> bool:
    try:
        return x509.load_pem_x509_certificate(certificate.encode()).not_valid_after_utc < now
    except ValueError:
        return True


def _lost(said: Mapping[str, str], facts: SystemFacts, plan: Plan, now: datetime) -> str:
    if facts.owner != plan.owner:
        return "" if "kubelet" in facts.installed else "The host has been reinstalled or reset."
    if plan.node.pin(names.PIN_ADOPTED):  # its certificate may be anywhere
        return ""
    if not facts.certificate:
        return "The kubelet has lost its certificate."
    return "The kubelet's certificate has expired." if has_expired(facts.certificate, now) else ""


def _troubles(
    said: Mapping[str, str], facts: SystemFacts, runtime: Runtime, plan: Plan
) -> Iterator[str]:
    """Yield a sentence for each thing that is wrong on a host.

    Causes come before what follows from them.
    """
    yield from _address(facts, plan)
    for disk in facts.disks:
        if disk.free < _FULL:
            yield f"The disk {disk.mount} is full."
    for service in ("containerd", "kubelet"):
        state = said.get(service, "")
        crashing = service == "kubelet" and "kubelet_restarts" in said and state != "running"
        if state == "dead" and not crashing:
            yield f"The service {service} is stopped."
        elif state != "running":
            yield f"The service {service} keeps failing: {said.get(f'{service}_said', '')}"
    if runtime.obstacle and said.get("containerd") == "running":
        remedy = (
            "" if plan.node.pin(names.PIN_ADOPTED) else " An update restores what we installed."
        )
        yield f"No Pod can start: {runtime.obstacle.rstrip('.')}.{remedy}"
    if "api_proxy" in said:
        yield "The service bke-api-proxy is stopped."
    if facts.api_reachable is False:
        yield f"The host cannot connect to the API server at {' or '.join(ways_in(plan))}."
    if facts.owner != plan.owner:
        yield "The host no longer has our marker in /var/lib/bke-operator."


def _address(facts: SystemFacts, plan: Plan) -> Iterator[str]:
    """Say so if the host has lost the address that its Node uses.

    A Node stays Ready at an address that its host has lost.
    """
    ip, own = plan.node.spec.ip, facts.own_addresses
    if not own or Check.NODE_IP in plan.node.spec.ignore_preflight:
        return
    if plan.node.pin(names.PIN_ADOPTED):  # its spec.ip may be no more than the way to its sshd
        if lost := facts.lost_kubelet_ip:
            yield f"The host has {own}, but its kubelet's --node-ip is {lost}. Correct that flag."
    elif ip not in facts.addresses:
        yield (
            f"The host no longer has the address {ip} but {own}, so `kubectl logs` and `exec` "
            f"fail. Give it that address back, or {HOW_TO_MOVE}."
        )
    elif lost := facts.lost_kubelet_ip:
        yield f"The kubelet still uses the host's old address {lost}. An update moves it to {ip}."
