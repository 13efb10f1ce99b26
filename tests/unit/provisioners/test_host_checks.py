"""Checks and settings as functions of a host's facts, for systems that no sandbox can boot."""

import subprocess
from dataclasses import replace

import pytest
import yaml
from cryptography import x509
from hypothesis import given
from hypothesis import settings as budget
from hypothesis import strategies as st

from bke_operator.api.checks import Check, Finding
from bke_operator.api.cluster import ClusterSpec
from bke_operator.api.node import BKENode
from bke_operator.api.target import ApiProxy, Target
from bke_operator.api.versions import Version
from bke_operator.artifacts import Component, inspection
from bke_operator.provisioners.plan import Plan
from bke_operator.provisioners.ssh import settings
from bke_operator.provisioners.ssh.preflight import checks, ownership, releases
from bke_operator.provisioners.ssh.preflight.facts import SystemFacts
from bke_operator.provisioners.ssh.transport.shell import assignments
from tests.support.releases import archive, containerd_members, program

IP = "10.0.0.5"
RESOLVED = "/run/systemd/resolve/resolv.conf"
BARE = f"""
hostname=worker
machine=x86_64
libc=glibc 2.36
family=debian
systemd=yes
address=127.0.0.1
address={IP}
cgroup_v2=yes
api_status=0
marker=
"""
SEEDED = budget(derandomize=True, deadline=None, database=None, max_examples=40)
AWKWARD = st.lists(
    st.sampled_from([*"\"'\\$`;&|<>(){}*?!#~=:%- \t\r\n", "$(x)", "\n}\n", "yes", "1e3", "null"])
    | st.characters(codec="utf-8", exclude_characters="\0"),
    max_size=8,
).map("".join)


def facts(*lines: str, clock: float = 0) -> SystemFacts:
    """A bare Debian host, but for the names in `lines`."""
    changed = {line.partition("=")[0] for line in lines}
    kept = [line for line in BARE.split("\n") if line.partition("=")[0] not in changed]
    return SystemFacts.parse("\n".join([*kept, *lines]), clock)


def plan(server="v1.34.3", kubelet_config=None, cluster=None, **spec) -> Plan:
    node = BKENode.model_validate({"spec": {"ip": IP, **spec}})
    shared = ClusterSpec.model_validate({"clusterConfig": {"cluster": cluster or {}}})
    return Plan(node, shared, Target("10.0.0.1:6443", server, "", kubelet_config or {}, {}), "us")


def found(host: SystemFacts, wanted: Plan | None = None) -> dict[Check, Finding]:
    wanted = wanted or plan()
    every = [*ownership.findings(host, wanted), *checks.findings(host, wanted)]
    return {finding.check: finding for finding in every}


def levels(host: SystemFacts, wanted: Plan | None = None) -> dict[str, str]:
    return {c: "error" if f.blocks else "warning" for c, f in found(host, wanted).items()}


@pytest.fixture(autouse=True, scope="module")
def _no_authorities():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(x509, "load_pem_x509_certificates", lambda _: [])
        yield


def join(host: SystemFacts, wanted: Plan, name: str = "worker") -> dict:
    return yaml.safe_load(settings.join_configuration(wanted, host, name))


def flags(host: SystemFacts, wanted: Plan) -> dict[str, str]:
    listed = join(host, wanted)["nodeRegistration"]["kubeletExtraArgs"]
    return {flag["name"]: flag["value"] for flag in listed}


def disk(folder: str, gib: int, free: float, mount: str = "/") -> str:
    return f"disk={folder} /dev/mapper/a b   {gib << 20} 1 {int(free * 2**20)}  50% {mount}"


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ("", {}),
        ("family=ubuntu family=debian resolved=yes firewall=ufw", {"Firewall": "warning"}),
        (
            "family=openEuler machine=aarch64 cgroup_v2= selinux=yes firewall=firewalld "
            "sysctl_override=/etc/sysctl.conf missing=tar",
            {"SELinux": "error", "Tools": "error", "Firewall": "warning", "Sysctl": "warning"},
        ),
        ("family=rocky family=rhel selinux=yes container_policy=yes", {}),
        ("family=arch", {"System": "warning"}),
        ("family=alpine systemd= libc=", {"System": "error"}),
        ("machine=riscv64", {"Architecture": "error"}),
        ("lacks=overlay", {"Kernel": "error"}),
        ("lacks=br_netfilter", {"Kernel": "warning"}),
        ("api_status=124", {"ApiServer": "error"}),
        ("api_status=", {"ApiServer": "warning"}),
        ("address=10.9.9.9", {"NodeIP": "error"}),
        ("hostname=my_host", {"NodeName": "error"}),
        ("installed=k3s", {"Kubernetes": "error"}),
        ("running=kube-apiserver", {"ControlPlane": "error"}),
        ("running=dockerd", {"ContainerRuntime": "error"}),
        ("listening=0016 listening=280A", {"Ports": "error"}),
    ],
)
def test_each_kind_of_host_gets_its_findings(lines: str, expected: dict[str, str]) -> None:
    assert levels(facts(*lines.split())) == expected


def test_our_own_earlier_attempt_is_no_obstacle_and_anothers_is() -> None:
    left = ("installed=kubelet", "running=containerd", "listening=280A", "occupied=/etc/kubernetes")
    assert not found(facts("marker=1 us a/b", *left))
    assert "BKENode c/d" in found(facts("marker=1 them c/d", *left))[Check.OWNER].seen


def test_a_clock_may_be_off_by_a_little_either_way() -> None:
    assert not found(facts(clock=9)) and not found(facts(clock=-9))
    assert "40 s behind" in found(facts(clock=-40))[Check.CLOCK].seen


def test_a_port_that_is_open_is_not_asked_for_again() -> None:
    assert "10250" in found(facts("firewall=firewalld"))[Check.FIREWALL].remedy
    opened = facts("firewall=firewalld", "nft=tcp dport 10250 accept")
    assert "10250" not in found(opened)[Check.FIREWALL].remedy


def test_labels_for_containers_need_a_label_for_containerd() -> None:
    asking = ClusterSpec.model_validate({"containerd": {"cri": {"enable_selinux": True}}})
    labelled = ("selinux=yes", "container_policy=yes")
    plain = facts(*labelled, "plain_runtime=yes")
    assert found(plain, replace(plan(), cluster=asking))[Check.SELINUX].blocks
    assert not found(plain)
    assert not found(facts(*labelled), replace(plan(), cluster=asking))


def test_containerd_labels_containers_only_on_request() -> None:
    def config(wanted: Plan) -> str:
        host = facts("selinux=yes", "container_policy=yes")
        return settings.files(wanted, host, Version(2, 3, 7))["/etc/containerd/config.toml"][1]

    asking = ClusterSpec.model_validate({"containerd": {"cri": {"enable_selinux": True}}})
    assert "enable_selinux" not in config(plan())
    assert "enable_selinux = true" in config(replace(plan(), cluster=asking))


@pytest.mark.parametrize(
    ("version", "raised"), [(Version(1, 7, 24), True), (Version(2, 3, 7), False)]
)
def test_containerd_1_gets_its_limit_of_open_files(version: Version, raised: bool) -> None:
    _, unit = settings.files(plan(), facts(), version)["/etc/systemd/system/containerd.service"]
    assert ("\nLimitNOFILE=1048576\n" in unit) is raised


def test_one_api_server_has_to_answer_and_none_is_reached_through_a_proxy() -> None:
    servers, proxy = (
        ("10.0.0.1:6443", "10.0.0.2:6443"),
        ApiProxy("127.0.0.1:6443", "kubernetes:6443"),
    )
    wanted = replace(plan(), target=replace(plan().target, servers=servers, proxy=proxy))
    assert not found(facts("api_status=1", "api_status=0"), wanted)
    finding = found(facts("api_status=1", "api_status=1"), wanted)[Check.API_SERVER]
    assert all(server in finding.seen for server in servers)
    assert {"10.0.0.1", "kubernetes"} < set(settings.no_proxy(wanted, facts()).split(","))


def test_a_kubelet_that_will_wait_for_its_serving_certificate_is_warned_of() -> None:
    by_config = plan(kubelet_config={"serverTLSBootstrap": True})
    by_flag = plan(kubelet={"extraArgs": {"rotate-server-certificates": "true"}})
    assert (
        levels(facts(), by_config) == levels(facts(), by_flag) == {"ServingCertificate": "warning"}
    )
    approving = ClusterSpec(approve_serving_certificates=True)
    assert not found(facts(), replace(by_config, cluster=approving))


@pytest.mark.parametrize(
    ("libc", "dynamic", "fits"),
    [("2.28", True, False), ("2.34", True, True), ("2.28", False, True), ("", True, True)],
)
def test_a_program_is_not_sent_to_a_glibc_that_it_cannot_start_with(tmp_path, libc, dynamic, fits):
    symbols = "." * (4096 + (1 << 18) - 120 - 18) + "\0GLIBC_2.2.5\0GLIBC_2.34\0GLIBC_2.4\0"
    daemon = ("bin/containerd", program(text=symbols, dynamic=dynamic))
    (path := tmp_path / "archive").write_bytes(archive([daemon, *containerd_members()[1:]]))
    file = inspection.examine(path, Component.CONTAINERD, "v2.3.7", "amd64", None)
    told = list(map(str, checks.glibc(facts(f"libc=glibc {libc}"), [file])))
    assert ["glibc 2.28; wanted 2.34 or later" in text for text in told] == [True] * (not fits)


@pytest.mark.parametrize(
    ("lines", "config", "expected"),
    [
        ([disk("/usr/local/bin", 2, 0.9)], {}, "error"),
        ([disk("/var/lib/kubelet", 1000, 90)], {}, "error"),
        ([disk("/var/lib/kubelet", 1000, 120)], {}, None),
        (
            [disk("/var/lib/kubelet", 1000, 120), disk("/var/lib/containerd", 1000, 120)],
            {},
            "error",
        ),
        ([disk("/etc/kubernetes", 100, 5), disk("/var/lib/kubelet", 9, 8, "/var")], {}, None),
        ([disk("/var/lib/containerd", 100, 8)], {"imagefs.available": "5%"}, "warning"),
        ([disk("/var/lib/kubelet", 100, 8)], {"nodefs.available": "500Mi"}, None),
    ],
)
def test_a_disk_is_judged_by_bytes_and_by_the_kubelets_limits(lines, config, expected) -> None:
    wanted = plan(kubelet_config={"evictionHard": config})
    assert levels(facts(*lines), wanted).get("Disk") == expected


def test_cgroup_v1_is_refused_from_1_35_on_unless_the_kubelet_is_told_otherwise() -> None:
    old = facts("cgroup_v2=")
    assert not found(old, plan("v1.35.0", cluster={"kubernetesVersion": "v1.34.3"}))
    assert "unified_cgroup_hierarchy=1" in found(old, plan("v1.35.0"))[Check.CGROUPS].remedy
    for lenient in (
        plan("v1.35.0", {"failCgroupV1": False}),
        plan("v1.35.0", kubelet={"extraArgs": {"fail-cgroupv1": "false"}}),
    ):
        assert not found(old, lenient)
        assert join(old, lenient)["nodeRegistration"]["ignorePreflightErrors"] == [
            "SystemVerification"
        ]


@pytest.mark.parametrize(
    ("kubelet", "fits"),
    [("v1.35.0", False), ("v1.34.9-of.1", True), ("v1.31.0", True), ("v1.30.9", False)],
)
def test_the_kubelet_keeps_to_the_skew_policy(kubelet: str, fits: bool) -> None:
    assert (not found(facts(), plan(cluster={"kubernetesVersion": kubelet}))) == fits


def test_kubeadm_is_of_the_control_planes_release_with_its_config_and_tools() -> None:
    assert settings.kubeadm_version(plan().target, "v1.32.1") == "v1.34.3"
    assert settings.kubeadm_version(plan().target, "v1.34.1-of.1") == "v1.34.1-of.1"
    assert join(facts(), plan("v1.31.0"))["apiVersion"] == "kubeadm.k8s.io/v1beta4"
    old = join(facts(), plan("v1.30.2"))
    assert old["apiVersion"] == "kubeadm.k8s.io/v1beta3" and "timeouts" not in old
    assert old["nodeRegistration"]["kubeletExtraArgs"]["node-ip"] == IP
    extra = set(checks.tools_for(plan("v1.30.2"))) - set(checks.tools_for(plan()))
    assert extra == {"conntrack", "crictl", "iptables", "nsenter"}
    assert ["iptables" in checks.tools_for(plan(v)) for v in ("v1.32.9", "v1.33.0")] == [
        True,
        False,
    ]


def test_kubeadm_does_not_overrule_a_check_that_was_passed_over() -> None:
    config = join(facts("missing=losetup"), plan(ignorePreflight=["Tools", "Ports"]))
    ignored = config["nodeRegistration"]["ignorePreflightErrors"]
    assert ignored == ["FileExisting-losetup", "Port-10250"]
    assert "ignorePreflightErrors" not in join(facts(), plan())["nodeRegistration"]


@pytest.mark.parametrize(
    ("configured", "host", "chosen"),
    [
        (RESOLVED, "resolved=", "/etc/resolv.conf"),
        (RESOLVED, "resolved=yes", None),
        ("/etc/resolv.conf", "resolved=yes", RESOLVED),
        ("/etc/own-resolv.conf", "resolved=yes", None),
    ],
)
def test_resolv_conf_is_chosen_for_each_host(configured: str, host: str, chosen) -> None:
    wanted = plan(kubelet_config={"resolvConf": configured})
    assert flags(facts(host), wanted).get("resolv-conf") == chosen


def test_swap_stays_on_for_a_kubelet_that_accepts_it() -> None:
    assert not settings.tolerates_swap(plan())
    assert settings.tolerates_swap(plan(kubelet_config={"failSwapOn": False}))
    assert settings.tolerates_swap(plan(kubelet={"extraArgs": {"fail-swap-on": "false"}}))


@SEEDED
@given(st.lists(st.tuples(st.sampled_from(["disk", "marker", "libc", "listening"]), AWKWARD)))
def test_nothing_that_a_host_says_breaks_the_checks(lines: list[tuple[str, str]]) -> None:
    found(facts(*map("=".join, lines), f"disk=/ x {'9' * 400} 1 {'9' * 40} 1% /"))


@SEEDED
@given(st.lists(AWKWARD, min_size=5, max_size=20), st.sampled_from(["sh", "bash"]))
def test_a_shell_reads_back_any_value_that_we_assign(values: list[str], shell: str) -> None:
    script = "".join(f"{assignments(v=value)}printf '%s\\0' \"$v\"\n" for value in values)
    done = subprocess.run([shell], input=script.encode(), capture_output=True, env={"LC_ALL": "C"})
    assert done.stdout.decode().split("\0")[:-1] == values


@SEEDED
@given(AWKWARD)
def test_yaml_reads_back_any_value_in_the_join_configuration(value: str) -> None:
    wanted = plan(kubelet={"extraArgs": {"any": value}}, taints=[{"key": value, "effect": value}])
    registration = join(facts(), wanted, value)["nodeRegistration"]
    assert registration["name"] == registration["taints"][0]["key"] == value
    assert flags(facts(), wanted)["any"] == value


@pytest.mark.parametrize("value", ["1e3", "y", "n", "0o17", "089", "1_0e2"])
def test_what_only_gos_yaml_takes_for_a_number_or_a_boolean_is_quoted(value: str) -> None:
    text = settings.join_configuration(plan(), facts(), value)
    assert f'"{value}"' in text


@pytest.mark.parametrize("flag", ["root-dir", "root_dir"])
def test_a_flag_counts_in_either_spelling(flag: str) -> None:
    wanted = plan(kubelet={"extraArgs": {flag: "/data/k", "fail_swap_on": "false"}})
    assert "/data/k" in settings.data_folders(wanted) and settings.tolerates_swap(wanted)
    flags = join(facts(), wanted)["nodeRegistration"]["kubeletExtraArgs"]
    assert [each for each in flags if "root" in each["name"]] == [
        {"name": "root-dir", "value": "/data/k"}
    ]


def test_a_proxys_password_is_only_in_a_file_that_root_alone_reads() -> None:
    url = 'http://me:s3cret"$x`\\@proxy:3128'
    wanted = replace(plan(), cluster=ClusterSpec.model_validate({"proxy": {"https": url}}))
    files = settings.files(wanted, facts(), Version(2, 3, 0))
    [(path, mode, text)] = [(path, *file) for path, file in files.items() if "s3cret" in file[1]]
    assert mode == "600" and f"EnvironmentFile={path}" in str(files)
    # systemd reads double quotes there as sh does.
    assert (
        subprocess.check_output(["sh", "-c", f'{text}printf %s "$HTTPS_PROXY"'], text=True) == url
    )


@pytest.mark.parametrize(
    ("server", "kernel", "refused"),
    [
        ("v1.31.9", "4.18.0-553.el8_10.x86_64", False),
        ("v1.32.0", "4.18.0-553.el8_10.x86_64", True),
        ("v1.33.4", "4.18.0-553.el8_10.x86_64", True),
        ("v1.33.4", "4.19.90-2112.oe1.x86_64", False),
        ("v1.34.3", "4.18.0-553.el8_10.x86_64", False),
    ],
)
def test_a_kernel_that_kubeadm_refuses_fails_first(server: str, kernel: str, refused: bool) -> None:
    expected = {Check.KERNEL: "error"} if refused else {}
    assert levels(facts(f"kernel={kernel}"), plan(server)) == expected


@pytest.mark.parametrize(
    ("server", "runtime", "warned"),
    [
        ("v1.34.3", "v1.7.24", True),
        ("v1.34.3", "v1.7.28", False),
        ("v1.34.3", "v2.3.7", False),
        ("v1.35.4", "v2.0.7", True),
        ("v1.37.2", "v1.7.30", True),
        ("v1.30.1", "v1.6.20", False),
    ],
)
def test_a_containerd_that_is_not_listed_for_the_release_is_a_warning(
    server: str, runtime: str, warned: bool
) -> None:
    named = releases.runtime(plan(server, cluster={"containerdVersion": runtime}), None)
    assert [finding.blocks for finding in named] == ([False] if warned else [])


def test_network_manager_is_a_warning() -> None:
    assert levels(facts("network_manager=yes")) == {Check.NETWORK_MANAGER: "warning"}
