"""What Prometheus and Grafana need to watch a fleet."""

import json
from importlib.resources import files
from typing import NamedTuple

import yaml

from bke_operator.api import names
from bke_operator.api.base import Object
from bke_operator.kube.resources import CONFIG_MAPS, Resource
from bke_operator.manifests.objects import manifest

_POD_MONITORS = Resource("monitoring.coreos.com/v1", "PodMonitor", "podmonitors")
_RULES = Resource("monitoring.coreos.com/v1", "PrometheusRule", "prometheusrules")
_SOURCE = {"type": "prometheus", "uid": "${datasource}"}
_COLUMNS = 24


class _Panel(NamedTuple):
    title: str
    kind: str
    width: int
    query: str  # with $ for the filter by cluster
    legend: str = ""
    unit: str = "none"


_PANELS = (
    _Panel("Workers", "stat", 4, "sum(bke_nodes$)"),
    _Panel("Up to date", "stat", 4, "avg(bke_node_up_to_date$)", unit="percentunit"),
    _Panel("Asking for a reboot", "stat", 4, "sum(bke_node_reboot_required$)"),
    _Panel(
        "Lacking security updates", "stat", 4, "sum(bke_node_security_patches_waiting$ > bool 0)"
    ),
    _Panel("Fenced", "stat", 4, "sum(bke_node_fenced$) or 0 * sum(bke_nodes$)"),
    _Panel("Leaders", "stat", 4, "sum(bke_leader)"),
    _Panel("Workers by state", "timeseries", 12, "sum by (state) (bke_nodes$) > 0", "{{state}}"),
    _Panel(
        "Rollouts",
        "timeseries",
        12,
        "sum by (operation, phase) (bke_rollout_workers$) > 0",
        "{{operation}} {{phase}}",
    ),
    _Panel(
        "What rollouts wait for",
        "table",
        8,
        "max by (cluster, operation, reason) (bke_rollout_waiting$)",
    ),
    _Panel(
        "Workers that are not Ready",
        "table",
        8,
        'max by (node, state) (bke_node_state$ unless bke_node_state{state="Ready"})',
    ),
    _Panel(
        "Updates that wait", "table", 8, "topk(50, max by (node) (bke_node_patches_waiting$) > 0)"
    ),
    _Panel(
        "Failed attempts",
        "timeseries",
        12,
        "sum by (reason) (increase(bke_failures_total[15m]))",
        "{{reason}}",
    ),
    _Panel(
        "Admission, 99th percentile",
        "timeseries",
        12,
        "histogram_quantile(0.99, sum by (le) (rate(bke_admission_duration_seconds_bucket[5m])))",
        unit="s",
    ),
)


def alerts() -> str:
    """Return a rule file for Prometheus."""
    return (files(__package__) / "alerts.yaml").read_text()


def dashboard() -> str:
    panels, used = [], 0
    for number, panel in enumerate(_PANELS, 1):
        row, x = divmod(used, _COLUMNS)
        place = {"x": x, "y": max(0, 8 * row - 4), "w": panel.width, "h": 8 if row else 4}
        panels.append({"id": number, "gridPos": place, **_panel(panel)})
        used += panel.width
    cluster = {
        **{"name": "cluster", "type": "query", "datasource": _SOURCE, "refresh": 2},
        **{"query": "label_values(bke_nodes, cluster)", "includeAll": True, "multi": True},
    }
    variables = [{"name": "datasource", "type": "datasource", "query": "prometheus"}, cluster]
    board = {
        **{"uid": names.OPERATOR, "title": "BKE workers", "schemaVersion": 39, "refresh": "30s"},
        **{"time": {"from": "now-6h", "to": "now"}, "templating": {"list": variables}},
    }
    return json.dumps(board | {"panels": panels}, indent=2) + "\n"


def pod_monitor() -> Object:
    """Make the operator's PodMonitor.

    Without honorLabels, the namespace of the operator's Pod would replace that of a worker.
    """
    spec = {
        "selector": {"matchLabels": {names.APP_LABEL: names.OPERATOR}},
        "podMetricsEndpoints": [{"port": "metrics", "honorLabels": True}],
    }
    return manifest(_POD_MONITORS, names.OPERATOR, names.SYSTEM_NAMESPACE, spec=spec)


def prometheus_rule() -> Object:
    return manifest(_RULES, names.OPERATOR, names.SYSTEM_NAMESPACE, spec=yaml.safe_load(alerts()))


def dashboard_map() -> Object:
    """Make the ConfigMap that holds the dashboard.

    Grafana's sidecar loads the ConfigMaps that have this label.
    """
    data = {f"{names.OPERATOR}.json": dashboard()}
    obj = manifest(CONFIG_MAPS, f"{names.OPERATOR}-dashboard", names.SYSTEM_NAMESPACE, data=data)
    obj["metadata"]["labels"]["grafana_dashboard"] = "1"
    return obj


def _panel(panel: _Panel) -> Object:
    target: Object = {"refId": "A", "expr": panel.query.replace("$", '{cluster=~"$cluster"}')}
    target |= {"legendFormat": panel.legend} if panel.legend else {}
    target |= {"instant": True} if panel.kind != "timeseries" else {}
    target |= {"format": "table"} if panel.kind == "table" else {}
    return {
        **{"title": panel.title, "type": panel.kind, "datasource": _SOURCE, "targets": [target]},
        "fieldConfig": {"defaults": {"unit": panel.unit}},
    }
