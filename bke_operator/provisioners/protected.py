"""The paths of a host that no profile may write."""

from fnmatch import fnmatchcase

_PATTERNS = (
    *("/proc/*", "/sys/*", "/dev/*", "/run/bke-operator*", "/var/lib/bke-operator*", "*.bke-*"),
    *("/etc/kubernetes/*kubelet.conf", "/etc/kubernetes/kube-proxy.conf", "/etc/kubernetes/pki"),
    *("/etc/kubernetes/pki/*", "/etc/kubernetes/ssl/*", "/etc/kubernetes/manifests/etcd.yaml"),
    "/etc/kubernetes/manifests/kube-apiserver.yaml",
    "/etc/kubernetes/manifests/kube-controller-manager.yaml",
    "/etc/kubernetes/manifests/kube-scheduler.yaml",
    *("/var/lib/kubelet/pki", "/var/lib/kubelet/pki/*", "/var/lib/kubelet/*config.yaml"),
    *("/var/lib/kubelet/kubeadm-flags.env", "/etc/containerd/config.toml"),
    *("/etc/containerd/proxy.env", "/etc/*bke-operator*.conf", "/etc/bke-operator/*"),
    "/etc/systemd/system/bke-api-proxy.service",
    *("/etc/systemd/system/kubelet.service", "/etc/systemd/system/containerd.service"),
    *("/usr/local/bin/kubelet", "/usr/local/bin/kubeadm", "/usr/local/bin/runc"),
    *("/usr/local/bin/containerd", "/usr/local/bin/containerd-shim-runc-v2", "/usr/local/bin/ctr"),
)


def is_protected(path: str) -> bool:
    return any(fnmatchcase(path, pattern) for pattern in _PATTERNS)
