"""Whether a cluster, a rollout, a pool or a profile has got to where its spec says."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from bke_operator.api import names
from bke_operator.api.base import Condition, Key, Object
from bke_operator.api.cluster import BKECluster
from bke_operator.api.node import BKENode
from bke_operator.api.pool import BKENodePool
from bke_operator.api.profile import BKEHostProfile
from bke_operator.api.rollout import BKERollout, Phase

# Reasons of the condition WorkersUpToDate. With any other, nothing more happens by itself.
_FAILED = ("UpgradeFailed", "UpdateFailed", "PatchFailed", "HeldBack")
_UNDER_WAY = (
    *("Upgrading", "Updating", "Patching", "Paused"),
    *("WaitingForNodes", "WaitingForWindow", "WaitingForControlPlane"),
    *("WaitingForCanary", "WaitingForGate"),
)
_UNDER_WAY_IF_AUTO = ("SettingsChanged", "NotCompared")
# Reasons of a pool's and of a profile's condition Ready.
_POOL_IS_STUCK = ("NoFreeAddress", "LoginsRejected", "KeyRequired", "Refused")
_PROFILE_IS_STUCK = ("SourceMissing", "Conflict")


class Outcome(StrEnum):
    FAILED = "failed"
    PENDING = "pending"
    READY = "ready"


@dataclass(frozen=True)
class Unfinished:
    """An object whose spec has not reached all of its workers."""

    kind: str
    key: Key
    outcome: Outcome
    """Ready means that there is nothing to wait for, though some workers stay behind."""
    reason: str
    message: str

    def __str__(self) -> str:
        return f"{self.kind} {self.key}: {self.reason}: {self.message}"

    def dump(self) -> Object:
        said = {"outcome": self.outcome, "reason": self.reason, "message": self.message}
        return {"kind": self.kind, **self.key._asdict(), **said}


_Observed = BKECluster | BKERollout | BKENodePool | BKEHostProfile


def of_cluster(cluster: BKECluster, only: Sequence[BKENode] = ()) -> Unfinished | None:
    """Judge a cluster's version and settings; with `only`, as far as those workers go."""
    if _is_unobserved(cluster) or cluster.metadata.annotations.keys() & set(names.REQUESTS):
        return _not_observed(cluster)
    state = _condition(cluster.status.conditions, "WorkersUpToDate")
    if not state or state.status == "True":
        return None
    if only and all(_is_through(node, state) for node in only):
        return None
    return _unfinished(cluster, _outcome(cluster, state.reason), state)


def of_rollout(rollout: BKERollout) -> Unfinished | None:
    """Judge a rollout. Only one that has succeeded is finished."""
    if rollout.status.phase == Phase.SUCCEEDED:
        return None
    state = _condition(rollout.status.conditions, "Ready")
    if not (state and is_answered(rollout)):
        return _not_observed(rollout)
    has_failed = rollout.status.phase in (Phase.STOPPED, Phase.CANCELLED)
    return _unfinished(rollout, Outcome.FAILED if has_failed else Outcome.PENDING, state)


def of_pool(pool: BKENodePool) -> Unfinished | None:
    state = _condition(pool.status.conditions, "Ready")
    if not state or _is_unobserved(pool) or names.RETRY in pool.metadata.annotations:
        return _not_observed(pool)
    outcome = Outcome.FAILED if state.reason in _POOL_IS_STUCK else Outcome.PENDING
    return None if state.status == "True" else _unfinished(pool, outcome, state)


def of_profile(profile: BKEHostProfile) -> Unfinished | None:
    """Judge whether a profile can be applied. Its cluster tells how far that has come."""
    state = _condition(profile.status.conditions, "Ready")
    if not state or _is_unobserved(profile):
        return _not_observed(profile)
    is_stuck = state.reason in _PROFILE_IS_STUCK
    return _unfinished(profile, Outcome.FAILED, state) if is_stuck else None


def is_answered(rollout: BKERollout) -> bool:
    """Tell whether its status heeds all that has been said to it."""
    is_behind = _is_unobserved(rollout) or names.RETRY in rollout.metadata.annotations
    return not (is_behind and rollout.is_open)


def _is_unobserved(obj: _Observed) -> bool:
    return (obj.status.observed_generation or 0) < obj.metadata.generation


def _unfinished(obj: _Observed, outcome: Outcome, state: Condition) -> Unfinished:
    return Unfinished(type(obj).__name__, obj.key, outcome, state.reason, state.message)


def _not_observed(obj: _Observed) -> Unfinished:
    message = "The operator has not seen its latest change yet."
    return Unfinished(type(obj).__name__, obj.key, Outcome.PENDING, "NotObserved", message)


def _outcome(cluster: BKECluster, reason: str) -> Outcome:
    if reason in _FAILED:
        return Outcome.PENDING if names.RETRY in cluster.metadata.annotations else Outcome.FAILED
    automatic = cluster.spec.update_policy == "Auto"
    if automatic and reason == "Blocked":
        return Outcome.FAILED
    if reason in _UNDER_WAY or (automatic and reason in _UNDER_WAY_IF_AUTO):
        return Outcome.PENDING
    return Outcome.READY


def _is_through(node: BKENode, rollout: Condition) -> bool:
    """Tell whether a worker is up to date.

    A verdict from before the rollout began does not count.
    """
    own = _condition(node.status.conditions, "UpToDate")
    if not own or own.status != "True":
        return False
    return own.last_transition_time > rollout.last_transition_time


def _condition(conditions: Sequence[Condition], kind: str) -> Condition | None:
    return next((each for each in conditions if each.type == kind), None)
