"""The webhooks' certificate: made, shared, published and renewed by the operator itself.

Each certificate is self-signed, so there is no CA key to keep, and trusting one means listing it
in the caBundle. A renewal takes three steps, with time between them for every API server and
every replica to catch up: trust the new one too, serve it, stop trusting the old one. The Secret
says which step is in force, so any replica can take the next, by compare-and-swap.
"""

import asyncio
import base64
import logging
import ssl
import time
from dataclasses import dataclass
from datetime import timedelta
from typing import Self
from urllib.parse import urlsplit

from bke_operator.api import names
from bke_operator.api.base import Key, Object
from bke_operator.api.errors import Error
from bke_operator.kube.client import ApiError, Client, Conflict
from bke_operator.kube.login import load_key_pair
from bke_operator.kube.resources import MUTATING_WEBHOOKS, SECRETS, VALIDATING_WEBHOOKS, resource_of
from bke_operator.management.pairs import Pair

log = logging.getLogger(__name__)

FORMAT = b"1"


@dataclass(frozen=True)
class Schedule:
    lifetime: timedelta = timedelta(days=365)  # renewal starts when a third is left
    settle_seconds: float = 30  # between the steps of a renewal
    poll_seconds: float = 2


@dataclass(frozen=True)
class _Stored:
    """The Secret's content, as PEM."""

    serving: bytes = b""
    incoming: bytes = b""  # trusted, and not served yet
    outgoing: bytes = b""  # trusted, and served only by a replica that lags; without its key

    @classmethod
    def read(cls, secret: Object) -> Self:
        data = {key: base64.b64decode(value) for key, value in secret.get("data", {}).items()}
        if data.get("format", FORMAT) != FORMAT:
            raise Error(
                f"Secret {names.WEBHOOK_SECRET} was written by a newer {names.OPERATOR}; "
                "run that version, or delete the Secret"
            )
        return cls(*(data.get(part, b"") for part in ("serving", "incoming", "outgoing")))

    def data(self) -> dict[str, str]:
        parts = {"format": FORMAT, **vars(self)}
        return {key: base64.b64encode(value).decode() for key, value in parts.items() if value}

    def bundle(self) -> str:
        pairs = filter(None, map(Pair.parse, (self.serving, self.incoming)))
        return base64.b64encode(b"".join(pair.public for pair in pairs) + self.outgoing).decode()

    def advanced(self, hosts: frozenset[str], lifetime: timedelta, settled: bool) -> "_Stored":
        serving, incoming = Pair.parse(self.serving), Pair.parse(self.incoming)
        if serving is None or not serving.serves(hosts):  # requests fail anyway, so lose no time
            return _Stored(Pair.issue(hosts, lifetime).pem)
        if incoming and incoming.serves(hosts):
            return _Stored(self.incoming, outgoing=serving.public) if settled else self
        if self.outgoing:
            return _Stored(self.serving) if settled else self
        if not serving.serves(hosts, still_in=lifetime / 3):
            return _Stored(self.serving, incoming=Pair.issue(hosts, lifetime).pem)
        return self


class ServingCertificate:
    """The keeper of `context`, which it loads with a certificate that the API server trusts."""

    def __init__(self, client: Client, namespace: str, schedule: Schedule | None = None) -> None:
        self.context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._client, self._key = client, Key(namespace, names.WEBHOOK_SECRET)
        self._schedule = schedule or Schedule()
        self._published = _Stored()  # what this replica serves, and has seen trusted
        self._published_at = 0.0
        self._complaint = ""

    async def ensure(self) -> None:
        """Return once a valid pair is loaded and both configurations trust it."""
        while True:
            try:
                return await self._reconcile()
            except ApiError as error:
                self._complain(error)
                await asyncio.sleep(self._schedule.poll_seconds / 4)

    async def run(self) -> None:
        while True:
            try:
                await self.ensure()
            except Error as error:
                self._complain(error)
            await asyncio.sleep(self._schedule.poll_seconds)

    async def _reconcile(self) -> None:
        # The configurations are read before the Secret and written with their resourceVersion,
        # so a slow replica can never publish an older bundle over a newer one.
        configurations = [
            await self._client.request("GET", resource.path(name=names.OPERATOR))
            for resource in (MUTATING_WEBHOOKS, VALIDATING_WEBHOOKS)
        ]
        hooks = [hook for found in configurations for hook in found.get("webhooks", ())]
        hosts = frozenset(_host(hook["clientConfig"]) for hook in hooks)
        if not hosts:
            raise Error("the webhook configurations are empty; run `bke-operator install`")
        stored = await self._advance(hosts)
        for configuration in configurations:
            await self._publish(configuration, stored.bundle())
        if stored.serving != self._published.serving:
            load_key_pair(self.context, stored.serving)  # open connections keep the old one
            log.info("serving admission with a certificate for %s", ", ".join(sorted(hosts)))
        if stored != self._published:
            self._published, self._published_at = stored, time.monotonic()
        self._complaint = ""

    async def _advance(self, hosts: frozenset[str]) -> _Stored:
        """Create the certificate's Secret, or take the next step of a renewal if one is due."""
        lifetime = self._schedule.lifetime
        secret = await self._client.get(SECRETS, self._key)
        if secret is None:  # also how an administrator asks for a renewal
            renewal = _Stored(self._published.serving, Pair.issue(hosts, lifetime).pem)
            stored = renewal.advanced(hosts, lifetime, settled=False)
            metadata = {**self._key._asdict(), "labels": {names.PART_OF_LABEL: names.OPERATOR}}
            secret = {"apiVersion": "v1", "kind": "Secret", "metadata": metadata}
            await self._client.create(secret | {"data": stored.data()})
            return stored
        before = _Stored.read(secret)
        waited = time.monotonic() - self._published_at >= self._schedule.settle_seconds
        stored = before.advanced(hosts, lifetime, settled=waited and before == self._published)
        if stored != before:
            await self._client.replace(SECRETS, secret | {"data": stored.data()})
        return stored

    async def _publish(self, configuration: Object, bundle: str) -> None:
        stale = [
            {"name": hook["name"], "clientConfig": {"caBundle": bundle}}
            for hook in configuration.get("webhooks", ())
            if hook["clientConfig"].get("caBundle") != bundle
        ]
        if stale:
            fence = {"resourceVersion": configuration["metadata"]["resourceVersion"]}
            patch = {"metadata": fence, "webhooks": stale}
            resource = resource_of(configuration)
            await self._client.patch(resource, Key("", names.OPERATOR), patch, strategic=True)

    def _complain(self, error: Error) -> None:
        """Log an error, unless it is a conflict or the same as the last.

        A conflict only means that another replica was faster.
        """
        if not isinstance(error, Conflict) and str(error) != self._complaint:
            self._complaint = str(error)
            log.warning("cannot keep the webhook certificate current: %s", error)


def _host(client_config: Object) -> str:
    if service := client_config.get("service"):
        return f"{service['name']}.{service['namespace']}.svc"
    return str(urlsplit(client_config["url"]).hostname)
