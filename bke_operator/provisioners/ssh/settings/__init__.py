"""The configuration of a worker, as pure functions of the plan and the host's facts."""

from bke_operator.provisioners.ssh.settings.kubeadm import (
    join_configuration,
    kubeadm_version,
    passed_over,
    pause_image,
)
from bke_operator.provisioners.ssh.settings.kubelet import (
    asks_for_serving_certificate,
    cgroup_driver,
    data_folders,
    resolv_conf,
    tolerates_cgroup_v1,
    tolerates_swap,
    with_template,
)
from bke_operator.provisioners.ssh.settings.logins import login_in, registries_of, repo_login
from bke_operator.provisioners.ssh.settings.services import files, no_proxy, unit_string

__all__ = [
    "asks_for_serving_certificate",
    "cgroup_driver",
    "data_folders",
    "files",
    "join_configuration",
    "kubeadm_version",
    "login_in",
    "no_proxy",
    "passed_over",
    "pause_image",
    "registries_of",
    "repo_login",
    "resolv_conf",
    "tolerates_cgroup_v1",
    "tolerates_swap",
    "unit_string",
    "with_template",
]
