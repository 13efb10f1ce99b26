"""Logs and metrics."""

import json
import logging
from collections.abc import Mapping
from contextvars import ContextVar

from prometheus_client import Counter, Gauge, Histogram
from pythonjsonlogger.json import JsonFormatter

subject: ContextVar[str] = ContextVar("subject", default="-")
"""The object being worked on. Every log line carries it, so one `grep` traces a node."""

STEP_SECONDS = Histogram(
    "bke_step_duration_seconds",
    "How long the steps of joins, upgrades and removals took.",
    ["step"],
    buckets=(0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 180, 600),
)
ADMISSION_SECONDS = Histogram(
    "bke_admission_duration_seconds", "How long admission took.", ["webhook", "allowed"]
)
FAILURES = Counter("bke_failures", "Failed attempts by reason.", ["reason"])
RESULTS = Counter(
    "bke_operations", "Operations on workers, by their result.", ["operation", "result"]
)
DELIVERED_BYTES = Counter(
    "bke_delivered_bytes", "Programs and images that hosts got, by their route.", ["route"]
)
QUEUE_DEPTH = Gauge("bke_queue_depth", "Objects that wait for a reconcile.", ["queue"])
LEADER = Gauge("bke_leader", "1 on the replica that reconciles.")


def audit(entry: Mapping[str, object]) -> None:
    """Log an entry of a worker's history, which outlasts the BKENode there."""
    logging.getLogger("bke_operator.audit").info("%s", json.dumps(entry))


def configure_logging(verbosity: int, as_json: bool) -> None:
    """Set up the logs, as text or as JSON.

    Libraries stay at warnings on every level: below that, some log what they send.
    """
    handler = logging.StreamHandler()
    handler.addFilter(_add_subject)
    layout = "%(asctime)s %(levelname)s %(name)s [%(object)s] %(message)s"
    renamed = {"asctime": "time", "levelname": "level", "name": "logger"}
    handler.setFormatter(
        JsonFormatter(layout, rename_fields=renamed) if as_json else logging.Formatter(layout)
    )
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    for needed, name in ((1, "bke_operator"), (2, "bke_operator.kube.client")):
        logging.getLogger(name).setLevel(logging.DEBUG if verbosity >= needed else logging.INFO)


def _add_subject(record: logging.LogRecord) -> bool:
    record.object = subject.get()
    return True
