"""How a site's own systems take part: hooks, and the receivers of notifications."""

import re
from collections.abc import Mapping
from typing import Annotated

from pydantic import Field

from bke_operator.api.base import Model, SecretRef
from bke_operator.api.power import Call
from bke_operator.api.selectors import matches
from bke_operator.api.staging import Selector

PLACEHOLDER = re.compile(r"\{(name|node|ip|namespace|cluster|operation)\}")


class HookCall(Call):
    """An HTTP request. Its URL and body may use {name}, {node}, {ip}, {namespace}, {cluster} and
    {operation}. The statuses 202, 409, 423, 425, 429 and 503 mean "not yet"."""

    credentials_secret_ref: SecretRef | None = None
    """A labelled Secret with username and password, or token; and ca.crt, for a private CA."""
    insecure_skip_verify: bool = False
    """Accept any certificate."""


class Hook(Model):
    """A script that runs as root on the host, or an HTTP request. Give configMap and key, or http.
    A script's exit code 75 means "not yet"."""

    config_map: str = ""
    """The ConfigMap, in this namespace, that holds the script."""
    key: str = ""
    """The script's key in it."""
    http: HookCall | None = None
    """The request, which the operator sends."""
    node_selector: Selector | None = None
    """Picks the workers by the labels of their Nodes and BKENodes. By default, all."""
    timeout_seconds: Annotated[int, Field(ge=1, le=3600)] = 300
    """After how many seconds one run is stopped and counts as failed. Default 300."""

    def __str__(self) -> str:
        """Name the hook. A URL's query is left out, since that may hold a token."""
        return self.http.url.partition("?")[0] if self.http else f"{self.config_map}/{self.key}"

    def is_for(self, labels: Mapping[str, str]) -> bool:
        return not self.node_selector or matches(self.node_selector.dump(), labels)


class Hooks(Model):
    """What runs for each worker at these moments, in order."""

    pre_join: tuple[Hook, ...] = ()
    """After the installation and before the join."""
    post_join: tuple[Hook, ...] = ()
    """After the Node has registered."""
    pre_drain: tuple[Hook, ...] = ()
    """Before each drain, once it is the worker's turn."""
    post_return: tuple[Hook, ...] = ()
    """After each drain, once the worker is back or has been given back. Its turn lasts until these
    have succeeded."""
    pre_reset: tuple[Hook, ...] = ()
    """After the drain and before the host is reset."""

    @property
    def around_drains(self) -> tuple[Hook, ...]:
        return self.pre_drain + self.post_return


class Receiver(Model):
    """Where notifications are posted."""

    url_secret_ref: SecretRef
    """A labelled Secret with the key url. It may also have token, or username and password; and
    ca.crt."""
