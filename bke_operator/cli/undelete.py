"""`bke-operator undelete`."""

from typing import TYPE_CHECKING, Annotated

import typer

from bke_operator.api.errors import Error
from bke_operator.cli.completion import NodeNames
from bke_operator.cli.options import Context, Kubeconfig, Selector, with_client

if TYPE_CHECKING:
    from bke_operator.kube.client import Client


def undelete(
    nodes: NodeNames = None,
    selector: Selector = "",
    namespace: Annotated[
        str, typer.Option("--namespace", "-n", help="The workers' namespace. Default: search all.")
    ] = "",
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Take back the deletion of workers whose hosts have not been reset yet.

    Without names or a selector, that is all of them. Nothing restarts.
    """
    from bke_operator.admin import steering, undelete
    from bke_operator.admin.progress import Selection
    from bke_operator.api.wording import listed

    async def work(client: "Client") -> None:
        found = await steering.find_to_change(
            client, Selection(namespace, set(nodes or ()), selector)
        )
        chosen = list(filter(undelete.can_be_undeleted, found))
        await undelete.undelete(client, chosen)
        if chosen:
            typer.echo(f"Took back the deletion of {listed(n.key.name for n in chosen)}.", err=True)
        if lent := [n.key.name for n in found if n.deleting and n.machine]:
            raise Error(
                f"{listed(lent)} came from Machines, and Cluster API cannot take a deletion back; "
                "make room on other workers, and let these go"
            )
        if late := [
            n.key.name for n in found if n.record.joined and n.deleting and n not in chosen
        ]:
            raise Error(
                f"too late for {listed(late)}: the reset has begun; apply the manifest again"
            )
        if not chosen:
            raise Error("none of these workers is being deleted")

    with_client(kubeconfig, context, work)
