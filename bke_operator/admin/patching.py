"""What a patch would install on each worker. On a host, only the package lists are refreshed."""

import asyncio
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from bke_operator.admin import access, rollouts
from bke_operator.admin.reader import Reader
from bke_operator.api import names
from bke_operator.api.base import Key
from bke_operator.api.errors import Error
from bke_operator.api.node import BKENode
from bke_operator.api.rollout import BKERollout, PatchSettings
from bke_operator.controllers.worker.observation import Observation
from bke_operator.kube.client import Client
from bke_operator.provisioners.packages import PATTERN, Order, Patch, Survey
from bke_operator.workload.connection import Workload


@dataclass(frozen=True)
class Preview:
    worker: Key
    patches: Sequence[Patch] = ()
    held_back: Sequence[str] = ()
    problem: str = ""


def settings(security: bool, exclude: Iterable[str], like: str) -> PatchSettings:
    """Read the command's options. Patterns may be separated by commas, as dnf's are."""
    patterns = [pattern for each in exclude for pattern in each.replace(",", " ").split()]
    if odd := [each for each in patterns if not re.fullmatch(PATTERN, each)]:
        raise Error(f"--exclude {odd[0]!r} is not a package's name; write it as in 'ceph-*'")
    if len(patterns) > 100:
        raise Error("--exclude has more than 100 patterns; use wider ones")
    return PatchSettings(security=security, exclude=tuple(patterns), like=like.rpartition("/")[2])


async def earlier(client: Client, namespace: str, asked: PatchSettings) -> BKERollout | None:
    """Find the rollout that a patch is to repeat, and fail unless a worker has proved that."""
    like = await rollouts.find(client, namespace, asked.like) if asked.like else None
    Order.of(asked, "", like)
    return like


async def preview(client: Client, nodes: Sequence[BKENode], asked: PatchSettings) -> list[Preview]:
    namespace, found = nodes[0].key.namespace, list[Preview]()
    like = await earlier(client, namespace, asked)
    for key in sorted({node.cluster_key for node in nodes}):
        members = [node for node in nodes if node.cluster_key == key]
        if not await access.may_read_kubeconfig(client, key):
            found += map(_counted, members)
            continue
        async with Reader(client) as reader:
            cluster = await reader.cluster(key)
            if not (workload := cluster.workload):
                raise Error(f"cannot read the cluster of {key}: {cluster.unread}")
            every = (reader.observe(cluster, node) for node in members)
            surveys = await asyncio.gather(*(_survey(seen, workload, asked) for seen in every))
        order = Order.of(asked, cluster.own.spec.patch_policy, like)
        for node, survey in zip(members, surveys, strict=True):
            try:
                if isinstance(survey, Error):
                    raise survey
                patches, problem = order.patches(survey), survey.counts.problem
                found.append(Preview(node.key, patches, survey.held_back, problem))
                settled = order.settled(survey, node.key.name)
                order = replace(order, versions={**order.versions, survey.system: settled})
            except Error as error:
                found.append(Preview(node.key, problem=str(error)))
    return found


def _counted(node: BKENode) -> Preview:
    """Give the operator's last count, to a user who may not log in to the host."""
    host, needed = node.status.host, f"Naming its packages takes the role {names.ADMIN_ROLE}."
    if not (host and host.patches and host.patches.all is not None):
        return Preview(node.key, problem=needed)
    counts = f"{host.patches.all} ({host.patches.security or 0} for security)"
    problem = f"Updates that waited at {host.checked_at}: {counts}. {needed}"
    return Preview(node.key, held_back=host.patches.held_back, problem=problem)


async def _survey(seen: Observation, workload: Workload, asked: PatchSettings) -> Survey | Error:
    last = seen.node.status.host
    if not seen.joined:
        return Error("It has not joined.")
    if last and last.failure:  # a wrong password is not tried once more
        return Error(last.problem)
    try:
        async with seen.host(workload) as host:
            return await host.patches(max_age=math.inf if seen.paused else 1, exclude=asked.exclude)
    except Error as error:
        return error
