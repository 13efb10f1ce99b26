"""`bke-operator history`."""

import json
from typing import Annotated

import typer

from bke_operator.cli.completion import NodeNames
from bke_operator.cli.options import (
    Context,
    Kubeconfig,
    Output,
    OutputFormat,
    Selector,
    with_client,
)
from bke_operator.cli.tables import aligned, duration, plain

_HEADINGS = (
    *("NAMESPACE", "NAME", "STARTED", "OPERATION", "REASON"),
    *("TOOK", "RESULT", "BY", "MESSAGE"),
)


def history(
    nodes: NodeNames = None,
    selector: Selector = "",
    namespace: Annotated[
        str, typer.Option("--namespace", "-n", help="The namespace. Default: all.")
    ] = "",
    output: Output = OutputFormat.TABLE,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Show each worker's last 20 operations, the oldest first."""
    from bke_operator.admin.progress import Selection
    from bke_operator.admin.steering import find

    chosen = Selection(namespace, set(nodes or ()), selector)
    found = with_client(kubeconfig, context, lambda client: find(client, chosen))
    entries = [(node.key, entry) for node in found for entry in node.status.history]
    entries.sort(key=lambda each: each[1].started_at)
    if output is OutputFormat.JSON:
        dumped = [key._asdict() | entry.model_dump(mode="json") for key, entry in entries]
        typer.echo(json.dumps({"operations": dumped}, indent=2))
        return
    rows = [
        (
            *(*key, e.started_at, e.operation, e.reason, duration(e.seconds), e.result),
            *(plain(e.requested_by) or "-", plain(e.message)),
        )
        for key, e in entries
    ]
    typer.echo("\n".join(aligned([_HEADINGS, *rows])))
