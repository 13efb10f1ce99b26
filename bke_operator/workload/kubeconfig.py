"""A cluster's kubeconfig Secret, and the renewal of a token in it that expires."""

import asyncio
import base64
import json
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Self

from bke_operator.api import names
from bke_operator.api.base import Key, Object, key_of
from bke_operator.kube.client import ApiError, Client
from bke_operator.kube.login import token_in
from bke_operator.kube.resources import SECRETS, SERVICE_ACCOUNTS

log = logging.getLogger(__name__)

ACCOUNT = Key("kube-system", "bke-operator-workload")
DEFAULT_LIFETIME = 90 * 24 * 3600  # renewed at half of that, a backup stays good for 45 days
_LOOK_SECONDS, _PAUSE_SECONDS = 5, 60


@dataclass(frozen=True)
class Kubeconfig:
    key: Key
    text: bytes = field(default=b"", repr=False)
    token: str = field(default="", repr=False)
    lifetime: int = 0  # of each token, in seconds, if it is ours to renew
    resource_version: str = ""

    @classmethod
    def of(cls, secret: Object) -> Self:
        metadata = secret["metadata"]
        text = base64.b64decode((secret.get("data") or {}).get("value", ""))
        seconds = metadata.get("annotations", {}).get(names.TOKEN_SECONDS, "")
        lifetime = int(seconds) if seconds.isdecimal() and len(seconds) < 10 else 0
        return cls(key_of(secret), text, token_in(text), lifetime, metadata["resourceVersion"])

    @property
    def route(self) -> bytes:
        """The kubeconfig without its token."""
        return self.with_token("")

    @property
    def payload(self) -> Object:
        """What a ServiceAccount's token says of itself. Nothing checks its signature here."""
        with suppress(ValueError, LookupError, TypeError, RecursionError):
            return dict(json.loads(base64.urlsafe_b64decode(self.token.split(".")[1] + "==")))
        return {}

    @property
    def validity(self) -> tuple[int, int] | None:
        """When the token was issued and when it expires, if it says so."""
        issued, expiry = self.payload.get("iat"), self.payload.get("exp")
        if isinstance(issued, int) and isinstance(expiry, int) and 0 <= issued <= expiry < 2**63:
            return issued, expiry
        return None

    def with_token(self, token: str) -> bytes:
        return self.text.replace(self.token.encode(), token.encode()) if self.token else self.text

    def is_due(self, now: float) -> bool:
        """Tell whether the token is due for renewal.

        That is at half of its life, so that the operator may be down for the other half.
        """
        expiry = self.payload.get("exp") if self.lifetime else None
        return isinstance(expiry, int) and expiry - now < self.lifetime / 2


async def request_token(workload: Client, seconds: int) -> tuple[str, int]:
    """Ask for a token, and return it with its lifetime, which the API server may have shortened."""
    request = {"kind": "TokenRequest", "spec": {"expirationSeconds": seconds}}
    answer = await workload.request("POST", SERVICE_ACCOUNTS.path(*ACCOUNT, "token"), request)
    return answer["status"]["token"], answer["spec"]["expirationSeconds"]


async def keep_renewed(
    management: Client, workload: Client, current: Callable[[], Kubeconfig]
) -> None:
    while True:
        if (kubeconfig := current()).is_due(time.time()):
            try:
                token, _ = await request_token(workload, kubeconfig.lifetime)
                patch = {
                    "metadata": {"resourceVersion": kubeconfig.resource_version},
                    "data": {"value": base64.b64encode(kubeconfig.with_token(token)).decode()},
                }
                await management.patch(SECRETS, kubeconfig.key, patch)
                log.info("renewed the token in Secret %s", kubeconfig.key)
            except (ApiError, LookupError, TypeError) as error:
                remedy = "if this lasts, run `bke-operator connect` again before it expires"
                log.warning("cannot renew the token in %s: %s; %s", kubeconfig.key, error, remedy)
            await asyncio.sleep(_PAUSE_SECONDS)
        await asyncio.sleep(_LOOK_SECONDS)
