"""Checking ten unchanged hosts against a profile of 20 items, and Ansible doing the same."""

import json
import subprocess
import time
from collections.abc import Iterator

from benchmarks.baselines import FILES
from benchmarks.measures import Result, manifest, ratio, sandbox, timed
from benchmarks.real_hosts import SETTINGS, by_operator, fresh_hosts
from bke_operator.api import names
from bke_operator.api.base import Object
from bke_operator.api.node import BKENode
from bke_operator.kube.resources import BKE_NODES
from bke_operator.sandbox.host.base import PASSWORD
from bke_operator.sandbox.lifecycle import Sandbox
from bke_operator.sandbox.local.waiting import wait_for
from bke_operator.sandbox.scaling import CLUSTER

HOSTS = 10
_SYSCTLS = {
    f"net.ipv4.{name}": "30"
    for name in (
        "tcp_fin_timeout",
        "tcp_keepalive_intvl",
        "tcp_keepalive_probes",
        "tcp_retries2",
        "ipfrag_time",
    )
}
_MODULES, _PACKAGES = ("iscsi_tcp", "nvme_tcp"), ("curl", "sudo", "zstd")
_FILES = {f"/etc/site-{number}.conf": f"setting = {number}\n" for number in range(8)}
_MARKS = ("/etc/firmware-checked", "/etc/disks-checked")


def _profile() -> Object:
    spec = {
        **{"sysctls": _SYSCTLS, "kernelModules": _MODULES, "packages": _PACKAGES},
        "files": [{"path": path, "content": text} for path, text in _FILES.items()],
        "scripts": [
            {"name": path[5:], "check": f"test -e {path}", "apply": f"touch {path}"}
            for path in _MARKS
        ],
    }
    metadata = {"name": "site", "namespace": CLUSTER, "labels": {names.CLUSTER_LABEL: CLUSTER}}
    return {
        "apiVersion": names.API_VERSION,
        "kind": "BKEHostProfile",
        "metadata": metadata,
        "spec": spec,
    }


def _playbook() -> list[Object]:
    """ansible-core has no module for a sysctl or a kernel module, so each is one command."""
    checks = [f"test $(sysctl -n {name}) = {value}" for name, value in _SYSCTLS.items()]
    checks += [f'test -z "$(modprobe -nv {name})"' for name in _MODULES]
    checks += [f"dpkg-query -s {' '.join(_PACKAGES)}", *(f"test -e {path}" for path in _MARKS)]
    tasks: list[Object] = [
        {"shell": check, "check_mode": False, "changed_when": False} for check in checks
    ]
    tasks += [{"copy": {"dest": p, "content": text, "mode": "0644"}} for p, text in _FILES.items()]
    return [{"hosts": "all", "gather_facts": False, "tasks": tasks}]


def bkenodes(box: Sandbox) -> list[BKENode]:
    stored = json.loads(box.cluster().kubectl("get", "bn", "-A", "-o", "json"))["items"]
    return [BKENode.model_validate(each) for each in stored]


def against_check_mode(repeats: int) -> Iterator[Result]:
    """The annotation `retry` has a worker that is well checked at once."""
    ours, theirs = [], []
    with sandbox(SETTINGS) as box, fresh_hosts(box, HOSTS) as hosts:
        folder, cluster = box.layout.live, box.cluster()
        cluster.kubectl("apply", "-f", manifest(box, [_profile()]))
        by_operator(box, hosts)
        login = f"ansible_user=root ansible_password={PASSWORD}"
        (folder / "hosts.ini").write_text("".join(f"{host.ip} {login}\n" for host in hosts))
        (folder / "profile.json").write_text(json.dumps(_playbook()))
        check = box.network.enter(
            ["ansible-playbook", "--check", "-i", "hosts.ini", "profile.json"]
        )
        environment = box.network.environment() | {"LC_ALL": "C.UTF-8"}
        environment |= {
            "ANSIBLE_CONFIG": str(FILES / "ansible.cfg"),
            "ANSIBLE_SSH_CONTROL_PATH_DIR": str(folder),
        }
        ask = ["kubectl", "annotate", "bn", "--all", "-n", CLUSTER, f"{names.RETRY}="]
        for _ in range(repeats):
            before = max(n.status.host.checked_at if n.status.host else "" for n in bkenodes(box))

            def is_checked(event: Object, before: str = before) -> bool:
                found = event["object"]["status"].get("host", {})
                assert not found.keys() & {"differences", "problem"}, found
                return bool(found.get("checkedAt", "") > before)

            ours.append(timed(box, ask, BKE_NODES, HOSTS, is_checked))
            wait_for(lambda: not any(n.record.requests.probe for n in bkenodes(box)), "the counts")
            began = time.monotonic()
            done = subprocess.run(
                check,
                cwd=folder,
                env=environment,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
            )
            theirs.append(time.monotonic() - began)
            assert not done.returncode and done.stdout.count("changed=0") == HOSTS, done
    yield ratio(
        "10 hosts checked: Ansible / operator", 10, at_least=True, ansible=theirs, ours=ours
    )
