"""The HTTPS server in front of kopf's admission. kopf's own takes a certificate only as a file."""

import ssl
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any
from weakref import WeakKeyDictionary

from aiohttp import web

# The API server keeps using a connection to a Pod that has left the Service, and does not repeat a
# request that the Pod's end cuts off. So an answer closes a connection of this age, and the next
# one goes to a Pod that stays. It must be well under the Pod's preStop pause.
CONNECTION_SECONDS = 2
_SHUTDOWN_SECONDS = 5  # for the answers under way; aiohttp reads no more of a half-sent request


@asynccontextmanager
async def serving(
    review: Callable[..., Awaitable[Any]], address: str, port: int, tls: ssl.SSLContext
) -> AsyncIterator[None]:
    """Serve the webhooks over HTTPS, each at the path of its name."""
    opened: WeakKeyDictionary[object, float] = WeakKeyDictionary()  # by a connection's task

    async def answer(request: web.Request) -> web.Response:
        try:
            body = await request.json()
            response = web.json_response(await review(body, webhook=request.match_info["name"]))
        except Exception:  # a handler's own errors never get here, and the text may hold a password
            raise web.HTTPBadRequest(text="not an AdmissionReview of ours") from None
        now = time.monotonic()
        if now - opened.setdefault(request.task, now) > CONNECTION_SECONDS:
            response.force_close()
        return response

    app = web.Application()
    app.router.add_post("/{name}", answer)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=_SHUTDOWN_SECONDS)
    await runner.setup()
    try:
        await web.TCPSite(runner, address or None, port, ssl_context=tls, reuse_port=True).start()
        yield
    finally:
        await runner.cleanup()
