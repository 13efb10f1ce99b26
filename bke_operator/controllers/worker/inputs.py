"""Digests of what an operation depends on. They tell when it is worth starting it anew."""

from bke_operator.api import names, sealing
from bke_operator.api.node import LastFailure
from bke_operator.api.states import Reason, Retry, State
from bke_operator.controllers.worker.observation import Observation

_FAULTS = (names.FAIL_IN, names.LINGER_IN)


def of_failure(seen: Observation, retry: Retry, during: str = State.UPGRADING) -> str:
    """Digest what could make a failed attempt go differently. The status stores it."""
    if retry is Retry.ON_REQUEST:
        return names.digest(seen.version if during == State.UPGRADING else seen.host_settings)
    if retry is Retry.NEW_CREDENTIALS:
        return names.digest(_credentials(seen))
    annotations = seen.node.metadata.annotations
    return names.digest(
        _credentials(seen),
        seen.node.spec.model_dump_json(exclude={"password"}),
        [annotations.get(name) for name in (names.FORCE_DRAIN, names.ABANDON_HOST, *_FAULTS)],
        seen.cluster and (seen.cluster.metadata.generation, seen.cluster.metadata.uid),
        *filter(None, (seen.declared.digest, seen.bmc)),
    )


def are_as_for(failure: LastFailure, seen: Observation) -> bool:
    retry = Reason(failure.reason).retry
    if failure.inputs == of_failure(seen, retry, failure.during):
        return True
    # The first release went by the Secrets' versions.
    place, serial, _, abandoned = _credentials(seen)
    versions = tuple(stamp and stamp.version for stamp in seen.credentials)
    return failure.inputs == names.digest((place, serial, versions, abandoned))


def of_work(seen: Observation) -> str:
    """Digest what a running attempt rests on. It is stopped and begun anew when that changes."""
    node, cluster = seen.node, seen.cluster
    return names.digest(
        (node.metadata.uid, node.deleting, seen.owner, seen.blocker),
        _credentials(seen),
        node.spec.model_dump_json(exclude={"password", "labels"}),
        [node.metadata.annotations.get(name) for name in _FAULTS],
        cluster and (cluster.metadata.uid, cluster.metadata.deletion_timestamp),
        cluster and (cluster.spec.hooks.pre_reset if node.deleting else cluster.spec.for_hosts),
        node.deleting or seen.declared.digest,
    )


def _credentials(seen: Observation) -> tuple[object, ...]:
    node = seen.node
    abandoned = node.metadata.flag(names.ABANDON_HOST)
    return sealing.binding(node), sealing.serial(node.spec.password), seen.credentials, abandoned
