"""The rules for BKENodes and BKEClusters, as the real API server applies them."""

import json

import pytest
import yaml

from bke_operator.api import names, rollout
from bke_operator.api.base import Key
from bke_operator.manifests.webhooks import webhooks
from tests.support import OPERATOR_USER, until
from tests.support.admitting import changed
from tests.support.pools import Pool, addresses

MANY = [{"key": f"k{n}"} for n in range(257)]
BASTION = {"host": "jump.example", "credentialsSecretRef": {"name": "jump"}}


@pytest.fixture(scope="module")
def stored(fleet, api):
    node = api.create(fleet.bkenode("stored", password="pw"))
    fleet.reach("stored", "Ready")
    return api.get(node)


def test_each_webhook_path_reaches_its_handler(fake, fleet, api):
    def served(path):
        prefix = f'bke_admission_duration_seconds_count{{allowed="true",webhook="{path}"}} '
        lines = fake.metrics().splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.startswith(prefix))

    hooks = [hook for configuration in webhooks() for hook in configuration["webhooks"]]
    paths = [hook["clientConfig"]["service"]["path"][1:] for hook in hooks]
    fleet.join("leaving")
    pool = Pool(fleet, addresses(1), replicas=0).apply()
    before = list(map(served, paths))

    api.try_out(fleet.bkenode("probe"))
    fleet.kubectl("delete", "bn", "leaving", "--dry-run=server")
    api.try_out(fleet.object("BKECluster", "probe", names.API_VERSION))
    api.try_out(Pool(fleet, addresses(1), "probe").manifest)
    api.try_out(fleet.profile("probe"))
    api.try_out(rollout.manifest(Key(fleet.name, fleet.name), "Reboot", rollout.Workers(all=True)))
    fleet.kubectl(
        "annotate", "bn/leaving", f"bc/{fleet.name}", f"{names.RETRY}=", "--dry-run=server"
    )
    fleet.kubectl("scale", "bnp", pool.name, "--replicas=1", "--dry-run=server")

    assert list(map(served, paths)) == [count + 1 for count in before]


def test_a_new_node_has_its_defaults_finalizer_and_first_pin(fleet, api):
    node = api.try_out(fleet.bkenode("bare", bastion=BASTION))

    assert node["spec"].items() >= {"port": "22", "username": "root", "role": ["node"]}.items()
    assert node["spec"]["bastion"] == BASTION | {"port": "22", "username": "root"}
    assert node["metadata"]["finalizers"] == [names.FINALIZER]
    assert node["metadata"]["annotations"] == {names.PIN_PROVISIONER: "kwok"}


@pytest.mark.parametrize(
    ("spec", "field", "saying"),
    [
        ({"ip": None}, "spec.ip", "is required"),
        ({"ip": "192.168.200.010"}, "spec.ip", "leading zero"),
        ({"ip": "192.168.200.10/24"}, "spec.ip", "prefix length; write just 192.168.200.10"),
        ({"ip": "192.168.200.10:22"}, "spec.ip", "has a port"),
        ({"ip": "2001:db8::1"}, "spec.ip", "only IPv4"),
        ({"ip": "192.0.2.1,192.0.2.2"}, "spec.ip", "not an IPv4 address"),
        ({"ip": "host.example"}, "spec.ip", "not an IPv4 address"),
        *(
            ({"ip": ip}, "spec.ip", "unicast")
            for ip in ("0.0.0.0", "127.0.0.1", "169.254.0.1", "224.0.0.1", "255.255.255.255")
        ),
        *(
            ({"role": role}, "spec.role", "only workers")
            for role in (["master"], ["etcd"], ["master/node"], ["node", " Master"])
        ),
        ({"role": ["worker"]}, "spec.role", "a worker's role is 'node'"),
        ({"hostname": "under_score"}, "spec.hostname", "not a valid Node name"),
        ({"hostname": "a" * 64}, "spec.hostname", "at most 63"),
        ({"hostname": "\N{KELVIN SIGN}8s"}, "spec.hostname", "not a valid Node name"),
        *(({"port": port}, "spec.port", "1 to 65535") for port in (0, 65536, "022", "ssh")),
        ({"username": "-oProxyCommand"}, "spec.username", "not a user name"),
        ({"password": 123456}, "spec.password", "quote it"),
        ({"password": True}, "spec.password", "quote it"),
        ({"password": "<密码>"}, "spec.password", "placeholder"),
        ({"password": "pw\n"}, "spec.password", "line break"),
        ({"password": "x" * 1025}, "spec.password", "at most 1024"),
        ({"password": "a", "credentialsSecretRef": {"name": "s"}}, "spec.password", "keep one"),
        ({"credentialsSecretRef": {"name": "a/b"}}, "spec.credentialsSecretRef.name", "namespace"),
        ({"hostKey": "-----BEGIN"}, "spec.hostKey", "not a public key"),
        ({"bastion": BASTION | {"host": "a b"}}, "spec.bastion.host", "not an IPv4"),
        ({"bastion": BASTION | {"port": 0}}, "spec.bastion.port", "1 to 65535"),
        ({"labels": [{"key": "a b"}]}, "spec.labels[0].key", "not a valid key"),
        ({"labels": [{"key": "a", "value": "b c"}]}, "spec.labels[0].value", "not a valid value"),
        ({"labels": [{"key": "a", "value": True}]}, "spec.labels[0].value", "quote it"),
        ({"labels": [{"key": "a"}, {"key": "a"}]}, "spec.labels", "2 times"),
        ({"labels": [{"key": names.OWNER_LABEL}]}, "spec.labels[0].key", "the operator sets"),
        ({"labels": [{"key": names.CONTROL_PLANE_LABELS[0]}]}, "spec.labels[0].key", "control"),
        ({"labels": MANY}, "spec.labels", "at most 256"),
        ({"taints": [{"key": "a", "effect": "Never"}]}, "spec.taints[0].effect", "NoSchedule"),
        ({"taints": [{"key": "a"}]}, "spec.taints[0].effect", "is required"),
        *(
            ({part: {"extraArgs": {"v": "2"}}}, f"spec.{part}", "for control-plane nodes")
            for part in ("apiServer", "controllerManager", "scheduler", "etcd")
        ),
        ({"kubelet": {"extraArgs": {"--v": "2"}}}, "spec.kubelet.extraArgs['--v']", "dashes"),
        ({"kubelet": {"extraArgs": {"v": "$(x)"}}}, "spec.kubelet.extraArgs['v']", "cannot pass"),
        ({"kubelet": {"manifestsDir": "/usr"}}, "spec.kubelet.manifestsDir", "the system"),
        ({"kubelet": {"extraArgs": {f"a{n}": "x" * 4000 for n in range(40)}}}, "spec", "128 KiB"),
        ({"ignorePreflight": ["Owner"]}, "spec.ignorePreflight", "always applies"),
        ({"deletionPolicy": "retain"}, "spec.deletionPolicy", "'Reset' or 'Retain'"),
        ({"kwok": {"capacity": {"cpu": "many"}}}, "spec.kwok.capacity", "quantity"),
    ],
    ids=lambda value: ascii(value)[:40],
)
def test_a_bad_value_is_denied_with_its_field_reason_and_fix(fleet, api, spec, field, saying):
    heading, line = api.denial(fleet.bkenode("bad", **spec)).split("\n  - ")

    assert heading.endswith("1 problem:")
    assert line.startswith(f"{field}: ") and saying in line and "; " in line


def test_one_denial_lists_every_problem(fleet, api, stored):
    spec = {"ip": stored["spec"]["ip"], "password": 1234, "port": 0, "role": ["master"]}

    lines = api.denial(changed(fleet.bkenode("bad", **spec), {"labels": {}})).split("\n  - ")[1:]

    label = f"metadata.labels[{names.CLUSTER_LABEL}]"
    assert sorted(line.split(": ")[0] for line in lines) == [label, *(f"spec.{f}" for f in spec)]


def test_a_real_node_needs_credentials(fleet, api):
    node = fleet.bkenode("real", {names.PIN_PROVISIONER: "ssh"})

    assert "spec.password: is required" in api.denial(node)


@pytest.mark.parametrize(
    "patch",
    [
        {"spec": {"ip": "192.0.2.9", "password": "pw"}},
        {"spec": {"hostname": "other"}},
        {"spec": {"hostname": None}},
        {"spec": {"role": ["master"]}},
        {"metadata": {"labels": {names.CLUSTER_LABEL: "other"}}},
        {"metadata": {"labels": None}},
    ],
    ids=json.dumps,
)
def test_identity_is_immutable(api, stored, patch):
    assert "is immutable" in api.denial(stored, **patch)


@pytest.mark.parametrize("pin", names.PINS)
def test_nobody_else_may_set_or_change_a_pin(api, stored, pin):
    denial = api.denial(stored, metadata={"annotations": {pin: "ssh"}})

    assert f"[{pin}]: only the operator may change it" in denial


def test_the_operator_may_set_a_pin_and_nobody_else_may_remove_it(fleet, api, stored):
    fleet.annotate("stored", f"{names.PIN_BASTION_KEY}=seen", f"--as={OPERATOR_USER}")

    removal = fleet.kubectl("annotate", "bn", "stored", f"{names.PIN_BASTION_KEY}-")

    assert f"only the operator may remove {names.PIN_BASTION_KEY}" in removal.stderr
    assert api.get(stored)["metadata"]["annotations"][names.PIN_BASTION_KEY] == "seen"


def test_a_restore_may_bring_pins_and_a_copy_of_another_node_may_not(fleet, api, stored):
    pins = stored["metadata"]["annotations"]
    restored = fleet.bkenode("restored", pins | {names.PIN_NODE: "restored"})

    assert api.try_out(restored)["metadata"]["annotations"][names.PIN_NODE] == "restored"
    assert "remove the pinned-* annotations" in api.denial(fleet.bkenode("copy", pins))


def test_a_cluster_that_cannot_take_a_node_is_a_warning_and_a_wait(fake_cluster):
    fleet = fake_cluster

    def warnings(node):
        command = ("create", "--dry-run=server", "-f-")
        return fleet.kubectl(*command, stdin=json.dumps(node)).stderr

    lost = changed(fleet.bkenode("lost"), {"labels": {names.CLUSTER_LABEL: "absent"}})
    assert "absent does not exist; the node will wait" in fleet.lab.apply(lost).stderr
    fleet.reach("lost", "Initializing", f"Waiting for BKECluster {fleet.name}/absent")

    fleet.kubectl("delete", "secret", names.kubeconfig_secret(fleet.name))
    until(lambda: "cannot take workers yet (NoKubeconfig)" in warnings(fleet.bkenode("n")))
    fleet.patch_cluster(pause=True)
    until(lambda: "is paused" in warnings(fleet.bkenode("n")))


def test_fields_without_effect_are_kept_and_named_in_one_warning(fleet):
    spec = {"reset": False, "clusterConfig": {"addons": [{"name": "a"}], "cluster": {"etcd": {}}}}
    volumes = {"extraVolumes": [{"name": "logs", "hostPath": "/logs"}]}
    for obj, fields in (
        (
            fleet.object("BKECluster", "rich", names.API_VERSION, spec=spec),
            "spec.reset, spec.clusterConfig.addons, spec.clusterConfig.cluster.etcd",
        ),
        (fleet.bkenode("rich", kubelet=volumes), "spec.kubelet.extraVolumes[0]"),
    ):
        done = fleet.kubectl("create", "--dry-run=server", "-ojson", "-f-", stdin=json.dumps(obj))

        warnings = [line for line in done.stderr.splitlines() if "will wait" not in line]
        assert warnings == [f"Warning: these fields are kept but have no effect: {fields}"]
        assert json.loads(done.stdout)["spec"].items() >= obj["spec"].items()


def test_a_bad_cluster_is_denied_with_every_problem_and_no_login_is_quoted(fleet, api):
    settings = {"kubernetesVersion": "latest", "httpRepo": {"authSecretRef": {"name": "../x"}}}
    spec = {"clusterConfig": {"cluster": settings}, "proxy": {"http": "me:hush@proxy"}}

    denial = api.denial(fleet.object("BKECluster", "bad", names.API_VERSION, spec=spec))

    assert "4 problems" in denial and "holds a login" in denial and "hush" not in denial


@pytest.mark.parametrize("side", ["false", "true"])
def test_a_manifest_as_people_type_it_is_stored_like_the_clean_one(fleet, api, side):
    clean = fleet.bkenode("typed", port="22", role=["node"], username="root", password="p w")
    ip = clean["spec"]["ip"]
    loose = changed(clean, {"creationTimestamp": None}, ip=f" {ip} ", port=22, role=["Node"])
    short = fleet.bkenode("typed", ip=ip, password="p w")
    texts = [
        "\N{BYTE ORDER MARK}" + yaml.safe_dump(loose | {"status": {}}).replace("\n", "\r\n"),
        yaml.safe_dump(changed(short, role=[], port="", labels=None if side == "false" else [])),
    ]

    for text in texts:
        options = (f"--server-side={side}", "--dry-run=server", "-ojson", "-f-")
        node = json.loads(fleet.kubectl("apply", *options, stdin=text).stdout)

        node["spec"].pop("labels", None)
        assert node["spec"] | {"password": api.opened(node)} == clean["spec"]


def test_labels_as_a_map_and_an_unquoted_number_apply_and_lost_flags_are_named(fake_cluster):
    fleet = fake_cluster
    fleet.configure(kubelet={"extraArgs": {"v": 2}})
    node = fleet.bkenode("a", labels={"zone": "z"}, kubelet={"extraArgs": {"max-pods": 50}})
    until(
        lambda: (
            "so it loses v; set spec.kubelet.merge"
            in fleet.kubectl("apply", "--dry-run=server", "-f-", stdin=json.dumps(node)).stderr
        )
    )
    fleet.lab.apply(node)
    fleet.reach("a", "Ready")
    assert fleet.node("a")["metadata"]["labels"]["zone"] == "z"
    typo = fleet.lab.apply(fleet.bkenode("b", labels=[{"key": "a", "valeu": "b"}]), check=False)
    assert "spec.labels[0].valeu" in typo.stderr
