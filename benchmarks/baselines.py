"""What an admin would do without an operator: a bare script, or a lean Ansible playbook.

Both install the very files of the operator's bundle, and neither checks or verifies anything.
"""

import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from benchmarks.relay import Relays
from bke_operator.api.cluster import ClusterSpec
from bke_operator.api.versions import Version
from bke_operator.artifacts.bundle import Entry, read_index
from bke_operator.provisioners.ssh.settings import containerd
from bke_operator.sandbox.host.base import PASSWORD, Host
from bke_operator.sandbox.lifecycle import Sandbox
from bke_operator.sandbox.local.network import GATEWAY
from bke_operator.sandbox.local.waiting import wait_for

FILES = Path(__file__).parent / "baseline"
PORT = 8080


class Baselines:
    def __init__(self, box: Sandbox) -> None:
        self._box, self._www = box, box.layout.live / "www"
        shutil.copytree(FILES, self._www)
        entries = self.offer_bundle()
        spec = ClusterSpec.model_validate({"containerd": {"cri": {"restrict_oom_score_adj": True}}})
        pause = containerd.pause_image(spec, {}, Version.parse(entries["kubeadm"].version))
        runtime = Version.parse(entries["containerd"].version)
        cri = spec.containerd.cri
        config = containerd.files(spec, cri, (), runtime, systemd_cgroup=True, pause_image=pause)
        (self._www / "config.toml").write_text(config[containerd.CONFIG])
        (self._www / "askpass").write_text(f"#!/bin/sh\necho {PASSWORD}\n")
        (self._www / "askpass").chmod(0o755)

        server = [
            sys.executable,
            "-m",
            "http.server",
            str(PORT),
            "-b",
            GATEWAY,
            "-d",
            str(self._www),
        ]
        box.network.start(box.network.daemon("www"), server)
        wait_for(lambda: box.network.get(GATEWAY, PORT, "/") is not None, "the file server")

    def offer_bundle(self) -> dict[str, Entry]:
        """Put the bundle's files where the baselines look for them, each in its last release."""
        bundle = self._box.layout.bundle
        index = sorted(read_index(bundle), key=lambda entry: entry.version)
        entries = {entry.name or entry.component.value: entry for entry in index}
        for name, entry in entries.items():
            (self._www / name).unlink(missing_ok=True)
            (self._www / name).hardlink_to(bundle / entry.file)
        return entries

    def script(self, hosts: Sequence[Host]) -> list[str]:
        return ["sh", str(self._www / "by-script.sh"), *(host.ip for host in hosts)]

    def ansible(self, hosts: Sequence[Host], via: Relays | None = None) -> list[str]:
        return self._playing(hosts, via, "join.yaml")

    def upgrade_script(self, hosts: Sequence[Host], version: Version) -> list[str]:
        workers = (f"{host.name}={host.ip}" for host in hosts)
        return ["sh", str(self._www / "upgrade.sh"), str(version), *workers]

    def upgrade_ansible(
        self, hosts: Sequence[Host], version: Version, via: Relays | None
    ) -> list[str]:
        return self._playing(hosts, via, "upgrade.yaml", "-e", f"version={version}")

    def patch_ansible(self, hosts: Sequence[Host], via: Relays | None) -> list[str]:
        return self._playing(hosts, via, "patch.yaml")

    def _playing(self, hosts: Sequence[Host], via: Relays | None, *arguments: str) -> list[str]:
        login = f"ansible_user=root ansible_password={PASSWORD}"
        with (self._www / "inventory").open("w") as inventory:
            for host in hosts:
                address, port = via[host.number] if via else (host.ip, 22)
                inventory.write(f"{host.name} ansible_host={address} ansible_port={port} {login}\n")
        return ["sh", str(self._www / "by-ansible.sh"), *arguments]
