"""Steering rollouts with the command, and exit codes that tell what has really happened."""

import json
import re
import shlex

import pytest

from bke_operator.api import names
from tests.support import until
from tests.support.invoking import invoke
from tests.support.pools import Pool, addresses
from tests.support.workers import budget, deployment, pod_spec, ready_pods

MOTD = {"path": "/etc/motd", "content": "Hello."}


@pytest.fixture
def fleet(fake_cluster):
    return fake_cluster


def cli(fleet, *args):
    return invoke(fleet.lab, *args, "-n", fleet.name, check=False)


def paste(fleet, text, word):
    """Run the first command in a text that has this word, exactly as it stands there."""
    program, *args = shlex.split(next(c for c in re.findall("`(.+?)`", text) if word in c))
    return fleet.lab.kubectl(*args) if program == "kubectl" else invoke(fleet.lab, *args)


def me(fleet):
    user = fleet.lab.kubectl("auth", "whoami", "-o", "json").stdout
    return json.loads(user)["status"]["userInfo"]["username"]


def block_the_drain_of(fleet, name):
    db = deployment(fleet, "db", 1, pod_spec(f"{fleet.name}-{name}"))
    fleet.lab.apply(db, budget(fleet, "db", 1))
    until(lambda: ready_pods(fleet, "db"))


def overrides(fleet, name):
    return [(each["reason"], each["requestedBy"]) for each in fleet.history(name, "Override")]


def rollout(fleet, name, **spec):
    made = fleet.object("BKERollout", name, names.API_VERSION, spec=spec)
    made["metadata"]["labels"] = {names.CLUSTER_LABEL: fleet.name}
    return made


def test_a_wait_says_once_what_holds_the_rollout_up(fleet):
    fleet.join("a")
    fleet.annotate("a", f"{names.PAUSED}=")
    cli(fleet, "reboot", "a", "--no-wait")
    until(lambda: "It is paused" in cli(fleet, "rollout", "status").stdout)
    waited = cli(fleet, "rollout", "status", "--wait", "--timeout=1")
    assert waited.returncode == 1 and waited.stderr.count("a: It is paused") == 1
    fleet.annotate("a", f"{names.PAUSED}-")


def test_a_failure_ends_the_command_and_one_pasted_skip_lets_the_rest_go_on(fleet):
    fleet.join("a", "b", "c")
    fleet.annotate("a", f"{names.FAIL_IN}=Updating")
    fleet.lab.apply(fleet.profile("motd", files=[MOTD]))
    failed = cli(fleet, "update", "--all")  # with no timeout
    assert failed.returncode == 1 and "a: Failing on request" in failed.stderr
    fleet.reach_cluster("UpdateFailed")
    assert fleet.condition("a", "Ready")["reason"] == "NodeReady"
    assert cli(fleet, "status", "--wait").returncode == 1

    shown = cli(fleet, "rollout", "status").stdout
    assert re.match(r"\S+: Stopped\. .*\n\nWORKER .*\na +Failed ", shown), shown
    paste(fleet, shown, "skip")
    name = shown.partition(":")[0].partition("/")[2]
    assert cli(fleet, "rollout", "status", name, "--wait").returncode == 0
    [listed] = json.loads(cli(fleet, "rollout", "list", "-o", "json").stdout)["rollouts"]
    assert (listed["progress"], listed["requestedBy"]) == ("2/3", me(fleet))
    until(lambda: overrides(fleet, "a") == [("Skip", me(fleet))])
    assert me(fleet) in cli(fleet, "history", "a").stdout
    assert "has ended" in cli(fleet, "rollout", "pause", name).stderr


def test_a_rollout_is_paused_resumed_forced_and_cancelled(fleet):
    fleet.join("a", "b")
    assert "no rollout under way" in cli(fleet, "rollout", "pause").stderr
    block_the_drain_of(fleet, "a")
    fleet.lab.apply(rollout(fleet, "tonight", operation="Reboot", workers={"all": True}))
    fleet.reach("a", "Rebooting", "db-budget")
    paused = cli(fleet, "rollout", "pause").stdout
    assert f"Paused. It was paused by {me(fleet)}" in paused
    fleet.reach("a", "Ready", "is held")
    assert "has no BKENode z" in cli(fleet, "rollout", "skip", "--worker=z").stderr

    fleet.annotate("b", f"{names.PAUSED}=")
    paste(fleet, paused, "resume")
    paste(fleet, fleet.reach("a", "Rebooting", "db-budget")["message"], names.FORCE_DRAIN)
    until(lambda: overrides(fleet, "a") == [("ForceDrain", me(fleet))])
    assert re.search(r" b .* Ready,Paused ", cli(fleet, "status").stdout)
    assert cli(fleet, "rollout", "cancel", "tonight").returncode == 0
    ended = cli(fleet, "rollout", "status", "tonight", "--wait")
    assert ended.returncode == 1 and "(1 done, 1 cancelled)" in ended.stdout
    assert re.findall(r"^(Pause|Resume|Cancel):", ended.stdout, re.M) == [
        "Pause",
        "Resume",
        "Cancel",
    ]


def test_admission_signs_a_rollout_and_keeps_what_it_is_for(fleet):
    forged = rollout(fleet, "r", operation="Reboot", workers={"names": ["a"]}, paused=True)
    fleet.lab.apply(forged)
    fleet.kubectl("annotate", "--overwrite", "bkerollout/r", f'{names.NODE_RECORD}={{"by":"x"}}')
    stored = json.loads(fleet.kubectl("get", "bkerollout/r", "-o", "json").stdout)
    assert json.loads(stored["metadata"]["annotations"][names.NODE_RECORD])["by"] == me(fleet)

    for spec, said in (
        ({"operation": "Patch", "workers": {"names": ["a"]}}, "immutable"),
        ({"operation": "Reboot", "workers": {"all": True}}, "immutable"),
    ):
        assert said in fleet.lab.apply(rollout(fleet, "r", **spec), check=False).stderr
    for spec, said in (
        ({"operation": "Upgrade", "workers": {"all": True}}, "kubernetesVersion"),
        ({"operation": "Reboot", "workers": {}}, "give one of"),
        ({"operation": "Reboot", "workers": {"names": ["a, b"]}}, "is not a name"),
    ):
        assert said in fleet.lab.apply(rollout(fleet, "new", **spec), check=False).stderr


def test_a_wait_fails_after_the_drain_of_a_patch_has_timed_out(fleet):
    fleet.patch_cluster(drain={"timeoutSeconds": 1})
    fleet.join("a")
    block_the_drain_of(fleet, "a")
    fleet.annotate("a", f"{names.PENDING_PATCHES}=openssl", f"{names.PATCH}=")
    until(lambda: fleet.history("a", "Patch"))
    failed = cli(fleet, "status", "--wait")
    assert failed.returncode == 1 and "It has failed on a" in failed.stderr

    fleet.kubectl("delete", "pdb", "db-budget")
    paste(fleet, failed.stderr, "retry")
    assert cli(fleet, "status", "--wait").returncode == 0
    assert fleet.history("a", "Patch")[-1]["result"] == "Succeeded"


def test_a_wait_fails_for_a_pool_that_is_short_of_a_worker(fleet):
    hosts = addresses(4)
    fleet.lab.apply(fleet.bkenode("other", ip=hosts[0]))
    Pool(fleet, hosts, replicas=4).apply().reach(3, "NoFreeAddress")
    failed = cli(fleet, "status", "--wait")
    assert failed.returncode == 1 and "3 of 4 workers are Ready" in failed.stderr


@pytest.mark.parametrize("reason", ["SourceMissing", "Conflict"])
def test_a_profile_that_cannot_be_applied_fails_a_wait_and_an_update(fleet, reason):
    fleet.join("a")
    missing = {"path": "/etc/issue", "configMapKeyRef": {"name": "missing", "key": "text"}}
    second = missing if reason == "SourceMissing" else MOTD | {"content": "Bye."}
    fleet.lab.apply(fleet.profile("one", files=[MOTD]), fleet.profile("two", files=[second]))
    failed = cli(fleet, "status", "--wait")
    assert failed.returncode == 1 and f": {reason}: " in failed.stderr
    assert not json.loads(fleet.kubectl("get", "bhp/two", "-ojson").stdout)["status"].get(
        "upToDate"
    )
    if reason == "Conflict":
        refused = cli(fleet, "update", "a")
        assert refused.returncode == 1 and "disagree on file /etc/motd" in refused.stderr
        until(lambda: [each["result"] for each in fleet.history("a", "Update")] == ["Refused"])


def test_a_cancel_that_comes_after_the_drain_says_so_and_fails(fleet):
    fleet.join("a")
    block_the_drain_of(fleet, "a")
    fleet.annotate("a", f"{names.REBOOT}=")
    fleet.reach("a", "Rebooting", "db-budget")
    fleet.kubectl("taint", "node", f"{fleet.name}-a", "full:NoSchedule")  # so its Pod stays away
    fleet.kubectl("delete", "pdb", "db-budget")
    fleet.reach("a", "Rebooting", "waits for its workloads")
    late = cli(fleet, "cancel", "a")
    assert late.returncode == 1 and "a: too late" in late.stderr and "Cancelled" not in late.stderr


def test_a_plan_shows_the_workers_that_would_go_and_those_that_would_be_adopted(fleet, tmp_path):
    def steps(*objects):
        (tmp_path / "all.yaml").write_text("\n---\n".join(map(json.dumps, objects)))
        done = cli(fleet, "plan", "-f", tmp_path, "-o", "json")
        assert done.returncode != 1, done.stderr
        [plan] = json.loads(done.stdout)["clusters"]
        assert done.returncode == (2 if plan["steps"] else 0)
        return [(each["worker"], each["operation"]) for each in plan["steps"]]

    a, b, pool = fleet.bkenode("a"), fleet.bkenode("b"), Pool(fleet, addresses(2), replicas=1)
    fleet.lab.apply(a, b)
    [ip] = pool.apply().reach(1)
    assert cli(fleet, "status", "--wait").returncode == 0

    def sized(replicas):
        return pool.manifest | {"spec": pool.manifest["spec"] | {"replicas": replicas}}

    assert steps(a, b, sized(1)) == []
    assert steps(a, sized(1)) == [("b", "Remove")]
    assert steps(a, b, sized(0)) == steps(a, b) == [(pool.bkenode(ip), "Remove")]
    assert [operation for _, operation in steps(a, b, sized(2))] == ["Join"]
    assert steps(a, b, sized(1), fleet.bkenode("c", adopt=True, password="pw")) == [("c", "Adopt")]
