"""Whether the releases of Kubernetes, containerd and the kernel go together."""

import re
from collections.abc import Iterator

from bke_operator.api.checks import Check, Finding
from bke_operator.api.versions import Version, is_version
from bke_operator.provisioners.plan import Plan
from bke_operator.provisioners.ssh import settings
from bke_operator.provisioners.ssh.preflight.facts import SystemFacts

# From containerd's RELEASES.md: by Kubernetes' minor release, the oldest listed of each line.
_CONTAINERD = {
    32: ("1.6.36", "1.7.24", "2.0.1", "2.1.0"),
    33: ("1.6.36", "1.7.24", "2.0.4", "2.1.0"),
    34: ("1.6.39", "1.7.28", "2.0.6", "2.1.3"),
    35: ("1.7.28", "2.1.5", "2.2.0"),
    36: ("2.2.0", "2.3.0"),
}


def kernel(facts: SystemFacts, plan: Plan) -> Iterator[Finding]:
    """Find fault with a kernel that this kubeadm would refuse.

    kubeadm 1.32 and 1.33 refuse a kernel before 4.19. Later ones only warn.
    """
    number = re.match(r"(\d{1,4})\.(\d{1,4})", facts.kernel)
    if plan.target.direct or not number or (int(number[1]), int(number[2])) >= (4, 19):
        return
    kubeadm = Version.parse(settings.kubeadm_version(plan.target, plan.version))
    if kubeadm[:2] in ((1, 32), (1, 33)):
        seen = f"the kernel is {facts.kernel}, which kubeadm {kubeadm} refuses"
        remedy = "Use a newer kernel, or set ignorePreflight: [Kernel] to join all the same"
        yield Finding(Check.KERNEL, seen, "4.19 or later", remedy)


def runtime(plan: Plan, present: Version | None) -> Iterator[Finding]:
    """Judge the containerd that the specs name, or else the one that the host has."""
    named = plan.cluster.settings.containerd_version
    version = Version.parse(named) if is_version(named) and any(Version.parse(named)) else present
    minor = Version.parse(plan.version).minor
    listed = list(map(Version.parse, _CONTAINERD.get(min(minor, max(_CONTAINERD)), ())))
    if not (version and listed) or version >= listed[-1]:
        return
    if not any(version[:2] == oldest[:2] and version >= oldest for oldest in listed):
        seen = f"containerd's project does not list {version} for Kubernetes 1.{minor}"
        wanted = f"{', '.join(map(str, listed))} or a later patch of one"
        remedy = "Raise containerdVersion"
        yield Finding(Check.RUNTIME_VERSION, seen, wanted, remedy, blocks=False)
