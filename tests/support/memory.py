"""An API server in memory, on a clock that jumps: for what needs thousands of runs, or minutes.

It knows only what the controllers rely on: versions, merge patches, finalizers, evictions
and watches.
"""

import asyncio
import random
import selectors
from collections import defaultdict
from collections.abc import Callable, Coroutine
from datetime import UTC, datetime, timedelta

import orjson

from bke_operator.api.base import Key, Object, key_of
from bke_operator.kube.client import ApiError, Client, Conflict, Connection, NotFound
from bke_operator.kube.resources import Resource, resource_of

EPOCH = datetime(2030, 1, 1, tzinfo=UTC)


class _JumpingLoop(asyncio.SelectorEventLoop):
    def __init__(self) -> None:
        self.seconds, loop = 0.0, self

        class Selector(selectors.SelectSelector):
            def select(self, timeout=None):
                assert timeout is not None, "everything waits, and nothing is due"
                loop.seconds += timeout
                return []

        super().__init__(Selector())

    def time(self) -> float:
        return self.seconds


def simulate(main: Coroutine):
    with asyncio.Runner(loop_factory=_JumpingLoop) as runner:
        return runner.run(main)


def clock() -> float:
    return asyncio.get_running_loop().time()


def now() -> datetime:
    return EPOCH + timedelta(seconds=clock())


def merged(obj: Object, patch: Object) -> Object:
    result = dict(obj)
    for name, value in patch.items():
        if value is None:
            result.pop(name, None)
        else:
            result[name] = merged(obj.get(name, {}), value) if isinstance(value, dict) else value
    return result


class Server:
    """Stored objects are replaced and never changed, so readers can share them."""

    def __init__(self) -> None:
        self.objects: dict[tuple[str, Key], Object] = {}
        self.history: list[tuple[str, Object]] = []
        self.hooks: list[Callable[[str, Object | None, Object | None], None]] = []
        self.refusal: Callable[[str, str], ApiError | None] = lambda method, path: None
        self.before_eviction: Callable[[Object], None] = lambda pod: None
        self.admit: Callable[[Object], Object] = lambda applied: applied
        self._kinds: dict[str, dict[Key, Object]] = defaultdict(dict)
        self.objects_read = 0
        self.walled: set[str] = set()  # the Nodes to which it cannot connect
        self.written: dict[str, asyncio.Event] = {}

    def get(self, resource: Resource, name: str, namespace: str = "") -> Object | None:
        return self.objects.get((resource.plural, Key(namespace, name)))

    def all(self, plural: str) -> list[Object]:
        return [obj for _, obj in sorted(self._kinds[plural].items())]

    def add(self, obj: Object, plural: str = "") -> Object:
        assigned = {"uid": f"uid-{len(self.history)}", "generation": 1}
        assigned["creationTimestamp"] = f"{now():%FT%T}Z"
        obj = obj | {"metadata": assigned | obj["metadata"]}
        return self._put(plural or resource_of(obj).plural, key_of(obj), obj)

    def patch(self, plural: str, key: Key, patch: Object) -> Object:
        old = self.objects[plural, key]
        new = merged(old, patch)
        if new.get("spec") != old.get("spec"):
            new = merged(new, {"metadata": {"generation": old["metadata"]["generation"] + 1}})
        metadata = new["metadata"]
        gone = "deletionTimestamp" in metadata and not metadata.get("finalizers")
        return old if new == old else self._put(plural, key, new, gone)

    def delete(self, plural: str, key: Key, at_once: bool = False) -> Object:
        metadata = {"deletionTimestamp": f"{now():%FT%T}Z"}
        metadata |= {"finalizers": None} if at_once else {}
        return self.patch(plural, key, {"metadata": metadata})

    def answer(self, method: str, path: str, body, params: dict[str, str]) -> Object:
        if path == "/version":
            return {"gitVersion": "v1.34.3"}
        if path.rstrip("/") == "/apis/apps/v1":
            return {
                "resources": [{"name": "deployments", "kind": "Deployment", "namespaced": True}]
            }
        parts = path.split("/")[3 if path.startswith("/api/") else 4 :]
        namespace = parts[1] if parts[0] == "namespaces" and len(parts) > 2 else ""
        plural, name, *_ = [*parts[2 if namespace else 0 :], ""]
        if not name and method == "GET":
            items = [obj for obj in self.all(plural) if selects(obj, namespace, params)]
            self.objects_read += len(items)
            return {"metadata": {"resourceVersion": str(len(self.history))}, "items": items}
        if not name and method == "DELETE":
            for obj in [obj for obj in self.all(plural) if selects(obj, namespace, params)]:
                self.delete(plural, key_of(obj), at_once=True)
            return {}
        if not name and plural == "pods":
            body["status"] = {"phase": "Pending"}
        if not name and (prefix := body["metadata"].get("generateName")):
            body["metadata"]["name"] = f"{prefix}{len(self.history)}"
        key = Key(namespace, name or body["metadata"]["name"])
        old = self.objects.get((plural, key))
        if not name:
            if old:
                raise Conflict(409, "exists")
            return self.add(body)
        if not old and "fieldManager" in params:
            return self.add(self.admit(body))
        if not old:
            raise NotFound(404, f"{path} not found")
        if method == "GET":
            self.objects_read += 1
            return old
        if path.endswith("/scale"):
            return self.scale(key.name, *(each["value"] for each in body))
        if isinstance(body, list):
            return self._put(plural, key, old | {"status": body[-1]["value"]})
        if plural == "nodes" and path.endswith("/status"):  # a strategic merge of its conditions
            changed = {each["type"]: each for each in body["status"]["conditions"]}
            every = {each["type"]: each for each in old["status"].get("conditions", ())} | changed
            body = {"status": {"conditions": [c for c in every.values() if "$patch" not in c]}}
        fence = body.get("preconditions") or body.get("metadata", {})
        if any(fence.get(f, old["metadata"][f]) != old["metadata"][f] for f in _FENCES):
            raise Conflict(409, "changed")
        if method == "POST":  # the only POST to an object
            self.before_eviction(old)
        if "dryRun" in params:
            return {}
        if method in ("DELETE", "POST"):
            return self.delete(plural, key, at_once=body.get("gracePeriodSeconds") == 0)
        return self.patch(plural, key, body)

    def _put(self, plural: str, key: Key, obj: Object, gone: bool = False) -> Object:
        old = self.objects.get((plural, key))
        obj = merged(obj, {"metadata": {"resourceVersion": str(len(self.history) + 1)}})
        self.objects[plural, key] = self._kinds[plural][key] = obj
        if gone:
            del self.objects[plural, key], self._kinds[plural][key]
        self.history.append((plural, {"type": "DELETED" if gone else "MODIFIED", "object": obj}))
        if written := self.written.pop(plural, None):
            written.set()
        for hook in self.hooks:
            hook(plural, old, None if gone else obj)
        return obj


_FENCES = ("uid", "resourceVersion")


def selects(obj: Object, namespace: str, selectors: dict[str, str]) -> bool:
    field, _, value = selectors.get("fieldSelector", "").partition("=")
    part, _, name = field.partition(".")
    label, _, wanted = selectors.get("labelSelector", "").partition("=")
    labels = obj["metadata"].get("labels", {})
    return (
        namespace in ("", key_of(obj).namespace)
        and (not field or obj[part].get(name) == value)
        and (not label or (label in labels and wanted in ("", labels[label])))
    )


class MemoryClient(Client):
    """Each request and each event takes a while. A refusal may come after the write it is about."""

    def __init__(self, server: Server, dice: random.Random, lag: float = 0.05) -> None:
        self.connection = Connection("https://memory.invalid", None)
        self._server, self._dice, self._lag = server, dice, lag

    async def close(self) -> None:
        return

    async def request(self, method, path, body=None, params=None, /, **headers) -> Object:
        await asyncio.sleep(self._dice.uniform(0, 0.02))
        if refusal := self._server.refusal(method, path):
            raise refusal
        answer = self._server.answer(method, path, orjson.loads(orjson.dumps(body)), params or {})
        if method != "GET":
            await asyncio.sleep(self._dice.uniform(0, 0.02))
            if (refusal := self._server.refusal(method, path)) and not refusal.status:
                raise refusal
        return answer

    async def text(self, path: str) -> str:
        """Only a Pod's log and proxy are asked for, and a Pod of ours has no open port."""
        pod = await self.request("GET", path.removesuffix("/log").partition(":9/")[0])
        if pod["spec"]["nodeName"] in self._server.walled:
            raise ApiError(503, "error trying to reach service: dial tcp: no route to host")
        if "/proxy/" in path:
            raise ApiError(503, "error trying to reach service: dial tcp: connection refused")
        return ""

    async def watch(self, resource, since, namespace="", **selectors):
        server, position = self._server, int(since)
        while True:
            await asyncio.sleep(self._dice.uniform(0, self._lag))
            if refusal := server.refusal("WATCH", resource.plural):
                raise refusal
            for plural, event in server.history[position:]:
                position += 1
                if plural == resource.plural and selects(event["object"], namespace, selectors):
                    yield event
            await server.written.setdefault(resource.plural, asyncio.Event()).wait()
