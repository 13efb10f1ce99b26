"""Two replicas keep the webhook certificate, while a real API server calls them over TLS."""

import asyncio
import base64
import ssl
from contextlib import AsyncExitStack
from datetime import timedelta

import pytest
from aiohttp import web

from bke_operator.admission.certificates import Schedule, ServingCertificate
from bke_operator.api import names
from bke_operator.api.base import Key
from bke_operator.api.errors import Error
from bke_operator.kube.client import ApiError, Client
from bke_operator.kube.login import login
from bke_operator.kube.resources import MUTATING_WEBHOOKS, SECRETS, VALIDATING_WEBHOOKS
from bke_operator.manifests.webhooks import webhooks

SECRET = Key(names.SYSTEM_NAMESPACE, names.WEBHOOK_SECRET)
CONFIGURATION = Key("", names.OPERATOR)
BRISK = Schedule(settle_seconds=1, poll_seconds=0.2)
PROBE = {
    "apiVersion": names.API_VERSION,
    "kind": "BKENode",
    "metadata": {"name": "probe", "namespace": "default"},
    "spec": {"ip": "192.0.2.1"},
}


class Replicas:
    """Servers that admit everything, on one port, each with its own ServingCertificate."""

    def __init__(self, lab, admin, operator, stack):
        self.admin, self.operator, self._stack = admin, operator, stack
        self.port = lab.sandbox.deployment.webhook_port

    async def start(self, schedule=BRISK):
        certificates = [
            ServingCertificate(self.operator, SECRET.namespace, schedule) for _ in range(2)
        ]
        await asyncio.gather(*(certificate.ensure() for certificate in certificates))
        for certificate in certificates:
            app = web.Application()
            app.router.add_post("/{handler}", self._admit)
            runner = web.AppRunner(app)
            await runner.setup()
            self._stack.push_async_callback(runner.cleanup)
            tls = certificate.context
            await web.TCPSite(
                runner, "127.0.0.1", self.port, ssl_context=tls, reuse_port=True
            ).start()
            self._stack.callback(asyncio.create_task(certificate.run()).cancel)
        await self.until_admitted()

    async def _admit(self, request):
        review = await request.json()
        verdict = {"uid": review.pop("request")["uid"], "allowed": True}
        response = web.json_response(review | {"response": verdict})
        response.force_close()  # so that every request checks the certificate anew
        return response

    async def admit(self):
        await self.admin.create(PROBE, dryRun="All")

    async def until_admitted(self, seconds=20):
        async with asyncio.timeout(seconds):
            while True:
                try:
                    return await self.admit()
                except ApiError:
                    await asyncio.sleep(0.05)

    async def served(self):
        return await asyncio.to_thread(ssl.get_server_certificate, ("127.0.0.1", self.port))

    async def trusted(self):
        found = await self.admin.get(VALIDATING_WEBHOOKS, CONFIGURATION)
        return base64.b64decode(found["webhooks"][0]["clientConfig"].get("caBundle", "")).decode()

    async def versions(self):
        objects = [(SECRETS, SECRET), (MUTATING_WEBHOOKS, CONFIGURATION)]
        return [(await self.admin.get_metadata(*which))["resourceVersion"] for which in objects]


@pytest.fixture(scope="module")
def lab(make_lab):
    lab = make_lab(operator=False)
    lab.install()
    return lab


@pytest.fixture
async def replicas(lab):
    async with AsyncExitStack() as stack:
        account = lab.cluster.service_account_kubeconfig(names.SYSTEM_NAMESPACE, names.OPERATOR)
        admin, operator = [
            await stack.enter_async_context(Client(await login(str(kubeconfig))))
            for kubeconfig in (lab.kubeconfig, account)
        ]
        await admin.delete(SECRETS, SECRET)
        yield Replicas(lab, admin, operator, stack)


async def test_no_request_fails_while_the_certificate_is_renewed(replicas):
    await replicas.start(Schedule(timedelta(seconds=9), settle_seconds=1, poll_seconds=0.2))
    first = await replicas.served()

    async with asyncio.timeout(30):
        while first in await replicas.trusted():
            await replicas.admit()

    await replicas.admit()
    assert await replicas.served() != first


async def test_deleting_the_secret_replaces_the_key_and_fails_no_request(replicas):
    await replicas.start()
    first = await replicas.served()

    await replicas.admin.delete(SECRETS, SECRET)
    async with asyncio.timeout(30):
        while first in await replicas.trusted():
            await replicas.admit()

    await replicas.admit()


async def test_replicas_that_start_together_agree_and_then_write_nothing(replicas):
    await replicas.start()
    before = await replicas.versions()

    later = ServingCertificate(replicas.operator, SECRET.namespace, BRISK)
    await later.ensure()

    assert {await replicas.served() for _ in range(20)} == {await replicas.trusted()}
    assert await replicas.versions() == before


async def test_a_bundle_that_was_wiped_is_back_within_seconds(replicas):
    await replicas.start()
    before = await replicas.trusted()

    for configuration in webhooks(f"https://127.0.0.1:{replicas.port}"):
        resource = MUTATING_WEBHOOKS if "Mutating" in configuration["kind"] else VALIDATING_WEBHOOKS
        await replicas.admin.patch(resource, CONFIGURATION, {"webhooks": configuration["webhooks"]})

    await replicas.until_admitted(seconds=5)
    assert await replicas.trusted() == before


async def test_a_damaged_secret_is_replaced_after_an_outage_of_the_api_server(lab, replicas):
    await replicas.start()
    first = await replicas.served()
    await asyncio.to_thread(lab.stop_apiserver)
    await asyncio.to_thread(lab.start_apiserver)

    await replicas.admin.patch(SECRETS, SECRET, {"stringData": {"serving": "half a certificate"}})

    async with asyncio.timeout(20):
        while await replicas.served() == first:
            await asyncio.sleep(0.05)
    await replicas.until_admitted()


async def test_a_secret_in_a_newer_format_is_left_alone(replicas):
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": SECRET._asdict()}
    stored = await replicas.admin.create(secret | {"stringData": {"format": "2"}})

    with pytest.raises(Error, match="written by a newer"):
        await ServingCertificate(replicas.operator, SECRET.namespace).ensure()

    assert await replicas.admin.get(SECRETS, SECRET) == stored
