"""A host with every oddity that should not matter joins, runs a Pod, reboots and leaves."""

import json
import random
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import pytest

from bke_operator.provisioners.ssh.settings import unit_string
from tests.support import Lab, Machine, until
from tests.support.hosts import configure_sshd, contents, run_pod, serving, user
from tests.support.workers import Fleet, pod_spec

PASSWORD = """密码 "it's" $ssh & `more`"""
REGISTRY_PASSWORD = 'registry\'s "secret"'
PROXY = "http://192.168.200.251:3128"  # nothing answers there
TAINT = {"key": "example.com/reserved", "value": "yes", "effect": "NoSchedule"}

ODDITIES = f"""
sed -i '/^AcceptEnv/d; /^Subsystem/d' /etc/ssh/sshd_config
echo 'echo "Last login: never"; umask 077' >/home/ops/.cshrc
echo 'Defaults passprompt="请输入密码：", umask=077' >/etc/sudoers.d/zz
rm /usr/bin/curl /usr/bin/python3 /usr/bin/zstd
ln -sf bash /usr/bin/sh
mount -t tmpfs -o noexec none /tmp

ip link add other type bridge; ip address add 10.99.0.2/24 dev other; ip link set other up
ip route replace default via 10.99.0.1 dev other onlink

printf '/swapfile none swap sw 0 0\\n' >>/etc/fstab; swapon -a; swapon /dev/zram0
printf '[Swap]\\nWhat=/dev/sdz9\\n' >/etc/systemd/system/dev-sdz9.swap
printf '[Service]\\nExecStart=/usr/sbin/swapon /dev/zram0\\n' >/etc/systemd/system/zramswap.service
systemctl -q add-wants multi-user.target zramswap.service
printf 'net.ipv4.ip_forward = 0\\nnet.ipv4.conf.all.forwarding=0\\n' >>/etc/sysctl.conf

printf 'https_proxy={PROXY}\\nHTTPS_PROXY={PROXY}\\n' >>/etc/environment
systemctl set-environment HTTPS_PROXY={PROXY} no_proxy=corp.example
"""
# /usr/local/sbin comes first on every PATH that matters.
RECORDER = """
cat >/run.sh <<'END'
#!/bin/dash
printf '%s\\n' "$0 $*" >>/run/argv
exec "/usr/bin/${0##*/}" "$@"
END
chmod 755 /run.sh; install -m 666 /dev/null /run/argv
cd /usr/bin; for tool in *; do [ -d "$tool" ] || echo "$tool"; done >/run/tools
cd /usr/local/sbin; perl -lne 'symlink "/run.sh", $_' /run/tools
"""


@dataclass
class Joined:
    fleet: Fleet
    host: Machine
    before: list[str]
    first_seen: dict
    argv: str


@contextmanager
def joined(real: Lab, hostname: str) -> Iterator[Joined]:
    host = real.fresh_host()
    login = user("ops", PASSWORD, shell="/usr/bin/tcsh")
    configure_sshd(host, "", f"{login}hostname {hostname}{ODDITIES}")
    before = contents(host)
    host.sh(RECORDER)
    watch = (
        "kubectl",
        "get",
        "nodes",
        "--watch",
        f"--field-selector=metadata.name={hostname.lower()}",
    )
    with (
        serving(real, "registry", f"--login=robot:{REGISTRY_PASSWORD}") as registry,
        Fleet.of(real) as fleet,
        real.popen(*watch, "-ojsonpath={.spec}{'\\n'}", stdout=subprocess.PIPE) as nodes,
    ):
        try:
            real.apply(fleet.secret("robot", {"username": "robot", "password": REGISTRY_PASSWORD}))
            mirror = {
                "host": "registry.example",
                "mirrors": [registry["url"]],
                "ca": registry["ca"],
            }
            root = {"name": "kubelet-root-dir", "hostPath": "/var/data/kubelet"}
            settings = {
                "containerRuntime": {"param": {"data-root": "/var/data/containerd"}},
                "kubelet": {"extraArgs": {"max-pods": "42"}, "extraVolumes": [root]},
            }
            fleet.patch_cluster(
                registries=[mirror | {"credentialsSecretRef": {"name": "robot"}}],
                proxy={"https": PROXY, "noProxy": ["intranet.example"]},
                clusterConfig={"cluster": settings},
            )
            role = {"key": "node-role.kubernetes.io/gpu"}
            fleet.join(host, username="ops", password=PASSWORD, labels=[role], taints=[TAINT])
            first_seen = json.loads(nodes.stdout.readline())
        finally:
            nodes.kill()
        argv = host.sh(
            "/usr/bin/find /usr/local/sbin -type l -delete; /usr/bin/cat /run/argv"
        ).stdout
        yield Joined(fleet, host, before, first_seen, argv)


@pytest.fixture(scope="module")
def odd(real: Lab) -> Iterator[Joined]:
    """For the tests that leave it joined and running."""
    with real.lending_hosts(), joined(real, "Odd-Worker") as odd:
        yield odd


@pytest.fixture
def leaving(real: Lab) -> Iterator[Joined]:
    with joined(real, "Odd-Leaver") as odd:
        yield odd


def test_the_node_has_the_right_name_address_labels_and_flags(odd: Joined) -> None:
    node = odd.fleet.node(odd.host.name)
    assert node["metadata"]["name"] == "odd-worker"
    assert "node-role.kubernetes.io/gpu" in node["metadata"]["labels"]
    assert {"type": "InternalIP", "address": odd.host.ip} in node["status"]["addresses"]
    assert node["status"]["capacity"]["pods"] == "42"


def test_the_taints_are_there_from_the_first_moment(odd: Joined) -> None:
    assert TAINT in odd.first_seen["taints"]


def test_a_pod_runs_from_a_mirror_with_a_ca_and_a_login(odd: Joined) -> None:
    spec = pod_spec("odd-worker", tolerations=[TAINT])
    spec["containers"][0]["image"] = "registry.example/team/app:1"
    run_pod(odd.fleet, "pulled", spec)
    assert odd.host.sh("ls /var/data/kubelet/pods /var/data/containerd").stdout.count("\n") > 4
    odd.host.sh("test ! -e /var/lib/containerd; test ! -e /var/lib/kubelet/pods")


def test_the_pause_image_is_pinned(odd: Joined) -> None:
    (pause,) = odd.host.sh("ctr -n k8s.io images list 'name~=pause:' | sed 1d").stdout.splitlines()
    assert "io.cri-containerd.pinned=pinned" in pause


def test_the_proxy_is_for_images_and_never_for_the_cluster(odd: Joined) -> None:
    environment = odd.host.sh("systemctl show -p Environment containerd").stdout
    for part in (f"HTTPS_PROXY={PROXY}", "10.244.0.0/16", "intranet.example", "corp.example"):
        assert part in environment


def test_no_secret_is_in_an_argv_a_log_or_a_file_that_all_can_read(real: Lab, odd: Joined) -> None:
    assert "sudo -S" in odd.argv and "dd of=/var/lib/bke-operator" in odd.argv
    journal = odd.host.sh("journalctl -q -o cat").stdout
    readable = odd.host.sh("find /etc /run/bke* -type f -perm -o=r -exec cat {} +").stdout
    told = json.dumps([odd.fleet.get(odd.host.name), odd.fleet.events()], ensure_ascii=False)
    for text in (odd.argv, journal, readable, told, real.operator_log()):
        assert "$ssh &" not in text and "registry's" not in text
    for text in (odd.argv, journal, told, real.operator_log()):
        assert "bootstrapToken" not in text


def test_systemd_reads_back_any_value_that_we_quote(odd: Joined) -> None:
    chance = random.Random(1)
    pieces = [*"\"'\\$%#;= \t\n\r{}`é密", "%n", "$HOME", "${HOME}", "\\x41", "\\\n", "\n[Service]"]
    values = {f"V{n}": "".join(chance.choices(pieces, k=chance.randint(1, 9))) for n in range(200)}
    lines = "".join(f"Environment={unit_string(f'{k}={v}')}\n" for k, v in values.items())
    service = "[Service]\nType=oneshot\nExecStart=/usr/bin/cp /proc/self/environ /run/environ\n"
    odd.host.write("/run/systemd/system/quoting.service", service + lines)
    dump = odd.host.sh("systemctl start quoting; od -An -v -tx1 /run/environ").stdout
    read = dict(pair.split("=", 1) for pair in bytes.fromhex(dump).decode().split("\0") if pair)
    assert {name: read.get(name) for name in values} == values


def test_swap_stays_off_through_a_reload_and_a_reboot_until_its_removal(leaving: Joined) -> None:
    fleet, host = leaving.fleet, leaving.host
    run_pod(fleet, "app", pod_spec("odd-leaver", tolerations=[TAINT]))
    state = "swapon --show; cat /proc/sys/net/ipv4/ip_forward"
    assert host.sh(f"sysctl -q --system 2>&- || true; {state}").stdout == "1\n"
    boot = fleet.node(host.name)["status"]["nodeInfo"]["bootID"]

    host.reboot()  # which also gives it its old hostname back
    assert host.sh(state).stdout == "1\n"
    assert "ConditionPathExists" in host.sh("systemctl cat dev-sdz9.swap").stdout
    until(lambda: fleet.node(host.name)["status"]["nodeInfo"]["bootID"] != boot)

    fleet.kubectl("delete", "pods", "--all", "--force")
    fleet.delete(host.name)
    assert sorted(host.sh("swapon --show").stdout.split()) == ["/dev/zram0", "/swapfile"]
    assert set(contents(host)[:-1]) ^ set(leaving.before[:-1]) == set()
