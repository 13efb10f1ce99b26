"""What a Pod's own object says about it."""

import re
from collections.abc import Iterable
from datetime import datetime, timedelta

from bke_operator.api import names
from bke_operator.api.base import Object
from bke_operator.api.record import Owner
from bke_operator.kube.client import Client
from bke_operator.kube.pod_resources import condition_of, is_finished
from bke_operator.kube.resources import PODS

MIRROR = "kubernetes.io/config.mirror"
_TEMPLATE_HASH = "pod-template-hash"
_STEADY = timedelta(minutes=1)
_NEW_SECONDS = 60
_OWN_LIMIT = re.compile(r"Usage of EmptyDir|exceeds the total limit|exceeded its local ephemeral")
# What Pods write there is the system's, or a log, and nothing that they would miss on another host.
_NO_DATA = re.compile(
    r"/*(|(bin|boot|dev|etc|lib\w*|proc|run|sbin|sys|tmp|usr|opt/cni"
    r"|var/(cache|log|run|tmp|lib/(kubelet|containerd|docker|cni)))(/.*)?)"
)


async def on_node(client: Client, node: str) -> list[Object]:
    """List a Node's Pods, but for those with which we try it out."""
    listed = await client.items(PODS, fieldSelector=f"spec.nodeName={node}")
    return [pod for pod in listed if not is_ours(pod)]


def is_ours(pod: Object) -> bool:
    return bool(pod["metadata"]["namespace"] == names.PROOF_NAMESPACE)


def node_of(pod: Object) -> str:
    return str(pod["spec"].get("nodeName", ""))


def controller(pod: Object) -> Object:
    owners = pod["metadata"].get("ownerReferences", ())
    return next((owner for owner in owners if owner.get("controller")), {})


def owner_of(pod: Object) -> Owner | None:
    """Return the workload that would replace a Pod.

    A Deployment's ReplicaSets all count as that one.
    """
    if not (found := controller(pod)) or is_mirror(pod):
        return None
    kind, name, group = found["kind"], found["name"], found["apiVersion"].rpartition("/")[0]
    suffix = f"-{pod['metadata'].get('labels', {}).get(_TEMPLATE_HASH)}"
    if group not in ("apps", "batch", ""):
        kind = f"{kind}.{group}"
    elif kind == "ReplicaSet" and name.endswith(suffix):
        kind, name = "Deployment", name.removesuffix(suffix)
    return Owner(kind, pod["metadata"]["namespace"], name)


def workload_of(pod: Object) -> Owner:
    """Return its owner; or the Pod itself, if nothing would replace it."""
    return owner_of(pod) or Owner("Pod", pod["metadata"]["namespace"], pod["metadata"]["name"])


def revision(pod: Object) -> str:
    labels = pod["metadata"].get("labels", {})
    return str(labels.get(_TEMPLATE_HASH) or labels.get("controller-revision-hash", ""))


def has_to_go(pod: Object) -> bool:
    """Tell whether a drain is concerned with a Pod. The others are part of their Node."""
    only_an_object = is_terminating(pod) and is_finished(pod)  # a finalizer may keep it for ever
    return not (only_an_object or is_mirror(pod) or is_daemon(pod) or is_ours(pod))


def is_daemon(pod: Object) -> bool:
    return controller(pod).get("kind") == "DaemonSet"


def is_agent(pod: Object) -> bool:
    """Tell whether a Pod is one of the cluster's own, such as kube-proxy or the network plugin."""
    is_critical = pod["spec"].get("priorityClassName", "").startswith("system-")
    is_of_system = is_daemon(pod) and pod["metadata"]["namespace"].startswith("kube-")
    ports = (port for each in pod["spec"]["containers"] for port in each.get("ports", ()))
    is_ingress = any({80, 443} & {port["containerPort"], port.get("hostPort")} for port in ports)
    return bool(((is_critical or is_of_system) and not is_ingress) or is_mirror(pod))


def is_built_in(pod: Object) -> bool:
    """Tell whether one of Kubernetes' own controllers keeps it, rather than an operator."""
    return controller(pod).get("apiVersion") == "apps/v1"


def can_finish(pod: Object) -> bool:
    return pod["spec"].get("restartPolicy") in ("Never", "OnFailure")


def is_mirror(pod: Object) -> bool:
    return MIRROR in pod["metadata"].get("annotations", {})


def is_terminating(pod: Object) -> bool:
    return "deletionTimestamp" in pod["metadata"]


def is_live(pod: Object) -> bool:
    return not is_terminating(pod) and not is_finished(pod)


def is_ready(pod: Object) -> bool:
    return condition_of(pod["status"], "Ready").get("status") == "True" and is_live(pod)


def works(pod: Object, now: datetime) -> bool:
    """Tell whether a Pod serves. One that keeps crashing is Ready for moments at a time."""
    return is_ready(pod) and not keeps_crashing(pod, now)


def ails(pod: Object, now: datetime) -> bool:
    """Tell whether a Pod does not serve, and not just because it is new."""
    age = now - datetime.fromisoformat(pod["metadata"]["creationTimestamp"])
    has_restarted = any(each.get("restartCount") for each in container_statuses(pod))
    return not works(pod, now) and (has_restarted or age.total_seconds() > _NEW_SECONDS)


def is_unschedulable(pod: Object) -> bool:
    return condition_of(pod["status"], "PodScheduled").get("reason") == "Unschedulable"


def was_rejected(pod: Object) -> bool:
    """Tell whether its kubelet has refused or evicted it, and not for a limit of its own."""
    status = pod["status"]
    if status.get("phase") != "Failed" or _OWN_LIMIT.search(status.get("message", "")):
        return False
    return status.get("reason") not in (None, "DeadlineExceeded")


def why_unready(pod: Object) -> str:
    status, name = pod["status"], pod["metadata"]["name"]
    if is_unschedulable(pod):
        return f"Pod {name} cannot be scheduled: {schedulers_word(pod)[:200].rstrip('.')}"
    waiting = (each.get("state", {}).get("waiting", {}) for each in container_statuses(pod))
    reason = next((each["reason"] for each in waiting if "reason" in each), status.get("reason"))
    where = f" on {node}" if (node := node_of(pod)) else ""
    otherwise = "restarting" if is_ready(pod) else "not Ready"
    return f"Pod {name}{where} is {reason[:100] if reason else otherwise}"


def schedulers_word(pod: Object) -> str:
    return str(condition_of(pod["status"], "PodScheduled").get("message", ""))


def container_statuses(pod: Object) -> list[Object]:
    status = pod["status"]
    return [*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())]


def keeps_crashing(pod: Object, now: datetime) -> bool:
    """Tell whether a container's last run was short, and it has not stayed up since."""

    def crashes(container: Object) -> bool:
        state, last = container.get("state", {}), container.get("lastState", {}).get("terminated")
        # One that ended with its host has the reason Unknown. An init container may have succeeded.
        if not last or not last.get("finishedAt") or last.get("reason") == "Unknown":
            return False
        if container.get("ready") and "terminated" in state:
            return False
        ended = datetime.fromisoformat(last["finishedAt"])
        began = datetime.fromisoformat(last.get("startedAt") or last["finishedAt"])
        started = state.get("running", {}).get("startedAt")
        stays_up = started and now - datetime.fromisoformat(started) >= _STEADY
        return ended - began < _STEADY and not stays_up

    return any(map(crashes, container_statuses(pod)))


def has_scratch_data(pod: Object) -> bool:
    return any("emptyDir" in volume for volume in pod["spec"].get("volumes", ()))


def data_on_host(pod: Object) -> str:
    """Return a folder of its host in which it may keep data, if it has one."""
    mounts = (m for each in pod["spec"]["containers"] for m in each.get("volumeMounts", ()))
    written = {mount["name"] for mount in mounts if not mount.get("readOnly")}
    for volume in pod["spec"].get("volumes", ()):
        given = volume.get("hostPath") if volume["name"] in written else None
        is_data = given and not re.fullmatch(r"Socket|.+Device", given.get("type", ""))
        if given and is_data and not _NO_DATA.fullmatch(given["path"]):
            return str(given["path"])
    return ""


def claims(pod: Object) -> set[str]:
    """Name the PersistentVolumeClaims that a Pod uses."""
    named = (each.get("persistentVolumeClaim") for each in pod["spec"].get("volumes", ()))
    return {each["claimName"] for each in named if each} | ephemeral_claims(pod)


def ephemeral_claims(pod: Object) -> set[str]:
    """Name the claims that are made and deleted with a Pod."""
    volumes = pod["spec"].get("volumes", ())
    return {f"{pod['metadata']['name']}-{each['name']}" for each in volumes if "ephemeral" in each}


def tolerates(pod: Object, taints: Iterable[Object], *, for_good: bool = False) -> bool:
    """Tell whether a Pod tolerates all these taints.

    With `for_good`, a toleration that runs out does not count.
    """

    def covers(toleration: Object, taint: Object) -> bool:
        any_value = toleration.get("operator") == "Exists"
        return (
            toleration.get("key", "") in ("", taint["key"])
            and toleration.get("effect", "") in ("", taint["effect"])
            and (any_value or toleration.get("value", "") == taint.get("value", ""))
            and not (for_good and "tolerationSeconds" in toleration)
        )

    tolerations = pod["spec"].get("tolerations", ())
    return all(any(covers(each, taint) for each in tolerations) for taint in taints)
