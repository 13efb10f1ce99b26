"""A BMC is switched only if it is that of the host's machine, and is believed only by its state."""

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from bke_operator.api.errors import Failure
from bke_operator.provisioners.endpoint import Endpoint
from bke_operator.provisioners.power import identity, redfish

UUID, SWAPPED = "4c4c4544-0042-3010-8058-b4c04f4e3232", "44454c4c-4200-1030-8058-b4c04f4e3232"
SYSTEM = "/redfish/v1/Systems/System.Embedded.1"
MAC = "AA:00:00:00:00:01"


@pytest.fixture
async def bmc(monkeypatch):
    """It redirects to paths with a slash, and its links name another server."""
    monkeypatch.setattr(redfish, "CHANGE_SECONDS", 1)
    monkeypatch.setattr(redfish, "SHUTDOWN_SECONDS", 0.5)
    monkeypatch.setattr(redfish, "_POLL_SECONDS", 0.01)
    action = {"#ComputerSystem.Reset": {"target": "http://elsewhere.invalid/reset"}}
    system = {"UUID": UUID, "PowerState": "On", "Actions": action}
    pages = {
        "/redfish/v1/Systems/": {"Members": [{"@odata.id": SYSTEM}]},
        SYSTEM: system,
        "/cards": {"Members": [{"@odata.id": "/cards/1"}]},
        "/cards/1": {"MACAddress": MAC},
    }
    system["EthernetInterfaces"] = {"@odata.id": "/cards"}

    async def answer(request):
        if request.method == server.troubled and server.troubles:
            if not (trouble := server.troubles.pop()):
                request.transport.abort()
            return web.Response(status=400 if trouble != "503" else 503, text=trouble)
        if request.method == "POST":
            server.resets.append(kind := (await request.json())["ResetType"])
            if kind in server.obeys:
                system["PowerState"] = "On" if kind == "On" else "Off"
            return web.Response(status=server.status)
        if server.resets and server.busy:
            server.busy -= 1
            return web.Response(status=503)
        if request.path not in pages:
            return web.Response(status=308, headers={"Location": f"{request.path}/"})
        return web.json_response(pages[request.path])

    server = RawTestServer(answer)
    server.resets, server.obeys, server.status = [], ("On", "ForceOff"), 204
    server.busy, server.troubled, server.troubles = 0, "", []
    await server.start_server()
    server.of = lambda *ids: redfish.RedfishBmc(str(server.make_url("")), Endpoint({}, False), ids)
    yield server
    await server.close()


@pytest.mark.parametrize("ids", [identity(UUID), identity(SWAPPED), identity("", [MAC.lower()])])
async def test_its_own_system_is_found_and_switched(bmc, ids):
    own, bmc.busy = bmc.of(*ids), 1
    await own.switch(on=False)
    await own.switch(on=False)
    assert await own.is_off()
    await own.switch(on=True)
    assert bmc.resets == ["ForceOff", "On"] and not await own.is_off()


@pytest.mark.parametrize(
    ("ids", "said"),
    [(identity(UUID.replace("32", "33"), ["aa:00:00:00:00:02"]), "another machine"), ((), "UUID")],
)
async def test_what_is_not_provably_its_own_is_not_switched_off(bmc, ids, said):
    with pytest.raises(Failure, match=said):
        await bmc.of(*ids).switch(on=False)
    assert not bmc.resets


@pytest.mark.parametrize("status", [204, 400, 409])
async def test_only_the_state_counts_whatever_the_answer(bmc, status):
    bmc.status, bmc.obeys = status, ()
    with pytest.raises(Failure, match=f"answered {status} to ForceOff .* The host is not Off"):
        await bmc.of(*identity(UUID)).switch(on=False)
    bmc.obeys = ("ForceOff",)
    await bmc.of(*identity(UUID)).switch(on=False, gently=True)
    assert bmc.resets[1:] == ["GracefulShutdown", "ForceOff"]


@pytest.mark.parametrize("uuid", ["", "0" * 32, "03000200-0400-0500-0006-000700080009", "Not Set"])
def test_an_id_that_many_machines_share_proves_nothing(uuid):
    assert identity(uuid, ["00:00:00:00:00:00"]) == ()


@pytest.mark.parametrize("method", ["GET", "POST"])
async def test_a_bmc_that_is_busy_or_drops_the_connection_is_asked_again(bmc, method):
    bmc.troubled = method
    bmc.troubles = ["", "503", "IDRAC.2.8.SYS518", "iLO.2.15.InvalidOperationForSystemState"] * 2
    await bmc.of(*identity(UUID)).switch(on=False)
    assert bmc.resets == ["ForceOff"] and not bmc.troubles
