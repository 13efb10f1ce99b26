"""A BKERollout's status: a pure function of its workers' shares, and of what they wait for."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from bke_operator.api import remedies
from bke_operator.api.base import Condition, condition, stamp, timestamp
from bke_operator.api.cluster import BKECluster
from bke_operator.api.record import Purpose, Stage
from bke_operator.api.rollout import BKERollout, Counts, Phase, RolloutStatus, WorkerException
from bke_operator.api.wording import listed
from bke_operator.controllers.disruption import budget
from bke_operator.controllers.disruption.ledger import Ledger
from bke_operator.controllers.disruption.member import Share, Standing
from bke_operator.controllers.operations import inputs_of
from bke_operator.controllers.rollout import demand, shares
from bke_operator.controllers.wait import DRY_RUN, PAUSED, Wait

_SHOWN = 20
_ORDER = (Standing.FAILED, Standing.ACTIVE, Standing.WAITING, Standing.SKIPPED, Standing.CANCELLED)
_UNKNOWN = Share(Standing.FAILED, "There was no such worker when the rollout was created.")
_GONE = Share(Standing.SKIPPED, "It has been deleted meanwhile.")


@dataclass
class Tally:
    """The shares of one rollout's workers."""

    counts: Counter[Standing] = field(default_factory=Counter)
    notable: list[tuple[str, Share]] = field(default_factory=list)  # active, or with a message

    def add(self, worker: str, share: Share) -> None:
        self.counts[share.standing] += 1
        if share.message or share.standing is Standing.ACTIVE:
            self.notable.append((worker, share))

    def named(self, standing: Standing) -> list[str]:
        return sorted(worker for worker, share in self.notable if share.standing is standing)


class _State(NamedTuple):
    phase: Phase
    reason: str
    message: str
    is_held: bool = False  # by something that may go away at any hour, with nobody watching


def tallies(ledger: Ledger) -> dict[str, Tally]:
    """Add up every open rollout in one pass over the workers."""
    found: dict[str, Tally] = defaultdict(Tally)
    for key, member in ledger.members.items():
        for rollout, share in member.shares.items():
            found[rollout].add(key.name, share)
    return found


def derive(
    rollout: BKERollout, cluster: BKECluster, ledger: Ledger, tally: Tally, now: datetime
) -> RolloutStatus:
    _add_absent(rollout, ledger, tally)
    before, counts = rollout.status, _counts(rollout, tally)
    is_outdated = rollout.record.automatic and not demand.is_current(rollout, cluster)
    state = _ending(rollout, ledger, tally, now, is_outdated=is_outdated)
    state = state or _going_on(rollout, cluster, ledger, tally)
    canary = cluster.status.canary(
        rollout.spec.operation, inputs_of(cluster, rollout.spec.operation)
    )
    fields = {
        "progress": f"{counts.done}/{counts.total}",
        "workers": counts,
        "active": tuple(tally.named(Standing.ACTIVE)[:_SHOWN]),
        "exceptions": tuple(_exceptions(tally)),
        "canary": canary or before.canary,
    }
    return _status(rollout, state, now).model_copy(update=fields)


def without_workers(rollout: BKERollout, wait: Wait, now: datetime) -> RolloutStatus:
    """Make the status of one whose cluster is missing or out of reach."""
    if rollout.is_withdrawn and wait.reason == "NoCluster":
        return _status(rollout, _withdrawn(rollout), now)
    return _status(rollout, _State(Phase.PROGRESSING, wait.reason, wait.message, True), now)


def _add_absent(rollout: BKERollout, ledger: Ledger, tally: Tally) -> None:
    """Count the names that have no worker. One that never had any may be a typo."""
    before = rollout.status
    typos = {each.worker for each in before.exceptions if each.message == _UNKNOWN.message}
    for name in rollout.named.difference(rollout.spec.skip):
        member = ledger.members.get(rollout.key._replace(name=name))
        if not (member and rollout.id in member.shares):
            tally.add(name, _UNKNOWN if name in typos or not before.progress else _GONE)


def _status(rollout: BKERollout, state: _State, now: datetime) -> RolloutStatus:
    before, record, generation = rollout.status, rollout.record, rollout.metadata.generation
    is_held = state.is_held and not (record.automatic or record.stopped)
    is_final = state.phase in (Phase.SUCCEEDED, Phase.CANCELLED)
    fields = {
        "phase": state.phase.value,
        "message": state.message,
        "requested_by": record.by,
        "overrides": record.overrides,
        "held_since": (before.held_since or timestamp(now)) if is_held else "",
        "finished_at": timestamp(now) if is_final else "",
        "conditions": stamp(_conditions(state), before.conditions, generation, now),
        "observed_generation": generation,
    }
    return before.model_copy(update=fields)


def _conditions(state: _State) -> Iterator[Condition]:
    yield condition("Ready", state.phase is Phase.SUCCEEDED, state.reason, state.message)
    yield condition("Reconciling", state.phase is Phase.PROGRESSING, state.reason)
    yield condition("Stalled", state.phase in (Phase.STOPPED, Phase.CANCELLED), state.reason)


def _counts(rollout: BKERollout, tally: Tally) -> Counts:
    counts = Counter({standing.lower(): count for standing, count in tally.counts.items()})
    if rollout.is_withdrawn:
        counts["cancelled"] += counts.pop("waiting", 0)
    return Counts(total=counts.total(), **counts)


def _exceptions(tally: Tally) -> Iterator[WorkerException]:
    said = [(_ORDER.index(s.standing), worker, s) for worker, s in tally.notable if s.message]
    for _, worker, share in sorted(said)[:_SHOWN]:
        yield WorkerException(
            worker=worker, state=share.standing.value, message=share.message[:800]
        )


def _ending(
    rollout: BKERollout, ledger: Ledger, tally: Tally, now: datetime, *, is_outdated: bool
) -> _State | None:
    """Return how a rollout has ended, if it has.

    Only what was seen to succeed counts as a success.
    """
    counts, is_automatic = tally.counts, rollout.record.automatic
    if counts[Standing.ACTIVE]:
        return None
    if rollout.is_withdrawn:
        return _withdrawn(rollout)
    if rollout.record.lapsed:
        return _State(Phase.CANCELLED, "NoLongerWanted", "The specs no longer call for it.")
    if counts[Standing.WAITING] or counts[Standing.FAILED] or is_outdated:
        return None
    if is_automatic and ledger.gathers_for(now):
        return None
    if cancelled := tally.named(Standing.CANCELLED):
        return _State(Phase.CANCELLED, "Cancelled", f"It was withdrawn from {listed(cancelled)}.")
    skipped = tally.named(Standing.SKIPPED)
    if not (counts[Standing.DONE] or is_automatic):
        cause = f"All its workers were left out: {listed(skipped)}." if skipped else ""
        return _State(
            Phase.CANCELLED, "NoWorkers", cause or "It selects no worker that has joined."
        )
    left_out = f" Left out: {listed(skipped)}." if skipped else ""
    message = f"{counts[Standing.DONE]} of {counts.total()} workers are done.{left_out}"
    return _State(Phase.SUCCEEDED, "Succeeded", message)


def _withdrawn(rollout: BKERollout) -> _State:
    if not rollout.spec.cancelled:
        message = "It was restored from a backup, and repeats nothing. Ask again for what is left."
        return _State(Phase.CANCELLED, "Restored", message)
    message = f"It was cancelled by {rollout.who('Cancel')}."
    if rollout.record.automatic and not rollout.record.lapsed:
        retry = remedies.command("rollout retry", rollout.key)
        message += f" Its workers get no automatic {rollout.spec.operation.lower()} until you run"
        message += f" {retry}, or change the BKECluster's spec for that."
    return _State(Phase.CANCELLED, "Cancelled", message)


def _going_on(rollout: BKERollout, cluster: BKECluster, ledger: Ledger, tally: Tally) -> _State:
    active, key = tally.named(Standing.ACTIVE), rollout.key
    doing = f"At work on {listed(active)}." if active else ""
    if rollout.is_withdrawn:
        return _State(Phase.PROGRESSING, "Cancelling", f"{doing} Then it ends.")
    if rollout.spec.paused:
        resume = remedies.command("rollout resume", key)
        message = f"It was paused by {rollout.who('Pause')}. Go on with {resume}. {doing}"
        return _State(Phase.PAUSED, "Paused", message.rstrip())
    if undoing := [worker for worker, share in tally.notable if share == shares.ROLLING_BACK]:
        message = f"The change does harm, and is being rolled back on {listed(undoing)}."
        return _State(Phase.PROGRESSING, "RollingBack", message)
    if stoppers := _stoppers(rollout, cluster, ledger):
        return _stopped(rollout, budget.STOPPED, f"It has failed on {listed(stoppers)}.", stoppers)
    failed, is_waiting = tally.named(Standing.FAILED), bool(tally.counts[Standing.WAITING])
    wait = _wait(rollout, cluster, ledger) if is_waiting else None
    is_held = bool(wait and wait.reason in (budget.FOR_NODES, budget.STOPPED)) and not active
    if failed and not active and (is_held or not is_waiting or rollout.record.stopped):
        return _stopped(rollout, "WorkersFailed", f"It has failed on {listed(failed)}.", failed)
    if rollout.record.stopped:
        again = remedies.command("rollout retry", key)
        return _State(Phase.STOPPED, "HeldTooLong", f"{rollout.record.stopped} Go on with {again}.")
    if wait and wait.reason != budget.FOR_TURN:
        return _State(Phase.PROGRESSING, wait.reason, f"{doing} {wait.message}".strip(), is_held)
    return _State(Phase.PROGRESSING, "Progressing", doing or "Its workers wait for their turn.")


def _stopped(rollout: BKERollout, reason: str, cause: str, workers: list[str]) -> _State:
    retry, skip = (
        remedies.command("rollout retry", rollout.key),
        remedies.skip(rollout.key, workers[0]),
    )
    message = f"{cause} Mend that and try again with {retry}, or go on without it with {skip}."
    return _State(Phase.STOPPED, reason, message, is_held=True)


def _stoppers(rollout: BKERollout, cluster: BKECluster, ledger: Ledger) -> list[str]:
    """Name the workers on which this change has been given up, in this rollout or another."""
    purpose = Purpose(rollout.spec.operation)
    change = purpose, inputs_of(cluster, purpose)
    found = [s.worker for s in ledger.orphaned_stops(cluster) if (s.operation, s.inputs) == change]
    for key, member in ledger.notable.items():
        stop, disruption = member.stop(purpose), member.disruption
        is_undoing = disruption and disruption.stage is Stage.UNDO and not member.failing
        # It is being retried, or is about to show its failure.
        is_quiet = member.shares.get(rollout.id) in (
            Share(Standing.WAITING),
            Share(Standing.ACTIVE),
        )
        if stop and stop.cause and not (is_undoing or is_quiet):
            found.append(key.name)
    return sorted(set(found).difference(rollout.spec.skip))


def _wait(rollout: BKERollout, cluster: BKECluster, ledger: Ledger) -> Wait | None:
    """Return the most telling reason for which its workers wait."""
    if cluster.paused or cluster.spec.dry_run:
        return PAUSED if cluster.paused else DRY_RUN
    own = (
        wait
        for line, wait in ledger.waits.items()
        if any(each.rollout == rollout.key.name for each in line.wants)
    )
    return min(own, key=lambda wait: (wait.reason == budget.FOR_TURN, wait.message), default=None)
