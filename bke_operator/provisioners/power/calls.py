"""Switching a host on or off, by the HTTP call that its pool names."""

from collections.abc import Mapping
from http import HTTPStatus

from bke_operator.api.errors import Failure
from bke_operator.api.power import Call, Power
from bke_operator.api.states import Reason
from bke_operator.provisioners.endpoint import Endpoint


async def switch(power: Power, call: Call, ip: str, secret: Mapping[str, str]) -> None:
    url, body = power.filled_in(call.url, ip), power.filled_in(call.body, ip)
    if "{id}" in url + body:
        raise Failure(Reason.POWER_FAILED, f"The pool's power.ids lack {ip}. Add it.")
    endpoint = Endpoint(secret, power.insecure_skip_verify)
    answer = await endpoint.ask(call.method, url, body, call.content_type)
    # If the host is in that state already, Redfish answers 409, and HPE's iLO this.
    is_so = answer.status == HTTPStatus.CONFLICT or b"InvalidOperationForSystemState" in answer.body
    if answer.status >= HTTPStatus.MULTIPLE_CHOICES and not is_so:
        raise endpoint.refusal(url, answer, "its URL, method and body")
