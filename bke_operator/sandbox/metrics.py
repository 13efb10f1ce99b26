"""The real metrics-server, as a process behind the API server's aggregation."""

from bke_operator.api.base import Object
from bke_operator.kube import usage
from bke_operator.sandbox.controlplane.cluster import Cluster
from bke_operator.sandbox.supply import programs
from bke_operator.sandbox.supply.cache import Cache

_NAME = {"name": "metrics-server", "namespace": "kube-system"}


def start(cluster: Cluster, cache: Cache, port: int) -> None:
    """Return once the API is served. The first figures follow after two scrapes."""
    network, daemon = cluster.network, cluster.daemon("metrics-server")
    # Only inside a private network may it dial the address that a manifest gives a Node.
    types = [usage.ADDRESS_TYPE, *["InternalIP"] * network.private]
    argv = [
        str(programs.metrics_server(cache)),
        *(
            f"--{use}kubeconfig={cluster.kubeconfig}"
            for use in ("", "authentication-", "authorization-")
        ),
        *(f"--bind-address={network.address}", f"--secure-port={port}"),
        f"--cert-dir={cluster.folder / 'metrics-server'}",
        f"--kubelet-preferred-address-types={','.join(types)}",
        *("--kubelet-use-node-status-port", "--kubelet-insecure-tls"),
        *("--metric-resolution=10s", "--kubelet-request-timeout=8s"),  # its shortest
    ]
    network.start(daemon, argv)
    daemon.wait_until(lambda: network.accepts(network.address, port))
    cluster.submit("apply", objects=_objects(network.address if network.private else "", port))
    available = "--output=jsonpath={.status.conditions[?(@.type=='Available')].status}"
    daemon.wait_until(
        lambda: cluster.kubectl("get", "apiservice", "v1beta1.metrics.k8s.io", available) == "True"
    )


def _objects(address: str, port: int) -> list[Object]:
    """Return the APIService, and the Service that leads to metrics-server.

    An endpoint may not be on loopback, but a name may lead there.
    """
    head: Object = {"apiVersion": "v1", "metadata": _NAME}
    ports = [{"port": port}]
    if address:
        subsets = [{"addresses": [{"ip": address}], "ports": ports}]
        way = [
            head | {"kind": "Service", "spec": {"ports": ports}},
            head | {"kind": "Endpoints", "subsets": subsets},
        ]
    else:
        way = [
            head
            | {"kind": "Service", "spec": {"type": "ExternalName", "externalName": "localhost"}}
        ]
    spec = {
        "group": "metrics.k8s.io",
        "version": "v1beta1",
        "service": _NAME | {"port": port},
        "insecureSkipTLSVerify": True,
        "groupPriorityMinimum": 100,
        "versionPriority": 100,
    }
    kind = {"apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService"}
    return [*way, kind | {"metadata": {"name": "v1beta1.metrics.k8s.io"}, "spec": spec}]
