"""Whether a host is fit to be a worker. Each check is a pure function of its facts."""

import re
from collections.abc import Iterable, Iterator

from bke_operator.api.checks import OWNERSHIP, Check, Finding
from bke_operator.api.versions import Version, skew_problem
from bke_operator.artifacts import Artifact
from bke_operator.provisioners.plan import Plan
from bke_operator.provisioners.ssh import settings
from bke_operator.provisioners.ssh.preflight import pods, releases
from bke_operator.provisioners.ssh.preflight.facts import SystemFacts
from bke_operator.provisioners.ssh.settings import containerd

MAX_CLOCK_OFFSET = 10
MIN_FREE = 1 << 30  # the files, and a second set for an upgrade or a retry
_EVICTION = {"nodefs.available": "10%", "imagefs.available": "15%"}  # the kubelet's defaults
_IMAGE_GC_PERCENT = 85  # used; from there on the kubelet deletes images

BASE_TOOLS = """
    base64 cat chmod cp cut date dd df find flock grep gzip head ip ln losetup ls mkdir mount
    mountpoint mv readlink rm rmdir sed seq sha256sum sleep sort stat systemctl tac tail tar
    timeout touch tr truncate umount uname wc
""".split()  # noqa: SIM905
_FAMILIES = {"debian", "ubuntu", "openeuler", "rhel", "centos", "fedora"}
_RUNTIMES = {"docker", "dockerd", "containerd", "crio"}


def tools_for(plan: Plan) -> list[str]:
    """List the tools that we need on a host, and those that this release of kubeadm insists on."""
    ours = BASE_TOOLS + ["bash", "shuf", "systemd-socket-activate"] * bool(plan.target.proxy)
    if plan.target.direct:
        return [tool for tool in ours if tool != "losetup"]
    kubeadm = Version.parse(settings.kubeadm_version(plan.target, plan.version))
    tools = [*ours, "iptables"] if kubeadm < (1, 33, 0) else ours
    tools += ["conntrack", "nsenter"] if kubeadm < (1, 32, 0) else []
    return tools + (["crictl"] if kubeadm < (1, 31, 0) else [])


def ways_in(plan: Plan) -> tuple[str, ...]:
    """List the addresses of the API servers, of which a host has to reach one."""
    if plan.target.proxy:
        return plan.target.servers
    if not plan.target.endpoint:  # `check` without a cluster
        return ()
    host, _, port = plan.target.endpoint.rpartition(":")
    alias = next((each.ip for each in plan.cluster.host_aliases if host in each.hostnames), host)
    return (f"[{alias}]:{port}" if ":" in alias and alias != host else f"{alias}:{port}",)


def findings(facts: SystemFacts, plan: Plan) -> Iterator[Finding]:
    for check in (_system, _clock, _network, _versions, _kernel, _disk, _security, _vacancy):
        yield from check(facts, plan)
    yield from releases.kernel(facts, plan)
    yield from releases.runtime(plan, None)
    yield from pods.findings(facts, plan)
    yield from _template(plan)


def heeded(found: Iterable[Finding], plan: Plan) -> tuple[Finding, ...]:
    ignored = set(plan.node.spec.ignore_preflight) - OWNERSHIP
    return tuple(finding for finding in found if finding.check not in ignored)


def cgroups(facts: SystemFacts, plan: Plan, flag: str | None) -> Iterator[Finding]:
    """Find fault with cgroup v1, if the kubelet would refuse it.

    `flag` is the kubelet's --fail-cgroupv1.
    """
    if not (facts.cgroup_v2 or settings.tolerates_cgroup_v1(plan, flag)):
        seen = f"the host uses cgroup v1, which kubelet {Version.parse(plan.version)} refuses"
        remedy = (
            "Boot it with systemd.unified_cgroup_hierarchy=1, or set failCgroupV1: false in "
            "ConfigMap kube-system/kubelet-config"
        )
        yield Finding(Check.CGROUPS, seen, "cgroup v2", remedy)


def glibc(facts: SystemFacts, files: Iterable[Artifact]) -> Iterator[Finding]:
    """Yield a finding for each file that needs a newer glibc than the host has.

    That is known only once the files are fetched, which is still before any change.
    """
    for file in files:
        if facts.glibc and facts.glibc < file.glibc:
            has, needs = (".".join(map(str, each)) for each in (facts.glibc, file.glibc))
            wanted = f"{needs} or later, for this build of {file.component}"
            remedy = "Supply a static build, such as the containerd-static archives"
            yield Finding(Check.GLIBC, f"the host has glibc {has}", wanted, remedy)


def _system(facts: SystemFacts, plan: Plan) -> Iterator[Finding]:
    if not facts.systemd:
        yield Finding(Check.SYSTEM, "systemd is not running", "systemd", "Use another system")
    elif not _FAMILIES.intersection(facts.family):
        seen = f"the system is {next(iter(facts.family), 'unknown')}"
        wanted = "Debian, Ubuntu, openEuler or the RHEL family"
        yield Finding(Check.SYSTEM, seen, wanted, "It may work all the same", blocks=False)
    if facts.missing_tools:
        seen = f"missing: {', '.join(facts.missing_tools)}"
        yield Finding(Check.TOOLS, seen, "all of them on the PATH", "Install them")
    if not facts.arch:
        seen = f"the machine is {facts.machine}"
        yield Finding(Check.ARCHITECTURE, seen, "x86_64 or aarch64", "Use another host")


def _clock(facts: SystemFacts, plan: Plan) -> Iterator[Finding]:
    if (offset := facts.clock_offset or 0) and abs(offset) > MAX_CLOCK_OFFSET:
        seen = f"the host's clock is {abs(offset):.0f} s {'ahead' if offset > 0 else 'behind'}"
        remedy = "Synchronise its time, as with `timedatectl set-ntp true`"
        wanted = f"at most {MAX_CLOCK_OFFSET} s from the clock of the machine that checks it"
        yield Finding(Check.CLOCK, seen, wanted, remedy)


def _network(facts: SystemFacts, plan: Plan) -> Iterator[Finding]:
    proxy, ip, servers = plan.target.proxy, plan.node.spec.ip, " or ".join(ways_in(plan))
    if facts.api_reachable is None and servers:
        seen = f"the host has neither bash nor nc to try {servers} with"
        yield Finding(Check.API_SERVER, seen, "a connection", "kubeadm will tell", blocks=False)
    elif facts.api_reachable is False:
        seen = f"the host cannot connect to the API server at {servers}"
        remedy = "Check its routes, DNS and firewalls"
        if not proxy:
            remedy += ", or set the BKECluster's spec.controlPlaneEndpoint or spec.hostAliases"
        yield Finding(Check.API_SERVER, seen, "a connection", remedy)
    if proxy and facts.no_socket_proxy:
        wanted = f"it for the API proxy on {proxy.listen}"
        yield Finding(Check.TOOLS, "missing: systemd-socket-proxyd", wanted, "Install it")
    if facts.addresses and ip not in facts.addresses:
        remedy = "Use one of them as spec.ip, and spec.sshAddress or spec.bastion for the way to it"
        yield Finding(Check.NODE_IP, f"the host's addresses are {facts.own_addresses}", ip, remedy)


def _versions(facts: SystemFacts, plan: Plan) -> Iterator[Finding]:
    kubelet = Version.parse(plan.version)
    if problem := skew_problem(kubelet, Version.parse(plan.target.version)):
        remedy = "Change the BKECluster's kubernetesVersion, or upgrade the control plane"
        yield Finding(Check.VERSION_SKEW, f"kubelet {problem}", "a supported skew", remedy)
    yield from cgroups(facts, plan, plan.flags.get("fail-cgroupv1"))
    given = plan.cluster.settings.container_runtime.param.get("cgroupDriver")
    if given and given != (driver := settings.cgroup_driver(plan)):
        seen = f"containerRuntime.param.cgroupDriver is {given}"
        wanted = f"{driver}, as in the cluster's kubelet configuration"
        yield Finding(Check.CGROUP_DRIVER, seen, wanted, f"Using {driver}", blocks=False)


def _kernel(facts: SystemFacts, plan: Plan) -> Iterator[Finding]:
    for feature in facts.lacking_features:
        seen, remedy = f"the kernel lacks {feature}", "Install the kernel's extra modules"
        # Some network plugins do without br_netfilter; containerd cannot do without overlay.
        blocks = feature != "br_netfilter"
        whose = ", for kube-proxy's IPVS mode" if feature in plan.target.modules else ""
        yield Finding(Check.KERNEL, seen, f"it built in or as a module{whose}", remedy, blocks)
    if facts.sysctl_overrides:
        seen = f"forwarding or bridge filtering is off in {', '.join(facts.sysctl_overrides)}"
        remedy = "Those lines are commented out while the host is a worker"
        yield Finding(Check.SYSCTL, seen, "them on", remedy, blocks=False)


def _disk(facts: SystemFacts, plan: Plan) -> Iterator[Finding]:
    config, images = plan.target.kubelet_config, containerd.data_root(plan.cluster)
    limits = config.get("evictionHard") or _EVICTION
    watched = {"nodefs.available": plan.kubelet.root_dir, "imagefs.available": images}
    collected = 100 - config.get("imageGCHighThresholdPercent", _IMAGE_GC_PERCENT)
    for disk in facts.disks:
        percent = 100 * disk.free / max(disk.size, 1)
        seen = f"{disk.mount} has {disk.free >> 20} MiB ({int(percent)}%) free"
        here = (str(limits.get(name)) for name, path in watched.items() if path in disk.folders)
        evicted = max(
            (float(x[:-1]) for x in here if re.fullmatch(r"\d\d?(\.\d+)?%", x)), default=0
        )
        if disk.free < MIN_FREE:
            yield Finding(Check.DISK, seen, f"{MIN_FREE >> 20} MiB", "Free some space")
        elif percent < evicted:
            wanted = f"{evicted:g}%, below which the kubelet evicts Pods"
            yield Finding(Check.DISK, seen, wanted, "Free some space")
        elif percent < collected and images in disk.folders:
            wanted = f"{collected}%, below which the kubelet deletes images"
            yield Finding(Check.DISK, seen, wanted, "Free some space", blocks=False)


def _security(facts: SystemFacts, plan: Plan) -> Iterator[Finding]:
    if facts.selinux and not facts.container_policy:
        seen = "SELinux is enforcing and has no policy for containers"
        remedy = "Install container-selinux; SELinux is never switched off for you"
        yield Finding(Check.SELINUX, seen, "that policy", remedy)
    elif facts.selinux and facts.plain_runtime and plan.cri.get("enable_selinux"):
        seen = (
            "SELinux's policy takes /usr/local/bin/containerd for an ordinary program (bin_t), "
            "so with enable_selinux no Pod starts"
        )
        remedy = "Remove enable_selinux from spec.containerd.cri, or use a policy that labels it"
        yield Finding(Check.SELINUX, seen, "the label of a container runtime", remedy)
    if (
        settings.asks_for_serving_certificate(plan)
        and not plan.cluster.approve_serving_certificates
    ):
        seen = "the kubelet will ask for a serving certificate (serverTLSBootstrap)"
        wanted = "an approver, or `kubectl logs` and `exec` fail"
        remedy = "Unless the cluster has one, run `bke-operator connect --serving-certificates`"
        yield Finding(Check.SERVING_CERTIFICATE, seen, wanted, remedy, blocks=False)


def _vacancy(facts: SystemFacts, plan: Plan) -> Iterator[Finding]:
    if facts.owner == plan.owner:  # what is there is from an earlier attempt of ours
        return
    if runtimes := sorted(_RUNTIMES & (facts.installed | facts.running)):
        seen = f"a container runtime is on the host ({', '.join(runtimes)})"
        yield Finding(Check.CONTAINER_RUNTIME, seen, "a bare host", "Uninstall it")
    if ports := sorted(facts.listening & {10248, 10250}):
        seen = f"something listens on port {', '.join(map(str, ports))}"
        yield Finding(Check.PORTS, seen, "the kubelet's ports free", "Stop it; `ss -tlp` names it")
    if (proxy := plan.target.proxy) and int(proxy.listen.rpartition(":")[2]) in facts.listening:
        seen, wanted = f"something listens on the port of {proxy.listen}", "it for the API proxy"
        yield Finding(Check.PORTS, seen, wanted, "Stop it; `ss -tlp` names it")


def _template(plan: Plan) -> Iterator[Finding]:
    if (template := plan.template) and not template.found:
        seen, remedy = f"KubeletConfig {template.key} does not exist", "Using the defaults"
        yield Finding(Check.KUBELET_CONFIG, seen, "the kubelet's settings", remedy, blocks=False)
    elif template and template.unused:
        seen = f"{', '.join(template.unused)} of KubeletConfig {template.key} will have no effect"
        yield Finding(Check.KUBELET_CONFIG, seen, "none", "Use a preJoin hook", blocks=False)
