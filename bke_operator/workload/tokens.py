"""What a host joins with: a token for each attempt, short-lived and revoked after use."""

import asyncio
import secrets
import string
from datetime import UTC, datetime, timedelta

from bke_operator.api import names
from bke_operator.api.base import Key, Object, timestamp
from bke_operator.api.target import DirectTokens, Token
from bke_operator.kube.client import Client
from bke_operator.kube.resources import SECRETS, SERVICE_ACCOUNTS

LIFETIME = timedelta(minutes=10)
SECRET_TYPE, SECRET_PREFIX = "bootstrap.kubernetes.io/token", "bootstrap-token-"
BOOTSTRAP_ACCOUNT = Key("kube-system", "bke-operator-bootstrap")
PROXY_ACCOUNT = Key("kube-system", "bke-operator-kube-proxy")
_PROXY_LIFETIME = timedelta(days=36500)  # it ends when its worker is removed
_ALPHABET = string.digits + string.ascii_lowercase


class Tokens:
    """One node's tokens.

    They all have the same public id, derived from the owner. So a successor can revoke one that a
    killed operator left, without the right to list or read kube-system's Secrets.
    """

    def __init__(self, client: Client, owner: str) -> None:
        self._client, self._owner = client, owner
        self._id = "".join(_ALPHABET[int(owner, 16) // 36**place % 36] for place in range(6))
        self._key = Key("kube-system", SECRET_PREFIX + self._id)
        self._proxy_key = Key("kube-system", f"{PROXY_ACCOUNT.name}-{owner}")
        self._issued = False

    async def issue(self) -> Token:
        token = Token(self._id, "".join(secrets.choice(_ALPHABET) for _ in range(16)))
        await self.revoke()
        self._issued = True
        await self._client.create(self._secret(token))
        return token

    async def issue_direct(self) -> DirectTokens:
        """Issue the two tokens for a join without kubeadm.

        Each is bound to an empty Secret, and dies with it.
        """
        self._issued = True
        bootstrap, kube_proxy = await asyncio.gather(
            self._bound(BOOTSTRAP_ACCOUNT, self._key, LIFETIME, names.OWNER_LABEL),
            self._bound(PROXY_ACCOUNT, self._proxy_key, _PROXY_LIFETIME, names.KUBE_PROXY_LABEL),
        )
        return DirectTokens(bootstrap, kube_proxy)

    async def revoke_kube_proxy(self) -> None:
        await self._client.delete(SECRETS, self._proxy_key)

    async def _bound(self, account: Key, anchor: Key, lifetime: timedelta, label: str) -> str:
        await self._client.delete(SECRETS, anchor)
        kind = {"apiVersion": "v1", "kind": "Secret"}
        metadata = {**anchor._asdict(), "labels": {label: self._owner}}
        await self._client.create(kind | {"metadata": metadata})
        spec = {
            "expirationSeconds": int(lifetime.total_seconds()),
            "boundObjectRef": kind | {"name": anchor.name},
        }
        path = SERVICE_ACCOUNTS.path(*account, "token")
        return str((await self._client.request("POST", path, {"spec": spec}))["status"]["token"])

    async def revoke(self) -> None:
        await self._client.delete(SECRETS, self._key)

    async def revoke_issued(self) -> None:
        if self._issued:
            await self.revoke()

    def _secret(self, token: Token) -> Object:
        return {
            "apiVersion": "v1",
            "kind": "Secret",
            "type": SECRET_TYPE,
            "metadata": {**self._key._asdict(), "labels": {names.OWNER_LABEL: self._owner}},
            "stringData": {
                "description": f"Made by {names.OPERATOR} for one join.",
                "token-id": token.id,
                "token-secret": token.secret,
                "expiration": timestamp(datetime.now(UTC) + LIFETIME),
                "usage-bootstrap-authentication": "true",
                "auth-extra-groups": "system:bootstrappers:kubeadm:default-node-token",
            },
        }
