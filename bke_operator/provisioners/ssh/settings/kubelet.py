"""The kubelet's flags, and what its settings mean for the host."""

from collections.abc import Mapping
from dataclasses import replace

from bke_operator.api import names
from bke_operator.api.base import Kubelet
from bke_operator.api.versions import Version
from bke_operator.provisioners.plan import Plan
from bke_operator.provisioners.ssh.preflight.facts import SystemFacts
from bke_operator.provisioners.ssh.settings import containerd

_RESOLVED = "/run/systemd/resolve/resolv.conf"
_CONFIG_FOLDER = "/etc/kubernetes/kubelet.conf.d"


def cgroup_driver(plan: Plan) -> str:
    """Return the kubelet's cgroup driver.

    The kubelet and containerd must agree, and the kubelet's settings come from the cluster.
    """
    configured = plan.target.kubelet_config.get("cgroupDriver") or "systemd"
    return plan.flags.get("cgroup-driver") or str(configured)


def tolerates_swap(plan: Plan) -> bool:
    flag = plan.flags.get("fail-swap-on")
    return not _switch(plan, flag, "failSwapOn", default=True)


def tolerates_cgroup_v1(plan: Plan, flag: str | None) -> bool:
    """Tell whether the kubelet would run on cgroup v1. `flag` is its --fail-cgroupv1."""
    default = Version.parse(plan.version) >= (1, 35, 0)
    return not _switch(plan, flag, "failCgroupV1", default=default)


def asks_for_serving_certificate(plan: Plan) -> bool:
    flag = plan.flags.get("rotate-server-certificates")
    return _switch(plan, flag, "serverTLSBootstrap", default=False)


def data_folders(plan: Plan) -> list[str]:
    """List the folders that hold a worker's data.

    They have to be empty before the join, since a removal empties them.
    """
    folders = ("/etc/kubernetes", "/var/lib/kubelet", plan.kubelet.root_dir)
    return list(dict.fromkeys((*folders, containerd.data_root(plan.cluster))))


def resolv_conf(plan: Plan, facts: SystemFacts) -> str:
    """Name the file whose name servers the kubelet hands to Pods."""
    # The cluster's setting suits the host on which it was made, and perhaps not this one.
    suitable = _RESOLVED if facts.resolved else "/etc/resolv.conf"
    configured = plan.target.kubelet_config.get("resolvConf", suitable)
    usual = configured in (_RESOLVED, "/etc/resolv.conf")
    return plan.flags.get("resolv-conf", suitable if usual else str(configured))


def with_template(plan: Plan, name: str, outputs: Mapping[str, str]) -> Plan:
    """Return the plan with the KubeletConfig's settings.

    Until its commands have run, each stands for 0.
    """
    if not plan.template:
        return plan
    defaults = plan.target.kubelet_config
    variables = {
        "hostIP": plan.node.spec.ip,
        "hostName": name,
        "providerID": plan.node.provider_id,
        "kubernetesVersion": plan.version,
        "dataRootDir": plan.kubelet.root_dir,
        "manifestDir": plan.kubelet.manifests_dir or "/etc/kubernetes/manifests",
        "cgroupDriver": cgroup_driver(plan),
        "clusterDNSIP": next(iter(defaults.get("clusterDNS") or ()), ""),
        "clusterDNSDomain": defaults.get("clusterDomain", ""),
    }
    config, flags = plan.template.filled(variables, outputs)
    return replace(
        plan, target=replace(plan.target, kubelet_config=defaults | config), base_flags=flags
    )


def config_folder(plan: Plan) -> str:
    """Return the folder in which the kubelet looks for files that add to its configuration."""
    return plan.flags.get("config-dir", _CONFIG_FOLDER).rstrip("/")


def kubelet_flags(plan: Plan, facts: SystemFacts, name: str) -> dict[str, str]:
    flags, declared = {}, plan.declared.kubelet_config
    if declared:
        flags["config-dir"] = config_folder(plan)
    if plan.kubelet.manifests_dir:
        flags["pod-manifest-path"] = plan.kubelet.manifests_dir
    if plan.base_containerd is not None:  # it was taken over, and keeps what no spec names
        moved = plan.kubelet.root_dir != Kubelet().root_dir
        return flags | plan.flags | ({"root-dir": plan.kubelet.root_dir} if moved else {})
    configured = plan.target.kubelet_config.get("resolvConf")
    if "resolvConf" not in declared and configured not in (None, resolv_conf(plan, facts)):
        flags["resolv-conf"] = resolv_conf(plan, facts)
    return {
        **flags,
        **plan.flags,
        "root-dir": plan.kubelet.root_dir,
        # kubeadm leaves this out while it equals the hostname, which may change at any boot.
        "hostname-override": name,
        "node-ip": plan.node.spec.ip,
        "provider-id": plan.node.provider_id,
        # Only this one: a kubelet that is given a label it may not set does not start.
        "node-labels": f"{names.OWNER_LABEL}={plan.owner}",
    }


def is_on(flag: str) -> bool:
    return flag.lower() not in ("false", "f", "0")


def _switch(plan: Plan, flag: str | None, field: str, *, default: bool) -> bool:
    """Read a yes-or-no setting of the kubelet. Its flag wins over the cluster's configuration."""
    if flag is not None:
        return is_on(flag)
    return bool((plan.target.kubelet_config | plan.declared.kubelet_config).get(field, default))
