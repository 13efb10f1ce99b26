"""The files with which a kubelet joins by itself: what kubeadm would have written."""

import base64
import ipaddress
from collections.abc import Sequence
from urllib.parse import urlsplit

import yaml

from bke_operator.api.base import Object
from bke_operator.api.errors import Failure
from bke_operator.api.states import Reason
from bke_operator.api.syntax import is_flag_value
from bke_operator.api.target import DirectTokens
from bke_operator.provisioners.plan import Plan
from bke_operator.provisioners.ssh.preflight.facts import SystemFacts
from bke_operator.provisioners.ssh.settings.kubelet import kubelet_flags

VIRTUAL_NAME = "master.bocloud.com"
FLAGS_FILE = "/var/lib/kubelet/kubeadm-flags.env"
KUBELET_CONFIG = "/var/lib/kubelet/config.yaml"
_CA = "/etc/kubernetes/pki/ca.crt"


def files(
    plan: Plan, facts: SystemFacts, name: str, tokens: DirectTokens
) -> dict[str, tuple[str, str]]:
    """Return the mode and the text of each file, by its path."""
    return {
        _CA: ("644", plan.target.ca_pem),
        KUBELET_CONFIG: ("644", yaml.safe_dump(_configuration(plan))),
        FLAGS_FILE: ("644", flags_file(kubelet_flags(plan, facts, name))),
        "/etc/kubernetes/kube-proxy.conf": ("600", kubeconfig(plan, tokens.kube_proxy)),
        "/etc/kubernetes/bootstrap-kubelet.conf": ("600", kubeconfig(plan, tokens.bootstrap)),
    }


def flags_file(flags: dict[str, str], verbatim: Sequence[str] = ()) -> str:
    """Return the text of the file with the kubelet's flags.

    systemd splits it at spaces, so a value that would need quotes is refused.
    """
    for flag, value in flags.items():
        if not is_flag_value(flag + value):
            message = f"The kubelet's flag {flag!r} has a space, a quote, '$' or '\\'. Correct it."
            raise Failure(Reason.INSTALL_FAILED, message)
    words = " ".join([*(f"--{flag}={value}" for flag, value in flags.items()), *verbatim])
    return f'KUBELET_KUBEADM_ARGS="{words}"\n'


def hosts_line(plan: Plan) -> str:
    """Return the line of /etc/hosts for BKE's name of the API server, if BKE built the cluster.

    On BKE's hosts this name stands for the API server, and its add-ons may use it.
    """
    try:
        address = ipaddress.ip_address(urlsplit(f"//{plan.target.for_kubelet}").hostname or "")
    except ValueError:
        return ""
    return f"{address} {VIRTUAL_NAME}" if plan.target.built_by_bke else ""


def _configuration(plan: Plan) -> Object:
    given = plan.target.kubelet_config
    authentication = given.get("authentication") or {}
    return given | {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "authentication": authentication | {"x509": {"clientCAFile": _CA}},
        "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
        "registerWithTaints": [taint.dump() for taint in plan.node.spec.taints],
        "rotateCertificates": True,
    }


def kubeconfig(plan: Plan, token: str) -> str:
    cluster = {
        "server": f"https://{plan.target.for_kubelet}",
        "certificate-authority-data": base64.b64encode(plan.target.ca_pem.encode()).decode(),
    }
    return yaml.safe_dump(
        {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "default", "cluster": cluster}],
            "users": [{"name": "default", "user": {"token": token}}],
            "contexts": [{"name": "default", "context": {"cluster": "default", "user": "default"}}],
            "current-context": "default",
        }
    )
