"""`bke-operator run`."""

import gc
import os
import socket
from pathlib import Path
from typing import Annotated

import typer

from bke_operator.cli.options import (
    Autoscale,
    Context,
    Kubeconfig,
    LogFormat,
    Logs,
    Verbose,
    autoscaled,
)


def run(
    test_mode: Annotated[
        bool, typer.Option("--test-mode", help="Register fake Nodes, and never open SSH.")
    ] = False,
    bundle: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="A folder made by `bke-operator bundle`.", file_okay=False
        ),
    ] = None,
    cache_dir: Annotated[
        Path | None, typer.Option(help="Where downloads are kept. Default: the user's cache.")
    ] = None,
    migrate_bke_passwords: Annotated[
        bool,
        typer.Option("--migrate-bke-passwords", help="Read and re-seal passwords that BKE stored."),
    ] = False,
    listen: Annotated[
        str, typer.Option(metavar="ADDRESS", help="The address to listen on.")
    ] = "0.0.0.0",
    webhook_port: Annotated[int, typer.Option(help="The port of the webhooks.")] = 9443,
    health_port: Annotated[int, typer.Option(help="The port of probes and metrics.")] = 8080,
    autoscale: Autoscale = "",
    autoscale_port: Annotated[int, typer.Option(help="The port for cluster-autoscaler.")] = 8086,
    identity: Annotated[
        str | None,
        typer.Option(envvar="POD_NAME", help="This replica's name; no other may run under it."),
    ] = None,
    lease_seconds: Annotated[
        int, typer.Option(min=3, help="How long a dead leader holds up its successor.")
    ] = 15,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    verbose: Verbose = 0,
    log_format: Logs = LogFormat.TEXT,
) -> None:
    """Run the operator."""
    import uvloop

    from bke_operator import operator, telemetry
    from bke_operator.kube.login import login

    telemetry.configure_logging(verbose, log_format is LogFormat.JSON)
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
    options = operator.Options(
        test_mode=test_mode,
        listen=listen,
        webhook_port=webhook_port,
        health_port=health_port,
        identity=identity or f"{socket.gethostname()}-{os.urandom(4).hex()}",
        lease_seconds=lease_seconds,
        cache_dir=cache_dir or user_cache.expanduser() / "bke-operator" / "artifacts",
        bundle=bundle,
        migrate_bke_passwords=migrate_bke_passwords,
        autoscale=autoscaled(autoscale),
        autoscale_port=autoscale_port,
    )

    async def main() -> None:
        await operator.run(await login(kubeconfig, context), options)

    # The caches are large and lasting, and a request's objects go by reference count.
    gc.freeze()
    gc.set_threshold(20_000)
    uvloop.run(main())
