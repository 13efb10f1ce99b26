"""`connect`, and the survey behind WorkersCanJoin, against two real clusters."""

import json

import pytest
import yaml

from bke_operator.api import names
from bke_operator.api.base import Key
from bke_operator.kube.client import ApiError, Client
from bke_operator.kube.login import from_secret
from bke_operator.kube.resources import SECRETS
from bke_operator.workload.cluster_info import DIRECT_BINDING, read_cluster_info
from bke_operator.workload.kubeconfig import Kubeconfig
from bke_operator.workload.tokens import SECRET_TYPE, Tokens
from tests.support import until
from tests.support.invoking import invoke
from tests.support.workers import tokens

CONFIGURATIONS = "mutatingwebhookconfigurations,validatingwebhookconfigurations"


@pytest.fixture(scope="module")
def lab(make_lab):
    """Installed for real hosts, and without the webhooks, since no operator runs."""
    lab = make_lab(operator=False)
    lab.install()
    lab.kubectl("delete", CONFIGURATIONS, "--all")
    return lab


@pytest.fixture(scope="module")
def workload(lab):
    second = lab.second_cluster()
    connect(lab, "far", "--workload-kubeconfig", second.kubeconfig)
    return second


def connect(lab, *args, **options):
    return invoke(lab, "connect", "--no-wait", *args, **options)


def stored(lab, name):
    return Kubeconfig.of(lab.get("secret", f"{name}-kubeconfig", name))


def kubeconfig(lab, name):
    return stored(lab, name).text


async def surveyed(lab, name):
    async with Client(from_secret(kubeconfig(lab, name))) as client:
        return await read_cluster_info(client)


async def test_it_stores_a_token_for_the_other_cluster_and_none_of_the_admins_keys(lab, workload):
    found = await surveyed(lab, "far")

    assert found.uid == workload.get("namespace", "kube-system")["metadata"]["uid"]
    assert (found.endpoint, found.missing) == (workload.endpoint, ())
    assert found.ca_pem == (workload.cluster.folder / "ca.crt").read_text()
    assert found.kubelet_config["kind"] == "KubeletConfiguration"
    assert found.cluster_config["kubernetesVersion"] == found.version
    assert list(yaml.safe_load(kubeconfig(lab, "far"))["users"][0]["user"]) == ["token"]
    settings = lab.get("bc", "far", "far")["spec"]["clusterConfig"]["cluster"]
    assert settings == {"kubernetesVersion": found.version}


def test_the_account_reads_no_secret_and_creates_nodes_only_on_request(lab, workload, tmp_path):
    (path := tmp_path / "kubeconfig").write_bytes(kubeconfig(lab, "far"))

    def may(action):
        can_i = ("auth", "can-i", f"--kubeconfig={path}", *action.split())
        return lab.kubectl(*can_i, check=False).stdout.strip() == "yes"

    assert may("create secrets -n kube-system")
    forbidden = ("get secrets -n kube-system", "list secrets -A", "create pods", "create nodes")
    assert not any(map(may, forbidden))

    connect(lab, "far", "--workload-kubeconfig", workload.kubeconfig, "--fake-nodes")
    until(lambda: may("create nodes"))


async def test_the_account_makes_and_revokes_its_own_tokens_and_no_other_secret(lab, workload):
    def secret(name, kind="Opaque", **fields):
        metadata = {"name": name, "namespace": "kube-system", "labels": {names.OWNER_LABEL: "1"}}
        metadata["annotations"] = {"kubernetes.io/service-account.name": "default"}
        return {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "type": kind, **fields}

    connect(lab, "far", "--workload-kubeconfig", workload.kubeconfig, "--join-method=Direct")
    theirs = secret("bootstrap-token-theirs", SECRET_TYPE)
    del theirs["metadata"]["labels"]
    workload.create(theirs, secret("cloud-login"))
    user = "--as=system:serviceaccount:kube-system:bke-operator-workload"
    trial = ("create", "secret", "generic", "x", "-n=kube-system", "--dry-run=server", user)
    until(lambda: "denied request" in workload.kubectl(*trial, check=False).stderr)
    of_an_account = "kubernetes.io/service-account-token"
    async with Client(from_secret(kubeconfig(lab, "far"))) as client:
        for refused in (
            secret("other", of_an_account),
            secret("bootstrap-token-abcdef", of_an_account),
            secret("bootstrap-token-abcdef", stringData={"key": "value"}),
            secret("other"),
        ):
            with pytest.raises(ApiError, match="only bootstrap tokens"):
                await client.create(refused)
        for name in ("bootstrap-token-theirs", "cloud-login"):
            with pytest.raises(ApiError, match="denied request"):
                await client.delete(SECRETS, Key("kube-system", name))

        own = Tokens(client, names.digest("a worker"))
        await own.issue()
        await own.issue_direct()
        await own.revoke()
        await own.revoke_kube_proxy()
    workload.kubectl("delete", "secret", "-n=kube-system", "bootstrap-token-theirs", "cloud-login")
    assert not tokens(workload)
    lab.kubectl("patch", "bc", "far", "-n=far", "--type=merge", '-p={"spec":{"joinMethod":null}}')
    workload.kubectl("delete", "rolebinding", "-n=kube-system", DIRECT_BINDING.name)


def test_connecting_again_changes_only_the_token_and_starts_no_upgrade(lab):
    connect(lab, "near", "--server=https://api.example.test", "--token-hours=48")
    older = {"spec": {"clusterConfig": {"cluster": {"kubernetesVersion": "v1.33.0"}}}}
    lab.kubectl("patch", "bc", "near", "-n", "near", "--type=merge", "-p", json.dumps(older))
    cluster, before = lab.get("bc", "near", "near"), stored(lab, "near")

    connect(lab, "near")

    after = stored(lab, "near")
    assert (after.route, after.lifetime) == (before.route, 48 * 3600)
    assert lab.get("bc", "near", "near") == cluster
    assert f"at https://{lab.endpoint}" in connect(lab, "near", "--server=").stdout


def test_a_token_lasts_90_days_and_a_month_old_backup_of_it_still_works(lab, workload):
    token, day = stored(lab, "far"), 24 * 3600
    issued, expiry = token.payload["iat"], token.payload["exp"]

    assert expiry - issued == 90 * day
    assert token.is_due(expiry - 40 * day) and not token.is_due(issued + day)
    assert not workload.get("secret", "bke-operator-workload", "kube-system")


async def test_a_lasting_token_of_the_release_works_until_connect_replaces_it(lab):
    connect(lab, "lasting", "--token-hours=0")
    connect(lab, "lasting")
    assert "exp" not in stored(lab, "lasting").payload, "a choice stays"

    as_released = ("secret/lasting-kubeconfig", "--overwrite", f"{names.TOKEN_SECONDS}=0")
    lab.kubectl("annotate", "-n", "lasting", *as_released)
    assert not stored(lab, "lasting").is_due(float("inf"))
    assert (await surveyed(lab, "lasting")).missing == ()

    assert "delete secret bke-operator-workload" in connect(lab, "lasting").stderr
    assert stored(lab, "lasting").lifetime == 90 * 24 * 3600


def test_forgetting_the_workload_kubeconfig_does_not_lead_a_cluster_elsewhere(lab, workload):
    before = kubeconfig(lab, "far")

    refusal = connect(lab, "far", check=False)

    assert "is for another cluster" in refusal.stderr
    assert kubeconfig(lab, "far") == before


async def test_deleting_the_account_revokes_its_tokens_and_connecting_again_makes_another(
    lab, workload
):
    old = kubeconfig(lab, "far")
    workload.kubectl("delete", "serviceaccount", "bke-operator-workload", "-n", "kube-system")

    connect(lab, "far", "--workload-kubeconfig", workload.kubeconfig)

    assert kubeconfig(lab, "far") != old
    assert (await surveyed(lab, "far")).missing == ()


def test_a_kubeconfig_that_another_controller_owns_is_kept(lab):
    lab.kubectl("create", "namespace", "owned")
    uid = lab.get("namespace", "owned")["metadata"]["uid"]
    owner = {"apiVersion": "v1", "kind": "Namespace", "name": "owned", "uid": uid}
    metadata = {"name": "owned-kubeconfig", "namespace": "owned", "ownerReferences": [owner]}
    content = {"stringData": {"value": lab.kubeconfig.read_text()}}
    lab.apply({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, **content})

    assert "through its present kubeconfig" in connect(lab, "owned").stdout
    assert kubeconfig(lab, "owned") == lab.kubeconfig.read_bytes()


def test_it_says_so_when_no_operator_is_installed_or_none_answers(lab, workload):
    assert "run `bke-operator install`" in connect(workload, "x", check=False).stderr
    assert "is silent" in invoke(lab, "connect", "near", "--timeout=0", check=False).stderr


def test_print_workers_offers_the_real_workers_that_have_no_bkenode(lab):
    def node(name, *addresses, **metadata):
        status = {"addresses": [{"type": "InternalIP", "address": ip} for ip in addresses]}
        metadata["name"] = name
        return {"apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": status}

    connect(lab, "near")
    lab.apply(
        node("worker", "2001:db8::1", "192.0.2.1", labels={"rack": "7", "kubernetes.io/os": "x"}),
        node("master", "192.0.2.2", labels={names.CONTROL_PLANE_LABELS[0]: ""}),
        node("fake", "192.0.2.3", annotations={names.KWOK_NODE: "fake"}),
        node("ipv6-only", "2001:db8::4"),
    )

    printed = connect(lab, "near", "--print-workers")
    lab.kubectl("apply", "-f", "-", stdin=printed.stdout)

    (adopting,) = lab.get("bn", namespace="near")
    assert adopting["spec"] == {
        "ip": "192.0.2.1",
        "hostname": "worker",
        "adopt": True,
        "labels": [{"key": "rack", "value": "7"}],
        "credentialsSecretRef": {"name": "near-ssh"},
    }
    assert "ipv6-only is left out" in printed.stderr
    assert connect(lab, "near", "--print-workers").stdout == ""


async def test_each_missing_part_is_named_with_the_command_that_supplies_it(lab, workload):
    workload.kubectl("delete", "configmap", "cluster-info", "-n", "kube-public")
    workload.kubectl("delete", "configmap", "kubelet-config", "-n", "kube-system")
    workload.kubectl("delete", "clusterrolebinding", "kubeadm:kubelet-bootstrap")
    unusable = json.dumps({"data": {"ClusterConfiguration": "made: by hand"}})
    workload.kubectl("patch", "configmap", "kubeadm-config", "-n", "kube-system", "-p", unusable)

    found = await surveyed(lab, "far")
    refusal = invoke(
        lab, "connect", "far", "--workload-kubeconfig", workload.kubeconfig, check=False
    )

    expected = [
        ("cluster-info is missing", "bootstrap-token"),
        ("RBAC lacks kubeadm:kubelet-bootstrap:", "bootstrap-token"),
        ("kubeadm-config has no usable", "upload-config kubeadm"),
        ("kubelet-config is missing", "upload-config kubelet"),
    ]
    for sentence, (what, phase) in zip(found.missing, expected, strict=True):
        assert what in sentence
        assert f"`kubeadm init phase {phase}`" in sentence
        assert sentence in refusal.stderr
    assert refusal.returncode == 1
    assert (found.endpoint, found.ca_pem) == (workload.endpoint, "")

    workload.cluster.upgrade()  # which runs those phases
    assert (await surveyed(lab, "far")).missing == ()


async def test_a_cluster_that_does_not_answer_is_an_error_and_not_a_finding(lab, workload):
    with lab.restoring_processes():
        workload.stop_apiserver()
        with pytest.raises(ApiError, match="does not answer"):
            await surveyed(lab, "far")
