"""Getting one file over HTTP, within limits of memory, size and time."""

import asyncio
import os
import re
import urllib.request
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from dataclasses import dataclass
from ipaddress import ip_address, ip_network
from pathlib import Path

import aiohttp

from bke_operator import __version__
from bke_operator.api.states import Reason
from bke_operator.artifacts.basic_auth import basic_auth
from bke_operator.artifacts.problems import Problem
from bke_operator.artifacts.sources import Remote

_CHUNK = 1 << 20
_MAX_CHECKSUM_FILE = 1 << 16


@dataclass(frozen=True)
class Limits:
    max_bytes: int = 1 << 30
    cache_bytes: int = 4 << 30  # of the downloads; their smaller copies get half as much
    connect_seconds: float = 10
    silence_seconds: float = 30
    total_seconds: float = 1800


async def save(remote: Remote, url: str, target: Path, limits: Limits) -> None:
    """Write the file at one of the remote's URLs to `target`."""
    with target.open("wb") as file:
        async with aclosing(_chunks(remote, url, limits, limits.max_bytes)) as chunks:
            async for chunk in chunks:
                await asyncio.to_thread(file.write, chunk)


async def published_digest(remote: Remote, url: str, limits: Limits) -> str:
    """Read the remote's digest from its checksum file."""
    text = b"".join([chunk async for chunk in _chunks(remote, url, limits, _MAX_CHECKSUM_FILE)])
    # Kubernetes publishes a bare digest, the others sha256sum's lines; runc signs them in place.
    line = rf"^([0-9a-f]{{64}})(?: [ *](?:\S*/)?{re.escape(remote.name)})?\s*$"
    found = re.search(line, text.decode(errors="replace"), re.MULTILINE | re.IGNORECASE)
    if not found:
        cause = f"{_shown(url)} holds no SHA-256 for it"
        raise Problem(Reason.ARTIFACT_UNVERIFIED, remote.name, cause, remote.if_corrupt)
    return found[1].lower()


async def _chunks(
    remote: Remote, url: str, limits: Limits, max_bytes: int
) -> AsyncGenerator[bytes, None]:
    def unavailable(cause: str, remedy: str = remote.if_unreachable) -> Problem:
        return Problem(Reason.ARTIFACT_UNAVAILABLE, remote.name, cause, remedy)

    try:
        async with _session(limits) as session, session.get(url, headers=_login(remote)) as answer:
            if answer.status in (404, 410):
                raise unavailable(f"{_shown(url)} does not exist", remote.if_missing)
            if answer.status != 200:
                raise unavailable(f"{_server(url)} answers with status {answer.status}")
            schemes = [hop.url.scheme for hop in (*answer.history, answer)]
            if schemes[0] == "https" and "http" in schemes:
                raise unavailable(f"{_server(url)} redirects from HTTPS to plain HTTP")
            received = 0
            async for chunk in answer.content.iter_chunked(_CHUNK):
                received += len(chunk)
                if max(received, answer.content_length or 0) > max_bytes:
                    cause = f"{_shown(url)} is larger than the limit of {max_bytes} bytes"
                    raise Problem(Reason.ARTIFACT_CORRUPT, remote.name, cause, remote.if_corrupt)
                yield chunk
    except (aiohttp.ClientError, OSError, ValueError) as error:
        raise unavailable(f"{_server(url)} {_what_happened(error, limits)}") from None


def _session(limits: Limits) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        trust_env=True,  # HTTP_PROXY, HTTPS_PROXY and NO_PROXY
        middlewares=[_heed_networks],
        auto_decompress=False,  # some servers call a .tar.gz a gzip-encoded tar
        headers={"Accept-Encoding": "identity", "User-Agent": f"bke-operator/{__version__}"},
        read_bufsize=_CHUNK,
        timeout=aiohttp.ClientTimeout(
            total=limits.total_seconds,
            connect=limits.connect_seconds,
            sock_read=limits.silence_seconds,
        ),
    )


async def _heed_networks(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """Send a request without the proxy if its address is in one of NO_PROXY's networks.

    aiohttp knows only names in NO_PROXY. Go's programs and curl also take 10.0.0.0/8.
    """
    for entry in urllib.request.getproxies_environment().get("no", "").split(","):
        with suppress(ValueError):  # one of the two is a name
            if ip_address(request.url.host or "") in ip_network(entry.strip(), strict=False):
                request.update_proxy(None, None, None)
    return await send(request)


def _login(remote: Remote) -> dict[str, str]:
    """Return the header with the remote's login, if it has one.

    aiohttp drops this header when it is redirected to another server.
    """
    return basic_auth(*remote.login) if remote.login else {}


def _what_happened(error: Exception, limits: Limits) -> str:
    """Describe a failed download in our own words.

    Those of aiohttp quote URLs, and a proxy's or a mirror's holds a login.
    """
    match error:
        case aiohttp.ConnectionTimeoutError():
            return f"cannot be reached within {limits.connect_seconds:g} s"
        case aiohttp.SocketTimeoutError():
            return f"sent nothing for {limits.silence_seconds:g} s"
        case TimeoutError():
            return f"did not finish within {limits.total_seconds:g} s"
        case aiohttp.ClientConnectorCertificateError():
            why = getattr(error.certificate_error, "verify_message", "it is not valid")
            return f"has a certificate that is not trusted ({why}; SSL_CERT_FILE names the CAs)"
        case aiohttp.ClientSSLError():
            return "failed the TLS handshake"
        case aiohttp.ClientProxyConnectionError():
            return f"is behind the proxy {error.host}:{error.port}, which cannot be reached"
        case aiohttp.ClientHttpProxyError():
            return f"is behind a proxy that answers with status {error.status}"
        case aiohttp.ClientConnectorDNSError():
            return f"cannot be reached (the name {error.host} does not resolve)"
        case aiohttp.ClientConnectorError(errno=int(number)):
            return f"cannot be reached ({os.strerror(number)})"
        case aiohttp.ClientConnectorError():
            return "cannot be reached"
        case aiohttp.ClientPayloadError() | aiohttp.ClientConnectionError() | OSError():
            return "broke off the transfer"
        case aiohttp.TooManyRedirects():
            return "redirects without end"
        case ValueError() | aiohttp.NonHttpUrlClientError():
            return "is not a usable http or https URL"
    return f"does not answer in HTTP ({type(error).__name__})"


def _shown(url: str) -> str:
    """Return the URL without its login, even if it is too malformed to be parsed."""
    return re.sub(r"^(\w+://)?.*@", r"\1", url, flags=re.DOTALL)


def _server(url: str) -> str:
    return "/".join(_shown(url).split("/")[:3])
