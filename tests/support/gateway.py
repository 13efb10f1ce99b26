"""A load balancer in front of a lab's API server, which can be made to answer 503."""

import asyncio
import ssl
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import aiohttp
from aiohttp import web

from tests.support.lab import Lab

_HEADERS = ("Authorization", "Accept", "Content-Type")


class Gateway:
    def __init__(self, lab: Lab) -> None:
        self._lab = lab
        self.failing = False

    @classmethod
    @contextmanager
    def before(cls, lab: Lab) -> Iterator["Gateway"]:
        gateway, loop = cls(lab), asyncio.new_event_loop()
        loop.run_until_complete(gateway._open())
        thread = threading.Thread(target=loop.run_forever)
        thread.start()
        try:
            yield gateway
        finally:
            asyncio.run_coroutine_threadsafe(gateway._close(), loop).result()
            loop.call_soon_threadsafe(loop.stop)
            thread.join()
            loop.close()

    def rerouted(self, kubeconfig: str) -> str:
        assert self._lab.endpoint in kubeconfig
        return kubeconfig.replace(self._lab.endpoint, f"127.0.0.1:{self._runner.addresses[0][1]}")

    async def _open(self) -> None:
        folder = self._lab.cluster.folder
        serving = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        serving.load_cert_chain(folder / "apiserver.crt", folder / "apiserver.key")
        trusting = ssl.create_default_context(cafile=folder / "ca.crt")
        self._session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(ssl=trusting))
        self._runner = web.ServerRunner(web.Server(self._forward), shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, ssl_context=serving).start()

    async def _close(self) -> None:
        await self._runner.cleanup()
        await self._session.close()

    async def _forward(self, request: web.BaseRequest) -> web.StreamResponse:
        if self.failing:
            return web.Response(status=503, text="<h1>No healthy upstream</h1>")
        url = f"https://{self._lab.endpoint}{request.raw_path}"
        headers = {name: request.headers[name] for name in _HEADERS if name in request.headers}
        body = await request.read() or None
        async with self._session.request(request.method, url, headers=headers, data=body) as answer:
            response = web.StreamResponse(
                status=answer.status, headers={"Content-Type": answer.content_type}
            )
            with suppress(aiohttp.ClientError, ConnectionError):
                await response.prepare(request)
                async for chunk in answer.content.iter_any():
                    if self.failing:
                        break
                    await response.write(chunk)
            return response
