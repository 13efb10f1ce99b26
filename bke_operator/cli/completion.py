"""Names from the cluster, for the shell to complete."""

from typing import Annotated

import typer

from bke_operator.api.errors import Error
from bke_operator.cli.options import with_client

_SECONDS = 3


def bkenode_names(ctx: typer.Context, incomplete: str) -> list[str]:
    return _names("bkenodes", ctx, incomplete)


def rollout_names(ctx: typer.Context, incomplete: str) -> list[str]:
    return _names("bkerollouts", ctx, incomplete)


def _names(plural: str, ctx: typer.Context, incomplete: str) -> list[str]:
    """Offer the names of a kind's objects, or nothing if the cluster does not give them at once."""
    import asyncio

    from bke_operator.api.names import API_VERSION
    from bke_operator.kube.client import Client
    from bke_operator.kube.resources import Resource

    typed, kind = ctx.params, Resource(API_VERSION, "", plural)

    async def names(client: Client) -> set[str]:
        async with asyncio.timeout(_SECONDS):
            stored = await client.items(kind, typed.get("namespace") or "")
        return {each["metadata"]["name"] for each in stored}

    try:
        found = with_client(typed.get("kubeconfig"), typed.get("context"), names)
    except (Error, TimeoutError):
        return []
    return sorted(name for name in found if name.startswith(incomplete))


NodeNames = Annotated[
    list[str] | None,
    typer.Argument(metavar="NAME", help="The names of BKENodes.", autocompletion=bkenode_names),
]
RolloutName = Annotated[
    str,
    typer.Argument(
        metavar="ROLLOUT",
        help="The name of a BKERollout. Default: the one under way.",
        autocompletion=rollout_names,
    ),
]
