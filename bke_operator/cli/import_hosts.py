"""`bke-operator import`."""

from enum import StrEnum
from typing import Annotated

import typer

from bke_operator.cli.options import Namespace


class Format(StrEnum):
    INI = "ini"
    YAML = "yaml"
    CSV = "csv"
    LIST = "list"


def import_hosts(
    file: Annotated[
        str,
        typer.Argument(
            help="An Ansible, k0sctl or KubeKey file, a CSV or a list of addresses; - for stdin."
        ),
    ],
    cluster: Annotated[str, typer.Option(metavar="NAME", help="The BKECluster to join.")],
    credentials: Annotated[
        str, typer.Option(metavar="SECRET", help="The Secret with the hosts' password or key.")
    ],
    pool: Annotated[
        str, typer.Option(metavar="NAME", help="Make one BKENodePool in place of BKENodes.")
    ] = "",
    group: Annotated[
        list[str] | None,
        typer.Option(help="Take the workers from this group or role. Repeatable."),
    ] = None,
    bastion_credentials: Annotated[
        str, typer.Option(metavar="SECRET", help="The bastion's Secret. Default: --credentials.")
    ] = "",
    adopt: Annotated[
        bool,
        typer.Option("--adopt", help="Adopt hosts that are already workers. Nothing restarts."),
    ] = False,
    manage: Annotated[
        bool,
        typer.Option(
            "--manage", help="Adopt the workers, and take over their kubelet and containerd."
        ),
    ] = False,
    label_groups: Annotated[
        bool,
        typer.Option(
            "--label-groups", help="Give each worker the label GROUP=true for each of its groups."
        ),
    ] = False,
    namespace: Namespace = None,
    file_format: Annotated[
        Format | None, typer.Option("--format", help="The file's format. Default: guess it.")
    ] = None,
) -> None:
    """Print manifests for the workers in a list of hosts. Contacts no cluster and no host."""
    from bke_operator.admin.importing import formats

    listing = formats.read(file, file_format or "")

    # These take most of a second to load, which a file that is refused need not wait for.
    from bke_operator.admin.importing.manifests import Wanted, manifests
    from bke_operator.manifests.objects import to_yaml

    wanted = Wanted(
        cluster,
        credentials,
        namespace or "",
        pool,
        group or (),
        bastion_credentials,
        adopt or manage,
        manage,
        label_groups,
    )
    objects = manifests(listing, wanted)
    for note in listing.notes:
        typer.echo(f"note: {note}", err=True)
    typer.echo(to_yaml(objects), nl=False)
