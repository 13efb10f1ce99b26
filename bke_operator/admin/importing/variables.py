"""What an Ansible host's variables mean for its BKENode."""

import re
import shlex
from contextlib import suppress

from bke_operator.admin.importing.hosts import Host, is_address, labels_of, spec_of, taints_of
from bke_operator.api.base import Object
from bke_operator.api.errors import Error

_ADDRESS = ("ansible_host", "ansible_ssh_host")
_PORT = ("ansible_port", "ansible_ssh_port")
_USER = ("ansible_user", "ansible_ssh_user")
_NODE_NAME = ("node_name", "k8s_nodename", "kube_override_hostname")
_ROLE = ("role", "node_role", "k8s_role", "kubernetes_role", "k3s_role", "rke2_type")
_SSH_ARGS = ("ansible_ssh_common_args", "ansible_ssh_extra_args", "ansible_ssh_args")
READ = (
    *(*_ADDRESS, *_PORT, *_USER, *_NODE_NAME, *_ROLE, *_SSH_ARGS),
    *("ip", "node_ip", "node_labels", "node_taints", "k3s_control_node", "ansible_connection"),
)
_FAILURES = {
    "vault": "has encrypted variables; set ANSIBLE_VAULT_PASSWORD_FILE",
    "syntax": "has variables that Ansible cannot read; `ansible-inventory --list` says why",
}
_JUMP = r"(?:(?P<username>\w[-\w.]*)@)?(?P<host>\w[-\w.]*)(?::(?P<port>\d+))?"


class _Variables:
    """A host's variables. Reading takes one out, so what is left was not carried over."""

    def __init__(self, place: str, given: Object) -> None:
        self.place, self.left = place, dict(given)

    def take(self, *names: str) -> object:
        """Return the first of these that is set, and refuse it if it is a template."""
        for name in filter(self.left.__contains__, names):
            if _is_template(self.left[name]):
                raise Error(f"{self.place}: {name} is a template or encrypted; write its value")
            return self.left.pop(name)
        return None

    def take_if_plain(self, *names: str) -> str:
        """Return the first of these that is set and is no template."""
        plain = [name for name in names if not _is_template(self.left.get(name))]
        return str(self.take(*plain) or "")


def host_of(file: str, entry: Object, bastion: Object | None) -> Host:
    """Make a host of what `ansible_process` printed for it, and for the inventory's bastion."""
    alias, place = entry["name"], f"{file}: host {entry['name']}"
    given = _Variables(place, entry["variables"])
    groups = set(entry["groups"]) - {"all", "ungrouped"} | _roles(given)
    host = Host(place, "" if is_address(alias) else alias, frozenset(groups))
    if alias in ("localhost", "127.0.0.1", "bastion") or "bastion" in groups:
        host.excluded = "the bastion and this machine"
    elif re.search(r"winrm|psrp|network_cli", str(given.left.get("ansible_connection"))):
        host.excluded = "what is no Linux host"
    with host.keeping_problem():
        _fill(host, alias, given, bastion)
    if failure := entry.get("failure"):
        host.problem = f"{place} {_FAILURES[failure]}"
    host.has_password = any(re.fullmatch(r"ansible_\w*pass(word)?", name) for name in given.left)
    host.dropped += given.left
    return host


def _fill(host: Host, alias: str, given: _Variables, bastion: Object | None) -> None:
    # Kubespray's `ip` is the Node's address, where Ansible may come in by another.
    host.ip = str(given.take("ip") or given.take_if_plain("node_ip"))
    address = given.take_if_plain(*_ADDRESS) if host.ip else given.take(*_ADDRESS)
    if address or not host.ip or is_address(alias):
        host.reach_at(str(address or alias), "ansible_host")
    for name in given.left:
        if name != name.lower() and name.lower().startswith("ansible_"):
            raise Error(f"{host.place}: Ansible ignores {name}; write it in lower case")
    host.spec |= spec_of(
        port=given.take(*_PORT),
        username=given.take(*_USER),
        hostname=given.take_if_plain(*_NODE_NAME),
        labels=labels_of(host.place, given.take("node_labels")),
        taints=taints_of(host.place, given.take("node_taints")),
    )
    host.name = host.spec.get("hostname", host.name)  # as `connect --print-workers` names it
    if jump := _take_jump_host(host, given):
        host.spec["bastion"] = spec_of(username=host.spec.get("username")) | jump
    elif bastion:
        its = _Variables(f"{host.place}: its bastion", bastion["variables"])
        if address := its.take(*_ADDRESS):
            login = spec_of(port=its.take(*_PORT), username=its.take(*_USER))
            host.spec["bastion"] = {"host": address, **login}


def _roles(given: _Variables) -> set[str]:
    """Return the roles that variables give, which count like groups."""
    roles = {role for name in _ROLE for role in re.findall(r"[-\w]+", given.take_if_plain(name))}
    if given.take_if_plain("k3s_control_node").lower() in ("true", "yes"):
        roles.add("control_plane")
    return roles


def _take_jump_host(host: Host, given: _Variables) -> Object:
    """Return the jump host in ssh's arguments, and name what else of them is lost."""
    jump: Object = {}
    for name in _SSH_ARGS:
        if re.search(r"Proxy(Jump|Command)|(?<!\S)-J", str(given.left.get(name))):
            jump = jump or _jump_host(str(given.left[name]))
            del given.left[name]
            what = "but for its jump host" if jump else "add its jump host as spec.bastion"
            host.dropped.append(f"{name} ({what})")
    return jump


def _jump_host(arguments: str) -> Object:
    """Return the one jump host that -J, ProxyJump or `ssh -W` names, or else nothing."""
    if found := re.search(rf"""(?:-J\s*|ProxyJump[= ])["']?{_JUMP}(?![^\s"'])""", arguments):
        return spec_of(**found.groupdict())
    with suppress(ValueError):
        for word in shlex.split(arguments):
            if found := re.search(r"ProxyCommand[= ]\s*ssh (.*-W.*)", word):
                return _destination(found[1])
    return {}


def _destination(arguments: str) -> Object:
    """Return where a plain `ssh -W` logs in, or nothing if it does more than that."""
    options = dict(re.findall(r"(?<!\S)-([pl])\s*(\S+)", arguments))
    rest = re.sub(r"(?<!\S)-([Wplio]\s*\S+|[qACTaxv46]+(?!\S))", "", arguments).strip()
    if not (found := re.fullmatch(_JUMP, rest)):
        return {}
    return spec_of(port=options.get("p"), username=options.get("l")) | spec_of(**found.groupdict())


def _is_template(value: object) -> bool:
    return "{{" in str(value) or "{%" in str(value)
