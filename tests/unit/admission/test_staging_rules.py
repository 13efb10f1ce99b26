"""Bad input to a rollout gets an error that names the field."""

import pytest

from bke_operator.admission.problems import Denied
from bke_operator.admission.reading import read_cluster

GATE = {"apiVersion": "apps/v1", "kind": "Deployment", "expression": "self.spec.replicas > 0"}


def fields(**spec):
    try:
        _, problems = read_cluster({"metadata": {"name": "c"}, "spec": spec}, None)
    except Denied as denied:
        problems = denied.problems
    return [problem.field for problem in problems]


@pytest.mark.parametrize("limit", [0, "0%", "101%", "ten", "-1", "1.5", ""])
def test_a_limit_that_is_none_is_denied(limit):
    assert fields(maxUnavailable=limit) == ["spec.maxUnavailable"]


@pytest.mark.parametrize("limit", [1, 500, "2", "10%", " 10 % ", "100%"])
def test_a_limit_is_taken_as_people_type_it(limit):
    assert not fields(maxUnavailable=limit, rollout={"gates": [GATE]})


@pytest.mark.parametrize(
    ("gate", "field"),
    [
        (GATE | {"expression": "self.spec.replicas >"}, ".expression"),
        (GATE | {"expression": "status.ready"}, ".expression"),
        (GATE | {"expression": "1 + 1"}, ".expression"),
        (GATE | {"expression": ""}, ".expression"),
        (GATE | {"expression": "true || " * 1000 + "true"}, ".expression"),
        (GATE | {"kind": "Secret"}, ".kind"),
        (GATE | {"apiVersion": "../v1"}, ".apiVersion"),
        (GATE | {"name": ".."}, ".name"),
        (GATE | {"prometheus": {"url": "http://p", "query": "up"}}, ""),
        ({"prometheus": {"url": "http://u:pw@p", "query": "up"}}, ".prometheus.url"),
        ({"prometheus": {"url": "p:9090", "query": "up"}}, ".prometheus.url"),
        ({"prometheus": {"url": "http://p", "query": " "}}, ".prometheus.query"),
    ],
)
def test_a_bad_gate_is_denied(gate, field):
    assert fields(rollout={"gates": [gate]}) == [f"spec.rollout.gates[0]{field}"]


@pytest.mark.parametrize(
    ("rule", "field"),
    [
        ({"action": "Skip"}, ""),
        ({"action": "Never", "namespaces": ["a"]}, ".action"),
        ({"action": "Skip", "namespaces": ["a, b"]}, ".namespaces"),
        (
            {"action": "Wait", "podSelector": {"matchLabels": {"a b": ""}}},
            ".podSelector.matchLabels",
        ),
    ],
)
def test_a_bad_drain_rule_is_denied(rule, field):
    assert fields(drain={"rules": [rule]}) == [f"spec.drain.rules[0]{field}"]
