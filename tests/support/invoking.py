"""`bke-operator` inside the test's process, which saves a second of imports for each call."""

from concurrent.futures import ThreadPoolExecutor

from typer.testing import CliRunner

from bke_operator.api.errors import Error
from bke_operator.cli.app import app
from tests.support.kube import CommandFailed, Kube, Result, Word


def invoke(kube: Kube, *args: Word, check: bool = True) -> Result:
    """As `kube.cli`, for a cluster on loopback."""
    argv = list(map(str, args))
    with ThreadPoolExecutor(1) as thread:  # the command runs an event loop of its own
        environment = {"KUBECONFIG": str(kube.kubeconfig)}
        done = thread.submit(CliRunner().invoke, app, argv, env=environment).result()
    stderr = done.stderr
    if isinstance(done.exception, Error):
        stderr += f"error: {done.exception}\n"
    elif done.exception and not isinstance(done.exception, SystemExit):
        raise done.exception
    if check and done.exit_code:
        raise CommandFailed(done.exit_code, argv, done.stdout, stderr)
    return Result(argv, done.exit_code, done.stdout, stderr)
