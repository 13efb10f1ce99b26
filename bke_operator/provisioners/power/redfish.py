"""A BMC that speaks Redfish. It switches a system off only if that is the host's machine."""

import asyncio
import json
from collections.abc import Sequence
from contextlib import suppress
from http import HTTPStatus

from pydantic import BaseModel, Field, ValidationError
from yarl import URL

from bke_operator.api.errors import Failure
from bke_operator.api.states import Reason
from bke_operator.provisioners.endpoint import Answer, Endpoint, Unanswered
from bke_operator.provisioners.power import identity

BUSY_SECONDS, CHANGE_SECONDS, SHUTDOWN_SECONDS = 30, 60, 180
_POLL_SECONDS = 1
_MAX_MEMBERS = 64
_SYSTEMS = "/redfish/v1/Systems"


class _Link(BaseModel):
    path: str = Field("", alias="@odata.id")


class _Reset(BaseModel):
    target: str = ""
    kinds: list[str] = Field([], alias="ResetType@Redfish.AllowableValues")


class _Actions(BaseModel):
    reset: _Reset = Field(_Reset.model_validate({}), alias="#ComputerSystem.Reset")


class _Resource(BaseModel):
    """What we read of a collection, a system or a network card."""

    members: list[_Link] = Field([], alias="Members")
    uuid: str | None = Field(None, alias="UUID")
    state: str | None = Field(None, alias="PowerState")
    cards: _Link | None = Field(None, alias="EthernetInterfaces")
    actions: _Actions = Field(_Actions.model_validate({}), alias="Actions")
    mac: str | None = Field(None, alias="MACAddress")


class RedfishBmc:
    """A BMC that speaks Redfish.

    `machine` has the ids that the host has told. Without any, it can only be switched on.
    """

    def __init__(self, url: str, endpoint: Endpoint, machine: Sequence[str]) -> None:
        self._url, self._endpoint, self._machine = URL(url), endpoint, set(machine)
        self._path = ""

    async def is_off(self) -> bool:
        self._require_identity()
        return (await self._system()).state == "Off"

    async def switch(self, *, on: bool, gently: bool = False) -> None:
        if not on:
            self._require_identity()
        wanted = "On" if on else "Off"
        if gently:
            with suppress(Failure):  # if it is not off then, it is forced
                await self._reset(("GracefulShutdown",), wanted, SHUTDOWN_SECONDS)
        await self._reset(("On", "ForceOn") if on else ("ForceOff",), wanted, CHANGE_SECONDS)

    async def _reset(self, kinds: Sequence[str], wanted: str, seconds: int) -> None:
        system = await self._system()
        if system.state == wanted:
            return
        action = system.actions.reset
        if not (kind := next((each for each in kinds if each in (action.kinds or kinds)), None)):
            raise self._failure(f"offers no reset of the type {kinds[0]}. Update its firmware")
        target = self._at(action.target or f"{self._path.rstrip('/')}/Actions/ComputerSystem.Reset")
        body = json.dumps({"ResetType": kind})
        answer = await self._ask("POST", target, body, "application/json")
        # With these two, vendors say that it is so already, or on its way. The state will tell.
        unclear = (HTTPStatus.BAD_REQUEST, HTTPStatus.CONFLICT)
        if answer.status >= HTTPStatus.MULTIPLE_CHOICES and answer.status not in unclear:
            raise self._endpoint.refusal(target, answer, "its user's rights")
        seen = "It has not answered since."
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while True:
                    try:
                        if (await self._system()).state == wanted:
                            return
                        seen = f"The host is not {wanted}."
                    except Failure as failure:  # a BMC is busy while it switches
                        seen = str(failure)
                    await asyncio.sleep(_POLL_SECONDS)
        raise self._failure(
            f"answered {answer.status} to {kind} {seconds} s ago. {seen.rstrip('.')}"
        )

    async def _system(self) -> _Resource:
        if self._path:
            return await self._get(self._path)
        paths = [self._url.path]
        if not paths[0].rstrip("/").startswith(f"{_SYSTEMS}/"):
            paths = [each.path for each in (await self._get(_SYSTEMS)).members[:_MAX_MEMBERS]]
        if not self._machine and len(paths) != 1:
            raise self._failure(f"has {len(paths)} systems. Put the host's own into its URL")
        for path in paths:
            system = await self._get(path)
            if not self._machine or await self._is_ours(system):
                self._path = path
                return system
        raise self._failure(
            "belongs to another machine: none of its systems has this host's UUID or one of its "
            "MAC addresses. Correct power.redfish.url"
        )

    async def _is_ours(self, system: _Resource) -> bool:
        if self._machine.intersection(identity(system.uuid or "")):
            return True
        cards = (await self._get(system.cards.path)).members if system.cards else []
        for card in cards[:_MAX_MEMBERS]:
            if self._machine.intersection(identity("", [(await self._get(card.path)).mac or ""])):
                return True
        return False

    async def _get(self, path: str) -> _Resource:
        answer = await self._ask("GET", self._at(path))
        if answer.location and answer.status != HTTPStatus.OK:  # as to the path with a slash
            answer = await self._ask("GET", self._at(answer.location))
        if answer.status != HTTPStatus.OK:
            raise self._endpoint.refusal(str(self._url), answer, "power.redfish.url")
        try:
            return _Resource.model_validate_json(answer.body)
        except ValidationError:
            raise self._failure("does not answer in Redfish. Check power.redfish.url") from None

    async def _ask(self, method: str, url: str, body: str = "", content_type: str = "") -> Answer:
        """Send a request, and again while the BMC is busy or silent.

        A second reset of one type does no harm.
        """
        clock = asyncio.get_running_loop().time
        deadline = clock() + BUSY_SECONDS
        while clock() < deadline:
            with suppress(Unanswered):
                if not _is_busy(
                    answer := await self._endpoint.ask(method, url, body, content_type)
                ):
                    return answer
            await asyncio.sleep(_POLL_SECONDS)
        return await self._endpoint.ask(method, url, body, content_type)

    def _at(self, link: str) -> str:
        """Return the URL of a link's path on this BMC.

        Whatever a link says, the login goes only to this BMC.
        """
        try:
            return str(self._url.with_path(URL(link).path))
        except ValueError:
            raise self._failure("has given a malformed link") from None

    def _require_identity(self) -> None:
        if not self._machine:
            raise self._failure(
                "cannot be told from another machine's, since the host has not been seen well "
                "with a UUID or a MAC address"
            )

    def _failure(self, problem: str) -> Failure:
        return Failure(Reason.POWER_FAILED, f"The BMC at {self._url.host} {problem}.")


def _is_busy(answer: Answer) -> bool:
    """Tell whether an answer means that the BMC is busy.

    That is a server's error, or what iDRAC and iLO say just after another operation.
    """
    is_not_ready = any(w in answer.body for w in (b"SYS518", b"InvalidOperationForSystemState"))
    is_refused = answer.status >= HTTPStatus.BAD_REQUEST
    return answer.status >= HTTPStatus.INTERNAL_SERVER_ERROR or (is_refused and is_not_ready)
