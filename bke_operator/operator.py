"""The operator process: kopf, the caches, the election and the probes, wired together.

kopf serves admission and runs the process's life cycle. It does not watch or reconcile: its
handlers cannot tell when a list is complete, miss deletions during an outage, and cost more per
event than our whole reconcile.
"""

import asyncio
import itertools
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import kopf
from aiohttp import web
from prometheus_client.aiohttp import make_aiohttp_handler

from bke_operator import telemetry
from bke_operator.admission.certificates import ServingCertificate
from bke_operator.admission.review import Admission, Request
from bke_operator.admission.server import serving
from bke_operator.api import names, sealing
from bke_operator.api.base import Key
from bke_operator.api.errors import Error
from bke_operator.api.states import Provisioning
from bke_operator.controllers.term import Term
from bke_operator.kinds import KINDS, Webhook
from bke_operator.kube import servers
from bke_operator.kube.client import ApiError, Client, Connection, session_for
from bke_operator.kube.election import Election
from bke_operator.management.claims import Claims
from bke_operator.management.inventory import Inventory
from bke_operator.management.keys import KeyStore
from bke_operator.provisioners.real import RealHosts

if TYPE_CHECKING:
    from bke_operator.provisioners.ssh.connector import Connector

log = logging.getLogger(__name__)

_LEADER_LEASE = Key(names.SYSTEM_NAMESPACE, names.OPERATOR)
_WHO_AM_I = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}


@dataclass(frozen=True)
class Options:
    test_mode: bool
    listen: str
    webhook_port: int
    health_port: int
    identity: str
    lease_seconds: int
    cache_dir: Path
    bundle: Path | None
    migrate_bke_passwords: bool
    autoscale: Key | None = None  # the BKECluster whose pools cluster-autoscaler may size
    autoscale_port: int = 8086


async def run(connection: Connection, options: Options) -> None:
    """Run the operator until SIGTERM or SIGINT."""
    async with AsyncExitStack() as stack:
        # Three pools, so that a flood of reconciles delays neither admission nor the Lease.
        clients = [await stack.enter_async_context(Client(connection)) for _ in range(3)]
        operator = _Operator(options, *clients)
        await _serve_probes(stack, options, operator.ready)
        await operator.run()


class _Operator:
    def __init__(self, options: Options, work: Client, admission: Client, leases: Client) -> None:
        self._options, self._work, self._client = options, work, admission
        self._clients = leases, admission, work
        self._inventory = Inventory(admission)
        self._claims = Claims(admission, self._inventory.nodes)
        self._keys = KeyStore(admission, self._any_sealed, options.migrate_bke_passwords)
        self._certificate = ServingCertificate(admission, names.SYSTEM_NAMESPACE)
        self._election = Election(leases, _LEADER_LEASE, options.identity, options.lease_seconds)
        self._admission: asyncio.Future[Admission] = asyncio.Future()
        self.ready = asyncio.Event()

    async def run(self) -> None:
        registry, stop = kopf.OperatorRegistry(), asyncio.Event()
        background = asyncio.create_task(self._background())
        background.add_done_callback(lambda _: stop.set())

        @kopf.on.login(registry=registry)
        async def login(**_: Any) -> kopf.AiohttpSession:
            connection = self._client.connection  # kopf needs it only to discover our resources
            session = session_for(connection)
            return kopf.AiohttpSession(server=connection.server, aiohttp_session=session)

        @kopf.on.cleanup(registry=registry)
        async def hand_over(**_: Any) -> None:
            background.cancel()
            await asyncio.wait([background])

        for kind in KINDS:
            for hook in kind.webhooks:
                register = (kopf.on.mutate if hook.mutates else kopf.on.validate)(
                    kind.resource.api_version,
                    kind.resource.plural,
                    id=hook.name,
                    operations=["DELETE"] if hook.when == "DryRunDeletion" else None,
                    subresource=hook.subresource,
                    registry=registry,
                )
                register(self._handler(hook))

        await kopf.operator(
            registry=registry,
            settings=self._settings(),
            standalone=True,
            clusterwide=True,
            stop_flag=stop,
        )
        if background.done() and not background.cancelled():
            background.result()

    def _settings(self) -> kopf.OperatorSettings:
        settings = kopf.OperatorSettings()
        settings.admission.server = self._webhook_server
        settings.posting.enabled = False
        settings.scanning.disabled = True
        settings.networking.error_backoffs = itertools.repeat(1)  # outlast any outage
        logging.getLogger("kopf.objects").disabled = True  # it logs each denial as a crash
        return settings

    async def _webhook_server(
        self, review: kopf.WebhookFn
    ) -> AsyncIterator[kopf.WebhookClientConfig]:
        """Serve admission for kopf, but only once the answers can be right."""
        await self._admission
        address, port = self._options.listen, self._options.webhook_port
        async with serving(review, address, port, self._certificate.context):
            log.info("serving admission on %s:%d", address, port)
            self.ready.set()
            yield kopf.WebhookClientConfig(url=f"https://{address}:{port}")
            await asyncio.Future()

    def _handler(self, hook: Webhook) -> Callable[..., Awaitable[None]]:
        path, review = hook.name, hook.review

        async def handle(
            *,
            new: Mapping[str, Any] | None,
            old: Mapping[str, Any] | None,
            userinfo: Mapping[str, Any],
            dryrun: bool,
            warnings: list[str],
            patch: kopf.Patch,
            **_: Any,
        ) -> None:
            request = Request(
                dict(new or old or {}),
                dict(old) if old else None,
                userinfo["username"],
                dryrun,
                warnings,
            )
            began, allowed = time.monotonic(), "false"
            try:
                patch.update(await review(self._admission.result(), request) or {})
                allowed = "true"
            except Error as error:
                code = 503 if isinstance(error, ApiError) else 400
                raise kopf.AdmissionError(str(error), code=code) from None
            except Exception:
                log.exception("unexpected error in %s", path)
                raise kopf.AdmissionError("internal error; see the operator's log") from None
            finally:
                telemetry.ADMISSION_SECONDS.labels(path, allowed).observe(time.monotonic() - began)

        return handle

    async def _background(self) -> None:
        inventory, claims, keys = self._inventory, self._claims, self._keys
        real = RealHosts(self._work, keys, None if self._options.test_mode else _ssh(self._options))
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(servers.follow(self._clients))
            for watch in (inventory, inventory.cluster_api, claims.cache, keys.cache):
                tasks.create_task(watch.run())
            await inventory.synced()
            await claims.cache.synced.wait()
            self._admission.set_result(await self._start_admission())
            tasks.create_task(self._certificate.run())
            if cluster := self._options.autoscale:
                tasks.create_task(self._serve_autoscaler(cluster))
            await inventory.cluster_api.known.wait()  # one of its Clusters may be paused
            reconcilers = [each for kind in KINDS for each in kind.reconcilers]
            term = Term(
                self._work, inventory, keys, claims, real, reconcilers, self._election.require_lead
            )
            await self._election.run(term.run)

    async def _serve_autoscaler(self, cluster: Key) -> None:
        """Serve cluster-autoscaler.

        Its modules are imported here, since gRPC costs memory and threads.
        """
        from bke_operator.autoscaler.provider import Provider
        from bke_operator.autoscaler.server import serve

        client, options = self._client, self._options
        provider = Provider(client, self._inventory, cluster)
        await serve(provider, client, options.listen, options.autoscale_port)

    async def _start_admission(self) -> Admission:
        while True:
            try:
                await self._certificate.ensure()
                for node in self._inventory.nodes.values():
                    if not node.deleting:
                        await self._claims.ensure(node)
                path = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
                me = await self._client.request("POST", path, _WHO_AM_I)
                break
            except ApiError as error:
                log.warning("cannot start yet: %s", error)
                await asyncio.sleep(1)
        try:
            await self._keys.keyring()
        except Error as error:  # all else works meanwhile
            log.error("%s", error)
        provisioning = Provisioning.KWOK if self._options.test_mode else Provisioning.SSH
        user = me["status"]["userInfo"]["username"]
        return Admission(
            self._client, self._inventory, self._keys, self._claims, provisioning, user
        )

    def _any_sealed(self) -> bool:
        nodes = self._inventory.nodes.values()
        return any(sealing.looks_sealed(node.spec.password) for node in nodes)


def _ssh(options: Options) -> "Connector":
    """Make the SSH connector.

    It is imported here, so that test mode does not even load an SSH client.
    """
    from bke_operator.artifacts import ArtifactStore
    from bke_operator.provisioners.ssh.connector import Connector

    return Connector(ArtifactStore(options.cache_dir, options.bundle))


async def _serve_probes(stack: AsyncExitStack, options: Options, is_ready: asyncio.Event) -> None:
    async def alive(_: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def ready(request: web.Request) -> web.Response:
        return await alive(request) if is_ready.is_set() else web.Response(status=503)

    app = web.Application()
    routes = {"/healthz": alive, "/readyz": ready, "/metrics": make_aiohttp_handler()}
    app.add_routes(web.get(path, handler) for path, handler in routes.items())
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    stack.push_async_callback(runner.cleanup)
    try:
        await web.TCPSite(runner, options.listen, options.health_port).start()
    except OSError as error:
        raise Error(
            f"cannot serve probes: {error.strerror}; choose another --health-port"
        ) from None
