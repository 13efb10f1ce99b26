"""Manifests whose passwords are sealed, so that Git may hold them. Admission does the sealing."""

from collections.abc import Sequence

from bke_operator.admin.checking.files import Manifest
from bke_operator.admission.defaults import normalise
from bke_operator.api import names
from bke_operator.api.base import Object
from bke_operator.api.errors import Error
from bke_operator.api.sealing import looks_sealed
from bke_operator.kube.client import ApiError, Client
from bke_operator.kube.resources import BKE_NODES, SECRETS

_KUBECTLS_COPY = "kubectl.kubernetes.io/last-applied-configuration"


async def seal(client: Client, manifests: Sequence[Manifest], namespace: str) -> list[Object]:
    """Return the manifests with their passwords sealed by admission.

    This takes only dry runs, so it needs no right to the key, and a stored password keeps its
    value.
    """
    if secret := next((each for each in manifests if each.obj["kind"] == SECRETS.kind), None):
        raise Error(f"{secret.place} is a Secret, which would be printed as it is; take it out")
    return [await _sealed(client, manifest, namespace) for manifest in manifests]


async def _sealed(client: Client, manifest: Manifest, namespace: str) -> Object:
    obj, spec, metadata = manifest.obj, manifest.obj.get("spec"), manifest.obj.get("metadata")
    if obj["kind"].lower() != BKE_NODES.kind.lower() and "password" not in str(spec):
        return obj
    if obj["kind"] != BKE_NODES.kind or obj.get("apiVersion") != names.API_VERSION:
        raise Error(f"{manifest.place} is no {names.API_VERSION} BKENode, and cannot be sealed")
    if not (isinstance(spec, dict) and isinstance(metadata, dict) and metadata.get("name")):
        raise Error(f"{manifest.place} needs a spec, and a metadata.name that YAML reads as text")
    # The sealed value opens in this namespace alone.
    metadata = metadata | {"namespace": metadata.get("namespace") or namespace}
    if copies := metadata.get("annotations"):
        metadata["annotations"] = {k: v for k, v in copies.items() if k != _KUBECTLS_COPY}
    # As admission stores it, so that no two appliers of it are ever in conflict.
    plain = normalise(spec)
    obj = obj | {
        "metadata": metadata,
        "spec": {name: plain[name] for name in spec if name in plain},
    }
    if "password" not in obj["spec"]:
        return obj
    if not isinstance(spec["password"], str):
        raise Error(f"{manifest.place}: YAML does not read the password as text; quote it")
    try:
        stored = (await client.apply(obj, dry_run=True))["spec"]["password"]
    except ApiError as error:
        said = str(error).replace(spec["password"], "…") if spec["password"] else error
        raise Error(f"{manifest.place} was not admitted: {said}") from None
    if not looks_sealed(stored):
        raise Error(f"{manifest.place} came back unsealed; run `bke-operator install` again")
    return obj | {"spec": obj["spec"] | {"password": stored}}
