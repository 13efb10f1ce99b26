"""The list of commands."""

from importlib.util import find_spec
from typing import Annotated

import typer

from bke_operator import __version__
from bke_operator.cli import plan, rollout, steer
from bke_operator.cli.bundle import bundle
from bke_operator.cli.check import check
from bke_operator.cli.connect import connect
from bke_operator.cli.diagnose import diagnose
from bke_operator.cli.explain_resize import explain_resize
from bke_operator.cli.history import history
from bke_operator.cli.import_hosts import import_hosts
from bke_operator.cli.install import install, uninstall
from bke_operator.cli.rotate_key import rotate_key
from bke_operator.cli.run import run
from bke_operator.cli.seal import seal
from bke_operator.cli.simulate import simulate
from bke_operator.cli.status import status
from bke_operator.cli.undelete import undelete

app = typer.Typer(
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"bke-operator {__version__}")
        raise typer.Exit


@app.callback()
def root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Turn bare Linux hosts into workers of a kubeadm cluster."""


app.command()(install)
app.command()(connect)
app.command("import")(import_hosts)
app.command()(check)
app.command()(seal)
app.command()(status)
app.command(cls=plan.Command)(plan.plan)
app.command("update")(steer.command("Update"))
app.command("reboot")(steer.command("Reboot"))
app.command()(steer.patch)
app.command("cancel")(steer.command("Cancel"))
app.command()(undelete)
app.add_typer(rollout.app, name="rollout")
app.command()(history)
app.command()(diagnose)
app.command()(rotate_key)
app.command()(uninstall)
app.command()(run)
app.command()(simulate)
app.command()(explain_resize)
app.command()(bundle)
if find_spec("bke_operator.sandbox"):  # the image leaves it out
    from bke_operator.cli import sandbox

    app.add_typer(sandbox.app, name="sandbox")
