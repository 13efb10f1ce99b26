"""Secrets that a BKE object refers to."""

import base64

from bke_operator.api import names
from bke_operator.api.base import Key, Object, SecretRef
from bke_operator.api.errors import Failure
from bke_operator.api.states import Reason
from bke_operator.kube.client import Client, Source
from bke_operator.kube.resources import SECRETS


def encoded(values: dict[str, bytes]) -> dict[str, str]:
    """Encode these values as a Secret's `data`."""
    return {name: base64.b64encode(value).decode() for name, value in values.items()}


def decoded(secret: Object) -> dict[str, bytes]:
    return {name: base64.b64decode(value) for name, value in (secret.get("data") or {}).items()}


def text_of(secret: Object) -> dict[str, str]:
    """Return a Secret's values, less the line break that `echo` and editors add."""
    values = decoded(secret).items()
    return {name: value.decode(errors="replace").rstrip("\r\n") for name, value in values}


async def read_labelled(client: Source, key: Key) -> dict[str, str]:
    return labelled_text(key, await client.get(SECRETS, key))


async def read_referred(client: Client, namespace: str, ref: SecretRef | None) -> dict[str, str]:
    return await read_labelled(client, Key(namespace, ref.name)) if ref else {}


def labelled_text(key: Key, secret: Object | None) -> dict[str, str]:
    return text_of(labelled(key, secret))


def labelled(key: Key, secret: Object | None) -> Object:
    """Return a Secret, or fail if it is missing or lacks our label.

    Without the label, a BKENode could have any Secret of its namespace sent to a host.
    """
    if not secret or secret["metadata"].get("labels", {}).get(names.CREDENTIALS_LABEL) != "true":
        raise Failure(
            Reason.CREDENTIALS_UNAVAILABLE,
            f"Secret {key} is missing or not labelled for this use. Create it, and run: kubectl "
            f"label secret -n {key.namespace} {key.name} {names.CREDENTIALS_LABEL}=true",
        )
    return secret
