"""What a hook or a profile's script is told of its worker, and the hooks that are HTTP requests."""

from collections.abc import Mapping
from http import HTTPStatus

from yarl import URL

from bke_operator.api.errors import NotYet
from bke_operator.api.hooks import PLACEHOLDER, Hook
from bke_operator.api.node import BKENode
from bke_operator.api.states import Reason
from bke_operator.api.target import is_loopback
from bke_operator.provisioners.endpoint import Endpoint, Unanswered

_NOT_YET = (202, 409, 423, 425, 429, 503)


def environment(node: BKENode) -> dict[str, str]:
    """Return the variables that need no host. A request's placeholders have the same values."""
    disruption = node.record.disruption
    at_rest = "Remove" if node.deleting else "" if node.record.joined else "Join"
    return {
        "BKE_NAME": node.key.name,
        "BKE_NODE_NAME": node.node_name,
        "BKE_NODE_IP": node.spec.ip,
        "BKE_NAMESPACE": node.key.namespace,
        "BKE_CLUSTER": node.cluster_key.name,
        "BKE_OPERATION": disruption.purpose if disruption else at_rest,
    }


def filled_in(text: str, node: BKENode) -> str:
    """Replace the placeholders. Each value is a name or an address, so it needs no quoting."""
    values, spelt = environment(node), {"node": "NODE_NAME", "ip": "NODE_IP"}
    return PLACEHOLDER.sub(lambda m: values[f"BKE_{spelt.get(m[1], m[1].upper())}"], text)


def stays_local(hook: Hook, node: BKENode) -> bool:
    return bool(hook.http and is_loopback(URL(filled_in(hook.http.url, node)).host or ""))


async def call(hook: Hook, node: BKENode, secret: Mapping[str, str]) -> None:
    """Send a hook's request. Raise NotYet if it is to be sent again, and otherwise Failure."""
    given = hook.http
    assert given
    url, body = filled_in(given.url, node), filled_in(given.body, node)
    endpoint = Endpoint(
        secret, given.insecure_skip_verify, "hook", Reason.HOOK_FAILED, hook.timeout_seconds
    )
    try:
        answer = await endpoint.ask(given.method, url, body, given.content_type)
    except Unanswered as failure:
        raise NotYet(str(failure)) from None
    if answer.status in _NOT_YET:
        raise NotYet(f"Hook {hook} answers {answer.status}: not yet.")
    if answer.status >= HTTPStatus.MULTIPLE_CHOICES:
        raise endpoint.refusal(url, answer, "its URL, method and body")
