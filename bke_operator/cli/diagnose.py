"""`bke-operator diagnose`."""

from typing import Annotated

import typer

from bke_operator.cli.completion import bkenode_names
from bke_operator.cli.options import Context, Kubeconfig, with_client


def diagnose(
    name: Annotated[
        str,
        typer.Argument(
            metavar="BKENODE",
            help="The name of the BKENode, or of its Node.",
            autocompletion=bkenode_names,
        ),
    ],
    namespace: Annotated[
        str, typer.Option("--namespace", "-n", help="The BKENode's namespace. Default: search all.")
    ] = "",
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Print a host's facts and logs, and try a Pod on it. Exits with 0 if nothing is wrong."""
    from bke_operator.admin.diagnose import diagnose as ask

    lines, well = with_client(kubeconfig, context, lambda client: ask(client, namespace, name))
    typer.echo("\n".join(lines))
    if not well:
        raise typer.Exit(1)
