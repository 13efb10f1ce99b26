"""Kubelets' requests for serving certificates, which Kubernetes signs and never approves."""

import base64
import ipaddress
import re
from contextlib import suppress
from urllib.parse import urlsplit

from cryptography import x509
from cryptography.x509.oid import NameOID

from bke_operator.api.base import Object
from bke_operator.api.target import Target
from bke_operator.kube.client import Client
from bke_operator.kube.resources import SIGNING_REQUESTS

SIGNER = "kubernetes.io/kubelet-serving"
_USER, _GROUP = "system:node:", "system:nodes"
_USAGES = {"digital signature", "key encipherment", "server auth"}
_CLUSTERS_OWN = re.compile(r"localhost|kubernetes(\.default)?|.*\.svc(\..*)?")


async def pending(client: Client) -> list[Object]:
    found = await client.items(SIGNING_REQUESTS, fieldSelector=f"spec.signerName={SIGNER}")
    return [request for request in found if not request.get("status", {}).get("conditions")]


def requester(request: Object) -> str:
    """Name the Node as which the API server knows the sender, or nothing for anybody else."""
    user, groups = request["spec"].get("username", ""), request["spec"].get("groups", ())
    return user.removeprefix(_USER) if user.startswith(_USER) and _GROUP in groups else ""


def objection(request: Object, name: str, ip: str, target: Target) -> str | None:
    """Say why it is not the request of Node `name` at `ip` for itself, and for nothing more."""
    try:
        asked = x509.load_pem_x509_csr(base64.b64decode(request["spec"]["request"]))
        subject = {(part.oid, part.value) for part in asked.subject}
        extensions = [extension.value for extension in asked.extensions]
    except (ValueError, x509.DuplicateExtension, x509.UnsupportedGeneralNameType):
        return "it cannot be read"
    own = {(NameOID.COMMON_NAME, _USER + name), (NameOID.ORGANIZATION_NAME, _GROUP)}
    if requester(request) != name or subject != own:
        return f"it is not from and for {_USER}{name}"
    if not set(request["spec"].get("usages", ())) <= _USAGES:
        return "it is for more than serving"
    match extensions:
        case [x509.SubjectAlternativeName() as names] if len(names):
            for each in names:
                is_host = isinstance(each, x509.DNSName | x509.IPAddress)
                if not is_host or str(each.value) not in (name, ip):
                    return f"it also names {str(each.value)[:100]!r}"
        case _:
            return "it has other extensions than a list of names"
    if taken := next((each for each in (name, ip) if _is_the_clusters(each, target)), None):
        return f"with {taken} in it, the host could pose as the API server or a Service"
    return None


async def approve(client: Client, request: Object) -> None:
    """Approve a request by compare-and-swap, so that only the one that was judged is approved."""
    approved = {
        "type": "Approved",
        "status": "True",
        "reason": "BKENodeMatches",
        "message": "bke-operator found the name and address of the Node's BKENode in it.",
    }
    await client.replace(
        SIGNING_REQUESTS, request | {"status": {"conditions": [approved]}}, "approval"
    )


def _is_the_clusters(name: str, target: Target) -> bool:
    """Tell whether a name or an address belongs to the API server or to a Service.

    The cluster's CA signs these certificates, and every Pod trusts it.
    """
    config = target.cluster_config
    servers = [urlsplit(f"//{endpoint}").hostname for endpoint in target.endpoints]
    servers += (config.get("apiServer") or {}).get("certSANs") or ()
    services = (config.get("networking") or {}).get("serviceSubnet") or "10.96.0.0/12"
    with suppress(ValueError):  # it is a name
        address = ipaddress.ip_address(name)
        networks = (ipaddress.ip_network(each.strip(), False) for each in services.split(","))
        if address.is_loopback or any(address in network for network in networks):
            return True
    return name in servers or bool(_CLUSTERS_OWN.fullmatch(name))
