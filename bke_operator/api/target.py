"""What a host has to know about the cluster that it joins."""

import re
from dataclasses import dataclass, field

from bke_operator.api.base import Object


@dataclass(frozen=True)
class ApiProxy:
    """A proxy on each worker's loopback, in front of all the API servers."""

    listen: str  # address:port
    endpoint: str  # the same, by a name or address that the servers' certificates have


@dataclass(frozen=True)
class Target:
    endpoint: str  # host:port
    version: str  # the API server's
    ca_pem: str
    kubelet_config: Object
    cluster_config: Object
    published: str = ""  # the endpoint in cluster-info, which others' joins give to a kubelet
    direct: bool = False  # the kubelet joins without kubeadm
    built_by_bke: bool = False
    servers: tuple[str, ...] = ()  # each API server's own address:port
    proxy: ApiProxy | None = None
    modules: tuple[str, ...] = ()  # of the kernel, which kube-proxy needs

    @property
    def for_kubelet(self) -> str:
        return self.proxy.endpoint if self.proxy else self.endpoint

    @property
    def client_ca(self) -> str:
        """Where the cluster's kubelets look for its CA, unless that is where a join puts it."""
        x509 = (self.kubelet_config.get("authentication") or {}).get("x509") or {}
        path = str(x509.get("clientCAFile", ""))
        is_other = path != "/etc/kubernetes/pki/ca.crt" and re.fullmatch(r"(/\w[-\w.]*)+", path)
        return path if is_other and not self.direct else ""

    @property
    def endpoints(self) -> tuple[str, ...]:
        """All by which a worker may know the cluster."""
        return tuple(dict.fromkeys(filter(None, (self.endpoint, self.published, self.for_kubelet))))


def is_loopback(host: str) -> bool:
    return bool(re.fullmatch(r"localhost|127(\.\d{1,3}){3}|\[?::1\]?", host))


@dataclass(frozen=True)
class Token:
    """A bootstrap token."""

    id: str
    secret: str = field(repr=False)


@dataclass(frozen=True)
class DirectTokens:
    """ServiceAccounts' tokens, for a join without kubeadm."""

    bootstrap: str = field(repr=False)
    kube_proxy: str = field(repr=False)


Credentials = Token | DirectTokens
