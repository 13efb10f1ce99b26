"""The harness for tests against a real cluster. `tests/conftest.py` hands it out as fixtures."""

from tests.support.kube import CommandFailed, Kube
from tests.support.lab import OPERATOR_USER, Lab
from tests.support.machine import Machine
from tests.support.waiting import until

__all__ = ["OPERATOR_USER", "CommandFailed", "Kube", "Lab", "Machine", "until"]
