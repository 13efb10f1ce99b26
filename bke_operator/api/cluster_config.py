"""The parts of a BKECluster's spec that BKE has defined."""

from ipaddress import IPv4Network, IPv6Network, ip_network

from pydantic import Field

from bke_operator.api.base import IntOrString, Kubelet, Label, OpenModel

_SERVICES = "10.96.0.0/16"


class AuthSecretRef(OpenModel):
    """A labelled Secret in the same namespace, with a user name and a password."""

    name: str = ""
    """The Secret's name."""
    username_key: str = "username"
    """The key of the user name. Default username."""
    password_key: str = "password"
    """The key of the password. Default password."""


class TlsSecretRef(OpenModel):
    """A labelled Secret in the same namespace, with a CA certificate."""

    name: str = ""
    """The Secret's name."""
    ca_key: str = "ca.crt"
    """The key of the certificate. Default ca.crt."""


class Repo(OpenModel):
    """A server of files or images."""

    domain: str = ""
    """Its DNS name."""
    ip: str = ""
    """Its address."""
    port: IntOrString = ""
    """Its port."""
    prefix: str = ""
    """The path below which its content lies."""
    insecure_skip_tls_verify: bool = Field(default=False, alias="insecureSkipTLSVerify")
    """Trust any certificate."""
    auth_secret_ref: AuthSecretRef | None = None
    """The login, if it needs one."""
    tls_secret_ref: TlsSecretRef | None = None
    """The CA of its certificate."""


class ContainerRuntime(OpenModel):
    """The container runtime."""

    cri: str = ""
    """Only containerd is installed."""
    runtime: str = ""
    """Only runc is installed."""
    param: dict[str, str] = Field(default_factory=dict)
    """data-root, cgroupDriver (must agree with the cluster's kubelet configuration) and
    insecure-registries (a comma list)."""


class Networking(OpenModel):
    """The cluster's networks. Used only where kubeadm's ConfigMaps do not tell them."""

    pod_subnet: str = ""
    """The Pods' addresses."""
    service_subnet: str = _SERVICES
    """The Services' addresses. The tenth is the cluster's DNS. Default 10.96.0.0/16."""
    dns_domain: str = "cluster.local"
    """The domain of Services' names. Default cluster.local."""

    @property
    def services(self) -> IPv4Network | IPv6Network | None:
        try:
            return ip_network(
                (self.service_subnet or _SERVICES).split(",")[0].strip(), strict=False
            )
        except ValueError:
            return None


class KubeletConfigRef(OpenModel):
    """One of BKE's KubeletConfig objects."""

    name: str = ""
    """Its name."""
    namespace: str = ""
    """Its namespace. By default the BKECluster's."""


class Settings(OpenModel):
    """Defaults for every node."""

    kubernetes_version: str = ""
    """The version of new workers; raising it upgrades the present ones. When absent, new workers
    get the API server's version and none is upgraded. A suffix is part of file names."""
    containerd_version: str = ""
    """The version of containerd for new workers. Default v2.3.7; from httpRepo v2.1.1, and from
    a bundle its newest."""
    container_runtime: ContainerRuntime = ContainerRuntime()
    """The container runtime."""
    http_repo: Repo | None = None
    """BKE's file server. It has no checksums: see spec.artifacts."""
    image_repo: Repo | None = None
    """The registry of the pause image. An empty prefix means the public one."""
    kubelet: Kubelet = Kubelet()
    """Settings of the kubelet. A BKENode's own replace these, unless it sets merge."""
    labels: tuple[Label, ...] = ()
    """Labels for every Node."""
    networking: Networking = Networking()
    """The cluster's networks."""
    load_balance_type: str = ""
    """With nginx, each worker gets a proxy for the API servers on 127.0.0.1:6443."""


class ClusterConfig(OpenModel):
    """The cluster's configuration."""

    cluster: Settings = Settings()
    """Defaults for every node."""
