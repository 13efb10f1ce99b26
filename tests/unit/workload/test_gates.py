"""Where a Prometheus gate sends its query, and what it repeats of the answer."""

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Server

from bke_operator.api.base import Key
from bke_operator.api.staging import Gate, Prometheus
from bke_operator.workload import gates


class Cluster:
    async def get(self, _, key):
        assert key == Key("monitoring", "prometheus")
        return {"spec": {"clusterIP": "127.0.0.1"}}


async def closed(answer, host="127.0.0.1"):
    async def serve(_):
        return answer

    app = web.Application()
    app.router.add_get("/api/v1/query", serve)
    async with Server(app) as server:
        gate = Gate(prometheus=Prometheus(url=f"http://{host}:{server.port}/", query="ALERTS"))
        return await gates.first_closed(Cluster(), [gate])


@pytest.mark.parametrize("ending", ["", ".svc", ".svc.cluster.local"])
async def test_a_service_is_found_without_the_clusters_dns(ending):
    empty = {"status": "success", "data": {"resultType": "vector", "result": []}}
    assert await closed(web.json_response(empty), f"prometheus.monitoring{ending}") == ""


@pytest.mark.parametrize("text", ["c4n4ry", '{"error": "c4n4ry"}', "c4n4ry" * 200_000], ids=len)
async def test_the_words_of_another_server_close_the_gate_and_are_not_repeated(text):
    said = await closed(web.Response(text=text))
    assert "cannot be evaluated" in said and "c4n4ry" not in said
