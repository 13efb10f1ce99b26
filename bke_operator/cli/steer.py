"""`bke-operator update`, `reboot`, `patch` and `cancel`."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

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

if TYPE_CHECKING:
    from bke_operator.admin.board import Board
    from bke_operator.admin.progress import Selection
    from bke_operator.api.node import BKENode
    from bke_operator.api.rollout import PatchSettings
    from bke_operator.kube.client import Client

Judge = Callable[["Board"], tuple[bool, list[str]]]
"""It returns whether there is nothing more to wait for, and what has not been done."""

_HELP = {
    "Update": "Bring workers' hosts in line with their settings and profiles, each in its turn.",
    "Reboot": "Drain and reboot workers, each in its turn.",
    "Cancel": "Withdraw the updates, reboots and patches that workers have been asked for.",
}
_Every = Annotated[bool, typer.Option("--all", help="Choose every worker.")]
_Namespace = Annotated[
    str, typer.Option("--namespace", "-n", help="The workers' namespace. Default: search all.")
]
_Wait = Annotated[bool, typer.Option(help="Show the progress until it is over.")]
_Timeout = Annotated[
    float,
    typer.Option(min=0, metavar="SECONDS", help="How many seconds to wait. Default: no limit."),
]


def command(verb: str) -> Callable[..., None]:
    def steer(
        nodes: NodeNames = None,
        selector: Selector = "",
        every: _Every = False,
        namespace: _Namespace = "",
        wait: _Wait = True,
        timeout: _Timeout = 0,
        output: Output = OutputFormat.TABLE,
        kubeconfig: Kubeconfig = None,
        context: Context = None,
    ) -> None:
        from bke_operator.admin import steering

        chosen = _selection(nodes, selector, every, namespace)

        async def work(client: "Client") -> None:
            found = await steering.find_to_change(client, chosen)
            is_cancel = verb == "Cancel"
            judge = await (
                _cancel(client, found) if is_cancel else _ask(client, found, verb, every)
            )
            if wait and judge:
                shown = replace(chosen, namespace=found[0].key.namespace)
                await _follow(client, shown, judge, output, timeout)
                if is_cancel:
                    typer.echo("Cancelled.", err=True)

        with_client(kubeconfig, context, work)

    steer.__doc__ = f"{_HELP[verb]}\n\nExits with 0 if all succeed. Ctrl-C only stops the watching."
    return steer


def patch(
    nodes: NodeNames = None,
    selector: Selector = "",
    every: _Every = False,
    namespace: _Namespace = "",
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only name each worker's packages.")
    ] = False,
    security: Annotated[
        bool, typer.Option("--security", help="Install only security updates.")
    ] = False,
    exclude: Annotated[
        list[str] | None,
        typer.Option(metavar="GLOB", help="Leave these packages as they are. Repeatable."),
    ] = None,
    like: Annotated[
        str, typer.Option(metavar="ROLLOUT", help="Install the versions of this earlier rollout.")
    ] = "",
    wait: _Wait = True,
    timeout: _Timeout = 0,
    output: Output = OutputFormat.TABLE,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Install the updates of the hosts' own packages, each worker in its turn.

    Exits with 0 if all succeed. Ctrl-C only stops the watching.
    """
    from bke_operator.admin import patching, steering
    from bke_operator.cli import patch_view

    chosen = _selection(nodes, selector, every, namespace)
    asked = patching.settings(security, exclude or (), like)

    async def work(client: "Client") -> None:
        found = await steering.find_to_change(client, chosen)
        if dry_run:
            patch_view.show(await patching.preview(client, found, asked), output)
            return
        shown = replace(chosen, namespace=found[0].key.namespace)
        await patching.earlier(client, shown.namespace, asked)
        judge = await _ask(client, found, "Patch", every, asked)
        if wait:
            await _follow(client, shown, judge, output, timeout)

    with_client(kubeconfig, context, work)


def _selection(nodes: list[str] | None, selector: str, every: bool, namespace: str) -> "Selection":
    from bke_operator.admin.progress import Selection

    if sum(map(bool, (nodes, selector, every))) != 1:
        raise Error("give either names, or -l SELECTOR, or --all")
    return Selection(namespace, set(nodes or ()), selector)


async def _ask(
    client: "Client",
    nodes: Sequence["BKENode"],
    verb: str,
    are_all: bool,
    asked: "PatchSettings | None" = None,
) -> Judge:
    from bke_operator.admin import outcomes, steering
    from bke_operator.api.record import Purpose
    from bke_operator.api.wording import listed

    for line in (await steering.outages(client, nodes))[:10]:
        typer.echo(f"{'If it needs a drain: ' * (verb == 'Update')}{plain(line)}.", err=True)
    made = await steering.ask(client, nodes, Purpose(verb), asked, are_all=are_all)
    workers, rollouts = (listed(each.key.name for each in some) for some in (nodes, made))
    typer.echo(f"{verb} asked of {workers}, as rollout {rollouts}.", err=True)

    def judge(source: "Board") -> tuple[bool, list[str]]:
        is_over, lines = True, []
        for key in (each.key for each in made):
            if not (rollout := source.rollouts.get(key)):
                lines.append(f"BKERollout {key} has been deleted.")
            elif left := outcomes.of_rollout(rollout):
                is_over &= left.outcome is not outcomes.Outcome.PENDING
                lines += [f"{e.worker}: {e.message}" for e in rollout.status.exceptions[:10]]
                lines.append(str(left))
        return is_over, lines

    return judge


async def _cancel(client: "Client", nodes: Sequence["BKENode"]) -> Judge | None:
    from bke_operator.admin import steering
    from bke_operator.api.wording import listed

    if not (requests := await steering.cancel(client, nodes)):
        hint = "To end automatic work, run `bke-operator rollout cancel`."
        typer.echo(f"Nothing to cancel. {hint}", err=True)
        return None
    typer.echo(f"Cancel asked of {listed(key.name for key in requests)}.", err=True)

    def judge(source: "Board") -> tuple[bool, list[str]]:
        said = {k.name: steering.after_cancel(source.nodes.get(k), r) for k, r in requests.items()}
        left = {name: "not back in service yet" for name, why in said.items() if why is None}
        return not left, [f"{name}: {why}" for name, why in (said | left).items() if why][:10]

    return judge


async def _follow(
    client: "Client", chosen: "Selection", judge: Judge, output: OutputFormat, timeout: float
) -> None:
    import asyncio
    import time
    from datetime import UTC, datetime

    from bke_operator.admin.board import board
    from bke_operator.cli.status_view import FRAME_SECONDS, view
    from bke_operator.kube.resources import BKE_ROLLOUTS

    deadline = time.monotonic() + (timeout or float("inf"))
    async with board(client, chosen, [BKE_ROLLOUTS]) as source:
        with view(output, watch=True, wait=True) as show:
            while True:
                show(source.read(datetime.now(UTC)))
                is_over, lines = judge(source)
                if is_over or time.monotonic() > deadline:
                    break
                await asyncio.sleep(FRAME_SECONDS)
                await source.changed(within=1)
    if not is_over:
        lines.append(f"It is not done yet after {timeout:g} s, and goes on.")
    if lines:
        raise Error("\n".join(map(plain, lines)))
