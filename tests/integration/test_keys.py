"""What concerns a whole installation: BKE's stored objects, the key Secret and its rotation."""

import base64
import json
import subprocess
import sys

import pytest

from bke_operator.admin import rotate
from bke_operator.api import names, sealing
from bke_operator.api.base import Key
from bke_operator.api.errors import Error
from bke_operator.cli.rotate_key import rotate_key
from bke_operator.kube.resources import BKE_NODES, MUTATING_WEBHOOKS, SECRETS
from bke_operator.management.keys import BKE_KEY_SECRET, KEY_SECRET, key_secret
from bke_operator.manifests.crds import crds
from bke_operator.manifests.rbac import operator_rbac
from tests.support import OPERATOR_USER, until
from tests.support.admitting import LAST_APPLIED, Api, as_bke_stores, changed
from tests.support.workers import Fleet

BKE_KEY = bytes(range(32))
OFMK = as_bke_stores("from BKE", BKE_KEY)
FLEET = Fleet(None, "default")  # for its manifests: the nodes wait for a BKECluster
MASTER = FLEET.bkenode("master", role=["master/node", "etcd"], password=OFMK, etcd={"a": "b"})
WORKER = FLEET.bkenode("worker", password=OFMK, labels=[{"key": "not valid"}])
UNENCRYPTED = FLEET.bkenode("unencrypted", password="from BKE")


@pytest.fixture(scope="module")
def lab(make_lab):
    """A cluster in which BKE has stored nodes before this operator's first start."""
    lab = make_lab(operator=False)
    lab.create(*crds())
    until(lambda: lab.apply(MASTER, UNENCRYPTED, check=False).returncode == 0)
    send(lab, WORKER, "apply", "--server-side")
    lab.start_operator()
    return lab


@pytest.fixture(scope="module")
def api(lab):
    with Api.of(lab) as made:
        yield made


@pytest.fixture
def nodes(api):
    """Makes BKENodes with sealed passwords, which go when the test ends."""
    made = []

    def make(count=1):
        made.extend(FLEET.bkenode(f"n{len(made)}", password="pw") for _ in range(count))
        return made[-count:]

    yield make
    remove(api, made)


def remove(api, objects):
    for obj in objects:
        api.delete(obj)
    for obj in objects:
        until(lambda obj=obj: not api.get(obj))


def send(lab, obj, *command):
    return lab.kubectl(*command, "-f-", stdin=json.dumps(obj))


def key_ids(api):
    stored = api.run(api.client.items(BKE_NODES))
    return {sealing.key_id(obj["spec"].get("password", "")) for obj in stored} - {""}


def keeps_its_ip_and_its_faults_block_no_update(api):
    until(lambda: names.FINALIZER in api.get(WORKER)["metadata"].get("finalizers", ()))

    assert "default/master" in api.denial(FLEET.bkenode("rival", ip=MASTER["spec"]["ip"]))
    assert api.patch(WORKER, metadata={"annotations": {"note": "x"}})["spec"]["password"] == OFMK
    assert "OFMK" in api.denial(WORKER, spec={"port": "2222"})
    assert "only shown here" in api.denial(MASTER, spec={"username": "other"})
    assert "is immutable" in api.denial(MASTER, spec={"role": ["node"]})


def test_what_bke_stored_is_kept_and_its_passwords_need_the_flag_and_bkes_key(lab, api):
    keeps_its_ip_and_its_faults_block_no_update(api)
    incoming = FLEET.bkenode("incoming", password=OFMK)
    namespace, text = BKE_KEY_SECRET.namespace, base64.b64encode(BKE_KEY).decode()
    lab.kubectl("create", "namespace", namespace)
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": BKE_KEY_SECRET._asdict()}
    api.create(secret | {"stringData": {"encryption-key": text}})
    master = api.get(MASTER)
    assert "while the operator runs with --migrate-bke-passwords" in api.denial(incoming)
    assert api.sealed(WORKER) == OFMK

    lab.restart_operator(args=["--migrate-bke-passwords"])

    assert "while the operator may read Secret" in api.denial(incoming)
    rights = operator_rbac(migrate_bke_passwords=True)
    lab.cluster.submit("apply", "--server-side", objects=rights)
    lab.restart_operator()  # as `install` does both

    assert api.opened(api.try_out(incoming)) == "from BKE"
    for stored in (WORKER, UNENCRYPTED):
        until(lambda stored=stored: sealing.looks_sealed(api.sealed(stored)))
        assert api.opened(api.get(stored)) == "from BKE"
        assert "from BKE" not in json.dumps(api.get(stored)) + lab.operator_log()
    migrated = api.sealed(WORKER)
    again = ("apply", "--server-side", "-f-")
    until(lambda: lab.kubectl(*again, stdin=json.dumps(WORKER), check=False).returncode == 0)
    assert api.sealed(WORKER) == migrated
    assert "is damaged or has another key" in api.denial(changed(incoming, password=OFMK[:-4]))
    api.delete(secret)
    assert f"while BKE's key is in Secret {BKE_KEY_SECRET}" in api.denial(incoming)

    assert api.get(MASTER) == master
    assert "status" not in master and "finalizers" not in master["metadata"]
    remove(api, [WORKER, UNENCRYPTED])


def test_a_rotation_changes_only_the_key_and_no_apply_undoes_it(lab, api, nodes):
    by_client, by_server = nodes(2)
    send(lab, by_client, "apply")
    send(lab, by_server, "apply", "--server-side")
    before, old = [api.sealed(by_client), api.sealed(by_server)], api.keyring()

    assert "Passwords sealed again:" in lab.cli("rotate-key").stdout

    new, after = api.keyring(), [api.sealed(by_client), api.sealed(by_server)]
    assert new.keys.keys() == {*old.keys, new.primary} and key_ids(api) == {new.primary}
    assert new.primary != old.primary
    assert list(map(sealing.serial, after)) == list(map(sealing.serial, before))
    assert after[0] in api.get(by_client)["metadata"]["annotations"][LAST_APPLIED]
    send(lab, by_server, "apply", "--server-side")
    send(lab, by_client, "apply")
    send(lab, changed(by_client, password=before[0]), "apply")
    assert [api.sealed(by_client), api.sealed(by_server)] == after

    remove(api, [by_client])
    restored = api.create(changed(by_client, password=before[0]))
    assert (api.opened(restored), key_ids(api)) == ("pw", {new.primary})


def test_a_rotation_can_be_killed_and_run_again(lab, api, nodes):
    made = nodes(40)
    assert api.race(made)[1] == []
    old = api.keyring().primary

    command = (sys.executable, "-m", "bke_operator", "rotate-key")
    with lab.popen(*command, stdout=subprocess.PIPE) as rotation:
        assert "seals from now on" in rotation.stdout.readline()
        until(lambda: key_ids(api) != {old})
        rotation.kill()

    assert {api.opened(api.get(node)) for node in made} == {"pw"}
    assert old in lab.cli("rotate-key", "--prune", "--grace=0").stdout.splitlines()[-1]
    assert key_ids(api) == api.keyring().keys.keys()
    assert {api.opened(api.get(node)) for node in made} == {"pw"}


def test_pruning_first_reseals_a_request_that_was_in_flight(lab, api, nodes, monkeypatch):
    (node,) = nodes()
    late = {"spec": {"password": api.create(node)["spec"]["password"]}}
    landed = []

    def land_during_the_wait(line):
        if line.startswith("Waiting"):  # as the operator, since it has passed admission already
            patch = ("patch", "bn", "n0", "-ndefault", "--type=merge", "-p", json.dumps(late))
            landed.append(lab.kubectl(*patch, f"--as={OPERATOR_USER}"))

    monkeypatch.setattr("typer.echo", land_during_the_wait)
    rotate_key(prune=True, grace=0, kubeconfig=str(lab.kubeconfig))

    assert landed and len(api.keyring().keys) == 1
    assert api.opened(api.get(node)) == "pw"


def test_a_rotation_that_is_overtaken_drops_no_key(api):
    first = api.run(rotate.add_key(api.client))
    second = api.run(rotate.add_key(api.client))

    with pytest.raises(Error, match="another rotation"):
        api.run(rotate.drop_keys(api.client, first, set()))
    assert api.keyring() == second


def test_a_missing_key_is_an_error_until_it_is_restored_or_given_up(lab, api, nodes):
    stored, new = nodes(2)
    api.create(stored)
    until(lambda: api.get(stored).get("status"))
    backup = key_secret(api.keyring())

    def refused():
        return f"key Secret {KEY_SECRET} is missing" in api.denial(new, dry_run=True)

    api.delete(backup)
    until(refused)
    lab.restart_operator(wait=False)
    until(refused)
    assert api.run(api.client.get(SECRETS, KEY_SECRET)) is None
    assert "--lost" in lab.cli("rotate-key", check=False).stderr
    assert api.denial(stored, spec={"deletionPolicy": "Retain"}) == ""

    api.create(backup)
    assert api.opened(api.try_out(new)) == "pw"

    api.delete(backup)
    until(refused)
    anew = lab.cli("rotate-key", "--lost", check=False)
    assert anew.returncode == 1 and "default/n0: the password is sealed with key" in anew.stderr
    assert api.opened(api.patch(stored, spec={"password": "pw"})) == "pw"


def test_a_password_that_the_mutating_webhook_missed_is_not_stored(api, nodes):
    (node,) = nodes()

    def select(labels):
        patch = [{"op": "add", "path": "/webhooks/0/objectSelector", "value": labels}]
        api.run(api.client.patch(MUTATING_WEBHOOKS, Key("", names.OPERATOR), patch))

    select({"matchLabels": {"on": "nothing"}})
    try:
        until(lambda: "has not been sealed" in api.denial(node, dry_run=True))
    finally:
        select({})
        until(lambda: api.denial(node, dry_run=True) == "")


def test_with_the_operator_down_creates_fail_and_a_node_can_still_go(lab, api, nodes):
    stored, new = nodes(2)
    api.create(stored)
    lab.stop_operator()
    try:
        assert "failed calling webhook" in api.denial(new)
        stopped = lab.cli("rotate-key", check=False)
        assert stopped.returncode == 1 and "Every password still opens" in stopped.stderr
        assert api.opened(api.get(stored)) == "pw"

        api.delete(stored)
        api.patch(stored, metadata={"finalizers": None})

        assert api.get(stored) is None
    finally:
        lab.start_operator()
