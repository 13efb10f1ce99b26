"""Which of a file's hosts become workers. All others are named, with the reason."""

from collections import defaultdict
from collections.abc import Mapping, Sequence, Set

from bke_operator.admin.importing.hosts import Host, Listing
from bke_operator.admin.importing.roles import Roles, hints_at_master, roles_of
from bke_operator.api.errors import Error
from bke_operator.api.wording import few

_EVERY, _NONE = "all", "ungrouped"  # as Ansible calls them


def workers(listing: Listing, groups: Sequence[str]) -> list[Host]:
    """Return the hosts that the file calls workers, or that `groups` does where it is silent."""
    hosts = listing.hosts
    members: dict[str, set[int]] = defaultdict(set)
    for index, host in enumerate(hosts):
        for group in (_EVERY, *(host.groups or [_NONE])):
            members[group].add(index)
    roles = roles_of(members)
    chosen = _chosen(members, roles, groups)
    # A master may be listed once more, under another name.
    masters = [host for host in hosts if host.groups & roles.masters]
    taken = {address for host in masters for address in (host.ip, host.spec.get("sshAddress"))}

    found, left_out = [], defaultdict(list)
    for index, host in enumerate(hosts):
        if host.groups & roles.masters or (host.ip and host.ip in taken):
            reason = "the masters"
        elif host.excluded:
            reason = host.excluded
        elif _looks_like_master(host, roles):
            reason = "what looks like a master, and is in no group of workers"
        elif index not in chosen:
            is_asked = not groups or any(index in members[group] for group in groups)
            reason = "what the file calls no worker" if is_asked else "the other groups"
        else:
            found.append(host)
            continue
        left_out[reason].append(host.title)
    notes = [f"left out {why}: {', '.join(dict.fromkeys(who))}" for why, who in left_out.items()]
    if not found:
        raise Error("; ".join(["the file lists no worker", *notes]))
    listing.notes += notes
    return found


def _chosen(members: Mapping[str, Set[int]], roles: Roles, groups: Sequence[str]) -> set[int]:
    """Return the hosts of these groups, or else those that the file calls workers.

    A group that has workers stands for those alone: `--group rack1` takes no file server.
    """
    known = few(sorted(members), limit=50)
    if unknown := set(groups) - set(members):
        raise Error(f"no host is in group {min(unknown)}; there are: {known}")
    called: set[int] = set().union(*(members[group] for group in roles.workers))
    if groups:
        return set().union(*(members[group] & called or members[group] for group in groups))
    if called:
        return called
    everyone = set(members.get(_EVERY, ()))
    is_plain = set(members) <= {_EVERY, _NONE}
    if not is_plain and everyone.difference(*(members[group] for group in roles.masters)):
        raise Error(
            f"the file does not say which hosts are workers; choose with --group from: {known}"
        )
    return everyone


def _looks_like_master(host: Host, roles: Roles) -> bool:
    """Guess from its name and its groups' names. A group that says worker outweighs both."""
    if host.groups & roles.workers:
        return False
    return bool(host.groups & roles.guessed) or hints_at_master(host.name)
