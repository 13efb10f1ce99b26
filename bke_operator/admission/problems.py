"""How admission says no."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from pydantic import ValidationError

from bke_operator.api.errors import Error


@dataclass(frozen=True)
class Problem:
    field: str
    reason: str
    fix: str

    def __str__(self) -> str:
        return f"{self.field}: {self.reason}; {self.fix}"


class Denied(Error):
    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = list(problems)
        count = len(self.problems)
        lines = "".join(f"\n  - {problem}" for problem in self.problems)
        super().__init__(f"{count} problem{'s' * (count != 1)}:{lines}")


def shown(value: str) -> str:
    return repr(value if len(value) <= 70 else value[:67] + "...")


def from_validation(error: ValidationError) -> Iterator[Problem]:
    """Turn pydantic's errors, such as a value of the wrong type, into problems.

    A value itself is never shown: it may be a password.
    """
    for item in error.errors(include_input=False, include_url=False):
        field = "".join(f"[{p}]" if isinstance(p, int) else f".{p}" for p in item["loc"])[1:]
        if item["type"] == "string_type":
            yield Problem(
                field, "YAML reads this as a number or another type, not text", "quote it"
            )
        elif item["type"] == "missing":
            yield Problem(field, "is required", "add it")
        else:
            reason = item["msg"][:1].lower() + item["msg"][1:]
            yield Problem(field, reason, "see kubectl explain")
