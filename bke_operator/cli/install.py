"""`bke-operator install` and `uninstall`."""

import re
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from bke_operator.api import names
from bke_operator.api.errors import Error
from bke_operator.cli.options import (
    Context,
    Kubeconfig,
    LogFormat,
    Verbose,
    autoscaled,
    with_client,
)

if TYPE_CHECKING:
    from bke_operator.manifests import Options


def install(
    image: Annotated[str, typer.Option(help="The operator's image, built from the Dockerfile.")],
    test_mode: Annotated[
        bool | None, typer.Option(help="Register fake Nodes, and add the simulator.")
    ] = None,
    kwok_image: Annotated[
        str | None,
        typer.Option(metavar="IMAGE", help="In test mode, run KWOK in place of the simulator."),
    ] = None,
    pull_secret: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="A Secret in bke-system for pulling the image."),
    ] = None,
    bundle_in_image: Annotated[
        bool | None, typer.Option(help="The image has an offline bundle in /bundle.")
    ] = None,
    bundle_claim: Annotated[
        str | None, typer.Option(metavar="PVC", help="A claim in bke-system that holds a bundle.")
    ] = None,
    bundle_host_path: Annotated[
        str | None,
        typer.Option(
            metavar="DIR",
            help="A bundle's folder on every node. Lifts Pod Security in bke-system.",
        ),
    ] = None,
    proxy: Annotated[
        str | None, typer.Option(metavar="URL", help="The proxy for the operator's downloads.")
    ] = None,
    proxy_secret: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="A Secret in bke-system whose key `url` is a proxy with a login."
        ),
    ] = None,
    no_proxy: Annotated[
        str | None,
        typer.Option(metavar="LIST", help="Names and networks to reach without the proxy."),
    ] = None,
    migrate_bke_passwords: Annotated[
        bool | None, typer.Option(help="Read passwords that BKE encrypted.")
    ] = None,
    autoscale: Annotated[
        str | None,
        typer.Option(
            metavar="NAMESPACE/CLUSTER", help="Let cluster-autoscaler size this cluster's pools."
        ),
    ] = None,
    autoscaler_image: Annotated[
        str | None,
        typer.Option(metavar="IMAGE", help="Also run cluster-autoscaler, from this image."),
    ] = None,
    verbose: Verbose = 0,
    no_verbose: Annotated[bool, typer.Option("--no-verbose", help="Turn -v off again.")] = False,
    log_format: Annotated[LogFormat | None, typer.Option(help="How to write log lines.")] = None,
    take_over: Annotated[
        bool, typer.Option("--take-over", help="Replace the CRDs of BKE's own, stopped, operator.")
    ] = False,
    print_only: Annotated[
        bool, typer.Option("--print", help="Print the YAML and contact no cluster.")
    ] = False,
    wait: Annotated[bool, typer.Option(help="Wait until admission answers.")] = True,
    timeout: Annotated[
        float, typer.Option(min=0, metavar="SECONDS", help="How many seconds to wait.")
    ] = 300,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Install or upgrade the operator, in namespace bke-system.

    An option that is left out stays as it is. Turn one off with its --no- form or an empty value.
    """
    from bke_operator.admin.setup import install as installing
    from bke_operator.admin.setup.options import changed, installed
    from bke_operator.kube.client import Client
    from bke_operator.manifests import Options, in_cluster
    from bke_operator.manifests.objects import to_yaml

    named = {
        "image": image,
        "test_mode": test_mode,
        "pull_secret": pull_secret,
        "bundle_in_image": bundle_in_image,
        "bundle_claim": bundle_claim,
        "bundle_host_path": bundle_host_path,
        "migrate_bke_passwords": migrate_bke_passwords,
        "autoscale": autoscale,
        "autoscaler_image": autoscaler_image,
        "kwok_image": kwok_image,
        "verbosity": 0 if no_verbose else verbose or None,
        "json_logs": log_format and log_format is LogFormat.JSON,
        "proxy": proxy,
        "proxy_secret": proxy_secret,
        "no_proxy": no_proxy and ",".join(no_proxy.replace(",", " ").split()),
    }
    given = {name: value for name, value in named.items() if value is not None}
    asked = changed(Options(), given)
    _check_values(asked)
    if print_only:
        _check_needs(asked)
        typer.echo(to_yaml(in_cluster(asked)), nl=False)
        return

    async def work(client: Client) -> None:
        options = changed(await installed(client), given)
        _check_needs(options)
        await installing.install(client, options, take_over=take_over)
        mode = " in test mode" if options.test_mode else ""
        typer.echo(f"Installed {image}{mode} at {client.connection.server}.")
        if kept := [name for name, value in asdict(options).items() if value and name not in given]:
            typer.echo(f"Kept as before: {', '.join(map(_flag, kept))}")
        if await installing.reads_every_secret(client):
            typer.echo(
                "warning: an earlier release has let the operator read every Secret. Run `connect` "
                "again for each cluster, and then: kubectl delete clusterrolebinding,clusterrole "
                f"{names.OPERATOR}",
                err=True,
            )
        if wait:
            await installing.wait_until_serving(client, options, timeout)
            typer.echo("Admission answers. Next: bke-operator connect NAME")

    with_client(kubeconfig, context, work)


def uninstall(
    purge: Annotated[
        bool,
        typer.Option("--purge", help="Also delete namespace bke-system, with the password key."),
    ] = False,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Remove the operator and its BKEClusters. No BKENode may exist."""
    from bke_operator.admin.setup.uninstall import uninstall as remove

    left = with_client(kubeconfig, context, lambda client: remove(client, purge=purge))
    typer.echo("The operator is gone. No host and no Node was touched.")
    if left.key:
        typer.echo(
            f"Kept Secret {names.SYSTEM_NAMESPACE}/{names.KEY_SECRET}: the passwords in backups of "
            "BKENodes cannot be read without it. --purge deletes it."
        )
    for cluster in left.accounts:
        typer.echo(
            f"The cluster behind {cluster} still has the operator's account. Run there: kubectl "
            "delete -A serviceaccounts,roles,rolebindings,clusterroles,clusterrolebindings,"
            "validatingadmissionpolicies,validatingadmissionpolicybindings "
            f"-l {names.PART_OF_LABEL}={names.OPERATOR}"
        )


def _flag(option: str) -> str:
    irregular = {"verbosity": "--verbose", "json_logs": "--log-format"}
    return irregular.get(option, f"--{option.replace('_', '-')}")


def _check_values(asked: "Options") -> None:
    """Refuse what is wrong whatever is installed, before any cluster is contacted."""
    if asked.image.split() != [asked.image]:
        raise Error(f"{asked.image!r} is not an image's name")
    if sum(map(bool, (asked.bundle_in_image, asked.bundle_claim, asked.bundle_host_path))) > 1:
        raise Error("choose one of --bundle-in-image, --bundle-claim and --bundle-host-path")
    if asked.bundle_host_path and not asked.bundle_host_path.startswith("/"):
        raise Error("--bundle-host-path must be absolute: it names a folder on the nodes")
    _check_proxy(asked.proxy, asked.proxy_secret)
    autoscaled(asked.autoscale)


def _check_needs(options: "Options") -> None:
    if options.kwok_image and not options.test_mode:
        raise Error("--kwok-image serves fake Nodes: add --test-mode")
    if options.autoscaler_image and not options.autoscale:
        raise Error("--autoscaler-image needs --autoscale NAMESPACE/CLUSTER")


def _check_proxy(url: str, secret: str) -> None:
    if url and secret:
        raise Error("choose one of --proxy and --proxy-secret")
    if "@" in url:
        raise Error(
            "--proxy has a login, which every reader of the Deployment would see: put the URL "
            f"into a Secret in {names.SYSTEM_NAMESPACE}, as `url`, and pass --proxy-secret"
        )
    if url and not re.fullmatch(r"https?://[^\s/]+/?", url):
        raise Error(f"--proxy is {url!r}: write it as http://HOST:PORT")
