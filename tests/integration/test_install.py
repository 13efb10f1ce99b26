"""`install` and `uninstall` on a cluster that has no node, so that no Pod ever runs."""

import json
import time
from pathlib import Path

import pytest
import yaml

from bke_operator.api import names
from bke_operator.manifests import Options
from bke_operator.manifests.crds import crds
from bke_operator.manifests.kwok_crds import stage_crd
from bke_operator.manifests.rbac import earlier_rbac
from bke_operator.manifests.webhooks import webhooks
from tests.support import OPERATOR_USER, released, until
from tests.support.helm import helm
from tests.support.invoking import invoke

ROOT = Path(__file__).parents[2]
SYSTEM = names.SYSTEM_NAMESPACE
OURS = f"--selector={names.PART_OF_LABEL}={names.OPERATOR}"
CONFIGURATIONS = "mutatingwebhookconfigurations,validatingwebhookconfigurations"
KINDS = (
    f"crd,{CONFIGURATIONS},clusterrole,clusterrolebinding,role,rolebinding,sa,svc,deploy,pdb,"
    "validatingadmissionpolicies,validatingadmissionpolicybindings"
)


@pytest.fixture(scope="module")
def empty(make_lab):
    return make_lab(operator=False)


@pytest.fixture
def lab(empty):
    def gone():
        """The API server can lose sight of a CRD that is deleted as it is established."""
        empty.kubectl("annotate", "crd", "--all", "--overwrite", f"at={time.time()}", check=False)
        return not empty.get("crds")

    empty.kubectl("delete", "deployments", "--all", "-n", SYSTEM)
    empty.kubectl("delete", f"crd,{CONFIGURATIONS}", "--all", "--wait=false")
    until(gone)
    return empty


def install(lab, *args, **options):
    return invoke(lab, "install", "--image=sandbox.test/operator:1", "--no-wait", *args, **options)


def installed(lab):
    listed = json.loads(lab.kubectl("get", KINDS, "-A", OURS, "-o", "json").stdout)["items"]
    return {(obj["kind"], obj["metadata"]["name"]): obj for obj in listed}


def container(lab):
    return lab.get("deploy", names.OPERATOR, SYSTEM)["spec"]["template"]["spec"]["containers"][0]


def unlabelled(obj, name=None):
    return obj | {"metadata": {"name": name or obj["metadata"]["name"]}}


def test_the_kustomization_is_what_install_applies(make_lab):
    def by_name(text):
        return {(obj["kind"], obj["metadata"]["name"]): obj for obj in yaml.safe_load_all(text)}

    lab = make_lab(operator=False)  # `kubectl apply` would warn of what other tests leave
    printed = invoke(lab, "install", f"--image={Options().image}", "--print").stdout
    assert by_name(lab.kubectl("kustomize", ROOT / "deploy").stdout) == by_name(printed)

    assert "Warning" not in lab.kubectl("apply", "-k", ROOT / "deploy").stderr
    generation = lab.get("deploy", names.OPERATOR, SYSTEM)["metadata"]["generation"]
    invoke(lab, "install", f"--image={Options().image}", "--no-wait")
    assert lab.get("deploy", names.OPERATOR, SYSTEM)["metadata"]["generation"] == generation
    lab.shut_down()


def test_the_proxy_reaches_the_operator_as_text_and_its_login_only_through_a_secret(lab):
    def variables():
        return {each.pop("name"): each for each in container(lab)["env"] if "PROXY" in each["name"]}

    install(lab, "--proxy=http://proxy.example:3128", "--no-proxy=10.0.0.0/8, $(POD_NAME)")
    assert variables() == {
        "HTTP_PROXY": {"value": "http://proxy.example:3128"},
        "HTTPS_PROXY": {"value": "http://proxy.example:3128"},
        "NO_PROXY": {"value": "10.0.0.0/8,$$(POD_NAME)"},
    }
    install(lab, "--proxy-secret=proxy")
    secret = {"valueFrom": {"secretKeyRef": {"name": "proxy", "key": "url"}}}
    exceptions = {"NO_PROXY": {"value": "10.0.0.0/8,$$(POD_NAME)"}}

    refusal = install(lab, "--proxy=http://me:s3cret@proxy.example", check=False).stderr
    assert "--proxy-secret" in refusal and "s3cret" not in refusal
    assert "http://HOST:PORT" in install(lab, "--proxy=proxy.example:3128", check=False).stderr
    assert variables() == {"HTTP_PROXY": secret, "HTTPS_PROXY": secret, **exceptions}
    install(lab, "--proxy-secret=", "--no-proxy=")
    assert not variables()


def test_installing_again_changes_nothing(lab):
    def versions():
        return {
            key: obj["metadata"].get("generation") or obj["metadata"]["resourceVersion"]
            for key, obj in installed(lab).items()
        }

    install(lab, "--test-mode")
    before = versions()
    install(lab, "--test-mode")

    assert versions() == before


def test_an_upgrade_keeps_the_ca_bundle_and_turns_off_only_what_is_named(lab):
    install(lab, "--test-mode", "--bundle-claim=files", "--migrate-bke-passwords")
    trust = [{"op": "add", "path": "/webhooks/0/clientConfig/caBundle", "value": "Y2E="}]
    hooks = ("mutatingwebhookconfiguration", names.OPERATOR)
    lab.kubectl("patch", *hooks, "--type=json", "-p", json.dumps(trust))
    assert {"--test-mode", "--bundle=/bundle"} < set(container(lab)["args"])

    upgrade = install(lab, "--image=sandbox.test/operator:2", "--no-test-mode", "--bundle-claim=")

    assert container(lab)["image"] == "sandbox.test/operator:2"
    assert lab.get(*hooks)["webhooks"][0]["clientConfig"]["caBundle"] == "Y2E="
    assert container(lab)["args"][4:] == ["--migrate-bke-passwords"]
    assert "Kept as before: --migrate-bke-passwords\n" in upgrade.stdout
    assert [key for key in installed(lab) if key[1] == names.SIMULATOR] == []


@pytest.mark.parametrize(
    "flags",
    [
        "--test-mode --pull-secret=pull --autoscale=a/b --autoscaler-image=ca:1 --bundle-in-image "
        "--migrate-bke-passwords -vv --log-format=json --proxy=http://p$(X):1 --no-proxy=$(Y)",
        "--test-mode --kwok-image=kwok:1 --bundle-host-path=/srv/bundle --proxy-secret=proxy -v",
    ],
)
def test_a_new_image_alone_changes_nothing_else(lab, flags):
    def specs():
        found = installed(lab).items()
        return json.dumps([(key, obj.get("spec")) for key, obj in sorted(found)], indent=1)

    install(lab, *flags.split())
    theirs = {"spec": {"template": {"spec": {"imagePullSecrets": [{"name": "theirs"}]}}}}
    if "--pull-secret" in flags:
        lab.kubectl("patch", "deploy", names.OPERATOR, "-n", SYSTEM, "-p", json.dumps(theirs))
    before = specs()

    install(lab, "--image=sandbox.test/operator:2")

    assert specs() == before.replace("operator:1", "operator:2")


def test_an_option_that_is_turned_off_takes_along_what_needs_it(lab):
    install(lab, "--autoscale=a/b", "--autoscaler-image=ca:1", "--bundle-claim=files", "-v")

    install(lab, "--autoscale=", "--bundle-in-image", "--no-verbose")

    assert container(lab)["args"][4:] == ["--bundle=/bundle"]
    assert "/bundle" not in json.dumps(container(lab)["volumeMounts"])
    assert not lab.get("deploy", names.AUTOSCALER, SYSTEM)
    assert "needs --autoscale" in install(lab, "--autoscaler-image=ca:1", check=False).stderr


def test_it_takes_the_webhooks_over_from_an_operator_that_ran_outside(lab):
    lab.apply(*webhooks("https://127.0.0.1:1"))

    install(lab)

    hooks = [hook for found in lab.get(CONFIGURATIONS) for hook in found["webhooks"]]
    assert [list(hook["clientConfig"]) for hook in hooks] == [["service"]] * 11


def test_its_pods_are_restricted_and_a_wait_says_why_they_do_not_run(lab):
    waited = install(lab, "--wait", "--timeout=3", check=False)

    assert waited.returncode == 1
    assert "Unschedulable: no nodes available" in waited.stderr  # so Pod Security let them in
    labels = lab.get("namespace", SYSTEM)["metadata"]["labels"]
    assert labels["pod-security.kubernetes.io/enforce"] == "restricted"


def test_a_bundle_on_the_nodes_is_mounted_read_only_and_its_pods_are_let_in(lab):
    install(lab, "--bundle-host-path=/srv/bundle")

    assert {"name": "bundle", "mountPath": "/bundle", "readOnly": True} in container(lab)[
        "volumeMounts"
    ]
    until(lambda: "/srv/bundle" in json.dumps(lab.get("pods", namespace=SYSTEM)))


@pytest.mark.parametrize(
    "action",
    [
        "create pods -A",
        "get nodes",
        "list secrets -A",
        "get secrets -n kube-system",
        "delete bkeclusters -A",
        "create secrets -n kube-system",
        f"update secrets/other -n {SYSTEM}",
        f"delete secrets/{names.KEY_SECRET} -n {SYSTEM}",
        "patch mutatingwebhookconfigurations/other",
        "update leases -n kube-system",
    ],
)
def test_the_operator_may_not(empty, action):
    if not empty.get("clusterrolebinding", f"{names.OPERATOR}-controller"):
        install(empty)

    answer = empty.kubectl("auth", "can-i", *action.split(), f"--as={OPERATOR_USER}", check=False)

    assert answer.stdout.strip() == "no"


@pytest.mark.parametrize("tool", ["install", "kustomize", "helm"])
def test_an_upgrade_keeps_the_right_to_all_secrets_until_an_admin_takes_it(lab, tool, tmp_path):
    def reads_all():
        asked = ("auth", "can-i", "list", "secrets", "-A", f"--as={OPERATOR_USER}")
        return lab.kubectl(*asked, check=False).stdout.strip() == "yes"

    def upgrade():
        if tool == "kustomize":
            return lab.kubectl("apply", "-k", ROOT / "deploy")
        return install(lab) if tool == "install" else lab.run(*helm("upgrade", "--reuse-values"))

    source = released.checkout(released.THIRD, tmp_path)
    invoke(lab, "uninstall")
    if tool == "helm":
        chart = source / "charts" / names.OPERATOR
        lab.run(*helm("install", "--create-namespace", chart=chart))
    else:
        lab.kubectl("apply", "-k", source / "deploy")

    done = upgrade()

    assert reads_all()
    remedy = f"kubectl delete clusterrolebinding,clusterrole {names.OPERATOR}"
    assert tool == "kustomize" or remedy in done.stdout + done.stderr
    assert container(lab)["resources"]["limits"] == {"memory": "1Gi"}
    lab.run(*remedy.split())
    done = upgrade()
    assert not reads_all() and remedy not in done.stdout + done.stderr
    if tool == "helm":
        lab.run(*helm("uninstall"))


def test_bkes_own_crds_are_taken_over_only_on_request_and_once_its_webhooks_are_gone(lab):
    lab.apply(*map(unlabelled, crds()))
    master = {"metadata": {"name": "m"}, "spec": {"ip": "192.0.2.1", "role": ["master"]}}
    master |= {"apiVersion": names.API_VERSION, "kind": "BKENode"}
    until(lambda: lab.apply(master, check=False).returncode == 0)
    lab.apply(unlabelled(webhooks("https://127.0.0.1:1")[0], "bke-own"))

    assert "--take-over" in install(lab, check=False).stderr
    remedy = "kubectl delete mutatingwebhookconfigurations/bke-own"
    assert remedy in install(lab, "--take-over", check=False).stderr
    assert [found["metadata"]["name"] for found in lab.get(CONFIGURATIONS)] == ["bke-own"]

    lab.run(*remedy.split())
    install(lab, "--take-over")
    install(lab)
    assert lab.get("bn", "m")["spec"] == master["spec"]


def test_kwoks_own_stage_crd_is_neither_replaced_nor_removed(lab):
    lab.apply(stage_crd())

    install(lab, "--test-mode")
    invoke(lab, "uninstall")

    assert "labels" not in lab.get("crd", stage_crd()["metadata"]["name"])["metadata"]


def test_uninstall_refuses_while_a_node_exists(lab):
    install(lab)
    lab.kubectl("delete", CONFIGURATIONS, "--all")  # nobody would answer them
    node = {"metadata": {"name": "w1"}, "spec": {"ip": "192.0.2.1"}}
    node |= {"apiVersion": names.API_VERSION, "kind": "BKENode"}
    until(lambda: lab.apply(node, check=False).returncode == 0)
    before = installed(lab).keys()

    refusal = invoke(lab, "uninstall", check=False)

    assert refusal.returncode == 1
    assert "default/w1" in refusal.stderr
    assert installed(lab).keys() == before


def test_uninstall_leaves_only_the_key_and_purge_takes_that_too(lab):
    install(lab, "--test-mode")
    lab.kubectl("delete", CONFIGURATIONS, "--all")
    until(lambda: invoke(lab, "connect", "prod", "--no-wait", check=False).returncode == 0)
    install(lab, "--test-mode")
    lab.apply(*earlier_rbac())
    lab.kubectl("create", "secret", "generic", names.KEY_SECRET, "-n", SYSTEM)

    assert f"Kept Secret {SYSTEM}/{names.KEY_SECRET}" in invoke(lab, "uninstall").stdout
    assert installed(lab) == {}
    assert [secret["metadata"]["name"] for secret in lab.get("secrets")] == [names.KEY_SECRET]

    invoke(lab, "uninstall", "--purge")
    until(lambda: not lab.get("secrets"))
