"""Hooks around a drain, the marks for other tools, and notifications, with the real controllers."""

import asyncio
import base64
import json

import pytest

from bke_operator.api import names
from bke_operator.api.base import Key
from bke_operator.api.errors import Failure, NotYet
from bke_operator.api.states import Reason
from bke_operator.kube.resources import SECRETS
from bke_operator.provisioners.endpoint import Answer, Endpoint, Unanswered
from bke_operator.workload.marks import UNBALANCED
from tests.support.world import NEW, boots, manifest, simulated, world_of

PRE, POST = "site/pre", "site/post"
HOOKS = {
    "preDrain": [{"configMap": "site", "key": "pre"}],
    "postReturn": [{"configMap": "site", "key": "post"}],
}
PAIR = [("a", PRE), ("a", POST)]
NOT_YET, BROKEN = NotYet("Ticket 7 is open."), Failure(Reason.HOOK_FAILED, "ceph: no such flag")
URL = "https://chat.invalid/T0KEN"


async def hooked(answers=None, **spec):
    world = await world_of("a", "b", hooks=HOOKS, **spec)
    await world.deploy("web", 4, budget=3)
    world.machines["a"].hook_answers = answers or {}
    return world


def true_conditions(world, name):
    return {c["type"] for c in world.node(name)["status"]["conditions"]} - {"Ready"}


@simulated
async def test_a_hook_that_says_not_yet_holds_the_turn_and_leaves_the_worker_in_service():
    world = await hooked({PRE: NOT_YET})
    world.roll_out("Reboot")
    await asyncio.sleep(600)
    assert "Ticket 7" in world.message("a") and not world.cordoned() and not world.machines.hooks
    assert true_conditions(world, "a") == {"MaintenancePlanned"}
    world.machines["a"].hook_answers = {}
    await world.until(lambda: world.phases() == ["Succeeded"])
    assert world.machines.hooks == [*PAIR, ("b", PRE), ("b", POST)]


@simulated
async def test_the_budget_is_asked_again_after_an_approval():
    world = await hooked({PRE: NOT_YET})
    world.roll_out("Reboot", "a")
    await asyncio.sleep(60)
    world.set_dead("b")
    world.machines["a"].hook_answers = {}
    await asyncio.sleep(300)
    assert world.machines.hooks == PAIR and not boots(world) and not world.cordoned()


@pytest.mark.parametrize(("answer", "said"), [(NOT_YET, "within 60 s"), (BROKEN, "no such flag")])
@simulated
async def test_a_worker_whose_hook_fails_or_times_out_is_given_back_in_order(answer, said):
    world = await hooked({PRE: answer}, drain={"timeoutSeconds": 60})
    rollout = world.roll_out("Reboot")
    await world.until(lambda: world.phases() == ["Stopped"])
    assert said in world.rollout(rollout)["exceptions"][0]["message"]
    assert world.machines.hooks == [("a", POST), ("b", PRE), ("b", POST)]
    assert boots(world) == {"b": 1}


@simulated
async def test_no_other_worker_begins_while_post_return_fails_and_that_undoes_no_change():
    world = await hooked({POST: BROKEN})
    world.set_version(NEW)
    await world.until(lambda: world.phases() == ["Stopped"])
    assert world.machines.hooks == PAIR[:1] and world.versions()[0] == NEW
    assert "no such flag" in world.message("a") and "force-drain" in world.message("a")
    world.change("a", {names.FORCE_DRAIN: "true"})
    await world.until(lambda: world.phases() == ["Succeeded"])
    assert world.events("HookFailed") and world.versions() == [NEW, NEW]


@simulated
async def test_a_rollback_that_drains_again_runs_both_hooks_again():
    world = await hooked()
    await world.deploy("db", 2, can_be_poisoned=True, crashes=True)
    world.machines.kubelet_breaks = {"apps"}
    world.set_version(NEW)
    await world.until(lambda: world.history("a", "Upgrade")[-1:] == ["RolledBack"])
    await world.until(lambda: not (world.purpose("a") or world.purpose("b")))
    assert [each for each in world.machines.hooks if each[0] == "a"] == PAIR * 2


@simulated
async def test_post_return_follows_a_change_of_the_labels_that_picked_it_and_a_release():
    selector = {"nodeSelector": {"matchLabels": {"storage": "ceph"}}}
    world = await world_of("a", "b", hooks={k: [v[0] | selector] for k, v in HOOKS.items()})
    world.change("a", labels=[{"key": "storage", "value": "ceph"}], maintenance=True)
    await world.until(lambda: world.state("a") == "Maintenance" and world.cordoned())
    world.change("a", labels=None, deletionPolicy="Retain")
    world.delete("a")
    await world.until(lambda: not world.bkenode("a"))
    world.roll_out("Reboot", "b")
    await world.until(lambda: world.phases() == ["Succeeded"])
    assert world.machines.hooks == PAIR and not world.cordoned()


@simulated
async def test_a_dead_worker_goes_into_maintenance_and_owes_post_return_until_it_is_back():
    world = await hooked()
    world.set_dead("a")
    world.change("a", maintenance=True)
    await world.until(lambda: "set aside" in world.message("a"))
    world.change("a", maintenance=None)
    await asyncio.sleep(300)
    assert not world.machines.hooks
    world.set_dead("a", False)
    await world.until(lambda: world.state("a") == "Ready" and not world.purpose("a"))
    assert world.machines.hooks == [("a", POST)]


@pytest.mark.parametrize(("workers", "leaves"), [("ab", True), ("a", False)])
@simulated
async def test_a_worker_leaves_the_load_balancers_unless_it_is_the_last(workers, leaves):
    world = await world_of(*workers)
    world.change("a", maintenance=True)
    await world.until(lambda: "drained" in world.message("a"))
    assert (UNBALANCED in world.node("a")["metadata"]["labels"]) is leaves
    assert true_conditions(world, "a") == {"MaintenanceInProgress", "Drained"}
    world.change("a", maintenance=None)
    await world.until(lambda: not world.purpose("a"))
    assert UNBALANCED not in world.node("a")["metadata"]["labels"]
    assert not true_conditions(world, "a")


@simulated
async def test_the_label_and_the_conditions_of_others_stay():
    world = await world_of("a", "b")
    theirs = {"type": "MaintenanceInProgress", "status": "True", "reason": "Firmware"}
    world.report("a", conditions=[*world.node("a")["status"]["conditions"], theirs])
    world.server.patch("nodes", Key("", "a"), {"metadata": {"labels": {UNBALANCED: ""}}})
    world.roll_out("Reboot", "a")
    await world.until(lambda: world.phases() == ["Succeeded"])
    assert world.node("a")["metadata"]["labels"][UNBALANCED] == ""
    assert true_conditions(world, "a") == {"MaintenanceInProgress"}


@pytest.fixture
def posted(monkeypatch):
    bodies = []

    async def ask(self, method, url, body, content_type):
        if url != URL:
            await asyncio.sleep(10)
            raise Unanswered(Reason.POWER_FAILED, f"{url} is dead")
        bodies.append(json.loads(body))
        return Answer(200, b"", "")

    monkeypatch.setattr(Endpoint, "ask", ask)
    return bodies


def notify(world, **urls):
    for name, url in urls.items():
        metadata = {"labels": {names.CREDENTIALS_LABEL: "true"}}
        data = {"url": base64.b64encode(f"{url}\n".encode()).decode()}
        world.server.add(manifest(SECRETS, name, "ns", metadata=metadata, data=data))
    world.configure(notify=[{"urlSecretRef": {"name": name}} for name in urls])


@simulated
async def test_a_rollouts_course_is_told_once_and_a_dead_receiver_holds_nothing_up(posted, caplog):
    world = await hooked({PRE: NotYet("<!channel> @here")})
    notify(world, dead=f"{URL}2", chat=URL)
    rollout = world.roll_out("Reboot", "a")
    await world.until(lambda: world.phases() == ["Stopped"], 2000)
    world.machines["a"].hook_answers = {}
    world.steer(rollout, retry=True)
    await world.until(lambda: world.phases() == ["Succeeded"])
    await asyncio.sleep(1)
    events = ["RolloutBegun", "RolloutHeld", "RolloutStopped", "RolloutEnded"]
    assert [each["event"] for each in posted] == events
    assert {each["rollout"] for each in posted} == {rollout.name}
    assert "ada" in posted[0]["text"] and "channel" in posted[1]["text"]
    assert "<!" not in posted[1]["text"] and "@here" not in posted[1]["text"]
    assert "Secret ns/dead" in world.events("NotificationFailed")[0]
    assert "T0KEN" not in json.dumps(world.server.all("events")) + caplog.text


@simulated
async def test_a_repair_is_told(posted):
    world = await world_of("a", "b", "c", repair={"afterSeconds": 60})
    notify(world, chat=URL)
    world.machines["a"].can_be_mended = True
    world.set_ready("a", False)
    await world.until(lambda: posted)
    assert (posted[0]["event"], posted[0]["workers"]) == ("WorkerRepaired", ["a"])


@simulated
async def test_requests_that_change_nothing_push_nothing_out_and_all_is_logged(caplog):
    caplog.set_level("INFO", "bke_operator.audit")
    world = await world_of("a")
    world.change("a", {names.PENDING_PATCHES: " ".join(f"lib{n}" for n in range(150))})
    for count in range(1, 26):
        world.roll_out("Patch")
        await world.until(lambda count=count: world.phases() == ["Succeeded"] * count)
    assert world.history("a", "Patch") == ["Succeeded", *["Unchanged"] * 5]
    logged = [json.loads(r.message) for r in caplog.records if r.name == "bke_operator.audit"]
    assert [len(each["packages"]) for each in logged] == [0, 150, *[0] * 24]
