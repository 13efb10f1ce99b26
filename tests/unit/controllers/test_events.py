"""How events are gathered, against a client that only notes what it is given."""

import asyncio

import pytest

from bke_operator.api.cluster import BKECluster
from bke_operator.api.states import Event
from bke_operator.controllers import events
from tests.support.observing import bkenode

CLUSTER = BKECluster.model_validate({"metadata": {"namespace": "ns", "name": "c"}})


class Posts(asyncio.Queue):
    async def create(self, event):
        self.put_nowait(event["message"])


@pytest.mark.parametrize(
    ("arrivals", "first"),
    [
        (["a", "", "b"], "a: Joined."),
        (["ab", "c", "d", "", "e"], "a, b, c, d: Joined."),
        (["ab", *"cdefghijklmn"], "a, b, c, d, e, f, g, h, i, j: Joined."),
    ],
    ids=["one is told of at once", "a crowd is awaited", "but not for ever"],
)
async def test_an_event_waits_only_while_nodes_keep_coming(monkeypatch, arrivals, first):
    posts = Posts()
    gatherer, arriving, sleep = events.Events(posts, None), iter(arrivals), asyncio.sleep

    async def next_arrive(_=None):
        for name in next(arriving, ""):
            gatherer.add(CLUSTER, Event.JOINED, "Joined.", bkenode(name))
        await sleep(0)

    await next_arrive()
    monkeypatch.setattr(events.asyncio, "sleep", next_arrive)
    running = asyncio.create_task(gatherer.run())
    try:
        assert await posts.get() == first
    finally:
        running.cancel()
