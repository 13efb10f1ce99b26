"""JSON over HTTPS to the API servers of one cluster.

Objects stay plain dictionaries: the generated client's models cost more CPU than the calls do.
"""

import asyncio
import logging
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any, Protocol, Self

import aiohttp
import orjson

from bke_operator import __version__
from bke_operator.api import names
from bke_operator.api.base import Key, Object, key_of
from bke_operator.api.errors import Error
from bke_operator.kube.resources import Resource, resource_of

log = logging.getLogger(__name__)

REQUEST_SECONDS = 20
WATCH_SECONDS = 30  # the server ends a watch after this long, so a hung one is noticed soon
MAX_ANSWER = 64 << 20  # bytes of one answer, or one event of a watch
MAX_LIST = 256 << 20  # bytes of a list that is held as a whole
MAX_PAGES = 400
_BUSY_PAUSES = (0.5, 1, 2, 4)
_ANY_SERVER = "kubernetes"  # a name in the certificate of each
_TRIAL_SECONDS = 3
_NEVER_SENT = aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError
_METADATA_ONLY = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"


class ApiError(Error):
    """The API server refused a request or, with status 0, did not answer."""

    def __init__(self, status: int, message: str, details: Object | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.details = details or {}


class NotFound(ApiError):
    pass


class Conflict(ApiError):
    """The object exists already, or is no longer the one that the request was made for."""


class Source(Protocol):
    """What reads objects by their names, as a `Client` does."""

    async def get(self, resource: Resource, key: Key) -> Object | None: ...


async def _anonymous() -> str:
    return ""


@dataclass(frozen=True)
class Connection:
    """Where an API server is, and how to prove who we are to it."""

    server: str
    tls: ssl.SSLContext
    authorization: Callable[[], Awaitable[str]] = field(default=_anonymous, repr=False)
    tls_server_name: str | None = None
    proxy: str | None = None
    namespace: str = ""  # the kubeconfig context's, if it has one


def session_for(connection: Connection) -> aiohttp.ClientSession:
    async def authorize(
        request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        if authorization := await connection.authorization():
            request.headers["Authorization"] = authorization
        request.server_hostname = request.server_hostname or connection.tls_server_name
        return await send(request)

    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(ssl=connection.tls, limit=0),
        headers={"User-Agent": f"{names.OPERATOR}/{__version__}", "Accept-Encoding": ""},
        cookie_jar=aiohttp.DummyCookieJar(),
        proxy=connection.proxy,
        middlewares=[authorize],
    )


class Client:
    alternatives: tuple[str, ...] = ()
    """The `address:port` of each server to turn to when the present one stops answering."""

    def __init__(self, connection: Connection, concurrency: int = 32) -> None:
        self.connection = connection
        self._slots = asyncio.Semaphore(concurrency)  # waiting for one does not count as time out
        self._session = session_for(connection)
        self._server, self._choosing = connection.server, asyncio.Lock()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._session.close()

    async def fail_over(self) -> None:
        """Turn to whichever server is the first to say that it is ready, if there is a choice."""
        servers = {self.connection.server, *(f"https://{each}" for each in self.alternatives)}
        if len(servers) == 1:
            return
        is_under_way = self._choosing.locked()
        async with self._choosing:
            trials = [] if is_under_way else [asyncio.create_task(self._try(s)) for s in servers]
            try:
                for trial in asyncio.as_completed(trials):
                    if server := await trial:
                        if server != self._server:
                            log.warning("%s does not answer; turning to %s", self._server, server)
                        self._server = server
                        return
            finally:
                for task in trials:
                    task.cancel()

    async def _try(self, server: str) -> str:
        try:
            async with self._session.get(
                f"{server}/readyz",
                timeout=aiohttp.ClientTimeout(total=_TRIAL_SECONDS),
                allow_redirects=False,
                server_hostname=self._name_of(server),
            ) as response:
                return server if response.status == 200 else ""
        except (aiohttp.ClientError, TimeoutError):
            return ""

    def _name_of(self, server: str) -> str | None:
        return None if server == self.connection.server else _ANY_SERVER

    async def get(self, resource: Resource, key: Key) -> Object | None:
        """Read the live object. None means that it is absent, never that we could not ask."""
        try:
            return await self.request("GET", resource.path(*key))
        except NotFound:
            return None

    async def get_metadata(self, resource: Resource, key: Key) -> Object | None:
        """Read only an object's metadata, live, or return None if the object is absent."""
        try:
            found = await self.request("GET", resource.path(*key), Accept=_METADATA_ONLY)
        except NotFound:
            return None
        return dict(found["metadata"])

    async def pages(
        self, resource: Resource, namespace: str = "", **selectors: str
    ) -> AsyncIterator[Object]:
        """Yield a consistent list in pages, so that a long one is never in memory as a whole."""
        params = {"limit": "500", **selectors}
        for _ in range(MAX_PAGES):
            page = await self.request("GET", resource.path(namespace), None, params)
            yield page
            if not (rest := page["metadata"].get("continue")):
                return
            params["continue"] = rest
        raise self._excess(f"{MAX_PAGES} pages of {resource.plural}")

    async def items(
        self, resource: Resource, namespace: str = "", **selectors: str
    ) -> list[Object]:
        """List all objects that match `labelSelector` and `fieldSelector`."""
        found: list[Object] = []
        size = 0
        async for page in self.pages(resource, namespace, **selectors):
            found += page["items"] or ()
            if (
                page["metadata"].get("continue")
                and (size := size + len(orjson.dumps(page))) > MAX_LIST
            ):
                raise self._excess(f"{MAX_LIST >> 20} MiB of {resource.plural}")
        return found

    async def items_if_allowed(
        self, resource: Resource, namespace: str = ""
    ) -> list[Object] | None:
        """List as `items` does, or return None if our account may not."""
        try:
            return await self.items(resource, namespace)
        except ApiError as error:
            if error.status != 403:
                raise
            return None

    async def create(self, obj: Object, **params: str) -> Object:
        path = resource_of(obj).path(obj["metadata"].get("namespace", ""))
        return await self.request("POST", path, obj, params)

    async def replace(self, resource: Resource, obj: Object, subresource: str = "") -> Object:
        """Replace an object, or raise Conflict unless its resourceVersion is still current."""
        typed = {"apiVersion": resource.api_version, "kind": resource.kind, **obj}
        return await self.request("PUT", resource.path(*key_of(obj), subresource), typed)

    async def patch(
        self,
        resource: Resource,
        key: Key,
        patch: Object | list[Object],
        subresource: str = "",
        *,
        strategic: bool = False,
    ) -> Object:
        """Send a merge patch, or for a list a JSON patch.

        A uid or resourceVersion in it has to match the object's.
        """
        kind = "json" if isinstance(patch, list) else "strategic-merge" if strategic else "merge"
        headers = {"Content-Type": f"application/{kind}-patch+json"}
        return await self.request("PATCH", resource.path(*key, subresource), patch, None, **headers)

    async def apply(self, obj: Object, *, dry_run: bool = False) -> Object:
        """Create or change an object by server-side apply."""
        params = {"fieldManager": names.OPERATOR, "force": "true"}
        params |= {"dryRun": "All"} if dry_run else {}
        headers = {"Content-Type": "application/apply-patch+yaml"}
        path = resource_of(obj).path(*key_of(obj))
        return await self.request("PATCH", path, obj, params, **headers)

    async def delete(
        self, resource: Resource, key: Key, *, grace: int | None = None, **preconditions: str
    ) -> None:
        """Delete an object if it exists. A `uid` or `resourceVersion` must match."""
        options = {"preconditions": preconditions or None, "gracePeriodSeconds": grace}
        try:
            await self.request("DELETE", resource.path(*key), options)
        except NotFound:
            return

    async def watch(
        self, resource: Resource, since: str, namespace: str = "", **selectors: str
    ) -> AsyncIterator[Object]:
        """Yield the events after the resourceVersion `since`, until the server ends the stream."""
        params = {"watch": "true", "allowWatchBookmarks": "true", "resourceVersion": since}
        params |= {"timeoutSeconds": str(WATCH_SECONDS), **selectors}
        path = resource.path(namespace)
        async with self._open("GET", path, None, params, {}, WATCH_SECONDS + 10) as response:
            rest = bytearray()
            async for chunk in response.content.iter_any():
                rest += chunk
                if len(rest) > MAX_ANSWER:
                    raise self._excess(f"{MAX_ANSWER >> 20} MiB in one event")
                if b"\n" not in chunk:
                    continue
                *lines, rest = rest.split(b"\n")
                for event in map(orjson.loads, lines):
                    if event["type"] == "ERROR":
                        raise _refusal(event["object"]["code"], event["object"])
                    yield event

    async def request(
        self,
        method: str,
        path: str,
        body: object = None,
        params: dict[str, str] | None = None,
        /,
        **headers: str,
    ) -> Object:
        """Send a request, and again to another server if that is safe and this one is gone.

        A 429 is waited out for a while; but for an eviction it is the answer of a budget.
        """
        pauses = iter(() if path.endswith("/eviction") else _BUSY_PAUSES)
        tried = set()
        while True:
            tried.add(self._server)
            try:
                async with (
                    self._slots,
                    self._open(method, path, body, params, headers, REQUEST_SECONDS) as response,
                ):
                    answer: Object = orjson.loads(await self._read(response))
                    return answer
            except ApiError as error:
                is_safe = method == "GET" or isinstance(error.__cause__, _NEVER_SENT)
                if not error.status and is_safe and self._server not in tried:
                    continue
                if error.status != 429 or not (pause := next(pauses, None)):
                    raise
            await asyncio.sleep(pause)

    async def text(self, path: str) -> str:
        """Read an endpoint that does not speak JSON, such as `/metrics`."""
        async with self._open("GET", path, None, None, {}, REQUEST_SECONDS) as response:
            return (await self._read(response)).decode(errors="replace")

    async def _read(self, response: aiohttp.ClientResponse) -> bytearray:
        body = bytearray()
        async for chunk in response.content.iter_any():
            body += chunk
            if len(body) > MAX_ANSWER:
                raise self._excess(f"{MAX_ANSWER >> 20} MiB in one answer")
        return body

    def _excess(self, what: str) -> ApiError:
        return ApiError(0, f"the API server at {self.connection.server} sends over {what}")

    @asynccontextmanager
    async def _open(
        self,
        method: str,
        path: str,
        body: object,
        params: dict[str, str] | None,
        headers: dict[str, str],
        seconds: float,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        server = self._server
        headers = {"Content-Type": "application/json", **headers}
        try:
            async with self._session.request(
                method,
                server + path,
                params=params,
                data=None if body is None else orjson.dumps(body),
                headers=headers,
                timeout=aiohttp.ClientTimeout(total=seconds, sock_connect=5),
                allow_redirects=False,
                server_hostname=self._name_of(server),
            ) as response:
                log.debug("%s %s: %d", method, path, response.status)  # never the body
                if response.status >= 300:
                    status = _status(await self._read(response), response.reason)
                    raise _refusal(response.status, status)
                yield response
        except (aiohttp.ClientError, TimeoutError, orjson.JSONDecodeError) as error:
            if server == self._server:
                await self.fail_over()
            cause = str(error) or "timed out"
            raise ApiError(0, f"the API server at {server} does not answer: {cause}") from error


def _status(body: bytearray, fallback: str | None) -> Any:
    try:
        status = orjson.loads(body)
    except orjson.JSONDecodeError:
        status = None
    return status if isinstance(status, dict) else {"message": fallback}


def _refusal(code: int, status: Object) -> ApiError:
    kind = {404: NotFound, 409: Conflict}.get(code, ApiError)
    message = str(status.get("message") or f"HTTP status {code}")[:65536]
    return kind(code, message, status.get("details"))
