"""`bke-operator bundle`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from bke_operator.api.errors import Error


class Arch(StrEnum):
    AMD64 = "amd64"
    ARM64 = "arm64"


Release = Annotated[
    str,
    typer.Option(
        metavar="VERSION", help="The version to download. Default: the operator's default."
    ),
]
Mirror = Annotated[
    str, typer.Option(metavar="URL", help="Download from here in place of the official server.")
]


def bundle(
    folder: Annotated[Path, typer.Argument(file_okay=False, help="The bundle to make or add to.")],
    kubernetes_version: Annotated[
        list[str] | None,
        typer.Option(metavar="VERSION", help="A version of kubelet and kubeadm. May be repeated."),
    ] = None,
    arch: Annotated[
        list[Arch] | None,
        typer.Option(metavar="amd64|arm64", help="The hosts' architecture. Default: both."),
    ] = None,
    image: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="ARCHIVE",
            exists=True,
            dir_okay=False,
            help="Images to load on every host, from `ctr images export` or `docker save`. "
            "May be repeated.",
        ),
    ] = None,
    containerd_version: Release = "",
    runc_version: Release = "",
    cni_version: Release = "",
    static_containerd: Annotated[
        bool,
        typer.Option(
            "--static-containerd", help="Take the build for hosts with a glibc older than 2.35."
        ),
    ] = False,
    kubernetes_mirror: Mirror = "",
    containerd_mirror: Mirror = "",
    runc_mirror: Mirror = "",
    cni_mirror: Mirror = "",
) -> None:
    """Download what hosts need, for an operator that has no internet access."""
    import uvloop

    from bke_operator.api import cluster, cluster_config
    from bke_operator.artifacts.assembly import Contents, assemble

    if not kubernetes_version and not image:
        raise Error("there is nothing to add. Give --kubernetes-version, or --image")
    if not kubernetes_version and (containerd_version or runc_version or cni_version):
        raise Error("containerd, runc and the CNI plugins are added with a --kubernetes-version")
    mirrors = cluster.Mirrors(
        kubernetes=kubernetes_mirror, containerd=containerd_mirror, runc=runc_mirror, cni=cni_mirror
    )
    settings = cluster_config.Settings(containerd_version=containerd_version)
    spec = cluster.ClusterSpec(
        cluster_config=cluster_config.ClusterConfig(cluster=settings),
        artifacts=cluster.Artifacts(
            mirrors=mirrors, runc_version=runc_version, cni_version=cni_version
        ),
    )
    contents = Contents(
        spec,
        kubernetes_versions=kubernetes_version or (),
        arches=[each.value for each in Arch if not arch or each in arch],
        images=image or (),
        static_containerd=static_containerd,
    )
    uvloop.run(assemble(folder, contents, added=lambda what: typer.echo(f"Added {what}.")))
    typer.echo(f"The bundle is in {folder}. Give it to `bke-operator run --bundle`.")
