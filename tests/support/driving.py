"""Calling a worker's `Host` as a controller would, from inside the sandbox's network."""

import asyncio
import json
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

from bke_operator.admin.reader import Reader
from bke_operator.api.base import Key, Object
from bke_operator.api.errors import Failure
from bke_operator.api.node import BKENode
from bke_operator.artifacts import ArtifactStore
from bke_operator.kube.client import Client
from bke_operator.kube.login import from_secret
from bke_operator.kube.resources import BKE_NODES
from bke_operator.provisioners.host import Changes, Host
from bke_operator.provisioners.ssh.connector import Connector
from tests.support.machine import Machine
from tests.support.workers import Fleet

_LOCKING = """
import fcntl, os, sys
lock = open("/var/lib/dpkg/lock-frontend", "w")
fcntl.lockf(lock, fcntl.LOCK_EX)
print(os.getpid(), flush=True)
sys.stdin.read()
"""


@contextmanager
def holding_dpkgs_lock(host: Machine) -> Iterator[int]:
    """Hold the lock as dpkg does. Gives the PID that `Health.busy` names."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with host.popen(f"exec python3 -c '{_LOCKING}'", **pipes) as holder:
        yield int(holder.stdout.readline())


def drive(fleet: Fleet, host: Machine, *calls: str) -> Object:
    """Make each call of `_call` in turn, and return its result by its name.

    A `Failure` ends that, and is returned under `failure`, beginning with its reason.
    """
    lab = fleet.lab
    places = (lab.kubeconfig, lab.directory / "cache", lab.bundle)
    done = lab.python(__name__, *places, fleet.name, host.name, *calls)
    return json.loads(done.stdout)


def updated(fleet: Fleet, host: Machine) -> str:
    """Update the worker, see that nothing differs afterwards, and return what was changed."""
    done = drive(fleet, host, "update", "left", "health")
    assert "failure" not in done and (done["left"], done["health"]["problem"]) == ({}, ""), done
    return done["update"]


async def _call(host: Host, call: str) -> object:
    async def report(step: object) -> None:
        return

    facts = await host.inspect()
    match call.split():
        case ["health"]:
            return asdict(facts.health)
        case ["diff" | "left"]:
            return {change.what: change.needs.name for change in host.diff(facts).items}
        case ["apply" | "update"] | ["upgrade", _] as words:
            changes = Changes.of_kubelet(facts, words[1]) if words[1:] else host.diff(facts)
            changes = await host.stage(changes, report)
            await host.apply(changes)
            if call != "apply":
                await host.try_sandbox(facts)
                await host.end_change(keep=True)
            return str(changes)
        case ["roll-back"]:
            return await host.end_change(keep=False)
        case ["try_sandbox"]:
            return await host.try_sandbox(facts)
        case ["reboot"]:
            return await host.reboot()
    raise ValueError(f"there is no call {call}")


async def _main(kubeconfig: str, cache: str, bundle: str, namespace: str, name: str, *calls: str):
    results = {}
    async with Client(from_secret(await asyncio.to_thread(Path(kubeconfig).read_bytes))) as client:
        node = BKENode.model_validate(await client.get(BKE_NODES, Key(namespace, name)))
        async with Reader(client) as reader:
            plan, unread = await reader.plan(await reader.cluster(node.cluster_key), node)
        assert not unread, unread
    try:
        async with Connector(ArtifactStore(Path(cache), Path(bundle))).open(plan) as host:
            for call in calls:
                results[call.split()[0]] = await _call(host, call)
    except Failure as failure:
        results["failure"] = f"{failure.reason}: {failure}"
    print(json.dumps(results))


if __name__ == "__main__":
    asyncio.run(_main(*sys.argv[1:]))
