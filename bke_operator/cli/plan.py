"""`bke-operator plan`."""

import signal
from importlib.util import find_spec
from typing import Annotated, Any

import typer

from bke_operator.api.errors import Error
from bke_operator.cli.help import PlainCommand
from bke_operator.cli.options import Context, Kubeconfig, Output, OutputFormat, with_client

CHANGES = 2


class Command(PlainCommand):
    """A command that exits with 1 on a mistyped option. The usual 2 would here pass for a plan."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except Exception as error:
            if getattr(error, "exit_code", 0) == CHANGES:
                vars(error)["exit_code"] = 1
            raise


def plan(
    files: Annotated[
        list[str] | None,
        typer.Option(
            "--filename",
            "-f",
            metavar="FILE",
            help="Plan as if this file or folder were applied. Repeatable.",
        ),
    ] = None,
    namespace: Annotated[
        str, typer.Option("--namespace", "-n", help="The namespace. Default: all.")
    ] = "",
    rehearse: Annotated[
        bool, typer.Option("--rehearse", help="Also rehearse the drains on a copy of the cluster.")
    ] = False,
    no_ssh: Annotated[
        bool, typer.Option("--no-ssh", help="Contact no host, and use what the operator last saw.")
    ] = False,
    output: Output = OutputFormat.TABLE,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Show what would change on each worker, and in which order. It changes nothing.

    Exits with 0 if nothing would change, with 2 if something would, and with 1 on an error.
    """
    from bke_operator.admin.checking.files import read
    from bke_operator.admin.planning import overlay, run
    from bke_operator.cli import plan_view

    if rehearse and not find_spec("bke_operator.sandbox"):
        raise Error("the image has no sandbox to rehearse in: install the package with pip")
    given = read(files or (), [])
    if files and not given:
        raise Error(overlay.NOTHING_TO_PLAN)
    plans = with_client(
        kubeconfig,
        context,
        lambda client: run.plan(client, given, namespace, ssh=not no_ssh, copies=rehearse),
    )
    findings = {}
    if rehearse:
        from bke_operator.cli.sandbox import Terminal
        from bke_operator.sandbox import rehearsal

        signal.signal(signal.SIGTERM, signal.default_int_handler)  # clean up as after Ctrl-C
        findings = {p.key: rehearsal.rehearse(p.scene, Terminal()) for p in plans if p.scene}
    show = plan_view.as_json if output is OutputFormat.JSON else plan_view.as_markdown
    typer.echo(show(plans, findings))
    if any(each.changes or each.steps for each in plans):
        raise typer.Exit(CHANGES)
