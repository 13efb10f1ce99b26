"""One HTTP request to a BMC, a hook or a receiver. A redirect would leak its login, and fails."""

import ssl
from collections.abc import Mapping
from dataclasses import dataclass, field

import aiohttp
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from yarl import URL

from bke_operator.api.errors import Failure
from bke_operator.api.states import Reason
from bke_operator.artifacts.basic_auth import basic_auth

CALL_SECONDS = 30
_MAX_ANSWER = 1 << 20
_Tls = ssl.SSLContext | aiohttp.Fingerprint | bool


class Unanswered(Failure):
    """The connection has failed, and not for a certificate. Another try may work."""


@dataclass(frozen=True)
class Answer:
    status: int
    body: bytes = field(repr=False)  # it is never shown: it may repeat the login
    location: str


@dataclass(frozen=True)
class Endpoint:
    secret: Mapping[str, str] = field(repr=False)
    insecure: bool
    name: str = "power endpoint"  # in messages
    reason: Reason = Reason.POWER_FAILED
    seconds: int = CALL_SECONDS

    async def ask(self, method: str, url: str, body: str = "", content_type: str = "") -> Answer:
        try:
            try:
                return await self._ask(method, url, body, content_type, self._tls())
            except aiohttp.ClientConnectorCertificateError:
                if not (ca := self.secret.get("ca.crt")):
                    raise
                return await self._ask(method, url, body, content_type, _this_very_one(ca))
        except (aiohttp.ClientError, TimeoutError) as error:
            is_final = isinstance(error, aiohttp.ClientSSLError | aiohttp.ServerFingerprintMismatch)
            kind = Failure if is_final else Unanswered
            raise kind(self.reason, f"The {self.name} {_what(error, self.seconds)}") from None
        except (ValueError, ssl.SSLError):
            message = f"The {self.name} has a malformed URL, token or ca.crt. Correct it."
            raise Failure(self.reason, message) from None

    def refusal(self, url: str, answer: Answer, what: str) -> Failure:
        """Make the failure for an answer that is no success. `what` may be to blame."""
        what = "its credentials" if answer.status in (401, 403) else what
        message = f"The {self.name} at {URL(url).host} answers {answer.status}. Check {what}."
        return Failure(self.reason, message)

    async def _ask(self, method: str, url: str, body: str, content_type: str, tls: _Tls) -> Answer:
        headers = self._login() | ({"Content-Type": content_type} if body else {})
        timeout, data = aiohttp.ClientTimeout(self.seconds), body.encode() or None
        async with (
            aiohttp.ClientSession(timeout=timeout, headers=headers) as session,
            session.request(
                method, URL(url), data=data, ssl=tls, allow_redirects=False
            ) as response,
        ):
            text = b""
            while part := await response.content.read(_MAX_ANSWER - len(text)):
                text += part
            return Answer(response.status, text, response.headers.get("Location", ""))

    def _login(self) -> dict[str, str]:
        if token := self.secret.get("token"):
            return {"Authorization": f"Bearer {token}"}
        if user := self.secret.get("username"):
            return basic_auth(user, self.secret.get("password", ""))
        return {}

    def _tls(self) -> ssl.SSLContext | bool:
        if ca := self.secret.get("ca.crt"):
            return ssl.create_default_context(cadata=ca)
        return not self.insecure


def _this_very_one(certificate: str) -> aiohttp.Fingerprint:
    """Trust an endpoint's own certificate whatever it names. A BMC's from the factory has no IP."""
    loaded = x509.load_pem_x509_certificate(certificate.encode())
    return aiohttp.Fingerprint(loaded.fingerprint(hashes.SHA256()))


def _what(error: Exception, seconds: int) -> str:
    if isinstance(error, aiohttp.ServerFingerprintMismatch):
        return (
            f"at {error.host} has a certificate that ca.crt has not signed for that address. "
            "Put its CA into ca.crt and use the name in the certificate, or put the certificate "
            "itself there."
        )
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return f"at {error.host} has a certificate that is not trusted. Put ca.crt into its Secret."
    if isinstance(error, aiohttp.ClientConnectorError):
        return f"at {error.host}:{error.port} cannot be reached. Check its URL and the network."
    return f"gave no valid answer within {seconds} s. Check its URL."
