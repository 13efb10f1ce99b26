"""Asking a rollout's gates. One that cannot be evaluated is as closed as one that does not hold."""

import asyncio
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache

import aiohttp
import orjson
from yarl import URL

from bke_operator.api.base import Key, Object, key_of
from bke_operator.api.staging import Gate, Prometheus
from bke_operator.api.wording import listed
from bke_operator.kube.client import ApiError, Client
from bke_operator.kube.resources import SERVICES, Resource

_SECONDS = 10
_MAX_ANSWER = 1 << 20


async def first_closed(client: Client, gates: Sequence[Gate]) -> str:
    """Ask the gates, and say why the first closed one holds the rollout, with the way out."""

    async def ask(number: int, gate: Gate) -> str:
        try:
            async with asyncio.timeout(_SECONDS):
                query = gate.prometheus
                found = await (_query(client, query) if query else _judge(client, gate))
            said = found and f"does not hold: {found}"
        except TimeoutError:
            said = f"cannot be evaluated: no answer within {_SECONDS} s"
        except (ValueError, ApiError, aiohttp.ClientError) as error:
            said = f"cannot be evaluated: {error}"
        way_out = "Mend that, or change the gate."
        return said and f"spec.rollout.gates[{number}] {said[:600].rstrip('.')}. {way_out}"

    answers = await asyncio.gather(*(ask(number, gate) for number, gate in enumerate(gates)))
    return next(filter(None, answers), "")


@lru_cache(maxsize=64)
def predicate(expression: str) -> Callable[[Object], bool]:
    """Compile a CEL expression into a function that tells whether it holds of an object.

    Both this and that function raise ValueError.
    """
    from cel_expr_python import cel as library  # large, and few clusters have a gate

    from bke_operator.kube import cel

    kinds = library.Type
    environment = library.NewEnv(variables={"self": kinds.Map(kinds.STRING, kinds.DYN)})
    program = cel.compiled(environment, expression)
    if program.return_type() not in (kinds.BOOL, kinds.DYN):
        raise ValueError("it gives neither true nor false")

    def holds(obj: Object) -> bool:
        if not isinstance(
            found := cel.value_of(program, environment.Activation({"self": obj})), bool
        ):
            raise ValueError("it gives neither true nor false")
        return found

    return holds


async def _judge(client: Client, gate: Gate) -> str:
    holds = predicate(gate.expression)
    try:
        objects = await _read(client, gate)
    except ApiError as error:
        if error.status != 403:
            raise
        verb = "get" if gate.name else "list"
        raise ValueError(f"{error}. Give that account the right to {verb} it") from None
    if not objects:
        raise ValueError(f"there is no {gate.kind} {Key(gate.namespace, gate.name)}".rstrip("/ "))
    failing = next((each for each in objects if not holds(each)), None)
    return f"`{gate.expression[:200]}` is false of {gate.kind} {key_of(failing)}" if failing else ""


async def _read(client: Client, gate: Gate) -> list[Object]:
    served = await client.request("GET", Resource(gate.api_version, "", "").path())
    kinds = (each for each in served["resources"] if "/" not in each["name"])
    if not (found := next((each for each in kinds if each["kind"] == gate.kind), None)):
        raise ValueError(f"{gate.api_version} has no kind {gate.kind}")
    resource = Resource(gate.api_version, gate.kind, found["name"])
    namespace = gate.namespace if found["namespaced"] else ""
    if not gate.name:
        return await client.items(resource, namespace)
    if found["namespaced"] and not namespace:
        raise ValueError(f"a {gate.kind} has a namespace, and the gate names none")
    return list(filter(None, [await client.get(resource, Key(namespace, gate.name))]))


async def _query(client: Client, prometheus: Prometheus) -> str:
    match await _ask(client, prometheus, "query", query=prometheus.query):
        case {"resultType": "vector" | "matrix", "result": [*found]}:
            if found:
                return f"the query gives {listed(set(map(_series, found)))}"
        case _:
            raise ValueError("the query gives a single value, which is never empty; select series")
    for name in _metrics_in(prometheus.query):  # a misspelt one would give nothing for ever
        if not await _ask(client, prometheus, "label/__name__/values", **{"match[]": name}):
            raise ValueError(
                f"Prometheus knows no metric {name}. If that is spelt right, and has series only "
                f'in times of trouble, write it as {{__name__="{name}"}}'
            )
    return ""


def _metrics_in(query: str) -> list[str]:
    """Name the metrics that a query selects, but for those of alerts, which come and go."""
    import promql_parser

    found = set()

    def note(part: promql_parser.Expr) -> None:
        selector = getattr(part, "vector_selector", part)
        if isinstance(selector, promql_parser.VectorSelector) and selector.name:
            found.add(selector.name)

    with suppress(ValueError):  # the server has accepted it, and may speak a dialect
        promql_parser.walk(promql_parser.parse(query), note)
    return sorted(found - {"ALERTS", "ALERTS_FOR_STATE"})


async def _ask(client: Client, prometheus: Prometheus, path: str, **query: str) -> object:
    """Return the data of an answer. Only an error of Prometheus' own is repeated."""
    url = URL(f"{prometheus.url.rstrip('/')}/api/v1/{path}").with_query(query)
    place, name = await _located(client, url), url.host if url.scheme == "https" else None
    async with (
        aiohttp.ClientSession() as session,
        session.get(place, server_hostname=name, allow_redirects=False) as response,
    ):
        body = bytearray()
        async for chunk in response.content.iter_any():
            if len(body := body + chunk) > _MAX_ANSWER:
                raise ValueError("the answer has over 1 MiB; narrow the query")
    try:
        answer = orjson.loads(body)
    except orjson.JSONDecodeError:
        answer = None
    match answer:
        case {"status": "success"}:
            return answer.get("data")
        case {"status": "error", "errorType": str(), "error": str(cause)}:
            raise ValueError(f"Prometheus says: {cause}")
    raise ValueError(
        f"{prometheus.url} answers with HTTP {response.status}, and not as Prometheus does"
    )


async def _located(client: Client, url: URL) -> URL:
    """Return a URL with a Service's address in place of its name, if it names one.

    The operator's Pods do not use the cluster's DNS.
    """
    if named := re.fullmatch(r"([-\w]+)\.([-\w]+)(\.svc(\..+)?)?", url.host or ""):
        with suppress(ApiError):
            service = await client.get(SERVICES, Key(named[2], named[1])) or {}
            if (address := service.get("spec", {}).get("clusterIP", "None")) != "None":
                return url.with_host(address)
    return url


def _series(found: object) -> str:
    match found:
        case {"metric": {"alertname": str(name)} | {"__name__": str(name)}}:
            return name[:100]
    return "a series"
