"""What kubeadm is told."""

import yaml

from bke_operator.api.base import Object
from bke_operator.api.checks import Check
from bke_operator.api.target import Target
from bke_operator.api.versions import Version
from bke_operator.provisioners.plan import Plan
from bke_operator.provisioners.ssh.preflight.facts import SystemFacts
from bke_operator.provisioners.ssh.settings import containerd
from bke_operator.provisioners.ssh.settings.kubelet import kubelet_flags

# Given a file, kubeadm keeps to our address. Given a token, it turns to the one in cluster-info.
DISCOVERY_FILE = "/run/bke-operator-discovery.yaml"


def kubeadm_version(target: Target, kubelet: str) -> str:
    """Choose the version of kubeadm for this kubelet.

    kubeadm must be of the control plane's minor release, while a kubelet may be behind it.
    """
    server = Version.parse(target.version)
    return kubelet if Version.parse(kubelet)[:2] == server[:2] else str(server)


def pause_image(plan: Plan) -> str:
    if chosen := plan.cri.get("sandbox_image"):
        return str(chosen)
    kubeadm = Version.parse(kubeadm_version(plan.target, plan.version))
    return containerd.pause_image(
        plan.cluster, plan.target.cluster_config, kubeadm, bke=plan.target.built_by_bke
    )


def join_configuration(plan: Plan, facts: SystemFacts, name: str) -> str:
    flags = kubelet_flags(plan, facts, name)
    registration: Object = {
        "name": name,
        "criSocket": "unix:///run/containerd/containerd.sock",
        "taints": [taint.dump() for taint in plan.node.spec.taints],
        "kubeletExtraArgs": flags,
    }
    discovery: Object = {"file": {"kubeConfigPath": DISCOVERY_FILE}}
    config: Object = {
        "kind": "JoinConfiguration",
        "nodeRegistration": registration,
        "discovery": discovery,
    }
    if Version.parse(kubeadm_version(plan.target, plan.version)) < (1, 31, 0):
        config["apiVersion"] = "kubeadm.k8s.io/v1beta3"
        discovery["timeout"] = "1m"
    else:
        config["apiVersion"] = "kubeadm.k8s.io/v1beta4"
        config["timeouts"] = {"discovery": "1m"}
        registration["kubeletExtraArgs"] = [{"name": k, "value": v} for k, v in flags.items()]
    if _can_skip_kubelet_wait(plan):
        config["skipPhases"] = ["kubelet-wait-bootstrap"]
    if ignored := passed_over(plan, facts):
        registration["ignorePreflightErrors"] = ignored
    # Unless told to quote all, PyYAML leaves `y` and `1e3` bare, and to Go those are not text.
    return yaml.safe_dump(config, default_style='"')


def _can_skip_kubelet_wait(plan: Plan) -> bool:
    """Tell whether join.sh may wait for the kubelet in kubeadm's place.

    kubeadm looks once a second, and join.sh ten times. Before 1.34, or without this gate, the same
    phase also writes the CRI socket to the Node.
    """
    gates = plan.target.cluster_config.get("featureGates") or {}
    kubeadm = Version.parse(kubeadm_version(plan.target, plan.version))
    return kubeadm >= (1, 34, 0) and gates.get("NodeLocalCRISocket") is not False


def passed_over(plan: Plan, facts: SystemFacts) -> list[str]:
    """List the preflight checks that kubeadm is to ignore.

    It repeats some of our checks under names of its own, and must not overrule them.
    """
    ignored = plan.node.spec.ignore_preflight
    twins = [f"FileExisting-{tool}" for tool in facts.missing_tools]
    if Check.PORTS in ignored:
        twins.append("Port-10250")
    if "br_netfilter" in facts.lacking_features:
        twins.append("FileContent--proc-sys-net-bridge-bridge-nf-call-iptables")
    # From 1.35 on, kubeadm refuses cgroup v1 even where the kubelet is told to accept it.
    kubeadm = Version.parse(kubeadm_version(plan.target, plan.version))
    allowed_v1 = not facts.cgroup_v2 and kubeadm >= (1, 35, 0)
    if allowed_v1 or Check.CGROUPS in ignored or Check.KERNEL in ignored:
        twins.append("SystemVerification")
    return twins
