"""containerd's configuration, read back with a TOML parser."""

import tomllib
from dataclasses import replace

import pytest

from bke_operator.api.cluster import ClusterSpec
from bke_operator.api.cluster_config import Repo
from bke_operator.api.errors import Failure
from bke_operator.api.node import BKENode
from bke_operator.api.profile import BKEHostProfile
from bke_operator.api.target import Target
from bke_operator.api.versions import Version
from bke_operator.provisioners.plan import Plan
from bke_operator.provisioners.profiles import merge
from bke_operator.provisioners.ssh import pause
from bke_operator.provisioners.ssh.settings import containerd, pause_image, registries
from bke_operator.provisioners.ssh.settings.containerd import CONFIG
from bke_operator.provisioners.ssh.settings.registries import CERTS_DIR, RegistryAccess
from bke_operator.provisioners.ssh.transport.shell import Result

CRI, IMAGES, RUNTIME = (
    f"io.containerd.{name}" for name in ("grpc.v1.cri", "cri.v1.images", "cri.v1.runtime")
)
PAUSE = "registry.k8s.io/pause:3.10.1"
PULL = {"capabilities": ["pull", "resolve"]}
LOGIN = ("bke", 'a"\n[x]\\密码')
AUTH = {"auth": {"username": LOGIN[0], "password": LOGIN[1]}}
WORKER = BKENode.model_validate({"spec": {"ip": "10.0.0.5"}})
IMAGE_REPO = {"domain": "hub.example", "ip": "192.0.2.1", "port": "40443", "prefix": "kubernetes"}


def cluster(cri=None, param=None, **settings):
    settings["containerRuntime"] = {"param": param or {}}
    return ClusterSpec.model_validate(
        {"containerd": {"cri": cri or {}}, "clusterConfig": {"cluster": settings}}
    )


def render(*accesses, spec=None, version="v2.1.1", systemd=True):
    spec = spec or cluster()
    files = containerd.files(
        spec,
        spec.containerd.cri,
        accesses,
        Version.parse(version),
        systemd_cgroup=systemd,
        pause_image=PAUSE,
    )
    return {
        path.removeprefix(f"{CERTS_DIR}/"): tomllib.loads(text) if path.endswith(".toml") else text
        for path, text in files.items()
    }


def logins(files):
    return files[CONFIG]["plugins"][IMAGES]["registry"].get("configs")


def test_containerd_1_gets_config_version_2():
    config = render(version="v1.7.24")[CONFIG]
    assert (config["version"], list(config["plugins"])) == (2, [CRI])
    cri = config["plugins"][CRI]
    assert cri["sandbox_image"] == PAUSE
    assert cri["registry"] == {"config_path": CERTS_DIR}


def test_containerd_2_gets_config_version_3():
    config = render()[CONFIG]
    assert (config["version"], list(config["plugins"])) == (3, [IMAGES, RUNTIME])
    assert config["plugins"][IMAGES]["pinned_images"] == {"sandbox": PAUSE}


@pytest.mark.parametrize(
    ("version", "table", "setting"),
    [
        ("v1.7.24", CRI, {"bin_dir": "/opt/cni/bin"}),
        ("v2.0.5", RUNTIME, {"bin_dir": "/opt/cni/bin"}),
        ("v2.1.0", RUNTIME, {"bin_dirs": ["/opt/cni/bin"]}),
    ],
)
@pytest.mark.parametrize("systemd", [True, False])
def test_each_release_is_told_the_plugins_and_the_cgroup_driver(version, table, setting, systemd):
    plugin = render(version=version, systemd=systemd)[CONFIG]["plugins"][table]
    assert plugin["cni"] == {**setting, "conf_dir": "/etc/cni/net.d"}
    assert plugin["containerd"]["runtimes"]["runc"]["options"]["SystemdCgroup"] is systemd


@pytest.mark.parametrize(("version", "table"), [("v1.7.24", CRI), ("v2.1.1", RUNTIME)])
def test_the_clusters_settings_are_merged_table_by_table(version, table):
    cri = {
        "restrict_oom_score_adj": True,
        "cni": None,
        "containerd": {"runtimes": {"kata": {"runtime_type": "io.containerd.kata.v2"}}},
    }
    spec = cluster(cri, {"data-root": "/data/containerd/"})
    config = render(spec=spec, version=version)[CONFIG]
    plugin = config["plugins"][table]
    assert config["root"] == "/data/containerd"
    assert plugin["restrict_oom_score_adj"] is True and "cni" not in plugin
    assert list(plugin["containerd"]["runtimes"]) == ["runc", "kata"]


def test_mirrors_keep_their_order_and_get_the_ca_and_the_login():
    mirrors = ("z.example", "https://a.example:8443/v2/hub/", "http://m.example")
    access = RegistryAccess("docker.io", mirrors, "PEM", False, LOGIN)
    files = render(access)
    ca = {"ca": f"{CERTS_DIR}/docker.io/ca.crt"}
    assert files["docker.io/ca.crt"] == "PEM\n"
    assert list(files["docker.io/hosts.toml"].pop("host").items()) == [
        ("https://z.example", PULL | ca),
        ("https://a.example:8443/v2/hub", PULL | ca | {"override_path": True}),
        ("http://m.example", PULL),
    ]
    assert files["docker.io/hosts.toml"] == ca
    assert logins(files) == dict.fromkeys(("z.example", "a.example:8443", "m.example"), AUTH)
    assert "密码" not in repr(access)


def test_without_mirrors_the_login_is_for_the_address_that_containerd_dials():
    files = render(RegistryAccess("docker.io", login=LOGIN))
    assert logins(files) == {"registry-1.docker.io": AUTH}
    assert files["docker.io/hosts.toml"] == {"host": {}}


def test_an_insecure_registry_is_tried_with_any_certificate_and_then_in_plain_http():
    files = render(
        spec=cluster(param={"insecure-registries": " a.example:5000,,http://b.example/"})
    )
    assert list(files) == [CONFIG, "a.example:5000/hosts.toml", "b.example/hosts.toml"]
    assert files["a.example:5000/hosts.toml"] == {
        "server": "http://a.example:5000",
        "host": {"https://a.example:5000": PULL | {"skip_verify": True}},
    }


def test_skipping_verification_never_falls_back_to_plain_http():
    files = render(RegistryAccess("a.example", insecure=True))
    assert files["a.example/hosts.toml"] == {"skip_verify": True, "host": {}}


def test_image_repo_is_reached_by_its_address_too_and_joins_a_registry_of_the_same_name():
    host = "hub.example:40443"
    files = render(
        RegistryAccess(host, ("https://m.example",), "ONE"),
        RegistryAccess(host, ca="TWO", login=LOGIN),
        spec=cluster(imageRepo={**IMAGE_REPO, "insecureSkipTLSVerify": True}),
    )
    hosts = files[f"{host}/hosts.toml"]
    assert list(hosts["host"]) == ["https://m.example", "https://192.0.2.1:40443"]
    assert hosts["skip_verify"] is True
    assert files[f"{host}/ca.crt"] == "ONE\nTWO\n"
    assert logins(files) == {"192.0.2.1:40443": AUTH, host: AUTH}


@pytest.mark.parametrize(
    ("accesses", "spec", "words"),
    [
        ([RegistryAccess("../../cron.d")], cluster(), "not a registry's host"),
        ([RegistryAccess("u:s3cret@a.example")], cluster(), "not a registry's host"),
        ([], cluster(param={"insecure-registries": "10.0.0.0/8"}), "not a registry's host"),
        ([RegistryAccess("a.io", ("https://u:s3cret@m.io",))], cluster(), "Mirror 1 of a.io"),
        (
            [RegistryAccess("a.io", login=("u", p)) for p in ("s3cret", "x")],
            cluster(),
            "two logins",
        ),
        ([], cluster(param={"data-root": "data"}), "absolute path"),
        ([], cluster(param={"data-root": "/"}), "absolute path"),
        ([], cluster({"list": [None]}), "null in a list"),
    ],
)
def test_a_setting_that_cannot_work_is_named(accesses, spec, words):
    with pytest.raises(Failure, match=words) as raised:
        render(*accesses, spec=spec)
    assert "s3cret" not in str(raised.value)


@pytest.mark.parametrize(
    ("repo", "host"),
    [
        (IMAGE_REPO, "hub.example:40443"),
        (IMAGE_REPO | {"prefix": ""}, None),
        (IMAGE_REPO | {"port": "443"}, "hub.example"),
        (IMAGE_REPO | {"domain": ""}, "192.0.2.1:40443"),
        (IMAGE_REPO | {"domain": "harbor", "port": ""}, "harbor:443"),
        ({"prefix": "kubernetes"}, None),
    ],
)
def test_image_repos_host_is_spelled_as_in_image_names(repo, host):
    assert registries.image_repo_host(Repo.model_validate(repo)) == host


@pytest.mark.parametrize(
    ("minor", "tag"),
    [(28, "3.9"), (30, "3.9"), (31, "3.10"), (33, "3.10"), (35, "3.10.1"), (36, "3.10.2")],
)
def test_the_pause_tag_is_the_one_that_kubeadm_expects(minor, tag):
    image = containerd.pause_image(cluster(), {}, Version(1, minor, 0))
    assert image == f"registry.k8s.io/pause:{tag}"


@pytest.mark.parametrize(
    ("spec", "image"),
    [
        (cluster(imageRepo=IMAGE_REPO | {"prefix": ""}), "k.example/k8s/pause:3.10.1"),
        (cluster(imageRepo=IMAGE_REPO), "hub.example:40443/kubernetes/pause:3.10.1"),
        (cluster({"sandbox_image": "a.io/pause:3.9"}, imageRepo=IMAGE_REPO), "a.io/pause:3.9"),
    ],
)
def test_the_pause_image_is_the_named_one_else_image_repos_else_kubeadms(spec, image):
    target = Target("10.0.0.1:6443", "v1.34.3", "", {}, {"imageRepository": "k.example/k8s"})
    assert pause_image(Plan(WORKER, spec, target, "us")) == image


def test_the_clusters_settings_are_a_profile_beneath_the_real_ones():
    own = {"containerd": {"cri": {"enable_cdi": False, "cni": {"conf_dir": "/own"}}}}
    declared = merge((BKEHostProfile.model_validate({"spec": own}),))
    spec = cluster({"enable_cdi": True, "cni": {"bin_dir": "/old"}, "sandbox_image": "named"})
    plan = Plan(WORKER, spec, Target("", "", "", {}, {}), "us", declared=declared)
    assert replace(plan, base_pause_image="the host's").cri == {
        "enable_cdi": False,
        "cni": {"bin_dir": "/old", "conf_dir": "/own"},
        "sandbox_image": "named",
    }


@pytest.mark.parametrize(
    ("image", "name"),
    [
        ("pause", "docker.io/library/pause:latest"),
        ("rancher/pause:3.6", "docker.io/rancher/pause:3.6"),
        ("harbor:443/pause", "harbor:443/pause:latest"),
        ("localhost/pause:1", "localhost/pause:1"),
        (PAUSE, PAUSE),
    ],
)
def test_ctr_is_given_the_name_under_which_containerd_looks_for_an_image(image, name):
    assert pause.full_name(image) == name


def test_ctr_sends_a_login_only_to_the_servers_that_containerd_would_send_it_to():
    accesses = [
        RegistryAccess("a.example", ("m.example",), login=("me", "pw")),
        RegistryAccess("b.example", login=("me", "pw")),
        RegistryAccess("c.example", ("open.example",)),
    ]
    header = {"header": {"Authorization": "Basic bWU6cHc="}}

    def hosts(host):
        found = registries.with_logins(cluster(), accesses, host)
        return found and (found[0], tomllib.loads(found[1]))

    assert hosts("a.example") == ("a.example", {"host": {"https://m.example": PULL | header}})
    assert hosts("b.example") == ("b.example", header | {"host": {}})
    assert hosts("c.example") is hosts("d.example") is None
    assert "Authorization" not in str(render(*accesses))


@pytest.mark.parametrize(
    ("version", "login", "said", "fails"),
    [
        ("v1.7.24", ("a", "b"), "failed to fetch anonymous token: 401 Unauthorized", False),
        ("v1.7.24", ("a", "b"), "pause:3.10: not found", True),
        ("v1.7.24", (), "failed to fetch anonymous token: 401 Unauthorized", True),
        ("v2.1.1", ("a", "b"), "failed to fetch anonymous token: 401 Unauthorized", True),
    ],
)
def test_a_refusal_counts_unless_ctr_could_not_show_the_login(version, login, said, fails):
    found = pause.Pull(PAUSE, login).findings(Result(1, said, None), Version.parse(version))
    assert [said in finding.seen for finding in found] == [True] * fails


def test_containerd_2_gets_each_key_in_the_table_from_which_it_reads_it():
    own = {"snapshotter": "zfs", "default_runtime_name": "crun"}
    cri = {"containerd": own, "max_concurrent_downloads": 9, "registry": {"config_path": "/x"}}
    plugins = render(spec=cluster(cri))[CONFIG]["plugins"]
    assert plugins[IMAGES] == {
        "pinned_images": {"sandbox": PAUSE},
        "registry": {"config_path": "/x"},
        "snapshotter": "zfs",
        "max_concurrent_downloads": 9,
    }
    assert plugins[RUNTIME].keys() == {"cni", "containerd"}
    assert plugins[RUNTIME]["containerd"].keys() == {"default_runtime_name", "runtimes"}
