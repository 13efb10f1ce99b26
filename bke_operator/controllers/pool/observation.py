"""All that one reconcile knows of a pool."""

from collections.abc import Mapping

from bke_operator.api import names, syntax
from bke_operator.api.base import Key, fingerprint
from bke_operator.api.errors import Failure
from bke_operator.api.node import BKENode
from bke_operator.api.pool import BKENodePool, Shape
from bke_operator.api.states import State
from bke_operator.controllers.context import Context
from bke_operator.controllers.node.decision import Action, Decision, same_failure
from bke_operator.controllers.pool.choice import Member, PoolObservation
from bke_operator.kube.resources import NODES
from bke_operator.management.secrets import read_labelled
from bke_operator.workload.connection import Workload

MAX_RESOURCES = 32


async def observe(context: Context, key: Key) -> PoolObservation | None:
    """Gather what is known of a pool: its Secret live, and all else from the caches."""
    inventory = context.inventory
    if not (pool := inventory.pools.get(key)) or pool.metadata.deletion_timestamp:
        return None
    by_password = await _may_send_password(context, pool)
    others = (other for other in inventory.pools.values() if other.key != key)
    taken = {ip for other in others for ip in other.record.unclean}
    taken |= {
        ip
        for ip in pool.addresses
        if inventory.by_ip.count(ip) or inventory.nodes.get(pool.key_for(ip))
    }
    template = fingerprint(pool.template)
    members = [_member(context, node, template) for node in inventory.members(pool)]
    machines = inventory.cluster_api.bkemachines_of(pool.cluster_key) if pool.lends else ()
    claims = [
        each.key.name for each in machines if each.claims_a_host and each.spec.pool == key.name
    ]
    return PoolObservation(pool, members, taken, _inputs(context, pool), by_password, claims)


async def shape(seen: PoolObservation, workload: Workload) -> Shape | None:
    """Read the resources and architecture of the pool's first Ready worker.

    A kubelet may write anything there, so little is kept.
    """
    ready = (member.node.node_name for member in seen.members if member.ready)
    if not (name := next(ready, "")) or not (
        obj := await workload.client.get(NODES, Key("", name))
    ):
        return None
    capacity, allocatable = (
        _resources(obj["status"].get(part, {})) for part in ("capacity", "allocatable")
    )
    arch = obj["metadata"].get("labels", {}).get("kubernetes.io/arch", "amd64")
    return Shape(capacity=capacity, allocatable=allocatable, arch=arch)


async def _may_send_password(context: Context, pool: BKENodePool) -> bool:
    """Tell whether the pool's Secret could have a password sent to a host.

    A password beside a key counts too, since a stranger's host need only ask for it.
    """
    if not (ref := pool.spec.template.credentials_secret_ref):
        return False
    if context.inventory.credentials.are_refused(pool.key.namespace):
        return True
    try:
        login = await read_labelled(context.client, Key(pool.key.namespace, ref.name))
    except Failure:  # BKENodes would wait for the Secret, and then use whatever it holds
        return True
    return bool(
        login.get("password") or login.get("sudo-password") or not login.get("ssh-privatekey")
    )


def _resources(given: Mapping[str, str]) -> dict[str, str]:
    plain = sorted(given.items(), key=lambda item: (len(item[0]), item[0]))[:MAX_RESOURCES]
    return {
        name: amount for name, amount in plain if syntax.is_label_key(name) and len(amount) < 40
    }


def _member(context: Context, node: BKENode, template: str) -> Member:
    seen = context.observe(node)
    current = node.pin(names.POOL_TEMPLATE) == template
    retried = names.RETRY in node.metadata.annotations
    return Member(
        node,
        registered=bool(seen.ours),
        ready=node.status.state == State.READY,
        stale=retried or not current or not same_failure(seen, Decision(Action.JOIN)),
    )


def _inputs(context: Context, pool: BKENodePool) -> str:
    template, power = pool.spec.template, pool.spec.power
    refs = (
        each.credentials_secret_ref
        for each in (template, template.bastion, power, power and power.redfish)
        if each
    )
    stamps = [context.inventory.credentials.get(Key(pool.key.namespace, r.name)) for r in refs if r]
    return fingerprint(template, power, str(stamps))
