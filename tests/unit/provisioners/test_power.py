"""The calls that switch a host."""

import ssl
from datetime import timedelta

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from bke_operator.api.errors import Failure
from bke_operator.api.power import Call, Power
from bke_operator.kube.login import load_key_pair
from bke_operator.management.pairs import Pair
from bke_operator.provisioners.power.calls import switch

PAIR = Pair.issue(frozenset({"127.0.0.1"}), timedelta(days=1))
SECRET = {"username": "adm", "password": "pä:ss", "ca.crt": PAIR.public.decode()}


@pytest.fixture
async def endpoint():
    """It answers with the status that a request's path names."""

    async def answer(request):
        heard.append((request.method, request.headers.get("Authorization"), await request.text()))
        return web.Response(
            status=int(request.path[1:]), headers={"Location": "/200"}, text="pä:ss"
        )

    async def call(status, secret=SECRET, name="127.0.0.1", **power):
        wanted = Call(url=f"https://{name}:{server.port}/{status}", method="PUT", body="{ip}")
        await switch(Power(**power), wanted, "10.0.0.1", secret)
        return heard

    heard, tls, server = [], ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), RawTestServer(answer)
    load_key_pair(tls, PAIR.pem)
    await server.start_server(ssl=tls)
    yield call
    await server.close()


@pytest.mark.parametrize("status", [200, 202, 409])
async def test_a_call_carries_the_login(endpoint, status):
    assert await endpoint(status) == [("PUT", "Basic YWRtOnDDpDpzcw==", "10.0.0.1")]


@pytest.mark.parametrize("status", [307, 401, 500])
async def test_a_failure_gives_the_status_and_nothing_of_the_answer(endpoint, status):
    with pytest.raises(Failure, match=f"at 127.0.0.1 answers {status}") as caught:
        await endpoint(status)
    assert "pä" not in str(caught.value)


async def test_an_unknown_certificate_gets_no_login_unless_the_pool_says_so(endpoint):
    with pytest.raises(Failure, match="certificate that is not trusted"):
        await endpoint(200, {"token": "t"})
    assert len(await endpoint(200, {"token": "t"}, insecure_skip_verify=True)) == 1


@pytest.mark.parametrize("wrong", [{"token": "a\r\nX-Other: b"}, {"ca.crt": "nonsense"}])
async def test_a_malformed_secret_is_named_and_not_sent(endpoint, wrong):
    with pytest.raises(Failure, match="malformed"):
        await endpoint(200, SECRET | wrong)


async def test_a_certificate_that_names_another_address_is_trusted_only_as_itself(endpoint):
    other = Pair.issue(frozenset({"localhost"}), timedelta(days=1)).public.decode()
    with pytest.raises(Failure, match="has not signed for that address"):
        await endpoint(200, SECRET | {"ca.crt": other}, name="localhost")
    assert len(await endpoint(200, name="localhost")) == 1
