"""The gRPC server. It talks to the holder of one client certificate, and to nobody else."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import timedelta
from typing import Any

import grpc
from google.protobuf.message import Message

from bke_operator.api import names
from bke_operator.api.base import Key
from bke_operator.api.errors import Error
from bke_operator.autoscaler import messages_pb2 as m
from bke_operator.autoscaler.provider import Provider
from bke_operator.kube.client import ApiError, Client, Conflict
from bke_operator.kube.resources import SECRETS
from bke_operator.management.pairs import Pair
from bke_operator.management.secrets import decoded, encoded

log = logging.getLogger(__name__)

SERVICE = "clusterautoscaler.cloudprovider.v1.externalgrpc.CloudProvider"
FORMAT = b"1"
LIFETIME = timedelta(days=3650)  # the autoscaler reads its files once, at its start
_SECRET = Key(names.SYSTEM_NAMESPACE, names.AUTOSCALER_SECRET)
_HOSTS = frozenset({f"{names.OPERATOR}.{names.SYSTEM_NAMESPACE}.svc", "localhost", "127.0.0.1"})


async def serve(provider: Provider, client: Client, address: str, port: int) -> None:
    """Serve cluster-autoscaler until cancelled.

    Pricing and per-group options get gRPC's own `Unimplemented`.
    """
    files = await _certificates(client)
    credentials = grpc.ssl_server_credentials(
        [(files["server.key"], files["server.crt"])], files["client.crt"], require_client_auth=True
    )
    methods = {
        "NodeGroups": _method(m.Empty, provider.groups),
        "NodeGroupForNode": _method(m.AboutNode, provider.group_for_node),
        "NodeGroupTargetSize": _method(m.AboutGroup, provider.target_size),
        "NodeGroupIncreaseSize": _method(m.Resize, provider.increase),
        "NodeGroupDecreaseTargetSize": _method(m.Resize, provider.decrease),
        "NodeGroupDeleteNodes": _method(m.Removal, provider.delete_nodes),
        "NodeGroupNodes": _method(m.AboutGroup, provider.instances),
        "NodeGroupTemplateNodeInfo": _method(m.AboutGroup, provider.template),
        "GPULabel": _method(m.Empty, provider.gpu_label),
    }
    for name in ("Refresh", "Cleanup", "GetAvailableGPUTypes"):
        methods[name] = _method(m.Empty, provider.nothing)
    server = grpc.aio.server(
        handlers=[grpc.method_handlers_generic_handler(SERVICE, methods)],
        options=[("grpc.so_reuseport", 0)],
    )
    try:
        server.add_secure_port(
            f"[{address}]:{port}" if ":" in address else f"{address}:{port}", credentials
        )
    except RuntimeError:
        raise Error(f"cannot listen on port {port}; choose another --autoscale-port") from None
    await server.start()
    log.info("serving cluster-autoscaler on %s:%d", address, port)
    try:
        await asyncio.Future()
    finally:
        await server.stop(None)


def _method(
    request: type[Message], answer: Callable[[Any], Awaitable[Message]]
) -> "grpc.RpcMethodHandler[Any, Any]":
    async def handle(given: Message, context: "grpc.aio.ServicerContext[Any, Any]") -> bytes:
        try:
            reply = await answer(given)
        except ApiError as error:
            await context.abort(grpc.StatusCode.UNAVAILABLE, str(error))
        except Error as error:
            await context.abort(grpc.StatusCode.FAILED_PRECONDITION, str(error))
        return reply.SerializeToString()

    return grpc.unary_unary_rpc_method_handler(handle, request.FromString)


async def _certificates(client: Client) -> dict[str, bytes]:
    """Read the certificates from their Secret. The first replica makes them."""
    while True:
        try:
            if secret := await client.get(SECRETS, _SECRET):
                break
            with suppress(Conflict):
                await client.create(_new_secret())
        except ApiError as error:
            log.warning("cannot get the autoscaler's certificates yet: %s", error)
            await asyncio.sleep(1)
    files = decoded(secret)
    if files.get("format") != FORMAT or not {"server.crt", "server.key", "client.crt"} <= set(
        files
    ):
        raise Error(f"Secret {_SECRET} is incomplete, or from a newer release; delete it")
    return files


def _new_secret() -> dict[str, object]:
    server = Pair.issue(_HOSTS, LIFETIME)
    caller = Pair.issue(frozenset({names.AUTOSCALER}), LIFETIME, client=True)
    files = {
        "format": FORMAT,
        **{"server.crt": server.public, "server.key": server.private},
        **{"client.crt": caller.public, "client.key": caller.private},
    }
    return {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {**_SECRET._asdict(), "labels": {names.PART_OF_LABEL: names.OPERATOR}},
        "data": encoded(files),
    }
