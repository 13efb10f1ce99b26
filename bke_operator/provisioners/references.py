"""Resolving what BKE objects refer to, into values that a provisioner can use."""

import base64
from contextlib import suppress
from dataclasses import replace

from bke_operator.api import sealing
from bke_operator.api.base import Key
from bke_operator.api.cluster import BKECluster, ClusterSpec
from bke_operator.api.errors import Error, Failure
from bke_operator.api.hooks import Hook
from bke_operator.api.node import BKENode
from bke_operator.api.profile import File
from bke_operator.api.sealing import SealError
from bke_operator.api.states import Reason
from bke_operator.kube.client import ApiError, Source
from bke_operator.kube.resources import CONFIG_MAPS, KUBELET_CONFIGS, SECRETS
from bke_operator.management.inventory import secrets_of
from bke_operator.management.keys import KeyStore
from bke_operator.management.secrets import decoded, labelled, read_labelled
from bke_operator.provisioners.kubelet_template import Template
from bke_operator.provisioners.plan import Plan, Script, Secrets, secrets_of_cluster


async def read_password(keys: KeyStore, node: BKENode) -> str:
    if not node.spec.password:
        return ""
    try:
        if not sealing.looks_sealed(node.spec.password):
            if sealing.looks_like_bke(node.spec.password):
                await keys.open_bke(node.spec.password)  # which says what the migration lacks
            raise SealError("was stored by BKE; run with --migrate-bke-passwords, or give it again")
        return await keys.open(node)
    except ApiError:
        raise
    except Error as error:
        subject = "The password" if isinstance(error, SealError) else "Cannot open the password:"
        raise Failure(Reason.CREDENTIALS_UNAVAILABLE, f"{subject} {error}.") from None


async def read_secrets(client: Source, node: BKENode, cluster: ClusterSpec) -> Secrets:
    """Read those for the login, and for the cluster's registries, proxy and files.

    A host that leaves needs the latter only hidden in what it prints, and goes without any.
    """
    namespace, shared = node.metadata.namespace, set(secrets_of_cluster(cluster))
    own = {key.name for key in secrets_of(node)}
    found = dict(await _read_all(client, namespace, own if node.deleting else own | shared))
    for name in shared - found.keys():
        with suppress(Failure):
            found |= await _read_all(client, namespace, {name})
    return found


async def read_cluster_secrets(client: Source, cluster: BKECluster) -> Secrets:
    return await _read_all(
        client, cluster.metadata.namespace, set(secrets_of_cluster(cluster.spec))
    )


async def _read_all(client: Source, namespace: str, wanted: set[str]) -> Secrets:
    return {name: await read_labelled(client, Key(namespace, name)) for name in sorted(wanted)}


async def read_script(client: Source, namespace: str, hook: Hook) -> Script:
    key = Key(namespace, hook.config_map)
    data = (await client.get(CONFIG_MAPS, key) or {}).get("data", {})
    if hook.key not in data:
        message = f"ConfigMap {key} is missing, or has no key {hook.key}. Add it."
        raise Failure(Reason.HOOK_FAILED, message)
    return Script(str(hook), data[hook.key], hook.timeout_seconds)


async def read_content(client: Source, namespace: str, file: File) -> tuple[bytes, str]:
    """Return what a profile's file refers to, and the UID of the object that holds it."""
    ref = file.ref
    assert ref
    key, kind = Key(namespace, ref.name), SECRETS if file.secret_key_ref else CONFIG_MAPS
    holder = await client.get(kind, key) or {}
    if kind is SECRETS:
        values = decoded(labelled(key, holder))
    else:
        values = {name: text.encode() for name, text in holder.get("data", {}).items()}
        values |= {name: base64.b64decode(x) for name, x in holder.get("binaryData", {}).items()}
    if ref.key not in values:
        message = f"{kind.kind} {key} is missing, or has no key {ref.key} for {file.path}. Add it."
        raise Failure(Reason.PROFILE_FAILED, message)
    return values[ref.key], holder["metadata"]["uid"]


async def with_contents(client: Source, plan: Plan) -> Plan:
    """Add to a plan the contents of the ConfigMaps and Secrets that its profiles name.

    One that cannot be read holds up an update, and neither a reboot nor a repair.
    """
    contents, unreadable = {}, ""
    for item in plan.declared.of("file"):
        if item.value.ref:
            try:
                found = await read_content(client, plan.node.key.namespace, item.value)
                contents[item.name] = found[0]
            except Failure as failure:
                unreadable = f"BKEHostProfile {item.profile} cannot be read: {failure}"
    return replace(plan, contents=contents, unreadable=unreadable)


async def with_template(client: Source, plan: Plan) -> Plan:
    ref = plan.cluster.kubelet_config_ref
    if not (plan.target.direct and ref and ref.name):
        return plan
    key = Key(ref.namespace or plan.node.key.namespace, ref.name)
    return replace(plan, template=Template.of(key, await client.get(KUBELET_CONFIGS, key)))
