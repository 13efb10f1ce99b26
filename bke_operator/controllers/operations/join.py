"""From a bare host to a Node of ours."""

from dataclasses import replace

from bke_operator.api import names
from bke_operator.api.base import Key
from bke_operator.api.checks import require_none_blocks
from bke_operator.api.errors import Failure
from bke_operator.api.record import HostRecord, Proof, Record
from bke_operator.api.states import Event, Reason, State, StepName
from bke_operator.api.target import Credentials
from bke_operator.api.versions import is_below, is_version
from bke_operator.api.wording import few
from bke_operator.controllers.engine.attempt import Attempt, Outcome
from bke_operator.controllers.steps.power import switch_on
from bke_operator.controllers.steps.waiting import next_boot, node_until
from bke_operator.controllers.worker import preflight, probing
from bke_operator.provisioners.host import Changes, Facts, Host, Needs, Standing
from bke_operator.workload.nodes import Node
from bke_operator.workload.tokens import Tokens


async def check(attempt: Attempt) -> Outcome:
    """Check the host as a join would, for a dry run."""
    await attempt.progress.enter(StepName.CHECK, State.INITIALIZING)
    async with attempt.host() as host:
        facts = await host.inspect()
    async with attempt.handle.naming(facts.node_name) as rivals:
        await _judge(attempt, facts, rivals)
    return Outcome([(Event.ENV_READY, "The dry run found the host fit to join.")])


async def join(attempt: Attempt) -> Outcome:
    await switch_on(attempt)
    await attempt.progress.enter(StepName.CHECK, State.INITIALIZING)
    attempt.progress.announce(Event.ENV_CHECKING, "Checking the host.")
    async with attempt.host() as host:
        facts = await host.inspect()
        name, node = facts.node_name, await _pin_name(attempt, facts)
        if node and attempt.seen.node.spec.adopt:
            return await _adopt(attempt, host, facts, node)
        runs_containers = False
        if not node or facts.standing is not Standing.JOINED:
            await _prepare(attempt, host, facts)
            runs_containers = await _bootstrap(attempt, host, facts)
        node = await _registered(attempt, host, name)
        if not runs_containers:  # that was tried while the kubelet started; this one says why not
            await attempt.progress.enter(StepName.SANDBOX)
            await host.try_sandbox(facts)
        await attempt.run_hooks(host, StepName.POST_JOIN, attempt.spec.hooks.post_join)
    return Outcome([(Event.JOINED, "Joined the cluster.")], joined=await _finish(attempt, node))


async def _adopt(attempt: Attempt, host: Host, facts: Facts, node: Node) -> Outcome:
    await host.adopt(facts)
    await _finish(attempt, node)
    return Outcome([(Event.ADOPTED, "Adopted.")])


async def _pin_name(attempt: Attempt, facts: Facts) -> Node | None:
    """Pin the Node's name, which comes before any change. Return the Node that has it."""
    seen, name, target = attempt.seen, facts.node_name, attempt.workload.target(attempt.spec)
    pins = {names.PIN_CLUSTER: attempt.workload.info.uid, names.PIN_NODE: name}
    pins |= {names.PIN_ADOPTED: "true"} if seen.node.spec.adopt else {}

    def anew(old: Record) -> Record:
        """Begin the record anew. A disruption has ended with the Node that it was for."""
        # A host that has joined before keeps the files that it has, and is compared afterwards.
        fresh = facts.standing is not Standing.JOINED and not seen.node.spec.adopt
        host = HostRecord(
            direct=old.host.direct,
            version=seen.version,
            applied=seen.host_settings if fresh else {},
            login=probing.login(seen),
            in_order=fresh,
            machine=facts.machine,
            api_servers=target.servers if fresh and target.proxy else (),
        )
        joined = seen.provisioner.instant and not node
        return seen.metadata.added_to(
            Record(
                joined, old.owned, host, stops=old.stops, verdicts=old.verdicts, fenced=old.fenced
            )
        )

    async with attempt.handle.naming(name) as rivals:
        node = await _judge(attempt, facts, rivals)
        await attempt.handle.change(anew, pins)
    if seen.node.pin(names.PIN_NODE):  # no earlier command runs any more, so none needs its token
        await Tokens(attempt.workload.client, seen.owner).revoke()
    return node


async def _judge(attempt: Attempt, facts: Facts, rivals: frozenset[Key]) -> Node | None:
    """Fail unless the host may join. Return the Node that has its name, if there is one."""
    seen, name, nodes = attempt.seen, facts.node_name, attempt.workload.nodes
    node = nodes.cached(name)
    if node or facts.standing is not Standing.UNMARKED:  # else `_bootstrap` looks in time
        node = await nodes.live(name)
    twins = nodes.by_machine_id[facts.machine_id]
    found = preflight.findings(seen.node, seen.owner, facts, node, rivals, twins)
    attempt.progress.warn(str(finding) for finding in found if not finding.blocks)
    require_none_blocks(found)
    return node


async def _prepare(attempt: Attempt, host: Host, facts: Facts) -> None:
    async def hooks() -> None:
        await _apply_profiles(attempt, host)
        await attempt.run_hooks(host, StepName.PRE_JOIN, attempt.spec.hooks.pre_join)

    await host.prepare(facts, attempt.progress.enter, hooks)
    attempt.progress.announce(Event.ENV_READY, "The host is ready to join.")


async def _apply_profiles(attempt: Attempt, host: Host) -> None:
    if not attempt.seen.declared.items or attempt.seen.provisioner.instant:
        return
    await attempt.progress.enter(StepName.PROFILES)
    changes = host.diff(await host.inspect())
    if changes.obstacle:
        raise Failure(Reason.PROFILE_FAILED, changes.obstacle)
    if changes:
        await host.apply(changes)
        await _confirm(host, changes)
    if changes.needs is Needs.REBOOT:
        boot_id = await host.boot_id()
        await host.reboot()
        await next_boot(host, boot_id)


async def _confirm(host: Host, changes: Changes) -> None:
    """Keep a host's profiles if a new login works with them, and otherwise take them back."""
    try:
        await host.confirm_change()
    except Failure as failure:
        await host.end_change(keep=False)
        message = f"No new login works after the change of {few(changes.named)}, so that is undone."
        raise Failure(Reason.PROFILE_FAILED, f"{message} {failure}") from None
    await host.end_change(keep=True)


async def _bootstrap(attempt: Attempt, host: Host, facts: Facts) -> bool:
    """Join the cluster, and return whether a container was seen to start."""
    nodes, owner, name = attempt.workload.nodes, attempt.seen.owner, facts.node_name
    tokens = Tokens(attempt.workload.client, owner)

    async def credentials() -> Credentials:
        """Issue the tokens for the join, after another look for a Node of this name.

        kubeadm would take over one that is NotReady.
        """
        if stale := await nodes.live(name):
            if stale.owner != owner:
                message = f"Node {name} has appeared, and is not this BKENode's."
                raise Failure(Reason.NOT_OURS, message)
            await _make_way(attempt, stale)
        if not attempt.workload.target(attempt.spec).direct:
            return await tokens.issue()
        await attempt.handle.change(lambda record: record.with_host(direct=True))
        return await tokens.issue_direct()

    await attempt.progress.enter(StepName.JOIN, State.BOOTSTRAPPING)
    attempt.progress.announce(Event.JOINING, "Joining the cluster.")
    try:
        runs_containers = await host.join(facts, credentials)
    except Failure as failure:
        # Otherwise kubeadm may still be running; the next attempt waits for it, then revokes.
        if failure.reason is not Reason.CONNECTION_LOST:
            await tokens.revoke_issued()
        raise
    await tokens.revoke_issued()
    return runs_containers


async def _make_way(attempt: Attempt, stale: Node) -> None:
    """Make way for the join. A worker that joins again keeps its Node, with all that is on it.

    kubeadm takes over only a Node that is not Ready. What a join left half-way is nobody's.
    """
    bkenode, nodes = attempt.seen.node, attempt.workload.nodes
    if not bkenode.status.node_ref or stale.provider_id != bkenode.provider_id:
        await nodes.delete(stale)
    elif stale.ready:
        await attempt.progress.say(
            "Waiting for the cluster to notice that the old kubelet is gone."
        )
        await nodes.until(stale.name, lambda node: not node.ready)


async def _registered(attempt: Attempt, host: Host, name: str) -> Node:
    """Wait for the Node: kubeadm can return before the kubelet has registered."""
    await attempt.progress.enter(StepName.REGISTER, State.BOOTSTRAPPING, show=False)
    nodes, owner = attempt.workload.nodes, attempt.seen.owner
    if node := await node_until(nodes, name, host, lambda now: now.owner == owner):
        return node
    message = f"The kubelet has not registered Node {name}; see `journalctl -u kubelet` there."
    raise Failure(Reason.JOIN_FAILED, message)


async def _finish(attempt: Attempt, node: Node) -> Node:
    seen, owned = attempt.seen, attempt.handle.record.owned
    version = seen.version
    if not seen.node.spec.adopt and is_below(node.kubelet_version, version):
        version = node.kubelet_version  # raised during the join, so it has a turn coming
    attempt.handle.require_lead()
    node = await attempt.workload.nodes.change(
        node, lambda now: seen.metadata.patch_for(now, owned)
    )
    version = version if is_version(version) else ""
    proof = None if seen.node.spec.adopt or node.is_fake else Proof(due=True)
    await attempt.handle.change(
        lambda old: replace(old.with_host(version=version), joined=True, proof=proof)
    )
    return node
