"""Put the operator into a cluster, or bring it up to date there."""

from bke_operator.admin.waiting import wait_until
from bke_operator.api import names
from bke_operator.api.base import Object, key_of
from bke_operator.api.errors import Error
from bke_operator.api.versions import Version
from bke_operator.kube.client import ApiError, Client, NotFound
from bke_operator.kube.resources import (
    BKE_CLUSTERS,
    CRDS,
    DEPLOYMENTS,
    MUTATING_WEBHOOKS,
    PODS,
    VALIDATING_WEBHOOKS,
    resource_of,
)
from bke_operator.manifests import EVERYTHING, Options, companions, in_cluster
from bke_operator.manifests.crds import crds
from bke_operator.manifests.objects import is_ours
from bke_operator.manifests.rbac import earlier_rbac, simulator_rbac

OLDEST_KUBERNETES = Version(1, 30, 0)  # for the webhooks' matchConditions
_CRD_SECONDS = 30


async def install(client: Client, options: Options, *, take_over: bool) -> None:
    """Apply the installation's objects, and delete those that the options no longer ask for.

    Every refusal comes before the first change.
    """
    await _check_version(client)
    await _check_ownership(client, take_over)
    objects = in_cluster(options)
    await _leave_urls(client, objects)
    for obj in objects:
        if not await _is_kwoks_own(client, obj):
            await _apply(client, obj)
    wanted = {(obj["kind"], key_of(obj)) for obj in objects}
    for obj in (*companions(EVERYTHING), *simulator_rbac()):
        if (obj["kind"], key_of(obj)) not in wanted:
            await client.delete(resource_of(obj), key_of(obj))


async def reads_every_secret(client: Client) -> bool:
    """Tell whether the binding of a release before 1.0 is still there."""
    _, binding = earlier_rbac()
    return await client.get_metadata(resource_of(binding), key_of(binding)) is not None


async def wait_until_serving(client: Client, options: Options, seconds: float) -> None:
    deployments = [names.OPERATOR, *([names.SIMULATOR] if options.test_mode else [])]

    async def obstacle() -> str:
        for name in deployments:
            if cause := await _roll_out(client, name):
                return cause
        return await _admission(client)

    await wait_until("admission to answer", obstacle, seconds)


async def _apply(client: Client, obj: Object) -> None:
    """Apply an object, and try again while its kind is unknown.

    A CRD that has just been applied takes a moment to be served.
    """

    async def obstacle() -> str:
        try:
            await client.apply(obj)
        except NotFound as error:
            return str(error)
        return ""

    await wait_until(f"{obj['kind']} {key_of(obj)} to be accepted", obstacle, _CRD_SECONDS)


async def _check_version(client: Client) -> None:
    version = Version.parse((await client.request("GET", "/version"))["gitVersion"])
    if version < OLDEST_KUBERNETES:
        raise Error(f"the cluster runs {version}; the operator needs {OLDEST_KUBERNETES} or newer")


async def _check_ownership(client: Client, take_over: bool) -> None:
    present = [await client.get_metadata(CRDS, key_of(crd)) for crd in crds()]
    foreign = [found["name"] for found in present if found and not is_ours({"metadata": found})]
    if not foreign:
        return
    if not take_over:
        raise Error(
            f"{' and '.join(foreign)} came from another operator, probably BKE's own. The two must "
            "not share a cluster: stop that one, then run this again with --take-over"
        )
    # Its webhooks would deny our requests while it is down, and rewrite them while it is up.
    rivals = [
        f"{resource.plural}/{found['metadata']['name']}"
        for resource in (MUTATING_WEBHOOKS, VALIDATING_WEBHOOKS)
        for found in await client.items(resource)
        if not is_ours(found) and _intercepts_us(found)
    ]
    if rivals:
        raise Error(
            f"the other operator's webhooks still receive {names.GROUP} objects: stop that "
            f"operator, run `kubectl delete {' '.join(rivals)}`, and run this again"
        )


def _intercepts_us(configuration: Object) -> bool:
    rules = (rule for hook in configuration.get("webhooks", ()) for rule in hook.get("rules", ()))
    return any(names.GROUP in rule.get("apiGroups", ()) for rule in rules)


async def _is_kwoks_own(client: Client, obj: Object) -> bool:
    if obj["kind"] != CRDS.kind or obj["spec"]["group"] == names.GROUP:
        return False
    found = await client.get(CRDS, key_of(obj))
    return found is not None and not is_ours(found)


async def _leave_urls(client: Client, objects: list[Object]) -> None:
    """Take over from an operator that ran outside. An apply would keep its URLs, and be refused."""
    for obj in objects:
        resource, key = resource_of(obj), key_of(obj)
        if resource not in (MUTATING_WEBHOOKS, VALIDATING_WEBHOOKS):
            continue
        present = await client.get(resource, key) or {}
        if any("url" in hook["clientConfig"] for hook in present.get("webhooks", ())):
            await client.patch(resource, key, {"webhooks": obj["webhooks"]})


async def _roll_out(client: Client, name: str) -> str:
    """Say what keeps a Deployment from having all its replicas current and ready."""
    deployment = await client.request("GET", DEPLOYMENTS.path(names.SYSTEM_NAMESPACE, name))
    status, wanted = deployment["status"], deployment["spec"]["replicas"]
    counts = {status.get(count, 0) for count in ("replicas", "updatedReplicas", "readyReplicas")}
    current = status.get("observedGeneration") == deployment["metadata"]["generation"]
    if current and counts == {wanted}:
        return ""
    selector = f"{names.APP_LABEL}={name}"
    for pod in await client.items(PODS, names.SYSTEM_NAMESPACE, labelSelector=selector):
        if trouble := _trouble(pod["status"]):
            return f"Pod {key_of(pod)}: {trouble}"
    for condition in status.get("conditions", ()):
        if condition["type"] == "ReplicaFailure":
            return f"Deployment {name}: {condition['message']}"
    logs = f"kubectl -n {names.SYSTEM_NAMESPACE} logs -l {selector}"
    return f"not all {wanted} replicas of {name} are current and ready; see `{logs}`"


def _trouble(pod_status: Object) -> str:
    causes = [
        *(c for c in pod_status.get("conditions", ()) if c.get("reason") == "Unschedulable"),
        *(c["state"].get("waiting") for c in pod_status.get("containerStatuses", ())),
    ]
    return next((f"{c['reason']}: {c.get('message', '')}".strip(": ") for c in causes if c), "")


async def _admission(client: Client) -> str:
    metadata = {"namespace": names.SYSTEM_NAMESPACE, "generateName": "probe-"}
    probe = {"apiVersion": names.API_VERSION, "kind": BKE_CLUSTERS.kind, "metadata": metadata}
    try:
        await client.create(probe | {"spec": {}}, dryRun="All")
    except ApiError as error:
        if "denied the request" not in str(error):  # a denial is an answer too
            raise
    return ""
