"""What a worker has, against what a join would give it now. Pure functions.

A difference comes from a change of the specs, or from damage to what we installed. Neither what
others have added nor what a later release would merely write differently is one.
"""

from bke_operator.provisioners.host import Change
from bke_operator.provisioners.plan import Plan
from bke_operator.provisioners.ssh.drift import (
    access,
    configuration,
    kubelet,
    profiles,
    system,
    takeover,
    units,
)
from bke_operator.provisioners.ssh.drift.configuration import keeping_pause_image, overridden
from bke_operator.provisioners.ssh.drift.installed import Installed
from bke_operator.provisioners.ssh.preflight.facts import SystemFacts
from bke_operator.provisioners.ssh.settings import services

__all__ = ["Installed", "diff", "keeping_pause_image", "missing_records", "obstacle", "overridden"]


def obstacle(plan: Plan, facts: SystemFacts, has: Installed) -> str:
    """Say why the host cannot be brought in line with its plan."""
    flags = takeover.own_flags(has) | plan.kubelet.flags
    ours = [flags[name].rstrip("/") for name in ("kubeconfig", "cert-dir") if flags.get(name)]
    ours += services.files(plan, facts, system.containerd_version(plan, has))
    return (
        plan.obstacle
        or profiles.obstacle(plan, has, ours)
        or (takeover.obstacle(has) if has.foreign else kubelet.obstacle(plan, has))
    )


def diff(plan: Plan, facts: SystemFacts, has: Installed) -> tuple[Change, ...]:
    """Return the changes that would bring a host in line with its plan.

    Call it only if there is no obstacle.
    """
    if has.foreign:
        first, after = takeover.take_over(plan, facts, has)
        return first, *diff(plan, facts, after)
    plan = takeover.inheriting(plan, has)
    runtime = system.containerd_version(plan, has)
    wanted = services.files(plan, facts, runtime)
    others = (
        *system.programs(plan, has),
        *configuration.registries(wanted, has),
        *units.changes(wanted, has, plan),
        *takeover.drop_ins(has),
        *kubelet.flags(plan, facts, has),
        *kubelet.swap(plan, facts, has),
        *system.kernel(has),
    )
    own = configuration.changes(plan, facts, has, runtime, others)
    return (
        *own,
        *others,
        *access.changes(plan, facts, has),
        *system.pause_image(plan, has, runtime),
        *profiles.changes(plan, has),
    )


def missing_records(plan: Plan, facts: SystemFacts, has: Installed) -> dict[str, str]:
    """Work out our part of each file for which an earlier release has left no record.

    That relies on the files' times, so it has to be stored before anything else is changed.
    """
    records = configuration.records(plan, facts, has) | kubelet.records(plan, facts, has)
    return {path: text for path, text in records.items() if path not in has.written}
