"""Whether a Pod could start on a host, resolve names and be reached.

A Node is Ready without any of that. What may well work is a warning.
"""

import ipaddress
from collections.abc import Iterator
from contextlib import suppress

from bke_operator.api.checks import Check, Finding
from bke_operator.provisioners.plan import Plan
from bke_operator.provisioners.ssh import settings
from bke_operator.provisioners.ssh.preflight import firewall
from bke_operator.provisioners.ssh.preflight.facts import SystemFacts
from bke_operator.provisioners.ssh.settings import containerd

_NO_OVERLAY = ("overlay", "aufs", "nfs", "cifs", "smb", "vfat", "exfat", "ntfs", "ecryptfs", "9p")
_OUR_PROGRAMS = ("/usr/local/bin/kubelet", "/usr/local/bin/containerd")
_MAX_NAME_SERVERS = 3
_OPEN_PORT = {
    "firewalld": "firewall-cmd --permanent --add-port=10250/tcp && firewall-cmd --reload",
    "ufw": "ufw allow 10250/tcp",
}


def findings(facts: SystemFacts, plan: Plan) -> Iterator[Finding]:
    for check in (_folders, _snapshotter, _units, _isolation, _resolver, _network, _firewall):
        yield from check(facts, plan)
    yield from _forwarding(facts, plan)
    yield from _name_server(facts)
    yield from _network_manager(facts)


def _folders(facts: SystemFacts, plan: Plan) -> Iterator[Finding]:
    if facts.read_only:
        seen = f"{', '.join(facts.read_only)} cannot be written"
        yield Finding(Check.FOLDERS, seen, "to install there", "Mount it read-write")
    if facts.noexec:
        seen = f"{', '.join(facts.noexec)} is mounted noexec"
        yield Finding(Check.FOLDERS, seen, "to run programs from there", "Mount it with exec")
    if facts.late_mounts:
        seen = (
            f"the host may boot without {', '.join(facts.late_mounts)}, which holds a data folder"
        )
        remedy = "containerd and the kubelet will wait for it, and not start without it"
        yield Finding(Check.MOUNTS, seen, "it there before they start", remedy, blocks=False)


def _snapshotter(facts: SystemFacts, plan: Plan) -> Iterator[Finding]:
    if containerd.snapshotter(plan.cri) != "overlayfs":
        return
    kind = "xfs without ftype=1" if facts.no_d_type else facts.image_file_system
    unfit = facts.no_d_type or kind.startswith(_NO_OVERLAY)
    if unfit or kind.startswith(("zfs", "fuse")):  # these depend on their version
        seen = f"{containerd.data_root(plan.cluster)} is on {kind}"
        remedy = "Mount ext4 or xfs there, or name another folder as data-root"
        yield Finding(
            Check.SNAPSHOTTER, seen, "a file system that can back overlayfs", remedy, unfit
        )


def _units(facts: SystemFacts, plan: Plan) -> Iterator[Finding]:
    for drop_in in facts.drop_ins:
        presence, program, file = [*drop_in.split(" ", 2), "", ""][:3]
        cannot_run = (
            presence == "absent" and program.startswith("/") and program not in _OUR_PROGRAMS
        )
        seen = f"{file} replaces the command of our unit with {program}"
        yield Finding(Check.UNITS, seen, "our own command", "Delete that file", cannot_run)


def _isolation(facts: SystemFacts, plan: Plan) -> Iterator[Finding]:
    if kinds := facts.no_namespaces:
        seen = f"{', '.join(f'user.max_{kind}_namespaces' for kind in kinds)} is 0"
        remedy = "Raise it with sysctl, and in /etc/sysctl.d"
        # Pods on the host's network need only the first.
        yield Finding(Check.KERNEL, seen, "namespaces for Pods", remedy, "mnt" in kinds)
    if facts.no_controllers:
        seen = f"the cgroup controller {', '.join(facts.no_controllers)} is off"
        remedy = "Boot without cgroup_disable, or with cgroup_enable=memory"
        yield Finding(Check.CGROUPS, seen, "cpu, memory and pids", remedy)
    if facts.fapolicyd:
        remedy = "Have it trust /usr/local/bin, /opt/cni/bin and the containers' folders"
        yield Finding(Check.SYSTEM, "fapolicyd is active", "programs to run", remedy, blocks=False)


def _resolver(facts: SystemFacts, plan: Plan) -> Iterator[Finding]:
    path = settings.resolv_conf(plan, facts)
    wanted = "the name servers that the kubelet hands to Pods"
    remedy = "List up to three there, or name another file with the kubelet flag resolv-conf"
    servers = facts.resolvers.get(path)
    if path in facts.unreadable:
        yield Finding(Check.RESOLVER, f"{path} cannot be read", wanted, remedy)
    elif servers is not None and all(each.startswith(("127.", "::1")) for each in servers):
        seen = f"{path} has no name server that a Pod can reach"
        yield Finding(Check.RESOLVER, seen, wanted, remedy, blocks=False)
    elif servers and len(servers) > _MAX_NAME_SERVERS:
        seen = f"{path} has {len(servers)} name servers, and Pods get the first three"
        yield Finding(Check.RESOLVER, seen, wanted, remedy, blocks=False)


def _name_server(facts: SystemFacts) -> Iterator[Finding]:
    if facts.silent_dns:
        servers = ", ".join(facts.resolvers.get("/etc/resolv.conf", ())[:_MAX_NAME_SERVERS])
        seen = f"the host's name server ({servers or 'none is set'}) gave no answer within 2 s"
        wanted = (
            "an answer, or the join and every lookup in a Pod wait for one, perhaps for minutes"
        )
        remedy = "Correct /etc/resolv.conf, or open the way to that server"
        yield Finding(Check.RESOLVER, seen, wanted, remedy, blocks=False)


def _network_manager(facts: SystemFacts) -> Iterator[Finding]:
    if facts.network_manager:
        seen = "NetworkManager runs, and may take over the links of a network plugin such as Calico"
        remedy = (
            "Name them in unmanaged-devices, as `interface-name:cali*;interface-name:tunl*`, under "
            "[keyfile] in a file of /etc/NetworkManager/conf.d"
        )
        yield Finding(Check.NETWORK_MANAGER, seen, "them left alone", remedy, blocks=False)


def _network(facts: SystemFacts, plan: Plan) -> Iterator[Finding]:
    if facts.owner == plan.owner:  # what is there may be the cluster's own by now
        return
    if facts.cni_files:
        seen = f"there is a network configuration already ({', '.join(facts.cni_files)})"
        wanted = "only the cluster's, since the first by name is used"
        yield Finding(Check.POD_NETWORK, seen, wanted, "Delete what is left over", blocks=False)
    for name in ("podSubnet", "serviceSubnet"):
        subnet = _subnet(plan, name)
        if route := next((each for each in facts.routes if _lies_in(each, subnet)), None):
            seen = f"the host has a route to {route}, inside the {name} {subnet}"
            remedy = "Remove it if it is left over; else Pods cannot reach one of the two"
            yield Finding(Check.POD_NETWORK, seen, "no overlap", remedy, blocks=False)


def _subnet(plan: Plan, name: str) -> str:
    networking = plan.target.cluster_config.get("networking") or {}
    return str(networking.get(name) or "").split(",")[0]


def _lies_in(route: str, subnet: str) -> bool:
    with suppress(ValueError):
        return ipaddress.IPv4Network(route).subnet_of(ipaddress.IPv4Network(subnet, strict=False))
    return False


def _firewall(facts: SystemFacts, plan: Plan) -> Iterator[Finding]:
    wanted = "the kubelet's and the Pod network's ports open"
    for name in facts.firewalls:
        remedy = "It stays on: open your network plugin's ports"
        if not firewall.opens_kubelet(facts.iptables, facts.nftables):
            remedy += f", and run `{_OPEN_PORT.get(name)}`"
        yield Finding(Check.FIREWALL, f"{name} is active", wanted, remedy, blocks=False)
    if not facts.firewalls and firewall.shuts_kubelet_out(facts.iptables, facts.nftables):
        seen = "the host's packet filter does not let port 10250 in, so `kubectl logs` fails"
        remedy = "Accept tcp/10250 and your network plugin's ports, in the saved rules too"
        yield Finding(Check.FIREWALL, seen, wanted, remedy, blocks=False)


def _forwarding(facts: SystemFacts, plan: Plan) -> Iterator[Finding]:
    subnet = _subnet(plan, "podSubnet")
    if firewall.drops_forwarding(facts.iptables, facts.nftables, subnet):
        seen = (
            "the host's packet filter drops what is forwarded (FORWARD), so Pods cannot be reached"
        )
        remedy = "Accept the Pod network's packets there, unless your network plugin does"
        if "firewalld" in facts.firewalls:
            remedy = (
                "Run `firewall-cmd --permanent --zone=trusted "
                f"--add-source={subnet or 'POD-SUBNET'} && firewall-cmd --reload`, and trust "
                "likewise each machine that connects to Pods, such as the control plane's"
            )
        yield Finding(Check.FORWARDING, seen, "Pods' packets passed on", remedy, blocks=False)
