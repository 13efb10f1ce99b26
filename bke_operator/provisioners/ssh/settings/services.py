"""The units and configuration files of containerd and the kubelet."""

import re
from dataclasses import replace
from urllib.parse import urlsplit

import tomli_w

from bke_operator.api import tables
from bke_operator.api.cluster import ClusterSpec
from bke_operator.api.versions import Version
from bke_operator.provisioners.plan import Plan
from bke_operator.provisioners.profiles import Declared
from bke_operator.provisioners.ssh.preflight.facts import SystemFacts
from bke_operator.provisioners.ssh.settings import containerd
from bke_operator.provisioners.ssh.settings.kubeadm import pause_image
from bke_operator.provisioners.ssh.settings.kubelet import cgroup_driver, data_folders
from bke_operator.provisioners.ssh.settings.logins import proxies_of, registries_of
from bke_operator.provisioners.ssh.settings.registries import image_repo_host

CONTAINERD_UNIT = "/etc/systemd/system/containerd.service"
KUBELET_UNIT = "/etc/systemd/system/kubelet.service"
PROXY_FILE = "/etc/containerd/proxy.env"


_CONTAINERD = """\
[Unit]
Description=containerd, installed by bke-operator
After=network.target local-fs.target
RequiresMountsFor={mounts}

[Service]
Type=notify
TimeoutStartSec=10min
ExecStart=/usr/local/bin/containerd
Delegate=yes
KillMode=process
Restart=always
RestartSec=5
LimitCORE=infinity
LimitNPROC=infinity
TasksMax=infinity
OOMScoreAdjust=-999
{settings}
[Install]
WantedBy=multi-user.target
"""


_KUBELET = """\
[Unit]
Description=kubelet, installed by bke-operator
Wants=network-online.target
After=network-online.target containerd.service
StartLimitIntervalSec=0
RequiresMountsFor={mounts}

[Service]
EnvironmentFile=-/var/lib/kubelet/kubeadm-flags.env
ExecStart=/usr/local/bin/kubelet --config=/var/lib/kubelet/config.yaml \\
    --bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf \\
    --kubeconfig=/etc/kubernetes/kubelet.conf $KUBELET_KUBEADM_ARGS
Restart=always
RestartSec=5
{settings}
[Install]
WantedBy=multi-user.target
"""


def files(
    plan: Plan, facts: SystemFacts, containerd_version: Version
) -> dict[str, tuple[str, str]]:
    """Return the mode and the text of each file, by its path."""
    configuration = _containerd(plan, containerd_version)
    direct = {"NO_PROXY": no_proxy(plan, facts)}
    proxied = proxies_of(plan)
    # Containers inherit it. The unit of 1.x says `infinity`, which is 2^30 on newer systems: some
    # programs then spend minutes closing them all. From 2.0 on, it keeps systemd's default.
    more = ["LimitNOFILE=1048576"] if containerd_version.major < 2 else []
    if "@" in "".join(proxied.values()):  # a login, and every user can read a unit
        configuration[PROXY_FILE] = environment_file(proxied)
        proxied = {}
        more.append(f"EnvironmentFile={PROXY_FILE}")
    return {path: ("600", text) for path, text in configuration.items()} | {
        CONTAINERD_UNIT: (
            "644",
            _unit(_CONTAINERD, plan, proxied | direct, *more),
        ),
        KUBELET_UNIT: ("644", _unit(_KUBELET, plan, direct)),
    }


def _containerd(plan: Plan, version: Version) -> dict[str, str]:
    def made(of: Plan) -> dict[str, str]:
        driver = cgroup_driver(plan) == "systemd"
        accesses, image = registries_of(of), pause_image(of)
        return containerd.files(
            of.cluster, of.cri, accesses, version, systemd_cgroup=driver, pause_image=image
        )

    base, more = (
        plan.base_containerd,
        tables.patched(plan.declared.table("containerd"), {"cri": None}),
    )
    if base is None and not more:
        return made(plan)
    if base is not None:
        version = containerd.layout_of(base)
    texts = made(plan)
    config = tables.read_toml(texts[containerd.CONFIG])
    if base is not None:
        blank = replace(plan, cluster=ClusterSpec(), declared=Declared(), base_pause_image="")
        unset = tables.read_toml(made(blank)[containerd.CONFIG])
        if has_registries := len(texts) > 1:
            base, inline = containerd.without_inline_mirrors(base)
            for path, theirs in inline.items():  # our mirrors are tried first, and our keys win
                ours = tables.read_toml(texts.get(path, ""))
                texts[path] = tomli_w.dumps(tables.patched(tables.patched(ours, theirs), ours))
        said = containerd.paths_named(plan.cluster, plan.cri)
        config = containerd.on_top_of(base, config, unset, said, has_registries=has_registries)
    config = containerd.in_its_format(tables.patched(config, more))
    return texts | {containerd.CONFIG: tomli_w.dumps(config)}


def no_proxy(plan: Plan, facts: SystemFacts) -> str:
    """Return the services' NO_PROXY.

    It is set with or without spec.proxy: the host may give all its services a proxy of its own.
    """
    network = plan.target.cluster_config.get("networking") or {}
    repo = plan.cluster.settings.image_repo
    entries = [
        "localhost",
        "127.0.0.1",
        plan.node.spec.ip,
        *(urlsplit(f"//{endpoint}").hostname for endpoint in plan.target.endpoints),
        network.get("podSubnet"),
        network.get("serviceSubnet"),
        ".svc",
        *((repo.ip, repo.domain) if repo and image_repo_host(repo) and repo.ip else ()),
        f".{network.get('dnsDomain') or 'cluster.local'}",
        *(plan.cluster.proxy.no_proxy if plan.cluster.proxy else ()),
        *facts.no_proxy,
    ]
    return ",".join(dict.fromkeys(filter(None, entries)))


def environment_file(variables: dict[str, str]) -> str:
    """Return the text of a unit's EnvironmentFile.

    Four characters are special between double quotes there, and are escaped.
    """
    escaped = {name: re.sub(r'["\\$`]', r"\\\g<0>", value) for name, value in variables.items()}
    return "".join(f'{name}="{value}"\n' for name, value in escaped.items() if value)


def unit_string(value: str) -> str:
    """Quote a value as one word of a systemd unit, in which nothing is special."""
    escaped = re.sub(r'[\0-\x1f\x7f"\\]', lambda char: f"\\x{ord(char[0]):02x}", value)
    return '"' + escaped.replace("%", "%%") + '"'


def _unit(template: str, plan: Plan, environment: dict[str, str], *more: str) -> str:
    lines = (f"Environment={unit_string(f'{k}={v}')}" for k, v in environment.items() if v)
    mounts = " ".join(map(unit_string, data_folders(plan)))
    return template.format(mounts=mounts, settings="".join(f"{line}\n" for line in (*more, *lines)))
