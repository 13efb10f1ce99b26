"""`bke-operator rollout`: seeing rollouts, and steering them."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

import typer

from bke_operator.api.errors import Error
from bke_operator.cli.completion import RolloutName, bkenode_names
from bke_operator.cli.help import App
from bke_operator.cli.options import Context, Kubeconfig, Output, OutputFormat, with_client

if TYPE_CHECKING:
    from bke_operator.api.rollout import BKERollout
    from bke_operator.kube.client import Client

app = App(help="See and steer updates, upgrades, patches and reboots.")

Namespace = Annotated[str, typer.Option("--namespace", "-n", help="The namespace. Default: all.")]
_STEERING = {
    "pause": "Hold a rollout. A worker whose host is being changed is finished first.",
    "resume": "Let a paused rollout go on.",
    "retry": "Let a stopped rollout go on, and try again what has failed in it.",
    "cancel": "End a rollout. A worker whose host is being changed is finished first.",
}
_ANSWER_SECONDS = 30


@app.command("list")
def list_rollouts(
    namespace: Namespace = "",
    output: Output = OutputFormat.TABLE,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Show the rollouts, the oldest first."""
    from bke_operator.admin import rollouts
    from bke_operator.cli import rollout_view

    found = with_client(kubeconfig, context, lambda client: rollouts.every(client, namespace))
    rollout_view.print_list(found, output)


@app.command()
def status(
    name: RolloutName = "",
    namespace: Namespace = "",
    wait: Annotated[
        bool, typer.Option("--wait", help="Wait for its end; exit with 0 if it succeeds.")
    ] = False,
    timeout: Annotated[
        float,
        typer.Option(min=0, metavar="SECONDS", help="How many seconds to wait. Default: no limit."),
    ] = 0,
    output: Output = OutputFormat.TABLE,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Show how far a rollout has come, with the workers that need a person first."""
    from bke_operator.admin import outcomes, rollouts
    from bke_operator.cli import rollout_view

    told: set[str] = set()

    def is_over(rollout: "BKERollout") -> bool:
        left = outcomes.of_rollout(rollout)
        if not (wait and left and left.outcome is outcomes.Outcome.PENDING):
            return True
        rollout_view.print_news(rollout, told)
        return False

    async def work(client: "Client") -> "BKERollout":
        found = await rollouts.find(client, namespace, name, or_last=not wait)
        return await rollouts.follow(client, found, is_over, timeout or float("inf"))

    rollout = with_client(kubeconfig, context, work)
    rollout_view.print_one(rollout, output)
    if wait and (left := outcomes.of_rollout(rollout)):
        raise Error(f"{rollout.key} has not succeeded: {left.reason}")


@app.command()
def skip(
    workers: Annotated[
        list[str],
        typer.Option(
            "--worker", metavar="NAME", help="A BKENode. Repeatable.", autocompletion=bkenode_names
        ),
    ],
    name: RolloutName = "",
    namespace: Namespace = "",
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Leave workers out of a rollout, and go on without waiting for them."""
    from bke_operator.admin import rollouts

    async def work(client: "Client") -> None:
        found = await rollouts.find(client, namespace, name)
        await _report(client, await rollouts.skip(client, found, workers))

    with_client(kubeconfig, context, work)


def _steering(verb: str) -> Callable[..., None]:
    def steer(
        name: RolloutName = "",
        namespace: Namespace = "",
        kubeconfig: Kubeconfig = None,
        context: Context = None,
    ) -> None:
        from bke_operator.admin import rollouts

        async def work(client: "Client") -> None:
            found = await rollouts.find(client, namespace, name)
            await _report(client, await getattr(rollouts, verb)(client, found))

        with_client(kubeconfig, context, work)

    return steer


async def _report(client: "Client", rollout: "BKERollout") -> None:
    """Show a rollout once the operator has taken in what was said to it."""
    from bke_operator.admin import outcomes, rollouts
    from bke_operator.cli import rollout_view

    if not rollout.is_open:
        typer.echo(f"{rollout.key} no longer holds back any worker.")
        return
    rollout = await rollouts.follow(client, rollout, outcomes.is_answered, _ANSWER_SECONDS)
    if not outcomes.is_answered(rollout):
        raise Error(f"that is stored, but the operator has not answered in {_ANSWER_SECONDS} s")
    rollout_view.print_one(rollout, OutputFormat.TABLE)


for _verb, _help in _STEERING.items():
    app.command(_verb, help=_help)(_steering(_verb))
