"""The files from which `clusterctl` installs the operator as an infrastructure provider."""

from pathlib import Path

from bke_operator import __version__
from bke_operator.api.base import Object
from bke_operator.api.versions import Version
from bke_operator.kube.resources import MACHINES
from bke_operator.manifests import Options, in_cluster


def provider_files() -> dict[Path, list[Object]]:
    """Return the provider's files, laid out as a local repository of `clusterctl` is."""
    folder, version = Path("infrastructure-bke", f"v{__version__}"), Version.parse(__version__)
    contract = MACHINES.api_version.partition("/")[2]
    metadata = {
        "apiVersion": "clusterctl.cluster.x-k8s.io/v1alpha3",
        "kind": "Metadata",
        "releaseSeries": [{"major": version.major, "minor": version.minor, "contract": contract}],
    }
    return {
        folder / "metadata.yaml": [metadata],
        folder / "infrastructure-components.yaml": in_cluster(
            Options(image="${BKE_OPERATOR_IMAGE}")
        ),
    }
