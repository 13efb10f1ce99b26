"""What a BKERollout must look like."""

import re
from collections.abc import Iterator

from bke_operator.admission import field_rules, staging_rules
from bke_operator.admission.problems import Problem, shown
from bke_operator.api import names, syntax
from bke_operator.api.rollout import BKERollout
from bke_operator.provisioners import packages

_CLUSTER = f"metadata.labels[{names.CLUSTER_LABEL}]"


def problems(rollout: BKERollout, old: BKERollout | None) -> Iterator[Problem]:
    spec, workers = rollout.spec, rollout.spec.workers
    if not rollout.cluster_key.name:
        yield Problem(_CLUSTER, "is required", "set it to the BKECluster's name")
    if sum(map(bool, (workers.all, workers.names, workers.selector))) != 1:
        yield Problem("spec.workers", "is unclear", "give one of all: true, names and selector")
    if workers.selector:
        yield from staging_rules.selector("spec.workers.selector", workers.selector)
    for field, given in (("spec.workers.names", workers.names), ("spec.skip", spec.skip)):
        if odd := next((name for name in given if not syntax.is_dns_name(name)), None):
            yield Problem(field, f"{shown(odd)} is not a name", "list each BKENode by itself")
    if spec.patch.dump() and spec.operation != "Patch":
        yield Problem("spec.patch", f"does not apply to {spec.operation}", "remove it")
    for pattern in (p for p in spec.patch.exclude if not re.fullmatch(packages.PATTERN, p)):
        fix = "list each by itself, as in ceph-*"
        yield Problem("spec.patch.exclude", f"{shown(pattern)} is not a package's name", fix)
    if spec.patch.like:
        yield from field_rules.object_name("spec.patch.like", spec.patch.like)
    yield from _changes(old, rollout) if old else _creation(rollout)


def _creation(rollout: BKERollout) -> Iterator[Problem]:
    """Judge a new one. It may have the operator's record, since one from a backup does."""
    try:
        is_automatic = rollout.record.automatic
    except ValueError:
        field = f"metadata.annotations[{names.NODE_RECORD}]"
        yield Problem(field, "is not a value that the operator sets", "remove it")
        return
    if rollout.spec.operation == "Upgrade" and not is_automatic:
        fix = "raise the BKECluster's kubernetesVersion, and the operator creates the rollout"
        yield Problem("spec.operation", "cannot be Upgrade", fix)


def _changes(old: BKERollout, new: BKERollout) -> Iterator[Problem]:
    if old.cluster_key != new.cluster_key:
        reason = f"is immutable (it is {shown(old.cluster_key.name)})"
        yield Problem(_CLUSTER, reason, "create another rollout")
    if old.spec.patch != new.spec.patch:
        yield Problem("spec.patch", "is immutable", "create another rollout")
    if old.spec.cancelled and not new.spec.cancelled and not old.record.automatic:
        yield Problem("spec.cancelled", "cannot be taken back", "create another rollout")
    if {*old.spec.skip} - {*new.spec.skip} and not old.record.automatic:
        yield Problem("spec.skip", "can only grow", "create another rollout for those workers")
