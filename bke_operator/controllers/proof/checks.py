"""What is tried with a Pod of our own, and the words for what has come of it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from bke_operator.provisioners.host import NAME, PEER

ADDRESS, CONTAINER, INBOUND, KUBELET = "address", "container", "inbound", "kubelet"
PULL = "pull "  # before the name of an image
NETWORK = (ADDRESS, PEER, NAME, INBOUND, KUBELET)
NO_RESULT = "nothing came of it"
ALL = (*NETWORK, CONTAINER)

_VERBS = {
    ADDRESS: "get an address",
    CONTAINER: "start a container",
    PEER: "reach a Pod on another Node",
    NAME: "resolve a name",
    INBOUND: "be reached from the API server",
    KUBELET: "have its logs read",
    PULL: "pull an image",
}


@dataclass
class Findings:
    """The results of trying a Pod.

    Each check that was wanted is in one of these, the last two with a reason.
    """

    passed: set[str] = field(default_factory=set)
    failed: dict[str, str] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)

    def note(self, check: str, problem: str) -> None:
        if problem:
            self.failed[check] = problem[:400].rstrip(".")
        else:
            self.passed.add(check)
            self.failed.pop(check, None)

    def excuse(self, check: str, why: str) -> None:
        self.failed.pop(check, None)
        self.left_out[check] = why[:300].rstrip(".")

    @property
    def problem(self) -> str:
        """The words for what has failed.

        Without an address all else does, and is not worth a word.
        """
        failed = {ADDRESS: self.failed[ADDRESS]} if ADDRESS in self.failed else self.failed
        return " ".join(f"A Pod there cannot {verb(c)}: {why}." for c, why in failed.items())


def verb(check: str) -> str:
    if check.startswith(PULL) and check != PULL:
        return f"pull from {check.removeprefix(PULL).partition('/')[0]}"
    return _VERBS[check]


def unproved(left_out: Mapping[str, str]) -> str:
    """Say which checks were left out, and why."""
    by_reason: dict[str, list[str]] = {}
    for check, why in left_out.items():
        by_reason.setdefault(why, []).append(verb(check))
    return " ".join(
        f"Not proved that a Pod can {_either(verbs)}: {why}." for why, verbs in by_reason.items()
    )


def _either(verbs: list[str]) -> str:
    *first, last = verbs
    return f"{', '.join(first)} or {last}" if first else last
