"""What `plan -f` takes the objects to be after the files were applied."""

import json

import pytest

from bke_operator.admin.checking.files import Manifest, read
from bke_operator.admin.planning.overlay import Value, overlaid
from bke_operator.api import names
from bke_operator.api.base import Key
from bke_operator.api.errors import Error

NONE = dict.fromkeys(("BKECluster", "BKENode", "BKENodePool", "BKEHostProfile"), ())
LOGIN = {"ip": "192.0.2.1", "role": ["node"], "credentialsSecretRef": {"name": "login"}}


def bke(kind, spec, **metadata):
    metadata |= {"name": "a", "namespace": "ns", "labels": {names.CLUSTER_LABEL: "a"}}
    return {"apiVersion": names.API_VERSION, "kind": kind, "metadata": metadata, "spec": spec}


def after(old, new, only=""):
    return overlaid(NONE | {old["kind"]: [old]}, [Manifest("file:1", new)], only, "default")


def test_a_file_cannot_send_a_workers_credentials_elsewhere():
    elsewhere = {"port": "2222", "hostKey": f"SHA256:{'A' * 43}", "sshAddress": "192.0.2.9"}
    found = after(bke("BKENode", LOGIN), bke("BKENode", LOGIN | elsewhere))
    spec = found.nodes[Key("ns", "a")].spec.dump()
    assert spec == LOGIN
    assert Value("spec.port", "", "2222") in found.changed["BKENode", Key("ns", "a")]


def test_a_field_that_flux_applied_goes_with_its_line_and_an_admins_own_stays():
    applied = {"operation": "Apply", "fieldsV1": {"f:spec": {"f:minWorkers": {}}}}
    old = bke("BKECluster", {"minWorkers": 2, "pause": True}, managedFields=[applied])
    assert list(*after(old, bke("BKECluster", {})).changed.values()) == [
        Value("spec.minWorkers", "2", "")
    ]


def test_a_login_in_a_stored_url_is_not_shown():
    old = bke("BKECluster", {"proxy": {"https": "http://u:c4n4ry@proxy"}})
    [[value]] = after(old, bke("BKECluster", {"proxy": {"https": "http://proxy"}})).changed.values()
    assert (value.old, value.new) == ("http://***@proxy", "http://proxy")


def test_a_file_for_another_namespace_is_not_taken_for_a_new_object():
    with pytest.raises(Error, match="is in namespace ns"):
        after(bke("BKECluster", {}), bke("BKECluster", {}), only="other")


def test_a_planned_profile_runs_no_check_that_has_not_been_applied(tmp_path):
    def profile(*checks):
        scripts = [{"name": f"s{n}", "check": c, "apply": "x"} for n, c in enumerate(checks)]
        metadata = {"name": "p", "namespace": "ns", "labels": {names.CLUSTER_LABEL: "c"}}
        head = {"apiVersion": names.API_VERSION, "kind": "BKEHostProfile"}
        return head | {"metadata": metadata, "spec": {"scripts": scripts}}

    (file := tmp_path / "p.json").write_text(json.dumps(profile("approved", "rm -rf /")))
    found = overlaid(
        NONE | {"BKEHostProfile": [profile("approved")]}, read([str(file)], []), "", "ns"
    )
    [planned] = found.profiles.values()
    assert [script.check for script in planned.spec.scripts] == ["approved", "false"]
