"""The three roles for people, each bound in one namespace; and the operator's right to Secrets."""

import json
import re
import shlex

import pytest
import yaml

from bke_operator.api import names
from tests.support import OPERATOR_USER, Kube, until
from tests.support.invoking import invoke
from tests.support.workers import budget, deployment, gauge, kubeconfig_with, pod_spec, ready_pods

VIEW, OPERATE, ADMIN = ROLES = names.VIEW_ROLE, names.OPERATE_ROLE, names.ADMIN_ROLE


class User:
    """Runs commands with one ClusterRole, which is bound in the fleet's namespace alone."""

    def __init__(self, fleet, role, folder):
        self.fleet = fleet
        self.bare = Kube(kubeconfig_with(fleet, role, folder / "bare"))
        config = yaml.safe_load(self.bare.kubeconfig.read_text())
        config["contexts"][0]["context"]["namespace"] = fleet.name
        (folder / "at-home").write_text(yaml.safe_dump(config))
        self.at_home = Kube(folder / "at-home")

    def __call__(self, *args, check=True):
        return invoke(self.bare, *args, "-n", self.fleet.name, check=check)

    def may(self, action):
        asked = self.at_home.kubectl("auth", "can-i", *action.split(), check=False)
        return asked.stdout.strip() == "yes"


@pytest.fixture(scope="module")
def users(fleet, tmp_path_factory):
    fleet.join("a", "b")
    return {role: User(fleet, role, tmp_path_factory.mktemp(role)) for role in ROLES}


def written(folder, *objects):
    (path := folder / "objects.yaml").write_text(yaml.safe_dump_all(objects))
    return path


def block_the_drain_of(fleet, name):
    db = deployment(fleet, "db", 1, pod_spec(f"{fleet.name}-{name}"))
    fleet.lab.apply(db, budget(fleet, "db", 1))
    until(lambda: ready_pods(fleet, "db"))


@pytest.mark.parametrize(
    ("action", "least"),
    [
        ("watch bkenodes", VIEW),
        ("create bkerollouts", OPERATE),
        ("patch bkenodes", ADMIN),
        ("patch bkeclusters", ADMIN),
        ("create bkehostprofiles", ADMIN),
        ("get secrets", ADMIN),
        ("list bkenodes -A", None),
        (f"get secret/{names.KEY_SECRET} -n {names.SYSTEM_NAMESPACE}", None),
    ],
)
def test_each_right_begins_with_its_role(users, action, least):
    allowed = ROLES[ROLES.index(least) :] if least else ()
    assert tuple(role for role in ROLES if users[role].may(action)) == allowed


def test_kubernetes_own_view_role_includes_ours_and_edit_no_more(fake):
    def verbs(role):
        rules = fake.get("clusterrole", role)["rules"]
        return {
            verb for each in rules if names.GROUP in each["apiGroups"] for verb in each["verbs"]
        }

    until(lambda: verbs("view") == verbs("edit") == {"get", "list", "watch"})


@pytest.mark.parametrize(
    "command", ["status", "status --wait", "history", "rollout list -ojson", "diagnose a", "plan"]
)
def test_a_viewer_reads_with_the_namespace_named_or_in_the_context(users, command):
    viewer = users[VIEW]
    assert viewer(*command.split()).stdout
    assert invoke(viewer.at_home, *command.split()).stdout
    assert "with -n" in invoke(viewer.bare, *command.split(), check=False).stderr


def test_a_viewer_checks_manifests_against_the_namespaces_workers(fleet, users, tmp_path):
    rival = fleet.bkenode("rival", password="pw", ip=fleet.get("a")["spec"]["ip"])
    path = written(tmp_path, fleet.bkenode("new", password="pw"), rival)

    checked = invoke(users[VIEW].bare, "check", "--no-ssh", "-ojson", "-f", path, check=False)

    passed = {each["name"]: each["passed"] for each in json.loads(checked.stdout)["objects"]}
    assert passed == {"new": True, "rival": False}


def test_a_viewer_plans_the_steps_that_an_admin_does(fleet, users, tmp_path):
    labelled = fleet.bkenode("a", ip=fleet.get("a")["spec"]["ip"], labels=[{"key": "rack"}])
    profile = fleet.profile("motd", files=[{"path": "/etc/motd", "content": "Hello."}])
    path = written(tmp_path, labelled, fleet.bkenode("new", password="pw"), profile)

    def planned(role):
        done = users[role]("plan", "-ojson", "-f", path, check=False)
        assert done.returncode == 2, done.stderr
        return json.loads(done.stdout)["clusters"][0]

    estimate, whole = planned(VIEW), planned(ADMIN)
    assert estimate["steps"] == whole["steps"]
    assert {step["operation"] for step in whole["steps"]} == {"Configure", "Join", "Update"}
    assert ADMIN in estimate["notes"][-1] and ADMIN not in str(whole["notes"])
    assert ADMIN in users[VIEW]("plan", "--rehearse", check=False).stderr


@pytest.mark.parametrize("command", ["update", "patch", "reboot"])
def test_the_on_call_asks_for_work_and_a_viewer_is_told_which_role_that_takes(users, command):
    assert OPERATE in users[VIEW](command, "a", check=False).stderr
    users[OPERATE](command, "a")
    assert ": Succeeded" in users[VIEW]("rollout", "status").stdout


def test_the_on_call_gets_the_count_of_patches_and_an_admin_their_names(fleet, users):
    fleet.annotate("b", f"{names.PENDING_PATCHES}=openssl,curl")
    until(lambda: fleet.status("b").get("host", {}).get("patches", {}).get("all"))

    assert ": 2 (" in users[OPERATE]("patch", "b", "--dry-run", check=False).stderr
    assert "openssl" in users[ADMIN]("patch", "b", "--dry-run").stdout


def test_the_on_call_steers_and_cancels_without_the_right_to_change_a_worker(fleet, users):
    on_call = users[OPERATE]
    block_the_drain_of(fleet, "a")
    on_call("reboot", "a", "--no-wait")
    fleet.reach("a", "Rebooting", "db-budget")
    for verb in ("pause", "resume", "retry"):
        on_call("rollout", verb)
    on_call("cancel", "a")
    until(lambda: ": Cancelled" in on_call("rollout", "status").stdout)

    on_call("reboot", "--all", "--no-wait")
    fleet.reach("a", "Rebooting", "db-budget")
    on_call("cancel", "a")
    until(lambda: ": Succeeded" in on_call("rollout", "status").stdout)
    assert fleet.history("b", "Reboot") and not fleet.node("a")["spec"].get("unschedulable")

    for ending in (["skip", "--worker=a"], ["cancel"]):
        on_call("reboot", "a", "--no-wait")
        fleet.reach("a", "Rebooting", "db-budget")
        on_call("rollout", *ending)
        fleet.reach("a", "Ready")
        until(lambda: "Progressing" not in on_call("rollout", "list").stdout)
    fleet.kubectl("delete", "deployment/db", "pdb/db-budget")


def test_an_admin_seals_and_takes_a_deletion_back(fleet, users, tmp_path):
    path = written(tmp_path, fleet.bkenode("new", password="secret"))
    assert "bke:v1:" in users[ADMIN]("seal", "-f", path).stdout
    block_the_drain_of(fleet, "b")
    users[ADMIN].at_home.kubectl("delete", "bn", "b", "--wait=false")
    fleet.reach("b", "Deleting")

    assert ADMIN in users[OPERATE]("undelete", check=False).stderr
    users[ADMIN]("undelete")

    fleet.reach("b", "Ready")


def test_a_namespace_that_is_not_connected_says_so_and_the_pasted_remedy_works(fake_cluster):
    fleet = fake_cluster
    fleet.join("a")
    assert gauge(fleet, "bke_cluster_connected") == 1
    fleet.kubectl("delete", "rolebinding", names.SECRETS_ROLE)
    asked = ("auth", "can-i", "get", "secrets", f"--as={OPERATOR_USER}")
    assert fleet.kubectl(*asked, check=False).stdout.strip() == "no"

    fleet.lab.restart_operator()

    message = fleet.reach_condition("RightsGranted", "MissingRights")["message"]
    assert fleet.reach_condition("WorkersCanJoin", "MissingRights")["message"] == message
    assert gauge(fleet, "bke_cluster_connected") == 0
    fleet.lab.apply(fleet.bkenode("b"))
    fleet.reach("b", "Initializing", f"bke-operator connect {fleet.name}")
    fleet.lab.run(*shlex.split(re.findall("`(kubectl .+?)`", message)[0]))
    fleet.reach("b", "Ready")
    assert "RightsGranted" not in str(fleet.reach_cluster("Ready")["conditions"])
