"""What the commands take a host's plan to be, from files alone."""

from bke_operator.admin.checking import rules
from bke_operator.admin.checking.files import Manifest
from bke_operator.admin.reader import Reader
from bke_operator.api import names
from bke_operator.provisioners.ssh.settings import tolerates_swap
from tests.unit.admin.test_overlay import bke

NODE = bke("BKENode", {"ip": "192.0.2.1", "role": ["node"], "username": "root", "password": "pw"})


async def planned(*objects):
    verdicts = rules.judge([Manifest("file:1", each) for each in objects], "ns", {}, {})
    assert [each.remarks for each in verdicts if not each.passed] == []
    node = verdicts[0].node
    async with Reader(None, verdicts) as reader:
        return await reader.plan(await reader.cluster(node.cluster_key), node)


async def test_a_profile_in_the_files_counts_for_preflight_and_its_scripts_are_not_run():
    script = {"name": "new", "check": "touch /owned", "apply": "true"}
    profile = bke("BKEHostProfile", {"kubeletConfig": {"failSwapOn": False}, "scripts": [script]})
    without, _ = await planned(NODE)
    plan, _ = await planned(NODE, profile)
    assert (tolerates_swap(without), tolerates_swap(plan)) == (False, True)
    assert plan.declared.of("script") == []


async def test_another_clusters_profile_does_not_count():
    profile = bke("BKEHostProfile", {"kubeletConfig": {"failSwapOn": False}})
    profile["metadata"]["labels"] = {names.CLUSTER_LABEL: "other"}
    plan, _ = await planned(NODE, profile)
    assert plan.declared.items == ()


async def test_a_login_does_not_need_the_clusters_secrets():
    registry = {"host": "hub.example", "credentialsSecretRef": {"name": "absent"}}
    plan, unread = await planned(NODE, bke("BKECluster", {"registries": [registry]}))
    assert plan.password == "pw"
    assert str(unread) == "no cluster is in reach"
