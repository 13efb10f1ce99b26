"""Giving a Deployment of one replica a second, for as long as its Pod takes to move.

The record names it before it is scaled up, so that whatever ends the disruption scales it back.
"""

import asyncio

from bke_operator.api.base import Key, Object, key_of
from bke_operator.api.record import Owner
from bke_operator.controllers.engine.work import Work
from bke_operator.kube.client import ApiError
from bke_operator.kube.resources import AUTOSCALERS, DEPLOYMENTS
from bke_operator.workload import census, pods

_CONNECT = "cannot surge: the kubeconfig may not scale it, so run `bke-operator connect` again"
_REACTION_SECONDS = (0.1, 0.2, 0.5, 1, 1, 2)


async def stand_in(work: Work, pod: Object) -> str:
    """Start a stand-in for a Pod that needs one. Return why the Pod may not go yet, if so."""
    owner = pods.owner_of(pod)
    if not (owner and owner.kind == "Deployment" and pods.is_ready(pod)):
        return ""
    found, surged = await _census(work, owner), work.notes.surged
    if found.replicas is None:
        return _CONNECT
    if found.replicas == 1:
        if rival := await _rival(work, owner):
            return f"cannot surge, since {rival}; change that, or the drain rule"
        if owner not in surged:
            await work.note(surged=(*surged, owner))
        if not await _scale(work, owner, 1, 2):
            return _CONNECT
        (await work.once(_scaled)).add(owner)
    elif owner not in surged:
        return ""
    here = work.attempt.node_name
    if any(pods.is_ready(each) and each["spec"].get("nodeName") != here for each in found.pods):
        return ""
    return f"waits for a second replica of {owner} to be Ready on another Node"


async def scale_back(work: Work) -> None:
    """Take the stand-ins away. A count that somebody else has set meanwhile stays."""
    if not work.notes.surged:
        return
    for owner in work.notes.surged:
        # A ReplicaSet that had not seen the old Pod go would take the stand-in for the surplus.
        for pause in _REACTION_SECONDS:
            if sum(map(pods.is_live, (await _census(work, owner)).pods)) > 1:
                break
            await asyncio.sleep(pause)
        await _scale(work, owner, 2, 1)
    await work.note(surged=())
    work.forget(_scaled)


async def _rival(work: Work, owner: Owner) -> str:
    """Say what would take a second replica away again, or has done so."""
    for each in await work.workload.client.items_if_allowed(AUTOSCALERS, owner.namespace) or ():
        target = each["spec"]["scaleTargetRef"]
        is_its_own = (target["kind"], target["name"]) == (owner.kind, owner.name)
        if is_its_own and each["spec"]["maxReplicas"] < 2:
            return f"HorizontalPodAutoscaler {key_of(each)} allows {owner} only one replica"
    return f"something has scaled {owner} back" if owner in await work.once(_scaled) else ""


async def _scaled(work: Work) -> set[Owner]:
    return set()


async def _census(work: Work, owner: Owner) -> census.Census:
    return (await census.take(work.workload.client, [owner], ()))[owner]


async def _scale(work: Work, owner: Owner, was: int, to: int) -> bool:
    """Scale a Deployment, unless it is gone or has another count. Return False if we may not."""
    patch: list[Object] = [
        {"op": "test", "path": "/spec/replicas", "value": was},
        {"op": "replace", "path": "/spec/replicas", "value": to},
    ]
    work.handle.require_lead()
    try:
        key = Key(owner.namespace, owner.name)
        await work.workload.client.patch(DEPLOYMENTS, key, patch, "scale")
    except ApiError as error:
        if error.status not in (403, 404, 422):
            raise
        return error.status != 403
    return True
