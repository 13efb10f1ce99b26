"""From hosts to BKENodes or a pool, judged by admission's own rules."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from ipaddress import IPv4Address

from bke_operator.admin.importing.choosing import workers
from bke_operator.admin.importing.hosts import Host, Listing, spec_of
from bke_operator.admin.importing.roles import says_more_than_a_role
from bke_operator.admission.defaults import normalise
from bke_operator.admission.problems import Problem
from bke_operator.admission.reading import read_node, read_pool
from bke_operator.api import names
from bke_operator.api.addresses import as_ranges, span
from bke_operator.api.base import Object
from bke_operator.api.errors import Error
from bke_operator.api.states import Provisioning
from bke_operator.api.syntax import is_dns_name
from bke_operator.api.wording import few, listed

_PER_HOST = ("hostname", "hostKey")  # which a pool does without
_WEIGHTY = re.compile(r"ansible_|ssh|kubelet|containerd|proxy|address|label|taint|^--|key", re.I)


@dataclass(frozen=True)
class Wanted:
    cluster: str
    credentials: str
    namespace: str = ""
    pool: str = ""
    groups: Sequence[str] = ()
    bastion_credentials: str = ""
    adopt: bool = False
    manage: bool = False
    label_groups: bool = False


def manifests(listing: Listing, wanted: Wanted) -> list[Object]:
    """Return the workers' manifests, and add what a reader should know to the listing's notes."""
    for field in ("cluster", "credentials", "namespace", "pool", "bastion_credentials"):
        if (value := getattr(wanted, field)) and not is_dns_name(value):
            option = f"--{field.replace('_', '-')}"
            raise Error(f"{option} {value!r} is no name; use lower-case letters, digits and '-'")
    if wanted.adopt and wanted.pool:
        raise Error("a pool joins and removes hosts by their number; leave out --pool to adopt")
    hosts = _distinct(workers(listing, wanted.groups), listing)
    _carry_groups(hosts, listing, wanted)
    nodes = [_bkenode(host, wanted) for host in hosts]
    listing.notes += _notes(hosts, nodes, wanted)
    if wanted.pool:
        return [_pool(hosts, nodes, wanted, listing)]
    if network := next((host for host in hosts if host.network), None):
        raise Error(
            f"{network.place}: {network.network} is a network, where a password could reach a "
            "stranger's host; list your hosts or their range, or use --pool with a key"
        )
    places: dict[str, str] = {}
    for host, node in zip(hosts, nodes, strict=True):
        if (name := node["metadata"]["name"]) in places:
            raise Error(f"{host.place} and {places[name]} would both be BKENode {name}; rename one")
        places[name] = host.place
    return nodes


def _distinct(hosts: Sequence[Host], listing: Listing) -> list[Host]:
    first: dict[IPv4Address, Host] = {}
    repeated: dict[str, None] = {}
    for host in hosts:
        if host.problem:
            raise Error(host.problem)
        try:
            earlier = first.setdefault(IPv4Address(host.ip), host)
        except ValueError:
            fix = "give it one, as ansible_host or privateAddress; names are not looked up"
            raise Error(f"{host.place} has no plain IPv4 address; {fix}") from None
        if earlier is host:
            continue
        if (earlier.name, normalise(earlier.spec)) != (host.name, normalise(host.spec)):
            raise Error(f"{host.place} and {earlier.place} both have {host.ip}; remove one")
        repeated[host.ip] = None
    if repeated:
        listing.notes.append(f"left out the repeats of {', '.join(as_ranges(repeated))}")
    return [first[ip] for ip in sorted(first)]


def _carry_groups(hosts: Sequence[Host], listing: Listing, wanted: Wanted) -> None:
    """Make labels of the groups that say more than a role, or else name them in a note."""
    telling = {group for host in hosts for group in host.groups if says_more_than_a_role(group)}
    if telling and not wanted.label_groups:
        said = f"the groups {few(sorted(telling), 10)} are not carried over"
        listing.notes.append(f"{said}; add --label-groups to make labels of them")
    for host in hosts if wanted.label_groups else ():
        own = host.spec.get("labels", [])
        keys = {re.sub(r"[^\w.-]+", "-", group) for group in host.groups & telling}
        new = sorted(keys - {each["key"] for each in own})
        host.spec |= spec_of(labels=[*own, *({"key": key, "value": "true"} for key in new)])


def _notes(hosts: Sequence[Host], nodes: Sequence[Object], wanted: Wanted) -> Iterator[str]:
    """Name each setting that is not carried over, with its hosts. Those that matter come first."""
    owners, settings = defaultdict(list), defaultdict(list)
    for host in hosts:
        for setting in host.dropped:
            owners[setting].append(host.title)
    for setting, titles in sorted(owners.items()):
        settings["any worker" if len(titles) == len(hosts) > 1 else few(titles)].append(setting)
    for whose, dropped in settings.items():
        if weighty := list(filter(_WEIGHTY.search, dropped)):
            yield f"not carried over for {whose}: {', '.join(weighty)}"
    if wanted.adopt and not wanted.manage:
        yield "these workers keep their own settings; add --manage to have them taken over"
    if any(host.has_password for host in hosts):
        yield f"passwords are not copied: every host uses Secret {wanted.credentials}"
    bastions = [node["spec"]["bastion"] for node in nodes if "bastion" in node["spec"]]
    if bastions and not wanted.bastion_credentials:
        logins = listed({f"{each['username']}@{each['host']}" for each in bastions})
        yield (
            f"the bastion {logins} uses Secret {wanted.credentials} too; "
            "for another, give --bastion-credentials"
        )
    for whose, dropped in settings.items():
        if rest := [each for each in dropped if not _WEIGHTY.search(each)]:
            yield f"also not carried over for {whose}: {', '.join(rest)}"


def _bkenode(host: Host, wanted: Wanted) -> Object:
    plain = re.sub(r"[^a-z0-9.]+", "-", host.name.lower()).strip("-.")
    name = plain if is_dns_name(plain) else f"node-{host.ip.replace('.', '-')}"
    usual = normalise({})
    given = {key: value for key, value in normalise(host.spec).items() if value != usual.get(key)}
    spec = {"ip": host.ip, **given, "credentialsSecretRef": {"name": wanted.credentials}}
    spec |= {name: True for name in ("adopt", "manage") if getattr(wanted, name)}
    if "bastion" in spec:
        secret = wanted.bastion_credentials or wanted.credentials
        spec["bastion"] = spec["bastion"] | {"credentialsSecretRef": {"name": secret}}
    node = _object("BKENode", name, spec, wanted)
    _require_none(host.place, read_node(node)[1])
    return node


def _pool(
    hosts: Sequence[Host], nodes: Sequence[Object], wanted: Wanted, listing: Listing
) -> Object:
    specs = [{k: v for k, v in n["spec"].items() if k not in ("ip", *_PER_HOST)} for n in nodes]
    for host, spec in zip(hosts, specs, strict=True):
        if "sshAddress" in spec:
            raise Error(
                f"{host.place} has an SSH address of its own, which a pool cannot hold; "
                "leave out --pool"
            )
        if differing := [key for key in spec | specs[0] if spec.get(key) != specs[0].get(key)]:
            raise Error(
                f"{host.place} and {hosts[0].place} differ in {', '.join(differing)}, and a pool "
                "has one template; choose hosts with --group, or leave out --pool"
            )
    if lost := [key for key in _PER_HOST if any(key in node["spec"] for node in nodes)]:
        listing.notes.append(f"not carried over, since a pool has one template: {', '.join(lost)}")
    spec = {"addresses": _addresses(hosts, listing), "template": specs[0]}
    pool = _object("BKENodePool", wanted.pool, spec, wanted)
    _require_none(f"pool {wanted.pool}", read_pool(pool, Provisioning.SSH)[1])
    return pool


def _addresses(hosts: Sequence[Host], listing: Listing) -> list[str]:
    """List each host by itself. A network stays one, so that it gets no password."""
    networks = {host.network: host.place for host in hosts if host.network}
    chosen, covered = {int(IPv4Address(host.ip)) for host in hosts}, set[int]()
    for network, place in networks.items():
        if not chosen.issuperset(span(network)):
            raise Error(f"{place}: {network} holds a host that is left out; list the workers")
        covered.update(span(network))
        listing.notes.append(f"{network} is a network, so the pool's Secret must hold a key")
    return [*(str(IPv4Address(number)) for number in sorted(chosen - covered)), *networks]


def _object(kind: str, name: str, spec: Object, wanted: Wanted) -> Object:
    metadata: Object = {"name": name} | (
        {"namespace": wanted.namespace} if wanted.namespace else {}
    )
    metadata["labels"] = {names.CLUSTER_LABEL: wanted.cluster}
    return {"apiVersion": names.API_VERSION, "kind": kind, "metadata": metadata, "spec": spec}


def _require_none(place: str, problems: Sequence[Problem]) -> None:
    """Raise the first of these problems, if there is any.

    The value that admission quotes is left out: a slip may have put a password there.
    """
    if problems:
        problem = problems[0]
        reason = re.sub(r"""^(['"]).*\1 """, "", problem.reason)
        raise Error(f"{place}: {problem.field.removeprefix('spec.')} {reason}; {problem.fix}")
