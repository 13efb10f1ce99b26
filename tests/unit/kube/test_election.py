"""Leader election, on a clock that jumps."""

import asyncio
import random

import pytest

from bke_operator.api.base import Key
from bke_operator.kube.client import ApiError
from bke_operator.kube.election import Election
from tests.support.memory import MemoryClient, Server, clock, simulate

LEASE, SECONDS = Key("ns", "leader"), 15


class Replica(MemoryClient):
    """A candidate, with a way to the server that can be cut."""

    def __init__(self, server, dice, name, leaders):
        super().__init__(server, dice)
        self.cut, self._name, self._leaders = False, name, leaders
        self.election = Election(self, LEASE, name, SECONDS, clock)
        self.task = asyncio.create_task(self.election.run(self._lead))

    async def request(self, *args, **headers):
        if self.cut:
            await asyncio.sleep(20)
            raise ApiError(0, "timed out")
        return await super().request(*args, **headers)

    async def _lead(self):
        self._leaders.append(self._name)
        try:
            await asyncio.Future()
        finally:
            self._leaders.remove(self._name)


@pytest.mark.parametrize("seed", range(20))
def test_two_never_lead_at_once_whoever_is_cut_off(seed):
    async def play():
        server, dice, leaders = Server(), random.Random(seed), []
        replicas = [Replica(server, dice, name, leaders) for name in "ab"]
        for _ in range(600):
            await asyncio.sleep(0.25)
            assert len(leaders) <= 1 and sum(r.election.leading for r in replicas) <= 1
            if dice.random() < 0.03:
                dice.choice(replicas).cut = dice.random() < 0.6
        for replica in replicas:
            replica.cut = False
        await asyncio.sleep(20 + 2 * SECONDS)
        assert len(leaders) == 1

    simulate(play())


def test_a_leader_that_stops_hands_over_at_once_and_is_fenced():
    async def play():
        server, dice, leaders = Server(), random.Random(0), []
        first = Replica(server, dice, "a", leaders)
        await asyncio.sleep(1)
        Replica(server, dice, "b", leaders)
        await asyncio.sleep(60)
        assert leaders == ["a"]
        first.task.cancel()
        await asyncio.sleep(1)
        assert leaders == ["b"]
        with pytest.raises(asyncio.CancelledError):
            first.election.require_lead()

    simulate(play())
