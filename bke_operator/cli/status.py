"""`bke-operator status`."""

from typing import Annotated

import typer

from bke_operator.api.errors import Error
from bke_operator.cli.options import Context, Kubeconfig, Output, OutputFormat, with_client

_FRAME_SECONDS = 0.1


def status(
    nodes: Annotated[
        list[str] | None, typer.Argument(metavar="[NAME]...", help="BKENodes. Default: all.")
    ] = None,
    namespace: Annotated[
        str, typer.Option("--namespace", "-n", help="The namespace. Default: all.")
    ] = "",
    watch: Annotated[bool, typer.Option("--watch", "-w", help="Keep showing changes.")] = False,
    wait: Annotated[
        bool,
        typer.Option("--wait", help="End when each is Ready or has failed; 0 if all are Ready."),
    ] = False,
    timeout: Annotated[float, typer.Option(min=0, help="How many seconds to wait.")] = 600,
    output: Output = OutputFormat.TABLE,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Show each BKENode's state, step, elapsed time and cause of failure."""
    import asyncio
    import time
    from datetime import UTC, datetime

    from bke_operator.admin.progress import Outcome, Progress, board
    from bke_operator.cli.status_view import summary, view
    from bke_operator.kube.client import Client

    async def follow(client: Client) -> list[Progress]:
        deadline = time.monotonic() + timeout
        async with board(client, namespace, set(nodes or ())) as source:
            rows = source.read(datetime.now(UTC))
            where = f" in namespace {namespace}" if namespace else ""
            if unknown := set(nodes or ()) - {row.key.name for row in rows}:
                raise Error(f"there is no BKENode {', '.join(sorted(unknown))}{where}")
            if wait and not rows:
                raise Error(f"there is no BKENode to wait for{where}")

            def goes_on() -> bool:
                pending = any(row.outcome is Outcome.PENDING for row in rows)
                return pending and time.monotonic() < deadline if wait else watch

            with view(output, watch, wait) as show:
                show(rows)
                while goes_on():
                    await asyncio.sleep(_FRAME_SECONDS)
                    await source.changed(within=1)
                    rows = source.read(datetime.now(UTC))
                    show(rows)
            return rows

    rows = with_client(kubeconfig, context, follow)
    outcomes = {row.outcome for row in rows}
    if wait and outcomes - {Outcome.READY}:
        late = f" after {timeout:g} s" if Outcome.PENDING in outcomes else ""
        raise Error(f"not all nodes are Ready{late}: {summary(rows)}")
