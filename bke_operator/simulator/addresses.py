"""Hands out Pod IPs."""

from collections.abc import Callable
from ipaddress import ip_network

from bke_operator.api.errors import Error

SHARED_RANGE = "100.64.0.0/10"


class Addresses:
    """The source of Pod IPs.

    It goes round each range, so an address is not offered again while its Pod is being written.
    """

    def __init__(self, taken: Callable[[str], object]) -> None:
        self._taken = taken
        self._last: dict[str, int] = {}

    def take(self, pod_cidr: str) -> str:
        """Take a free IP from the Node's own range, or else from the shared one."""
        for cidr in filter(None, (pod_cidr, SHARED_RANGE)):
            network = ip_network(cidr, strict=False)
            usable = network.num_addresses - 3  # less the network's, the gateway's and broadcast
            for _ in range(usable):
                self._last[cidr] = (self._last.get(cidr, -1) + 1) % usable
                if not self._taken(address := str(network[self._last[cidr] + 2])):
                    return address
        raise Error(f"every Pod IP in {SHARED_RANGE} is in use; delete some fake Pods")
