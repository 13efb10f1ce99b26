"""The programs, the pause image and the kernel's settings."""

from collections.abc import Iterator
from dataclasses import replace

from bke_operator.api import tables
from bke_operator.api.checks import Check
from bke_operator.api.versions import Version, is_version
from bke_operator.artifacts import Component
from bke_operator.provisioners.host import Change, Needs
from bke_operator.provisioners.plan import Plan
from bke_operator.provisioners.ssh import pause
from bke_operator.provisioners.ssh.drift.installed import Installed
from bke_operator.provisioners.ssh.settings import containerd

_KERNEL_FILES = ("/etc/sysctl.d/99-zz-bke-operator.conf", "/etc/modules-load.d/bke-operator.conf")
_RESTARTS = {Component.CONTAINERD: Needs.RUNTIME_RESTART, Component.KUBELET: Needs.KUBELET_RESTART}


def containerd_version(plan: Plan, has: Installed) -> Version:
    """Return the version that the host is to have. Its configuration hints at a lost one."""
    known = _asked_versions(plan).get(Component.CONTAINERD) or has.version(Component.CONTAINERD)
    return known or containerd.layout_of(tables.read_toml(has.files.get(containerd.CONFIG, "")))


def outdated(plan: Plan, has: Installed) -> dict[Component, Version]:
    """Return the version that the specs name for each program that the host has another of."""
    asked = _asked_versions(plan).items()
    return {part: version for part, version in asked if has.version(part) not in (None, version)}


def programs(plan: Plan, has: Installed) -> Iterator[Change]:
    newer = outdated(plan, has)
    for component, version in newer.items():
        needs = Needs.NOTHING if component is Component.CNI else Needs.DRAIN
        yield Change(f"{component} {has.version(component)} to {version}", needs, {}, component)
    for component in Component:
        paths = [path for path in has.runtime.missing if _component(path) is component]
        if paths and component not in newer:
            needs = _RESTARTS.get(component, Needs.NOTHING)
            yield Change(f"missing programs ({', '.join(paths[:5])})", needs, {}, component)


def with_present_versions(plan: Plan, has: Installed) -> Plan:
    """Name the host's versions where the specs name none, so that a repair is no upgrade."""
    asked = _asked_versions(plan)
    present = {name: text for name, text in has.versions.items() if name not in asked}
    own = {"containerdVersion": present.get("containerd")}
    reported = plan.node.status.kubelet_version
    if is_version(reported) and Version.parse(reported) != Version.parse(plan.version):
        own["kubernetesVersion"] = reported
    others = {"runcVersion": present.get("runc"), "cniVersion": present.get("cni")}
    patch = {"clusterConfig": {"cluster": own}, "artifacts": others}
    named = {path: text for path, text in tables.leaves(patch).items() if text}
    spec = tables.patched(plan.cluster.dump(), tables.nested(named))
    return replace(plan, cluster=plan.cluster.model_validate(spec))


def kernel(has: Installed) -> Iterator[Change]:
    if has.kernel:
        what = f"kernel modules and sysctls ({', '.join(has.kernel)})"
        yield Change(what, Needs.NOTHING, command="set_up_kernel", touches=_KERNEL_FILES)


def pause_image(plan: Plan, has: Installed, runtime: Version) -> Iterator[Change]:
    """Yield the change that brings a lost pause image back.

    An image that is left to the first Pod to pull is not missing.
    """
    passed_over = Check.PAUSE_IMAGE in plan.node.spec.ignore_preflight
    if not has.runtime.lacks_pause_image or not has.had_pause_image or passed_over:
        return
    if not pause.Pull.of(plan, has.runtime.pause_image).may_need_daemon(runtime):
        what = f"the missing pause image {has.runtime.pause_image}"
        yield Change(what, Needs.NOTHING, program=Component.IMAGE)


def _asked_versions(plan: Plan) -> dict[Component, Version]:
    """Return the versions that the cluster names for containerd, runc and the CNI plugins.

    A default that changes with the operator's release is not asked for.
    """
    named = {
        Component.CONTAINERD: plan.cluster.settings.containerd_version,
        Component.RUNC: plan.cluster.artifacts.runc_version,
        Component.CNI: plan.cluster.artifacts.cni_version,
    }
    parsed = {component: Version.parse(text) for component, text in named.items() if text}
    return {component: version for component, version in parsed.items() if any(version)}


def _component(path: str) -> Component:
    folder, _, name = path.rpartition("/")
    if folder == "/opt/cni/bin":
        return Component.CNI
    return Component(name) if name in ("kubelet", "kubeadm", "runc") else Component.CONTAINERD
