"""How slow work says what it is doing."""

from collections.abc import Iterator
from contextlib import contextmanager


class Progress:
    """A reporter of progress that shows nothing.

    The command line overrides both methods to draw on the terminal.
    """

    @contextmanager
    def step(self, title: str) -> Iterator[None]:
        yield

    def detail(self, text: str) -> None:
        """Say where the current step has got to."""


SILENT = Progress()
