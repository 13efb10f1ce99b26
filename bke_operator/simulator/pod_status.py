"""What the kubelet of a fake Node reports about a Pod."""

from dataclasses import dataclass, field
from datetime import datetime

from bke_operator.api import names
from bke_operator.api.base import Object, timestamp
from bke_operator.kube import pod_resources
from bke_operator.kube.pod_resources import RESIZE_PENDING, condition_of
from bke_operator.simulator.resize import Refusal, resized
from bke_operator.simulator.status import dated, is_true, merged, staged


@dataclass(frozen=True)
class Situation:
    """What has been decided about a Pod. Its whole status follows from this and its spec."""

    phase: str
    host_ip: str
    pod_ip: str
    now: datetime
    refusal: Refusal | None = None  # without one, the containers get what the spec asks for
    overlay: Object = field(default_factory=dict)  # a Stage's status

    @property
    def finished(self) -> bool:
        return self.phase in ("Succeeded", "Failed")


def next_phase(pod: Object, overlay: Object, *, stage_waits: bool) -> str:
    """Return the phase that a Pod is to have.

    A Pod runs at once. A Job's then succeeds, unless a Stage has yet to have its say.
    """
    if "phase" in overlay:
        return str(overlay["phase"])
    of_job = any(owner["kind"] == "Job" for owner in pod["metadata"].get("ownerReferences", ()))
    ends = of_job and pod["status"].get("phase") == "Running" and not stage_waits
    return "Succeeded" if ends else "Running"


def pod_status(pod: Object, situation: Situation) -> Object:
    before, spec = pod["status"], pod["spec"]
    reported: Object = {
        "phase": situation.phase,
        "observedGeneration": pod["metadata"].get("generation"),
        "startTime": before.get("startTime") or timestamp(situation.now),
        "hostIP": situation.host_ip,
        "hostIPs": before.get("hostIPs") or [{"ip": situation.host_ip}],
        "podIP": situation.pod_ip,
        "podIPs": before.get("podIPs") or [{"ip": situation.pod_ip}],
        "initContainerStatuses": [
            _container(pod, container, situation, lasts=pod_resources.is_sidecar(container))
            for container in spec.get("initContainers", ())
        ],
        "containerStatuses": [
            _container(pod, container, situation, lasts=True) for container in spec["containers"]
        ],
    }
    # Readiness follows from the containers and the gates, whether we or a Stage set those.
    status = staged(merged(before, reported), situation.overlay)
    status = merged(status, {"conditions": _conditions(pod, status, situation)})
    if situation.refusal is None:
        status["conditions"] = [c for c in status["conditions"] if c["type"] != RESIZE_PENDING]
    return dated(staged(status, situation.overlay), before, situation.now)


def _container(pod: Object, container: Object, situation: Situation, *, lasts: bool) -> Object:
    before, name = pod_resources.container_status(pod, container["name"]), container["name"]
    state, now = before.get("state", {}), timestamp(situation.now)
    report = before | {"name": name, "image": container["image"], "imageID": ""}
    restarts = before.get("restartCount", 0)
    if not (situation.refusal and "resources" in before):
        wanted = container.get("resources", {})
        report |= {"resources": wanted, "allocatedResources": wanted.get("requests", {})}
        must_restart = pod_resources.restarts_for(container).intersection(resized(pod, container))
        if must_restart and "running" in state and not situation.finished:
            report["lastState"] = _terminated(state, 0, now)
            state, restarts = {}, restarts + 1

    if situation.phase == "Pending":
        state = {"waiting": {"reason": "ContainerCreating"}}
    elif lasts and not situation.finished:
        state = state if "running" in state else {"running": {"startedAt": now}}
    elif "terminated" not in state:
        state = _terminated(state, int(lasts and situation.phase == "Failed"), now)
    identity = names.digest(pod["metadata"]["uid"], name, restarts)
    return report | {
        "state": state,
        "started": "running" in state,
        "ready": ("running" if lasts else "terminated") in state,
        "restartCount": restarts,
        "containerID": "" if "waiting" in state else f"{names.SIMULATOR}://{identity}",
    }


def _terminated(state: Object, code: int, now: str) -> Object:
    times = {"startedAt": state.get("running", {}).get("startedAt", now), "finishedAt": now}
    return {"terminated": {"exitCode": code, "reason": "Error" if code else "Completed", **times}}


def _conditions(pod: Object, status: Object, situation: Situation) -> list[Object]:
    spec, generation = pod["spec"], pod["metadata"].get("generation")

    def condition(kind: str, holds: bool, why_not: str | None = None) -> Object:
        cause = {"reason": None if holds else why_not, "message": None}
        return {"type": kind, "status": str(holds), "observedGeneration": generation, **cause}

    # As in KWOK, a gate opens by itself: the controller that would open it is seldom there. One
    # that somebody has set stays as it is.
    gates = [gate["conditionType"] for gate in spec.get("readinessGates", ())]
    opened = [condition(gate, True) for gate in gates if not condition_of(status, gate)]
    passed = all(is_true(status, gate) or not condition_of(status, gate) for gate in gates)
    ready = all(report.get("ready") for report in status.get("containerStatuses", ()))
    ready = ready and not situation.finished
    endings = {"Succeeded": "PodCompleted", "Failed": "PodFailed"}
    unready = endings.get(situation.phase, "ContainersNotReady")
    initialized = situation.phase != "Pending" or not spec.get("initContainers")
    conditions = [
        condition("PodReadyToStartContainers", not situation.finished),
        condition("Initialized", initialized, "ContainersNotInitialized"),
        condition("Ready", ready and passed, "ReadinessGatesNotReady" if ready else unready),
        condition("ContainersReady", ready, unready),
        condition("PodScheduled", True),
        *opened,
    ]
    if refusal := situation.refusal:
        cause = {"reason": refusal.reason, "message": refusal.message}
        conditions.append(condition(RESIZE_PENDING, True) | cause)
    return conditions
