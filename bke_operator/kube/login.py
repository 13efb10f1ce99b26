"""From a kubeconfig, or a Pod's service account, to a Connection."""

import base64
import os
import ssl
import tempfile
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

import yaml

from bke_operator.api.base import Object
from bke_operator.api.errors import Error
from bke_operator.kube.client import Connection

_SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_TOKEN_SECONDS = 60
_INLINE = {
    "cluster": {"server", "certificate-authority-data", "tls-server-name", "extensions"},
    "user": {"client-certificate-data", "client-key-data", "token", "extensions"},
}


async def login(kubeconfig: str | None = None, context: str | None = None) -> Connection:
    """Log in as kubectl would: by `kubeconfig`, `$KUBECONFIG`, the Pod, or `~/.kube/config`."""
    paths = kubeconfig or os.environ.get("KUBECONFIG")
    if not paths and "KUBERNETES_SERVICE_HOST" in os.environ:
        return _in_cluster()
    paths = paths or str(Path("~/.kube/config").expanduser())
    if not any(Path(path).expanduser().is_file() for path in paths.split(os.pathsep)):
        raise Error(f"there is no kubeconfig at {paths}; set KUBECONFIG or pass --kubeconfig")

    from kubernetes.aio import client, config  # slow to import, and not needed in a Pod

    async def load() -> Any:
        settings = client.Configuration()
        loader = await config.load_kube_config(paths, context, settings, persist_config=False)
        return settings, loader.current_context["context"].get("namespace", "")

    async def token() -> str:
        settings, _ = await load()  # runs the exec plug-in again, if there is one
        return str(settings.api_key.get("BearerToken", ""))

    try:
        settings, namespace = await load()
        tls = ssl.create_default_context(cafile=settings.ssl_ca_cert)
        if settings.cert_file:
            tls.load_cert_chain(settings.cert_file, settings.key_file)
    except (config.ConfigException, yaml.YAMLError, OSError, TypeError, ValueError) as error:
        # A parser's message quotes the file, which holds credentials.
        cause = "it is not valid YAML" if isinstance(error, yaml.YAMLError) else error
        raise Error(f"cannot use the kubeconfig {paths}: {cause}") from None
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if not settings.verify_ssl:
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    first = settings.api_key.get("BearerToken", "")
    authorization = _renewed(first, token) if first else _fixed("")
    server = settings.host.rstrip("/")
    return Connection(
        server, tls, authorization, settings.tls_server_name, settings.proxy, namespace
    )


def from_secret(text: bytes) -> Connection:
    """Read a kubeconfig that someone else wrote.

    A general loader would run its `exec` plug-in and read the files that it names, with the
    operator's rights. So this one knows only inline data and an HTTPS server.
    """
    try:
        cluster, user = _current(text)
        for part, entry in zip(_INLINE, (cluster, user), strict=True):
            if extra := sorted(key for key in entry if entry[key] and key not in _INLINE[part]):
                raise Error(f"it uses {', '.join(extra)}, but may hold only inline credentials")
        if not cluster["server"].startswith("https://"):
            raise Error("its server must be an https:// URL")
        tls = _trusting(base64.b64decode(cluster.get("certificate-authority-data", "")).decode())
        if "client-certificate-data" in user:
            pair = (
                base64.b64decode(user[f"client-{part}-data"]) for part in ("certificate", "key")
            )
            load_key_pair(tls, b"\n".join(pair))
    except (yaml.YAMLError, LookupError, AttributeError, TypeError, ValueError, ssl.SSLError):
        raise Error("it is not a complete kubeconfig") from None
    token = f"Bearer {user['token']}".strip() if user.get("token") else ""
    server = cluster["server"].rstrip("/")
    return Connection(server, tls, _fixed(token), cluster.get("tls-server-name"))


def token_in(text: bytes) -> str:
    """Return the token of a kubeconfig's current user, if it has one and can be read."""
    try:
        return str(_current(text)[1].get("token") or "").strip()
    except (yaml.YAMLError, LookupError, AttributeError, TypeError, ValueError, RecursionError):
        return ""


def _current(text: bytes) -> tuple[Object, Object]:
    document = yaml.safe_load(text)
    current = document.get("current-context") or document["contexts"][0]["name"]
    context = _named(document, "context", current)
    return _named(document, "cluster", context["cluster"]), _named(
        document, "user", context["user"]
    )


def load_key_pair(tls: ssl.SSLContext, pem: bytes) -> None:
    """Load a certificate and its key by way of a temporary file.

    The ssl module reads them only from a file.
    """
    with tempfile.NamedTemporaryFile(buffering=0) as file:
        file.write(pem)
        tls.load_cert_chain(file.name, password="")


def _in_cluster() -> Connection:
    """Return the connection of the Pod's service account.

    It goes by address rather than by name: a cluster that has no worker yet may have no DNS.
    """
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ["KUBERNETES_SERVICE_PORT"]

    async def token() -> str:
        return "Bearer " + (_SERVICE_ACCOUNT / "token").read_text().strip()

    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    tls = _trusting((_SERVICE_ACCOUNT / "ca.crt").read_text())
    return Connection(server, tls, _renewed("", token))


def _trusting(ca: str) -> ssl.SSLContext:
    tls = ssl.create_default_context(cadata=ca or None)
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT  # older clusters' CAs lack a key identifier
    return tls


def _named(document: Object, part: str, name: str) -> Object:
    return dict({entry["name"]: entry[part] for entry in document[f"{part}s"]}[name])


def _fixed(value: str) -> Callable[[], Awaitable[str]]:
    async def authorization() -> str:
        return value

    return authorization


def _renewed(value: str, fetch: Callable[[], Awaitable[str]]) -> Callable[[], Awaitable[str]]:
    expiry = time.monotonic() + _TOKEN_SECONDS

    async def authorization() -> str:
        nonlocal value, expiry
        if not value or time.monotonic() > expiry:
            expiry = time.monotonic() + _TOKEN_SECONDS
            value = await fetch()
        return value

    return authorization
