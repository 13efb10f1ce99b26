"""How long a Node is waited for."""

import asyncio
from types import SimpleNamespace

import pytest

from bke_operator.controllers.steps import waiting


@pytest.mark.parametrize(
    ("comes_at_look", "runs_for_looks", "outcome"),
    [
        (0, 0, ("node", 0)),
        (3, 99, ("node", 3)),
        (3, 1, (None, 2)),
        (99, 99, (None, waiting.EXTENSIONS + 1)),
    ],
    ids=["quick", "slow", "exiting", "running-in-vain"],
)
async def test_the_wait_lasts_while_the_kubelet_runs(
    monkeypatch, comes_at_look, runs_for_looks, outcome
):
    monkeypatch.setattr(waiting, "SECONDS", 0.01)
    looks = 0

    async def until(name, wanted):
        return "node" if looks >= comes_at_look else await asyncio.Future()

    async def kubelet_keeps_running():
        nonlocal looks
        looks += 1
        return looks <= runs_for_looks

    host = SimpleNamespace(kubelet_keeps_running=kubelet_keeps_running)
    found = await waiting.node_until(SimpleNamespace(until=until), "n", host, bool)
    assert (found, looks) == outcome
