"""A password is sealed on its way in, is nowhere afterwards, and goes only where it was meant."""

import base64
import json
import secrets

import pytest
import yaml

from bke_operator.api import names, sealing
from bke_operator.api.cluster import ClusterSpec
from bke_operator.api.errors import Failure
from bke_operator.api.node import BKENode
from bke_operator.provisioners.references import read_secrets
from tests.support import until
from tests.support.admitting import LAST_APPLIED, as_bke_stores, changed

BASTION = {"host": "jump.example", "credentialsSecretRef": {"name": "jump"}}
CLIENT, SERVER = "--server-side=false", "--server-side=true"


def send(fleet, obj, *command, check=True):
    return fleet.kubectl(*command, "-f-", stdin=json.dumps(obj), check=check)


def settled(api, node):
    until(lambda: api.get(node).get("status", {}).get("state") == "Ready")
    return api.get(node)


@pytest.mark.parametrize("password", ["x", " a b ", "'\"$&\\<>`", "口令🔑", "bke:", "x" * 1024])
def test_a_password_is_opaque(fleet, api, password):
    assert api.opened(api.try_out(fleet.bkenode("opaque", password=password))) == password


@pytest.mark.parametrize("order", [(CLIENT, SERVER), (SERVER, CLIENT)], ids=["client", "server"])
@pytest.mark.parametrize("loose", [False, True], ids=["clean", "as-typed"])
def test_applying_the_same_file_again_changes_nothing(fleet, api, order, loose):
    spec = {"port": 22, "role": ["Node"], "bastion": BASTION | {"port": 22}} if loose else {}
    node = fleet.bkenode(f"again-{secrets.token_hex(3)}", password="<same & again>", **spec)
    del node["metadata"]["annotations"]
    send(fleet, node, "apply", order[0])
    first = settled(api, node)

    for side in (*order, order[0]):
        send(fleet, node, "apply", side)
        assert send(fleet, node, "diff", side, check=False).stdout == ""
        now = api.get(node)
        assert (now["metadata"]["generation"], now["spec"]) == (1, first["spec"])
        assert "again>" not in json.dumps(now)


def test_a_new_password_is_a_change_with_a_new_serial(fleet, api):
    node = fleet.bkenode("renewed", password="before")
    send(fleet, node, "apply")
    before = api.sealed(node)

    send(fleet, changed(node, password="after"), "apply")

    now = api.get(node)
    assert (api.opened(now), now["metadata"]["generation"]) == ("after", 2)
    assert sealing.serial(now["spec"]["password"]) != sealing.serial(before)


def test_what_kubectl_prints_or_the_original_file_can_be_sent_back(fleet, api):
    node = fleet.bkenode("echo", password="round trip")
    send(fleet, node, "apply")
    first = settled(api, node)
    printed = fleet.kubectl("get", "bn", "echo", "-oyaml").stdout

    fleet.kubectl("apply", "-f-", stdin=printed)
    assert api.get(node)["spec"] == first["spec"]
    replaced = json.loads(send(fleet, node, "replace", "-ojson").stdout)

    assert (replaced["metadata"]["generation"], replaced["spec"]) == (1, first["spec"])
    assert replaced["metadata"]["finalizers"] == [names.FINALIZER]
    del first["metadata"]["annotations"][LAST_APPLIED]
    assert replaced["metadata"]["annotations"].items() >= first["metadata"]["annotations"].items()


def test_a_node_can_move_from_a_password_to_a_secret(fleet, api):
    node = fleet.bkenode("moved", password="inline")
    send(fleet, node, "apply")
    del node["spec"]["password"]

    send(fleet, changed(node, credentialsSecretRef={"name": "login"}), "apply")

    assert "bke:v1" not in json.dumps(api.get(node))


def test_a_canary_is_in_no_object_event_or_log(fake, fleet, api):
    canary = f"canary{secrets.token_hex(8)}"
    nodes = [fleet.bkenode(f"canary-{n}", password=canary) for n in range(4)]
    nodes[3]["metadata"]["annotations"] = {
        names.FAIL_IN: "Initializing",
        "example.com/json-copy": json.dumps(nodes[3]),
        "example.com/yaml-copy": yaml.safe_dump(nodes[3]),
    }
    send(fleet, nodes[0], "apply", CLIENT)
    send(fleet, nodes[0], "apply", SERVER)
    send(fleet, nodes[1], "apply", SERVER)
    send(fleet, nodes[2], "create", "--save-config")
    send(fleet, nodes[3], "apply")
    change = json.dumps({"spec": {"password": f"{canary}-2"}})
    fleet.kubectl("patch", "bn", "canary-2", "--type=merge", "--record", "-p", change)
    bad = [{"port": 0}, {"ip": None}, {"labels": "x"}, {"ip": nodes[0]["spec"]["ip"]}]
    bad += [{"password": p} for p in ([canary], f"bke:v1:{canary}", f"{canary}\n", canary * 99)]
    said = [api.denial(changed(fleet.bkenode("denied", password=canary), **spec)) for spec in bad]
    said.append(api.denial(nodes[0], spec={"password": canary, "hostname": "other"}))
    assert all(said)
    fleet.reach("canary-3", "InitFailed")
    settled(api, nodes[2])
    fleet.delete("canary-1")

    kinds = fake.kubectl("api-resources", "--verbs=list", "-oname").stdout.split()
    dump = fake.kubectl("get", ",".join(kinds), "-A", "-ojson", "--show-managed-fields").stdout
    held = [s.get("data", {}) for s in json.loads(dump)["items"] if s["kind"] == "Secret"]
    decoded = [str(base64.b64decode(value)) for data in held for value in data.values()]
    logs = [fake.operator_log(), fake.metrics(), *map(fake.log, ("simulator", "kube-apiserver"))]

    assert "canary-3" in dump and f"{fleet.name}/bkenodes/canary-3" in logs[0]
    lines = (line for text in (*said, dump, *decoded, *logs) for line in text.splitlines())
    assert [line for line in lines if canary in line] == []


@pytest.mark.parametrize(
    "aim",
    [
        {"ip": "192.0.2.77"},
        {"port": "2222"},
        {"username": "other"},
        {"bastion": None},
        {"bastion": BASTION | {"host": "other.example"}},
        {"bastion": BASTION | {"port": "2222"}},
        {"bastion": BASTION | {"username": "other"}},
        {"metadata": {"namespace": "default"}},
    ],
    ids=json.dumps,
)
def test_a_sealed_value_aimed_elsewhere_is_denied(fleet, api, aim):
    node = fleet.bkenode("aimed", password="pw", bastion=BASTION)
    node = changed(node, password=api.try_out(node)["spec"]["password"])
    assert api.try_out(node)["spec"]["password"] == node["spec"]["password"]

    denial = api.denial(changed(node, **aim))

    assert "sealed for another namespace, IP, port, username or bastion" in denial


def test_moving_a_stored_node_to_another_port_needs_the_password_again(fleet, api):
    node = api.create(fleet.bkenode("ported", password="pw"))

    assert "give the password itself again" in api.denial(node, spec={"port": "2222"})
    assert api.opened(api.patch(node, spec={"port": "2222", "password": "pw"})) == "pw"


@pytest.mark.parametrize(
    ("password", "saying"),
    [
        ("bke:v1:my own", "starts like a sealed value"),
        (" bke:v1:00000000:00000000:" + "A" * 40, "starts like a sealed value"),
        ("bke:v2:later", "from a later release"),
        ("bke:v1:00000000:00000000:" + "A" * 40, "key 00000000"),
        (as_bke_stores("pw", bytes(32)), "--migrate-bke-passwords"),
        (as_bke_stores("pw", bytes(32))[:-3], "OFMK"),
    ],
    ids=range(6),
)
def test_what_only_looks_encrypted_is_never_taken_for_the_password(fleet, api, password, saying):
    denial = api.denial(fleet.bkenode("lookalike", password=password))

    assert saying in denial and "credentialsSecretRef" in denial


def test_only_a_labelled_secret_of_the_nodes_namespace_is_read(fleet, api):
    def read(namespace):
        node = fleet.bkenode("locked", credentialsSecretRef={"name": "login"})
        node = BKENode.model_validate(changed(node, {"namespace": namespace}))
        return api.run(read_secrets(api.client, node, ClusterSpec()))

    secret = api.create(fleet.object("Secret", "login", stringData={"password": " pw\n"}))
    for value in (None, "false"):
        api.patch(secret, metadata={"labels": {names.CREDENTIALS_LABEL: value}})
        with pytest.raises(Failure, match=f"kubectl label secret -n {fleet.name} login"):
            read(fleet.name)

    api.patch(secret, metadata={"labels": {names.CREDENTIALS_LABEL: "true"}})

    assert read(fleet.name) == {"login": {"password": " pw"}}
    with pytest.raises(Failure, match="Secret default/login is missing"):
        read("default")


def test_a_kubeconfig_secret_may_hold_only_inline_data_and_https(fake_cluster, api, tmp_path):
    fleet, ran = fake_cluster, tmp_path / "ran"
    secret = api.get(fleet.object("Secret", names.kubeconfig_secret(fleet.name)))
    cluster = fleet.object("BKECluster", fleet.name, names.API_VERSION)
    plug_in = {"command": "touch", "args": [str(ran)]}

    def refusal():
        conditions = api.get(cluster).get("status", {}).get("conditions", ())
        return "".join(c["message"] for c in conditions if c["reason"] == "NoKubeconfig")

    for part, entry, saying in (
        ("user", {"exec": plug_in}, "it uses exec"),
        ("user", {"auth-provider": {"name": "oidc"}}, "it uses auth-provider"),
        ("user", {"tokenFile": str(tmp_path / "token")}, "it uses tokenFile"),
        ("user", {"client-key": str(tmp_path / "key")}, "it uses client-key"),
        ("cluster", {"certificate-authority": str(tmp_path)}, "it uses certificate-authority"),
        ("cluster", {"insecure-skip-tls-verify": True}, "it uses insecure-skip-tls-verify"),
        ("cluster", {"server": f"http://{fleet.lab.endpoint}"}, "https://"),
    ):
        kubeconfig = yaml.safe_load(base64.b64decode(secret["data"]["value"]))
        kubeconfig[f"{part}s"][0][part] |= entry
        api.patch(secret, stringData={"value": yaml.safe_dump(kubeconfig)})

        until(lambda saying=saying: saying in refusal(), what=saying)
    assert not ran.exists()


def test_a_password_that_yaml_reads_as_a_number_stays_out_of_the_api_servers_log(fake, fleet):
    denied = fake.apply(fleet.bkenode("digits", password=84736251), check=False)
    assert "quote it" in denied.stderr
    assert "84736251" not in fake.log("kube-apiserver") + fake.operator_log()
