"""Making a sandbox host odd, and seeing what was done to it."""

import itertools
import json
import shlex
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import yaml

from bke_operator.api.base import Object
from bke_operator.sandbox.local.network import GATEWAY
from tests.support.kube import Kube
from tests.support.machine import Machine
from tests.support.waiting import until
from tests.support.workers import Fleet

ROOT = Path(__file__).parents[2]
_spare = (f"192.168.200.{n}" for n in itertools.cycle(range(10, 100)))  # below the hosts' own


def spare_address() -> str:
    return next(_spare)


def add_addresses(host: Machine, count: int) -> list[str]:
    """With these, one host can stand for several."""
    addresses = [spare_address() for _ in range(count)]
    host.sh("ip -batch -", stdin="".join(f"address add {ip}/24 dev eth0\n" for ip in addresses))
    return addresses


def configure_sshd(host: Machine, settings: str, before: str = ":") -> None:
    """`settings` win over the host's own. The script `before` runs first."""
    host.sh(
        f"{before}\ncat >/etc/ssh/sshd_config.d/00-test.conf\n"
        "systemctl reset-failed ssh; systemctl restart ssh",
        stdin=settings + "\n",
    )


def user(name: str, password: str, sudo: str = "ALL", shell: str = "/bin/bash") -> str:
    """A script that adds a user. A cheap hash keeps the many logins fast."""
    rule = f"echo '{name} ALL=(ALL) {sudo}' >/etc/sudoers.d/{name}" if sudo else ""
    entry = shlex.quote(f"{name}:{password}")
    return f"useradd -N -m -s {shell} {name}\nprintf '%s\\n' {entry} | chpasswd -c SHA256\n{rule}\n"


def sshd_log(host: Machine) -> str:
    return host.sh("journalctl --sync; journalctl -q -o cat -t sshd -t sudo").stdout


def contents(host: Machine) -> list[str]:
    """Each path where a worker could leave something, and the digests of the settings."""
    listing = host.sh(
        "find /etc /opt /usr/local /usr/libexec /var/lib ! -path '/var/lib/systemd/*' |\n"
        "grep -vE '^/var/lib/(apt/lists|dnf)/' | sort\n"
        "find /etc -type f -exec md5sum {} + | sort; cat /proc/sys/net/ipv4/ip_forward"
    )
    return listing.stdout.splitlines()


def check(lab: Kube, *objects: Object, options: tuple[str, ...] = ()) -> Object:
    """The report of `bke-operator check`, with its objects by name."""
    manifests = "\n---\n".join(map(json.dumps, objects))
    done = lab.cli("check", "-f", "-", "-o", "json", *options, stdin=manifests, check=False)
    assert done.stdout, done.stderr
    report = json.loads(done.stdout)
    assert done.returncode == (0 if report["passed"] else 1), done.stderr
    return report | {"objects": {each["name"]: each for each in report["objects"]}}


def errors(verdict: Object) -> dict[str, str]:
    return {each["check"]: each["message"] for each in verdict["findings"] if each["blocks"]}


def run_pod(fleet: Fleet, name: str, spec: Object, timeout: int = 120) -> None:
    """A Ready Node proves little until a Pod has run on it."""
    until(lambda: fleet.workload.get("serviceaccount", "default", fleet.name))
    fleet.workload.apply(fleet.object("Pod", name, spec=spec))
    ready = fleet.kubectl(
        "wait", "--for=condition=Ready", f"pod/{name}", f"--timeout={timeout}s", check=False
    )
    assert ready.returncode == 0, fleet.kubectl("describe", "pod", name).stdout


@contextmanager
def serving(lab: Kube, module: str, *args: str | Path) -> Iterator[Object]:
    """Run a server of `tests.support` inside the sandbox. Gives the JSON line that it prints."""
    argv = (sys.executable, "-m", f"tests.support.{module}", f"--listen={GATEWAY}:0", *args)
    with lab.popen(*argv, cwd=ROOT, stdout=subprocess.PIPE) as server:
        try:
            yield json.loads(server.stdout.readline())
        finally:
            server.kill()


@contextmanager
def kubelet_configuration(lab: Kube, **changes) -> Iterator[None]:
    """Change what the cluster tells its kubelets, for a while."""

    def store(text: str) -> None:
        patch = json.dumps({"data": {"kubelet": text}})
        lab.kubectl("patch", "configmap", "kubelet-config", "-n", "kube-system", "-p", patch)

    before = lab.get("configmap", "kubelet-config", "kube-system")["data"]["kubelet"]
    store(yaml.safe_dump(yaml.safe_load(before) | changes))
    try:
        yield
    finally:
        store(before)
