"""Errors that are meant for a person."""

from bke_operator.api.states import Reason


class Error(Exception):
    """An expected failure. Its text says what happened and what to do, and holds no secret."""


class Failure(Error):
    """Work on a node failed. The reason is shown in its status and decides about retries."""

    def __init__(self, reason: Reason, message: str) -> None:
        super().__init__(message)
        self.reason = reason


class NotYet(Failure):
    """A hook has asked to be run again later."""

    def __init__(self, message: str) -> None:
        super().__init__(Reason.HOOK_FAILED, message)


class Harm(Failure):
    """A proof has blamed a change itself, rather than the one host that it has met."""
