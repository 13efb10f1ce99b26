"""Which workers get a change first, and when the others may follow. Pure functions.

Rollouts of the same change that overlap share one canary, so that asking for workers one by one
does not get around it. It is therefore kept in the BKECluster's status, where the budget reads it.
If that is lost, the change only gets a new canary.
"""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta

from bke_operator.api.base import timestamp
from bke_operator.api.cluster import BKECluster
from bke_operator.api.record import Purpose, Result
from bke_operator.api.rollout import BKERollout
from bke_operator.api.staging import Canary, CanaryStatus
from bke_operator.controllers.disruption.ledger import Ledger
from bke_operator.controllers.disruption.member import Member
from bke_operator.controllers.operations import STAGED, inputs_of


def derive(
    cluster: BKECluster, ledger: Ledger, now: datetime, rollouts: Sequence[BKERollout] = ()
) -> Iterator[CanaryStatus]:
    if not (spec := cluster.spec.rollout.canary):
        return
    for purpose in (operation.purpose for operation in STAGED):
        own = [each for each in rollouts if each.is_open and each.spec.operation == purpose]
        inputs, due = inputs_of(cluster, purpose), ledger.in_order(purpose)
        old = cluster.status.canary(purpose, inputs)
        if old and any(_came_after(each, old) for each in own):
            old = None
        if due and not old and ledger.gathers_for(now):
            continue  # the worker that should go first may be about to join the rollout
        if due:
            old = old or CanaryStatus(operation=purpose, inputs=inputs, since=timestamp(now))
            yield old if old.has_soaked(timestamp(now)) else _advanced(old, spec, ledger, due, now)
        elif old and any(_goes_on_later(each, old, now) for each in own):
            yield old if old.has_soaked(timestamp(now)) else _advanced(old, spec, ledger, due, now)
        elif old and purpose is Purpose.PATCH and cluster.spec.patch_policy != "Never":
            # The other hosts find the same updates only at their own next checks.
            soaking = _advanced(old, spec, ledger, due, now)
            if soaking.soak_until > timestamp(now):
                yield soaking


def _goes_on_later(rollout: BKERollout, canary: CanaryStatus, now: datetime) -> bool:
    """Tell whether a rollout needs this canary, though none of its workers stands in line now."""
    is_held = rollout.spec.paused or rollout.record.stopped
    return bool(is_held or (canary.done and not canary.has_soaked(timestamp(now))))


def _came_after(rollout: BKERollout, canary: CanaryStatus) -> bool:
    """Tell whether a request was made after the soak, and so is for another round."""
    created = rollout.metadata.creation_timestamp or ""
    is_later = bool(canary.soak_until) and created > canary.soak_until
    return is_later and not rollout.record.automatic


def _advanced(
    old: CanaryStatus, spec: Canary, ledger: Ledger, due: Sequence[Member], now: datetime
) -> CanaryStatus:
    """Bring a canary's status up to date.

    A worker that was cancelled, given back, deleted or set aside is replaced.
    """
    purpose = Purpose(old.operation)
    done = [m for m in ledger.members.values() if _has_it(m, old) and not m.set_aside]
    left = (m for m in due if m not in done and not (m.paused or m.set_aside))
    able = [member for member in left if member.ready or member.disruption]
    picked = [m for m in able if m.picked or m.stop(purpose)]
    if not any(member.picked for member in (*able, *done)):
        picked = able[: max(spec.count - len(done), sum(bool(m.stop(purpose)) for m in able))]
    soaks = done and not picked and all(member.ready for member in done)
    end = now + timedelta(seconds=spec.soak_seconds and spec.soak_seconds + 1)  # times are cut
    return old.model_copy(
        update={
            "pending": tuple(member.key.name for member in picked),
            "done": tuple(sorted(member.key.name for member in done)),
            "soak_until": (old.soak_until or timestamp(end)) if soaks else "",
        }
    )


def _has_it(member: Member, canary: CanaryStatus) -> bool:
    last = member.last
    succeeded = last and (last.operation, last.result) == (canary.operation, Result.SUCCEEDED)
    just_now = last and succeeded and last.started_at >= canary.since
    return bool(just_now) or member.key.name in canary.done
