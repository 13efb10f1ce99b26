"""A cluster's DNS for sandbox hosts: CoreDNS, at the address that kubelets give to Pods."""

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bke_operator.sandbox.supply import conda
from bke_operator.sandbox.supply.cache import Cache
from tests.support.lab import Lab

ADDRESS = "10.96.0.10"
_COREFILE = f""". {{
  bind {ADDRESS}
  hosts {{
    10.96.0.1 kubernetes.default.svc.cluster.local
    fallthrough
  }}
  template ANY ANY {{
    match ^kubernetes[.]default[.][^s]
    rcode NXDOMAIN
    fallthrough
  }}
}}
"""


def coredns(cache: Cache) -> Path:
    return conda.environment(cache, "coredns", "Fetching CoreDNS", "coredns") / "bin/coredns"


@contextmanager
def resolving(lab: Lab) -> Iterator[None]:
    (corefile := lab.directory / "Corefile").write_text(_COREFILE)
    lab.run("ip", "address", "add", f"{ADDRESS}/32", "dev", "lo")
    argv = coredns(lab.sandbox.cache), "-conf", corefile
    with lab.popen(*argv, stdout=subprocess.DEVNULL) as server:
        try:
            yield
        finally:
            server.kill()
            lab.run("ip", "address", "del", f"{ADDRESS}/32", "dev", "lo")
