"""What the user of a command may read. A role is often bound in one namespace only."""

from bke_operator.api import names
from bke_operator.api.base import Key
from bke_operator.api.errors import Error
from bke_operator.kube.client import ApiError, Client
from bke_operator.kube.resources import BKE_CLUSTERS, BKE_NODES, CRDS, SECRETS


async def require_installation(management: Client) -> None:
    """Fail if our CRDs are known to be missing. A user of one namespace may not ask."""
    try:
        definition = await management.get_metadata(CRDS, Key("", BKE_CLUSTERS.crd_name))
    except ApiError as error:
        if error.status != 403:
            raise
        return
    if definition is None:
        server = management.connection.server
        raise Error(f"the operator is not installed at {server}; run `bke-operator install`")


async def scope(client: Client, namespace: str) -> str:
    """Return the namespace to list: the one given, or else all, or else the context's own."""
    if namespace or not client.connection.namespace:
        return namespace
    try:
        await client.request("GET", BKE_NODES.path(), None, {"limit": "1"})
    except ApiError as error:  # any other trouble shows in the command's own request
        return client.connection.namespace if error.status == 403 else ""
    return ""


async def may_read_kubeconfig(client: Client, cluster: Key) -> bool:
    secret = cluster._replace(name=names.kubeconfig_secret(cluster.name))
    try:
        await client.get_metadata(SECRETS, secret)
    except ApiError as error:
        if error.status != 403:
            raise
        return False
    return True


def with_remedy(refusal: ApiError) -> ApiError:
    """Add the way out to the API server's refusal of a request for one of our kinds."""
    text = str(refusal)
    if refusal.status != 403 or f'in API group "{names.GROUP}"' not in text:
        return refusal
    if "cannot list" in text and "at the cluster scope" in text:
        remedy = "Name your namespace with -n"
    elif any(f"cannot {verb} " in text for verb in ("get", "list", "watch")):
        remedy = f"That takes the ClusterRole {names.VIEW_ROLE}"
    else:
        role = names.OPERATE_ROLE if 'resource "bkerollouts"' in text else names.ADMIN_ROLE
        remedy = f"That takes the ClusterRole {role}"
    return ApiError(refusal.status, f"{text}. {remedy}.", refusal.details)
