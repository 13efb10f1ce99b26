"""The real KWOK in the simulator's place, with Stages that behave much as the simulator does."""

from dataclasses import replace

from bke_operator.api import names
from bke_operator.api.base import Object
from bke_operator.kube import usage
from bke_operator.kube.resources import CLUSTER_USAGES, METRICS, STAGES, USAGES
from bke_operator.manifests import pods
from bke_operator.manifests.objects import manifest

_READY = '.status.conditions.[] | select(.type == "Ready") | .status'
_DELETED = ".metadata.deletionTimestamp"

_NODE_READY = """\
conditions:
- {type: Ready, status: "True", reason: KubeletReady, message: KWOK is posting ready status,
   lastHeartbeatTime: {{ Now | Quote }}, lastTransitionTime: {{ Now | Quote }} }
{{ if not .status.allocatable }}
allocatable: {cpu: "32", memory: 256Gi, pods: "110"}
capacity: {cpu: "32", memory: 256Gi, pods: "110"}
{{ end }}
phase: Running
"""
_POD_READY = """\
{{ $now := Now | Quote }}
conditions:
{{ range list "Initialized" "ContainersReady" "Ready" }}
- {type: {{ . }}, status: "True", lastTransitionTime: {{ $now }} }
{{ end }}
{{ range .spec.readinessGates }}
- {type: {{ .conditionType | Quote }}, status: "True", lastTransitionTime: {{ $now }} }
{{ end }}
containerStatuses:
{{ range .spec.containers }}
- {name: {{ .name | Quote }}, image: {{ .image | Quote }}, ready: true, restartCount: 0,
   state: {running: {startedAt: {{ $now }} } } }
{{ end }}
hostIP: {{ NodeIPWith .spec.nodeName | Quote }}
podIP: {{ PodIPWith .spec.nodeName (or .spec.hostNetwork false) .metadata.uid .metadata.name .metadata.namespace | Quote }}
phase: Running
startTime: {{ $now }}
"""  # noqa: E501


def flags(lease_seconds: int, kinds: list[str]) -> list[str]:
    """Return the flags for a KWOK that reads these kinds from the cluster."""
    return [
        "--manage-all-nodes=false",
        f"--manage-nodes-with-annotation-selector={names.KWOK_NODE}=fake",
        f"--node-lease-duration-seconds={lease_seconds}",
        *(f"--enable-crds={kind}" for kind in kinds),
    ]


def deployment(options: pods.Options) -> Object:
    """Make KWOK's Deployment.

    It has the simulator's name and account, so that either replaces the other.
    """
    kinds = [each.kind for each in (STAGES, METRICS, USAGES, CLUSTER_USAGES)]
    container = {
        "args": [*flags(40, kinds), f"--node-port={usage.PORT}", "--cidr=100.64.0.0/10"],
        "env": [{"name": "KWOK_WORKDIR", "value": "/tmp"}],
    }
    return pods.simulator(replace(options, image=options.kwok_image), container)


def objects() -> list[Object]:
    """Return the objects that KWOK reads from the cluster."""
    return [*usage_objects(), *stages(), address_stage(pods.SIMULATOR_ADDRESS)]


def stages() -> list[Object]:
    alive = _match(_DELETED, "DoesNotExist")
    of_a_job = _match(".metadata.ownerReferences.[].kind", "In", "Job")
    return [
        _stage("node-ready", "Node", [_match(_READY, "NotIn", "True")], statusTemplate=_NODE_READY),
        _stage(
            "pod-ready",
            "Pod",
            [alive, _match(".status.phase", "In", "Pending"), _match(_READY, "NotIn", "True")],
            statusTemplate=_POD_READY,
        ),
        _stage(
            "job-done",
            "Pod",
            [alive, of_a_job, _match(".status.phase", "In", "Running")],
            statusTemplate="phase: Succeeded\n",
        ),
        _stage("pod-gone", "Pod", [_match(_DELETED, "Exists")], delete=True),
    ]


def address_stage(address: str) -> Object:
    """Make the Stage that tells metrics-server where a Node's usage is served."""
    typed = f'.status.addresses.[] | select(.type == "{usage.ADDRESS_TYPE}") | .address'
    status = (
        f"addresses: [{{type: {usage.ADDRESS_TYPE}, address: {address}}}]\n"
        "daemonEndpoints: {kubeletEndpoint: {Port: {{ NodePort }} } }\n"
    )
    wanted = [_match(_READY, "In", "True"), _match(typed, "NotIn", address)]
    return _stage("node-address", "Node", wanted, statusTemplate=status)


def usage_objects() -> list[Object]:
    return [
        manifest(METRICS, "bke-resource", spec=usage.resource_metric()),
        manifest(CLUSTER_USAGES, "zz-bke-annotated", spec=usage.annotated_usage()),
    ]


def _stage(name: str, kind: str, wanted: list[Object], **change: object) -> Object:
    spec = {
        "resourceRef": {"apiGroup": "v1", "kind": kind},
        "selector": {"matchExpressions": wanted},
        "next": change,
    }
    return manifest(STAGES, f"bke-{name}", spec=spec)


def _match(key: str, operator: str, *values: str) -> Object:
    return {"key": key, "operator": operator} | ({"values": list(values)} if values else {})
