"""The chart's values: one for each of `install`'s options, and those for monitoring."""

import json
from collections.abc import Iterator
from dataclasses import fields
from typing import Any, NamedTuple

from pydantic.alias_generators import to_camel

from bke_operator.api import names
from bke_operator.api.base import Object
from bke_operator.manifests.chart import site
from bke_operator.manifests.chart.templating import placeholder
from bke_operator.manifests.pods import Options

_IMAGES = ("image", "autoscaler_image", "kwok_image")  # these replace, where the others add
_IN_A_VARIABLE = ("proxy", "no_proxy")  # the kubelet would expand $(NAME) there
_NAME = r"[a-z0-9]([-a-z0-9.]*[a-z0-9])?"


class _Value(NamedTuple):
    description: str
    pattern: str = ""


_VALUES = {
    "image": _Value("The operator's image.", r"\S+"),
    "test_mode": _Value("Register fake Nodes, never open SSH, and add the simulator."),
    "pull_secret": _Value("A Secret in bke-system for pulling the images.", _NAME),
    "bundle_in_image": _Value("The image has an offline bundle in /bundle."),
    "bundle_claim": _Value("A PersistentVolumeClaim in bke-system that holds a bundle.", _NAME),
    "bundle_host_path": _Value(
        "A bundle's folder on every node. Pod Security must allow it.", "/.*"
    ),
    "migrate_bke_passwords": _Value("Read passwords that BKE encrypted."),
    "autoscale": _Value("The BKECluster to autoscale, as NAMESPACE/NAME.", f"{_NAME}/{_NAME}"),
    "autoscaler_image": _Value("Also run cluster-autoscaler, from this image.", r"\S+"),
    "kwok_image": _Value("In test mode, run the real KWOK from this image.", r"\S+"),
    "verbosity": _Value("1 traces each reconcile, and 2 each API call too."),
    "json_logs": _Value("Write each log line as JSON."),
    "proxy": _Value("The proxy for downloads, without a login.", r"https?://[^\s/@]+/?"),
    "proxy_secret": _Value(
        "A Secret in bke-system whose key `url` is a proxy with a login.", _NAME
    ),
    "no_proxy": _Value("Names and networks to reach without the proxy, with commas.", r"\S+"),
}
_KWOK_CRDS = "In test mode, install KWOK's CRDs. Turn it off where KWOK's own are there."
_MONITORING = {
    "podMonitor": "Install a PodMonitor. It needs the Prometheus Operator's CRDs.",
    "alerts": "Install the alert rules as a PrometheusRule.",
    "dashboard": "Install the Grafana dashboard as a ConfigMap.",
}
_MONITORING_LABELS = "More labels for these, such as the `release` that your Prometheus selects."
_BUNDLES = "(compact (list .Values.bundleInImage .Values.bundleClaim .Values.bundleHostPath))"
_REFUSALS = {
    f'ne .Release.Namespace "{names.SYSTEM_NAMESPACE}"': (
        f"install it with --namespace {names.SYSTEM_NAMESPACE} --create-namespace"
    ),
    f"gt (len {_BUNDLES}) 1": "choose one of bundleInImage, bundleClaim and bundleHostPath",
    "and .Values.proxy .Values.proxySecret": "choose one of proxy and proxySecret",
    "and .Values.autoscalerImage (not .Values.autoscale)": "autoscalerImage needs autoscale",
    "and .Values.kwokImage (not .Values.testMode)": "kwokImage needs testMode",
}


def base() -> Options:
    images: dict[str, Any] = {name: placeholder(_path(name)) for name in _IMAGES}
    return Options(**images)


def variants() -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield each condition, with the option that it stands for."""
    for name, default in _defaults().items():
        path = _path(name)
        if isinstance(default, bool):
            yield path, {name: True}
        elif isinstance(default, int):
            yield from ((f"eq (int {path}) {level}", {name: level}) for level in (1, 2))
        elif name not in _IMAGES:
            escaped = f'(replace "\\x24" "\\x24\\x24" {path})' if name in _IN_A_VARIABLE else path
            yield path, {name: placeholder(escaped)}


def defaults() -> str:
    described = schema()["properties"]
    given = {to_camel(name): value for name, value in _defaults().items()} | {"kwokCRDs": True}
    lines = [f"\n# {described[n]['description']}\n{n}: {json.dumps(v)}" for n, v in given.items()]
    lines += ["\nmonitoring:", *(f"  # {text}\n  {n}: false" for n, text in _MONITORING.items())]
    return "\n".join((*lines, f"  # {_MONITORING_LABELS}\n  labels: {{}}\n"))


def schema() -> Object:
    properties: Object = {}
    for name, default in _defaults().items():
        about = _VALUES[name]
        shape: Object = {"type": "boolean"}
        if isinstance(default, str):
            shape = {"type": "string", "pattern": f"^({about.pattern}){'' if default else '?'}$"}
        elif not isinstance(default, bool):
            shape = {"type": "integer", "minimum": 0, "maximum": 2}
        properties[to_camel(name)] = {"description": about.description, **shape}
    properties["kwokCRDs"] = {"description": _KWOK_CRDS, "type": "boolean"}
    parts: Object = {n: {"description": text, "type": "boolean"} for n, text in _MONITORING.items()}
    texts = {"type": "object", "additionalProperties": {"type": "string"}}
    parts["labels"] = {"description": _MONITORING_LABELS, **texts}
    properties["monitoring"] = {
        "type": "object",
        "additionalProperties": False,
        "properties": parts,
    }
    properties |= site.schema()
    properties["global"] = {"description": "Helm gives it to every subchart.", "type": "object"}
    return {"type": "object", "additionalProperties": False, "properties": properties}


def checks() -> str:
    return "".join(
        f"{{{{- if {condition} }}}}{{{{ fail {json.dumps(remedy)} }}}}{{{{ end }}}}\n"
        for condition, remedy in _REFUSALS.items()
    )


def _defaults() -> dict[str, Any]:
    return {each.name: each.default for each in fields(Options)}


def _path(name: str) -> str:
    return f".Values.{to_camel(name)}"
