"""What holds for any manifest, however odd."""

import ipaddress
import json
from contextlib import suppress

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from bke_operator.admission import field_rules
from bke_operator.admission.defaults import normalise
from bke_operator.admission.problems import Denied
from bke_operator.admission.reading import parse_node, read_cluster, read_node
from bke_operator.api import names
from bke_operator.api.cluster import ClusterSpec
from bke_operator.api.node import NodeSpec

seeded = settings(
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=100,
    suppress_health_check=[HealthCheck.too_slow],
)

CANARY = "c4n4ry"
INNER = ["key", "value", "effect", "name", "host", "port", "extraArgs", "cluster", "capacity"]
scalars = st.none() | st.booleans() | st.integers(-1, 70000) | st.text(max_size=8)
values = st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(INNER), inner),
    max_leaves=4,
)
blanks = st.text(" \t\r\n\N{NO-BREAK SPACE}\N{IDEOGRAPHIC SPACE}", max_size=2)


def specs(model):
    fields = [field.alias for field in model.model_fields.values()]
    return st.dictionaries(st.sampled_from(fields), values, max_size=4)


def node(**spec):
    metadata = {"name": "n", "namespace": "ns", "labels": {names.CLUSTER_LABEL: "c"}}
    return {"metadata": metadata, "spec": {"ip": "192.0.2.1", "password": "pw"} | spec}


@seeded
@given(specs(NodeSpec), st.sampled_from([CANARY, [CANARY], {"a": CANARY}, f"{CANARY}\n"]))
def test_any_node_gets_a_verdict_that_does_not_quote_its_password(spec, password):
    read, problems = read_node(node(**spec | {"password": password}))

    assert all(p.field.startswith("spec") and p.reason and p.fix for p in problems)
    assert CANARY not in f"{Denied(problems)} {read!r}"


@seeded
@given(specs(ClusterSpec))
def test_any_cluster_gets_a_verdict_and_is_not_blamed_for_what_it_had(spec):
    with suppress(Denied):
        assert read_cluster({"spec": spec}, {"spec": spec})[1] == []
    assert read_cluster({"spec": {}}, {"spec": spec})[1] == []


@seeded
@given(specs(NodeSpec))
def test_normalising_twice_changes_nothing_more(spec):
    assert normalise(normalise(spec)) == normalise(spec)


@seeded
@given(specs(NodeSpec))
def test_an_update_is_not_blamed_for_what_was_stored(spec):
    old, mistyped = parse_node(node(**spec))

    assert read_node(node(**spec), old)[1] == mistyped


@seeded
@given(blanks, blanks, st.integers(1, 65535), st.sampled_from(["node", "Node", "NODE"]))
def test_spaces_case_and_quotes_make_no_difference(before, after, port, role):
    typed = node(ip=f"{before}192.0.2.1{after}", port=port, role=[f"{role}{after}"])
    clean = node(port=str(port))

    assert read_node(typed) == (read_node(clean)[0], [])


def test_a_field_without_a_value_is_absent_at_any_depth():
    assert read_node(node(labels=None, kubelet={"extraArgs": None}))[1] == []
    assert read_cluster({"spec": {"clusterConfig": {"cluster": None}}})[1] == []


@seeded
@given(st.lists(st.sampled_from(["0", "1", "01", "10", "127", "256", "١", "0x1", ""]), max_size=5))
def test_an_address_has_one_spelling_so_it_has_one_claim(parts):
    for text in (".".join(parts), ".".join(["10", *parts, "1", "1", "1"][:4])):
        if not list(field_rules.address("ip", text)):
            assert text == str(ipaddress.IPv4Address(text))


@seeded
@given(st.text(max_size=3), st.sampled_from(["master", "Master", "ETCD"]), st.booleans())
def test_no_spelling_of_a_control_plane_role_is_admitted(prefix, word, beside_node):
    _, problems = read_node(node(role=["node"] * beside_node + [prefix + word]))

    assert [problem.field for problem in problems] == ["spec.role"]


@seeded
@given(st.text(st.sampled_from("a=,.-/ '\"`$\\\n\0é"), max_size=4))
def test_an_admitted_kubelet_flag_needs_no_quoting(value):
    if not read_node(node(kubelet={"extraArgs": {"v": value}}))[1]:
        assert json.dumps(value) == f'"{value}"' and not set(value) & set(" '`$")


@pytest.mark.parametrize(
    ("spec", "reason"),
    [
        ({"kubelet": {"extraArgs": {"root_dir": "/home"}}}, "belongs to the system"),
        ({"kubelet": {"extraArgs": {"max_pods": "1", "max-pods": "2"}}}, "given again"),
        ({"kwok": {"capacity": {"pods": "0.5"}}}, "fraction"),
        ({"kwok": {"capacity": {"example.com/gpu": "1500m"}}}, "fraction"),
        ({"kwok": {"capacity": {"pods": "1e999999999"}}}, "not a resource and a quantity"),
    ],
)
def test_what_would_do_harm_or_never_work_is_denied(spec, reason):
    [problem] = read_node(node(**spec))[1]
    assert reason in problem.reason


@pytest.mark.parametrize("value", ["no", "0", "off", "disabled", " False ", "N", "maybe"])
def test_a_switch_is_on_only_if_it_says_so(value):
    manifest = node()
    manifest["metadata"]["annotations"] = dict.fromkeys(names.SWITCHES, value)
    read, problems = read_node(manifest)
    assert not any(map(read.metadata.flag, names.SWITCHES))
    assert len(problems) == len(names.SWITCHES) * (value == "maybe")


@pytest.mark.parametrize(
    ("alias", "field"),
    [
        ({"ip": "10.0.0", "hostnames": ["lb"]}, "ip"),
        ({"ip": "::1", "hostnames": ["a\nb"]}, "hostnames"),
    ],
)
def test_an_alias_stays_one_line_of_the_hosts_file(alias, field):
    (problem,) = read_cluster({"spec": {"hostAliases": [alias]}}, None)[1]
    assert problem.field == f"spec.hostAliases[0].{field}"


@pytest.mark.parametrize(
    ("spec", "said"),
    [
        ({"hooks": {"preDrain": [{"configMap": "a"}]}}, "names nothing to run"),
        ({"hooks": {"preDrain": [{"key": "a", "http": {"url": "http://a"}}]}}, "has both"),
        ({"hooks": {"postReturn": [{"http": {"url": "http://a/{id}"}}]}}, "unknown placeholder"),
        ({"hooks": {"preDrain": [{"http": {"url": "http://a:99999/"}}]}}, "no valid port"),
        ({"hooks": {"postReturn": [{"http": {"url": "http://u:p@a/"}}]}}, "holds a login"),
        ({"maintenanceWindows": [{"start": "1:00", "end": "2:00", "weeks": [2]}]}, "needs days"),
        (
            {"maintenanceWindows": [{"start": "1:00", "end": "2:00", "exceptDates": ["24.12."]}]},
            "is not a date",
        ),
    ],
)
def test_a_hook_or_a_window_that_cannot_work_is_denied(spec, said):
    (problem,) = read_cluster({"spec": spec}, None)[1]
    assert said in str(problem)
