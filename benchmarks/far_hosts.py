"""A real host whose SSH connections have round trips of 100 ms."""

import statistics
import sys
from collections.abc import Iterator
from functools import partial

from benchmarks import relay
from benchmarks.baselines import Baselines
from benchmarks.measures import Result, ratio, sandbox
from benchmarks.real_hosts import SETTINGS, by_baseline, by_operator, side_by_side, warm_up
from bke_operator.sandbox.lifecycle import Sandbox
from bke_operator.sandbox.local.network import GATEWAY
from bke_operator.sandbox.local.waiting import wait_for

MILLISECONDS = 100
FIRST_PORT = 2200


def start_relay(box: Sandbox, milliseconds: int, hosts: int = 1) -> relay.Relays:
    """Put a relay in front of the first hosts' sshd, and return where it listens."""
    relays = {n: (GATEWAY, FIRST_PORT + milliseconds + n) for n in range(1, hosts + 1)}
    argv = [sys.executable, relay.__file__, str(milliseconds)]
    for number, (address, port) in relays.items():
        argv += [f"{address}:{port}", f"{box.host(number).ip}:22"]
    box.network.start(box.network.daemon(f"relay-{milliseconds}"), argv)
    wait_for(lambda: box.network.accepts(*relays[hosts]), "the relay")
    return relays


def join(repeats: int) -> Iterator[Result]:
    """The near join passes a relay too, so that the delay is the only difference."""
    with sandbox(SETTINGS) as box:
        slow, quick = start_relay(box, MILLISECONDS), start_relay(box, 0)
        by_ansible = by_baseline(box, partial(Baselines(box).ansible, via=slow))
        warm_up(box)
        far, near, ansible = side_by_side(
            box,
            1,
            repeats,
            far=partial(by_operator, box, via=slow),
            near=partial(by_operator, box, via=quick),
            ansible=by_ansible,
        ).values()
    trips = (statistics.median(far) - statistics.median(near)) * 1000 / MILLISECONDS
    yield Result("round trips that a join waits for", trips, "", 25, {"far": far, "near": near})
    yield ratio("100 ms away: Ansible / operator", 8, at_least=True, ansible=ansible, ours=far)
