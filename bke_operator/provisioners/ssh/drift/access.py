"""A worker's way to the API servers: its own proxy, and the names in /etc/hosts. Pure functions."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace
from urllib.parse import urlsplit

from bke_operator.api.target import ApiProxy, is_loopback
from bke_operator.provisioners.host import Change, Needs
from bke_operator.provisioners.plan import Plan
from bke_operator.provisioners.ssh.drift.installed import Installed, Rewrite
from bke_operator.provisioners.ssh.preflight.facts import SystemFacts
from bke_operator.provisioners.ssh.transport.shell import source

SERVICE = "bke-api-proxy"
SERVERS = "/etc/bke-operator/api-servers"
_SCRIPT = "/etc/bke-operator/api-proxy.sh"
_UNIT = f"/etc/systemd/system/{SERVICE}.service"
_LINK = f"/etc/systemd/system/multi-user.target.wants/{SERVICE}.service"

_UNIT_TEXT = f"""\
[Unit]
Description=Proxy for the Kubernetes API servers, installed by bke-operator
Before=kubelet.service
StartLimitIntervalSec=0

[Service]
ExecStart=/bin/bash {_SCRIPT} {{listen}} {SERVERS}
User=nobody
AmbientCapabilities=CAP_NET_BIND_SERVICE
NoNewPrivileges=yes
LimitNOFILE=131072
Restart=always
RestartSec=100ms

[Install]
WantedBy=multi-user.target
"""


def changes(plan: Plan, facts: SystemFacts, has: Installed) -> list[Change]:
    """List what differs. A worker that runs without our proxy gets it only at an opportunity."""
    proxy, is_ours = plan.target.proxy, _UNIT in has.written
    if not proxy or (not is_ours and _is_served_by_others(proxy, facts, has)):
        kept = [line for line in _lines(has) if is_ours and is_loopback(line.split()[0])]
        return list(_aliases([*kept, *_given(plan)], has))
    found = [*_aliases([*_named(proxy), *_given(plan)], has), *_proxy(plan, proxy, has)]
    if is_ours:
        return found
    needed = list(_aliases(_given(plan), has))
    return [replace(change, can_wait=not needed) for change in found]


def for_join(plan: Plan) -> tuple[dict[str, tuple[str, str]], list[str]]:
    """Return the files and the commands with which a new host reaches the API servers."""
    proxy = plan.target.proxy
    lines = [*(_named(proxy) if proxy else ()), *_given(plan)]
    calls = [shlex.join(["set_aliases", *lines])] if lines else []
    if not proxy:
        return {}, calls
    start = ["enable_api_proxy", "systemctl daemon-reload", f"systemctl restart {SERVICE}"]
    files = _files(proxy) | {SERVERS: servers_file(plan.target.servers)}
    return files, [*calls, *start, shlex.join(["await_port", proxy.listen.rpartition(":")[2]])]


def servers_file(servers: Sequence[str]) -> tuple[str, str]:
    return "644", "".join(f"{server}\n" for server in servers)


def servers_in(has: Installed) -> tuple[str, ...] | None:
    """Return the backends of the host's proxy, or None if it has none of ours."""
    return tuple(has.files.get(SERVERS, "").split()) if _UNIT in has.written else None


def _files(proxy: ApiProxy) -> dict[str, tuple[str, str]]:
    unit = _UNIT_TEXT.format(listen=proxy.listen)
    return {_SCRIPT: ("644", source("api_proxy")), _UNIT: ("644", unit)}


def _proxy(plan: Plan, proxy: ApiProxy, has: Installed) -> Iterator[Change]:
    files, theirs = _files(proxy), has.access.get("manifests", "").split()
    is_whole = all(path in has.files and not has.may_be_edited(path) for path in files)
    is_whole = is_whole and f" {proxy.listen} " in has.files[_UNIT]
    if theirs or not (is_whole and "running" in has.access):
        what = f"the API proxy on {proxy.listen}"
        what += f", in place of the static Pod {theirs[0]}" if theirs else ""
        rewrites = {path: Rewrite(mode, text, text) for path, (mode, text) in files.items()}
        change = has.change(what, Needs.NOTHING, rewrites)
        calls = [*(shlex.join(["retire", path]) for path in theirs), "enable_api_proxy"]
        yield replace(
            change,
            files={**change.files, SERVERS: servers_file(plan.target.servers)},
            command="\n".join(calls),
            touches=(*theirs, _LINK),
            units=(SERVICE,),
        )
    present, path = has.access.get("server", "").strip(), has.access.get("kubeconfig", "").strip()
    if present and not _leads_to(proxy, present):
        call = shlex.join(["point_at", path, proxy.endpoint])
        what = "the kubelet's way to the API servers"
        yield Change(what, Needs.KUBELET_RESTART, command=call, touches=(path,))


def _leads_to(proxy: ApiProxy, server: str) -> bool:
    local = (proxy.listen, proxy.listen.replace("127.0.0.1", "localhost"))
    return server in (proxy.endpoint, *local)


def _is_served_by_others(proxy: ApiProxy, facts: SystemFacts, has: Installed) -> bool:
    """Tell whether the proxy's port is held by a program that we know no way to replace."""
    is_taken = urlsplit(f"//{proxy.listen}").port in facts.listening
    return is_taken and not has.access.get("manifests", "").strip()


def _aliases(wanted: Sequence[str], has: Installed) -> Iterator[Change]:
    if (lines := list(dict.fromkeys(wanted))) != _lines(has):
        call = shlex.join(["set_aliases", *lines])
        yield Change(
            "the names in /etc/hosts", Needs.NOTHING, command=call, touches=("/etc/hosts",)
        )


def _lines(has: Installed) -> list[str]:
    return list(filter(str.strip, has.access.get("aliases", "").splitlines()))


def _given(plan: Plan) -> list[str]:
    return [" ".join((each.ip, *each.hostnames)) for each in plan.cluster.host_aliases]


def _named(proxy: ApiProxy) -> list[str]:
    name, address = (each.rpartition(":")[0] for each in (proxy.endpoint, proxy.listen))
    return [] if is_loopback(name) else [f"{address} {name}"]
