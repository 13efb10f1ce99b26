"""Finding all the API servers of a cluster, so that a client depends on none of them."""

import asyncio
import ipaddress
from collections.abc import Sequence

from bke_operator.api.base import Key
from bke_operator.kube.client import ApiError, Client
from bke_operator.kube.resources import ENDPOINT_SLICES

SLICE = Key("default", "kubernetes")
_LOOK_SECONDS, _SILENT_SECONDS = 5, 4


async def read_servers(client: Client) -> tuple[str, ...]:
    """List each `address:port` that the API servers advertise; none if we may not read that."""
    try:
        found = await client.get(ENDPOINT_SLICES, SLICE) or {}
    except ApiError as error:
        if error.status != 403:
            raise
        return ()
    port = next((int(each["port"]) for each in found.get("ports") or ()), 443)
    listed = (each["addresses"][0] for each in found.get("endpoints") or ())
    addresses = sorted(map(ipaddress.ip_address, listed), key=int)
    return tuple(f"[{a}]:{port}" if a.version == 6 else f"{a}:{port}" for a in addresses)


async def follow(clients: Sequence[Client]) -> None:
    """Keep one cluster's clients told of its servers, and turn them from one that hangs."""
    while True:
        try:
            servers = await asyncio.wait_for(read_servers(clients[0]), _SILENT_SECONDS)
            for client in clients:
                client.alternatives = servers or client.alternatives
        except (TimeoutError, ApiError):
            await asyncio.gather(*(client.fail_over() for client in clients))
        await asyncio.sleep(_LOOK_SECONDS)
