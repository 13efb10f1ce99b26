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
from bke_operator.cli.help import App
from bke_operator.cli.history import history
from bke_operator.cli.import_hosts import import_hosts
from bke_operator.cli.install import install, uninstall
from bke_operator.cli.rotate_key import rotate_key
from bke_operator.cli.run import run
from bke_operator.cli.seal import seal
from bke_operator.cli.simulate import simulate
from bke_operator.cli.status import status
from bke_operator.cli.undelete import undelete

app = App(
    epilog="Run `bke-operator COMMAND --help` for a command's options. The manual's page "
    "docs/reference/commands.md also has the commands that are seldom needed.",
    pretty_exceptions_enable=False,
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


_SET_UP = "Set up"
_PREVIEW = "Preview"
_LOOK = "Look at workers"
_CHANGE = "Change workers"

app.command(rich_help_panel=_SET_UP)(install)
app.command(rich_help_panel=_SET_UP)(connect)
app.command("import", rich_help_panel=_SET_UP)(import_hosts)
app.command(rich_help_panel=_SET_UP)(uninstall)

app.command(rich_help_panel=_PREVIEW)(check)
app.command(rich_help_panel=_PREVIEW, cls=plan.Command)(plan.plan)

app.command(rich_help_panel=_LOOK)(status)
app.command(rich_help_panel=_LOOK)(history)
app.command(rich_help_panel=_LOOK)(diagnose)

app.command("update", rich_help_panel=_CHANGE)(steer.command("Update"))
app.command(rich_help_panel=_CHANGE)(steer.patch)
app.command("reboot", rich_help_panel=_CHANGE)(steer.command("Reboot"))
app.command(rich_help_panel=_CHANGE)(undelete)
app.add_typer(rollout.app, name="rollout", rich_help_panel=_CHANGE)

if find_spec("bke_operator.sandbox"):  # the image leaves it out
    from bke_operator.cli import sandbox

    app.add_typer(sandbox.app, name="sandbox", rich_help_panel="Try it out")

app.command("cancel", hidden=True)(steer.command("Cancel"))
app.command(hidden=True)(seal)
app.command(hidden=True)(rotate_key)
app.command(hidden=True)(bundle)
app.command(hidden=True)(run)
app.command(hidden=True)(simulate)
app.command(hidden=True)(explain_resize)
