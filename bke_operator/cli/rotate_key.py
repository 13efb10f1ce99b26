"""`bke-operator rotate-key`."""

from typing import TYPE_CHECKING, Annotated

import typer

from bke_operator.api.errors import Error
from bke_operator.cli.options import Context, Kubeconfig, with_client

if TYPE_CHECKING:
    from bke_operator.kube.client import Client

GRACE = 120  # a replica's watch may hang for 40 s, and a request that it sealed may take 60 s more


def rotate_key(
    prune: Annotated[
        bool,
        typer.Option("--prune", help="Then drop the old keys. Older backups will not open."),
    ] = False,
    grace: Annotated[
        float,
        typer.Option(
            min=0, metavar="SECONDS", help="How many seconds --prune waits for requests in flight."
        ),
    ] = GRACE,
    lost: Annotated[
        bool,
        typer.Option("--lost", help="Make a new key Secret, if the old one is gone for good."),
    ] = False,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Encrypt every stored password with a new key."""
    import asyncio

    from bke_operator.admin import rotate

    async def work(client: "Client") -> None:
        keyring = await rotate.add_key(client, lost=lost)
        typer.echo(f"Key {keyring.primary} seals from now on.")
        outcome = await rotate.reseal(client, keyring)
        typer.echo(f"Passwords sealed again: {outcome.resealed}.")
        if prune:
            typer.echo(f"Waiting {grace:g} s for requests that were sealed with an old key.")
            await asyncio.sleep(grace)
            outcome = await rotate.reseal(client, keyring)
            dropped = await rotate.drop_keys(client, keyring, outcome.keys_in_use)
            typer.echo(f"Keys dropped: {', '.join(dropped) or 'none'}.")
        elif old := len(keyring.keys) - 1:
            typer.echo(f"Old keys kept for backups: {old}. --prune drops them.")
        if outcome.unreadable:
            lines = (f"{key}: the password {why}" for key, why in outcome.unreadable.items())
            heading = "give these BKENodes their passwords again:"
            raise Error("\n  ".join((heading, *sorted(lines))))

    with_client(kubeconfig, context, work)
