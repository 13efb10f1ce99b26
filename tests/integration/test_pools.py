"""Pools of fake nodes, against a real API server."""

import json

import pytest

from bke_operator.api import names
from tests.support import until
from tests.support.pools import Pool, addresses


def test_a_pool_scales_and_leaves_its_workers_when_it_is_deleted(fake, fake_cluster):
    hosts = addresses(5)
    pool = Pool(fake_cluster, [f"{hosts[0]}-{hosts[-1]}"]).apply()
    assert pool.reach(5) == set(hosts), "without a count, all"
    pool.scale(2)
    assert pool.reach(2) == set(hosts[:2])
    table = fake_cluster.kubectl("get", "bnp", "--no-headers").stdout.split()
    assert table[:6] == ["p", "2", "2", "2", "3", "WorkersReady"]
    assert fake.get("node", pool.bkenode(hosts[0]))["metadata"]["labels"][names.POOL_LABEL] == "p"
    assert not fake.get("node", pool.bkenode(hosts[4]))

    before = {ip: node["metadata"]["uid"] for ip, node in pool.members().items()}
    fake_cluster.kubectl("delete", "bnp", "p", "--cascade=foreground")
    pool.manifest["spec"]["replicas"] = 3
    pool.apply().reach(3)
    assert before.items() < {ip: n["metadata"]["uid"] for ip, n in pool.members().items()}.items()


@pytest.mark.parametrize(
    ("count", "verb"),
    [
        ({"replicas": 2}, ["apply"]),
        ({"replicas": 2}, ["apply", "--server-side"]),
        ({"replicas": 2}, ["replace"]),
        ({"autoscaling": {"min": 2, "max": 5}}, ["apply"]),
    ],
)
def test_a_pool_stays_at_its_count_when_that_line_is_dropped(fake, fake_cluster, count, verb):
    hosts = addresses(10)
    first = ["apply"] if verb == ["replace"] else verb
    counted, uncounted = Pool(fake_cluster, hosts, **count), Pool(fake_cluster, hosts)
    fake.kubectl(*first, "-f", "-", stdin=json.dumps(counted.manifest))
    counted.reach(2)

    said = [fake.kubectl(*verb, "-f", "-", stdin=json.dumps(uncounted.manifest)) for _ in range(2)]

    assert "the pool stays at 2" in said[0].stderr
    assert uncounted.get()["spec"]["replicas"] == 2
    assert uncounted.reach(2) == set(hosts[:2])


def test_a_network_is_used_with_a_key_alone_and_its_workers_stay_without_one(fake, fake_cluster):
    def login(**data):
        fake.apply(fake_cluster.secret("login", {"password": "", "ssh-privatekey": ""} | data))

    [named] = addresses(1)
    network = named.removesuffix(".11") + ".16/29"
    template = {"credentialsSecretRef": {"name": "login"}}
    pool = Pool(fake_cluster, [network, named], replicas=2, template=template).apply()
    assert pool.reach(1, "KeyRequired") == {named}, "the missing Secret may get a password"

    login(**{"ssh-privatekey": "k"})
    workers = pool.reach(2)
    for replicas, kind in enumerate(("password", "sudo-password"), 3):
        login(**{"ssh-privatekey": "k", kind: "p"})
        pool.scale(replicas)
        assert pool.reach(2, "KeyRequired") == workers


def test_a_template_change_reaches_the_nodes_and_spares_what_others_set(fake, fake_cluster):
    hosts = addresses(2)
    template = {"labels": {"disk": "ssd"}, "taints": [{"key": "a", "effect": "NoSchedule"}]}
    pool = Pool(fake_cluster, hosts, template=template).apply()
    pool.reach(2)
    name = pool.bkenode(hosts[0])
    fake_cluster.patch(name, deletionPolicy="Retain")
    pool.patch(template={"labels": [{"key": "disk", "value": "nvme"}], "taints": None})

    def follows(node):
        taints = [taint["key"] for taint in node["spec"].get("taints", ())]
        return node["metadata"]["labels"]["disk"] == "nvme" and "a" not in taints

    until(lambda: all(follows(fake.get("node", pool.bkenode(ip))) for ip in hosts))
    spec = fake_cluster.get(name)["spec"]
    assert (spec["deletionPolicy"], spec["port"], spec["role"]) == ("Retain", "22", ["node"])


def test_admission_judges_what_a_pool_does_to_a_bkenode(fake_cluster):
    [ip] = addresses(1)
    pool = Pool(fake_cluster, [ip]).apply()
    pool.reach(1)
    fake_cluster.patch(pool.bkenode(ip), password="its own")
    pool.patch(template={"credentialsSecretRef": {"name": "shared"}})
    pool.reach(1, "Refused")
    assert "credentialsSecretRef is given too" in pool.get()["status"]["conditions"][0]["message"]


def test_a_shorter_list_removes_no_worker_and_says_so(fake_cluster):
    hosts = addresses(3)
    pool = Pool(fake_cluster, hosts).apply()
    pool.reach(3)
    assert (
        f"such as {hosts[0]}, are not in spec.addresses" in pool.patch(addresses=hosts[1:]).stderr
    )
    assert pool.reach(3) == set(hosts)
    listed = pool.get()["status"]["conditions"][1]
    assert listed["status"] == "False" and hosts[0] in listed["message"]
    pool.scale(2)
    assert pool.reach(2) == set(hosts[1:])


def test_two_pools_never_both_get_an_address(fake, fake_cluster):
    hosts = addresses(12)
    pools = [Pool(fake_cluster, hosts, name, replicas=6) for name in "ab"]
    fake.apply(*(pool.manifest for pool in pools))
    first, second = (pool.reach(6) for pool in pools)
    assert first | second == set(hosts)
    pools[0].scale(8)
    assert pools[0].reach(6, "NoFreeAddress") == first
    pools[1].scale(4)
    assert pools[0].reach(8) | pools[1].reach(4) == set(hosts)


def test_a_failed_host_is_set_aside_until_nothing_else_is_left(fake, fake_cluster):
    hosts = addresses(3)
    pool = Pool(fake_cluster, hosts, replicas=2)
    squatter = pool.bkenode(hosts[0])
    fake.apply({"apiVersion": "v1", "kind": "Node", "metadata": {"name": squatter}})
    assert pool.apply().reach(2) == set(hosts[1:])
    [aside] = pool.get()["status"]["setAside"]
    assert aside["ip"] == hosts[0] and squatter in aside["message"]
    until(lambda: "HostSetAside" in dict(fake_cluster.events()))

    pool.scale(3)
    fake_cluster.reach(squatter, "InitFailed")
    pool.scale(2)
    assert pool.reach(2) == set(hosts[1:]), "the failed one goes first"
    fake.kubectl("delete", "node", squatter)
    pool.scale(3)
    pool.reach(3)
    assert pool.set_aside() == {}


def test_an_abandoned_host_is_handed_out_by_no_pool_until_it_is_named(fake, fake_cluster):
    [ip] = addresses(1)
    pool = Pool(fake_cluster, [ip], replicas=1).apply()
    pool.reach(1)
    fake_cluster.annotate(pool.bkenode(ip), f"{names.ABANDON_HOST}=true")
    fake_cluster.delete(pool.bkenode(ip))
    pool.reach(0, "NoFreeAddress")
    other = Pool(fake_cluster, [ip], "q").apply()
    other.reach(0, "NoFreeAddress")

    pool.manifest["spec"]["replicas"] = 0
    fake.kubectl("replace", "-f", "-", stdin=json.dumps(pool.manifest))
    fake_cluster.kubectl("annotate", "bnp", "p", f"{names.RETRY}=")
    until(lambda: names.RETRY not in pool.get()["metadata"]["annotations"])
    pool.reach(0)
    assert pool.set_aside() == {ip: "Unclean"}, "neither a replace nor a bare retry forgets it"
    fake_cluster.kubectl("annotate", "bnp", "p", f"{names.RETRY}={ip}")
    assert other.reach(1) == {ip}


def test_a_pool_that_has_learned_nothing_can_be_changed_and_gets_no_forged_record(
    fake, fake_cluster
):
    pool = Pool(fake_cluster, addresses(2), replicas=0)
    fake.kubectl("create", "-f", "-", stdin=json.dumps(pool.manifest))
    pool.patch(autoscaling={"max": 2})
    fake_cluster.kubectl("annotate", "bnp", "p", f"{names.NODE_RECORD}=nonsense")
    assert names.NODE_RECORD not in pool.get()["metadata"].get("annotations", {})


def test_a_paused_pool_changes_nothing(fake_cluster):
    pool = Pool(fake_cluster, addresses(2), replicas=2).apply()
    pool.reach(2)
    fake_cluster.kubectl("annotate", "bnp", "p", f"{names.PAUSED}=")
    pool.scale(0)
    assert len(pool.reach(2, "Paused")) == 2
    fake_cluster.kubectl("annotate", "bnp", "p", f"{names.PAUSED}-")
    assert pool.reach(0) == set()


@pytest.mark.parametrize(
    ("spec", "said"),
    [
        (
            {"addresses": ["10.0.0.40-10.0.0.11"]},
            "ends before it begins; write 10.0.0.11-10.0.0.40",
        ),
        ({"addresses": ["10.0.0.1-10.255.0.1"]}, "give at most 10,000"),
        ({"replicas": 3}, "3 is more than the pool's 2 addresses"),
        ({"template": {"password": "s3cret"}}, "put it into a Secret"),
    ],
)
def test_a_pool_that_cannot_work_is_refused(fake, fake_cluster, spec, said):
    pool = Pool(fake_cluster, addresses(2))
    pool.manifest["spec"] |= spec
    refusal = fake.apply(pool.manifest, check=False).stderr
    assert said in refusal and "s3cret" not in refusal


def test_kubectl_scale_is_refused_beyond_the_addresses(fake_cluster):
    pool = Pool(fake_cluster, addresses(2), replicas=0).apply()
    assert "3 is more than the pool's 2 addresses" in pool.scale(3, check=False).stderr
    assert pool.get()["spec"]["replicas"] == 0
