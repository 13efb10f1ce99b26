"""The operator is killed, or loses a host, at any moment. `make test-chaos` runs every case."""

import random
import time

import pytest

from tests.support.probing import Spy, is_bare
from tests.support.workers import tokens

JOIN = ("Check", "Fetch", "Upload", "Install", "PreJoinHooks", "Join", "Register", "PostJoinHooks")
REMOVAL = ("Drain", "PreResetHooks", "Reset", "DeleteNode")
SAMPLE = {("Join", "Reset", 0), ("Install", "Drain", 1)}


def moments():
    """A step of the join, one of the removal, and a seed for the delay into each (0: none)."""
    cases = [(step, REMOVAL[(index + 1) % 4], 0) for index, step in enumerate(JOIN)]
    cases += [("Install", "Drain", 1)]
    for seed in range(2, 10):
        cases.append(
            (random.Random(seed).choice(JOIN[2:6]), random.Random(seed).choice(REMOVAL), seed)
        )
    return [
        pytest.param(*case, marks=() if case in SAMPLE else pytest.mark.chaos) for case in cases
    ]


def kill_at(lab, text, delay, trigger):
    """Kill the operator `delay` seconds after it logs `text`, and start it again."""
    with lab.sandbox.deployment.operator().log.open() as log:
        log.seek(0, 2)
        trigger()
        deadline, seen = time.monotonic() + 120, ""
        while text not in seen:  # not `until`: some steps last only milliseconds
            assert time.monotonic() < deadline, f"the operator never logged {text}"
            seen = seen[-200:] + log.read()
            time.sleep(0.002)
    time.sleep(delay)
    lab.restart_operator(kill=True)


@pytest.mark.parametrize(("join_step", "removal_step", "seed"), moments())
def test_a_join_and_a_removal_converge_after_sigkill(real, cluster, join_step, removal_step, seed):
    host, dice = real.fresh_host(), random.Random(seed)
    spy = Spy(host)
    hook = [{"configMap": "hooks", "key": "note"}]
    real.apply(cluster.object("ConfigMap", "hooks", data={"note": "echo $BKE_HOOK >>/run/hooks"}))
    cluster.patch_cluster(hooks={"preJoin": hook, "postJoin": hook, "preReset": hook})
    subject = f"[{cluster.name}/{host.name}] step"

    delay = dice.uniform(0, 2) if seed else 0
    kill_at(real, f"{subject} {join_step}\n", delay, lambda: real.apply(cluster.bkenode(host)))
    cluster.reach(host.name, "Ready")
    nodes = [n for n in real.get("nodes") if cluster.name in n["spec"].get("providerID", "")]
    assert [node["metadata"]["name"] for node in nodes] == [host.name]
    assert not tokens(real)

    delay = dice.uniform(0, 1) if seed else 0
    kill_at(
        real, f"{subject} {removal_step}\n", delay, lambda: cluster.delete(host.name, wait=False)
    )
    cluster.gone(host.name)
    assert is_bare(host)
    assert not (real.get("node", host.name) or tokens(real) or spy.overlaps())
    assert host.sh("cat /run/hooks").stdout.split() == ["PreJoin", "PostJoin", "PreReset"]


def test_a_join_converges_when_ssh_is_cut_during_the_upload_and_during_kubeadm(real, cluster):
    host = real.fresh_host()
    spy = Spy(host)
    spy.hold("dd")
    spy.hold("kubeadm")
    real.apply(cluster.bkenode(host))
    for command, failed in (("dd", "InitFailed"), ("kubeadm", "BootStrapFailed")):
        spy.wait_until_held(command)
        spy.cut_connection(command)
        assert cluster.reach(host.name, failed)["lastFailure"]["reason"] == "ConnectionLost"
        spy.release(command)

    cluster.reach(host.name, "Ready")
    assert spy.runs("kubeadm join") == 1  # the one that lost its connection went on to the end
    assert not (tokens(real) or spy.overlaps())
