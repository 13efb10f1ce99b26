"""How containerd reaches image registries: its hosts.toml files and its logins."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from urllib.parse import urlsplit

import tomli_w

from bke_operator.api import tables
from bke_operator.api.cluster import ClusterSpec
from bke_operator.api.cluster_config import Repo
from bke_operator.api.errors import Failure
from bke_operator.api.states import Reason
from bke_operator.api.tables import Table
from bke_operator.artifacts.basic_auth import basic_auth

CERTS_DIR = "/etc/containerd/certs.d"

Logins = Mapping[str, tuple[str, str]]

_HOST = r"([A-Za-z0-9][A-Za-z0-9.-]*|\[[0-9A-Fa-f:]+\])(:[0-9]{1,5})?"
_ANY_REGISTRY = "_default"  # containerd's name for every registry without a folder of its own


@dataclass(frozen=True)
class RegistryAccess:
    """How to reach one registry, with its Secrets resolved."""

    host: str
    mirrors: tuple[str, ...] = ()
    ca: str = ""
    insecure: bool = False
    login: tuple[str, str] | None = field(default=None, repr=False)
    """For the mirrors, or for the registry itself if it has none."""


def image_repo_host(repo: Repo) -> str | None:
    """Return the registry as image names spell it, or None if the repo means the public ones."""
    if not repo.prefix.strip("/") or not (repo.domain or repo.ip):
        return None
    return _address(repo.domain or repo.ip, repo.port)


def _address(name: str, port: str) -> str:
    host = f"[{name}]" if ":" in name else name
    # In an image's name, a word with no dot and no port would be a user of Docker Hub.
    return host if port in ("", "443") and "." in host else f"{host}:{port or 443}"


def _own_addresses(spec: ClusterSpec, host: str) -> list[str]:
    """List the addresses at which the registry itself answers. Its usual address is the last."""
    repo = spec.settings.image_repo
    if repo and repo.domain and repo.ip and host == image_repo_host(repo):
        return [_address(repo.ip, repo.port), host]  # hosts often cannot resolve the domain
    return ["registry-1.docker.io" if host == "docker.io" else host]


def files(
    spec: ClusterSpec, registries: Sequence[RegistryAccess], headers: Logins | None = None
) -> dict[str, str]:
    """Return the content of each file, by its absolute path.

    `headers` are logins to send unasked.
    """
    listed = spec.settings.container_runtime.param.get("insecure-registries", "").split(",")
    plain = [re.sub(r"^https?://|/$", "", entry.strip()) for entry in listed if entry.strip()]
    accesses = [*registries, *(RegistryAccess(host, insecure=True) for host in plain)]
    repo = spec.settings.image_repo
    if repo and (repo_host := image_repo_host(repo)):
        accesses.append(RegistryAccess(repo_host, insecure=repo.insecure_skip_tls_verify))

    result = {}
    for host in dict.fromkeys(access.host for access in accesses):
        if host != _ANY_REGISTRY and not re.fullmatch(_HOST, host):  # it becomes a folder's name
            raise invalid(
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
        tried = {
            url: _endpoint(url, trust) | _header(urlsplit(url).netloc, headers) for url in urls
        }
        # The table `host` is written even when empty: containerd 1.x may ignore a file without.
        hosts = {**last_resort, **_header(usual, headers), "host": tried}
        result[f"{CERTS_DIR}/{host}/hosts.toml"] = tomli_w.dumps(hosts)
    return result


def from_inline(registry: Table) -> dict[str, Table]:
    """Translate config.toml's older `registry` table into hosts.toml files, by their paths."""

    def trust(address: str) -> Table:
        tls = tables.below(registry, "configs", address, "tls")
        pair = [[tls["cert_file"], tls.get("key_file", "")]] if tls.get("cert_file") else None
        given = {"ca": tls.get("ca_file"), "skip_verify": tls.get("insecure_skip_verify")}
        return {key: value for key, value in (given | {"client": pair}).items() if value}

    def entry(url: str) -> Table:
        has_path = {"override_path": True} if urlsplit(url).path else {}
        return _endpoint(url, trust(urlsplit(url).netloc)) | has_path

    mirrors, found = tables.below(registry, "mirrors"), {}
    for host in (*mirrors, *filter(trust, tables.below(registry, "configs"))):
        listed = map(str, tables.below(mirrors, host).get("endpoint", ()))
        urls = ((url if "://" in url else f"https://{url}").rstrip("/") for url in listed)
        if host == "*" or re.fullmatch(_HOST, host):
            path = f"{CERTS_DIR}/{_ANY_REGISTRY if host == '*' else host}/hosts.toml"
            found[path] = trust(host) | {"host": {url: entry(url) for url in urls}}
    return found


def _mirror_urls(access: RegistryAccess) -> list[str]:
    urls = [(url if "://" in url else f"https://{url}").rstrip("/") for url in access.mirrors]
    for number, url in enumerate(urls, 1):
        if not re.fullmatch(rf"https?://{_HOST}(/[\w.~%+-]+)*", url, re.ASCII):
            raise invalid(  # the URL is not shown, since it may hold a password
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


def _header(address: str, headers: Logins | None) -> Table:
    if not headers or address not in headers:
        return {}
    return {"header": basic_auth(*headers[address])}


def logins(spec: ClusterSpec, registries: Sequence[RegistryAccess]) -> Logins:
    """Return the login for each server's address.

    containerd looks a login up by the address that it dials, not by the image's name.
    """
    found: dict[str, tuple[str, str]] = {}
    for access in registries:
        if access.login:
            mirrors = [urlsplit(url).netloc for url in _mirror_urls(access)]
            for address in mirrors or _own_addresses(spec, access.host):
                if found.setdefault(address, access.login) != access.login:
                    raise invalid(
                        f"{address} is given two logins, and containerd keeps one for each "
                        "server. Use the same Secret for both"
                    )
    return found


def with_logins(
    spec: ClusterSpec, registries: Sequence[RegistryAccess], host: str
) -> tuple[str, str] | None:
    """Return the folder and text of a hosts.toml through which `ctr` logs in to a registry.

    `ctr` does not read config.toml, and its own option would show the password in `ps`.
    """
    plain, signed = files(spec, registries), files(spec, registries, logins(spec, registries))
    for folder in (host, _ANY_REGISTRY):
        if (path := f"{CERTS_DIR}/{folder}/hosts.toml") in plain:
            return (folder, signed[path]) if signed[path] != plain[path] else None
    return None


def invalid(message: str) -> Failure:
    return Failure(Reason.INSTALL_FAILED, f"{message}.")
