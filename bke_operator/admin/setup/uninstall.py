"""Take the operator out of a cluster. No host and no Node is touched."""

from dataclasses import dataclass

from bke_operator.admin.waiting import wait_until
from bke_operator.api import names
from bke_operator.api.base import Key, Object, key_of
from bke_operator.api.errors import Error
from bke_operator.api.wording import few
from bke_operator.kube.client import Client, NotFound
from bke_operator.kube.resources import (
    BKE_NODES,
    CRDS,
    LEASES,
    NAMESPACES,
    ROLE_BINDINGS,
    SECRETS,
    SERVICE_ACCOUNTS,
    resource_of,
)
from bke_operator.manifests import EVERYTHING, in_cluster
from bke_operator.manifests.objects import is_ours
from bke_operator.manifests.rbac import (
    WORKLOAD_ACCOUNT,
    direct_rbac,
    earlier_rbac,
    kubeconfig_rbac,
    renewal_rbac,
    workload_rbac,
)
from bke_operator.manifests.token_policy import token_policy
from bke_operator.workload.kubeconfig import Kubeconfig

_CRD_SECONDS = 60


@dataclass(frozen=True)
class Leftovers:
    key: bool
    """The namespace stays, with the key that backups of BKENodes need."""
    accounts: tuple[Key, ...]
    """The other clusters that still hold the account that `connect` made there."""


async def uninstall(client: Client, *, purge: bool) -> Leftovers:
    await _refuse_while_nodes_exist(client)
    namespace, *others = in_cluster(EVERYTHING)
    # The CRDs go while the operator still runs: it releases a BKENode that slips in meanwhile.
    definitions = await _delete_ours(client, [obj for obj in others if obj["kind"] == CRDS.kind])

    async def remaining() -> str:
        return ", ".join([key.name for key in definitions if await client.get_metadata(CRDS, key)])

    await wait_until("the CRDs to go", remaining, _CRD_SECONDS)
    await _delete_ours(client, [*others[::-1], *earlier_rbac()])
    bindings = await client.items(
        ROLE_BINDINGS, fieldSelector=f"metadata.name={names.SECRETS_ROLE}"
    )
    for binding in bindings:
        await client.delete(ROLE_BINDINGS, key_of(binding))
    accounts = await _disconnect(client)
    key = Key(names.SYSTEM_NAMESPACE, names.KEY_SECRET)
    keep = not purge and await client.get_metadata(SECRETS, key) is not None
    if purge:
        await _delete_ours(client, [namespace])
    elif await client.get(NAMESPACES, key_of(namespace)):
        for name in (names.WEBHOOK_SECRET, names.AUTOSCALER_SECRET):
            await client.delete(SECRETS, Key(names.SYSTEM_NAMESPACE, name))
        await client.request("DELETE", LEASES.path(names.SYSTEM_NAMESPACE))
    return Leftovers(keep, accounts)


async def _refuse_while_nodes_exist(client: Client) -> None:
    try:
        nodes = [str(key_of(node)) for node in await client.items(BKE_NODES)]
    except NotFound:
        return
    if nodes:
        raise Error(
            f"BKENodes exist: {few(nodes)}. Delete them first; "
            "to keep a worker in its cluster, set its spec.deletionPolicy to Retain before that"
        )


async def _delete_ours(client: Client, objects: list[Object]) -> list[Key]:
    deleted = []
    for obj in objects:
        resource, key = resource_of(obj), key_of(obj)
        found = await client.get(resource, key)
        if found and is_ours(found):
            await client.delete(resource, key, uid=found["metadata"]["uid"])
            deleted.append(key)
    return deleted


async def _disconnect(client: Client) -> tuple[Key, ...]:
    """Delete the kubeconfigs that `connect` wrote, and the account if it is in this cluster.

    That account may instead serve an operator elsewhere, so it goes only if we hold its token.
    """
    account = await client.get_metadata(SERVICE_ACCOUNTS, WORKLOAD_ACCOUNT)
    selector = f"{names.PART_OF_LABEL}={names.OPERATOR},{names.CLUSTER_LABEL}"
    elsewhere = []
    for secret in await client.items(SECRETS, labelSelector=selector):
        metadata = secret["metadata"]
        if account and account["uid"] in str(Kubeconfig.of(secret).payload):
            await _delete_ours(
                client, [*renewal_rbac(), *workload_rbac(True, True), *token_policy()]
            )
            # The rest of a direct join's objects stays: retained workers go on using it.
            await _delete_ours(client, direct_rbac()[-2:])
            await client.delete(SECRETS, WORKLOAD_ACCOUNT)
        else:
            elsewhere.append(Key(metadata["namespace"], metadata["labels"][names.CLUSTER_LABEL]))
        await _delete_ours(client, kubeconfig_rbac(key_of(secret)))
        await client.delete(SECRETS, key_of(secret))
    return tuple(elsewhere)
