"""What the name of a group or role says about its hosts."""

import re
from collections.abc import Mapping, Set
from dataclasses import dataclass
from functools import lru_cache

_WORDS = {
    "control": r"controlplanes?",
    "master": r"masters?|controllers?|control|etcd|single|cp|主节点|控制节点",
    "server": r"servers?",
    "worker": r"workers?|minions?|工作节点",
    "agent": r"agents?",
    "node": r"nodes?",
    "kubernetes": r"kube|kubernetes|kubeadm|k8s",
    "rancher": r"k3s|rke2?",
    "filler": r"cluster|hosts?|groups?|roles?|is|all|k0s|first|primary|secondary|additional",
    "negation": r"no[nt]?|del|delete|remove|removed|retired",
}
# Words that are also written without a gap, as in `kubemasters`.
_PARTS = (
    r"(controlplanes?|controllers?|masters?|etcd|workers?|nodes?"
    r"|k[038]s|rke2?|kubernetes|kubeadm|kube)|[\W\d_]"
)


@dataclass(frozen=True)
class _Name:
    kinds: frozenset[str]  # keys of _WORDS
    rest: frozenset[str]  # the other words, such as `gpu` in `gpu_workers`

    def has(self, *kinds: str) -> bool:
        return not self.kinds.isdisjoint(kinds)

    @property
    def is_of_kubernetes(self) -> bool:
        return self.has("kubernetes", "rancher")


@dataclass(frozen=True)
class Roles:
    """A file's groups, by what their names say."""

    masters: Set[str]
    guessed: Set[str]  # perhaps masters, such as `ingress_controllers`
    workers: Set[str]


def roles_of(members: Mapping[str, Set[int]]) -> Roles:
    """Judge each group among the others: `servers` are masters only where there are `agents`."""
    names = {group: _parse(group) for group in members}
    names = {group: name for group, name in names.items() if not name.has("negation")}
    with_agents = {name.rest for name in names.values() if name.has("agent")}
    servers = {
        group
        for group, name in names.items()
        if name.has("server") and not name.has("worker", "agent")
        if name.has("rancher") or name.rest in with_agents
    }
    hinted = servers | set(filter(hints_at_master, names))
    others = {group: name for group, name in names.items() if group not in hinted}
    workers = _worker_groups(others)
    # `prod_masters` is no guess beside `prod_workers`.
    clusters = {frozenset(), *(names[group].rest for group in workers)}
    masters = {
        group
        for group in hinted
        if names[group].has("control", "kubernetes", "rancher") or names[group].rest in clusters
    }
    of_masters = set[int]().union(*(members[group] for group in masters))
    of_workers = set[int]().union(*(members[group] for group in workers))
    is_named = any(names[group].is_of_kubernetes for group in workers)
    for group, name in others.items():
        if not name.has("node") or name.rest or (is_named and not name.is_of_kubernetes):
            continue
        # `node` is a role. `nodes` may as well be the name for masters and workers together.
        is_whole = members[group] & of_masters and members[group] & of_workers
        if (masters or group.lower().endswith("node")) and not is_whole:
            workers.add(group)
    return Roles(masters, hinted - masters, workers)


def hints_at_master(text: str) -> bool:
    return _parse(text).has("control", "master")


def is_role(text: str) -> bool:
    """Tell whether this is a role and nothing more, as `Master` is and `worker-1` is not."""
    name = _parse(text)
    is_plain = not name.rest and not re.search(r"\d$", text)
    return is_plain and name.has("control", "master", "worker", "agent")


def says_more_than_a_role(group: str) -> bool:
    """Tell whether a group's name says more than a role.

    `rack1` and `gpu_workers` do, and `workers` and `k8s_cluster` do not.
    """
    return bool(_parse(group).rest)


def _worker_groups(names: Mapping[str, _Name]) -> set[str]:
    """Return the groups that say worker. The surer ones leave no room for the less sure.

    So `gpu_workers` counts, but `celery_workers` does not in a file that has `kube_node`.
    """
    workers = {group for group, name in names.items() if name.has("worker")}
    agents = {group for group, name in names.items() if name.has("agent")}
    plain = {group for group, name in names.items() if not name.rest}
    named = {group for group in workers | agents if names[group].is_of_kubernetes}
    named |= names.keys() & {"kube_node", "kube-node"}
    if named:
        return named | (workers & plain)
    return workers if workers & plain else workers | (agents & plain)


@lru_cache(maxsize=1024)
def _parse(text: str) -> _Name:
    lower = re.sub(r"control[\W_]plane", "controlplane", text.lower())
    kinds, rest = set(), set()
    for word in filter(None, re.split(_PARTS, lower)):
        if kind := next((k for k, pattern in _WORDS.items() if re.fullmatch(pattern, word)), None):
            kinds.add(kind)
        else:
            rest.add(word)
    return _Name(frozenset(kinds), frozenset(rest))
