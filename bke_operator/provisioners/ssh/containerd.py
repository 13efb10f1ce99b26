"""containerd's configuration files, as a pure function of the cluster's settings."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

import tomli_w

from bke_operator.api.cluster import ClusterSpec, Repo
from bke_operator.api.errors import Failure
from bke_operator.api.states import Reason
from bke_operator.api.versions import Version

CONFIG = "/etc/containerd/config.toml"
CERTS_DIR = "/etc/containerd/certs.d"
DEFAULT_ROOT = "/var/lib/containerd"

Table = dict[str, Any]

_CNI_BIN_DIR = "/opt/cni/bin"
_HOST = r"([A-Za-z0-9][A-Za-z0-9.-]*|\[[0-9A-Fa-f:]+\])(:[0-9]{1,5})?"
_ANY_REGISTRY = "_default"  # containerd's name for every registry without a folder of its own

# kubeadm's constant PauseVersion, by the first minor release that has it.
_PAUSE_TAGS = {36: "3.10.2", 34: "3.10.1", 31: "3.10", 26: "3.9", 25: "3.8", 0: "3.7"}


@dataclass(frozen=True)
class RegistryAccess:
    """How to reach one registry, with its Secrets resolved."""

    host: str
    mirrors: tuple[str, ...] = ()
    ca: str = ""
    insecure: bool = False
    login: tuple[str, str] | None = field(default=None, repr=False)
    """For the mirrors, or for the registry itself if it has none."""


def files(
    spec: ClusterSpec,
    registries: Sequence[RegistryAccess],
    version: Version,
    *,
    systemd_cgroup: bool,
    pause_image: str,
    selinux: bool,
) -> dict[str, str]:
    """The content of each file, by its absolute path. config.toml holds the logins."""
    per_registry = _registry_files(spec, registries)
    registry: Table = {"config_path": CERTS_DIR}
    if logins := _logins(spec, registries):
        # Deprecated, but unlike a header in hosts.toml it also answers a demand for a token.
        registry["configs"] = logins
    runc = {
        "runtime_type": "io.containerd.runc.v2",
        "options": {"BinaryName": "/usr/local/bin/runc", "SystemdCgroup": systemd_cgroup},
    }
    # bin_dirs came with 2.1, and bin_dir went with 2.4.
    cni = {"bin_dirs": [_CNI_BIN_DIR]} if version >= (2, 1, 0) else {"bin_dir": _CNI_BIN_DIR}
    runtime = {
        "enable_selinux": selinux,
        "cni": {**cni, "conf_dir": "/etc/cni/net.d"},
        "containerd": {"default_runtime_name": "runc", "runtimes": {"runc": runc}},
    }
    custom = {key: value for key, value in spec.containerd.cri.items() if key != "sandbox_image"}

    # Either way of naming the pause image also pins it against the kubelet's garbage collection.
    plugins: Table
    if version.major < 2:
        cri = {"sandbox_image": pause_image, **runtime, "registry": registry}
        plugins = {"io.containerd.grpc.v1.cri": _merged(cri, custom)}
    else:
        images = {"pinned_images": {"sandbox": pause_image}, "registry": registry}
        plugins = {
            "io.containerd.cri.v1.images": images,
            "io.containerd.cri.v1.runtime": _merged(runtime, custom),
        }
    config = {"version": 2 if version.major < 2 else 3, "root": data_root(spec), "plugins": plugins}
    try:
        return {CONFIG: tomli_w.dumps(config), **per_registry}
    except TypeError:
        raise _invalid("spec.containerd.cri has a null in a list. Remove it") from None


def data_root(spec: ClusterSpec) -> str:
    root = spec.settings.container_runtime.param.get("data-root") or DEFAULT_ROOT
    if not root.startswith("/") or not root.strip("/") or ".." in root.split("/"):
        raise _invalid(f"data-root is {root!r}. Make it an absolute path such as {DEFAULT_ROOT}")
    return root.rstrip("/")


def pause_image(spec: ClusterSpec, cluster_config: Mapping[str, Any], kubernetes: Version) -> str:
    """The image of Pod sandboxes. `cluster_config` is kubeadm's ClusterConfiguration."""
    if chosen := spec.containerd.cri.get("sandbox_image"):
        return str(chosen)
    repo = spec.settings.image_repo
    if repo and (host := image_repo_host(repo)):
        repository = f"{host}/{repo.prefix.strip('/')}"
    else:
        repository = cluster_config.get("imageRepository") or "registry.k8s.io"
    tag = next(tag for minor, tag in _PAUSE_TAGS.items() if kubernetes.minor >= minor)
    return f"{repository.rstrip('/')}/pause:{tag}"


def image_repo_host(repo: Repo) -> str | None:
    """The registry as image names spell it, or None if the repo means the public ones."""
    if not repo.prefix.strip("/") or not (repo.domain or repo.ip):
        return None
    return _address(repo.domain or repo.ip, repo.port)


def _address(name: str, port: str) -> str:
    host = f"[{name}]" if ":" in name else name
    # In an image's name, a word with no dot and no port would be a user of Docker Hub.
    return host if port in ("", "443") and "." in host else f"{host}:{port or 443}"


def _own_addresses(spec: ClusterSpec, host: str) -> list[str]:
    """Where the registry itself answers. Its usual address is the last."""
    repo = spec.settings.image_repo
    if repo and repo.domain and repo.ip and host == image_repo_host(repo):
        return [_address(repo.ip, repo.port), host]  # hosts often cannot resolve the domain
    return ["registry-1.docker.io" if host == "docker.io" else host]


def _registry_files(spec: ClusterSpec, registries: Sequence[RegistryAccess]) -> dict[str, str]:
    listed = spec.settings.container_runtime.param.get("insecure-registries", "").split(",")
    plain = [re.sub(r"^https?://|/$", "", entry.strip()) for entry in listed if entry.strip()]
    accesses = [*registries, *(RegistryAccess(host, insecure=True) for host in plain)]
    repo = spec.settings.image_repo
    if repo and (repo_host := image_repo_host(repo)):
        accesses.append(RegistryAccess(repo_host, insecure=repo.insecure_skip_tls_verify))

    result = {}
    for host in dict.fromkeys(access.host for access in accesses):
        if host != _ANY_REGISTRY and not re.fullmatch(_HOST, host):  # it becomes a folder's name
            raise _invalid(
                f"{host.rpartition('@')[2]!r} is not a registry's host. Write it as NAME or "
                "NAME:PORT in spec.registries, insecure-registries and imageRepo"
            )
        same = [access for access in accesses if access.host == host]
        trust: Table = {}
        if authorities := [access.ca.strip() for access in same if access.ca.strip()]:
            trust["ca"] = f"{CERTS_DIR}/{host}/ca.crt"
            result[trust["ca"]] = "\n".join(dict.fromkeys(authorities)) + "\n"
        if any(access.insecure for access in same):
            trust["skip_verify"] = True
        *others, usual = _own_addresses(spec, host)
        urls = [url for access in same for url in _mirror_urls(access)]
        urls += [f"https://{address}" for address in others]
        last_resort = trust  # without `server`, containerd ends with the usual address
        if host in plain and host != _ANY_REGISTRY:
            # As in Docker: HTTPS with any certificate, and failing that plain HTTP.
            urls += [f"https://{usual}", *(f"http://{address}" for address in others)]
            last_resort = {"server": f"http://{usual}"}
        # The table `host` is written even when empty: containerd 1.x may ignore a file without.
        hosts = {**last_resort, "host": {url: _endpoint(url, trust) for url in urls}}
        result[f"{CERTS_DIR}/{host}/hosts.toml"] = tomli_w.dumps(hosts)
    return result


def _mirror_urls(access: RegistryAccess) -> list[str]:
    urls = [(url if "://" in url else f"https://{url}").rstrip("/") for url in access.mirrors]
    for number, url in enumerate(urls, 1):
        if not re.fullmatch(rf"https?://{_HOST}(/[\w.~%+-]+)*", url, re.ASCII):
            raise _invalid(  # the URL is not shown, since it may hold a password
                f"Mirror {number} of {access.host} is not of the form https://NAME[:PORT][/PATH]. "
                "Correct it in spec.registries; a login belongs in credentialsSecretRef"
            )
    return urls


def _endpoint(url: str, trust: Table) -> Table:
    endpoint: Table = {"capabilities": ["pull", "resolve"]}
    if url.startswith("https://"):
        endpoint |= trust
    if "/v2/" in urlsplit(url).path:  # a project of a registry, such as a proxy cache in Harbor
        endpoint["override_path"] = True
    return endpoint


def _logins(spec: ClusterSpec, registries: Sequence[RegistryAccess]) -> Table:
    """containerd looks a login up by the address that it dials, not by the image's name."""
    logins: Table = {}
    for access in registries:
        if access.login:
            entry = {"auth": {"username": access.login[0], "password": access.login[1]}}
            mirrors = [urlsplit(url).netloc for url in _mirror_urls(access)]
            for address in mirrors or _own_addresses(spec, access.host):
                if logins.setdefault(address, entry) != entry:
                    raise _invalid(
                        f"{address} is given two logins, and containerd keeps one for each "
                        "server. Use the same Secret for both"
                    )
    return logins


def _merged(base: Mapping[str, Any], patch: Mapping[str, Any]) -> Table:
    """Merge as a JSON merge patch does: tables key by key, and null removes a key."""
    result = dict(base)
    for key, value in patch.items():
        if value is None:
            result.pop(key, None)
        elif isinstance(value, Mapping):
            below = result.get(key)
            result[key] = _merged(below if isinstance(below, Mapping) else {}, value)
        else:
            result[key] = value
    return result


def _invalid(message: str) -> Failure:
    return Failure(Reason.INSTALL_FAILED, f"{message}.")
