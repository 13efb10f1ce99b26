"""What a BKENode must look like, as pure functions of it."""

import re
from collections.abc import Iterator

from bke_operator.admission import field_rules
from bke_operator.admission.problems import Problem, shown
from bke_operator.api import names, record, sealing, syntax
from bke_operator.api.checks import OWNERSHIP, Check
from bke_operator.api.node import Bastion, BKENode, NodeSpec
from bke_operator.api.states import Provisioning

MAX_PASSWORD = 1024
_EFFECTS = ("NoSchedule", "PreferNoSchedule", "NoExecute")
_RECREATE = "delete this BKENode and create another"
_MOVE = f"{_RECREATE}; to keep the worker, set deletionPolicy: Retain first, and use the same name"


def problems(node: BKENode) -> Iterator[Problem]:
    spec = node.spec
    if not node.cluster_key.name:
        field = f"metadata.labels[{names.CLUSTER_LABEL}]"
        yield Problem(field, "is required", "set it to the BKECluster's name")
    yield from field_rules.address("spec.ip", spec.ip)
    if spec.ssh_address:
        yield from field_rules.address("spec.sshAddress", spec.ssh_address)
    if spec.hostname and not (
        spec.hostname.isascii() and syntax.is_node_name(spec.hostname.lower())
    ):
        fix = "use at most 63 letters, digits, '-' and '.', with a letter or digit at each end"
        yield Problem("spec.hostname", f"{shown(spec.hostname)} is not a valid Node name", fix)
    yield from _role(spec)
    yield from _login("spec", spec)
    yield from _credentials(node)
    if bastion := spec.bastion:
        if re.fullmatch(r"[\d.]+", bastion.host) or not syntax.is_dns_name(bastion.host.lower()):
            yield from field_rules.address("spec.bastion.host", bastion.host)
        yield from _login("spec.bastion", bastion)
    yield from field_rules.labels("spec.labels", spec.labels)
    yield from field_rules.labels("spec.taints", spec.taints)
    for index, taint in enumerate(spec.taints[: field_rules.MAX_ENTRIES]):
        if taint.effect not in _EFFECTS:
            reason = f"{shown(taint.effect)} is not an effect"
            yield Problem(f"spec.taints[{index}].effect", reason, f"use {', '.join(_EFFECTS)}")
    if spec.kubelet:
        yield from field_rules.kubelet("spec.kubelet", spec.kubelet)
    if spec.kwok:
        yield from field_rules.capacity("spec.kwok.capacity", spec.kwok.capacity)
    if spec.power and (bmc := spec.power.redfish):
        yield from field_rules.redfish("spec.power.redfish", bmc, bmc.url)
    yield from _ignored_checks(spec)
    yield from field_rules.spec_size(spec)
    yield from _pins(node)
    yield from _switches(node)


def changes(old: BKENode, new: BKENode) -> Iterator[Problem]:
    """Yield a problem for each change that an update may not make."""
    fixed = {
        "spec.ip": (old.spec.ip, new.spec.ip),
        "spec.hostname": (old.spec.hostname, new.spec.hostname),
        "spec.role": (", ".join(old.spec.role), ", ".join(new.spec.role)),
    }
    if old.cluster_key.name:
        field = f"metadata.labels[{names.CLUSTER_LABEL}]"
        fixed[field] = (old.cluster_key.name, new.cluster_key.name)
    for field, (before, after) in fixed.items():
        if before != after:
            fix = _MOVE if field == "spec.ip" else _RECREATE
            yield Problem(field, f"is immutable (it is {shown(before)})", fix)
    for pin in (*names.PINS, names.NODE_RECORD):
        if new.pin(pin) != old.pin(pin):
            fix = (
                "to trust another key, set hostKey" if pin.endswith("key") else "leave it as it is"
            )
            yield Problem(f"metadata.annotations[{pin}]", "only the operator may change it", fix)
    if old.spec.is_control_plane and old.spec != new.spec:
        yield Problem("spec", "this control-plane node is only shown here", "manage it with BKE")


def unused_fields(node: BKENode) -> Iterator[str]:
    if node.spec.kubelet:
        yield from field_rules.unused_volumes("spec.kubelet", node.spec.kubelet)
    if node.spec.kwok and node.provisioning is not Provisioning.KWOK:
        yield "spec.kwok"


def _pins(node: BKENode) -> Iterator[Problem]:
    """Judge the values of the operator's own annotations.

    A new BKENode may have them, since one from a backup does.
    """
    for pin, valid in (
        (names.PIN_PROVISIONER, lambda value: value in tuple(Provisioning)),
        (names.PIN_NODE, syntax.is_dns_name),
        (names.NODE_RECORD, record.is_valid),
    ):
        if (value := node.metadata.annotations.get(pin)) is not None and not valid(value):
            reason = f"{shown(value)} is not a value that the operator sets"
            yield Problem(f"metadata.annotations[{pin}]", reason, "remove it")


def _switches(node: BKENode) -> Iterator[Problem]:
    for switch in names.SWITCHES:
        value = node.metadata.annotations.get(switch, "false")
        if value.strip().lower() not in (*names.ON, *names.OFF):
            reason = f"{shown(value)} is neither on nor off"
            yield Problem(f"metadata.annotations[{switch}]", reason, "write true or false")


def _role(spec: NodeSpec) -> Iterator[Problem]:
    if spec.is_control_plane:
        reason = "only workers can be added to a cluster, not master or etcd nodes"
        yield Problem("spec.role", reason, "write role: [node]")
    elif others := [role for role in spec.role if role != "node"]:
        yield Problem("spec.role", f"{shown(others[0])} is not a role", "a worker's role is 'node'")
    parts = ("apiServer", "controllerManager", "scheduler", "etcd")
    values = (spec.api_server, spec.controller_manager, spec.scheduler, spec.etcd)
    for part, value in zip(parts, values, strict=True):
        if value:
            yield Problem(f"spec.{part}", "is for control-plane nodes", "remove it")


def _login(at: str, login: NodeSpec | Bastion) -> Iterator[Problem]:
    if not syntax.is_port(login.port):
        yield Problem(f"{at}.port", f"{shown(login.port)} is not a port", "give 1 to 65535")
    if not re.fullmatch(r"\w[-\w.@\\]{0,255}\$?", login.username, re.ASCII):
        reason = f"{shown(login.username)} is not a user name"
        yield Problem(f"{at}.username", reason, "give one, such as root")
    if login.host_key and not (
        len(login.host_key) <= field_rules.MAX_VALUE and syntax.is_host_key(login.host_key)
    ):
        fix = "give a line of the host's /etc/ssh/ssh_host_*_key.pub, or its SHA256: fingerprint"
        yield Problem(f"{at}.hostKey", "is not a public key", fix)
    if ref := login.credentials_secret_ref:
        yield from field_rules.object_name(f"{at}.credentialsSecretRef.name", ref.name)


def _credentials(node: BKENode) -> Iterator[Problem]:
    password, ref = node.spec.password, node.spec.credentials_secret_ref
    encrypted = sealing.looks_sealed(password) or sealing.looks_like_bke(password)
    limit = MAX_PASSWORD * (2 if encrypted else 1)
    if password and ref:
        yield Problem("spec.password", "credentialsSecretRef is given too", "keep one of them")
    elif not password and not ref and node.provisioning is Provisioning.SSH:
        yield Problem("spec.password", "is required", "give it, or credentialsSecretRef")
    if re.fullmatch(r"\s*<[^<>]*(密码|password)[^<>]*>\s*", password, re.IGNORECASE):
        yield Problem("spec.password", "is still the placeholder", "give the host's password")
    elif re.search(r"[\0\r\n]", password):
        yield Problem("spec.password", "holds a line break", "write it on one line, in quotes")
    elif len(password.encode()) > limit:
        yield Problem("spec.password", "is too long", f"give at most {MAX_PASSWORD} bytes")


def _ignored_checks(spec: NodeSpec) -> Iterator[Problem]:
    yield from field_rules.size("spec.ignorePreflight", spec.ignore_preflight)
    allowed = [check.value for check in Check if check not in OWNERSHIP]
    for name in spec.ignore_preflight[: field_rules.MAX_ENTRIES]:
        if name not in allowed:
            kind = "an ownership check, which always applies" if name in OWNERSHIP else "no check"
            fix = f"choose from {', '.join(allowed)}"
            yield Problem("spec.ignorePreflight", f"{shown(name)} is {kind}", fix)
