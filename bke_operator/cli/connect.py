"""`bke-operator connect`."""

from typing import TYPE_CHECKING, Annotated, Literal

import typer

from bke_operator.api import names
from bke_operator.api.errors import Error
from bke_operator.cli.options import Context, Kubeconfig, with_client

if TYPE_CHECKING:
    from bke_operator.api.base import Key
    from bke_operator.kube.client import Client


def connect(
    name: Annotated[str, typer.Argument(help="The BKECluster's name.")],
    workload_kubeconfig: Annotated[
        str | None,
        typer.Option(
            metavar="FILE",
            help="An admin's kubeconfig of the cluster. Default: the operator's cluster.",
        ),
    ] = None,
    workload_context: Annotated[
        str | None, typer.Option(help="The cluster's context in that kubeconfig.")
    ] = None,
    namespace: Annotated[
        str | None,
        typer.Option("--namespace", "-n", help="The BKECluster's namespace. Default: NAME."),
    ] = None,
    server: Annotated[
        str | None,
        typer.Option(
            metavar="URL",
            help="The API server's URL. Default: as before, or the one in cluster-info.",
        ),
    ] = None,
    fake_nodes: Annotated[
        bool,
        typer.Option(
            "--fake-nodes", help="Let the operator create Nodes. This is the default in test mode."
        ),
    ] = False,
    serving_certificates: Annotated[
        bool,
        typer.Option(
            "--serving-certificates",
            help="Have the operator approve its kubelets' serving certificates.",
        ),
    ] = False,
    join_method: Annotated[
        Literal["Auto", "Kubeadm", "Direct"] | None,
        typer.Option(help="Set the BKECluster's joinMethod, and set up what it needs."),
    ] = None,
    token_hours: Annotated[
        int | None,
        typer.Option(
            min=0,
            max=24 * 365,
            help="Store a token that lasts this long and renews itself; 0 for one that never "
            "expires. Default: as before, or else 90 days.",
        ),
    ] = None,
    print_workers: Annotated[
        bool,
        typer.Option(
            "--print-workers", help="Only print BKENodes that would adopt the existing workers."
        ),
    ] = False,
    ssh_user: Annotated[str, typer.Option(help="The SSH user, for --print-workers.")] = "root",
    ssh_port: Annotated[
        int, typer.Option(min=1, max=65535, help="The SSH port, for --print-workers.")
    ] = 22,
    credentials: Annotated[
        str,
        typer.Option(
            metavar="SECRET", help="The login's Secret, for --print-workers. Default: NAME-ssh."
        ),
    ] = "",
    wait: Annotated[bool, typer.Option(help="Wait until workers can join.")] = True,
    timeout: Annotated[
        float, typer.Option(min=0, metavar="SECONDS", help="How many seconds to wait.")
    ] = 60,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Let the operator add workers to a cluster."""
    from bke_operator.admin.access import require_installation
    from bke_operator.admin.setup import connect as connecting
    from bke_operator.api.base import Key
    from bke_operator.kube.client import Client
    from bke_operator.kube.login import login
    from bke_operator.workload.joining import builder

    key = Key(namespace or name, name)

    async def work(management: Client) -> None:
        connection = management.connection
        if workload_kubeconfig or workload_context:
            connection = await login(workload_kubeconfig or kubeconfig, workload_context)
        async with Client(connection) as workload:
            if print_workers:
                await require_installation(management)
                secret = credentials or f"{name}-ssh"
                await _print_workers(management, workload, key, secret, ssh_user, ssh_port)
                return
            done = await connecting.connect(
                management,
                workload,
                key,
                server=server,
                fake_nodes=fake_nodes,
                serving_certificates=serving_certificates,
                token_seconds=token_hours and token_hours * 3600,
                join_method=join_method or "",
            )
        reached = f"at {done.server}" if done.server else "through its present kubeconfig Secret"
        typer.echo(f"BKECluster {key} stands for the {done.info.version} cluster {reached}.")
        if (tool := builder(done.info)) != "kubeadm":
            typer.echo(f"{tool} has built it.")
        if done.provisions:
            typer.echo("\n  ".join(("Each new worker gets:", *done.provisions)))
        if done.token_seconds:
            hours = done.token_seconds / 3600
            half = f"{hours / 48:g} days" if hours >= 96 else f"{hours / 2:g} hours"
            typer.echo(f"Its token renews itself. A backup of it stays good for {half} or more.")
        if done.leaves_lasting_token:
            typer.echo(
                "warning: the account's earlier token never expires. Unless another BKECluster "
                "uses it, revoke it: kubectl -n kube-system delete secret bke-operator-workload",
                err=True,
            )
        if not done.is_confined:
            typer.echo(
                "warning: this cluster has no ValidatingAdmissionPolicy, so the account may create "
                "any Secret in kube-system. Connect again once it runs Kubernetes 1.30 or newer.",
                err=True,
            )
        if done.obstacles:
            problem = "\n  ".join(("workers cannot join it yet:", *done.obstacles))
            if wait:
                raise Error(problem)
            typer.echo(f"warning: {problem}", err=True)
        elif wait:
            await connecting.wait_until_joinable(management, key, timeout)
            typer.echo(
                f"Workers can join. Apply BKENodes in namespace {key.namespace}, "
                f"labelled {names.CLUSTER_LABEL}={name}."
            )

    with_client(kubeconfig, context, work)


async def _print_workers(
    management: "Client", workload: "Client", cluster: "Key", secret: str, user: str, port: int
) -> None:
    from bke_operator.admin.setup.workers import adoption_manifests
    from bke_operator.kube.resources import SECRETS
    from bke_operator.manifests.objects import to_yaml

    login: dict[str, object] = {"credentialsSecretRef": {"name": secret}}
    login |= {"username": user} if user != "root" else {}
    login |= {"port": str(port)} if port != 22 else {}
    manifests, without_address = await adoption_manifests(management, workload, cluster, login)
    for name in without_address:
        typer.echo(f"warning: Node {name} is left out: it has no internal IPv4 address", err=True)
    if not manifests:
        typer.echo("There is no worker to adopt.", err=True)
        return
    kubectl = f"kubectl -n {cluster.namespace}"
    if not await management.get_metadata(SECRETS, cluster._replace(name=secret)):
        typer.echo(f"warning: Secret {secret} does not exist yet; see the first lines", err=True)
    typer.echo(
        f"# These log in as {user!r}, with this Secret:\n"
        f"#   {kubectl} create secret generic {secret} --from-file=ssh-privatekey=KEY_FILE\n"
        f"#   {kubectl} label secret {secret} {names.CREDENTIALS_LABEL}=true"
    )
    typer.echo(to_yaml(manifests), nl=False)
