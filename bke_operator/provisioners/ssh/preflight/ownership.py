"""The checks that keep us off a host that is not ours. Pure functions of its facts."""

from collections.abc import Iterator

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.x509.oid import NameOID

from bke_operator.api import names, syntax
from bke_operator.api.checks import Check, Finding
from bke_operator.provisioners.plan import Plan
from bke_operator.provisioners.ssh.preflight.facts import SystemFacts

_KUBERNETES = ("kube", "/etc/kubernetes", "k3s", "k0s", "rke2")


def node_name(facts: SystemFacts, plan: Plan) -> str:
    """Return the name of a host's Node.

    It is derived once: from then on it is pinned, whatever the host comes to call itself.
    """
    proven = proven_name(facts, plan) if plan.node.spec.adopt or facts.owner == plan.owner else ""
    return plan.node.node_name or proven or facts.hostname.lower()


def proven_name(facts: SystemFacts, plan: Plan) -> str:
    """Name the Node that the host's kubelet is, by a certificate from this cluster's CA.

    Some of BKE's kubelets use the administrator's certificate. That proves only the cluster.
    """
    try:
        certificate = x509.load_pem_x509_certificate(facts.certificate.encode())
        authorities = x509.load_pem_x509_certificates(plan.target.ca_pem.encode())
    except ValueError:
        return ""
    for authority in authorities:
        try:
            certificate.verify_directly_issued_by(authority)
        except (ValueError, TypeError, InvalidSignature):
            continue
        for subject in certificate.subject.get_attributes_for_oid(NameOID.COMMON_NAME):
            return str(subject.value).partition("system:node:")[2] or facts.kubelet_name
    return ""


def findings(facts: SystemFacts, plan: Plan) -> Iterator[Finding]:
    name, adopt = node_name(facts, plan), plan.node.spec.adopt
    bare = facts.owner != plan.owner and not adopt
    # On a worker, a Pod may well be somebody's API server.
    if facts.control_plane or (bare and "kube-apiserver" in facts.running):
        seen = f"{plan.node.spec.ip} is a control-plane host"
        yield Finding(Check.CONTROL_PLANE, seen, "a worker", "Check spec.ip")
        return
    if not syntax.is_node_name(name):
        seen = f"the hostname {name!r} is not a valid Node name"
        yield Finding(Check.NODE_NAME, seen, "a DNS name", "Re-create this with spec.hostname")
    if adopt and not plan.node.pin(names.PIN_NODE) and (lost := facts.lost_kubelet_ip):
        seen = f"the kubelet's --node-ip is {lost}, but the host has {facts.own_addresses}"
        remedy = "Correct that flag, and restart the kubelet"
        if facts.owner:
            remedy = f"To move it, create BKENode {facts.holder} with this ip and no spec.adopt"
        yield Finding(Check.ADOPTION, seen, "a Node with an address", remedy)
    if adopt and facts.owner != plan.owner:
        yield from _adoption(proven_name(facts, plan), name)
    elif facts.owner == plan.owner and facts.certificate and proven_name(facts, plan) != name:
        # The marker outlasts a `kubeadm reset` by hand, and whatever the host has become since.
        seen = f"the host has our marker, but its kubelet is not Node {name} of this cluster"
        remedy = "If it has been put to other use, delete /var/lib/bke-operator on it"
        yield Finding(Check.OWNER, seen, "our own worker", remedy)
    elif bare and facts.owner:
        seen = f"the host was joined for BKENode {facts.holder}, perhaps of another cluster"
        remedy = (
            "Check spec.ip. If that worker has a new address, name this BKENode like that one; "
            "to take over a worker of this cluster, set spec.adopt"
        )
        yield Finding(Check.OWNER, seen, "a bare host", remedy)
    elif bare:
        yield from _leftovers(facts)


def _adoption(proven: str, name: str) -> Iterator[Finding]:
    if not proven:
        seen = "the host has no kubelet with a certificate of this cluster"
        remedy = "Check spec.ip; to join a bare host, remove spec.adopt"
        yield Finding(Check.ADOPTION, seen, "a worker of this cluster", remedy)
    elif proven != name:
        remedy = "Re-create this with the right spec.ip or spec.hostname"
        yield Finding(Check.ADOPTION, f"the host is Node {proven}", f"Node {name}", remedy)


def _leftovers(facts: SystemFacts) -> Iterator[Finding]:
    present = facts.installed | facts.running
    if parts := sorted(p for p in present if p.startswith(_KUBERNETES)):
        remedy = "Remove it; or, if the host is a worker of this cluster, set spec.adopt"
        seen = f"Kubernetes is on the host ({', '.join(parts)})"
        yield Finding(Check.KUBERNETES, seen, "a bare host", remedy)
    elif facts.occupied_folders:
        seen = f"there are files in {', '.join(facts.occupied_folders)}"
        wanted = "empty folders, since a removal empties them"
        yield Finding(Check.DATA_FOLDERS, seen, wanted, "Move the files away")
