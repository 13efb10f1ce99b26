"""The namespace, and what runs in it."""

from dataclasses import dataclass

from bke_operator import __version__
from bke_operator.api import names
from bke_operator.api.base import Object
from bke_operator.kube import usage
from bke_operator.kube.resources import DEPLOYMENTS, DISRUPTION_BUDGETS, NAMESPACES, SERVICES
from bke_operator.manifests.objects import manifest

SIMULATOR_ADDRESS = f"{names.SIMULATOR}.{names.SYSTEM_NAMESPACE}.svc"
PRE_STOP_SECONDS = 5  # keep answering until the API server has heard that a Pod left the Service
_USER_ID = 65532  # as in the Dockerfile
_BUNDLE_PATH = "/bundle"
_CACHE_PATH = "/cache"
WEBHOOK_PORT, HEALTH_PORT, AUTOSCALE_PORT = 9443, 8080, 8086


@dataclass(frozen=True)
class Options:
    """What may differ between installations. The defaults are what `deploy/` holds."""

    image: str = f"{names.OPERATOR}:{__version__}"
    test_mode: bool = False
    pull_secret: str = ""
    bundle_in_image: bool = False
    bundle_claim: str = ""
    bundle_host_path: str = ""
    migrate_bke_passwords: bool = False
    autoscale: str = ""
    autoscaler_image: str = ""
    kwok_image: str = ""
    verbosity: int = 0
    json_logs: bool = False
    proxy: str = ""
    proxy_secret: str = ""
    no_proxy: str = ""

    @property
    def bundle_volume(self) -> Object | None:
        if self.bundle_claim:
            return {"persistentVolumeClaim": {"claimName": self.bundle_claim, "readOnly": True}}
        if self.bundle_host_path:
            return {"hostPath": {"path": self.bundle_host_path, "type": "Directory"}}
        return None


def namespace(options: Options) -> Object:
    obj = manifest(NAMESPACES, names.SYSTEM_NAMESPACE)
    profile = "privileged" if options.bundle_host_path else "restricted"  # no other has hostPath
    obj["metadata"]["labels"]["pod-security.kubernetes.io/enforce"] = profile
    return obj


def operator_objects(options: Options) -> list[Object]:
    selector = {names.APP_LABEL: names.OPERATOR}
    ports = [
        {"name": "webhook", "port": 443, "targetPort": "webhook"},
        {"name": "metrics", "port": HEALTH_PORT, "targetPort": "metrics"},
    ]
    if options.autoscale:
        ports.append({"name": "autoscaler", "port": AUTOSCALE_PORT})
    service = {"selector": selector, "ports": ports}
    budget = {
        "selector": {"matchLabels": selector},
        "maxUnavailable": 1,
        "unhealthyPodEvictionPolicy": "AlwaysAllow",
    }
    return [
        manifest(SERVICES, names.OPERATOR, names.SYSTEM_NAMESPACE, spec=service),
        _operator(options),
        manifest(DISRUPTION_BUDGETS, names.OPERATOR, names.SYSTEM_NAMESPACE, spec=budget),
    ]


def simulator(options: Options, container: Object | None = None) -> Object:
    container = container or {"args": ["simulate", f"--metrics-address={SIMULATOR_ADDRESS}"]}
    pod = pod_spec(names.SIMULATOR, options, container, {})
    return deployment(names.SIMULATOR, pod, replicas=1, strategy={"type": "Recreate"})


def simulator_service() -> Object:
    """Make the simulator's Service. Its name outlasts a Pod, so a restart rewrites no Node."""
    ports = [{"name": "usage", "port": usage.PORT}]
    spec = {"selector": {names.APP_LABEL: names.SIMULATOR}, "ports": ports}
    return manifest(SERVICES, names.SIMULATOR, names.SYSTEM_NAMESPACE, spec=spec)


def _operator(options: Options) -> Object:
    args = ["run", "--listen=0.0.0.0", "--identity=$(POD_NAME)", f"--cache-dir={_CACHE_PATH}"]
    volumes: dict[str, Object] = {_CACHE_PATH: {"emptyDir": {}}}
    if options.test_mode:
        args.append("--test-mode")
    if options.migrate_bke_passwords:
        args.append("--migrate-bke-passwords")
    if options.autoscale:
        args.append(f"--autoscale={options.autoscale}")
    if options.verbosity:
        args.append("-" + "v" * options.verbosity)
    if options.json_logs:
        args.append("--log-format=json")
    if options.bundle_in_image or options.bundle_volume:
        args.append(f"--bundle={_BUNDLE_PATH}")
    if options.bundle_volume:
        volumes[_BUNDLE_PATH] = options.bundle_volume
    container = {
        "args": args,
        "env": _proxy_variables(options),
        "ports": [
            {"name": "webhook", "containerPort": WEBHOOK_PORT},
            {"name": "metrics", "containerPort": HEALTH_PORT},
        ],
        "startupProbe": _probe("/healthz", period=1, failures=300),
        "livenessProbe": _probe("/healthz", period=10, failures=6),
        "readinessProbe": _probe("/readyz", period=2, failures=3),
        "lifecycle": {"preStop": {"exec": {"command": ["sleep", str(PRE_STOP_SECONDS)]}}},
    }
    pod = pod_spec(names.OPERATOR, options, container, volumes)
    apart = {
        "topologyKey": "kubernetes.io/hostname",
        "labelSelector": {"matchLabels": {names.APP_LABEL: names.OPERATOR}},
    }
    pod["affinity"]["podAntiAffinity"] = {
        "preferredDuringSchedulingIgnoredDuringExecution": [
            {"weight": 100, "podAffinityTerm": apart}
        ]
    }
    strategy = {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": 0, "maxSurge": 1}}
    return deployment(names.OPERATOR, pod, replicas=2, strategy=strategy)


def _proxy_variables(options: Options) -> list[Object]:
    """Return the environment variables for the operator's proxy.

    Only downloads heed them. The kubelet would expand `$(NAME)` in a value.
    """
    source: Object = {"value": options.proxy.replace("$", "$$")} if options.proxy else {}
    if options.proxy_secret:
        source = {"valueFrom": {"secretKeyRef": {"name": options.proxy_secret, "key": "url"}}}
    variables = [{"name": name, **source} for name in ("HTTP_PROXY", "HTTPS_PROXY") if source]
    if options.no_proxy:
        variables.append({"name": "NO_PROXY", "value": options.no_proxy.replace("$", "$$")})
    return variables


def _probe(path: str, period: int, failures: int) -> Object:
    return {
        "httpGet": {"path": path, "port": "metrics"},
        "periodSeconds": period,
        "timeoutSeconds": 5,
        "failureThreshold": failures,
    }


def pod_spec(name: str, options: Options, container: Object, volumes: dict[str, Object]) -> Object:
    volumes = {"/tmp": {"emptyDir": {}}, **volumes}
    common = {
        "env": [
            {"name": "USER", "value": name},  # the uid has no entry in /etc/passwd
            {"name": "POD_NAME", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}},
            *container.get("env", ()),
        ],
        "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}, "limits": {"memory": "1Gi"}},
        "volumeMounts": [
            {"name": path[1:], "mountPath": path, "readOnly": "emptyDir" not in source}
            for path, source in volumes.items()
        ],
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
    }
    # A fake Node reports its Pods as running and runs nothing, and may be without its taint.
    real = {"matchExpressions": [{"key": "type", "operator": "NotIn", "values": ["kwok"]}]}
    return {
        "serviceAccountName": name,
        **({"imagePullSecrets": [{"name": options.pull_secret}]} if options.pull_secret else {}),
        "priorityClassName": "system-cluster-critical",
        "dnsPolicy": "Default",  # a cluster that has no worker yet may have no DNS
        "enableServiceLinks": False,
        "tolerations": [
            {"key": role, "operator": "Exists", "effect": "NoSchedule"}
            for role in names.CONTROL_PLANE_LABELS
        ],
        "affinity": {
            "nodeAffinity": {
                "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [real]}
            }
        },
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": _USER_ID,
            "runAsGroup": _USER_ID,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "containers": [{"name": name, "image": options.image, **container, **common}],
        "volumes": [{"name": path[1:], **source} for path, source in volumes.items()],
    }


def deployment(name: str, pod: Object, replicas: int, strategy: Object) -> Object:
    labels = {names.APP_LABEL: name}
    spec = {
        "replicas": replicas,
        "strategy": strategy,
        "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}, "spec": pod},
    }
    return manifest(DEPLOYMENTS, name, names.SYSTEM_NAMESPACE, spec=spec)
