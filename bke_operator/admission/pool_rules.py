"""What a BKENodePool must look like, as pure functions of it."""

import re
from collections.abc import Iterator
from dataclasses import replace
from ipaddress import IPv4Address

from pydantic.alias_generators import to_snake

from bke_operator.admission import field_rules, node_rules
from bke_operator.admission.problems import Problem, shown
from bke_operator.api import addresses, names
from bke_operator.api.node import BKENode
from bke_operator.api.pool import MAX_NAME, BKENodePool, PoolSpec
from bke_operator.api.power import Call, Power
from bke_operator.api.states import Provisioning

MAX_ENTRIES = 4096
_SHOWN = 10  # of many alike
_PER_HOST = {
    "ip": "remove it: each BKENode gets one of spec.addresses",
    "hostname": "remove it: each Node is named like its host",
    "sshAddress": "remove it: SSH goes to each host's own address",
    "password": "put it into a Secret, and give credentialsSecretRef",
    "power": "give it as the pool's own spec.power, with {id} or {ip} in its URL",
}


def problems(pool: BKENodePool, provisioning: Provisioning) -> Iterator[Problem]:
    spec = pool.spec
    if len(pool.key.name) > MAX_NAME:
        yield Problem("metadata.name", "is too long", f"give at most {MAX_NAME} characters")
    yield from _template(pool, provisioning)
    yield from field_rules.spec_size(spec)
    yield from _record(pool)
    if wrong := list(_addresses(spec.addresses))[:_SHOWN]:
        yield from wrong
        return
    yield from replicas(pool, spec.replicas or 0)
    yield from _autoscaling(spec, len(pool.addresses))
    if spec.power:
        yield from _power(spec.power, pool.addresses)


def changes(old: BKENodePool, new: BKENodePool) -> Iterator[Problem]:
    if (before := old.cluster_key.name) != new.cluster_key.name:
        field, fix = f"metadata.labels[{names.CLUSTER_LABEL}]", "create another pool"
        yield Problem(field, f"is immutable (it is {shown(before)})", fix)


def replicas(pool: BKENodePool, wanted: int) -> Iterator[Problem]:
    if wanted > (count := len(pool.addresses)):
        reason = f"{wanted:,} is more than the pool's {count:,} addresses"
        yield Problem("spec.replicas", reason, "lower it, or add addresses")


def _template(pool: BKENodePool, provisioning: Provisioning) -> Iterator[Problem]:
    """Judge a pool's template by the rules for a BKENode, tried on one that it could make."""
    template = pool.spec.template
    for name, fix in _PER_HOST.items():
        if getattr(template, to_snake(name)):
            yield Problem(f"spec.template.{name}", "cannot be shared by a pool's hosts", fix)
    has_login = template.credentials_secret_ref or template.password
    if provisioning is Provisioning.SSH and not has_login:
        fix = "name a Secret with the hosts' password or key"
        yield Problem("spec.template.credentialsSecretRef", "is required", fix)
    for problem in node_rules.problems(BKENode.model_validate(pool.bkenode("192.0.2.1"))):
        if problem.field.removeprefix("spec.").partition(".")[0] not in _PER_HOST:
            yield replace(problem, field=re.sub(r"^spec", "spec.template", problem.field))


def _record(pool: BKENodePool) -> Iterator[Problem]:
    try:
        _ = pool.record
    except ValueError:
        field = f"metadata.annotations[{names.NODE_RECORD}]"
        yield Problem(field, "is not a value that the operator sets", "remove it")


def _addresses(entries: tuple[str, ...]) -> Iterator[Problem]:
    if len(entries) > MAX_ENTRIES:
        fix = f"give at most {MAX_ENTRIES:,}, with ranges for neighbours"
        yield Problem("spec.addresses", f"has {len(entries):,} entries", fix)
        return
    total = 0
    for index, entry in enumerate(entries):
        at = f"spec.addresses[{index}]"
        try:
            span = addresses.span(entry)
        except addresses.BadRange as bad:
            yield Problem(at, f"{shown(entry)} {bad.reason}", bad.fix)
            continue
        total += len(span)
        for end in sorted({span[0], span[-1]}):
            yield from field_rules.address(at, str(IPv4Address(end)))
    if total > addresses.MAX_ADDRESSES:
        fix = f"give at most {addresses.MAX_ADDRESSES:,}, and put the rest into another pool"
        yield Problem("spec.addresses", f"hold {total:,} addresses", fix)


def _autoscaling(spec: PoolSpec, count: int) -> Iterator[Problem]:
    if not (limits := spec.autoscaling):
        return
    if limits.min > limits.max:
        yield Problem("spec.autoscaling.min", f"is above max ({limits.max:,})", "lower it")
    if limits.max > count:
        reason = f"{limits.max:,} is more than the pool's {count:,} addresses"
        yield Problem("spec.autoscaling.max", reason, "lower it, or add addresses")
    yield from field_rules.capacity("spec.autoscaling.capacity", limits.capacity)


def _power(power: Power, hosts: tuple[str, ...]) -> Iterator[Problem]:
    calls = {"switchOn": power.switch_on, "switchOff": power.switch_off}
    for name, call in calls.items():
        if call:
            yield from _call(f"spec.power.{name}", call)
    if bmc := power.redfish:
        url = re.sub(r"\{(ip|id)\}", "host", bmc.url)
        yield from field_rules.redfish("spec.power.redfish", bmc, url)
    if ref := power.credentials_secret_ref:
        yield from field_rules.object_name("spec.power.credentialsSecretRef.name", ref.name)
    # So plain that it is text in a URL, in JSON and in a form alike.
    odd = [ip for ip, text in power.ids.items() if not re.fullmatch(r"\w[-\w.:]*", text, re.ASCII)]
    for ip in odd[:_SHOWN]:
        fix = "use letters, digits, '-', '_', '.' and ':'"
        yield Problem(f"spec.power.ids[{shown(ip)}]", "is not a plain word", fix)
    uses_ids = any("{id}" in call.url + call.body for call in calls.values() if call)
    uses_ids |= bool(bmc and "{id}" in bmc.url)
    if uses_ids and (lacking := [ip for ip in hosts if ip not in power.ids]):
        reason = f"lacks {len(lacking):,} of the addresses, such as {lacking[0]}"
        yield Problem("spec.power.ids", reason, "add them, since a call uses {id}")


def _call(at: str, call: Call) -> Iterator[Problem]:
    url = re.sub(r"\{(ip|id)\}", "host", call.url)
    if url == call.url and not re.search(r"\{(ip|id)\}", call.body):
        yield Problem(at, "is the same for every host", "use {ip} or {id} in its url or body")
    yield from field_rules.call_url(f"{at}.url", url, "{ip} or {id}")
