"""The logins and CAs of registries, the proxy and the file server, from the plan's Secrets."""

from urllib.parse import quote

from bke_operator.api.base import SecretRef
from bke_operator.api.cluster_config import Repo
from bke_operator.api.errors import Failure
from bke_operator.api.states import Reason
from bke_operator.provisioners.plan import Plan, Secrets
from bke_operator.provisioners.ssh.settings.registries import RegistryAccess, image_repo_host


def repo_login(secrets: Secrets, repo: Repo | None) -> tuple[str, str] | None:
    if not repo or not (ref := repo.auth_secret_ref) or not ref.name:
        return None
    return _value(secrets, ref.name, ref.username_key), _value(secrets, ref.name, ref.password_key)


def login_in(secrets: Secrets, ref: SecretRef | None) -> tuple[str, str] | None:
    if not ref:
        return None
    return _value(secrets, ref.name, "username"), _value(secrets, ref.name, "password")


def proxies_of(plan: Plan) -> dict[str, str]:
    """Return the proxy's variables. The Secret's login wins over one that a URL still has."""
    if not (proxy := plan.cluster.proxy):
        return {}
    urls = {"HTTP_PROXY": proxy.http, "HTTPS_PROXY": proxy.https}
    if login := login_in(plan.secrets, proxy.credentials_secret_ref):
        user = ":".join(quote(part, safe="") for part in login)
        for name, url in urls.items():
            scheme, _, place = url.partition("://")
            urls[name] = url and f"{scheme}://{user}@{place.rpartition('@')[2]}"
    return urls


def registries_of(plan: Plan) -> list[RegistryAccess]:
    found, secrets = [], plan.secrets
    for entry in plan.cluster.registries:
        login = login_in(secrets, entry.credentials_secret_ref)
        insecure = entry.insecure_skip_tls_verify
        found.append(RegistryAccess(entry.host, entry.mirrors, entry.ca, insecure, login))
    repo = plan.cluster.settings.image_repo
    if repo and (host := image_repo_host(repo)):
        tls = repo.tls_secret_ref
        ca = _value(secrets, tls.name, tls.ca_key) if tls and tls.name else ""
        insecure = repo.insecure_skip_tls_verify
        found.append(RegistryAccess(host, (), ca, insecure, repo_login(secrets, repo)))
    return found


def _value(secrets: Secrets, secret: str, key: str) -> str:
    if key not in secrets[secret]:
        raise Failure(Reason.CREDENTIALS_UNAVAILABLE, f"Secret {secret} has no key {key}. Add it.")
    return secrets[secret][key]
