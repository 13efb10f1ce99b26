"""What each kind of failure means in each stage. This table alone decides that."""

from enum import Enum, auto

from bke_operator.api.record import Stage
from bke_operator.api.states import Reason


class Kind(Enum):
    NO_ACCESS = auto()  # to this one host; that says nothing about the change
    TRANSIENT = auto()  # nothing is wrong, and the next try may well pass
    BROKEN = auto()  # the next worker would meet it too


class Response(Enum):
    RETRY = auto()  # with a growing pause, from the first step of the stored stage
    GIVE_BACK = auto()  # after a few tries; the next worker goes
    STOP = auto()  # no other worker gets the change, and this one is tried again
    UNDO = auto()  # no other worker gets the change, and this one waits for a person


_RETRY, _GIVE_BACK, _STOP, _UNDO = Response
_TABLE = {
    # no access, transient, broken
    Stage.PREPARE: (_GIVE_BACK, _RETRY, _STOP),
    Stage.TAKE_OUT: (_GIVE_BACK, _RETRY, _STOP),
    Stage.HOLD: (_RETRY, _RETRY, _RETRY),
    Stage.CHANGE: (_RETRY, _RETRY, _UNDO),
    Stage.VERIFY: (_RETRY, _RETRY, _UNDO),
    Stage.UNDO: (_RETRY, _RETRY, _RETRY),
    Stage.SETTLE: (_RETRY, _RETRY, _RETRY),
}
TRIES = 3  # at a host that cannot be reached, while its Node is Ready

_NO_ACCESS = (
    Reason.HOST_UNREACHABLE,
    Reason.CONNECTION_LOST,
    Reason.HOST_KEY_MISMATCH,
    Reason.NOT_OURS,
    Reason.AUTHENTICATION_FAILED,
    Reason.PASSWORD_EXPIRED,
    Reason.SUDO_FAILED,
    Reason.CREDENTIALS_UNAVAILABLE,
)


def kind_of(reason: Reason) -> Kind:
    if reason.is_delay or reason is Reason.HOOK_FAILED:  # neither is the fault of a change
        return Kind.TRANSIENT
    return Kind.NO_ACCESS if reason in _NO_ACCESS else Kind.BROKEN


def response_to(kind: Kind, stage: Stage) -> Response:
    return dict(zip(Kind, _TABLE[stage], strict=True))[kind]
