"""What a BKECluster's rollout and drain rules must look like."""

import re
from collections.abc import Iterator

from bke_operator.admission import field_rules
from bke_operator.admission.problems import Problem, shown
from bke_operator.api import syntax
from bke_operator.api.base import Label
from bke_operator.api.cluster import ClusterSpec
from bke_operator.api.staging import Gate, Selector, amount
from bke_operator.workload import gates

MAX_GATES = 16


def problems(spec: ClusterSpec) -> Iterator[Problem]:
    share, rollout = amount(spec.max_unavailable, 100), spec.rollout
    if not share or (share > 100 and "%" in spec.max_unavailable):
        fix = "give a number from 1, or a share from 1% to 100%"
        yield Problem("spec.maxUnavailable", f"{shown(spec.max_unavailable)} is not a limit", fix)
    if rollout.group_by:
        yield from _labels("spec.rollout.groupBy", [Label(key=rollout.group_by)])
    if rollout.canary and rollout.canary.selector:
        yield from selector("spec.rollout.canary.selector", rollout.canary.selector)
    if len(rollout.gates) > MAX_GATES:
        reason = f"has {len(rollout.gates)} entries"
        yield Problem("spec.rollout.gates", reason, f"give at most {MAX_GATES}")
    for index, gate in enumerate(rollout.gates[:MAX_GATES]):
        yield from _gate(f"spec.rollout.gates[{index}]", gate)
    yield from field_rules.size("spec.drain.rules", spec.drain.rules)
    for index, rule in enumerate(spec.drain.rules[: field_rules.MAX_ENTRIES]):
        at = f"spec.drain.rules[{index}]"
        if rule.pod_selector:
            yield from selector(f"{at}.podSelector", rule.pod_selector)
        elif not rule.namespaces:
            fix = "give podSelector or namespaces; `podSelector: {}` means every Pod"
            yield Problem(at, "names no Pods", fix)
        for name in rule.namespaces:
            if not syntax.is_dns_name(name):
                yield Problem(f"{at}.namespaces", f"{shown(name)} is not a name", "list each")


def _gate(at: str, gate: Gate) -> Iterator[Problem]:
    if prometheus := gate.prometheus:
        if gate != Gate(prometheus=prometheus):
            yield Problem(at, "has both a query and an object", "make two gates of it")
        if not re.fullmatch(r"https?://[!-~]+", prometheus.url) or {*"@?#"} & {*prometheus.url}:
            fix = "write it as in http://prometheus.monitoring:9090, with no login and no query"
            yield Problem(f"{at}.prometheus.url", "is not a server's URL", fix)
        if not prometheus.query.strip():
            yield Problem(f"{at}.prometheus.query", "is empty", "give one that finds what is wrong")
        return
    if not re.fullmatch(r"([a-z0-9][-a-z0-9.]*/)?v\d\w*", gate.api_version):
        reason = f"{shown(gate.api_version)} is not an API version"
        yield Problem(f"{at}.apiVersion", reason, "write it as in apps/v1, or give prometheus")
    if gate.kind == "Secret" or not re.fullmatch(r"[A-Z]\w*", gate.kind):
        reason = f"{shown(gate.kind)} is not a kind that a gate may read"
        yield Problem(f"{at}.kind", reason, "write it as in Deployment")
    for field, name in (("namespace", gate.namespace), ("name", gate.name)):
        if not re.fullmatch(r"(\w[-\w.:]*)?", name):
            yield Problem(f"{at}.{field}", f"{shown(name)} is not a name", "name one, or omit it")
    try:
        gates.predicate(gate.expression)
    except ValueError as error:
        fix = "write CEL as in self.status.readyReplicas >= 3"
        yield Problem(f"{at}.expression", f"is wrong: {str(error)[:300]}", fix)


def selector(at: str, given: Selector) -> Iterator[Problem]:
    pairs = [Label(key=key, value=value) for key, value in given.match_labels.items()]
    yield from _labels(f"{at}.matchLabels", pairs)
    for index, each in enumerate(given.match_expressions):
        field = f"{at}.matchExpressions[{index}]"
        yield from _labels(field, [Label(key=each.key, value=v) for v in each.values or ("",)])
        if bool(each.values) != (each.operator in ("In", "NotIn")):
            yield Problem(f"{field}.values", "does not fit", "give some for In and NotIn alone")


def _labels(at: str, labels: list[Label]) -> Iterator[Problem]:
    for label in labels:
        if not (syntax.is_label_key(label.key) and syntax.is_label_value(label.value)):
            typed = shown(f"{label.key}={label.value}".rstrip("="))
            yield Problem(at, f"{typed} is not a label", "write it as `kubectl get` shows it")
