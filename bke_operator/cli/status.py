"""`bke-operator status`."""

from typing import Annotated

import typer

from bke_operator.api.errors import Error
from bke_operator.cli.completion import NodeNames
from bke_operator.cli.options import (
    Context,
    Kubeconfig,
    Output,
    OutputFormat,
    Selector,
    with_client,
)
from bke_operator.cli.tables import plain


def status(
    nodes: NodeNames = None,
    selector: Selector = "",
    namespace: Annotated[
        str, typer.Option("--namespace", "-n", help="The namespace. Default: all.")
    ] = "",
    watch: Annotated[bool, typer.Option("--watch", "-w", help="Keep showing changes.")] = False,
    wait: Annotated[
        bool,
        typer.Option("--wait", help="Wait for joins and rollouts; exit with 0 if all succeed."),
    ] = False,
    timeout: Annotated[
        float, typer.Option(min=0, metavar="SECONDS", help="How many seconds to wait.")
    ] = 600,
    output: Output = OutputFormat.TABLE,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Show each BKENode's state, step, elapsed time, version and cause of failure."""
    import asyncio
    import time
    from datetime import UTC, datetime

    from bke_operator.admin.board import SPECS, board
    from bke_operator.admin.outcomes import Outcome
    from bke_operator.admin.progress import Report, Selection
    from bke_operator.cli.status_view import FRAME_SECONDS, summary, view
    from bke_operator.kube.client import Client

    chosen = Selection(namespace, set(nodes or ()), selector)

    async def follow(client: Client) -> Report:
        deadline = time.monotonic() + timeout
        async with board(client, chosen, SPECS if wait else ()) as source:
            report = source.read(datetime.now(UTC))
            if unknown := set(chosen.names) - {row.key.name for row in report.rows}:
                raise Error(f"there is no BKENode {', '.join(sorted(unknown))}{chosen.where}")
            if wait and not (report.rows or report.rollouts):
                raise Error(f"there is no BKENode to wait for{chosen.where}")

            def goes_on() -> bool:
                pending = Outcome.PENDING in report.outcomes and not report.has_stopped
                return pending and time.monotonic() < deadline if wait else watch

            with view(output, watch, wait) as show:
                show(report)
                while goes_on():
                    await asyncio.sleep(FRAME_SECONDS)
                    await source.changed(within=1)
                    report = source.read(datetime.now(UTC))
                    show(report)
            return report

    report = with_client(kubeconfig, context, follow)
    if not wait or report.all_ready:
        return
    left = [each for each in report.rollouts if each.outcome is not Outcome.READY]
    left.sort(key=lambda each: each.outcome is not Outcome.FAILED)
    pending = Outcome.PENDING in report.outcomes and not report.has_stopped
    late = f" after {timeout:g} s" if pending else ""
    if any(row.outcome is not Outcome.READY for row in report.rows):
        causes = "".join(f"\n{plain(str(each))}" for each in left[:1])
        raise Error(f"not all nodes are Ready{late}: {summary(report.rows)}{causes}")
    raise Error(f"a rollout is not finished{late}: {plain(str(left[0]))}")
