"""How long each file of tests takes, so that the longest begin first and no worker ends alone."""

import json
from collections import Counter
from pathlib import Path

import pytest

FILE = Path(__file__).parents[1] / "durations.json"


def recorded() -> Counter[str]:
    """Seconds by file. One that takes next to none is left out."""
    return Counter(json.loads(FILE.read_text()))


def file_of(test: pytest.Item | pytest.TestReport) -> str:
    return test.nodeid.partition("::")[0]


class Recorder:
    """A plugin that replaces the record by this run's."""

    def __init__(self) -> None:
        self._seconds: Counter[str] = Counter()

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._seconds[file_of(report)] += report.duration

    def pytest_terminal_summary(self) -> None:
        slow = {file: round(taken) for file, taken in self._seconds.most_common() if taken >= 5}
        FILE.write_text(json.dumps(slow, indent=1) + "\n")
