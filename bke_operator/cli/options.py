"""Options that several commands share."""

from collections.abc import Awaitable, Callable
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

if TYPE_CHECKING:
    from bke_operator.api.base import Key
    from bke_operator.kube.client import Client

T = TypeVar("T")


class LogFormat(StrEnum):
    TEXT = "text"
    JSON = "json"


class OutputFormat(StrEnum):
    TABLE = "table"
    JSON = "json"


Kubeconfig = Annotated[
    str | None,
    typer.Option(metavar="FILE", help="The kubeconfig file. Default: $KUBECONFIG, as for kubectl."),
]
Context = Annotated[str | None, typer.Option(help="The kubeconfig context to use.")]
Namespace = Annotated[str | None, typer.Option("--namespace", "-n", help="The namespace.")]
Selector = Annotated[
    str, typer.Option("--selector", "-l", help="Only BKENodes with these labels, as in kubectl.")
]
Output = Annotated[OutputFormat, typer.Option("--output", "-o", help="How to print the result.")]
Verbose = Annotated[
    int,
    typer.Option(
        "--verbose", "-v", count=True, help="-v traces each reconcile, -vv each API call too."
    ),
]
Autoscale = Annotated[
    str,
    typer.Option(
        metavar="NAMESPACE/CLUSTER", help="Let cluster-autoscaler size this BKECluster's pools."
    ),
]
Logs = Annotated[LogFormat, typer.Option("--log-format", help="How to write log lines.")]


def autoscaled(text: str) -> "Key | None":
    from bke_operator.api.base import Key
    from bke_operator.api.errors import Error
    from bke_operator.api.syntax import is_dns_name

    namespace, _, name = text.partition("/")
    if text and not (is_dns_name(namespace) and is_dns_name(name)):
        raise Error(f"--autoscale is {text!r}: write a BKECluster's NAMESPACE/NAME")
    return Key(namespace, name) if text else None


def with_client(
    kubeconfig: str | None, context: str | None, work: "Callable[[Client], Awaitable[T]]"
) -> T:
    """Log in, do the work and close the connection."""
    import uvloop

    from bke_operator.admin.access import with_remedy
    from bke_operator.kube.client import ApiError, Client
    from bke_operator.kube.login import login

    async def session() -> T:
        async with Client(await login(kubeconfig, context)) as client:
            return await work(client)

    try:
        return uvloop.run(session())
    except ApiError as error:
        raise with_remedy(error) from None
