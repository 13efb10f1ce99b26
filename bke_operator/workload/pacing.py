"""How fast a drain may move the Pods of a workload that has no budget of its own. It is pure."""

from collections.abc import Sequence

from bke_operator.api.base import Object, key_of
from bke_operator.api.record import Availability
from bke_operator.workload import availability, pods
from bke_operator.workload.census import Census, at_once


def held_back(
    here: Sequence[Object], was: Availability, census: Census, node: str
) -> tuple[Sequence[Object], str]:
    """Return those of a workload's working Pods on a Node that may not go yet, and why.

    Each goes once the one before is Ready elsewhere, and the last of several never does. Where the
    scheduler has found no other place, waiting is of no use.
    """
    live = list(filter(pods.is_live, census.pods))
    short = availability.shortfall(was, census, node)
    if short and short.cannot_move:
        return (), ""
    room = at_once(was.ready) - (short.needed - short.ready if short else 0)
    ready = census.all_ready or sum(map(pods.is_ready, live))
    unready = [pod for pod in live if not pods.is_ready(pod)]
    has_several = max(census.replicas or 0, len(live)) > 1
    if has_several and not any(map(pods.is_unschedulable, unready)):
        room = min(room, ready - 1)
    if not (held := here[max(room, 0) :]):
        return (), ""
    if short or room > 0:
        return held, str(short or was.owner)
    why = pods.why_unready(unready[0]) if unready else "no other has been made"
    return held, f"Pod {key_of(held[0])} is the last Ready one of {was.owner} ({why})"
