"""containerd's configuration files, as a pure function of the cluster's settings."""

from collections.abc import Mapping, Sequence, Set
from typing import Any

import tomli_w

from bke_operator.api import tables
from bke_operator.api.cluster import ClusterSpec
from bke_operator.api.tables import Table
from bke_operator.api.versions import Version
from bke_operator.provisioners.ssh.settings import registries
from bke_operator.provisioners.ssh.settings.registries import (
    CERTS_DIR,
    RegistryAccess,
    image_repo_host,
    invalid,
)

CONFIG = "/etc/containerd/config.toml"
DROP_INS = "/etc/containerd/conf.d/*.toml"
DEFAULT_ROOT = "/var/lib/containerd"
CRI = "io.containerd.grpc.v1.cri"  # from containerd 2 on, its settings are in the next two
CRI_IMAGES, CRI_RUNTIME = "io.containerd.cri.v1.images", "io.containerd.cri.v1.runtime"

_OF_SNAPSHOTS = ("snapshotter", "disable_snapshot_annotations", "discard_unpacked_layers")
_OF_IMAGES = (
    *("registry", "image_decryption", "max_concurrent_downloads", "image_pull_progress_timeout"),
    *("image_pull_with_sync_fs", "stats_collect_period", "pinned_images", "runtime_platforms"),
    "use_local_image_pull",
)

_CNI_BIN_DIR = "/opt/cni/bin"
RUNC, RUNC_PROGRAM = "io.containerd.runc.v2", "/usr/local/bin/runc"

# kubeadm's constant PauseVersion, by the first minor release that has it.
_PAUSE_TAGS = {36: "3.10.2", 34: "3.10.1", 31: "3.10", 26: "3.9", 25: "3.8", 0: "3.7"}
_BKE_PAUSE_TAG = "3.9"  # the only one in its registry


def files(
    spec: ClusterSpec,
    cri: Table,
    accesses: Sequence[RegistryAccess],
    version: Version,
    *,
    systemd_cgroup: bool,
    pause_image: str,
) -> dict[str, str]:
    """Return the content of each file, by its absolute path. config.toml holds the logins."""
    per_registry = registries.files(spec, accesses)
    registry: Table = {"config_path": CERTS_DIR}
    if logins := registries.logins(spec, accesses):
        # Deprecated, but unlike a header in hosts.toml it also answers a demand for a token.
        registry["configs"] = {
            address: {"auth": {"username": username, "password": password}}
            for address, (username, password) in logins.items()
        }
    runc = {
        "runtime_type": RUNC,
        "options": {"BinaryName": RUNC_PROGRAM, "SystemdCgroup": systemd_cgroup},
    }
    # bin_dirs came with 2.1, and bin_dir went with 2.4.
    cni = {"bin_dirs": [_CNI_BIN_DIR]} if version >= (2, 1, 0) else {"bin_dir": _CNI_BIN_DIR}
    runtime = {
        "cni": {**cni, "conf_dir": "/etc/cni/net.d"},
        "containerd": {"default_runtime_name": "runc", "runtimes": {"runc": runc}},
    }
    custom = {key: value for key, value in cri.items() if key != "sandbox_image"}

    # Either way of naming the pause image also pins it against the kubelet's garbage collection.
    plugins: Table
    if version.major < 2:
        usual = {"sandbox_image": pause_image, **runtime, "registry": registry}
        plugins = {CRI: tables.patched(usual, custom)}
    else:
        images = {"pinned_images": {"sandbox": pause_image}, "registry": registry}
        placed = {place_of(path): value for path, value in tables.leaves(custom).items()}
        plugins = tables.patched({CRI_IMAGES: images, CRI_RUNTIME: runtime}, tables.nested(placed))
    config = {
        "version": 2 if version.major < 2 else 3 if version < (2, 3, 0) else 4,
        "root": data_root(spec),
        "imports": [DROP_INS],
        "plugins": plugins,
    }
    try:
        return {CONFIG: tomli_w.dumps(config), **per_registry}
    except TypeError:
        raise invalid("spec.containerd.cri has a null in a list. Remove it") from None


def place_of(path: tables.KeyPath) -> tables.KeyPath:
    """Return the plugin and the path from which containerd 2 reads a key of `containerd.cri`."""
    if path[0] == "containerd" and path[1:] and path[1] in _OF_SNAPSHOTS:
        return CRI_IMAGES, *path[1:]
    return CRI_IMAGES if path[0] in (*_OF_IMAGES, *_OF_SNAPSHOTS) else CRI_RUNTIME, *path


def on_top_of(
    base: Table, ours: Table, unset: Table, said: Set[tables.KeyPath], *, has_registries: bool
) -> Table:
    """Add to a host's own configuration only what the specs name. `unset` is ours without them."""
    usual, theirs, own = tables.leaves(unset), tables.leaves(base), tables.leaves(ours)
    named = {path: value for path, value in own.items() if usual.get(path) != value or path in said}
    folders = next(path for path in usual if path[-1] == "config_path")
    if has_registries and CERTS_DIR not in str(theirs.get(folders)).split(":"):
        named[folders] = ":".join(filter(None, (CERTS_DIR, theirs.get(folders))))
    return tables.patched(base, tables.nested(named))


def paths_named(spec: ClusterSpec, cri: Table) -> set[tables.KeyPath]:
    """Return where the values go that the specs give, in any layout. One may equal our default."""
    given = tables.leaves(cri)
    paths = {("plugins", *place) for path in given for place in ((CRI, *path), place_of(path))}
    if ("sandbox_image",) in given:
        paths.add(("plugins", CRI_IMAGES, "pinned_images", "sandbox"))
    return paths | ({("root",)} if "data-root" in spec.settings.container_runtime.param else set())


def snapshotter(cri: Table) -> str:
    return str(tables.below(cri, "containerd").get("snapshotter") or "overlayfs")


def layout_of(config: Table) -> Version:
    """Return a version of containerd for which `files` writes a configuration like this one."""
    if config.get("version") == 2:
        return Version(1, 7, 0)
    if config.get("version") == 4:
        return Version(2, 3, 0)
    return Version(2, 1 if "bin_dirs" in tables.below(_cri(config), "cni") else 0, 0)


def in_its_format(config: Table) -> Table:
    """Return a configuration in the format that its tables need.

    It stays with format 3 while there are tables that containerd moves only when it reads that.
    """
    is_older = config.get("version") == 4 and config.keys() & {"grpc", "ttrpc", "debug", "metrics"}
    return config | {"version": 3} if is_older else config


def without_inline_mirrors(base: Table) -> tuple[Table, dict[str, Table]]:
    """Move a host's mirrors and TLS settings into hosts.toml files, which rule those out."""
    at = "plugins", CRI if base.get("version") == 2 else CRI_IMAGES, "registry"
    inline = tables.below(base, *at)
    moved = [
        (*at, "mirrors"),
        *((*at, "configs", h, "tls") for h in tables.below(inline, "configs")),
    ]
    rest = {
        p: v for p, v in tables.leaves(base).items() if not any(p[: len(m)] == m for m in moved)
    }
    return tables.nested(rest), registries.from_inline(inline)


def pause_image_in(config: Table) -> str:
    pinned = tables.below(config, "plugins", CRI_IMAGES, "pinned_images")
    return str(_cri(config).get("sandbox_image") or pinned.get("sandbox") or "")


def snapshotter_in(config: Table) -> str:
    places = tables.below(_cri(config), "containerd"), tables.below(config, "plugins", CRI_IMAGES)
    return str(places[0].get("snapshotter") or places[1].get("snapshotter") or "overlayfs")


def run_options(config: Table) -> list[str]:
    """Return the arguments of sandbox.sh, so that `ctr` starts a container as containerd would."""
    settings = tables.below(_cri(config), "containerd")
    runtime = tables.below(settings, "runtimes", settings.get("default_runtime_name") or "runc")
    kind, given = runtime.get("runtime_type") or RUNC, tables.below(runtime, "options")
    cgroup, options = "/bke-operator-trial", [f"--runtime={kind}"]
    if kind == RUNC and given.get("BinaryName"):
        options.append(f"--runc-binary={given['BinaryName']}")
    if kind == RUNC and given.get("SystemdCgroup"):
        cgroup, options = "system.slice:bke-operator:trial", [*options, "--runc-systemd-cgroup"]
    return [snapshotter_in(config), cgroup, *options]


def _cri(config: Table) -> Table:
    plugins = tables.below(config, "plugins")
    return tables.patched(tables.below(plugins, CRI_RUNTIME), tables.below(plugins, CRI))


def data_root(spec: ClusterSpec) -> str:
    root = spec.settings.container_runtime.param.get("data-root") or DEFAULT_ROOT
    if not root.startswith("/") or not root.strip("/") or ".." in root.split("/"):
        raise invalid(f"data-root is {root!r}. Make it an absolute path such as {DEFAULT_ROOT}")
    return root.rstrip("/")


def pause_image(
    spec: ClusterSpec, cluster_config: Mapping[str, Any], kubernetes: Version, *, bke: bool = False
) -> str:
    """Name the usual image of Pod sandboxes. `cluster_config` is kubeadm's ClusterConfiguration."""
    repo = spec.settings.image_repo
    if repo and (host := image_repo_host(repo)):
        repository = f"{host}/{repo.prefix.strip('/')}"
        if bke:
            return f"{repository}/pause:{_BKE_PAUSE_TAG}"
    else:
        repository = cluster_config.get("imageRepository") or "registry.k8s.io"
    tag = next(tag for minor, tag in _PAUSE_TAGS.items() if kubernetes.minor >= minor)
    return f"{repository.rstrip('/')}/pause:{tag}"
