"""`bke-operator simulate`."""

from typing import Annotated

import typer

from bke_operator.cli.options import Context, Kubeconfig, LogFormat, Logs, Verbose, with_client


def simulate(
    lease_seconds: Annotated[
        int,
        typer.Option(
            min=4,
            help="How long a Node's Lease lasts; it is renewed after a quarter of that. Keep it "
            "within the controller-manager's --node-monitor-grace-period.",
        ),
    ] = 40,
    metrics_address: Annotated[
        str,
        typer.Option(metavar="NAME", help="Serve usage, and tell metrics-server to find it here."),
    ] = "",
    metrics_port: Annotated[int, typer.Option(help="The port for usage.")] = 10247,
    listen: Annotated[
        str, typer.Option(metavar="ADDRESS", help="The address to serve usage on.")
    ] = "0.0.0.0",
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    verbose: Verbose = 0,
    log_format: Logs = LogFormat.TEXT,
) -> None:
    """Play the kubelet of every Node annotated kwok.x-k8s.io/node=fake."""
    from bke_operator.simulator.node_status import Endpoint
    from bke_operator.simulator.run import run
    from bke_operator.telemetry import configure_logging

    configure_logging(verbose, log_format is LogFormat.JSON)
    endpoint = Endpoint(metrics_address, metrics_port, listen) if metrics_address else None
    with_client(kubeconfig, context, lambda client: run(client, lease_seconds, endpoint))
