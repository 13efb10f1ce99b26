"""Virtual hosts whose system differs from the sandbox's usual one.

Each disk is made by a script of this folder. It runs in a chroot of the usual system, where it
has this machine's speed and package sources, neither of which a guest has.
"""

import os
import shutil
import ssl
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from bke_operator.sandbox.host.machines import Board, VirtualHost
from bke_operator.sandbox.host.shielding import PATH
from bke_operator.sandbox.lifecycle import Sandbox
from bke_operator.sandbox.local.commands import run, tool
from bke_operator.sandbox.supply import debian, systems
from bke_operator.sandbox.supply.cache import Cache, fingerprint
from tests.support.hosts import ROOT
from tests.support.machine import Machine

SCRIPTS = Path(__file__).parent
SCRATCH = "var/tmp/guest"


class Guest(Machine):
    def __init__(self, sandbox: Sandbox, host: VirtualHost) -> None:
        super().__init__(sandbox, host.number)
        self._host = host


@contextmanager
def booted(sandbox: Sandbox, board: Board, disk: Callable[[Cache], Path]) -> Iterator[Machine]:
    """Host 1 of a sandbox, on this board and with this disk."""
    host = VirtualHost(1, sandbox.network, board, disk)
    try:
        sandbox.boot(host, fresh=True)
        yield Guest(sandbox, host)
    finally:
        host.discard()


def image(
    cache: Cache,
    script: str,
    *,
    root: str = ".",
    checkout: Sequence[str] = (),
    depends_on: Sequence[Path] = (),
) -> Path:
    """The disk that `script` makes. It is made again when that or one of `depends_on` changes.

    The script finds the paths `checkout` of this project in /checkout. The disk holds the folder
    `root` of the chroot, and what the script leaves in /export is kept beside it, in `export`.
    """
    usual = systems.machine_root(cache)

    def build(target: Path) -> None:
        system = target / "system"
        run(["cp", "--archive", usual, system])
        if checkout:
            (system / "checkout").mkdir()
            run(["cp", "--recursive", "--parents", *checkout, system / "checkout"], cwd=ROOT)
        _run_inside(system, script)
        if (system / "export").exists():
            (system / "export").rename(target / "export")
        systems.pack_machine(system / root, target)
        shutil.rmtree(system)

    name = f"disk-{Path(script).stem}-{fingerprint(usual.name, SCRIPTS / script, *depends_on)}"
    return cache.entry(name, f"Writing a disk with {script}", build)


def _run_inside(system: Path, script: str) -> None:
    """No package can start a service, or write this machine's kernel settings."""
    (system / SCRATCH).mkdir()
    shutil.copy(SCRIPTS / script, system / SCRATCH)
    resolver, policy = system / "etc/resolv.conf", system / "usr/sbin/policy-rc.d"
    own_resolver = resolver.read_text()
    resolver.write_text(Path("/etc/resolv.conf").read_text())
    policy.write_text("#!/bin/sh\nexit 101\n")
    policy.chmod(0o755)
    env = {
        name: value
        for name, value in os.environ.items()
        if name.lower().endswith("_proxy") or name in ("PIP_INDEX_URL", debian.MIRROR_VARIABLE)
    }
    env |= {"PATH": PATH, "HOME": "/root", "DEBIAN_FRONTEND": "noninteractive"}
    if authorities := ssl.get_default_verify_paths().cafile:
        shutil.copy(authorities, system / SCRATCH / "authorities.pem")
        env["PIP_CERT"] = env["SSL_CERT_FILE"] = f"/{SCRATCH}/authorities.pem"
    # As a mount point, the chroot lets the script make mount namespaces of its own.
    enter = 'mount --bind "$0" "$0" && mount -t proc -o ro proc "$0/proc" && exec chroot "$0" "$@"'
    namespaces = (tool("unshare", "util-linux"), "--mount", "--pid", "--kill-child")
    inside = ("sh", "-c", f"cd /{SCRATCH} && umask 022 && sh -eu {script}")
    run([*namespaces, "sh", "-c", enter, system, *inside], env=env)
    shutil.rmtree(system / SCRATCH)
    policy.unlink()
    resolver.write_text(own_resolver)
