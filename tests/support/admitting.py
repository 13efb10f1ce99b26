"""Requests straight to a test-mode lab's API server: a kubectl for each would be too slow."""

import asyncio
import base64
import os
from collections.abc import Iterator
from contextlib import contextmanager

from cryptography.hazmat.primitives import padding
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from bke_operator.api import sealing
from bke_operator.api.base import Object, key_of
from bke_operator.api.node import BKENode
from bke_operator.kube.client import ApiError, Client
from bke_operator.kube.login import login
from bke_operator.kube.resources import SECRETS, resource_of
from bke_operator.management.keys import KEY_SECRET, keyring_of
from tests.support.kube import Kube

LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"


class Api:
    """Methods take a manifest, or a stored object, to say which object is meant."""

    def __init__(self, runner: asyncio.Runner, client: Client) -> None:
        self.run, self.client = runner.run, client

    @classmethod
    @contextmanager
    def of(cls, lab: Kube) -> Iterator["Api"]:
        async def connect() -> Client:
            return Client(await login(str(lab.kubeconfig)), concurrency=64)

        # A loop of its own, which does not become the thread's: other tests are async.
        with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
            client = runner.run(connect())
            try:
                yield cls(runner, client)
            finally:
                runner.run(client.close())

    def get(self, obj: Object) -> Object | None:
        return self.run(self.client.get(resource_of(obj), key_of(obj)))

    def create(self, obj: Object, **params: str) -> Object:
        return self.run(self.client.create(obj, **params))

    def try_out(self, obj: Object) -> Object:
        return self.create(obj, dryRun="All")

    def patch(self, obj: Object, **patch: object) -> Object:
        return self.run(self.client.patch(resource_of(obj), key_of(obj), patch))

    def delete(self, obj: Object) -> None:
        self.run(self.client.delete(resource_of(obj), key_of(obj)))

    def denial(self, obj: Object, dry_run: bool = False, **patch: object) -> str:
        """Why a create is refused, or with a patch an update. Empty if it was not."""
        try:
            if patch:
                self.patch(obj, **patch)
            else:
                (self.try_out if dry_run else self.create)(obj)
        except ApiError as error:
            return str(error)
        return ""

    def race(self, objects: list[Object]) -> tuple[list[Object], list[str]]:
        """Create all at once. Returns those that were stored, and the denials of the others."""

        async def at_once() -> list[Object | BaseException]:
            return await asyncio.gather(*map(self.client.create, objects), return_exceptions=True)

        answers = self.run(at_once())
        stored = [answer for answer in answers if isinstance(answer, dict)]
        return stored, [str(answer) for answer in answers if not isinstance(answer, dict)]

    def keyring(self) -> sealing.Keyring:
        return keyring_of(self.run(self.client.get(SECRETS, KEY_SECRET)))

    def sealed(self, obj: Object) -> str:
        return self.get(obj)["spec"]["password"]

    def opened(self, stored: Object) -> str:
        node = BKENode.model_validate(stored)
        return self.keyring().open(node.spec.password, sealing.binding(node))


def changed(obj: Object, metadata: Object | None = None, **spec: object) -> Object:
    return obj | {"metadata": obj["metadata"] | (metadata or {}), "spec": obj["spec"] | spec}


def as_bke_stores(password: str, key: bytes) -> str:
    iv, padder = os.urandom(16), padding.PKCS7(128).padder()
    encryptor = Cipher(algorithms.AES(key), modes.CBC(iv)).encryptor()
    data = encryptor.update(padder.update(password.encode()) + padder.finalize())
    return base64.b64encode(b"OFMK" + iv + data + encryptor.finalize()).decode()
