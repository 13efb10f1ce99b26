"""Who may be taken out of service now, and for each who may not, the reason.

Nothing else decides that. The budget is asked twice: for a grant, with which a worker may prepare,
and just before the cordon. A worker that only prepares keeps its place in the line for a while, so
that the order holds. It never keeps another from beginning that has got ready first. Once a change
has gone well on one worker, the next ones get their grants while those before them are still out.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime

from bke_operator.api import names, remedies
from bke_operator.api.base import Key, timestamp
from bke_operator.api.cluster import BKECluster
from bke_operator.api.record import Baseline, Disruption, Purpose, Stage, Switching
from bke_operator.api.upkeep import StoppedChange
from bke_operator.api.wording import listed
from bke_operator.controllers.disruption.member import Demand, Member
from bke_operator.controllers.wait import Wait

# The reasons of waits.
FOR_TURN = "WaitingForTurn"  # all is well, and others go first
FOR_WINDOW = "WaitingForWindow"
FOR_NODES = "WaitingForNodes"
FOR_WORKLOADS = "WaitingForWorkloads"
FOR_HEALTH = "WaitingForMinHealthy"
FOR_LIMITS = "WaitingForRemovalLimits"
FOR_CANARY = "WaitingForCanary"
FOR_GATE = "WaitingForGate"
STOPPED = "ChangeStopped"
PASSING = (FOR_TURN, FOR_WORKLOADS)  # these end when the workers ahead are back

PREPARED_SECONDS = 300  # then what a worker has found out is stale, and it gives its grant back
_MOST_AHEAD = 10  # each asks the budget again whenever a worker has moved on
_RETAIN = "To keep this worker and let only its BKENode go, set deletionPolicy: Retain."


@dataclass
class Budget:
    cluster: BKECluster
    now: datetime
    notable: list[Member]  # all that are not simply Ready and in service
    workers: int
    ready: int  # how many of them are Ready
    orphaned_stops: Sequence[StoppedChange] = ()  # on workers that are gone
    closed_gate: str = ""
    needs_rollouts: bool = True  # a forecast takes them as made
    is_gathering: bool = False  # more workers are about to join the line
    tried: Mapping[tuple[Purpose, str], bool] = field(default_factory=dict)  # and if it is proved
    beside: Sequence[Member] = ()  # the notable workers of other BKEClusters of the same cluster
    is_shared: bool = False  # there are such, whose waits are not known here
    owes_rollback: bool = False  # a worker waits for one

    def __post_init__(self) -> None:
        self.spec = self.cluster.spec
        self.limit = self.spec.may_be_unavailable(self.workers)
        windows = self.spec.maintenance_windows
        self.window_is_open = not windows or any(window.is_open(self.now) for window in windows)

    def take(self, member: Member, demand: Demand) -> None:
        """Count a disruption that is about to be granted."""
        disruption = Disruption(
            demand.purpose, Stage.UNDO if demand.rules.undoes else Stage.PREPARE
        )
        granted = replace(member, disruption=disruption, rules=demand.rules, failing=False)
        self.notable = [*(each for each in self.notable if each.key != member.key), granted]

    def wait_for(self, member: Member, demand: Demand) -> Wait | None:
        """Say what keeps this worker from beginning. Its own disruption does not count."""
        others, rules = self._others(member, demand), demand.rules
        if any(each.unread for each in others):
            return in_turn(demand)
        if rules.undoes:
            return self._by_undoing(demand, others)
        own = member.disruption if member.purpose is demand.purpose else None
        if not (demand.is_asked or self.window_is_open or (own and own.stage is Stage.CHANGE)):
            return Wait(FOR_WINDOW, f"{rules.noun} waits for a maintenance window.")
        if rules.mends:
            wait = self._by_health(member, demand, others)
            if wait or not member.ready:  # one that still serves also takes its turn like any other
                return wait
        if rules.leaves:
            return self._by_limits(member, demand, others)
        if stopped := self._by_stops(member, demand, others):
            return stopped
        if rules.staged and self.needs_rollouts and not (own or demand.rollout):
            return in_turn(demand)
        others += self._beside(member)
        if member.down:  # it counts already, but its Pods may serve while its kubelet is silent
            is_free = member.idle or not rules.staged
            at_work = [] if is_free else list(filter(_is_at_work, others))
            return _behind(demand, at_work) if len(at_work) >= self.limit else None
        if member.settling and not demand.is_asked:
            return in_turn(demand)
        out = [each for each in others if each.unavailable]
        if len(out) >= self.limit:
            return _behind(demand, out)
        if rules.permanent:
            return _behind(demand, [each for each in others if each.moves_pods])
        if self.owes_rollback and rules.staged and (not own or member.is_preparing):
            return in_turn(demand)
        recovering = _behind(demand, [each for each in others if _has_to_recover(each)])
        return recovering or (self._by_stages(member, demand, out) if rules.staged else None)

    def may_prepare(self, member: Member, demand: Demand) -> bool:
        """Tell whether only workers that are well on their way with the same work hold it back."""
        is_proved = self.tried.get((demand.purpose, demand.change))
        if is_proved is None or demand.rules.undoes or self.is_shared:
            return False
        if member.disruption or not member.ready:
            return False
        same = [each for each in self.notable if each.purpose is demand.purpose]
        out = {each.key: each for each in same if not each.is_preparing}
        if not out or len(same) - len(out) >= _MOST_AHEAD:
            return False
        if not all(
            _gets_on(each) and (is_proved or not _is_proving(each)) for each in out.values()
        ):
            return False
        others = [each for each in self.notable if each.key not in out]
        return not replace(self, notable=others).wait_for(member, demand)

    def is_stopped(self, member: Member, demand: Demand) -> bool:
        wait = self._by_stops(member, demand, self._others(member, demand))
        return bool(wait and wait.reason == STOPPED)

    def _beside(self, member: Member) -> list[Member]:
        """Return another BKECluster's workers. Of two with a grant, the first to begin goes."""
        return [
            replace(each, disruption=None) if member.disruption and _has_not_begun(each) else each
            for each in self.beside
        ]

    def _by_undoing(self, demand: Demand, others: Sequence[Member]) -> Wait | None:
        """Hold a rollback only for workers that will soon get out of its way by themselves.

        The harm goes on meanwhile, so it waits for none that is down, failing or in maintenance.
        """
        going = [each for each in others if each.disruption and not (each.failing or each.paused)]
        is_ahead = (each.purpose is demand.purpose and _is_changing(each) for each in going)
        if any(is_ahead) or sum(map(_is_on_its_way_back, going)) >= self.limit:
            return in_turn(demand)
        stuck = [each for each in others if each.is_undoing and each.failing]
        return _behind(demand, stuck) if 2 * (len(stuck) + 1) > self.workers else None

    def _by_proof(self, member: Member, demand: Demand, out: Sequence[Member]) -> Wait | None:
        """Let the first worker go alone, and loaded ones one by one until the change is proved."""
        is_proved = self.tried.get((demand.purpose, demand.change))
        is_its_turn = member.disruption or not self.needs_rollouts
        if is_proved or member.canary or not (demand.change and is_its_turn):
            return None
        same = [each for each in out if each.purpose is demand.purpose]
        return _behind(demand, same if is_proved is None else list(filter(_is_proving, same)))

    def _others(self, member: Member, demand: Demand) -> list[Member]:
        """Return the other notable workers, as far as they count against this one."""
        others = []
        for each in self.notable:
            is_given_up = (each.down or each.failing) and each.key.name in demand.skipped
            if each.key == member.key or is_given_up:
                continue
            gives_way = each.is_preparing and _gives_way(each, member, demand)
            others.append(replace(each, disruption=None) if gives_way else each)
        return others

    def _by_stages(self, member: Member, demand: Demand, out: Sequence[Member]) -> Wait | None:
        rolling = (each for each in out if each.settling or (each.disruption and each.rules.staged))
        if elsewhere := [each for each in rolling if each.group != member.group]:
            return _behind(demand, elsewhere)
        if wait := self._by_proof(member, demand, out):
            return wait
        if member.disruption:  # it has had its grant
            return None
        if self.is_gathering or self.cluster.metadata.annotations.keys() & names.REQUESTS:
            return in_turn(demand)
        if self.spec.rollout.canary and (wait := self._by_canary(member, demand)):
            return wait
        return _wait(FOR_GATE, demand, self.closed_gate) if self.closed_gate else None

    def _by_canary(self, member: Member, demand: Demand) -> Wait | None:
        if not (canary := self.cluster.status.canary(demand.purpose, demand.inputs)):
            return in_turn(demand)
        if member.key.name in canary.pending or canary.has_soaked(timestamp(self.now)):
            return None
        if canary.pending:
            cause = f"the canary goes first ({listed(canary.pending)})."
        elif canary.soak_until:
            way_out = "To go on now, remove spec.rollout.canary."
            cause = f"the canary ({listed(canary.done)}) soaks until {canary.soak_until}. {way_out}"
        else:
            way_out = f"Bring it back, or set it aside with {self._pause(canary.done)}."
            cause = f"the canary ({listed(canary.done)}) has not stayed Ready. {way_out}"
        return _wait(FOR_CANARY, demand, cause)

    def _by_stops(self, member: Member, demand: Demand, others: Sequence[Member]) -> Wait | None:
        """Hold a change that has failed on one worker, since it may well fail on the next.

        Two that are both to try it again do not wait for each other.
        """
        purpose = demand.purpose
        stopping = [
            each
            for each in others
            if (stop := each.stop(purpose)) and (stop.cause or not member.stop(purpose))
        ]
        ahead = [each for each in stopping if each.is_trying_again(purpose)]
        failed = [each.key.name for each in stopping if each not in ahead]
        failed += [
            stop.worker
            for stop in self.orphaned_stops
            if (stop.operation, stop.inputs) == (demand.purpose, demand.inputs)
        ]
        if failed := [name for name in failed if name not in demand.skipped]:
            way_out = self._way_past(demand, min(failed))
            return _wait(STOPPED, demand, f"it has failed on {listed(failed)}. {way_out}")
        failing = (each for each in others if each.purpose is demand.purpose and each.failing)
        ahead = [each for each in ahead if each.key.name not in demand.skipped]
        return _behind(demand, [*ahead, *(each for each in failing if each.unavailable)])

    def _by_limits(self, member: Member, demand: Demand, others: Sequence[Member]) -> Wait | None:
        """Hold a worker that leaves. One that is down or empty takes nothing from the workloads."""
        spec = self.spec
        leaving = [each for each in others if each.disruption and each.rules.leaves]
        if spec.max_removing and len(leaving) >= spec.max_removing:
            stuck = _behind(demand, leaving)
            cause = f"{spec.max_removing} may leave at once (maxRemoving). {_RETAIN}"
            is_stuck = stuck and stuck.reason != FOR_TURN
            return stuck if is_stuck else _wait(FOR_LIMITS, demand, cause)
        serving = self.ready - 1 - sum(bool(each.ready and each.disruption) for each in others)
        if member.ready and serving < spec.min_workers:
            cause = f"{spec.min_workers} Ready workers must remain (minWorkers). {_RETAIN}"
            return _wait(FOR_LIMITS, demand, cause)
        if not member.evicts:
            return None
        others = [*others, *self._beside(member)]
        out = [each for each in others if each.unavailable and (each.evicts or not each.deleted)]
        out = [each for each in out if each.evicts or not each.rules.leaves]
        moving = [each for each in others if each.moves_pods]
        return _behind(demand, moving or (out if len(out) >= self.limit else []))

    def _by_health(self, member: Member, demand: Demand, others: Sequence[Member]) -> Wait | None:
        """Hold the mending of one worker while many are in trouble: the cause is elsewhere."""
        given = self.spec.repair
        workers = self.ready + sum(each.down and not each.set_aside for each in (member, *others))
        healthy = self.ready - sum(each.sick for each in (member, *others))
        if given and not given.is_healthy(healthy, workers):
            cause = f"fewer than {given.min_healthy} of the workers are healthy (minHealthy)."
            return _wait(FOR_HEALTH, demand, f"{cause} Bring some back by hand, or lower that.")
        if any(each.recovered for each in others):
            cause = "another worker has just come back, and so may this one."
            return _wait(FOR_HEALTH, demand, cause)
        return in_turn(demand) if sum(map(_is_being_mended, others)) >= self.limit else None

    def _way_past(self, demand: Demand, worker: str) -> str:
        if not demand.rollout:
            return f"Correct the spec, or try again with {remedies.retry(self.cluster.key, 'bc')}."
        rollout = Key(self.cluster.key.namespace, demand.rollout)
        retry, skip = remedies.command("rollout retry", rollout), remedies.skip(rollout, worker)
        return f"Correct the spec, try again with {retry}, or go on with {skip}."

    def _pause(self, workers: Sequence[str]) -> str:
        down = (each.key for each in self.notable if each.down and each.key.name in workers)
        return remedies.pause(min(down, default=Key(self.cluster.key.namespace, "NAME")))


def in_turn(demand: Demand) -> Wait:
    """Make the wait of one that only lets others finish. It names none, so it seldom changes."""
    return Wait(FOR_TURN, f"{demand.rules.noun} waits for its turn.")


def _wait(reason: str, demand: Demand, cause: str) -> Wait:
    return Wait(reason, f"{demand.rules.noun} waits for its turn: {cause}")


def _is_being_mended(member: Member) -> bool:
    """Leave out one that only has to be switched on again, or to boot."""
    disruption = member.disruption
    if not disruption or not member.rules.mends or member.paused:
        return False
    return disruption.switching not in (Switching.TO_ON, Switching.ON)


def _has_not_begun(member: Member) -> bool:
    return bool(member.disruption and member.disruption.stage is Stage.PREPARE)


def _gives_way(preparing: Member, other: Member, demand: Demand) -> bool:
    """Tell whether a worker that prepares lets another go first.

    Of two that are ready for their turns exactly one does, or both would reach for the same turn.
    """
    if preparing.overtaken:
        return True
    is_retry = other.stop(demand.purpose) and preparing.purpose is demand.purpose
    if is_retry and not preparing.stop(demand.purpose):  # it waits for the outcome of that
        return True
    if not preparing.is_prepared:
        return other.purpose is demand.purpose
    if not demand.rules.staged or not other.is_preparing:
        return not demand.rules.staged or other.purpose is demand.purpose
    return other.is_prepared and _place_in_line(other) < _place_in_line(preparing)


def _place_in_line(member: Member) -> tuple[bool, str, Key]:
    """Put one first that tries a failed change again, since all others wait for that."""
    assert member.disruption
    is_retry = member.stop(member.disruption.purpose)
    return not is_retry, str(member.disruption.granted_at), member.key


def _gets_on(member: Member) -> bool:
    is_blocked = member.disruption and member.disruption.blocked
    return not (is_blocked or member.failing or member.paused or member.is_undoing)


def _is_changing(member: Member) -> bool:
    """Leave out one that has the change and waits for Pods, which may need the rollback."""
    if not (disruption := member.disruption):
        return False
    is_verifying = disruption.stage is Stage.VERIFY and not disruption.blocked
    return is_verifying or disruption.stage in (Stage.TAKE_OUT, Stage.CHANGE)


def _is_on_its_way_back(member: Member) -> bool:
    """Tell one that staged work has taken out, and whose return needs no rollback elsewhere."""
    assert member.disruption
    is_out = member.disruption.cordoned or member.disruption.stage in (Stage.TAKE_OUT, Stage.CHANGE)
    return member.is_undoing or bool(is_out and _is_at_work(member))


def _is_at_work(member: Member) -> bool:
    """Tell one whose host may be down by our doing. One that waits for Pods may need this one."""
    return bool(member.disruption and member.rules.staged and not member.disruption.blocked)


def _is_proving(member: Member) -> bool:
    disruption = member.disruption
    is_loaded = disruption and disruption.baseline and disruption.baseline.is_loaded
    return bool(is_loaded and disruption and not disruption.proved)


def _has_to_recover(member: Member) -> bool:
    """Tell one that waits for its workloads. No further drain begins meanwhile."""
    disruption = member.disruption
    if not disruption or not member.moves_pods:
        return False
    is_busy = disruption.stage in (Stage.PREPARE, Stage.TAKE_OUT, Stage.CHANGE)
    return member.rules.permanent or not is_busy


def _behind(demand: Demand, ahead: Sequence[Member]) -> Wait | None:
    """Make the wait for these workers. It names those that will not get out of the way alone."""
    if not ahead:
        return None
    if dead := [each for each in ahead if each.down and (not each.disruption or each.failing)]:
        way_out = f"Bring it back, delete its BKENode, or {_way_around(demand, _first(dead))}."
        return _wait(FOR_NODES, demand, f"{_names(dead, 'down')}. {way_out}")
    if failing := [each for each in ahead if each.failing]:
        way_out = f"See {remedies.command('status', _first(failing))}"
        way_out += f", or {_way_around(demand, _first(failing))}." if demand.rollout else "."
        return _wait(FOR_NODES, demand, f"{_names(failing, 'failing')}. {way_out}")
    if paused := [each for each in ahead if each.paused and each.disruption]:
        way_out = f"Let it go on with {remedies.unpause(_first(paused))}."
        return _wait(FOR_NODES, demand, f"{_names(paused, 'paused out of service')}. {way_out}")
    if gated := list(filter(_waits_for_gate, ahead)):
        way_out = f"{remedies.command('status', _first(gated))} says more."
        return _wait(FOR_GATE, demand, f"{_names(gated, 'held by a gate')}. {way_out}")
    if blocked := [each for each in ahead if each.disruption and each.disruption.blocked]:
        way_out = f"{remedies.command('status', _first(blocked))} names them, and the way out."
        return _wait(
            FOR_WORKLOADS, demand, f"{_names(blocked, 'held up by Pods or hooks')}. {way_out}"
        )
    if resting := list(filter(_rests, ahead)):
        way_out = (
            f"Raise maxUnavailable, or end that with {remedies.end_maintenance(_first(resting))}."
        )
        return _wait(FOR_NODES, demand, f"{_names(resting, 'in maintenance')}. {way_out}")
    return in_turn(demand)


def _way_around(demand: Demand, worker: Key) -> str:
    if demand.rollout:
        return f"go on with {remedies.skip(Key(worker.namespace, demand.rollout), worker.name)}"
    return f"set it aside with {remedies.pause(worker)}"


def _waits_for_gate(member: Member) -> bool:
    disruption = member.disruption
    if not disruption or disruption.stage is not Stage.SETTLE:
        return False
    return disruption.blocked and not disruption.baseline


def _rests(member: Member) -> bool:
    disruption = member.disruption
    if not disruption or disruption.stage is not Stage.HOLD:
        return False
    return disruption.baseline in (None, Baseline())


def _first(members: Iterable[Member]) -> Key:
    return min(member.key for member in members)


def _names(members: Iterable[Member], state: str) -> str:
    workers = [member.key.name for member in members]
    return f"{listed(workers)} {'is' if len(workers) == 1 else 'are'} {state}"
