"""Cleaning a host that leaves, and deleting its Node."""

import asyncio

from bke_operator.api import names, remedies
from bke_operator.api.base import key_of
from bke_operator.api.checks import Check
from bke_operator.api.errors import Failure
from bke_operator.api.states import Event, Reason, StepName
from bke_operator.api.wording import few
from bke_operator.controllers.engine.attempt import Attempt
from bke_operator.controllers.engine.keeper import Superseded
from bke_operator.controllers.engine.operation import Again, step
from bke_operator.controllers.engine.work import Work
from bke_operator.controllers.steps import surge
from bke_operator.controllers.steps.fence import Fence
from bke_operator.kube.pod_resources import is_finished
from bke_operator.provisioners.host import Facts, Standing
from bke_operator.workload import pods
from bke_operator.workload.drain import forget_pods
from bke_operator.workload.nodes import Node
from bke_operator.workload.tokens import Tokens

_OUT_OF_REACH = (Reason.HOST_UNREACHABLE, Reason.HOST_KEY_MISMATCH, Reason.AUTHENTICATION_FAILED)
_KNOCK_SECONDS = 5
_UNCLEAN = "The host was not reached and is unclean: its kubelet may still run. Reinstall it."


async def is_abandoned(work: Work) -> bool:
    return work.seen.node.metadata.flag(names.ABANDON_HOST)


async def is_reached(work: Work) -> bool:
    return not await is_abandoned(work)


@step(StepName.RESET, only_if=is_reached)
async def check_ours_to_reset(work: Work) -> None:
    """Log in, and see that the host is ours. This waits for a join that may still be running."""
    found = await work.once(_facts)
    _require_ours(work, found, await work.workload.nodes.live(found.node_name))


@step(only_if=is_abandoned)
async def await_silence(work: Work) -> Again | None:
    """Wait until the host no longer answers, if it has Pods that may write.

    That starts no second writer: a Pod with a name or a volume of its own may still run there.
    """
    on_node = await pods.on_node(work.workload.client, work.node.name) if work.node else []
    writers = [
        str(key_of(pod))
        for pod in on_node
        if pods.has_to_go(pod) and not is_finished(pod)
        if pods.claims(pod) or pods.workload_of(pod).kind == "StatefulSet"
    ]
    if work.is_forced or not writers:
        return None
    if not await Fence(work.seen, work.handle, work.workload).host_answers():
        return None
    return Again(
        f"The host still answers, so {few(writers, 3)} may still run and write there. Switch it "
        f"off. If you know that nothing does, run {remedies.force_drain(work.seen.node.key)}.",
        pause=_KNOCK_SECONDS,
    )


async def _has_hooks(work: Work) -> bool:
    return bool(work.attempt.spec.hooks.pre_reset) and await _is_marked(work)


@step(only_if=_has_hooks)
async def run_pre_reset_hooks(work: Work) -> None:
    await _require_still_deleted(work)
    hooks = work.attempt.spec.hooks.pre_reset
    await work.attempt.run_hooks(await work.host(), StepName.PRE_RESET, hooks)


@step(StepName.RESET)
async def reset_host(work: Work) -> None:
    """Undo all that we did to the host; or tell its pool that it is left unclean."""
    work.forget(_require_still_deleted)
    await work.once(_require_still_deleted)
    if await _is_marked(work):
        await work.commit(resets=True)
        await (await work.host()).reset()
    elif await is_abandoned(work):
        await work.handle.set_aside()
        work.attempt.progress.conclude(Event.ABANDONED, _UNCLEAN)


@step(StepName.DELETE_NODE)
async def delete_node(work: Work) -> None:
    """Revoke the worker's tokens, and delete its Node."""
    client = work.workload.client
    await work.once(_require_still_deleted)
    await surge.scale_back(work)
    await revoke_token(work.attempt)
    if work.seen.node.record.host.direct:
        await Tokens(client, work.seen.owner).revoke_kube_proxy()
    if node := await work.live_node():
        if await is_abandoned(work) or not node.ready:
            await forget_pods(client, node.name)
        await work.workload.nodes.delete(node)


async def revoke_token(attempt: Attempt) -> None:
    if not attempt.seen.node.record.joined:  # a join that has finished has revoked its own
        await Tokens(attempt.workload.client, attempt.seen.owner).revoke()


async def _is_marked(work: Work) -> bool:
    return await is_reached(work) and (await work.once(_facts)).standing is not Standing.UNMARKED


async def _facts(work: Work) -> Facts:
    try:
        return await (await work.host()).inspect()
    except Failure as failure:
        if failure.reason not in _OUT_OF_REACH:
            raise
        way_out = f"If the host is gone for good, run {remedies.abandon_host(work.seen.node.key)}."
        raise Failure(failure.reason, f"{way_out} {failure}") from None


def _require_ours(work: Work, host: Facts, node: Node | None) -> None:
    """Fail unless the host is ours. A marker does not prove that, nor its absence a bare host."""
    key = work.seen.node.key
    retain = f"To let this BKENode go, run {remedies.retain(key)}."
    if host.standing is Standing.UNMARKED:
        if host.is_worker:
            raise Failure(
                Reason.NOT_OURS,
                f"Not resetting: the host is still a worker, Node {host.node_name}, but our marker "
                "in /var/lib/bke-operator is gone. Run `kubeadm reset` on it; or keep the worker, "
                f"which can then be adopted, with {remedies.retain(key)}; or switch it off and run "
                f"{remedies.abandon_host(key)}.",
            )
        return
    for finding in host.findings:  # it may have been joined anew by hand
        if finding.check in (Check.OWNER, Check.CONTROL_PLANE):
            raise Failure(Reason.NOT_OURS, f"Not resetting: {finding.seen}. {retain}")
    if node and node.owner != work.seen.owner and node.machine_id == host.machine_id:
        problem = f"the host is Node {node.name}, which does not have our label"
        raise Failure(Reason.NOT_OURS, f"Not resetting: {problem}. {retain}")


async def _require_still_deleted(work: Work) -> None:
    """Read live all that could have turned this deletion into something else."""
    is_unchanged, is_orphaned, _ = await asyncio.gather(
        work.handle.is_unchanged(), work.handle.is_orphaned(), work.workload.confirm_identity()
    )
    work.handle.require_lead()
    if is_orphaned or not is_unchanged:
        raise Superseded
