"""The Helm chart, derived from the very functions that `install` calls.

Nothing about an object is written twice: each option is switched on in turn, with a placeholder for
its value, and what that adds goes under a condition.
"""

import json
from collections.abc import Callable
from dataclasses import replace

import yaml

from bke_operator import __version__
from bke_operator.api import names
from bke_operator.api.base import Object
from bke_operator.manifests import kwok, monitoring, pods
from bke_operator.manifests.autoscaler import autoscaler_objects
from bke_operator.manifests.chart import site, values
from bke_operator.manifests.chart.templating import rendered, with_additions
from bke_operator.manifests.crds import crds
from bke_operator.manifests.kwok_crds import kwok_crds
from bke_operator.manifests.objects import labelled, to_yaml
from bke_operator.manifests.pods import Options
from bke_operator.manifests.rbac import earlier_rbac, operator_rbac, simulator_rbac
from bke_operator.manifests.webhooks import webhooks

_KEPT = {"helm.sh/resource-policy": "keep"}
_AFTER_THEIR_CRDS = {"helm.sh/hook": "post-install,post-upgrade"}
_HAS_EARLIER_RIGHTS = (
    "and .Release.IsUpgrade "
    f'(lookup "rbac.authorization.k8s.io/v1" "ClusterRoleBinding" "" "{names.OPERATOR}")'
)

_Maker = Callable[[Options], list[Object]]
_TEMPLATES: dict[str, tuple[str, _Maker]] = {
    # The webhooks stay with the CRDs, or a password could be stored unsealed.
    "api": ("", lambda _: _annotated([*webhooks(), *crds()], _KEPT)),
    "operator": (
        "",
        lambda o: [*operator_rbac(o.migrate_bke_passwords), *site.operator_objects(o)],
    ),
    # Helm would delete them in an upgrade, before their successors can have been bound.
    "earlier-rights": (_HAS_EARLIER_RIGHTS, lambda _: earlier_rbac()),
    "network-policy": ("(.Values.networkPolicy).enabled", lambda _: [site.network_policy()]),
    "autoscaler": (".Values.autoscalerImage", autoscaler_objects),
    "test-mode": (".Values.testMode", lambda _: [*simulator_rbac(), pods.simulator_service()]),
    "kwok-crds": (
        "and .Values.testMode .Values.kwokCRDs",
        lambda _: _annotated(list(map(labelled, kwok_crds())), _KEPT),
    ),
    "simulator": ("and .Values.testMode (not .Values.kwokImage)", lambda o: [pods.simulator(o)]),
    "kwok": (
        ".Values.kwokImage",
        lambda o: [kwok.deployment(o), *_annotated(kwok.objects(), _AFTER_THEIR_CRDS)],
    ),
}
# Their texts are full of Prometheus's own braces, so they are files, which Helm does not expand.
_MONITORING = {
    "podMonitor": monitoring.pod_monitor,
    "alerts": monitoring.prometheus_rule,
    "dashboard": monitoring.dashboard_map,
}
_MONITORING_TEMPLATE = """\
{{- range $name := list "podMonitor" "alerts" "dashboard" }}
{{- if get $.Values.monitoring $name }}
{{- $object := $.Files.Get (printf "monitoring/%s.yaml" $name) | fromYaml }}
---
{{ merge $object (dict "metadata" (dict "labels" $.Values.monitoring.labels)) | toYaml }}
{{- end }}
{{- end }}
"""

_NOTES = f"""\
Next: bke-operator connect NAME
{{{{- if {_HAS_EARLIER_RIGHTS} }}}}

An earlier release has let the operator read every Secret. Run `connect` again for each cluster,
and then: kubectl delete clusterrolebinding,clusterrole {names.OPERATOR}
{{{{- end }}}}

`helm uninstall` leaves the CRDs, the webhook configurations, Secret {names.KEY_SECRET} and every
worker. Without the operator, no BKENode can then be created or changed.
"""


def chart_files(header: str) -> dict[str, str]:
    about = {
        "apiVersion": "v2",
        "name": names.OPERATOR,
        "description": "Turns bare Linux hosts into workers of a Kubernetes cluster.",
        "version": __version__,
        "appVersion": __version__,
        "kubeVersion": ">=1.30.0-0",
    }
    templates = {f"{name}.yaml": _template(*parts) for name, parts in _TEMPLATES.items()}
    templates["checks.yaml"] = values.checks()
    templates["monitoring.yaml"] = _MONITORING_TEMPLATE
    return {
        "Chart.yaml": header + yaml.safe_dump(about, sort_keys=False),
        "values.yaml": header + values.defaults() + site.defaults(),
        "values.schema.json": json.dumps(values.schema(), indent=2) + "\n",
        "templates/NOTES.txt": _NOTES,
        **{f"monitoring/{n}.yaml": header + to_yaml([make()]) for n, make in _MONITORING.items()},
        **{f"templates/{name}": header + text for name, text in templates.items()},
    }


def _template(condition: str, make: _Maker) -> str:
    base = values.base()
    objects = plain = make(base)
    for when, changes in values.variants():
        objects = with_additions(objects, plain, make(replace(base, **changes)), when)
    text = "".join(f"---\n{rendered(obj)}" for obj in objects)
    return f"{{{{- if {condition} }}}}\n{text}{{{{- end }}}}\n" if condition else text


def _annotated(objects: list[Object], annotations: Object) -> list[Object]:
    return [obj | {"metadata": obj["metadata"] | {"annotations": annotations}} for obj in objects]
