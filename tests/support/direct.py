"""Requests for setting up, polling and tidying, where kubectl costs a hundred times the CPU."""

import http.client
import json
import select
import socket
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from bke_operator.kube import resources
from bke_operator.kube.login import from_secret

_KNOWN = [each for each in vars(resources).values() if isinstance(each, resources.Resource)]
KINDS = {name: each for each in _KNOWN for name in (each.kind.lower(), each.plural)} | {
    "bn": resources.BKE_NODES,
    "bc": resources.BKE_CLUSTERS,
    "csr": resources.SIGNING_REQUESTS,
    "deploy": resources.DEPLOYMENTS,
}
"""By the names that kubectl has for them."""
CLUSTER_SCOPED = ("Node", "Namespace", "Stage", "Metric", "ClusterResourceUsage", "PriorityClass")


class Refused(Exception):
    """The API server has said no, or has not answered."""


class Direct:
    """The kubeconfig must hold a client certificate, as a sandbox's and kind's do."""

    def __init__(self, kubeconfig: Path, connect: Callable[[str, int], socket.socket]) -> None:
        connection = from_secret(kubeconfig.read_bytes())
        self._server, self._tls = urlsplit(connection.server), connection.tls
        self._connect = connect
        self._kept = threading.local()  # a handshake costs several times what a request does

    def __call__(self, method: str, path: str, body: object = None) -> Any:
        """None for the GET or DELETE of what is absent. A PATCH is a merge patch."""
        __tracebackhide__ = True
        kind = "merge-patch+json" if method == "PATCH" else "json"
        client = self._client()
        try:
            client.sock = client.sock or self._open()
            client.request(
                method, path, body and json.dumps(body), {"Content-Type": f"application/{kind}"}
            )
            answer = client.getresponse()
            text = answer.read().decode()
        except (OSError, http.client.HTTPException) as error:
            client.close()
            raise Refused(f"{method} {path}: {error}") from None
        if answer.status == 404 and method in ("GET", "DELETE"):
            return None
        if answer.status >= 300:
            raise Refused(f"{method} {path}: {text}")
        return json.loads(text)

    def _client(self) -> http.client.HTTPConnection:
        """Return this thread's connection. It is closed if the server has hung up meanwhile."""
        if not hasattr(self._kept, "client"):
            self._kept.client = http.client.HTTPConnection(self._server.netloc)
        client = self._kept.client
        if client.sock and select.select([client.sock], [], [], 0)[0]:
            client.close()
        return client

    def _open(self) -> socket.socket:
        plain = self._connect(self._server.hostname, self._server.port or 443)
        plain.settimeout(120)
        plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        return self._tls.wrap_socket(plain, server_hostname=self._server.hostname)
