"""The container that a host runs in, and what it is kept from doing to the shared kernel.

This guards against accidents. It is no security boundary: a host has CAP_SYS_ADMIN.
"""

from pathlib import Path
from typing import Any

# Notably absent: SYS_TIME, SYS_MODULE, SYS_BOOT, SYS_RAWIO, SYS_RESOURCE and SYSLOG.
CAPABILITIES = [
    f"CAP_{name}"
    for name in (
        *("AUDIT_WRITE", "CHOWN", "DAC_OVERRIDE", "DAC_READ_SEARCH", "FOWNER", "FSETID"),
        *("IPC_OWNER", "KILL", "MKNOD", "NET_ADMIN", "NET_BIND_SERVICE", "NET_RAW"),
        *("SETFCAP", "SETGID", "SETPCAP", "SETUID"),
        *("SYS_ADMIN", "SYS_CHROOT", "SYS_NICE", "SYS_PTRACE"),
    )
]
DENIED_CALLS = ["swapon", "swapoff"]  # CAP_SYS_ADMIN would allow them
PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def container(hostname: str, cgroup: str, var: Path, init: list[str]) -> dict[str, Any]:
    """Return a host's OCI runtime configuration."""
    return {
        "ociVersion": "1.0.2",
        "hostname": hostname,
        "root": {"path": "rootfs"},
        "process": {
            "args": init,
            "cwd": "/",
            "user": {"uid": 0, "gid": 0, "umask": 0o022},
            "env": [f"PATH={PATH}", "container=bke-sandbox"],
            "capabilities": dict.fromkeys(("bounding", "effective", "permitted"), CAPABILITIES),
        },
        "mounts": [
            _mount("/proc", "proc"),
            _mount("/dev", "tmpfs", "nosuid", "mode=755"),
            _mount("/dev/pts", "devpts", "newinstance", "ptmxmode=0666", "mode=0620", "gid=5"),
            _mount("/dev/shm", "tmpfs"),
            _mount("/run", "tmpfs", "mode=755"),
            _mount("/sys", "sysfs", "ro"),
            _mount("/sys/fs/cgroup", "cgroup", "rw"),  # runc mounts v1 or v2, as the machine has
            # containerd's overlays cannot have their upper layer on another overlay.
            {**_mount("/var", "bind", "bind"), "source": str(var)},
        ],
        "linux": {
            "cgroupsPath": cgroup,  # relative, so that limits set on the caller hold for hosts too
            "namespaces": [
                {"type": kind} for kind in ("cgroup", "ipc", "mount", "network", "pid", "uts")
            ],
            "resources": {"devices": [{"allow": False, "access": "rwm"}]},
            "readonlyPaths": ["/proc/bus", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger"],
            "maskedPaths": ["/proc/kcore", "/proc/kmsg"],
            "seccomp": {
                "defaultAction": "SCMP_ACT_ALLOW",
                "syscalls": [{"names": DENIED_CALLS, "action": "SCMP_ACT_ERRNO"}],
            },
        },
    }


def _mount(destination: str, kind: str, *options: str) -> dict[str, Any]:
    return {"destination": destination, "type": kind, "source": kind, "options": options}
