"""What a host is like, learnt in one round trip. `checks` judges it."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

_ARCHES = {"x86_64": "amd64", "aarch64": "arm64", "arm64": "arm64"}
_USAGE = re.compile(r"(\S+) .*? (\d{1,18}) +\d+ +(-?\d{1,18}) +\d+% +(.+)")  # a folder, then df


@dataclass(frozen=True)
class Disk:
    mount: str
    size: int
    free: int
    folders: tuple[str, ...]  # those of ours that are, or will be, on it


@dataclass(frozen=True)
class SystemFacts:
    hostname: str
    machine: str  # as uname spells it
    kernel: str
    machine_id: str
    product_uuid: str  # the firmware's
    macs: tuple[str, ...]  # of its physical network cards
    family: tuple[str, ...]  # ID and ID_LIKE of os-release
    glibc: tuple[int, ...]
    systemd: bool
    clock_offset: float | None
    missing_tools: tuple[str, ...]
    installed: frozenset[str]  # runtimes and Kubernetes parts, on the disk
    running: frozenset[str]
    addresses: tuple[str, ...]
    listening: frozenset[int]
    api_reachable: bool | None  # None without a tool to try that with
    no_socket_proxy: bool
    cgroup_v2: bool
    fail_cgroup_v1: str | None  # that flag of the running kubelet
    fail_swap_on: str | None  # likewise
    lacking_features: tuple[str, ...]
    sysctl_overrides: tuple[str, ...]
    disks: tuple[Disk, ...]
    occupied_folders: tuple[str, ...]
    selinux: bool
    container_policy: bool
    zstd: bool
    curl: bool
    firewalls: tuple[str, ...]
    resolved: bool  # systemd-resolved keeps the real name servers in its own file
    no_proxy: tuple[str, ...]
    control_plane: bool
    owner: str  # by the marker
    holder: str
    joined: bool
    certificate: str  # the kubelet's
    kubelet_name: str  # the Node that the running kubelet says it is
    kubelet_ip: str  # its --node-ip
    by_kubeadm: bool  # it was joined with kubeadm, and so is upgraded with it

    resolvers: Mapping[str, tuple[str, ...]]  # the name servers in each file that may be used
    unreadable: tuple[str, ...]
    image_file_system: str
    no_d_type: bool
    read_only: tuple[str, ...]
    noexec: tuple[str, ...]
    late_mounts: tuple[str, ...]
    drop_ins: tuple[str, ...]  # "present|absent PROGRAM FILE", if it sets ExecStart
    cni_files: tuple[str, ...]
    routes: tuple[str, ...]
    iptables: tuple[str, ...]
    nftables: tuple[str, ...]
    no_namespaces: tuple[str, ...]
    no_controllers: tuple[str, ...]
    plain_runtime: bool  # SELinux has no special label for our containerd
    fapolicyd: bool
    silent_dns: bool  # a lookup got no answer
    network_manager: bool  # it runs, and has not been told to leave Calico's links alone

    @property
    def arch(self) -> str:
        return _ARCHES.get(self.machine, "")

    @property
    def own_addresses(self) -> str:
        return ", ".join([each for each in self.addresses if not each.startswith("127.")][:8])

    @property
    def lost_kubelet_ip(self) -> str:
        """The IPv4 address that the kubelet is told to use, if the host does not have it."""
        ip = self.kubelet_ip.partition(",")[0]
        named = re.fullmatch(r"[1-9][\d.]+", ip) and self.addresses
        return ip if named and ip not in self.addresses else ""

    @property
    def summary(self) -> dict[str, str]:
        disks = (f"{disk.mount} has {disk.free >> 20} MiB free" for disk in self.disks)
        return {
            "Hostname": self.hostname,
            "System": ", ".join((*self.family[:1], self.machine, f"cgroup v{1 + self.cgroup_v2}")),
            "Addresses": ", ".join(self.addresses[:8]),
            "Clock": f"{self.clock_offset or 0:+.0f} s from this machine's",
            "Disks": ", ".join(disks),
            "Running": ", ".join(sorted(self.running)) or "neither containerd nor a kubelet",
            "Marked for": self.holder or "nobody",
        }

    @classmethod
    def parse(cls, output: str, clock_offset: float | None) -> Self:
        """Read the lines of facts.sh and pods.sh. A host may say anything: nothing here fails."""
        found: dict[str, list[str]] = defaultdict(list)
        for line in output.splitlines():
            name, _, value = line.partition("=")
            if value.strip() and len(found[name]) < 4096:
                found[name].append(value.strip()[:512])

        def one(name: str) -> str:
            return next(iter(found[name]), "")

        def few(name: str) -> tuple[str, ...]:
            return tuple(dict.fromkeys(found[name]))[:64]

        _, owner, holder = [*one("marker").split(), "", "", ""][:3]
        ports = (port for port in found["listening"] if re.fullmatch("[0-9A-F]{4}", port))
        return cls(
            hostname=one("hostname"),
            machine=one("machine"),
            kernel=one("kernel"),
            machine_id=one("machine_id"),
            product_uuid=one("product_uuid"),
            macs=few("mac"),
            family=tuple(name.lower() for name in few("family")),
            glibc=tuple(map(int, re.findall("[0-9]+", one("libc")))),
            systemd=bool(one("systemd")),
            clock_offset=clock_offset,
            missing_tools=few("missing"),
            installed=frozenset(few("installed")),
            running=frozenset(few("running")),
            addresses=tuple(found["address"]),
            listening=frozenset(int(port, 16) for port in ports),
            api_reachable="0" in found["api_status"] if found["api_status"] else None,
            no_socket_proxy=bool(one("no_socket_proxy")),
            cgroup_v2=bool(one("cgroup_v2")),
            fail_cgroup_v1=one("fail_cgroup_v1") or None,
            fail_swap_on=one("fail_swap_on") or None,
            lacking_features=few("lacks"),
            sysctl_overrides=few("sysctl_override"),
            disks=_disks(few("disk")),
            occupied_folders=few("occupied"),
            selinux=bool(one("selinux")),
            container_policy=bool(one("container_policy")),
            zstd=bool(one("zstd")),
            curl=bool(one("curl")),
            firewalls=few("firewall"),
            resolved=bool(one("resolved")),
            no_proxy=tuple(
                part for line in few("no_proxy") for part in re.findall(r"[-\w.*:/]+", line)
            ),
            control_plane=bool(one("control_plane")),
            owner=owner,
            holder=holder,
            joined=bool(one("joined")),
            certificate="\n".join(found["certificate"]),
            kubelet_name=one("kubelet_name").lower(),
            kubelet_ip=one("kubelet_ip"),
            by_kubeadm=bool(one("by_kubeadm")),
            resolvers={w[0]: tuple(w[1:]) for w in map(str.split, few("resolver"))},
            unreadable=few("unreadable"),
            image_file_system=one("image_file_system"),
            no_d_type=bool(one("no_d_type")),
            read_only=few("read_only"),
            noexec=few("noexec"),
            late_mounts=few("late_mount"),
            drop_ins=few("drop_in"),
            cni_files=few("cni_file"),
            routes=few("route"),
            iptables=tuple(found["rule"]),
            nftables=tuple(found["nft"]),
            no_namespaces=few("no_namespaces"),
            no_controllers=few("no_controller"),
            plain_runtime=bool(one("plain_runtime")),
            fapolicyd=bool(one("fapolicyd")),
            silent_dns=bool(one("silent_dns")),
            network_manager=bool(one("network_manager")),
        )


def _disks(lines: tuple[str, ...]) -> tuple[Disk, ...]:
    disks: dict[str, Disk] = {}
    for match in filter(None, map(_USAGE.fullmatch, lines)):
        folder, size, free, mount = match.groups()
        others = disks[mount].folders if mount in disks else ()
        disks[mount] = Disk(mount, int(size) << 10, max(int(free), 0) << 10, (*others, folder))
    return tuple(disks.values())
