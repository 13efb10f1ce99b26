"""A stand-in for a CNI DaemonSet: it writes a host's CNI configuration when its Node registers.

It runs as a process of its own, one for each cluster, with `KUBECONFIG` naming that cluster.
"""

import json
import subprocess
import sys
import time
from collections.abc import Iterator
from typing import Any

from bke_operator.api import names
from bke_operator.api.errors import Error
from bke_operator.sandbox.host import base as hosts
from bke_operator.sandbox.lifecycle import Sandbox
from bke_operator.sandbox.local.commands import run

CONFIG_PATH = "/etc/cni/net.d/10-sandbox.conflist"
RECONNECT_SECONDS = 0.5
HOST_NUMBERS = {hosts.address(number): number for number in hosts.NUMBERS}


def host_number(node: dict[str, Any]) -> int | None:
    """Return the number of a Node's host. A fake Node may have a host's address, and has none."""
    if names.KWOK_NODE in node["metadata"].get("annotations", {}):
        return None
    addresses = (entry["address"] for entry in node.get("status", {}).get("addresses", ()))
    return next((HOST_NUMBERS[ip] for ip in addresses if ip in HOST_NUMBERS), None)


def configure(host: hosts.Host) -> None:
    ipam = {"type": "host-local", "subnet": host.pod_subnet, "routes": [{"dst": "0.0.0.0/0"}]}
    config = {
        "cniVersion": "1.0.0",
        "name": "sandbox",
        "plugins": [{"type": "bridge", "bridge": "cni0", "isGateway": True, "ipam": ipam}],
    }
    write = ["install", "-D", "--mode=644", "/dev/stdin", CONFIG_PATH]
    run(host.enter(write), stdin=json.dumps(config))


def watch_nodes() -> Iterator[dict[str, Any]]:
    """Yield every Node, now and after each change, through any outage of the API server."""
    argv = ["kubectl", "get", "--raw=/api/v1/nodes?watch=true"]
    while True:
        with subprocess.Popen(argv, stdout=subprocess.PIPE) as watch:
            for line in watch.stdout or ():
                event = json.loads(line) if line.endswith(b"\n") else {}
                if event.get("type") in ("ADDED", "MODIFIED"):
                    yield event["object"]
        time.sleep(RECONNECT_SECONDS)


def main() -> None:
    sandbox = Sandbox.open()
    # Once for each Node and installation of its host: a later change must not put the file back on
    # a host that was reset.
    served: set[tuple[str, str]] = set()
    for node in watch_nodes():
        machine = node.get("status", {}).get("nodeInfo", {}).get("machineID", "")
        if (which := (node["metadata"]["uid"], machine)) not in served and (
            number := host_number(node)
        ):
            try:
                configure(sandbox.host(number))
                served.add(which)
            except Error as error:
                print(error, file=sys.stderr)


if __name__ == "__main__":
    main()
